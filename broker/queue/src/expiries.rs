use crate::offset_set::OffsetSet;
use crate::paged::{Pages, Timers, Waiting};
use crate::{Ledger, Offsets};

/// When records expire, and which have.
#[derive(Debug, Default)]
pub struct Expiries {
    timers: Timers,
    /// A worker that holds one of these may still finish it.
    expired: OffsetSet,
    /// Those of them that are not out, and are to be given up.
    pub overdue: OffsetSet,
    /// Some record may have expired that is not in `expired` yet.
    is_behind: bool,
}

impl Expiries {
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    pub fn next_due_ms(&self) -> Option<i64> {
        self.timers.next_due_ms()
    }

    pub fn has_expired(&self, offsets: Offsets) -> bool {
        self.expired.first_within(offsets).is_some()
    }

    pub fn expired_within(&self, bounds: Offsets) -> impl Iterator<Item = Offsets> {
        self.expired.within(bounds)
    }

    pub fn extend(&mut self, entries: &[Waiting], ledger: &Ledger, pages: &mut Pages) {
        entries.iter().for_each(|entry| self.timers.push(*entry));
        self.timers.spill_if_full(pages, |offsets| ledger.open.has_any(offsets));
    }

    /// Its records may have been settled since.
    pub fn pop_due(&mut self, unix_ms: i64, pages: &mut Pages) -> Option<Waiting> {
        let entry = self.timers.pop_due(unix_ms, pages);
        self.is_behind = self.timers.may_have_due(unix_ms);
        entry
    }

    pub fn note_expired(&mut self, offsets: Offsets) {
        self.expired.insert(offsets);
    }

    /// For records that are not out, or no longer.
    pub fn note_free(&mut self, offsets: Offsets) {
        self.expired.within(offsets).for_each(|run| self.overdue.insert(run));
    }

    pub fn forget(&mut self, offsets: Offsets) {
        self.expired.remove(offsets);
    }

    pub fn after_paging(&mut self, pages: &mut Pages) {
        self.timers.after_paging(pages);
    }
}
