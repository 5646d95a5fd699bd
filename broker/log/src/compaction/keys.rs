//! The latest offset of each key, in a fixed amount of memory however long the keys are.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use guichet_model::Offset;

/// As many as fit in a table of 2^21 slots, which at 17 bytes each is 34 MiB.
pub const MAX_KEYS: usize = (1 << 21) / 8 * 7;

/// 96 bits of a keyed hash. Its key is new for each pass, so nobody can craft a collision, and by
/// chance a billion records against a full table give one in 10^13 passes.
type Fingerprint = [u32; 3];

pub struct LatestOffsets {
    /// Counted from `first`.
    offsets: HashMap<Fingerprint, u32>,
    first: Offset,
    max_keys: usize,
    hasher: RandomState,
}

impl LatestOffsets {
    pub fn new(offsets: Range<Offset>, max_keys: usize) -> Self {
        let max_keys = max_keys.min(usize::try_from(offsets.end - offsets.start).unwrap_or(0));
        // Sized once, since growing would need the old table and the new at the same time.
        let table = HashMap::with_capacity(max_keys);
        Self { offsets: table, first: offsets.start, max_keys, hasher: RandomState::new() }
    }

    /// Offsets must ascend. Returns false if there is no room.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        if self.offsets.is_empty() {
            self.first = offset;
        }
        let Ok(distance) = u32::try_from(offset - self.first) else { return false };
        let fingerprint = self.fingerprint(key);
        if let Some(latest) = self.offsets.get_mut(&fingerprint) {
            *latest = distance;
        } else if self.offsets.len() < self.max_keys {
            self.offsets.insert(fingerprint, distance);
        } else {
            return false;
        }
        true
    }

    pub fn get(&self, key: &[u8]) -> Option<Offset> {
        self.offsets.get(&self.fingerprint(key)).map(|distance| self.first + i64::from(*distance))
    }

    fn fingerprint(&self, key: &[u8]) -> Fingerprint {
        let [one, other] = [0u8, 1].map(|salt| self.hasher.hash_one((salt, key)));
        [one as u32, (one >> 32) as u32, other as u32]
    }
}
