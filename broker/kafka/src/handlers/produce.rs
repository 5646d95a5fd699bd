use std::time::Duration;

use futures::future::Either;
use guichet_model::{ErrorCode, Refusal, TopicPartition};
use guichet_node::{Acks, Appended, Flow};
use guichet_records::{Compression, Header, culprits, validate, validate_if_cheap};
use kacrab_protocol::generated::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse,
    TopicProduceResponse,
};
use kacrab_protocol::generated::{ProduceRequestData, ProduceResponseData};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::{Instant, timeout_at};

use super::partitions::{Endpoint, Named, Redirects};
use super::throttle_time_ms;
use super::transactions::abortable_as_before;
use super::transactions::produce::{Enrolments, Turn, enrol};
use crate::Context;
use crate::access::Need;
use crate::apis::Reply;
use crate::codec::produce::{
    FIRST_WITH_BATCHES, FIRST_WITH_TOPIC_IDS, ProduceRequest, ProduceResponse,
};
use crate::convert::{Outcome, millis, text};

const ALL_ACKS: i16 = -1;
const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_WITH_REDIRECTS: i16 = 10;
const FIRST_WITH_ABORTABLE: i16 = 11;
/// Kafka ignores the timeout unless acks is all, so other producers may send none.
const MIN_TIMEOUT: Duration = Duration::from_secs(5);
/// A request that inflates to more than this takes long enough that other connections would notice.
const INLINE_INFLATED_BYTES: usize = 1 << 20;
/// Over a whole reply. A batch that is refused with none named fails as a whole.
const MAX_CULPRITS: usize = 1000;

/// One partition's part of a request, on its way into the log.
struct Proposal<F> {
    /// Its topic's position in the request.
    topic: usize,
    index: i32,
    id: Option<TopicPartition>,
    committed: Result<F, Refusal>,
    /// The records for which the batch was refused, by position.
    faulty: Vec<(i32, Refusal)>,
}

pub(crate) fn handle(
    context: Context,
    ProduceRequest(request): ProduceRequest,
) -> impl Future<Output = Reply<ProduceResponse>> {
    if request.transactional_id.is_none() {
        return Either::Left(store(context, request, &Enrolments::new()));
    }
    let turn = Turn::next(&context);
    Either::Right(Box::pin(async move {
        let turn = turn.await;
        let enrolments = enrol(&context, &request).await;
        let reply = store(context, request, &enrolments);
        drop(turn);
        reply.await
    }))
}

/// Proposes every batch before it returns, and keeps nothing of the request's frame. Whatever
/// `acks` says, a reply waits for a majority at least.
fn store(
    context: Context,
    request: ProduceRequestData,
    enrolments: &Enrolments,
) -> impl Future<Output = Reply<ProduceResponse>> + use<> {
    let deadline = Instant::now() + millis(request.timeout_ms).max(MIN_TIMEOUT);
    let proposals = propose_all(&context, &request, enrolments);
    let acks = request.acks;
    let mut responses: Vec<_> = (request.topic_data.iter())
        .map(|topic| TopicProduceResponse {
            name: text(topic.name.as_str()),
            topic_id: topic.topic_id,
            ..Default::default()
        })
        .collect();

    async move {
        let mut redirects = Redirects::default();
        let mut all_stored = true;
        for Proposal { topic, index, id, committed, faulty } in proposals {
            let outcome = match committed {
                Ok(committed) => {
                    timeout_at(deadline, committed).await.unwrap_or_else(|_| Err(timed_out()))
                }
                Err(refusal) => Err(refusal),
            };
            let knows_abortable = context.version >= FIRST_WITH_ABORTABLE;
            let outcome = outcome.map_err(|it| abortable_as_before(it, knows_abortable));
            if let (Err(refusal), Some(id), true) = (&outcome, id, all_stored)
                && let Some(topic) = context.broker.metadata().topic_by_id(id.topic)
            {
                context.note_policy(&topic.name, refusal);
            }
            all_stored &= outcome.is_ok();
            let mut response = respond(index, &outcome, &faulty);
            if let (Err(refusal), Some(id), FIRST_WITH_REDIRECTS..) =
                (&outcome, id, context.version)
                && let Some((leader_id, leader_epoch)) = redirects.after(refusal, &context, id)
            {
                response.current_leader =
                    LeaderIdAndEpoch { leader_id, leader_epoch, ..Default::default() };
            }
            responses[topic].partition_responses.push(response);
        }
        if acks == 0 {
            return if all_stored { Reply::Nothing } else { Reply::Disconnect };
        }
        let node_endpoints = (redirects.endpoints())
            .map(|Endpoint { node_id, host, port, rack }| NodeEndpoint {
                node_id,
                host,
                port,
                rack,
                ..Default::default()
            })
            .collect();
        Reply::Send(ProduceResponse(ProduceResponseData {
            responses,
            node_endpoints,
            throttle_time_ms: throttle_time_ms(context.throttle.delay(Flow::Produce)),
            ..Default::default()
        }))
    }
}

/// Lets the runtime serve other connections meanwhile.
fn at_leisure<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
        _ => work(),
    }
}

fn propose_all(
    context: &Context,
    request: &ProduceRequestData,
    enrolments: &Enrolments,
) -> Vec<Proposal<impl Future<Output = Result<Appended, Refusal>> + use<>>> {
    let Context { broker, version, access, .. } = context;
    let metadata = broker.metadata();
    let acks = if request.acks == ALL_ACKS { Acks::MinInSync } else { Acks::Majority };
    let mut proposals = Vec::new();
    let (mut culprits_left, mut inline_bytes_left) = (MAX_CULPRITS, INLINE_INFLATED_BYTES);
    for (position, topic) in request.topic_data.iter().enumerate() {
        let named = Named::new(*version >= FIRST_WITH_TOPIC_IDS, &topic.name, topic.topic_id);
        for partition in &topic.partition_data {
            let found = check_request(request, *version)
                .and_then(|()| named.find(&metadata, partition.index, access, Need::Write));
            let id = found.as_ref().ok().map(|(_, id)| *id);
            let mut faulty = Vec::new();
            let committed = found.and_then(|(topic, id)| {
                let batch = partition.records.clone().unwrap_or_default();
                check_codec(&batch, *version)?;
                let rules = broker.partitions.produce_rules(&topic.settings);
                let checked = validate_if_cheap(batch.clone(), &rules, &mut inline_bytes_left)
                    .transpose()
                    .unwrap_or_else(|| at_leisure(|| validate(batch.clone(), &rules)));
                let validated = checked.inspect_err(|refusal| {
                    if matches!(
                        refusal.code,
                        ErrorCode::InvalidRecord | ErrorCode::InvalidTimestamp
                    ) {
                        faulty = at_leisure(|| culprits(batch, &rules, culprits_left));
                    }
                })?;
                Ok(broker.partitions.produce_enrolled(
                    acks,
                    id,
                    validated,
                    enrolments.get(&id).cloned(),
                ))
            });
            culprits_left -= faulty.len();
            let index = partition.index;
            proposals.push(Proposal { topic: position, index, id, committed, faulty });
        }
    }
    proposals
}

fn check_request(request: &ProduceRequestData, version: i16) -> Result<(), Refusal> {
    if version < FIRST_WITH_BATCHES {
        Err(ErrorCode::UnsupportedVersion.because("message sets are not supported"))
    } else if !matches!(request.acks, -1..=1) {
        Err(ErrorCode::InvalidRequiredAcks.because("acks must be 0, 1 or all"))
    } else {
        Ok(())
    }
}

fn check_codec(batch: &[u8], version: i16) -> Result<(), Refusal> {
    if version < FIRST_WITH_ZSTD && is_zstd(batch) {
        return Err(ErrorCode::UnsupportedCompressionType.because("zstd needs Produce version 7"));
    }
    Ok(())
}

pub(super) fn is_zstd(batch: &[u8]) -> bool {
    Header::parse(batch).and_then(Header::compression) == Ok(Compression::Zstd)
}

fn timed_out() -> Refusal {
    ErrorCode::RequestTimedOut.because("too few replicas have confirmed the batch so far")
}

fn respond(
    index: i32,
    outcome: &Result<Appended, Refusal>,
    faulty: &[(i32, Refusal)],
) -> PartitionProduceResponse {
    let appended = outcome.as_ref().ok();
    PartitionProduceResponse {
        index,
        error_code: outcome.error_code(),
        error_message: outcome.error_message(),
        base_offset: appended.map_or(-1, |it| it.base_offset),
        log_append_time_ms: appended.and_then(|it| it.log_append_time).unwrap_or(-1),
        log_start_offset: appended.map_or(-1, |it| it.start_offset),
        record_errors: (faulty.iter())
            .map(|(position, refusal)| BatchIndexAndErrorMessage {
                batch_index: *position,
                batch_index_error_message: Some(text(refusal.message.as_str())),
                ..Default::default()
            })
            .collect(),
        ..Default::default()
    }
}
