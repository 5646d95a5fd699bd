//! What the deletion of a topic costs its share groups.

use futures::future::join_all;
use guichet_admin::proto::{GroupQueues, Queue};
use guichet_cluster::TopicLosses;
use guichet_model::FeatureLevel;

use super::Queues;
use super::figures::describe_queues;

/// For more groups than this, one description of all is cheaper than one of each.
const MAX_DESCRIPTIONS: usize = 16;

pub(super) async fn topic_losses(queues: &Queues, name: &str) -> TopicLosses {
    let metadata = queues.cluster.metadata();
    let topic = metadata.topic(name).filter(|_| metadata.level() >= FeatureLevel::V2);
    let tracking = topic.into_iter().flat_map(|topic| metadata.groups_tracking(topic.id));
    let answering = tracking.filter(|(group, _)| metadata.counts_for(group, name));
    let groups: Vec<_> = answering.map(|(group, _)| &*group.id).collect();
    let described = match groups.len() {
        ..=MAX_DESCRIPTIONS => {
            join_all(groups.iter().map(|id| describe_queues(queues, Some(id)))).await.concat()
        }
        _ => describe_queues(queues, None).await,
    };
    let loss = |GroupQueues { group_id, queues: rows, .. }| {
        let of_topic = |it: &Queue| it.partition.as_ref().is_some_and(|it| it.topic == name);
        let figures = rows.into_iter().filter(of_topic).filter_map(|queue| queue.figures);
        let lost = figures.map(|it| it.backlog + it.lost).sum();
        (lost > 0 && groups.binary_search(&group_id.as_str()).is_ok()).then_some((group_id, lost))
    };
    described.into_iter().filter_map(loss).collect()
}
