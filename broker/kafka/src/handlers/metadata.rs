use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use futures::future::join_all;
use guichet_cluster::{Metadata, NewTopic, OffsetsTopic, Placement, Topic, check_topic_name};
use guichet_model::{BrokerId, ErrorCode, TopicId};
use guichet_node::Broker;
use kacrab_protocol::KafkaString;
use kacrab_protocol::generated::metadata_request::MetadataRequestTopic;
use kacrab_protocol::generated::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kacrab_protocol::generated::{MetadataRequestData, MetadataResponseData};
use tokio::time::{sleep, timeout};

use super::partitions::{Endpoint, Named, leader_epoch};
use crate::access::{NOT_ASKED, Need};
use crate::convert::{text, topic_uuid};
use crate::{Access, Context};

/// Clients depend on this reply to get over a failure, so it never waits long for the metadata.
const CATCH_UP_WAIT: Duration = Duration::from_millis(250);
const CREATION_WAIT: Duration = Duration::from_secs(1);
/// The rest are created when the client asks again.
const MAX_CREATIONS: usize = 100;

pub(crate) async fn handle(context: Context, request: MetadataRequestData) -> MetadataResponseData {
    let Context { broker, access, listener, .. } = &context;
    let is_current = is_current(broker).await;
    // Version 0 has no null, and means all topics by an empty list.
    let mut wanted = request.topics.filter(|topics| context.version > 0 || !topics.is_empty());
    let mut refused = Vec::new();
    if let Some(wanted) = &mut wanted {
        let mut seen = HashSet::new();
        wanted.retain(|topic| seen.insert((topic.name.clone(), topic.topic_id)));
        if is_current {
            refused = find_or_create(&context, wanted, request.allow_auto_topic_creation).await;
        }
    }

    let metadata = broker.metadata();
    let live: BTreeSet<_> = (metadata.brokers())
        .filter(|it| listener.address(it).is_some() && broker.cluster.is_alive(it.id))
        .map(|it| it.id)
        .collect();
    let operations = |asked, allowed| if asked { allowed } else { NOT_ASKED };
    let is_visible = |topic: &&Topic| access.allows(Need::Describe, &topic.name);
    let entry = |name: &str,
                 id: TopicId,
                 placements: &mut dyn Iterator<Item = (i32, &Placement)>| {
        MetadataResponseTopic {
            name: Some(text(name)),
            topic_id: topic_uuid(id),
            is_internal: id == OffsetsTopic::ID,
            partitions: placements.map(|(index, it)| partition(broker, &live, index, it)).collect(),
            topic_authorized_operations: operations(
                request.include_topic_authorized_operations,
                access.topic_operations(name),
            ),
            ..Default::default()
        }
    };
    let describe = |topic: &Topic| entry(&topic.name, topic.id, &mut topic.placements());
    let find = |named: Named<'_>| match named.offsets_topic(&metadata, access, Need::Describe) {
        Some(topic) => {
            topic.map(|it| entry(OffsetsTopic::NAME, OffsetsTopic::ID, &mut it.placements()))
        }
        None => named.topic(&metadata, access, Need::Describe).map(describe),
    };
    let topics: Vec<_> = match wanted {
        None => metadata.topics().map(AsRef::as_ref).filter(is_visible).map(describe).collect(),
        Some(wanted) => (wanted.iter())
            .map(|wanted| match find(named(wanted)) {
                Ok(topic) => topic,
                Err(refusal) => missing(wanted, refusal.code, &refused, context.version),
            })
            .collect(),
    };

    let is_whole = |topic: &MetadataResponseTopic| {
        topic.error_code == 0 && topic.partitions.iter().all(|it| it.error_code == 0)
    };
    if !is_current && (topics.is_empty() || !topics.iter().all(is_whole)) {
        context.send_away();
    }

    // A broker that is out of touch cannot tell who is down, and its clients need somewhere to go.
    let brokers = metadata.brokers().filter(|it| !is_current || broker.cluster.is_listed(it.id));
    let brokers = brokers.filter_map(|it| Endpoint::of(it, *listener));
    let brokers = brokers.map(|Endpoint { node_id, host, port, rack }| MetadataResponseBroker {
        node_id,
        host,
        port,
        rack,
        ..Default::default()
    });
    MetadataResponseData {
        brokers: brokers.collect(),
        cluster_id: metadata.cluster_id().map(text),
        controller_id: controller(broker, is_current),
        topics,
        cluster_authorized_operations: operations(
            request.include_cluster_authorized_operations,
            access.cluster_operations(),
        ),
        ..Default::default()
    }
}

/// One that has just started gets a moment to catch up.
pub(super) async fn is_current(broker: &Broker) -> bool {
    broker.readiness.is_current()
        || timeout(CATCH_UP_WAIT, broker.readiness.confirm_metadata()).await.unwrap_or(false)
}

/// Any broker that reaches the metadata's leader takes what Kafka's clients send to the controller.
pub(super) fn controller(broker: &Broker, is_current: bool) -> i32 {
    if is_current { broker.id().into() } else { -1 }
}

fn named(wanted: &MetadataRequestTopic) -> Named<'_> {
    match &wanted.name {
        Some(name) if wanted.topic_id.is_nil() => Named::ByName(name),
        _ => Named::ById(wanted.topic_id),
    }
}

fn is_unknown(metadata: &Metadata, access: &Access, wanted: &MetadataRequestTopic) -> bool {
    if named(wanted).offsets_topic(metadata, access, Need::Describe).is_some() {
        return false;
    }
    let found = named(wanted).topic(metadata, access, Need::Describe);
    found.is_err_and(|refusal| refusal.code != ErrorCode::TopicAuthorizationFailed)
}

/// Brings the missing topics into this broker's metadata, as far as can be. Returns why some could
/// not be created.
async fn find_or_create(
    context @ Context { broker, access, .. }: &Context,
    wanted: &[MetadataRequestTopic],
    may_create: bool,
) -> Vec<(KafkaString, ErrorCode)> {
    let metadata = broker.metadata();
    if !wanted.iter().any(|wanted| is_unknown(&metadata, access, wanted)) {
        return Vec::new();
    }
    // The client may have just created it through another broker.
    let Ok(Ok(metadata)) = timeout(CATCH_UP_WAIT, broker.cluster.sync_metadata()).await else {
        return Vec::new();
    };
    if !may_create || !metadata.settings().auto_create_topics {
        return Vec::new();
    }
    let missing = wanted.iter().filter_map(|wanted| match named(wanted) {
        Named::ByName(name) if is_unknown(&metadata, access, wanted) => Some(name),
        _ => None,
    });
    let legal = missing.filter(|name| check_topic_name(name.as_str()).is_ok());
    let creations: Vec<_> =
        legal.take(MAX_CREATIONS).map(|name| create(context, name.clone())).collect();
    join_all(creations).await.into_iter().flatten().collect()
}

/// Waits for the leaders too, which spares the client a pause before its next try.
async fn create(
    context @ Context { broker, access, .. }: &Context,
    name: KafkaString,
) -> Option<(KafkaString, ErrorCode)> {
    if let Err(refusal) = access.check_topic(Need::Manage, name.as_str()) {
        return Some((name, refusal.code));
    }
    let creation = async {
        let new = NewTopic { name: name.to_string(), ..Default::default() };
        let topic = match broker.planner.create_topic(new).await {
            Ok(topic) => topic,
            Err(refusal) => {
                context.note_policy(name.as_str(), &refusal);
                return Some(refusal.code);
            }
        };
        while topic.partitions.iter().any(|it| broker.cluster.leader(it.log).is_none()) {
            sleep(Duration::from_millis(10)).await;
        }
        None
    };
    let refused = timeout(CREATION_WAIT, creation).await.ok()??;
    Some((name, refused))
}

fn missing(
    wanted: &MetadataRequestTopic,
    code: ErrorCode,
    refused: &[(KafkaString, ErrorCode)],
    version: i16,
) -> MetadataResponseTopic {
    let (name, error) = match named(wanted) {
        // A null name came with version 12.
        Named::ById(_) => ((version < 12).then(KafkaString::default), code),
        Named::ByName(name) if code == ErrorCode::TopicAuthorizationFailed => {
            (Some(name.clone()), code)
        }
        Named::ByName(name) => {
            let illegal = check_topic_name(name.as_str()).err().map(|refusal| refusal.code);
            let refused = refused.iter().find(|(it, _)| it == name).map(|(_, code)| *code);
            (Some(name.clone()), illegal.or(refused).unwrap_or(code))
        }
    };
    MetadataResponseTopic {
        error_code: error.into(),
        name,
        topic_id: wanted.topic_id,
        ..Default::default()
    }
}

fn partition(
    broker: &Broker,
    live: &BTreeSet<BrokerId>,
    partition_index: i32,
    placement: &Placement,
) -> MetadataResponsePartition {
    let leader =
        broker.cluster.leader(placement.log).filter(|leader| live.contains(&leader.broker));
    let replicas = |chosen: &dyn Fn(&BrokerId) -> bool| {
        placement.hosted().map(|replica| replica.broker()).filter(chosen).map(i32::from).collect()
    };
    MetadataResponsePartition {
        error_code: if leader.is_some() { 0 } else { ErrorCode::LeaderNotAvailable.into() },
        partition_index,
        leader_id: leader.as_ref().map_or(-1, |leader| leader.broker.into()),
        leader_epoch: leader.as_ref().map_or(-1, leader_epoch),
        replica_nodes: replicas(&|_| true),
        isr_nodes: replicas(&|id| {
            leader.as_ref().is_some_and(|leader| leader.in_sync.contains(id))
        }),
        offline_replicas: replicas(&|id| !live.contains(id)),
        ..Default::default()
    }
}
