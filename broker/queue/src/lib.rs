//! The state of share groups on one partition, without I/O or clocks.
//!
//! - A [`Ledger`] is what every replica knows of one group: which records are not settled, how
//!   often each was tried and when it may be tried again. Only a [`Command`] from the partition's
//!   log changes it. [`Ledgers`] holds those of one partition and goes into its checkpoints.
//! - A [`Dispatcher`] is what the leader adds: locks, timers, key order and lanes. It hands records out,
//!   and turns acknowledgements into commands. It can be dropped and rebuilt from the ledger,
//!   which is all that a failover does.
//! - [`Sessions`] are one broker's share sessions.
//!
//! A record's state is its being in a set of offsets, which costs nothing within a run and at most a bit
//! outside one. The orders in which records wait are paged to disk. So memory follows the keys, the
//! tenants and the failures, and hardly the size of the backlog.

mod acknowledgement;
mod change;
mod delay_queue;
mod dispatcher;
mod durable_locks;
mod expiries;
mod format;
mod held;
mod holes;
mod keys;
mod lane;
mod ledger;
mod ledgers;
mod locks;
mod marked;
mod offset_set;
mod open;
mod pace;
mod paged;
mod policy;
mod position;
mod ranges;
mod ready;
mod sessions;
mod sparse;
mod withheld;

use std::ops::Range;
use std::sync::Arc;

pub use acknowledgement::{AcknowledgementBatch, Acknowledgements, Verdict};
pub use change::{Cause, Change, Command, Letter, Outcome, Redriven, Settlement, Unreadable};
pub use dispatcher::{
    Acknowledged, Acquired, Batch, Delivery, Dispatcher, Exception, FetchLimits, HoldUp, LogView,
    Lookup, MAX_DURABLE_LOCK_MS, MAX_KEYS_AHEAD, QueueSnapshot, Receipt, ReceiptFault,
    STEPS_PER_CALL, SkippedSlice, State, StateCounts, Survey, SurveyedRecord, Unsettled,
};
pub use durable_locks::DurableLock;
pub use format::FormatError;
pub use held::HeldRecords;
pub use holes::Holes;
pub use keys::KeyHash;
pub use lane::{Lane, PRIORITIES, TenantHash, Urgency};
pub use ledger::{Failure, Ledger, Totals};
pub use ledgers::{Applied, Ledgers};
pub use locks::Holder;
pub use marked::Marked;
pub use offset_set::OffsetSet;
pub use pace::Pace;
pub use paged::{PAGE_BYTES, PageId, Paged, Paging};
pub use policy::{Backoff, MAX_KEYS, MAX_RETRY_RANGES, NO_DELIVERY_LIMIT, Policy};
pub use ready::{MAX_TENANT_LANES, TenantCount};
pub use sessions::{
    CLOSING_EPOCH, Closed, ConnectionId, Departure, FetchProgress, MAX_SESSION_PARTITIONS,
    OPENING_EPOCH, Session, SessionTotals, Sessions, Worker,
};
pub use withheld::TransactionOffsets;

/// Consecutive offsets. Unlike in Kafka's protocol, the end is excluded.
pub type Offsets = Range<guichet_model::Offset>;

/// A group id or a member id, cheap to clone.
pub type Name = Arc<str>;

/// How many offsets a range has.
pub fn width(offsets: &Offsets) -> u64 {
    if offsets.is_empty() { 0 } else { offsets.end.abs_diff(offsets.start) }
}
