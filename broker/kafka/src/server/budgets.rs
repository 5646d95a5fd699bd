//! The memory that all connections share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::select_all;
use tokio::sync::Notify;

use super::frames::BUFFERED_REQUEST_BYTES;
use super::memory::{Pool, Reservation};
use crate::Limits;
use crate::apis::{Api, Pace};
use crate::limits::LARGE_BATCH;

/// Requests up to this size, which are served one at a time, are bounded by the connection limit
/// alone. So heartbeats and acknowledgements never queue for memory.
const UNMETERED_BYTES: usize = 4096;
const LARGE_READS: usize = 2;

pub(crate) struct Budgets {
    limits: Limits,
    /// By the largest request that each takes, so that none waits behind much larger ones. Those of
    /// the first have arrived whole before they ask, so no sender can stall in it.
    produces: [(usize, Arc<Pool>); 4],
    others: Arc<Pool>,
    unsent_reply_bytes: AtomicUsize,
    /// Replies have begun or ceased to overflow.
    overflow_changed: Notify,
    large_reads: Arc<Pool>,
}

impl Budgets {
    pub(super) fn new(limits: Limits) -> Self {
        let bytes = limits.produce_bytes;
        Self {
            limits,
            produces: [
                (BUFFERED_REQUEST_BYTES, Pool::new(bytes / 4)),
                (128 << 10, Pool::new(bytes / 2)),
                (4 << 20, Pool::new(bytes)),
                (usize::MAX, Pool::new(bytes)),
            ],
            others: Pool::new(limits.other_request_bytes),
            unsent_reply_bytes: AtomicUsize::new(0),
            overflow_changed: Notify::new(),
            large_reads: Pool::new(LARGE_READS),
        }
    }

    pub(super) fn stall(&self) -> Duration {
        self.limits.stall
    }

    pub(super) fn login(&self) -> Duration {
        self.limits.login
    }

    pub(super) fn reserve(&self, api: &Api, size: usize) -> Option<Reservation> {
        let pool = match api.pace {
            Pace::Pipelined => &self.produces.iter().find(|(largest, _)| size <= *largest)?.1,
            _ => (size > UNMETERED_BYTES).then_some(&self.others)?,
        };
        Some(pool.reserve(size))
    }

    /// Returns while a request of any kind waits for memory.
    pub(super) async fn until_any_wanted(&self) {
        let pools = self.produces.iter().map(|(_, pool)| pool).chain([&self.others]);
        select_all(pools.map(|pool| Box::pin(pool.until_wanted()))).await;
    }

    /// A large reply counts only in part, or its one reader would hold up every fetch.
    pub(crate) fn hold_reply(&self, bytes: usize) -> UnsentReply<'_> {
        let bytes = bytes.min(LARGE_BATCH);
        let before = self.unsent_reply_bytes.fetch_add(bytes, Ordering::Relaxed);
        self.note_change(before, before + bytes);
        UnsentReply { budgets: self, bytes }
    }

    /// A quarter of what is free, since several replies are built before any is counted.
    pub(crate) fn reply_allowance(&self) -> usize {
        let unsent = self.unsent_reply_bytes.load(Ordering::Relaxed);
        (self.limits.reply_bytes.saturating_sub(unsent) / 4).max(1)
    }

    /// For a read that brings one batch far beyond its allowance, until that is sent.
    pub(crate) async fn large_read(&self) -> Reservation {
        let mut turn = self.large_reads.reserve(1);
        turn.until_granted().await;
        self.until_replies_fit().await;
        turn
    }

    pub(super) async fn until_replies_overflow(&self) {
        self.until_unsent(|unsent| self.overflows(unsent)).await;
    }

    pub(super) async fn until_replies_fit(&self) {
        self.until_unsent(|unsent| !self.overflows(unsent)).await;
    }

    /// Replies of one batch each add up too.
    fn overflows(&self, unsent: usize) -> bool {
        unsent > 2 * self.limits.reply_bytes
    }

    fn note_change(&self, before: usize, after: usize) {
        if self.overflows(before) != self.overflows(after) {
            self.overflow_changed.notify_waiters();
        }
    }

    async fn until_unsent(&self, holds: impl Fn(usize) -> bool) {
        loop {
            let changed = self.overflow_changed.notified();
            if holds(self.unsent_reply_bytes.load(Ordering::Relaxed)) {
                return;
            }
            changed.await;
        }
    }
}

pub(crate) struct UnsentReply<'a> {
    budgets: &'a Budgets,
    bytes: usize,
}

impl Drop for UnsentReply<'_> {
    fn drop(&mut self) {
        let before = self.budgets.unsent_reply_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        self.budgets.note_change(before, before - self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn the_replies_of_both_large_reads_hold_up_no_fetch() {
        let budgets = Budgets::new(Limits::default());
        let _unsent = [(); LARGE_READS].map(|()| budgets.hold_reply(crate::limits::RECORDS));
        assert!(budgets.until_replies_fit().now_or_never().is_some());
    }
}
