//! Takes a call about one partition to that partition's leader.

use std::sync::Arc;
use std::time::Duration;

use guichet_admin::proto::PartitionName;
use guichet_admin::proto::queues_client::QueuesClient;
use guichet_cluster::{Group, Metadata};
use guichet_model::{BrokerId, ErrorCode, LogId, Now, Offset, Refusal, TopicId, TopicPartition};
use guichet_queue::Change;
use guichet_replication::shell::{MAX_PEER_MESSAGE_BYTES, PeerChannel};
use guichet_shard::not_leader;
use guichet_shard::queues::{QueueId, QueueMut};
use tokio::time::{sleep, timeout};
use tonic::{Code, Request, Response, Status};
use uuid::Uuid;

use super::Queues;
use crate::proto::SharePartition;
use crate::proto::shares_client::SharesClient;

/// Marks a call that must not be passed on again. Its value is the sender's metadata index.
pub const FORWARDED: &str = "guichet-forwarded";
/// Long enough to ride out an election, and shorter than an admin client waits.
pub(super) const TIMEOUT: Duration = Duration::from_secs(6);
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(25);
const LEADER_CHECK: Duration = Duration::from_millis(200);

/// A request that only a partition's leader can answer. After `Unavailable` it is made again, so it
/// must be safe to repeat.
pub trait QueueCall: Clone + Send + Sync + Sized {
    type Answer: Send;

    fn partition(&self, metadata: &Metadata) -> Result<TopicPartition, Status>;

    fn here(
        self,
        queues: &Queues,
        partition: TopicPartition,
    ) -> impl Future<Output = Result<Self::Answer, Status>> + Send;

    fn there(
        peer: PeerChannel,
        request: Request<Self>,
    ) -> impl Future<Output = Result<Response<Self::Answer>, Status>> + Send;
}

pub(super) async fn at_leader<R: QueueCall>(
    queues: &Queues,
    request: R,
) -> Result<R::Answer, Status> {
    let partition = request.partition(&queues.cluster.metadata())?;
    let mut last = Status::unavailable("the partition has no leader that answers");
    let trying = async {
        loop {
            match try_at_leader(queues, partition, request.clone()).await {
                Some(Err(status)) if is_passing(&status) => last = status,
                Some(answer) => return answer,
                None => {}
            }
            sleep(RETRY_PAUSE).await;
        }
    };
    timeout(TIMEOUT, trying).await.unwrap_or_else(|_| Err(Status::unavailable(last.message())))
}

async fn try_at_leader<R: QueueCall>(
    queues: &Queues,
    partition: TopicPartition,
    request: R,
) -> Option<Result<R::Answer, Status>> {
    let current = || queues.cluster.partition_leader(partition).map(|leader| leader.broker);
    let leader = current()?;
    if leader == queues.process.id() {
        return Some(request.here(queues, partition).await);
    }
    // A frozen leader never fails the call.
    let replaced = async {
        while current().is_none_or(|current| current == leader) {
            sleep(LEADER_CHECK).await;
        }
    };
    let (peer, request) = forwarding(queues, leader, request)?;
    tokio::select! {
        answer = R::there(peer, request) => Some(answer.map(Response::into_inner)),
        () = replaced => None,
    }
}

pub(super) fn forwarding<R>(
    queues: &Queues,
    to: BrokerId,
    message: R,
) -> Option<(PeerChannel, Request<R>)> {
    let mut request = Request::new(message);
    request.metadata_mut().insert(FORWARDED, queues.cluster.metadata().index().into());
    Some((queues.cluster.peer_channel(to)?, request))
}

/// Whether a peer passed this call on. If so, first catches up with that peer's metadata.
pub(super) async fn is_forwarded(
    queues: &Queues,
    headers: &tonic::metadata::MetadataMap,
) -> Result<bool, Status> {
    if !queues.process.is_serving() {
        return Err(Status::unavailable("this broker has not joined a cluster yet"));
    }
    let index = headers.get(FORWARDED).and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
    let Some(index) = index else { return Ok(false) };
    let mut metadata = queues.cluster.watch_metadata();
    let caught_up = timeout(TIMEOUT, metadata.wait_for(|it| it.index() >= index)).await;
    caught_up.map(|_| true).map_err(|_| Status::unavailable("this broker's metadata is behind"))
}

/// Works on a queue that this broker is confirmed to lead.
pub(super) async fn on_queue<T>(
    queues: &Queues,
    group: &str,
    partition: TopicPartition,
    act: impl FnOnce(QueueMut<'_>, Now) -> T,
) -> Result<(QueueId, T), Status> {
    let metadata = queues.cluster.metadata();
    let group = share_group(&metadata, group)?;
    if !group.tracked.contains_key(&partition.topic) {
        return Err(Status::not_found(format!("group {} does not read this topic", group.id)));
    }
    queues.partitions.confirmed_bounds(partition).await.map_err(status)?;
    queues.partitions.shard_of(partition).with(|shard, now| {
        let id = shard.queues().id_of(&group.id, partition).map_err(status)?;
        let queue = shard
            .queues()
            .get(&id, now)
            .ok_or_else(|| Status::unavailable("the queue is being opened"))?;
        let result = act(queue, now);
        Ok((id, result))
    })
}

/// Like [`on_queue`], in as many holds of the lock as it takes. `act` is given the offset at which
/// its slice begins, and returns that of the next.
pub(super) async fn on_slices(
    queues: &Queues,
    group: &str,
    partition: TopicPartition,
    from: Offset,
    mut act: impl FnMut(QueueMut<'_>, Offset, Now) -> Option<Offset>,
) -> Result<(), Status> {
    let (id, mut next) = on_queue(queues, group, partition, |it, now| act(it, from, now)).await?;
    while let Some(from) = next {
        tokio::task::yield_now().await;
        let acted = queues
            .shards
            .partition(id.log)
            .with(|shard, now| shard.queues().get(&id, now).map(|it| act(it, from, now)));
        next = acted.ok_or_else(|| status(not_leader()))?;
    }
    Ok(())
}

/// Returns once the change is applied. Opening twice, or too late, changes nothing.
pub(super) async fn commit_change(
    queues: &Queues,
    id: &QueueId,
    change: Change,
) -> Result<(), Refusal> {
    let applied = queues.shards.partition(id.log).with(|shard, _| {
        shard
            .queues()
            .propose_change(id, change)
            .map(|index| shard.logs.when_applied(id.log, index))
    })?;
    applied.await.map_err(|_| not_leader())?
}

pub(super) fn log_of(queues: &Queues, partition: TopicPartition) -> Result<LogId, Status> {
    let log = queues.cluster.metadata().partition_log(partition);
    log.ok_or_else(|| Status::not_found("no such topic or partition"))
}

/// A broken connection shows as any of these.
pub(super) fn is_passing(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Cancelled | Code::Internal)
}

pub(super) fn status(refusal: Refusal) -> Status {
    let code = match refusal.code {
        ErrorCode::UnknownTopicId | ErrorCode::UnknownTopicOrPartition => Code::NotFound,
        ErrorCode::NotLeaderOrFollower
        | ErrorCode::NotEnoughReplicas
        | ErrorCode::NotEnoughReplicasAfterAppend
        | ErrorCode::KafkaStorageError
        | ErrorCode::RequestTimedOut => Code::Unavailable,
        ErrorCode::PolicyViolation => Code::FailedPrecondition,
        _ => Code::InvalidArgument,
    };
    Status::new(code, refusal.message)
}

pub(super) fn share_group<'a>(metadata: &'a Metadata, id: &str) -> Result<&'a Arc<Group>, Status> {
    let group = metadata.group(id).filter(|group| group.is_share_group());
    group.ok_or_else(|| Status::not_found(format!("there is no share group {id:?}")))
}

pub(super) fn named_partition(
    metadata: &Metadata,
    topic: &str,
    number: u32,
) -> Result<TopicPartition, Status> {
    let topic = metadata.named_topic(topic).map_err(status)?;
    let partition = i32::try_from(number).ok().filter(|&it| topic.partition(it).is_some());
    let missing = || Status::not_found(format!("topic {} has no partition {number}", topic.name));
    Ok(TopicPartition { topic: topic.id, partition: partition.ok_or_else(missing)? })
}

pub(super) fn partition_by_name(
    metadata: &Metadata,
    name: Option<&PartitionName>,
) -> Result<TopicPartition, Status> {
    let name = name.ok_or_else(|| Status::invalid_argument("no partition is named"))?;
    named_partition(metadata, &name.topic, name.partition)
}

pub fn partition_of(sent: Option<&SharePartition>) -> Result<TopicPartition, Status> {
    let read = |sent: &SharePartition| {
        let topic = TopicId(Uuid::from_slice(&sent.topic_id).ok()?);
        Some(TopicPartition { topic, partition: sent.partition })
    };
    sent.and_then(read).ok_or_else(|| Status::invalid_argument("no partition is named"))
}

impl From<TopicPartition> for SharePartition {
    fn from(TopicPartition { topic, partition }: TopicPartition) -> Self {
        Self { topic_id: Vec::from(topic.0).into(), partition }
    }
}

pub(super) fn queues_client(peer: PeerChannel) -> QueuesClient<PeerChannel> {
    QueuesClient::new(peer).max_decoding_message_size(MAX_PEER_MESSAGE_BYTES)
}

pub(super) fn shares_client(peer: PeerChannel) -> SharesClient<PeerChannel> {
    SharesClient::new(peer).max_decoding_message_size(MAX_PEER_MESSAGE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_lacked_replicas_is_made_again() {
        for code in [ErrorCode::NotEnoughReplicas, ErrorCode::NotEnoughReplicasAfterAppend] {
            assert_eq!(status(code.because("too few")).code(), Code::Unavailable);
        }
    }
}
