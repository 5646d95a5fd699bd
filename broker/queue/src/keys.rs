use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use guichet_model::Offset;

use crate::offset_set::OffsetSet;
use crate::paged::{First, PagedQueue, Pages, Waiting};
use crate::{Lane, Ledger, Offsets};

/// Stands for a record's key. Two keys that collide merely take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyHash(pub u64);

impl KeyHash {
    /// FNV-1a. It is stored with redriven records, so it cannot change.
    pub fn of(key: &[u8]) -> Self {
        let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self(key.iter().fold(0xcbf2_9ce4_8422_2325, step))
    }
}

/// Under key order, whose turn it is for each key and who is next. Memory follows the keys, however many
/// records wait behind each.
#[derive(Debug, Default)]
pub struct Keys {
    /// The records that have their turn, which lasts through retries.
    turns: BTreeMap<Offset, KeyHash>,
    /// Their keys, and those in `freed` and `loading`.
    taken: HashSet<KeyHash>,
    /// A record below this may have its turn from before it was read again.
    kept_end: Offset,
    blocked: OffsetSet,
    lines: HashMap<KeyHash, PagedQueue>,
    /// Apart from the lines, as they come late and belong early.
    redriven: BTreeSet<(KeyHash, Offset)>,
    /// Keys whose next record is yet to be looked for.
    freed: VecDeque<KeyHash>,
    /// Likewise, once a page has been read.
    loading: Vec<KeyHash>,
}

impl Keys {
    pub fn key_count(&self) -> usize {
        self.taken.len()
    }

    pub fn blocked(&self) -> &OffsetSet {
        &self.blocked
    }

    pub fn turns_within(&self, bounds: Offsets) -> impl Iterator<Item = Offset> {
        self.turns.range(bounds).map(|(&offset, _)| offset)
    }

    pub fn turn_of(&self, offset: Offset) -> Option<KeyHash> {
        self.turns.get(&offset).copied()
    }

    /// Empty lines, and a turn for the first of each key.
    pub fn with_turns(records: impl Iterator<Item = (Offset, KeyHash)>) -> Self {
        let mut taken = HashSet::new();
        let turns = records.filter(|&(_, key)| taken.insert(key)).collect();
        Self::keeping(taken, turns)
    }

    /// Empty lines, and only those turns that the records in `kept` have.
    pub fn with_only(&self, kept: impl Iterator<Item = Offsets>) -> Self {
        let turns = kept.flat_map(|offsets| self.turns.range(offsets));
        let turns: BTreeMap<_, _> = turns.map(|(&offset, &key)| (offset, key)).collect();
        Self::keeping(turns.values().copied().collect(), turns)
    }

    /// Empty lines, and all of the turns, which this loses.
    pub fn take_turns(&mut self) -> Self {
        let (turns, mut taken) = (std::mem::take(&mut self.turns), std::mem::take(&mut self.taken));
        self.freed.iter().chain(&self.loading).for_each(|key| _ = taken.remove(key));
        Self::keeping(taken, turns)
    }

    fn keeping(taken: HashSet<KeyHash>, turns: BTreeMap<Offset, KeyHash>) -> Self {
        let kept_end = turns.last_key_value().map_or(0, |(offset, _)| offset + 1);
        Self { turns, taken, kept_end, ..Self::default() }
    }

    /// Returns whether the record has its turn.
    pub fn join(&mut self, offset: Offset, key: KeyHash, lane: Lane, pages: &mut Pages) -> bool {
        let has_turn = self.ask_for_turn(offset, key);
        if !has_turn {
            self.lines
                .entry(key)
                .or_default()
                .push(Waiting::new(offset..offset + 1, 0, lane), pages);
        }
        has_turn
    }

    pub fn join_redriven(&mut self, offset: Offset, key: KeyHash) -> bool {
        let has_turn = self.ask_for_turn(offset, key);
        self.redriven.extend((!has_turn).then_some((key, offset)));
        has_turn
    }

    fn ask_for_turn(&mut self, offset: Offset, key: KeyHash) -> bool {
        if self.taken.insert(key) {
            self.turns.insert(offset, key);
        } else if offset >= self.kept_end || !self.turns.contains_key(&offset) {
            self.blocked.insert(offset..offset + 1);
            return false;
        }
        true
    }

    /// Forgets finished records. [`next_turn`](Self::next_turn) gives those that follow them.
    pub fn leave(&mut self, offsets: Offsets) {
        self.blocked.remove(offsets.clone());
        self.freed.extend(self.turns.extract_if(offsets, |_, _| true).map(|(_, key)| key));
    }

    pub fn after_paging(&mut self) {
        self.freed.extend(self.loading.drain(..));
    }

    /// A record whose turn has come, and its lane.
    pub fn next_turn(&mut self, ledger: &Ledger, pages: &mut Pages) -> Option<(Offset, Lane)> {
        while let Some(key) = self.freed.pop_front() {
            match self.take_next(key, ledger, pages) {
                First::Is((offset, lane)) => {
                    self.blocked.remove(offset..offset + 1);
                    self.turns.insert(offset, key);
                    return Some((offset, lane));
                }
                First::Loading => self.loading.push(key),
                First::Empty => _ = self.taken.remove(&key),
            }
        }
        None
    }

    fn take_next(
        &mut self,
        key: KeyHash,
        ledger: &Ledger,
        pages: &mut Pages,
    ) -> First<(Offset, Lane)> {
        let Self { lines, blocked, redriven, .. } = self;
        let mut line = lines.get_mut(&key);
        let first =
            line.as_mut().map_or(First::Empty, |line| first_blocked(line, blocked, ledger, pages));
        let in_line = match first {
            First::Is(entry) => Some((entry.offsets().start, entry.lane)),
            First::Loading => return First::Loading,
            First::Empty => None,
        };
        let earlier = (key, 0)..(key, in_line.map_or(Offset::MAX, |(offset, _)| offset));
        let next_redriven = redriven.extract_if(earlier, |_| true).find_map(|(_, offset)| {
            let record = ledger.redriven.get(&offset).filter(|_| blocked.contains(offset))?;
            Some((offset, record.lane))
        });
        match line {
            Some(line) if in_line.is_none() => {
                line.clear(pages);
                lines.remove(&key);
            }
            Some(line) if next_redriven.is_none() => line.pop(),
            _ => {}
        }
        next_redriven.or(in_line).map_or(First::Empty, First::Is)
    }
}

/// Drops the entries before it, whose records are no longer blocked.
fn first_blocked(
    line: &mut PagedQueue,
    blocked: &OffsetSet,
    ledger: &Ledger,
    pages: &mut Pages,
) -> First<Waiting> {
    let is_live = |offset| blocked.contains(offset) && ledger.redriven.get(&offset).is_none();
    while !blocked.is_empty() {
        match line.first(pages) {
            First::Is(entry) if !is_live(entry.offsets().start) => line.pop(),
            first => return first,
        }
    }
    First::Empty
}
