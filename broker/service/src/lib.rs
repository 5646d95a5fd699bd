//! A broker's admin API, probes and metrics, and the listener that it shares with its peers.
//! [`commands_router`] is the part of that API which users may call on the HTTP port.
//!
//! It is a front end, like the Kafka server: it calls the public parts of [`guichet_node`], and
//! nothing there knows of it.

mod admin;
mod commands;
mod metrics;
mod probes;
mod server;

pub use commands::commands_router;
pub use server::{Listeners, routes, start};
