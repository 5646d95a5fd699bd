//! A short time in which leaders apply nothing, so that all logs have a state at one instant.
//!
//! Entries are still written, sent and committed. But nobody hears of one before it is applied, so what
//! the frozen leaders of a cluster hold is a state that a power cut could have left.

use super::{Replicas, ticks};

/// Whoever asked for it may be gone.
const LONGEST: u64 = ticks(500);

impl Replicas {
    pub fn freeze(&mut self) {
        self.broker.frozen_until = Some(self.broker.tick + LONGEST);
    }

    /// Returns whether the freeze has lasted until now.
    pub fn thaw(&mut self) -> bool {
        for log in std::mem::take(&mut self.out.frozen) {
            self.wake(log);
        }
        self.broker.frozen_until.take().is_some()
    }

    pub(super) fn thaw_if_due(&mut self) {
        if self.broker.frozen_until.is_some_and(|until| until <= self.broker.tick) {
            self.thaw();
        }
    }
}
