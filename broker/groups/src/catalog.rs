use guichet_model::{TopicId, TopicPartition};

/// What a coordinator needs to know of the cluster's metadata.
pub trait Catalog {
    /// Rises whenever any other answer may have changed, and means the same on every broker.
    fn index(&self) -> u64;
    fn topic(&self, name: &str) -> Option<Topic>;
    fn topic_name(&self, id: TopicId) -> Option<&str>;
    fn topic_names(&self) -> Box<dyn Iterator<Item = &str> + '_>;
    fn may_consume(&self, user: &str, group_id: &str, topic: &str) -> bool;
    /// Whether the partitions of the topic keep queue state for the share group.
    fn tracks(&self, group_id: &str, topic: TopicId) -> bool;
    /// Whether the id is a share group's even before any member has joined.
    fn is_share_group(&self, group_id: &str) -> bool;
    /// Whether a resource declares that share group.
    fn is_declared(&self, group_id: &str) -> bool;
    fn settings(&self, group_id: &str) -> Settings;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topic {
    pub id: TopicId,
    pub partition_count: i32,
}

impl Topic {
    pub fn partitions(self) -> impl Iterator<Item = TopicPartition> {
        (0..self.partition_count).map(move |partition| TopicPartition { topic: self.id, partition })
    }
}

/// The settings in force for one group. The defaults are for tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub share_session_timeout_ms: u64,
    pub share_heartbeat_interval_ms: u64,
    pub share_assignment_interval_ms: u64,
    pub share_max_size: usize,
    pub consumer_session_timeout_ms: u64,
    pub consumer_heartbeat_interval_ms: u64,
    pub consumer_assignment_interval_ms: u64,
    pub consumer_max_size: usize,
    pub classic_min_session_timeout_ms: u64,
    pub classic_max_session_timeout_ms: u64,
    pub classic_initial_delay_ms: u64,
    pub classic_max_size: usize,
    pub offset_metadata_max_bytes: usize,
    pub offsets_retention_ms: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            share_session_timeout_ms: 45_000,
            share_heartbeat_interval_ms: 5_000,
            share_assignment_interval_ms: 0,
            share_max_size: 200,
            consumer_session_timeout_ms: 45_000,
            consumer_heartbeat_interval_ms: 5_000,
            consumer_assignment_interval_ms: 0,
            consumer_max_size: usize::MAX,
            classic_min_session_timeout_ms: 6_000,
            classic_max_session_timeout_ms: 1_800_000,
            classic_initial_delay_ms: 3_000,
            classic_max_size: usize::MAX,
            offset_metadata_max_bytes: 4_096,
            offsets_retention_ms: 7 * 24 * 3_600_000,
        }
    }
}
