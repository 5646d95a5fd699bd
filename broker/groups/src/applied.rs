//! What a coordinator's log has committed, for those who read it outside the lock.

use guichet_model::{CowMap, Enrolment, Offset, TopicPartition};

use crate::limits::SLICE_ITEMS;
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

/// The last change of one committed offset.
pub struct FeedRecord<'a> {
    /// They rise, with gaps where a later change has replaced one.
    pub number: Offset,
    pub group_id: &'a str,
    pub partition: TopicPartition,
    /// `None` if it was removed.
    pub committed: Option<&'a Committed>,
}

impl Applied {
    /// The feed's next number. `None` until it has every stored offset.
    pub fn feed_end(&self) -> Option<Offset> {
        let feed = self.0.feed.as_ref()?;
        (feed.live_count() == self.0.offset_count).then_some(feed.end)
    }

    /// While the feed has no end: the next slice for [`ActiveCoordinator::feed`](crate::ActiveCoordinator::feed).
    pub fn groups_to_feed(&self) -> Vec<String> {
        let (mut slice, mut items) = (Vec::new(), 0);
        for (id, group) in self.0.groups.iter() {
            let is_fed =
                |it: &TopicPartition| self.0.feed.as_ref().is_some_and(|feed| feed.has(id, *it));
            if !group.offsets.keys().all(is_fed) {
                slice.push(id.clone());
                items += group.offsets.len();
            }
            if items >= SLICE_ITEMS {
                break;
            }
        }
        // Any id starts the feed of a coordinator that has no offsets.
        if slice.is_empty() { vec![String::new()] } else { slice }
    }

    pub fn feed_from(&self, first: Offset) -> impl Iterator<Item = FeedRecord<'_>> {
        let records = self.0.feed.iter().flat_map(move |feed| feed.records.range(first..));
        records.map(|(&number, (group_id, partition))| FeedRecord {
            number,
            group_id,
            partition: *partition,
            committed: self.0.groups.get(&**group_id).and_then(|it| it.offsets.get(partition)),
        })
    }

    /// The groups with offsets that have waited for their transactions since this time or longer.
    pub fn pending_since(&self, unix_ms: i64) -> impl Iterator<Item = (&str, Enrolment)> {
        self.0.groups.iter().flat_map(move |(group_id, group)| {
            let old = group.pending.values().filter(move |it| it.since_ms <= unix_ms);
            old.map(|it| (group_id.as_str(), it.enrolment()))
        })
    }

    pub fn progress(&self) -> impl Iterator<Item = Progress<'_>> {
        let with_offsets = self.0.groups.iter().filter(|(_, group)| !group.offsets.is_empty());
        with_offsets.map(|(group_id, group)| Progress {
            group_id,
            members: group.members.len(),
            offsets: &group.offsets,
        })
    }
}
