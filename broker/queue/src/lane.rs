//! A lane is the records of one priority and one tenant.

use std::num::NonZeroU64;

use crate::KeyHash;

/// Priorities run from 0 to one less than this, and higher goes first.
pub const PRIORITIES: usize = 10;

/// Stands for a tenant's name. Two names that collide share their turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantHash(pub NonZeroU64);

impl TenantHash {
    /// It is stored, so it cannot change.
    pub fn of(name: &[u8]) -> Self {
        Self(NonZeroU64::new(KeyHash::of(name).0).unwrap_or(NonZeroU64::MIN))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane {
    pub priority: u8,
    /// The records without one count as one tenant.
    pub tenant: Option<TenantHash>,
}

impl Lane {
    /// That of a record without headers.
    pub const PLAIN: Self = Self { priority: 4, tenant: None };
}

/// How soon the next record of a queue should go out, beside those of other queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Urgency {
    pub priority: u8,
    /// Its tenant has sent little, and goes before those with a backlog.
    pub is_quiet: bool,
}

impl Urgency {
    pub const PLAIN: Self = Self { priority: Lane::PLAIN.priority, is_quiet: false };
    /// After so many deliveries in a row for quiet tenants, the next is for whoever's turn it is.
    pub const MAX_QUIET_STREAK: u8 = 4;
}

impl Default for Lane {
    fn default() -> Self {
        Self::PLAIN
    }
}
