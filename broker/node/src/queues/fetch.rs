//! One fetch's way between its share session and the shards: it scans its ready partitions, takes
//! what each gives it, and waits in line if none does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use guichet_model::{LogId, Refusal, TopicPartition};
use guichet_queue::{Holder, Worker};
use guichet_replication::Moment;
use guichet_shard::fetches::{Candidate, Fetch, Fetches, Outcome, Place, Scan, Wait, Wake};
use guichet_shard::not_leader;
use guichet_shard::queues::{Acquisition, Demand, Grant, QueueId, Wants};
use tokio::sync::oneshot;
use tokio::task::consume_budget;
use tokio::time::{Instant, timeout_at};

use super::permit::FetchPermit;
use super::{PartitionReply, Queues, elsewhere};

/// A fetch with a failed partition waits no longer, so that its client soon finds the new leader.
const WAIT_AFTER_REFUSAL: Duration = Duration::from_millis(20);
/// Even a fetch that will not wait gives the disk this long.
const WAIT_FOR_DISK: Duration = Duration::from_millis(500);
/// A scan ends once so many of its partitions are being read from the disk. More reads at once
/// would evict each other from the cache.
const MAX_LOADING: usize = 8;
/// After such a scan, since the partitions that it did not reach will wake nobody.
const SCAN_AGAIN: Duration = Duration::from_millis(100);
/// Most fetches are full after a few partitions, so they are looked up in growing numbers.
const FIRST_CANDIDATES: usize = 4;
const MAX_CANDIDATES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// For a member of the group.
    Deliver,
    /// For a worker that gets receipts.
    LockDurably,
    /// Takes nothing, and ends once it could.
    Watch,
}

/// Dropping it frees the records that it has not put in a reply, with no try counted.
pub(super) struct RunningFetch<'a> {
    queues: &'a Queues,
    fetch: Fetch,
    wants: Wants,
    purpose: Purpose,
    /// What a watch has found.
    seen: u64,
    arrived: Moment,
    grants: Vec<Grant>,
    /// For the grants, if the group has a limit.
    permit: Option<FetchPermit<'a>>,
    refusals: Vec<(TopicPartition, Refusal)>,
    /// Where the latest scan found records that were still on the disk.
    loading: Vec<Place>,
    /// Whether it lets less urgent records be, while more urgent ones are being read.
    waits_for_urgent: bool,
    /// Where the latest scan ended for the disk's sake.
    cut_short_at: Option<Place>,
    last_served: Option<Place>,
    passed_over: Option<Place>,
    woken: Option<oneshot::Receiver<Wake>>,
    has_ended: bool,
}

/// A scan, with the candidates that were looked up for it.
#[derive(Clone)]
struct Cursor {
    scan: Scan,
    /// The next one last.
    candidates: Vec<Candidate>,
    /// How many to look up next, or 0 at the end.
    step: usize,
}

impl Cursor {
    fn look_up(&mut self, fetches: &mut Fetches, worker: &Worker) {
        self.candidates = fetches.candidates(worker, &mut self.scan, self.step);
        self.candidates.reverse();
        let is_over = self.candidates.len() < self.step;
        self.step = if is_over { 0 } else { (self.step * 4).min(MAX_CANDIDATES) };
    }
}

impl<'a> RunningFetch<'a> {
    pub fn begin(
        queues: &'a Queues,
        worker: &Worker,
        next_epoch: i32,
        wants: Wants,
        purpose: Purpose,
        arrived: Moment,
    ) -> Option<Self> {
        let fetch =
            queues.shards.sessions.with(&worker.group, |it| it.begin(worker, next_epoch))?;
        let (grants, refusals, loading) = Default::default();
        Some(Self {
            queues,
            fetch,
            wants,
            purpose,
            seen: 0,
            arrived,
            grants,
            permit: None,
            refusals,
            loading,
            waits_for_urgent: true,
            cut_short_at: None,
            last_served: None,
            passed_over: None,
            woken: None,
            has_ended: false,
        })
    }

    /// Returns once it has records, or should wait no longer.
    pub async fn gather(&mut self, began: Instant, max_wait: Duration) {
        let mut is_last_scan = false;
        loop {
            self.scan().await;
            if is_last_scan || !self.grants.is_empty() || self.seen > 0 {
                break;
            }
            let deadline = began
                + if !self.loading.is_empty() {
                    max_wait.max(WAIT_FOR_DISK)
                } else if !self.refusals.is_empty() {
                    max_wait.min(WAIT_AFTER_REFUSAL)
                } else {
                    max_wait
                };
            if Instant::now() >= deadline {
                if std::mem::take(&mut self.wants.min_bytes) <= 1 {
                    break;
                }
                continue;
            }
            self.queues.process.between_locks().await;
            match self.wait(deadline).await {
                Waited::ScanAgain => consume_budget().await,
                Waited::ScanOnceMore => is_last_scan = true,
                Waited::Answer => break,
            }
        }
        self.queues.process.between_locks().await;
        if !self.end() {
            self.give_back();
        }
    }

    pub fn lock_ms(&self) -> Option<u64> {
        self.grants.iter().map(|grant| grant.lock_ms).min()
    }

    pub async fn deliver(&mut self, replies: &mut BTreeMap<TopicPartition, PartitionReply>) {
        let mut confirmed = Vec::new();
        for grant in &mut self.grants {
            confirmed.push(match &mut grant.confirmed {
                Some(confirmed) => confirmed.await.is_ok(),
                None => false,
            });
        }
        let sent = self.grants.iter().zip(&confirmed).filter(|(_, confirmed)| **confirmed);
        let records = sent.map(|(grant, _)| grant.delivery.records).sum();
        if self.permit.take().is_some_and(|permit| !permit.spend(records)) {
            self.give_back();
        }
        for (partition, refusal) in self.refusals.drain(..) {
            replies.entry(partition).or_default().fetched = Err(refusal);
        }
        for (grant, confirmed) in self.grants.drain(..).zip(confirmed) {
            let reply = replies.entry(grant.partition).or_default();
            if confirmed {
                (reply.records, reply.acquired) = (grant.records(), grant.delivery.acquired);
            } else {
                reply.fetched = Err(not_leader());
            }
        }
    }

    /// A session that lasts for one fetch has no memory of whose turn it is.
    pub fn start_at(&mut self, partition: TopicPartition) {
        self.fetch.woken_for = Some(partition);
    }

    pub fn seen(&self) -> u64 {
        self.seen
    }

    /// Leaves it to the caller to send the records or to free them.
    pub fn take_grants(&mut self) -> (Holder, Vec<Grant>) {
        let records = self.grants.iter().map(|grant| grant.delivery.records).sum();
        if self.permit.take().is_some_and(|permit| !permit.spend(records)) {
            self.give_back();
        }
        (self.fetch.holder(), std::mem::take(&mut self.grants))
    }

    async fn scan(&mut self) {
        self.loading.clear();
        self.cut_short_at = None;
        let queues = self.queues;
        let (mut cursor, unchecked, mut permit) = self.with_session(|fetches, fetch| {
            let (scan, unchecked) = fetches.begin_scan(fetch);
            let mut cursor = Cursor { scan, candidates: Vec::new(), step: FIRST_CANDIDATES };
            cursor.look_up(fetches, &fetch.worker);
            let (worker, now) = (&fetch.worker, || queues.process.now());
            let first = cursor.candidates.last();
            let permit = first.and_then(|it| fetches.permit(&worker.group, it.readers, now));
            (cursor, unchecked, permit.map(|it| FetchPermit::new(queues, worker, it)))
        });
        self.refusals = unchecked.map_or_else(Vec::new, |partitions| self.check_led(&partitions));
        if self.wants.min_bytes > 1 && !self.has_min_bytes(cursor.clone()).await {
            return;
        }
        if self.purpose == Purpose::Watch {
            let permitted = permit.as_ref().map_or(u64::MAX, FetchPermit::records);
            self.seen = self.count_deliverable(cursor).await.min(permitted);
            return;
        }
        let (mut records, mut bytes) = (0, 0);
        while let Some(candidate) = self.next_candidate(&mut cursor).await {
            let Candidate { place, log, readers, is_contended, ready_partitions } = candidate;
            let is_urgent = |it: &Place| self.waits_for_urgent && it.urgency > place.urgency;
            if self.loading.len() >= MAX_LOADING || self.loading.first().is_some_and(is_urgent) {
                self.cut_short_at = self.loading.last().copied();
                break;
            }
            if self.grants.iter().any(|grant| grant.partition == place.partition) {
                continue;
            }
            let (Self { wants, arrived, .. }, pace) = (&*self, self.fetch.pace);
            let demand = Demand {
                wants: *wants,
                arrived: *arrived,
                pace,
                records,
                bytes,
                urgency: self.grants.first().and_then(|grant| grant.delivery.urgency),
                readers,
                is_contended,
                ready_partitions,
                permitted: permit.as_ref().map(FetchPermit::records),
                is_durable: self.purpose == Purpose::LockDurably,
            };
            let (id, holder) = (self.queue_id(log), self.fetch.holder());
            match self
                .queues
                .shards
                .partition(log)
                .with(|it, now| it.queues().acquire(&id, &holder, &demand, now))
            {
                Acquisition::Granted(grant) => {
                    (records, bytes) =
                        (records + grant.delivery.records, bytes + grant.delivery.bytes);
                    permit.iter_mut().for_each(|it| it.note_taken(records));
                    let is_last = grant.is_last;
                    self.grants.push(grant);
                    self.last_served = Some(place);
                    if is_last {
                        break;
                    }
                }
                Acquisition::Loading => self.loading.push(place),
                Acquisition::NeedsEmptyReply => _ = self.passed_over.get_or_insert(place),
                Acquisition::Nothing => {}
                Acquisition::Enough => break,
            }
        }
        self.permit = permit.and_then(FetchPermit::filled);
    }

    /// Counts no further than it wants.
    async fn count_deliverable(&mut self, mut cursor: Cursor) -> u64 {
        let mut records = 0;
        while records < self.wants.max_records
            && let Some(Candidate { log, .. }) = self.next_candidate(&mut cursor).await
        {
            let (id, shard) = (self.queue_id(log), self.queues.shards.partition(log));
            records += shard.with(|it, now| it.queues().deliverable_now(&id, now));
        }
        records
    }

    async fn has_min_bytes(&mut self, mut cursor: Cursor) -> bool {
        let mut lacking = self.wants.min_bytes;
        while lacking > 0
            && let Some(Candidate { log, .. }) = self.next_candidate(&mut cursor).await
        {
            let (id, shard) = (self.queue_id(log), self.queues.shards.partition(log));
            let found = shard.with(|it, now| it.queues().deliverable_bytes(&id, lacking, now));
            lacking = lacking.saturating_sub(found);
        }
        lacking == 0
    }

    async fn next_candidate(&mut self, cursor: &mut Cursor) -> Option<Candidate> {
        if cursor.candidates.is_empty() && cursor.step > 0 {
            self.with_session(|fetches, fetch| cursor.look_up(fetches, &fetch.worker));
        }
        let candidate = cursor.candidates.pop()?;
        self.queues.process.between_locks().await;
        Some(candidate)
    }

    /// Returns the partitions that this broker does not lead.
    fn check_led(
        &mut self,
        partitions: &Arc<BTreeSet<TopicPartition>>,
    ) -> Vec<(TopicPartition, Refusal)> {
        let (metadata, mut refusals) = (self.queues.cluster.metadata(), Vec::new());
        // Any shard refuses a partition that does not exist.
        let log_of = |at: &TopicPartition| metadata.partition_log(*at).unwrap_or(LogId::METADATA);
        for (shard, partitions) in self.queues.shards.slices(partitions.iter().copied(), log_of) {
            shard.with(|shard, _| {
                let (led, group) = (shard.queues(), &self.fetch.worker.group);
                refusals.extend(
                    partitions.into_iter().filter_map(|at| Some((at, led.id_of(group, at).err()?))),
                );
            });
        }
        if refusals.is_empty() {
            self.with_session(|fetches, fetch| fetches.note_all_led(fetch, partitions));
        }
        refusals
    }

    async fn wait(&mut self, mut deadline: Instant) -> Waited {
        let Self { queues, fetch, wants, loading, .. } = self;
        let group = fetch.worker.group.clone();
        let is_loading = |partition| loading.iter().any(|it| it.partition == partition);
        let woken = match queues
            .shards
            .sessions
            .with(&group, |it| it.wait(fetch, wants.visits_in_turn, is_loading))
        {
            Wait::ScanAgain => return Waited::ScanAgain,
            Wait::Superseded => return Waited::Answer,
            Wait::Until { woken, must_ask_peers } => {
                if must_ask_peers {
                    queues.process.spawn(elsewhere::keep_asking_peers(queues.shared(), group));
                }
                self.woken.insert(woken)
            }
        };
        let cut_short_at = self.cut_short_at;
        if cut_short_at.is_some() {
            deadline = deadline.min(Instant::now() + SCAN_AGAIN);
        }
        let Ok(wake) = timeout_at(deadline, woken).await else {
            self.with_session(|fetches, fetch| {
                fetches.stop_waiting(fetch);
                cut_short_at.inspect(|place| fetches.pass_over(fetch, *place));
            });
            self.waits_for_urgent &= cut_short_at.is_none();
            self.take_late_wake();
            return Waited::ScanAgain;
        };
        self.woken = None;
        match wake {
            Ok(Wake::Ready(partition)) => {
                self.fetch.woken_for = Some(partition);
                Waited::ScanAgain
            }
            Ok(Wake::Resigned) => Waited::ScanOnceMore,
            Err(_) => Waited::Answer,
        }
    }

    /// A wake-up that was sent already is this fetch's to pass on. A later one fails, and its sender
    /// passes it on.
    fn take_late_wake(&mut self) {
        if let Some(mut woken) = self.woken.take() {
            woken.close();
            if let Ok(Wake::Ready(partition)) = woken.try_recv() {
                self.fetch.woken_for = Some(partition);
            }
        }
    }

    /// Returns whether the session still wants its records.
    fn end(&mut self) -> bool {
        self.take_late_wake();
        self.has_ended = true;
        let first_urgency = self.grants.first().and_then(|grant| grant.delivery.urgency);
        let outcome = Outcome {
            records: self.grants.iter().map(|grant| grant.delivery.records).sum(),
            began_quiet: first_urgency.is_some_and(|it| it.is_quiet),
            last_served: self.last_served.filter(|_| !self.grants.is_empty()),
            first_passed_over: self.passed_over,
            first_loading: self.loading.first().copied(),
        };
        let now = self.queues.process.now();
        self.with_session(|fetches, fetch| fetches.end(fetch, outcome, now))
    }

    fn give_back(&mut self) {
        for grant in std::mem::take(&mut self.grants) {
            let (id, holder) = (self.queue_id(grant.log), self.fetch.holder());
            let shard = self.queues.shards.partition(grant.log);
            shard.with(|shard, now| shard.queues().give_back(&id, &holder, &grant, now));
        }
    }

    fn queue_id(&self, log: LogId) -> QueueId {
        QueueId { log, group: self.fetch.worker.group.clone() }
    }

    fn with_session<T>(&mut self, act: impl FnOnce(&mut Fetches, &mut Fetch) -> T) -> T {
        let group = self.fetch.worker.group.clone();
        self.queues.shards.sessions.with(&group, |fetches| act(fetches, &mut self.fetch))
    }
}

enum Waited {
    ScanAgain,
    ScanOnceMore,
    Answer,
}

impl Drop for RunningFetch<'_> {
    fn drop(&mut self) {
        self.give_back();
        if !self.has_ended {
            self.end();
        }
    }
}
