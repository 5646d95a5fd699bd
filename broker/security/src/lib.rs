//! TLS for clients and peers, and SCRAM.
//!
//! [`ServerTls`] is what Kafka clients connect to. [`PeerTls`] is both ends of a connection to the
//! peer port. Either can follow a directory of PEM files, and a reload leaves open connections be.
//! [`CommandTls`] is how a command with a user's login connects.

pub mod certificate;
mod client;
mod error;
mod files;
mod peers;
mod read_ahead;
pub mod scram;
mod server;
mod stream;

pub use client::CommandTls;
pub use error::{HandshakeError, TlsError};
pub use peers::{PEER_NAME, PeerTls};
pub use server::ServerTls;
pub use stream::Stream;
