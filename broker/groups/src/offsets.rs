//! Committed offsets. They are kept by topic id, so those of a deleted topic never apply to a
//! later topic of the same name.

use std::collections::BTreeSet;
use std::sync::Arc;

use guichet_model::{CowMap, ErrorCode, Offset, Refusal, TopicId, TopicPartition};
use prost::Message;

use crate::consumer::JobId;
use crate::group::{Group, Membership};
use crate::limits::MAX_CHANGE_BYTES;
use crate::step::Step;
use crate::store::OFFSET_KEY_BYTES;
use crate::stored::OffsetChange;
use crate::{ActiveCoordinator, Catalog, Kind};

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Committed {
    #[prost(int64, tag = "1")]
    pub offset: Offset,
    #[prost(sint32, tag = "2")]
    pub leader_epoch: i32,
    #[prost(string, tag = "3")]
    pub metadata: String,
    #[prost(int64, tag = "4")]
    pub committed_ms: i64,
    /// Old clients may choose a retention of their own.
    #[prost(uint64, optional, tag = "5")]
    retention_ms: Option<u64>,
}

impl Committed {
    pub fn new(offset: Offset, leader_epoch: i32, metadata: String) -> Self {
        Self { offset, leader_epoch, metadata, committed_ms: 0, retention_ms: None }
    }

    /// The group's `retention_ms` runs from the commit or from `emptied_ms`, whichever is later.
    pub(crate) fn expires_ms(&self, emptied_ms: i64, retention_ms: u64) -> i64 {
        match self.retention_ms {
            Some(own) => self.committed_ms.saturating_add_unsigned(own),
            None => self.committed_ms.max(emptied_ms).saturating_add_unsigned(retention_ms),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub member_id: String,
    pub instance_id: Option<String>,
    /// The generation or the member epoch. Negative from a client that is no member.
    pub epoch: i32,
    /// Whether the request is of a version that knows KIP-848 and its errors.
    pub knows_member_epochs: bool,
    pub retention_ms: Option<u64>,
    pub offsets: Vec<(TopicPartition, Committed)>,
}

/// What became of each partition of a request, in the request's order.
pub type Outcomes = Vec<Result<(), ErrorCode>>;

/// A group's offsets at one instant. It is cheap to take, and is read outside the caller's lock.
#[derive(Debug, Default)]
pub struct Snapshot(CowMap<TopicPartition, Committed>);

impl Snapshot {
    /// The offsets of the `wanted` partitions that have one, or else all, but none of a deleted
    /// topic. `catalog` is no older than the coordinator's.
    pub fn select(
        &self,
        wanted: Option<&BTreeSet<TopicPartition>>,
        catalog: &dyn Catalog,
    ) -> Vec<(TopicPartition, Committed)> {
        let found: Vec<_> = match wanted {
            Some(wanted) => wanted.iter().filter_map(|p| Some((p, self.0.get(p)?))).collect(),
            None => self.0.iter().collect(),
        };
        let live = found.into_iter().filter(|(p, _)| catalog.topic_name(p.topic).is_some());
        live.map(|(&partition, committed)| (partition, committed.clone())).collect()
    }
}

/// The topics that a group's members may be reading.
pub(crate) enum SubscribedTopics {
    Any,
    /// Those in any of these sets.
    Only(Vec<Arc<BTreeSet<TopicId>>>),
}

impl SubscribedTopics {
    pub fn contains(&self, topic: TopicId) -> bool {
        match self {
            Self::Any => true,
            Self::Only(sets) => sets.iter().any(|set| set.contains(&topic)),
        }
    }
}

impl ActiveCoordinator<'_> {
    pub fn commit_offsets(&mut self, group_id: &str, commit: Commit) -> Result<Outcomes, Refusal> {
        match self.kind(group_id) {
            Some(Kind::Share) => return Err(self.not_found(group_id, Kind::Consumer)),
            None if commit.epoch >= 0 && commit.knows_member_epochs => {
                return Err(self.not_found(group_id, Kind::Consumer));
            }
            None if commit.epoch >= 0 => {
                let message = format!("Group {group_id} not found.");
                return Err(ErrorCode::IllegalGeneration.because(message));
            }
            _ => {}
        }
        self.step_or_create(group_id, Kind::Classic, |group, step| group.commit(commit, step))
    }

    /// `member` is the id and epoch that a KIP-848 member gives.
    pub fn fetch_offsets(
        &self,
        group_id: &str,
        member: Option<(&str, i32)>,
    ) -> Result<Snapshot, Refusal> {
        let Some(group) = self.leader.groups.get(group_id) else { return Ok(Snapshot::default()) };
        if let (Membership::Consumer(members), Some((id, epoch))) = (&group.membership, member) {
            members.check_fetch(group_id, id, epoch)?;
        }
        Ok(Snapshot(group.offsets.clone()))
    }

    /// Has the group's patterns matched against the current topics, if it has any.
    pub fn prepare_delete_offsets(&mut self, group_id: &str) -> Option<JobId> {
        self.step(group_id, |group, step| match &mut group.membership {
            Membership::Consumer(members) if members.has_patterns() => {
                members.refresh_targets(step)
            }
            _ => None,
        })?
    }

    pub fn delete_offsets(
        &mut self,
        group_id: &str,
        partitions: &[TopicPartition],
    ) -> Result<Outcomes, Refusal> {
        if self.kind(group_id) == Some(Kind::Share) {
            return Err(self.not_found(group_id, Kind::Consumer));
        }
        let outcomes = self.step(group_id, |group, step| {
            if let Membership::Classic(members) = &group.membership {
                members.check_offset_delete()?;
            }
            let subscribed = group.subscribed_topics(step.catalog);
            let delete = |&partition: &TopicPartition| {
                if subscribed.contains(partition.topic) {
                    return Err(ErrorCode::GroupSubscribedToTopic);
                }
                group.remove_offset(partition, step);
                Ok(())
            };
            Ok(partitions.iter().map(delete).collect())
        });
        outcomes.unwrap_or_else(|| Err(self.not_found(group_id, Kind::Consumer)))
    }
}

impl Group {
    fn commit(&mut self, commit: Commit, step: &mut Step) -> Result<Outcomes, Refusal> {
        if commit.epoch >= 0 || self.membership.size() > 0 {
            match &mut self.membership {
                Membership::Classic(members) => members.check_commit(&commit, step)?,
                Membership::Consumer(members) => members.check_commit(&commit, step)?,
                Membership::Share(_) => unreachable!("a share group's commits are refused earlier"),
            }
        }
        let max_metadata = step.settings.offset_metadata_max_bytes;
        let fitting =
            || commit.offsets.iter().filter(|(_, new)| new.metadata.len() <= max_metadata);
        let bytes: usize = fitting().map(|(_, new)| OFFSET_KEY_BYTES + new.encoded_len()).sum();
        if bytes > MAX_CHANGE_BYTES {
            let message = format!("One commit may have at most {MAX_CHANGE_BYTES} bytes.");
            return Err(ErrorCode::InvalidCommitOffsetSize.because(message));
        }
        let grows = |(partition, new): &(TopicPartition, Committed)| {
            self.offsets.get(partition).is_none_or(|old| old.metadata.len() < new.metadata.len())
        };
        if fitting().any(grows) {
            step.check_room(ErrorCode::InvalidCommitOffsetSize)?;
        }
        let store = |(partition, mut committed): (TopicPartition, Committed)| {
            if committed.metadata.len() > max_metadata {
                return Err(ErrorCode::OffsetMetadataTooLarge);
            }
            committed.committed_ms = step.now.unix_ms;
            committed.retention_ms = commit.retention_ms;
            self.offsets.insert(partition, committed.clone());
            let change = OffsetChange { partition: partition.into(), committed: Some(committed) };
            step.effects.offsets.push(change);
            Ok(())
        };
        Ok(commit.offsets.into_iter().map(store).collect())
    }

    pub(crate) fn remove_offset(&mut self, partition: TopicPartition, step: &mut Step) {
        if self.offsets.remove(&partition).is_some() {
            let change = OffsetChange { partition: partition.into(), committed: None };
            step.effects.offsets.push(change);
        }
    }

    pub(crate) fn subscribed_topics(&self, catalog: &dyn Catalog) -> SubscribedTopics {
        match &self.membership {
            Membership::Share(_) => SubscribedTopics::Any,
            Membership::Classic(members) => match members.subscribed_topics(catalog) {
                Some(topics) => SubscribedTopics::Only(vec![Arc::new(topics)]),
                None => SubscribedTopics::Any,
            },
            Membership::Consumer(members) => members.subscribed_topics(catalog),
        }
    }
}
