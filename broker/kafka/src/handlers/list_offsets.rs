use std::collections::HashMap;

use futures::{StreamExt, stream};
use guichet_cluster::settings::IsolationLevel;
use guichet_model::{ErrorCode, Offset, Refusal, TopicPartition};
use guichet_records::NO_TIMESTAMP;
use kacrab_protocol::generated::list_offsets_request::ListOffsetsPartition;
use kacrab_protocol::generated::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kacrab_protocol::generated::{ListOffsetsRequestData, ListOffsetsResponseData};

use super::partitions::{Named, check_leader_epoch};
use super::readable::{Readable, isolation};
use crate::Context;
use crate::access::Need;
use crate::convert::Outcome;

const FIRST_WITH_EPOCHS: i16 = 4;
/// Each look-up may wait for a quorum round, or hold a batch read from disk.
pub(super) const AT_ONCE: usize = 32;

enum Query {
    Latest,
    Earliest,
    HighestTimestamp,
    /// About tiered storage, where nothing is.
    Remote,
    AtOrAfter(i64),
}

impl Query {
    fn parse(timestamp: i64, version: i16) -> Result<Self, Refusal> {
        Ok(match (timestamp, version) {
            (0.., _) => Self::AtOrAfter(timestamp),
            (-1, _) => Self::Latest,
            (-2, _) | (-4, 8..) => Self::Earliest,
            (-3, 7..) => Self::HighestTimestamp,
            (-5, 9..) | (-6, 11..) => Self::Remote,
            _ => {
                return Err(ErrorCode::UnsupportedVersion.because("this version has no such query"));
            }
        })
    }
}

struct Found {
    offset: Offset,
    timestamp: i64,
    leader_epoch: Option<i32>,
}

pub(crate) async fn handle(
    context: Context,
    request: ListOffsetsRequestData,
) -> ListOffsetsResponseData {
    let metadata = context.broker.metadata();
    let wanted = || {
        request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| (&topic.name, it)))
    };
    let mut mentions = HashMap::<_, usize>::new();
    wanted().for_each(|(name, it)| *mentions.entry((name, it.partition_index)).or_default() += 1);

    let mut look_ups = Vec::new();
    for (name, wanted) in wanted() {
        let id = match mentions[&(name, wanted.partition_index)] {
            1 => Named::ByName(name).find_readable(
                &metadata,
                wanted.partition_index,
                &context.access,
                Need::Describe,
            ),
            _ => Err(ErrorCode::InvalidRequest.because("the partition is named twice")),
        };
        look_ups.push((id, wanted.clone()));
    }
    let (context, isolation) = (&context, isolation(request.isolation_level));
    let answers = stream::iter(look_ups).map(|(id, wanted)| async move {
        let found = async { look_up(context, id?, &wanted, isolation).await }.await;
        respond(wanted.partition_index, &found, context.version)
    });
    let mut answers = answers.buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter();

    let topics = request.topics.iter().map(|topic| ListOffsetsTopicResponse {
        name: topic.name.clone(),
        partitions: answers.by_ref().take(topic.partitions.len()).collect(),
        ..Default::default()
    });
    ListOffsetsResponseData { topics: topics.collect(), ..Default::default() }
}

async fn look_up(
    context: &Context,
    id: TopicPartition,
    wanted: &ListOffsetsPartition,
    isolation: IsolationLevel,
) -> Result<Option<Found>, Refusal> {
    let partition = Readable::new(&context.broker, id);
    let query = Query::parse(wanted.timestamp, context.version)?;
    // A deposed leader's answer would make offsets seem to go backwards.
    let bounds = partition.confirmed_bounds().await?;
    check_leader_epoch(wanted.current_leader_epoch, bounds.leader_epoch)?;
    let end = bounds.readable_end(isolation);
    let is_readable = |(offset, _): &(Offset, i64)| *offset < end;
    let found = match query {
        Query::Latest => {
            let leader_epoch = Some(bounds.leader_epoch);
            return Ok(Some(Found { offset: end, timestamp: NO_TIMESTAMP, leader_epoch }));
        }
        Query::Earliest => Some((bounds.start_offset, NO_TIMESTAMP)),
        Query::HighestTimestamp => {
            partition.record_with_highest_timestamp().await?.filter(is_readable)
        }
        Query::AtOrAfter(timestamp) => {
            partition.first_record_at_or_after(timestamp).await?.filter(is_readable)
        }
        Query::Remote => None,
    };
    let Some((offset, timestamp)) = found else { return Ok(None) };
    Ok(Some(Found { offset, timestamp, leader_epoch: partition.epoch_at(offset)? }))
}

fn respond(
    partition_index: i32,
    outcome: &Result<Option<Found>, Refusal>,
    version: i16,
) -> ListOffsetsPartitionResponse {
    let found = outcome.as_ref().ok().and_then(Option::as_ref);
    let leader_epoch =
        found.and_then(|it| it.leader_epoch).filter(|_| version >= FIRST_WITH_EPOCHS);
    ListOffsetsPartitionResponse {
        partition_index,
        error_code: outcome.error_code(),
        timestamp: found.map_or(NO_TIMESTAMP, |it| it.timestamp),
        offset: found.map_or(-1, |it| it.offset),
        leader_epoch: leader_epoch.unwrap_or(-1),
        ..Default::default()
    }
}
