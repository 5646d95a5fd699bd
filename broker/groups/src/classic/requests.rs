//! Routes the classic protocol's requests to their group.

use guichet_model::{ErrorCode, Refusal};

use super::{Answer, ClassicGroup, Description, Identity, Join, Sync, Ticket, rebalancing};
use crate::consumer::JobId;
use crate::group::Membership;
use crate::limits::{MAX_ID_BYTES, MAX_PROTOCOLS, check_length};
use crate::step::{Step, unknown_member};
use crate::{ActiveCoordinator, Kind, Settings};

impl ActiveCoordinator<'_> {
    /// Only a group that has KIP-848 members needs this. A join that it takes in is given its
    /// member id, so that it cannot take the instance id back from a later one.
    pub fn prepare_join(&mut self, group_id: &str, join: &mut Join) -> Option<JobId> {
        self.step(group_id, |group, step| match &mut group.membership {
            Membership::Consumer(members) if !members.members.is_empty() => {
                join.validate(&step.settings).ok()?;
                members.prepare_classic_join(join, step)
            }
            _ => None,
        })?
    }

    /// The answer comes in the output, now or when the other members have joined.
    pub fn join(&mut self, group_id: &str, join: Join, ticket: Ticket) {
        if let Err(refusal) = self.try_join(group_id, join, ticket) {
            self.leader.output.answers.push((ticket, Answer::Refused(refusal)));
        }
    }

    fn try_join(&mut self, group_id: &str, join: Join, ticket: Ticket) -> Result<(), Refusal> {
        check_group_id(group_id)?;
        join.validate(&self.catalog.settings(group_id))?;
        self.check_not_declared(group_id)?;
        if self.kind(group_id) == Some(Kind::Share) {
            let message = format!("Group {group_id} is a share group.");
            return Err(ErrorCode::InconsistentGroupProtocol.because(message));
        }
        self.step_or_create(group_id, Kind::Classic, |group, step| match &mut group.membership {
            Membership::Classic(members) => members.join(join, ticket, step),
            Membership::Consumer(members) if !members.members.is_empty() => {
                let answer = members.classic_join(&join, step)?;
                step.answer(ticket, answer);
                Ok(())
            }
            other => {
                let mut members = ClassicGroup::default();
                members.join(join, ticket, step)?;
                *other = Membership::Classic(members);
                Ok(())
            }
        })
    }

    /// The answer comes in the output, now or when the group's leader has synced.
    pub fn sync(&mut self, group_id: &str, sync: &Sync, ticket: Ticket) {
        let result =
            self.with_members(group_id, &sync.identity, |membership, step| match membership {
                Membership::Classic(members) => members.sync(sync, ticket, step),
                Membership::Consumer(members) => {
                    members.classic_sync(sync, step).map(|answer| step.answer(ticket, answer))
                }
                Membership::Share(_) => Err(step.unknown_member(&sync.identity.member_id)),
            });
        if let Err(refusal) = result {
            self.leader.output.answers.push((ticket, Answer::Refused(refusal)));
        }
    }

    /// Only a group that has KIP-848 members needs this.
    pub fn prepare_classic_heartbeat(
        &mut self,
        group_id: &str,
        identity: &Identity,
        generation: i32,
    ) -> Option<JobId> {
        self.step(group_id, |group, step| match &mut group.membership {
            Membership::Consumer(members) => {
                members.prepare_classic_heartbeat(identity, generation, step)
            }
            _ => None,
        })?
    }

    pub fn classic_heartbeat(
        &mut self,
        group_id: &str,
        identity: &Identity,
        generation: i32,
    ) -> Result<(), Refusal> {
        self.with_members(group_id, identity, |membership, step| match membership {
            Membership::Classic(members) => members.heartbeat(identity, generation, step),
            Membership::Consumer(members) => {
                members.classic_heartbeat(identity, generation, step)?;
                let Some(classic) = members.to_classic(step) else { return Ok(()) };
                *membership = Membership::Classic(classic);
                Err(rebalancing())
            }
            Membership::Share(_) => Err(step.unknown_member(&identity.member_id)),
        })
    }

    /// Gives the outcome for each of `leavers`. An administrator names static members by their
    /// instance id alone.
    pub fn leave(
        &mut self,
        group_id: &str,
        leavers: &[Identity],
    ) -> Result<Vec<Result<(), ErrorCode>>, Refusal> {
        check_group_id(group_id)?;
        let outcomes = self.step(group_id, |group, step| match &mut group.membership {
            Membership::Classic(members) => Some(members.leave(leavers, step)),
            Membership::Consumer(members) => Some(members.evict(leavers, step)),
            Membership::Share(_) => None,
        });
        Ok(outcomes
            .flatten()
            .unwrap_or_else(|| vec![Err(ErrorCode::UnknownMemberId); leavers.len()]))
    }

    pub fn describe_classic_group(&self, group_id: &str) -> Result<Description, Refusal> {
        match self.membership(group_id) {
            Some(Membership::Classic(group)) => Ok(group.describe()),
            _ => Err(self.not_found(group_id, Kind::Classic)),
        }
    }

    fn with_members(
        &mut self,
        group_id: &str,
        identity: &Identity,
        work: impl FnOnce(&mut Membership, &mut Step) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        check_group_id(group_id)?;
        self.step(group_id, |group, step| work(&mut group.membership, step))
            .unwrap_or_else(|| Err(unknown_member(group_id, &identity.member_id)))
    }
}

fn check_group_id(group_id: &str) -> Result<(), Refusal> {
    if group_id.is_empty() {
        return Err(ErrorCode::InvalidGroupId.because("GroupId can't be empty."));
    }
    Ok(())
}

impl Join {
    fn validate(&self, settings: &Settings) -> Result<(), Refusal> {
        let allowed =
            settings.classic_min_session_timeout_ms..=settings.classic_max_session_timeout_ms;
        if !allowed.contains(&self.session_timeout_ms) {
            let message = format!("The session timeout must be within {allowed:?} ms.");
            return Err(ErrorCode::InvalidSessionTimeout.because(message));
        }
        if self.protocol_type.is_empty() || !(1..=MAX_PROTOCOLS).contains(&self.protocols.len()) {
            let message =
                format!("A member needs a protocol type and 1 to {MAX_PROTOCOLS} protocols.");
            return Err(ErrorCode::InconsistentGroupProtocol.because(message));
        }
        check_length("ProtocolType", &self.protocol_type)?;
        if self.identity.member_id.len() > 2 * MAX_ID_BYTES {
            return Err(ErrorCode::UnknownMemberId.because("No such member id was handed out."));
        }
        self.identity.instance_id.iter().try_for_each(|id| check_length("InstanceId", id))?;
        self.protocols.iter().try_for_each(|protocol| check_length("A protocol", &protocol.name))
    }
}
