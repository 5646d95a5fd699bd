//! The admin gRPC contract and its client.
//!
//! `proto/admin.proto` is the contract. [`AdminClient`] calls it, and [`founding`] holds the steps
//! by which the operator and the command line turn empty brokers into a cluster.

mod client;
mod credentials;
mod figures;
pub mod founding;
mod limit;
mod notes;
mod room;
mod sample;
pub mod text;

pub use client::{AdminClient, AdminError};
pub use credentials::credentials;
pub use guichet_model::FeatureLevel;
pub use limit::Limit;
pub use notes::{Note, Severity};

pub mod proto {
    tonic::include_proto!("guichet.admin.v1");
}
