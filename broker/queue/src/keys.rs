use std::collections::{BTreeMap, BTreeSet};

use guichet_model::Offset;

use crate::Offsets;

/// Stands for a record's key. Two keys that collide merely take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyHash(pub u64);

impl KeyHash {
    /// FNV-1a. It is stored with redriven records, so it cannot change.
    pub fn of(key: &[u8]) -> Self {
        let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self(key.iter().fold(0xcbf2_9ce4_8422_2325, step))
    }
}

/// Under key order, whose turn it is for each key and who is next.
#[derive(Debug, Default)]
pub struct Keys {
    /// Keys with a record that has its turn, which lasts through retries.
    taken: BTreeSet<KeyHash>,
    /// The records behind those, with the time before which each may not go out.
    blocked: BTreeMap<(KeyHash, Offset), i64>,
    /// Both kinds of record.
    key_of: BTreeMap<Offset, KeyHash>,
}

impl Keys {
    pub fn record_count(&self) -> usize {
        self.key_of.len()
    }

    pub fn blocked_count(&self) -> usize {
        self.blocked.len()
    }

    pub fn within(&self, bounds: Offsets) -> impl Iterator<Item = Offset> {
        self.key_of.range(bounds).map(|(&offset, _)| offset)
    }

    pub fn blocked_within(&self, bounds: Offsets) -> impl Iterator<Item = Offset> {
        let blocked = |(&offset, &key)| self.blocked.contains_key(&(key, offset)).then_some(offset);
        self.key_of.range(bounds).filter_map(blocked)
    }

    /// The blocked records whose producers would let them go out by now, in no order.
    pub fn blocked_and_due(&self, unix_ms: i64) -> impl Iterator<Item = Offset> {
        let due = self.blocked.iter().filter(move |(_, due_ms)| **due_ms <= unix_ms);
        due.map(|(&(_, offset), _)| offset)
    }

    /// Empty lines, but for those of the records in `kept` that have their turn.
    pub fn with_only(&self, kept: impl Iterator<Item = Offsets>) -> Self {
        let records = kept.flat_map(|offsets| self.key_of.range(offsets));
        let key_of: BTreeMap<_, _> = (records.map(|(&offset, &key)| (offset, key)))
            .filter(|&(offset, key)| !self.blocked.contains_key(&(key, offset)))
            .collect();
        Self { taken: key_of.values().copied().collect(), blocked: BTreeMap::new(), key_of }
    }

    /// Returns whether this gives the record its turn. One that is in line keeps its place.
    pub fn join(&mut self, offset: Offset, key: KeyHash, due_ms: i64) -> bool {
        if self.key_of.insert(offset, key).is_some() {
            return false;
        }
        let first = self.taken.insert(key);
        if !first {
            self.blocked.insert((key, offset), due_ms);
        }
        first
    }

    /// Forgets finished records. Returns those whose turn it now is, with their times.
    pub fn leave(&mut self, offsets: Offsets) -> Vec<(Offset, i64)> {
        let mut freed = Vec::new();
        for (offset, key) in self.key_of.extract_if(offsets, |_, _| true) {
            if self.blocked.remove(&(key, offset)).is_none() {
                freed.push(key);
            }
        }
        let pass_on = |key| {
            let next = self.blocked.extract_if((key, 0)..(key, Offset::MAX), |_, _| true).next();
            if next.is_none() {
                self.taken.remove(&key);
            }
            next.map(|((_, offset), due_ms)| (offset, due_ms))
        };
        freed.into_iter().filter_map(pass_on).collect()
    }
}
