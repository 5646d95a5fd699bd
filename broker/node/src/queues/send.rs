//! Writes for `guichet send`, which has the token but no user.

use guichet_admin::proto::{SendRequest, Sent};
use guichet_cluster::Metadata;
use guichet_model::TopicPartition;
use guichet_records::validate;
use guichet_replication::shell::PeerChannel;
use tonic::{Request, Response, Status};

use super::Queues;
use super::routing::{QueueCall, partition_by_name, queues_client, status};
use crate::Acks;

impl QueueCall for SendRequest {
    type Answer = Sent;

    fn partition(&self, metadata: &Metadata) -> Result<TopicPartition, Status> {
        partition_by_name(metadata, self.partition.as_ref())
    }

    async fn here(self, queues: &Queues, partition: TopicPartition) -> Result<Sent, Status> {
        let metadata = queues.cluster.metadata();
        let topic = metadata.topic_by_id(partition.topic);
        let topic = topic.ok_or_else(|| Status::not_found("the topic was deleted"))?;
        let rules = queues.partitions.produce_rules(&topic.settings);
        let validated = queues.process.opening(move || validate(self.batch.into(), &rules));
        let validated = validated.await.map_err(status)?;
        let appended = queues.partitions.produce_acked(Acks::MinInSync, partition, validated);
        let appended = appended.await.map_err(status)?;
        Ok(Sent { base_offset: appended.base_offset })
    }

    async fn there(peer: PeerChannel, request: Request<Self>) -> Result<Response<Sent>, Status> {
        queues_client(peer).send(request).await
    }
}
