//! Taking in records from the log. Most need no look: only a header of our own or key order makes it
//! necessary to open batches, which the caller does in its own time and reports as a [`Survey`].

use std::mem::{replace, take};

use guichet_model::{Now, Offset};

use super::{Dispatcher, HoldUp, LogView, STEPS_PER_CALL, open_in_log};
use crate::keys::Keys;
use crate::open::Tries;
use crate::paged::Waiting;
use crate::ranges::{EVERYTHING, RangeSet};
use crate::ready::Ready;
use crate::{KeyHash, Lane, Ledger, Offsets};

/// Under key order each key costs memory, so only this many records are kept ready.
const MAX_ORDERED_READY: u64 = 10_000;
/// But it reads on toward a record that may be more urgent, until it has this many keys.
pub const MAX_KEYS_AHEAD: usize = 250_000;
const MAX_CATCH_UP_MS: u64 = 1_000;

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

/// After a new start of admission nothing goes out for a moment, as the most urgent record may be the
/// last one.
#[derive(Clone, Copy, Debug)]
pub(super) struct CatchUp {
    pub until_ms: u64,
    end: Offset,
}

/// Which records keep their keys through a new start of admission.
#[derive(Clone, Copy)]
pub(super) enum KeptTurns {
    None,
    OfRecordsOut,
    All,
}

/// What one survey gives to the timers, which take it more quickly at once.
#[derive(Default)]
struct Admission {
    delayed: Vec<Waiting>,
    expiring: Vec<Waiting>,
    /// Some of the records are out.
    has_records_out: bool,
}

impl Dispatcher {
    /// Where a survey should start, if one is needed, and whether it must look at keys.
    pub fn wanted_survey(&self, ledger: &Ledger, log: LogView) -> Option<(Offset, bool)> {
        if !self.ordered && self.admitted >= log.marked.end() {
            return None;
        }
        let from = self.next_to_admit(ledger, log)?;
        let wanted = match self.ordered {
            true => self.key_limit(from, log).is_some_and(|most| self.has_room(from, most)),
            false => log.marked.first_from(from) == Some(from),
        };
        (wanted && !self.pages.is_behind()).then_some((from, self.ordered))
    }

    /// A survey that no longer fits is ignored, and [`wanted_survey`](Self::wanted_survey) asks
    /// again.
    pub fn surveyed(&mut self, ledger: &Ledger, survey: &Survey, now: Now) {
        let next = ledger.open.first_from(self.admitted).unwrap_or(Offset::MAX);
        if survey.keyed == self.ordered && survey.offsets.contains(&next) {
            self.admit(ledger, next..survey.offsets.end, &survey.records, now);
        }
    }

    /// Why it does not read on, though later records might go first.
    pub(super) fn admission_hold_up(&self, ledger: &Ledger, log: LogView) -> Option<HoldUp> {
        let from = self.next_to_admit(ledger, log).filter(|_| self.ordered)?;
        let most = self.key_limit(from, log).filter(|most| !self.has_room(from, *most))?;
        Some(if most == self.policy.max_keys { HoldUp::Keys } else { HoldUp::KeysAhead })
    }

    /// The records that kept their turns must be read again in any case, or none would free its key.
    fn has_room(&self, from: Offset, most_keys: usize) -> bool {
        self.keys.key_count() < most_keys
            || self.keys.turns_within(from..Offset::MAX).next().is_some()
    }

    fn next_to_admit(&self, ledger: &Ledger, log: LogView) -> Option<Offset> {
        ledger.open.first_from(self.admitted.max(log.start)).filter(|from| *from < log.end)
    }

    /// Under key order, how many keys it may have and still read on. `None` if it has no reason to.
    fn key_limit(&self, from: Offset, log: LogView) -> Option<usize> {
        match self.ready.record_count() < MAX_ORDERED_READY {
            true => Some(self.policy.max_keys),
            false => (from < log.marked.end()).then_some(MAX_KEYS_AHEAD),
        }
    }

    /// Starts again at the first open record. Those that are out stay out.
    pub(super) fn admit_anew(&mut self, ledger: &Ledger, kept: KeptTurns, now: Now) {
        let keys = match kept {
            KeptTurns::None => Keys::default(),
            KeptTurns::OfRecordsOut if self.keys.key_count() == 0 => Keys::default(),
            KeptTurns::OfRecordsOut => self.keys.with_only(self.out_within(EVERYTHING).ranges()),
            KeptTurns::All => self.keys.take_turns(),
        };
        let withheld = self.withheld.anew(ledger.start);
        self.garbage = Some(Box::new((
            take(&mut self.ready),
            take(&mut self.delay_queue),
            replace(&mut self.keys, keys),
            take(&mut self.expiries),
            take(&mut self.pages),
            replace(&mut self.withheld, withheld),
        )));
        (self.admitted, self.trimmed) = (ledger.start, ledger.start);
        // A trim past the start of the log is asked for only once.
        self.unfinished_trim.take_if(|_| !matches!(kept, KeptTurns::All));
        (self.is_outdated, self.awaits_page) = (false, false);
        self.catch_up =
            Some(CatchUp { until_ms: now.uptime_ms + MAX_CATCH_UP_MS, end: Offset::MAX });
        let open = ledger.redriven.keys().copied().filter(|&offset| ledger.open.contains(offset));
        self.admit_redriven(ledger, open, now);
    }

    pub(super) fn follow_catch_up(&mut self, ledger: &Ledger, log: LogView, now: Now) {
        let Some(CatchUp { until_ms, end }) = self.catch_up else { return };
        let end = end.min(log.marked.end());
        let goes_on = now.uptime_ms < until_ms
            && self.next_to_admit(ledger, log).is_some_and(|from| from < end)
            && self.admission_hold_up(ledger, log).is_none();
        self.catch_up = goes_on.then_some(CatchUp { until_ms, end });
    }

    pub(super) fn admit_plain(&mut self, ledger: &Ledger, log: LogView, now: Now) {
        while !self.ordered
            && self.admitted < log.end
            && let Some(next) = ledger.open.first_from(self.admitted)
            && let plain = (next..log.marked.first_from(next).unwrap_or(log.end))
            && !plain.is_empty()
        {
            let left_over = ledger.open.within(plain.clone()).nth(STEPS_PER_CALL);
            let end = left_over.map_or(plain.end, |(offsets, _)| offsets.start);
            self.admit(ledger, next..end, &[], now);
            if end < plain.end {
                self.has_more_to_do = true;
                return;
            }
        }
    }

    pub(super) fn admit_redriven(
        &mut self,
        ledger: &Ledger,
        offsets: impl Iterator<Item = Offset>,
        now: Now,
    ) {
        for offset in offsets {
            let record = &ledger.redriven[&offset];
            let key = record.key.filter(|_| self.ordered);
            if key.is_none_or(|key| self.keys.join_redriven(offset, key)) {
                self.schedule(ledger, offset..offset + 1, 0, record.lane, now);
            }
        }
    }

    fn admit(
        &mut self,
        ledger: &Ledger,
        offsets: Offsets,
        mut records: &[SurveyedRecord],
        now: Now,
    ) {
        let has_records_out = !self.out_within(offsets.clone()).is_empty();
        let mut admission = Admission { has_records_out, ..Admission::default() };
        let is_ordered = self.ordered;
        let is_alike = |a: &SurveyedRecord, b: &SurveyedRecord| {
            let is_free = |it: &SurveyedRecord| !it.unreadable && (it.key.is_none() || !is_ordered);
            (a.offset + 1, a.due_ms, a.expires_ms, a.lane)
                == (b.offset, b.due_ms, b.expires_ms, b.lane)
                && is_free(a)
                && is_free(b)
        };
        let plain = &SurveyedRecord::default();
        for (part, tries) in open_in_log(ledger, offsets.clone()) {
            records = &records[records.partition_point(|it| it.offset < part.start)..];
            let within = &records[..records.partition_point(|it| it.offset < part.end)];
            let mut from = part.start;
            for run in within.chunk_by(is_alike) {
                let (first, end) = (&run[0], run[0].offset + run.len() as Offset);
                self.admit_run(ledger, (from..first.offset, tries), plain, &mut admission, now);
                self.admit_run(ledger, (first.offset..end, tries), first, &mut admission, now);
                from = end;
            }
            self.admit_run(ledger, (from..part.end, tries), plain, &mut admission, now);
        }
        self.delay_queue.extend(&admission.delayed, &mut self.pages);
        self.expiries.extend(&admission.expiring, ledger, &mut self.pages);
        self.admitted = offsets.end;
    }

    /// Records that all ask for the same. One that has a key, or cannot be read, comes alone.
    fn admit_run(
        &mut self,
        ledger: &Ledger,
        (offsets, tries): (Offsets, Tries),
        &SurveyedRecord { key, due_ms, expires_ms, lane, unreadable, .. }: &SurveyedRecord,
        admission: &mut Admission,
        now: Now,
    ) {
        if offsets.is_empty() {
            return;
        }
        if unreadable && offsets.start >= self.unreadable.end {
            self.unreadable.count += 1;
            self.unreadable.end = offsets.end;
        }
        // One that was tried or expedited no longer waits for its producer's time.
        let due_ms = if tries == Tries::default() { due_ms } else { 0 };
        let at = |time_ms| Waiting::new(offsets.clone(), time_ms, lane);
        admission.expiring.extend((expires_ms > 0).then(|| at(expires_ms)));
        let out = admission.has_records_out.then(|| self.out_within(offsets.clone()));
        let is_out = out.as_ref().is_some_and(|out| !out.is_empty());
        // They may have gone out before their headers had a meaning.
        out.iter().flat_map(RangeSet::ranges).for_each(|run| self.lanes_out.insert(run, lane));
        let key = key.filter(|_| self.ordered);
        if key.is_some_and(|key| !self.keys.join(offsets.start, key, lane, &mut self.pages)) {
            if due_ms > now.unix_ms && !is_out {
                self.delay_queue.insert_blocked(at(due_ms), &mut self.pages);
            }
        } else if is_out {
            self.schedule(ledger, offsets, due_ms, lane, now);
        } else if due_ms.max(tries.due_ms) > now.unix_ms {
            admission.delayed.push(at(due_ms.max(tries.due_ms)));
        } else {
            self.make_ready(offsets, lane, Ready::insert);
        }
    }
}
