//! One module per API, or per family of APIs. `crate::apis` lists them.

pub(crate) mod api_versions;
pub(crate) mod sasl;

// Records.
pub(crate) mod delete_records;
pub(crate) mod fetch;
pub(crate) mod init_producer_id;
pub(crate) mod list_offsets;
pub(crate) mod metadata;
pub(crate) mod offset_for_leader_epoch;
mod offsets_topic;
pub(crate) mod partitions;
pub(crate) mod produce;
mod readable;

// Transactions.
pub(crate) mod transactions;

// Share consumers.
pub(crate) mod share;

// Groups.
pub(crate) mod groups;

// Administration.
pub(crate) mod admin;

use std::time::Duration;

use crate::Context;

fn throttle_time_ms(delay: Duration) -> i32 {
    delay.as_millis().try_into().unwrap_or(i32::MAX)
}

/// Runs once for each connection that ends, after its last handler has returned or been dropped.
pub(crate) fn disconnected(context: &Context) {
    context.broker.queues.end_sessions(context.connection_id);
}
