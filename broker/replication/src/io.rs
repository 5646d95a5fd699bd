//! What goes into and comes out of [`Replicas`](crate::Replicas).

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use guichet_log::{Checkpoint, Entry, Log, Staged, Vote};
use guichet_model::{BrokerId, LogId, ReplicaId};

use crate::campaigns::Campaigns;
use crate::{Counters, proto};

/// What the shell saw happen.
pub enum Input {
    /// `connection` rises with each new connection, so that a late word from an old one is ignored.
    Received {
        from: BrokerId,
        connection: u64,
        envelope: proto::Envelope,
    },
    Disconnected {
        from: BrokerId,
        connection: u64,
    },
    /// Our own connection to this peer is open again; what was sent before may be lost.
    Reconnected {
        to: BrokerId,
    },
    /// Disk jobs ran. `synced` is the number of the last write among them.
    DiskDone {
        log: LogId,
        replica: ReplicaId,
        synced: Option<u64>,
        first_index: u64,
    },
    /// No entries means that a trim got there first, and `first_index` says how far.
    EntriesRead {
        log: LogId,
        replica: ReplicaId,
        low: u64,
        entries: Vec<Entry>,
        first_index: u64,
    },
    /// Some of what was stored cannot be read. The replica runs on.
    ReadFailed {
        log: LogId,
        replica: ReplicaId,
        cause: String,
    },
    /// The replica's files are too damaged to go on with, or it is to be rebuilt.
    Unusable {
        log: LogId,
        replica: ReplicaId,
        cause: String,
    },
    /// The replica's files are sound, and none of their entries belongs to this log.
    Diverged {
        log: LogId,
        replica: ReplicaId,
        cause: String,
    },
    /// A write found the disk full. The replica's files are sound.
    DiskFull {
        log: LogId,
        replica: ReplicaId,
    },
    SnapshotSent {
        log: LogId,
        to: ReplicaId,
        delivered: bool,
    },
    /// Its entries are still to come.
    SnapshotBegun {
        log: LogId,
        checkpoint: Bytes,
    },
    SnapshotReceived {
        offer: proto::SnapshotOffer,
        staged: Staged,
        state: DecodedState,
    },
}

impl Input {
    /// `None` for news of a peer, which may concern any log.
    pub fn log(&self) -> Option<LogId> {
        match self {
            Self::Received { .. } | Self::Disconnected { .. } | Self::Reconnected { .. } => None,
            Self::DiskDone { log, .. }
            | Self::EntriesRead { log, .. }
            | Self::ReadFailed { log, .. }
            | Self::Unusable { log, .. }
            | Self::Diverged { log, .. }
            | Self::DiskFull { log, .. }
            | Self::SnapshotSent { log, .. }
            | Self::SnapshotBegun { log, .. } => Some(*log),
            Self::SnapshotReceived { offer, .. } => Some(LogId(offer.log)),
        }
    }
}

/// What the shell must do.
pub enum Output {
    Send(proto::Message),
    Announce(proto::Claim),
    /// Jobs of one log must run in order.
    Disk {
        log: LogId,
        job: DiskJob,
    },
    ReadEntries {
        log: LogId,
        replica: ReplicaId,
        indexes: Range<u64>,
    },
    /// The offer lacks its checkpoint.
    SendSnapshot {
        offer: proto::SnapshotOffer,
        checkpoint: Deferred<Bytes>,
    },
    /// The snapshot that is on its way to this replica is no longer wanted.
    CallOffSnapshot {
        log: LogId,
        to: ReplicaId,
    },
}

/// A value that takes too long to encode under a lock, and is made by whoever needs it.
pub type Deferred<T> = Box<dyn FnOnce() -> T + Send>;

/// What a state machine has made of its part of a checkpoint. That takes too long under a lock, so
/// whoever brings a checkpoint brings this too, and gets it back in [`Event::Restored`].
pub type DecodedState = Box<dyn Any + Send>;

/// Work that needs a log's one writer. An error other than damage or a lack of room ends the process.
pub type DiskTask = Box<dyn FnOnce(&mut Log) -> Result<(), guichet_log::Error> + Send>;

pub enum DiskJob {
    /// Stored in the order of the fields, and synced before `number` is reported.
    Write {
        number: u64,
        vote: Option<Vote>,
        snapshot: Option<Staged>,
        entries: Vec<Entry>,
    },
    NoteCommit(u64),
    Checkpoint(Deferred<Checkpoint>),
    Run(DiskTask),
}

/// What the state machines must hear, in this order.
pub enum Event {
    /// Replace the log's state, which is empty for a new log.
    Restored {
        log: LogId,
        index: u64,
        state: DecodedState,
    },
    Applied {
        log: LogId,
        entry: Entry,
    },
    /// This broker leads the log, and has applied all that was committed before.
    Leading {
        log: LogId,
        term: u64,
    },
    /// It no longer does. What it proposed and has not applied may or may not be committed.
    Resigned {
        log: LogId,
    },
    /// A leadership check that was asked for has passed.
    Confirmed {
        log: LogId,
    },
    /// Another replica should lead the log, and is able to. It is said at each of the log's ticks,
    /// and once without a reason when it has ceased to hold.
    HandoverWanted {
        log: LogId,
        reason: Option<HandoverReason>,
    },
    /// Answer with [`Replicas::supply_state`](crate::Replicas::supply_state) before the next event.
    StateWanted(StateRequest),
    /// The log's members are those of the placement of this epoch.
    MoveFinished {
        log: LogId,
        epoch: u64,
    },
    /// The log's members are of a later epoch than its target. If the current metadata has no such
    /// epoch either, answer with [`Replicas::overrule_members`](crate::Replicas::overrule_members).
    MembersAhead {
        log: LogId,
        epoch: u64,
    },
    /// A snapshot with this committed state is on its way, and needs disk. It may never arrive.
    SnapshotComing {
        log: LogId,
        state: Bytes,
    },
    /// The replica cannot read all of its log. It runs on until it is reported [`Input::Unusable`].
    Damaged {
        log: LogId,
        replica: ReplicaId,
        cause: String,
    },
    /// The replica had no room for a write, and is stopped. It may start again from its files.
    OutOfRoom {
        log: LogId,
        replica: ReplicaId,
    },
    /// The replica has lost synced data, or has diverged, and is stopped. It must never run under its
    /// id again.
    Lost {
        log: LogId,
        replica: ReplicaId,
        cause: String,
        /// What it applied from this index on is not in the log.
        diverged_at: Option<u64>,
    },
    /// Something that takes too long to free under a lock.
    Garbage(Box<dyn Send>),
}

/// A checkpoint that lacks only the state machine's part.
pub struct StateRequest {
    pub log: LogId,
    pub(crate) index: u64,
    pub(crate) term: u64,
    pub(crate) contents: proto::Checkpoint,
    pub(crate) purpose: StatePurpose,
}

pub(crate) enum StatePurpose {
    Checkpoint { then: Option<DiskTask> },
    Snapshot { from: ReplicaId, to: ReplicaId, leader_term: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandoverReason {
    /// This broker is stopping, or this replica is moving away or damaged.
    Leaving,
    /// The preferred leader is back. Nothing is lost by waiting.
    Rebalance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProposeError {
    #[error("this broker does not lead the log")]
    NotLeader,
    #[error("too much is waiting to be committed")]
    Overloaded,
}

/// Where replicas leave their results.
#[derive(Default)]
pub(crate) struct Outbox {
    pub events: std::collections::VecDeque<Event>,
    pub outputs: Vec<Output>,
    pub counters: Arc<Counters>,
    pub campaigns: Campaigns,
    /// The logs that have entries to apply once the freeze ends.
    pub frozen: std::collections::BTreeSet<LogId>,
}
