//! What a broker decides under each of its locks. Nothing here does I/O, reads a clock or takes a lock.
//!
//! - A [`Shard`] is some logs and the state machines that they drive. A broker has one for the
//!   [`MetadataMachine`], one for its [`Coordinators`], and several for its [`Partitions`], which
//!   have the [`queues`]. A shard is told the time, and leaves [`Effect`]s for the shell to carry out.
//! - [`Fetches`](fetches::Fetches) are the share sessions of some groups, and their waiting fetches.
//!   They span shards, and hear through effects which queues have records.
//! - The other modules are plain functions, for work that the shell does under no lock.
//!
//! A few operations still hold a lock for a time that grows with their data:
//! - copying a queue's state for its figures, with its held records and its tenants that have work;
//! - a rewind, with the held and redriven records, and becoming leader, with the redriven ones;
//! - a rewind or a new group behind retention, with the ranges that any group left unsettled there;
//! - committing a transaction, with its de-duplication ids;
//! - storing a consumer's assignment, with its partitions;
//! - adding a group to `__consumer_offsets` or removing it, with its offsets.

pub mod coordinators;
mod effect;
pub mod fetches;
pub mod headers;
pub mod hosting;
mod layout;
pub mod letters;
mod logs;
mod metadata;
pub mod partitions;
pub mod pieces;
pub mod queues;
mod restore;
pub mod retention;
pub mod room;
mod shard;
pub mod survey;
pub mod survey_index;
mod timers;

mod proto {
    include!(concat!(env!("OUT_DIR"), "/guichet.shard.v1.rs"));
}

pub use coordinators::Coordinators;
pub use effect::{Effect, QueueTask, Task};
pub use layout::{Layout, ShardId};
pub use logs::{Applied, Logs, check_command_size, not_leader};
pub use metadata::{MetadataChange, MetadataLoss, MetadataMachine};
pub use partitions::Partitions;
pub use proto::partition_command::Kind as PartitionEntry;
pub use restore::decode_checkpoint;
pub use shard::{Shard, StateMachines, Unreadable};
