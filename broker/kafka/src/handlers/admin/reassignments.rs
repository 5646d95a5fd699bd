//! AlterPartitionReassignments and ListPartitionReassignments.

use std::collections::{BTreeMap, BTreeSet};

use guichet_cluster::{Command, Metadata, Move, Placement};
use guichet_model::{ErrorCode, Refusal, ReplicaId};
use guichet_node::AuditEvent;
use kacrab_protocol::generated::alter_partition_reassignments_request::ReassignablePartition;
use kacrab_protocol::generated::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kacrab_protocol::generated::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kacrab_protocol::generated::{
    AlterPartitionReassignmentsRequestData, AlterPartitionReassignmentsResponseData,
    ListPartitionReassignmentsRequestData, ListPartitionReassignmentsResponseData,
};

use super::broker_ids;
use crate::Context;
use crate::convert::{Outcome, text};

pub(crate) async fn alter(
    context: Context,
    request: AlterPartitionReassignmentsRequestData,
) -> AlterPartitionReassignmentsResponseData {
    let (mut responses, mut acts) = (Vec::new(), Vec::new());
    let placing = context.broker.planner.change(|metadata, _| {
        context.access.check_manages_cluster()?;
        let mut moves = Vec::new();
        for topic in &request.topics {
            let partitions = topic.partitions.iter().map(|asked| {
                let planned = plan(
                    metadata,
                    topic.name.as_str(),
                    asked,
                    request.allow_replication_factor_change,
                );
                let (error_code, error_message) = (planned.error_code(), planned.error_message());
                if planned.is_ok() {
                    let to =
                        asked.replicas.as_ref().map_or("back".into(), |it| format!("to {it:?}"));
                    let detail = format!("partition {} {to}", asked.partition_index);
                    acts.push(context.begin(AuditEvent::MoveReplicas, topic.name.as_str(), detail));
                }
                moves.extend(planned);
                ReassignablePartitionResponse {
                    partition_index: asked.partition_index,
                    error_code,
                    error_message,
                    ..Default::default()
                }
            });
            responses.push(ReassignableTopicResponse {
                name: topic.name.clone(),
                partitions: partitions.collect(),
                ..Default::default()
            });
        }
        Ok(Command::place(moves))
    });
    let placed = placing.await;
    acts.into_iter().for_each(|act| act.end(&placed));
    AlterPartitionReassignmentsResponseData {
        allow_replication_factor_change: request.allow_replication_factor_change,
        error_code: placed.error_code(),
        error_message: placed.error_message(),
        responses: if placed.is_ok() { responses } else { Vec::new() },
        ..Default::default()
    }
}

fn plan(
    metadata: &Metadata,
    topic: &str,
    asked: &ReassignablePartition,
    may_change_factor: bool,
) -> Result<Move, Refusal> {
    let target = asked.replicas.as_deref().map(broker_ids).transpose()?;
    let planned = metadata.plan_move(topic, asked.partition_index, target.as_deref())?;
    let placement = metadata.topic(topic).and_then(|topic| topic.partition(asked.partition_index));
    if !may_change_factor
        && target.zip(placement).is_some_and(|(to, from)| to.len() != from.voters.len())
    {
        let cause = "this would change the number of replicas, which the request forbids";
        return Err(ErrorCode::InvalidReplicationFactor.because(cause));
    }
    Ok(planned)
}

pub(crate) async fn list(
    context: Context,
    request: ListPartitionReassignmentsRequestData,
) -> ListPartitionReassignmentsResponseData {
    let latest = async {
        context.access.check_manages_cluster()?;
        // A tool takes an empty list to mean that its moves are done, so it must not be stale.
        context.broker.cluster.sync_metadata().await
    };
    let metadata = match latest.await {
        Ok(metadata) => metadata,
        Err(refusal) => {
            let (error_code, error_message) = (refusal.error_code(), refusal.error_message());
            return ListPartitionReassignmentsResponseData {
                error_code,
                error_message,
                ..Default::default()
            };
        }
    };
    let mut asked = BTreeMap::<_, BTreeSet<i32>>::new();
    for topic in request.topics.iter().flatten() {
        asked.entry(topic.name.as_str()).or_default().extend(&topic.partition_indexes);
    }
    let topics = metadata.topics().filter_map(|topic| {
        let is_asked = |index| {
            request.topics.is_none()
                || asked.get(&*topic.name).is_some_and(|it| it.contains(&index))
        };
        let moving =
            topic.placements().filter(|&(index, placement)| placement.moving && is_asked(index));
        let partitions: Vec<_> =
            moving.map(|(index, placement)| ongoing(index, placement)).collect();
        let name = text(&*topic.name);
        (!partitions.is_empty()).then(|| OngoingTopicReassignment {
            name,
            partitions,
            ..Default::default()
        })
    });
    ListPartitionReassignmentsResponseData {
        topics: topics.collect(),
        error_message: None,
        ..Default::default()
    }
}

fn ongoing(partition_index: i32, placement: &Placement) -> OngoingPartitionReassignment {
    let id = |replica: ReplicaId| i32::from(replica.broker());
    let added = placement.voters.iter().filter(|voter| !placement.before_move.contains(voter));
    OngoingPartitionReassignment {
        partition_index,
        replicas: placement.hosted().map(id).collect(),
        adding_replicas: added.copied().map(id).collect(),
        removing_replicas: placement.leaving.iter().copied().map(id).collect(),
        ..Default::default()
    }
}
