//! Slowly reads back every local replica, so that damage is repaired while good copies are left.

use std::collections::BTreeMap;
use std::time::Duration;

use guichet_cluster::{Placement, Purpose};
use guichet_log::{Error, LogReader, Scrub};
use guichet_model::{BrokerId, LogId, ReplicaId};
use guichet_replication::Input;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Broker;
use crate::rounds::Rounds;

/// What a step counts for at least, so that the rate also bounds the reads of many small logs.
const MIN_STEP_BYTES: u64 = 64 << 10;
const GIVE_UP_RETRY: Duration = Duration::from_secs(1);

impl Broker {
    pub(super) async fn keep_scrubbing(self) {
        let mut rounds = Rounds::new(&self, |settings| settings.scrub_interval_ms);
        // A later finding ends the task of an earlier one.
        let mut giving_up = BTreeMap::new();
        loop {
            rounds.next().await;
            let mut logs: Vec<_> =
                self.look(|core| core.replicas.targets().map(|(log, _)| log).collect());
            // A broker that restarts before a round ends must not always leave out the same logs.
            let first = self.now().unix_ms.unsigned_abs() as usize % logs.len().max(1);
            logs.rotate_left(first);
            for log in logs {
                let Some((replica, reader)) = self.0.shell.disks.reader(log) else { continue };
                match self.scrub(reader).await {
                    Ok(()) | Err(Error::Closed) => drop(giving_up.remove(&log)),
                    Err(error) if error.is_damage() => {
                        let superseded = CancellationToken::new();
                        giving_up.insert(log, superseded.clone().drop_guard());
                        let task = self.clone().give_up_damaged(log, replica, error.to_string());
                        self.spawn(async move { _ = superseded.run_until_cancelled(task).await });
                    }
                    Err(error) => {
                        tracing::error!(log = self.metadata().log_name(log), "scrub: {error}");
                    }
                }
            }
        }
    }

    async fn scrub(&self, reader: LogReader) -> Result<(), Error> {
        let mut scrub = Scrub::new(reader);
        let mut bytes = 0;
        loop {
            self.pause_for(bytes.max(MIN_STEP_BYTES)).await;
            let step = self.blocking(move || scrub.step().map(|read| Some((read?, scrub))));
            let Some(rest) = step.await? else { return Ok(()) };
            (bytes, scrub) = rest;
        }
    }

    /// For as long as reading `bytes` may take. A change of the rate counts at once.
    async fn pause_for(&self, bytes: u64) {
        let mut metadata = self.watch_metadata();
        loop {
            let rate = metadata.borrow_and_update().settings().scrub_bytes_per_second;
            let pause = (bytes * 1_000_000).checked_div(rate).map(Duration::from_micros);
            let changed = metadata.wait_for(|it| it.settings().scrub_bytes_per_second != rate);
            if timeout(pause.unwrap_or(Duration::MAX), changed).await.is_err() {
                return;
            }
        }
    }

    /// Every read is checked, so the replica can go on voting until it is no longer needed.
    async fn give_up_damaged(self, log: LogId, replica: ReplicaId, cause: String) {
        let name = self.metadata().log_name(log);
        tracing::error!(log = name, "the scrub found that {cause}");
        let may_stop = || {
            let metadata = self.metadata();
            let is_partition = matches!(metadata.purpose(log), Some(Purpose::Partition(_)));
            metadata.log(log).is_some_and(|placement| {
                let in_sync = self.view(&metadata, [log]).in_sync(placement);
                should_stop(placement, is_partition, self.id(), &in_sync)
            })
        };
        if !may_stop() {
            tracing::warn!(log = name, "the damaged replica runs on until the others can spare it");
        }
        while self.look(|core| core.replicas.replica_id(log)) == Some(replica) {
            // Another broker may just have given up its copy too.
            if may_stop() && self.sync_metadata().await.is_ok() && may_stop() {
                let input = Input::ReadFailed { log, replica, cause };
                return self.with(|core, _| core.replicas.handle(input));
            }
            sleep(GIVE_UP_RETRY).await;
        }
    }
}

/// Whether the damaged replica on `me` is to be stopped now, although nobody has asked for the bad
/// bytes. It is if the others have a majority without it, and so can rebuild it.
///
/// A partition's only copy stops too, since it has lost confirmed records. That of the metadata or
/// of a coordinator has all that matters in memory, and would take every partition or group with it.
fn should_stop(
    placement: &Placement,
    is_partition: bool,
    me: BrokerId,
    in_sync: &[BrokerId],
) -> bool {
    if placement.hosted().count() == 1 {
        return is_partition;
    }
    let others = placement.brokers().filter(|broker| *broker != me && in_sync.contains(broker));
    !placement.moving && others.count() > placement.voters.len() / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placed(brokers: u16) -> Placement {
        let voters = (0..brokers).map(|broker| ReplicaId::new(1, BrokerId(broker))).collect();
        Placement { voters, ..Placement::default() }
    }

    /// On broker 0, while the first `in_sync` brokers are in sync.
    fn stops(placement: &Placement, is_partition: bool, in_sync: u16) -> bool {
        let in_sync: Vec<_> = (0..in_sync).map(BrokerId).collect();
        should_stop(placement, is_partition, BrokerId(0), &in_sync)
    }

    #[test]
    fn a_scrub_never_costs_a_log_its_majority() {
        assert!(stops(&placed(3), true, 3) && stops(&placed(5), false, 4));
        assert!(!stops(&placed(3), true, 2) && !stops(&placed(2), true, 2));
        assert!(!stops(&Placement { moving: true, ..placed(3) }, true, 3));
    }

    #[test]
    fn an_only_copy_stops_only_if_it_is_a_partitions() {
        assert!(stops(&placed(1), true, 1) && !stops(&placed(1), false, 1));
    }
}
