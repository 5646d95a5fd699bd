//! Asks the leaders how large the tenants' partitions are, for as long as some tenant has a storage quota.

use std::sync::Arc;
use std::time::Duration;

use guichet_cluster::Metadata;
use guichet_model::LogId;
use tokio::time::{Instant, sleep, timeout};

use super::Quotas;
use crate::{Peers, Shards};

const USUAL_PAUSE: Duration = Duration::from_secs(1);
/// For a tenant that is filling up fast. It grows with the work that a measurement is.
const LEAST_PAUSE: Duration = Duration::from_millis(50);
const PAUSE_PER_LOG: Duration = Duration::from_micros(20);

pub(crate) async fn keep_measuring(quotas: Arc<Quotas>, peers: Arc<Peers>, shards: Arc<Shards>) {
    let (mut changes, mut sweep_at) = (quotas.cluster.watch_metadata(), Instant::now());
    loop {
        let metadata = quotas.cluster.metadata();
        let tenants = Vec::from_iter(metadata.logs_under_storage_quotas());
        if tenants.is_empty() {
            *quotas.usage.lock() = Default::default();
            let has_quota = |it: &Arc<Metadata>| it.logs_under_storage_quotas().next().is_some();
            if changes.wait_for(has_quota).await.is_err() {
                return;
            }
            continue;
        }
        // In this order no write counts twice, which would refuse a tenant that has room.
        let own = peers.led_tenant_sizes().bytes_by_log;
        quotas.usage.lock().begin_measuring();
        let others = peers.tenant_sizes_elsewhere().await;
        let sizes = others.chain(own).map(|(log, bytes)| (LogId(log), bytes)).collect();
        quotas.usage.lock().end_measuring(&tenants, &sizes);
        if Instant::now() >= sweep_at {
            let is_full = |name: &str| {
                let quota = metadata.tenants().get(name).and_then(|it| it.quota.storage_bytes);
                quota.is_some_and(|quota| quotas.stored_bytes(name) >= quota)
            };
            let full = tenants.iter().filter(|(name, _)| is_full(name));
            sweep(&shards, full.flat_map(|(_, logs)| logs).copied().collect());
            sweep_at = Instant::now() + USUAL_PAUSE;
        }
        drop(metadata);
        sleep(LEAST_PAUSE + PAUSE_PER_LOG * sizes.len() as u32).await;
        let _ = timeout(USUAL_PAUSE, quotas.is_filling_up.notified()).await;
    }
}

/// A tenant that is full should not wait minutes for the room that retention owes it.
fn sweep(shards: &Shards, logs: Vec<LogId>) {
    for (shard, logs) in shards.slices(logs, |log| *log) {
        shard.with(|it, _| {
            logs.into_iter().for_each(|log| it.machines.sweeps.add(&mut it.logs, log))
        });
    }
}
