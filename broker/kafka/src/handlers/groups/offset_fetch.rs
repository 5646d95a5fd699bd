//! OffsetFetch. A request from before version 8 is served as a batch of one group.

use std::collections::{BTreeMap, BTreeSet};

use guichet_cluster::Metadata;
use guichet_groups::offsets::Committed;
use guichet_model::{ErrorCode, Refusal, TopicPartition};
use kacrab_protocol::generated::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kacrab_protocol::generated::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kacrab_protocol::generated::{OffsetFetchRequestData, OffsetFetchResponseData};

use super::for_each_group;
use super::offsets::find_topic;
use crate::Context;
use crate::access::Need;
use crate::convert::{Outcome, optional, text, topic_uuid};

const FIRST_BATCHED_VERSION: i16 = 8;

pub(crate) async fn handle(
    context: Context,
    request: OffsetFetchRequestData,
) -> OffsetFetchResponseData {
    if context.version >= FIRST_BATCHED_VERSION {
        let context = &context;
        let fetch = |group: OffsetFetchRequestGroup| async move {
            let topics = fetch(context, &group, request.require_stable).await;
            OffsetFetchResponseGroup {
                group_id: group.group_id,
                error_code: topics.error_code(),
                topics: topics.unwrap_or_default(),
                ..Default::default()
            }
        };
        let groups = for_each_group(request.groups, |group| &group.group_id, fetch).await;
        return OffsetFetchResponseData { groups, ..Default::default() };
    }
    let topics = request.topics.map(|topics| {
        let topics = topics.into_iter().map(|topic| OffsetFetchRequestTopics {
            name: topic.name,
            partition_indexes: topic.partition_indexes,
            ..Default::default()
        });
        topics.collect()
    });
    let group =
        OffsetFetchRequestGroup { group_id: request.group_id, topics, ..Default::default() };
    let (error_code, topics) = match fetch(&context, &group, request.require_stable).await {
        Ok(topics) => (0, topics),
        // Version 1 has a code for each partition only.
        Err(refusal) if context.version == 1 => {
            let refused =
                |topic| answer(topic, |number| Some(partition(number, None, refusal.error_code())));
            (0, group.topics.iter().flatten().map(refused).collect())
        }
        Err(refusal) => (refusal.error_code(), Vec::new()),
    };
    let topics = topics.into_iter().map(unbatched).collect();
    OffsetFetchResponseData { error_code, topics, ..Default::default() }
}

async fn fetch(
    context: &Context,
    group: &OffsetFetchRequestGroup,
    require_stable: bool,
) -> Result<Vec<OffsetFetchResponseTopics>, Refusal> {
    let find = |metadata: &Metadata, topic: &OffsetFetchRequestTopics| {
        find_topic(context, metadata, &group.group_id, &topic.name, topic.topic_id)
    };
    let id = group.group_id.as_str();
    context.access.check_group(id)?;
    let is_unknown = |topic| find(&context.broker.metadata(), topic).is_err();
    if group.topics.iter().flatten().any(is_unknown) {
        context.broker.cluster.catch_up().await;
    }
    let is_member = group.member_id.is_some() || group.member_epoch >= 0;
    let member = is_member.then(|| (optional(&group.member_id).unwrap_or(""), group.member_epoch));
    let offsets = context.broker.groups.fetch_offsets(id, member).await?;
    let metadata = &*offsets.metadata;
    let mut wanted = group.topics.as_ref().map(|topics| {
        let known = topics.iter().filter_map(|asked| Some((find(metadata, asked).ok()?, asked)));
        let partitions = known.flat_map(|(topic, asked)| {
            asked
                .partition_indexes
                .iter()
                .map(move |&partition| TopicPartition { topic, partition })
        });
        partitions.collect::<BTreeSet<_>>()
    });
    let found = offsets.select(wanted.as_ref());
    let unstable = if require_stable { offsets.unstable() } else { BTreeSet::new() };
    let stable = |id: TopicPartition, found: Option<&Committed>| match unstable.contains(&id) {
        true => partition(id.partition, None, ErrorCode::UnstableOffsetCommit.into()),
        false => partition(id.partition, found, 0),
    };

    let (Some(topics), Some(unanswered)) = (&group.topics, &mut wanted) else {
        let mut all = all(&found, metadata, stable);
        all.retain(|topic| context.access.allows(Need::Consume(id), topic.name.as_str()));
        return Ok(all);
    };
    let found: BTreeMap<TopicPartition, Committed> = found.into_iter().collect();
    let topics = topics.iter().map(|asked| {
        let topic = find(metadata, asked);
        answer(asked, |number| match topic {
            Ok(topic) => {
                // Once each, or a small request could ask for the same metadata without end.
                let id = unanswered.take(&TopicPartition { topic, partition: number })?;
                Some(stable(id, found.get(&id)))
            }
            Err(ErrorCode::UnknownTopicOrPartition) => Some(partition(number, None, 0)),
            Err(code) => Some(partition(number, None, code.into())),
        })
    });
    Ok(topics.collect())
}

fn all(
    sorted: &[(TopicPartition, Committed)],
    metadata: &Metadata,
    partition: impl Fn(TopicPartition, Option<&Committed>) -> OffsetFetchResponsePartitions,
) -> Vec<OffsetFetchResponseTopics> {
    let topics = sorted.chunk_by(|(a, _), (b, _)| a.topic == b.topic).filter_map(|offsets| {
        let topic = metadata.topic_by_id(offsets[0].0.topic)?;
        Some(OffsetFetchResponseTopics {
            name: text(&*topic.name),
            topic_id: topic_uuid(topic.id),
            partitions: offsets.iter().map(|(id, found)| partition(*id, Some(found))).collect(),
            ..Default::default()
        })
    });
    topics.collect()
}

fn answer(
    asked: &OffsetFetchRequestTopics,
    partition: impl FnMut(i32) -> Option<OffsetFetchResponsePartitions>,
) -> OffsetFetchResponseTopics {
    OffsetFetchResponseTopics {
        name: asked.name.clone(),
        topic_id: asked.topic_id,
        partitions: asked.partition_indexes.iter().copied().filter_map(partition).collect(),
        ..Default::default()
    }
}

fn partition(
    number: i32,
    found: Option<&Committed>,
    error_code: i16,
) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions {
        partition_index: number,
        committed_offset: found.map_or(-1, |found| found.offset),
        committed_leader_epoch: found.map_or(-1, |found| found.leader_epoch),
        metadata: Some(text(found.map_or("", |found| &found.metadata))),
        error_code,
        ..Default::default()
    }
}

fn unbatched(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| OffsetFetchResponsePartition {
        partition_index: partition.partition_index,
        committed_offset: partition.committed_offset,
        committed_leader_epoch: partition.committed_leader_epoch,
        metadata: partition.metadata,
        error_code: partition.error_code,
        ..Default::default()
    });
    OffsetFetchResponseTopic {
        name: topic.name,
        partitions: partitions.collect(),
        ..Default::default()
    }
}
