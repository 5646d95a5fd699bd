//! The SQS API, as a front end to the share groups. `docs/sqs.md` says how it differs from AWS's.
//!
//! A request passes through `server`, which has its connection, and `http`, which finds its
//! [`caller`](Caller), to its handler in `actions`. `message` turns messages into records and back.
//! The port is shared: what `routing` finds not to be for SQS goes to a router that the caller gives.

mod actions;
mod caller;
mod error;
#[cfg(test)]
mod fuzz;
mod handle;
mod http;
mod memory;
mod message;
mod mover;
mod queue;
mod routing;
mod server;
mod signature;

use caller::Caller;
use error::{Error, Kind};
pub use server::{Listener, serve};
