//! The memory that all connections share, and the part of it that one tenant may take.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::select_all;
use parking_lot::Mutex;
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
/// So many tenants must fill their shares before they hold up anybody else.
const SHARES: usize = 4;

pub(crate) struct Budgets {
    limits: Limits,
    /// By the largest request that each takes, so that none waits behind much larger ones. Those of
    /// the first have arrived whole before they ask, so no sender can stall in it.
    produces: [(usize, Arc<Pool>); 4],
    others: Arc<Pool>,
    /// Signed, since the changes of a share may arrive out of order.
    unsent_reply_bytes: AtomicIsize,
    /// Replies have begun or ceased to overflow.
    overflow_changed: Notify,
    large_reads: Arc<Pool>,
    /// What this is a share of.
    whole: Option<Arc<Budgets>>,
    shares: Mutex<BTreeMap<Arc<str>, Weak<Budgets>>>,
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
            unsent_reply_bytes: AtomicIsize::new(0),
            overflow_changed: Notify::new(),
            large_reads: Pool::new(LARGE_READS),
            whole: None,
            shares: Mutex::default(),
        }
    }

    /// The same for all of the tenant's connections.
    pub(super) fn share_of(self: &Arc<Self>, tenant: &str) -> Arc<Self> {
        let mut shares = self.shares.lock();
        if let Some(share) = shares.get(tenant).and_then(Weak::upgrade) {
            return share;
        }
        let share = Arc::new(Self {
            limits: Limits { reply_bytes: self.limits.reply_bytes / SHARES, ..self.limits },
            produces: self
                .produces
                .each_ref()
                .map(|(largest, pool)| (*largest, pool.share(SHARES))),
            others: self.others.share(SHARES),
            unsent_reply_bytes: AtomicIsize::new(0),
            overflow_changed: Notify::new(),
            large_reads: self.large_reads.share(SHARES),
            whole: Some(Arc::clone(self)),
            shares: Mutex::default(),
        });
        shares.retain(|_, share| share.strong_count() > 0);
        shares.insert(tenant.into(), Arc::downgrade(&share));
        share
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
        let bytes = bytes.min(LARGE_BATCH) as isize;
        self.add_unsent(bytes);
        UnsentReply { budgets: self, bytes }
    }

    /// A quarter of what is free, since several replies are built before any is counted.
    pub(crate) fn reply_allowance(&self) -> usize {
        let unsent = self.unsent_reply_bytes.load(Ordering::Relaxed).max(0) as usize;
        let own = (self.limits.reply_bytes.saturating_sub(unsent) / 4).max(1);
        self.whole.as_ref().map_or(own, |whole| own.min(whole.reply_allowance()))
    }

    /// For a read that brings one batch far beyond its allowance, until that is sent.
    pub(crate) async fn large_read(&self) -> Reservation {
        let mut turn = self.large_reads.reserve(1);
        turn.until_granted().await;
        self.until_replies_fit().await;
        turn
    }

    pub(super) async fn until_replies_overflow(&self) {
        match &self.whole {
            None => self.until_overflow_is(true).await,
            Some(whole) => tokio::select! {
                () = self.until_overflow_is(true) => {}
                () = whole.until_overflow_is(true) => {}
            },
        }
    }

    pub(super) async fn until_replies_fit(&self) {
        self.until_overflow_is(false).await;
        if let Some(whole) = &self.whole {
            whole.until_overflow_is(false).await;
        }
    }

    /// Replies of one batch each add up too.
    fn most_unsent(&self) -> isize {
        2 * self.limits.reply_bytes as isize
    }

    fn add_unsent(&self, bytes: isize) {
        let before = self.unsent_reply_bytes.fetch_add(bytes, Ordering::Relaxed);
        let (after, most) = (before + bytes, self.most_unsent());
        if (before > most) != (after > most) {
            self.overflow_changed.notify_waiters();
        }
        // Past its share, a tenant's own fetches wait and its slow readers are closed.
        if let Some(whole) = &self.whole {
            whole.add_unsent(after.min(most) - before.min(most));
        }
    }

    async fn until_overflow_is(&self, wanted: bool) {
        loop {
            let changed = self.overflow_changed.notified();
            if (self.unsent_reply_bytes.load(Ordering::Relaxed) > self.most_unsent()) == wanted {
                return;
            }
            changed.await;
        }
    }
}

pub(crate) struct UnsentReply<'a> {
    budgets: &'a Budgets,
    bytes: isize,
}

impl Drop for UnsentReply<'_> {
    fn drop(&mut self) {
        self.budgets.add_unsent(-self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn the_stalled_readers_of_a_tenant_hold_up_only_that_tenant() {
        let whole = Arc::new(Budgets::new(Limits::default()));
        let (noisy, quiet) = (whole.share_of("noisy"), whole.share_of("quiet"));
        let fits = |budgets: &Budgets| budgets.until_replies_fit().now_or_never().is_some();
        let before = (quiet.reply_allowance(), whole.reply_allowance());
        let unsent = [(); 500].map(|()| noisy.hold_reply(1 << 20));
        assert_eq!(
            [&whole.share_of("noisy"), &quiet, &whole].map(|it| fits(it)),
            [false, true, true]
        );
        assert!(noisy.until_replies_overflow().now_or_never().is_some());
        assert_eq!((noisy.reply_allowance(), quiet.reply_allowance()), (1, before.0));
        drop(unsent);
        assert_eq!((noisy.reply_allowance(), whole.reply_allowance()), before);
    }

    #[test]
    fn the_replies_of_both_large_reads_hold_up_no_fetch() {
        let budgets = Budgets::new(Limits::default());
        let _unsent = [(); LARGE_READS].map(|()| budgets.hold_reply(crate::limits::RECORDS));
        assert!(budgets.until_replies_fit().now_or_never().is_some());
    }
}
