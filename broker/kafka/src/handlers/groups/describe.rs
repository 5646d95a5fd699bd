//! DescribeGroups, ConsumerGroupDescribe and ShareGroupDescribe. Each knows its own kind of group,
//! and says of any other that it is not found.

use guichet_cluster::Metadata;
use guichet_groups::{State, classic, consumer, share};
use guichet_model::{ErrorCode, Refusal, TopicPartition};
use kacrab_protocol::KafkaString;
use kacrab_protocol::generated::{
    ConsumerGroupDescribeRequestData, ConsumerGroupDescribeResponseData, DescribeGroupsRequestData,
    DescribeGroupsResponseData, ShareGroupDescribeRequestData, ShareGroupDescribeResponseData,
    consumer_group_describe_response as consumer_reply, describe_groups_response as classic_reply,
    share_group_describe_response as share_reply,
};

use super::{by_topic, for_each_group};
use crate::Context;
use crate::convert::{Outcome, text, topic_uuid};

/// Read, delete, describe, describe configs and alter configs: all that there is for a group.
const ALL_OPERATIONS: i32 = 1 << 3 | 1 << 6 | 1 << 8 | 1 << 10 | 1 << 11;

fn operations(asked: bool) -> i32 {
    if asked { ALL_OPERATIONS } else { i32::MIN }
}

fn check_id(id: &str) -> Result<(), Refusal> {
    match id {
        "" => Err(ErrorCode::InvalidGroupId.because("GroupId can't be empty.")),
        _ => Ok(()),
    }
}

pub(crate) async fn classic(
    context: Context,
    request: DescribeGroupsRequestData,
) -> DescribeGroupsResponseData {
    let (broker, version) = (&context.broker, context.version);
    let authorized_operations = operations(request.include_authorized_operations);
    let describe = |group_id: KafkaString| async move {
        let id = group_id.as_str();
        let mut group = classic_reply::DescribedGroup::default();
        match broker.read_group(id, |groups| groups.describe_classic_group(id)).await {
            Ok(found) => {
                group.group_state = text(found.state.name());
                group.protocol_type = text(found.protocol_type);
                group.protocol_data = text(found.protocol);
                group.members = found.members.into_iter().map(classic_member).collect();
            }
            Err(refusal) => {
                let is_missing = refusal.code == ErrorCode::GroupIdNotFound;
                group.group_state = text(if is_missing { "Dead" } else { "" });
                // Before version 6, a missing group is a dead one and no error.
                if version >= 6 {
                    group.error_message = refusal.error_message();
                }
                if version >= 6 || !is_missing {
                    group.error_code = refusal.error_code();
                }
            }
        }
        if group.error_code == 0 {
            group.authorized_operations = authorized_operations;
        }
        classic_reply::DescribedGroup { group_id, ..group }
    };
    let groups = for_each_group(request.groups, |id| id, describe).await;
    DescribeGroupsResponseData { groups, ..Default::default() }
}

fn classic_member(member: classic::MemberDescription) -> classic_reply::DescribedGroupMember {
    classic_reply::DescribedGroupMember {
        member_id: text(member.identity.member_id),
        group_instance_id: member.identity.instance_id.map(text),
        client_id: text(member.client.id),
        client_host: text(member.client.host),
        member_metadata: member.metadata,
        member_assignment: member.assignment,
        ..Default::default()
    }
}

pub(crate) async fn consumer(
    context: Context,
    request: ConsumerGroupDescribeRequestData,
) -> ConsumerGroupDescribeResponseData {
    let broker = &context.broker;
    let authorized_operations = operations(request.include_authorized_operations);
    let describe = |group_id: KafkaString| async move {
        let id = group_id.as_str();
        let found = broker
            .read_group(id, |groups| check_id(id).and(groups.describe_consumer_group(id)))
            .await;
        let metadata = broker.metadata();
        match found {
            Ok(found) => consumer_reply::DescribedGroup {
                group_id,
                group_state: text(found.state.name()),
                group_epoch: found.epoch,
                assignment_epoch: found.assignment_epoch,
                assignor_name: text(found.assignor.name()),
                members: found.members.into_iter().map(|m| consumer_member(m, &metadata)).collect(),
                authorized_operations,
                ..Default::default()
            },
            Err(refusal) => consumer_reply::DescribedGroup {
                group_id,
                error_code: refusal.error_code(),
                error_message: refusal.error_message(),
                ..Default::default()
            },
        }
    };
    let groups = for_each_group(request.group_ids, |id| id, describe).await;
    ConsumerGroupDescribeResponseData { groups, ..Default::default() }
}

fn consumer_member(
    member: consumer::MemberDescription,
    metadata: &Metadata,
) -> consumer_reply::Member {
    let assignment = |partitions: &[TopicPartition]| {
        let topics = by_topic(partitions).filter_map(|(id, partitions)| {
            Some(consumer_reply::TopicPartitions {
                topic_id: topic_uuid(id),
                topic_name: text(&*metadata.topic_by_id(id)?.name),
                partitions,
                ..Default::default()
            })
        });
        consumer_reply::Assignment { topic_partitions: topics.collect(), ..Default::default() }
    };
    consumer_reply::Member {
        member_id: text(member.id),
        instance_id: member.instance_id.map(text),
        rack_id: member.rack.map(text),
        member_epoch: member.epoch,
        client_id: text(member.client.id),
        client_host: text(member.client.host),
        subscribed_topic_names: member.topic_names.into_iter().map(text).collect(),
        subscribed_topic_regex: Some(text(member.pattern)),
        assignment: assignment(&member.assignment),
        target_assignment: assignment(&member.target),
        member_type: i8::from(!member.is_classic),
        ..Default::default()
    }
}

pub(crate) async fn share(
    context: Context,
    request: ShareGroupDescribeRequestData,
) -> ShareGroupDescribeResponseData {
    let broker = &context.broker;
    broker.catch_up_for_group().await;
    let authorized_operations = operations(request.include_authorized_operations);
    let describe = |group_id: KafkaString| async move {
        let id = group_id.as_str();
        let found =
            broker.read_group(id, |groups| check_id(id).and(groups.describe_share_group(id))).await;
        let metadata = broker.metadata();
        match found {
            Ok(found) => share_reply::DescribedGroup {
                group_id,
                group_state: text(
                    if found.members.is_empty() { State::Empty } else { State::Stable }.name(),
                ),
                group_epoch: found.epoch,
                assignment_epoch: found.epoch,
                assignor_name: text("simple"),
                members: found.members.into_iter().map(|m| share_member(m, &metadata)).collect(),
                authorized_operations,
                ..Default::default()
            },
            Err(refusal) => share_reply::DescribedGroup {
                group_id,
                error_code: refusal.error_code(),
                error_message: refusal.error_message(),
                ..Default::default()
            },
        }
    };
    let groups = for_each_group(request.group_ids, |id| id, describe).await;
    ShareGroupDescribeResponseData { groups, ..Default::default() }
}

fn share_member(member: share::MemberDescription, metadata: &Metadata) -> share_reply::Member {
    let topics = member.assignment.iter().filter_map(|topic| {
        Some(share_reply::TopicPartitions {
            topic_id: topic_uuid(topic.id),
            topic_name: text(&*metadata.topic_by_id(topic.id)?.name),
            partitions: (0..topic.partition_count).collect(),
            ..Default::default()
        })
    });
    share_reply::Member {
        member_id: text(member.id),
        rack_id: member.rack.map(text),
        member_epoch: member.epoch,
        client_id: text(member.client.id),
        client_host: text(member.client.host),
        subscribed_topic_names: member.topic_names.into_iter().map(text).collect(),
        assignment: share_reply::Assignment {
            topic_partitions: topics.collect(),
            ..Default::default()
        },
        ..Default::default()
    }
}
