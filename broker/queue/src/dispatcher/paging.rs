//! The caller keeps one file for each queue, in which the orders of a deep one lie. It holds nothing that
//! the log does not, so it is never synced and ends with the dispatcher.

use guichet_model::Now;

use super::Dispatcher;
use crate::{Ledger, PAGE_BYTES, Paged, Paging};

/// No record has entries that take more.
const MOST_BYTES_PER_RECORD: u64 = 128;
/// Less is not worth reading a queue again for.
const LEAST_DEAD_BYTES: u64 = 16 << 20;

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

    /// Entries outlive records that are skipped, or are done before they expire.
    pub(super) fn has_mostly_dead_pages(&self) -> bool {
        let bytes = (self.pages.count() * PAGE_BYTES) as u64;
        bytes > LEAST_DEAD_BYTES && {
            let waiting =
                self.delay_queue.records().offset_count() + self.keys.blocked().offset_count();
            let records =
                waiting + self.ready.record_count() + self.expiries.overdue.offset_count();
            bytes - LEAST_DEAD_BYTES > records.saturating_mul(MOST_BYTES_PER_RECORD)
        }
    }
}
