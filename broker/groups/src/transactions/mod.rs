//! The coordinator of transactions. Each transactional id belongs to one coordinator log.
//!
//! A participant takes a write only with an [`Enrolment`](guichet_model::Enrolment), which is given
//! once it is committed here. So every participant that has data is sent the marker. The decision
//! is committed before any marker goes out, and a new leader sends them again until all are stored.

mod requests;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;

use guichet_model::{Marker, TopicPartition};

pub use requests::{ActiveTransactions, Attempt, Begin, End, Fate, Init};
pub(crate) use table::TransactionChange;
pub use table::{State, Table, Transaction};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Participant {
    Partition(TopicPartition),
    /// Its offsets are committed with the transaction.
    Group(String),
}

/// A decided transaction whose markers are to be written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub transactional_id: String,
    pub marker: Marker,
    pub participants: Vec<Participant>,
}

/// The leader's working copy, which runs ahead of the log.
#[derive(Default)]
pub(crate) struct Transactions {
    table: Table,
    /// The connection on which an older client began each open transaction.
    begun_on: BTreeMap<Arc<str>, u64>,
    /// The uptime at which one may be overdue.
    pub wake_at: Option<u64>,
}
