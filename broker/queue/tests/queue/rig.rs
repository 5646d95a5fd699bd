//! A leader and a follower of one partition, with commits under the test's control.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use guichet_model::{ErrorCode, FeatureLevel, Now, Offset, TopicId, TopicPartition};
use guichet_queue::*;

const GROUP: &str = "jobs";

#[derive(Clone, Copy, Debug, Default)]
pub struct Job {
    pub key: Option<u8>,
    pub due_ms: i64,
    pub expires_ms: i64,
    pub lane: Lane,
    pub unreadable: bool,
}

impl Job {
    fn key_hash(self) -> Option<KeyHash> {
        self.key.map(|key| KeyHash::of(&[key]))
    }
}

pub struct Rig {
    pub now: Now,
    pub log: LogView,
    pub dispatcher: Dispatcher,
    pub ledgers: Ledgers,
    pub follower: Ledgers,
    /// Starts by end.
    batches: BTreeMap<Offset, Offset>,
    /// Only those that are not plain.
    jobs: BTreeMap<Offset, Job>,
    /// The records that repeat an id, ascending.
    pub duplicates: Vec<Offsets>,
    pub transactions: TransactionOffsets,
    markers: BTreeSet<Offset>,
    proposed: VecDeque<Bytes>,
    index: u64,
    pub fetches: u64,
    pub page_file: BTreeMap<PageId, Bytes>,
    /// Why pages cannot be written.
    pub disk_trouble: Option<String>,
    pub surveyed_records: usize,
}

impl Rig {
    pub fn new(policy: Policy) -> Self {
        Self::starting_at(0, policy)
    }

    /// The group will never get the records below `start` by itself.
    pub fn starting_at(start: Offset, policy: Policy) -> Self {
        let now = Now { uptime_ms: 0, unix_ms: 1_000_000 };
        let mut ledgers = Ledgers::default();
        let change = Change::Open { generation: 1, start, holes: Holes::NONE };
        ledgers.apply(1, &Command { group: GROUP.into(), change });
        Self {
            now,
            log: LogView::default(),
            dispatcher: Dispatcher::new(ledgers.get(GROUP).unwrap(), policy, now),
            follower: ledgers.clone(),
            ledgers,
            batches: BTreeMap::new(),
            jobs: BTreeMap::new(),
            duplicates: Vec::new(),
            transactions: TransactionOffsets::default(),
            markers: BTreeSet::new(),
            proposed: VecDeque::new(),
            index: 1,
            fetches: 0,
            page_file: BTreeMap::new(),
            disk_trouble: None,
            surveyed_records: 0,
        }
    }

    pub fn ledger(&self) -> &Ledger {
        self.ledgers.get(GROUP).unwrap()
    }

    pub fn state_counts(&self) -> StateCounts {
        self.snapshot().state_counts()
    }

    pub fn snapshot(&self) -> QueueSnapshot {
        self.dispatcher.snapshot(self.ledger(), self.log, self.now)
    }

    pub fn produce_plain(&mut self, records: i64) {
        self.batches.insert(self.log.end + records, self.log.end);
        self.log.end += records;
        self.advance();
    }

    pub fn produce(&mut self, jobs: &[Job]) {
        self.jobs.extend((self.log.end..).zip(jobs.iter().copied()));
        if jobs
            .iter()
            .any(|job| job.due_ms + job.expires_ms > 0 || job.lane != Lane::PLAIN || job.unreadable)
        {
            self.log.marked.add(self.log.end..self.log.end + jobs.len() as i64, || 0);
        }
        self.produce_plain(jobs.len() as i64);
    }

    /// Returns their offsets.
    pub fn produce_uncommitted(&mut self, jobs: &[Job]) -> Offsets {
        let offsets = self.log.end..self.log.end + jobs.len() as i64;
        self.transactions.uncommitted.insert(offsets.clone());
        self.dispatcher.set_transactions(self.transactions.clone(), None);
        self.produce(jobs);
        offsets
    }

    pub fn end_transaction(&mut self, batches: &[Offsets], commits: bool) {
        for offsets in batches {
            self.transactions.uncommitted.remove(offsets.clone());
            if !commits {
                self.transactions.aborted.insert(offsets.clone());
            }
        }
        self.markers.insert(self.log.end);
        self.ledgers.pass_marker(self.log.end);
        self.follower.pass_marker(self.log.end);
        let first = batches.first().map(|it| it.start);
        self.dispatcher.set_transactions(self.transactions.clone(), first);
        self.produce_plain(1);
    }

    /// Removes the batch that ends at `end`.
    pub fn compact(&mut self, end: Offset) {
        self.batches.remove(&end);
    }

    pub fn wait(&mut self, ms: u64) {
        self.now = self.now.plus_ms(ms);
        self.advance();
    }

    pub fn advance(&mut self) {
        let ledger = self.ledgers.get(GROUP).unwrap();
        loop {
            self.dispatcher.advance(ledger, self.log, self.now);
            if let Some(paging) = self.dispatcher.take_paging(self.now) {
                if paging.needs_new_file {
                    self.page_file.clear();
                }
                let written = self.disk_trouble.clone().map_or(Ok(()), Err);
                self.page_file.extend(paging.writes.iter().filter(|_| written.is_ok()).cloned());
                let read = paging
                    .reads
                    .iter()
                    .map(|id| self.page_file.get(id).cloned().ok_or("lost".into()));
                let paged = Paged { written, read: read.collect() };
                self.dispatcher.paged(ledger, &paging, paged, self.now);
            } else if let Some((from, keyed)) = self.dispatcher.wanted_survey(ledger, self.log) {
                let end =
                    self.batches.range(from + 1..).next().map_or(self.log.end, |(&end, _)| end);
                let records = self.jobs.range(from..end).map(|(&offset, job)| {
                    let old = Job { expires_ms: 0, lane: Lane::PLAIN, ..*job };
                    let is_old = self.dispatcher.policy().level < FeatureLevel::V2;
                    let Job { due_ms, expires_ms, lane, unreadable, .. } =
                        if is_old { old } else { *job };
                    SurveyedRecord {
                        offset,
                        key: job.key_hash(),
                        due_ms,
                        expires_ms,
                        lane,
                        unreadable,
                    }
                });
                let survey = Survey { offsets: from..end, keyed, records: records.collect() };
                self.surveyed_records += width(&survey.offsets) as usize;
                self.dispatcher.surveyed(ledger, &survey, self.now);
            } else {
                break;
            }
        }
    }

    /// Advances and commits until the queue has nothing more to do at once.
    pub fn finish(&mut self) {
        self.advance();
        while self.dispatcher.has_change()
            || self.dispatcher.next_wake_ms(self.now) == Some(self.now.uptime_ms)
        {
            self.advance();
            self.commit();
        }
    }

    pub fn acquire(&mut self, worker: &str, limits: FetchLimits) -> Delivery {
        let lookup = |offset: Offset| match self.batches.range(offset + 1..).next() {
            _ if self.markers.contains(&offset) => Lookup::Marker,
            Some((&end, &start)) if start <= offset => {
                let bytes = Bytes::from_static(&[0; 1000]);
                let duplicates = Some(self.duplicates.as_slice().into());
                Lookup::Found(Batch {
                    offsets: start..end,
                    bytes,
                    divisible: false,
                    gaps: None,
                    duplicates,
                })
            }
            next => Lookup::Hole { end: next.map_or(self.log.end, |(_, &start)| start) },
        };
        let ledger = self.ledgers.get(GROUP).unwrap();
        self.fetches += 1;
        let holder = Holder { member: worker.into(), fetch: self.fetches };
        self.dispatcher.acquire(ledger, &holder, limits, lookup, self.now)
    }

    /// Returns ranges with their delivery counts.
    pub fn fetch(&mut self, worker: &str, records: u64) -> Vec<(Offsets, u16)> {
        let acquired = self.acquire(worker, exactly(records)).acquired;
        acquired.into_iter().map(|a| (a.offsets, a.deliveries)).collect()
    }

    pub fn acknowledge(
        &mut self,
        worker: &str,
        verdicts: &[(Offsets, Verdict)],
    ) -> Result<(), ErrorCode> {
        let batch = |(offsets, verdict): &(Offsets, Verdict)| AcknowledgementBatch {
            first: offsets.start,
            last: offsets.end - 1,
            types: vec![*verdict as i8],
        };
        let batches: Vec<_> = verdicts.iter().map(batch).collect();
        let parsed = Acknowledgements::parse(&batches, true).unwrap();
        let ledger = self.ledgers.get(GROUP).unwrap();
        let result = self.dispatcher.acknowledge(ledger, worker, &parsed, self.now);
        result.map(drop).map_err(|refusal| refusal.code)
    }

    pub fn settle(&mut self, worker: &str, offsets: Offsets, verdict: Verdict) {
        self.acknowledge(worker, &[(offsets, verdict)]).unwrap();
        self.commit();
    }

    pub fn give_back(&mut self, worker: &str, fetch: u64, acquired: &[Acquired]) {
        let holder = Holder { member: worker.into(), fetch };
        self.dispatcher.give_back(self.ledgers.get(GROUP).unwrap(), &holder, acquired, self.now);
    }

    /// For the records of the latest fetch.
    pub fn lock_durably(&mut self, worker: &str, acquired: &[Acquired], ms: u64) -> Vec<Receipt> {
        let holder = Holder { member: worker.into(), fetch: self.fetches };
        let ledger = self.ledgers.get(GROUP).unwrap();
        self.dispatcher.lock_durably(ledger, &holder, acquired, ms, self.now)
    }

    pub fn accept_receipt(&mut self, receipt: &Receipt) -> Result<(), ReceiptFault> {
        self.dispatcher.accept_receipt(self.ledgers.get(GROUP).unwrap(), self.log, receipt)
    }

    pub fn change_receipt(&mut self, receipt: &Receipt, ms: u64) -> Result<(), ReceiptFault> {
        let ledger = self.ledgers.get(GROUP).unwrap();
        self.dispatcher.change_receipt(ledger, self.log, receipt, ms, self.now)
    }

    pub fn departure(&self, worker: &str) -> Departure {
        Departure { member: worker.into(), last_fetch: self.fetches, is_clean: false }
    }

    pub fn release_left(&mut self, departure: &Departure) {
        let mut next = Some(0);
        while let Some(from) = next {
            next = self.dispatcher.release_left(departure, from, self.now);
        }
    }

    pub fn close(&mut self, worker: &str) {
        self.release_left(&Departure { is_clean: true, ..self.departure(worker) });
    }

    pub fn crash(&mut self, worker: &str) {
        self.release_left(&self.departure(worker));
    }

    pub fn skip(&mut self, offsets: Offsets) -> u64 {
        let slice = self.skip_slice(&[offsets], 0);
        assert_eq!(slice.next, None);
        slice.records
    }

    pub fn skip_slice(&mut self, ranges: &[Offsets], from: Offset) -> SkippedSlice {
        self.dispatcher.skip(self.ledgers.get(GROUP).unwrap(), ranges, from)
    }

    pub fn expedite(&mut self, offsets: Offsets, lane: Lane) -> u64 {
        self.dispatcher.expedite(self.ledgers.get(GROUP).unwrap(), offsets, lane)
    }

    pub fn cancel(&mut self, offsets: Offsets) -> u64 {
        self.dispatcher.cancel(self.ledgers.get(GROUP).unwrap(), offsets)
    }

    pub fn write_dead_letters(&mut self) {
        let ledger = self.ledgers.get(GROUP).unwrap();
        self.dispatcher.finish_archiving(ledger, 0..Offset::MAX, Outcome::DeadLettered);
    }

    pub fn propose_redrive(&mut self, position: Offset, offset: Offset) {
        self.propose_counted_redrive(position, offset, None);
    }

    pub fn propose_counted_redrive(
        &mut self,
        position: Offset,
        offset: Offset,
        redrives: Option<u16>,
    ) {
        let job = self.jobs.get(&offset).copied().unwrap_or_default();
        let (key, lane) = (job.key_hash(), job.lane);
        let record = Redriven { batch: Bytes::from_static(b"again"), key, lane, redriven_ms: 1 };
        self.propose(Change::Redrive {
            source: TopicPartition { topic: TopicId::default(), partition: 0 },
            covers: position..position + 1,
            letters: vec![Letter { position, offset, redrives, record }],
        });
    }

    pub fn propose(&mut self, change: Change) {
        self.proposed.push_back(Command { group: GROUP.into(), change }.encode());
    }

    pub fn propose_decisions(&mut self) {
        if let Some(change) = self.dispatcher.take_change(self.ledgers.get(GROUP).unwrap()) {
            self.propose(change);
        }
    }

    /// Applies the oldest proposal, if there is one.
    pub fn apply_one(&mut self) -> bool {
        let Some(bytes) = self.proposed.pop_front() else { return false };
        let command = Command::decode(&bytes).unwrap();
        self.index += 1;
        self.follower.apply(self.index, &command);
        let applied = self.ledgers.apply(self.index, &command);
        let ledger = self.ledgers.get(GROUP).unwrap();
        if applied == Applied::Replaced {
            self.renew_dispatcher();
        } else {
            self.dispatcher.applied(ledger, &command.change, &applied, self.now);
        }
        self.advance();
        true
    }

    pub fn commit(&mut self) {
        self.propose_decisions();
        while self.apply_one() {
            self.propose_decisions();
        }
    }

    /// The follower restarts from a checkpoint and takes over. What was not committed is lost.
    pub fn fail_over(&mut self) {
        self.proposed.clear();
        self.ledgers = Ledgers::decode(&self.follower.encode(FeatureLevel::LATEST)).unwrap();
        self.renew_dispatcher();
        self.advance();
    }

    fn renew_dispatcher(&mut self) {
        self.dispatcher = Dispatcher::new(self.ledger(), *self.dispatcher.policy(), self.now);
        self.dispatcher.set_transactions(self.transactions.clone(), None);
    }
}

pub fn lane(priority: u8, tenant: Option<u32>) -> Lane {
    Lane { priority, tenant: tenant.map(|it| TenantHash::of(&it.to_le_bytes())) }
}

pub fn exactly(records: u64) -> FetchLimits {
    FetchLimits {
        records,
        most_records: records,
        bytes: usize::MAX,
        first: true,
        urgency: None,
        mixed_records: u64::MAX,
    }
}
