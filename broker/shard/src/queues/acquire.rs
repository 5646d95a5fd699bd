//! What one queue gives one fetch.

use std::sync::Arc;

use bytes::Bytes;
use guichet_model::{LogId, Now, TopicPartition};
use guichet_queue::{Batch, Delivery, FetchLimits, Holder, Lookup, Offsets, Pace, Urgency};
use guichet_records::RecordIndex;
use guichet_replication::Moment;
use tokio::sync::oneshot;

use super::loading::cached;
use super::queue::Announced;
use super::table::set_membership;
use super::{QueueId, QueueMut, Queues, look_up};
use crate::Task;

/// What a fetch asks for, of all its partitions together.
#[derive(Clone, Copy, Debug)]
pub struct Wants {
    pub max_records: u64,
    /// Otherwise a fetch may go past `max_records` to the end of a batch.
    pub exact: bool,
    pub min_bytes: usize,
    pub max_bytes: usize,
    /// The client asks one broker at a time, so while it waits here it gets nothing elsewhere.
    pub visits_in_turn: bool,
}

/// A fetch as it comes to one queue.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub wants: Wants,
    pub arrived: Moment,
    pub pace: Pace,
    /// What it has from other queues.
    pub records: u64,
    pub bytes: usize,
    pub urgency: Option<Urgency>,
    /// The group's sessions that include the partition.
    pub readers: u64,
    /// Whether the topic's workers have been seen waiting side by side.
    pub is_contended: bool,
    /// The group's partitions on this broker that have records.
    pub ready_partitions: usize,
    /// How many records its group's limits let it have, if it knows of any.
    pub permitted: Option<u64>,
    /// Its worker has no session. Nothing is known of its pace, and the commit of its locks proves the leadership.
    pub is_durable: bool,
}

pub enum Acquisition {
    Granted(Grant),
    Nothing,
    /// It has records, which are being read from the disk.
    Loading,
    /// Its next record goes only into a reply that has no other: a last try, or a large batch.
    NeedsEmptyReply,
    /// The fetch has all that its worker should take.
    Enough,
}

#[derive(Debug)]
pub struct Grant {
    pub partition: TopicPartition,
    pub log: LogId,
    pub delivery: Delivery,
    pub lock_ms: u64,
    /// The worker should take no more, from this queue or another like it.
    pub is_last: bool,
    /// A leader that was deposed, and does not know it yet, might hand out what its successor has
    /// had accepted. So records go out only once it is known to have led after the fetch arrived.
    pub confirmed: Option<oneshot::Receiver<()>>,
    /// For each batch of the delivery.
    record_index: Vec<Option<Arc<RecordIndex>>>,
}

impl Queues<'_> {
    pub fn acquire(
        &mut self,
        id: &QueueId,
        holder: &Holder,
        demand: &Demand,
        now: Now,
    ) -> Acquisition {
        let Demand { wants, records, bytes, .. } = *demand;
        if !self.catch_up(id, now) {
            return Acquisition::Nothing;
        }
        let Some(QueueMut { queue, ledger, .. }) = look_up(self.table, self.partitions, id) else {
            return Acquisition::Nothing;
        };
        let (partition, lock_ms) = (queue.partition, queue.dispatcher.policy().lock_ms);
        let mut most = if wants.exact { wants.max_records } else { u64::MAX };
        if queue.paced && !demand.is_durable {
            most = most.min(demand.pace.allowance(lock_ms, queue.commit_ms));
        }
        most = most.min(queue.limit.most_records(demand));
        let enough = most.min(wants.max_records);
        if records >= enough {
            return Acquisition::Enough;
        }
        // The busy workers count too, as they will be back. So shares shrink towards the end of a
        // backlog, and all finish together.
        let is_shared = (queue.paced || demand.is_contended) && !demand.is_durable;
        let sharers = if is_shared { demand.readers.max(1) } else { 1 };
        let limits = FetchLimits {
            records: wants.max_records - records,
            most_records: queue.dispatcher.deliverable().div_ceil(sharers).min(most - records),
            bytes: wants.max_bytes.saturating_sub(bytes),
            first: records == 0,
            urgency: demand.urgency,
            mixed_records: match demand.is_durable {
                true => wants.max_records - records,
                false => demand.pace.mixed_allowance(queue.commit_ms).saturating_sub(records),
            },
        };
        // Under key order a delivery has a few records each of many batches.
        let is_ordered = queue.dispatcher.policy().key_order;
        let wanted = limits.records.min(limits.most_records);
        let log = |offset| match is_ordered && self.cache.awaits_copy(id.log, offset, wanted) {
            true => Lookup::Missing,
            false => cached(self.cache, id.log, offset),
        };
        let delivery = queue.dispatcher.acquire(ledger, holder, limits, log, now);
        queue.limit.note_acquired(demand, delivery.records);
        // Unless something changed, the queue would announce itself to this fetch for ever.
        let is_paging = queue.dispatcher.deliverable() == 0;
        if delivery.records > 0 || delivery.passed_runs > 0 || is_paging {
            self.table.mark(id);
        }
        self.load(id, &delivery, wanted, demand.ready_partitions);
        if delivery.records == 0 {
            if delivery.is_kept_apart {
                return Acquisition::Enough;
            }
            if records > 0 && delivery.missing.is_none() && !is_paging {
                return Acquisition::NeedsEmptyReply;
            }
            self.announce_next_change(id);
            let is_loading = is_paging || delivery.missing.is_some();
            return if is_loading { Acquisition::Loading } else { Acquisition::Nothing };
        }
        let record_index = (delivery.batches.iter())
            .map(|it| self.cache.record_index(id.log, it.offsets.start, &it.bytes))
            .collect();
        let is_last = delivery.alone
            || records + delivery.records >= enough
            || bytes + delivery.bytes >= wants.max_bytes;
        self.cache.note_used(id.log);
        self.decompress_if_wasteful(id.log, &delivery);
        let confirmed =
            (!demand.is_durable).then(|| self.logs.when_confirmed_since(id.log, demand.arrived));
        Acquisition::Granted(Grant {
            partition,
            log: id.log,
            delivery,
            lock_ms,
            is_last,
            confirmed,
            record_index,
        })
    }

    /// How many records could go out now.
    pub fn deliverable_now(&mut self, id: &QueueId, now: Now) -> u64 {
        if self.catch_up(id, now) { self.deliverable(id) } else { 0 }
    }

    /// About how many bytes could go out now, counting no further than `enough`.
    pub fn deliverable_bytes(&mut self, id: &QueueId, enough: usize, now: Now) -> usize {
        if !self.catch_up(id, now) {
            return 0;
        }
        let log = |offset| cached(self.cache, id.log, offset);
        let bytes = self.table.by_id[id].dispatcher.deliverable_bytes(enough, log);
        if bytes < enough {
            self.announce_next_change(id);
        }
        bytes
    }

    /// For records that will not reach the worker after all.
    pub fn give_back(&mut self, id: &QueueId, holder: &Holder, grant: &Grant, now: Now) {
        if let Some(QueueMut { queue, ledger, .. }) = self.change(id) {
            queue.dispatcher.give_back(ledger, holder, &grant.delivery.acquired, now);
        }
    }

    fn decompress_if_wasteful(&mut self, log: LogId, delivery: &Delivery) {
        for whole in delivery.batches.iter().filter(|it| !it.divisible) {
            let records = acquired_in(delivery, whole).map(|it| it.end.abs_diff(it.start)).sum();
            if let Some(batch) = self.cache.note_sent_whole(log, whole.offsets.start, records) {
                self.logs.start(Task::Decompress { log, batch });
            }
        }
    }

    /// Takes in what was appended while no fetch waited. Returns whether records can go out.
    fn catch_up(&mut self, id: &QueueId, now: Now) -> bool {
        let Some(QueueMut { queue, ledger, log }) = look_up(self.table, self.partitions, id) else {
            return false;
        };
        queue.dispatcher.advance(ledger, log, now);
        let is_undecided = queue.proposal.is_none() && queue.dispatcher.has_change();
        let is_known = self.logs.metadata.partition(queue.partition).is_some();
        let is_ready = self.deliverable(id) > 0;
        if is_undecided || !is_ready {
            self.table.mark(id);
        }
        // It may have records again before it is processed, and the fetch may be waiting by then.
        if !is_ready {
            self.announce_next_change(id);
        }
        is_ready && is_known
    }

    fn announce_next_change(&mut self, id: &QueueId) {
        if let Some(queue) =
            self.table.by_id.get_mut(id).filter(|it| matches!(it.announced, Announced::Ready(_)))
        {
            queue.announced = Announced::Outdated;
            set_membership(&mut self.table.waiting, id, true);
        }
    }
}

impl Grant {
    /// The batches of a delivery. Those that are not compressed are cut to what was acquired.
    pub fn records(&self) -> Bytes {
        let Self { delivery, record_index, .. } = self;
        let cut = |batch: &Batch, record_index| {
            let ranges: Vec<_> =
                acquired_in(delivery, batch).map(|it| it.start..=it.end - 1).collect();
            let whole = |it: &std::ops::RangeInclusive<_>| {
                it.contains(&batch.offsets.start) && it.contains(&(batch.offsets.end - 1))
            };
            if !batch.divisible || ranges.iter().any(whole) {
                return None;
            }
            let opened = guichet_records::Batch::new(batch.bytes.clone()).ok()?.open().ok()?;
            opened.cut(&ranges, record_index).ok()?.map(|it| it.into_bytes())
        };
        let mut parts: Vec<_> = (delivery.batches.iter().zip(record_index))
            .map(|(it, record_index)| {
                cut(it, record_index.as_deref()).unwrap_or_else(|| it.bytes.clone())
            })
            .collect();
        if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() }
    }
}

fn acquired_in(delivery: &Delivery, batch: &Batch) -> impl Iterator<Item = Offsets> {
    let Offsets { start, end } = batch.offsets;
    let first = delivery.acquired.partition_point(|it| it.offsets.end <= start);
    let within = delivery.acquired[first..].iter().take_while(move |it| it.offsets.start < end);
    within.map(move |it| it.offsets.start.max(start)..it.offsets.end.min(end))
}
