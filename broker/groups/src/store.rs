//! The replicated part of a coordinator. Only entries of the log change it.

use std::collections::BTreeMap;

use guichet_model::TopicPartition;
use prost::Message;

use crate::offsets::Committed;
use crate::stored::{Change, Checkpoint, Head, Member, OffsetChange};

/// What a stored offset's topic id, partition number and framing take.
pub(crate) const OFFSET_KEY_BYTES: usize = 32;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Store {
    pub groups: BTreeMap<String, StoredGroup>,
    /// The newest metadata that any change was based on.
    pub catalog_index: u64,
    /// About the size of a checkpoint.
    pub bytes: usize,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct StoredGroup {
    pub head: Head,
    pub members: BTreeMap<String, Member>,
    pub offsets: BTreeMap<TopicPartition, Committed>,
    bytes: usize,
}

impl Store {
    pub fn apply(&mut self, change: Change) {
        self.catalog_index = self.catalog_index.max(change.catalog_index);
        if change.deleted {
            self.bytes -= self.groups.remove(&change.group_id).map_or(0, |group| group.bytes);
            return;
        }
        let group = self.groups.entry(change.group_id.clone()).or_default();
        self.bytes -= group.bytes;
        group.apply(change);
        self.bytes += group.bytes;
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let groups = self.groups.iter().map(|(group_id, group)| Change {
            group_id: group_id.clone(),
            catalog_index: self.catalog_index,
            head: Some(group.head.clone()),
            members: group.members.clone(),
            offsets: (group.offsets.iter())
                .map(|(&partition, committed)| OffsetChange {
                    partition: partition.into(),
                    committed: Some(committed.clone()),
                })
                .collect(),
            ..Change::default()
        });
        Checkpoint { groups: groups.collect() }
    }
}

impl StoredGroup {
    fn apply(&mut self, change: Change) {
        if let Some(head) = change.head {
            self.head = head;
        }
        for id in change.removed_members {
            self.remove_member(&id);
        }
        for (id, member) in change.members {
            self.remove_member(&id);
            self.bytes += id.len() + member.encoded_len();
            self.members.insert(id, member);
        }
        for OffsetChange { partition, committed } in change.offsets {
            let old = match committed {
                Some(committed) => {
                    self.bytes += OFFSET_KEY_BYTES + committed.encoded_len();
                    self.offsets.insert(partition.into(), committed)
                }
                None => self.offsets.remove(&partition.into()),
            };
            self.bytes -= old.map_or(0, |old| OFFSET_KEY_BYTES + old.encoded_len());
        }
    }

    fn remove_member(&mut self, id: &str) {
        self.bytes -= self.members.remove(id).map_or(0, |old| id.len() + old.encoded_len());
    }
}
