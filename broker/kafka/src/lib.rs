//! The Kafka server.
//!
//! [`serve`] accepts connections and cuts them into requests. The table in [`apis`] says which
//! APIs are served, and names the function in `handlers` that answers each.

mod access;
pub mod apis;
mod context;
mod handlers;
pub mod limits;
mod server;

pub use access::Access;
pub use context::Context;
use guichet_wire::{codec, convert};
pub use limits::Limits;
pub use server::{Connections, Guard, Listener, ListenerName, serve};
