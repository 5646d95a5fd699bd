//! The one producer of a new partition, so that a job's offset is known before it is sent.

use std::ops::RangeInclusive;

use guichet_records::{BatchBuilder, NewRecord, Producer, RecordHeader};

use crate::clients::{Partition, new_producer_id, validated};
use crate::network::on_broker;
use crate::random;
use crate::world::{clock_readings, now_ms};

#[derive(Clone, Debug, Default)]
pub struct Job {
    pub key: Option<usize>,
    pub priority: Option<u8>,
    pub tenant: Option<usize>,
    pub deliver_at_ms: Option<i64>,
    pub ttl_ms: Option<i64>,
    pub expire_at_ms: Option<i64>,
}

impl Job {
    fn headers(&self) -> Vec<(&'static str, String)> {
        let headers = [
            ("guichet-priority", self.priority.map(|it| it.to_string())),
            ("guichet-tenant", self.tenant.map(|it| it.to_string())),
            ("guichet-deliver-at", self.deliver_at_ms.map(|it| it.to_string())),
            ("guichet-ttl", self.ttl_ms.map(|it| format!("{it}ms"))),
            ("guichet-expire-at", self.expire_at_ms.map(|it| it.to_string())),
        ];
        headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

pub struct Sender {
    id: i64,
    partition: Partition,
    sent: usize,
}

impl Sender {
    pub async fn new(partition: Partition) -> Self {
        Self { id: new_producer_id().await, partition, sent: 0 }
    }

    /// Sends one batch until it is confirmed, and returns what its leader's clock may have read at the
    /// append. Each value is its own offset.
    pub async fn send(&mut self, jobs: &[Job]) -> RangeInclusive<i64> {
        let producer = Producer { id: self.id, epoch: 0, base_sequence: self.sent as i32 };
        let mut batch = BatchBuilder::new().producer(producer);
        for (offset, job) in (self.sent..).zip(jobs) {
            let (key, headers) = (job.key.map(|it| it.to_string()), job.headers());
            let headers = headers.iter().map(|(name, value)| RecordHeader {
                key: name.as_bytes(),
                value: Some(value.as_bytes()),
            });
            batch.push(NewRecord {
                // Far from the append, so that nothing can count from it unnoticed.
                timestamp: now_ms() - 60_000,
                key: key.as_deref().map(str::as_bytes),
                value: Some(offset.to_string().as_bytes()),
                headers: &headers.collect::<Vec<_>>(),
            });
        }
        let (batch, partition, began_ms) = (batch.finish(), self.partition, now_ms());
        let mut tried = Vec::new();
        loop {
            let (leader, batch) = (partition.ask_for_leader().await, validated(batch.clone()));
            tried.push(leader);
            let answer = on_broker(leader, async move |broker| {
                broker.partitions.produce(partition.on(&broker)?, batch).await.ok()
            });
            if let Some(appended) = answer.await.flatten() {
                assert_eq!(appended.base_offset, self.sent as i64, "misplaced: in {partition:?}");
                self.sent += jobs.len();
                return clock_readings(tried, began_ms);
            }
            random::pause(20..100).await;
        }
    }
}
