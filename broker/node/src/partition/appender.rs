//! A leader's view of its partition's end, which runs ahead of what is committed.

use std::collections::BTreeMap;

use guichet_model::{ErrorCode, Now, Offset, Refusal};

use super::producers::{Producers, Sequenced};
use crate::proto::{ProducedBatch, ProducerState};

/// A log is founded in term 1, and has its first leader in the next.
const FIRST_LEADERS_TERM: u64 = 2;
/// Longer than any stock client waits for an answer, by default, before it sends a batch again.
const WARY_MS: u64 = 65_000;

pub(crate) struct Appender {
    pub term: u64,
    pub next_offset: Offset,
    /// Of the newest batch proposed.
    pub last_index: u64,
    /// Until this uptime, a producer's first batch may still be on its way back from an earlier leader.
    wary_until_ms: u64,
    /// Producers with batches that are proposed and not yet applied.
    in_flight: BTreeMap<i64, ProducerState>,
}

impl Appender {
    pub fn new(term: u64, next_offset: Offset, now: Now) -> Self {
        let wary_until_ms = if term > FIRST_LEADERS_TERM { now.uptime_ms + WARY_MS } else { 0 };
        Self { term, next_offset, last_index: 0, wary_until_ms, in_flight: BTreeMap::new() }
    }

    /// For an unknown producer. Were its second batch stored, its first could only come after it.
    /// It may also just have been forgotten, so the code is one that clients retry.
    pub fn check_newcomer(&self, batch: Sequenced, now: Now) -> Result<(), Refusal> {
        if batch.first != 0 && now.uptime_ms < self.wary_until_ms {
            let cause = format!("producer {}'s first batch has yet to arrive", batch.producer);
            return Err(ErrorCode::NotEnoughReplicas.because(cause));
        }
        Ok(())
    }

    pub fn knows(&self, applied: &Producers, producer: i64) -> bool {
        self.in_flight.contains_key(&producer) || applied.get(producer).is_some()
    }

    /// Returns the earlier copy of a retry. As in Kafka, a producer that is unknown, or has been
    /// idle since `expired_ms`, may start anywhere.
    pub fn check(
        &self,
        applied: &Producers,
        batch: Sequenced,
        expired_ms: i64,
    ) -> Result<Option<ProducedBatch>, Refusal> {
        let state = self.in_flight.get(&batch.producer).or_else(|| applied.get(batch.producer));
        state
            .filter(|it| it.newest().appended_ms > expired_ms)
            .map_or(Ok(None), |state| state.check(batch))
    }

    pub fn note_proposed(&mut self, applied: &Producers, batch: Sequenced, appended_ms: i64) {
        let as_applied = || applied.get(batch.producer).cloned().unwrap_or_default();
        let state = self.in_flight.entry(batch.producer).or_insert_with(as_applied);
        state.note(batch, self.next_offset, appended_ms);
    }

    pub fn note_applied(&mut self, producer: i64, base_offset: Offset) {
        if self.in_flight.get(&producer).is_some_and(|it| it.newest().base_offset == base_offset) {
            self.in_flight.remove(&producer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_failover_an_unknown_producer_starts_at_zero_for_a_while() {
        let start = Now::default();
        let is_taken = |term, first, ms| {
            let batch = Sequenced { producer: 7, epoch: 0, first, last: first };
            Appender::new(term, 0, start).check_newcomer(batch, start.plus_ms(ms)).is_ok()
        };
        assert!(is_taken(2, 500, 0) && is_taken(3, 0, 0));
        assert!(!is_taken(3, 500, 60_000) && is_taken(3, 500, 65_000));
    }
}
