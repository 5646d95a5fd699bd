//! A dead-letter partition's side of a redrive. A letter is resolved only once its queue has the record,
//! so a failure in between leaves it outstanding, and the queue passes it over the next time.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use guichet_admin::proto::{RedriveProgress, RedriveRequest};
use guichet_cluster::Metadata;
use guichet_model::{FeatureLevel, Offset, TopicPartition};
use guichet_queue::OffsetSet;
use guichet_records::{Batch, Record};
use guichet_replication::shell::PeerChannel;
use guichet_shard::letters::{LetterIndex, Obstacle, Resolution, format, way_back};
use guichet_shard::pieces::{self, Piece};
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use super::super::Queues;
use super::super::routing::{QueueCall, at_leader, log_of, named_partition, queues_client, status};
use super::take_back::alone;
use super::{examined, not_examined, resolve};
use crate::proto::{ReturningLetter, TakeBackRequest, TakenBack};

/// How much of a dead-letter partition one step takes: as stored, decompressed, and in records.
const STEP_BYTES: usize = 512 << 10;
const STEP_PLAIN_BYTES: usize = 1 << 20;
const STEP_RECORDS: Offset = 1_000;
/// Such a letter is small whatever its record weighs, so bytes do not bound a step of them.
const STEP_LETTERS_WITHOUT_COPY: usize = 8;
const EXAMINING: Duration = Duration::from_secs(1);
const DISCARDED: &str = "the letter was discarded";
const TOO_EARLY: &str = "the job's queue is still writing its letter; try again";

impl QueueCall for RedriveRequest {
    type Answer = RedriveProgress;

    fn partition(&self, metadata: &Metadata) -> Result<TopicPartition, Status> {
        let topic = super::topic(metadata, &self.group_id)?;
        let topic =
            topic.ok_or_else(|| Status::not_found("the dead-letter topic does not exist"))?;
        named_partition(metadata, &topic.name, self.partition)
    }

    async fn here(
        self,
        queues: &Queues,
        partition: TopicPartition,
    ) -> Result<RedriveProgress, Status> {
        let bounds = queues.partitions.confirmed_bounds(partition).await.map_err(status)?;
        let end_offset = self.end_offset.unwrap_or(Offset::MAX).min(bounds.end_offset).max(0);
        // Nothing says which of the letters that retention has spared were discarded.
        let kept = queues.partitions.of_led(partition, |it| it.start_offset.max(it.sparse_below));
        let start = self.from_offset.max(kept.map_err(status)?).min(end_offset);
        let (mut end, mut index) = (end_offset.min(start + STEP_RECORDS), None);
        if queues.cluster.metadata().level() >= FeatureLevel::V2 {
            let (known, _) = examined(queues, partition, end, Instant::now() + EXAMINING).await?;
            (end, index) = (known.examined_end().clamp(start, end), Some(known));
            if end == start && start < end_offset {
                return Err(not_examined());
            }
        }
        let redrive = Redrive { group: self.group_id, partition, index, limit: usize::MAX };
        let step = redrive.run(queues, vec![Piece::in_log(start..end)], |_| true).await?;
        Ok(RedriveProgress { end_offset, next_offset: step.end.unwrap_or(start), ..step.counts })
    }

    async fn there(
        peer: PeerChannel,
        request: Request<Self>,
    ) -> Result<Response<RedriveProgress>, Status> {
        queues_client(peer).redrive(request).await
    }
}

/// One step, on a partition that this broker leads.
pub struct Redrive {
    pub group: String,
    pub partition: TopicPartition,
    /// `None` at feature level 1, where the queues remember which stretches have gone back.
    pub index: Option<LetterIndex>,
    /// The most letters to take.
    pub limit: usize,
}

#[derive(Default)]
pub struct Redriven {
    /// How far it came, unless nothing was wanted.
    pub end: Option<Offset>,
    pub counts: RedriveProgress,
}

impl Redriven {
    fn pass_over(&mut self, why: &str, letters: u64) {
        if letters > 0 {
            *self.counts.passed_over.entry(why.into()).or_default() += letters;
        }
    }
}

type ByOrigin = BTreeMap<TopicPartition, Vec<ReturningLetter>>;

impl Redrive {
    pub async fn run(
        self,
        queues: &Queues,
        wanted: Vec<Piece>,
        is_chosen: impl Fn(&Record<'_>) -> bool + Send + 'static,
    ) -> Result<Redriven, Status> {
        let (group, partition, has_index) =
            (self.group.clone(), self.partition, self.index.is_some());
        let first = wanted.first().map_or(0, |it| it.offsets.start);
        let pieces = queues.reader.gather(log_of(queues, partition)?, wanted, STEP_BYTES).await;
        let (pieces, metadata) = (pieces.map_err(status)?, queues.cluster.metadata());
        let read = move || self.read(&pieces, &metadata, is_chosen);
        let (mut step, by_origin) = queues.process.opening(read).await;

        let (start, end) = if has_index { (0, 0) } else { (first, step.end.unwrap_or(first)) };
        let (mut resolved, mut failure) = (OffsetSet::default(), None);
        for (origin, letters) in by_origin {
            let mut sent: Vec<_> =
                letters.iter().map(|it| (it.position, it.was_redriven)).collect();
            let (group, dead_letters) = (group.clone(), Some(partition.into()));
            let partition = Some(origin.into());
            let request = TakeBackRequest { group, partition, dead_letters, start, end, letters };
            let TakenBack { redriven, unrecoverable, stopped_at, left_positions } =
                match at_leader(queues, request).await {
                    Ok(taken) => taken,
                    Err(status) => {
                        failure = Some(status);
                        break;
                    }
                };
            sent.retain(|(position, _)| stopped_at.is_none_or(|it| *position < it));
            let too_early = (left_positions.len() as u64).saturating_sub(unrecoverable);
            step.end = step.end.into_iter().chain(stopped_at).min();
            step.counts.redriven += redriven;
            step.counts.unrecoverable += unrecoverable;
            step.counts.already_back +=
                (sent.len() as u64).saturating_sub(redriven + unrecoverable + too_early);
            step.pass_over(Obstacle::OriginalGone.describe(), unrecoverable);
            step.pass_over(TOO_EARLY, too_early);
            sent.retain(|(it, was_redriven)| {
                !was_redriven && left_positions.binary_search(it).is_err()
            });
            sent.into_iter().for_each(|(position, _)| resolved.insert(position..position + 1));
        }
        if has_index {
            resolve(queues, &group, partition, &resolved, Resolution::Redriven).await?;
        }
        match failure {
            // What went back must be counted, so the failure is left to the next step.
            Some(_) if has_index && step.counts.redriven > 0 => Ok(Redriven {
                end: Some(first),
                counts: RedriveProgress { redriven: step.counts.redriven, ..Default::default() },
            }),
            Some(status) => Err(status),
            None => Ok(step),
        }
    }

    fn read(
        &self,
        pieces: &[Piece],
        metadata: &Metadata,
        is_chosen: impl Fn(&Record<'_>) -> bool,
    ) -> (Redriven, ByOrigin) {
        let (mut step, mut by_origin) = (Redriven::default(), ByOrigin::new());
        let (mut taken, mut plain_bytes, mut without_copy, mut may_stop_short) = (0, 0, 0, None);
        let stopped = pieces::each_record(pieces, |from, record| {
            if !is_chosen(record) {
                return ControlFlow::Continue(());
            }
            let position = record.offset;
            let letter = format::read(record).filter(|letter| letter.origin.group == self.group);
            let letter = letter.map(|it| (way_back(metadata, &it, record.timestamp), it));
            // Nothing else may follow the letters that a queue can leave, or it would count twice.
            let reads_log_of =
                letter.as_ref().and_then(|(way, it)| way.ok().filter(|_| it.original.is_none()));
            if may_stop_short.is_some() && may_stop_short != reads_log_of {
                return ControlFlow::Break(position);
            }
            may_stop_short = reads_log_of;
            match (letter, self.index.as_ref().and_then(|it| it.resolution(position))) {
                (None, _) => step.counts.foreign += 1,
                (_, Some(Resolution::Discarded)) => step.pass_over(DISCARDED, 1),
                (Some((Err(_), _)), Some(Resolution::Redriven)) => step.counts.already_back += 1,
                (Some((Err(obstacle), _)), None) => {
                    step.counts.unrecoverable += 1;
                    step.pass_over(obstacle.describe(), 1);
                }
                (Some((Ok(origin), letter)), resolution) => {
                    without_copy += usize::from(letter.original.is_none());
                    let (offset, redrives) = (letter.offset, letter.redrives.into());
                    let batch = letter.original.map(|it| alone(offset, it, from, metadata.level()));
                    let (batch, was_redriven) =
                        (batch.map(Batch::into_bytes), resolution.is_some());
                    let letter =
                        ReturningLetter { position, offset, batch, redrives, was_redriven };
                    by_origin.entry(origin).or_default().push(letter);
                }
            }
            (taken, plain_bytes) = (taken + 1, plain_bytes + record.encoded_bytes());
            let has_room =
                plain_bytes < STEP_PLAIN_BYTES && without_copy < STEP_LETTERS_WITHOUT_COPY;
            match has_room && taken < self.limit {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(position + 1),
            }
        });
        step.end = stopped.break_value().or(pieces.last().map(|piece| piece.offsets.end));
        (step, by_origin)
    }
}
