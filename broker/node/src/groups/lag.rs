//! How far the consumer groups that this broker coordinates are behind.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use guichet_cluster::Metadata;
use guichet_groups::{Applied, Progress};
use guichet_model::{LogId, Offset};
use tokio::time::Instant;

use super::Groups;
use crate::Peers;
use crate::cluster::confirm_leadership;

const CONFIRMATION: Duration = Duration::from_secs(1);

pub struct ConsumerGroupLag {
    pub group_id: String,
    pub members: usize,
    /// `None` while one of its partitions does not answer.
    pub lag: Option<Lag>,
}

/// In offsets, over the partitions on which the group has committed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lag {
    pub total: u64,
    pub largest: u64,
}

impl Groups {
    /// Those with members come first. Leaves out a coordinator that a majority does not confirm, so
    /// that a broker that is cut off does not report a group beside its successor.
    pub async fn consumer_group_lags(&self, peers: &Peers) -> Vec<ConsumerGroupLag> {
        let applied = |log| self.shards.coordinators().look(|it| it.machines.applied(log));
        let mut led: BTreeMap<_, _> = (self.cluster.metadata().coordinators())
            .filter_map(|log| Some((log, applied(log)?.0)))
            .filter(|(_, applied)| applied.progress().next().is_some())
            .collect();
        if led.is_empty() {
            return Vec::new();
        }
        let (logs, deadline) = (led.keys().copied().collect(), Instant::now() + CONFIRMATION);
        let confirmed = confirm_leadership(&self.cluster, peers, logs, deadline).await;
        led.retain(|log, _| confirmed.contains(log));

        let metadata = self.cluster.metadata();
        let snapshot = Arc::new(Snapshot { coordinators: led.into_values().collect(), metadata });
        let wanted = Arc::clone(&snapshot);
        let ends = peers.end_offsets(self.process.blocking(move || wanted.logs()).await).await;
        self.process.blocking(move || snapshot.lags(&ends)).await
    }
}

struct Snapshot {
    coordinators: Vec<Applied>,
    metadata: Arc<Metadata>,
}

impl Snapshot {
    fn groups(&self) -> impl Iterator<Item = Progress<'_>> {
        self.coordinators.iter().flat_map(Applied::progress)
    }

    /// Leaves out those of deleted topics.
    fn offsets(&self, group: &Progress<'_>) -> impl Iterator<Item = (LogId, Offset)> {
        group.offsets().filter_map(|(id, offset)| Some((self.metadata.partition_log(id)?, offset)))
    }

    fn logs(&self) -> BTreeSet<LogId> {
        let mut logs = BTreeSet::new();
        self.groups().for_each(|group| logs.extend(self.offsets(&group).map(|(log, _)| log)));
        logs
    }

    fn lags(&self, ends: &BTreeMap<LogId, Offset>) -> Vec<ConsumerGroupLag> {
        let add = |sum: Lag, (log, committed): (LogId, Offset)| {
            // A client may commit any number, and -1 for none.
            let behind = if committed < 0 { 0 } else { ends.get(&log)? - committed };
            let behind = u64::try_from(behind).unwrap_or(0);
            Some(Lag { total: sum.total + behind, largest: sum.largest.max(behind) })
        };
        let mut lags: Vec<_> = (self.groups())
            .map(|group| ConsumerGroupLag {
                group_id: group.group_id.to_owned(),
                members: group.members,
                lag: self.offsets(&group).try_fold(Lag::default(), add),
            })
            .collect();
        lags.sort_by_key(|group| group.members == 0);
        lags
    }
}
