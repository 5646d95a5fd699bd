//! Decides which disk a shard gives back.
//!
//! A partition's leader decides where its records start, and how far only unsettled ones are kept,
//! and commits that. Everything else is each replica's own business, as their segments need not end
//! at the same places: it seals segments, deletes those below the start, thins those of which little
//! is kept, and compacts. Looking for such work reads no file and wakes no log, so an idle broker
//! pays only for a walk over its segment summaries.

mod policy;
mod release;
mod sparse;

use std::collections::{BTreeMap, BTreeSet};

use guichet_cluster::settings::TopicSettings;
use guichet_cluster::{Group, Metadata, Purpose, Topic};
use guichet_log::Log;
use guichet_log::compaction::{Plan, Standing};
use guichet_model::{LogId, Now, Offset};
use guichet_queue::Ledger;

use crate::partitions::Partition;
use crate::queues::due_backfill;
use crate::room::{Writer, check_room};
use crate::{Logs, PartitionEntry, Task};
use policy::Extent;
pub use sparse::expire;

/// The logs that should not wait for the next regular sweep.
#[derive(Default)]
pub struct Sweeps(BTreeSet<LogId>);

impl Sweeps {
    pub fn add(&mut self, logs: &mut Logs, log: LogId) {
        if self.0.is_empty() {
            logs.start(Task::Sweep);
        }
        self.0.insert(log);
    }

    pub fn take(&mut self) -> BTreeSet<LogId> {
        std::mem::take(&mut self.0)
    }
}

pub struct Retention<'a> {
    pub(crate) partitions: &'a BTreeMap<LogId, Partition>,
    pub(crate) sweeps: &'a mut Sweeps,
    pub(crate) logs: &'a mut Logs,
}

impl Retention<'_> {
    pub fn update_segment_size(&mut self, log: LogId) {
        let Some(partition) = self.partitions.get(&log) else { return };
        let wanted = segment_bytes(&self.logs.metadata, Purpose::Partition(partition.id));
        if self.logs.readers.get(&log).is_some_and(|it| it.segment_bytes() != wanted) {
            let resize = move |writer: &mut Log| {
                writer.set_segment_bytes(wanted);
                Ok(())
            };
            self.logs.replicas.run_on_disk(log, Box::new(resize));
        }
    }

    /// The bytes of this replica that are past retention, and kept for a group that starts at `floor`.
    pub fn held_back_bytes(&self, log: LogId, floor: Offset, now: Now) -> u64 {
        self.extent(log, now).map_or(0, |(it, settings)| it.held_back_bytes(settings, floor))
    }

    /// Why the partition that this broker leads refuses produces, if it does, and this group's part in that.
    pub fn produce_trouble(&self, log: LogId, group: &str, now: Now) -> Option<String> {
        let (partition, metadata) = (self.partitions.get(&log)?, &self.logs.metadata);
        let refusal = check_room(self.logs, log, partition.id, Writer::Client).err()?;
        let topic = metadata.topic_by_id(partition.id.topic)?;
        let holds = metadata.group(group).is_some_and(|it| holds_retention(metadata, it, topic));
        let kept = partition.ledgers.get(group).filter(|_| holds).and_then(|ledger| {
            let (extent, settings) = self.extent(log, now)?;
            extent.kept_for(settings, ledger.start())
        });
        let kept = kept.map(|kept| format!(", and {kept}")).unwrap_or_default();
        Some(format!("{} refuses produces: {}{kept}", metadata.log_name(log), refusal.message))
    }

    /// Compaction has taken nothing from this offset on, on this replica.
    pub fn compacted_below(&self, log: LogId) -> Offset {
        let Some(reader) = self.logs.readers.get(&log) else { return 0 };
        let partition = self.partitions.get(&log);
        let topic = partition.and_then(|it| self.logs.metadata.topic_by_id(it.id.topic));
        let compacts = topic.is_some_and(|it| it.settings.cleanup_policy.compact);
        // A pass that has not ended leaves holes too, and so does a copy from another replica.
        reader.compaction().clean_below().max(if compacts { reader.intact_from() } else { 0 })
    }

    fn extent(&self, log: LogId, now: Now) -> Option<(Extent, &TopicSettings)> {
        let partition = self.partitions.get(&log)?;
        let topic = self.logs.metadata.topic_by_id(partition.id.topic)?;
        let extent = Extent {
            ages_from_append: self.logs.metadata.retains_from_append(topic),
            segments: self.logs.readers.get(&log)?.segments(),
            start_offset: partition.start_offset,
            end_offset: partition.end_offset,
            sparse_below: partition.sparse_below,
            applied: partition.applied,
            spared_from: self.unsettled_floor(log),
            unsettled_from: partition.ledgers.iter().map(|(_, ledger)| ledger.start()).min(),
            now_ms: now.unix_ms,
        };
        Some((extent, &topic.settings))
    }

    /// The start and compaction must stop at this offset, if any. Every replica can tell.
    fn unsettled_floor(&self, log: LogId) -> Option<Offset> {
        self.least_of_holders(log, Ledger::start)
    }

    /// Over the groups that hold back retention. One that is yet to find its start needs all the log.
    fn least_of_holders(&self, log: LogId, offset: fn(&Ledger) -> Offset) -> Option<Offset> {
        let partition = self.partitions.get(&log)?;
        let topic = self.logs.metadata.topic_by_id(partition.id.topic)?;
        let holding = (self.logs.metadata.groups_tracking(topic.id))
            .filter(|(group, _)| holds_retention(&self.logs.metadata, group, topic));
        let floors = holding.map(|(group, tracking)| match partition.ledgers.get(&group.id) {
            Some(ledger)
                if ledger.generation() >= tracking.generation
                    && due_backfill(*tracking, ledger).is_none() =>
            {
                offset(ledger)
            }
            _ => partition.start_offset,
        });
        floors.min()
    }

    /// Seals and trims this replica. Returns whether it leads, and has records that are to go.
    pub fn sweep(&mut self, log: LogId, now: Now) -> bool {
        let Some((extent, settings)) = self.extent(log, now) else { return false };
        let is_expiring = self.logs.leads(log)
            && (extent.new_start(settings).is_some()
                || self.new_sparse_below(log, &extent, settings).is_some()
                || !self.overtaken_groups(log, now).is_empty());
        let wants_roll = extent.wants_roll(settings);
        if let Some(index) = extent.trim_through() {
            trim(self.logs, log, index);
        }
        // After the trim, which may take the active segment whole.
        if wants_roll {
            let active = extent.segments.last().map(|segment| segment.id);
            let roll = move |writer: &mut Log| {
                let is_still_active = writer.reader().segments().last().map(|it| it.id) == active;
                if is_still_active { writer.roll() } else { Ok(()) }
            };
            self.logs.replicas.run_on_disk(log, Box::new(roll));
            self.sweeps.add(self.logs, log);
        }
        is_expiring
    }

    /// `start_offset` must be committed, though this replica need not have applied it.
    pub fn trim_below(&mut self, log: LogId, start_offset: Offset, now: Now) {
        let Some((extent, _)) = self.extent(log, now) else { return };
        if extent.start_offset < extent.end_offset && extent.end_offset <= start_offset {
            // Its last entries may never be applied, since the leader no longer has them to match.
            let trim = move |writer: &mut Log| writer.trim_and_copy_rest(extent.applied);
            self.logs.replicas.checkpoint_then(log, Box::new(trim));
        } else if let Some(index) = (Extent { start_offset, ..extent }).trim_through() {
            trim(self.logs, log, index);
        }
    }

    /// Proposes how far retention has come.
    fn expire(&mut self, log: LogId, now: Now) {
        let Some((extent, settings)) = self.extent(log, now) else { return };
        let start = extent.new_start(settings).map(PartitionEntry::StartAt);
        let sparse = self.new_sparse_below(log, &extent, settings).map(PartitionEntry::SparseBelow);
        for entry in start.into_iter().chain(sparse) {
            // If this fails, the next round or the next leader comes to the same conclusion.
            let _ = self.logs.propose_to_partition(log, entry);
        }
    }

    pub fn plan_compaction(
        &self,
        log: LogId,
        now: Now,
    ) -> Option<(Plan, impl Fn(Offset) -> Standing + use<>)> {
        let partition = self.partitions.get(&log)?;
        let topic = self.logs.metadata.topic_by_id(partition.id.topic)?;
        if !topic.settings.cleanup_policy.compact || self.is_feeding_a_replica(log) {
            return None;
        }
        let (extent, settings) = self.extent(log, now)?;
        let stable = partition.stable_offset();
        let spared_from = Some(extent.spared_from.map_or(stable, |it| it.min(stable)));
        let progress = self.logs.readers.get(&log)?.compaction();
        let plan = Extent { spared_from, ..extent }.compaction(settings, &progress)?;
        let known = partition.transaction_offsets().clone();
        let standing = move |offset| match offset {
            _ if known.aborted.contains(offset) => Standing::Aborted,
            _ if known.repeated.contains(offset) => Standing::Duplicate,
            _ => Standing::Committed,
        };
        Some((plan, standing))
    }

    /// Rewriting the entries that a replica is about to ask for would send it back to a snapshot,
    /// and on a large and busy partition it would never catch up.
    fn is_feeding_a_replica(&self, log: LogId) -> bool {
        let leader = self.logs.replicas.leader(log).filter(|_| self.logs.leads(log));
        leader.zip(self.logs.metadata.log(log)).is_some_and(|(leader, placement)| {
            let mut brokers = placement.voters.iter().map(|replica| replica.broker());
            brokers.any(|it| self.logs.replicas.is_alive(it) && !leader.in_sync.contains(&it))
        })
    }
}

fn holds_retention(metadata: &Metadata, group: &Group, topic: &Topic) -> bool {
    group.settings.retain_unsettled
        && group.answers_for(&topic.name)
        && group.may_hold_back(&topic.name, metadata.tenants())
}

/// For the metadata's log or a coordinator's.
pub fn trim_internal_log(logs: &mut Logs, log: LogId) {
    let segments = logs.readers.get(&log).map(|reader| reader.segments());
    if let Some(index) = segments.and_then(|segments| policy::internal_trim(&segments)) {
        trim(logs, log, index);
    }
}

fn trim(logs: &mut Logs, log: LogId, index: u64) {
    logs.replicas.checkpoint_then(log, Box::new(move |writer| writer.trim_through(index)));
}

pub fn segment_bytes(metadata: &Metadata, purpose: Purpose) -> u64 {
    let topic = match purpose {
        Purpose::Partition(id) => metadata.topic_by_id(id.topic),
        Purpose::Metadata | Purpose::Coordinator => None,
    };
    topic.map_or(policy::INTERNAL_SEGMENT_BYTES, |topic| policy::segment_bytes(&topic.settings))
}
