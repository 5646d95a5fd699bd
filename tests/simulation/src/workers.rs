//! Members of share groups. They know no more than real ones, and record all that they see.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use guichet_history::{Delivery, Event, Job, Lock, Settlement};
use guichet_model::{ErrorCode, Offset};
use guichet_node::{ShareFetch, ShareRequest, Wants};
use guichet_queue::{AcknowledgementBatch, ConnectionId, Worker};

use crate::clients::{Partition, jobs_in};
use crate::network::on_broker;
use crate::random;
use crate::world::{now_ms, record, world};

pub const ACCEPT: i8 = 1;
pub const RELEASE: i8 = 2;
pub const REJECT: i8 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum WorkerKind {
    AcceptsAll,
    AcceptsMost,
    RejectsAll,
}

/// Works on one partition. It stays with its broker for as long as that makes no trouble.
pub async fn work(group: &'static str, partition: Partition, kind: WorkerKind) {
    loop {
        Session::new(group, partition, partition.ask_for_leader().await, kind).run().await;
    }
}

/// A member and a connection that nobody has had before.
pub fn new_identity(group: &str) -> (Worker, ConnectionId) {
    static WORKERS: AtomicU64 = AtomicU64::new(0);
    let number = WORKERS.fetch_add(1, Ordering::Relaxed);
    (Worker { group: group.into(), member: format!("worker {number}").into() }, number)
}

pub struct Session {
    worker: Worker,
    connection: ConnectionId,
    broker: usize,
    partition: Partition,
    kind: WorkerKind,
    epoch: i32,
    held: Vec<(Offset, Job)>,
}

impl Session {
    pub fn new(group: &str, partition: Partition, broker: usize, kind: WorkerKind) -> Self {
        let (worker, connection) = new_identity(group);
        Self { worker, connection, broker, partition, kind, epoch: 0, held: Vec::new() }
    }

    pub fn held_count(&self) -> usize {
        self.held.len()
    }

    async fn run(mut self) {
        while self.exchange(random::percent(50)).await.is_some() && !random::percent(1) {
            // Some outstay their locks.
            random::pause(if random::percent(4) { 800..2_500 } else { 0..40 }).await;
        }
        self.disconnect().await;
    }

    pub async fn disconnect(self) {
        let abandoned: Vec<_> = self.held.iter().map(|(offset, _)| (*offset, RELEASE)).collect();
        self.record_verdicts(&abandoned, now_ms(), None);
        on_broker(self.broker, async move |broker| broker.queues.end_sessions(self.connection))
            .await;
    }

    /// Settles what it holds, or fetches if that is nothing. `None` means that the session is over.
    pub async fn exchange(&mut self, always_fetches: bool) -> Option<()> {
        let kind = self.kind;
        let verdict = |job: &str| match kind {
            WorkerKind::RejectsAll => REJECT,
            WorkerKind::AcceptsMost if job.ends_with("13") => REJECT,
            WorkerKind::AcceptsMost if job.ends_with("27") || random::percent(8) => RELEASE,
            WorkerKind::AcceptsMost | WorkerKind::AcceptsAll => ACCEPT,
        };
        let verdicts: Vec<_> =
            self.held.drain(..).map(|(offset, job)| (offset, verdict(&job))).collect();
        let batches = verdicts.iter().map(|&(at, kind)| AcknowledgementBatch {
            first: at,
            last: at,
            types: vec![kind],
        });
        let batches: Vec<_> = batches.collect();
        let wants = Wants {
            max_records: random::within(1..6),
            exact: random::percent(50),
            min_bytes: 1,
            max_bytes: 1 << 20,
            visits_in_turn: false,
        };
        let fetches = batches.is_empty() || always_fetches;
        let Self { ref worker, connection, partition, epoch, .. } = *self;
        let (worker, asked_ms) = (worker.clone(), now_ms());
        self.epoch += 1;

        let answer = on_broker(self.broker, async move |broker| {
            let id = partition.on(&broker)?;
            let leader_epoch =
                || broker.partitions.bounds(id).ok().map(|bounds| bounds.leader_epoch);
            let max_wait = Duration::from_millis(400);
            let request = ShareRequest {
                worker,
                epoch,
                connection,
                acknowledgements: BTreeMap::from_iter(
                    (!batches.is_empty()).then_some((id, batches)),
                ),
                renewing: false,
                fetch: fetches.then(|| ShareFetch {
                    added: vec![id],
                    forgotten: Vec::new(),
                    max_wait,
                    wants,
                }),
            };
            let before = leader_epoch();
            let mut reply = broker.queues.share(request).await.ok()?;
            let duration_ms = reply.lock_ms as i64;
            let lock = before
                .filter(|_| before == leader_epoch())
                .map(|leader_epoch| Lock { leader_epoch, duration_ms });
            Some((reply.partitions.remove(&id)?, lock))
        });
        let answer = answer.await.flatten();
        let confirmed = answer.as_ref().is_some_and(|(reply, _)| reply.acknowledged.is_ok());
        self.record_verdicts(&verdicts, asked_ms, confirmed.then(now_ms));

        let (reply, lock) = answer?;
        let is_acquired = |offset| reply.acquired.iter().any(|it| it.offsets.contains(offset));
        let jobs =
            if reply.records.is_empty() { Vec::new() } else { jobs_in(reply.records.clone()) };
        self.held = jobs.iter().filter(|(offset, _)| is_acquired(offset)).cloned().collect();
        let acquired: i64 = reply.acquired.iter().map(|it| it.offsets.end - it.offsets.start).sum();
        assert_eq!(self.held.len() as i64, acquired, "an acquired offset came without its record");
        for (offset, job) in self.held.clone() {
            let (place, worker, skew_ms) =
                (partition.at(offset), self.worker.member.to_string(), world().skew_ms);
            record(Event::Delivered(Delivery {
                job,
                place,
                worker,
                asked_ms,
                got_ms: now_ms(),
                skew_ms,
                lock,
            }));
        }
        let late = matches!(&reply.acknowledged, Err(refusal) if refusal.code == ErrorCode::InvalidRecordState);
        (reply.fetched.is_ok() && (confirmed || late)).then_some(())
    }

    fn record_verdicts(&self, verdicts: &[(Offset, i8)], sent_ms: i64, confirmed_ms: Option<i64>) {
        for &(offset, verdict) in verdicts {
            let (place, worker) = (self.partition.at(offset), self.worker.member.to_string());
            record(Event::Settled(Settlement {
                place,
                worker,
                accepted: verdict == ACCEPT,
                sent_ms,
                confirmed_ms,
            }));
        }
    }
}
