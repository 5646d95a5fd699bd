//! The shell of one broker: its locks, its clock, and the tasks that do its I/O. What it decides is
//! in [`guichet_shard`].
//!
//! A [`Broker`] is made of parts, each of which owns its state and uses only those before it here.
//! - [`Process`] has the configuration, the clock and the tasks.
//! - [`Shards`] has the locks, and carries out what was decided under them.
//! - [`Cluster`] reads and writes the metadata, and knows who leads. [`Readiness`], [`Peers`] and
//!   [`Planner`] build on it.
//! - [`Partitions`], [`Groups`], [`Transactions`], [`Queues`] and [`Receipts`] are what front ends
//!   call. They also ask [`Quotas`] what a user may take, and tell [`Audit`] who did what.
//! - [`Room`] and the rest of `storage` look after the disk, and [`Membership`] and the rest of
//!   `hosting` after the replicas.
//! - [`Archiver`] copies the cluster to object storage, and [`Restorer`] reads replicas from there.

mod archive;
mod audit;
mod broker;
mod cluster;
mod control;
mod groups;
pub mod health;
mod hosting;
mod logged_in;
mod partitions;
mod process;
mod queues;
mod quotas;
mod shards;
mod storage;
mod transactions;

/// What brokers ask of each other.
pub mod proto {
    tonic::include_proto!("guichet.node.v1");
}

pub use archive::{Archiver, Restorer};
pub use audit::{AUDIT_TARGET, Act, Actor, Audit, AuditEvent, Denials};
pub use broker::{Broker, Parts};
pub use cluster::{Changes, Cluster, Peers, Planner, Readiness, Unready, View};
pub use control::Control;
pub use groups::{
    ConsumerGroupLag, GroupOffsets, GroupSize, Groups, Lag, OffsetsFeed, Roster, ShareGroupCheck,
};
pub use guichet_replication::Leader;
pub use guichet_shard::partitions::{Appended, Bounds, Produced, ProducerSummary};
pub use guichet_shard::queues::Wants;
pub use guichet_shard::room::Measurement;
pub use hosting::Membership;
pub use logged_in::LoggedIn;
pub use partitions::{AbortedTransaction, Acks, Fetched, Partitions, Read};
pub use process::{ArchiveConfig, ClientTls, Config, Meters, Process, RestoreConfig, StartError};
pub use queues::{
    FORWARDED, PartitionReply, PreviewRewind, QueueCall, QueuePosition, Queues, Receipts, Receive,
    Received, ShareFetch, ShareReply, ShareRequest, partition_of,
};
pub use quotas::{Admission, Flow, MAX_CONNECTIONS, Quotas, TenantCounts, Throttle};
pub use shards::Shards;
pub use storage::Room;
pub use transactions::{TransactionalWriter, Transactions};
