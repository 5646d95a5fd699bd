//! A tenant fills its storage through one broker. Every broker must then refuse it, also while that one
//! is down, and nobody else. Deleting the records gives the room back.

use guichet_admin::proto::{DeclareTenantsRequest, TenantQuota, TenantSpec};
use guichet_model::ErrorCode;
use guichet_records::{BatchBuilder, NewRecord};

use super::PATIENCE_MS;
use crate::administrator::{self, Client, retry_until};
use crate::clients::{Partition, validated};
use crate::network::on_broker;
use crate::world::now_ms;
use crate::{nemesis, random};

const FULL: Partition = Partition { topic: "bulk.full", index: 0 };
const EMPTY: Partition = Partition { topic: "bulk.empty", index: 0 };
const NEIGHBOUR: Partition = Partition { topic: "neighbour", index: 0 };
const BATCH_BYTES: usize = 4_000;
const BATCHES: usize = 5;

pub async fn run() {
    let storage_bytes = Some((BATCHES * BATCH_BYTES) as u64);
    let tenants = vec![TenantSpec {
        namespace: "bulk".into(),
        prefixes: vec!["bulk.".into()],
        quota: Some(TenantQuota { storage_bytes, ..Default::default() }),
        ..Default::default()
    }];
    let request = DeclareTenantsRequest { tenants };
    retry_until(async |mut it: Client| it.declare_tenants(request.clone()).await, |_| true).await;
    for partition in [FULL, EMPTY, NEIGHBOUR] {
        administrator::declare_topic(partition.topic, 1, &[]).await;
    }
    let mut brokers = administrator::pin(FULL).await.brokers;
    let filled_through = brokers[0];
    brokers.rotate_left(1);
    administrator::move_to(EMPTY, &brokers).await;
    FULL.until_led_by(filled_through).await;
    EMPTY.until_led_by(brokers[0]).await;

    let mut taken = 0;
    while is_taken(FULL).await {
        taken += 1;
        // A measurement misses the batch that is on its way to the disk.
        assert!(taken <= BATCHES + 1, "over quota: {taken} batches, where {BATCHES} fit");
        random::pause(50..200).await;
    }
    random::pause(2_500..3_000).await;
    assert!(!is_taken(EMPTY).await, "over quota: another broker takes more");
    let meanwhile = async {
        for _ in 0..10 {
            assert!(!is_taken(EMPTY).await, "over quota: more is taken during a failover");
            assert!(is_taken(NEIGHBOUR).await, "a full tenant holds up its neighbour");
            random::pause(100..300).await;
        }
    };
    nemesis::kill(filled_through, meanwhile).await;
    administrator::until_healthy().await;

    let deadline_ms = now_ms() + PATIENCE_MS;
    while !is_taken(EMPTY).await {
        assert!(now_ms() < deadline_ms, "a tenant that has deleted its records gets no room back");
        let deleting = on_broker(FULL.ask_for_leader().await, async |broker| {
            broker.partitions.delete_records(FULL.on(&broker)?, None).await.ok()
        });
        deleting.await;
        random::pause(200..400).await;
    }
}

/// Tries until a batch is either stored or refused for the quota.
async fn is_taken(partition: Partition) -> bool {
    loop {
        let (mut batch, value) = (BatchBuilder::new(), [b' '; BATCH_BYTES]);
        batch.push(NewRecord { timestamp: now_ms(), value: Some(&value), ..Default::default() });
        let batch = validated(batch.finish());
        let answer = on_broker(partition.ask_for_leader().await, async move |broker| {
            Some(broker.partitions.produce(partition.on(&broker)?, batch).await)
        });
        match answer.await.flatten() {
            Some(Ok(_)) => return true,
            Some(Err(refusal)) if refusal.code == ErrorCode::PolicyViolation => return false,
            _ => random::pause(20..100).await,
        }
    }
}
