//! Holding records back while their transactions are open, and following how those end.

use guichet_model::{Now, Offset};

use super::{Dispatcher, without};
use crate::paged::Pages;
use crate::ranges::RangeSet;
use crate::ready::Ready;
use crate::{Lane, Ledger, OffsetSet, Offsets, Outcome, TransactionOffsets};

impl Dispatcher {
    /// To be called at every change of them, before the dispatcher is shown a longer log.
    /// `ended_from` is the first offset of the transactions that have ended since.
    pub fn set_transactions(&mut self, known: TransactionOffsets, ended_from: Option<Offset>) {
        self.withheld.known = known;
        ended_from.into_iter().for_each(|from| self.withheld.revisit(from));
    }

    pub(super) fn hidden_within(&self, bounds: Offsets) -> Option<RangeSet> {
        self.withheld.hidden_within(bounds, self.policy.read_committed)
    }

    /// The one way into `ready`.
    pub(super) fn make_ready(
        &mut self,
        offsets: Offsets,
        lane: Lane,
        insert: fn(&mut Ready, Offsets, Lane, &mut Pages),
    ) {
        let Some(hidden) = self.hidden_within(offsets.clone()) else {
            return insert(&mut self.ready, offsets, lane, &mut self.pages);
        };
        hidden.ranges().for_each(|run| self.withheld.insert(run, lane));
        for run in without(offsets, hidden.ranges()) {
            insert(&mut self.ready, run, lane, &mut self.pages);
        }
    }

    /// As for a trim, slices must not pile up.
    pub(super) fn can_follow_transactions(&self) -> bool {
        self.withheld.revisit_from.is_some() && !self.unproposed.has_closed_part()
    }

    /// Settles one slice of the aborted records, and lets go those that are committed.
    pub(super) fn follow_transactions(&mut self, ledger: &Ledger, now: Now) {
        if !self.can_follow_transactions() {
            return;
        }
        let from = self.withheld.revisit_from.take().unwrap_or(0);
        let firsts = self.withheld.sets().map(|set| set.first_from(from));
        let Some(from) = firsts.into_iter().flatten().min() else { return };
        let slice = self.slice(ledger, from..Offset::MAX);
        let is_last = slice.end == Offset::MAX;
        self.withheld.revisit_from = (!is_last).then_some(slice.end);

        let TransactionOffsets { aborted, repeated, .. } = self.withheld.known.clone();
        if self.policy.read_committed {
            let parts = self.idle_within(ledger, &aborted, slice.clone());
            self.discard(&parts, Outcome::Aborted, false);
        }
        let parts = self.idle_within(ledger, &repeated, slice.clone());
        self.discard(&parts, Outcome::Duplicate, !is_last);

        for run in self.committed_within(&self.withheld.expired, slice.clone()) {
            self.withheld.expired.remove(run.clone());
            self.withheld.remove(run.clone());
            self.expiries.note_free(run);
        }
        for run in self.committed_within(&self.withheld.records, slice) {
            let Some(lanes) = self.withheld.take(run) else {
                (self.is_outdated, self.has_more_to_do) = (true, true);
                continue;
            };
            lanes.iter().for_each(|(part, lane)| self.schedule(ledger, part, 0, lane, now));
        }
    }

    /// The records of `set` that are open and not out.
    fn idle_within(&self, ledger: &Ledger, set: &OffsetSet, bounds: Offsets) -> RangeSet {
        let open = set.within(bounds).flat_map(|run| ledger.open.within(run));
        let idle = open.flat_map(|(run, _)| {
            Vec::from_iter(without(run.clone(), self.out_within(run).ranges()))
        });
        idle.map(|run| (run, ())).collect()
    }

    fn committed_within(&self, set: &OffsetSet, bounds: Offsets) -> Vec<Offsets> {
        let visible = set.within(bounds).flat_map(|run| {
            let hidden = self.hidden_within(run.clone()).unwrap_or_default();
            Vec::from_iter(without(run, hidden.ranges()))
        });
        visible.collect()
    }
}
