//! Takes dead letters back to the queues that gave them up.

use std::collections::BTreeMap;

use guichet_admin::proto::{RedriveProgress, RedriveRequest};
use guichet_cluster::Metadata;
use guichet_model::{LogId, Offset, TopicPartition};
use guichet_queue::{Change, KeyHash, Ledger, Letter, Offsets, Redriven};
use guichet_records::Batch;
use guichet_replication::shell::PeerChannel;
use tonic::{Request, Response, Status};

use super::letter::{self, DeadLetter};
use super::routing::{AtLeader, partition_of, queues_client, share_group, shares_client, status};
use super::stored::{self, Piece};
use crate::Broker;
use crate::proto::{ReturningLetter, TakeBackRequest, TakenBack};

/// How much of a dead-letter partition one call reads.
const STEP_BYTES: usize = 512 << 10;
const STEP_RECORDS: Offset = 1_000;
/// Such a letter is small whatever its record weighs, so bytes do not bound a step of them.
const STEP_LETTERS_WITHOUT_COPY: usize = 8;
/// A queue that carries this much takes no more until its workers have settled some.
const MAX_CARRIED_BYTES: usize = 16 << 20;
const MAX_CARRIED_RECORDS: usize = 50_000;

impl AtLeader for RedriveRequest {
    type Answer = RedriveProgress;

    fn partition(&self, metadata: &Metadata) -> Result<TopicPartition, Status> {
        let name = share_group(metadata, &self.group_id)?.settings.dead_letter_topic.as_ref();
        let name =
            name.ok_or_else(|| Status::invalid_argument("the group keeps no dead letters"))?;
        super::routing::named_partition(metadata, name, self.partition)
    }

    async fn here(
        self,
        broker: &Broker,
        partition: TopicPartition,
    ) -> Result<RedriveProgress, Status> {
        let bounds = broker.confirmed_bounds(partition).await.map_err(status)?;
        let end_offset = self.end_offset.unwrap_or(Offset::MAX).min(bounds.end_offset).max(0);
        let start = self.from_offset.max(bounds.start_offset).min(end_offset);
        let log = broker.look(|core| core.partition_log(partition)).map_err(status)?;
        let wanted = vec![Piece::in_log(start..end_offset.min(start + STEP_RECORDS))];
        let pieces = broker.gather(log, wanted, STEP_BYTES).await.map_err(status)?;
        let mut end = pieces.last().map_or(start, |piece| piece.offsets.end);
        let mut letters = broker.blocking(move || read_letters(pieces)).await;
        let needs_original =
            |letter: &DeadLetter| letter.origin.group == self.group_id && letter.original.is_none();
        let mut without_copy =
            letters.iter().filter(|(_, it)| it.as_ref().is_some_and(needs_original));
        end = without_copy.nth(STEP_LETTERS_WITHOUT_COPY).map_or(end, |(position, _)| *position);
        letters.retain(|(position, _)| *position < end);

        let mut progress = RedriveProgress { next_offset: end, end_offset, ..Default::default() };
        let (metadata, mut by_origin) = (broker.metadata(), BTreeMap::<_, Vec<_>>::new());
        for (position, letter) in letters {
            let Some(letter) = letter.filter(|it| it.origin.group == self.group_id) else {
                progress.foreign += 1;
                continue;
            };
            let Some(origin) = still_read(&metadata, &letter) else {
                progress.unrecoverable += 1;
                continue;
            };
            let (offset, batch) = (letter.offset, letter.original.map(Batch::into_bytes));
            by_origin.entry(origin).or_default().push(ReturningLetter { position, offset, batch });
        }
        for (origin, letters) in by_origin {
            let (count, group) = (letters.len() as u64, self.group_id.clone());
            let (partition, dead_letters) = (Some(origin.into()), Some(partition.into()));
            let request = TakeBackRequest { group, partition, dead_letters, start, end, letters };
            let TakenBack { redriven, unrecoverable } = broker.at_leader(request).await?;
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

fn read_letters(pieces: Vec<Piece>) -> Vec<(Offset, Option<DeadLetter>)> {
    let mut letters = Vec::new();
    for (offsets, opened) in stored::open(pieces) {
        let records = opened.iter().flat_map(|it| it.records().flatten());
        let wanted = records.filter(|record| offsets.contains(&record.offset));
        letters.extend(wanted.map(|record| (record.offset, letter::read(&record))));
    }
    letters
}

/// The letter's partition, unless the topic was deleted or the group has stopped tracking it.
fn still_read(
    metadata: &Metadata,
    DeadLetter { origin, .. }: &DeadLetter,
) -> Option<TopicPartition> {
    let topic = metadata.topic(&origin.topic)?;
    let same = origin.topic_id.as_ref().is_none_or(|id| *id == topic.id.to_string());
    let tracked = metadata.group(&origin.group)?.tracked.contains_key(&topic.id);
    topic.partition(origin.partition).filter(|_| same && tracked)?;
    Some(TopicPartition { topic: topic.id, partition: origin.partition })
}

impl AtLeader for TakeBackRequest {
    type Answer = TakenBack;

    fn partition(&self, _: &Metadata) -> Result<TopicPartition, Status> {
        partition_of(self.partition.as_ref())
    }

    async fn here(
        mut self,
        broker: &Broker,
        partition: TopicPartition,
    ) -> Result<TakenBack, Status> {
        let source = partition_of(self.dead_letters.as_ref())?;
        let (id, (full, before, log_end)) = broker
            .on_queue(&self.group, partition, |serving, _| {
                self.letters.retain(|letter| !serving.ledger.was_returned(source, letter.position));
                (is_full(serving.ledger), serving.ledger.totals().redriven, serving.log.end)
            })
            .await?;
        if self.letters.is_empty() {
            return Ok(TakenBack::default());
        } else if full {
            let why = "the queue holds all the redriven records that it can; workers must settle some first";
            return Err(Status::failed_precondition(why));
        }

        let (count, mut letters) = (self.letters.len(), Vec::new());
        for ReturningLetter { position, offset, batch } in self.letters {
            let batch = match batch {
                _ if !(0..log_end).contains(&offset) => None,
                Some(bytes) => Batch::new(bytes).ok(),
                None => broker.original(id.log, offset).await?,
            };
            letters.extend(batch.and_then(|batch| {
                let key = batch.open().ok()?.records().next()?.ok()?.key.map(KeyHash::of);
                let record =
                    Redriven { batch: batch.into_bytes(), key, redriven_ms: broker.now().unix_ms };
                Some(Letter { position, offset, record })
            }));
        }
        let unrecoverable = (count - letters.len()) as u64;
        let covers: Offsets = self.start..self.end;
        broker
            .commit_change(&id, Change::Redrive { source, covers, letters })
            .await
            .map_err(status)?;
        let after = broker.with(|core, _| core.serving(&id).map(|it| it.ledger.totals().redriven));
        Ok(TakenBack { redriven: after.unwrap_or(before).saturating_sub(before), unrecoverable })
    }

    async fn there(
        peer: PeerChannel,
        request: Request<Self>,
    ) -> Result<Response<TakenBack>, Status> {
        shares_client(peer).take_back(request).await
    }
}

fn is_full(ledger: &Ledger) -> bool {
    let carried = ledger.redriven();
    carried.len() >= MAX_CARRIED_RECORDS
        || carried.values().map(|record| record.batch.len()).sum::<usize>() >= MAX_CARRIED_BYTES
}

impl Broker {
    /// For a letter that has no copy of its record.
    async fn original(&self, log: LogId, offset: Offset) -> Result<Option<Batch>, Status> {
        let pieces =
            self.gather(log, vec![Piece::in_log(offset..offset + 1)], 1).await.map_err(status)?;
        let find = move || {
            let opened = stored::open(pieces).next()?.1?;
            opened.records().flatten().find(|it| it.offset == offset).map(|it| letter::copy(&it))
        };
        Ok(self.blocking(find).await)
    }
}
