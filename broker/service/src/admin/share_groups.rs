//! Declaring and describing a share group, whose state is spread over its coordinator and its
//! partitions.

use std::sync::Arc;
use std::time::Duration;

use guichet_admin::proto::{self, Sample};
use guichet_cluster::settings::{Resource, Scope};
use guichet_cluster::{GroupDeclaration, Metadata, check_group_id};
use guichet_groups::Kind;
use guichet_model::{ErrorCode, Refusal};
use guichet_node::health::describe_owner;
use guichet_node::{Actor, AuditEvent, Broker};

use super::audit;

/// For the coordinator's answer. It is as long as the partitions have for theirs.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) async fn declare(
    broker: &Broker,
    actor: &Actor,
    declaration: GroupDeclaration,
) -> Result<Arc<Metadata>, Refusal> {
    let id = &declaration.id;
    check_group_id(id)?;
    let is_known = broker.metadata().group(id).is_some_and(|group| group.is_share_group());
    if !is_known && broker.groups.group_summary(id).await?.is_some_and(|it| it.kind != Kind::Share)
    {
        let cause = format!("{id} is a consumer group; delete that, or choose another id");
        return Err(ErrorCode::InconsistentGroupProtocol.because(cause));
    }
    let GroupDeclaration { topics, settings, .. } = &declaration;
    let what = (
        AuditEvent::Declare,
        format!("group {id}"),
        format!("topics {topics:?}, settings {settings:?}"),
    );
    audit::change(broker, actor, what, |metadata, around| {
        metadata.plan_group_declaration(declaration, around.unix_ms)
    })
    .await
}

pub(super) async fn describe(
    broker: &Broker,
    metadata: &Arc<Metadata>,
    id: &str,
) -> Result<proto::ShareGroup, Refusal> {
    let unknown = || ErrorCode::GroupIdNotFound.because(format!("there is no share group {id}"));
    let group = metadata.group(id).filter(|group| group.is_share_group()).ok_or_else(unknown)?;
    let tracked = || group.tracked.keys().filter_map(|&id| metadata.topic_by_id(id));
    let missing = group.declared_topics.iter().filter(|name| metadata.topic(name).is_none());
    let size = tokio::time::timeout(PATIENCE, broker.groups.group_summary(id));
    let (size, mut described) = tokio::join!(size, broker.queues.describe(Some(id)));
    let proto::GroupQueues { total, queues, .. } = described.pop().unwrap_or_default();
    let silent = queues.into_iter().filter(|queue| queue.figures.is_none() && !queue.is_left_out);
    let mut unanswered = Sample::default();
    let silent = silent.filter_map(|it| it.partition);
    for proto::PartitionName { topic, partition } in silent {
        unanswered.add(|| format!("{topic}-{partition}"));
    }
    let members = size.ok().and_then(Result::ok).map(|it| it.map_or(0, |it| it.members as u32));
    let layers = metadata.layers(Resource::Group(id))?;
    let defaults = (Scope::Group.settings())
        .filter(|it| it.declared_default.is_some() && !group.overrides.contains_key(&it.name))
        .map(|it| (it.name.clone(), layers.value(it)));
    Ok(proto::ShareGroup {
        defaults: defaults.collect(),
        group_id: id.into(),
        owner: group.owner.as_ref().map(describe_owner),
        tracked_topics: tracked().map(|topic| topic.name.to_string()).collect(),
        missing_topics: missing.cloned().collect(),
        settings: group.overrides.clone(),
        usable: members.is_some() && unanswered.count == 0,
        members,
        paused_by: group.pause.as_ref().map(|it| it.by().into()),
        paused_unix_ms: group.pause.as_ref().map(|it| it.unix_ms),
        figures: total,
        unanswered: Some(unanswered),
    })
}
