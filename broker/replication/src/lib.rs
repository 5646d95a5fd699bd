//! Many Raft groups on one driver, and their transport.
//!
//! [`Replicas`] holds the replicas of one shard. It does no I/O and reads no clock: it takes
//! [`Input`]s and ticks, and gives back [`Event`]s for the state machines above it and [`Output`]s
//! for the [`shell`] below it, which owns the disk threads and the connections.
//!
//! What a caller may rely on:
//! - An entry is applied only once it is synced on a majority of voters and on this replica.
//! - Nothing that depends on a vote or an append leaves before that is synced.
//! - A leader serves only after it has applied an entry of its own term.
//! - An idle log costs nothing. Brokers exchange heartbeats and say which logs they lead, and a
//!   follower stays asleep for as long as its leader's broker is heard and makes that claim.

mod campaigns;
mod checkpoint;
mod counters;
mod doubt;
mod io;
mod members;
mod peers;
mod replica;
mod replicas;
mod schedule;
pub mod shell;
mod store;
mod survivor;
mod terms;
mod wire;

pub mod proto {
    tonic::include_proto!("guichet.replication.v1");
}

pub use checkpoint::{
    UnreadableCheckpoint, founding_checkpoint, founding_checkpoint_at, machine_state,
};
pub use counters::{Counters, Moment};
pub use io::{
    DecodedState, Deferred, DiskJob, DiskTask, Event, HandoverReason, Input, Output, ProposeError,
    StateRequest,
};
pub use members::Target;
pub use peers::Leader;
pub use replicas::{Replicas, TICK};
pub use survivor::{SurvivorError, stand_alone};
