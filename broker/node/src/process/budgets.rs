//! Bounds the memory and the threads of work that every queue or group may want to do at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Batches are opened in turns, and those who wait for one must not use up the disk's threads.
const OPENERS: usize = 4;
/// Letters may wait long for a turn, and have their own so that no delivery waits behind them.
const LETTER_OPENERS: usize = 2;
const LETTER_BATCHES: usize = 2;
/// It is also how far one broker's letters can overshoot before it hears that a disk is short.
const LETTER_BYTES: usize = 4 << 20;
/// What a topic's codec adds to batches. The budgets of requests count only what was sent.
const GROWTH_BYTES: usize = 32 << 20;
/// One change of the metadata can give every consumer group an assignment to compute.
const ASSIGNORS: usize = 2;

pub(crate) struct Budgets {
    openers: Arc<Semaphore>,
    letter_openers: Arc<Semaphore>,
    letter_batches: Arc<Semaphore>,
    letter_bytes: Arc<Semaphore>,
    assignors: Arc<Semaphore>,
    growth: Arc<Semaphore>,
}

impl Default for Budgets {
    fn default() -> Self {
        let [openers, letter_openers, letter_batches, letter_bytes, assignors, growth] =
            [OPENERS, LETTER_OPENERS, LETTER_BATCHES, LETTER_BYTES, ASSIGNORS, GROWTH_BYTES]
                .map(|permits| Arc::new(Semaphore::new(permits)));
        Self { openers, letter_openers, letter_batches, letter_bytes, assignors, growth }
    }
}

impl Budgets {
    pub async fn opener(&self) -> OwnedSemaphorePermit {
        take(&self.openers, 1).await
    }

    pub async fn letter_opener(&self) -> OwnedSemaphorePermit {
        take(&self.letter_openers, 1).await
    }

    pub async fn assignor(&self) -> OwnedSemaphorePermit {
        take(&self.assignors, 1).await
    }

    /// For a recompressed batch, until it is durable. A produce cannot wait, since it keeps its order.
    pub fn try_growth(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.growth).try_acquire_many_owned(bytes.min(GROWTH_BYTES) as u32).ok()
    }

    /// For reading records and making letters of them.
    pub async fn letter_batch(&self) -> OwnedSemaphorePermit {
        take(&self.letter_batches, 1).await
    }

    /// For letters that are made, until they are durable.
    pub async fn letter_bytes(&self, bytes: usize) -> OwnedSemaphorePermit {
        take(&self.letter_bytes, bytes.min(LETTER_BYTES)).await
    }
}

async fn take(budget: &Arc<Semaphore>, permits: usize) -> OwnedSemaphorePermit {
    Arc::clone(budget).acquire_many_owned(permits as u32).await.expect("it is never closed")
}
