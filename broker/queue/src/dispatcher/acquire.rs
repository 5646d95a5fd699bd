//! Handing records out.

use guichet_model::{Now, Offset};

use super::{Acquired, Batch, Delivery, Dispatcher, STEPS_PER_CALL};
use crate::locks::Lock;
use crate::open::Tries;
use crate::paged::First;
use crate::policy::Isolation;
use crate::ready::Turn;
use crate::{Holder, Lane, Ledger, Offsets, Outcome, Urgency, width};

/// What the log has at an offset.
#[derive(Clone, Debug)]
pub enum Lookup {
    Found(Batch),
    /// No record from the offset up to `end`.
    Hole {
        end: Offset,
    },
    /// The offset ends a transaction.
    Marker,
    /// Not in memory.
    Missing,
}

/// What one fetch may still take.
#[derive(Clone, Copy, Debug)]
pub struct FetchLimits {
    /// With this many, no further batch is begun.
    pub records: u64,
    /// Never more than this many.
    pub most_records: u64,
    pub bytes: usize,
    /// Nothing is in the response yet. So it may get a batch that is too large, or a last try.
    pub first: bool,
    /// That of the first record in the response.
    pub urgency: Option<Urgency>,
    /// A worker goes through a response by offset. So one with several urgencies has no more than this.
    pub mixed_records: u64,
}

impl Dispatcher {
    /// How many records could go out now.
    pub fn deliverable(&self) -> u64 {
        if self.policy.paused
            || self.unfinished_trim.is_some()
            || self.ordered != self.policy.key_order
            || self.catch_up.is_some()
            || self.awaits_page
            || self.expiries.is_behind()
        {
            return 0;
        }
        let room = self.policy.max_in_flight.saturating_sub(self.locks.record_count());
        self.ready.record_count().min(room)
    }

    /// That of the next record, if one could go out now.
    pub fn urgency(&self) -> Option<Urgency> {
        self.ready.urgency().filter(|_| self.deliverable() > 0)
    }

    /// About how many bytes could go out now, counting no further than `enough`. What is not in
    /// memory counts as enough.
    pub fn deliverable_bytes(&self, enough: usize, mut log: impl FnMut(Offset) -> Lookup) -> usize {
        let (mut bytes, mut from) = (0, 0);
        while self.deliverable() > 0
            && bytes < enough
            && let Some(offset) = self.ready.first_from(from)
        {
            let Lookup::Found(batch) = log(offset) else { return enough };
            bytes += batch.bytes.len();
            from = batch.offsets.end;
        }
        bytes
    }

    /// About the records that would go out next, in the order of their turns.
    pub fn upcoming(&self, records: u64) -> Vec<Offsets> {
        self.ready.upcoming(records, &self.pages)
    }

    pub fn has_delayed(&self) -> bool {
        !self.delay_queue.records().is_empty() || !self.delay_queue.blocked().is_empty()
    }

    pub fn acquire(
        &mut self,
        ledger: &Ledger,
        holder: &Holder,
        limits: FetchLimits,
        mut log: impl FnMut(Offset) -> Lookup,
        now: Now,
    ) -> Delivery {
        let mut delivery = Delivery::default();
        let mut most = limits.most_records.min(self.deliverable());
        let wanted = most.min(limits.records);
        // Records that the log holds and redriven ones never mix, as their batches might overlap.
        let mut kind = None;
        while delivery.records < most
            && delivery.passed_runs < STEPS_PER_CALL
            && let Some((turn, tries)) = self.next_run(ledger, wanted)
        {
            let (mut run, Tries { deliveries, closes, .. }) = (turn.offsets.clone(), tries);
            if tries == Tries::default() && ledger.failed_ranges() >= self.policy.max_retry_ranges {
                self.ready.take(&turn, run.clone(), &mut self.pages);
                self.delay_queue.postpone(run, turn.lane, &mut self.pages);
                delivery.passed_runs += 1;
                continue;
            }
            if limits.urgency.or(delivery.urgency).is_some_and(|first| first != turn.urgency) {
                most = most.min(limits.mixed_records);
                delivery.is_kept_apart = delivery.records >= most;
            }
            let redriven = ledger.redriven.get(&run.start);
            let isolation = self.policy.isolation(deliveries);
            let this_kind = (redriven.is_some(), std::mem::discriminant(&isolation));
            if delivery.is_kept_apart
                || kind.is_some_and(|kind| kind != this_kind)
                || (isolation == Isolation::Alone && !limits.first)
            {
                break;
            }
            let begun = delivery.batch_within(&(run.start..run.start + 1));
            let found = match (begun, redriven) {
                (Some(_), _) => None,
                _ if delivery.records >= limits.records => break,
                (_, Some(record)) => Some(Batch {
                    offsets: run.start..run.start + 1,
                    bytes: record.batch.clone(),
                    divisible: false,
                    gaps: None,
                    duplicates: None,
                }),
                _ => match log(run.start) {
                    // Another part of the same stored batch is in the delivery.
                    Lookup::Found(batch) if delivery.batch_within(&batch.offsets).is_some() => {
                        break;
                    }
                    Lookup::Found(batch) => Some(batch),
                    Lookup::Hole { end } => {
                        self.pass(&turn, end, Outcome::Gap, &mut delivery);
                        continue;
                    }
                    Lookup::Marker => {
                        self.pass(&turn, run.start + 1, Outcome::Marker, &mut delivery);
                        continue;
                    }
                    Lookup::Missing => {
                        delivery.missing = Some(run.start);
                        break;
                    }
                },
            };
            let Some(batch) = begun.or(found.as_ref()) else { break };
            // Not left to the client: one that never acknowledges them would use up their tries.
            match batch.gap_from(run.start) {
                Some(gap) if gap.start <= run.start => {
                    self.pass(&turn, gap.end, Outcome::Gap, &mut delivery);
                    continue;
                }
                Some(gap) => run.end = run.end.min(gap.start),
                None => {}
            }
            // Only now, so that a backlog with duplicates in it stays one range.
            match batch.duplicates_from(run.start) {
                Some(next) if next.start <= run.start => {
                    self.pass(&turn, next.end, Outcome::Duplicate, &mut delivery);
                    continue;
                }
                Some(next) => run.end = run.end.min(next.start),
                None => {}
            }
            most = most.min(match isolation {
                Isolation::None => most,
                Isolation::Suspects { halvings } => {
                    let together = width(&batch.offsets).max(delivery.records + width(&run));
                    together.checked_shr(halvings).unwrap_or(0).max(1)
                }
                Isolation::Alone => 1,
            });
            let room = most.saturating_sub(delivery.records);
            run.end = run.end.min(batch.offsets.end).min(run.start.saturating_add_unsigned(room));
            let bytes = delivery.bytes + batch.bytes_for(width(&run), found.is_none());
            if run.is_empty() || (bytes > limits.bytes && (kind.is_some() || !limits.first)) {
                break;
            }
            kind = Some(this_kind);
            self.ready.take(&turn, run.clone(), &mut self.pages);
            if turn.lane != Lane::PLAIN {
                self.lanes_out.insert(run.clone(), turn.lane);
            }
            (delivery.records, delivery.bytes) = (delivery.records + width(&run), bytes);
            delivery.alone = isolation == Isolation::Alone;
            delivery.urgency.get_or_insert(turn.urgency);
            found.into_iter().for_each(|batch| delivery.add_batch(batch));
            let deliveries = deliveries.saturating_add(1);
            delivery.acquired.push(Acquired { offsets: run, deliveries, closes });
        }
        self.ready.end_delivery();
        delivery.sort();
        self.lock(holder, &delivery.acquired, now);
        delivery
    }

    /// Undoes an acquisition whose records never left the broker. It is not counted as a try.
    pub fn give_back(&mut self, ledger: &Ledger, holder: &Holder, acquired: &[Acquired], now: Now) {
        for Acquired { offsets, .. } in acquired {
            for part in self.locks.held_by(|it| it == holder, offsets.clone()).collect::<Vec<_>>() {
                self.locks.take_first(&part);
                self.put_back(ledger, part, now);
            }
        }
    }

    /// Settles the records of a turn that lie before `end`, which do not go out.
    fn pass(&mut self, turn: &Turn, end: Offset, outcome: Outcome, delivery: &mut Delivery) {
        let offsets = turn.offsets.start..turn.offsets.end.min(end);
        self.ready.remove_from(turn.lane, offsets.clone(), &mut self.pages);
        self.decide(offsets, outcome);
        delivery.passed_runs += 1;
    }

    /// The next ready records that are alike, and how often they were delivered.
    fn next_run(&mut self, ledger: &Ledger, wanted: u64) -> Option<(Turn, Tries)> {
        let next = self.ready.next(wanted, &mut self.pages);
        self.awaits_page = matches!(next, First::Loading);
        let First::Is(mut turn) = next else { return None };
        let (run, tries) = ledger.open.within(turn.offsets.clone()).next()?;
        let redriven = ledger.redriven.range(run.start + 1..run.end).next();
        turn.offsets = run.start..redriven.map_or(run.end, |(&offset, _)| offset);
        Some((turn, tries))
    }

    fn lock(&mut self, holder: &Holder, acquired: &[Acquired], now: Now) {
        let (since_ms, deadline_ms) = (now.uptime_ms, now.uptime_ms + self.policy.lock_ms);
        for &Acquired { ref offsets, deliveries, closes } in acquired {
            let (holder, since_unix_ms) = (Some(holder.clone()), now.unix_ms);
            let lock = Lock { holder, deliveries, closes, since_ms, since_unix_ms, deadline_ms };
            self.locks.insert(offsets.clone(), lock);
            self.delivered_end = self.delivered_end.max(offsets.end);
        }
    }
}
