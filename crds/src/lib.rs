//! Guichet's Kubernetes resources, their validation, and their meaning as admin requests.
//!
//! The operator gets resources from the API server and the command line gets them from
//! [`manifest`]. Both then take the same step to the brokers: each resource's `declaration`.
//!
//! A field that stands for a setting of the brokers is not written here. `fields` derives it from
//! its row in `guichet_cluster::settings`.

mod archive;
mod autoscale;
mod broker_cluster;
mod broker_user;
mod common;
mod declaration;
mod definition;
mod external;
mod fields;
pub mod manifest;
mod security;
mod share_group;
mod tenant;
mod topic;
mod unknown_fields;
mod upgrade;
pub mod values;
mod warnings;

pub use archive::*;
pub use autoscale::*;
pub use broker_cluster::*;
pub use broker_user::*;
pub use common::{ClusterRef, Conditions, DeletionPolicy, FieldError, deserialize};
pub use declaration::MANIFEST_OWNER_UID;
pub use definition::definitions;
pub use external::*;
pub use guichet_cluster::settings::Ordering;
pub use security::*;
pub use share_group::*;
pub use tenant::*;
pub use topic::*;
pub use unknown_fields::first_dropped_field;
pub use upgrade::*;
pub use warnings::Warning;

pub const GROUP: &str = "guichet.dev";
pub const API_VERSION: &str = "guichet.dev/v1";
