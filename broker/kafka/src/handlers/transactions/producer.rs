//! What a producer asks of its coordinator: AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.

use guichet_groups::limits::check_length;
use guichet_groups::transactions::{Begin, End, Participant};
use guichet_model::{ErrorCode, ProducerEpoch, Refusal};
use kacrab_protocol::generated::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kacrab_protocol::generated::{
    AddOffsetsToTxnRequestData, AddOffsetsToTxnResponseData, AddPartitionsToTxnRequestData,
    AddPartitionsToTxnResponseData, EndTxnRequestData, EndTxnResponseData,
};

use super::{fenced_as_before, log_limit};
use crate::Context;
use crate::access::Need;
use crate::convert::Outcome;
use crate::handlers::groups::offsets::locate_all;
use crate::handlers::partitions::Named;

const FIRST_WITH_PRODUCER_FENCED: i16 = 2;
const FIRST_END_THAT_RAISES_EPOCH: i16 = 5;

/// All are added, or none.
pub(crate) async fn add_partitions(
    context: Context,
    request: AddPartitionsToTxnRequestData,
) -> AddPartitionsToTxnResponseData {
    let (id, topics) =
        (request.v3_and_below_transactional_id.as_str(), &request.v3_and_below_topics);
    let (producer_id, epoch) =
        (request.v3_and_below_producer_id, request.v3_and_below_producer_epoch);
    let allowed = context.access.check_transactional_id(id).map_err(|refusal| refusal.code);
    let located = locate_all(&context, |metadata| {
        let asked =
            topics.iter().flat_map(|it| it.partitions.iter().map(|index| (&it.name, *index)));
        let locate = |(name, index)| {
            allowed?;
            let found = Named::ByName(name).find(metadata, index, &context.access, Need::Write);
            found.map(|(_, id)| id).map_err(|refusal| refusal.code)
        };
        asked.map(locate).collect()
    });
    let located = located.await;
    let all: Result<Vec<_>, _> = located.iter().map(|it| it.map(Participant::Partition)).collect();
    let shared_code = match all {
        Ok(all) => {
            enrol(&context, id, ProducerEpoch { id: producer_id, epoch }, &all).await.error_code()
        }
        Err(_) => ErrorCode::OperationNotAttempted.into(),
    };
    let mut codes = located.into_iter().map(|it| it.map_or_else(Into::into, |_| shared_code));
    let results = topics.iter().map(|topic| AddPartitionsToTxnTopicResult {
        name: topic.name.clone(),
        results_by_partition: (topic.partitions.iter().zip(&mut codes))
            .map(|(&partition_index, partition_error_code)| AddPartitionsToTxnPartitionResult {
                partition_index,
                partition_error_code,
                ..Default::default()
            })
            .collect(),
        ..Default::default()
    });
    AddPartitionsToTxnResponseData {
        results_by_topic_v3_and_below: results.collect(),
        ..Default::default()
    }
}

pub(crate) async fn add_offsets(
    context: Context,
    request: AddOffsetsToTxnRequestData,
) -> AddOffsetsToTxnResponseData {
    let (id, group_id) = (request.transactional_id.as_str(), request.group_id.as_str());
    let producer = ProducerEpoch { id: request.producer_id, epoch: request.producer_epoch };
    let adding = async {
        context.access.check_transactional_id(id)?;
        context.access.check_group(group_id)?;
        check_length("The group id", group_id)?;
        enrol(&context, id, producer, &[Participant::Group(group_id.into())]).await
    };
    AddOffsetsToTxnResponseData { error_code: adding.await.error_code(), ..Default::default() }
}

async fn enrol(
    context: &Context,
    id: &str,
    producer: ProducerEpoch,
    participants: &[Participant],
) -> Result<u64, Refusal> {
    let begin = Begin::OnConnection(context.connection_id);
    let enrolled = context.broker.transactions.enrol(id, producer, participants, begin).await;
    (enrolled.inspect_err(|refusal| log_limit(id, refusal)))
        .map_err(|it| fenced_as_before(it, context.version >= FIRST_WITH_PRODUCER_FENCED))
}

pub(crate) async fn end(context: Context, request: EndTxnRequestData) -> EndTxnResponseData {
    let id = request.transactional_id.as_str();
    let end = End {
        producer: ProducerEpoch { id: request.producer_id, epoch: request.producer_epoch },
        commits: request.committed,
        raises_epoch: context.version >= FIRST_END_THAT_RAISES_EPOCH,
        connection: context.connection_id,
    };
    let ending = async {
        context.access.check_transactional_id(id)?;
        context.broker.transactions.end(id, end).await
    };
    let ended = (ending.await)
        .map_err(|it| fenced_as_before(it, context.version >= FIRST_WITH_PRODUCER_FENCED));
    // The request may have been taken for a late one. If it is not, it passes on a new connection.
    if ended.as_ref().is_err_and(|it| it.code == ErrorCode::CoordinatorNotAvailable) {
        context.send_away();
    }
    let next = ended.as_ref().ok().filter(|_| end.raises_epoch);
    EndTxnResponseData {
        error_code: ended.error_code(),
        producer_id: next.map_or(-1, |it| it.id),
        producer_epoch: next.map_or(-1, |it| it.epoch),
        ..Default::default()
    }
}
