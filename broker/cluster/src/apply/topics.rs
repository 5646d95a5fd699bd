use std::sync::Arc;

use guichet_model::{ErrorCode, FeatureLevel, Refusal, TopicId};

use super::within;
use crate::checkpoint::load_tracking;
use crate::limits::{MAX_PARTITIONS, MAX_TOPICS};
use crate::settings::{Overrides, Role};
use crate::stored::{self, topic_id};
use crate::{Group, Metadata, Owner, Topic};

impl Metadata {
    pub(crate) fn check_room_for_topic(&self, name: &str) -> Result<(), Refusal> {
        if self.topic(name).is_some() {
            // In Kafka's words, which scripts look for.
            return Err(
                ErrorCode::TopicAlreadyExists.because(format!("Topic '{name}' already exists."))
            );
        }
        // Kafka's rule: its metric names do not tell these two characters apart.
        if let Some(other) = self.topics.name_like(name) {
            let cause = format!("topic {name} differs from {other} only in '.' and '_'");
            return Err(ErrorCode::InvalidTopic.because(cause));
        }
        within(MAX_TOPICS, self.topics.by_id.len() + 1, "topics")
    }

    pub(crate) fn check_room_for_partitions(&self, count: usize) -> Result<(), Refusal> {
        within(MAX_PARTITIONS, self.partition_count() + count, "partitions in a cluster")
    }

    fn check_new_partitions(
        &self,
        topic: &str,
        new: &stored::NewPartitions,
    ) -> Result<(), Refusal> {
        self.check_partition_quota(topic, new.assignments.len())?;
        self.check_room_for_partitions(new.assignments.len())?;
        self.check_brokers_exist(&new.assignments)
    }

    fn existing_topic(&self, id: TopicId) -> Result<&Topic, Refusal> {
        let unknown = || ErrorCode::UnknownTopicOrPartition.because("the topic has been deleted");
        Ok(self.topic_by_id(id).ok_or_else(unknown)?)
    }

    pub(super) fn create_topic(&mut self, creation: stored::CreateTopic) -> Result<(), Refusal> {
        let id = topic_id(creation.id);
        if self.topic_by_id(id).is_some() {
            // The same command again, sent because the answer to the first was lost.
            return Ok(());
        }
        let new = creation.partitions.unwrap_or_default();
        self.check_reach(creation.owner.as_ref(), &creation.name)?;
        self.check_room_for_topic(&creation.name)?;
        self.check_new_partitions(&creation.name, &new)?;

        let partitions = self.new_logs(&new.assignments, new.pinned);
        self.topics.insert(Topic {
            id,
            name: creation.name.as_str().into(),
            partitions,
            replication: creation.replication.unwrap_or_default().into(),
            owner: creation.owner,
            holds_dead_letters: false,
            inherited: Overrides::new(),
            settings: self.settings.for_topic(Role::Plain, &creation.settings),
            overrides: creation.settings,
        });
        if self.is_named_for_dead_letters(&creation.name) {
            self.note_dead_letter_topic(&creation.name);
        }
        self.track_new_topic(id, &creation.name, creation.unix_ms);
        Ok(())
    }

    pub(super) fn restore_topic(&mut self, command: stored::RestoreTopic) -> Result<(), Refusal> {
        let creation = command.creation.unwrap_or_default();
        let (id, name) = (topic_id(creation.id), creation.name.clone());
        if self.topic_by_id(id).is_some() {
            return Ok(());
        }
        self.create_topic(creation)?;
        if command.holds_dead_letters {
            self.note_dead_letter_topic(&name);
        }
        let restore = stored::Restore { index: self.index, ..command.restore.unwrap_or_default() };
        Arc::make_mut(&mut self.restores).push(restore);
        for (group, tracking) in command.trackings {
            let Ok(mut group) = self.group_or_new(&group) else { continue };
            group.tracked.insert(id, load_tracking(tracking).1);
            group.pause = group.pause.or(command.pause.clone());
            self.store_group(group);
        }
        Ok(())
    }

    pub(super) fn alter_topic(&mut self, change: stored::AlterTopic) -> Result<(), Refusal> {
        let topic = self.existing_topic(topic_id(change.id))?;
        let id = topic.id;
        if let Some(ownership) = &change.ownership {
            self.check_reach(ownership.owner.as_ref(), &topic.name)?;
            ownership.check(topic.owner.as_ref(), &format!("topic {}", topic.name))?;
        }
        if let Some(new) = &change.partitions {
            if new.first as usize != topic.partitions.len() {
                let message = format!("the topic now has {} partitions", topic.partitions.len());
                return Err(ErrorCode::InvalidPartitions.because(message));
            }
            self.check_new_partitions(&topic.name, new)?;
        }

        let mut topic = self.topics.remove(id);
        if let Some(ownership) = change.ownership {
            topic.owner = ownership.owner;
            topic.inherited = change.inherited;
        }
        if let Some(new) = change.partitions {
            topic.partitions.extend(self.new_logs(&new.assignments, new.pinned));
        }
        if let Some(replication) = change.replication {
            topic.replication = replication.into();
        }
        if let Some(edit) = change.settings {
            edit.apply_to(&mut topic.overrides);
            topic.settings = self.settings.for_topic(topic.role(), &topic.overrides);
        }
        self.topics.insert(topic);
        Ok(())
    }

    pub(super) fn drop_topic(&mut self, drop: stored::DropTopic) -> Result<(), Refusal> {
        let id = topic_id(drop.id);
        let Some(topic) = self.topic_by_id(id) else { return Ok(()) };
        let owner_uid = topic.owner.as_ref().map(|owner| &owner.uid);
        if drop.owner_uid.is_none() {
            self.check_undeclared(topic)?;
        } else if drop.owner_uid.as_ref() != owner_uid {
            return Ok(());
        }
        // A tenant that has lost the name cannot take the data with it.
        if drop.keep_data || self.check_reach(topic.owner.as_ref(), &topic.name).is_err() {
            let topic = self.topics.get_mut(id);
            (topic.owner, topic.inherited) = (None, Overrides::new());
        } else {
            self.topics.remove(id);
            self.forget_topic(id, &drop.lost);
            Arc::make_mut(&mut self.restores).retain(|it| it.topic != drop.id);
        }
        Ok(())
    }

    /// A resource would make such a topic again, empty, and nothing would look amiss.
    pub(crate) fn check_undeclared(&self, topic: &Topic) -> Result<(), Refusal> {
        let name = &*topic.name;
        let sends_letters = |group: &&Arc<Group>| {
            group.owner.is_some() && group.settings.dead_letter_topic.as_deref() == Some(name)
        };
        let cause = if self.level() < FeatureLevel::V2 {
            return Ok(());
        } else if let Some(Owner { name: owner, .. }) = &topic.owner {
            format!(
                "topic {name} is declared by {owner}: delete that Topic resource or, without the operator, first run `guichet undeclare topic {name}`"
            )
        } else if let Some(group) = self.groups.naming(name).find(sends_letters) {
            format!(
                "topic {name} holds the dead letters of the declared share group {}: delete its records instead, or undeclare that group first",
                group.id
            )
        } else {
            return Ok(());
        };
        Err(ErrorCode::PolicyViolation.because(cause))
    }
}
