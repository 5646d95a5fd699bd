//! The memory that all connections share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Limits;
use crate::apis::{Api, Pace};

/// Requests up to this size, which are served one at a time, are bounded by the connection limit
/// alone. So heartbeats and acknowledgements never queue for memory.
const UNMETERED_BYTES: usize = 4096;

pub(crate) struct Budgets {
    limits: Limits,
    produces: Arc<Semaphore>,
    others: Arc<Semaphore>,
    unsent_reply_bytes: AtomicUsize,
}

/// Gives a request's bytes back when dropped.
pub(super) type Reservation = Option<OwnedSemaphorePermit>;

impl Budgets {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            produces: Arc::new(Semaphore::new(limits.produce_bytes)),
            others: Arc::new(Semaphore::new(limits.other_request_bytes)),
            unsent_reply_bytes: AtomicUsize::new(0),
        }
    }

    pub(super) fn stall(&self) -> Duration {
        self.limits.stall
    }

    /// Waits until a request of `size` bytes may be read. It is reserved whole, as requests that
    /// each held a part could wait for each other forever.
    pub(super) async fn reserve(&self, api: &Api, size: usize) -> Reservation {
        let (budget, total) = match api.pace {
            Pace::Pipelined => (&self.produces, self.limits.produce_bytes),
            _ if size <= UNMETERED_BYTES => return None,
            _ => (&self.others, self.limits.other_request_bytes),
        };
        budget.clone().acquire_many_owned(size.min(total) as u32).await.ok()
    }

    pub(super) fn hold_reply(&self, bytes: usize) -> UnsentReply<'_> {
        self.unsent_reply_bytes.fetch_add(bytes, Ordering::Relaxed);
        UnsentReply { budgets: self, bytes }
    }

    /// An eighth of what is free, since several replies are built before any is counted.
    pub(crate) fn reply_allowance(&self) -> usize {
        let unsent = self.unsent_reply_bytes.load(Ordering::Relaxed);
        (self.limits.reply_bytes.saturating_sub(unsent) / 8).max(1)
    }
}

pub(super) struct UnsentReply<'a> {
    budgets: &'a Budgets,
    bytes: usize,
}

impl Drop for UnsentReply<'_> {
    fn drop(&mut self) {
        self.budgets.unsent_reply_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
