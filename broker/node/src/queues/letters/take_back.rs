//! A queue's side of a redrive: it takes records back, and carries them until they are settled.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use guichet_cluster::Metadata;
use guichet_model::{FeatureLevel, Offset, Refusal, TopicPartition};
use guichet_queue::{Change, Command, KeyHash, Ledger, Letter, Redriven};
use guichet_records::{Batch, BatchBuilder, Compression, CopiedRecord, Opened};
use guichet_replication::shell::PeerChannel;
use guichet_shard::headers;
use guichet_shard::letters::format;
use guichet_shard::pieces::{self, Piece};
use guichet_shard::queues::{QueueId, QueueMut};
use guichet_shard::room::{self, Writer};
use guichet_shard::{PartitionEntry, Shard, check_command_size};
use tonic::{Request, Response, Status};

use super::super::Queues;
use super::super::routing::{QueueCall, on_queue, partition_of, shares_client, status};
use super::commit;
use crate::proto::{ReturningLetter, TakeBackRequest, TakenBack};

/// A queue stops short of a step's end once it has read this much for letters without a copy.
const STEP_ORIGINAL_BYTES: usize = 1 << 20;
/// A queue that carries this much takes no more until its workers have settled some.
const MAX_CARRIED_BYTES: usize = 16 << 20;
const MAX_CARRIED_RECORDS: usize = 50_000;
/// The same for all the queues of a partition, whose checkpoint must fit in one message to a peer.
const MAX_PARTITION_CARRIED_BYTES: usize = 96 << 20;
/// The same for all the queues of a broker.
const MAX_BROKER_CARRIED_BYTES: u64 = 32 << 20;

/// Whether the failure that a letter tells of has been dealt with.
pub(super) fn has_gone_back(
    ledger: &Ledger,
    source: TopicPartition,
    letter: &ReturningLetter,
) -> bool {
    (letter.was_redriven && !ledger.is_abandoned(letter.offset))
        || ledger.was_returned(source, letter.position, letter.offset)
        || letter.redrives < ledger.redrives(letter.offset).into()
}

impl QueueCall for TakeBackRequest {
    type Answer = TakenBack;

    fn partition(&self, _: &Metadata) -> Result<TopicPartition, Status> {
        partition_of(self.partition.as_ref())
    }

    async fn here(
        mut self,
        queues: &Queues,
        partition: TopicPartition,
    ) -> Result<TakenBack, Status> {
        let source = partition_of(self.dead_letters.as_ref())?;
        let (id, (before, log_end, mut too_early)) =
            on_queue(queues, &self.group, partition, |QueueMut { ledger, log, .. }, _| {
                self.letters.retain(|it| !has_gone_back(ledger, source, it));
                let too_early = self.letters.iter().filter(|it| ledger.is_archiving(it.offset));
                let too_early = too_early.map(|it| ReturningLetter { batch: None, ..*it });
                (ledger.totals().redriven, log.end, Vec::from_iter(too_early))
            })
            .await?;
        if self.letters.is_empty() {
            return Ok(TakenBack::default());
        }
        check_room(queues, &id, partition)?;

        let level = queues.cluster.metadata().level();
        let (mut found, mut read_bytes, mut stopped_at) = (Vec::new(), 0, None);
        let mut left = BTreeSet::new();
        for mut letter in self.letters {
            // An older broker would not hear of the stop, and skip the rest.
            if read_bytes >= STEP_ORIGINAL_BYTES && level >= FeatureLevel::V2 {
                stopped_at = Some(letter.position);
                break;
            }
            left.insert(letter.position);
            if !(0..log_end).contains(&letter.offset) {
                continue;
            }
            if letter.batch.is_none() {
                let original = original(queues, &id, letter.offset, level).await?;
                read_bytes += original.as_ref().map_or(0, |it| it.bytes().len());
                letter.batch = original.map(Batch::into_bytes);
            }
            found.push(letter);
        }
        let covers = self.start..stopped_at.unwrap_or(self.end).min(self.end);
        let unix_ms = queues.process.now().unix_ms;
        let prepare = move || {
            let letters = found.into_iter().filter_map(|it| carried(it, level, unix_ms));
            let letters: Vec<_> = letters.collect();
            letters.iter().for_each(|it| _ = left.remove(&it.position));
            let change = Change::Redrive { source, covers, letters };
            (entry(&Command { group: self.group, change }, level), left)
        };
        let (entry, mut left) = queues.process.opening(prepare).await;
        let entry = entry.map_err(status)?;
        check_room(queues, &id, partition)?;
        commit(queues, id.log, entry).await?;
        let after = queues.shards.partition(id.log).with(|shard, now| {
            let QueueMut { ledger, .. } = shard.queues().get(&id, now)?;
            too_early.retain(|it| !has_gone_back(ledger, source, it));
            Some(ledger.totals().redriven)
        });
        let redriven = after.unwrap_or(before).saturating_sub(before);
        let unrecoverable = left.len() as u64;
        let reached = |position: &Offset| stopped_at.is_none_or(|it| *position < it);
        left.extend(too_early.iter().map(|it| it.position).filter(reached));
        let left_positions = left.into_iter().collect();
        Ok(TakenBack { redriven, unrecoverable, stopped_at, left_positions })
    }

    async fn there(
        peer: PeerChannel,
        request: Request<Self>,
    ) -> Result<Response<TakenBack>, Status> {
        shares_client(peer).take_back(request).await
    }
}

fn carried(letter: ReturningLetter, level: FeatureLevel, redriven_ms: i64) -> Option<Letter> {
    let ReturningLetter { position, offset, batch, redrives, .. } = letter;
    let batch = Batch::new(batch?).ok()?;
    let opened = batch.open().ok()?;
    let job = opened.records().next()?.ok()?;
    // Its delay and its time to live are over, but it keeps its priority and its tenant.
    let (key, lane) = (job.key.map(KeyHash::of), headers::read(&job, 0, level).lane);
    let redrives = u16::try_from(redrives).ok().filter(|_| level >= FeatureLevel::V2);
    let record = Redriven { batch: batch.into_bytes(), key, lane, redriven_ms };
    Some(Letter { position, offset, redrives, record })
}

fn entry(command: &Command, level: FeatureLevel) -> Result<PartitionEntry, Refusal> {
    let plain = command.encode();
    check_command_size(plain.len())?;
    let frame = (level >= FeatureLevel::V2).then(|| zstd::bulk::compress(&plain, 0).ok()).flatten();
    Ok(match frame.filter(|frame| frame.len() < plain.len()) {
        Some(frame) => PartitionEntry::CompressedQueue(frame.into()),
        None => PartitionEntry::Queue(plain),
    })
}

fn carried_bytes(ledger: &Ledger) -> usize {
    ledger.redriven().values().map(|record| record.batch.len()).sum()
}

/// The command waits, and says why, for as long as this refuses.
fn check_room(queues: &Queues, id: &QueueId, partition: TopicPartition) -> Result<(), Status> {
    let shards = &queues.shards;
    let (room, margin_bytes) = shards.partition(id.log).look(|Shard { logs, .. }| {
        (room::check_room(logs, id.log, partition, Writer::Redrive), logs.space.margin_bytes())
    });
    room.map_err(|refusal| Status::failed_precondition(refusal.message))?;

    let (mut of_broker, mut of_partition, mut group_carries, mut is_full) = (0, 0, false, false);
    for (shard, logs) in shards.slices(shards.partition_logs(), |log| *log) {
        shard.look(|shard| {
            for (log, partition) in
                logs.iter().filter_map(|&it| Some((it, shard.partition(it).ok()?)))
            {
                for (group, ledger) in partition.ledgers.iter() {
                    let (bytes, records) = (carried_bytes(ledger), ledger.redriven().len());
                    of_broker += bytes as u64;
                    of_partition += if log == id.log { bytes } else { 0 };
                    group_carries |= *group == id.group && records > 0;
                    is_full |= (log, group) == (id.log, &id.group)
                        && (bytes >= MAX_CARRIED_BYTES || records >= MAX_CARRIED_RECORDS);
                }
            }
        });
    }
    if of_partition >= MAX_PARTITION_CARRIED_BYTES {
        let why = "the partition holds all the redriven records that it can; the workers of its groups must settle some first";
        return Err(Status::failed_precondition(why));
    }
    // Checkpoints hold what is carried, twice while one replaces another. A group that carries
    // nothing may take a step all the same, so that it does not wait for the workers of another.
    let most = MAX_BROKER_CARRIED_BYTES.min(margin_bytes / 4);
    if is_full || (group_carries && of_broker >= most) {
        let why =
            "the group holds all the redriven records that it can; workers must settle some first";
        return Err(Status::failed_precondition(why));
    }
    Ok(())
}

/// For a letter that has no copy of its record.
async fn original(
    queues: &Queues,
    id: &QueueId,
    offset: Offset,
    level: FeatureLevel,
) -> Result<Option<Batch>, Status> {
    let wanted = vec![Piece::in_log(offset..offset + 1)];
    let pieces = queues.reader.gather(id.log, wanted, 1).await.map_err(status)?;
    let find = move || {
        pieces::each_record(&pieces, |from, record| {
            let record = format::of(record, &[], record.timestamp);
            ControlFlow::Break(alone(offset, record, from, level))
        })
    };
    Ok(queues.process.opening(find).await.break_value())
}

/// A batch of just this record, as the ledger carries it and a worker gets it.
pub(super) fn alone(
    offset: Offset,
    record: CopiedRecord<'_>,
    from: &Opened,
    level: FeatureLevel,
) -> Batch {
    // Records that are alike compress far better together, which the log does from level 2 on.
    let plain_up_to = if level >= FeatureLevel::V2 { 256 << 10 } else { 1 << 10 };
    let compression = match from.header().compression() {
        _ if record.content_bytes() <= plain_up_to => Compression::None,
        Ok(Compression::None) | Err(_) => Compression::Gzip,
        Ok(codec) => codec,
    };
    BatchBuilder::new().base_offset(offset).compression(compression).finish_with(record)
}
