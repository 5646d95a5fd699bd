use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use guichet_cluster::settings::{Resource, Scope};
use guichet_cluster::{Metadata, NewTopic};
use guichet_model::{ErrorCode, Refusal};
use guichet_node::Changes;
use kacrab_protocol::generated::create_topics_request::CreatableTopic;
use kacrab_protocol::generated::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kacrab_protocol::generated::{CreateTopicsRequestData, CreateTopicsResponseData};

use super::resources::config_source;
use super::{Repeated, broker_ids, patience};
use crate::Context;
use crate::access::Need;
use crate::convert::{Outcome, optional, text, topic_uuid};

const BROKERS_CHOICE: i32 = -1;

pub(crate) async fn handle(
    context: Context,
    request: CreateTopicsRequestData,
) -> CreateTopicsResponseData {
    let repeated = Repeated::among(request.topics.iter().map(|topic| topic.name.as_str()));
    let changes = context.broker.planner.changes(request.validate_only).await;
    let (mut topics, mut logs) = (Vec::new(), Vec::new());
    for together in request.topics.chunks(Changes::AT_ONCE) {
        let outcomes =
            join_all(together.iter().map(|asked| create(&context, &changes, &repeated, asked)))
                .await;
        for (asked, created) in together.iter().zip(outcomes) {
            let name = asked.name.as_str();
            let mut result = CreatableTopicResult {
                name: asked.name.clone(),
                error_code: created.error_code(),
                error_message: created.error_message(),
                ..Default::default()
            };
            if let Ok(metadata) = &created
                && let Some(topic) = metadata.topic(name)
            {
                result.num_partitions = topic.partition_count();
                result.replication_factor = topic.replication_factor() as i16;
                result.configs = settings(metadata, name);
                if !request.validate_only {
                    result.topic_id = topic_uuid(topic.id);
                    logs.extend(topic.logs());
                }
            }
            topics.push(result);
        }
    }
    changes.publish().await;
    context.broker.cluster.until_led(logs, patience(request.timeout_ms)).await;
    CreateTopicsResponseData { topics, ..Default::default() }
}

async fn create(
    context: &Context,
    changes: &Changes<'_>,
    repeated: &Repeated<&str>,
    asked: &CreatableTopic,
) -> Result<Arc<Metadata>, Refusal> {
    context.access.check_topic(Need::Manage, asked.name.as_str())?;
    if !asked.assignments.is_empty() {
        context.access.check_places_replicas()?;
    }
    repeated.check(&asked.name.as_str())?;
    let new = new_topic(asked)?;
    let created = changes.make(|metadata, around| metadata.plan_topic(new, around)).await;
    created.inspect_err(|refusal| context.note_policy(asked.name.as_str(), refusal))
}

fn new_topic(asked: &CreatableTopic) -> Result<NewTopic, Refusal> {
    // Any other negative number is refused as zero is.
    let number = |given: i32| (given != BROKERS_CHOICE).then(|| given.try_into().unwrap_or(0));
    let (partitions, replication_factor) =
        (number(asked.num_partitions), number(asked.replication_factor.into()));
    if !asked.assignments.is_empty() && partitions.or(replication_factor).is_some() {
        let cause = "with assignments, the partition count and the replication factor must be -1";
        return Err(ErrorCode::InvalidRequest.because(cause));
    }
    let by_partition: BTreeMap<_, _> =
        asked.assignments.iter().map(|given| (given.partition_index, &given.broker_ids)).collect();
    if !by_partition.keys().copied().eq(0..asked.assignments.len() as i32) {
        let cause = "the assigned partitions must be numbered from 0, once each and without gaps";
        return Err(ErrorCode::InvalidReplicaAssignment.because(cause));
    }
    let settings = asked.configs.iter().map(|config| match optional(&config.value) {
        Some(value) => Ok((config.name.to_string(), value.into())),
        None => Err(ErrorCode::InvalidConfig.because(format!("{} has no value", config.name))),
    });
    Ok(NewTopic {
        name: asked.name.to_string(),
        partitions,
        replication_factor,
        assignments: by_partition.values().map(|ids| broker_ids(ids)).collect::<Result<_, _>>()?,
        settings: settings.collect::<Result<_, _>>()?,
    })
}

fn settings(metadata: &Metadata, topic: &str) -> Option<Vec<CreatableTopicConfigs>> {
    let layers = metadata.layers(Resource::Topic(topic)).ok()?;
    let configs = Scope::Topic.settings().map(|setting| {
        let in_force = layers.candidates(setting).swap_remove(0);
        CreatableTopicConfigs {
            name: text(&setting.name),
            value: Some(text(in_force.value)),
            config_source: config_source(Scope::Topic, in_force.source),
            ..Default::default()
        }
    });
    Some(configs.collect())
}
