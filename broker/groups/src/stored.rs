//! The format of log entries and checkpoints: a version byte, then a protobuf message.

use std::collections::BTreeMap;

use bytes::Bytes;
use guichet_model::{TopicId, TopicPartition};
use prost::{Enumeration, Message, Oneof};
use uuid::Uuid;

use crate::Topic;
use crate::classic::Protocol;
use crate::lending::Loans;
use crate::offsets::Committed;
use crate::pending::Pending;
use crate::transactions::TransactionChange;

const VERSION: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("group data has format version {0:?}, and this broker reads version {VERSION}")]
    Version(Option<u8>),
    #[error("group data is malformed: {0}")]
    Malformed(#[from] prost::DecodeError),
}

pub(crate) fn encode(message: &impl Message) -> Bytes {
    let mut bytes = Vec::with_capacity(1 + message.encoded_len());
    bytes.push(VERSION);
    message.encode(&mut bytes).expect("a Vec has room for any message");
    bytes.into()
}

pub(crate) fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M, FormatError> {
    match bytes {
        [VERSION, message @ ..] => Ok(M::decode(message)?),
        _ => Err(FormatError::Version(bytes.first().copied())),
    }
}

/// The changes that make the store from nothing.
#[derive(Message)]
pub(crate) struct Checkpoint {
    #[prost(message, repeated, tag = "1")]
    pub groups: Vec<Change>,
    /// From feature level 2 on, once somebody has read it.
    #[prost(message, optional, tag = "30")]
    pub feed: Option<StoredFeed>,
}

#[derive(Message)]
pub(crate) struct StoredFeed {
    #[prost(int64, tag = "1")]
    pub end: i64,
    #[prost(message, repeated, tag = "2")]
    pub groups: Vec<StoredFeedGroup>,
}

#[derive(Message)]
pub(crate) struct StoredFeedGroup {
    #[prost(string, tag = "1")]
    pub group_id: String,
    #[prost(message, repeated, tag = "2")]
    pub records: Vec<StoredFeedRecord>,
}

#[derive(Message)]
pub(crate) struct StoredFeedRecord {
    #[prost(message, required, tag = "1")]
    pub partition: Partition,
    #[prost(int64, tag = "2")]
    pub number: i64,
    #[prost(bool, tag = "3")]
    pub is_removal: bool,
}

/// One log entry: all that one request or timer did to one group.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Change {
    #[prost(string, tag = "1")]
    pub group_id: String,
    /// The metadata that the leader had when it decided this.
    #[prost(uint64, tag = "2")]
    pub catalog_index: u64,
    #[prost(bool, tag = "3")]
    pub deleted: bool,
    #[prost(message, optional, tag = "4")]
    pub head: Option<Head>,
    #[prost(btree_map = "string, message", tag = "5")]
    pub members: BTreeMap<String, Member>,
    #[prost(string, repeated, tag = "6")]
    pub removed_members: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    pub offsets: Vec<OffsetChange>,
    /// From feature level 2 on. A change that has these has nothing else, and empty ones are removed.
    #[prost(message, optional, tag = "30")]
    pub loans: Option<Loans>,
    /// Only starts the feed, and adds to it the group's older offsets. From feature level 2 on.
    #[prost(bool, tag = "31")]
    pub feeds: bool,
    /// A change that has this has nothing else, and `group_id` is a transactional id.
    #[prost(message, optional, tag = "32")]
    pub transaction: Option<TransactionChange>,
    /// Each replaces what its producer had.
    #[prost(message, repeated, tag = "33")]
    pub pending: Vec<Pending>,
}

/// A group without its members and offsets.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Head {
    #[prost(oneof = "KindHead", tags = "1, 2, 3")]
    pub kind: Option<KindHead>,
    /// When the last member left, if there ever was one.
    #[prost(int64, tag = "4")]
    pub emptied_ms: i64,
}

#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum KindHead {
    #[prost(message, tag = "1")]
    Share(ShareHead),
    #[prost(message, tag = "2")]
    Classic(ClassicHead),
    #[prost(message, tag = "3")]
    Consumer(ConsumerHead),
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ShareHead {
    #[prost(int32, tag = "1")]
    pub epoch: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ClassicHead {
    #[prost(int32, tag = "1")]
    pub generation: i32,
    #[prost(enumeration = "Phase", tag = "2")]
    pub phase: i32,
    /// Empty in a group that has only ever stored offsets.
    #[prost(string, tag = "3")]
    pub protocol_type: String,
    #[prost(string, tag = "4")]
    pub protocol: String,
    #[prost(string, tag = "5")]
    pub leader: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(crate) enum Phase {
    Empty = 0,
    /// Waiting for every member to join again.
    Joining = 1,
    /// Waiting for the group's leader to send the assignment.
    Syncing = 2,
    Stable = 3,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ConsumerHead {
    #[prost(int32, tag = "1")]
    pub epoch: i32,
    /// The group epoch for which the members' targets were computed.
    #[prost(int32, tag = "2")]
    pub assignment_epoch: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Member {
    #[prost(oneof = "KindMember", tags = "1, 2, 3")]
    pub kind: Option<KindMember>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum KindMember {
    #[prost(message, tag = "1")]
    Share(ShareMember),
    #[prost(message, tag = "2")]
    Classic(ClassicMember),
    #[prost(message, tag = "3")]
    Consumer(ConsumerMember),
}

/// Who a member is, for those who describe its group.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Client {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub host: String,
}

impl Client {
    /// Keeps the start of an overlong id, which is only ever shown.
    pub fn new(id: &str, host: String) -> Self {
        Self { id: id[..id.floor_char_boundary(255)].to_owned(), host }
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ShareMember {
    #[prost(message, required, tag = "1")]
    pub client: Client,
    #[prost(string, optional, tag = "2")]
    pub rack: Option<String>,
    #[prost(int32, tag = "3")]
    pub epoch: i32,
    #[prost(int32, tag = "4")]
    pub previous_epoch: i32,
    #[prost(string, repeated, tag = "5")]
    pub topic_names: Vec<String>,
    /// Each topic as the partition one past its last.
    #[prost(message, repeated, tag = "6")]
    pub assigned: Vec<Partition>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ClassicMember {
    #[prost(message, required, tag = "1")]
    pub client: Client,
    #[prost(string, optional, tag = "2")]
    pub instance_id: Option<String>,
    #[prost(uint64, tag = "3")]
    pub session_timeout_ms: u64,
    #[prost(uint64, tag = "4")]
    pub rebalance_timeout_ms: u64,
    #[prost(message, repeated, tag = "5")]
    pub protocols: Vec<Protocol>,
    #[prost(bytes = "bytes", tag = "6")]
    pub assignment: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ConsumerMember {
    #[prost(message, required, tag = "1")]
    pub profile: ConsumerProfile,
    #[prost(int32, tag = "2")]
    pub epoch: i32,
    #[prost(int32, tag = "3")]
    pub previous_epoch: i32,
    #[prost(message, repeated, tag = "4")]
    pub target: Vec<Partitions>,
    #[prost(message, repeated, tag = "5")]
    pub assigned: Vec<Partitions>,
    #[prost(message, repeated, tag = "6")]
    pub revoking: Vec<Partitions>,
}

/// What a consumer group's member has said of itself.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct ConsumerProfile {
    #[prost(message, required, tag = "1")]
    pub client: Client,
    #[prost(string, optional, tag = "2")]
    pub instance_id: Option<String>,
    #[prost(string, optional, tag = "3")]
    pub rack: Option<String>,
    #[prost(uint64, tag = "4")]
    pub rebalance_timeout_ms: u64,
    #[prost(string, repeated, tag = "5")]
    pub topic_names: Vec<String>,
    /// Empty if there is none.
    #[prost(string, tag = "6")]
    pub pattern: String,
    #[prost(string, optional, tag = "7")]
    pub assignor: Option<String>,
    /// Only in a member that speaks the classic protocol.
    #[prost(message, optional, tag = "8")]
    pub classic: Option<ClassicProfile>,
    /// Whose rights confine the pattern.
    #[prost(string, optional, tag = "9")]
    pub user: Option<String>,
}

impl ConsumerProfile {
    pub fn pattern_and_user(&self) -> Option<(&str, Option<&str>)> {
        (!self.pattern.is_empty()).then_some((&self.pattern, self.user.as_deref()))
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ClassicProfile {
    #[prost(uint64, tag = "1")]
    pub session_timeout_ms: u64,
    #[prost(message, repeated, tag = "2")]
    pub protocols: Vec<Protocol>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct OffsetChange {
    #[prost(message, required, tag = "1")]
    pub partition: Partition,
    /// Absent if the offset is removed.
    #[prost(message, optional, tag = "2")]
    pub committed: Option<Committed>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Id {
    #[prost(fixed64, tag = "1")]
    high: u64,
    #[prost(fixed64, tag = "2")]
    low: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Partition {
    #[prost(message, required, tag = "1")]
    topic: Id,
    #[prost(int32, tag = "2")]
    number: i32,
}

/// Some partitions of one topic.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Partitions {
    #[prost(message, required, tag = "1")]
    topic: Id,
    #[prost(int32, repeated, tag = "2")]
    numbers: Vec<i32>,
    /// For each, the member epoch at which it was assigned.
    #[prost(int32, repeated, tag = "3")]
    epochs: Vec<i32>,
}

impl Partitions {
    pub fn pack(sorted: impl Iterator<Item = (TopicPartition, i32)>) -> Vec<Self> {
        let mut topics: Vec<Self> = Vec::new();
        for (TopicPartition { topic, partition }, epoch) in sorted {
            let topic = topic.into();
            match topics.last_mut() {
                Some(last) if last.topic == topic => {
                    last.numbers.push(partition);
                    last.epochs.push(epoch);
                }
                _ => topics.push(Self { topic, numbers: vec![partition], epochs: vec![epoch] }),
            }
        }
        topics
    }

    pub fn unpack(topics: &[Self]) -> impl Iterator<Item = (TopicPartition, i32)> {
        topics.iter().flat_map(|Self { topic, numbers, epochs }| {
            let partitions = numbers.iter().map(|&number| Partition { topic: *topic, number });
            partitions.map(TopicPartition::from).zip(epochs.iter().copied())
        })
    }
}

impl From<TopicId> for Id {
    fn from(id: TopicId) -> Self {
        let (high, low) = id.0.as_u64_pair();
        Self { high, low }
    }
}

impl From<Id> for TopicId {
    fn from(id: Id) -> Self {
        Self(Uuid::from_u64_pair(id.high, id.low))
    }
}

impl From<TopicPartition> for Partition {
    fn from(from: TopicPartition) -> Self {
        Self { topic: from.topic.into(), number: from.partition }
    }
}

impl From<Partition> for TopicPartition {
    fn from(from: Partition) -> Self {
        Self { topic: from.topic.into(), partition: from.number }
    }
}

impl From<Topic> for Partition {
    fn from(from: Topic) -> Self {
        Self { topic: from.id.into(), number: from.partition_count }
    }
}

impl From<Partition> for Topic {
    fn from(from: Partition) -> Self {
        Self { id: from.topic.into(), partition_count: from.number }
    }
}
