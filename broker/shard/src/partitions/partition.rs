//! A partition's replicated state: its offsets, leader epochs, producers and transactions.

use std::mem;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use guichet_cluster::settings::IsolationLevel;
use guichet_model::{Enrolment, FeatureLevel, Now, Offset, ProducerEpoch, TopicPartition};
use guichet_queue::{Ledgers, Offsets, TransactionOffsets};
use guichet_records::Header;
use guichet_replication::Deferred;
use prost::Message as _;
use tokio::sync::Notify;

use super::appender::Appender;
use super::dedup::{DedupMisses, IdBudget, IdUsage, RecentIds, ids_in};
use super::producers::{Producers, Sequenced};
use super::transactions::Transactions;
use crate::Effect;
use crate::letters::LetterIndex;
use crate::proto::{DedupVerdict, EpochStart, PartitionState, TransactionNote};

const STATE_VERSION: u32 = 1;

/// Set in an entry's flags if one of its records has a header that a queue must read.
pub const HAS_OWN_HEADERS: u8 = 1;

/// A partition as its leader sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub start_offset: Offset,
    /// The high watermark: the offset after the last committed record.
    pub end_offset: Offset,
    /// No transaction is open below this.
    pub stable_offset: Offset,
    pub leader_epoch: i32,
}

impl Bounds {
    /// Where the records end that a reader may be given.
    pub fn readable_end(self, isolation: IsolationLevel) -> Offset {
        match isolation {
            IsolationLevel::ReadCommitted => self.stable_offset,
            IsolationLevel::ReadUncommitted => self.end_offset,
        }
    }
}

pub struct Partition {
    pub id: TopicPartition,
    pub start_offset: Offset,
    pub end_offset: Offset,
    /// Retention has come this far, and spares only the records that some ledger has not settled.
    pub sparse_below: Offset,
    /// The index of the last entry applied. Reads must not go past it.
    pub applied: u64,
    pub ledgers: Ledgers,
    pub letters: LetterIndex,
    /// While this replica waits for a snapshot or for room: the leader's `sparse_below` and encoded ledgers.
    pub coming: Option<(Offset, Bytes)>,
    /// Where the records of each term that has any begin.
    epochs: Vec<EpochStart>,
    pub(super) producers: Arc<Producers>,
    pub(super) recent_ids: RecentIds,
    pub(super) transactions: Transactions,
    /// What the ids of open transactions take of the broker's budget.
    uncommitted_ids: IdUsage,
    /// Set while this broker leads.
    pub(super) appender: Option<Appender>,
    /// Long polls, woken once by new records or a resignation.
    watchers: Vec<Weak<Notify>>,
}

/// What a checkpoint has of a partition.
pub(crate) struct RestoredPartition {
    start_offset: Offset,
    end_offset: Offset,
    sparse_below: Offset,
    epochs: Vec<EpochStart>,
    producers: Arc<Producers>,
    recent_ids: RecentIds,
    transactions: Transactions,
    ledgers: Ledgers,
    letters: LetterIndex,
}

impl RestoredPartition {
    pub fn decode(state: Bytes) -> Result<Self, String> {
        let PartitionState {
            version,
            start_offset,
            end_offset,
            epochs,
            producers,
            queues,
            sparse_below,
            dedup,
            transactions,
            letters,
        } = PartitionState::decode(state).map_err(|error| error.to_string())?;
        if version > STATE_VERSION {
            return Err(format!("format {version} is newer than this release"));
        }
        let held = 0..=end_offset;
        if let Some(offset) = [start_offset, sparse_below].iter().find(|it| !held.contains(it)) {
            return Err(format!("offset {offset} is outside a log that ends at {end_offset}"));
        }
        let producers = Arc::new(Producers::restore(producers));
        let recent_ids = RecentIds::restore(dedup.unwrap_or_default());
        let ledgers = Ledgers::decode(&queues).map_err(|error| error.to_string())?;
        let transactions = transactions.map(Transactions::restore).transpose();
        let transactions = transactions.map_err(|error| error.to_string())?.unwrap_or_default();
        let letters = letters.map(LetterIndex::restore).transpose();
        Ok(Self {
            letters: letters.map_err(|error| error.to_string())?.unwrap_or_default(),
            start_offset,
            end_offset,
            sparse_below,
            epochs,
            producers,
            recent_ids,
            transactions,
            ledgers,
        })
    }
}

impl Partition {
    pub(super) fn new(id: TopicPartition, id_budget: IdBudget) -> Self {
        Self {
            id,
            start_offset: 0,
            end_offset: 0,
            sparse_below: 0,
            applied: 0,
            ledgers: Ledgers::default(),
            letters: LetterIndex::default(),
            coming: None,
            epochs: Vec::new(),
            producers: Arc::default(),
            uncommitted_ids: IdUsage::new(id_budget.clone()),
            recent_ids: RecentIds::new(id_budget),
            transactions: Transactions::default(),
            appender: None,
            watchers: Vec::new(),
        }
    }

    /// Returns what it replaces.
    pub(super) fn restore(
        &mut self,
        index: u64,
        mut state: RestoredPartition,
    ) -> RestoredPartition {
        (self.applied, self.coming) = (index, None);
        mem::swap(&mut self.start_offset, &mut state.start_offset);
        mem::swap(&mut self.end_offset, &mut state.end_offset);
        mem::swap(&mut self.sparse_below, &mut state.sparse_below);
        mem::swap(&mut self.epochs, &mut state.epochs);
        mem::swap(&mut self.producers, &mut state.producers);
        self.recent_ids.replace_with(&mut state.recent_ids);
        mem::swap(&mut self.transactions, &mut state.transactions);
        self.uncommitted_ids.set(self.transactions.id_count());
        mem::swap(&mut self.ledgers, &mut state.ledgers);
        mem::swap(&mut self.letters, &mut state.letters);
        state
    }

    pub(super) fn snapshot(&self, level: FeatureLevel) -> Deferred<Bytes> {
        let Self { start_offset, end_offset, sparse_below, .. } = *self;
        let (epochs, producers, ledgers) =
            (self.epochs.clone(), Arc::clone(&self.producers), self.ledgers.clone());
        let (dedup, transactions) = (self.recent_ids.snapshot(), self.transactions.clone());
        let letters = self.letters.clone();
        Box::new(move || {
            let (producers, queues) = (producers.stored(), ledgers.encode(level));
            PartitionState {
                version: STATE_VERSION,
                start_offset,
                end_offset,
                epochs,
                dedup: dedup(),
                transactions: transactions.stored(),
                letters: letters.stored(),
                producers,
                queues,
                sparse_below,
            }
            .encode_to_vec()
            .into()
        })
    }

    /// Returns the first offset of the transaction that the batch ends, if it ends one.
    pub(super) fn apply_records(
        &mut self,
        term: u64,
        header: Header<'_>,
        appended_ms: i64,
        mut verdict: Option<DedupVerdict>,
        note: &TransactionNote,
    ) -> Option<Offset> {
        let base_offset = header.base_offset();
        assert_eq!(base_offset, self.end_offset, "offsets in {:?} must be gapless", self.id);
        self.end_offset = header.next_offset();
        if self.epochs.last().is_none_or(|newest| newest.term != term) {
            self.epochs.push(EpochStart { term, offset: base_offset });
        }
        let mut ended = None;
        if header.is_control() {
            ended = self.apply_marker(header, appended_ms, note);
        } else if let Some(batch) = Sequenced::of(header) {
            let state = Arc::make_mut(&mut self.producers).note(batch, base_offset, appended_ms);
            state.note_opened(note);
            if let Some(open) = state.open() {
                let ids = verdict.as_mut().map(|it| mem::take(&mut it.new_ids)).unwrap_or_default();
                let offsets = note.id_positions.iter().map(|it| base_offset + Offset::from(*it));
                let (first, batch) = (open.first_offset, base_offset..self.end_offset);
                let (ids, allowed) = (ids_in(&ids).zip(offsets), self.uncommitted_ids.allowance());
                let unchecked = self.transactions.add(first, batch, ids, allowed);
                self.uncommitted_ids.set(self.transactions.id_count());
                verdict.iter_mut().for_each(|it| it.unchecked += unchecked);
            }
        }
        self.recent_ids.apply(verdict.as_ref(), appended_ms);
        if let Some(appender) = &mut self.appender {
            appender.note_applied(header.producer_id(), base_offset);
            verdict.iter().for_each(|verdict| appender.ids.note_applied(verdict, appended_ms));
        }
        ended
    }

    fn apply_marker(
        &mut self,
        header: Header<'_>,
        appended_ms: i64,
        note: &TransactionNote,
    ) -> Option<Offset> {
        let (producer, offset) = (header.producer(), header.base_offset());
        self.ledgers.pass_marker(offset);
        let state = Arc::make_mut(&mut self.producers).writing(producer.id, appended_ms);
        let first = state.note_marker(producer, note, offset, appended_ms)?.first_offset;
        self.transactions.end(first, note.commits, &note.repeated_offsets);
        self.uncommitted_ids.set(self.transactions.id_count());
        Some(first)
    }

    pub fn stable_offset(&self) -> Offset {
        self.transactions.first_open().unwrap_or(self.end_offset).max(self.start_offset)
    }

    pub fn transaction_offsets(&self) -> &TransactionOffsets {
        &self.transactions.offsets
    }

    /// As far as they are applied. They can be read outside the lock.
    pub fn producers(&self) -> Arc<Producers> {
        Arc::clone(&self.producers)
    }

    /// Also by a batch that is only proposed. `None` unless this broker leads.
    pub fn knows(&self, producer: i64) -> Option<bool> {
        Some(self.appender.as_ref()?.state(&self.producers, producer).is_some())
    }

    /// What a producer that has a transaction open here needs for its further batches.
    pub fn enrolment(&self, transactional_id: &str, producer: ProducerEpoch) -> Option<Enrolment> {
        let state = self.appender.as_ref()?.state(&self.producers, producer.id)?;
        let open = state.summary().open?.enrolment;
        (open.producer == producer && open.transactional_id == transactional_id).then_some(open)
    }

    pub fn dedup_misses(&self) -> DedupMisses {
        self.recent_ids.misses
    }

    pub(super) fn apply_start_at(&mut self, offset: Offset) {
        self.start_offset = offset.clamp(self.start_offset, self.end_offset);
        self.transactions.forget_below(self.start_offset);
        self.letters.forget_below(self.start_offset);
        let begun = self.epochs.partition_point(|epoch| epoch.offset <= self.start_offset);
        self.epochs.drain(..begun.saturating_sub(1));
    }

    pub(super) fn apply_sparse_below(&mut self, offset: Offset) {
        self.sparse_below = offset.clamp(self.sparse_below, self.end_offset);
        self.letters.forget_below(self.sparse_below);
    }

    /// The offsets at which only unsettled records are sure to be left.
    pub fn sparse(&self) -> Offsets {
        self.start_offset..self.sparse_below
    }

    pub(super) fn lead(&mut self, term: u64, now: Now) {
        self.appender = Some(Appender::new(term, self.end_offset, now));
    }

    /// `None` unless this broker leads.
    pub fn bounds(&self) -> Option<Bounds> {
        self.appender.as_ref().map(|appender| Bounds {
            start_offset: self.start_offset,
            end_offset: self.end_offset,
            stable_offset: self.stable_offset(),
            leader_epoch: leader_epoch(appender.term),
        })
    }

    /// The leader epoch in which a stored record was written, or the current one for the end.
    pub fn epoch_at(&self, offset: Offset) -> Option<i32> {
        if offset >= self.end_offset {
            return self.bounds().map(|bounds| bounds.leader_epoch);
        }
        let begun = self.epochs.partition_point(|epoch| epoch.offset <= offset);
        self.epochs[..begun].last().map(|epoch| leader_epoch(epoch.term))
    }

    /// The newest epoch that is no later than `epoch`, and the offset at which it ended.
    pub fn end_of_epoch(&self, epoch: i32) -> Option<(i32, Offset)> {
        let current = self.bounds()?.leader_epoch;
        if !(0..current).contains(&epoch) {
            return (epoch == current).then_some((current, self.end_offset));
        }
        let begun = self.epochs.partition_point(|start| leader_epoch(start.term) <= epoch);
        let found = self.epochs[..begun].last().map_or(epoch, |start| leader_epoch(start.term));
        let end = self.epochs.get(begun).map_or(self.end_offset, |next| next.offset);
        Some((found, end.max(self.start_offset)))
    }

    pub fn watch(&mut self, watcher: &Arc<Notify>) {
        if self.watchers.len() == self.watchers.capacity() {
            self.watchers.retain(|watcher| watcher.strong_count() > 0);
        }
        self.watchers.push(Arc::downgrade(watcher));
    }

    pub(super) fn wake_watchers(&mut self, effects: &mut Vec<Effect>) {
        effects.extend(self.watchers.drain(..).filter_map(|it| it.upgrade()).map(Effect::Notify));
    }
}

pub fn leader_epoch(term: u64) -> i32 {
    i32::try_from(term).unwrap_or(i32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_whose_offsets_lie_outside_its_log_is_refused() {
        let refusal = |start_offset, sparse_below, end_offset| {
            let state =
                PartitionState { start_offset, sparse_below, end_offset, ..Default::default() };
            RestoredPartition::decode(state.encode_to_vec().into()).err()
        };
        assert_eq!([refusal(0, 0, 0), refusal(5, 0, 5), refusal(2, 5, 5)], [None, None, None]);
        assert_eq!(refusal(1, 0, 0).unwrap(), "offset 1 is outside a log that ends at 0");
        assert_eq!(refusal(0, 6, 5).unwrap(), "offset 6 is outside a log that ends at 5");
        assert_eq!(refusal(-1, 0, 5).unwrap(), "offset -1 is outside a log that ends at 5");
    }
}
