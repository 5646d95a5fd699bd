//! Group membership, assignment, committed offsets and transactions.
//!
//! A [`Coordinator`] is the state machine of one coordinator log. It serves three kinds of group:
//! [`share`] groups, [`classic`] groups, whose members assign partitions among themselves, and
//! [`consumer`] groups (KIP-848), which it assigns itself. The last two have committed [`offsets`].
//! It also stores what it is [`lending`] to brokers of a share group's limits, and
//! coordinates the [`transactions`] of the ids that belong to its log.
//!
//! Every replica applies the log to a store. The leader also keeps a working copy of the groups,
//! which runs ahead of the log and has the timers and the waiting requests. Members of every kind
//! are stored, so a failover only restarts their sessions: nobody rejoins and no partition moves.
//!
//! Requests go to an [`ActiveCoordinator`], under the caller's lock. So none of its calls goes over
//! all groups or all topics: walks go in slices, and patterns and assignors run in an
//! [`AssignmentJob`](consumer::AssignmentJob) that the caller runs outside the lock.

mod active;
mod applied;
mod catalog;
pub mod classic;
pub mod consumer;
mod coordinator;
mod directory;
mod expiry;
mod feed;
mod group;
pub mod lending;
pub mod limits;
pub mod offsets;
mod pending;
pub mod share;
mod step;
mod store;
mod stored;
pub mod transactions;

pub use active::ActiveCoordinator;
pub use applied::{Applied, FeedRecord, Progress};
pub use catalog::{Catalog, Settings, Topic};
pub use coordinator::{Coordinator, Output};
pub use directory::{Kind, State, Summary};
pub use stored::{Client, FormatError};
