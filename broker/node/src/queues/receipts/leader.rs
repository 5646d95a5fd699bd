//! What a leader does for a caller without a session. Each call has a share session of its own, so
//! that it stands in the same line, and under the same limits, as the group's members.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use guichet_model::TopicPartition;
use guichet_queue::{Acquired, ConnectionId, Holder, Name, Urgency, Worker};
use guichet_shard::queues::{Grant, QueueId, QueueMut, Wants};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tonic::Status;

use super::super::Queues;
use super::super::fetch::{Purpose, RunningFetch};
use super::super::routing::{partition_of, status};
use super::content::{Content, MAX_TAKE_BYTES, contents};
use super::{Receipts, send_receipt};
use crate::proto::{SharePartition, TakeRequest, Taken, TakenRecords, WatchRequest, Work};

/// How long a watch stays open.
pub(super) const WATCH: Duration = Duration::from_secs(5);
/// A watch counts no further.
const MAX_SEEN: u64 = 1_000;
/// A caller that has just sent a record expects to get it, though its queue has yet to look at it.
const WAIT_FOR_ADMISSION: Duration = Duration::from_millis(250);
const NO_CONNECTION: ConnectionId = ConnectionId::MAX;

struct CallSession<'a> {
    queues: &'a Queues,
    worker: Worker,
    partitions: Vec<TopicPartition>,
    next_epoch: i32,
    turn: usize,
}

impl<'a> CallSession<'a> {
    fn open(receipts: &'a Receipts, group: &str, sent: &[SharePartition]) -> Result<Self, Status> {
        let (queues, turn) = (&*receipts.queues, receipts.next_turn());
        let partitions: Vec<_> =
            sent.iter().map(|it| partition_of(Some(it))).collect::<Result<_, _>>()?;
        let member = format!("sqs call {}", receipts.calls.fetch_add(1, Relaxed)).into();
        let worker = Worker { group: group.into(), member };
        let opened = queues.shards.sessions.with(&worker.group, |fetches| {
            fetches.open(&worker, NO_CONNECTION, &partitions, usize::MAX)?;
            let session = fetches.sessions.get_mut(&worker).expect("it was just opened");
            session.progress.quiet_streak = (turn >> 16) as u8 % (Urgency::MAX_QUIET_STREAK + 1);
            Ok(session.next_epoch())
        });
        Ok(Self { queues, worker, partitions, next_epoch: opened.map_err(status)?, turn })
    }

    async fn fetch(
        &self,
        purpose: Purpose,
        max_records: u64,
        max_wait: Duration,
    ) -> Result<RunningFetch<'a>, Status> {
        let Self { queues, worker, partitions, next_epoch, turn } = self;
        let wants = Wants {
            max_records,
            exact: true,
            min_bytes: 1,
            max_bytes: MAX_TAKE_BYTES,
            visits_in_turn: false,
        };
        let arrived = queues.shards.counters.next_moment();
        let mut fetch = RunningFetch::begin(queues, worker, *next_epoch, wants, purpose, arrived)
            .ok_or_else(|| Status::unavailable("no partition is named"))?;
        fetch.start_at(partitions[turn % partitions.len()]);
        fetch.gather(Instant::now(), max_wait).await;
        Ok(fetch)
    }

    fn is_admitting(&self) -> bool {
        self.partitions.iter().any(|&partition| {
            self.queues.partitions.shard_of(partition).with(|shard, now| {
                let Ok(id) = shard.queues().id_of(&self.worker.group, partition) else {
                    return false;
                };
                let queue = shard.queues().get(&id, now);
                queue.is_none_or(|it| it.queue.dispatcher.is_admitting(it.ledger, it.log))
            })
        })
    }
}

impl Drop for CallSession<'_> {
    fn drop(&mut self) {
        self.queues.shards.sessions.with(&self.worker.group, |it| it.close(&self.worker));
    }
}

pub(super) async fn watch(receipts: &Receipts, request: WatchRequest) -> Result<Work, Status> {
    let session = CallSession::open(receipts, &request.group, &request.partitions)?;
    let records = session.fetch(Purpose::Watch, MAX_SEEN, WATCH).await?.seen();
    Ok(Work { records })
}

pub(super) async fn take(receipts: &Receipts, request: TakeRequest) -> Result<Taken, Status> {
    let (queues, max_records) = (&*receipts.queues, request.max_records.into());
    let _permit = receipts.takes.acquire().await;
    let session = CallSession::open(receipts, &request.group, &request.partitions)?;
    let fetch = async |max_wait| {
        let fetch = session.fetch(Purpose::LockDurably, max_records, max_wait).await;
        fetch.map(|mut it| it.take_grants())
    };
    let (mut holder, mut grants) = fetch(Duration::ZERO).await?;
    if grants.is_empty() {
        // One that has just finished has records now.
        let max_wait = if session.is_admitting() { WAIT_FOR_ADMISSION } else { Duration::ZERO };
        (holder, grants) = fetch(max_wait).await?;
    }
    queues.request_count.fetch_add(u64::from(!grants.is_empty()), Relaxed);
    let held = Held { queues, group: session.worker.group.clone(), holder, grants };
    drop(session);

    let contents = contents(queues, &held.grants).await;
    let lock = |(grant, content)| held.lock(grant, content, request.lock_ms);
    let locked: Vec<_> = held.grants.iter().zip(contents).filter_map(lock).collect();
    drop(held);
    let mut parts = Vec::new();
    for (part, committed) in locked {
        parts.extend(committed.await.is_ok().then_some(part));
    }
    Ok(Taken { parts })
}

/// Dropping it frees the records whose locks have not become durable, with no try counted.
struct Held<'a> {
    queues: &'a Queues,
    group: Name,
    holder: Holder,
    grants: Vec<Grant>,
}

impl Held<'_> {
    fn lock(
        &self,
        grant: &Grant,
        content: Content,
        lock_ms: u64,
    ) -> Option<(TakenRecords, oneshot::Receiver<()>)> {
        let id = QueueId { log: grant.log, group: self.group.clone() };
        let sent = |it: &Acquired| Acquired {
            offsets: it.offsets.start..it.offsets.end.min(content.end),
            ..it.clone()
        };
        let acquired: Vec<_> =
            grant.delivery.acquired.iter().map(sent).filter(|it| !it.offsets.is_empty()).collect();
        self.queues.shards.partition(grant.log).with(|shard, now| {
            let QueueMut { queue, ledger, .. } = shard.queues().get(&id, now)?;
            let receipts =
                queue.dispatcher.lock_durably(ledger, &self.holder, &acquired, lock_ms, now);
            let first_ms = |offset| ledger.first_locked_ms(offset).unwrap_or(now.unix_ms);
            let part = TakenRecords {
                batches: content.batches,
                first_unix_ms: receipts.iter().map(|it| first_ms(it.offset)).collect(),
                receipts: receipts.iter().map(|it| send_receipt(grant.partition, it)).collect(),
            };
            (!receipts.is_empty()).then(|| (part, queue.when_committed()))
        })
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        for grant in &self.grants {
            let id = QueueId { log: grant.log, group: self.group.clone() };
            let shard = self.queues.shards.partition(grant.log);
            shard.with(|shard, now| shard.queues().give_back(&id, &self.holder, grant, now));
        }
    }
}
