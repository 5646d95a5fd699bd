//! The flags by which brokers get an archive, and one to restore from.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use guichet_archive::{Credentials, Location, Store};
use guichet_crds::{Archive, BrokerClusterSpec, values};
use guichet_node::{ArchiveConfig, RestoreConfig};
use jiff::Timestamp;

use crate::on_call::time;

#[derive(Clone, Default, clap::Args)]
pub struct ArchiveFlags {
    /// Keep copying the cluster to s3://BUCKET/PATH, gs://, az:// or file:///PATH
    #[arg(long, env = "GUICHET_ARCHIVE", value_name = "URL")]
    archive: Option<String>,
    /// The store's keys, one in each file
    #[arg(long, env = "GUICHET_ARCHIVE_KEYS", value_name = "DIR", requires = "archive")]
    archive_keys: Option<PathBuf>,
    /// Use the login that the cloud gives this pod or machine
    #[arg(long, env = "GUICHET_ARCHIVE_POD_IDENTITY", requires = "archive")]
    archive_pod_identity: bool,
    /// The time between two points [default: 1m]
    #[arg(long, env = "GUICHET_ARCHIVE_INTERVAL", value_name = "DURATION", requires = "archive", value_parser = duration)]
    archive_interval: Option<values::Duration>,
    /// How far back a restore can go [default: 30d]
    #[arg(long, env = "GUICHET_ARCHIVE_RETENTION", value_name = "DURATION", requires = "archive", value_parser = duration)]
    archive_retention: Option<values::Duration>,
    /// Found the cluster from this archive. It has no effect on disks that hold one
    #[arg(long, env = "GUICHET_RESTORE_FROM", value_name = "URL")]
    restore_from: Option<String>,
    /// Like --archive-keys
    #[arg(long, env = "GUICHET_RESTORE_KEYS", value_name = "DIR", requires = "restore_from")]
    restore_keys: Option<PathBuf>,
    /// Like --archive-pod-identity
    #[arg(long, env = "GUICHET_RESTORE_POD_IDENTITY", requires = "restore_from")]
    restore_pod_identity: bool,
    /// Take the last point that is not after this time, which has a zone [default: the newest]
    #[arg(long, env = "GUICHET_RESTORE_TIME", value_name = "TIME", requires = "restore_from", value_parser = time::with_zone)]
    restore_time: Option<Timestamp>,
}

fn duration(text: &str) -> Result<values::Duration, String> {
    values::Duration::try_from(text.to_owned()).map_err(|error| error.to_string())
}

pub fn locate(
    url: &str,
    keys: Option<PathBuf>,
    has_pod_identity: bool,
) -> anyhow::Result<Arc<dyn Store>> {
    ensure!(keys.is_none() || !has_pod_identity, "give keys or the pod's identity, and not both");
    let without_keys = if has_pod_identity { Credentials::Ambient } else { Credentials::None };
    Ok(Arc::new(Location::new(url, keys.map_or(without_keys, Credentials::Keys))?))
}

impl ArchiveFlags {
    /// Takes what no flag gives from a manifest, if that names files. A cluster on a laptop must not
    /// write to the bucket of one in production.
    pub fn or_from(mut self, spec: &BrokerClusterSpec) -> Self {
        let is_local = |field: &str, url: &str, flag: &str| {
            let is_local = url.starts_with("file://");
            if !is_local {
                eprintln!("note: spec.{field} is for the operator; here it takes {flag}");
            }
            is_local
        };
        if let Some(it) = spec.archive.as_ref().filter(|_| self.archive.is_none())
            && is_local("archive", &it.store.url, "--archive")
        {
            self.archive = Some(it.store.url.clone());
            (self.archive_interval, self.archive_retention) =
                (Some(it.interval), Some(it.retention));
        }
        if let Some(it) = spec.restore_from.as_ref().filter(|_| self.restore_from.is_none())
            && is_local("restoreFrom", &it.store.url, "--restore-from")
        {
            (self.restore_from, self.restore_time) = (
                Some(it.store.url.clone()),
                it.unix_ms().and_then(|ms| Timestamp::from_millisecond(ms).ok()),
            );
        }
        self
    }

    pub fn archive(&self) -> anyhow::Result<Option<ArchiveConfig>> {
        let Some(url) = &self.archive else { return Ok(None) };
        let store = locate(url, self.archive_keys.clone(), self.archive_pod_identity)
            .context("--archive")?;
        let interval = self.archive_interval.unwrap_or(Archive::INTERVAL);
        let retention = self.archive_retention.unwrap_or(Archive::RETENTION);
        Archive::check_times(interval, retention)
            .map_err(|(flag, why)| anyhow::anyhow!("--archive-{flag} {why}"))?;
        let [interval, retention] =
            [interval, retention].map(|it| Duration::from_millis(it.as_millis()));
        Ok(Some(ArchiveConfig { store, interval, retention }))
    }

    pub fn restore(&self) -> anyhow::Result<Option<RestoreConfig>> {
        let Some(url) = &self.restore_from else { return Ok(None) };
        let store = locate(url, self.restore_keys.clone(), self.restore_pod_identity)
            .context("--restore-from")?;
        Ok(Some(RestoreConfig { store, unix_ms: self.restore_time.map(Timestamp::as_millisecond) }))
    }
}
