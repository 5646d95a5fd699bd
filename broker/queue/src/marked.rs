//! Where in a log the records with headers of our own may be.

use guichet_model::Offset;

use crate::Offsets;

const MAX_STRETCHES: usize = 8;

/// A few stretches of offsets, outside which batches need not be opened. So an urgent record is found
/// without reading the plain ones before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marked {
    /// Starts and ends, ascending and apart. Those not in use come first, and are zero.
    stretches: [(Offset, Offset); MAX_STRETCHES],
}

impl Marked {
    pub fn stretches(&self) -> impl Iterator<Item = Offsets> {
        self.stretches.iter().map(|&(start, end)| start..end).filter(|it| !it.is_empty())
    }

    pub fn end(&self) -> Offset {
        self.stretches[MAX_STRETCHES - 1].1
    }

    pub fn first_from(&self, from: Offset) -> Option<Offset> {
        self.stretches().find(|it| it.end > from).map(|it| it.start.max(from))
    }

    /// To make room it joins the two stretches with the fewest offsets between them, of those from
    /// `needed_from` on.
    pub fn add(&mut self, offsets: Offsets, needed_from: impl FnOnce() -> Offset) {
        let all = &mut self.stretches;
        let last = &mut all[MAX_STRETCHES - 1];
        if offsets.start <= last.1 {
            last.1 = last.1.max(offsets.end);
            return;
        }
        let mut freed = 0;
        if all[0].0 < all[0].1 {
            let from = needed_from();
            let gap = |&at: &usize| all[at + 1].0.max(from) - all[at].1.max(from);
            freed = (0..MAX_STRETCHES - 1).min_by_key(gap).unwrap_or(0);
            all[freed + 1].0 = all[freed].0;
        }
        all.copy_within(freed + 1.., freed);
        all[MAX_STRETCHES - 1] = (offsets.start, offsets.end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_widest_plain_stretches_that_a_group_needs_stay_unmarked() {
        let mut marked = Marked::default();
        for at in [1_000, 2_000, 2_001, 2_100, 2_110, 2_200, 2_300, 2_400, 2_500, 2_502, 2_600] {
            marked.add(at..at + 1, || 0);
        }
        let starts = |marked: Marked| Vec::from_iter(marked.stretches().map(|it| it.start));
        assert_eq!(starts(marked), [1_000, 2_000, 2_100, 2_200, 2_300, 2_400, 2_500, 2_600]);
        let firsts = [0, 2_001, 2_002, 2_105, 2_601].map(|from| marked.first_from(from));
        assert_eq!(firsts, [Some(1_000), Some(2_001), Some(2_100), Some(2_105), None]);
        marked.add(3_000..3_001, || 2_000);
        assert_eq!(starts(marked), [1_000, 2_100, 2_200, 2_300, 2_400, 2_500, 2_600, 3_000]);
    }
}
