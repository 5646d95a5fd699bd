//! One group's workers, which call a broker as the SQS front end does.

use std::time::Duration;

use futures::future::join_all;
use guichet_node::proto::{Receipt, ReceiptChange, ReceiptResult, SettleRequest};
use guichet_node::{Broker, Receive, Received};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::PARTITIONS;
use super::journal::Journal;
use crate::endings::member::{JobId, Member};
use crate::endings::{PATIENCE_MS, expect_within};
use crate::network::{CLIENT_TIMEOUT, on_broker, on_broker_within};
use crate::workers::{ACCEPT, RELEASE};
use crate::world::{broker_count, now_ms};
use crate::{administrator, random};

const WORKERS: usize = 3;

pub struct Queue {
    name: &'static str,
    pub journal: Mutex<Journal>,
}

pub struct Held {
    job: JobId,
    number: usize,
    receipt: Receipt,
}

fn any_broker() -> usize {
    random::below(broker_count())
}

/// Also returns when the last take began.
async fn poll(broker: Broker, mut receive: Receive, wait: Duration) -> Option<(Received, i64)> {
    let deadline = Instant::now() + wait;
    while broker.process.is_serving() {
        let asked_ms = now_ms();
        let received = receive.take().await.expect("a take fails only for good");
        if !received.is_empty() || Instant::now() >= deadline {
            return Some((received, asked_ms));
        }
        timeout_at(deadline, receive.until_work()).await.ok()?;
    }
    None
}

impl Queue {
    pub async fn new(name: &'static str, is_ordered: bool) -> Self {
        let settings = [
            ("share.record.lock.duration.ms", "1000"),
            ("share.delivery.count.limit", "1000"),
            ("guichet.retry.initial.delay.ms", "0"),
            ("guichet.ordering", if is_ordered { "key" } else { "none" }),
        ];
        administrator::declare_group(name, PARTITIONS[0].topic, &settings).await;
        Self { name, journal: Mutex::new(Journal::new(name, is_ordered)) }
    }

    pub async fn receive(&self, broker: usize, most: u32, lock_ms: u64, wait_ms: u64) -> Vec<Held> {
        let (name, wait) = (self.name, Duration::from_millis(wait_ms));
        let answer = on_broker_within(broker, wait + CLIENT_TIMEOUT, async move |broker| {
            let receive = Receive::new(&broker.receipts, name.into(), most, lock_ms);
            poll(broker, if wait_ms > 0 { receive.behind_others() } else { receive }, wait).await
        });
        let Some((received, asked_ms)) = answer.await.flatten() else { return Vec::new() };
        let mut journal = self.journal.lock();
        let held = received.map(|record, receipt, _| {
            let value = receipt.offset.to_string();
            assert_eq!(record.and_then(|it| it.value), Some(value.as_bytes()), "the wrong record");
            let job = (receipt.partition.as_ref().unwrap().partition as _, receipt.offset as _);
            journal.check_delivery(job, asked_ms);
            let number = journal.note_receipt(job, asked_ms, lock_ms);
            Held { job, number, receipt: receipt.clone() }
        });
        assert!(held.len() <= most as usize, "too many: {} jobs for {most}", held.len());
        held
    }

    /// On a sound cluster.
    pub async fn receive_one(&self, lock_ms: u64) -> Held {
        let held = self.receive(any_broker(), 1, lock_ms, PATIENCE_MS as u64).await.pop();
        held.unwrap_or_else(|| panic!("left waiting: {} gave no job", self.name))
    }

    /// Deletes the job, or changes its visibility. Returns whether an answer came.
    ///
    /// A call may take effect again after its answer, so a receipt is changed to one length only.
    pub async fn settle(&self, broker: usize, held: &Held, lock_ms: Option<u64>) -> bool {
        let (receipt, asked_ms) = ((held.job, held.number), now_ms());
        match lock_ms {
            Some(lock_ms) => self.journal.lock().note_change_asked(receipt, lock_ms),
            None => self.journal.lock().note_finished(held.job),
        }
        let changes = vec![ReceiptChange { receipt: Some(held.receipt.clone()), lock_ms }];
        let request = tonic::Request::new(SettleRequest { group: self.name.into(), changes });
        let answer = on_broker(broker, async |broker| broker.queues.call(request).await.ok());
        let Some(settled) = answer.await.flatten() else { return false };
        let mut journal = self.journal.lock();
        match (settled.results().next().unwrap(), lock_ms) {
            (ReceiptResult::Done | ReceiptResult::Gone, None) => journal.note_deleted(held.job),
            (ReceiptResult::Done, Some(lock_ms)) => {
                journal.note_changed(receipt, asked_ms, lock_ms);
            }
            (ReceiptResult::Gone, Some(_)) => journal.check_gone(held.job),
            (ReceiptResult::Superseded, _) => journal.check_superseded(receipt),
            (ReceiptResult::TooLong, _) => panic!("receipt refused: {receipt:?} is too old"),
        }
        true
    }

    pub async fn settle_surely(&self, held: &Held, lock_ms: Option<u64>) {
        while !self.settle(any_broker(), held, lock_ms).await {
            random::pause(20..100).await;
        }
    }

    pub async fn work(&self) {
        tokio::join!(
            join_all((0..WORKERS).map(|_| self.work_with_receipts())),
            self.work_as_member()
        );
    }

    async fn work_with_receipts(&self) {
        loop {
            let (most, lock_ms) = (random::within(1..4) as u32, random::within(0..3_000));
            let wait_ms = if random::percent(20) { 0 } else { random::within(1..2_000) };
            let held = self.receive(any_broker(), most, lock_ms, wait_ms).await;
            join_all(held.iter().map(|held| self.run_job(held))).await;
            random::pause(10..100).await;
        }
    }

    async fn run_job(&self, held: &Held) {
        // Some take longer than their visibility.
        random::pause(if random::percent(10) { 500..2_000 } else { 0..100 }).await;
        if random::percent(30) {
            let lock_ms = if random::percent(30) { 0 } else { random::within(1..3_000) };
            self.settle(any_broker(), held, Some(lock_ms)).await;
            if random::percent(60) {
                return;
            }
        }
        if random::percent(95) {
            self.settle(any_broker(), held, None).await;
        }
    }

    async fn work_as_member(&self) {
        let (mut member, mut verdicts) = (Member::new(self.name, PARTITIONS), Vec::new());
        loop {
            let answer = member.exchange(&verdicts, 1).await;
            {
                let mut journal = self.journal.lock();
                for (job, verdict) in verdicts {
                    if verdict == ACCEPT && answer.confirmed.contains(&job.0) {
                        journal.note_deleted(job);
                    }
                }
                answer.jobs.iter().for_each(|&job| journal.check_delivery(job, answer.asked_ms));
            }
            random::pause(50..400).await;
            let verdict = |&job: &JobId| {
                if random::percent(30) {
                    return (job, RELEASE);
                }
                self.journal.lock().note_finished(job);
                (job, ACCEPT)
            };
            verdicts = answer.jobs.iter().map(verdict).collect();
        }
    }

    pub async fn expect_drained(&self) {
        // A key's jobs wait out each other's visibilities.
        expect_within(3 * PATIENCE_MS, || self.journal.lock().unfinished()).await;
        let figures = administrator::until_drained(self.name).await;
        let sent = self.journal.lock().sent_count();
        assert_eq!(figures.acknowledged, sent, "vanished: {} did not accept every job", self.name);
    }
}
