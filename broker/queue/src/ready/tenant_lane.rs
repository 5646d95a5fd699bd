use guichet_model::Offset;

use super::due_order::{DueOrder, first_of_both, in_turn};
use crate::offset_set::OffsetSet;
use crate::paged::{First, PagedQueue, Pages, Waiting};
use crate::{Lane, Offsets, width};

/// One tenant's ready records of one priority.
#[derive(Debug, Default)]
pub(super) struct TenantLane {
    /// Tells it from the lanes that its tenant had before.
    pub serial: u64,
    /// All that it has been given.
    pub received: u64,
    pub records: u64,
    pub sample: Offset,
    /// In the order in which they became ready.
    backlog: PagedQueue,
    /// The highest offset that has been first in the backlog.
    reached: Offset,
    /// Those below it, such as retries. They go first.
    earlier: PagedQueue,
    due: DueOrder,
}

impl TenantLane {
    pub fn new(serial: u64, reached: Offset) -> Self {
        Self { serial, reached, ..Self::default() }
    }

    pub fn push(&mut self, offsets: Offsets, fell_due: bool, pages: &mut Pages) {
        self.received += width(&offsets);
        self.records += width(&offsets);
        self.sample = self.sample.max(offsets.end - 1);
        if fell_due {
            return self.due.push(offsets, pages);
        }
        let queue =
            if offsets.start < self.reached { &mut self.earlier } else { &mut self.backlog };
        queue.push(Waiting::new(offsets, 0, Lane::PLAIN), pages);
    }

    /// Drops the entries before it, which have no record in `ready`.
    pub fn first(&mut self, ready: &OffsetSet, pages: &mut Pages) -> First<Offsets> {
        let in_backlog = self.backlog.first_within(ready, pages);
        if let First::Is(run) = &in_backlog {
            self.reached = self.reached.max(run.start);
        }
        let other = match self.earlier.first_within(ready, pages) {
            First::Empty => in_backlog,
            earlier => earlier,
        };
        first_of_both(self.due.first(ready, pages), other)
    }

    /// As far as it is in memory.
    pub fn upcoming<'a>(
        &'a self,
        ready: &'a OffsetSet,
        pages: &'a Pages,
    ) -> impl Iterator<Item = Offsets> {
        let entries = self.earlier.in_memory(pages).chain(self.backlog.in_memory(pages));
        let others = entries.flat_map(|entry| ready.within(entry.offsets()));
        in_turn(self.due.upcoming(ready, pages), others)
    }

    pub fn clear(mut self, pages: &mut Pages) {
        self.backlog.clear(pages);
        self.earlier.clear(pages);
        self.due.clear(pages);
    }
}
