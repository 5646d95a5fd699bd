use std::collections::BTreeMap;

use guichet_model::{CowMap, Offset, TopicPartition};

use crate::durable_locks::DurableLocks;
use crate::open::{Open, Tries};
use crate::ranges::{RangeMap, RangeSet};
use crate::{Cause, Holes, Letter, Offsets, Outcome, Redriven, Settlement, Unreadable, width};

/// Past this, a ledger forgets the redrives that lie farthest from the latest.
const MAX_REDRIVE_RANGES: usize = 50_000;
/// Unlike no time at all, it tells an expedited record from one that waits for its producer's time.
const LONG_AGO_MS: i64 = 1;

/// The replicated state of one group on one partition.
///
/// It lists what is *not* settled, including one endless range for the records still to come. So
/// a settled record costs nothing, wherever it lies, and a backlog is one range.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    pub(crate) generation: u64,
    pub(crate) epoch: u64,
    /// Only redriven records are unsettled below this.
    pub(crate) start: Offset,
    pub(crate) open: Open,
    pub(crate) durable_locks: DurableLocks,
    pub(crate) archiving: RangeMap<Failure>,
    /// Each is also in `open` or `archiving`.
    pub(crate) redriven: CowMap<Offset, Redriven>,
    /// The dead letters that were redriven, so that doing it again skips them.
    pub(crate) returned: BTreeMap<TopicPartition, RangeSet>,
    /// How often records were redriven. A letter that counts fewer tells of a failure that has
    /// been dealt with, as does the second of two that a failover wrote.
    pub(crate) redrives: RangeMap<u16>,
    /// Redriven records that a seek gave up. Their letters may come back once more.
    pub(crate) abandoned: RangeSet,
    /// See [`Self::first_offset`]. Only changes of level 2 store it.
    pub(crate) first_offset: Option<Offset>,
    /// Those that the group has yet to come across.
    pub(crate) holes: Holes,
    /// Unreadable headers below this are counted already.
    pub(crate) unreadable_end: Offset,
    pub(crate) totals: Totals,
}

/// Why a record was given up on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub deliveries: u16,
    pub cause: Cause,
}

/// Counts of records since the ledger was opened. They never fall.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Totals {
    #[prost(uint64, tag = "1")]
    pub accepted: u64,
    #[prost(uint64, tag = "2")]
    pub retried: u64,
    #[prost(uint64, tag = "3")]
    pub dead_lettered: u64,
    #[prost(uint64, tag = "4")]
    pub archived: u64,
    #[prost(uint64, tag = "5")]
    pub gaps: u64,
    #[prost(uint64, tag = "6")]
    pub trimmed: u64,
    #[prost(uint64, tag = "7")]
    pub skipped: u64,
    #[prost(uint64, tag = "8")]
    pub redriven: u64,
    #[prost(uint64, tag = "9")]
    pub unreadable_headers: u64,
    /// The part of `gaps` that is no loss: markers, and what was expected as [`Holes`].
    #[prost(uint64, tag = "10")]
    pub holes: u64,
    #[prost(uint64, tag = "30")]
    pub duplicates: u64,
    /// Each also counts as archived, or as dead-lettered once its letter is written.
    #[prost(uint64, tag = "31")]
    pub expired: u64,
    #[prost(uint64, tag = "32")]
    pub aborted: u64,
}

impl Totals {
    /// The records that the group had, and that went before it settled them.
    pub fn lost(&self) -> u64 {
        self.gaps.saturating_sub(self.holes) + self.trimmed
    }
}

impl Ledger {
    pub(crate) fn new(generation: u64, epoch: u64, start: Offset, holes: Holes) -> Self {
        let mut open = Open::default();
        open.insert(start..Offset::MAX, Tries::default());
        Self { generation, epoch, start, open, holes, ..Self::default() }
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Kafka's start offset. The group needs nothing of the log below it.
    pub fn start(&self) -> Offset {
        self.start
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// How many records below `log_end` are not settled.
    pub fn backlog(&self, log_end: Offset) -> u64 {
        let to_come = self.open.count_within(log_end..Offset::MAX);
        self.open.offset_count() - to_come + self.archiving.offset_count()
    }

    /// The unsettled offsets within `bounds` that are not just waiting for their dead letter.
    pub fn open_within(&self, bounds: Offsets) -> impl Iterator<Item = (Offsets, u16)> {
        self.open.within(bounds).map(|(offsets, tries)| (offsets, tries.deliveries))
    }

    /// Whether some record that has failed will be tried again.
    pub fn has_retries(&self) -> bool {
        self.open.tried.iter().any(|(_, tries)| tries.deliveries > 0)
    }

    /// How many ranges wait for a retry or for their dead letters.
    pub(crate) fn failed_ranges(&self) -> usize {
        self.open.tried.range_count() + self.archiving.range_count()
    }

    /// The records that wait for their dead letter, lowest first.
    pub fn archiving(&self) -> impl Iterator<Item = (Offsets, Failure)> {
        self.archiving.iter()
    }

    /// When the record first went out under a receipt, if that delivery has ended.
    pub fn first_locked_ms(&self, offset: Offset) -> Option<i64> {
        self.durable_locks.first_locked_ms(offset)
    }

    pub fn is_archiving(&self, offset: Offset) -> bool {
        self.archiving.contains(offset)
    }

    pub fn redriven(&self) -> &CowMap<Offset, Redriven> {
        &self.redriven
    }

    /// Whether a redrive would pass over the letter at `position`, of the record at `offset`.
    pub fn was_returned(&self, source: TopicPartition, position: Offset, offset: Offset) -> bool {
        self.returned.get(&source).is_some_and(|positions| positions.contains(position))
            && !self.is_abandoned(offset)
    }

    /// Whether a seek gave the record up after it was redriven.
    pub fn is_abandoned(&self, offset: Offset) -> bool {
        self.abandoned.contains(offset)
    }

    pub fn redrives(&self, offset: Offset) -> u16 {
        self.redrives.within(offset..offset.saturating_add(1)).next().map_or(0, |(_, count)| count)
    }

    pub(crate) fn settle(&mut self, settlements: &[Settlement], unreadable: Option<Unreadable>) {
        for Settlement { offsets, outcome } in settlements {
            self.record(offsets.clone(), *outcome);
        }
        if let Some(Unreadable { count, end }) = unreadable {
            self.totals.unreadable_headers += count;
            self.unreadable_end = end;
        }
        let firsts = [self.open.first_from(self.start), self.archiving.first_from(self.start)];
        self.start = firsts.into_iter().flatten().min().unwrap_or(self.start);
    }

    fn record(&mut self, offsets: Offsets, outcome: Outcome) {
        match outcome {
            Outcome::Locked(_) | Outcome::Expedited { .. } => {}
            Outcome::Retry { .. } | Outcome::Unused { .. } => {
                self.durable_locks.release(offsets.clone());
            }
            _ => self.durable_locks.forget(offsets.clone()),
        }
        let total = match outcome {
            Outcome::Locked(lock) => {
                let held = &mut self.durable_locks.held;
                return self.open.within(offsets).for_each(|(part, _)| held.insert(part, lock));
            }
            Outcome::Retry { deliveries, due_ms, closes } => {
                self.totals.retried += width(&offsets);
                return self.open.insert(offsets, Tries { deliveries, due_ms, closes });
            }
            Outcome::Unused { deliveries, closes } => {
                return self.open.insert(offsets, Tries { deliveries, due_ms: 0, closes });
            }
            Outcome::Expedited { deliveries, closes } => {
                return self
                    .open
                    .insert(offsets, Tries { deliveries, due_ms: LONG_AGO_MS, closes });
            }
            Outcome::Archiving(failure) => {
                let records = self.open.remove(offsets.clone());
                self.totals.expired += if failure.cause == Cause::Expired { records } else { 0 };
                return self.archiving.insert(offsets, failure);
            }
            Outcome::Accepted => &mut self.totals.accepted,
            Outcome::DeadLettered => &mut self.totals.dead_lettered,
            Outcome::Archived => &mut self.totals.archived,
            Outcome::Expired => {
                self.totals.expired += self.open.count_within(offsets.clone());
                &mut self.totals.archived
            }
            Outcome::Gap => {
                for (gap, _) in self.open.within(offsets.clone()) {
                    self.totals.holes += self.holes.take(&gap);
                }
                &mut self.totals.gaps
            }
            Outcome::Marker => {
                self.totals.holes += self.open.count_within(offsets.clone());
                &mut self.totals.gaps
            }
            Outcome::Aborted => &mut self.totals.aborted,
            Outcome::Trimmed => &mut self.totals.trimmed,
            Outcome::Skipped => &mut self.totals.skipped,
            Outcome::Duplicate => &mut self.totals.duplicates,
        };
        *total += self.open.remove(offsets.clone()) + self.archiving.remove(offsets.clone());
        self.forget_redriven(offsets);
    }

    /// Those that wait for their dead letter stay.
    pub(crate) fn forget_redriven(&mut self, offsets: Offsets) {
        if self.redriven.is_empty() {
            return;
        }
        let redriven = self.redriven.range(offsets).map(|(&offset, _)| offset);
        for offset in redriven.filter(|&offset| !self.is_archiving(offset)).collect::<Vec<_>>() {
            self.redriven.remove(&offset);
        }
    }

    /// Returns the offsets that became open.
    pub(crate) fn redrive(
        &mut self,
        source: TopicPartition,
        covers: &Offsets,
        letters: &[Letter],
    ) -> Vec<Offset> {
        let (mut opened, mut too_early) = (Vec::new(), Vec::new());
        for Letter { position, offset, redrives, record } in letters {
            let is_outdated = redrives.is_some_and(|count| count < self.redrives(*offset));
            if is_outdated
                || self.was_returned(source, *position, *offset)
                || self.open.contains(*offset)
            {
                continue;
            }
            // The copy is written but not yet recorded here. The next redrive will take it.
            if self.archiving.contains(*offset) {
                too_early.push(*position..position + 1);
                continue;
            }
            self.open.insert(*offset..offset + 1, Tries::default());
            self.redriven.insert(*offset, record.clone());
            self.abandoned.remove(*offset..offset + 1);
            if let Some(count) = redrives {
                self.note_redrives(*offset, count.saturating_add(1));
            }
            opened.push(*offset);
        }
        if !covers.is_empty() {
            let returned = self.returned.entry(source).or_default();
            returned.insert(covers.clone(), ());
            too_early.into_iter().for_each(|positions| _ = returned.remove(positions));
        }
        self.totals.redriven += opened.len() as u64;
        opened
    }

    fn note_redrives(&mut self, offset: Offset, count: u16) {
        self.redrives.insert(offset..offset + 1, count);
        while self.redrives.range_count() > MAX_REDRIVE_RANGES {
            let ends = [self.redrives.iter().next(), self.redrives.last()];
            let farthest =
                ends.into_iter().flatten().max_by_key(|(it, _)| it.start.abs_diff(offset));
            self.redrives.remove(farthest.map_or(0..0, |(offsets, _)| offsets));
        }
    }
}
