//! The ways in which a delivery, or a record's stay in the queue, ends.

use guichet_model::{ErrorCode, Now, Offset, Refusal};

use super::{Dispatcher, STEPS_PER_CALL, open_in_log};
use crate::locks::Lock;
use crate::ranges::RangeSet;
use crate::{
    Acknowledgements, Cause, Departure, Failure, Ledger, NO_DELIVERY_LIMIT, Offsets, Outcome,
    Verdict, width,
};

/// The work that a worker has finished. Renewals are no part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Acknowledged {
    pub records: u64,
    /// The uptime at which the first of them was handed out.
    pub held_since_ms: u64,
}

impl Acknowledged {
    pub const NOTHING: Self = Self { records: 0, held_since_ms: u64::MAX };

    pub fn add(&mut self, other: Self) {
        self.records += other.records;
        self.held_since_ms = self.held_since_ms.min(other.held_since_ms);
    }
}

/// What one slice of a skip did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SkippedSlice {
    pub records: u64,
    /// Where the next slice begins, if there is one.
    pub next: Option<Offset>,
    /// It passed over records whose settlement is being committed, which may leave them open.
    pub must_repeat: bool,
}

impl Dispatcher {
    /// Takes all of these verdicts or none. If any records were finished, the worker may be told
    /// so only once the next change is applied.
    pub fn acknowledge(
        &mut self,
        ledger: &Ledger,
        holder: &str,
        Acknowledgements(verdicts): &Acknowledgements,
        now: Now,
    ) -> Result<Acknowledged, Refusal> {
        self.expire_locks(now);
        for (offsets, verdict) in verdicts {
            self.check_held(ledger, holder, offsets)?;
            if *verdict == Verdict::Renew && !self.policy.renewable {
                return Err(ErrorCode::InvalidRecordState.because("this group allows no renewals"));
            }
        }
        let mut finished = Acknowledged::NOTHING;
        for (offsets, verdict) in verdicts {
            let mut rest = offsets.clone();
            while let Some((part, lock)) = self.locks.take_first(&rest) {
                rest.start = part.end;
                let outcome = match verdict {
                    Verdict::Accept => Outcome::Accepted,
                    Verdict::Gap => Outcome::Gap,
                    Verdict::Reject => self.given_up(lock.deliveries, Cause::Rejected),
                    Verdict::Release => self.released(part.start, &lock, now),
                    Verdict::Renew => {
                        let deadline_ms = now.uptime_ms + self.policy.lock_ms;
                        self.locks.insert(part, Lock { deadline_ms, ..lock });
                        continue;
                    }
                };
                finished.add(Acknowledged { records: width(&part), held_since_ms: lock.since_ms });
                self.decide(part, outcome);
            }
        }
        Ok(finished)
    }

    /// Releases what a worker left behind, in one slice of the locks from `from` on.
    /// Returns where the next slice begins, if there is one.
    pub fn release_left(
        &mut self,
        departure: &Departure,
        from: Offset,
        now: Now,
    ) -> Option<Offset> {
        let next = self.locks.within(from..Offset::MAX).nth(STEPS_PER_CALL).map(|(it, _)| it.start);
        let (slice, held_before) = (from..next.unwrap_or(Offset::MAX), self.locks.record_count());
        for offsets in self.locks.held_by(|it| departure.covers(it), slice).collect::<Vec<_>>() {
            self.release(&offsets, departure.is_clean, now);
        }
        if next.is_some() && self.locks.record_count() < held_before {
            self.unproposed.close_part();
        }
        next
    }

    /// Ends the wait of records for their dead letters.
    pub fn finish_archiving(&mut self, ledger: &Ledger, offsets: Offsets, outcome: Outcome) {
        let mut parts: RangeSet =
            ledger.archiving.within(offsets.clone()).map(|(part, _)| (part, ())).collect();
        for (part, ()) in self.committing.within(offsets) {
            parts.remove(part);
        }
        parts.ranges().for_each(|part| self.decide(part, outcome));
    }

    /// Settles records without their being done, held ones too, in one slice from `from` on. The
    /// ranges must end within the log.
    pub fn skip(&mut self, ledger: &Ledger, ranges: &[Offsets], from: Offset) -> SkippedSlice {
        let left = ranges.iter().map(|it| it.start.max(from)..it.end).filter(|it| !it.is_empty());
        let Some(all) = left.clone().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) else {
            return SkippedSlice::default();
        };
        let end = self.slice(ledger, all.clone()).end;
        let wanted: RangeSet = left.map(|it| (it.start..it.end.min(end), ())).collect();
        let (mut parts, mut must_repeat) = (RangeSet::default(), false);
        for offsets in wanted.ranges() {
            ledger.open.within(offsets.clone()).for_each(|(part, _)| parts.insert(part, ()));
            for (part, ()) in self.committing.within(offsets.clone()) {
                must_repeat |= parts.remove(part) > 0;
            }
            while self.locks.take_first(&offsets).is_some() {}
        }
        self.discard(&parts, Outcome::Skipped, end < all.end);
        SkippedSlice {
            records: parts.offset_count(),
            next: (end < all.end).then_some(end),
            must_repeat,
        }
    }

    /// Gives up a slice of the records below `end`, and [`advance`](Self::advance) gives up the rest.
    /// A held one may still be acknowledged.
    pub fn trim(&mut self, ledger: &Ledger, end: Offset) {
        let end = end.max(self.unfinished_trim.take().unwrap_or(0));
        self.admitted = self.admitted.max(end);
        let from = self.trimmed.max(ledger.start);
        if end <= from {
            return;
        }
        // Or its slices would pile up, and every accept would wait for all their commits.
        if self.unproposed.has_closed_part() {
            self.unfinished_trim = Some(end);
            return;
        }
        let slice = self.slice(ledger, from..end);
        (self.trimmed, self.unfinished_trim) = (slice.end, (slice.end < end).then_some(end));
        let mut parts: RangeSet = open_in_log(ledger, slice.clone()).map(|it| (it.0, ())).collect();
        for part in self.out_within(slice).ranges() {
            parts.remove(part);
        }
        self.discard(&parts, Outcome::Trimmed, self.unfinished_trim.is_some());
    }

    pub(super) fn expire_locks(&mut self, now: Now) {
        for _ in 0..STEPS_PER_CALL {
            match self.locks.earliest() {
                Some((offsets, deadline_ms)) if deadline_ms <= now.uptime_ms => {
                    self.release(&offsets, false, now);
                }
                _ => break,
            }
        }
    }

    pub(super) fn discard(&mut self, parts: &RangeSet, outcome: Outcome, is_full_slice: bool) {
        for part in parts.ranges() {
            self.ready.remove(part.clone(), &mut self.pages);
            self.delay_queue.remove(part.clone());
            self.expiries.overdue.remove(part.clone());
            self.withheld.remove(part.clone());
            self.withheld.expired.remove(part.clone());
            self.decide(part, outcome);
        }
        if is_full_slice {
            self.unproposed.close_part();
        }
    }

    /// `offsets` are those of one lock.
    ///
    /// A client fetches ahead, so what a clean close leaves may never have been run. It may also
    /// be what made the worker close, which is why only so many closes are free.
    fn release(&mut self, offsets: &Offsets, is_clean_close: bool, now: Now) {
        let Some((part, lock)) = self.locks.take_first(offsets) else { return };
        let is_free = is_clean_close
            && lock.closes < self.policy.free_closes
            && now.uptime_ms < lock.deadline_ms;
        let outcome = match is_free {
            true => Outcome::Unused { deliveries: lock.deliveries - 1, closes: lock.closes + 1 },
            false => self.released(part.start, &lock, now),
        };
        self.decide(part, outcome);
    }

    pub(super) fn released(&self, first: Offset, lock: &Lock, now: Now) -> Outcome {
        let Lock { deliveries, closes, .. } = *lock;
        let limit = self.policy.delivery_limit;
        if deliveries >= limit && limit != NO_DELIVERY_LIMIT {
            return self.given_up(deliveries, Cause::Exhausted);
        }
        // No time at all, rather than now: the next leader's clock may be behind.
        let due_ms = match self.policy.backoff.delay_ms(deliveries, first) {
            0 => 0,
            // The worker has chosen the delay itself, as the time of its lock.
            _ if lock.holder.is_none() => 0,
            delay_ms => now.plus_ms(delay_ms).unix_ms,
        };
        Outcome::Retry { deliveries, due_ms, closes }
    }

    pub(super) fn given_up(&self, deliveries: u16, cause: Cause) -> Outcome {
        match cause {
            _ if self.policy.dead_letters => Outcome::Archiving(Failure { deliveries, cause }),
            Cause::Expired => Outcome::Expired,
            Cause::Rejected | Cause::Exhausted => Outcome::Archived,
        }
    }

    /// Kafka lets what is below the start offset pass. That would confirm an accept of a record
    /// that has meanwhile become a dead letter.
    fn check_held(&self, ledger: &Ledger, holder: &str, offsets: &Offsets) -> Result<(), Refusal> {
        let held = self.locks.held_by(|it| *it.member == *holder, offsets.clone());
        if held.map(|part| width(&part)).sum::<u64>() == width(offsets) {
            Ok(())
        } else if ledger.start < self.delivered_end && self.delivered_end < offsets.end {
            Err(ErrorCode::InvalidRequest.because("the offsets run past all that was delivered"))
        } else {
            Err(ErrorCode::InvalidRecordState
                .because("the member does not hold this record; its lock may have expired"))
        }
    }
}
