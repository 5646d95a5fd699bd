//! Compacts this broker's replicas, one at a time, so that the memory for it is needed once.

use std::sync::Arc;

use guichet_log::compaction::Compaction;
use guichet_log::{Error, Log};
use guichet_model::LogId;
use guichet_replication::DiskTask;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::Storage;
use crate::cluster::Interval;

pub(super) async fn keep_compacting(storage: Arc<Storage>) {
    let mut interval =
        Interval::new(&storage.cluster, |settings| settings.retention_check_interval_ms);
    loop {
        interval.next().await;
        // A pass that ran out of room for keys has left more to do.
        let mut logs = storage.shards.partition_logs();
        while !logs.is_empty() {
            let mut compacted = Vec::new();
            for log in logs {
                compacted.extend(compact(&storage, log).await.map(|()| log));
                tokio::task::consume_budget().await;
            }
            logs = compacted;
        }
    }
}

/// `None` if no pass was due, or if it had to be given up.
async fn compact(storage: &Storage, log: LogId) -> Option<()> {
    if storage.compaction_holds.holds(log) {
        return None;
    }
    let shard = storage.shards.partition(log);
    shard.with(|shard, now| shard.retention().plan_compaction(log, now).map(drop))?;
    // As for retention, nothing goes on the word of old metadata.
    storage.cluster.sync_metadata().await.ok()?;
    let (task, checkpointed) = on_writer(|_| Ok(()));
    let (plan, standing) = shard.with(|shard, now| {
        let plan = shard.retention().plan_compaction(log, now);
        plan.inspect(|_| shard.logs.replicas.checkpoint_then(log, task))
    })?;
    checkpointed.await.ok()?;

    // A stop drops this future, and then waits for the blocking work.
    let cancelled = CancellationToken::new();
    let _cancel_on_drop = cancelled.clone().drop_guard();
    let data = storage.process.data.clone();
    let mut pass = (work_on(storage, log, move |reader| {
        Compaction::begin(data, reader.clone(), plan, standing, move || cancelled.is_cancelled())
    }))
    .await?;
    loop {
        let process = Arc::clone(&storage.process);
        let step = work_on(storage, log, move |_| {
            Ok((pass.next_rewrite(|| process.now().unix_ms)?, pass))
        });
        let (Some(rewrite), rest) = step.await? else { return Some(()) };
        pass = rest;
        let (task, accepted) = on_writer(|writer| writer.rewrite(rewrite));
        shard.with(|shard, _| shard.logs.replicas.run_on_disk(log, task));
        if accepted.await != Ok(true) {
            return None;
        }
    }
}

/// Being overtaken by a trim or a stop is no failure, and is not reported.
pub(super) async fn work_on<T: Send + 'static>(
    storage: &Storage,
    log: LogId,
    work: impl FnOnce(&guichet_log::LogReader) -> Result<T, Error> + Send + 'static,
) -> Option<T> {
    let worked = storage.reader.read_log(log, |reader| match work(reader) {
        Err(Error::Trimmed { .. } | Error::Closed) => Ok(None),
        worked => worked.map(Some),
    });
    worked.await.ok()?
}

/// A task for a log's writer, and its result, which fails if the replica stops first.
pub(super) fn on_writer<T: Send + 'static>(
    work: impl FnOnce(&mut Log) -> Result<T, Error> + Send + 'static,
) -> (DiskTask, oneshot::Receiver<T>) {
    let (reply, result) = oneshot::channel();
    (Box::new(|writer| work(writer).map(|done| drop(reply.send(done)))), result)
}
