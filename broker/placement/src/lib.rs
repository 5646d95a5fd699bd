//! Where replicas and leaders go.
//!
//! Everything here is a pure function of the brokers and of what they already hold. An assignment
//! is a list of brokers whose first is the preferred leader.
//!
//! Those who carry out a plan copy the metadata and the group coordinators first, and without the
//! throttle, since every group needs them.

mod hosts;
mod leaders;
mod load;
mod new_logs;
mod rebalance;

pub use hosts::Host;
pub use load::Load;
pub use new_logs::{TooFewBrokers, place_new};
pub use rebalance::{Change, Goal, Log, rebalance};
