//! Committed offsets. They are kept by topic id, so those of a deleted topic never apply to a
//! later topic of the same name.

use std::collections::BTreeSet;
use std::sync::Arc;

use guichet_model::{CowMap, Enrolment, ErrorCode, Offset, Refusal, TopicId, TopicPartition};
use prost::Message;

use crate::consumer::JobId;
use crate::group::{Group, Membership};
use crate::limits::MAX_CHANGE_BYTES;
use crate::pending::PendingOffsets;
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
    /// The offsets count only once this transaction commits.
    pub transaction: Option<Enrolment>,
}

/// What became of each partition of a request, in the request's order.
pub type Outcomes = Vec<Result<(), ErrorCode>>;

/// A group's offsets at one instant. It is cheap to take, and is read outside the caller's lock.
#[derive(Debug, Default)]
pub struct Snapshot {
    committed: CowMap<TopicPartition, Committed>,
    pending: PendingOffsets,
}

impl Snapshot {
    /// The partitions whose offsets an open transaction may yet change.
    pub fn unstable(&self) -> BTreeSet<TopicPartition> {
        self.pending.values().flat_map(|it| it.partitions()).collect()
    }

    /// The offsets of the `wanted` partitions that have one, or else all, but none of a deleted
    /// topic. `catalog` is no older than the coordinator's.
    pub fn select(
        &self,
        wanted: Option<&BTreeSet<TopicPartition>>,
        catalog: &dyn Catalog,
    ) -> Vec<(TopicPartition, Committed)> {
        let found: Vec<_> = match wanted {
            Some(wanted) => {
                wanted.iter().filter_map(|p| Some((p, self.committed.get(p)?))).collect()
            }
            None => self.committed.iter().collect(),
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
        if let Some(enrolment) = &commit.transaction {
            self.leader.ended.check(group_id, enrolment)?;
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
        Ok(Snapshot { committed: group.offsets.clone(), pending: group.pending.clone() })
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
            let outcomes: Outcomes = partitions.iter().map(delete).collect();
            let deleted = partitions.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
            group.remove_pending(&deleted.map(|(partition, _)| *partition).collect(), step);
            Ok(outcomes)
        });
        outcomes.unwrap_or_else(|| Err(self.not_found(group_id, Kind::Consumer)))
    }
}

impl Group {
    fn commit(&mut self, commit: Commit, step: &mut Step) -> Result<Outcomes, Refusal> {
        // A producer need not say which member it works for.
        let names_member = !commit.member_id.is_empty() || commit.instance_id.is_some();
        let must_be_member = commit.transaction.is_none() || names_member;
        if commit.epoch >= 0 || (self.membership.size() > 0 && must_be_member) {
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
        let Commit { mut offsets, retention_ms, transaction, .. } = commit;
        let fits = |committed: &Committed| committed.metadata.len() <= max_metadata;
        let outcome = |it| fits(it).then_some(()).ok_or(ErrorCode::OffsetMetadataTooLarge);
        let outcomes = offsets.iter().map(|(_, committed)| outcome(committed)).collect();
        offsets.retain_mut(|(_, committed)| {
            (committed.committed_ms, committed.retention_ms) = (step.now.unix_ms, retention_ms);
            fits(committed)
        });
        if let Some(enrolment) = transaction {
            self.add_pending(&enrolment, offsets, step)?;
        } else {
            self.replace_pending(offsets.iter().map(|(partition, _)| (*partition, u64::MAX)), step);
            offsets.into_iter().for_each(|(partition, it)| self.store_offset(partition, it, step));
        }
        Ok(outcomes)
    }

    pub(crate) fn store_offset(
        &mut self,
        at: TopicPartition,
        committed: Committed,
        step: &mut Step,
    ) {
        self.offsets.insert(at, committed.clone());
        step.effects
            .offsets
            .push(OffsetChange { partition: at.into(), committed: Some(committed) });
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
