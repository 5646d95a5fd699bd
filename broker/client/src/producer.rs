use std::collections::BTreeMap;

use bytes::Bytes;
use guichet_model::Offset;
use guichet_records::{BatchBuilder, NewRecord};
use guichet_wire::codec::produce::ProduceRequest;
use guichet_wire::convert::topic_uuid;
use kacrab_protocol::generated::produce_request::{PartitionProduceData, TopicProduceData};
use kacrab_protocol::generated::{InitProducerIdRequestData, ProduceRequestData};

use crate::{ClientError, Cluster, check};

const TIMEOUT_MS: i32 = 10_000;

/// An idempotent producer: however often it retries a batch, the log gets it once.
pub struct Producer {
    cluster: Cluster,
    /// Given up after a failed batch, whose sequence numbers may or may not have been used.
    identity: Option<Identity>,
}

struct Identity {
    id: i64,
    epoch: i16,
    next_sequences: BTreeMap<(String, i32), i32>,
}

impl Producer {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, identity: None }
    }

    pub fn cluster(&mut self) -> &mut Cluster {
        &mut self.cluster
    }

    /// Writes `records` as one batch, and returns the offset of the first once it is committed.
    pub async fn send(
        &mut self,
        topic: &str,
        partition: i32,
        records: &[NewRecord<'_>],
    ) -> Result<Offset, ClientError> {
        let deadline = Cluster::deadline();
        let mut identity = loop {
            if let Some(identity) = self.identity.take() {
                break identity;
            }
            if let Err(error) = self.identify().await {
                self.cluster.recover(error, deadline).await?;
            }
        };

        let sequence = identity.next_sequences.entry((topic.into(), partition)).or_default();
        let mut batch = BatchBuilder::new().producer(guichet_records::Producer {
            id: identity.id,
            epoch: identity.epoch,
            base_sequence: *sequence,
        });
        records.iter().for_each(|record| batch.push(*record));
        let batch = batch.finish().into_bytes();
        *sequence = sequence.wrapping_add(records.len() as i32) & i32::MAX;

        loop {
            match self.produce(topic, partition, batch.clone()).await {
                Ok(offset) => {
                    self.identity = Some(identity);
                    return Ok(offset);
                }
                Err(error) => self.cluster.recover(error, deadline).await?,
            }
        }
    }

    async fn identify(&mut self) -> Result<(), ClientError> {
        let granted = self.cluster.ask_any(&InitProducerIdRequestData::default()).await?;
        check(granted.error_code, &None)?;
        self.identity = Some(Identity {
            id: granted.producer_id,
            epoch: granted.producer_epoch,
            next_sequences: BTreeMap::new(),
        });
        Ok(())
    }

    async fn produce(
        &mut self,
        topic: &str,
        index: i32,
        batch: Bytes,
    ) -> Result<Offset, ClientError> {
        let (leader, topic_id) = self.cluster.leader(topic, index).await?;
        let partition = PartitionProduceData { index, records: Some(batch), ..Default::default() };
        let request = ProduceRequest(ProduceRequestData {
            acks: -1,
            timeout_ms: TIMEOUT_MS,
            topic_data: vec![TopicProduceData {
                topic_id: topic_uuid(topic_id),
                partition_data: vec![partition],
                ..Default::default()
            }],
            ..Default::default()
        });
        let response = self.cluster.ask(&leader, &request).await?.0;
        let mut answers = response.responses.iter().flat_map(|topic| &topic.partition_responses);
        let answer = answers.next().ok_or(ClientError::Unexpected("leaves out the partition"))?;
        check(answer.error_code, &answer.error_message)?;
        Ok(answer.base_offset)
    }
}
