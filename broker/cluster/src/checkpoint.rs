//! The whole metadata as bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use guichet_model::{FeatureLevel, LogId, ReplicaId, TopicId};

use crate::settings::{ClusterSettings, Role, StartFrom};
use crate::state::Untrackings;
use crate::stored::{self, DecodeError, Nothing, topic_id, tracking::Backfill as StoredBackfill};
use crate::{
    Backfill, Broker, Group, Metadata, MoveTasks, Placement, Tenant, Tenants, Topic, Tracking, User,
};

impl Metadata {
    pub fn encode(&self) -> Bytes {
        let level = self.level();
        stored::encode(
            stored::checkpoint_version(level),
            &stored::Checkpoint {
                index: self.index,
                cluster_id: self.cluster_id().map(Into::into),
                brokers: self.brokers().map(store_broker).collect(),
                settings: self.overrides().clone(),
                internal_logs: self.internal_logs.iter().map(store_placement).collect(),
                topics: self.topics().map(store_topic).collect(),
                groups: self.groups().map(store_group).collect(),
                next_log: self.next_log,
                untrackings_unknown_through: self.untrackings.unknown_through,
                untrackings: BTreeMap::clone(&self.untrackings.by_group),
                users: self.users.values().map(store_user).collect(),
                receipt_key: self.receipt_key().cloned(),
                move_tasks: self.move_tasks.0.clone(),
                restores: Vec::clone(&self.restores),
                tenants: self.tenants.iter().map(|tenant| tenant.as_ref().into()).collect(),
                level: if level == FeatureLevel::V1 { 0 } else { level.number() },
            },
        )
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let checkpoint: stored::Checkpoint =
            stored::decode(stored::checkpoint_version(FeatureLevel::LATEST), bytes)?;
        let level = stored::supported_level(checkpoint.level)?;
        let settings = Arc::new(ClusterSettings::new(level, checkpoint.settings));
        let brokers = checkpoint.brokers.into_iter().map(load_broker);
        let tenants: Tenants = checkpoint.tenants.into_iter().map(Tenant::from).collect();
        let users = checkpoint.users.into_iter().map(|user| load_user(user).confined(&tenants));
        let mut metadata = Self {
            index: checkpoint.index,
            cluster_id: checkpoint.cluster_id.map(Into::into),
            brokers: Arc::new(brokers.map(|broker| (broker.id, broker)).collect()),
            internal_logs: checkpoint.internal_logs.into_iter().map(load_placement).collect(),
            groups: Default::default(),
            next_log: checkpoint.next_log,
            untrackings: Untrackings {
                by_group: Arc::new(checkpoint.untrackings),
                unknown_through: checkpoint.untrackings_unknown_through,
            },
            users: Arc::new(users.map(|user| (user.name.clone(), Arc::new(user))).collect()),
            tenants: Arc::new(tenants),
            receipt_key: checkpoint.receipt_key.map(Arc::new),
            move_tasks: Arc::new(MoveTasks(checkpoint.move_tasks)),
            restores: Arc::new(checkpoint.restores),
            topics: Default::default(),
            settings,
        };
        for topic in checkpoint.topics {
            metadata.topics.insert(load_topic(topic, &metadata.settings));
        }
        for group in checkpoint.groups {
            metadata.groups.insert(load_group(group, &metadata.settings));
        }
        Ok(metadata)
    }
}

fn store_broker(broker: &Broker) -> stored::Broker {
    stored::Broker {
        spec: Some(broker.spec().into()),
        disk: broker.disk_id.map(Into::into),
        kafka_address: broker.kafka_address.clone().map(Into::into),
        tls_port: broker.tls_port.map(Into::into),
        disk_since: broker.disk_since,
        draining: broker.draining,
    }
}

fn load_broker(broker: stored::Broker) -> Broker {
    Broker {
        disk_id: broker.disk.map(Into::into),
        kafka_address: broker.kafka_address.map(Into::into),
        tls_port: broker.tls_port.map(|port| port as u16),
        disk_since: broker.disk_since,
        draining: broker.draining,
        ..broker.spec.unwrap_or_default().into()
    }
}

fn store_placement(placement: &Arc<Placement>) -> stored::Placement {
    let ids = |replicas: &[ReplicaId]| replicas.iter().map(|replica| replica.0).collect();
    stored::Placement {
        log: placement.log.0,
        epoch: placement.epoch,
        founders: ids(&placement.founders),
        voters: ids(&placement.voters),
        learners: ids(&placement.learners),
        leaving: ids(&placement.leaving),
        moving: placement.moving,
        before_move: ids(&placement.before_move),
        pinned: placement.pinned,
    }
}

fn load_placement(placement: stored::Placement) -> Arc<Placement> {
    let replicas = |ids: Vec<u64>| ids.into_iter().map(ReplicaId).collect();
    Arc::new(Placement {
        log: LogId(placement.log),
        epoch: placement.epoch,
        founders: replicas(placement.founders),
        voters: replicas(placement.voters),
        learners: replicas(placement.learners),
        leaving: replicas(placement.leaving),
        moving: placement.moving,
        before_move: replicas(placement.before_move),
        pinned: placement.pinned,
    })
}

fn store_topic(topic: &Arc<Topic>) -> stored::Topic {
    stored::Topic {
        id: Some(topic.id.0.into()),
        name: topic.name.to_string(),
        partitions: topic.partitions.iter().map(store_placement).collect(),
        replication: Some(topic.replication.into()),
        settings: topic.overrides.clone(),
        owner: topic.owner.clone(),
        inherited: topic.inherited.clone(),
        holds_dead_letters: topic.holds_dead_letters,
    }
}

fn load_topic(topic: stored::Topic, cluster: &ClusterSettings) -> Topic {
    Topic {
        id: topic_id(topic.id),
        name: topic.name.into(),
        partitions: topic.partitions.into_iter().map(load_placement).collect(),
        replication: topic.replication.unwrap_or_default().into(),
        owner: topic.owner,
        inherited: topic.inherited,
        holds_dead_letters: topic.holds_dead_letters,
        settings: cluster.for_topic(Role::of_topic(topic.holds_dead_letters), &topic.settings),
        overrides: topic.settings,
    }
}

pub(crate) fn store_tracking(topic: TopicId, tracking: &Tracking) -> stored::Tracking {
    stored::Tracking {
        topic: Some(topic.0.into()),
        generation: tracking.generation,
        since_unix_ms: tracking.since_unix_ms,
        partitions: tracking.partitions as u32,
        start_back_ms: match tracking.start {
            StartFrom::Earliest => None,
            StartFrom::Latest => Some(0),
            StartFrom::BackMs(ms) => Some(ms),
        },
        backfill: match tracking.backfill {
            Backfill::Never | Backfill::From(StartFrom::Latest) => None,
            Backfill::IfDeclared => Some(StoredBackfill::IfDeclared(Nothing {})),
            Backfill::From(StartFrom::Earliest) => Some(StoredBackfill::FromEarliest(Nothing {})),
            Backfill::From(StartFrom::BackMs(ms)) => Some(StoredBackfill::FromBackMs(ms)),
        },
    }
}

fn store_group(group: &Arc<Group>) -> stored::Group {
    let tracked = group.tracked.iter().map(|(topic, tracking)| store_tracking(*topic, tracking));
    stored::Group {
        id: group.id.to_string(),
        settings: group.overrides.clone(),
        owner: group.owner.clone(),
        sqs: group.sqs.as_deref().cloned(),
        declared_topics: group.declared_topics.iter().cloned().collect(),
        subscribed_topics: group.subscribed_topics.iter().cloned().collect(),
        tenant_prefixes: group.tenant_prefixes.iter().cloned().collect(),
        tracked: tracked.collect(),
        was_declared: group.was_declared,
        pause: group.pause.clone(),
        lost_with_topics: group.lost_with_topics,
    }
}

pub(crate) fn load_tracking(stored: stored::Tracking) -> (TopicId, Tracking) {
    let tracking = Tracking {
        generation: stored.generation,
        since_unix_ms: stored.since_unix_ms,
        partitions: stored.partitions as i32,
        start: stored.start_back_ms.map_or(StartFrom::Earliest, StartFrom::back),
        backfill: match stored.backfill {
            None => Backfill::Never,
            Some(StoredBackfill::IfDeclared(_)) => Backfill::IfDeclared,
            Some(StoredBackfill::FromEarliest(_)) => Backfill::From(StartFrom::Earliest),
            Some(StoredBackfill::FromBackMs(ms)) => Backfill::From(StartFrom::back(ms)),
        },
    };
    (topic_id(stored.topic), tracking)
}

fn load_group(group: stored::Group, cluster: &ClusterSettings) -> Group {
    let tracked = group.tracked.into_iter().map(load_tracking);
    let mut group = Group {
        settings: cluster.group.clone(),
        was_declared: group.was_declared,
        lost_with_topics: group.lost_with_topics,
        id: group.id.into(),
        pause: group.pause,
        owner: group.owner,
        sqs: group.sqs.map(Arc::new),
        declared_topics: group.declared_topics.into_iter().collect(),
        subscribed_topics: group.subscribed_topics.into_iter().collect(),
        tenant_prefixes: group.tenant_prefixes.into_iter().collect(),
        tracked: tracked.collect(),
        overrides: group.settings,
    };
    group.settings = cluster.for_group(group.role(), &group.overrides);
    group
}

fn store_user(user: &Arc<User>) -> stored::User {
    stored::User {
        name: user.name.to_string(),
        owner: Some(user.owner.clone()),
        credentials: user.credentials.clone(),
        rights: Some(user.declared_rights.clone().into()),
        quota: user.quota.if_any(),
        sqs_secret: user.sqs_secret.clone(),
        generation: user.generation,
    }
}

fn load_user(user: stored::User) -> User {
    User {
        name: user.name.into(),
        owner: user.owner.unwrap_or_default(),
        credentials: user.credentials,
        declared_rights: user.rights.unwrap_or_default().into(),
        quota: user.quota.unwrap_or_default(),
        sqs_secret: user.sqs_secret,
        generation: user.generation,
        ..User::default()
    }
}
