//! Applying committed commands. Each function makes all its checks before its first change.

mod brokers;
mod dead_letters;
mod groups;
mod level;
mod moves;
mod queues;
mod tenants;
mod topics;
mod users;

use std::sync::Arc;

use guichet_model::{ErrorCode, FeatureLevel, Refusal};

use crate::settings::{ClusterSettings, Overrides};
use crate::stored::{self, command::Kind};
use crate::{Command, Group, Metadata, Owner};

impl Metadata {
    /// Deterministic. A refusal changes nothing but the index.
    pub fn apply(&mut self, index: u64, command: Command) -> Result<(), Refusal> {
        self.index = index;
        match command.0 {
            Kind::Found(found) => self.found(found)?,
            _ if self.cluster_id.is_none() => {
                return Err(ErrorCode::NotController.because("the cluster is not founded yet"));
            }
            Kind::DeclareBrokers(declaration) => self.declare_brokers(declaration.brokers),
            Kind::Register(registration) => self.register(registration)?,
            Kind::RemoveBroker(removal) => self.remove_broker(stored::broker_id(removal.broker))?,
            Kind::AlterCluster(edit) => self.alter_cluster(edit),
            Kind::CreateTopic(creation) => self.create_topic(creation)?,
            Kind::RestoreTopic(restore) => self.restore_topic(restore)?,
            Kind::AlterTopic(change) => self.alter_topic(change)?,
            Kind::DropTopic(drop) => self.drop_topic(drop)?,
            Kind::AlterGroup(change) => self.alter_group(change)?,
            Kind::ReleaseGroup(release) => self.release_group(&release),
            Kind::SetPause(change) => self.set_pause(change)?,
            Kind::TrackTopics(topics) => self.track_topics(topics)?,
            Kind::UntrackTopics(topics) => self.untrack_topics(topics),
            Kind::DeclareUser(declaration) => self.declare_user(declaration)?,
            Kind::ReleaseUser(release) => self.release_user(&release),
            Kind::DeclareTenants(declaration) => self.declare_tenants(declaration),
            Kind::PutQueue(put) => self.put_queue(put)?,
            Kind::DropQueue(drop) => self.drop_queue(drop)?,
            Kind::OfferReceiptKey(key) => _ = self.receipt_key.get_or_insert(Arc::new(key)),
            Kind::PutMoveTask(task) => self.put_move_task(task)?,
            Kind::Place(place) => self.place(&place.moves)?,
            Kind::MoveFinished(finished) => self.finish_move(finished),
            Kind::ReplaceReplica(lost) => self.replace_replica(lost),
            Kind::Recover(recovery) => self.recover(&recovery.losses)?,
            Kind::RaiseLevel(raise) => self.raise_level(&raise)?,
            Kind::ReserveProducerIds(_) => {}
        }
        Ok(())
    }

    fn alter_cluster(&mut self, edit: stored::SettingsEdit) {
        let mut overrides = self.overrides().clone();
        edit.apply_to(&mut overrides);
        self.set_cluster_settings(self.level(), overrides);
    }

    fn set_cluster_settings(&mut self, level: FeatureLevel, overrides: Overrides) {
        self.settings = Arc::new(ClusterSettings::new(level, overrides));
        for topic in self.topics.by_id.clone().values() {
            let settings = self.settings.for_topic(topic.role(), &topic.overrides);
            if settings != topic.settings {
                self.topics.get_mut(topic.id).settings = settings;
            }
        }
        for group in self.groups.by_id.clone().values() {
            let settings = self.settings.for_group(group.role(), &group.overrides);
            if settings != group.settings {
                self.groups.insert(Group { settings, ..Group::clone(group) });
            }
        }
    }
}

impl stored::SettingsEdit {
    fn apply_to(self, overrides: &mut Overrides) {
        for name in &self.remove {
            overrides.remove(name);
        }
        overrides.extend(self.set);
    }
}

impl stored::Ownership {
    /// `what` names the topic, group or user.
    pub(crate) fn check(&self, current: Option<&Owner>, what: &str) -> Result<(), Refusal> {
        let (Some(current), Some(wanted)) = (current, &self.owner) else { return Ok(()) };
        if current.uid == wanted.uid
            || (&current.tenant, &current.name) == (&wanted.tenant, &wanted.name)
            || self.replaces_uid.as_ref() == Some(&current.uid)
        {
            return Ok(());
        }
        let holder = match (&current.tenant, &wanted.tenant) {
            (held, wanted) if held == wanted => current.name.clone(),
            (Some(namespace), None) => format!("{} in the namespace {namespace}", current.name),
            _ => "a resource in another namespace".into(),
        };
        Err(ErrorCode::DuplicateResource.because(format!("{what} is already declared by {holder}")))
    }
}

fn within(limit: usize, count: usize, what: &str) -> Result<(), Refusal> {
    if count <= limit {
        return Ok(());
    }
    Err(ErrorCode::PolicyViolation.because(format!("there can be at most {limit} {what}")))
}
