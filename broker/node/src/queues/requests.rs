//! A worker's request, from its share session to its reply.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use guichet_cluster::settings::Ordering;
use guichet_model::{ErrorCode, LogId, Refusal, TopicPartition};
use guichet_queue::{
    Acknowledged, AcknowledgementBatch, Acknowledgements, Acquired, CLOSING_EPOCH, Closed,
    ConnectionId, Departure, OPENING_EPOCH, Sessions, Worker,
};
use guichet_shard::fetches::Fetches;
use guichet_shard::not_leader;
use guichet_shard::queues::{QueueId, Wants};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Queues;
use super::fetch::{Purpose, RunningFetch};

/// A ShareFetch or a ShareAcknowledge.
#[derive(Debug)]
pub struct ShareRequest {
    pub worker: Worker,
    pub epoch: i32,
    pub connection: ConnectionId,
    pub acknowledgements: BTreeMap<TopicPartition, Vec<AcknowledgementBatch>>,
    pub renewing: bool,
    pub fetch: Option<ShareFetch>,
}

#[derive(Debug)]
pub struct ShareFetch {
    pub added: Vec<TopicPartition>,
    pub forgotten: Vec<TopicPartition>,
    pub max_wait: Duration,
    pub wants: Wants,
}

#[derive(Debug)]
pub struct ShareReply {
    pub lock_ms: u64,
    /// Those that the request named, and any other that has something to report.
    pub partitions: BTreeMap<TopicPartition, PartitionReply>,
}

#[derive(Debug)]
pub struct PartitionReply {
    pub acknowledged: Result<(), Refusal>,
    pub fetched: Result<(), Refusal>,
    pub acquired: Vec<Acquired>,
    pub records: Bytes,
}

impl Default for PartitionReply {
    fn default() -> Self {
        Self { acknowledged: Ok(()), fetched: Ok(()), acquired: Vec::new(), records: Bytes::new() }
    }
}

/// What to wait for before a partition's acknowledgements may be confirmed.
type Commit = Result<Option<oneshot::Receiver<()>>, Refusal>;

pub(super) async fn share(queues: &Queues, request: ShareRequest) -> Result<ShareReply, Refusal> {
    let (began, worker, sessions) = (Instant::now(), &request.worker, &queues.shards.sessions);
    let metadata = queues.cluster.metadata();
    let max_sessions = metadata.settings().max_share_sessions;
    let next_epoch = sessions.with(&worker.group, |it| step_session(it, &request, max_sessions))?;
    queues.request_count.fetch_add(1, Relaxed);
    // Before the acknowledgements are proposed, so that their commit confirms the leadership.
    let arrived = queues.shards.counters.next_moment();
    let (finished, commits) = acknowledge(queues, &request).await;
    let settings = metadata.group_settings(&worker.group);
    let mut lock_ms = settings.lock_duration_ms;
    let acks_free_records =
        settings.ordering == Ordering::Key || settings.group_max_in_flight.is_some();
    let mut longest_wait = Duration::MAX;
    drop(metadata);
    if request.epoch == CLOSING_EPOCH {
        if let (Some(closed), last_fetch) =
            sessions.with(&worker.group, |it| (it.close(worker), it.last_fetch()))
        {
            let departure = Departure { member: worker.member.clone(), last_fetch, is_clean: true };
            release(queues, &closed, &departure);
        }
    } else {
        let now = queues.process.now();
        sessions.with(&worker.group, |fetches| {
            if let Some(session) = fetches.sessions.get_mut(worker) {
                session.pace.finished(finished, lock_ms, now);
                session.held.finish(finished.records, lock_ms, now);
                let wait_ms = session.held.longest_wait_ms(now).filter(|_| acks_free_records);
                longest_wait = wait_ms.map_or(longest_wait, Duration::from_millis);
            }
        });
    }

    let mut partitions = BTreeMap::<_, PartitionReply>::new();
    for (partition, commit) in commits {
        partitions.entry(partition).or_default().acknowledged = match commit {
            Ok(Some(committed)) => committed.await.map_err(|_| not_leader()),
            other => other.map(drop),
        };
    }
    let (Some(fetch), Some(next_epoch)) = (&request.fetch, next_epoch) else {
        return Ok(ShareReply { lock_ms, partitions });
    };
    for &partition in &fetch.added {
        partitions.entry(partition).or_default();
    }
    if fetch.wants.max_records > 0
        && fetch.wants.max_bytes > 0
        && let Some(mut running) =
            RunningFetch::begin(queues, worker, next_epoch, fetch.wants, Purpose::Deliver, arrived)
    {
        running.gather(began, fetch.max_wait.min(longest_wait)).await;
        // The setting may have changed, or only become known here, while the fetch waited.
        lock_ms = running.lock_ms().unwrap_or(lock_ms);
        running.deliver(&mut partitions).await;
    }
    Ok(ShareReply { lock_ms, partitions })
}

/// Returns the epoch that the session expects next, unless it is closing. That tells later whether
/// it has moved on while the acknowledgements were committed.
fn step_session(
    fetches: &mut Fetches,
    request: &ShareRequest,
    max_sessions: usize,
) -> Result<Option<i32>, Refusal> {
    let &ShareRequest { ref worker, epoch, connection, .. } = request;
    match (epoch, &request.fetch) {
        (OPENING_EPOCH, None) => {
            Err(ErrorCode::InvalidShareSessionEpoch
                .because("only a fetch can open a share session"))
        }
        (OPENING_EPOCH, _) if !request.acknowledgements.is_empty() => {
            Err(ErrorCode::InvalidRequest
                .because("a fetch that opens a share session cannot acknowledge"))
        }
        (OPENING_EPOCH, Some(fetch)) => {
            fetches.open(worker, connection, &fetch.added, max_sessions)
        }
        (CLOSING_EPOCH, _) => {
            return fetches.sessions.get(worker).map(|_| None).ok_or_else(Sessions::not_found);
        }
        (_, None) => fetches.sessions.resume(worker, connection, epoch, &[], &[]),
        (_, Some(fetch)) => {
            fetches.sessions.resume(worker, connection, epoch, &fetch.added, &fetch.forgotten)
        }
    }?;
    Ok(fetches.sessions.get(worker).map(|session| session.next_epoch()))
}

async fn acknowledge(
    queues: &Queues,
    request: &ShareRequest,
) -> (Acknowledged, Vec<(TopicPartition, Commit)>) {
    let Worker { group, member } = &request.worker;
    let parsed = request
        .acknowledgements
        .iter()
        .map(|(&at, batches)| (at, Acknowledgements::parse(batches, request.renewing)));
    let metadata = queues.cluster.metadata();
    // Any shard refuses a partition that does not exist.
    let log_of =
        |(at, _): &(TopicPartition, _)| metadata.partition_log(*at).unwrap_or(LogId::METADATA);
    let (mut finished, mut commits) = (Acknowledged::NOTHING, Vec::new());
    for (shard, slice) in queues.shards.slices(parsed, log_of) {
        queues.process.between_locks().await;
        shard.with(|shard, now| {
            let mut led = shard.queues();
            for (partition, verdicts) in slice {
                let commit = verdicts.and_then(|verdicts| {
                    let (work, committed) =
                        led.acknowledge(&led.id_of(group, partition)?, member, &verdicts, now)?;
                    finished.add(work);
                    Ok(committed)
                });
                commits.push((partition, commit));
            }
        });
    }
    (finished, commits)
}

/// Frees what the worker of an ended session holds. It cannot be cancelled halfway.
pub(super) fn release(queues: &Queues, closed: &Closed, departure: &Departure) {
    let (Closed { worker, partitions, .. }, metadata) = (closed, queues.cluster.metadata());
    for log in partitions.iter().filter_map(|&partition| metadata.partition_log(partition)) {
        let (id, shard) =
            (QueueId { log, group: worker.group.clone() }, queues.shards.partition(log));
        let mut next = Some(0);
        while let Some(from) = next {
            next = shard.with(|shard, now| shard.queues().release_left(&id, departure, from, now));
        }
    }
}
