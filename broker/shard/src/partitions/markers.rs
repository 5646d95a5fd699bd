//! Ends a producer's transaction in a partition.

use guichet_log::UnplacedRecords;
use guichet_model::{Marker, Now, ProducerEpoch, Refusal, TopicPartition};
use guichet_records::Batch;
use prost::Message as _;

use super::{Partitions, leader_epoch};
use crate::logs::refusal;
use crate::proto::{ProducerState, TransactionNote};
use crate::{Applied, Logs, not_leader};

impl Partitions {
    /// Returns what to wait for, if anything, before the marker counts as stored. A repeat writes
    /// nothing. It needs no room, since readers and retention wait for it.
    pub fn write_marker(
        &mut self,
        logs: &mut Logs,
        id: TopicPartition,
        marker: Marker,
        now: Now,
    ) -> Result<Option<Applied>, Refusal> {
        let log = logs.partition_log(id)?;
        let partition = self.by_log.get_mut(&log).ok_or_else(not_leader)?;
        let appender = partition.appender.as_mut().ok_or_else(not_leader)?;
        let state = appender.state(&partition.producers, marker.producer.id);
        let open = state.and_then(ProducerState::open);
        if state.is_some_and(|it| it.has_ended(marker.number)) {
            let is_uncommitted = appender.next_offset > partition.end_offset;
            return Ok(is_uncommitted.then(|| logs.when_applied(log, appender.last_index)));
        }
        // An earlier transaction that is still open is one that its coordinator has lost.
        let commits = marker.commits && open.is_none_or(|it| it.number == marker.number);
        let epoch = state.map_or(0, |it| it.epoch as i16).max(marker.producer.epoch);
        let marker =
            Marker { producer: ProducerEpoch { epoch, ..marker.producer }, commits, ..marker };
        let Marker { number, coordinator_epoch, .. } = marker;
        let mut note = TransactionNote { number, commits, coordinator_epoch, ..Default::default() };

        // Of two records with one id, the job is the one that is committed first.
        let ids = open.filter(|_| commits).map(|it| partition.transactions.ids_of(it.first_offset));
        let topic = logs.metadata.topic_by_id(id.topic);
        let mut verdict = ids.filter(|it| !it.is_empty()).zip(topic).and_then(|(ids, topic)| {
            appender.ids.judge(&partition.recent_ids, &ids, &topic.settings, now.unix_ms)
        });
        if let (Some(verdict), Some(open)) = (&mut verdict, open) {
            let places = std::mem::take(&mut verdict.duplicates);
            note.repeated_offsets =
                partition.transactions.offsets_of_ids(open.first_offset, &places);
        }

        let mut records = UnplacedRecords::new(Batch::of_marker(marker, now.unix_ms).bytes(), 0);
        verdict.iter().for_each(|verdict| records.add_trailer(&verdict.encode_to_vec()));
        records.add_trailer(&note.encode_to_vec());
        let offset = appender.next_offset;
        let data = records.place(offset, leader_epoch(appender.term), now.unix_ms);
        let index = logs.replicas.propose(log, data).map_err(refusal)?;
        let state = appender.proposed_state(&partition.producers, marker.producer.id);
        state.note_marker(marker.producer, &note, offset, now.unix_ms);
        verdict.iter().for_each(|verdict| appender.ids.note_proposed(verdict, now.unix_ms));
        (appender.next_offset, appender.last_index) = (offset + 1, index);
        Ok(Some(logs.when_applied(log, index)))
    }
}
