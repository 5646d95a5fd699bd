use std::ops::Bound::{Excluded, Unbounded};

use guichet_model::{ErrorCode, Now, Refusal};

use crate::consumer::JobId;
use crate::coordinator::Leader;
use crate::group::{Group, Membership};
use crate::limits::{MAX_GROUPS, MAX_ID_BYTES, SLICE_ITEMS};
use crate::step::{Effects, Step};
use crate::store::Store;
use crate::stored::{self, Change};
use crate::{Catalog, Kind};

/// Loading this much stored state counts as one item of a slice.
const BYTES_PER_ITEM: usize = 128;

/// A leading coordinator at one instant, which takes the requests of every kind of group.
pub struct ActiveCoordinator<'a> {
    pub(crate) leader: &'a mut Leader,
    pub(crate) catalog: &'a dyn Catalog,
    pub(crate) now: Now,
    pub(crate) full: bool,
}

impl ActiveCoordinator<'_> {
    /// Ends the sessions and rebalances whose time is up, and goes on with the expiry of offsets.
    /// It does one slice of each. If more is due, so is the next timer.
    pub fn run_timers(&mut self) {
        let mut items = 0;
        while items < SLICE_ITEMS
            && self.leader.timers.first().is_some_and(|(at, _)| *at <= self.now.uptime_ms)
            && let Some((_, group_id)) = self.leader.timers.pop_first()
        {
            self.step(&group_id, |group, step| {
                items += 1 + group.membership.size();
                group.wake_at = None;
                group.membership.run_timers(step);
            });
        }
        self.continue_expiry();
    }

    /// Loads the next slice of the stored groups. Returns whether that was the last.
    pub(crate) fn load(&mut self, store: &Store) -> bool {
        let last = self.leader.groups.last_key_value();
        let from = last.map_or(Unbounded, |(group_id, _)| Excluded(group_id.clone()));
        let mut items = 0;
        for (group_id, stored) in store.groups.range((from, Unbounded)) {
            if items >= SLICE_ITEMS {
                return false;
            }
            items += 1 + stored.members.len().max(stored.bytes / BYTES_PER_ITEM);
            self.leader.groups.insert(group_id.clone(), Group::new(Kind::Classic));
            self.step(group_id, |group, step| group.load(stored, step));
        }
        self.transactions().load(&store.transactions);
        true
    }

    pub(crate) fn membership(&self, group_id: &str) -> Option<&Membership> {
        self.leader.groups.get(group_id).map(|group| &group.membership)
    }

    pub(crate) fn kind(&self, group_id: &str) -> Option<Kind> {
        let declared = || self.catalog.is_share_group(group_id).then_some(Kind::Share);
        self.membership(group_id).map(Membership::kind).or_else(declared)
    }

    /// Runs `work` on the group, if there is one, and turns what it did into output.
    pub(crate) fn step<T>(
        &mut self,
        group_id: &str,
        work: impl FnOnce(&mut Group, &mut Step) -> T,
    ) -> Option<T> {
        let Leader { term, jobs_started, groups, timers, output, .. } = &mut *self.leader;
        let group = groups.get_mut(group_id)?;
        let mut step = Step {
            group_id,
            catalog: self.catalog,
            settings: self.catalog.settings(group_id),
            now: self.now,
            full: self.full,
            next_job: JobId { term: *term, number: *jobs_started },
            effects: Effects::default(),
        };
        let result = work(group, &mut step);
        output.changes.extend(group.take_change(&mut step).as_ref().map(stored::encode));
        output.answers.append(&mut step.effects.answers);
        if let Some(job) = step.effects.job {
            *jobs_started += 1;
            output.jobs.push(job);
        }
        // A deadline that moves later leaves the timer alone, so most heartbeats do not touch it.
        if let Some(at) = step.effects.wake_at
            && group.wake_at.is_none_or(|set| at < set)
        {
            if let Some(set) = group.wake_at.replace(at) {
                timers.remove(&(set, group_id.to_owned()));
            }
            timers.insert((at, group_id.to_owned()));
        }
        Some(result)
    }

    /// As [`Self::step`], on a new group of `kind` if there is none. A refusal then leaves none.
    pub(crate) fn step_or_create<T>(
        &mut self,
        group_id: &str,
        kind: Kind,
        work: impl FnOnce(&mut Group, &mut Step) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let is_new = !self.leader.groups.contains_key(group_id);
        if is_new {
            self.check_new_group(group_id)?;
            self.leader.groups.insert(group_id.to_owned(), Group::new(kind));
        }
        let changes_before = self.leader.output.changes.len();
        let result = self.step(group_id, work).expect("the group was just made");
        if is_new && result.is_err() {
            self.leader.output.changes.truncate(changes_before);
            self.forget(group_id);
        }
        result
    }

    fn check_new_group(&self, group_id: &str) -> Result<(), Refusal> {
        if group_id.len() > MAX_ID_BYTES {
            let message = format!("The group id is longer than {MAX_ID_BYTES} bytes.");
            return Err(ErrorCode::InvalidGroupId.because(message));
        }
        if self.leader.groups.len() >= MAX_GROUPS {
            return Err(ErrorCode::GroupMaxSizeReached.because(format!(
                "The group's coordinator has its maximum of {MAX_GROUPS} groups. Delete groups \
                 that are no longer used."
            )));
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, group_id: &str) {
        self.forget(group_id);
        let change = Change { group_id: group_id.to_owned(), deleted: true, ..Change::default() };
        self.leader.output.changes.push(stored::encode(&change));
    }

    /// Takes what [`Applied::groups_to_feed`](crate::Applied::groups_to_feed) gave. It needs feature
    /// level 2.
    pub fn feed(&mut self, group_ids: Vec<String>) {
        for group_id in group_ids {
            let change = Change { group_id, feeds: true, ..Change::default() };
            self.leader.output.changes.push(stored::encode(&change));
        }
    }

    fn forget(&mut self, group_id: &str) {
        if let Some(at) = self.leader.groups.remove(group_id).and_then(|group| group.wake_at) {
            self.leader.timers.remove(&(at, group_id.to_owned()));
        }
    }

    /// For a consumer that joins. Most show only the code, and Kafka's would say that the group does
    /// not exist, or blame members that it may not have.
    pub(crate) fn check_not_declared(&self, group_id: &str) -> Result<(), Refusal> {
        if self.kind(group_id) == Some(Kind::Share) && self.catalog.is_declared(group_id) {
            return Err(ErrorCode::InvalidGroupId.because(format!(
                "Group {group_id} is declared by a ShareGroup or as an SQS queue, so only a share consumer can join it. \
                 Use a client that has one, or give this consumer another group id."
            )));
        }
        Ok(())
    }

    /// The refusal for a request that needs a group of the `wanted` kind, and finds none.
    pub(crate) fn not_found(&self, group_id: &str, wanted: Kind) -> Refusal {
        ErrorCode::GroupIdNotFound.because(match self.kind(group_id) {
            Some(_) => format!("Group {group_id} is not a {} group.", wanted.name()),
            None => format!("Group {group_id} not found."),
        })
    }
}
