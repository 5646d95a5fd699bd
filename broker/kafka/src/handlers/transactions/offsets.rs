//! TxnOffsetCommit, which goes to the coordinator of the group.

use guichet_groups::offsets::{Commit, Committed};
use guichet_model::{ErrorCode, ProducerEpoch, Refusal};
use guichet_node::TransactionalWriter;
use kacrab_protocol::KafkaUuid;
use kacrab_protocol::generated::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kacrab_protocol::generated::{TxnOffsetCommitRequestData, TxnOffsetCommitResponseData};

use super::abortable_as_before;
use crate::Context;
use crate::handlers::groups::offsets::{codes, find_topic, locate, locate_all};
use crate::handlers::groups::owned;

const FIRST_WITH_ABORTABLE: i16 = 4;
const FIRST_THAT_ENROLS: i16 = 5;

pub(crate) async fn commit(
    context: Context,
    request: TxnOffsetCommitRequestData,
) -> TxnOffsetCommitResponseData {
    let (transactional_id, group_id) = (request.transactional_id.as_str(), &request.group_id);
    let allowed = context.access.check_transactional_id(transactional_id).map_err(|it| it.code);
    let located = locate_all(&context, |metadata| {
        let partitions = request.topics.iter().flat_map(|topic| {
            let find =
                |()| find_topic(&context, metadata, group_id, &topic.name, KafkaUuid::default());
            let found = allowed.and_then(find);
            topic.partitions.iter().map(move |it| locate(metadata, found, it.partition_index))
        });
        partitions.collect()
    });
    let located = located.await;
    let sent = request.topics.iter().flat_map(|topic| &topic.partitions);
    let offsets = sent.zip(&located).filter_map(|(sent, located)| {
        let (offset, metadata) = (sent.committed_offset, owned(&sent.committed_metadata));
        let committed =
            Committed::new(offset, sent.committed_leader_epoch, metadata.unwrap_or_default());
        Some((located.ok()?, committed))
    });
    let commit = Commit {
        member_id: request.member_id.as_str().to_owned(),
        instance_id: owned(&request.group_instance_id),
        epoch: request.generation_id,
        knows_member_epochs: true,
        offsets: offsets.collect(),
        ..Commit::default()
    };
    let writer = TransactionalWriter {
        transactional_id,
        producer: ProducerEpoch { id: request.producer_id, epoch: request.producer_epoch },
        enrols_by_writing: context.version >= FIRST_THAT_ENROLS,
    };
    let outcomes = match commit.offsets.is_empty() {
        true => Ok(Vec::new()),
        false => {
            context.broker.transactions.commit_offsets(writer, group_id.as_str(), commit).await
        }
    };
    let is_member = request.generation_id >= 0;
    let mut codes = codes(located, outcomes.map_err(|it| as_known(it, is_member, context.version)));
    let topics = request.topics.iter().map(|topic| TxnOffsetCommitResponseTopic {
        name: topic.name.clone(),
        partitions: (topic.partitions.iter().zip(&mut codes))
            .map(|(sent, error_code)| TxnOffsetCommitResponsePartition {
                partition_index: sent.partition_index,
                error_code,
                ..Default::default()
            })
            .collect(),
        ..Default::default()
    });
    TxnOffsetCommitResponseData { topics: topics.collect(), ..Default::default() }
}

/// A producer knows only the errors of classic groups.
fn as_known(refusal: Refusal, is_member: bool, version: i16) -> Refusal {
    match refusal.code {
        ErrorCode::StaleMemberEpoch | ErrorCode::GroupIdNotFound if is_member => {
            ErrorCode::IllegalGeneration.because(refusal.message)
        }
        _ => abortable_as_before(refusal, version >= FIRST_WITH_ABORTABLE),
    }
}
