//! Taking in records from the log. Most need no look: only a delay header or key order makes it
//! necessary to open batches, which the caller does in its own time and reports as a [`Survey`].

use guichet_model::{Now, Offset};

use super::{Dispatcher, LogView, MAX_EXCEPTIONS, STEPS_PER_CALL, open_in_log};
use crate::keys::Keys;
use crate::ranges::EVERYTHING;
use crate::{KeyHash, Lane, Ledger, Offsets};

/// How many records may wait behind others of their key before the search for free keys stops.
pub const KEY_LOOK_AHEAD: usize = 100_000;
/// Under key order each admitted record costs memory, so only this many are kept ready.
const MAX_ORDERED_READY: u64 = 10_000;

/// What the records at some offsets ask for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    pub offsets: Offsets,
    /// Whether keys were looked at.
    pub keyed: bool,
    /// Ascending. Records that ask for nothing and have no key are left out.
    pub records: Vec<SurveyedRecord>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SurveyedRecord {
    pub offset: Offset,
    pub key: Option<KeyHash>,
    /// Unix time, or 0.
    pub due_ms: i64,
    /// Likewise.
    pub expires_ms: i64,
    pub lane: Lane,
    /// Whether the value of some header could not be read.
    pub unreadable: bool,
}

impl Dispatcher {
    /// Where a survey should start, if one is needed, and whether it must look at keys.
    pub fn wanted_survey(&self, ledger: &Ledger, log: LogView) -> Option<(Offset, bool)> {
        let from = ledger.open.first_from(self.admitted.max(log.start))?;
        let wanted = if self.ordered {
            from < log.end
                && self.ready.offset_count() < MAX_ORDERED_READY
                && self.keys.blocked_count() < KEY_LOOK_AHEAD
                && self.keys.record_count() < MAX_EXCEPTIONS
        } else {
            from < log.delays_end
        };
        (wanted && self.delay_queue.entry_count() < MAX_EXCEPTIONS).then_some((from, self.ordered))
    }

    /// A survey that no longer fits is ignored, and [`wanted_survey`](Self::wanted_survey) asks
    /// again.
    pub fn surveyed(&mut self, ledger: &Ledger, survey: &Survey, now: Now) {
        let next = ledger.open.first_from(self.admitted).unwrap_or(Offset::MAX);
        if survey.keyed != self.ordered || !survey.offsets.contains(&next) {
            return;
        }
        for part in open_in_log(ledger, next..survey.offsets.end).ranges() {
            let first = survey.records.partition_point(|record| record.offset < part.start);
            let records = survey.records[first..].iter();
            self.admit(ledger, part.clone(), records.take_while(|r| r.offset < part.end), now);
        }
        self.admitted = survey.offsets.end;
    }

    /// Starts again at the first open record. Those that are out stay out, and keep their turns.
    pub(super) fn admit_anew(&mut self, ledger: &Ledger, now: Now) {
        let keys = match self.ordered && self.keys.record_count() > 0 {
            true => self.keys.with_only(self.out_within(EVERYTHING).ranges()),
            false => Keys::default(),
        };
        let keys = std::mem::replace(&mut self.keys, keys);
        self.garbage = Some(Box::new((
            keys,
            std::mem::take(&mut self.ready),
            std::mem::take(&mut self.delay_queue),
        )));
        (self.admitted, self.trimmed, self.unfinished_trim) = (ledger.start, ledger.start, None);
        let open = ledger.redriven.keys().copied().filter(|&offset| ledger.open.contains(offset));
        self.admit_redriven(ledger, open, now);
    }

    pub(super) fn admit_plain(&mut self, ledger: &Ledger, log: LogView, now: Now) {
        self.more_to_admit = false;
        if self.ordered || self.admitted >= log.end {
            return;
        }
        let Some(next) = ledger.open.first_from(self.admitted) else { return };
        if next >= log.delays_end {
            let left_over = ledger.open.within(next..log.end).nth(STEPS_PER_CALL);
            let end = left_over.map_or(log.end, |(offsets, _)| offsets.start);
            for part in open_in_log(ledger, next..end).ranges() {
                self.schedule(ledger, part, 0, now);
            }
            (self.admitted, self.more_to_admit) = (end, end < log.end);
        }
    }

    pub(super) fn admit_redriven(
        &mut self,
        ledger: &Ledger,
        offsets: impl Iterator<Item = Offset>,
        now: Now,
    ) {
        for offset in offsets {
            let key = ledger.redriven[&offset].key.filter(|_| self.ordered);
            if key.is_none_or(|key| self.keys.join(offset, key, 0)) {
                self.schedule(ledger, offset..offset + 1, 0, now);
            }
        }
    }

    fn admit<'a>(
        &mut self,
        ledger: &Ledger,
        offsets: Offsets,
        records: impl Iterator<Item = &'a SurveyedRecord>,
        now: Now,
    ) {
        // Neighbours that are due together are scheduled together.
        let (mut run, mut run_due_ms) = (offsets.start..offsets.start, 0);
        let mut extend = |this: &mut Self, next: Offsets, due_ms: i64| {
            if next.is_empty() {
                return;
            }
            if (next.start, due_ms) != (run.end, run_due_ms) {
                this.schedule(ledger, run.clone(), run_due_ms, now);
                (run.start, run_due_ms) = (next.start, due_ms);
            }
            run.end = next.end;
        };
        let mut from = offsets.start;
        for &SurveyedRecord { offset, key, due_ms, unreadable, .. } in records {
            extend(self, from..offset, 0);
            from = offset + 1;
            if unreadable && offset >= self.unreadable.end {
                self.unreadable.count += 1;
                self.unreadable.end = from;
            }
            let key = key.filter(|_| self.ordered);
            if key.is_none_or(|key| self.keys.join(offset, key, due_ms)) {
                extend(self, offset..from, due_ms);
            }
        }
        extend(self, from..offsets.end, 0);
        self.schedule(ledger, run, run_due_ms, now);
    }
}
