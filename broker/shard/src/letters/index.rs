//! Which of a partition's records are dead letters that nobody has dealt with. It is replicated, and
//! stays empty at feature level 1.

use std::collections::BTreeMap;

use guichet_model::{CowMap, Offset};
use guichet_queue::{Cause, FormatError, OffsetSet, Offsets};

use super::format::{CAUSES, reason};
use crate::PartitionEntry;
use crate::proto::{LetterSet, LettersFound, LettersResolved, LettersState};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LetterIndex {
    /// The leader has yet to read the records from here on.
    examined_end: Offset,
    /// By group and reason. No set is empty.
    outstanding: CowMap<(String, &'static str), OffsetSet>,
    redriven: OffsetSet,
    discarded: OffsetSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    Redriven,
    Discarded,
}

impl Resolution {
    pub fn entry(self, group: &str, positions: &OffsetSet) -> PartitionEntry {
        let (group, positions) = (group.into(), positions.encode());
        let are_discarded = self == Self::Discarded;
        PartitionEntry::LettersResolved(LettersResolved { group, positions, are_discarded })
    }
}

/// What the leader has read in one stretch of the log.
#[derive(Default)]
pub struct Findings {
    outstanding: BTreeMap<(String, &'static str), OffsetSet>,
    redriven: OffsetSet,
}

impl Findings {
    pub fn add(&mut self, group: &str, cause: Cause, position: Offset) {
        let set = self.outstanding.entry((group.into(), reason(cause))).or_default();
        set.insert(position..position + 1);
    }

    /// For a letter whose job has gone back already, as at feature level 1 or by a twin of it.
    pub fn add_redriven(&mut self, position: Offset) {
        self.redriven.insert(position..position + 1);
    }

    pub fn entry(self, Offsets { start, end }: Offsets) -> PartitionEntry {
        let sets = self.outstanding.iter().map(store).collect();
        let redriven = self.redriven.encode();
        PartitionEntry::LettersFound(LettersFound { start, end, sets, redriven })
    }
}

impl LetterIndex {
    pub fn examined_end(&self) -> Offset {
        self.examined_end
    }

    /// By reason.
    pub fn outstanding(&self, group: &str) -> impl Iterator<Item = (&'static str, &OffsetSet)> {
        let of = move |reason| Some((reason, self.outstanding.get(&(group.to_owned(), reason))?));
        CAUSES.map(reason).into_iter().filter_map(of)
    }

    /// The group's first outstanding letters within `bounds`. No reasons stand for all.
    pub fn first(
        &self,
        group: &str,
        reasons: &[String],
        bounds: Offsets,
        most: usize,
    ) -> Vec<Offset> {
        let is_wanted = |reason| reasons.is_empty() || reasons.iter().any(|it| it == reason);
        let sets = self.outstanding(group).filter(|(reason, _)| is_wanted(*reason));
        let mut positions: Vec<_> =
            sets.flat_map(|(_, set)| set.within(bounds.clone()).flatten().take(most)).collect();
        positions.sort_unstable();
        positions.truncate(most);
        positions
    }

    pub fn resolution(&self, position: Offset) -> Option<Resolution> {
        let redriven = self.redriven.contains(position).then_some(Resolution::Redriven);
        redriven.or(self.discarded.contains(position).then_some(Resolution::Discarded))
    }

    /// Of two readings of one stretch, the second might bring back what was resolved in between.
    pub(crate) fn apply_found(&mut self, found: &LettersFound) -> Result<(), FormatError> {
        let unread = self.examined_end..found.end;
        if found.start > unread.start || unread.is_empty() {
            return Ok(());
        }
        for stored in &found.sets {
            let (key, new) = read(stored)?;
            let mut set = self.outstanding.get(&key).cloned().unwrap_or_default();
            new.within(unread.clone()).for_each(|run| set.insert(run));
            self.put(key, set);
        }
        OffsetSet::decode(&found.redriven)?.within(unread).for_each(|it| self.redriven.insert(it));
        self.examined_end = found.end;
        Ok(())
    }

    pub(crate) fn apply_resolved(&mut self, resolved: &LettersResolved) -> Result<(), FormatError> {
        let positions = OffsetSet::decode(&resolved.positions)?;
        for key in CAUSES.map(|cause| (resolved.group.clone(), reason(cause))) {
            let Some(mut set) = self.outstanding.get(&key).cloned() else { continue };
            positions.ranges().for_each(|run| _ = set.remove(run));
            self.put(key, set);
        }
        let set = if resolved.are_discarded { &mut self.discarded } else { &mut self.redriven };
        positions.ranges().for_each(|run| set.insert(run));
        Ok(())
    }

    /// For records that retention or a person has deleted. A partition that was never examined stays so.
    pub(crate) fn forget_below(&mut self, end: Offset) {
        if self.examined_end == 0 {
            return;
        }
        self.examined_end = self.examined_end.max(end);
        self.redriven.remove(0..end);
        self.discarded.remove(0..end);
        let affected =
            self.outstanding.iter().filter(|(_, set)| set.first_within(0..end).is_some());
        for (key, mut set) in Vec::from_iter(affected.map(|(key, set)| (key.clone(), set.clone())))
        {
            set.remove(0..end);
            self.put(key, set);
        }
    }

    pub(crate) fn stored(&self) -> Option<LettersState> {
        (self.examined_end > 0).then(|| LettersState {
            examined_end: self.examined_end,
            outstanding: self.outstanding.iter().map(store).collect(),
            redriven: self.redriven.encode(),
            discarded: self.discarded.encode(),
        })
    }

    pub(crate) fn restore(stored: LettersState) -> Result<Self, FormatError> {
        Ok(Self {
            examined_end: stored.examined_end,
            outstanding: stored.outstanding.iter().map(read).collect::<Result<_, _>>()?,
            redriven: OffsetSet::decode(&stored.redriven)?,
            discarded: OffsetSet::decode(&stored.discarded)?,
        })
    }

    fn put(&mut self, key: (String, &'static str), set: OffsetSet) {
        match set.is_empty() {
            true => _ = self.outstanding.remove(&key),
            false => _ = self.outstanding.insert(key, set),
        }
    }
}

fn store(((group, reason), set): (&(String, &'static str), &OffsetSet)) -> LetterSet {
    LetterSet { group: group.clone(), reason: (*reason).into(), positions: set.encode() }
}

fn read(stored: &LetterSet) -> Result<((String, &'static str), OffsetSet), FormatError> {
    let reason = CAUSES.map(reason).into_iter().find(|it| *it == stored.reason);
    let key = (stored.group.clone(), reason.ok_or(FormatError::Invalid("reason"))?);
    Ok((key, OffsetSet::decode(&stored.positions)?))
}

#[cfg(test)]
mod tests {
    use prost::Message as _;

    use super::*;

    impl LetterIndex {
        fn apply(&mut self, entry: PartitionEntry) {
            match entry {
                PartitionEntry::LettersFound(found) => self.apply_found(&found).unwrap(),
                PartitionEntry::LettersResolved(it) => self.apply_resolved(&it).unwrap(),
                _ => unreachable!(),
            }
            assert_eq!(
                self.stored().map_or(Ok(Self::default()), Self::restore).as_ref(),
                Ok(&*self)
            );
        }

        fn all(&self, group: &str) -> Vec<Offset> {
            self.first(group, &[], 0..Offset::MAX, usize::MAX)
        }
    }

    /// The even ones are the rejected letters of `a`, and the odd ones the expired letters of `b`.
    fn found(stretch: Offsets) -> PartitionEntry {
        let mut findings = Findings::default();
        for position in stretch.clone() {
            let (group, cause) =
                [("a", Cause::Rejected), ("b", Cause::Expired)][position as usize % 2];
            findings.add(group, cause, position);
        }
        findings.entry(stretch)
    }

    fn positions(offsets: Offsets) -> OffsetSet {
        [offsets].into_iter().collect()
    }

    #[test]
    fn a_letter_is_outstanding_until_it_is_resolved_or_deleted() {
        let mut index = LetterIndex::default();
        index.apply(found(0..8));
        index.apply(Resolution::Redriven.entry("a", &positions(2..3)));
        index.apply(Resolution::Discarded.entry("b", &positions(5..6)));
        assert_eq!((index.all("a"), index.all("b")), (vec![0, 4, 6], vec![1, 3, 7]));
        assert_eq!(index.first("b", &["rejected".into()], 0..8, 9), [0; 0]);
        let resolutions = [2, 4, 5].map(|it| index.resolution(it));
        assert_eq!(resolutions, [Some(Resolution::Redriven), None, Some(Resolution::Discarded)]);
        index.forget_below(7);
        assert_eq!((index.outstanding("a").count(), index.all("b")), (0, vec![7]));
    }

    #[test]
    fn a_stretch_counts_once_and_only_in_its_turn() {
        let mut index = LetterIndex::default();
        index.apply(found(2..4));
        assert_eq!(index.examined_end(), 0);
        index.apply(found(0..2));
        index.apply(Resolution::Discarded.entry("a", &positions(0..1)));
        index.apply(found(0..4));
        assert_eq!((index.all("a"), index.all("b")), (vec![2], vec![1, 3]));
    }

    #[test]
    fn a_partition_that_was_never_examined_stores_nothing() {
        let mut index = LetterIndex::default();
        index.forget_below(5);
        assert_eq!(index.stored(), None);
    }

    #[test]
    fn scattered_letters_take_a_bit_for_each_record() {
        let mut index = LetterIndex::default();
        index.apply(found(0..81_920));
        assert!(index.stored().unwrap().encoded_len() < 2 * 81_920 / 8 + 1_000);
    }
}
