use futures::future::join_all;
use guichet_model::{ErrorCode, Refusal, TopicId};
use guichet_node::{AuditEvent, Changes};
use kacrab_protocol::generated::delete_topics_response::DeletableTopicResult;
use kacrab_protocol::generated::{DeleteTopicsRequestData, DeleteTopicsResponseData};

use super::Repeated;
use crate::Context;
use crate::access::Need;
use crate::convert::{Outcome, optional, text, topic_id, topic_uuid};

/// By name or by id; whichever is not given is null or nil.
type Asked<'a> = (Option<&'a str>, TopicId);

pub(crate) async fn handle(
    context: Context,
    request: DeleteTopicsRequestData,
) -> DeleteTopicsResponseData {
    let by_name = request.topic_names.iter().map(|name| (Some(name.as_str()), TopicId::default()));
    let by_either =
        request.topics.iter().map(|topic| (optional(&topic.name), topic_id(topic.topic_id)));
    let all: Vec<Asked<'_>> = by_name.chain(by_either).collect();
    let repeated = Repeated::among(all.iter().copied());

    let changes = context.broker.planner.changes(false).await;
    let mut responses = Vec::new();
    for together in all.chunks(Changes::AT_ONCE) {
        let outcomes =
            join_all(together.iter().map(|&asked| delete(&context, &changes, &repeated, asked)))
                .await;
        for (&(name, id), deleted) in together.iter().zip(outcomes) {
            let (name, id) = deleted.as_ref().map_or((name, id), |(name, id)| (Some(name), *id));
            responses.push(DeletableTopicResult {
                name: name.map(text),
                topic_id: topic_uuid(id),
                error_code: deleted.error_code(),
                error_message: deleted.error_message(),
                ..Default::default()
            });
        }
    }
    changes.publish().await;
    DeleteTopicsResponseData { responses, ..Default::default() }
}

async fn delete(
    context: &Context,
    changes: &Changes<'_>,
    repeated: &Repeated<Asked<'_>>,
    asked: Asked<'_>,
) -> Result<(String, TopicId), Refusal> {
    let metadata = context.broker.metadata();
    let name = asked.0.or_else(|| Some(&*metadata.topic_by_id(asked.1)?.name));
    name.map_or(Ok(()), |name| context.access.check_topic(Need::Manage, name))?;
    repeated.check(&asked)?;
    let lost = context.broker.queues.topic_losses(name.unwrap_or_default()).await;
    let (mut deleted, mut act) = (Default::default(), None);
    let deleting = changes.make(|metadata, _| {
        let topic = match asked {
            (Some(name), id) if id.0.is_nil() => metadata.topic(name).ok_or_else(|| {
                ErrorCode::UnknownTopicOrPartition.because(format!("there is no topic {name}"))
            }),
            (None, id) if !id.0.is_nil() => (metadata.topic_by_id(id))
                .ok_or_else(|| ErrorCode::UnknownTopicId.because("no topic has this id")),
            _ => Err(ErrorCode::InvalidRequest.because("give either a topic's name or its id")),
        }?;
        // An id that was unknown above may be known by now.
        context.access.check_topic(Need::Manage, &topic.name)?;
        deleted = (topic.name.to_string(), topic.id);
        act = Some(context.begin(AuditEvent::DeleteTopic, &topic.name, ""));
        metadata.plan_topic_deletion(topic, lost)
    });
    let outcome = deleting.await;
    act.into_iter().for_each(|act| act.end(&outcome));
    outcome?;
    Ok(deleted)
}
