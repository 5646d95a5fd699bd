//! What a partition remembers of idempotent producers, so that a retry is stored once and in order.

use std::collections::BTreeMap;

use guichet_model::{Enrolment, ErrorCode, Offset, ProducerEpoch, Refusal};
use guichet_records::Header;

use crate::proto::{LastMarker, OpenTransaction, ProducedBatch, ProducerState, TransactionNote};

/// Clients keep at most this many batches in flight.
const REMEMBERED_BATCHES: usize = 5;
/// The most that `producer.id.expiration.ms` may be. Replicas must agree, so none reads that setting.
const EXPIRY_MS: i64 = 24 * 60 * 60 * 1_000;
/// Past this, the quarter that has been idle longest is forgotten.
const MAX_PRODUCERS: usize = 16_384;
/// Their producers are never forgotten.
pub(super) const MAX_OPEN_TRANSACTIONS: usize = MAX_PRODUCERS / 2;

/// A batch's place in its producer's order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sequenced {
    pub producer: i64,
    pub epoch: i16,
    pub first: i32,
    pub last: i32,
}

impl Sequenced {
    pub fn of(header: Header<'_>) -> Option<Self> {
        (header.producer_id() >= 0).then(|| Self {
            producer: header.producer_id(),
            epoch: header.producer_epoch(),
            first: header.base_sequence(),
            last: header.last_sequence(),
        })
    }
}

impl ProducerState {
    /// Returns the earlier copy if the batch is a retry, and `None` if it is next in order.
    pub(crate) fn check(&self, batch: Sequenced) -> Result<Option<ProducedBatch>, Refusal> {
        let Sequenced { producer, epoch, first, last } = batch;
        let expected = match i32::from(epoch).cmp(&self.epoch) {
            std::cmp::Ordering::Less => {
                let cause = format!("producer {producer} is at epoch {}, not {epoch}", self.epoch);
                return Err(ErrorCode::InvalidProducerEpoch.because(cause));
            }
            std::cmp::Ordering::Greater => 0,
            std::cmp::Ordering::Equal => {
                let mut recent = self.recent.iter();
                let same =
                    |it: &&ProducedBatch| (it.first_sequence, it.last_sequence) == (first, last);
                if let Some(earlier) = recent.find(same) {
                    return Ok(Some(*earlier));
                }
                self.recent.last().and_then(|it| it.last_sequence.checked_add(1)).unwrap_or(0)
            }
        };
        if first == expected { Ok(None) } else { Err(out_of_order(batch, expected)) }
    }

    pub(crate) fn note(&mut self, batch: Sequenced, base_offset: Offset, appended_ms: i64) {
        if self.epoch != i32::from(batch.epoch) {
            self.recent.clear();
        } else if self.recent.len() == REMEMBERED_BATCHES {
            self.recent.remove(0);
        }
        (self.id, self.epoch) = (batch.producer, batch.epoch.into());
        let (first_sequence, last_sequence) = (batch.first, batch.last);
        self.recent.push(ProducedBatch { first_sequence, last_sequence, base_offset, appended_ms });
    }

    /// Follows [`Self::note`] for a batch that has a note.
    pub(crate) fn note_opened(&mut self, note: &TransactionNote) {
        let ProducedBatch { base_offset: first_offset, appended_ms: since_ms, .. } = self.newest();
        if !note.transactional_id.is_empty() {
            let (transactional_id, number) = (note.transactional_id.clone(), note.number);
            self.transactions.get_or_insert_default().open =
                Some(OpenTransaction { transactional_id, number, first_offset, since_ms });
        }
    }

    /// Returns the transaction that it ends, if one was open.
    pub(crate) fn note_marker(
        &mut self,
        producer: ProducerEpoch,
        &TransactionNote { number, coordinator_epoch, .. }: &TransactionNote,
        offset: Offset,
        appended_ms: i64,
    ) -> Option<OpenTransaction> {
        if self.epoch != i32::from(producer.epoch) {
            self.recent.clear();
        }
        (self.id, self.epoch) = (producer.id, producer.epoch.into());
        let transactions = self.transactions.get_or_insert_default();
        transactions.last_marker =
            Some(LastMarker { number, offset, appended_ms, coordinator_epoch });
        transactions.open.take()
    }

    pub(crate) fn newest(&self) -> ProducedBatch {
        self.recent.last().copied().unwrap_or_default()
    }

    /// The offset and the time of its last batch or marker.
    pub(crate) fn last_write(&self) -> (Offset, i64) {
        let batch = self.recent.last().map(|it| (it.base_offset, it.appended_ms));
        batch.max(self.last_marker().map(|it| (it.offset, it.appended_ms))).unwrap_or_default()
    }

    pub(crate) fn open(&self) -> Option<&OpenTransaction> {
        self.transactions.as_ref()?.open.as_ref()
    }

    fn last_marker(&self) -> Option<LastMarker> {
        self.transactions.as_ref()?.last_marker
    }

    /// Whether the partition has gone past the transaction with this number.
    pub(crate) fn has_ended(&self, number: u64) -> bool {
        self.last_marker().is_some_and(|it| it.number >= number)
            || self.open().is_some_and(|it| it.number > number)
    }

    pub(crate) fn summary(&self) -> ProducerSummary {
        let producer = ProducerEpoch { id: self.id, epoch: self.epoch as i16 };
        ProducerSummary {
            producer,
            last_sequence: self.recent.last().map(|it| it.last_sequence),
            last_write_ms: self.last_write().1,
            coordinator_epoch: self.last_marker().map(|it| it.coordinator_epoch),
            open: self.open().map(|it| OpenSummary {
                enrolment: Enrolment {
                    transactional_id: it.transactional_id.clone(),
                    producer,
                    number: it.number,
                },
                first_offset: it.first_offset,
                since_ms: it.since_ms,
            }),
        }
    }
}

/// A producer as one partition knows it.
#[derive(Clone, Debug)]
pub struct ProducerSummary {
    pub producer: ProducerEpoch,
    pub last_sequence: Option<i32>,
    pub last_write_ms: i64,
    /// Of its last marker.
    pub coordinator_epoch: Option<i32>,
    pub open: Option<OpenSummary>,
}

#[derive(Clone, Debug)]
pub struct OpenSummary {
    pub enrolment: Enrolment,
    pub first_offset: Offset,
    pub since_ms: i64,
}

pub(crate) fn out_of_order(batch: Sequenced, expected: i32) -> Refusal {
    let Sequenced { producer, first, .. } = batch;
    ErrorCode::OutOfOrderSequenceNumber
        .because(format!("producer {producer} sent sequence {first}, and {expected} is next"))
}

/// Changed only by applied entries, and by their append times rather than this broker's clock.
#[derive(Clone, Default)]
pub struct Producers(BTreeMap<i64, ProducerState>);

impl Producers {
    pub fn summaries(&self) -> impl Iterator<Item = ProducerSummary> {
        self.0.values().map(ProducerState::summary)
    }

    pub(crate) fn get(&self, producer: i64) -> Option<&ProducerState> {
        self.0.get(&producer)
    }

    pub(crate) fn note(
        &mut self,
        batch: Sequenced,
        base_offset: Offset,
        appended_ms: i64,
    ) -> &mut ProducerState {
        let state = self.writing(batch.producer, appended_ms);
        state.note(batch, base_offset, appended_ms);
        state
    }

    /// The state of a producer whose entry is being applied.
    pub(crate) fn writing(&mut self, producer: i64, appended_ms: i64) -> &mut ProducerState {
        // Sweeping only when the table doubles keeps the cost per batch constant.
        if self.0.len().is_power_of_two() && !self.0.contains_key(&producer) {
            self.forget_idle(appended_ms);
        }
        self.0.entry(producer).or_default()
    }

    fn forget_idle(&mut self, now_ms: i64) {
        self.0.retain(|_, it| it.open().is_some() || now_ms - it.last_write().1 < EXPIRY_MS);
        if self.0.len() >= MAX_PRODUCERS {
            let age = |it: &ProducerState| it.open().map_or(it.last_write().0, |_| Offset::MAX);
            let mut offsets: Vec<_> = self.0.values().map(age).collect();
            let oldest_kept = *offsets.select_nth_unstable(MAX_PRODUCERS / 4).1;
            self.0.retain(|_, producer| age(producer) >= oldest_kept);
        }
    }

    pub(crate) fn stored(&self) -> Vec<ProducerState> {
        self.0.values().cloned().collect()
    }

    pub(crate) fn restore(stored: Vec<ProducerState>) -> Self {
        Self(stored.into_iter().map(|producer| (producer.id, producer)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(epoch: i16, first: i32, last: i32) -> Sequenced {
        Sequenced { producer: 7, epoch, first, last }
    }

    /// The offset of an earlier copy, if any, or the refusal's code.
    fn verdict(state: &ProducerState, batch: Sequenced) -> Result<Option<Offset>, ErrorCode> {
        state.check(batch).map(|copy| copy.map(|it| it.base_offset)).map_err(|it| it.code)
    }

    #[test]
    fn the_last_five_batches_are_known_as_retries() {
        let mut state = ProducerState::default();
        (0..6).for_each(|n| state.note(batch(0, n, n), 100 + i64::from(n), 0));
        assert_eq!(verdict(&state, batch(0, 1, 1)), Ok(Some(101)));
        assert_eq!(verdict(&state, batch(0, 0, 0)), Err(ErrorCode::OutOfOrderSequenceNumber));
        assert_eq!(verdict(&state, batch(0, 6, 9)), Ok(None));
        assert_eq!(verdict(&state, batch(0, 7, 9)), Err(ErrorCode::OutOfOrderSequenceNumber));
    }

    #[test]
    fn a_new_epoch_starts_at_zero_and_fences_the_old() {
        let mut state = ProducerState::default();
        state.note(batch(1, 0, 4), 0, 0);
        assert_eq!(verdict(&state, batch(2, 5, 5)), Err(ErrorCode::OutOfOrderSequenceNumber));
        assert_eq!(verdict(&state, batch(2, 0, 4)), Ok(None));
        assert_eq!(verdict(&state, batch(0, 5, 5)), Err(ErrorCode::InvalidProducerEpoch));
    }

    #[test]
    fn sequences_wrap_to_zero() {
        let mut state = ProducerState::default();
        state.note(batch(0, i32::MAX - 1, i32::MAX), 0, 0);
        assert_eq!(verdict(&state, batch(0, 0, 3)), Ok(None));
    }

    #[test]
    fn a_flood_of_producers_pushes_out_the_idlest() {
        let mut producers = Producers::default();
        let opening = TransactionNote { transactional_id: "open".into(), ..Default::default() };
        producers.note(Sequenced { producer: -5, ..batch(0, 0, 0) }, 0, 0).note_opened(&opening);
        for id in 0..3 * MAX_PRODUCERS as i64 {
            producers.note(Sequenced { producer: id, ..batch(0, 0, 0) }, 2 * id, 0);
            producers.note(batch(0, 0, 0), 2 * id + 1, 0);
        }
        assert!(producers.0.len() <= MAX_PRODUCERS);
        assert!(producers.get(7).is_some() && producers.get(8).is_none());
        assert!(producers.get(-5).is_some());
    }
}
