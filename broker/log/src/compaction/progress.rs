//! How far a log has been compacted, and when.

use guichet_model::Offset;

const MAX_PASSES: usize = 32;

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Progress {
    /// Ascending. A tombstone ages from the first pass that went beyond it.
    #[prost(message, repeated, tag = "1")]
    passes: Vec<Pass>,
    /// No tombstone that a pass has seen lies below this.
    #[prost(int64, optional, tag = "2")]
    first_tombstone: Option<Offset>,
}

#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
struct Pass {
    #[prost(int64, tag = "1")]
    end_offset: Offset,
    #[prost(int64, tag = "2")]
    unix_ms: i64,
}

impl Progress {
    /// No key has two records below this offset.
    pub fn clean_below(&self) -> Offset {
        self.passes.last().map_or(0, |pass| pass.end_offset)
    }

    /// What [`clean_below`](Self::clean_below) was at a time, or less.
    pub fn clean_below_at(&self, unix_ms: i64) -> Offset {
        let earlier = self.passes.iter().take_while(|pass| pass.unix_ms <= unix_ms);
        earlier.last().map_or(0, |pass| pass.end_offset)
    }

    pub fn may_have_tombstones_below(&self, offset: Offset) -> bool {
        self.first_tombstone.is_some_and(|first| first < offset)
    }

    /// `first_tombstone` is the first that the pass kept.
    pub fn note_pass(&mut self, end_offset: Offset, first_tombstone: Option<Offset>, unix_ms: i64) {
        let unseen = self.first_tombstone.filter(|_| end_offset < self.clean_below());
        self.first_tombstone = first_tombstone.or(unseen.map(|first| first.max(end_offset)));
        if end_offset > self.clean_below() {
            self.passes.push(Pass { end_offset, unix_ms });
        }
        // The times of passes that have no tombstone left are of no further use.
        let first = self.first_tombstone.unwrap_or(Offset::MAX);
        let spent = self.passes.partition_point(|pass| pass.end_offset <= first);
        self.passes.drain(..spent.min(self.passes.len().saturating_sub(1)));
        // Forgetting a pass makes its tombstones as young as the next one's, which is safe.
        if self.passes.len() > MAX_PASSES {
            let gap = |at: &usize| self.passes[at + 1].unix_ms - self.passes[at - 1].unix_ms;
            let closest = (1..MAX_PASSES).min_by_key(gap).expect("the range is not empty");
            self.passes.remove(closest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_passes_age_a_tombstone_a_little_late_and_never_early() {
        let mut progress = Progress::default();
        (1..=1_000).for_each(|n| progress.note_pass(n, Some(0), n));
        assert_eq!((progress.passes.len(), progress.clean_below()), (MAX_PASSES, 1_000));
        assert!((1..=1_000).all(|n| (n - 80..=n).contains(&progress.clean_below_at(n))));
    }

    #[test]
    fn a_pass_that_stops_short_does_not_forget_later_tombstones() {
        let mut progress = Progress::default();
        progress.note_pass(100, Some(10), 1);
        progress.note_pass(50, None, 2);
        assert_eq!((progress.clean_below(), progress.first_tombstone), (100, Some(50)));
    }
}
