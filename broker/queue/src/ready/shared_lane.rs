use super::due_order::{DueOrder, first_of_both, in_turn};
use crate::offset_set::OffsetSet;
use crate::paged::{First, Pages};
use crate::{Offsets, width};

/// The ready records of one priority that have no tenant.
#[derive(Debug, Default)]
pub(super) struct SharedLane {
    /// Those that need no order but their offsets.
    plain: OffsetSet,
    /// Those of `due_order`.
    due: OffsetSet,
    due_order: DueOrder,
}

impl SharedLane {
    pub fn sets(&self) -> [&OffsetSet; 2] {
        [&self.plain, &self.due]
    }

    pub fn record_count(&self) -> u64 {
        self.plain.offset_count() + self.due.offset_count()
    }

    pub fn is_empty(&self) -> bool {
        self.record_count() == 0
    }

    pub fn push(&mut self, offsets: Offsets, fell_due: bool, pages: &mut Pages) {
        // An order that cannot be paged out would grow without a bound.
        if fell_due && !pages.is_behind() {
            self.due.insert(offsets.clone());
            self.due_order.push(offsets, pages);
        } else {
            self.plain.insert(offsets);
        }
    }

    pub fn remove(&mut self, offsets: Offsets, pages: &mut Pages) {
        let removed = self.due.remove(offsets.clone());
        if removed > 0 && self.due.is_empty() {
            self.due_order.clear(pages);
        }
        if removed < width(&offsets) {
            self.plain.remove(offsets);
        }
    }

    pub fn first(&mut self, pages: &mut Pages) -> First<Offsets> {
        let plain = self.plain.ranges().next().map_or(First::Empty, First::Is);
        first_of_both(self.due_order.first(&self.due, pages), plain)
    }

    /// As far as their order is in memory.
    pub fn upcoming<'a>(&'a self, pages: &'a Pages) -> impl Iterator<Item = Offsets> {
        in_turn(self.due_order.upcoming(&self.due, pages), self.plain.ranges())
    }
}
