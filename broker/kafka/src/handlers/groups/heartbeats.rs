//! ShareGroupHeartbeat and ConsumerGroupHeartbeat.

use std::collections::BTreeSet;

use guichet_groups::consumer::{self, Assignor, Pattern};
use guichet_groups::{Topic, share};
use guichet_model::{Refusal, TopicId, TopicPartition};
use kacrab_protocol::KafkaString;
use kacrab_protocol::generated::{
    ConsumerGroupHeartbeatRequestData, ConsumerGroupHeartbeatResponseData,
    ShareGroupHeartbeatRequestData, ShareGroupHeartbeatResponseData,
    consumer_group_heartbeat_response, share_group_heartbeat_response,
};
use uuid::Uuid;

use super::{by_topic, client, log_invalid_id, owned};
use crate::Context;
use crate::access::Need;
use crate::convert::{Outcome, optional, text, topic_id, topic_uuid};

pub(crate) async fn share(
    context: Context,
    request: ShareGroupHeartbeatRequestData,
) -> ShareGroupHeartbeatResponseData {
    use share_group_heartbeat_response::{Assignment, TopicPartitions};

    let heartbeat = share::Heartbeat {
        member_id: request.member_id.as_str().to_owned(),
        epoch: request.member_epoch,
        client: client(&context),
        rack: owned(&request.rack_id),
        topic_names: request.subscribed_topic_names.as_deref().map(names),
    };
    let whole = |topic: &Topic| TopicPartitions {
        topic_id: topic_uuid(topic.id),
        partitions: (0..topic.partition_count).collect(),
        ..Default::default()
    };
    let id = request.group_id.as_str();
    let heard = async {
        context.access.check_group(id)?;
        for topic in heartbeat.topic_names.iter().flatten() {
            context.access.check_queue(&context.broker.metadata(), id, topic)?;
        }
        context.broker.groups.share_group_heartbeat(id, &heartbeat).await
    };
    match heard.await {
        Ok(reply) => ShareGroupHeartbeatResponseData {
            member_id: Some(request.member_id),
            member_epoch: reply.epoch,
            heartbeat_interval_ms: reply.heartbeat_interval_ms as i32,
            assignment: reply.assignment.map(|topics| {
                let topic_partitions = topics.iter().map(whole).collect();
                Box::new(Assignment { topic_partitions, ..Default::default() })
            }),
            ..Default::default()
        },
        Err(refusal) => ShareGroupHeartbeatResponseData {
            error_code: refusal.error_code(),
            error_message: refusal.error_message(),
            ..Default::default()
        },
    }
}

pub(crate) async fn consumer(
    context: Context,
    mut request: ConsumerGroupHeartbeatRequestData,
) -> ConsumerGroupHeartbeatResponseData {
    use consumer_group_heartbeat_response::{Assignment, TopicPartitions};

    // From version 1 on, a member makes its own id.
    if context.version == 0 && request.member_epoch == 0 && request.member_id.as_str().is_empty() {
        request.member_id = text(TopicId(Uuid::new_v4()).to_string());
    }
    let topic = |(id, partitions)| TopicPartitions {
        topic_id: topic_uuid(id),
        partitions,
        ..Default::default()
    };
    match consumer_heartbeat(&context, &request)
        .await
        .inspect_err(|it| log_invalid_id(&context, it))
    {
        Ok(reply) => ConsumerGroupHeartbeatResponseData {
            member_id: Some(request.member_id),
            member_epoch: reply.epoch,
            heartbeat_interval_ms: reply.heartbeat_interval_ms as i32,
            assignment: reply.assignment.map(|partitions| {
                let topic_partitions = by_topic(&partitions).map(topic).collect();
                Box::new(Assignment { topic_partitions, ..Default::default() })
            }),
            ..Default::default()
        },
        Err(refusal) => ConsumerGroupHeartbeatResponseData {
            error_code: refusal.error_code(),
            error_message: refusal.error_message(),
            ..Default::default()
        },
    }
}

async fn consumer_heartbeat(
    context: &Context,
    request: &ConsumerGroupHeartbeatRequestData,
) -> Result<consumer::Reply, Refusal> {
    let id = request.group_id.as_str();
    check_rights(context, id, &request.subscribed_topic_names)?;
    let heartbeat = consumer::Heartbeat {
        member_id: request.member_id.as_str().to_owned(),
        epoch: request.member_epoch,
        client: client(context),
        user: context.access.user().map(|user| user.name.to_string()),
        instance_id: owned(&request.instance_id),
        rack: owned(&request.rack_id),
        rebalance_timeout_ms: request.rebalance_timeout_ms.try_into().ok(),
        topic_names: request.subscribed_topic_names.as_deref().map(names),
        pattern: optional(&request.subscribed_topic_regex).map(Pattern::new).transpose()?,
        assignor: optional(&request.server_assignor).map(Assignor::named).transpose()?,
        owned: request.topic_partitions.as_ref().map(|topics| {
            let partitions = topics.iter().flat_map(|listed| {
                let topic = topic_id(listed.topic_id);
                listed.partitions.iter().map(move |&partition| TopicPartition { topic, partition })
            });
            partitions.collect()
        }),
    };
    if heartbeat.topic_names.is_some() || heartbeat.pattern.is_some() {
        context.broker.cluster.catch_up().await;
    }
    let groups = &context.broker.groups;
    groups.prepare(id, |groups| groups.prepare_consumer_heartbeat(id, &heartbeat)).await?;
    groups.change_group(id, |groups| groups.consumer_heartbeat(id, &heartbeat)).await
}

fn check_rights(
    context: &Context,
    group: &str,
    topics: &Option<Vec<KafkaString>>,
) -> Result<(), Refusal> {
    context.access.check_group(group)?;
    let check =
        |topic: &KafkaString| context.access.check_topic(Need::Consume(group), topic.as_str());
    topics.iter().flatten().try_for_each(check)
}

fn names(names: &[KafkaString]) -> BTreeSet<String> {
    names.iter().map(|name| name.as_str().to_owned()).collect()
}
