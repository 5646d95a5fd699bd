//! Which surveys a replica keeps on disk, so that a new leader need not read a deep backlog again.

mod format;

use guichet_cluster::settings::Ordering;
use guichet_log::{LogReader, STRETCH_BYTES};
use guichet_model::{FeatureLevel, LogId, Offset};
use guichet_queue::{Ledgers, Offsets};
use guichet_replication::proto::Shortage;

use crate::room::shortage;
use crate::{Partitions, Shard};
pub use format::{Kind, decode, encode};

/// A shorter backlog is soon surveyed, and soon worked off.
const MIN_BACKLOG_RECORDS: u64 = 1_000;

/// What a replica with a deep backlog should have in its index.
pub struct Plan {
    pub reader: LogReader,
    pub kind: Kind,
    pub through_index: u64,
    pub end_offset: Offset,
    ledgers: Ledgers,
}

impl Plan {
    /// `None` for nearly every partition, which this tells at a glance.
    pub fn of(shard: &Shard<Partitions>, log: LogId) -> Option<Self> {
        let (partition, logs) = (shard.machines.by_log.get(&log)?, &shard.logs);
        let (ledgers, end_offset) = (&partition.ledgers, partition.end_offset);
        let deep = ledgers.iter().filter(|(_, it)| it.backlog(end_offset) >= MIN_BACKLOG_RECORDS);
        let (mut keyed, mut has_headers) = (false, false);
        for (group, ledger) in deep {
            let group = logs.metadata.group(group);
            keyed |= group.is_some_and(|it| it.settings.ordering == Ordering::Key);
            has_headers |= ledger.start() < ledgers.marked().end();
        }
        let level = logs.metadata.level();
        if !(keyed || has_headers) || level < FeatureLevel::V2 {
            return None;
        }
        let reader = logs.readers.get(&log).filter(|it| it.size_bytes() >= STRETCH_BYTES)?;
        // It must not be what brings a disk to hold up any writer.
        (shortage(logs, logs.me) == Shortage::None).then(|| Self {
            reader: reader.clone(),
            kind: Kind { level, keyed },
            through_index: partition.applied,
            end_offset,
            ledgers: ledgers.clone(),
        })
    }

    /// Whether some group may have to survey or to pick a record there.
    pub fn needs(&self, offsets: Offsets) -> bool {
        let has_unsettled = |Offsets { start, end }| {
            let (start, end) = (start.max(offsets.start), end.min(offsets.end));
            start < end && self.ledgers.next_unsettled(start).is_some_and(|it| it.start < end)
        };
        match self.kind.keyed {
            true => has_unsettled(0..self.end_offset),
            false => self.ledgers.marked().stretches().any(has_unsettled),
        }
    }
}
