//! Gives a validated batch its offsets, and proposes it.

use std::collections::BTreeMap;

use guichet_log::UnplacedRecords;
use guichet_model::{Enrolment, ErrorCode, Now, Offset, Refusal, TopicPartition};
use guichet_records::{DedupIds, Validated};
use prost::Message as _;

use super::producers::{Sequenced, out_of_order};
use super::{HAS_OWN_HEADERS, Partitions, leader_epoch};
use crate::logs::refusal;
use crate::proto::DedupVerdict;
use crate::room::{Writer, check_room};
use crate::{Applied, Logs, not_leader};

const MAX_REFUSED: usize = 4_096;
/// A longer transactional id has the batch copied once more.
const USUAL_NOTE_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    /// Set on topics whose records carry the time of their append.
    pub log_append_time: Option<i64>,
    pub start_offset: Offset,
}

/// What clients have appended through one shard.
#[derive(Clone, Copy, Default)]
pub struct Produced {
    pub records: u64,
    pub bytes: u64,
}

/// A batch made ready outside the shard's lock, since that copies it.
pub struct PreparedBatch {
    records: UnplacedRecords,
    offsets: i64,
    batch_bytes: usize,
    sequenced: Option<Sequenced>,
    log_append_time: Option<i64>,
    writer: Writer,
    dedup_ids: DedupIds,
    obstacle: Option<Refusal>,
    is_transactional: bool,
    enrolment: Option<Enrolment>,
}

impl PreparedBatch {
    pub fn new(validated: Validated, writer: Writer) -> Self {
        let header = validated.batch.header();
        let flags = if validated.has_own_headers { HAS_OWN_HEADERS } else { 0 };
        // A dead letter has the id of its job, which may fail twice, or in two groups.
        let dedup_ids =
            if writer == Writer::Client { validated.dedup_ids } else { DedupIds::default() };
        let verdict_bytes =
            if dedup_ids.is_empty() { 0 } else { DedupVerdict::max_bytes(&dedup_ids) };
        let note_bytes = USUAL_NOTE_BYTES + dedup_ids.ids.len() * size_of::<u32>();
        let trailer_bytes = verdict_bytes + if header.is_transactional() { note_bytes } else { 0 };
        Self {
            records: UnplacedRecords::with_room(validated.batch.bytes(), flags, trailer_bytes),
            offsets: i64::from(header.last_offset_delta()) + 1,
            batch_bytes: validated.batch.bytes().len(),
            sequenced: Sequenced::of(header),
            log_append_time: header.has_log_append_time().then(|| header.max_timestamp()),
            writer,
            dedup_ids,
            obstacle: None,
            is_transactional: header.is_transactional(),
            enrolment: None,
        }
    }

    /// A batch of a transaction is stored only with its coordinator's word.
    pub fn enrolled(self, enrolment: Option<Enrolment>) -> Self {
        let is_its = |it: &Enrolment| it.producer == self.records.header().producer();
        Self { enrolment: enrolment.filter(|it| self.is_transactional && is_its(it)), ..self }
    }

    /// A passing reason not to store it. The partition must know, so that the producer's next batch
    /// does not get ahead of this one.
    pub fn hindered_by(self, obstacle: Option<Refusal>) -> Self {
        Self { obstacle, ..self }
    }
}

/// Producers whose very first batch was turned away for a passing reason.
///
/// An unknown producer may start at any sequence. So if this broker became a new partition's first
/// leader between two pipelined batches, it would store the second, and the first could only ever come after it.
#[derive(Default)]
pub(super) struct RefusedFirstBatches(BTreeMap<(i64, TopicPartition), i16>);

impl RefusedFirstBatches {
    fn note(&mut self, partition: TopicPartition, batch: Sequenced) {
        if batch.first == 0 {
            self.0.insert((batch.producer, partition), batch.epoch);
            // Producer ids rise with time, so the lowest is the stalest.
            if self.0.len() > MAX_REFUSED {
                self.0.pop_first();
            }
        }
    }

    fn check(&mut self, partition: TopicPartition, batch: Sequenced) -> Result<(), Refusal> {
        let key = (batch.producer, partition);
        if batch.first != 0 && self.0.get(&key) == Some(&batch.epoch) {
            return Err(out_of_order(batch, 0));
        }
        self.0.remove(&key);
        Ok(())
    }
}

impl Partitions {
    /// Returns where the batch will be, and what to wait for before telling the producer.
    pub fn produce(
        &mut self,
        logs: &mut Logs,
        id: TopicPartition,
        prepared: PreparedBatch,
        now: Now,
    ) -> Result<(Appended, Option<Applied>), Refusal> {
        let sequenced = prepared.sequenced;
        self.try_produce(logs, id, prepared, now).inspect_err(|refusal| {
            use ErrorCode::{InvalidProducerEpoch, OutOfOrderSequenceNumber};
            if let Some(batch) = sequenced
                && !matches!(refusal.code, InvalidProducerEpoch | OutOfOrderSequenceNumber)
            {
                self.refused.note(id, batch);
            }
        })
    }

    fn try_produce(
        &mut self,
        logs: &mut Logs,
        id: TopicPartition,
        prepared: PreparedBatch,
        now: Now,
    ) -> Result<(Appended, Option<Applied>), Refusal> {
        let PreparedBatch {
            mut records,
            offsets,
            batch_bytes,
            sequenced,
            log_append_time,
            writer,
            dedup_ids,
            obstacle,
            is_transactional,
            enrolment,
        } = prepared;
        let log = logs.partition_log(id)?;
        let room = check_room(logs, log, id, writer);
        let partition = self.by_log.get_mut(&log).ok_or_else(not_leader)?;
        let appender = partition.appender.as_mut().ok_or_else(not_leader)?;
        let start_offset = partition.start_offset;

        if let Some(batch) = sequenced {
            let expiry_ms = logs.metadata.settings().producer_id_expiration_ms;
            let earlier = appender.check(&partition.producers, batch, expiry_ms, now)?;
            if appender.state(&partition.producers, batch.producer).is_none() {
                self.refused.check(id, batch)?;
            }
            if let Some(earlier) = earlier {
                let base_offset = earlier.base_offset;
                let log_append_time = log_append_time.and(Some(earlier.appended_ms));
                let uncommitted =
                    (base_offset >= partition.end_offset).then_some(appender.last_index);
                let applied = uncommitted.map(|index| logs.when_applied(log, index));
                return Ok((Appended { base_offset, log_append_time, start_offset }, applied));
            }
        }

        // Only now, since a retry of what is already stored needs no room.
        if let Err(refusal) = room {
            appender.expect_gaps(now);
            self.sweeps.add(logs, log);
            return Err(refusal);
        }
        if let Some(refusal) = obstacle {
            appender.expect_gaps(now);
            return Err(refusal);
        }
        if is_transactional && enrolment.is_none() {
            let cause =
                "the batch is transactional, and its request names no transaction of its producer";
            return Err(ErrorCode::TransactionalIdAuthorizationFailed.because(cause));
        }
        let mut note = None;
        if let Some(Sequenced { producer, .. }) = sequenced {
            let (applied, open_count) = (&partition.producers, partition.transactions.open_count());
            let checked =
                appender.check_transaction(applied, open_count, producer, enrolment.as_ref());
            note = checked.inspect_err(|refusal| {
                if refusal.code == ErrorCode::NotEnoughReplicas {
                    appender.expect_gaps(now);
                }
            })?;
        }
        let base_offset = appender.next_offset;
        let appended_ms = log_append_time.unwrap_or(now.unix_ms);
        let mut verdict = None;
        if !dedup_ids.is_empty()
            && let Some(topic) = logs.metadata.topic_by_id(id.topic)
        {
            verdict =
                appender.ids.judge(&partition.recent_ids, &dedup_ids, &topic.settings, appended_ms);
            records.add_trailer(
                &verdict.as_ref().map(DedupVerdict::encode_to_vec).unwrap_or_default(),
            );
        }
        if let Some(note) = &mut note {
            // Its ids count from its commit on, or an abort would suppress their retries.
            note.id_positions =
                verdict.take().map_or(Vec::new(), |it| it.new_positions(&dedup_ids));
            records.add_trailer(&note.encode_to_vec());
        }
        let data = records.place(base_offset, leader_epoch(appender.term), appended_ms);
        let proposed = logs.replicas.propose(log, data).inspect_err(|_| appender.expect_gaps(now));
        let index = proposed.map_err(refusal)?;
        if let Some(batch) = sequenced {
            let state = appender.proposed_state(&partition.producers, batch.producer);
            state.note(batch, base_offset, appended_ms);
            note.iter().for_each(|note| state.note_opened(note));
        }
        if let Some(verdict) = &verdict {
            appender.ids.note_proposed(verdict, appended_ms);
        }
        appender.next_offset += offsets;
        appender.last_index = index;
        if writer == Writer::Client {
            self.produced.records += offsets as u64;
            self.produced.bytes += batch_bytes as u64;
        }
        let appended = Appended { base_offset, log_append_time, start_offset };
        Ok((appended, Some(logs.when_applied(log, index))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_batch_gets_ahead_of_a_first_that_was_turned_away() {
        let partition = TopicPartition { topic: Default::default(), partition: 0 };
        let [first, second] =
            [0, 1].map(|n| Sequenced { producer: 7, epoch: 0, first: n, last: n });
        let mut refused = RefusedFirstBatches::default();
        refused.note(partition, first);
        let taken = [second, first, second].map(|batch| refused.check(partition, batch).is_ok());
        assert_eq!(taken, [false, true, true]);
    }
}
