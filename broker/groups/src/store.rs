//! The replicated part of a coordinator. Only entries of the log change it.

use std::sync::Arc;

use guichet_model::{CowMap, TopicPartition};
use prost::Message;

use crate::feed::Feed;
use crate::lending::Loans;
use crate::offsets::Committed;
use crate::pending::{Pending, PendingOffsets};
use crate::stored::{Change, Checkpoint, Head, Member, OffsetChange};
use crate::transactions::Table;

/// What a stored offset's topic id, partition number and framing take.
pub(crate) const OFFSET_KEY_BYTES: usize = 32;

/// A clone shares the groups, and a later change copies only the part that it touches.
#[derive(Clone, Debug, Default)]
pub(crate) struct Store {
    pub groups: CowMap<String, Arc<StoredGroup>>,
    /// Apart from the groups, since a group can have limits before it has members.
    pub loans: CowMap<String, Loans>,
    pub transactions: Table,
    /// The newest metadata that any change was based on.
    pub catalog_index: u64,
    /// About the size of a checkpoint's groups.
    pub bytes: usize,
    /// Of all groups.
    pub offset_count: usize,
    pub feed: Option<Feed>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct StoredGroup {
    pub head: Head,
    pub members: CowMap<String, Arc<Member>>,
    pub offsets: CowMap<TopicPartition, Committed>,
    pub pending: PendingOffsets,
    pub bytes: usize,
}

impl Store {
    pub fn apply(&mut self, change: Change) {
        self.catalog_index = self.catalog_index.max(change.catalog_index);
        if let Some(transaction) = change.transaction {
            return self.transactions.apply(&change.group_id, transaction);
        }
        if let Some(loans) = change.loans {
            if loans == Loans::default() {
                self.loans.remove(&change.group_id);
            } else {
                self.loans.insert(change.group_id, loans);
            }
            return;
        }
        self.update_feed(&change);
        if change.feeds {
            return;
        }
        if change.deleted {
            if let Some(group) = self.groups.remove(&change.group_id) {
                self.bytes -= group.bytes;
                self.offset_count -= group.offsets.len();
            }
            return;
        }
        if self.groups.get(&change.group_id).is_none() {
            self.groups.insert(change.group_id.clone(), Arc::default());
        }
        let group = self.groups.get_mut(&change.group_id).expect("the group was just made");
        let group = Arc::make_mut(group);
        self.bytes -= group.bytes;
        self.offset_count -= group.offsets.len();
        group.apply(change);
        self.bytes += group.bytes;
        self.offset_count += group.offsets.len();
    }

    fn update_feed(&mut self, change: &Change) {
        if change.feeds {
            self.feed.get_or_insert_default();
        }
        let Some(feed) = &mut self.feed else { return };
        let id = &change.group_id;
        if let Some(group) = self.groups.get(id).filter(|_| change.feeds || change.deleted) {
            for &partition in group.offsets.keys() {
                if change.deleted || !feed.has(id, partition) {
                    feed.note(id, partition, change.deleted);
                }
            }
        }
        for offset in &change.offsets {
            feed.note(id, offset.partition.into(), offset.committed.is_none());
        }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let groups = self.groups.iter().map(|(group_id, group)| Change {
            group_id: group_id.clone(),
            catalog_index: self.catalog_index,
            head: Some(group.head.clone()),
            members: group.members.iter().map(|(id, m)| (id.clone(), Member::clone(m))).collect(),
            offsets: (group.offsets.iter())
                .map(|(&partition, committed)| OffsetChange {
                    partition: partition.into(),
                    committed: Some(committed.clone()),
                })
                .collect(),
            pending: group.pending.values().map(|it| Pending::clone(it)).collect(),
            ..Change::default()
        });
        let transactions = self.transactions.changes().map(|(id, change)| Change {
            group_id: id.into(),
            transaction: Some(change),
            ..Change::default()
        });
        let loans = self.loans.iter().map(|(id, it)| it.clone().stored(id, self.catalog_index));
        Checkpoint {
            groups: groups.chain(loans).chain(transactions).collect(),
            feed: self.feed.as_ref().map(Feed::stored),
        }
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
            self.members.insert(id, Arc::new(member));
        }
        for pending in change.pending {
            self.bytes += if pending.offsets.is_empty() { 0 } else { pending.encoded_len() };
            self.bytes -= pending.store_in(&mut self.pending).map_or(0, |old| old.encoded_len());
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

    fn remove_member(&mut self, id: &String) {
        self.bytes -= self.members.remove(id).map_or(0, |old| id.len() + old.encoded_len());
    }
}
