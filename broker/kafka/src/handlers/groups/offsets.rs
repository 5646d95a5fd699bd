//! OffsetCommit and OffsetDelete.

use futures::TryFutureExt;
use guichet_cluster::Metadata;
use guichet_groups::offsets::{Commit, Committed, Outcomes};
use guichet_model::{ErrorCode, Refusal, TopicId, TopicPartition};
use guichet_node::AuditEvent;
use kacrab_protocol::generated::offset_commit_request::OffsetCommitRequestTopic;
use kacrab_protocol::generated::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kacrab_protocol::generated::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kacrab_protocol::generated::{
    OffsetCommitRequestData, OffsetCommitResponseData, OffsetDeleteRequestData,
    OffsetDeleteResponseData,
};
use kacrab_protocol::{KafkaString, KafkaUuid};

use super::owned;
use crate::Context;
use crate::access::Need;
use crate::convert::Outcome;
use crate::handlers::partitions::Named;

/// Of OffsetCommit and of OffsetFetch.
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 10;

type Located = Result<TopicPartition, ErrorCode>;

pub(crate) fn find_topic(
    context: &Context,
    metadata: &Metadata,
    group: &KafkaString,
    name: &KafkaString,
    id: KafkaUuid,
) -> Result<TopicId, ErrorCode> {
    let named = Named::new(context.version >= FIRST_VERSION_WITH_TOPIC_IDS, name, id);
    let found = (context.access.check_group(group.as_str()))
        .and_then(|()| named.topic(metadata, &context.access, Need::Consume(group.as_str())));
    found.map(|topic| topic.id).map_err(|refusal| refusal.code)
}

pub(crate) fn locate(
    metadata: &Metadata,
    topic: Result<TopicId, ErrorCode>,
    partition: i32,
) -> Located {
    let id = TopicPartition { topic: topic?, partition };
    metadata.partition(id).map(|_| id).ok_or(ErrorCode::UnknownTopicOrPartition)
}

/// Every partition of the request, in order. Looks again if one is unknown, as it may be new.
pub(crate) async fn locate_all(
    context: &Context,
    look: impl Fn(&Metadata) -> Vec<Located>,
) -> Vec<Located> {
    let located = look(&context.broker.metadata());
    if located.iter().all(Result::is_ok) {
        return located;
    }
    context.broker.cluster.catch_up().await;
    look(&context.broker.metadata())
}

/// The code for each partition of the request. The coordinator saw only those that were located.
pub(crate) fn codes(
    located: Vec<Located>,
    outcomes: Result<Outcomes, Refusal>,
) -> impl Iterator<Item = i16> {
    let refused = outcomes.error_code();
    let mut outcomes = outcomes.into_iter().flatten();
    located.into_iter().map(move |located| match located {
        Ok(_) => outcomes.next().map_or(refused, |outcome| outcome.error_code()),
        Err(code) => code.into(),
    })
}

pub(crate) async fn commit(
    context: Context,
    request: OffsetCommitRequestData,
) -> OffsetCommitResponseData {
    let located = locate_all(&context, |metadata| {
        let partitions = request.topics.iter().flat_map(|topic| {
            let found =
                find_topic(&context, metadata, &request.group_id, &topic.name, topic.topic_id);
            topic.partitions.iter().map(move |p| locate(metadata, found, p.partition_index))
        });
        partitions.collect()
    });
    let located = located.await;
    let sent = request.topics.iter().flat_map(|topic| &topic.partitions);
    let offsets = sent.zip(&located).filter_map(|(sent, located)| {
        let metadata = owned(&sent.committed_metadata).unwrap_or_default();
        let committed =
            Committed::new(sent.committed_offset, sent.committed_leader_epoch, metadata);
        Some((located.ok()?, committed))
    });
    let commit = Commit {
        member_id: request.member_id.as_str().to_owned(),
        instance_id: owned(&request.group_instance_id),
        epoch: request.generation_id_or_member_epoch,
        knows_member_epochs: context.version >= 9,
        retention_ms: request.retention_time_ms.try_into().ok(),
        offsets: offsets.collect(),
        transaction: None,
    };
    let id = request.group_id.as_str();
    let outcomes = if commit.offsets.is_empty() {
        Ok(Vec::new())
    } else {
        context.broker.groups.change_group(id, |groups| groups.commit_offsets(id, commit)).await
    };
    let mut codes = codes(located, outcomes);
    let answer = |topic: OffsetCommitRequestTopic| OffsetCommitResponseTopic {
        name: topic.name,
        topic_id: topic.topic_id,
        partitions: (topic.partitions.iter().zip(&mut codes))
            .map(|(sent, error_code)| OffsetCommitResponsePartition {
                partition_index: sent.partition_index,
                error_code,
                ..Default::default()
            })
            .collect(),
        ..Default::default()
    };
    let topics = request.topics.into_iter().map(answer).collect();
    OffsetCommitResponseData { topics, ..Default::default() }
}

pub(crate) async fn delete(
    context: Context,
    request: OffsetDeleteRequestData,
) -> OffsetDeleteResponseData {
    if let Err(refusal) = context.access.check_manages_group(request.group_id.as_str()) {
        return OffsetDeleteResponseData { error_code: refusal.error_code(), ..Default::default() };
    }
    let located = locate_all(&context, |metadata| {
        let partitions = request.topics.iter().flat_map(|topic| {
            let found = find_topic(
                &context,
                metadata,
                &request.group_id,
                &topic.name,
                KafkaUuid::default(),
            );
            topic.partitions.iter().map(move |p| locate(metadata, found, p.partition_index))
        });
        partitions.collect()
    });
    let located = located.await;
    let partitions: Vec<TopicPartition> = located.iter().flatten().copied().collect();
    let outcomes = match request.group_id.as_str() {
        "" => Err(ErrorCode::InvalidGroupId.because("GroupId can't be empty.")),
        id => {
            let groups = &context.broker.groups;
            let prepared = groups.prepare(id, |groups| groups.prepare_delete_offsets(id));
            let delete =
                |()| groups.read_group(id, |groups| groups.delete_offsets(id, &partitions));
            let topics = Vec::from_iter(request.topics.iter().map(|it| it.name.as_str()));
            let act = context.begin(AuditEvent::DeleteOffsets, id, topics.join(", "));
            let outcomes = prepared.and_then(delete).await;
            match &outcomes {
                Ok(each) if each.iter().all(Result::is_err) => act.cancel(),
                _ => act.end(&outcomes),
            }
            outcomes
        }
    };
    if outcomes.is_err() {
        return OffsetDeleteResponseData {
            error_code: outcomes.error_code(),
            ..Default::default()
        };
    }
    let mut codes = codes(located, outcomes);
    let topics = request.topics.into_iter().map(|topic| OffsetDeleteResponseTopic {
        name: topic.name,
        partitions: (topic.partitions.iter().zip(&mut codes))
            .map(|(sent, error_code)| OffsetDeleteResponsePartition {
                partition_index: sent.partition_index,
                error_code,
                ..Default::default()
            })
            .collect(),
        ..Default::default()
    });
    OffsetDeleteResponseData { topics: topics.collect(), ..Default::default() }
}
