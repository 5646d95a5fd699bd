//! Lets retention go on past records that wait, so that each costs only its own bytes.
//!
//! The leader moves `sparse_below`, once it has checked that its metadata is current. A replica may
//! free the records below it that no ledger has unsettled. Any committed state will do for that, also
//! one that it has yet to reach. Its own view of the settings can only make it leave them.

use std::cell::LazyCell;

use guichet_cluster::settings::TopicSettings;
use guichet_log::LogReader;
use guichet_log::compaction::Needed;
use guichet_model::{FeatureLevel, LogId, Now, Offset};
use guichet_queue::{Ledger, Ledgers, Name};

use super::policy::{Extent, may_thin};
use super::{Retention, holds_retention};
use crate::queues::{QueueId, QueueMut};
use crate::room::{Writer, check_room};
use crate::{Partitions, Shard};

/// Has the leader act on what retention has come to. Its metadata must be current.
pub fn expire(shard: &mut Shard<Partitions>, log: LogId, now: Now) {
    shard.retention().expire(log, now);
    for (group, end) in shard.retention().overtaken_groups(log, now) {
        if let Some(QueueMut { queue, ledger, .. }) =
            shard.queues().get(&QueueId { log, group }, now)
        {
            queue.dispatcher.trim(ledger, end);
        }
    }
}

impl Retention<'_> {
    /// A leader waits for a replica that is catching up, unless producers are waiting for room.
    pub fn wants_thinning(&self, log: LogId) -> bool {
        self.partitions.get(&log).is_some_and(|partition| {
            let topic = self.logs.metadata.topic_by_id(partition.id.topic);
            (!partition.sparse().is_empty() || partition.coming.is_some())
                && topic.is_some_and(|it| may_thin(&it.settings))
                && (!self.is_feeding_a_replica(log)
                    || check_room(self.logs, log, partition.id, Writer::Client).is_err())
        })
    }

    /// What this replica must keep, with the reader of the very files that this holds for.
    pub fn plan_thinning(&self, log: LogId) -> Option<(LogReader, Needed)> {
        let partition = self.partitions.get(&log).filter(|_| self.wants_thinning(log))?;
        let (own, coming) = (partition.ledgers.clone(), partition.coming.clone());
        let sparse_below = coming.as_ref().map_or(partition.sparse_below, |(offset, _)| *offset);
        // Decoding takes long, so it is left to the first use, outside the lock.
        let ledgers = LazyCell::new(|| match coming {
            Some((_, encoded)) => Ledgers::decode(&encoded).ok(),
            None => Some(own),
        });
        let next_from = move |offset| match &*ledgers {
            Some(ledgers) => ledgers.next_unsettled(offset),
            None => Some(offset..Offset::MAX),
        };
        let needed = Needed {
            through_index: partition.applied,
            sparse_below,
            log_end: partition.end_offset,
            next_from: Box::new(next_from),
        };
        Some((self.logs.readers.get(&log)?.clone(), needed))
    }

    pub(super) fn new_sparse_below(
        &self,
        log: LogId,
        extent: &Extent,
        settings: &TopicSettings,
    ) -> Option<Offset> {
        let untouched_from = self.least_of_holders(log, Ledger::untouched_from)?;
        let end = extent.new_sparse_below(settings, untouched_from);
        end.filter(|_| self.logs.metadata.level() >= FeatureLevel::V2)
    }

    /// The group is to have no record below this offset, though the log keeps some for other groups.
    pub fn overtaken_below(&self, log: LogId, group: &str, now: Now) -> Offset {
        let metadata = &self.logs.metadata;
        let sparse = self.partitions.get(&log).filter(|it| !it.sparse().is_empty());
        let topic = sparse.and_then(|it| metadata.topic_by_id(it.id.topic));
        let exposed =
            metadata.group(group).zip(topic).filter(|(it, on)| !holds_retention(metadata, it, on));
        let extent = exposed.and_then(|_| self.extent(log, now));
        extent.map_or(0, |(extent, settings)| extent.overtaken_below(settings))
    }

    /// Those that have records left below their [`Self::overtaken_below`], with that offset.
    pub(super) fn overtaken_groups(&self, log: LogId, now: Now) -> Vec<(Name, Offset)> {
        let Some(partition) = self.partitions.get(&log).filter(|it| !it.sparse().is_empty()) else {
            return Vec::new();
        };
        let groups = self.logs.metadata.groups_tracking(partition.id.topic);
        let overtaken = groups.filter_map(|(group, _)| {
            let start = partition.ledgers.get(&group.id)?.start();
            let end = (start < partition.sparse_below)
                .then(|| self.overtaken_below(log, &group.id, now))?;
            (start < end).then(|| (group.id.clone(), end))
        });
        overtaken.collect()
    }
}
