//! Consumers ask this after a change of leader, to learn whether what they read was cut off.
//! Only committed records are ever served, so the answer never says that it was.

use futures::{StreamExt, stream};
use guichet_model::{Offset, Refusal};
use kacrab_protocol::KafkaString;
use kacrab_protocol::generated::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kacrab_protocol::generated::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kacrab_protocol::generated::{
    OffsetForLeaderEpochRequestData, OffsetForLeaderEpochResponseData,
};

use super::list_offsets::AT_ONCE;
use super::partitions::{Named, check_leader_epoch};
use super::readable::Readable;
use crate::Context;
use crate::access::Need;
use crate::convert::Outcome;

pub(crate) async fn handle(
    context: Context,
    request: OffsetForLeaderEpochRequestData,
) -> OffsetForLeaderEpochResponseData {
    let wanted = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|it| (topic.topic.clone(), it.clone())));
    let context = &context;
    let answers = stream::iter(Vec::from_iter(wanted)).map(|(topic, wanted)| async move {
        let outcome = end_of_epoch(context, &topic, &wanted).await;
        let error_code = outcome.error_code();
        let (leader_epoch, end_offset) = outcome.ok().flatten().unwrap_or((-1, -1));
        let partition = wanted.partition;
        EpochEndOffset { error_code, partition, leader_epoch, end_offset, ..Default::default() }
    });
    let mut answers = answers.buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter();

    let topics = request.topics.iter().map(|topic| OffsetForLeaderTopicResult {
        topic: topic.topic.clone(),
        partitions: answers.by_ref().take(topic.partitions.len()).collect(),
        ..Default::default()
    });
    OffsetForLeaderEpochResponseData { topics: topics.collect(), ..Default::default() }
}

async fn end_of_epoch(
    Context { broker, access, .. }: &Context,
    topic: &KafkaString,
    wanted: &OffsetForLeaderPartition,
) -> Result<Option<(i32, Offset)>, Refusal> {
    let named = Named::ByName(topic);
    let id = named.find_readable(&broker.metadata(), wanted.partition, access, Need::Describe)?;
    let partition = Readable::new(broker, id);
    // A deposed leader may not know that its last records were committed.
    let bounds = partition.confirmed_bounds().await?;
    check_leader_epoch(wanted.current_leader_epoch, bounds.leader_epoch)?;
    partition.end_of_epoch(wanted.leader_epoch).await
}
