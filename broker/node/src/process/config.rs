//! What a broker is started with, and why it may fail to start.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use guichet_archive::Store;
use guichet_model::{BrokerId, FeatureLevel, LogId};
use guichet_replication::UnreadableCheckpoint;
use guichet_replication::shell::TokenError;
use guichet_security::{PeerTls, ServerTls};

#[derive(Clone, Debug)]
pub struct Config {
    pub id: BrokerId,
    pub data_dir: PathBuf,
    /// Holds the secret of peers and administrators. Read again while running.
    pub token_file: PathBuf,
    /// Where Kafka clients reach this broker.
    pub advertised_host: String,
    pub advertised_port: u16,
    pub client_tls: Option<ClientTls>,
    pub peer_tls: Option<PeerTls>,
    /// Below the latest only where a broker stands in for an older release.
    pub supported_level: FeatureLevel,
    /// How many locks its partitions are spread over. It may differ at each start.
    pub shards: NonZeroU16,
    pub archive: Option<ArchiveConfig>,
    /// Counts only for a cluster that is founded with it.
    pub restore: Option<RestoreConfig>,
}

#[derive(Clone, Debug)]
pub struct ArchiveConfig {
    pub store: Arc<dyn Store>,
    pub interval: Duration,
    pub retention: Duration,
}

#[derive(Clone, Debug)]
pub struct RestoreConfig {
    pub store: Arc<dyn Store>,
    /// `None` for the newest point.
    pub unix_ms: Option<i64>,
}

impl Config {
    pub fn tls_port(&self) -> Option<u16> {
        self.client_tls.as_ref().map(|tls| tls.port)
    }
}

/// The TLS listener for Kafka clients, on the advertised host.
#[derive(Clone, Debug)]
pub struct ClientTls {
    pub certificate: ServerTls,
    pub port: u16,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error(transparent)]
    Storage(#[from] guichet_log::Error),
    #[error("cannot open log {0}: {1}")]
    Checkpoint(LogId, UnreadableCheckpoint),
}
