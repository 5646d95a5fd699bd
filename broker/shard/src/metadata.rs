//! Applies the metadata's log, and works out what a change of it means for the other shards.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use guichet_cluster::{Command, Delta, Group, Metadata};
use guichet_log::{Body, Entry};
use guichet_model::{LogId, Now, Refusal, TopicId};
use guichet_replication::{DecodedState, Deferred};

use crate::queues::QueueId;
use crate::{Effect, Logs, StateMachines, Unreadable, restore};

/// The state itself is its shard's [`Logs::metadata`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MetadataMachine {
    /// Rises with every change, whereas the metadata's index may go back.
    pub revision: u64,
    /// The revision at which a checkpoint or a snapshot last replaced the state.
    pub restored_at: u64,
    /// Set when the replica is stopped with its files still in place, until the shell takes it.
    pub loss: Option<MetadataLoss>,
    announced: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MetadataLoss {
    pub diverged_at: Option<u64>,
}

impl MetadataMachine {
    /// Goes back to knowing nothing of the cluster, as before a first snapshot.
    pub fn forget(&mut self, logs: &mut Logs) {
        logs.metadata = Arc::default();
        self.revision += 1;
    }
}

impl StateMachines for MetadataMachine {
    fn lose(&mut self, diverged_at: Option<u64>) {
        self.loss = Some(MetadataLoss { diverged_at });
    }

    fn restore(
        &mut self,
        logs: &mut Logs,
        _: LogId,
        index: u64,
        state: DecodedState,
    ) -> Result<(), Unreadable> {
        // A replica that waits for its first snapshot goes on with what was known before.
        if index > 0 {
            let old = std::mem::replace(&mut logs.metadata, restore::unwrap(state)?);
            logs.drop_later(old);
            self.revision += 1;
            self.restored_at = self.revision;
        }
        Ok(())
    }

    fn snapshot(&self, logs: &Logs, _: LogId) -> Option<Deferred<Bytes>> {
        let metadata = Arc::clone(&logs.metadata);
        Some(Box::new(move || metadata.encode()))
    }

    fn apply(
        &mut self,
        logs: &mut Logs,
        _: LogId,
        entry: &Entry,
        _: Now,
    ) -> Result<Result<(), Refusal>, Unreadable> {
        let Body::Command(command) = Body::decode(&entry.data)? else { return Ok(Ok(())) };
        self.revision += 1;
        Ok(Arc::make_mut(&mut logs.metadata).apply(entry.index, Command::decode(&command)?))
    }

    fn step(&mut self, logs: &mut Logs, _: Now) -> bool {
        let has_changed = std::mem::replace(&mut self.announced, self.revision) != self.revision;
        if has_changed {
            logs.update_target(LogId::METADATA);
            logs.effects.push(Effect::MetadataChanged);
        }
        has_changed
    }
}

/// What the shards of partitions must look at again.
pub struct MetadataChange {
    pub logs: Vec<LogId>,
    pub queues: BTreeSet<QueueId>,
}

impl MetadataChange {
    pub fn between(before: &Metadata, after: &Metadata) -> Self {
        let Delta { logs, mut groups } = after.delta_since(before);
        let is_for_all = before.settings().undeclared_groups != after.settings().undeclared_groups
            || before.level() != after.level();
        if is_for_all {
            groups.extend(after.groups().map(|group| Arc::clone(&group.id)));
        }
        let mut queues = BTreeSet::new();
        for id in groups {
            let sides = [before.group(&id), after.group(&id)];
            // A group that only gained a topic must not pay for all that it had.
            let gained = match sides {
                [Some(then), Some(now)] if !is_for_all => gained_topics(then, now),
                _ => None,
            };
            let all = || sides.iter().flatten().flat_map(|it| it.tracked.keys().copied()).collect();
            for topic in
                gained.unwrap_or_else(all).into_iter().filter_map(|it| after.topic_by_id(it))
            {
                queues.extend(topic.logs().map(|log| QueueId { log, group: Arc::clone(&id) }));
            }
        }
        Self { logs, queues }
    }
}

/// `None` if anything else changed that a queue depends on.
fn gained_topics(then: &Group, now: &Group) -> Option<Vec<TopicId>> {
    let is_only_gain = now.tracked.len() > then.tracked.len()
        && now.settings == then.settings
        && now.pause == then.pause
        && now.has_declared_defaults() == then.has_declared_defaults()
        && now.sqs.is_some() == then.sqs.is_some()
        && then.tracked.iter().all(|(topic, tracking)| now.tracked.get(topic) == Some(tracking));
    let gained = now.tracked.keys().filter(|topic| !then.tracked.contains_key(topic));
    is_only_gain.then(|| gained.copied().collect())
}
