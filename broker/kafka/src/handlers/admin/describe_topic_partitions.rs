use std::collections::BTreeSet;

use guichet_cluster::{Metadata, OffsetsTopic, Placement};
use guichet_model::{BrokerId, ErrorCode, Refusal, TopicId};
use guichet_node::View;
use kacrab_protocol::generated::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kacrab_protocol::generated::{
    DescribeTopicPartitionsRequestData, DescribeTopicPartitionsResponseData,
};

use crate::Context;
use crate::access::Need;
use crate::convert::{Outcome, text, topic_uuid};
use crate::handlers::partitions::leader_epoch;

/// Kafka's default for `max.request.partition.size.limit`.
const MAX_PAGE: i32 = 2_000;

pub(crate) async fn handle(
    context: Context,
    request: DescribeTopicPartitionsRequestData,
) -> DescribeTopicPartitionsResponseData {
    context.broker.cluster.catch_up().await;
    let (metadata, access) = (context.broker.metadata(), &context.access);
    let names: BTreeSet<_> = match request.topics[..] {
        [] => metadata
            .topics()
            .map(|topic| &*topic.name)
            .filter(|name| access.allows(Need::Describe, name))
            .collect(),
        _ => request.topics.iter().map(|topic| topic.name.as_str()).collect(),
    };
    let (first_name, first_partition) =
        request.cursor.as_ref().map_or(("", 0), |it| (it.topic_name.as_str(), it.partition_index));
    let mut response = DescribeTopicPartitionsResponseData::default();
    let refused = |name: &str, error_code| DescribeTopicPartitionsResponseTopic {
        error_code,
        name: Some(text(name)),
        ..Default::default()
    };
    if first_partition < 0 {
        response.topics =
            names.iter().map(|name| refused(name, ErrorCode::InvalidRequest.into())).collect();
        return response;
    }

    let mut room = request.response_partition_limit.clamp(1, MAX_PAGE);
    let cursor = |name: &str, partition_index| {
        Some(Box::new(Cursor { topic_name: text(name), partition_index, ..Default::default() }))
    };
    for &name in names.range(first_name..) {
        if room == 0 {
            response.next_cursor = cursor(name, 0);
            break;
        }
        let (id, placements) = match access
            .check_topic(Need::Describe, name)
            .and_then(|()| placements(&metadata, name))
        {
            Ok(found) => found,
            Err(refusal) => {
                response.topics.push(refused(name, refusal.error_code()));
                continue;
            }
        };
        let from = if name == first_name { first_partition } else { 0 };
        let page: Vec<_> =
            placements.iter().copied().skip(from as usize).take(room as usize).collect();
        let view =
            context.broker.cluster.view(&metadata, page.iter().map(|(_, placement)| placement.log));
        response.topics.push(DescribeTopicPartitionsResponseTopic {
            name: Some(text(name)),
            topic_id: topic_uuid(id),
            is_internal: id == OffsetsTopic::ID,
            partitions: page
                .iter()
                .map(|&(index, placement)| partition(&view, index, placement))
                .collect(),
            topic_authorized_operations: access.topic_operations(name),
            ..Default::default()
        });
        room -= page.len() as i32;
        let next = from + page.len() as i32;
        if next < placements.len() as i32 {
            response.next_cursor = cursor(name, next);
            break;
        }
    }
    response
}

type Placements<'a> = Vec<(i32, &'a Placement)>;

fn placements<'a>(
    metadata: &'a Metadata,
    name: &str,
) -> Result<(TopicId, Placements<'a>), Refusal> {
    match metadata.offsets_topic().filter(|_| name == OffsetsTopic::NAME) {
        Some(topic) => Ok((OffsetsTopic::ID, topic.placements().collect())),
        None => metadata.named_topic(name).map(|topic| (topic.id, topic.placements().collect())),
    }
}

fn partition(
    view: &View,
    partition_index: i32,
    placement: &Placement,
) -> DescribeTopicPartitionsResponsePartition {
    let (leader, in_sync) = (view.leader(placement.log), view.in_sync(placement));
    let replicas = |chosen: &dyn Fn(&BrokerId) -> bool| {
        placement.hosted().map(|replica| replica.broker()).filter(chosen).map(i32::from).collect()
    };
    DescribeTopicPartitionsResponsePartition {
        partition_index,
        leader_id: leader.map_or(-1, |leader| leader.broker.into()),
        leader_epoch: leader.map_or(-1, leader_epoch),
        replica_nodes: replicas(&|_| true),
        isr_nodes: replicas(&|id| in_sync.contains(id)),
        offline_replicas: replicas(&|id| !view.live.contains(id)),
        eligible_leader_replicas: Some(Vec::new()),
        last_known_elr: Some(Vec::new()),
        ..Default::default()
    }
}
