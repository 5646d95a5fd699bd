//! Routes KIP-848's requests to their group.

use std::collections::BTreeSet;

use guichet_model::{ErrorCode, Refusal};

use super::{Assignment, ConsumerGroup, Description, Heartbeat, JOIN, JobId, LEAVE_STATIC, Reply};
use crate::group::Membership;
use crate::limits::{check_id, check_topic_names};
use crate::step::Step;
use crate::{ActiveCoordinator, Kind};

impl ActiveCoordinator<'_> {
    /// A refusal is left for [`Self::consumer_heartbeat`] to give.
    pub fn prepare_consumer_heartbeat(
        &mut self,
        group_id: &str,
        heartbeat: &Heartbeat,
    ) -> Option<JobId> {
        self.with_consumer_group(group_id, heartbeat, |group, step| {
            group.prepare_heartbeat(heartbeat, step)
        })
        .ok()?
    }

    pub fn consumer_heartbeat(
        &mut self,
        group_id: &str,
        heartbeat: &Heartbeat,
    ) -> Result<Reply, Refusal> {
        self.with_consumer_group(group_id, heartbeat, |group, step| {
            group.heartbeat(heartbeat, step)
        })
    }

    /// The result is dropped if the group no longer waits for it: it was deleted or has turned
    /// classic, or the job is of an earlier leader.
    pub fn finish_job(&mut self, assignment: Assignment) {
        self.step(&assignment.group_id.clone(), |group, step| {
            if let Membership::Consumer(members) = &mut group.membership {
                members.finish_job(assignment, step);
            }
        });
    }

    fn with_consumer_group<T>(
        &mut self,
        group_id: &str,
        heartbeat: &Heartbeat,
        work: impl FnOnce(&mut ConsumerGroup, &mut Step) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        check_id("GroupId", group_id)?;
        heartbeat.validate()?;
        self.check_not_declared(group_id)?;
        match self.kind(group_id) {
            Some(Kind::Consumer) => {}
            None | Some(Kind::Classic) if heartbeat.epoch == JOIN => {}
            _ => return Err(self.not_found(group_id, Kind::Consumer)),
        }
        self.step_or_create(group_id, Kind::Consumer, |group, step| match &mut group.membership {
            Membership::Consumer(members) => work(members, step),
            Membership::Classic(classic) => {
                let mut members = ConsumerGroup::from_classic(classic, step)?;
                let result = work(&mut members, step)?;
                members.members.keys().for_each(|id| step.save(id));
                group.membership = Membership::Consumer(members);
                Ok(result)
            }
            Membership::Share(_) => unreachable!("the kind was checked above"),
        })
    }

    pub fn describe_consumer_group(&self, group_id: &str) -> Result<Description, Refusal> {
        match self.membership(group_id) {
            Some(Membership::Consumer(group)) => Ok(group.describe()),
            _ => Err(self.not_found(group_id, Kind::Consumer)),
        }
    }
}

impl Heartbeat {
    fn validate(&self) -> Result<(), Refusal> {
        let invalid = |message| Err(ErrorCode::InvalidRequest.because(message));
        check_id("MemberId", &self.member_id)?;
        self.instance_id.iter().try_for_each(|id| check_id("InstanceId", id))?;
        self.rack.iter().try_for_each(|rack| check_id("RackId", rack))?;
        self.topic_names.iter().try_for_each(|names| check_topic_names(names.iter()))?;
        match self.epoch {
            JOIN if self.rebalance_timeout_ms.is_none() => {
                invalid("RebalanceTimeoutMs must be provided in first request.")
            }
            JOIN if !self.owned.as_ref().is_some_and(BTreeSet::is_empty) => {
                invalid("TopicPartitions must be empty when (re-)joining.")
            }
            JOIN if self.topic_names.is_none() && self.pattern.is_none() => {
                invalid("SubscribedTopicNames or SubscribedTopicRegex must be set when joining.")
            }
            LEAVE_STATIC if self.instance_id.is_none() => invalid("InstanceId can't be null."),
            epoch if epoch < LEAVE_STATIC => invalid("MemberEpoch is invalid."),
            _ => Ok(()),
        }
    }
}
