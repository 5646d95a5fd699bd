use std::collections::{BTreeMap, BTreeSet};

use guichet_model::{FeatureLevel, Refusal, TopicId};

use super::within;
use crate::limits::{MAX_GROUPS, MAX_TOPICS_PER_GROUP};
use crate::settings::{Overrides, RETAIN_UNSETTLED, START_FROM, StartFrom};
use crate::stored;
use crate::{
    Backfill, Group, Metadata, QueueDefinition, Topic, TopicLosses, Tracking, check_group_id,
};

/// A start that is older may have been relied on, and going back on it could rerun much work.
const BACKFILL_WINDOW_MS: i64 = 3_600_000;

impl Metadata {
    pub(super) fn alter_group(&mut self, change: stored::AlterGroup) -> Result<(), Refusal> {
        let mut group = self.group_or_new(&change.group)?;
        if let Some(ownership) = change.ownership {
            let tenant = self.check_reach(ownership.owner.as_ref(), &group.id)?;
            group.tenant_prefixes = tenant.map(|it| it.prefixes.clone()).unwrap_or_default();
            ownership.check(group.owner.as_ref(), &format!("group {}", group.id))?;
            // A queue's default retention is safe only while the queue holds it back.
            let is_default = QueueDefinition::of(&group).attributes.retention_s.is_none();
            if let Some(removal) = self.retention_removal(&group).filter(|_| is_default) {
                self.alter_topic(removal)?;
            }
            (group.owner, group.sqs) = (ownership.owner, None);
            group.declared_topics = change.declared_topics.into_iter().collect();
            group.subscribed_topics.retain(|name| !group.declared_topics.contains(name));
        }
        change.settings.unwrap_or_default().apply_to(&mut group.overrides);
        self.resolve_settings(&mut group);
        decide_backfills(&mut group, change.unix_ms);
        self.track_declared(&mut group, change.unix_ms);
        self.store_group(group);
        Ok(())
    }

    pub(super) fn release_group(&mut self, release: &stored::ReleaseGroup) {
        let Some(mut group) = self.group(&release.group).map(|group| Group::clone(group)) else {
            return;
        };
        // A tenant that has lost the name cannot take the data with it.
        let keep_data =
            release.keep_data || self.check_reach(group.owner.as_ref(), &group.id).is_err();
        if group.owner.take().is_none_or(|owner| owner.uid != release.owner_uid) {
            return;
        }
        group.declared_topics.clear();
        group.tenant_prefixes.clear();
        // Its workers may go on, and their failures must not vanish.
        group.was_declared = keep_data && self.level() >= FeatureLevel::V2;
        if group.was_declared {
            group.overrides.insert(RETAIN_UNSETTLED.into(), "false".into());
        } else if keep_data {
            group.overrides.remove(RETAIN_UNSETTLED);
        } else {
            self.note_untracking(&group.id);
            group.tracked.clear();
            group.overrides.clear();
            (group.lost_with_topics, group.pause) = (0, None);
        }
        self.resolve_settings(&mut group);
        self.store_group(group);
    }

    pub(super) fn set_pause(&mut self, change: stored::SetPause) -> Result<(), Refusal> {
        let group = Group { pause: change.pause, ..self.share_group(&change.group)?.clone() };
        self.store_group(group);
        Ok(())
    }

    pub(super) fn track_topics(&mut self, request: stored::GroupTopics) -> Result<(), Refusal> {
        let mut group = self.group_or_new(&request.group)?;
        for topic in
            request.topics.into_iter().filter_map(|id| self.topic_by_id(TopicId(id.into())))
        {
            if self.level() >= FeatureLevel::V2 && !group.tracked.contains_key(&topic.id) {
                group.subscribed_topics.insert(topic.name.to_string());
            }
            let tracking = self.tracking(&group, topic, request.unix_ms);
            group.tracked.entry(topic.id).or_insert(tracking);
        }
        within(MAX_TOPICS_PER_GROUP, group.tracked.len(), "topics in a share group")?;
        self.store_group(group);
        Ok(())
    }

    pub(super) fn untrack_topics(&mut self, request: stored::GroupTopics) {
        let Some(mut group) = self.group(&request.group).map(|group| Group::clone(group)) else {
            return;
        };
        self.note_untracking(&group.id);
        for id in request.topics {
            group.tracked.remove(&TopicId(id.into()));
        }
        self.track_declared(&mut group, request.unix_ms);
        if group.owner.is_none() && group.tracked.is_empty() {
            (group.lost_with_topics, group.pause) = (0, None);
        }
        self.store_group(group);
    }

    /// The groups that were waiting for a topic of this name get all of its records.
    pub(super) fn track_new_topic(&mut self, id: TopicId, name: &str, unix_ms: i64) {
        let waiting = self.groups.naming(name).filter(|group| group.declared_topics.contains(name));
        for mut group in waiting.map(|group| Group::clone(group)).collect::<Vec<_>>() {
            let tracking = self.tracking(&group, &self.topics.by_id[&id], unix_ms);
            group.tracked.insert(id, Tracking { partitions: 0, ..tracking });
            self.store_group(group);
        }
    }

    pub(super) fn forget_topic(&mut self, id: TopicId, lost: &TopicLosses) {
        let tracking = self.groups_tracking(id).map(|(group, _)| Group::clone(group));
        for mut group in tracking.collect::<Vec<_>>() {
            group.tracked.remove(&id);
            group.lost_with_topics += lost.get(&*group.id).unwrap_or(&0);
            self.store_group(group);
        }
    }

    pub(super) fn track_declared(&self, group: &mut Group, unix_ms: i64) {
        for topic in group.declared_topics.iter().filter_map(|name| self.topic(name)) {
            let tracking = self.tracking(group, topic, unix_ms);
            group.tracked.entry(topic.id).or_insert(tracking);
        }
    }

    fn tracking(&self, group: &Group, topic: &Topic, unix_ms: i64) -> Tracking {
        let is_default =
            !group.has_declared_defaults() && !group.overrides.contains_key(START_FROM);
        // At level 1, a rewind leaves no trace by which a backfill could tell to stay away.
        let may_backfill = is_default && self.level() >= FeatureLevel::V2;
        Tracking {
            backfill: if may_backfill { Backfill::IfDeclared } else { Backfill::Never },
            generation: self.index,
            since_unix_ms: unix_ms,
            partitions: topic.partition_count(),
            start: group.settings.start_from,
        }
    }

    pub(super) fn note_untracking(&mut self, group: &str) {
        if self.level() >= FeatureLevel::V2 {
            self.untrackings.note(group, self.index);
        }
    }

    pub(super) fn resolve_settings(&self, group: &mut Group) {
        group.settings = self.settings.for_group(group.role(), &group.overrides);
    }

    pub(super) fn group_or_new(&self, id: &str) -> Result<Group, Refusal> {
        if let Some(group) = self.group(id) {
            return Ok(Group::clone(group));
        }
        check_group_id(id)?;
        within(MAX_GROUPS, self.groups.by_id.len() + 1, "share groups and groups with settings")?;
        Ok(Group {
            id: id.into(),
            owner: None,
            sqs: None,
            was_declared: false,
            pause: None,
            lost_with_topics: 0,
            declared_topics: BTreeSet::new(),
            subscribed_topics: BTreeSet::new(),
            tenant_prefixes: BTreeSet::new(),
            tracked: BTreeMap::new(),
            overrides: Overrides::new(),
            settings: self.settings.group.clone(),
        })
    }

    pub(super) fn store_group(&mut self, mut group: Group) {
        let is_tracked =
            |name: &String| self.topic(name).is_some_and(|it| group.tracked.contains_key(&it.id));
        group.subscribed_topics.retain(is_tracked);
        if let Some(name) = &group.settings.dead_letter_topic {
            self.note_dead_letter_topic(name);
        }
        if group.is_blank() {
            self.groups.remove(&group.id);
        } else {
            self.groups.insert(group);
        }
    }
}

/// The first declaration has the last word on a start that nobody chose, and so has a setting that
/// confirms it.
fn decide_backfills(group: &mut Group, unix_ms: i64) {
    let (start, declared) = (group.settings.start_from, group.owner.is_some());
    let confirmed = start == StartFrom::Latest && group.overrides.contains_key(START_FROM);
    for tracking in group.tracked.values_mut().filter(|it| it.backfill == Backfill::IfDeclared) {
        let is_old = unix_ms.saturating_sub(tracking.since_unix_ms) > BACKFILL_WINDOW_MS;
        if confirmed || (declared && is_old) {
            tracking.backfill = Backfill::Never;
        } else if declared {
            tracking.backfill = Backfill::From(start);
        }
    }
}
