//! Reads a dead-letter partition into its index, when somebody asks or many letters have come.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use guichet_cluster::Metadata;
use guichet_model::{FeatureLevel, Offset, TopicPartition};
use guichet_queue::{Cause, Offsets};
use guichet_replication::shell::PeerChannel;
use guichet_shard::letters::{Findings, LetterIndex, format, way_back};
use guichet_shard::pieces::{self, Piece};
use guichet_shard::queues::QueueMut;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tonic::{Request, Response, Status};

use super::super::Queues;
use super::super::routing::{
    QueueCall, at_leader, log_of, on_queue, partition_of, shares_client, status,
};
use super::commit;
use super::take_back::has_gone_back;
use crate::proto::{CheckLettersRequest, CheckedLetters, ReturningLetter};

const STEP_BYTES: usize = 1 << 20;
const STEP_RECORDS: Offset = 2_000;
/// Fewer letters than this are read in no time once somebody asks.
const MOST_UNEXAMINED: Offset = 2_000;
const POLL: Duration = Duration::from_millis(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// The partitions that a task is reading.
#[derive(Default)]
pub struct Examiners(Mutex<BTreeSet<TopicPartition>>);

pub fn keep_up(queues: &Queues, partition: TopicPartition) {
    let is_behind = |unread: Offsets| unread.end - unread.start >= MOST_UNEXAMINED;
    if queues.cluster.metadata().level() >= FeatureLevel::V2
        && unexamined(queues, partition).is_ok_and(is_behind)
    {
        start(queues, partition);
    }
}

/// The index once it reaches `end` or the end of the log, or else as it is at the deadline. It also
/// says whether it does reach that far.
pub async fn examined(
    queues: &Queues,
    partition: TopicPartition,
    end: Offset,
    deadline: Instant,
) -> Result<(LetterIndex, bool), Status> {
    let end = end.min(unexamined(queues, partition)?.end);
    loop {
        let unread = unexamined(queues, partition)?;
        let is_complete = unread.start >= end;
        if !is_complete {
            start(queues, partition);
        }
        if is_complete || Instant::now() >= deadline {
            let index = queues.partitions.of_led(partition, |it| it.letters.clone());
            return Ok((index.map_err(status)?, is_complete));
        }
        sleep(POLL).await;
    }
}

fn unexamined(queues: &Queues, partition: TopicPartition) -> Result<Offsets, Status> {
    queues
        .partitions
        .of_led(partition, |it| it.letters.examined_end()..it.end_offset)
        .map_err(status)
}

fn start(queues: &Queues, partition: TopicPartition) {
    if !queues.examiners.0.lock().insert(partition) {
        return;
    }
    let shared = queues.shared();
    queues.process.spawn(async move {
        while let Some(unread) = unexamined(&shared, partition).ok().filter(|it| !it.is_empty()) {
            if let Err(failure) = step(&shared, partition, unread).await {
                tracing::debug!(?partition, "cannot count dead letters: {}", failure.message());
                sleep(PAUSE_AFTER_FAILURE).await;
                break;
            }
        }
        shared.examiners.0.lock().remove(&partition);
    });
}

async fn step(queues: &Queues, partition: TopicPartition, unread: Offsets) -> Result<(), Status> {
    let log = log_of(queues, partition)?;
    let kept = queues.partitions.of_led(partition, |it| it.start_offset.max(it.sparse_below));
    let from = kept.map_err(status)?.clamp(unread.start, unread.end);
    let wanted = vec![Piece::in_log(from..unread.end.min(from + STEP_RECORDS))];
    let pieces = queues.reader.gather(log, wanted, STEP_BYTES).await.map_err(status)?;
    let end = pieces.last().map_or(from, |it| it.offsets.end);
    let pieces = Arc::new(pieces);
    let read_them = || {
        let (pieces, metadata) = (Arc::clone(&pieces), queues.cluster.metadata());
        queues.process.opening_letters(move || read(&pieces, &metadata))
    };
    let (mut by_queue, has_unknown_group) = read_them().await;
    if has_unknown_group {
        // This broker may not have heard of it yet.
        queues.cluster.latest_metadata().await.map_err(|it| Status::unavailable(it.message))?;
        by_queue = read_them().await.0;
    }

    let mut findings = Findings::default();
    for ((group, origin), found) in by_queue {
        let mut redriven = BTreeSet::new();
        if let Some(origin) = origin {
            let request = CheckLettersRequest {
                group: group.clone(),
                partition: Some(origin.into()),
                dead_letters: Some(partition.into()),
                letters: found.iter().map(|(letter, _)| letter.clone()).collect(),
            };
            redriven.extend(at_leader(queues, request).await?.redriven_positions);
        }
        for (ReturningLetter { position, .. }, cause) in found {
            match redriven.contains(&position) {
                true => findings.add_redriven(position),
                false => findings.add(&group, cause, position),
            }
        }
    }
    commit(queues, log, findings.entry(unread.start..end)).await
}

type ByQueue = BTreeMap<(String, Option<TopicPartition>), Vec<(ReturningLetter, Cause)>>;

/// Anybody who may write to the topic can name a group, so only those that exist take room. It also
/// says whether any other was named.
fn read(pieces: &[Piece], metadata: &Metadata) -> (ByQueue, bool) {
    let (mut by_queue, mut has_unknown_group) = (ByQueue::new(), false);
    let _ = pieces::each_record(pieces, |_, record| {
        let letter = format::read(record);
        if letter.as_ref().is_some_and(|it| metadata.group(&it.origin.group).is_none()) {
            has_unknown_group = true;
        } else if let Some(it) = letter {
            let origin = way_back(metadata, &it, record.timestamp).ok();
            let (position, offset, redrives) = (record.offset, it.offset, it.redrives.into());
            let letter = ReturningLetter { position, offset, redrives, ..Default::default() };
            by_queue.entry((it.origin.group, origin)).or_default().push((letter, it.cause));
        }
        ControlFlow::<()>::Continue(())
    });
    (by_queue, has_unknown_group)
}

impl QueueCall for CheckLettersRequest {
    type Answer = CheckedLetters;

    fn partition(&self, _: &Metadata) -> Result<TopicPartition, Status> {
        partition_of(self.partition.as_ref())
    }

    async fn here(
        self,
        queues: &Queues,
        partition: TopicPartition,
    ) -> Result<CheckedLetters, Status> {
        let source = partition_of(self.dead_letters.as_ref())?;
        let check = |QueueMut { ledger, .. }: QueueMut<'_>, _| {
            let redriven = self.letters.iter().filter(|it| has_gone_back(ledger, source, it));
            CheckedLetters { redriven_positions: redriven.map(|it| it.position).collect() }
        };
        Ok(on_queue(queues, &self.group, partition, check).await?.1)
    }

    async fn there(
        peer: PeerChannel,
        request: Request<Self>,
    ) -> Result<Response<CheckedLetters>, Status> {
        shares_client(peer).check_letters(request).await
    }
}
