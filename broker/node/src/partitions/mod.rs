//! Writing to and reading from the partitions that this broker leads.

mod committed;
mod in_sync;
mod reader;

use std::ops::Range;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use guichet_cluster::settings::{CompressionType, IsolationLevel, TimestampType};
use guichet_cluster::{Command, TopicSettings};
use guichet_log::{LogReader, TimedOffset};
use guichet_model::{Enrolment, ErrorCode, LogId, Offset, Refusal, TopicPartition};
use guichet_records::{
    Batch, Compression, MAX_DECOMPRESSED_BYTES, Rules, Validated, stamp_log_append_time,
};
use guichet_shard::partitions::{
    Appended, BatchCache, Bounds, Partition, PreparedBatch, Produced, Producers, StoredBatch,
};
use guichet_shard::room::Writer;
use guichet_shard::{PartitionEntry, Shard, not_leader};
use tokio::sync::{Mutex, Notify};

use crate::shards::ShardRef;
use crate::{Cluster, Process, Quotas, Shards};
pub use committed::AbortedTransaction;
use in_sync::MinInSync;
pub(crate) use reader::Reader;

const PRODUCER_IDS_PER_BLOCK: i64 = 1 << 16;

/// Which replicas must have a write before it is confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Majority,
    /// Also as many as the topic's `min.insync.replicas`.
    MinInSync,
}

pub struct Fetched {
    /// Whole committed batches, from the one that holds the offset or else the next.
    pub batches: Vec<Bytes>,
    pub bounds: Bounds,
    /// They are old enough to have left the cache.
    pub is_from_disk: bool,
    /// Those among the batches, for a reader of committed records.
    pub aborted: Vec<AbortedTransaction>,
}

impl Fetched {
    pub fn cached(batches: Vec<Bytes>, bounds: Bounds) -> Self {
        Self { batches, bounds, is_from_disk: false, aborted: Vec::new() }
    }
}

/// What a reader asks of one partition.
#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub offset: Offset,
    /// The first batch may be larger.
    pub max_bytes: usize,
    pub isolation: IsolationLevel,
}

pub struct Partitions {
    process: Arc<Process>,
    shards: Arc<Shards>,
    cluster: Arc<Cluster>,
    reader: Arc<Reader>,
    pub(crate) quotas: Arc<Quotas>,
    producer_ids: Mutex<Range<i64>>,
}

impl Partitions {
    pub(crate) fn new(reader: &Arc<Reader>, cluster: &Arc<Cluster>, quotas: &Arc<Quotas>) -> Self {
        Self {
            process: Arc::clone(&reader.process),
            shards: Arc::clone(&reader.shards),
            cluster: Arc::clone(cluster),
            reader: Arc::clone(reader),
            quotas: Arc::clone(quotas),
            producer_ids: Mutex::default(),
        }
    }

    /// What a client's batch must meet now.
    pub fn produce_rules(&self, settings: &TopicSettings) -> Rules {
        let now_ms = self.process.now().unix_ms;
        let timestamps = match settings.timestamp_type {
            TimestampType::LogAppendTime => i64::MIN..=i64::MAX,
            TimestampType::CreateTime => {
                now_ms.saturating_sub(settings.timestamp_before_max_ms)
                    ..=now_ms.saturating_add(settings.timestamp_after_max_ms)
            }
        };
        let compression = match settings.compression_type {
            CompressionType::Producer => None,
            CompressionType::Uncompressed => Some(Compression::None),
            CompressionType::Gzip => Some(Compression::Gzip),
            CompressionType::Snappy => Some(Compression::Snappy),
            CompressionType::Lz4 => Some(Compression::Lz4),
            CompressionType::Zstd => Some(Compression::Zstd),
        };
        Rules {
            max_bytes: settings.max_message_bytes,
            max_decompressed_bytes: MAX_DECOMPRESSED_BYTES,
            max_decompressed_record_bytes: settings.max_decompressed_record_bytes,
            compression,
            key_required: settings.cleanup_policy.compact,
            timestamps,
        }
    }

    /// Proposes the batch before it returns, so batches are stored in the order of the calls. The
    /// future ends once a majority has synced it, and may be dropped.
    pub fn produce(
        &self,
        id: TopicPartition,
        validated: Validated,
    ) -> impl Future<Output = Result<Appended, Refusal>> + Send + use<> {
        self.produce_acked(Acks::Majority, id, validated)
    }

    pub fn produce_acked(
        &self,
        acks: Acks,
        id: TopicPartition,
        validated: Validated,
    ) -> impl Future<Output = Result<Appended, Refusal>> + Send + use<> {
        self.produce_enrolled(acks, id, validated, None)
    }

    /// `enrolment` is from [`Transactions::enrol_partitions`](crate::Transactions::enrol_partitions).
    pub fn produce_enrolled(
        &self,
        acks: Acks,
        id: TopicPartition,
        validated: Validated,
        enrolment: Option<Result<Enrolment, Refusal>>,
    ) -> impl Future<Output = Result<Appended, Refusal>> + Send + use<> {
        self.append(Writer::Client, acks, id, validated, enrolment)
    }

    pub(crate) fn produce_as(
        &self,
        writer: Writer,
        id: TopicPartition,
        validated: Validated,
    ) -> impl Future<Output = Result<Appended, Refusal>> + Send + use<> {
        self.append(writer, Acks::Majority, id, validated, None)
    }

    fn append(
        &self,
        writer: Writer,
        acks: Acks,
        id: TopicPartition,
        mut validated: Validated,
        enrolment: Option<Result<Enrolment, Refusal>>,
    ) -> impl Future<Output = Result<Appended, Refusal>> + Send + use<> {
        let metadata = self.cluster.metadata();
        let topic = metadata.topic_by_id(id.topic);
        if topic.is_some_and(|it| it.settings.timestamp_type == TimestampType::LogAppendTime) {
            let mut stamped = BytesMut::from(validated.batch.into_bytes());
            stamp_log_append_time(&mut stamped, self.process.now().unix_ms);
            validated.batch = Batch::new(stamped.freeze()).expect("stamping keeps a batch whole");
        }
        let min_in_sync = (topic.filter(|_| acks == Acks::MinInSync))
            .and_then(|topic| MinInSync::of(&self.shards, topic, id));
        let growth = (validated.grown_bytes > 0)
            .then(|| self.process.budgets.try_growth(validated.grown_bytes));
        let obstacle = match growth {
            Some(None) => {
                let cause =
                    "too many batches that grew in their topic's codec await their replicas";
                Some(ErrorCode::NotEnoughReplicas.because(cause))
            }
            _ => min_in_sync.as_ref().and_then(MinInSync::obstacle),
        };
        let tenant = topic.and_then(|it| metadata.tenants().owning(&it.name));
        let obstacle =
            tenant.and_then(|it| self.quotas.check_storage(it, writer).err()).or(obstacle);
        let bytes = validated.batch.bytes().len();
        let prepared = PreparedBatch::new(validated, writer);
        let prepared = match enrolment.transpose() {
            Ok(enrolment) => Ok(prepared.enrolled(enrolment).hindered_by(obstacle)),
            Err(refusal) if is_retriable(&refusal) => Ok(prepared.hindered_by(Some(refusal))),
            Err(refusal) => Err(refusal),
        };
        let mut confirmed = None;
        let proposed = self.shard_of(id).with(|Shard { machines, logs, .. }, now| {
            let proposed = prepared.and_then(|it| machines.produce(logs, id, it, now));
            if proposed.as_ref().is_err_and(rests_on_producer_state) {
                confirmed = Some(logs.when_confirmed(logs.partition_log(id)?));
            }
            proposed
        });
        if let (Some(tenant), Ok(_)) = (tenant, &proposed) {
            self.quotas.note_written(&metadata, tenant, bytes);
        }
        let growth = growth.filter(|_| proposed.is_ok());
        async move {
            if let Some(confirmed) = confirmed {
                confirmed.await.map_err(|_| not_leader())?;
            }
            let (appended, applied) = proposed?;
            if let Some(applied) = applied {
                applied.await.map_err(|_| not_leader())??;
            }
            drop(growth);
            if let Some(min_in_sync) = min_in_sync {
                Box::pin(min_in_sync.until_copied()).await?;
            }
            Ok(appended)
        }
    }

    /// What this broker believes, which a leader that is deposed and unaware gets wrong.
    pub fn bounds(&self, id: TopicPartition) -> Result<Bounds, Refusal> {
        self.of_led(id, Partition::bounds)?.ok_or_else(not_leader)
    }

    /// Bounds that are no older than this call.
    pub async fn confirmed_bounds(&self, id: TopicPartition) -> Result<Bounds, Refusal> {
        let confirmed = self.shard_of(id).with(|Shard { logs, .. }, _| {
            logs.partition_log(id).map(|log| logs.when_confirmed(log))
        })?;
        confirmed.await.map_err(|_| not_leader())?;
        self.bounds(id)
    }

    /// The leader epoch in which the record at `offset` was written.
    pub fn epoch_at(&self, id: TopicPartition, offset: Offset) -> Result<Option<i32>, Refusal> {
        self.of_led(id, |partition| partition.epoch_at(offset))
    }

    /// The newest epoch up to `epoch` and the offset where it ended; `None` for one not yet begun.
    pub fn end_of_epoch(
        &self,
        id: TopicPartition,
        epoch: i32,
    ) -> Result<Option<(i32, Offset)>, Refusal> {
        self.of_led(id, |partition| partition.end_of_epoch(epoch))
    }

    /// Reads without waiting for records: at least one batch if there is any, and no further one
    /// that would pass `max_bytes`. `changed` is notified once, at the partition's next change.
    pub async fn read(
        &self,
        id: TopicPartition,
        offset: Offset,
        max_bytes: usize,
        changed: Option<&Arc<Notify>>,
    ) -> Result<Fetched, Refusal> {
        let read = Read { offset, max_bytes, isolation: IsolationLevel::ReadUncommitted };
        let fetched = self.read_unless_over(usize::MAX, id, read, changed).await?;
        Ok(fetched.expect("no batch is that large"))
    }

    /// As [`Self::read`], but `None` if the first batch would take more memory than `most_bytes`.
    pub async fn read_unless_over(
        &self,
        most_bytes: usize,
        id: TopicPartition,
        Read { offset, max_bytes, isolation }: Read,
        changed: Option<&Arc<Notify>>,
    ) -> Result<Option<Fetched>, Refusal> {
        let (log, through_index, aborted, mut fetched) = self.shard_of(id).with(|shard, _| {
            let (log, partition) = shard.led_partition(id)?;
            if let Some(changed) = changed {
                partition.watch(changed);
            }
            let (bounds, applied) = (partition.bounds().ok_or_else(not_leader)?, partition.applied);
            let aborted = (isolation == IsolationLevel::ReadCommitted)
                .then(|| partition.transaction_offsets().aborted.clone());
            let batches = cached_batches(&shard.machines.cache, log, offset, max_bytes);
            Ok::<_, Refusal>((log, applied, aborted, Fetched::cached(batches, bounds)))
        })?;
        if !(fetched.bounds.start_offset..=fetched.bounds.end_offset).contains(&offset) {
            // A consumer answers this by skipping or repeating records, so it must be true.
            let Bounds { start_offset, end_offset, .. } = self.confirmed_bounds(id).await?;
            if !(start_offset..=end_offset).contains(&offset) {
                let cause = format!("offset {offset} is not within {start_offset}..{end_offset}");
                return Err(ErrorCode::OffsetOutOfRange.because(cause));
            }
        } else if fetched.batches.is_empty() && offset < fetched.bounds.readable_end(isolation) {
            let read = move |log: &LogReader| {
                let fits = log.read_bytes_at(offset, through_index)? <= most_bytes as u64;
                fits.then(|| log.next_records(offset, through_index, max_bytes)).transpose()
            };
            let Some(entries) = self.reader.read_log(log, read).await? else { return Ok(None) };
            let stored = entries.iter().filter_map(StoredBatch::of);
            fetched.is_from_disk = true;
            fetched.batches = stored.map(|it| it.batch.into_bytes()).collect();
        }
        if let Some(aborted) = aborted {
            let stable_offset = fetched.bounds.stable_offset;
            fetched.aborted =
                committed::keep_committed(&mut fetched.batches, stable_offset, &aborted);
        }
        Ok(fetched.batches.first().is_none_or(|it| it.len() <= most_bytes).then_some(fetched))
    }

    /// Whether this broker leads the partition, and has had nothing of the producer there.
    pub fn is_new_producer(&self, id: TopicPartition, producer: i64) -> bool {
        self.of_led(id, |partition| partition.knows(producer)) == Ok(Some(false))
    }

    /// The producers that the partition remembers, no older than this call.
    pub async fn producers(&self, id: TopicPartition) -> Result<Arc<Producers>, Refusal> {
        self.confirmed_bounds(id).await?;
        self.of_led(id, Partition::producers)
    }

    /// Deletes the records below `offset`, or all that are committed, settled or not. Returns the
    /// partition's start once a majority has it; the disk comes back a moment later.
    pub async fn delete_records(
        &self,
        id: TopicPartition,
        offset: Option<Offset>,
    ) -> Result<Offset, Refusal> {
        let bounds = self.confirmed_bounds(id).await?;
        let metadata = self.cluster.metadata();
        let policy = metadata.topic_by_id(id.topic).map(|topic| topic.settings.cleanup_policy);
        if policy.is_some_and(|policy| policy.compact && !policy.delete) {
            let cause = "records cannot be deleted from a topic that is only compacted";
            return Err(ErrorCode::PolicyViolation.because(cause));
        }
        let end = bounds.end_offset;
        let offset = offset.unwrap_or(end);
        if !(0..=end).contains(&offset) {
            let cause = format!("offset {offset} is not within 0..{end}");
            return Err(ErrorCode::OffsetOutOfRange.because(cause));
        }
        if offset > bounds.start_offset {
            let applied = self.shard_of(id).with(|Shard { logs, .. }, _| {
                let log = logs.partition_log(id)?;
                let index = logs.propose_to_partition(log, PartitionEntry::StartAt(offset))?;
                Ok::<_, Refusal>(logs.when_applied(log, index))
            })?;
            applied.await.map_err(|_| not_leader())??;
        }
        Ok(offset.max(bounds.start_offset))
    }

    /// Gives an offset and its timestamp, as does the next.
    pub async fn first_record_at_or_after(
        &self,
        id: TopicPartition,
        timestamp: i64,
    ) -> Result<Option<(Offset, i64)>, Refusal> {
        self.find(id, move |log, start, applied| log.find_by_timestamp(timestamp, start, applied))
            .await
    }

    pub async fn record_with_highest_timestamp(
        &self,
        id: TopicPartition,
    ) -> Result<Option<(Offset, i64)>, Refusal> {
        self.find(id, LogReader::find_max_timestamp).await
    }

    async fn find<F>(&self, id: TopicPartition, find: F) -> Result<Option<(Offset, i64)>, Refusal>
    where
        F: FnOnce(&LogReader, Offset, u64) -> guichet_log::Result<Option<TimedOffset>>,
        F: Send + 'static,
    {
        let (log, start, applied) = self.shard_of(id).with(|shard, _| {
            shard.led_partition(id).map(|(log, it)| (log, it.start_offset, it.applied))
        })?;
        let permit = self.process.budgets.opener().await;
        let found =
            self.reader.read_log(log, move |it| (find(it, start, applied), drop(permit)).0).await?;
        Ok(found.map(|found| (found.offset, found.timestamp)))
    }

    /// An id that no other producer of this cluster has had.
    pub async fn new_producer_id(&self) -> Result<i64, Refusal> {
        let mut block = self.producer_ids.lock().await;
        if block.is_empty() {
            let index = self.cluster.propose_metadata(Command::reserve_producer_ids()).await?;
            // Metadata that went back to an older copy uses its indexes again, but in other terms.
            let term =
                self.shards.metadata().look(|it| it.logs.replicas.applied_term(LogId::METADATA));
            let first = ((term % (1 << 15)) << 32 | index) as i64 * PRODUCER_IDS_PER_BLOCK;
            *block = first..first + PRODUCER_IDS_PER_BLOCK;
        }
        Ok(block.next().expect("the block is not empty"))
    }

    /// What a local replica takes on disk.
    pub fn log_bytes(&self, log: LogId) -> Option<u64> {
        Some(self.shards.shell.disks.reader(log)?.1.size_bytes())
    }

    /// What clients have appended through this broker.
    pub fn produced(&self) -> Produced {
        let each = self.shards.of_partitions().map(|it| it.look(|shard| shard.machines.produced));
        each.fold(Produced::default(), |sum, it| Produced {
            records: sum.records + it.records,
            bytes: sum.bytes + it.bytes,
        })
    }

    /// Any shard will do for a partition that does not exist, since each refuses it.
    pub(crate) fn shard_of(&self, id: TopicPartition) -> ShardRef<'_, guichet_shard::Partitions> {
        self.shards.partition(self.cluster.metadata().partition_log(id).unwrap_or(LogId::METADATA))
    }

    pub(crate) fn of_led<T>(
        &self,
        id: TopicPartition,
        read: impl FnOnce(&Partition) -> T,
    ) -> Result<T, Refusal> {
        self.shard_of(id)
            .with(|shard, _| shard.led_partition(id).map(|(_, partition)| read(partition)))
    }
}

/// The producer will send the batch again, so its next must not get ahead of it.
fn is_retriable(refusal: &Refusal) -> bool {
    matches!(refusal.code, ErrorCode::NotEnoughReplicas | ErrorCode::NotLeaderOrFollower)
}

/// A leader that is deposed and unaware has missed the producer's latest batches and markers. The
/// producer would answer such a refusal by aborting, or by writing again what is stored.
fn rests_on_producer_state(refusal: &Refusal) -> bool {
    use ErrorCode::*;
    matches!(
        refusal.code,
        OutOfOrderSequenceNumber | InvalidProducerEpoch | InvalidTxnState | TransactionAbortable
    )
}

fn cached_batches(cache: &BatchCache, log: LogId, offset: Offset, max_bytes: usize) -> Vec<Bytes> {
    let (mut batches, mut bytes) = (Vec::new(), 0);
    for stored in cache.batches_from(log, offset) {
        bytes += stored.batch.bytes().len();
        if bytes > max_bytes && !batches.is_empty() {
            break;
        }
        batches.push(stored.batch.bytes().clone());
    }
    batches
}
