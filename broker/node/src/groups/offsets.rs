//! A group's committed offsets, for reading outside the coordinators' lock.

use std::collections::BTreeSet;
use std::sync::Arc;

use guichet_cluster::Metadata;
use guichet_groups::offsets::{Committed, Snapshot};
use guichet_model::TopicPartition;
use guichet_shard::coordinators::MetadataCatalog;

pub struct GroupOffsets {
    /// The coordinator's own. Older metadata may lack a topic that has offsets, and "no offset"
    /// would send its consumers to the end of the log.
    pub metadata: Arc<Metadata>,
    pub(super) snapshot: Snapshot,
}

impl GroupOffsets {
    /// The partitions whose offsets an open transaction may yet change.
    pub fn unstable(&self) -> BTreeSet<TopicPartition> {
        self.snapshot.unstable()
    }

    /// Those of the `wanted` partitions that have one, or else all. They are sorted.
    pub fn select(
        &self,
        wanted: Option<&BTreeSet<TopicPartition>>,
    ) -> Vec<(TopicPartition, Committed)> {
        self.snapshot.select(wanted, &MetadataCatalog(&self.metadata))
    }
}
