use guichet_model::{FeatureLevel, Offset};

/// Each range of records that has failed costs memory on every replica.
pub const MAX_RETRY_RANGES: usize = 2_000_000;
/// So does each key, on the leader.
pub const MAX_KEYS: usize = 2_000_000;
/// Counts of deliveries stop here.
pub const NO_DELIVERY_LIMIT: u16 = u16::MAX;

/// A group's settings, as far as they steer one partition. The default is Kafka's.
///
/// Only the leader reads them. What they lead to is written out in the log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    pub lock_ms: u64,
    pub delivery_limit: u16,
    /// Records that have failed often go out with fewer others.
    pub isolates: bool,
    /// How often a record may be left unacknowledged by a clean close, without that being a try.
    pub free_closes: u8,
    /// Counts the records that workers hold, however far apart they lie.
    pub max_in_flight: u64,
    pub renewable: bool,
    pub backoff: Backoff,
    pub dead_letters: bool,
    pub key_order: bool,
    /// Records of a transaction go out only once it has committed.
    pub read_committed: bool,
    pub paused: bool,
    /// With this many ranges waiting for a retry or a dead letter, records that were never tried wait.
    pub max_retry_ranges: usize,
    /// Under key order it reads no further once it has this many keys.
    pub max_keys: usize,
    /// Headers are read by its rules.
    pub level: FeatureLevel,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            lock_ms: 30_000,
            delivery_limit: 5,
            isolates: true,
            free_closes: 0,
            max_in_flight: 2_000,
            renewable: true,
            backoff: Backoff { initial_ms: 0, multiplier: 1.0, max_ms: 0 },
            dead_letters: false,
            key_order: false,
            read_committed: false,
            paused: false,
            max_retry_ranges: MAX_RETRY_RANGES,
            max_keys: MAX_KEYS,
            level: FeatureLevel::LATEST,
        }
    }
}

/// How far a record that has failed before is kept from others in a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isolation {
    None,
    /// Only others that have failed often, and their number halves this many times.
    Suspects {
        halvings: u32,
    },
    Alone,
}

impl Policy {
    /// A record that crashes its worker fails all that came with it. So a record goes out with ever
    /// fewer others, and alone on its last try. Up to a limit of 10 the thresholds are Kafka's.
    pub(crate) fn isolation(&self, deliveries: u16) -> Isolation {
        let suspect_from = self.delivery_limit.div_ceil(2).clamp(2, 5);
        if !self.isolates {
            Isolation::None
        } else if self.delivery_limit > 2 && deliveries >= self.delivery_limit - 1 {
            Isolation::Alone
        } else if deliveries >= suspect_from {
            Isolation::Suspects { halvings: u32::from(deliveries - suspect_from) + 1 }
        } else {
            Isolation::None
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    pub initial_ms: u64,
    pub multiplier: f64,
    pub max_ms: u64,
}

impl Backoff {
    /// The wait after so many deliveries. Up to a tenth is added, so that records which failed at
    /// one moment do not all come back at one moment.
    pub(crate) fn delay_ms(&self, deliveries: u16, offset: Offset) -> u64 {
        let grown = self.initial_ms as f64 * self.multiplier.powi(i32::from(deliveries) - 1);
        let delay_ms = (grown as u64).min(self.max_ms.max(self.initial_ms));
        // Fibonacci hashing spreads neighbouring offsets well enough, and replays.
        let noise = (offset as u64 + u64::from(deliveries)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        delay_ms + (noise >> 32) % (delay_ms / 10 + 1)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn delays_grow_up_to_the_maximum_with_a_tenth_of_jitter() {
        let backoff = Backoff { initial_ms: 1_000, multiplier: 4.0, max_ms: 60_000 };
        for (deliveries, base) in [(1, 1_000), (2, 4_000), (3, 16_000), (10_000, 60_000)] {
            let delays: BTreeSet<_> = (0..50).map(|o| backoff.delay_ms(deliveries, o)).collect();
            assert!(delays.len() > 25);
            assert!(delays.iter().all(|delay| (base..=base + base / 10).contains(delay)));
        }
    }

    #[test]
    fn no_initial_delay_means_none_at_all() {
        let backoff = Backoff { initial_ms: 0, multiplier: 4.0, max_ms: 60_000 };
        assert_eq!([1, 10_000].map(|deliveries| backoff.delay_ms(deliveries, 3)), [0, 0]);
    }
}
