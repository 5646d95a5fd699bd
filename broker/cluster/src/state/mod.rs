//! What the metadata holds, and the questions that it answers.

mod broker;
mod delta;
mod group;
mod move_tasks;
mod offsets_topic;
mod placement;
mod tenant;
mod tenant_usage;
mod topic;
mod untrackings;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;

use guichet_model::{BrokerId, FeatureLevel, LogId, TopicId, TopicPartition};

pub use crate::stored::Owner;
pub use broker::{Address, Broker, BrokerSpec};
pub use delta::Delta;
pub(crate) use group::Groups;
pub use group::{Backfill, Group, Tracking};
pub use move_tasks::MoveTasks;
pub use offsets_topic::OffsetsTopic;
pub use placement::Placement;
pub use tenant::{Tenant, Tenants};
pub(crate) use topic::Topics;
pub use topic::{Replication, Topic};
pub(crate) use untrackings::Untrackings;
pub use user::{Rights, User, Users};

use crate::settings::{BrokerSettings, ClusterSettings, GroupSettings, Overrides};
use crate::stored::{ReceiptKey, Restore};

/// The voters of the metadata and of each coordinator, and the default for a topic, in a cluster
/// that has as many brokers.
pub(crate) const USUAL_VOTERS: usize = 3;

/// The cluster as of one entry of the metadata log. A clone shares all that it does not change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    pub(crate) index: u64,
    pub(crate) cluster_id: Option<Arc<str>>,
    pub(crate) brokers: Arc<BTreeMap<BrokerId, Broker>>,
    pub(crate) settings: Arc<ClusterSettings>,
    /// The metadata's own log, then the coordinators. A log's id is its position here.
    pub(crate) internal_logs: Vec<Arc<Placement>>,
    pub(crate) topics: Topics,
    pub(crate) groups: Groups,
    pub(crate) users: Arc<Users>,
    pub(crate) tenants: Arc<Tenants>,
    pub(crate) receipt_key: Option<Arc<ReceiptKey>>,
    pub(crate) move_tasks: Arc<MoveTasks>,
    pub(crate) restores: Arc<Vec<Restore>>,
    pub(crate) next_log: u64,
    /// Kept from level 2.
    pub(crate) untrackings: Untrackings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Metadata,
    Coordinator,
    Partition(TopicPartition),
}

impl Metadata {
    /// Of the last command applied, whether or not it was refused.
    pub fn index(&self) -> u64 {
        self.index
    }

    pub fn level(&self) -> FeatureLevel {
        self.settings.level
    }

    pub fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.as_deref()
    }

    /// In the order of their ids. Includes those that have not registered yet, and those that drain.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> + Clone {
        self.brokers.values()
    }

    pub fn broker(&self, id: BrokerId) -> Option<&Broker> {
        self.brokers.get(&id)
    }

    pub fn staying_brokers(&self) -> impl Iterator<Item = &Broker> + Clone {
        self.brokers().filter(|broker| !broker.draining)
    }

    /// Three, or fewer in a smaller cluster.
    pub fn usual_voters(&self) -> usize {
        self.staying_brokers().count().min(USUAL_VOTERS)
    }

    /// The metadata's own log, then the coordinators.
    pub fn internal_logs(&self) -> impl Iterator<Item = &Placement> {
        self.internal_logs.iter().map(Arc::as_ref)
    }

    pub fn coordinators(&self) -> impl Iterator<Item = LogId> + use<> {
        (1..self.internal_logs.len() as u64).map(LogId)
    }

    pub fn logs(&self) -> impl Iterator<Item = (LogId, &Placement)> {
        let partitions = self.topics().flat_map(|topic| topic.partitions.iter().map(Arc::as_ref));
        self.internal_logs().chain(partitions).map(|placement| (placement.log, placement))
    }

    pub fn log(&self, log: LogId) -> Option<&Placement> {
        match self.purpose(log)? {
            Purpose::Partition(partition) => self.partition(partition),
            _ => Some(&self.internal_logs[log.0 as usize]),
        }
    }

    pub fn purpose(&self, log: LogId) -> Option<Purpose> {
        match log {
            _ if log.0 >= self.internal_logs.len() as u64 => {
                self.topics.partition_of(log).map(Purpose::Partition)
            }
            LogId::METADATA => Some(Purpose::Metadata),
            _ => Some(Purpose::Coordinator),
        }
    }

    /// For people: `orders-3`, `coordinator 2` or `metadata`.
    pub fn log_name(&self, log: LogId) -> String {
        match self.purpose(log) {
            Some(Purpose::Metadata) => "metadata".into(),
            Some(Purpose::Coordinator) => format!("coordinator {log}"),
            Some(Purpose::Partition(TopicPartition { topic, partition })) => {
                format!("{}-{partition}", self.topics.by_id[&topic].name)
            }
            None => format!("log {log}"),
        }
    }

    /// The log that holds a group's membership and offsets. Never changes for a group.
    pub fn coordinator_of(&self, group_id: &str) -> LogId {
        // FNV-1a, spelled out because the result is as good as stored.
        let hash = group_id.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
        });
        LogId(1 + hash % self.coordinators().count().max(1) as u64)
    }

    /// In the order of their names.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics.by_name.values().map(|id| &self.topics.by_id[id])
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic_by_id(*self.topics.by_name.get(name)?)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.by_id.get(&id)
    }

    pub fn partition(&self, partition: TopicPartition) -> Option<&Placement> {
        self.topic_by_id(partition.topic)?.partition(partition.partition)
    }

    pub fn partition_log(&self, partition: TopicPartition) -> Option<LogId> {
        Some(self.partition(partition)?.log)
    }

    pub fn partition_count(&self) -> usize {
        self.topics.partition_count
    }

    /// The groups that are declared, track a topic or have settings, in the order of their ids.
    pub fn groups(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.groups.by_id.values()
    }

    pub fn group(&self, id: &str) -> Option<&Arc<Group>> {
        self.groups.by_id.get(id)
    }

    pub fn groups_tracking(
        &self,
        topic: TopicId,
    ) -> impl Iterator<Item = (&Arc<Group>, &Tracking)> {
        self.groups.tracking(topic).map(move |group| (group, &group.tracked[&topic]))
    }

    /// Those that declare a topic of this name, or send their dead letters there.
    pub fn groups_naming(&self, topic: &str) -> impl Iterator<Item = &Arc<Group>> {
        self.groups.naming(topic)
    }

    /// Whether queue state of this generation may have been dropped on purpose. If it was not, and
    /// no group has that generation, then the metadata has lost the command that began it.
    pub fn may_have_untracked(&self, group: &str, generation: u64) -> bool {
        self.level() < FeatureLevel::V2 || generation < self.untrackings.last_of(group)
    }

    /// The same allocation for as long as no user changes.
    pub fn users(&self) -> &Arc<Users> {
        &self.users
    }

    /// Absent until the first SQS receive.
    pub fn receipt_key(&self) -> Option<&ReceiptKey> {
        self.receipt_key.as_deref()
    }

    pub fn move_tasks(&self) -> &MoveTasks {
        &self.move_tasks
    }

    /// The topics whose records are a share group's jobs.
    pub fn queue_topics<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = &'a Arc<Topic>> {
        let tracked = group.tracked.keys().filter_map(|&id| self.topic_by_id(id));
        tracked.filter(|topic| self.counts_for(group, &topic.name))
    }

    /// The same allocation for as long as no tenant changes.
    pub fn tenants(&self) -> &Arc<Tenants> {
        &self.tenants
    }

    pub fn settings(&self) -> &BrokerSettings {
        &self.settings.broker
    }

    /// The broker settings that have been given a value.
    pub fn overrides(&self) -> &Overrides {
        &self.settings.overrides
    }

    /// Whether nobody chose the topic's retention time. That counts from a record's append, where
    /// a chosen one counts from its timestamp, as in Kafka.
    pub fn retains_from_append(&self, topic: &Topic) -> bool {
        self.level() >= FeatureLevel::V2
            && !topic.overrides.contains_key("retention.ms")
            && !crate::settings::is_set_by_cluster("retention.ms", self.overrides())
    }

    pub fn group_settings(&self, id: &str) -> &Arc<GroupSettings> {
        self.group(id).map_or(&self.settings.group, |group| &group.settings)
    }

    /// Whether the group has `retainUnsettled`, and that counts on this partition's topic.
    pub fn retains_unsettled(&self, group: &str, log: LogId) -> bool {
        let Some(TopicPartition { topic, .. }) = self.topics.partition_of(log) else {
            return false;
        };
        self.group(group).is_some_and(|group| {
            group.settings.retain_unsettled
                && group.may_hold_back(&self.topics.by_id[&topic].name, &self.tenants)
        })
    }

    /// Panics if there is no such log.
    pub(crate) fn change_log(&mut self, log: LogId, change: impl FnOnce(&mut Placement)) {
        match self.purpose(log) {
            Some(Purpose::Partition(partition)) => self.topics.change_partition(partition, change),
            _ => change(Arc::make_mut(&mut self.internal_logs[log.0 as usize])),
        }
    }
}
