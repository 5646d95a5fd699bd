use guichet_model::Offset;

use super::Arrival;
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
    new: PagedQueue,
    /// Apart, so that a retry need not wait behind the tenant's whole backlog.
    woken: PagedQueue,
}

impl TenantLane {
    pub fn new(serial: u64) -> Self {
        Self { serial, ..Self::default() }
    }

    pub fn push(&mut self, offsets: Offsets, arrival: Arrival, pages: &mut Pages) {
        self.received += width(&offsets);
        self.records += width(&offsets);
        self.sample = self.sample.max(offsets.end - 1);
        let queue = if arrival == Arrival::New { &mut self.new } else { &mut self.woken };
        queue.push(Waiting::new(offsets, 0, Lane::PLAIN), pages);
    }

    /// Drops the entries before it, which have no record in `ready`.
    pub fn first(&mut self, ready: &OffsetSet, pages: &mut Pages) -> First<Offsets> {
        match [&mut self.new, &mut self.woken].map(|queue| first_ready(queue, ready, pages)) {
            [First::Loading, _] | [_, First::Loading] => First::Loading,
            [First::Is(new), First::Is(woken)] if new.start < woken.start => First::Is(new),
            [first, First::Empty] | [_, first] => first,
        }
    }

    /// As far as it is in memory.
    pub fn upcoming(&self, ready: &OffsetSet) -> impl Iterator<Item = Offsets> {
        let entries = self.woken.in_front().chain(self.new.in_front());
        entries.flat_map(|entry| ready.within(entry.offsets()))
    }

    pub fn clear(mut self, pages: &mut Pages) {
        self.new.clear(pages);
        self.woken.clear(pages);
    }
}

fn first_ready(queue: &mut PagedQueue, ready: &OffsetSet, pages: &mut Pages) -> First<Offsets> {
    loop {
        match queue.first(pages) {
            First::Is(entry) => match ready.first_within(entry.offsets()) {
                Some(run) => return First::Is(run),
                None => queue.pop(),
            },
            First::Loading => return First::Loading,
            First::Empty => return First::Empty,
        }
    }
}
