//! Consumers ask this after a change of leader, to learn whether what they read was cut off.
//! Only committed records are ever served, so the answer never says that it was.

use guichet_model::{Offset, Refusal};
use kacrab_protocol::KafkaString;
use kacrab_protocol::generated::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kacrab_protocol::generated::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kacrab_protocol::generated::{
    OffsetForLeaderEpochRequestData, OffsetForLeaderEpochResponseData,
};

use super::partitions::{Named, check_leader_epoch};
use super::readable::Readable;
use crate::Context;
use crate::access::Need;
use crate::convert::Outcome;

pub(crate) async fn handle(
    context: Context,
    request: OffsetForLeaderEpochRequestData,
) -> OffsetForLeaderEpochResponseData {
    let mut topics = Vec::new();
    for topic in &request.topics {
        let mut partitions = Vec::new();
        for wanted in &topic.partitions {
            let outcome = end_of_epoch(&context, &topic.topic, wanted).await;
            let error_code = outcome.error_code();
            let (leader_epoch, end_offset) = outcome.ok().flatten().unwrap_or((-1, -1));
            partitions.push(EpochEndOffset {
                error_code,
                partition: wanted.partition,
                leader_epoch,
                end_offset,
                ..Default::default()
            });
        }
        let topic = topic.topic.clone();
        topics.push(OffsetForLeaderTopicResult { topic, partitions, ..Default::default() });
    }
    OffsetForLeaderEpochResponseData { topics, ..Default::default() }
}

async fn end_of_epoch(
    Context { broker, access, .. }: &Context,
    topic: &KafkaString,
    wanted: &OffsetForLeaderPartition,
) -> Result<Option<(i32, Offset)>, Refusal> {
    let named = Named::ByName(topic);
    let id = named.find_readable(&broker.metadata(), wanted.partition, access, Need::Describe)?;
    let partition = Readable::new(broker, id);
    check_leader_epoch(wanted.current_leader_epoch, partition.bounds().await?.leader_epoch)?;
    partition.end_of_epoch(wanted.leader_epoch).await
}
