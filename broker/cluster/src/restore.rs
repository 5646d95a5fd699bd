//! The metadata's part in an archive: what is archived of it, and how a cluster or a topic comes back.

use std::sync::Arc;

use guichet_model::{BrokerId, ErrorCode, LogId, Refusal, ReplicaId, TopicId};
use guichet_placement::{Host, place_new};

use crate::checkpoint::store_tracking;
use crate::stored::{self, Assignment, command::Kind, topic_id};
use crate::{Command, Metadata, Pause, Placement, Purpose, Replication, Topic};

/// Producer ids and queues' generations are made of indexes. The archive's cluster may have gone on
/// after the point, and its clients may come to the new one.
const INDEX_LEAP: u64 = 1 << 20;

/// A point of an archive, as far as the metadata cares.
pub struct ArchivedPoint {
    pub metadata: Metadata,
    pub number: u64,
    pub unix_ms: i64,
    /// Set if work that was done after the point would be done again at once.
    pub paused_unix_ms: Option<i64>,
}

/// Where the founders of a log get their first state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub cluster_id: String,
    pub point: u64,
    pub log: u64,
    /// Otherwise it is one topic, from this cluster's own archive.
    pub is_whole_cluster: bool,
}

impl ArchivedPoint {
    fn restore(&self) -> stored::Restore {
        let cluster_id = self.metadata.cluster_id().unwrap_or_default().into();
        stored::Restore { cluster_id, point: self.number, ..Default::default() }
    }

    fn pause(&self) -> Option<Pause> {
        self.paused_unix_ms.map(|unix_ms| Pause { user: Some("a restore".into()), unix_ms })
    }
}

impl Metadata {
    /// Users come back only by being declared, so an archive has no key and no password's hash.
    pub fn without_secrets(&self) -> Self {
        Self { users: Arc::default(), receipt_key: None, ..self.clone() }
    }

    /// The first metadata of a cluster that `found` founds, with all that the point has.
    pub fn restored(point: ArchivedPoint, found: Command) -> Result<Self, Refusal> {
        let (index, mut founded) = (point.metadata.index + INDEX_LEAP, Self::default());
        founded.apply(index, found)?;
        let (needed, supported) = (point.metadata.level(), founded.level());
        if needed > supported {
            return Err(ErrorCode::InvalidRequest.because(format!(
                "the archive is of feature level {needed}, and some broker supports only {supported}"
            )));
        }
        let Self { cluster_id, brokers, internal_logs, .. } = founded;
        let of_topics = point.metadata.restores.iter().filter(|it| it.topic.is_some()).cloned();
        let restores =
            Arc::new(of_topics.chain([stored::Restore { index, ..point.restore() }]).collect());
        let (topics, archived) = (Default::default(), point.metadata.without_secrets());
        let mut this =
            Self { index, cluster_id, brokers, internal_logs, restores, topics, ..archived };
        for topic in point.metadata.topics() {
            let (replication, assignments) = this.place_again(topic, |_| true)?;
            let partitions = topic.logs().zip(assignments).map(|(log, brokers)| {
                let voters = brokers.into_iter().map(|broker| ReplicaId::new(index, broker));
                Arc::new(Placement::new(log, index, voters.collect(), false))
            });
            let partitions = partitions.collect();
            this.topics.insert(Topic { partitions, replication, ..Topic::clone(topic) });
        }
        for group in point.metadata.groups().filter(|it| it.is_share_group()) {
            let pause = group.pause.clone().or_else(|| point.pause());
            this.groups.insert(crate::Group { pause, ..crate::Group::clone(group) });
        }
        Ok(this)
    }

    /// It gets a new id, or offsets that were committed after the point would count in it. A resource can
    /// adopt it afterwards.
    pub fn plan_topic_restore(
        &self,
        name: &str,
        point: &ArchivedPoint,
        is_live: impl Fn(BrokerId) -> bool,
        unix_ms: i64,
    ) -> Result<Command, Refusal> {
        let absent = || format!("point {} has no topic {name:.255}", point.number);
        let topic = (point.metadata.topic(name))
            .ok_or_else(|| ErrorCode::UnknownTopicOrPartition.because(absent()))?;
        self.check_room_for_topic(name)?;
        let (replication, assignments) = self.place_again(topic, is_live)?;
        let assignments = assignments.iter().map(|brokers| Assignment::of(brokers)).collect();
        let creation = stored::CreateTopic {
            id: Some(uuid::Uuid::new_v4().into()),
            name: name.into(),
            partitions: Some(stored::NewPartitions { first: 0, assignments, pinned: false }),
            replication: Some(replication.into()),
            settings: topic.overrides.clone(),
            owner: None,
            unix_ms,
        };
        let (id, logs) = (creation.id, topic.logs().map(|it| it.0).collect());
        let mut former_ids = point.metadata.former_ids(topic.id).to_vec();
        former_ids
            .push(stored::FormerId { id: Some(topic.id.0.into()), until_unix_ms: point.unix_ms });
        let trackings = (point.metadata.groups_tracking(topic.id))
            .map(|(group, tracking)| (group.id.to_string(), store_tracking(topic.id, tracking)));
        Ok(Command(Kind::RestoreTopic(stored::RestoreTopic {
            creation: Some(creation),
            restore: Some(stored::Restore { topic: id, logs, former_ids, ..point.restore() }),
            holds_dead_letters: topic.holds_dead_letters,
            trackings: trackings.collect(),
            pause: point.pause(),
        })))
    }

    /// Whether the topic was restored from one that had this id, as a dead letter gives it, at that time.
    pub fn was_restored_from(&self, topic: TopicId, id: &str, unix_ms: i64) -> bool {
        let is_it = |it: &stored::FormerId| {
            topic_id(it.id).to_string() == id && unix_ms <= it.until_unix_ms
        };
        self.former_ids(topic).iter().any(is_it)
    }

    /// The time of the point that the topic alone was restored from.
    pub fn restored_as_of(&self, topic: TopicId) -> Option<i64> {
        self.former_ids(topic).last().map(|it| it.until_unix_ms)
    }

    fn former_ids(&self, topic: TopicId) -> &[stored::FormerId] {
        let restore = self.restores.iter().find(|it| it.topic == Some(topic.0.into()));
        restore.map_or(&[], |it| &it.former_ids)
    }

    /// `None` for a log whose founders begin empty.
    pub fn source_of(&self, log: LogId) -> Option<Source> {
        let founded_at = self.log(log)?.founders.first()?.created_at_index();
        let restore = self.restores.iter().find(|it| it.index == founded_at)?;
        let archived = match (self.purpose(log)?, restore.topic) {
            (Purpose::Partition(id), Some(_)) => *restore.logs.get(id.partition as usize)?,
            _ => log.0,
        };
        Some(Source {
            cluster_id: restore.cluster_id.clone(),
            point: restore.point,
            log: archived,
            is_whole_cluster: restore.topic.is_none(),
        })
    }

    /// With as many replicas as it had, as far as there are brokers.
    fn place_again(
        &self,
        topic: &Topic,
        is_live: impl Fn(BrokerId) -> bool,
    ) -> Result<(Replication, Vec<Vec<BrokerId>>), Refusal> {
        let host = |it: &crate::Broker| Host {
            id: it.id,
            rack: it.rack.clone(),
            draining: false,
            live: is_live(it.id),
        };
        let hosts = Vec::from_iter(self.staying_brokers().map(host));
        let factor = topic.replication_factor().min(hosts.len());
        let replication = match topic.replication {
            Replication::AsPlaced => Replication::AsPlaced,
            Replication::Fixed(_) => Replication::Fixed(factor),
            Replication::Rising(_) => Replication::Rising(factor.max(self.usual_voters())),
        };
        let (count, factor) = (topic.partitions.len(), replication.factor().unwrap_or(factor));
        let assignments = place_new(&hosts, &self.topics.load, count, factor);
        let refuse = |error| ErrorCode::InvalidReplicationFactor.because(format!("{error}"));
        Ok((replication, assignments.map_err(refuse)?))
    }
}
