use guichet_model::Offset;

use crate::offset_set::OffsetSet;
use crate::paged::{First, PagedQueue, Pages, Timers, Waiting};
use crate::{Lane, Offsets};

/// Records that fall due within this time of others are let go together. Or a steady stream of them
/// would cost a read, a fetch and a sync for almost each one.
const ROUND_MS: i64 = 10;

/// Records that wait for a time: a retry, or the delay that their producer asked for.
#[derive(Debug, Default)]
pub struct DelayQueue {
    records: OffsetSet,
    /// Those that also wait for their key, and count as blocked.
    blocked: OffsetSet,
    timers: Timers,
    /// The Unix time at which the latest round began. It has the records that were due by then.
    round_ms: i64,
    /// Those of `records` that wait for no time, but for there to be fewer retries.
    postponed: PagedQueue,
    has_postponed: bool,
}

impl DelayQueue {
    pub fn records(&self) -> &OffsetSet {
        &self.records
    }

    pub fn blocked(&self) -> &OffsetSet {
        &self.blocked
    }

    pub fn has_postponed(&self) -> bool {
        self.has_postponed
    }

    /// None while a page is being read, which may have the earliest.
    pub fn next_due_ms(&self) -> Option<i64> {
        let due_ms = self.timers.next_due_ms().filter(|_| !self.timers.is_loading())?;
        Some(if due_ms <= self.round_ms { due_ms } else { due_ms.max(self.round_ms + ROUND_MS) })
    }

    /// Neighbours that come one after the other are taken in together.
    pub fn extend(&mut self, entries: &[Waiting], pages: &mut Pages) {
        for run in entries.chunk_by(|a, b| a.offsets().end == b.offsets().start) {
            self.records.insert(run[0].offsets().start..run[run.len() - 1].offsets().end);
        }
        self.set_timers(entries, pages);
    }

    pub fn insert_blocked(&mut self, entry: Waiting, pages: &mut Pages) {
        self.blocked.insert(entry.offsets());
        self.set_timers(&[entry], pages);
    }

    /// For a record that gets its turn. Returns whether it still waits here.
    pub fn unblock(&mut self, offset: Offset) -> bool {
        let waits = self.blocked.remove(offset..offset + 1) > 0;
        if waits {
            self.records.insert(offset..offset + 1);
        }
        waits
    }

    pub fn postpone(&mut self, offsets: Offsets, lane: Lane, pages: &mut Pages) {
        self.records.insert(offsets.clone());
        self.postponed.push(Waiting::new(offsets, 0, lane), pages);
        self.has_postponed = true;
    }

    /// Takes out the records of one entry that is due, and returns those that are not blocked.
    pub fn pop_due(&mut self, unix_ms: i64, pages: &mut Pages) -> Option<(Vec<Offsets>, Lane)> {
        if self.next_due_ms().filter(|due_ms| *due_ms <= unix_ms)? > self.round_ms {
            self.round_ms = unix_ms;
        }
        self.timers.pop_due(unix_ms, pages).map(|entry| self.take(entry))
    }

    pub fn pop_postponed(&mut self, pages: &mut Pages) -> Option<(Vec<Offsets>, Lane)> {
        let first = self.postponed.first(pages);
        self.has_postponed = first != First::Empty;
        let First::Is(entry) = first else { return None };
        self.postponed.pop();
        Some(self.take(entry))
    }

    pub fn remove(&mut self, offsets: Offsets) {
        self.blocked.remove(offsets.clone());
        self.records.remove(offsets);
    }

    pub fn after_paging(&mut self, pages: &mut Pages) {
        self.timers.after_paging(pages);
    }

    fn take(&mut self, entry: Waiting) -> (Vec<Offsets>, Lane) {
        let runs = self.records.within(entry.offsets()).collect();
        self.remove(entry.offsets());
        (runs, entry.lane)
    }

    fn set_timers(&mut self, entries: &[Waiting], pages: &mut Pages) {
        entries.iter().for_each(|entry| self.timers.push(*entry));
        // Few records leave before their time, so looking for those would not pay.
        self.timers.spill_if_full(pages, |_| true);
    }
}
