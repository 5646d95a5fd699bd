//! One coordinator's committed offsets, as a feed that can be followed.

use std::sync::Arc;

use guichet_cluster::Metadata;
use guichet_groups::Applied;
use guichet_model::{ErrorCode, LogId, Offset, Refusal};
use guichet_shard::not_leader;
use guichet_shard::partitions::{Bounds, leader_epoch};
use tokio::sync::Notify;

use super::Groups;

pub struct OffsetsFeed {
    pub applied: Applied,
    pub bounds: Bounds,
    /// It has every topic that the feed names, but those that are deleted.
    pub metadata: Arc<Metadata>,
}

impl Groups {
    /// What this broker believes, if it leads the log. `changed` is notified once, at the next change.
    /// The first call starts the feed, so the cluster must be at feature level 2.
    pub async fn offsets_feed(
        &self,
        log: LogId,
        changed: Option<&Arc<Notify>>,
    ) -> Result<OffsetsFeed, Refusal> {
        loop {
            let led = self.shards.coordinators().with(|shard, _| {
                changed.into_iter().for_each(|watcher| shard.machines.watch_feed(log, watcher));
                // Until it has caught up, it would take a new topic for a deleted one.
                let applied = shard
                    .machines
                    .applied(log)
                    .filter(|(_, term)| shard.machines.awaiting_metadata(log, *term).is_none())?;
                Some((applied, Arc::clone(&shard.logs.metadata)))
            });
            let ((applied, term), metadata) = led.ok_or_else(not_leader)?;
            if let Some(end_offset) = applied.feed_end() {
                return Ok(OffsetsFeed { applied, bounds: bounds(end_offset, term), metadata });
            }
            let slice = self.process.blocking(move || applied.groups_to_feed()).await;
            self.read_coordinator(log, |groups| groups.feed(slice)).await.map_err(as_partition)?;
        }
    }

    /// A feed that is no older than this call.
    pub async fn confirmed_offsets_feed(&self, log: LogId) -> Result<OffsetsFeed, Refusal> {
        self.read_coordinator(log, |_| ()).await.map_err(as_partition)?;
        self.offsets_feed(log, None).await
    }
}

fn bounds(end_offset: Offset, term: u64) -> Bounds {
    Bounds {
        start_offset: 0,
        end_offset,
        stable_offset: end_offset,
        leader_epoch: leader_epoch(term),
    }
}

/// A reader of a topic does not know the errors of coordinators.
fn as_partition(refusal: Refusal) -> Refusal {
    ErrorCode::NotLeaderOrFollower.because(refusal.message)
}
