//! What keeps a coordinator's memory, its log entries and its time under the lock bounded.

use guichet_model::{ErrorCode, Refusal};

/// Groups in one coordinator.
pub const MAX_GROUPS: usize = 10_000;
/// Stored members and offsets in one coordinator. Past it, only what adds nothing is accepted.
pub const MAX_STORED_BYTES: usize = 64 << 20;
/// Members of one group, whatever the settings say.
pub const MAX_MEMBERS: usize = 10_000;
/// Each of: the subscriptions of one consumer group's members together, the assignments of one
/// classic group, and one offset commit.
pub const MAX_CHANGE_BYTES: usize = 4 << 20;
/// A group id, member id, instance id, rack id, protocol name or subscribed topic name.
pub const MAX_ID_BYTES: usize = 1_024;
/// Topics that one member subscribes to by name.
pub const MAX_SUBSCRIBED_TOPICS: usize = 10_000;
/// Protocols (assignors) that one classic member offers.
pub const MAX_PROTOCOLS: usize = 32;
/// The text of one regular expression.
pub const MAX_PATTERN_BYTES: usize = 4_096;
/// Different subscriptions in one KIP-848 group. The assignors' time grows with them.
pub const MAX_SUBSCRIPTIONS: usize = 1_000;
/// Those of them that have a regular expression, and so may cover every topic.
pub const MAX_PATTERNS: usize = 16;
/// The transactional ids of one coordinator, which is about 50,000 of them.
pub const MAX_TRANSACTIONAL_ID_BYTES: usize = 16 << 20;
/// The participants of one transaction, which is 65,536 partitions.
pub const MAX_TRANSACTION_BYTES: usize = 2 << 20;

/// The groups, members and offsets after which a walk over all groups pauses.
pub const SLICE_ITEMS: usize = 1_000;

pub(crate) fn check_id(what: &str, id: &str) -> Result<(), Refusal> {
    if id.trim().is_empty() {
        return Err(ErrorCode::InvalidRequest.because(format!("{what} can't be empty.")));
    }
    check_length(what, id)
}

pub fn check_length(what: &str, text: &str) -> Result<(), Refusal> {
    if text.len() > MAX_ID_BYTES {
        let message = format!("{what} is longer than {MAX_ID_BYTES} bytes.");
        return Err(ErrorCode::InvalidRequest.because(message));
    }
    Ok(())
}

pub(crate) fn check_topic_names<'a>(
    mut names: impl ExactSizeIterator<Item = &'a String>,
) -> Result<(), Refusal> {
    if names.len() > MAX_SUBSCRIBED_TOPICS {
        let message = format!("A member may subscribe to at most {MAX_SUBSCRIBED_TOPICS} topics.");
        return Err(ErrorCode::InvalidRequest.because(message));
    }
    names.try_for_each(|name| check_length("A topic name", name))
}

pub(crate) fn check_subscription_bytes(bytes: usize) -> Result<(), Refusal> {
    if bytes > MAX_CHANGE_BYTES {
        let message = format!("The group's subscriptions would exceed {MAX_CHANGE_BYTES} bytes.");
        return Err(ErrorCode::GroupMaxSizeReached.because(message));
    }
    Ok(())
}
