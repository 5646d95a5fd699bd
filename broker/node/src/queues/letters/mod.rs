//! Dead letters once they are written. A dead-letter partition knows which of its letters are
//! outstanding, and the queue that they came from knows which of its records may come back.

mod count;
mod examine;
mod redrive;
mod take_back;

pub(super) use count::{count_led, describe_with_counts};
pub(super) use examine::{Examiners, examined, keep_up};
use guichet_cluster::{Group, Metadata, Topic};
use guichet_model::{LogId, TopicPartition};
use guichet_queue::OffsetSet;
use guichet_shard::letters::Resolution;
use guichet_shard::{PartitionEntry, Shard, not_leader};
pub(super) use redrive::{Redrive, Redriven};
use tonic::Status;

use super::Queues;
use super::routing::{log_of, share_group, status};

/// `None` until the first letter makes it.
pub(super) fn topic<'a>(metadata: &'a Metadata, group: &str) -> Result<Option<&'a Topic>, Status> {
    let group = share_group(metadata, group)?;
    if let Some(queue) = sqs_queue(metadata, group) {
        return Err(Status::invalid_argument(format!(
            "the dead letters of {} are the jobs of the SQS queue {}; return them with StartMessageMoveTask",
            group.id, queue.id
        )));
    }
    let name = group.settings.dead_letter_topic.as_ref();
    let name = name.ok_or_else(|| Status::invalid_argument("the group keeps no dead letters"))?;
    Ok(metadata.topic(name).map(AsRef::as_ref))
}

/// It alone knows which of the group's letters were moved or deleted.
fn sqs_queue<'a>(metadata: &'a Metadata, group: &Group) -> Option<&'a Group> {
    let name = group.settings.dead_letter_topic.as_ref().filter(|_| group.sqs.is_some())?;
    let readers = metadata.groups_tracking(metadata.topic(name)?.id).map(|(queue, _)| &**queue);
    // Other groups may read its topic too.
    readers.min_by_key(|it| (*it.id != **name, it.sqs.is_none()))
}

/// For a step that can do nothing until more of the partition is examined.
pub(super) fn not_examined() -> Status {
    Status::unavailable(
        "the letters are still being read, which needs the leaders of their jobs' partitions",
    )
}

pub(super) async fn resolve(
    queues: &Queues,
    group: &str,
    partition: TopicPartition,
    positions: &OffsetSet,
    resolution: Resolution,
) -> Result<(), Status> {
    if positions.is_empty() {
        return Ok(());
    }
    commit(queues, log_of(queues, partition)?, resolution.entry(group, positions)).await
}

async fn commit(queues: &Queues, log: LogId, entry: PartitionEntry) -> Result<(), Status> {
    let proposed = queues.shards.partition(log).with(|Shard { logs, .. }, _| {
        logs.propose_to_partition(log, entry).map(|index| logs.when_applied(log, index))
    });
    proposed.map_err(status)?.await.unwrap_or_else(|_| Err(not_leader())).map_err(status)
}
