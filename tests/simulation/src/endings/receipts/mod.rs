//! Workers that call any broker and hold receipts, as those of SQS do, beside a member of each group.
//!
//! Deletes, visibility (allowing for clock skew), receipts and key order must hold through a leader
//! that is cut off, a handover and a full restart.

mod journal;
mod queue;

use futures::future::join_all;

use self::queue::Queue;
use super::sender::{Job, Sender};
use super::{beside, set_clocks_right};
use crate::clients::Partition;
use crate::machine::{switch_off, switch_on};
use crate::world::{broker_count, now_ms};
use crate::{administrator, nemesis, random};

const PARTITIONS: &[Partition] =
    &[Partition { topic: "inbox", index: 0 }, Partition { topic: "inbox", index: 1 }];
const KEYS: usize = 6;
/// Longer than the run.
const LONG_LOCK_MS: u64 = 600_000;
/// From the confirmation of a job to a receive that was waiting for it.
const WAKE_MS: i64 = 1_500;

struct Story {
    senders: Vec<Sender>,
    plain: Queue,
    keyed: Queue,
}

pub async fn run() {
    administrator::declare_topic(PARTITIONS[0].topic, PARTITIONS.len() as u32, &[]).await;
    let (plain, keyed) = (Queue::new("any-order", false).await, Queue::new("by-key", true).await);
    let mut senders = Vec::new();
    for &partition in PARTITIONS {
        partition.until_led_by(administrator::pin(partition).await.brokers[0]).await;
        senders.push(Sender::new(partition).await);
    }
    let mut story = Story { senders, plain, keyed };
    story.wake_waiting_receives().await;
    story.work_through_faults().await;
}

/// To both queues.
async fn send(senders: &mut [Sender], queues: [&Queue; 2], partition: usize, count: usize) {
    let job = |_| Job {
        key: Some(random::below(KEYS)),
        priority: random::percent(20).then(|| random::below(10) as u8),
        tenant: random::percent(30).then(|| random::below(3)),
        ..Job::default()
    };
    let jobs: Vec<_> = (0..count).map(job).collect();
    queues.iter().for_each(|queue| queue.journal.lock().note_sent(partition, &jobs));
    senders[partition].send(&jobs).await;
}

impl Story {
    /// At each broker, and then at one whose watch is on a leader that falls silent.
    async fn wake_waiting_receives(&mut self) {
        for broker in 0..broker_count() {
            self.expect_wake_up(broker, random::below(PARTITIONS.len()), async {}).await;
        }
        let leader = PARTITIONS[0].ask_for_leader().await;
        let other = (leader + 1 + random::below(broker_count() - 1)) % broker_count();
        self.expect_wake_up(other, 0, switch_off(leader..leader + 1)).await;
        switch_on(leader);
        administrator::until_healthy().await;
    }

    async fn expect_wake_up(&mut self, broker: usize, partition: usize, fault: impl Future) {
        let Self { senders, plain, keyed } = self;
        let receiving = async { (plain.receive(broker, 1, LONG_LOCK_MS, 12_000).await, now_ms()) };
        let sending = async {
            random::pause(50..400).await;
            fault.await;
            send(senders, [plain, keyed], partition, 1).await;
            now_ms()
        };
        let ((held, received_ms), sent_ms) = tokio::join!(receiving, sending);
        let late_ms = received_ms - sent_ms;
        assert!(
            held.len() == 1 && late_ms < WAKE_MS,
            "left waiting: broker {broker} gave {} jobs, {late_ms} ms after one was sent",
            held.len()
        );
        plain.settle_surely(&held[0], None).await;
    }

    async fn work_through_faults(&mut self) {
        let Self { senders, plain, keyed } = self;
        let queues @ [plain, keyed] = [&*plain, &*keyed];
        send(senders, queues, 0, 4).await;
        let kept = [plain.receive_one(LONG_LOCK_MS).await, keyed.receive_one(LONG_LOCK_MS).await];

        // A leader that is cut off must confirm neither.
        let (held, leader) = (plain.receive_one(3_000).await, PARTITIONS[0].ask_for_leader().await);
        let cut_off = async {
            // Several, since some ask the other partition's leader first, and wait for it.
            let receives = join_all((0..4).map(|_| plain.receive(leader, 1, 8_000, 0)));
            tokio::join!(plain.settle(leader, &held, None), receives);
        };
        let deposed = nemesis::isolate(leader, async {
            tokio::join!(cut_off, random::pause(3_000..3_500));
        });
        let story = async {
            deposed.await;
            let until_ms = now_ms() + 8_000;
            let sending = async {
                while now_ms() < until_ms {
                    let partition = random::below(PARTITIONS.len());
                    send(senders, queues, partition, 1 + random::below(4)).await;
                    random::pause(100..600).await;
                }
            };
            tokio::join!(sending, faults(until_ms));
            set_clocks_right();
            administrator::until_healthy().await;
            for (queue, held) in queues.into_iter().zip(&kept) {
                queue.settle_surely(held, random::percent(50).then_some(0)).await;
            }
            for queue in queues {
                queue.expect_drained().await;
            }
        };
        let workers = async {
            // Or they would take the jobs from the leader before it is asked.
            random::pause(500..501).await;
            tokio::join!(plain.work(), keyed.work())
        };
        beside(workers, story).await;
    }
}

async fn faults(until_ms: i64) {
    random::pause(300..800).await;
    nemesis::terminate(PARTITIONS[0].ask_for_leader().await, random::pause(20..500)).await;
    random::pause(500..1_000).await;
    switch_off(0..broker_count()).await;
    (0..broker_count()).for_each(switch_on);
    random::pause(1_500..2_500).await;
    nemesis::run(PARTITIONS, until_ms).await;
}
