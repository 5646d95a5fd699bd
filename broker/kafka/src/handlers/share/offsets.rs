//! DescribeShareGroupOffsets, AlterShareGroupOffsets and DeleteShareGroupOffsets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use guichet_cluster::{Command, Metadata};
use guichet_model::{ErrorCode, Offset, Refusal};
use guichet_node::{AuditEvent, Broker, QueuePosition, ShareGroupCheck};
use kacrab_protocol::generated::*;
use kacrab_protocol::{KafkaString, KafkaUuid};
use tokio::time::timeout;

use crate::Context;
use crate::access::Need;
use crate::convert::{Outcome, text, topic_uuid};
use crate::handlers::partitions::Named;

/// Partitions that one request resets at a time.
const CONCURRENT_RESETS: usize = 64;
/// Rides out an election, and leaves time to ask the leaders before a client gives up.
const SYNC_WAIT: Duration = Duration::from_secs(5);

fn uuid_of(metadata: &Metadata, name: &KafkaString) -> KafkaUuid {
    topic_uuid(metadata.topic(name.as_str()).map(|topic| topic.id).unwrap_or_default())
}

fn visible_uuid(context: &Context, metadata: &Metadata, name: &KafkaString) -> KafkaUuid {
    let is_visible = context.access.allows(Need::Describe, name.as_str());
    if is_visible { uuid_of(metadata, name) } else { KafkaUuid::default() }
}

/// A group that is named twice is answered once.
pub(crate) async fn describe(
    context: Context,
    request: DescribeShareGroupOffsetsRequestData,
) -> DescribeShareGroupOffsetsResponseData {
    let may_ask = |it: &DescribeShareGroupOffsetsRequestGroup| {
        context.access.check_group(it.group_id.as_str()).is_ok()
    };
    let synced = match request.groups.iter().any(may_ask) {
        true => sync_metadata(&context.broker).await,
        false => Ok(()),
    };
    let (mut seen, mut groups) = (BTreeSet::new(), Vec::new());
    for group in request.groups {
        if seen.insert(group.group_id.as_str().to_owned()) {
            groups.push(describe_group(&context, group, &synced).await);
        }
    }
    DescribeShareGroupOffsetsResponseData { groups, ..Default::default() }
}

/// An autoscaler takes a missing partition for one without work, so the list must not be stale.
async fn sync_metadata(broker: &Broker) -> Result<(), Refusal> {
    match timeout(SYNC_WAIT, broker.cluster.sync_metadata()).await {
        Ok(Ok(_)) => Ok(()),
        _ => Err(ErrorCode::CoordinatorLoadInProgress.because("The metadata has no leader.")),
    }
}

async fn describe_group(
    Context { broker, access, .. }: &Context,
    asked: DescribeShareGroupOffsetsRequestGroup,
    synced: &Result<(), Refusal>,
) -> DescribeShareGroupOffsetsResponseGroup {
    let group = asked.group_id.as_str();
    if let Err(refusal) = access.check_group(group).and_then(|()| synced.clone()) {
        return DescribeShareGroupOffsetsResponseGroup {
            group_id: asked.group_id,
            error_code: refusal.error_code(),
            error_message: refusal.error_message(),
            ..Default::default()
        };
    }
    let mut positions = broker.queues.positions(group).await;
    positions.retain(|topic, _| access.allows(Need::Consume(group), topic));
    let mut wanted = BTreeMap::<&str, Vec<i32>>::new();
    match &asked.topics {
        Some(topics) => {
            wanted.extend(topics.iter().map(|it| (it.topic_name.as_str(), it.partitions.clone())))
        }
        None => wanted
            .extend(positions.iter().map(|(name, all)| (&**name, (0..all.len() as i32).collect()))),
    }
    let metadata = broker.metadata();
    let topics = wanted.into_iter().map(|(name, indexes)| {
        let topic_name = text(name);
        let denied = access.check_topic(Need::Consume(group), name).err().map(Err);
        let describe = |index: i32| {
            let position =
                positions.get(name).and_then(|all| all.get(usize::try_from(index).ok()?));
            describe_partition(index, denied.as_ref().or(position))
        };
        DescribeShareGroupOffsetsResponseTopic {
            topic_id: if denied.is_none() {
                uuid_of(&metadata, &topic_name)
            } else {
                KafkaUuid::default()
            },
            topic_name,
            partitions: indexes.into_iter().map(describe).collect(),
            ..Default::default()
        }
    });
    let topics = topics.collect();
    DescribeShareGroupOffsetsResponseGroup {
        group_id: asked.group_id,
        topics,
        ..Default::default()
    }
}

/// As in Kafka, it is no error if the group does not read the partition.
fn describe_partition(
    partition_index: i32,
    position: Option<&Result<QueuePosition, Refusal>>,
) -> DescribeShareGroupOffsetsResponsePartition {
    let known = position.and_then(|it| it.as_ref().ok());
    DescribeShareGroupOffsetsResponsePartition {
        partition_index,
        start_offset: known.map_or(-1, |it| it.start_offset),
        leader_epoch: known.map_or(-1, |it| it.leader_epoch),
        lag: known.map_or(-1, |it| it.backlog as i64),
        error_code: position.map_or(0, Outcome::error_code),
        error_message: position.and_then(Outcome::error_message),
        ..Default::default()
    }
}

pub(crate) async fn alter(
    context: Context,
    request: AlterShareGroupOffsetsRequestData,
) -> AlterShareGroupOffsetsResponseData {
    let (broker, group) = (&context.broker, request.group_id.as_str());
    let prepared = async {
        context.access.check_manages_group(group)?;
        broker.groups.check_share_group(group, ShareGroupCheck::EmptyOrNew).await?;
        let metadata = broker.cluster.sync_metadata().await?;
        let named = request.topics.iter().filter(|topic| {
            let named = Named::ByName(&topic.topic_name);
            let exists = |index| named.find(&metadata, index, &context.access, Need::Read).is_ok();
            context.access.check_queue(&metadata, group, topic.topic_name.as_str()).is_ok()
                && topic.partitions.iter().any(|it| exists(it.partition_index))
        });
        let ids = named.filter_map(|topic| Some(metadata.topic(topic.topic_name.as_str())?.id));
        let command = Command::track_topics(group, ids, broker.process.now().unix_ms);
        broker.cluster.propose_metadata(command).await
    };
    if let Err(refusal) = prepared.await {
        let (error_code, error_message) = (refusal.error_code(), refusal.error_message());
        return AlterShareGroupOffsetsResponseData {
            error_code,
            error_message,
            ..Default::default()
        };
    }
    let mut responses = Vec::new();
    for topic in &request.topics {
        let asked: Vec<_> =
            topic.partitions.iter().map(|it| (it.partition_index, it.start_offset)).collect();
        let (name, metadata) = (&topic.topic_name, broker.metadata());
        let allowed = context.access.check_queue(&metadata, group, name.as_str());
        let resets = stream::iter(asked)
            .map(|(index, offset)| reset(&context, allowed.clone(), group, name, index, offset));
        responses.push(AlterShareGroupOffsetsResponseTopic {
            topic_name: topic.topic_name.clone(),
            topic_id: visible_uuid(&context, &metadata, name),
            partitions: resets.buffered(CONCURRENT_RESETS).collect().await,
            ..Default::default()
        });
    }
    AlterShareGroupOffsetsResponseData { responses, ..Default::default() }
}

async fn reset(
    context: &Context,
    allowed: Result<(), Refusal>,
    group: &str,
    topic: &KafkaString,
    partition_index: i32,
    offset: Offset,
) -> AlterShareGroupOffsetsResponsePartition {
    let outcome = match allowed {
        Ok(()) => {
            let topic = topic.as_str();
            let detail = format!("{topic}-{partition_index} to offset {offset}");
            let act = context.begin(AuditEvent::Rewind, group, detail);
            let moved = context.broker.queues.seek(group, topic, partition_index, offset).await;
            act.end(&moved);
            moved
        }
        denied => denied,
    };
    let (error_code, error_message) = (outcome.error_code(), outcome.error_message());
    AlterShareGroupOffsetsResponsePartition {
        partition_index,
        error_code,
        error_message,
        ..Default::default()
    }
}

pub(crate) async fn delete(
    context: Context,
    request: DeleteShareGroupOffsetsRequestData,
) -> DeleteShareGroupOffsetsResponseData {
    let (broker, group) = (&context.broker, request.group_id.as_str());
    let deleted = async {
        context.access.check_manages_group(group)?;
        broker.groups.check_share_group(group, ShareGroupCheck::Empty).await?;
        let metadata = broker.cluster.sync_metadata().await?;
        let tracked = |name: &KafkaString| {
            context.access.check_topic(Need::Consume(group), name.as_str())?;
            let unknown = |why| ErrorCode::UnknownTopicOrPartition.because(why);
            let id = metadata.topic(name.as_str()).ok_or_else(|| unknown("no such topic"))?.id;
            metadata.check_group_deletion(group, Some(name.as_str()))?;
            let tracks = metadata.group(group).is_some_and(|it| it.tracked.contains_key(&id));
            tracks.then_some(id).ok_or_else(|| unknown("the group has no offsets for this topic"))
        };
        let outcomes: Vec<_> =
            request.topics.iter().map(|topic| tracked(&topic.topic_name)).collect();
        let ids = outcomes.iter().flatten().copied();
        let mut acts = Vec::new();
        for (topic, outcome) in request.topics.iter().zip(&outcomes) {
            let topic = topic.topic_name.as_str();
            match outcome {
                Ok(_) => acts.push(context.begin(AuditEvent::DeleteOffsets, group, topic)),
                Err(refusal) => context.note_policy(group, refusal),
            }
        }
        let command = Command::untrack_topics(group, ids, broker.process.now().unix_ms);
        let untracked = broker.cluster.propose_metadata(command).await;
        acts.into_iter().for_each(|act| act.end(&untracked));
        untracked?;
        let responses = request.topics.iter().zip(outcomes).map(|(topic, outcome)| {
            DeleteShareGroupOffsetsResponseTopic {
                topic_name: topic.topic_name.clone(),
                topic_id: visible_uuid(&context, &metadata, &topic.topic_name),
                error_code: outcome.error_code(),
                error_message: outcome.error_message(),
                ..Default::default()
            }
        });
        Ok::<Vec<_>, Refusal>(responses.collect())
    };
    let deleted = deleted.await;
    DeleteShareGroupOffsetsResponseData {
        error_code: deleted.error_code(),
        error_message: deleted.error_message(),
        responses: deleted.unwrap_or_default(),
        ..Default::default()
    }
}
