//! The calls of transactional producers, and of Kafka's tool for transactions.

pub(crate) mod admin;
pub(crate) mod offsets;
pub(crate) mod produce;
pub(crate) mod producer;

use guichet_model::{ErrorCode, Refusal};

/// A client does not know the codes that came after its version of a call.
pub(super) fn fenced_as_before(refusal: Refusal, knows_code: bool) -> Refusal {
    replace(refusal, (ErrorCode::ProducerFenced, ErrorCode::InvalidProducerEpoch), knows_code)
}

pub(super) fn abortable_as_before(refusal: Refusal, knows_code: bool) -> Refusal {
    replace(refusal, (ErrorCode::TransactionAbortable, ErrorCode::InvalidTxnState), knows_code)
}

fn replace(refusal: Refusal, (new, old): (ErrorCode, ErrorCode), knows_code: bool) -> Refusal {
    if refusal.code == new && !knows_code { old.because(refusal.message) } else { refusal }
}

/// Replies of a transaction's coordinator have no room for a cause, and a code does not tell these.
pub(super) fn log_limit(id: &str, refusal: &Refusal) {
    use ErrorCode::{InvalidRequest, InvalidTransactionTimeout, PolicyViolation};
    if matches!(refusal.code, InvalidRequest | InvalidTransactionTimeout | PolicyViolation) {
        let id = &id[..id.floor_char_boundary(255)];
        tracing::warn!(transactional_id = id, "refused a producer: {}", refusal.message);
    }
}
