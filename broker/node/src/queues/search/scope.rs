//! Where a search looks. It ends where the logs ended when it began, so that an act takes no more than
//! was counted.

use guichet_admin::proto::{PartitionName, Selection, Stretch};
use guichet_cluster::{Metadata, Topic};
use guichet_model::{Offset, TopicPartition};
use tonic::Status;

use super::super::on_call::checked;
use super::super::routing::{partition_by_name, share_group};
use super::super::{Queues, letters};
use super::check_level;

/// In the order of their names.
fn topics<'a>(metadata: &'a Metadata, selection: &Selection) -> Result<Vec<&'a Topic>, Status> {
    if selection.letters {
        check_level(metadata, "choosing among dead letters")?;
        return Ok(Vec::from_iter(letters::topic(metadata, &selection.group_id)?));
    }
    let tracked = share_group(metadata, &selection.group_id)?.tracked.keys();
    let mut topics: Vec<&Topic> =
        Vec::from_iter(tracked.filter_map(|&id| metadata.topic_by_id(id)).map(AsRef::as_ref));
    topics.sort_by_key(|topic| &topic.name);
    Ok(topics)
}

/// Refuses a partition that is not the group's, as the caller's rights end there.
pub fn partition_of(
    metadata: &Metadata,
    selection: &Selection,
    stretch: &Stretch,
) -> Result<TopicPartition, Status> {
    among(metadata, &topics(metadata, selection)?, stretch)
}

fn among(
    metadata: &Metadata,
    topics: &[&Topic],
    stretch: &Stretch,
) -> Result<TopicPartition, Status> {
    let name = stretch.partition.as_ref().map_or("", |it| &it.topic);
    let Some(topic) = topics.iter().find(|it| *it.name == *name) else {
        return Err(Status::not_found(format!(
            "the group has nothing of that kind in topic {name:?}"
        )));
    };
    if stretch.topic_id.as_ref().is_some_and(|id| *id != topic.id.to_string()) {
        return Err(Status::not_found(format!("topic {name} was deleted and made again")));
    }
    checked(stretch.start)?;
    partition_by_name(metadata, stretch.partition.as_ref())
}

pub async fn resolve(queues: &Queues, selection: &Selection) -> Result<Vec<Stretch>, Status> {
    let is_resolved = |stretch: &Stretch| stretch.topic_id.is_some();
    if !selection.stretches.is_empty() && selection.stretches.iter().all(is_resolved) {
        return Ok(selection.stretches.iter().filter(|it| it.start < it.end).cloned().collect());
    }
    queues.cluster.catch_up().await;
    let mut metadata = queues.cluster.metadata();
    // A broker that is behind may not know the topic yet, and would say that nothing is there.
    if topics(&metadata, selection)?.is_empty() {
        let latest = queues.cluster.latest_metadata().await;
        metadata = latest.map_err(|it| Status::unavailable(it.message))?;
    }
    let topics = topics(&metadata, selection)?;
    let mut stretches = selection.stretches.clone();
    if stretches.is_empty() {
        stretches.extend(topics.iter().flat_map(|topic| whole(topic)));
    }
    let mut logs = Vec::new();
    for stretch in &mut stretches {
        let partition = among(&metadata, &topics, stretch)?;
        stretch.topic_id = Some(partition.topic.to_string());
        logs.extend(metadata.partition_log(partition));
    }
    let ends = queues.peers.confirmed_end_offsets(logs.iter().copied().collect()).await;
    for (stretch, log) in stretches.iter_mut().zip(logs) {
        let silent = || format!("the leader of {} does not answer", metadata.log_name(log));
        stretch.end =
            stretch.end.min(*ends.get(&log).ok_or_else(|| Status::unavailable(silent()))?);
    }
    stretches.retain(|it| it.start < it.end);
    Ok(stretches)
}

fn whole(topic: &Topic) -> impl Iterator<Item = Stretch> {
    (0..topic.partitions.len() as u32).map(|partition| Stretch {
        partition: Some(PartitionName { topic: topic.name.to_string(), partition }),
        start: 0,
        end: Offset::MAX,
        ..Stretch::default()
    })
}
