//! Writes for `guichet send` and for SQS, whose callers may be at any broker.

use bytes::Bytes;
use guichet_admin::proto::{SendRequest, Sent};
use guichet_cluster::Metadata;
use guichet_model::TopicPartition;
use guichet_records::{validate, validate_if_cheap};
use guichet_replication::shell::PeerChannel;
use tonic::{Request, Response, Status};

use super::Queues;
use super::routing::{QueueCall, partition_by_name, queues_client, status};
use crate::Acks;

/// So much is checked more quickly than another thread could be asked to.
const INLINE_BYTES: usize = 64 << 10;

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
        let (batch, mut allowance) = (Bytes::from(self.batch), INLINE_BYTES);
        let validated = match validate_if_cheap(batch.clone(), &rules, &mut allowance).transpose() {
            Some(validated) => validated,
            None => queues.process.opening(move || validate(batch, &rules)).await,
        };
        let validated = validated.map_err(status)?;
        let appended = queues.partitions.produce_acked(Acks::MinInSync, partition, validated);
        let appended = appended.await.map_err(status)?;
        Ok(Sent { base_offset: appended.base_offset })
    }

    async fn there(peer: PeerChannel, request: Request<Self>) -> Result<Response<Sent>, Status> {
        queues_client(peer).send(request).await
    }
}
