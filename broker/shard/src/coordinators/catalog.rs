//! The metadata as a coordinator sees it.

use guichet_cluster::Metadata;
use guichet_cluster::settings::UndeclaredGroups;
use guichet_groups::{Catalog, Settings, Topic};
use guichet_model::TopicId;

pub struct MetadataCatalog<'a>(pub &'a Metadata);

impl MetadataCatalog<'_> {
    /// Such a share group is assigned nothing, and tracks nothing that it does not track already.
    pub fn waits_for_declaration(&self, group_id: &str) -> bool {
        self.0.settings().undeclared_groups == UndeclaredGroups::Wait
            && self.0.group(group_id).is_none_or(|group| !group.has_declared_defaults())
    }
}

impl Catalog for MetadataCatalog<'_> {
    fn index(&self) -> u64 {
        self.0.index()
    }

    fn topic(&self, name: &str) -> Option<Topic> {
        let topic = self.0.topic(name)?;
        Some(Topic { id: topic.id, partition_count: topic.partition_count() })
    }

    fn topic_name(&self, id: TopicId) -> Option<&str> {
        Some(&self.0.topic_by_id(id)?.name)
    }

    fn topic_names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.0.topics().map(|topic| &*topic.name))
    }

    fn may_consume(&self, user: &str, group_id: &str, topic: &str) -> bool {
        self.0.users().get(user).is_some_and(|user| user.rights.may_consume(group_id, topic))
    }

    fn tracks(&self, group_id: &str, topic: TopicId) -> bool {
        self.0.group(group_id).is_some_and(|group| group.tracked.contains_key(&topic))
            && !self.waits_for_declaration(group_id)
    }

    fn is_share_group(&self, group_id: &str) -> bool {
        self.0.group(group_id).is_some_and(|group| group.is_share_group())
    }

    fn is_declared(&self, group_id: &str) -> bool {
        self.0.group(group_id).is_some_and(|group| group.owner.is_some() || group.sqs.is_some())
    }

    fn settings(&self, group_id: &str) -> Settings {
        let (broker, group) = (self.0.settings(), self.0.group_settings(group_id));
        Settings {
            share_session_timeout_ms: group.share_session_timeout_ms,
            share_heartbeat_interval_ms: group.share_heartbeat_interval_ms,
            share_assignment_interval_ms: group.share_assignment_interval_ms,
            share_max_size: broker.share_max_size,
            consumer_session_timeout_ms: group.consumer_session_timeout_ms,
            consumer_heartbeat_interval_ms: group.consumer_heartbeat_interval_ms,
            consumer_assignment_interval_ms: group.consumer_assignment_interval_ms,
            consumer_max_size: broker.consumer_max_size,
            classic_min_session_timeout_ms: broker.classic_min_session_timeout_ms,
            classic_max_session_timeout_ms: broker.classic_max_session_timeout_ms,
            classic_initial_delay_ms: broker.initial_rebalance_delay_ms,
            classic_max_size: broker.classic_max_size,
            offset_metadata_max_bytes: broker.offset_metadata_max_bytes,
            offsets_retention_ms: broker.offsets_retention_minutes.unsigned_abs() * 60_000,
        }
    }
}
