//! Numbers the changes of committed offsets, so that they can be read like a compacted topic.
//!
//! It is part of the replicated state, so the numbers mean the same after a failover. It starts
//! with an entry that the first reader causes, and until then costs nothing.

use std::sync::Arc;

use guichet_model::{CowMap, Offset, TopicPartition};

use crate::stored::{StoredFeed, StoredFeedGroup, StoredFeedRecord};

/// A reader that is further behind misses that an offset was removed.
const MAX_TOMBSTONES: usize = 10_000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Feed {
    /// The next number.
    pub end: Offset,
    /// The last change of each offset.
    pub records: CowMap<Offset, (Arc<str>, TopicPartition)>,
    numbers: CowMap<Arc<str>, CowMap<TopicPartition, Offset>>,
    /// The records that removed their offset.
    tombstones: CowMap<Offset, ()>,
}

impl Feed {
    /// How many of the stored offsets have a number.
    pub fn live_count(&self) -> usize {
        self.records.len() - self.tombstones.len()
    }

    pub fn has(&self, group_id: &str, partition: TopicPartition) -> bool {
        self.number(group_id, partition).is_some()
    }

    pub fn note(&mut self, group_id: &str, partition: TopicPartition, is_removal: bool) {
        if let Some(superseded) = self.number(group_id, partition) {
            self.records.remove(&superseded);
            self.tombstones.remove(&superseded);
        }
        self.insert(self.end, group_id, partition, is_removal);
        self.end += 1;
        if self.tombstones.len() > MAX_TOMBSTONES {
            self.drop_oldest_tombstone();
        }
    }

    fn number(&self, group_id: &str, partition: TopicPartition) -> Option<Offset> {
        self.numbers.get(group_id)?.get(&partition).copied()
    }

    fn insert(
        &mut self,
        number: Offset,
        group_id: &str,
        partition: TopicPartition,
        is_removal: bool,
    ) {
        // All records of a group share one copy of its id.
        let known = self.numbers.at_or_before(group_id).filter(|(id, _)| ***id == *group_id);
        let id = known.map(|(id, _)| Arc::clone(id)).unwrap_or_else(|| {
            let id = Arc::<str>::from(group_id);
            self.numbers.insert(Arc::clone(&id), CowMap::default());
            id
        });
        self.numbers.get_mut(&id).expect("it was just found or made").insert(partition, number);
        self.records.insert(number, (id, partition));
        if is_removal {
            self.tombstones.insert(number, ());
        }
    }

    fn drop_oldest_tombstone(&mut self) {
        let Some(number) = self.tombstones.keys().next().copied() else { return };
        self.tombstones.remove(&number);
        let (id, partition) = self.records.remove(&number).expect("a tombstone is a record");
        let numbers = self.numbers.get_mut(&id).expect("a record has a number");
        numbers.remove(&partition);
        if numbers.is_empty() {
            self.numbers.remove(&id);
        }
    }

    pub fn stored(&self) -> StoredFeed {
        let record = |(&partition, &number): (&TopicPartition, &Offset)| StoredFeedRecord {
            partition: partition.into(),
            number,
            is_removal: self.tombstones.get(&number).is_some(),
        };
        let groups = self.numbers.iter().map(|(id, numbers)| StoredFeedGroup {
            group_id: id.to_string(),
            records: numbers.iter().map(record).collect(),
        });
        StoredFeed { end: self.end, groups: groups.collect() }
    }

    pub fn restore(stored: StoredFeed) -> Self {
        let mut feed = Self { end: stored.end, ..Self::default() };
        for StoredFeedGroup { group_id, records } in stored.groups {
            for StoredFeedRecord { partition, number, is_removal } in records {
                feed.insert(number, &group_id, partition.into(), is_removal);
            }
        }
        feed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Coordinator;
    use crate::offsets::Committed;
    use crate::stored::{self, Change, OffsetChange};

    fn partition(partition: i32) -> TopicPartition {
        TopicPartition { topic: Default::default(), partition }
    }

    fn apply(coordinator: &mut Coordinator, group_id: &str, change: Change) {
        coordinator
            .apply(&stored::encode(&Change { group_id: group_id.into(), ..change }))
            .unwrap();
    }

    fn commit(number: i32, offset: Offset) -> Change {
        let committed = Some(Committed::new(offset, -1, String::new()));
        let offsets = vec![OffsetChange { partition: partition(number).into(), committed }];
        Change { offsets, ..Change::default() }
    }

    fn read(coordinator: &Coordinator) -> Vec<(Offset, String, Option<Offset>)> {
        let applied = coordinator.applied();
        let records = applied.feed_from(0);
        records
            .map(|it| (it.number, it.group_id.into(), it.committed.map(|it| it.offset)))
            .collect()
    }

    #[test]
    fn older_offsets_join_the_feed_and_a_restored_replica_numbers_alike() {
        let mut first = Coordinator::default();
        apply(&mut first, "a", commit(0, 5));
        apply(&mut first, "b", commit(0, 6));
        assert_eq!(first.applied().feed_end(), None);
        assert_eq!(first.applied().groups_to_feed(), ["a", "b"]);

        apply(&mut first, "a", Change { feeds: true, ..Change::default() });
        assert_eq!(first.applied().feed_end(), None);
        assert_eq!(first.applied().groups_to_feed(), ["b"]);
        let mut second = Coordinator::restore(&first.snapshot()()).unwrap();
        for replica in [&mut first, &mut second] {
            apply(replica, "b", Change { feeds: true, ..Change::default() });
            apply(replica, "a", commit(0, 7));
            apply(replica, "b", Change { deleted: true, ..Change::default() });
            assert_eq!(read(replica), [(2, "a".into(), Some(7)), (3, "b".into(), None)]);
            assert_eq!(replica.applied().feed_end(), Some(4));
        }
        let third = Coordinator::restore(&first.snapshot()()).unwrap();
        assert_eq!((read(&third), third.applied().feed_end()), (read(&first), Some(4)));
    }

    #[test]
    fn only_the_latest_tombstones_are_kept() {
        let mut feed = Feed::default();
        feed.note("kept", partition(0), false);
        feed.note("gone", partition(0), true);
        (0..MAX_TOMBSTONES as i32).for_each(|number| feed.note("many", partition(number), true));
        assert_eq!((feed.records.len(), feed.live_count()), (MAX_TOMBSTONES + 1, 1));
        assert_eq!(feed.numbers.keys().map(|id| &**id).collect::<Vec<_>>(), ["kept", "many"]);
    }
}
