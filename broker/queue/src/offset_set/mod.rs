//! A set of offsets that stays small however they are scattered.

mod bitmap;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use guichet_model::{CowMap, Offset};

use self::bitmap::BLOCK_OFFSETS;
pub use self::bitmap::Bitmap;
use crate::ranges::{EVERYTHING, RangeSet};
use crate::{Offsets, width};

/// A set with no more runs than this has no use for bitmaps.
const FEW_RUNS: usize = 64;
/// A block with this many runs takes less room as a bitmap.
const RUNS_FOR_BITMAP: usize = 16;
/// A bitmap with no more members than this takes less room as runs.
const FEW_MEMBERS: u64 = 4;

/// It keeps runs, and a bitmap for each aligned block that has many. So it never takes much more than
/// a bit for each offset. A clone shares all that has not changed.
#[derive(Clone, Debug, Default)]
pub struct OffsetSet {
    /// None reaches into a block that has a bitmap.
    runs: RangeSet,
    /// By the first offsets of their blocks. None is empty or full.
    bitmaps: CowMap<Offset, Arc<Bitmap>>,
    in_bitmaps: u64,
}

fn block_of(offset: Offset) -> Offsets {
    let first = offset - offset.rem_euclid(BLOCK_OFFSETS);
    first..first.saturating_add(BLOCK_OFFSETS)
}

/// The part of `offsets` in the block that begins at `first`, counted from there.
fn in_block(first: Offset, offsets: &Offsets) -> Offsets {
    offsets.start.max(first) - first..(offsets.end - first).min(BLOCK_OFFSETS)
}

impl OffsetSet {
    pub fn is_empty(&self) -> bool {
        self.offset_count() == 0
    }

    pub fn offset_count(&self) -> u64 {
        self.runs.offset_count() + self.in_bitmaps
    }

    /// No fewer than the set has.
    pub fn most_ranges(&self) -> usize {
        self.runs.range_count() + self.in_bitmaps as usize
    }

    pub fn count_within(&self, bounds: Offsets) -> u64 {
        let in_runs = self.runs.within(bounds.clone()).map(|(run, ())| width(&run));
        let bitmaps = self.bitmaps_around(bounds.clone());
        in_runs.chain(bitmaps.map(|(first, it)| it.count_within(in_block(first, &bounds)))).sum()
    }

    /// The longest runs within `bounds`, cut to them, in ascending order.
    pub fn within(&self, bounds: Offsets) -> impl Iterator<Item = Offsets> {
        let mut runs = self.runs.within(bounds.clone()).map(|(run, ())| run).peekable();
        let runs_of = {
            let bounds = bounds.clone();
            move |(first, bitmap)| bitmap_runs(first, bitmap, in_block(first, &bounds))
        };
        let mut dense = self.bitmaps_around(bounds).flat_map(runs_of).peekable();
        std::iter::from_fn(move || {
            let Some(next_dense) = dense.peek().map(|it| it.start) else { return runs.next() };
            let mut run = runs.next_if(|it| it.start < next_dense).or_else(|| dense.next())?;
            while run.end % BLOCK_OFFSETS == 0 {
                let adjoins = |it: &Offsets| it.start == run.end;
                let Some(next) = runs.next_if(adjoins).or_else(|| dense.next_if(adjoins)) else {
                    break;
                };
                run.end = next.end;
            }
            Some(run)
        })
    }

    pub fn ranges(&self) -> impl Iterator<Item = Offsets> {
        self.within(EVERYTHING)
    }

    pub fn first_within(&self, bounds: Offsets) -> Option<Offsets> {
        if self.is_empty() { None } else { self.within(bounds).next() }
    }

    pub fn first_from(&self, from: Offset) -> Option<Offset> {
        self.first_within(from..Offset::MAX).map(|run| run.start)
    }

    pub fn contains(&self, offset: Offset) -> bool {
        let first = block_of(offset).start;
        match self.bitmaps.get(&first) {
            Some(bitmap) => bitmap.count_within(offset - first..offset - first + 1) > 0,
            None => self.runs.contains(offset),
        }
    }

    /// The start of the run that has no end, if there is one.
    pub fn endless_from(&self) -> Option<Offset> {
        let (run, ()) = self.runs.last().filter(|(run, ())| run.end == Offset::MAX)?;
        // No bitmap is full, so the run reaches into one at most.
        let earlier = self.within(run.start.saturating_sub(BLOCK_OFFSETS)..Offset::MAX);
        earlier.last().map(|run| run.start)
    }

    pub fn insert(&mut self, offsets: Offsets) {
        self.set(offsets, true);
    }

    /// Returns how many of these offsets were there.
    pub fn remove(&mut self, offsets: Offsets) -> u64 {
        if self.is_empty() { 0 } else { self.set(offsets, false) }
    }

    fn set(&mut self, offsets: Offsets, is_member: bool) -> u64 {
        let (mut rest, before) = (offsets, self.offset_count());
        while !rest.is_empty() {
            let block = block_of(rest.start);
            if self.set_in_bitmap(block.start, in_block(block.start, &rest), is_member) {
                rest.start = block.end;
                continue;
            }
            let next = self.bitmaps_around(rest.clone()).next().map_or(rest.end, |it| it.0);
            self.set_in_runs(rest.start..next, is_member);
            rest.start = next;
        }
        self.offset_count().abs_diff(before)
    }

    fn set_in_runs(&mut self, offsets: Offsets, is_member: bool) {
        let (block, runs_before) = (block_of(offsets.start), self.runs.range_count());
        match is_member {
            true => self.runs.insert(offsets, ()),
            false => _ = self.runs.remove(offsets),
        }
        if self.runs.range_count() > runs_before.max(FEW_RUNS)
            && width(&block) == BLOCK_OFFSETS as u64
            && self.runs.within(block.clone()).nth(RUNS_FOR_BITMAP).is_some()
        {
            let mut bitmap = Bitmap::EMPTY;
            for (run, ()) in self.runs.within(block.clone()) {
                bitmap.set(in_block(block.start, &run), true);
            }
            self.in_bitmaps += self.runs.remove(block.clone());
            self.bitmaps.insert(block.start, Arc::new(bitmap));
        }
    }

    /// Returns whether the block has one.
    fn set_in_bitmap(&mut self, first: Offset, part: Offsets, is_member: bool) -> bool {
        let Some(bitmap) = self.bitmaps.get_mut(&first).map(Arc::make_mut) else { return false };
        let changed = bitmap.set(part, is_member);
        self.in_bitmaps =
            if is_member { self.in_bitmaps + changed } else { self.in_bitmaps - changed };
        if (bitmap.count() <= FEW_MEMBERS || bitmap.count() == BLOCK_OFFSETS as u64)
            && let Some(bitmap) = self.bitmaps.remove(&first)
        {
            self.in_bitmaps -= bitmap.count();
            bitmap.runs().for_each(|run| self.runs.insert(first + run.start..first + run.end, ()));
        }
        true
    }

    fn bitmaps_around(&self, bounds: Offsets) -> impl Iterator<Item = (Offset, &Bitmap)> {
        let from = block_of(bounds.start).start;
        let bitmaps = self.bitmaps.iter_from(move |&first| first < from);
        let bitmaps = bitmaps.map(|(&first, bitmap)| (first, &**bitmap));
        bitmaps.take_while(move |(first, _)| *first < bounds.end && !bounds.is_empty())
    }

    /// The set as it is kept, for storing: its runs, and its bitmaps with their first offsets.
    pub(crate) fn parts(
        &self,
    ) -> (impl Iterator<Item = Offsets>, impl Iterator<Item = (Offset, &Bitmap)>) {
        (self.runs.ranges(), self.bitmaps_around(EVERYTHING))
    }

    /// Fails for a bitmap that [`parts`](Self::parts) cannot have given.
    pub(crate) fn insert_bitmap(&mut self, first: Offset, bitmap: Bitmap) -> Option<()> {
        let block = first..first.checked_add(BLOCK_OFFSETS)?;
        let fits = first >= 0 && block == block_of(first) && self.first_within(block).is_none();
        (fits && (1..BLOCK_OFFSETS as u64).contains(&bitmap.count())).then(|| {
            self.in_bitmaps += bitmap.count();
            self.bitmaps.insert(first, Arc::new(bitmap));
        })
    }
}

fn bitmap_runs(first: Offset, bitmap: &Bitmap, mut rest: Offsets) -> impl Iterator<Item = Offsets> {
    std::iter::from_fn(move || {
        let run = bitmap.first_run(rest.clone())?;
        rest.start = run.end;
        Some(first + run.start..first + run.end)
    })
}

/// Equal sets may be kept differently.
impl PartialEq for OffsetSet {
    fn eq(&self, other: &Self) -> bool {
        self.ranges().eq(other.ranges())
    }
}

impl Eq for OffsetSet {}

impl FromIterator<Offsets> for OffsetSet {
    fn from_iter<I: IntoIterator<Item = Offsets>>(ranges: I) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|offsets| set.insert(offsets));
        set
    }
}
