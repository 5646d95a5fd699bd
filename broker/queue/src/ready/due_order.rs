//! Records that fell due go out in that order, or in a lane that is behind the newest would starve.
//! Between the first of them and the first of the lane's other records, the offset decides.

use crate::offset_set::OffsetSet;
use crate::paged::{First, PagedQueue, Pages, Waiting};
use crate::{Lane, Offsets};

/// Most lanes never have such a record, and there may be very many lanes.
#[derive(Debug, Default)]
pub(super) struct DueOrder(Option<Box<PagedQueue>>);

impl DueOrder {
    pub fn push(&mut self, offsets: Offsets, pages: &mut Pages) {
        self.0.get_or_insert_default().push(Waiting::new(offsets, 0, Lane::PLAIN), pages);
    }

    pub fn first(&mut self, ready: &OffsetSet, pages: &mut Pages) -> First<Offsets> {
        self.0.as_mut().map_or(First::Empty, |queue| queue.first_within(ready, pages))
    }

    pub fn upcoming<'a>(
        &'a self,
        ready: &'a OffsetSet,
        pages: &'a Pages,
    ) -> impl Iterator<Item = Offsets> {
        let entries = self.0.iter().flat_map(|queue| queue.in_memory(pages));
        entries.flat_map(|entry| ready.within(entry.offsets()))
    }

    pub fn clear(&mut self, pages: &mut Pages) {
        if let Some(mut queue) = self.0.take() {
            queue.clear(pages);
        }
    }
}

pub(super) fn first_of_both(due: First<Offsets>, other: First<Offsets>) -> First<Offsets> {
    match (due, other) {
        (First::Loading, _) | (_, First::Loading) => First::Loading,
        (First::Is(due), First::Is(other)) if other.start < due.start => First::Is(other),
        (First::Empty, first) | (first, _) => first,
    }
}

/// In the order in which [`first_of_both`] would give them.
pub(super) fn in_turn(
    due: impl Iterator<Item = Offsets>,
    others: impl Iterator<Item = Offsets>,
) -> impl Iterator<Item = Offsets> {
    let (mut due, mut others) = (due.peekable(), others.peekable());
    std::iter::from_fn(move || {
        let Some(next_due) = due.peek().map(|it| it.start) else { return others.next() };
        others.next_if(|it| it.start < next_due).or_else(|| due.next())
    })
}
