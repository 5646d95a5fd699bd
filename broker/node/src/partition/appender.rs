//! A leader's view of its partition's end, which runs ahead of what is committed.

use std::collections::BTreeMap;

use guichet_model::{Offset, Refusal};

use super::producers::{Producers, Sequenced};
use crate::proto::{ProducedBatch, ProducerState};

pub(crate) struct Appender {
    pub term: u64,
    pub next_offset: Offset,
    /// Of the newest batch proposed.
    pub last_index: u64,
    /// Producers with batches that are proposed and not yet applied.
    in_flight: BTreeMap<i64, ProducerState>,
}

impl Appender {
    pub fn new(term: u64, next_offset: Offset) -> Self {
        Self { term, next_offset, last_index: 0, in_flight: BTreeMap::new() }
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
