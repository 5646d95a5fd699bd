//! ShareFetch.

use std::collections::BTreeMap;
use std::time::Duration;

use guichet_model::{ErrorCode, Refusal};
use guichet_node::{Flow, PartitionReply, ShareFetch, ShareReply, ShareRequest, Wants};
use guichet_queue::{AcknowledgementBatch, Acquired, CLOSING_EPOCH};
use kacrab_protocol::generated::share_fetch_response::{
    AcquiredRecords, LeaderIdAndEpoch, NodeEndpoint, PartitionData, ShareFetchableTopicResponse,
};
use kacrab_protocol::generated::{ShareFetchRequestData, ShareFetchResponseData};
use tokio::time::Instant;

use super::{by_topic, current_leader, partition, rights, worker};
use crate::Context;
use crate::convert::{Outcome, millis};
use crate::handlers::partitions::{Endpoint, Redirects};
use crate::handlers::throttle_time_ms;
use crate::limits::MAX_POLL_WAIT;

const BATCH_OPTIMIZED: i8 = 0;
const RECORD_LIMIT: i8 = 1;
/// The longest that a quota holds a fetch, or tells a client to pause. An acknowledgement may be next
/// on the connection.
const MAX_QUOTA_WAIT: Duration = Duration::from_millis(250);

pub(crate) async fn handle(
    context: Context,
    request: ShareFetchRequestData,
) -> ShareFetchResponseData {
    let max_wait = millis(request.max_wait_ms).min(MAX_POLL_WAIT);
    let served = async {
        let mut request = read(&context, request)?;
        let pause = keep_to_quota(&context, &mut request).await;
        let reply = rights::serve(&context, request).await?;
        let bytes = reply.partitions.values().map(|it| it.records.len()).sum();
        context.throttle.charge(Flow::Consume, bytes);
        Ok::<_, Refusal>((reply, throttle_time_ms(pause)))
    };
    match served.await {
        Ok((reply, throttle_time_ms)) => {
            ShareFetchResponseData { throttle_time_ms, ..write(&context, reply) }
        }
        Err(refusal) => {
            // Clients ask again at once.
            if refusal.code == ErrorCode::ShareSessionLimitReached {
                tokio::time::sleep(max_wait).await;
            }
            let (error_code, error_message) = (refusal.error_code(), refusal.error_message());
            ShareFetchResponseData { error_code, error_message, ..Default::default() }
        }
    }
}

/// A worker that is over its quota is given no records, so no lock runs while it waits. Its
/// acknowledgements and renewals do not wait at all. Returns the pause to ask of the client.
async fn keep_to_quota(context: &Context, request: &mut ShareRequest) -> Duration {
    let Some(fetch) = request.fetch.as_mut().filter(|it| it.wants.max_records > 0) else {
        return Duration::ZERO;
    };
    let is_urgent = !request.acknowledgements.is_empty() || request.epoch == CLOSING_EPOCH;
    let (began, longest) =
        (Instant::now(), if is_urgent { Duration::ZERO } else { MAX_QUOTA_WAIT });
    let delay = context.throttle.wait(Flow::Consume, longest).await;
    fetch.max_wait = fetch.max_wait.saturating_sub(began.elapsed());
    if !delay.is_zero() {
        fetch.wants.max_records = 0;
    }
    delay.min(longest)
}

fn read(context: &Context, request: ShareFetchRequestData) -> Result<ShareRequest, Refusal> {
    let worker = worker(context, &request.group_id, &request.member_id)?;
    let limits = [request.max_wait_ms, request.min_bytes, request.max_bytes, request.max_records];
    if request.is_renew_ack && limits != [0; 4] {
        return Err(ErrorCode::InvalidRequest.because("a fetch that renews must ask for nothing"));
    }
    let exact = match request.share_acquire_mode {
        BATCH_OPTIMIZED => false,
        RECORD_LIMIT => true,
        mode => return Err(ErrorCode::InvalidRequest.because(format!("{mode} is no acquire mode"))),
    };
    let max_bytes =
        context.reply_allowance(request.max_bytes).max(usize::from(request.max_bytes > 0));
    let wants = Wants {
        max_records: request.max_records.try_into().unwrap_or(0),
        exact,
        min_bytes: request.min_bytes.try_into().unwrap_or(0),
        max_bytes,
        // Only librdkafka stops at version 1.
        visits_in_turn: exact || context.version == 1,
    };

    // librdkafka may name a partition twice: to add it, and to acknowledge.
    let (mut added, mut acknowledgements) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for topic in request.topics {
        for named in topic.partitions {
            let id = partition(topic.topic_id, named.partition_index);
            added.push(id);
            for batch in named.acknowledgement_batches {
                let (first, last, types) =
                    (batch.first_offset, batch.last_offset, batch.acknowledge_types);
                acknowledgements.entry(id).or_default().push(AcknowledgementBatch {
                    first,
                    last,
                    types,
                });
            }
        }
    }
    let forgotten = (request.forgotten_topics_data.iter())
        .flat_map(|topic| topic.partitions.iter().map(|&index| partition(topic.topic_id, index)))
        .collect();
    Ok(ShareRequest {
        worker,
        epoch: request.share_session_epoch,
        connection: context.connection_id,
        acknowledgements,
        renewing: request.is_renew_ack,
        fetch: Some(ShareFetch {
            added,
            forgotten,
            max_wait: millis(request.max_wait_ms).min(MAX_POLL_WAIT),
            wants,
        }),
    })
}

fn write(context: &Context, reply: ShareReply) -> ShareFetchResponseData {
    let mut redirects = Redirects::default();
    let partitions = reply.partitions.into_iter().map(|(id, reply)| {
        let PartitionReply { acknowledged, fetched, acquired, records } = reply;
        let failed = if fetched.is_err() { &fetched } else { &acknowledged };
        let (leader_id, leader_epoch) = current_leader(context, &mut redirects, id, failed);
        let data = PartitionData {
            partition_index: id.partition,
            error_code: fetched.error_code(),
            error_message: fetched.error_message(),
            acknowledge_error_code: acknowledged.error_code(),
            acknowledge_error_message: acknowledged.error_message(),
            current_leader: LeaderIdAndEpoch { leader_id, leader_epoch, ..Default::default() },
            records: Some(records),
            acquired_records: acquired.into_iter().map(acquired_records).collect(),
            ..Default::default()
        };
        (id, data)
    });
    let responses = by_topic(partitions)
        .map(|(topic_id, partitions)| ShareFetchableTopicResponse {
            topic_id,
            partitions,
            ..Default::default()
        })
        .collect();
    let endpoint = |Endpoint { node_id, host, port, rack }| NodeEndpoint {
        node_id,
        host,
        port,
        rack,
        ..Default::default()
    };
    ShareFetchResponseData {
        acquisition_lock_timeout_ms: reply.lock_ms as i32,
        responses,
        node_endpoints: redirects.endpoints().map(endpoint).collect(),
        ..Default::default()
    }
}

fn acquired_records(Acquired { offsets, deliveries, .. }: Acquired) -> AcquiredRecords {
    AcquiredRecords {
        first_offset: offsets.start,
        last_offset: offsets.end - 1,
        delivery_count: deliveries.try_into().unwrap_or(i16::MAX),
        ..Default::default()
    }
}
