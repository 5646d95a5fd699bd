//! Tells a job from a duplicate by its id.
//!
//! The leader decides, and writes its [`Verdict`] into the entry that holds the batch. So a record is
//! a duplicate on every replica and after any rewind, and an id is remembered if and only if its
//! record is committed. A duplicate of an uncommitted record follows it in the log, and shares its fate.
//! The new ids of a transaction are judged once more as it commits, and only then remembered.

mod budget;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use guichet_cluster::TopicSettings;
use guichet_model::Offset;
use guichet_queue::Offsets;
use guichet_records::{DedupId, DedupIds};

use crate::proto::{DedupState, DedupVerdict as Verdict};
pub use budget::IdBudget;
pub(super) use budget::IdUsage;

/// Past this, a partition forgets its oldest ids before their window is over.
pub(super) const MAX_IDS: usize = 100_000;
/// How many ids one batch clears away besides, so that none pays for a whole table.
const EXPIRIES_PER_BATCH: usize = 2_048;

/// Counts since the partition began. Each stands for a duplicate that may have been delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DedupMisses {
    /// Records whose id was not looked up or not remembered.
    pub unchecked: u64,
    /// Ids that were pushed out within their window.
    pub forgotten: u64,
}

/// The ids of committed records, as far as this replica has room for them.
#[derive(Default)]
pub(super) struct RecentIds {
    /// With their append times, in the order of the log.
    queue: VecDeque<(DedupId, i64)>,
    /// The newest place of each id in `queue`, counting those that have left it. It wraps.
    places: BTreeMap<DedupId, u32>,
    first_place: u32,
    window_ms: i64,
    usage: IdUsage,
    pub misses: DedupMisses,
}

/// The ids that a leader has proposed and not yet applied. They end with its term.
#[derive(Default)]
pub(super) struct ProposedIds(BTreeMap<DedupId, i64>);

/// Either way, so that a leader whose clock was far ahead blocks no id for that long.
fn is_within(window_ms: i64, first_ms: i64, now_ms: i64) -> bool {
    first_ms.abs_diff(now_ms) < window_ms.unsigned_abs()
}

impl ProposedIds {
    /// `None` if the topic ignores ids.
    pub fn judge(
        &self,
        recent: &RecentIds,
        batch: &DedupIds,
        settings: &TopicSettings,
        now_ms: i64,
    ) -> Option<Verdict> {
        let window_ms = Some(settings.deduplication_window_ms).filter(|ms| *ms > 0)?;
        let mut verdict = Verdict { window_ms, unchecked: batch.unchecked, ..Verdict::default() };
        // Compaction would keep the duplicate, and take the one copy that can be delivered.
        if settings.cleanup_policy.compact {
            verdict.unchecked += batch.ids.len() as u32;
            return Some(verdict);
        }
        let (mut in_batch, mut new_ids) = (BTreeSet::new(), Vec::new());
        for (position, id) in &batch.ids {
            let first_ms = self.0.get(id).copied().or_else(|| recent.appended_ms(id));
            if first_ms.is_some_and(|ms| is_within(window_ms, ms, now_ms)) || in_batch.contains(id)
            {
                verdict.duplicates.push(*position);
            } else if self.0.len() + in_batch.len() < MAX_IDS {
                in_batch.insert(id);
                new_ids.extend_from_slice(id);
            } else {
                verdict.unchecked += 1;
            }
        }
        Some(Verdict { new_ids: new_ids.into(), ..verdict })
    }

    pub fn note_proposed(&mut self, verdict: &Verdict, appended_ms: i64) {
        self.0.extend(ids_in(&verdict.new_ids).map(|id| (id, appended_ms)));
    }

    pub fn note_applied(&mut self, verdict: &Verdict, appended_ms: i64) {
        for id in ids_in(&verdict.new_ids) {
            if self.0.get(&id) == Some(&appended_ms) {
                self.0.remove(&id);
            }
        }
    }
}

impl RecentIds {
    pub fn new(budget: IdBudget) -> Self {
        Self { usage: IdUsage::new(budget), ..Self::default() }
    }

    fn appended_ms(&self, id: &DedupId) -> Option<i64> {
        Some(self.queue[self.places.get(id)?.wrapping_sub(self.first_place) as usize].1)
    }

    /// For every batch, since those without ids also tell the time.
    pub fn apply(&mut self, verdict: Option<&Verdict>, appended_ms: i64) {
        if verdict.is_none() && self.queue.is_empty() {
            return;
        }
        if let Some(verdict) = verdict {
            let allowance = self.usage.allowance().min(MAX_IDS);
            self.window_ms = verdict.window_ms;
            self.misses.unchecked += u64::from(verdict.unchecked);
            for id in ids_in(&verdict.new_ids) {
                self.drop_oldest_if_expired(appended_ms);
                self.push(id, appended_ms);
                if self.queue.len() > allowance {
                    self.drop_oldest();
                    self.misses.forgotten += 1;
                }
            }
        }
        for _ in 0..EXPIRIES_PER_BATCH {
            if !self.drop_oldest_if_expired(appended_ms) {
                break;
            }
        }
        self.usage.set(self.queue.len());
    }

    /// For a partition that gets no batches. Returns the ids if all have expired, to be dropped
    /// outside the lock.
    pub fn take_if_expired(&mut self, now_ms: i64) -> Option<impl Send + use<>> {
        let &(_, newest_ms) = self.queue.back()?;
        (!is_within(self.window_ms, newest_ms, now_ms)).then(|| self.take_ids())
    }

    /// Takes the place of `self` and its part of the budget, and leaves in `restored` what is to be dropped.
    pub fn replace_with(&mut self, restored: &mut Self) {
        self.usage.set(0);
        if self.usage.has_room_for(restored.queue.len()) {
            std::mem::swap(&mut self.usage, &mut restored.usage);
            std::mem::swap(self, restored);
            self.usage.set(self.queue.len());
        } else {
            let forgotten = restored.misses.forgotten + restored.queue.len() as u64;
            (self.window_ms, self.misses) =
                (restored.window_ms, DedupMisses { forgotten, ..restored.misses });
            drop(self.take_ids());
        }
    }

    fn take_ids(&mut self) -> impl Send + use<> {
        self.usage.set(0);
        (std::mem::take(&mut self.queue), std::mem::take(&mut self.places))
    }

    fn push(&mut self, id: DedupId, appended_ms: i64) {
        self.places.insert(id, self.first_place.wrapping_add(self.queue.len() as u32));
        self.queue.push_back((id, appended_ms));
    }

    fn drop_oldest_if_expired(&mut self, now_ms: i64) -> bool {
        let is_over = |&(_, ms): &(DedupId, i64)| !is_within(self.window_ms, ms, now_ms);
        let is_expired = self.queue.front().is_some_and(is_over);
        if is_expired {
            self.drop_oldest();
        }
        is_expired
    }

    fn drop_oldest(&mut self) {
        let Some((id, _)) = self.queue.pop_front() else { return };
        if self.places.get(&id) == Some(&self.first_place) {
            self.places.remove(&id);
        }
        self.first_place = self.first_place.wrapping_add(1);
        if self.queue.len() < self.queue.capacity() / 4 {
            self.queue.shrink_to(2 * self.queue.len());
        }
    }

    /// Copies the ids, and leaves their encoding for later. A partition that has had none stores nothing.
    pub fn snapshot(&self) -> impl FnOnce() -> Option<DedupState> + Send + use<> {
        let (queue, window_ms) = (self.queue.clone(), self.window_ms);
        let DedupMisses { unchecked, forgotten } = self.misses;
        move || {
            let mut before_ms = 0;
            let mut step = |ms: i64| ms.wrapping_sub(std::mem::replace(&mut before_ms, ms));
            (window_ms > 0).then(|| DedupState {
                window_ms,
                ids: queue.iter().flat_map(|(id, _)| *id).collect(),
                steps_ms: queue.iter().map(|&(_, ms)| step(ms)).collect(),
                unchecked,
                forgotten,
            })
        }
    }

    pub fn restore(state: DedupState) -> Self {
        let DedupState { window_ms, ids, steps_ms, unchecked, forgotten } = state;
        let misses = DedupMisses { unchecked, forgotten };
        let (mut recent, mut ms) = (Self { window_ms, misses, ..Self::default() }, 0_i64);
        for (id, step_ms) in ids_in(&ids).zip(steps_ms) {
            ms = ms.wrapping_add(step_ms);
            recent.push(id, ms);
        }
        recent
    }
}

impl Verdict {
    /// No verdict on these ids is longer when encoded.
    pub(super) fn max_bytes(batch: &DedupIds) -> usize {
        batch.ids.len() * size_of::<DedupId>() + 32
    }

    /// Where in its batch each of the new ids is.
    pub(super) fn new_positions(&self, batch: &DedupIds) -> Vec<u32> {
        let positions = batch.ids.iter().map(|(position, _)| *position);
        let new = positions.filter(|it| self.duplicates.binary_search(it).is_err());
        new.take(ids_in(&self.new_ids).len()).collect()
    }

    pub(super) fn duplicate_offsets(&self, base_offset: Offset) -> Option<Arc<[Offsets]>> {
        let runs = self.duplicates.chunk_by(|a, b| a + 1 == *b).map(|run| {
            let start = base_offset + Offset::from(run[0]);
            start..start + run.len() as Offset
        });
        (!self.duplicates.is_empty()).then(|| runs.collect())
    }
}

pub(super) fn ids_in(bytes: &Bytes) -> impl ExactSizeIterator<Item = DedupId> {
    bytes.as_chunks().0.iter().copied()
}

#[cfg(test)]
mod tests;
