//! A leader's view of its partition's end, which runs ahead of what is committed.

use std::collections::BTreeMap;

use guichet_model::{Enrolment, ErrorCode, Now, Offset, Refusal};

use super::dedup::ProposedIds;
use super::producers::{MAX_OPEN_TRANSACTIONS, Producers, Sequenced};
use crate::proto::{ProducedBatch, ProducerState, TransactionNote};

/// A log is founded in term 1, and has its first leader in the next.
const FIRST_LEADERS_TERM: u64 = 2;
/// Longer than any stock client waits for an answer, by default, before it sends a batch again.
const RECOVERY_MS: u64 = 65_000;

pub(crate) struct Appender {
    pub term: u64,
    pub next_offset: Offset,
    /// Of the newest batch proposed.
    pub last_index: u64,
    pub(super) ids: ProposedIds,
    recovery: Recovery,
    /// Producers with batches that are proposed and not yet applied.
    in_flight: BTreeMap<i64, ProducerState>,
}

/// The time after batches may have gone astray: at an earlier leader, or by a passing refusal.
///
/// A gap in a producer's sequence is then answered with a code that clients simply retry. On
/// OUT_OF_ORDER_SEQUENCE_NUMBER librdkafka raises its epoch, and so writes again what was stored
/// without its knowing. And an unknown producer's second batch would get ahead of its first.
#[derive(Default)]
struct Recovery {
    until_ms: u64,
    /// A producer with a batch from here on has found its place again.
    from_offset: Offset,
}

impl Appender {
    pub fn new(term: u64, next_offset: Offset, now: Now) -> Self {
        let (ids, recovery, in_flight) = Default::default();
        let mut appender = Self { term, next_offset, last_index: 0, ids, recovery, in_flight };
        if term > FIRST_LEADERS_TERM {
            appender.expect_gaps(now);
        }
        appender
    }

    pub fn expect_gaps(&mut self, now: Now) {
        self.recovery =
            Recovery { until_ms: now.uptime_ms + RECOVERY_MS, from_offset: self.next_offset };
    }

    /// As it will be once all that is proposed is applied.
    pub fn state<'a>(&'a self, applied: &'a Producers, producer: i64) -> Option<&'a ProducerState> {
        self.in_flight.get(&producer).or_else(|| applied.get(producer))
    }

    /// Returns the earlier copy of a retry. As in Kafka, a producer that is unknown, or has been
    /// idle for `expiry_ms`, may start anywhere.
    pub fn check(
        &self,
        applied: &Producers,
        batch: Sequenced,
        expiry_ms: i64,
        now: Now,
    ) -> Result<Option<ProducedBatch>, Refusal> {
        let state = self.state(applied, batch.producer);
        let verdict = state
            .filter(|it| it.open().is_some() || it.last_write().1 > now.unix_ms - expiry_ms)
            .map_or(Ok(None), |state| state.check(batch));
        let has_gap = match &verdict {
            Ok(_) => state.is_none() && batch.first != 0,
            Err(refusal) => refusal.code == ErrorCode::OutOfOrderSequenceNumber,
        };
        let Recovery { until_ms, from_offset } = self.recovery;
        if has_gap
            && now.uptime_ms < until_ms
            && state.is_none_or(|it| it.newest().base_offset < from_offset)
        {
            let cause =
                format!("an earlier batch of producer {} has yet to arrive", batch.producer);
            return Err(ErrorCode::NotEnoughReplicas.because(cause));
        }
        verdict
    }

    /// What a batch's entry must say of its transaction. `open_count` is of those that are applied.
    pub fn check_transaction(
        &self,
        applied: &Producers,
        open_count: usize,
        producer: i64,
        enrolment: Option<&Enrolment>,
    ) -> Result<Option<TransactionNote>, Refusal> {
        let state = self.state(applied, producer);
        let passing = |cause| Err(ErrorCode::NotEnoughReplicas.because(cause));
        match (enrolment, state.and_then(ProducerState::open)) {
            (None, None) => Ok(None),
            (None, Some(_)) => Err(ErrorCode::InvalidTxnState
                .because("the producer has a transaction open, and the batch is not part of it")),
            (Some(it), _) if state.is_some_and(|state| state.has_ended(it.number)) => {
                Err(ErrorCode::TransactionAbortable.because("the batch's transaction has ended"))
            }
            (Some(it), Some(open)) if open.number == it.number => Ok(Some(Default::default())),
            (Some(_), Some(_)) => passing("an earlier transaction of the producer has yet to end"),
            _ if open_count + self.in_flight.len() >= MAX_OPEN_TRANSACTIONS => {
                passing("the partition has too many open transactions")
            }
            (Some(Enrolment { transactional_id, number, .. }), None) => Ok(Some(TransactionNote {
                transactional_id: transactional_id.clone(),
                number: *number,
                ..TransactionNote::default()
            })),
        }
    }

    /// For a producer whose entry has just been proposed.
    pub fn proposed_state(&mut self, applied: &Producers, producer: i64) -> &mut ProducerState {
        let as_applied = || applied.get(producer).cloned().unwrap_or_default();
        self.in_flight.entry(producer).or_insert_with(as_applied)
    }

    pub fn note_applied(&mut self, producer: i64, base_offset: Offset) {
        if self.in_flight.get(&producer).is_some_and(|it| it.last_write().0 == base_offset) {
            self.in_flight.remove(&producer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(first: i32) -> Sequenced {
        Sequenced { producer: 7, epoch: 0, first, last: first }
    }

    fn refusal(appender: &Appender, applied: &Producers, first: i32, ms: u64) -> Option<ErrorCode> {
        let verdict = appender.check(applied, batch(first), 1 << 30, Now::default().plus_ms(ms));
        verdict.err().map(|refusal| refusal.code)
    }

    #[test]
    fn after_a_failover_an_unknown_producer_starts_at_zero_for_a_while() {
        let ([first, later], none) =
            ([2, 3].map(|term| Appender::new(term, 0, Now::default())), Producers::default());
        assert_eq!((refusal(&first, &none, 500, 0), refusal(&later, &none, 0, 0)), (None, None));
        assert_eq!(refusal(&later, &none, 500, 60_000), Some(ErrorCode::NotEnoughReplicas));
        assert_eq!(refusal(&later, &none, 500, 65_000), None);
    }

    #[test]
    fn a_batch_that_its_marker_has_overtaken_is_refused_and_the_next_transaction_is_not() {
        let (mut appender, applied) = (Appender::new(2, 0, Now::default()), Producers::default());
        let producer = guichet_model::ProducerEpoch { id: 7, epoch: 0 };
        let marker = TransactionNote { number: 5, ..TransactionNote::default() };
        appender.proposed_state(&applied, 7).note_marker(producer, &marker, 0, 0);
        let verdicts = [5, 6].map(|number| {
            let enrolment = Enrolment { transactional_id: "id".into(), producer, number };
            let checked = appender.check_transaction(&applied, 0, 7, Some(&enrolment));
            checked.map(|note| note.map(|it| it.number)).map_err(|it| it.code)
        });
        assert_eq!(verdicts, [Err(ErrorCode::TransactionAbortable), Ok(Some(6))]);
    }

    #[test]
    fn after_a_refusal_a_gap_is_retriable_until_the_producer_has_found_its_place() {
        let (mut appender, mut applied) =
            (Appender::new(2, 1, Now::default()), Producers::default());
        let out_of_order = Some(ErrorCode::OutOfOrderSequenceNumber);
        applied.note(batch(0), 0, 0);
        assert_eq!(refusal(&appender, &applied, 2, 0), out_of_order);
        appender.expect_gaps(Now::default());
        assert_eq!(refusal(&appender, &applied, 2, 0), Some(ErrorCode::NotEnoughReplicas));
        assert_eq!(refusal(&appender, &applied, 2, 65_000), out_of_order);
        applied.note(batch(1), 1, 0);
        assert_eq!(refusal(&appender, &applied, 3, 0), out_of_order);
    }
}
