//! A share group's `rateLimit` and `maxInFlight`, which hold over all brokers.
//!
//! The group's coordinator has its [`Lender`]. Each broker that leads one of its partitions has a
//! [`Borrower`], which sends a [`Report`] and gets a [`Lease`] on two things:
//!
//! - *Tokens.* A delivery spends one, and the lender has it back a [`Window`] later.
//! - *Places.* A record takes one while it is held, and the borrower then uses it again.
//!
//! The lender counts against the limit the most that a borrower could have, until a later report
//! says less. So a message that is lost or late can only slow the group. The places of a broker that
//! falls silent count until every lock that it gave has ended, as its workers may still be running.
//!
//! Places are committed to the coordinator's log before they are lent, and a successor takes them
//! over. It lends no tokens until the old leases and one period of the rate have ended.
//!
//! A busy group should reach 90% of its rate if calls between brokers take a few milliseconds, and
//! 90% of its places if jobs take 100 ms or more.

mod borrower;
mod lender;
mod shares;
mod window;

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::stored::{self, Change};
pub use borrower::{Borrower, Permit};
pub use lender::{AGE_EVERY_MS, Lender};
pub use window::Window;

/// The borrower counts it from when it asked, and the lender from when it heard.
pub const LEASE_MS: u64 = 1_500;

/// One spell of borrowing on one broker. It is never used again.
pub type BorrowerId = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub rate: Option<Window>,
    pub max_in_flight: Option<u64>,
    pub lock_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub borrower: BorrowerId,
    pub sequence: u64,
    /// The places that are taken, by records whose locks it has and by those whose locks it lost.
    pub held: u64,
    pub lost: u64,
    /// Until the last of the lost locks would have ended.
    pub lost_left_ms: u64,
    /// Deliveries that no lender is known to have heard of.
    pub spent: u64,
    /// How long ago the last of them was.
    pub spent_ago_ms: u64,
    /// The most that it will use until it has the answer.
    pub kept_places: u64,
    pub kept_tokens: u64,
    /// Besides the places of lost locks.
    pub wanted_places: u64,
    pub wanted_tokens: u64,
    /// A worker waits for the limit. Otherwise it only wants some in stock.
    pub is_hungry: bool,
}

/// It replaces the one before. `None` stands for no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    pub places: Option<u64>,
    /// From when the report was sent.
    pub tokens: Option<u64>,
    /// What the broker's workers may have between them in one fetch each.
    pub share: u64,
    /// For a borrower that is still hungry.
    pub ask_again_ms: u64,
    pub held_up_by: Option<Cause>,
}

/// Why a worker gets no record though there are some.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Rate,
    InFlight,
    /// Some places are taken by records that were out when their broker or leader was lost.
    LostLocks,
    /// The lender does not answer, or does not know yet what it may lend.
    Lender,
}

/// What the next lender must know. A lease goes out only once this is committed.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Loans {
    /// 0 without a rate limit.
    #[prost(uint64, tag = "1")]
    window_ms: u64,
    #[prost(bool, tag = "2")]
    counts_places: bool,
    #[prost(btree_map = "fixed64, uint64", tag = "3")]
    places: BTreeMap<BorrowerId, u64>,
    /// Of the loans that have begun to run out.
    #[prost(btree_map = "fixed64, message", tag = "30")]
    ages: BTreeMap<BorrowerId, Age>,
}

/// It was true when it was written, so a later lender that counts on from its own start is safe.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
struct Age {
    /// How long ago the borrower's last lease ended, at least. 0 if it may still run.
    #[prost(uint64, tag = "1")]
    silent_ms: u64,
    #[prost(uint64, tag = "2")]
    lost: u64,
    #[prost(uint64, tag = "3")]
    lost_left_ms: u64,
}

impl Loans {
    pub fn has_places(&self) -> bool {
        !self.places.is_empty()
    }

    /// The log entry that stores them. `catalog_index` is of the metadata that had the limits.
    pub fn change(self, group_id: &str, catalog_index: u64) -> Bytes {
        stored::encode(&self.stored(group_id, catalog_index))
    }

    pub(crate) fn stored(self, group_id: &str, catalog_index: u64) -> Change {
        Change { group_id: group_id.into(), catalog_index, loans: Some(self), ..Change::default() }
    }
}
