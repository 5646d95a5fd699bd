//! Listing and deleting groups of any kind.

use guichet_model::{ErrorCode, Refusal};

use crate::Serving;
use crate::group::Membership;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Share,
    Classic,
    Consumer,
}

impl Kind {
    /// As Kafka's protocol spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Share => "share",
            Self::Classic => "classic",
            Self::Consumer => "consumer",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Assigning,
    Reconciling,
    Stable,
}

impl State {
    /// As Kafka's protocol spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Assigning => "Assigning",
            Self::Reconciling => "Reconciling",
            Self::Stable => "Stable",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub kind: Kind,
    pub state: State,
    pub protocol_type: String,
    pub members: usize,
}

impl Serving<'_> {
    /// Also knows the share groups that are only in the catalog so far.
    pub fn summary(&self, group_id: &str) -> Option<Summary> {
        let unjoined = || self.kind(group_id).map(|kind| Membership::new(kind).summary());
        self.membership(group_id).map(Membership::summary).or_else(unjoined)
    }

    /// Leaves out the share groups that are only in the catalog so far.
    pub fn group_ids(&self) -> impl Iterator<Item = &str> {
        self.leader.groups.keys().map(String::as_str)
    }

    /// Removes a group that has no members, with its offsets.
    pub fn delete(&mut self, group_id: &str) -> Result<(), Refusal> {
        self.check_empty(group_id)?;
        self.remove(group_id);
        Ok(())
    }

    pub fn check_kind(&self, group_id: &str, kind: Kind) -> Result<(), Refusal> {
        if self.kind(group_id) == Some(kind) { Ok(()) } else { Err(self.not_found(group_id, kind)) }
    }

    pub fn check_empty(&self, group_id: &str) -> Result<Kind, Refusal> {
        match self.summary(group_id) {
            None => Err(self.not_found(group_id, Kind::Classic)),
            Some(Summary { kind, members: 0, .. }) => Ok(kind),
            Some(Summary { members, .. }) => Err(ErrorCode::NonEmptyGroup
                .because(format!("Group {group_id} is not empty: it has {members} member(s)."))),
        }
    }
}
