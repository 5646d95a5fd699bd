//! Offsets that were sent in a transaction, until its marker comes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use guichet_model::{CowMap, Enrolment, ErrorCode, Marker, ProducerEpoch, Refusal, TopicPartition};
use prost::Message;

use crate::ActiveCoordinator;
use crate::group::Group;
use crate::limits::MAX_CHANGE_BYTES;
use crate::offsets::Committed;
use crate::step::Step;
use crate::stored::Partition;

/// A late request that is taken for lack of memory is dropped once its coordinator is asked.
const MAX_ENDED: usize = 16_384;
/// The order of an offset that a later one has replaced.
const REPLACED: u64 = 0;

/// One producer's offsets in one group. From feature level 2 on.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Pending {
    #[prost(int64, tag = "1")]
    pub producer_id: i64,
    #[prost(int32, tag = "2")]
    epoch: i32,
    #[prost(string, tag = "3")]
    transactional_id: String,
    #[prost(uint64, tag = "4")]
    number: u64,
    #[prost(int64, tag = "5")]
    pub since_ms: i64,
    /// Ascending. In a change, there are none if the transaction has ended.
    #[prost(message, repeated, tag = "6")]
    pub offsets: Vec<PendingOffset>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct PendingOffset {
    #[prost(message, required, tag = "1")]
    partition: Partition,
    #[prost(message, required, tag = "2")]
    committed: Committed,
    /// The offset that was sent last wins, whichever transaction commits last.
    #[prost(uint64, tag = "3")]
    order: u64,
}

/// By producer id.
pub(crate) type PendingOffsets = CowMap<i64, Arc<Pending>>;

impl Pending {
    pub fn enrolment(&self) -> Enrolment {
        let producer = ProducerEpoch { id: self.producer_id, epoch: self.epoch as i16 };
        Enrolment { transactional_id: self.transactional_id.clone(), producer, number: self.number }
    }

    pub fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.offsets.iter().map(|it| it.partition.into())
    }

    /// Returns what it replaces.
    pub fn store_in(self, all: &mut PendingOffsets) -> Option<Arc<Self>> {
        match self.offsets.is_empty() {
            true => all.remove(&self.producer_id),
            false => all.insert(self.producer_id, Arc::new(self)),
        }
    }
}

/// The last transaction of each group and producer whose marker this leader has had.
#[derive(Default)]
pub(crate) struct EndedTransactions(BTreeMap<(i64, String), u64>);

impl EndedTransactions {
    /// The marker may have overtaken the request, between its enrolment and now.
    pub fn check(&self, group_id: &str, enrolment: &Enrolment) -> Result<(), Refusal> {
        let ended = self.0.get(&(enrolment.producer.id, group_id.to_owned()));
        if ended.is_some_and(|it| *it >= enrolment.number) { Err(late()) } else { Ok(()) }
    }

    fn note(&mut self, group_id: &str, marker: Marker) {
        if self.0.len() >= MAX_ENDED {
            self.0.pop_first();
        }
        let ended = self.0.entry((marker.producer.id, group_id.to_owned())).or_default();
        *ended = marker.number.max(*ended);
    }
}

fn late() -> Refusal {
    ErrorCode::TransactionAbortable.because("The transaction has ended.")
}

impl ActiveCoordinator<'_> {
    /// Commits or drops the offsets of a transaction. A repeat does nothing.
    pub fn end_pending_offsets(&mut self, group_id: &str, marker: Marker) {
        self.leader.ended.note(group_id, marker);
        self.step(group_id, |group, step| group.end_pending(marker, step));
    }
}

impl Group {
    pub(crate) fn add_pending(
        &mut self,
        enrolment: &Enrolment,
        offsets: Vec<(TopicPartition, Committed)>,
        step: &mut Step,
    ) -> Result<(), Refusal> {
        let Enrolment { producer, number, .. } = *enrolment;
        let earlier = self.pending.get(&producer.id).filter(|it| it.number >= number);
        if earlier.is_some_and(|it| it.number > number) {
            return Err(late());
        }
        let all = self.pending.values().flat_map(|it| &it.offsets);
        let order = all.map(|it| it.order).max().unwrap_or(REPLACED) + 1;
        let mut merged: BTreeMap<TopicPartition, _> = (earlier.iter().flat_map(|it| &it.offsets))
            .map(|it| (it.partition.into(), it.clone()))
            .collect();
        for (id, committed) in offsets {
            merged.insert(id, PendingOffset { partition: id.into(), committed, order });
        }
        let pending = Pending {
            producer_id: producer.id,
            epoch: producer.epoch.into(),
            transactional_id: enrolment.transactional_id.clone(),
            number,
            since_ms: earlier.map_or(step.now.unix_ms, |it| it.since_ms),
            offsets: merged.into_values().collect(),
        };
        let others = self.pending.values().filter(|it| it.producer_id != producer.id);
        if others.map(|it| it.encoded_len()).sum::<usize>() + pending.encoded_len()
            > MAX_CHANGE_BYTES
        {
            return Err(ErrorCode::InvalidCommitOffsetSize.because(format!(
                "A group's offsets in open transactions may take {MAX_CHANGE_BYTES} bytes."
            )));
        }
        self.save_pending(pending, step);
        Ok(())
    }

    pub(crate) fn has_pending(&self, partition: TopicPartition) -> bool {
        let has = |it: &Arc<Pending>| {
            it.offsets.binary_search_by_key(&partition, |it| it.partition.into()).is_ok()
        };
        self.pending.values().any(has)
    }

    /// These partitions have offsets that were sent after the pending ones of a lower order.
    pub(crate) fn replace_pending(
        &mut self,
        orders: impl IntoIterator<Item = (TopicPartition, u64)>,
        step: &mut Step,
    ) {
        if self.pending.is_empty() {
            return;
        }
        let orders = BTreeMap::from_iter(orders);
        let is_replaced = |it: &PendingOffset| {
            let later = orders.get(&it.partition.into());
            it.order != REPLACED && later.is_some_and(|later| *later > it.order)
        };
        let touched = self.pending.values().filter(|it| it.offsets.iter().any(is_replaced));
        for mut pending in Vec::from_iter(touched.map(|it| Pending::clone(it))) {
            let replaced = pending.offsets.iter_mut().filter(|it| is_replaced(it));
            replaced.for_each(|it| it.order = REPLACED);
            self.save_pending(pending, step);
        }
    }

    pub(crate) fn remove_pending(
        &mut self,
        partitions: &BTreeSet<TopicPartition>,
        step: &mut Step,
    ) {
        let touched =
            self.pending.values().filter(|it| it.partitions().any(|it| partitions.contains(&it)));
        for mut pending in Vec::from_iter(touched.map(|it| Pending::clone(it))) {
            pending.offsets.retain(|it| !partitions.contains(&it.partition.into()));
            self.save_pending(pending, step);
        }
    }

    fn end_pending(&mut self, marker: Marker, step: &mut Step) {
        let producer_id = marker.producer.id;
        let pending = self.pending.get(&producer_id).filter(|it| it.number <= marker.number);
        let Some(pending) = pending.cloned() else { return };
        self.save_pending(Pending { producer_id, ..Pending::default() }, step);
        if marker.commits && pending.number == marker.number {
            let latest = || pending.offsets.iter().filter(|it| it.order != REPLACED);
            self.replace_pending(latest().map(|it| (it.partition.into(), it.order)), step);
            for offset in latest() {
                self.store_offset(offset.partition.into(), offset.committed.clone(), step);
            }
        }
    }

    fn save_pending(&mut self, pending: Pending, step: &mut Step) {
        step.effects.pending.push(pending.clone());
        pending.store_in(&mut self.pending);
    }
}
