//! What someone on call does to chosen records that no worker holds.

use super::{Dispatcher, open_in_log, without};
use crate::open::Tries;
use crate::ranges::RangeSet;
use crate::{Lane, Ledger, Offsets, Outcome, width};

impl Dispatcher {
    /// Settles records without their being done, and returns how many.
    pub fn cancel(&mut self, ledger: &Ledger, offsets: Offsets) -> u64 {
        let free = self.free_within(ledger.open.within(offsets).map(|(part, _)| part));
        self.discard(&free, Outcome::Skipped, false);
        free.offset_count()
    }

    /// Expedited records take memory as retries do, and must leave room for those.
    pub fn can_expedite(&self, ledger: &Ledger, offsets: Offsets) -> bool {
        ledger.failed_ranges() < self.policy.max_retry_ranges / 2
            || ledger.open.untried.count_within(offsets) == 0
    }

    /// Ends the wait of delayed records, all of one lane, and returns how many. The caller vouches
    /// that those which are not admitted yet are delayed.
    pub fn expedite(&mut self, ledger: &Ledger, offsets: Offsets, lane: Lane) -> u64 {
        let delays = [self.delay_queue.records(), self.delay_queue.blocked()];
        let delayed = delays.into_iter().flat_map(|it| it.within(offsets.clone()));
        let later = open_in_log(ledger, self.admitted.max(offsets.start)..offsets.end);
        let (free, mut count) = (self.free_within(delayed.chain(later.map(|it| it.0))), 0);
        for (part, Tries { deliveries, closes, .. }) in
            free.ranges().flat_map(|run| ledger.open.within(run))
        {
            count += width(&part);
            self.delay_queue.remove(part.clone());
            self.lanes_out.insert(part.clone(), lane);
            self.decide(part, Outcome::Expedited { deliveries, closes });
        }
        count
    }

    fn free_within(&self, runs: impl Iterator<Item = Offsets>) -> RangeSet {
        let free = runs
            .flat_map(|run| Vec::from_iter(without(run.clone(), self.out_within(run).ranges())));
        free.map(|run| (run, ())).collect()
    }
}
