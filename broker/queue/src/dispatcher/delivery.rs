//! What one fetch gets from one queue.

use std::sync::Arc;

use bytes::Bytes;
use guichet_model::Offset;

use crate::{Offsets, Urgency, width};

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
    /// Runs that were met and do not go out: gaps, duplicates and postponed records.
    pub passed_runs: usize,
    /// More could have gone out, had the batch at this offset been in memory.
    pub missing: Option<Offset>,
    /// That of its first record.
    pub urgency: Option<Urgency>,
    /// The next record is of another urgency, and the reply has too many to be mixed.
    pub is_kept_apart: bool,
}

impl Batch {
    /// The gap that has this offset, or else the next.
    pub(super) fn gap_from(&self, offset: Offset) -> Option<&Offsets> {
        let gaps = self.gaps.as_deref()?;
        gaps.get(gaps.partition_point(|gap| gap.end <= offset))
    }

    /// The run of duplicates that has this offset, or else the next.
    pub(super) fn duplicates_from(&self, offset: Offset) -> Option<&Offsets> {
        let runs = self.duplicates.as_deref()?;
        runs.get(runs.partition_point(|run| run.end <= offset))
    }

    pub(super) fn bytes_for(&self, records: u64, begun: bool) -> usize {
        match (self.divisible, begun) {
            (true, _) => {
                (self.bytes.len() as u64 * records).div_ceil(width(&self.offsets)) as usize
            }
            (false, false) => self.bytes.len(),
            (false, true) => 0,
        }
    }
}

impl Delivery {
    /// The position of the first batch that ends after `offset`.
    fn position(&self, offset: Offset) -> usize {
        self.batches.partition_point(|batch| batch.offsets.end <= offset)
    }

    /// The first of its batches that has any of these offsets.
    pub(super) fn batch_within(&self, offsets: &Offsets) -> Option<&Batch> {
        self.batches.get(self.position(offsets.start)).filter(|it| it.offsets.start < offsets.end)
    }

    pub(super) fn add_batch(&mut self, batch: Batch) {
        self.batches.insert(self.position(batch.offsets.start), batch);
    }

    /// Records are chosen by their turns, but clients need them by their offsets.
    pub(super) fn sort(&mut self) {
        self.acquired.sort_unstable_by_key(|it| it.offsets.start);
        self.acquired.dedup_by(|next, last| {
            let adjoins = last.offsets.end == next.offsets.start
                && (last.deliveries, last.closes) == (next.deliveries, next.closes);
            if adjoins {
                last.offsets.end = next.offsets.end;
            }
            adjoins
        });
    }
}
