//! The records that are still to be delivered, or are with a worker.

use guichet_model::Offset;

use crate::offset_set::OffsetSet;
use crate::ranges::{EVERYTHING, RangeMap};
use crate::{Offsets, width};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tries {
    /// Those that ended. One that a failover cuts short never gets here.
    pub deliveries: u16,
    pub due_ms: i64,
    /// The deliveries that a clean close ended, and that are not counted above.
    pub closes: u8,
}

/// The [`Tries`] of each open record. Most have none, and those cost a bit at most.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Open {
    pub untried: OffsetSet,
    pub tried: RangeMap<Tries>,
}

impl Open {
    pub fn offset_count(&self) -> u64 {
        self.untried.offset_count() + self.tried.offset_count()
    }

    pub fn count_within(&self, bounds: Offsets) -> u64 {
        let tried: u64 = self.tried.within(bounds.clone()).map(|(run, _)| width(&run)).sum();
        tried + self.untried.count_within(bounds)
    }

    /// What lies within `bounds`, cut to them, in ascending order.
    pub fn within(&self, bounds: Offsets) -> impl Iterator<Item = (Offsets, Tries)> {
        let mut untried = self.untried.within(bounds.clone()).peekable();
        let mut tried = self.tried.within(bounds).peekable();
        std::iter::from_fn(move || {
            let next_tried = tried.peek().map_or(Offset::MAX, |(run, _)| run.start);
            let earlier = untried.next_if(|run| run.start < next_tried);
            earlier.map(|run| (run, Tries::default())).or_else(|| tried.next())
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (Offsets, Tries)> {
        self.within(EVERYTHING)
    }

    pub fn first_from(&self, from: Offset) -> Option<Offset> {
        self.within(from..Offset::MAX).next().map(|(run, _)| run.start)
    }

    pub fn has_any(&self, bounds: Offsets) -> bool {
        self.within(bounds).next().is_some()
    }

    pub fn contains(&self, offset: Offset) -> bool {
        self.has_any(offset..offset.saturating_add(1))
    }

    /// Replaces whatever these offsets had.
    pub fn insert(&mut self, offsets: Offsets, tries: Tries) {
        if tries == Tries::default() {
            self.tried.remove(offsets.clone());
            self.untried.insert(offsets);
        } else {
            self.untried.remove(offsets.clone());
            self.tried.insert(offsets, tries);
        }
    }

    /// Returns how many of these offsets were there.
    pub fn remove(&mut self, offsets: Offsets) -> u64 {
        self.untried.remove(offsets.clone()) + self.tried.remove(offsets)
    }
}
