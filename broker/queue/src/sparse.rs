//! The start of a log that retention has passed, but for the records that some group has not settled.
//!
//! Each replica frees the other records there in its own time, by its own ledgers, however far those
//! lag. That is safe because no change opens such a record again once every ledger has settled it.

use std::cmp::Reverse;
use std::sync::Arc;

use guichet_model::Offset;

use crate::offset_set::OffsetSet;
use crate::{Applied, Change, Command, Ledger, Ledgers, Offsets};

impl Ledgers {
    /// As [`apply`](Self::apply), but within `sparse` a group that starts or goes back gets only
    /// the records that some group had not settled.
    pub fn apply_over(&mut self, sparse: Offsets, index: u64, command: &Command) -> Applied {
        let reached = opens_from(&command.change).map(|from| from.max(sparse.start)..sparse.end);
        let Some(reached) = reached.filter(|offsets| !offsets.is_empty()) else {
            return self.apply(index, command);
        };
        let before = self.clone();
        let applied = self.apply(index, command);
        if applied != Applied::Nothing
            && let Some(ledger) = self.groups.get_mut(command.group.as_str())
        {
            let earlier =
                before.get(&command.group).filter(|it| it.generation == ledger.generation);
            Arc::make_mut(ledger).pass_over(&before.freed_within(reached), earlier);
        }
        applied
    }

    /// The first offsets from `from` on that some group has not settled. More may follow at once.
    pub fn next_unsettled(&self, from: Offset) -> Option<Offsets> {
        let firsts = self.iter().flat_map(|(_, ledger)| {
            let open = ledger.open.within(from..Offset::MAX).next().map(|(it, _)| it);
            open.into_iter().chain(ledger.archiving.within(from..Offset::MAX).next().map(|it| it.0))
        });
        firsts.min_by_key(|offsets| (offsets.start, Reverse(offsets.end)))
    }

    /// The offsets whose records no group needs from the log.
    fn freed_within(&self, bounds: Offsets) -> OffsetSet {
        let mut freed: OffsetSet = std::iter::once(bounds.clone()).collect();
        for (_, ledger) in self.iter() {
            let open = ledger.open.within(bounds.clone()).map(|(offsets, _)| offsets);
            for offsets in open.chain(ledger.archiving.within(bounds.clone()).map(|it| it.0)) {
                let mut from = offsets.start;
                for (&carried, _) in ledger.redriven.range(offsets.clone()) {
                    freed.remove(from..carried);
                    from = carried + 1;
                }
                freed.remove(from..offsets.end);
            }
        }
        freed
    }
}

impl Ledger {
    /// The group has settled nothing from this offset on.
    pub fn untouched_from(&self) -> Offset {
        self.open.untried.endless_from().unwrap_or(self.start)
    }

    /// Takes back what a change has just opened of the `freed` offsets. The log cannot stand in for
    /// a redriven record there, so those stay as they were in the `earlier` ledger.
    fn pass_over(&mut self, freed: &OffsetSet, earlier: Option<&Ledger>) {
        let mut passed = 0;
        for offsets in freed.ranges() {
            let mut from = offsets.start;
            if let Some(earlier) = earlier {
                for (&offset, record) in earlier.redriven.range(offsets.clone()) {
                    if self.open.contains(offset) {
                        self.redriven.insert(offset, record.clone());
                        passed += self.open.remove(from..offset);
                        from = offset + 1;
                    }
                }
                for (abandoned, ()) in earlier.abandoned.within(offsets.clone()) {
                    self.abandoned.insert(abandoned, ());
                }
            }
            passed += self.open.remove(from..offsets.end);
        }
        // They are no loss, but `first_offset` needs every offset counted.
        self.totals.gaps += passed;
        self.totals.holes += passed;
        self.settle(&[], None);
    }
}

/// From where a change may open records of the log.
fn opens_from(change: &Change) -> Option<Offset> {
    match *change {
        Change::Open { start, .. }
        | Change::Reset { start, .. }
        | Change::Seek { start, .. }
        | Change::Replay { start, .. }
        | Change::Backfill { start, .. } => Some(start),
        Change::Adopt { .. }
        | Change::Close { .. }
        | Change::Settle { .. }
        | Change::Redrive { .. } => None,
    }
}

#[cfg(test)]
mod tests;
