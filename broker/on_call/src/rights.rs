//! What a caller may see and do.
//!
//! `operate` shows the payloads of a group's own jobs and letters. It shows no topic as a whole,
//! which may hold settled jobs or the letters of other groups, and nothing beyond a tenant's reach.

use guichet_admin::proto::PartitionName;
use guichet_cluster::{Group, Metadata, Rights};
use tonic::Status;

use crate::OnCall;

static ALL_RIGHTS: Rights = Rights::all();

impl OnCall {
    pub fn is_admin(&self) -> bool {
        self.rights().admin
    }

    /// To see a share group's figures, workers and settings.
    pub fn may_observe(&self, group: &str) -> bool {
        self.rights().may_observe(group)
    }

    /// To see the payloads of its jobs, in at least one of its topics.
    pub fn may_read_jobs(&self, group: &str) -> bool {
        let metadata = self.broker.metadata();
        let mut topics = metadata.group(group).into_iter().flat_map(|it| it.tracked.keys());
        self.may_operate(group)
            || topics.any(|&id| {
                let topic = metadata.topic_by_id(id);
                topic.is_some_and(|it| self.rights().may_consume(group, &it.name))
            })
    }

    /// Without `operate`, that also takes a right to their topic, as it does for a Kafka client.
    pub fn may_read_letters(&self, group: &str) -> bool {
        let metadata = self.broker.metadata();
        let topic = metadata.group(group).and_then(|it| it.settings.dead_letter_topic.as_deref());
        (self.may_operate(group) && topic.is_none_or(|it| self.is_within_tenant(&metadata, it)))
            || (self.may_read_jobs(group) && topic.is_some_and(|it| self.may_read_topic(it)))
    }

    pub fn may_operate(&self, group: &str) -> bool {
        self.rights().may_operate(group)
    }

    /// To see its name, partitions and settings. Observing a group covers that group's topics.
    pub fn may_see_topic(&self, topic: &str) -> bool {
        if self.rights().may_describe(topic) {
            return true;
        }
        let metadata = self.broker.metadata();
        let Some(id) = metadata.topic(topic).map(|it| it.id) else { return false };
        let readers = metadata.groups_tracking(id).map(|(group, _)| group);
        let mut groups = readers.chain(metadata.groups_naming(topic));
        self.is_within_tenant(&metadata, topic) && groups.any(|it| self.may_observe(&it.id))
    }

    /// To read any of its records.
    pub fn may_read_topic(&self, topic: &str) -> bool {
        self.rights().may_read(topic)
    }

    pub fn may_send(&self, topic: &str) -> bool {
        self.rights().may_write(topic)
    }

    pub fn may_see_consumer_group(&self, id: &str) -> bool {
        self.rights().may_join(id)
    }

    /// Their health and their disks name everybody's topics, so this takes `observe` on every group.
    pub fn may_see_brokers(&self) -> bool {
        self.rights().may_observe_all()
    }

    /// Whether the group reads this topic, as far as the caller is told. A topic stays tracked after
    /// a tenant has lost the right to read it.
    pub fn sees_topic_of(&self, group: &str, topic: &str) -> bool {
        let metadata = self.broker.metadata();
        metadata.group(group).filter(|it| tracks(&metadata, it, topic)).is_some_and(|group| {
            group.declared_topics.contains(topic) || self.is_within_tenant(&metadata, topic)
        })
    }

    pub fn require_observe(&self, group: &str) -> Result<(), Status> {
        if self.may_observe(group) {
            return Ok(());
        }
        Err(self.deny(group, format_args!("see the group {group:.255}; that needs `observe`")))
    }

    pub(crate) fn require_operate(&self, group: &str) -> Result<(), Status> {
        if self.may_operate(group) {
            return Ok(());
        }
        Err(self.deny(group, format_args!("act on the group {group:.255}; that needs `operate`")))
    }

    /// The error is the same whether or not the topic exists.
    pub(crate) fn require_topic_of(&self, group: &str, topic: &str) -> Result<(), Status> {
        if self.is_admin() || self.sees_topic_of(group, topic) {
            return Ok(());
        }
        Err(Status::not_found(format!("no share group {group:.255} reads a topic {topic:.255}")))
    }

    pub(crate) fn may_read_jobs_in(&self, group: &str, topic: &str) -> bool {
        self.rights().may_consume(group, topic)
            || (self.may_operate(group) && self.is_within_tenant(&self.broker.metadata(), topic))
    }

    pub(crate) fn require_jobs_in(&self, group: &str, topic: &str) -> Result<(), Status> {
        if self.may_read_jobs_in(group, topic) {
            return self.require_topic_of(group, topic);
        }
        let cause = match self.may_operate(group) {
            true => "its tenant may not read that topic",
            false => "that needs `operate` or `consume`",
        };
        let what = format!("read the jobs of the group {group:.255} in {topic:.255}; {cause}");
        Err(self.deny(group, what))
    }

    pub(crate) fn rights(&self) -> &Rights {
        self.user.as_ref().map_or(&ALL_RIGHTS, |user| &user.rights)
    }

    fn is_within_tenant(&self, metadata: &Metadata, topic: &str) -> bool {
        let tenant = self.user.as_ref().and_then(|user| user.tenant.as_ref());
        tenant.is_none_or(|it| metadata.tenants().get(it).is_some_and(|it| it.reads(topic)))
    }
}

fn tracks(metadata: &Metadata, group: &Group, topic: &str) -> bool {
    metadata.topic(topic).is_some_and(|it| group.tracked.contains_key(&it.id))
}

pub(crate) fn topic_of(partition: &Option<PartitionName>) -> &str {
    partition.as_ref().map_or("", |it| &it.topic)
}
