use std::collections::BTreeMap;
use std::sync::Arc;

use guichet_model::{BrokerId, ErrorCode, FeatureLevel, Refusal};
use guichet_placement::{Host, Load, TooFewBrokers, place_new};

use super::settings::keeping_throttles;
use super::{Ownership, Surroundings, check_topic_name};
use crate::limits::{MAX_PARTITIONS_PER_TOPIC, MAX_REPLICATION_FACTOR};
use crate::settings::{Overrides, Scope};
use crate::state::USUAL_VOTERS;
use crate::stored::{self, Assignment, NewPartitions, command::Kind};
use crate::{Command, Metadata, OffsetsTopic, Owner, Replication, Topic};

/// By share group, the records that it has not settled, or has lost, in a topic that is to go.
pub type TopicLosses = BTreeMap<String, u64>;

/// A topic as a Kafka client asks for it. What is absent comes from the broker settings.
#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<usize>,
    pub replication_factor: Option<usize>,
    /// The brokers of each partition. If there are any, they stand in for the two numbers.
    pub assignments: Vec<Vec<BrokerId>>,
    pub settings: Overrides,
}

/// All that a `Topic` resource says.
#[derive(Clone, Debug, Default)]
pub struct TopicDeclaration {
    pub name: String,
    pub ownership: Ownership,
    pub partitions: usize,
    pub replication_factor: Option<usize>,
    pub settings: Overrides,
}

impl Metadata {
    /// The topic, or the refusal that Kafka has for a name that is illegal or unknown.
    pub fn named_topic(&self, name: &str) -> Result<&Arc<Topic>, Refusal> {
        check_topic_name(name)?;
        let unknown =
            || ErrorCode::UnknownTopicOrPartition.because(format!("there is no topic {name}"));
        self.topic(name).ok_or_else(unknown)
    }

    pub fn plan_topic(&self, mut new: NewTopic, around: &Surroundings) -> Result<Command, Refusal> {
        new.replication_factor =
            new.replication_factor.or(self.settings().default_replication_factor);
        // Level 1 cannot store a topic's role, so the role's defaults are written out.
        if self.level() < FeatureLevel::V2 && self.is_named_for_dead_letters(&new.name) {
            for setting in Scope::Topic.settings() {
                if let Some(default) = setting.dead_letter_default {
                    new.settings.entry(setting.name.clone()).or_insert_with(|| default.into());
                }
            }
        }
        self.plan_creation(new, None, around)
    }

    fn plan_creation(
        &self,
        new: NewTopic,
        owner: Option<Owner>,
        around: &Surroundings,
    ) -> Result<Command, Refusal> {
        check_topic_name(&new.name)?;
        if new.name == OffsetsTopic::NAME && self.offsets_topic().is_some() {
            let cause =
                format!("Topic '{}' already exists. It shows the committed offsets.", new.name);
            return Err(ErrorCode::TopicAlreadyExists.because(cause));
        }
        self.check_room_for_topic(&new.name)?;
        let settings = self.new_topic_layers(&Overrides::new()).checked(&new.settings)?;
        let (replication, partitions) = if let Some(first) = new.assignments.first() {
            (Replication::AsPlaced, self.assigned_partitions(0, &new.assignments, first.len())?)
        } else {
            let mut hosts = self.hosts(&around.live);
            let factor = match new.replication_factor {
                Some(factor) => self.check_replication_factor(factor).map(|()| factor)?,
                None => self.usual_voters() + self.lend_draining(&mut hosts),
            };
            let count = new.partitions.unwrap_or(self.settings().num_partitions);
            let replication =
                new.replication_factor.map_or(Replication::Rising(factor), Replication::Fixed);
            (replication, self.placed_on(&hosts, 0, count, factor, around)?)
        };
        self.check_partition_quota(&new.name, partitions.assignments.len())?;
        Ok(Command(Kind::CreateTopic(stored::CreateTopic {
            id: Some(around.fresh_id.into()),
            name: new.name,
            partitions: Some(partitions),
            replication: Some(replication.into()),
            settings,
            owner,
            unix_ms: around.unix_ms,
        })))
    }

    /// Grows a topic to `total` partitions, with the brokers of each new one if they are given.
    pub fn plan_partitions(
        &self,
        name: &str,
        total: usize,
        assignments: Option<&[Vec<BrokerId>]>,
        around: &Surroundings,
    ) -> Result<Command, Refusal> {
        let topic = self.named_topic(name)?;
        let (first, factor) = (topic.partitions.len(), topic.replication_factor());
        if total <= first {
            let message = format!("topic {name} already has {first} partitions, and can only grow");
            return Err(ErrorCode::InvalidPartitions.because(message));
        }
        let partitions = match assignments {
            None => self.placed_partitions(first, total, factor, around)?,
            Some(given) if given.len() == total - first => {
                self.assigned_partitions(first, given, factor)?
            }
            Some(given) => {
                let message =
                    format!("{} new partitions have {} assignments", total - first, given.len());
                return Err(ErrorCode::InvalidReplicaAssignment.because(message));
            }
        };
        self.check_partition_quota(name, total - first)?;
        Ok(Command(Kind::AlterTopic(stored::AlterTopic {
            id: Some(topic.id.0.into()),
            partitions: Some(partitions),
            ..Default::default()
        })))
    }

    pub fn plan_topic_deletion(
        &self,
        topic: &Topic,
        lost: TopicLosses,
    ) -> Result<Command, Refusal> {
        if !self.settings().delete_topics {
            return Err(ErrorCode::TopicDeletionDisabled.because("delete.topic.enable is false"));
        }
        self.check_undeclared(topic)?;
        Ok(self.plan_drop(topic, None, Some(lost)))
    }

    /// Creates or adopts the topic. One that has more partitions than declared keeps them.
    pub fn plan_topic_declaration(
        &self,
        declaration: TopicDeclaration,
        around: &Surroundings,
    ) -> Result<Option<Command>, Refusal> {
        let TopicDeclaration { name, ownership, partitions, replication_factor, settings } =
            declaration;
        self.check_reach(Some(&ownership.owner), &name)?;
        let topic = self.topic(&name);
        let owner = topic.and_then(|topic| topic.owner.as_ref());
        let ownership = ownership.checked(owner, &format!("topic {name}"))?;
        let Some(topic) = topic else {
            let partitions = Some(partitions);
            let new = NewTopic {
                name,
                partitions,
                replication_factor,
                settings,
                assignments: Vec::new(),
            };
            return self.plan_creation(new, ownership.owner, around).map(Some);
        };

        let replication = match (replication_factor, topic.replication) {
            (Some(factor), _) => Replication::Fixed(factor),
            (None, rising @ Replication::Rising(_)) => rising,
            (None, _) => Replication::Rising(self.undeclared_factor(topic)),
        };
        let factor = replication.factor().unwrap_or_default();
        // Lowering is always allowed: it is the way to let a held drain go on.
        if factor > topic.replication_factor() || factor == 0 {
            self.check_replication_factor(factor)?;
        }
        let first = topic.partitions.len();
        let added =
            (partitions > first).then(|| self.placed_partitions(first, partitions, factor, around));
        if partitions > first {
            self.check_partition_quota(&name, partitions - first)?;
        }
        let inherited = self.inherited_settings(topic, &settings);
        let mut settings = keeping_throttles(settings, &topic.overrides);
        settings.extend(inherited.clone());
        let unchanged = stored::AlterTopic { id: Some(topic.id.0.into()), ..Default::default() };
        let change = stored::AlterTopic {
            partitions: added.transpose()?,
            replication: (replication != topic.replication).then(|| replication.into()),
            settings: self.new_topic_layers(&topic.overrides).edit_to(&settings)?,
            ..unchanged.clone()
        };
        if change == unchanged && owner == ownership.owner.as_ref() && inherited == topic.inherited
        {
            return Ok(None);
        }
        Ok(Some(Command(Kind::AlterTopic(stored::AlterTopic {
            ownership: Some(ownership),
            inherited,
            ..change
        }))))
    }

    /// Nothing, unless `owner_uid` owns the topic. With `deletion`, its records go too.
    pub fn plan_topic_release(
        &self,
        name: &str,
        owner_uid: &str,
        deletion: Option<TopicLosses>,
    ) -> Option<Command> {
        let topic = self.topic(name)?;
        topic.owner.as_ref().filter(|owner| owner.uid == owner_uid)?;
        Some(self.plan_drop(topic, Some(owner_uid.into()), deletion))
    }

    fn plan_drop(
        &self,
        topic: &Topic,
        owner_uid: Option<String>,
        deletion: Option<TopicLosses>,
    ) -> Command {
        Command(Kind::DropTopic(stored::DropTopic {
            id: Some(topic.id.0.into()),
            owner_uid,
            keep_data: deletion.is_none(),
            lost: deletion.filter(|_| self.level() >= FeatureLevel::V2).unwrap_or_default(),
        }))
    }

    fn check_partition_count(&self, first: usize, total: usize) -> Result<(), Refusal> {
        if total == 0 {
            return Err(
                ErrorCode::InvalidPartitions.because("a topic needs at least one partition")
            );
        }
        if total > MAX_PARTITIONS_PER_TOPIC {
            let message = format!("a topic can have at most {MAX_PARTITIONS_PER_TOPIC} partitions");
            return Err(ErrorCode::PolicyViolation.because(message));
        }
        self.check_room_for_partitions(total - first)
    }

    fn check_replication_factor(&self, wanted: usize) -> Result<(), Refusal> {
        let available = self.staying_brokers().count();
        if wanted > available {
            return Err(too_few(TooFewBrokers { wanted, available }));
        }
        if !(1..=MAX_REPLICATION_FACTOR).contains(&wanted) {
            let message =
                format!("a replication factor must be from 1 to {MAX_REPLICATION_FACTOR}");
            return Err(ErrorCode::InvalidReplicationFactor.because(message));
        }
        Ok(())
    }

    fn placed_partitions(
        &self,
        first: usize,
        total: usize,
        factor: usize,
        around: &Surroundings,
    ) -> Result<NewPartitions, Refusal> {
        self.check_replication_factor(factor)?;
        self.placed_on(&self.hosts(&around.live), first, total, factor, around)
    }

    /// While a drain is held, its brokers stay for as long as that lasts. So a new topic gets the
    /// replicas that it would have had before. Returns how many of `hosts` that takes back.
    fn lend_draining(&self, hosts: &mut [Host]) -> usize {
        let lacking = USUAL_VOTERS - self.usual_voters();
        if lacking == 0 || self.topics_holding_drain().next().is_none() {
            return 0;
        }
        let lent = hosts.iter_mut().filter(|host| host.draining && host.live).take(lacking);
        lent.fold(0, |count, host| {
            host.draining = false;
            count + 1
        })
    }

    fn placed_on(
        &self,
        hosts: &[Host],
        first: usize,
        total: usize,
        factor: usize,
        around: &Surroundings,
    ) -> Result<NewPartitions, Refusal> {
        self.check_partition_count(first, total)?;
        let mut existing = Load::clone(&self.topics.load);
        existing.extend(around.pending.iter().flat_map(|assignments| assignments.iter()));
        let placed = place_new(hosts, &existing, total - first, factor);
        Ok(new_partitions(first, &placed.map_err(too_few)?, false))
    }

    fn assigned_partitions(
        &self,
        first: usize,
        assignments: &[Vec<BrokerId>],
        factor: usize,
    ) -> Result<NewPartitions, Refusal> {
        self.check_partition_count(first, first + assignments.len())?;
        for brokers in assignments {
            self.check_assignment(brokers, None)?;
            if brokers.len() != factor {
                let message =
                    format!("each partition must have {factor} replicas, not {}", brokers.len());
                return Err(ErrorCode::InvalidReplicaAssignment.because(message));
            }
        }
        Ok(new_partitions(first, assignments, true))
    }
}

fn new_partitions(first: usize, assignments: &[Vec<BrokerId>], pinned: bool) -> NewPartitions {
    let assignments = assignments.iter().map(|brokers| Assignment::of(brokers)).collect();
    NewPartitions { first: first as u32, assignments, pinned }
}

fn too_few(error: TooFewBrokers) -> Refusal {
    ErrorCode::InvalidReplicationFactor.because(error.to_string())
}
