//! The SQS API, as a front end to the share groups. `docs/sqs.md` says how it differs from AWS's.
//!
//! A request passes through `server`, which has its connection, and `http`, which finds its
//! [`caller`](Caller), to its handler in `actions`. `message` turns messages into records and back.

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
mod server;
mod signature;

use caller::Caller;
use error::{Error, Kind};
pub use server::{Listener, serve};
