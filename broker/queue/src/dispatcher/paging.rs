//! The caller keeps one file for each queue, in which the orders of a deep one lie. It holds nothing that
//! the log does not, so it is never synced and ends with the dispatcher.

use guichet_model::Now;

use super::Dispatcher;
use crate::offset_set::OffsetSet;
use crate::{Ledger, PAGE_BYTES, Paged, Paging};

/// No record has entries that take more.
const MOST_BYTES_PER_RECORD: u64 = 128;
/// Less is not worth reading a queue again for.
const LEAST_DEAD_BYTES: u64 = 16 << 20;
/// The counts by tenant are off by no more than one in so many of the waiting records.
const RECORDS_PER_MISCOUNT: u64 = 16;

impl Dispatcher {
    /// Gives no other until this one is [`paged`](Self::paged).
    pub fn take_paging(&mut self, now: Now) -> Option<Paging> {
        self.pages.take_paging(now)
    }

    /// Whether the file is still needed.
    pub fn has_page_file(&self) -> bool {
        self.pages.has_file()
    }

    /// If pages could not be read, their records are read from the log again.
    pub fn paged(&mut self, ledger: &Ledger, paging: &Paging, paged: Paged, now: Now) {
        if self.pages.paged(paging, paged, now).is_err() {
            self.is_outdated = true;
            return;
        }
        self.awaits_page = false;
        self.delay_queue.after_paging(&mut self.pages);
        self.expiries.after_paging(&mut self.pages);
        self.keys.after_paging();
        self.pass_turns(ledger, now);
    }

    /// Entries outlive records that are skipped, or are done before they expire. They take disk, and
    /// their tenants still count them. Reading the queue again must cost no more than they have.
    pub(super) fn has_many_dead_entries(&self) -> bool {
        let dead_bytes =
            ((self.pages.count() * PAGE_BYTES) as u64).saturating_sub(LEAST_DEAD_BYTES);
        let miscounted = self.ready.miscounted();
        (dead_bytes > 0 || miscounted > 0) && {
            let sets = [self.delay_queue.records(), self.keys.blocked(), &self.expiries.overdue];
            let waiting =
                sets.into_iter().chain([&self.withheld.records]).map(OffsetSet::offset_count);
            let records = self.ready.record_count() + waiting.sum::<u64>();
            dead_bytes / MOST_BYTES_PER_RECORD > records
                || miscounted > records / RECORDS_PER_MISCOUNT
        }
    }
}
