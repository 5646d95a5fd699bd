use guichet_model::{ErrorCode, Refusal};

use crate::limits::{MAX_NAME_BYTES, MAX_TOPIC_NAME_BYTES};

/// Kafka's rule.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    let fault = if !(1..=MAX_TOPIC_NAME_BYTES).contains(&name.len()) {
        format!("a topic's name must have 1 to {MAX_TOPIC_NAME_BYTES} characters")
    } else if matches!(name, "." | "..") {
        format!("a topic cannot be named {name:?}")
    } else if !name.chars().all(is_legal) {
        format!("topic name {name:?} may have only ASCII letters, digits, '.', '_' and '-'")
    } else {
        return Ok(());
    };
    Err(ErrorCode::InvalidTopic.because(fault))
}

pub fn check_group_id(id: &str) -> Result<(), Refusal> {
    check_length(ErrorCode::InvalidGroupId, "a group's id", id)
}

pub(super) fn check_length(code: ErrorCode, what: &str, name: &str) -> Result<(), Refusal> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(code.because(format!("{what} must have 1 to {MAX_NAME_BYTES} bytes")))
}
