//! The records of a partition that transactions have written. Only applied entries change this.

use std::collections::BTreeMap;
use std::sync::Arc;

use guichet_model::Offset;
use guichet_queue::{FormatError, OffsetSet, Offsets, TransactionOffsets};
use guichet_records::{DedupId, DedupIds};

use super::dedup::{MAX_IDS, ids_in};
use crate::proto::{OpenRecords, TransactionsState};

/// Cheap to clone.
#[derive(Clone, Default)]
pub(crate) struct Transactions {
    /// By their first offsets.
    open: Arc<BTreeMap<Offset, Arc<Written>>>,
    /// Of all that are open.
    id_count: usize,
    pub offsets: TransactionOffsets,
}

#[derive(Clone, Default)]
struct Written {
    offsets: OffsetSet,
    /// They tell duplicates only once it has committed. A replica keeps those that it has room for.
    ids: Vec<(DedupId, Offset)>,
}

impl Transactions {
    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub fn id_count(&self) -> usize {
        self.id_count
    }

    pub fn first_open(&self) -> Option<Offset> {
        self.open.keys().next().copied()
    }

    /// Adds a batch to the transaction that began at `first`. Returns how many ids found no room.
    pub fn add(
        &mut self,
        first: Offset,
        offsets: Offsets,
        ids: impl ExactSizeIterator<Item = (DedupId, Offset)>,
        allowed_ids: usize,
    ) -> u32 {
        let written = Arc::make_mut(Arc::make_mut(&mut self.open).entry(first).or_default());
        written.offsets.insert(offsets.clone());
        self.offsets.uncommitted.insert(offsets);
        let (count, room) = (ids.len(), allowed_ids.min(MAX_IDS).saturating_sub(self.id_count));
        written.ids.extend(ids.take(room));
        self.id_count += count.min(room);
        count.saturating_sub(room) as u32
    }

    /// Those of the transaction that began at `first`, each with its place among them.
    pub fn ids_of(&self, first: Offset) -> DedupIds {
        let ids = self.open.get(&first).into_iter().flat_map(|it| &it.ids);
        DedupIds { ids: (0..).zip(ids.map(|(id, _)| *id)).collect(), unchecked: 0 }
    }

    pub fn offsets_of_ids(&self, first: Offset, places: &[u32]) -> Vec<Offset> {
        places.iter().map(|at| self.open[&first].ids[*at as usize].1).collect()
    }

    pub fn end(&mut self, first: Offset, commits: bool, repeated: &[Offset]) {
        let Some(written) = Arc::make_mut(&mut self.open).remove(&first) else { return };
        self.id_count -= written.ids.len();
        for run in written.offsets.ranges() {
            self.offsets.uncommitted.remove(run.clone());
            if !commits {
                self.offsets.aborted.insert(run);
            }
        }
        for &offset in repeated {
            self.offsets.repeated.insert(offset..offset + 1);
        }
    }

    pub fn forget_below(&mut self, start: Offset) {
        self.offsets.aborted.remove(0..start);
        self.offsets.repeated.remove(0..start);
    }

    pub fn stored(&self) -> Option<TransactionsState> {
        let open = self.open.iter().map(|(&first_offset, written)| OpenRecords {
            first_offset,
            offsets: written.offsets.encode(),
            ids: written.ids.iter().flat_map(|(id, _)| *id).collect(),
            id_offsets: written.ids.iter().map(|(_, offset)| *offset).collect(),
        });
        (self.offsets != TransactionOffsets::default()).then(|| TransactionsState {
            open: open.collect(),
            aborted: self.offsets.aborted.encode(),
            repeated: self.offsets.repeated.encode(),
        })
    }

    pub fn restore(stored: TransactionsState) -> Result<Self, FormatError> {
        let mut restored = Self::default();
        restored.offsets.aborted = OffsetSet::decode(&stored.aborted)?;
        restored.offsets.repeated = OffsetSet::decode(&stored.repeated)?;
        for OpenRecords { first_offset, offsets, ids, id_offsets } in stored.open {
            let ids = Vec::from_iter(ids_in(&ids).zip(id_offsets));
            let offsets = OffsetSet::decode(&offsets)?;
            offsets.ranges().for_each(|run| restored.offsets.uncommitted.insert(run));
            restored.id_count += ids.len();
            Arc::make_mut(&mut restored.open).insert(first_offset, Written { offsets, ids }.into());
        }
        Ok(restored)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_has_what_is_open_what_is_aborted_and_the_ids_that_wait() {
        let mut original = Transactions::default();
        assert!(original.stored().is_none());
        for offset in 0..3_000 {
            let ids = (offset < 7).then_some(([offset as u8; 16], offset));
            let unchecked = original.add(offset % 3, offset..offset + 1, ids.into_iter(), 6);
            assert_eq!(unchecked, u32::from(offset == 6));
        }
        original.end(0, false, &[]);
        let mut restored = Transactions::restore(original.stored().unwrap()).unwrap();
        for replica in [&mut original, &mut restored] {
            assert_eq!(replica.first_open(), Some(1));
            assert_eq!(replica.ids_of(1).ids, [(0, [1; 16]), (1, [4; 16])]);
            replica.end(1, true, &replica.offsets_of_ids(1, &[1]));
            assert_eq!((replica.first_open(), replica.id_count), (Some(2), 2));
            let TransactionOffsets { uncommitted, aborted, repeated } = &replica.offsets;
            let firsts =
                [uncommitted, aborted, repeated].map(|it| (it.first_from(0), it.offset_count()));
            assert_eq!(firsts, [(Some(2), 1_000), (Some(0), 1_000), (Some(4), 1)]);
        }
    }
}
