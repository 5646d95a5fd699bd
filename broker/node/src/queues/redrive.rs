//! Takes dead letters back to the queues that gave them up.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use guichet_admin::proto::{RedriveProgress, RedriveRequest};
use guichet_cluster::Metadata;
use guichet_model::{FeatureLevel, Offset, Refusal, TopicPartition};
use guichet_queue::{Change, Command, KeyHash, Ledger, Letter, Redriven};
use guichet_records::{Batch, BatchBuilder, Compression, CopiedRecord, Opened};
use guichet_replication::shell::PeerChannel;
use guichet_shard::headers;
use guichet_shard::letters::format::{self, DeadLetter, Origin};
use guichet_shard::pieces::{self, Piece};
use guichet_shard::queues::{QueueId, QueueMut};
use guichet_shard::room::{self, Writer};
use guichet_shard::{PartitionEntry, Shard, check_command_size, not_leader};
use tonic::{Request, Response, Status};

use super::Queues;
use super::routing::at_leader;
use super::routing::on_queue;
use super::routing::{
    QueueCall, log_of, named_partition, partition_of, queues_client, share_group, shares_client,
    status,
};
use crate::proto::{ReturningLetter, TakeBackRequest, TakenBack};

/// How much of a dead-letter partition one call reads: as stored, decompressed, and in records.
const STEP_BYTES: usize = 512 << 10;
const STEP_PLAIN_BYTES: usize = 1 << 20;
const STEP_RECORDS: Offset = 1_000;
/// Such a letter is small whatever its record weighs, so bytes do not bound a step of them.
const STEP_LETTERS_WITHOUT_COPY: usize = 8;
/// Their queue stops short of the step's end once it has read this much of their records.
const STEP_ORIGINAL_BYTES: usize = 1 << 20;
/// A queue that carries this much takes no more until its workers have settled some.
const MAX_CARRIED_BYTES: usize = 16 << 20;
const MAX_CARRIED_RECORDS: usize = 50_000;
/// The same for all the queues of a partition, whose checkpoint must fit in one message to a peer.
const MAX_PARTITION_CARRIED_BYTES: usize = 96 << 20;
/// The same for all the queues of a broker.
const MAX_BROKER_CARRIED_BYTES: u64 = 32 << 20;

impl QueueCall for RedriveRequest {
    type Answer = RedriveProgress;

    fn partition(&self, metadata: &Metadata) -> Result<TopicPartition, Status> {
        let name = share_group(metadata, &self.group_id)?.settings.dead_letter_topic.as_ref();
        let name =
            name.ok_or_else(|| Status::invalid_argument("the group keeps no dead letters"))?;
        named_partition(metadata, name, self.partition)
    }

    async fn here(
        self,
        queues: &Queues,
        partition: TopicPartition,
    ) -> Result<RedriveProgress, Status> {
        let bounds = queues.partitions.confirmed_bounds(partition).await.map_err(status)?;
        let end_offset = self.end_offset.unwrap_or(Offset::MAX).min(bounds.end_offset).max(0);
        let start = self.from_offset.max(bounds.start_offset).min(end_offset);
        let log = log_of(queues, partition)?;
        let wanted = vec![Piece::in_log(start..end_offset.min(start + STEP_RECORDS))];
        let pieces = queues.reader.gather(log, wanted, STEP_BYTES).await.map_err(status)?;
        let (metadata, group) = (queues.cluster.metadata(), self.group_id.clone());
        let read = move || Step::read(&pieces, start, &group, &metadata);
        let Step { end, by_origin, foreign, unrecoverable } = queues.process.opening(read).await;

        let mut progress = RedriveProgress {
            next_offset: end,
            end_offset,
            foreign,
            unrecoverable,
            ..Default::default()
        };
        for (origin, letters) in by_origin {
            let positions: Vec<_> = letters.iter().map(|it| it.position).collect();
            let group = self.group_id.clone();
            let (partition, dead_letters) = (Some(origin.into()), Some(partition.into()));
            let request = TakeBackRequest { group, partition, dead_letters, start, end, letters };
            let TakenBack { redriven, unrecoverable, stopped_at } =
                at_leader(queues, request).await?;
            let reached = stopped_at.unwrap_or(end);
            let count = positions.partition_point(|&it| it < reached) as u64;
            progress.next_offset = progress.next_offset.min(reached);
            progress.redriven += redriven;
            progress.unrecoverable += unrecoverable;
            progress.already_back += count.saturating_sub(redriven + unrecoverable);
        }
        Ok(progress)
    }

    async fn there(
        peer: PeerChannel,
        request: Request<Self>,
    ) -> Result<Response<RedriveProgress>, Status> {
        queues_client(peer).redrive(request).await
    }
}

/// The letters of one call.
#[derive(Default)]
struct Step {
    end: Offset,
    by_origin: BTreeMap<TopicPartition, Vec<ReturningLetter>>,
    foreign: u64,
    unrecoverable: u64,
}

impl Step {
    fn read(pieces: &[Piece], start: Offset, group: &str, metadata: &Metadata) -> Self {
        let (mut step, mut plain_bytes, mut without_copy) = (Self::default(), 0, 0);
        let mut may_stop_short = None;
        let stopped = pieces::each_record(pieces, |from, record| {
            let position = record.offset;
            let letter = format::read(record).filter(|letter| letter.origin.group == group);
            // Nothing else may follow the letters that a queue can leave, or it would count twice.
            let reads_log_of = (letter.as_ref().filter(|it| it.original.is_none()))
                .and_then(|it| still_read(metadata, &it.origin));
            if may_stop_short.is_some() && may_stop_short != reads_log_of {
                return ControlFlow::Break(position);
            }
            may_stop_short = reads_log_of;
            match letter {
                None => step.foreign += 1,
                Some(DeadLetter { origin, offset, redrives, original, .. }) => {
                    if let Some(origin) = still_read(metadata, &origin) {
                        without_copy += usize::from(original.is_none());
                        let batch = original.map(|it| alone(offset, it, from, metadata.level()));
                        let (batch, redrives) = (batch.map(Batch::into_bytes), redrives.into());
                        let letter = ReturningLetter { position, offset, batch, redrives };
                        step.by_origin.entry(origin).or_default().push(letter);
                    } else {
                        step.unrecoverable += 1;
                    }
                }
            }
            plain_bytes += record.encoded_bytes();
            match plain_bytes < STEP_PLAIN_BYTES && without_copy < STEP_LETTERS_WITHOUT_COPY {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(position + 1),
            }
        });
        let end = stopped.break_value().or(pieces.last().map(|piece| piece.offsets.end));
        Self { end: end.unwrap_or(start), ..step }
    }
}

/// A batch of just this record, as the ledger carries it and a worker gets it.
fn alone(offset: Offset, record: CopiedRecord<'_>, from: &Opened, level: FeatureLevel) -> Batch {
    // Records that are alike compress far better together, which the log does from level 2 on.
    let plain_up_to = if level >= FeatureLevel::V2 { 256 << 10 } else { 1 << 10 };
    let compression = match from.header().compression() {
        _ if record.content_bytes() <= plain_up_to => Compression::None,
        Ok(Compression::None) | Err(_) => Compression::Gzip,
        Ok(codec) => codec,
    };
    BatchBuilder::new().base_offset(offset).compression(compression).finish_with(record)
}

/// The letter's partition, unless the topic was deleted or the group has stopped tracking it.
fn still_read(metadata: &Metadata, origin: &Origin) -> Option<TopicPartition> {
    let topic = metadata.topic(&origin.topic)?;
    let same = origin.topic_id.as_ref().is_none_or(|id| *id == topic.id.to_string());
    let tracked = metadata.group(&origin.group)?.tracked.contains_key(&topic.id);
    topic.partition(origin.partition).filter(|_| same && tracked)?;
    Some(TopicPartition { topic: topic.id, partition: origin.partition })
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
        let (id, (before, log_end)) =
            on_queue(queues, &self.group, partition, |QueueMut { ledger, log, .. }, _| {
                self.letters.retain(|it| {
                    !ledger.was_returned(source, it.position, it.offset)
                        && it.redrives >= ledger.redrives(it.offset).into()
                });
                (ledger.totals().redriven, log.end)
            })
            .await?;
        if self.letters.is_empty() {
            return Ok(TakenBack::default());
        }
        check_room(queues, &id, partition)?;

        let level = queues.cluster.metadata().level();
        let (mut found, mut count, mut read_bytes, mut stopped_at) = (Vec::new(), 0, 0, None);
        for mut letter in self.letters {
            // An older broker would not hear of the stop, and skip the rest.
            if read_bytes >= STEP_ORIGINAL_BYTES && level >= FeatureLevel::V2 {
                stopped_at = Some(letter.position);
                break;
            }
            count += 1;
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
        let covers = self.start..stopped_at.unwrap_or(self.end);
        let unix_ms = queues.process.now().unix_ms;
        let prepare = move || {
            let letters = found.into_iter().filter_map(|it| carried(it, level, unix_ms));
            let letters: Vec<_> = letters.collect();
            let unrecoverable = (count - letters.len()) as u64;
            let change = Change::Redrive { source, covers, letters };
            (entry(&Command { group: self.group, change }, level), unrecoverable)
        };
        let (entry, unrecoverable) = queues.process.opening(prepare).await;
        let entry = entry.map_err(status)?;
        check_room(queues, &id, partition)?;
        let shard = queues.shards.partition(id.log);
        let proposed = shard.with(|Shard { logs, .. }, _| {
            logs.propose_to_partition(id.log, entry).map(|index| logs.when_applied(id.log, index))
        });
        let applied = proposed.map_err(status)?;
        applied.await.unwrap_or_else(|_| Err(not_leader())).map_err(status)?;
        let after =
            shard.with(|it, now| it.queues().get(&id, now).map(|it| it.ledger.totals().redriven));
        let redriven = after.unwrap_or(before).saturating_sub(before);
        Ok(TakenBack { redriven, unrecoverable, stopped_at })
    }

    async fn there(
        peer: PeerChannel,
        request: Request<Self>,
    ) -> Result<Response<TakenBack>, Status> {
        shares_client(peer).take_back(request).await
    }
}

fn carried(letter: ReturningLetter, level: FeatureLevel, redriven_ms: i64) -> Option<Letter> {
    let ReturningLetter { position, offset, batch, redrives } = letter;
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
