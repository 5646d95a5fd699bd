//! What Kafka's tool for transactions calls.

use std::collections::BTreeSet;

use futures::stream::{self, StreamExt};
use guichet_cluster::{Metadata, OffsetsTopic};
use guichet_groups::consumer::Pattern;
use guichet_groups::transactions::{Participant, State, Transaction};
use guichet_model::{ErrorCode, ProducerEpoch, Refusal};
use guichet_node::{AuditEvent, ProducerSummary};
use kacrab_protocol::KafkaString;
use kacrab_protocol::generated::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kacrab_protocol::generated::describe_transactions_response::TopicData;
use kacrab_protocol::generated::write_txn_markers_request::WritableTxnMarker;
use kacrab_protocol::generated::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kacrab_protocol::generated::*;

use crate::Context;
use crate::access::Need;
use crate::convert::{Outcome, optional, text};
use crate::handlers::groups::for_each_group;
use crate::handlers::partitions::Named;

/// Each look-up waits for a quorum round.
const AT_ONCE: usize = 32;
/// Kafka has these too, though only for moments. They match nothing.
const UNUSED_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

pub(crate) async fn describe(
    context: Context,
    request: DescribeTransactionsRequestData,
) -> DescribeTransactionsResponseData {
    use describe_transactions_response::TransactionState;

    let context = &context;
    let describe = |transactional_id: KafkaString| async move {
        let transaction = match find(context, transactional_id.as_str()).await {
            Ok(transaction) => transaction,
            Err(refusal) => {
                let error_code = refusal.error_code();
                return TransactionState { transactional_id, error_code, ..Default::default() };
            }
        };
        TransactionState {
            transactional_id,
            transaction_state: text(transaction.state().name()),
            transaction_timeout_ms: transaction.timeout_ms(),
            transaction_start_time_ms: transaction.started_ms().unwrap_or(-1),
            producer_id: transaction.producer().id,
            producer_epoch: transaction.producer().epoch,
            topics: topics(context, &transaction),
            ..Default::default()
        }
    };
    let transaction_states = for_each_group(request.transactional_ids, |id| id, describe).await;
    DescribeTransactionsResponseData { transaction_states, ..Default::default() }
}

async fn find(context: &Context, id: &str) -> Result<Transaction, Refusal> {
    context.access.check_transactional_id(id)?;
    if id.is_empty() {
        return Err(ErrorCode::InvalidRequest.because("The transactional id is empty."));
    }
    let unknown = || ErrorCode::TransactionalIdNotFound.because("No producer has had this id.");
    context.broker.transactions.describe(id).await?.ok_or_else(unknown)
}

/// A group shows as its coordinator's partition of `__consumer_offsets`.
fn topics(context: &Context, transaction: &Transaction) -> Vec<TopicData> {
    let metadata = context.broker.metadata();
    let named = transaction.participants().filter_map(|participant| match participant {
        Participant::Partition(id) => Some((&*metadata.topic_by_id(id.topic)?.name, id.partition)),
        Participant::Group(id) => Some((OffsetsTopic::NAME, offsets_partition(&metadata, id)?)),
    });
    let named = Vec::from_iter(BTreeSet::from_iter(named));
    (named.chunk_by(|a, b| a.0 == b.0))
        .filter(|same| context.access.allows(Need::Describe, same[0].0))
        .map(|same| TopicData {
            topic: text(same[0].0),
            partitions: same.iter().map(|(_, partition)| *partition).collect(),
            ..Default::default()
        })
        .collect()
}

fn offsets_partition(metadata: &Metadata, group_id: &str) -> Option<i32> {
    let coordinator = metadata.coordinator_of(group_id);
    metadata.coordinators().position(|log| log == coordinator).map(|it| it as i32)
}

pub(crate) async fn list(
    context: Context,
    request: ListTransactionsRequestData,
) -> ListTransactionsResponseData {
    let is_known = |name: &str| State::NAMES.contains(&name) || UNUSED_STATES.contains(&name);
    let unknown = request.state_filters.iter().filter(|name| !is_known(name.as_str()));
    let unknown_state_filters = unknown.cloned().collect();
    let listed = matching(context, request).await;
    ListTransactionsResponseData {
        error_code: listed.error_code(),
        unknown_state_filters,
        transaction_states: listed.unwrap_or_default(),
        ..Default::default()
    }
}

async fn matching(
    Context { broker, access, .. }: Context,
    request: ListTransactionsRequestData,
) -> Result<Vec<list_transactions_response::TransactionState>, Refusal> {
    let (tables, now_ms) = (broker.transactions.tables().await?, broker.process.now().unix_ms);
    let select = move || {
        let pattern = optional(&request.transactional_id_pattern).filter(|it| !it.is_empty());
        let pattern = pattern.map(Pattern::new).transpose()?;
        let states = BTreeSet::from_iter(request.state_filters.iter().map(KafkaString::as_str));
        let producers = BTreeSet::from_iter(request.producer_id_filters);
        let is_wanted = |(id, it): &(&str, &Transaction)| {
            let age_ms = now_ms - it.started_ms().unwrap_or(-1);
            (states.is_empty() || states.contains(it.state().name()))
                && (producers.is_empty() || producers.contains(&it.producer().id))
                && (request.duration_filter < 0 || age_ms > request.duration_filter)
                && pattern.as_ref().is_none_or(|pattern| pattern.matches(id))
                && access.rights().may_transact(id)
        };
        let wanted = tables.iter().flat_map(|table| table.iter()).filter(is_wanted);
        let row = |(id, it): (&str, &Transaction)| list_transactions_response::TransactionState {
            transactional_id: text(id),
            producer_id: it.producer().id,
            transaction_state: text(it.state().name()),
            ..Default::default()
        };
        Ok(wanted.map(row).collect())
    };
    broker.process.blocking(select).await
}

pub(crate) async fn describe_producers(
    context: Context,
    request: DescribeProducersRequestData,
) -> DescribeProducersResponseData {
    // Each once, or a small request could ask for a huge reply.
    let (context, mut seen, mut topics) = (&context, BTreeSet::new(), Vec::new());
    for topic in &request.topics {
        let name = &topic.name;
        let mut indexes = topic.partition_indexes.clone();
        indexes.retain(|index| seen.insert((name.as_str(), *index)));
        let answers = stream::iter(indexes).map(|partition_index| async move {
            let producers = producers(context, name, partition_index).await;
            PartitionResponse {
                partition_index,
                error_code: producers.error_code(),
                error_message: producers.error_message(),
                active_producers: producers.unwrap_or_default(),
                ..Default::default()
            }
        });
        let partitions = answers.buffered(AT_ONCE).collect().await;
        topics.push(TopicResponse { name: name.clone(), partitions, ..Default::default() });
    }
    DescribeProducersResponseData { topics, ..Default::default() }
}

async fn producers(
    Context { broker, access, .. }: &Context,
    topic: &KafkaString,
    partition: i32,
) -> Result<Vec<ProducerState>, Refusal> {
    let id =
        Named::ByName(topic).find_readable(&broker.metadata(), partition, access, Need::Read)?;
    if id.topic == OffsetsTopic::ID {
        return Ok(Vec::new());
    }
    let row = |it: ProducerSummary| ProducerState {
        producer_id: it.producer.id,
        producer_epoch: it.producer.epoch.into(),
        last_sequence: it.last_sequence.unwrap_or(-1),
        last_timestamp: it.last_write_ms,
        coordinator_epoch: it.coordinator_epoch.unwrap_or(-1),
        current_txn_start_offset: it.open.map_or(-1, |open| open.first_offset),
        ..Default::default()
    };
    Ok(broker.partitions.producers(id).await?.summaries().map(row).collect())
}

pub(crate) async fn abort(
    context: Context,
    request: WriteTxnMarkersRequestData,
) -> WriteTxnMarkersResponseData {
    let mut markers = Vec::new();
    for marker in &request.markers {
        let mut topics = Vec::new();
        for topic in &marker.topics {
            let mut partitions = Vec::new();
            for &partition_index in &topic.partition_indexes {
                let aborted = abort_in(&context, marker, &topic.name, partition_index).await;
                partitions.push(WritableTxnMarkerPartitionResult {
                    partition_index,
                    error_code: aborted.error_code(),
                    ..Default::default()
                });
            }
            let name = topic.name.clone();
            topics.push(WritableTxnMarkerTopicResult { name, partitions, ..Default::default() });
        }
        let producer_id = marker.producer_id;
        markers.push(WritableTxnMarkerResult { producer_id, topics, ..Default::default() });
    }
    WriteTxnMarkersResponseData { markers, ..Default::default() }
}

async fn abort_in(
    context @ Context { broker, access, .. }: &Context,
    marker: &WritableTxnMarker,
    topic: &KafkaString,
    partition: i32,
) -> Result<(), Refusal> {
    access.check_manages_cluster()?;
    if marker.transaction_result {
        return Err(ErrorCode::InvalidRequest.because("only its producer can commit a transaction"));
    }
    let id = Named::ByName(topic).find(&broker.metadata(), partition, access, Need::Write)?.1;
    let producer = ProducerEpoch { id: marker.producer_id, epoch: marker.producer_epoch };
    let detail = format!("partition {partition}, producer {}", producer.id);
    let act = context.begin(AuditEvent::AbortTransaction, topic.as_str(), detail);
    let aborted = broker.transactions.abort_in(id, producer).await;
    act.end(&aborted);
    aborted
}
