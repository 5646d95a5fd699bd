//! How the APIs about settings name a resource, and where a value comes from.

use guichet_cluster::settings::{Resource, Scope, Source};
use guichet_cluster::{Command, Metadata, check_group_id};
use guichet_model::{BrokerId, ErrorCode, Refusal};

use crate::Access;
use crate::access::Need;

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const BROKER_LOGGER: i8 = 8;
pub const CLIENT_METRICS: i8 = 16;
pub const GROUP: i8 = 32;

pub fn check_may_describe(access: &Access, kind: i8, name: &str) -> Result<(), Refusal> {
    match kind {
        TOPIC => access.check_topic(Need::Describe, name),
        GROUP => access.check_group(name),
        _ => access.check_manages_cluster(),
    }
}

pub fn check_may_alter(access: &Access, kind: i8, name: &str) -> Result<(), Refusal> {
    match kind {
        TOPIC => access.check_topic(Need::Manage, name),
        GROUP => access.check_manages_group(name),
        _ => access.check_manages_cluster(),
    }
}

/// For the audit log: the resource, and each setting that the change gives another value.
pub fn what_changes(
    metadata: &Metadata,
    resource: Resource<'_>,
    change: &Command,
) -> (String, String) {
    let (target, scope) = match resource {
        Resource::Topic(name) => (format!("topic {name}"), Scope::Topic),
        Resource::Group(id) => (format!("group {id}"), Scope::Group),
        Resource::Cluster | Resource::Broker => ("cluster".into(), Scope::Broker),
    };
    let mut changed = metadata.clone();
    // If this fails, so does the change.
    let _ = changed.apply(metadata.index() + 1, change.clone());
    let (Ok(before), Ok(after)) = (metadata.layers(resource), changed.layers(resource)) else {
        return (target, String::new());
    };
    let values = scope.settings().map(|it| (&it.name, before.value(it), after.value(it)));
    let changes = values.filter(|(_, old, new)| old != new);
    let changes = changes.map(|(name, old, new)| format!("{name}: {old} -> {new}"));
    (target, Vec::from_iter(changes).join(", "))
}

/// What `create` does not allow even on the user's own topics and groups.
pub fn check_change(
    access: &Access,
    metadata: &Metadata,
    resource: Resource<'_>,
    change: &Command,
) -> Result<(), Refusal> {
    if access.rights().admin {
        return Ok(());
    }
    let declared = match resource {
        Resource::Topic(name) => {
            metadata.topic(name).and_then(|it| Some(("Topic", it.owner.as_ref()?)))
        }
        Resource::Group(id) => {
            metadata.group(id).and_then(|it| Some(("ShareGroup", it.owner.as_ref()?)))
        }
        Resource::Cluster | Resource::Broker => return access.check_manages_cluster(),
    };
    if let Some((kind, owner)) = declared {
        let cause = format!("this is declared by {}: edit that {kind} resource", owner.name);
        return Err(ErrorCode::PolicyViolation.because(cause));
    }
    let Resource::Group(id) = resource else { return Ok(()) };
    // The outcome counts, since removing a setting can bring a default into force.
    let mut changed = metadata.clone();
    changed.apply(metadata.index() + 1, change.clone())?;
    access.check_dead_letters(&changed, id)?;
    let (before, after) = (metadata.group_settings(id), changed.group_settings(id));
    // The group may come to read the topics of others, which would then grow without end.
    if after.retain_unsettled && !before.retain_unsettled {
        let cause = "only an admin or a ShareGroup resource can have a group hold back retention";
        return Err(ErrorCode::PolicyViolation.because(cause));
    }
    let letters = after.dead_letter_topic.as_ref().and_then(|name| metadata.topic(name));
    match letters.filter(|it| !it.holds_dead_letters).and_then(|it| it.owner.as_ref()) {
        Some(owner) => Err(ErrorCode::PolicyViolation.because(format!(
            "dead letters would change the retention of a topic that {} declares",
            owner.name
        ))),
        None => Ok(()),
    }
}

pub fn resource<'a>(metadata: &Metadata, kind: i8, name: &'a str) -> Result<Resource<'a>, Refusal> {
    let invalid = |cause| ErrorCode::InvalidRequest.because(cause);
    match kind {
        TOPIC => Ok(Resource::Topic(name)),
        GROUP => {
            check_group_id(name).map(|()| Resource::Group(name)).map_err(|it| invalid(it.message))
        }
        BROKER if name.is_empty() => Ok(Resource::Cluster),
        BROKER => match name.parse().ok().and_then(|id| metadata.broker(BrokerId(id))) {
            Some(_) => Ok(Resource::Broker),
            None => Err(invalid(format!("there is no broker {name:?}"))),
        },
        _ => Err(invalid("only topics, groups and brokers have settings".into())),
    }
}

/// Kafka's `ConfigSource`.
pub fn config_source(scope: Scope, source: Source) -> i8 {
    match (source, scope) {
        (Source::Own, Scope::Topic) => 1,
        (Source::Own, Scope::Group) => 8,
        (Source::Own, Scope::Broker) | (Source::Cluster, _) => 3,
        (Source::Default, _) => 5,
    }
}
