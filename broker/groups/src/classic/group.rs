//! A classic group's state, and all that happens to it outside the join phase.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use guichet_model::{ErrorCode, Refusal, TopicId};

use super::refusals::{fenced_instance, illegal_generation, rebalancing};
use super::{Answer, Description, Identity, MemberDescription, Sync, Synced, Ticket, embedded};
use crate::limits::MAX_CHANGE_BYTES;
use crate::offsets::Commit;
use crate::step::Step;
use crate::stored::{ClassicHead, ClassicMember, KindMember, Phase};
use crate::{Catalog, State};

#[derive(Default)]
pub(crate) struct ClassicGroup {
    pub head: ClassicHead,
    pub members: BTreeMap<String, Member>,
    /// Member ids by instance id.
    pub(super) instances: BTreeMap<String, String>,
    /// Ids that were handed out and have not joined yet, and when each lapses.
    pub(super) pending_members: BTreeMap<String, u64>,
    /// When the members that have not joined, or not synced, are dropped.
    pub(super) phase_deadline: Option<u64>,
    /// In the first rebalance of an empty group: until when to wait for more members.
    pub(super) initial_delay_until: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Member {
    pub stored: ClassicMember,
    pub(super) expires_at: u64,
    /// Its join while the group is joining, and its sync while the group is syncing.
    pub(super) waiting: Option<Ticket>,
    pub(super) pending_sync: bool,
}

impl Member {
    pub(super) fn keep_alive(&mut self, step: &mut Step) {
        self.expires_at = step.deadline_in(self.stored.session_timeout_ms);
    }

    /// Its session starts afresh, since a member cannot send heartbeats while it waits.
    pub(super) fn answer(&mut self, answer: Answer, step: &mut Step) {
        if let Some(ticket) = self.waiting.take() {
            step.answer(ticket, answer);
            self.keep_alive(step);
        }
    }

    /// A client that gave up on a request and sent it again is no longer reading the first answer.
    pub(super) fn wait(&mut self, ticket: Ticket, step: &mut Step) {
        self.answer(Answer::Refused(rebalancing()), step);
        self.waiting = Some(ticket);
    }

    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.stored.protocols.iter().find(|p| p.name == protocol).map(|p| &p.metadata)
    }

    pub(super) fn identity(&self, member_id: &str) -> Identity {
        Identity { member_id: member_id.to_owned(), instance_id: self.stored.instance_id.clone() }
    }
}

impl ClassicGroup {
    pub fn load<'a>(
        head: ClassicHead,
        members: impl Iterator<Item = (&'a String, &'a KindMember)>,
        step: &mut Step,
    ) -> Self {
        let mut group = Self { head, ..Self::default() };
        let phase = group.head.phase();
        for (id, member) in members {
            let KindMember::Classic(stored) = member.clone() else { continue };
            let mut member = Member { stored, ..Member::default() };
            member.pending_sync = phase == Phase::Syncing;
            member.keep_alive(step);
            group.insert(id.clone(), member);
        }
        if matches!(phase, Phase::Joining | Phase::Syncing) {
            group.start_phase(phase, step);
        }
        group
    }

    /// Takes over the members of a consumer group, and has their own assignor decide again.
    pub fn resume(
        generation: i32,
        members: impl Iterator<Item = (String, ClassicMember)>,
        step: &mut Step,
    ) -> Self {
        let mut group = Self::default();
        group.head.generation = generation;
        group.head.protocol_type = embedded::PROTOCOL_TYPE.to_owned();
        for (id, stored) in members {
            let mut member = Member { stored, ..Member::default() };
            member.keep_alive(step);
            step.save(&id);
            group.insert(id, member);
        }
        group.start_rebalance(step);
        group
    }

    pub(super) fn insert(&mut self, id: String, member: Member) {
        if let Some(instance_id) = &member.stored.instance_id {
            self.instances.insert(instance_id.clone(), id.clone());
        }
        self.members.insert(id, member);
    }

    pub(super) fn remove(&mut self, id: &str, step: &mut Step) {
        let Some(mut member) = self.members.remove(id) else { return };
        member.answer(Answer::Refused(step.unknown_member(id)), step);
        if let Some(instance_id) = &member.stored.instance_id {
            self.instances.remove(instance_id);
        }
        step.save(id);
    }

    /// Returns whether there was any.
    pub(super) fn remove_where(
        &mut self,
        step: &mut Step,
        mut is_out: impl FnMut(&Member, &mut Step) -> bool,
    ) -> bool {
        let out = self.members.iter().filter(|(_, member)| is_out(member, step));
        let ids: Vec<String> = out.map(|(id, _)| id.clone()).collect();
        ids.iter().for_each(|id| self.remove(id, step));
        !ids.is_empty()
    }

    pub(super) fn start_phase(&mut self, phase: Phase, step: &mut Step) {
        let longest = self.members.values().map(|m| m.stored.rebalance_timeout_ms).max();
        self.head.set_phase(phase);
        self.phase_deadline = longest.map(|ms| step.deadline_in(ms));
    }

    pub(super) fn member(&mut self, who: &Identity, step: &Step) -> Result<&mut Member, Refusal> {
        if let Some(instance_id) = &who.instance_id {
            match self.instances.get(instance_id) {
                None => return Err(step.unknown_member(&who.member_id)),
                Some(id) if *id != who.member_id => return Err(fenced_instance(instance_id)),
                Some(_) => {}
            }
        }
        self.members.get_mut(&who.member_id).ok_or_else(|| step.unknown_member(&who.member_id))
    }

    /// The member, if it is of the current generation. Being heard from keeps it alive.
    fn current_member(
        &mut self,
        who: &Identity,
        generation: i32,
        step: &mut Step,
    ) -> Result<&mut Member, Refusal> {
        let current = self.head.generation;
        let member = self.member(who, step)?;
        if generation != current {
            return Err(illegal_generation(generation, current));
        }
        member.keep_alive(step);
        Ok(member)
    }

    pub fn heartbeat(
        &mut self,
        who: &Identity,
        generation: i32,
        step: &mut Step,
    ) -> Result<(), Refusal> {
        self.current_member(who, generation, step)?;
        if self.head.phase() == Phase::Joining { Err(rebalancing()) } else { Ok(()) }
    }

    pub fn sync(&mut self, sync: &Sync, ticket: Ticket, step: &mut Step) -> Result<(), Refusal> {
        let head = self.head.clone();
        let member = self.current_member(&sync.identity, sync.generation, step)?;
        if sync.protocol_type.as_ref().is_some_and(|sent| *sent != head.protocol_type)
            || sync.protocol.as_ref().is_some_and(|sent| *sent != head.protocol)
        {
            let message = format!("The group's protocol is {}.", head.protocol);
            return Err(ErrorCode::InconsistentGroupProtocol.because(message));
        }
        if head.phase() == Phase::Joining {
            return Err(rebalancing());
        }
        let assigns = head.phase() == Phase::Syncing && sync.identity.member_id == head.leader;
        if assigns && sync.assignments.values().map(Bytes::len).sum::<usize>() > MAX_CHANGE_BYTES {
            let message = format!("The group's assignments exceed {MAX_CHANGE_BYTES} bytes.");
            return Err(ErrorCode::InvalidRequest.because(message));
        }
        member.pending_sync = false;
        member.wait(ticket, step);
        if head.phase() == Phase::Stable {
            member.answer(synced(&head, member), step);
        } else if assigns {
            self.head.set_phase(Phase::Stable);
            for (id, member) in &mut self.members {
                let assignment = sync.assignments.get(id).cloned().unwrap_or_default();
                if member.stored.assignment != assignment {
                    member.stored.assignment = assignment;
                    step.save(id);
                }
                member.answer(synced(&head, member), step);
            }
        }
        Ok(())
    }

    pub fn leave(&mut self, leavers: &[Identity], step: &mut Step) -> Vec<Result<(), ErrorCode>> {
        let size_before = self.members.len();
        let leave = |who: &Identity| {
            let id = match &who.instance_id {
                Some(instance_id) if who.member_id.is_empty() => {
                    self.instances.get(instance_id).ok_or(ErrorCode::UnknownMemberId)?.clone()
                }
                _ if self.pending_members.remove(&who.member_id).is_some() => return Ok(()),
                _ => self.member(who, step).map(|_| who.member_id.clone()).map_err(|r| r.code)?,
            };
            self.remove(&id, step);
            Ok(())
        };
        let outcomes = leavers.iter().map(leave).collect();
        if self.members.len() < size_before {
            self.start_rebalance(step);
        }
        self.try_to_end_joining(step);
        outcomes
    }

    pub fn run_timers(&mut self, step: &mut Step) {
        self.pending_members.retain(|_, lapses_at| !step.has_passed(*lapses_at));
        let overdue = self.head.phase() != Phase::Joining
            && self.phase_deadline.take_if(|at| step.has_passed(*at)).is_some();
        let is_out = |member: &Member, step: &mut Step| {
            (overdue && member.pending_sync)
                || (member.waiting.is_none() && step.has_passed(member.expires_at))
        };
        if self.remove_where(step, is_out) {
            self.start_rebalance(step);
        }
        self.try_to_end_joining(step);
    }

    /// While the group is joining, members still commit what they read in the old generation.
    pub fn check_commit(&mut self, commit: &Commit, step: &mut Step) -> Result<(), Refusal> {
        let who = Identity {
            member_id: commit.member_id.clone(),
            instance_id: commit.instance_id.clone(),
        };
        self.current_member(&who, commit.epoch, step)?;
        let must_wait = self.head.phase() == Phase::Syncing && commit.transaction.is_none();
        if must_wait { Err(rebalancing()) } else { Ok(()) }
    }

    pub fn check_offset_delete(&self) -> Result<(), Refusal> {
        if self.members.is_empty() || self.head.protocol_type == embedded::PROTOCOL_TYPE {
            return Ok(());
        }
        Err(ErrorCode::NonEmptyGroup.because("The group has members that are not consumers."))
    }

    /// `None` if there is no telling.
    pub fn subscribed_topics(&self, catalog: &dyn Catalog) -> Option<BTreeSet<TopicId>> {
        self.check_offset_delete().ok()?;
        let mut topics = BTreeSet::new();
        for protocol in self.members.values().flat_map(|member| &member.stored.protocols) {
            let names = embedded::topic_names(&protocol.metadata)?;
            topics.extend(names.into_iter().filter_map(|name| Some(catalog.topic(name)?.id)));
        }
        Some(topics)
    }

    /// Every member has been told its assignment.
    pub fn is_settled(&self) -> bool {
        self.head.phase() == Phase::Stable
            && self.members.values().all(|member| !member.pending_sync)
    }

    pub fn is_unused(&self) -> bool {
        self.members.is_empty() && self.pending_members.is_empty()
    }

    pub fn state(&self) -> State {
        match self.head.phase() {
            Phase::Empty => State::Empty,
            Phase::Joining => State::PreparingRebalance,
            Phase::Syncing => State::CompletingRebalance,
            Phase::Stable => State::Stable,
        }
    }

    pub fn describe(&self) -> Description {
        let stable = self.head.phase() == Phase::Stable;
        let if_stable =
            |bytes: Option<&Bytes>| bytes.filter(|_| stable).cloned().unwrap_or_default();
        let members = self.members.iter().map(|(id, member)| MemberDescription {
            identity: member.identity(id),
            client: member.stored.client.clone(),
            metadata: if_stable(member.metadata(&self.head.protocol)),
            assignment: if_stable(Some(&member.stored.assignment)),
        });
        Description {
            state: self.state(),
            protocol_type: self.head.protocol_type.clone(),
            protocol: if stable { self.head.protocol.clone() } else { String::new() },
            members: members.collect(),
        }
    }
}

fn synced(head: &ClassicHead, member: &Member) -> Answer {
    Answer::Synced(Synced {
        protocol_type: head.protocol_type.clone(),
        protocol: head.protocol.clone(),
        assignment: member.stored.assignment.clone(),
    })
}
