//! The background work on a broker's disk: retention, compaction, survey indexes, scrubbing, and room.

mod compaction_holds;
mod compactor;
mod full_disk;
mod indexer;
mod room;
mod scrubber;
mod set_aside;
mod sweeper;
mod thinner;

use std::sync::Arc;

use tokio::sync::Notify;

use crate::partitions::Reader;
use crate::{Cluster, Peers, Process, Shards};
pub(crate) use compaction_holds::CompactionHolds;
pub use room::Room;
use thinner::SparseLogs;

pub(crate) struct Storage {
    pub process: Arc<Process>,
    pub shards: Arc<Shards>,
    pub cluster: Arc<Cluster>,
    pub peers: Arc<Peers>,
    pub reader: Arc<Reader>,
    pub room: Arc<Room>,
    pub sweep_wanted: Notify,
    pub sparse_logs: SparseLogs,
    pub compaction_holds: Arc<CompactionHolds>,
}

impl Storage {
    pub fn start(self: &Arc<Self>) {
        let process = &self.process;
        process.spawn(scrubber::keep_scrubbing(Arc::clone(self)));
        process.spawn(set_aside::keep_bounding_set_aside(Arc::clone(self)));
        process.spawn(full_disk::keep_refilling_ballast(Arc::clone(self)));
        process.spawn(full_disk::keep_trimming_ahead(Arc::clone(self)));
        process.spawn(sweeper::keep_sweeping(Arc::clone(self)));
        process.spawn(sweeper::keep_trimming_internal_logs(Arc::clone(self)));
        process.spawn(thinner::keep_thinning(Arc::clone(self)));
        process.spawn(compactor::keep_compacting(Arc::clone(self)));
        process.spawn(indexer::keep_indexing(Arc::clone(self)));
        process.spawn(room::keep_measuring(Arc::clone(self)));
    }
}
