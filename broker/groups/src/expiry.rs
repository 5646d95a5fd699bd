//! The periodic pass over all groups that drops old offsets and unused groups.

use std::cell::LazyCell;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use guichet_model::{TopicId, TopicPartition};

use crate::ActiveCoordinator;
use crate::group::{Group, Membership};
use crate::limits::SLICE_ITEMS;
use crate::offsets::Committed;
use crate::step::Step;

/// Where a pass goes on.
pub(crate) struct Cursor {
    group: Bound<String>,
    partition: Bound<TopicPartition>,
}

impl ActiveCoordinator<'_> {
    /// Starts to drop the offsets that have expired or whose topic is gone, and the consumer groups
    /// that then have neither offsets nor members. [`Self::run_timers`] does the work, a slice at
    /// a time. To be called every few minutes.
    pub fn start_expiry(&mut self) {
        self.leader.expiry.get_or_insert(Cursor { group: Unbounded, partition: Unbounded });
    }

    pub(crate) fn continue_expiry(&mut self) {
        let mut items = 0;
        while items < SLICE_ITEMS
            && let Some(cursor) = self.leader.expiry.take()
            && let Some((id, group)) =
                self.leader.groups.range((cursor.group.clone(), Unbounded)).next()
        {
            items += 1 + group.membership.size() + group.offsets.len().min(SLICE_ITEMS);
            let id = id.clone();
            let is_same_group = cursor.group.as_ref() == Included(&id);
            let from = if is_same_group { cursor.partition } else { Unbounded };
            let rest = self.step(&id, |group, step| group.expire_offsets(from, step)).flatten();
            if self.leader.groups.get(&id).is_some_and(Group::is_unused) {
                self.remove(&id);
            }
            self.leader.expiry = Some(match rest {
                Some(next) => Cursor { group: Included(id), partition: Included(next) },
                None => Cursor { group: Excluded(id), partition: Unbounded },
            });
        }
    }
}

impl Group {
    fn is_unused(&self) -> bool {
        self.offsets.is_empty()
            && self.pending.is_empty()
            && match &self.membership {
                Membership::Share(_) => false,
                Membership::Classic(members) => members.is_unused(),
                Membership::Consumer(members) => members.members.is_empty(),
            }
    }

    /// Goes over one slice of the offsets. Returns where the next begins, if there is one.
    fn expire_offsets(
        &mut self,
        from: Bound<TopicPartition>,
        step: &mut Step,
    ) -> Option<TopicPartition> {
        let subscribed = LazyCell::new(|| self.subscribed_topics(step.catalog));
        // A group that was reading a quiet topic gets the whole retention after its last member.
        let emptied_ms = if self.membership.size() == 0 { self.emptied_ms() } else { 0 };
        let is_expired = |topic: TopicId, committed: &Committed| {
            let expires_ms = committed.expires_ms(emptied_ms, step.settings.offsets_retention_ms);
            (expires_ms <= step.now.unix_ms && !subscribed.contains(topic))
                || step.catalog.topic_name(topic).is_none()
        };
        let mut offsets = self.offsets.range((from, Unbounded));
        let expired: Vec<_> = (offsets.by_ref().take(SLICE_ITEMS))
            .filter(|(partition, committed)| is_expired(partition.topic, committed))
            .map(|(&partition, _)| partition)
            .filter(|&partition| !self.has_pending(partition))
            .collect();
        let next = offsets.map(|(&partition, _)| partition).next();
        expired.into_iter().for_each(|partition| self.remove_offset(partition, step));
        next
    }
}
