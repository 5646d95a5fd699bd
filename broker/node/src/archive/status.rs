//! How old the newest point is, which the metadata's leader knows.

use std::time::Duration;

use guichet_admin::proto::ArchiveStatus;
use guichet_model::LogId;
use tokio::time::timeout;

use super::Archiver;
use super::service::ask;
use crate::proto::DescribeArchiveRequest;

const PATIENCE: Duration = Duration::from_secs(1);
/// Beyond three intervals, for a failover.
const GRACE_MS: u64 = 10_000;

pub struct Standing {
    pub since_unix_ms: i64,
    pub good_unix_ms: Option<i64>,
    pub trouble: Option<String>,
}

impl Archiver {
    pub async fn status(&self) -> Option<ArchiveStatus> {
        self.config().ok()?;
        let leader = self.cluster.leader(LogId::METADATA)?.broker;
        let asking = ask(self, leader, |it| it.describe(DescribeArchiveRequest {}));
        timeout(PATIENCE, asking).await.ok()?.ok()
    }

    /// `None` unless this broker makes the points.
    pub fn own_status(&self) -> Option<ArchiveStatus> {
        let (config, standing) = (self.config().ok()?, self.standing.lock());
        let Standing { since_unix_ms, good_unix_ms, ref trouble } = *standing.as_ref()?;
        let age_ms =
            (self.process.now().unix_ms - good_unix_ms.unwrap_or(since_unix_ms)).max(0) as u64;
        let interval_ms = config.interval.as_millis() as u64;
        // The newest point may be old only because nothing had changed when an earlier leader looked.
        let has_tried =
            trouble.is_some() || self.process.now().unix_ms - since_unix_ms > GRACE_MS as i64;
        let is_late = age_ms > interval_ms.saturating_mul(3).saturating_add(GRACE_MS);
        Some(ArchiveStatus {
            url: config.store.url().into(),
            good_unix_ms,
            age_ms,
            interval_ms,
            is_behind: (has_tried && is_late) || (good_unix_ms.is_none() && trouble.is_some()),
            trouble: trouble.clone(),
        })
    }
}
