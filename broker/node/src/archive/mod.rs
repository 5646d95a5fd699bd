//! The cluster's copy in object storage. [`guichet_archive`] has its formats.
//!
//! The metadata's leader runs `points`: at each interval it has all leaders `freeze` for an instant,
//! has each broker `upload` what that instant adds, and writes the manifest. It also runs `pruning`.
//! `source` chooses a point to restore, and `restore` reads it.

mod freeze;
mod points;
mod pruning;
mod restore;
mod service;
mod source;
mod status;
mod upload;

use std::sync::Arc;

use guichet_archive::{Archive, Store};
use parking_lot::Mutex;
use tonic::Status;

use crate::partitions::Reader;
use crate::storage::CompactionHolds;
use crate::{ArchiveConfig, Cluster, Peers, Process, Shards};
pub(crate) use points::keep_archiving;
pub use restore::Restorer;
pub(crate) use service::service;
pub(crate) use source::founding_point;

pub struct Archiver {
    process: Arc<Process>,
    shards: Arc<Shards>,
    cluster: Arc<Cluster>,
    peers: Arc<Peers>,
    reader: Arc<Reader>,
    pub(crate) compaction_holds: Arc<CompactionHolds>,
    /// From a freeze until its upload.
    noted: Mutex<Option<freeze::Noted>>,
    /// Set while this broker makes the points.
    standing: Mutex<Option<status::Standing>>,
}

impl Archiver {
    pub(crate) fn new(reader: &Arc<Reader>, cluster: &Arc<Cluster>, peers: &Arc<Peers>) -> Self {
        Self {
            process: Arc::clone(&reader.process),
            shards: Arc::clone(&reader.shards),
            cluster: Arc::clone(cluster),
            peers: Arc::clone(peers),
            reader: Arc::clone(reader),
            compaction_holds: Arc::default(),
            noted: Mutex::default(),
            standing: Mutex::default(),
        }
    }

    fn config(&self) -> Result<&ArchiveConfig, Status> {
        let none = || Status::failed_precondition("it was started without an archive");
        self.process.config.archive.as_ref().ok_or_else(none)
    }
}

/// Each piece of work opens it anew, and so finds keys that were replaced.
async fn open(process: &Process, store: &Arc<dyn Store>) -> Result<Archive, Status> {
    let store = Arc::clone(store);
    process.blocking(move || store.open()).await.map_err(failed)
}

fn failed(error: impl ToString) -> Status {
    Status::failed_precondition(error.to_string())
}
