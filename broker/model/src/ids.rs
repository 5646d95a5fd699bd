use std::fmt;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use uuid::Uuid;

/// A record's position in its partition, as Kafka clients count it.
pub type Offset = i64;

/// A broker's number: its pod's ordinal, and its node id in Kafka's protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BrokerId(pub u16);

impl From<BrokerId> for i32 {
    fn from(id: BrokerId) -> Self {
        id.0.into()
    }
}

impl fmt::Display for BrokerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One replicated log, and so one Raft group: the metadata, a coordinator or a partition.
///
/// The metadata hands these out and never reuses one. ("Group" is kept for Kafka's groups.)
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogId(pub u64);

impl LogId {
    pub const METADATA: Self = Self(0);
}

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One incarnation of a replica, and its Raft id.
///
/// It is made of the index of the metadata entry that created it and of the broker that hosts it.
/// So it is never reused, and a replica that lost its files cannot vote as its former self.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplicaId(pub u64);

impl ReplicaId {
    pub fn new(created_at_index: u64, broker: BrokerId) -> Self {
        Self(created_at_index << u16::BITS | u64::from(broker.0))
    }

    pub fn broker(self) -> BrokerId {
        BrokerId(self.0 as u16)
    }

    pub fn created_at_index(self) -> u64 {
        self.0 >> u16::BITS
    }
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.broker(), self.created_at_index())
    }
}

/// Tells a topic from an earlier one of the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicId(pub Uuid);

/// In the form that Kafka's tools print.
impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_URL_SAFE_NO_PAD.encode(self.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: TopicId,
    pub partition: i32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_id_gives_back_its_parts() {
        let id = ReplicaId::new(1 << 40, BrokerId(u16::MAX));
        assert_eq!((id.created_at_index(), id.broker()), (1 << 40, BrokerId(u16::MAX)));
    }

    #[test]
    fn a_topic_id_prints_as_in_kafka() {
        assert_eq!(TopicId(Uuid::from_u128(1)).to_string(), "AAAAAAAAAAAAAAAAAAAAAQ");
    }
}
