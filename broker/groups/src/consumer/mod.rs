//! Consumer groups of KIP-848. The coordinator computes a target for each member, and each
//! heartbeat moves its sender toward it: first it gives up what it must, and only what its last
//! owner has given up is assigned to it.

mod assignor;
mod group;
mod member;
mod messages;
mod migration;
mod requests;
mod subscription;

pub use assignor::Assignor;
pub(crate) use group::ConsumerGroup;
pub use messages::{Description, Heartbeat, MemberDescription, Reply};
pub use subscription::Pattern;

const JOIN: i32 = 0;
const LEAVE: i32 = -1;
/// A static member leaves to restart, and its partitions wait for it.
const STEP_OUT: i32 = -2;
