//! Where a group began on a partition, and the changes that move it.

use guichet_model::Offset;

use crate::open::{Open, Tries};
use crate::ranges::EVERYTHING;
use crate::{Ledger, Totals};

impl Ledger {
    /// The group was never given a record below this, unless by a redrive.
    ///
    /// Until it is stored, it follows from the counts: each offset from here on is unsettled, or was
    /// counted as it was settled. A `Reset` has records counted twice, so this then errs low, which
    /// repeats nothing.
    pub fn first_offset(&self) -> Offset {
        self.first_offset.unwrap_or_else(|| {
            let Totals { accepted, dead_lettered, archived, gaps, trimmed, skipped, .. } =
                self.totals;
            let Totals { duplicates, aborted, .. } = self.totals;
            let settled =
                [accepted, dead_lettered, archived, gaps, trimmed, skipped, duplicates, aborted];
            let unsettled = [self.open.offset_count(), self.archiving.offset_count()];
            let counted = settled.into_iter().chain(unsettled).fold(0, u64::saturating_add);
            let given = counted.saturating_sub(self.totals.redriven);
            Offset::MAX.saturating_sub_unsigned(given).min(self.start).max(0)
        })
    }

    /// Whether it has seen a seek, a replay, a backfill or a skip.
    pub fn was_moved(&self) -> bool {
        self.first_offset.is_some() || self.totals.skipped > 0
    }

    /// How many records a seek to `start` would give up.
    pub fn open_below(&self, start: Offset) -> u64 {
        let mut tried = self.open.tried.clone();
        tried.remove(start..Offset::MAX);
        tried.offset_count() + self.open.untried.count_within(0..start)
    }

    pub(crate) fn reset(&mut self, epoch: u64, start: Offset) {
        // Or the letters of the redriven records that this gives up could never come back.
        if !self.take_back_redrives(start).is_empty() {
            self.returned.clear();
        }
        self.first_offset = self.first_offset.map(|first| first.min(start));
        self.restart_at(epoch, start);
    }

    pub(crate) fn seek(&mut self, epoch: u64, start: Offset) {
        for offset in self.take_back_redrives(start) {
            self.abandoned.insert(offset..offset + 1, ());
        }
        self.first_offset = Some(self.first_offset().min(start));
        self.restart_at(epoch, start);
    }

    pub(crate) fn replay(&mut self, start: Offset) {
        self.first_offset = Some(self.first_offset().min(start));
        self.renew_from(start);
        self.start = self.start.min(start);
    }

    /// Returns whether anything changed.
    pub(crate) fn backfill(&mut self, start: Offset, unless_moved: bool) -> bool {
        let end = self.first_offset();
        let start = if unless_moved && self.was_moved() { end } else { start.min(end) };
        // Records that were redriven keep their tries.
        let mut from = start;
        let redriven = self.redriven.range(start..end).map(|(&offset, _)| offset);
        for offset in redriven.chain([end]) {
            self.open.insert(from..offset, Tries::default());
            from = offset.saturating_add(1);
        }
        self.abandoned.remove(start..end);
        self.start = if start < end { self.start.min(start) } else { self.start };
        self.first_offset.replace(start) != Some(start)
    }

    /// Returns the redriven records that a move to `start` gives up. Their last redrive no longer counts.
    fn take_back_redrives(&mut self, start: Offset) -> Vec<Offset> {
        let redriven = self.redriven.range(..start).map(|(&offset, _)| offset);
        let given_up: Vec<_> = redriven.filter(|&offset| self.open.contains(offset)).collect();
        for &offset in &given_up {
            if let Some(count) = self.redrives(offset).checked_sub(1) {
                self.redrives.insert(offset..offset + 1, count);
            }
        }
        given_up
    }

    /// Dead letters still owed for records below `start` stay owed.
    fn restart_at(&mut self, epoch: u64, start: Offset) {
        self.totals.skipped += self.open_below(start);
        self.open = Open::default();
        self.durable_locks.forget(EVERYTHING);
        self.renew_from(start);
        self.forget_redriven(EVERYTHING);
        self.start = self.archiving.first_from(self.start).unwrap_or(start);
        self.epoch = epoch;
    }

    fn renew_from(&mut self, start: Offset) {
        self.open.insert(start..Offset::MAX, Tries::default());
        self.durable_locks.forget(start..Offset::MAX);
        self.archiving.remove(start..Offset::MAX);
        self.abandoned.remove(start..Offset::MAX);
    }
}
