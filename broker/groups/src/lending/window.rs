//! A rate, as a number of deliveries in any stretch of some length.

use std::collections::BTreeMap;

/// In a shorter one, the calls to the lender would cost too much of the rate.
const SHORTEST_MS: u64 = 1_000;
/// How finely the times of deliveries are kept.
const STEPS: u64 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub records: u64,
    pub ms: u64,
}

impl Window {
    /// The shortest that keeps to `records` in any `per_ms`, and loses at most 2% by rounding. It
    /// spreads the deliveries, and a new lender need sit out only one such window.
    pub fn of(records: u64, per_ms: u64) -> Self {
        let mut parts = (per_ms / SHORTEST_MS).min(records).max(1);
        while records % parts * 50 > records {
            parts -= 1;
        }
        Self { records: records / parts, ms: per_ms.div_ceil(parts) }
    }
}

/// The deliveries of the last window, by their time rounded up.
#[derive(Debug, Default)]
pub(super) struct Spent(BTreeMap<u64, u64>);

impl Spent {
    pub fn add(&mut self, records: u64, at_ms: u64, window: Window) {
        if records > 0 {
            let step_ms = (window.ms / STEPS).max(1);
            *self.0.entry((at_ms + 1).next_multiple_of(step_ms)).or_default() += records;
        }
    }

    /// The tokens that are not spent.
    pub fn left(&mut self, window: Window, now_ms: u64) -> u64 {
        self.0.retain(|at_ms, _| now_ms < at_ms + window.ms);
        window.records.saturating_sub(self.0.values().sum())
    }

    pub fn next_return_at(&self, window: Window) -> Option<u64> {
        self.0.keys().next().map(|at_ms| at_ms + window.ms)
    }
}
