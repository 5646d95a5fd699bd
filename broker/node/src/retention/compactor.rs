//! Compacts this broker's replicas, one at a time, so that the memory for it is needed once.

use guichet_log::compaction::{Compaction, Plan};
use guichet_log::{Error, Log};
use guichet_model::{LogId, Now};
use guichet_replication::DiskTask;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::Broker;
use crate::core::Core;
use crate::rounds::Rounds;

impl Broker {
    pub(super) async fn keep_compacting(self) {
        let mut rounds = Rounds::new(&self, |settings| settings.retention_check_interval_ms);
        loop {
            rounds.next().await;
            // A pass that ran out of room for keys has left more to do.
            let mut logs = self.partition_logs();
            while !logs.is_empty() {
                let mut compacted = Vec::new();
                for log in logs {
                    compacted.extend(self.compact(log).await.map(|()| log));
                    tokio::task::consume_budget().await;
                }
                logs = compacted;
            }
        }
    }

    /// `None` if no pass was due, or if it had to be given up.
    async fn compact(&self, log: LogId) -> Option<()> {
        let now = self.now();
        self.look(|core| core.plan_compaction(log, now))?;
        // As for retention, nothing goes on the word of old metadata.
        self.sync_metadata().await.ok()?;
        let (task, checkpointed) = on_writer(|_| Ok(()));
        let plan = self.with(|core, now| {
            core.plan_compaction(log, now).inspect(|_| core.replicas.checkpoint_then(log, task))
        })?;
        checkpointed.await.ok()?;

        // A stop drops this future, and then waits for the blocking work.
        let cancelled = CancellationToken::new();
        let _cancel_on_drop = cancelled.clone().drop_guard();
        let data = self.data_dir().clone();
        let mut pass = (self.work_on(log, move |reader| {
            Compaction::begin(data, reader.clone(), plan, move || cancelled.is_cancelled())
        }))
        .await?;
        loop {
            let broker = self.clone();
            let step =
                self.work_on(log, move |_| Ok((pass.next_rewrite(|| broker.now().unix_ms)?, pass)));
            let (Some(rewrite), rest) = step.await? else { return Some(()) };
            pass = rest;
            let (task, accepted) = on_writer(|writer| writer.rewrite(rewrite));
            self.with(|core, _| core.replicas.run_on_disk(log, task));
            if accepted.await != Ok(true) {
                return None;
            }
        }
    }

    /// Being overtaken by a trim or a stop is no failure, and is not reported.
    async fn work_on<T: Send + 'static>(
        &self,
        log: LogId,
        work: impl FnOnce(&guichet_log::LogReader) -> Result<T, Error> + Send + 'static,
    ) -> Option<T> {
        let worked = self.read_log(log, |reader| match work(reader) {
            Err(Error::Trimmed { .. } | Error::Closed) => Ok(None),
            worked => worked.map(Some),
        });
        worked.await.ok()?
    }
}

/// A task for a log's writer, and its result, which fails if the replica stops first.
fn on_writer<T: Send + 'static>(
    work: impl FnOnce(&mut Log) -> Result<T, Error> + Send + 'static,
) -> (DiskTask, oneshot::Receiver<T>) {
    let (reply, result) = oneshot::channel();
    (Box::new(|writer| work(writer).map(|done| drop(reply.send(done)))), result)
}

impl Core {
    fn plan_compaction(&self, log: LogId, now: Now) -> Option<Plan> {
        let topic = self.metadata.topic_by_id(self.partitions.get(&log)?.id.topic)?;
        if !topic.settings.cleanup_policy.compact || self.is_feeding_a_replica(log) {
            return None;
        }
        let (standing, settings) = self.standing(log, now)?;
        standing.compaction(settings, &self.retention.readers.get(&log)?.compaction())
    }

    /// Rewriting the entries that a replica is about to ask for would send it back to a snapshot,
    /// and on a large and busy partition it would never catch up.
    fn is_feeding_a_replica(&self, log: LogId) -> bool {
        let leader = self.replicas.leader(log).filter(|_| self.leads(log));
        leader.zip(self.metadata.log(log)).is_some_and(|(leader, placement)| {
            let mut brokers = placement.voters.iter().map(|replica| replica.broker());
            brokers.any(|it| self.replicas.is_alive(it) && !leader.in_sync.contains(&it))
        })
    }
}
