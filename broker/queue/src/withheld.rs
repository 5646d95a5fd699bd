//! The records that a queue must not hand out because of their transactions.

use guichet_model::Offset;

use crate::ranges::{RangeMap, RangeSet};
use crate::{Lane, OffsetSet, Offsets};

/// Beyond so many runs, the lanes of waiting records are found again by reading the log.
const MAX_LANE_RUNS: usize = 50_000;

/// What transactions have made of a partition's records. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TransactionOffsets {
    /// Their transactions are open.
    pub uncommitted: OffsetSet,
    pub aborted: OffsetSet,
    /// By the time of their commit, another record had their de-duplication id.
    pub repeated: OffsetSet,
}

/// A record is admitted, takes its key's turn and waits for its time whatever its transaction does.
/// Only when it would become ready does it come here.
#[derive(Debug, Default)]
pub(crate) struct Withheld {
    pub known: TransactionOffsets,
    /// They would be ready otherwise.
    pub records: OffsetSet,
    /// Those of `records` that are not plain, unless they are in `of_unknown_lane`.
    lanes: RangeMap<Lane>,
    of_unknown_lane: OffsetSet,
    /// They become dead letters only if their transactions commit.
    pub expired: OffsetSet,
    /// From this offset on, a transaction may have ended without the queue having followed.
    pub revisit_from: Option<Offset>,
}

impl Withheld {
    /// For a new start of admission.
    pub fn anew(&self, start: Offset) -> Self {
        Self { known: self.known.clone(), revisit_from: Some(start), ..Self::default() }
    }

    /// Which of these offsets must not go out. `None` if none.
    pub fn hidden_within(&self, bounds: Offsets, read_committed: bool) -> Option<RangeSet> {
        let TransactionOffsets { uncommitted, aborted, repeated } = &self.known;
        let sets = [(uncommitted, read_committed), (aborted, read_committed), (repeated, true)];
        let sets = sets.into_iter().filter(|(set, applies)| *applies && !set.is_empty());
        let mut runs = sets.flat_map(|(set, _)| set.within(bounds.clone())).peekable();
        runs.peek().is_some().then(|| runs.map(|run| (run, ())).collect())
    }

    pub fn revisit(&mut self, from: Offset) {
        self.revisit_from = Some(self.revisit_from.map_or(from, |it| it.min(from)));
    }

    pub fn insert(&mut self, offsets: Offsets, lane: Lane) {
        if self.known.uncommitted.first_within(offsets.clone()) != Some(offsets.clone()) {
            self.revisit(offsets.start);
        }
        if lane != Lane::PLAIN && self.lanes.range_count() < MAX_LANE_RUNS {
            self.lanes.insert(offsets.clone(), lane);
        } else if lane != Lane::PLAIN {
            self.of_unknown_lane.insert(offsets.clone());
        }
        self.records.insert(offsets);
    }

    /// Gives these records with their lanes, or `None` if it does not know them all.
    pub fn take(&mut self, offsets: Offsets) -> Option<RangeMap<Lane>> {
        let is_known = self.of_unknown_lane.first_within(offsets.clone()).is_none();
        let plain = std::iter::once((offsets.clone(), Lane::PLAIN));
        let lanes = is_known.then(|| plain.chain(self.lanes.within(offsets.clone())).collect());
        self.remove(offsets);
        lanes
    }

    pub fn remove(&mut self, offsets: Offsets) {
        if self.records.remove(offsets.clone()) > 0 {
            self.lanes.remove(offsets.clone());
            self.of_unknown_lane.remove(offsets);
        }
    }

    /// Every set that a pass over some offsets goes through.
    pub fn sets(&self) -> [&OffsetSet; 4] {
        [&self.known.aborted, &self.known.repeated, &self.records, &self.expired]
    }

    pub fn lane_runs_within(&self, bounds: Offsets) -> impl Iterator<Item = Offsets> {
        self.lanes.within(bounds).map(|(run, _)| run)
    }
}
