//! One broker's part in an instant of the whole cluster.
//!
//! Each broker is frozen before any thaws. So at some instant every log has the noted state, and no
//! client or broker has seen a later one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use guichet_cluster::Metadata;
use guichet_model::{LogId, Offset, ReplicaId};
use guichet_replication::Deferred;
use guichet_shard::{Shard, StateMachines};
use tokio::task::consume_budget;
use tokio::time::Instant;
use tonic::Status;

use super::{Archiver, failed};
use crate::cluster::confirm_leadership;
use crate::proto::{Applied, Frozen, LedLogs};

const CONFIRMATION: Duration = Duration::from_secs(2);

pub struct Noted {
    pub attempt: u64,
    pub metadata: Arc<Metadata>,
    pub logs: BTreeMap<LogId, NotedLog>,
}

pub struct NotedLog {
    pub replica: ReplicaId,
    pub applied: Applied,
    /// Of a partition.
    pub start_offset: Option<Offset>,
    pub state: Deferred<Bytes>,
}

fn applied_if_led<M: StateMachines + ?Sized>(shard: &Shard<M>, log: LogId) -> Option<Applied> {
    let (index, term) = shard.logs.replicas.applied(log).filter(|_| shard.logs.leads(log))?;
    Some(Applied { index, term })
}

fn note<M: StateMachines + ?Sized>(
    shard: &Shard<M>,
    log: LogId,
    start_offset: Option<Offset>,
) -> Option<(LogId, NotedLog)> {
    let (applied, state) =
        (applied_if_led(shard, log)?, shard.machines.snapshot(&shard.logs, log)?);
    let replica = shard.logs.replicas.replica_id(log)?;
    Some((log, NotedLog { replica, applied, start_offset, state }))
}

pub async fn list_led(archiver: &Archiver, url: &str) -> Result<LedLogs, Status> {
    let own = archiver.config()?.store.url();
    if own != url {
        return Err(failed(format_args!("it was started with the archive {own}")));
    }
    let mut led = LedLogs::default();
    for (shard, logs) in archiver.shards.log_slices(archiver.shards.logs()) {
        shard.look(|shard| {
            led.logs
                .extend(logs.into_iter().filter_map(|it| Some((it.0, applied_if_led(shard, it)?))));
        });
        consume_budget().await;
    }
    Ok(led)
}

pub async fn freeze(archiver: &Archiver, attempt: u64) -> Frozen {
    let shards = &archiver.shards;
    let (partitions, mut logs) =
        (shards.slices(shards.partition_logs(), |it| *it), BTreeMap::new());
    // From here on, the thaw of an earlier attempt fails.
    let earlier = archiver.noted.lock().take();
    shards.all().for_each(|it| it.with(|shard, _| shard.logs.replicas.freeze()));
    for (shard, slice) in partitions {
        shard.look(|shard| {
            let noted = |log| note(shard, log, Some(shard.partition(log).ok()?.start_offset));
            logs.extend(slice.into_iter().filter_map(noted));
        });
        archiver.process.between_locks().await;
    }
    let coordinators = archiver.cluster.metadata().coordinators();
    shards
        .coordinators()
        .look(|it| logs.extend(coordinators.filter_map(|log| note(it, log, None))));
    // Last, as the shards above can have acted on no later one.
    let (metadata, own) = shards
        .metadata()
        .look(|it| (Arc::clone(&it.logs.metadata), note(it, LogId::METADATA, None)));
    if let Some((log, noted)) = own {
        let archived = metadata.without_secrets();
        logs.insert(log, NotedLog { state: Box::new(move || archived.encode()), ..noted });
    }
    let metadata_index = metadata.index();
    *archiver.noted.lock() = Some(Noted { attempt, metadata, logs });
    archiver.process.spawn(async move { drop(earlier) });
    Frozen { metadata_index }
}

pub async fn thaw(archiver: &Archiver, attempt: u64) -> Result<LedLogs, Status> {
    let thawed = archiver.shards.all().map(|it| it.with(|shard, _| shard.logs.replicas.thaw()));
    let has_lasted = !Vec::from_iter(thawed).contains(&false);
    let noted = (archiver.noted.lock().as_ref())
        .filter(|it| has_lasted && it.attempt == attempt)
        .map(|it| BTreeMap::from_iter(it.logs.iter().map(|(log, it)| (*log, it.applied))));
    let mut noted =
        noted.ok_or_else(|| failed("the brokers took too long to agree on an instant"))?;
    // A leader that was deposed unawares may have noted less than its successor had confirmed.
    let (logs, deadline) = (noted.keys().copied().collect(), Instant::now() + CONFIRMATION);
    let confirmed = confirm_leadership(&archiver.cluster, &archiver.peers, logs, deadline).await;
    let mut led = LedLogs::default();
    for (shard, logs) in archiver.shards.log_slices(confirmed) {
        shard.look(|shard| {
            for log in logs {
                let term = applied_if_led(shard, log).map(|it| it.term);
                led.logs.extend(
                    noted.remove(&log).filter(|it| Some(it.term) == term).map(|it| (log.0, it)),
                );
            }
        });
    }
    Ok(led)
}
