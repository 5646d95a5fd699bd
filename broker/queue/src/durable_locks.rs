//! Locks that every replica knows of. A worker without a session may hold a record for hours, and its
//! lock must outlast the leader.

use guichet_model::Offset;

use crate::Offsets;
use crate::ranges::RangeMap;

/// Times are Unix times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DurableLock {
    /// This one included.
    pub deliveries: u16,
    pub closes: u8,
    pub since_ms: i64,
    pub until_ms: i64,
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
