use guichet_cluster::settings::Resource;
use guichet_model::{LogId, Refusal};
use guichet_node::{AuditEvent, Changes};
use kacrab_protocol::generated::create_partitions_request::CreatePartitionsTopic;
use kacrab_protocol::generated::create_partitions_response::CreatePartitionsTopicResult;
use kacrab_protocol::generated::{CreatePartitionsRequestData, CreatePartitionsResponseData};

use super::resources::check_change;
use super::{Repeated, broker_ids, patience};
use crate::Context;
use crate::access::Need;
use crate::convert::Outcome;

pub(crate) async fn handle(
    context: Context,
    request: CreatePartitionsRequestData,
) -> CreatePartitionsResponseData {
    let repeated = Repeated::among(request.topics.iter().map(|topic| topic.name.as_str()));
    let changes = context.broker.planner.changes(request.validate_only).await;
    let (mut results, mut logs) = (Vec::new(), Vec::new());
    for asked in &request.topics {
        let act = (!request.validate_only).then(|| {
            let detail = format!("to {} partitions", asked.count);
            context.begin(AuditEvent::AddPartitions, asked.name.as_str(), detail)
        });
        let grown = grow(&context, &changes, &repeated, asked).await;
        act.into_iter().for_each(|act| act.end(&grown));
        results.push(CreatePartitionsTopicResult {
            name: asked.name.clone(),
            error_code: grown.error_code(),
            error_message: grown.error_message(),
            ..Default::default()
        });
        logs.extend(grown.unwrap_or_default());
    }
    changes.publish().await;
    if !request.validate_only {
        context.broker.cluster.until_led(logs, patience(request.timeout_ms)).await;
    }
    CreatePartitionsResponseData { results, ..Default::default() }
}

/// Returns the topic's logs.
async fn grow(
    context: &Context,
    changes: &Changes<'_>,
    repeated: &Repeated<&str>,
    asked: &CreatePartitionsTopic,
) -> Result<Vec<LogId>, Refusal> {
    let (name, total) = (asked.name.as_str(), asked.count.try_into().unwrap_or(0));
    context.access.check_topic(Need::Manage, name)?;
    if asked.assignments.as_ref().is_some_and(|given| !given.is_empty()) {
        context.access.check_places_replicas()?;
    }
    repeated.check(&name)?;
    let assignments = (asked.assignments.as_ref())
        .map(|given| {
            given.iter().map(|it| broker_ids(&it.broker_ids)).collect::<Result<Vec<_>, _>>()
        })
        .transpose()?;
    let growing = changes.make(|metadata, around| {
        let change = metadata.plan_partitions(name, total, assignments.as_deref(), around)?;
        check_change(&context.access, metadata, Resource::Topic(name), &change)?;
        Ok(change)
    });
    Ok(growing.await?.named_topic(name)?.logs().collect())
}
