//! Bounds the ids of all of a broker's replicas together.
//!
//! Verdicts are in the log, so replicas need not agree on what they remember. One that has forgotten
//! an id can only deliver a duplicate.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Past this, only the partitions that have less than an equal part of it grow.
pub(super) const SHARED_IDS: usize = 400_000;
pub(super) const MOST_IDS: usize = 600_000;

#[derive(Clone, Default)]
pub struct IdBudget(Arc<Totals>);

#[derive(Default)]
struct Totals {
    ids: AtomicUsize,
    /// Those that have any.
    partitions: AtomicUsize,
}

/// What one partition has of the budget, until it is dropped.
#[derive(Default)]
pub struct IdUsage {
    budget: IdBudget,
    ids: usize,
}

impl IdUsage {
    pub fn new(budget: IdBudget) -> Self {
        Self { budget, ids: 0 }
    }

    pub fn set(&mut self, ids: usize) {
        let Totals { ids: all_ids, partitions } = &*self.budget.0;
        let before = std::mem::replace(&mut self.ids, ids);
        // Adding a difference that has wrapped subtracts.
        all_ids.fetch_add(ids.wrapping_sub(before), Relaxed);
        partitions.fetch_add(usize::from(ids > 0).wrapping_sub(usize::from(before > 0)), Relaxed);
    }

    /// How many ids the partition may have now. It is never asked to shrink.
    pub fn allowance(&self) -> usize {
        let Totals { ids, partitions } = &*self.budget.0;
        let others = ids.load(Relaxed).saturating_sub(self.ids);
        let equal_part = SHARED_IDS / (partitions.load(Relaxed) + usize::from(self.ids == 0));
        let fair = SHARED_IDS.saturating_sub(others).max(equal_part);
        fair.min(MOST_IDS.saturating_sub(others)).max(self.ids)
    }

    pub fn has_room_for(&self, ids: usize) -> bool {
        self.budget.0.ids.load(Relaxed) + ids <= MOST_IDS
    }
}

impl Drop for IdUsage {
    fn drop(&mut self) {
        self.set(0);
    }
}
