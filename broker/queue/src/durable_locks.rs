//! Locks that every replica knows of. A worker without a session may hold a record for hours, and its
//! lock must outlast the leader.

use guichet_model::Offset;

use crate::ranges::RangeMap;
use crate::{KeyHash, Offsets};

/// Times are Unix times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DurableLock {
    /// This one included.
    pub deliveries: u16,
    pub closes: u8,
    pub since_ms: i64,
    pub until_ms: i64,
    /// The key whose turn it has. A new leader would give that to the key's lowest record.
    pub key: Option<KeyHash>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct DurableLocks {
    /// Each of these records is open. Its lock stays, also past its time, until its next outcome.
    pub held: RangeMap<DurableLock>,
    /// When the first lock began, for the open records that have outlived one.
    pub first_ms: RangeMap<i64>,
}

impl DurableLocks {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.first_ms.is_empty()
    }

    pub fn first_locked_ms(&self, offset: Offset) -> Option<i64> {
        self.first_ms.within(offset..offset + 1).next().map(|(_, unix_ms)| unix_ms)
    }

    /// For records that stay open.
    pub fn release(&mut self, offsets: Offsets) {
        if self.held.is_empty() {
            return;
        }
        let earlier: Vec<_> = self.first_ms.within(offsets.clone()).collect();
        let ended = self.held.within(offsets.clone()).map(|(part, lock)| (part, lock.since_ms));
        for (part, since_ms) in ended.chain(earlier) {
            self.first_ms.insert(part, since_ms);
        }
        self.held.remove(offsets);
    }

    pub fn forget(&mut self, offsets: Offsets) {
        if !self.is_empty() {
            self.held.remove(offsets.clone());
            self.first_ms.remove(offsets);
        }
    }
}

/// How many locks of each record a leader has decided on, and not yet seen applied.
#[derive(Debug, Default)]
pub(crate) struct PendingLocks(RangeMap<u32>);

impl PendingLocks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn within(&self, bounds: Offsets) -> impl Iterator<Item = Offsets> {
        self.0.within(bounds).map(|(part, _)| part)
    }

    pub fn note_decided(&mut self, offsets: Offsets) {
        let earlier: Vec<_> = self.0.within(offsets.clone()).collect();
        self.0.insert(offsets, 1);
        earlier.into_iter().for_each(|(part, count)| self.0.insert(part, count + 1));
    }

    pub fn note_applied(&mut self, offsets: Offsets) {
        let repeated: Vec<_> = self.0.within(offsets.clone()).filter(|it| it.1 > 1).collect();
        self.0.remove(offsets);
        repeated.into_iter().for_each(|(part, count)| self.0.insert(part, count - 1));
    }
}
