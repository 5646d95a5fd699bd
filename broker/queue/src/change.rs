//! What a leader writes to a partition's log to change a ledger.

use bytes::Bytes;
use guichet_model::{Offset, TopicPartition};

use crate::{DurableLock, Failure, Holes, KeyHash, Lane, Offsets};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    pub group: String,
    pub change: Change,
}

/// A *generation* tells one spell of a group's reading a topic from the next: deleting the group's
/// offsets ends one. An *epoch* is the log index of the `Open`, `Reset` or `Seek` that a ledger
/// stems from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Starts a ledger, unless this generation or a later one has one.
    Open { generation: u64, start: Offset, holes: Holes },
    /// What level 1 has for `Seek`. It leaves no trace that the position was chosen.
    Reset { generation: u64, start: Offset },
    /// Level 2. Makes all from `start` on new, and gives up what lies before it.
    Seek { generation: u64, start: Offset, holes: Holes },
    /// Level 2. Makes all from `start` on new, and leaves what lies before it as it is.
    Replay { generation: u64, start: Offset, holes: Holes },
    /// Level 2. Adds the records from `start` up to where the group began. With `unless_moved`, it
    /// adds none to a ledger that [was moved](crate::Ledger::was_moved).
    Backfill { generation: u64, start: Offset, unless_moved: bool, holes: Holes },
    /// Level 2. Gives the ledger of generation `orphan`, which the metadata has lost, a new one.
    Adopt { generation: u64, orphan: u64 },
    /// Forgets the ledger, unless it is of a later generation.
    Close { generation: u64 },
    /// Ignored in any other epoch: it was decided before a reset that overrules it.
    Settle { epoch: u64, settlements: Vec<Settlement>, unreadable: Option<Unreadable> },
    /// Brings dead letters back. `covers` are the offsets of `source` that this deals with, other
    /// groups' letters included, so that the ledger remembers a whole redrive as one range. From level 2
    /// on it is empty, as `source` remembers.
    Redrive { source: TopicPartition, covers: Offsets, letters: Vec<Letter> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settlement {
    pub offsets: Offsets,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Accepted,
    /// To be delivered again, not before `due_ms`.
    Retry {
        deliveries: u16,
        due_ms: i64,
        closes: u8,
    },
    /// Level 2. Left behind by a clean close, and to be delivered again as if it had not been.
    Unused {
        deliveries: u16,
        /// This one included.
        closes: u8,
    },
    /// Level 2. An administrator ended its wait, be that for a retry or for its producer's time.
    Expedited {
        deliveries: u16,
        closes: u8,
    },
    /// Given up on, but unsettled until its dead letter is durable.
    Archiving(Failure),
    DeadLettered,
    /// Given up on in a group that keeps no dead letters.
    Archived,
    /// The offset has no record: compaction took it.
    Gap,
    /// Retention or `DeleteRecords` took it first.
    Trimmed,
    /// An administrator passed over it.
    Skipped,
    /// Level 2. An earlier record has its id.
    Duplicate,
    /// Level 2. As `Archived`, for a record whose time to live has passed.
    Expired,
    /// Level 2. Its transaction was aborted.
    Aborted,
    /// Level 2. The offset ends a transaction, and has no job.
    Marker,
    /// Level 2. Held under a receipt, and so still open.
    Locked(DurableLock),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Rejected,
    Exhausted,
    /// Level 2.
    Expired,
}

/// More records with a header that could not be read, all below `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unreadable {
    pub count: u64,
    pub end: Offset,
}

/// A dead letter on its way back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Letter {
    /// Its place in the dead-letter partition.
    pub position: Offset,
    /// Its original place, under which it is delivered again.
    pub offset: Offset,
    /// How often the record had been redriven when the letter was written. At feature level 1
    /// there is none, and only its position tells a letter from another.
    pub redrives: Option<u16>,
    pub record: Redriven,
}

/// A record that the ledger carries itself, since the log may have dropped the original.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redriven {
    /// A Kafka batch of this one record.
    pub batch: Bytes,
    pub key: Option<KeyHash>,
    /// Plain at feature level 1.
    pub lane: Lane,
    pub redriven_ms: i64,
}
