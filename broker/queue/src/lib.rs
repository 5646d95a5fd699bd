//! The state of share groups on one partition, without I/O or clocks.
//!
//! - A [`Ledger`] is what every replica knows of one group: which records are not settled, how
//!   often each was tried and when it may be tried again. Only a [`Command`] from the partition's
//!   log changes it. [`Ledgers`] holds those of one partition and goes into its checkpoints.
//! - A [`Dispatcher`] is what the leader adds: locks, timers and key order. It hands records out,
//!   and turns acknowledgements into commands. It can be dropped and rebuilt from the ledger,
//!   which is all that a failover does.
//! - [`Sessions`] are one broker's share sessions.
//!
//! State is kept as ranges of offsets, so memory and time follow the number of exceptions, never
//! the width of a range or the size of the backlog.

mod acknowledgement;
mod change;
mod delay_queue;
mod dispatcher;
mod format;
mod held;
mod holes;
mod keys;
mod lane;
mod ledger;
mod ledgers;
mod locks;
mod pace;
mod policy;
mod position;
mod ranges;
mod sessions;
mod sparse;

use std::ops::Range;
use std::sync::Arc;

pub use acknowledgement::{AcknowledgementBatch, Acknowledgements, Verdict};
pub use change::{Cause, Change, Command, Letter, Outcome, Redriven, Settlement, Unreadable};
pub use dispatcher::{
    Acknowledged, Acquired, Batch, Delivery, Dispatcher, Exception, FetchLimits, KEY_LOOK_AHEAD,
    LogView, Lookup, MAX_EXCEPTIONS, QueueSnapshot, STEPS_PER_CALL, SkippedSlice, State,
    StateCounts, Survey, SurveyedRecord,
};
pub use format::FormatError;
pub use held::HeldRecords;
pub use holes::Holes;
pub use keys::KeyHash;
pub use lane::{Lane, PRIORITIES, TenantHash};
pub use ledger::{Failure, Ledger, Totals};
pub use ledgers::{Applied, Ledgers};
pub use locks::Holder;
pub use pace::Pace;
pub use policy::{Backoff, Policy};
pub use sessions::{
    CLOSING_EPOCH, Closed, ConnectionId, Departure, FetchProgress, MAX_SESSION_PARTITIONS,
    OPENING_EPOCH, Session, SessionTotals, Sessions, Worker,
};

/// Consecutive offsets. Unlike in Kafka's protocol, the end is excluded.
pub type Offsets = Range<guichet_model::Offset>;

/// A group id or a member id, cheap to clone.
pub type Name = Arc<str>;

/// How many offsets a range has.
pub fn width(offsets: &Offsets) -> u64 {
    if offsets.is_empty() { 0 } else { offsets.end.abs_diff(offsets.start) }
}
