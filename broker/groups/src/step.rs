use std::collections::BTreeSet;

use guichet_model::{ErrorCode, Now, Refusal};

use crate::classic::{Answer, Ticket};
use crate::consumer::{AssignmentJob, JobId};
use crate::limits::{MAX_MEMBERS, MAX_STORED_BYTES};
use crate::pending::Pending;
use crate::stored::OffsetChange;
use crate::{Catalog, Settings};

/// One request or timer at work on one group: what it may read, and a note of what it did.
pub(crate) struct Step<'a> {
    pub group_id: &'a str,
    pub catalog: &'a dyn Catalog,
    pub settings: Settings,
    pub now: Now,
    /// The coordinator has no room for anything new.
    pub full: bool,
    /// The id for a job that this step starts.
    pub next_job: JobId,
    pub effects: Effects,
}

#[derive(Default)]
pub(crate) struct Effects {
    pub changed_members: BTreeSet<String>,
    pub offsets: Vec<OffsetChange>,
    pub pending: Vec<Pending>,
    pub answers: Vec<(Ticket, Answer)>,
    pub job: Option<AssignmentJob>,
    pub wake_at: Option<u64>,
}

impl Step<'_> {
    /// Has the member stored as it is at the end of the step, or removed if it is gone by then.
    pub fn save(&mut self, member_id: &str) {
        self.effects.changed_members.insert(member_id.to_owned());
    }

    pub fn answer(&mut self, ticket: Ticket, answer: Answer) {
        self.effects.answers.push((ticket, answer));
    }

    /// The uptime `ms` from now, by which the group's timers will run.
    pub fn deadline_in(&mut self, ms: u64) -> u64 {
        let deadline = self.now.uptime_ms.saturating_add(ms);
        self.wake_by(deadline);
        deadline
    }

    /// If it has not, the group's timers will run again by then.
    pub fn has_passed(&mut self, deadline: u64) -> bool {
        let passed = deadline <= self.now.uptime_ms;
        if !passed {
            self.wake_by(deadline);
        }
        passed
    }

    fn wake_by(&mut self, deadline: u64) {
        self.effects.wake_at = Some(self.effects.wake_at.map_or(deadline, |at| at.min(deadline)));
    }

    /// Whether a group of `size` members may take one more.
    pub fn admit(&self, size: usize, max_size: usize) -> Result<(), Refusal> {
        let max_size = max_size.min(MAX_MEMBERS);
        if size >= max_size {
            let message = format!("The group has reached its maximum of {max_size} members.");
            return Err(ErrorCode::GroupMaxSizeReached.because(message));
        }
        self.check_room(ErrorCode::GroupMaxSizeReached)
    }

    pub fn check_room(&self, code: ErrorCode) -> Result<(), Refusal> {
        if self.full {
            return Err(code.because(format!(
                "The group's coordinator holds its maximum of {MAX_STORED_BYTES} bytes of members \
                 and offsets. Delete groups that are no longer used."
            )));
        }
        Ok(())
    }

    pub fn unknown_member(&self, member_id: &str) -> Refusal {
        unknown_member(self.group_id, member_id)
    }
}

pub(crate) fn unknown_member(group_id: &str, member_id: &str) -> Refusal {
    let message = format!("Member {member_id} is not a member of group {group_id}.");
    ErrorCode::UnknownMemberId.because(message)
}

pub(crate) fn fenced_epoch(sent: i32, current: i32) -> Refusal {
    ErrorCode::FencedMemberEpoch.because(format!(
        "The member sent epoch {sent}, but its epoch is {current}. It must give up its partitions \
         and join again."
    ))
}
