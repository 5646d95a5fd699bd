//! The term of every entry that Raft may still ask about, kept as the index where each term starts.

use crate::proto::TermStart;

/// Never empty. Its first index is that of the entry just before the usable log.
#[derive(Clone, Debug)]
pub(crate) struct Terms(Vec<TermStart>);

impl Terms {
    pub fn new(mut starts: Vec<TermStart>) -> Self {
        if starts.is_empty() {
            starts.push(TermStart::default());
        }
        Self(starts)
    }

    pub fn floor(&self) -> u64 {
        self.0[0].index
    }

    pub fn at(&self, index: u64) -> Option<u64> {
        self.through(index).last().map(|start| start.term)
    }

    pub fn through(&self, index: u64) -> &[TermStart] {
        &self.0[..self.0.partition_point(|start| start.index <= index)]
    }

    /// Notes an appended entry, which replaces any at or after its index.
    pub fn append(&mut self, index: u64, term: u64) {
        assert!(index > self.floor(), "entry {index} is below the log's start");
        self.0.truncate(self.through(index - 1).len());
        if self.at(index) != Some(term) {
            self.0.push(TermStart { index, term });
        }
    }

    pub fn raise_floor(&mut self, floor: u64) {
        if floor > self.floor() {
            self.0.drain(..self.through(floor).len() - 1);
            self.0[0].index = floor;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms_of(entries: &[u64]) -> Terms {
        let mut terms = Terms::new(Vec::new());
        (1..).zip(entries).for_each(|(index, term)| terms.append(index, *term));
        terms
    }

    #[test]
    fn a_conflicting_entry_replaces_the_terms_after_it() {
        let mut terms = terms_of(&[1, 1, 2, 3]);
        terms.append(3, 4);
        assert_eq!([0, 2, 3, 4].map(|index| terms.at(index)), [0, 1, 4, 4].map(Some));
    }

    #[test]
    fn the_term_at_the_floor_outlives_a_trim() {
        let mut terms = terms_of(&[1, 2, 2, 2, 3]);
        terms.raise_floor(3);
        assert_eq!([2, 3, 5].map(|index| terms.at(index)), [None, Some(2), Some(3)]);
    }
}
