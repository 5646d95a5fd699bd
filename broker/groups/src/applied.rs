//! What a coordinator's log has committed, for those who read it outside the lock.

use guichet_model::{CowMap, Offset, TopicPartition};

use crate::offsets::Committed;
use crate::store::Store;

/// One instant of it. Cheap to take.
pub struct Applied(pub(crate) Store);

/// A consumer group that has committed an offset.
pub struct Progress<'a> {
    pub group_id: &'a str,
    pub members: usize,
    offsets: &'a CowMap<TopicPartition, Committed>,
}

impl Progress<'_> {
    pub fn offsets(&self) -> impl Iterator<Item = (TopicPartition, Offset)> {
        self.offsets.iter().map(|(partition, committed)| (*partition, committed.offset))
    }
}

impl Applied {
    pub fn progress(&self) -> impl Iterator<Item = Progress<'_>> {
        let with_offsets = self.0.groups.iter().filter(|(_, group)| !group.offsets.is_empty());
        with_offsets.map(|(group_id, group)| Progress {
            group_id,
            members: group.members.len(),
            offsets: &group.offsets,
        })
    }
}
