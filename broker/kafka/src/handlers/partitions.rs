//! What the APIs about records share: finding a partition, and pointing a client to its leader.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use guichet_cluster::{Metadata, OffsetsTopic, Topic};
use guichet_model::{BrokerId, ErrorCode, Refusal, TopicPartition};
use guichet_node::Leader;
use kacrab_protocol::{KafkaString, KafkaUuid};

use crate::access::Need;
use crate::convert::{text, topic_id};
use crate::{Access, Context, ListenerName};

/// Requests name a topic by its id from some version on, and by its name before.
#[derive(Clone, Copy)]
pub(crate) enum Named<'a> {
    ByName(&'a KafkaString),
    ById(KafkaUuid),
}

impl<'a> Named<'a> {
    pub(crate) fn new(by_id: bool, name: &'a KafkaString, id: KafkaUuid) -> Self {
        if by_id { Self::ById(id) } else { Self::ByName(name) }
    }

    /// Without the right, the answer for a name is the same whether or not the topic exists.
    pub(crate) fn topic<'m>(
        self,
        metadata: &'m Metadata,
        access: &Access,
        need: Need<'_>,
    ) -> Result<&'m Topic, Refusal> {
        match self {
            Self::ByName(name) => {
                access.check_topic(need, name.as_str())?;
                Ok(metadata.topic(name.as_str()).ok_or_else(unknown)?)
            }
            Self::ById(id) => {
                let topic = (metadata.topic_by_id(topic_id(id)))
                    .ok_or_else(|| ErrorCode::UnknownTopicId.because("no topic has this id"))?;
                access.check_topic(need, &topic.name)?;
                Ok(topic)
            }
        }
    }

    /// `__consumer_offsets`, if that is the one named. No pattern grants it.
    pub(crate) fn offsets_topic<'m>(
        self,
        metadata: &'m Metadata,
        access: &Access,
        need: Need<'_>,
    ) -> Option<Result<OffsetsTopic<'m>, Refusal>> {
        let is_named = match self {
            Self::ByName(name) => name.as_str() == OffsetsTopic::NAME,
            Self::ById(id) => topic_id(id) == OffsetsTopic::ID,
        };
        let topic = is_named.then(|| metadata.offsets_topic())??;
        let allowed = access.check_topic(need, OffsetsTopic::NAME);
        Some(allowed.and_then(|()| access.check_reads_all_offsets()).map(|()| topic))
    }

    /// As [`Self::find`], but it also knows `__consumer_offsets`.
    pub(crate) fn find_readable(
        self,
        metadata: &Metadata,
        partition: i32,
        access: &Access,
        need: Need<'_>,
    ) -> Result<TopicPartition, Refusal> {
        let Some(topic) = self.offsets_topic(metadata, access, need) else {
            return self.find(metadata, partition, access, need).map(|(_, id)| id);
        };
        let id = TopicPartition { topic: OffsetsTopic::ID, partition };
        topic?.coordinator(id).map(|_| id).ok_or_else(unknown)
    }

    pub(crate) fn find<'m>(
        self,
        metadata: &'m Metadata,
        partition: i32,
        access: &Access,
        need: Need<'_>,
    ) -> Result<(&'m Topic, TopicPartition), Refusal> {
        if let Some(topic) = self.offsets_topic(metadata, access, need) {
            topic?;
            return Err(ErrorCode::InvalidTopic.because("__consumer_offsets can only be read"));
        }
        let topic = self.topic(metadata, access, need)?;
        topic.partition(partition).ok_or_else(unknown)?;
        Ok((topic, TopicPartition { topic: topic.id, partition }))
    }
}

fn unknown() -> Refusal {
    ErrorCode::UnknownTopicOrPartition.because("no such topic or partition")
}

pub(crate) fn leader_epoch(leader: &Leader) -> i32 {
    i32::try_from(leader.term).unwrap_or(i32::MAX)
}

/// A client that does not know the epoch sends -1.
pub(crate) fn check_leader_epoch(claimed: i32, actual: i32) -> Result<(), Refusal> {
    match claimed.cmp(&actual) {
        Ordering::Less if claimed >= 0 => {
            Err(ErrorCode::FencedLeaderEpoch.because("the partition has a newer leader epoch"))
        }
        Ordering::Greater => {
            Err(ErrorCode::UnknownLeaderEpoch.because("this broker has not seen that leader epoch"))
        }
        _ => Ok(()),
    }
}

/// Where clients reach a broker.
pub(crate) struct Endpoint {
    pub node_id: i32,
    pub host: KafkaString,
    pub port: i32,
    pub rack: Option<KafkaString>,
}

impl Endpoint {
    pub(crate) fn of(broker: &guichet_cluster::Broker, listener: ListenerName) -> Option<Self> {
        let (host, port) = listener.address(broker)?;
        Some(Self {
            node_id: broker.id.into(),
            host: text(host),
            port: port.into(),
            rack: broker.rack.as_ref().map(text),
        })
    }
}

/// The leaders that one reply points to, which spares the client a Metadata request.
#[derive(Default)]
pub(crate) struct Redirects(BTreeMap<BrokerId, Endpoint>);

impl Redirects {
    /// The id and epoch of the partition's leader, if the refusal calls for them.
    pub(crate) fn after(
        &mut self,
        refusal: &Refusal,
        Context { broker, listener, .. }: &Context,
        partition: TopicPartition,
    ) -> Option<(i32, i32)> {
        if !matches!(refusal.code, ErrorCode::NotLeaderOrFollower | ErrorCode::FencedLeaderEpoch) {
            return None;
        }
        let leader = broker.cluster.partition_leader(partition)?;
        let endpoint = Endpoint::of(broker.metadata().broker(leader.broker)?, *listener)?;
        self.0.insert(leader.broker, endpoint);
        Some((leader.broker.into(), leader_epoch(&leader)))
    }

    pub(crate) fn endpoints(self) -> impl Iterator<Item = Endpoint> {
        self.0.into_values()
    }
}
