//! The partitions of one shard: their records, and the queues that hand those out.

mod appender;
pub(crate) mod cache;
mod dedup;
mod markers;
mod partition;
mod produce;
mod producers;
mod transactions;

use std::collections::BTreeMap;

use bytes::Bytes;
use guichet_cluster::Purpose;
use guichet_log::{Body, Entry};
use guichet_model::{LogId, Now, Refusal, TopicPartition};
use guichet_queue::Change;
use guichet_records::Batch;
use guichet_replication::shell::MAX_PEER_MESSAGE_BYTES;
use guichet_replication::{DecodedState, Deferred, Input};
use prost::Message as _;

use crate::proto::{DedupVerdict, PartitionCommand, PartitionStart, TransactionNote};
use crate::queues::{QueueTable, Queues};
use crate::retention::{Retention, Sweeps};
use crate::{Effect, Logs, PartitionEntry, Shard, StateMachines, Unreadable, not_leader, restore};
pub use cache::{BatchCache, CacheBudget, Loaded, StoredBatch};
pub use dedup::{DedupMisses, IdBudget};
pub(crate) use partition::RestoredPartition;
pub use partition::{Bounds, HAS_OWN_HEADERS, Partition, leader_epoch};
pub use produce::{Appended, PreparedBatch, Produced};
pub use producers::{OpenSummary, ProducerSummary, Producers};

#[derive(Default)]
pub struct Partitions {
    /// Every partition that has a replica here.
    pub by_log: BTreeMap<LogId, Partition>,
    pub cache: BatchCache,
    pub produced: Produced,
    pub sweeps: Sweeps,
    /// Shared with the other shards.
    pub id_budget: IdBudget,
    queues: QueueTable,
    refused: produce::RefusedFirstBatches,
}

impl Shard<Partitions> {
    pub fn partition(&self, log: LogId) -> Result<&Partition, Refusal> {
        self.machines.by_log.get(&log).ok_or_else(not_leader)
    }

    pub fn led_partition(
        &mut self,
        id: TopicPartition,
    ) -> Result<(LogId, &mut Partition), Refusal> {
        let log = self.logs.partition_log(id)?;
        let partition = self.machines.by_log.get_mut(&log).filter(|_| self.logs.leads(log));
        Ok((log, partition.ok_or_else(not_leader)?))
    }

    /// Frees the de-duplication ids of a replica that has had no job for a whole window.
    pub fn expire_ids(&mut self, log: LogId, now: Now) {
        if let Some(partition) = self.machines.by_log.get_mut(&log)
            && let Some(ids) = partition.recent_ids.take_if_expired(now.unix_ms)
        {
            self.logs.drop_later(ids);
        }
    }

    pub fn queues(&mut self) -> Queues<'_> {
        self.machines.queues(&mut self.logs)
    }

    pub fn retention(&mut self) -> Retention<'_> {
        self.machines.retention(&mut self.logs)
    }
}

impl Partitions {
    pub fn share_cache(&mut self, budget: CacheBudget) {
        self.cache = BatchCache::new(budget);
    }

    /// Takes what a read found, which is nothing if it failed.
    pub fn finish_load(&mut self, log: LogId, loaded: Vec<Loaded>, now: Now) {
        self.cache.finish_load(log, loaded, now);
        self.queues.mark_waiting(log);
    }

    pub fn finish_decompression(&mut self, log: LogId, of: &Batch, copy: Option<Batch>, now: Now) {
        self.cache.finish_decompression(log, of, copy, now);
        self.queues.mark_waiting(log);
    }

    /// Metadata that went back to an older copy gives the same log ids to other partitions.
    pub fn give_up_if_reassigned(&mut self, logs: &mut Logs, log: LogId) {
        if let Some(partition) = self.by_log.get(&log)
            && logs.metadata.purpose(log).is_some_and(|it| it != Purpose::Partition(partition.id))
            && let Some(replica) = logs.replicas.replica_id(log)
        {
            let cause = "its files are of a topic that the metadata no longer has".into();
            logs.replicas.handle(Input::Diverged { log, replica, cause });
        }
    }

    fn queues<'a>(&'a mut self, logs: &'a mut Logs) -> Queues<'a> {
        Queues { table: &mut self.queues, partitions: &self.by_log, cache: &mut self.cache, logs }
    }

    fn retention<'a>(&'a mut self, logs: &'a mut Logs) -> Retention<'a> {
        Retention { partitions: &self.by_log, sweeps: &mut self.sweeps, logs }
    }

    fn apply_to_queue(
        &mut self,
        logs: &mut Logs,
        log: LogId,
        index: u64,
        command: &[u8],
        now: Now,
    ) -> Result<(), Unreadable> {
        let command = guichet_queue::Command::decode(command)?;
        let Some(partition) = self.by_log.get_mut(&log) else { return Ok(()) };
        let (sparse, ledgers) = (partition.sparse(), &mut partition.ledgers);
        if !matches!(command.change, Change::Settle { .. } | Change::Redrive { .. }) {
            logs.effects.extend(ledgers.keep(&command.group).map(|it| Effect::Drop(Box::new(it))));
        }
        let applied = ledgers.apply_over(sparse, index, &command);
        if logs.leads(log) {
            self.queues(logs).on_applied(log, index, command, &applied, now);
        }
        Ok(())
    }
}

impl StateMachines for Partitions {
    fn start(&mut self, log: LogId, purpose: Purpose) {
        if let Purpose::Partition(id) = purpose {
            self.by_log.insert(log, Partition::new(id, self.id_budget.clone()));
        }
    }

    fn stop(&mut self, logs: &mut Logs, log: LogId) {
        logs.drop_later(self.by_log.remove(&log));
    }

    fn restore(
        &mut self,
        logs: &mut Logs,
        log: LogId,
        index: u64,
        state: DecodedState,
    ) -> Result<(), Unreadable> {
        if let Some(partition) = self.by_log.get_mut(&log) {
            logs.drop_later(partition.restore(index, restore::unwrap(state)?));
        }
        Ok(())
    }

    fn snapshot(&self, logs: &Logs, log: LogId) -> Option<Deferred<Bytes>> {
        Some(self.by_log.get(&log)?.snapshot(logs.metadata.level()))
    }

    fn apply(
        &mut self,
        logs: &mut Logs,
        log: LogId,
        entry: &Entry,
        now: Now,
    ) -> Result<Result<(), Refusal>, Unreadable> {
        let Some(partition) = self.by_log.get_mut(&log) else { return Ok(Ok(())) };
        let leads = logs.leads(log);
        (partition.applied, partition.coming) = (entry.index, None);
        match Body::decode(&entry.data)? {
            Body::Empty | Body::Members(_) => {}
            Body::Records { appended_ms, flags, batch, trailer } => {
                let batch = guichet_records::Batch::new(batch)?;
                let (header, note) = (batch.header(), TransactionNote::decode(&trailer[..])?);
                let verdict = Some(DedupVerdict::decode(trailer)?).filter(|it| it.window_ms > 0);
                let ended = partition.apply_records(
                    entry.term,
                    header,
                    appended_ms,
                    verdict.clone(),
                    &note,
                );
                partition.wake_watchers(&mut logs.effects);
                if flags & HAS_OWN_HEADERS != 0 {
                    partition.ledgers.mark(batch.header().base_offset()..partition.end_offset);
                }
                if leads {
                    if header.is_transactional() {
                        self.queues.set_transactions(log, partition.transaction_offsets(), ended);
                    }
                    self.cache.add(log, StoredBatch::new(batch, appended_ms, flags, verdict), now);
                    self.queues.on_appended(log, flags & HAS_OWN_HEADERS != 0, now);
                }
            }
            Body::Command(command) => {
                match PartitionCommand::decode(command)?.kind.ok_or("an unknown command")? {
                    PartitionEntry::StartAt(offset) => {
                        partition.apply_start_at(offset);
                        partition.wake_watchers(&mut logs.effects);
                        self.sweeps.add(logs, log);
                        self.queues.mark_all(log);
                    }
                    PartitionEntry::SparseBelow(offset) => {
                        partition.apply_sparse_below(offset);
                        self.sweeps.add(logs, log);
                    }
                    PartitionEntry::LettersFound(found) => {
                        partition.letters.apply_found(&found)?;
                        let gone_below = partition.start_offset.max(partition.sparse_below);
                        partition.letters.forget_below(gone_below);
                    }
                    PartitionEntry::LettersResolved(resolved) => {
                        partition.letters.apply_resolved(&resolved)?;
                    }
                    PartitionEntry::Queue(command) => {
                        self.apply_to_queue(logs, log, entry.index, &command, now)?
                    }
                    PartitionEntry::CompressedQueue(frame) => {
                        let command = zstd::bulk::decompress(&frame, MAX_PEER_MESSAGE_BYTES)?;
                        self.apply_to_queue(logs, log, entry.index, &command, now)?;
                    }
                }
            }
        }
        Ok(Ok(()))
    }

    fn lead(&mut self, logs: &mut Logs, log: LogId, term: u64, now: Now) {
        if let Some(partition) = self.by_log.get_mut(&log) {
            partition.lead(term, now);
            self.queues(logs).reconcile_all(log, now);
        }
    }

    fn resign(&mut self, logs: &mut Logs, log: LogId) {
        self.queues(logs).remove_all(log);
        if let Some(partition) = self.by_log.get_mut(&log) {
            logs.drop_later(partition.appender.take());
            partition.wake_watchers(&mut logs.effects);
            logs.effects.push(Effect::Resigned(partition.id));
        }
    }

    /// A replica that was away would otherwise need room for its old records and their successors
    /// at once. It cannot lead without first applying all that the snapshot has.
    fn expect_snapshot(&mut self, logs: &mut Logs, log: LogId, state: Bytes, now: Now) {
        let Ok(state) = PartitionStart::decode(state) else { return };
        self.retention(logs).trim_below(log, state.start_offset, now);
        if let Some(partition) = self.by_log.get_mut(&log)
            && state.sparse_below > state.start_offset
        {
            partition.coming = Some((state.sparse_below, state.queues));
            self.sweeps.add(logs, log);
        }
    }

    fn has_held_records(&self, log: LogId) -> bool {
        self.queues.has_held_records(log)
    }

    fn call_off_handover(&mut self, log: LogId) {
        self.queues.mark_all(log);
    }

    fn step(&mut self, logs: &mut Logs, now: Now) -> bool {
        self.queues(logs).process_dirty(now)
    }

    fn next_due_at(&self) -> Option<u64> {
        self.queues.next_due_at()
    }

    fn fire_timers(&mut self, _: &mut Logs, now: Now) {
        self.queues.fire_timers(now);
        self.cache.evict(now);
    }
}
