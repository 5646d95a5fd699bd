//! Classic groups. In a rebalance every member joins, one of them (the group's leader) computes
//! the assignment, and all of them sync to fetch their part. The coordinator only relays it.

pub(crate) mod embedded;
mod group;
mod join;
mod messages;
mod refusals;
mod requests;

pub(crate) use group::ClassicGroup;
pub use messages::{
    Answer, Description, Identity, Join, Joined, JoinedMember, MemberDescription, Protocol, Sync,
    Synced, Ticket,
};
pub(crate) use refusals::{fenced_instance, illegal_generation, no_common_protocol, rebalancing};
