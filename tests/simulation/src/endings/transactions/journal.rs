//! What producers were told of each transaction, and what others saw of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use guichet_model::Offset;
use parking_lot::{Mutex, MutexGuard};

use crate::clients::Partition;

/// Both count from 0, in the order in which they began. A record's value is its number.
pub type TransactionId = usize;
pub type RecordId = usize;

/// Never hold it across an `await`.
pub fn journal() -> MutexGuard<'static, Journal> {
    static JOURNAL: LazyLock<Mutex<Journal>> = LazyLock::new(Mutex::default);
    JOURNAL.lock()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// Nobody has asked for its commit, and perhaps nobody will.
    Uncommitted,
    /// Its commit was asked for.
    Unknown,
    Committed,
    /// The only request for its commit was refused.
    Refused,
}

#[derive(Clone, Copy, Debug)]
pub struct Instance {
    pub transactional_id: &'static str,
    pub number: usize,
}

#[derive(Debug)]
struct Transaction {
    by: Instance,
    outcome: Outcome,
    has_offset: bool,
    /// Some part of it was given to somebody who may have only what is committed.
    was_seen: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Job {
    pub key: usize,
    pub dedup_id: Option<usize>,
    pub priority: Option<u64>,
    pub delay_ms: Option<u64>,
}

#[derive(Debug)]
struct Record {
    transaction: TransactionId,
    partition: Partition,
    job: Job,
    offset: Option<Offset>,
    /// The groups that were given it.
    ran_in: BTreeSet<&'static str>,
}

/// A stable offset that an instance fetched while it had no transaction open.
#[derive(Debug)]
struct FetchedOffset {
    by: Instance,
    /// The first that had not begun when it asked.
    before: TransactionId,
    offset: Option<TransactionId>,
}

#[derive(Default)]
pub struct Journal {
    transactions: Vec<Transaction>,
    records: Vec<Record>,
    offsets: Vec<FetchedOffset>,
    /// How many of each transactional id have been given their epoch.
    instances: BTreeMap<&'static str, usize>,
}

impl Journal {
    pub fn add_instance(&mut self, transactional_id: &'static str) -> Instance {
        let count = self.instances.entry(transactional_id).or_default();
        *count += 1;
        Instance { transactional_id, number: *count }
    }

    pub fn is_fenced(&self, instance: Instance) -> bool {
        self.instances[instance.transactional_id] > instance.number
    }

    pub fn transaction_count(&self) -> usize {
        self.transactions.len()
    }

    pub fn begin(&mut self, by: Instance) -> TransactionId {
        let outcome = Outcome::Uncommitted;
        self.transactions.push(Transaction { by, outcome, has_offset: false, was_seen: false });
        self.transactions.len() - 1
    }

    pub fn add_record(&mut self, to: TransactionId, partition: Partition, job: Job) -> RecordId {
        let (offset, ran_in) = Default::default();
        self.records.push(Record { transaction: to, partition, job, offset, ran_in });
        self.records.len() - 1
    }

    pub fn add_offset(&mut self, to: TransactionId) {
        self.transactions[to].has_offset = true;
    }

    pub fn note_offset_of(&mut self, id: RecordId, offset: Offset) {
        let known = *self.records[id].offset.get_or_insert(offset);
        assert_eq!(known, offset, "stored twice: record {id}, {:?}", self.records[id]);
    }

    pub fn note_outcome(&mut self, id: TransactionId, outcome: Outcome) {
        tracing::info!("transaction {id} is {outcome:?}");
        let transaction = &mut self.transactions[id];
        transaction.outcome = outcome;
        assert!(
            outcome != Outcome::Refused || !transaction.was_seen,
            "aborted read: of transaction {id}, {transaction:?}"
        );
    }

    pub fn note_read(&mut self, id: RecordId, offset: Offset) {
        self.note_seen(self.records[id].transaction, "aborted read");
        self.note_offset_of(id, offset);
    }

    /// Returns its key.
    pub fn note_run(&mut self, id: RecordId, offset: Offset, group: &'static str) -> usize {
        self.note_seen(self.records[id].transaction, "aborted job ran");
        self.note_offset_of(id, offset);
        self.records[id].ran_in.insert(group);
        self.records[id].job.key
    }

    pub fn note_fetched(&mut self, by: Instance, before: TransactionId, offset: Option<Offset>) {
        let offset = offset.map(|it| it as TransactionId);
        offset.into_iter().for_each(|id| self.note_seen(id, "aborted offset"));
        self.offsets.push(FetchedOffset { by, before, offset });
    }

    fn note_seen(&mut self, id: TransactionId, otherwise: &str) {
        let transaction = &mut self.transactions[id];
        let may_be_seen = matches!(transaction.outcome, Outcome::Unknown | Outcome::Committed);
        assert!(may_be_seen, "{otherwise}: of transaction {id}, {transaction:?}");
        transaction.was_seen = true;
    }

    fn has_committed(&self, id: TransactionId) -> bool {
        self.transactions[id].outcome == Outcome::Committed || self.transactions[id].was_seen
    }

    fn committed_records(&self, of: &[Partition]) -> impl Iterator<Item = (RecordId, &Record)> {
        let records = self.records.iter().enumerate();
        records.filter(|(_, it)| of.contains(&it.partition) && self.has_committed(it.transaction))
    }

    /// `read` is what a reader got from the start of `partitions`, once all was stable.
    pub fn check_all_or_nothing(
        &self,
        read: &BTreeSet<RecordId>,
        partitions: &[Partition],
        compacted: Option<Partition>,
    ) {
        let place = |it: &Record| (it.partition, it.job.key);
        let is_replaced = |record: &Record| {
            let mut kept = read.iter().map(|id| &self.records[*id]);
            Some(record.partition) == compacted
                && kept.any(|it| place(it) == place(record) && it.offset > record.offset)
        };
        for (id, record) in self.committed_records(partitions) {
            let transaction = &self.transactions[record.transaction];
            let symptom = if transaction.was_seen { "torn transaction" } else { "lost write" };
            assert!(
                read.contains(&id) || is_replaced(record),
                "{symptom}: no reader gets record {id}, {record:?}, of {transaction:?}"
            );
        }
        for fetched in &self.offsets {
            let precedes = |by: Instance| {
                by.transactional_id == fetched.by.transactional_id && by.number <= fetched.by.number
            };
            let last = (0..fetched.before).rfind(|id| {
                let transaction = &self.transactions[*id];
                transaction.has_offset && precedes(transaction.by) && self.has_committed(*id)
            });
            assert!(
                fetched.offset >= last,
                "torn transaction: {last:?} committed without its offset, {fetched:?}"
            );
        }
    }

    /// A committed job of these partitions that the group has yet to run, by itself or as a copy.
    pub fn missing_run(&self, group: &str, partitions: &[Partition]) -> Option<String> {
        let mut ran = BTreeMap::new();
        for (id, record) in self.records.iter().enumerate() {
            if let Some(dedup_id) = record.job.dedup_id.filter(|_| record.ran_in.contains(group))
                && let Some(first) = ran.insert((record.partition, dedup_id), id)
            {
                panic!("duplicate: {group} ran record {first}, and also {record:?}");
            }
        }
        let (id, record) = self.committed_records(partitions).find(|(_, it)| {
            let copy_ran = it.job.dedup_id.is_some_and(|id| ran.contains_key(&(it.partition, id)));
            !it.ran_in.contains(group) && !copy_ran
        })?;
        Some(format!("{group} does not get record {id}, {record:?}"))
    }
}
