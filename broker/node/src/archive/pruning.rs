//! Goes over the archive beside the making of points, as listing a large one takes long.

use std::collections::BTreeSet;
use std::time::Duration;

use guichet_archive::Pack;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;
use tonic::Status;

use super::{failed, open};
use crate::{ArchiveConfig, Process};

const PERIOD: Duration = Duration::from_secs(3_600);

#[derive(Default)]
pub struct Pruning {
    is_owned: Notify,
    lost: Mutex<BTreeSet<Pack>>,
}

impl Pruning {
    /// The archive has just been found to be this cluster's. Each pass waits for that.
    pub fn begin(&self) {
        self.is_owned.notify_waiters();
    }

    /// Packs of the newest point that somebody else has deleted.
    pub fn take_lost(&self) -> BTreeSet<Pack> {
        std::mem::take(&mut self.lost.lock())
    }

    pub async fn run(&self, process: &Process, config: &ArchiveConfig) {
        loop {
            self.is_owned.notified().await;
            if let Err(status) = self.pass(process, config).await {
                tracing::warn!("cannot delete the archive's old points: {}", status.message());
            }
            sleep(PERIOD.min(config.retention / 4)).await;
        }
    }

    async fn pass(&self, process: &Process, config: &ArchiveConfig) -> Result<(), Status> {
        let kept_ms = i64::try_from(config.retention.as_millis()).unwrap_or(i64::MAX);
        let archive = open(process, &config.store).await?;
        let pruned =
            archive.prune(process.now().unix_ms.saturating_sub(kept_ms)).await.map_err(failed)?;
        if let Some(pack) = pruned.lost.first() {
            let (count, name) = (pruned.lost.len(), pack.name());
            tracing::warn!(
                "{count} objects are gone from the archive, such as {name}; their logs are uploaded again"
            );
        }
        self.lost.lock().extend(pruned.lost);
        pruned.deletion.map_err(failed)
    }
}
