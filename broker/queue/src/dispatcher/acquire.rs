//! Handing records out, lowest offset first.

use std::sync::Arc;

use bytes::Bytes;
use guichet_model::{Now, Offset};

use super::{Dispatcher, MAX_EXCEPTIONS, STEPS_PER_CALL};
use crate::ledger::Tries;
use crate::locks::Lock;
use crate::policy::Isolation;
use crate::{Holder, Ledger, Offsets, Outcome, width};

/// A stored Kafka batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub offsets: Offsets,
    pub bytes: Bytes,
    /// Whether a part of it can be sent without the rest.
    pub divisible: bool,
    /// The offsets that compaction has emptied, if any, ascending.
    pub gaps: Option<Arc<[Offsets]>>,
    /// The records that repeat the id of an earlier one, likewise.
    pub duplicates: Option<Arc<[Offsets]>>,
}

/// What the log has at an offset.
#[derive(Clone, Debug)]
pub enum Lookup {
    Found(Batch),
    /// No record from the offset up to `end`.
    Hole {
        end: Offset,
    },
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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acquired {
    pub offsets: Offsets,
    /// This one included.
    pub deliveries: u16,
    /// The clean closes that have cost them no try.
    pub closes: u8,
}

#[derive(Clone, Debug, Default)]
pub struct Delivery {
    /// Ascending.
    pub acquired: Vec<Acquired>,
    /// Those that hold the acquired records, ascending.
    pub batches: Vec<Batch>,
    pub records: u64,
    /// An estimate of the size once divisible batches are cut.
    pub bytes: usize,
    /// This is a last try. Nothing else may go in the same response.
    pub alone: bool,
    /// Runs of offsets without records, or with duplicates, that were met and are being settled.
    pub passed_runs: usize,
    /// More could have gone out, had the batch at this offset been in memory.
    pub missing: Option<Offset>,
}

impl Batch {
    /// The gap that has this offset, or else the next.
    fn gap_from(&self, offset: Offset) -> Option<&Offsets> {
        let gaps = self.gaps.as_deref()?;
        gaps.get(gaps.partition_point(|gap| gap.end <= offset))
    }

    /// The run of duplicates that has this offset, or else the next.
    fn duplicates_from(&self, offset: Offset) -> Option<&Offsets> {
        let runs = self.duplicates.as_deref()?;
        runs.get(runs.partition_point(|run| run.end <= offset))
    }

    fn bytes_for(&self, records: u64, begun: bool) -> usize {
        match (self.divisible, begun) {
            (true, _) => {
                (self.bytes.len() as u64 * records).div_ceil(width(&self.offsets)) as usize
            }
            (false, false) => self.bytes.len(),
            (false, true) => 0,
        }
    }
}

impl Dispatcher {
    /// How many records could go out now.
    pub fn deliverable(&self) -> u64 {
        if self.policy.paused
            || self.unfinished_trim.is_some()
            || self.ordered != self.policy.key_order
        {
            return 0;
        }
        let room = self.policy.max_in_flight.saturating_sub(self.locks.record_count());
        self.ready.offset_count().min(room)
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
        let mut left = records;
        let cut = |run: Offsets| {
            let taken = width(&run).min(left);
            left -= taken;
            (taken > 0).then(|| run.start..run.start.saturating_add_unsigned(taken))
        };
        self.ready.ranges().map_while(cut).collect()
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
        // Records that the log holds and redriven ones never mix, as their batches might overlap.
        let mut kind = None;
        while delivery.records < most
            && delivery.passed_runs < STEPS_PER_CALL
            && let Some((mut run, Tries { deliveries, closes, .. })) = self.next_run(ledger)
        {
            let redriven = ledger.redriven.get(&run.start);
            let isolation = self.policy.isolation(deliveries);
            let this_kind = (redriven.is_some(), std::mem::discriminant(&isolation));
            if kind.is_some_and(|kind| kind != this_kind)
                || (isolation == Isolation::Alone && !limits.first)
            {
                break;
            }
            let begun = delivery.batches.last().filter(|batch| batch.offsets.contains(&run.start));
            let batch = match (begun, redriven) {
                (Some(batch), _) => batch.clone(),
                _ if delivery.records >= limits.records => break,
                (_, Some(record)) => {
                    let offsets = run.start..run.start + 1;
                    Batch {
                        offsets,
                        bytes: record.batch.clone(),
                        divisible: false,
                        gaps: None,
                        duplicates: None,
                    }
                }
                _ => match log(run.start) {
                    Lookup::Found(batch) => batch,
                    Lookup::Hole { end } => {
                        self.pass_gap(run.start..run.end.min(end), &mut delivery);
                        continue;
                    }
                    Lookup::Missing => {
                        delivery.missing = Some(run.start);
                        break;
                    }
                },
            };
            let begun = begun.is_some();
            // Not left to the client: one that never acknowledges them would use up their tries.
            match batch.gap_from(run.start) {
                Some(gap) if gap.start <= run.start => {
                    self.pass_gap(run.start..run.end.min(gap.end), &mut delivery);
                    continue;
                }
                Some(gap) => run.end = run.end.min(gap.start),
                None => {}
            }
            // Only now, so that a backlog with duplicates in it stays one range.
            match batch.duplicates_from(run.start) {
                Some(next) if next.start <= run.start => {
                    self.pass(run.start..run.end.min(next.end), Outcome::Duplicate, &mut delivery);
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
            let bytes = delivery.bytes + batch.bytes_for(width(&run), begun);
            if run.is_empty() || (bytes > limits.bytes && (kind.is_some() || !limits.first)) {
                break;
            }
            kind = Some(this_kind);
            self.ready.remove(run.clone());
            delivery.bytes = bytes;
            delivery.alone = isolation == Isolation::Alone;
            delivery.batches.extend((!begun).then_some(batch));
            delivery.add(run, deliveries.saturating_add(1), closes);
        }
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

    fn pass_gap(&mut self, offsets: Offsets, delivery: &mut Delivery) {
        self.pass(offsets, Outcome::Gap, delivery);
    }

    fn pass(&mut self, offsets: Offsets, outcome: Outcome, delivery: &mut Delivery) {
        self.ready.remove(offsets.clone());
        self.decide(offsets, outcome);
        delivery.passed_runs += 1;
    }

    /// The lowest ready records that are alike, and how often they were delivered.
    fn next_run(&self, ledger: &Ledger) -> Option<(Offsets, Tries)> {
        let (mut run, tries) = ledger.open.within(self.ready.ranges().next()?).next()?;
        if ledger.open.range_count() + ledger.archiving.range_count() >= MAX_EXCEPTIONS
            && ledger.open.last().is_some_and(|(new, _)| new.contains(&run.start))
        {
            return None;
        }
        if let Some((&redriven, _)) = ledger.redriven.range(run.start + 1..run.end).next() {
            run.end = redriven;
        }
        Some((run, tries))
    }

    fn lock(&mut self, holder: &Holder, acquired: &[Acquired], now: Now) {
        let (since_ms, deadline_ms) = (now.uptime_ms, now.uptime_ms + self.policy.lock_ms);
        for &Acquired { ref offsets, deliveries, closes } in acquired {
            let lock = Lock { holder: holder.clone(), deliveries, closes, since_ms, deadline_ms };
            self.locks.insert(offsets.clone(), lock);
            self.delivered_end = self.delivered_end.max(offsets.end);
        }
    }
}

impl Delivery {
    fn add(&mut self, offsets: Offsets, deliveries: u16, closes: u8) {
        self.records += width(&offsets);
        match self.acquired.last_mut() {
            Some(last)
                if last.offsets.end == offsets.start
                    && (last.deliveries, last.closes) == (deliveries, closes) =>
            {
                last.offsets.end = offsets.end;
            }
            _ => self.acquired.push(Acquired { offsets, deliveries, closes }),
        }
    }
}
