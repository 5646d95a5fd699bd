//! Keeps the partitions that a user may not read out of its share session.

use std::collections::BTreeMap;
use std::time::Duration;

use guichet_model::{ErrorCode, Refusal, TopicId, TopicPartition};
use guichet_node::{PartitionReply, ShareReply, ShareRequest};
use guichet_queue::{OPENING_EPOCH, Sessions};
use tokio::time::timeout;

use crate::Context;
use crate::access::Need;

const CATCH_UP_WAIT: Duration = Duration::from_secs(1);

/// Serves what the user may ask for, and refuses the rest partition by partition.
pub(super) async fn serve(
    context: &Context,
    mut request: ShareRequest,
) -> Result<ShareReply, Refusal> {
    context.access.check_group(&request.worker.group)?;
    if context.access.rights().admin {
        return context.broker.queues.share(request).await;
    }
    check_session(context, &request)?;
    let denied = denied_topics(context, &request).await?;
    let mut refused = BTreeMap::<_, PartitionReply>::new();
    request.acknowledgements.retain(|id, _| {
        let refusal = denied.get(&id.topic).cloned();
        refusal.map(|it| refused.entry(*id).or_default().acknowledged = Err(it)).is_none()
    });
    if let Some(fetch) = &mut request.fetch {
        fetch.added.retain(|id| {
            let refusal = denied.get(&id.topic).cloned();
            refusal.map(|it| refused.entry(*id).or_default().fetched = Err(it)).is_none()
        });
    }
    let mut reply = context.broker.queues.share(request).await?;
    reply.partitions.extend(refused);
    Ok(reply)
}

/// A new connection could take a session up before the loss of a grant has closed the old one.
fn check_session(context: &Context, request: &ShareRequest) -> Result<(), Refusal> {
    if request.epoch == OPENING_EPOCH {
        return Ok(());
    }
    let (metadata, need) = (context.broker.metadata(), Need::Consume(&request.worker.group));
    let topics = context.broker.queues.session_topics(&request.worker);
    let mut known = topics.into_iter().filter_map(|id| metadata.topic_by_id(id));
    known
        .all(|it| context.access.allows(need, &it.name))
        .then_some(())
        .ok_or_else(Sessions::not_found)
}

/// A topic that is unknown is among them: once in the session, it would be served unchecked.
async fn denied_topics(
    context: &Context,
    request: &ShareRequest,
) -> Result<BTreeMap<TopicId, Refusal>, Refusal> {
    let added = request.fetch.iter().flat_map(|fetch| &fetch.added);
    let named = request.acknowledgements.keys().chain(added);
    let mut metadata = context.broker.metadata();
    if named.clone().any(|id| metadata.topic_by_id(id.topic).is_none()) {
        // Clients add a partition only once, so one that may yet exist needs a new session.
        let Ok(Ok(latest)) = timeout(CATCH_UP_WAIT, context.broker.cluster.sync_metadata()).await
        else {
            return Err(Sessions::not_found());
        };
        metadata = latest;
    }
    let deny = |&TopicPartition { topic, .. }| {
        let checked = match metadata.topic_by_id(topic) {
            Some(it) => context.access.check_queue(&metadata, &request.worker.group, &it.name),
            None => Err(ErrorCode::UnknownTopicId.because("no topic has this id")),
        };
        Some((topic, checked.err()?))
    };
    Ok(named.filter_map(deny).collect())
}
