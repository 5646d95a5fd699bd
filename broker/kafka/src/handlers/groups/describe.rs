//! DescribeGroups, ConsumerGroupDescribe and ShareGroupDescribe. Each knows its own kind of group,
//! and says of any other that it is not found.

use std::sync::Arc;

use guichet_cluster::Metadata;
use guichet_groups::{State, classic, consumer, share};
use guichet_model::{ErrorCode, Refusal, TopicId, TopicPartition};
use kacrab_protocol::KafkaString;
use kacrab_protocol::generated::{
    ConsumerGroupDescribeRequestData, ConsumerGroupDescribeResponseData, DescribeGroupsRequestData,
    DescribeGroupsResponseData, ShareGroupDescribeRequestData, ShareGroupDescribeResponseData,
    consumer_group_describe_response as consumer_reply, describe_groups_response as classic_reply,
    share_group_describe_response as share_reply,
};

use super::{by_topic, for_each_group, read_group};
use crate::access::{NOT_ASKED, Need};
use crate::convert::{Outcome, text, topic_uuid};
use crate::{Access, Context};

fn operations(context: &Context, group: &str, asked: bool) -> i32 {
    if asked { context.access.group_operations(group) } else { NOT_ASKED }
}

/// What a description of one group may show of topics.
struct Sight<'a> {
    access: &'a Access,
    group: &'a str,
    metadata: Arc<Metadata>,
}

impl<'a> Sight<'a> {
    fn new(context: &'a Context, group: &'a str) -> Self {
        Self { access: &context.access, group, metadata: context.broker.metadata() }
    }

    fn shows(&self, topic: &str) -> bool {
        self.access.allows(Need::Consume(self.group), topic)
    }

    fn name_of(&self, id: TopicId) -> Option<KafkaString> {
        let name = &*self.metadata.topic_by_id(id)?.name;
        self.shows(name).then(|| text(name))
    }

    fn names(&self, names: Vec<String>) -> Vec<KafkaString> {
        names.into_iter().filter(|name| self.shows(name)).map(text).collect()
    }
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
    let (context, version) = (&context, context.version);
    let wants_operations = request.include_authorized_operations;
    let describe = |group_id: KafkaString| async move {
        let id = group_id.as_str();
        let mut group = classic_reply::DescribedGroup::default();
        match read_group(context, id, |groups| groups.describe_classic_group(id)).await {
            Ok(found) => {
                let sight = Sight::new(context, id);
                group.group_state = text(found.state.name());
                group.protocol_type = text(found.protocol_type);
                group.protocol_data = text(found.protocol);
                group.members =
                    found.members.into_iter().map(|m| classic_member(m, &sight)).collect();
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
            group.authorized_operations = operations(context, id, wants_operations);
        }
        classic_reply::DescribedGroup { group_id, ..group }
    };
    let groups = for_each_group(request.groups, |id| id, describe).await;
    DescribeGroupsResponseData { groups, ..Default::default() }
}

fn classic_member(
    mut member: classic::MemberDescription,
    sight: &Sight<'_>,
) -> classic_reply::DescribedGroupMember {
    // These bytes are the member's own, and cannot be shown in part.
    if member.topic_names().iter().any(|name| !sight.shows(name)) {
        (member.metadata, member.assignment) = Default::default();
    }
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
    let context = &context;
    let wants_operations = request.include_authorized_operations;
    let describe = |group_id: KafkaString| async move {
        let id = group_id.as_str();
        let found =
            read_group(context, id, |groups| check_id(id).and(groups.describe_consumer_group(id)))
                .await;
        let sight = Sight::new(context, id);
        match found {
            Ok(found) => consumer_reply::DescribedGroup {
                group_id: group_id.clone(),
                group_state: text(found.state.name()),
                group_epoch: found.epoch,
                assignment_epoch: found.assignment_epoch,
                assignor_name: text(found.assignor.name()),
                members: found.members.into_iter().map(|m| consumer_member(m, &sight)).collect(),
                authorized_operations: operations(context, id, wants_operations),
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
    sight: &Sight<'_>,
) -> consumer_reply::Member {
    let assignment = |partitions: &[TopicPartition]| {
        let topics = by_topic(partitions).filter_map(|(id, partitions)| {
            Some(consumer_reply::TopicPartitions {
                topic_id: topic_uuid(id),
                topic_name: sight.name_of(id)?,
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
        subscribed_topic_names: sight.names(member.topic_names),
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
    let context = &context;
    context.broker.cluster.catch_up().await;
    let wants_operations = request.include_authorized_operations;
    let describe = |group_id: KafkaString| async move {
        let id = group_id.as_str();
        let found =
            read_group(context, id, |groups| check_id(id).and(groups.describe_share_group(id)))
                .await;
        let sight = Sight::new(context, id);
        match found {
            Ok(found) => share_reply::DescribedGroup {
                group_id: group_id.clone(),
                group_state: text(
                    if found.members.is_empty() { State::Empty } else { State::Stable }.name(),
                ),
                group_epoch: found.epoch,
                assignment_epoch: found.epoch,
                assignor_name: text("simple"),
                members: found.members.into_iter().map(|m| share_member(m, &sight)).collect(),
                authorized_operations: operations(context, id, wants_operations),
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

fn share_member(member: share::MemberDescription, sight: &Sight<'_>) -> share_reply::Member {
    let topics = member.assignment.iter().filter_map(|topic| {
        Some(share_reply::TopicPartitions {
            topic_id: topic_uuid(topic.id),
            topic_name: sight.name_of(topic.id)?,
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
        subscribed_topic_names: sight.names(member.topic_names),
        assignment: share_reply::Assignment {
            topic_partitions: topics.collect(),
            ..Default::default()
        },
        ..Default::default()
    }
}
