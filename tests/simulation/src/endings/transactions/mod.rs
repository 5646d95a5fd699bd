//! A transaction's records and offsets count all together or not at all, and none stays open.
//!
//! Each sighting of a record is checked at once against what its producer has asked for. That
//! nothing is missing is checked at the end.

mod journal;
pub mod orphans;
mod producer;
mod readers;
mod requests;
mod workload;

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use tokio::task::JoinSet;

use super::{PATIENCE_MS, expect_soon, fail_over, set_clocks_right};
use crate::clients::{LARGE_BYTES, Partition};
use crate::machine::{switch_off, switch_on};
use crate::scenarios::{Scenario, scenario};
use crate::world::{broker_count, now_ms};
use crate::{administrator, nemesis, random};
use journal::{Job, journal};
use producer::Producer;
use requests::{Application, Protocol, ask_for_coordinator};

const QUEUES: &[Partition] =
    &[Partition { topic: "orders", index: 0 }, Partition { topic: "orders", index: 1 }];
const TABLE: Partition = Partition { topic: "balances", index: 0 };
const PARTITIONS: &[Partition] = &[QUEUES[0], QUEUES[1], TABLE];
const GROUPS: &[Group] = &[
    Group { name: "orders-by-key", key_order: true },
    Group { name: "orders-in-any-order", key_order: false },
];
/// It is declared once all has been written, and starts at the beginning.
const LATE_GROUP: Group = Group { name: "orders-afterwards", key_order: true };
/// Longer than a run.
const NO_TIMEOUT_MS: i32 = 600_000;
const ROUND_MS: i64 = 4_000;

#[derive(Clone, Copy)]
struct Group {
    name: &'static str,
    key_order: bool,
}

pub async fn run() {
    let has_retention = random::percent(30);
    declare_topics(has_retention).await;
    let (mut clients, mut groups) = (JoinSet::new(), GROUPS.to_vec());
    for &group in GROUPS {
        start_group(group, &mut clients).await;
    }
    administrator::until_healthy().await;
    for &partition in PARTITIONS {
        clients.spawn(readers::follow(partition));
    }
    let scripted = [
        application("scripted", "scripted-offsets", any_protocol(), NO_TIMEOUT_MS),
        application("overtaking", "overtaking-offsets", any_protocol(), NO_TIMEOUT_MS),
        application("slow", "slow-offsets", Protocol::Second, 500),
    ];
    let (mut first, mut second, mut slow) = tokio::join!(
        Producer::start(scripted[0]),
        Producer::start(scripted[1]),
        Producer::start(scripted[2])
    );
    pass_an_open_transaction(&mut first, &mut second).await;
    outlast_the_timeout(&mut slow).await;

    let timeout_ms = || random::within(1_000..3_000) as i32;
    let busy = [
        application("older", "older-offsets", Protocol::Older, timeout_ms()),
        application("second", "second-offsets", Protocol::Second, timeout_ms()),
        application("either", "either-offsets", any_protocol(), timeout_ms()),
        application("other", "other-offsets", any_protocol(), timeout_ms()),
    ];
    // CI's seeds all have a scenario, and must be quick.
    let rounds = if scenario() == Scenario::Plain { 4 } else { 1 };
    let (until_ms, mut producers) = (now_ms() + rounds * ROUND_MS, JoinSet::new());
    for application in busy {
        producers.spawn(workload::run(application, until_ms));
    }
    let faults = async {
        while now_ms() < until_ms {
            random::pause(1_000..2_000).await;
            nemesis::run(PARTITIONS, until_ms.min(now_ms() + ROUND_MS)).await;
        }
        set_clocks_right();
    };
    let losing = lose_the_coordinator_after_a_commit(&mut first);
    let losing = within(4 * PATIENCE_MS, "hanging transaction: a commit is not confirmed", losing);
    tokio::join!(losing, faults);
    within(PATIENCE_MS, "hanging transaction: a producer waits", producers.join_all()).await;
    if random::percent(30) {
        stay_open_through_a_checkpoint(&mut second).await;
    }
    check_partitions(&[&scripted[..], &busy].concat(), has_retention).await;
    if !has_retention && random::percent(50) {
        start_group(LATE_GROUP, &mut clients).await;
        groups.push(LATE_GROUP);
    }
    check_queues(&groups).await;
    fail_over_with_one_open(&mut Producer::start(scripted[0]).await).await;
    clients.shutdown().await;
}

async fn declare_topics(has_retention: bool) {
    let settings = [
        ("guichet.deduplication.window.ms", "3600000"),
        ("retention.ms", if has_retention { "1500" } else { "-1" }),
        ("segment.ms", if has_retention { "1000" } else { "3600000" }),
    ];
    administrator::declare_topic(QUEUES[0].topic, QUEUES.len() as u32, &settings).await;
    let compacted = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "1000"),
        ("min.cleanable.dirty.ratio", "0.1"),
    ];
    administrator::declare_topic(TABLE.topic, 1, &compacted).await;
}

async fn start_group(Group { name, key_order }: Group, workers: &mut JoinSet<()>) {
    let settings = [
        ("share.auto.offset.reset", "earliest"),
        ("share.record.lock.duration.ms", "1000"),
        ("share.delivery.count.limit", "10"),
        ("guichet.retry.initial.delay.ms", "0"),
        ("guichet.ordering", if key_order { "key" } else { "none" }),
    ];
    administrator::declare_group(name, QUEUES[0].topic, &settings).await;
    for queue in QUEUES {
        workers.spawn(readers::work(name, queue, key_order));
    }
}

fn application(
    transactional_id: &'static str,
    group: &'static str,
    protocol: Protocol,
    timeout_ms: i32,
) -> Application {
    Application { transactional_id, group, input: QUEUES[0], protocol, timeout_ms }
}

fn any_protocol() -> Protocol {
    if random::percent(50) { Protocol::Older } else { Protocol::Second }
}

/// A job with a key and an id that only the same `number` has.
fn scripted_job(number: usize) -> Job {
    Job { key: workload::KEYS + number, dedup_id: Some(number), ..Job::default() }
}

/// Leaves the transaction open.
async fn write_everywhere(producer: &mut Producer, job: Job) {
    producer.begin();
    for &partition in PARTITIONS {
        producer.write(partition, &[job]).await.unwrap();
    }
    producer.commit_offset().await.unwrap();
}

async fn pass_an_open_transaction(open: &mut Producer, behind: &mut Producer) {
    write_everywhere(open, scripted_job(0)).await;
    write_everywhere(behind, scripted_job(1)).await;
    behind.commit().await.unwrap();
    expect_all_to_run(GROUPS, "behind an open transaction").await;
    open.abort().await.unwrap();
    write_everywhere(open, scripted_job(0)).await;
    open.commit().await.unwrap();
    expect_all_to_run(GROUPS, "suppressed by an aborted job").await;
}

/// Nothing else is written meanwhile, which would tell the new leader's queues of the transaction.
async fn fail_over_with_one_open(producer: &mut Producer) {
    producer.begin();
    producer.write(QUEUES[0], &[scripted_job(9)]).await.unwrap();
    fail_over(QUEUES[0]).await;
    random::pause(1_500..1_501).await;
    producer.abort().await.unwrap();
}

async fn outlast_the_timeout(producer: &mut Producer) {
    producer.begin();
    if producer.write(TABLE, &[scripted_job(2)]).await.is_ok() {
        let ended = readers::until_stable(TABLE);
        within(PATIENCE_MS, "hanging transaction: it does not time out", ended).await;
        // If this is confirmed, the last check misses the record.
        _ = producer.commit().await;
    }
}

/// One participant is out of the coordinator's reach, so its marker is left to the successor.
async fn lose_the_coordinator_after_a_commit(producer: &mut Producer) {
    write_everywhere(producer, scripted_job(3)).await;
    random::pause(500..1_000).await;
    let coordinator = ask_for_coordinator(producer.application.transactional_id).await;
    let leaders = join_all(PARTITIONS.iter().copied().map(Partition::ask_for_leader)).await;
    let link = leaders.into_iter().find(|it| *it != coordinator).map(|it| (coordinator, it));
    let (mut committing, mut answer) = (std::pin::pin!(producer.commit()), None);
    let commit_and_die = async {
        // With other faults, the commit itself may need the link.
        answer = tokio::time::timeout(Duration::from_secs(1), &mut committing).await.ok();
        nemesis::kill(coordinator, random::pause(500..2_000)).await;
    };
    nemesis::cut(Vec::from_iter(link), commit_and_die).await;
    match answer {
        Some(answer) => answer.unwrap(),
        None => committing.await.unwrap(),
    }
}

/// Enough is written for a checkpoint once the logs rest. Then only that knows of the transactions.
async fn stay_open_through_a_checkpoint(producer: &mut Producer) {
    producer.padding = LARGE_BYTES;
    write_everywhere(producer, scripted_job(4)).await;
    random::pause(9_000..9_500).await;
    switch_off(0..broker_count()).await;
    (0..broker_count()).for_each(switch_on);
    if random::percent(50) { producer.commit().await } else { producer.abort().await }.unwrap();
}

/// What retention has taken from the queues is checked by their groups alone.
async fn check_partitions(applications: &[Application], has_retention: bool) {
    // No instance has started since the faults, so only timeouts have ended what was left open.
    let ending = join_all(PARTITIONS.iter().copied().map(readers::until_stable));
    within(PATIENCE_MS, "hanging transaction: a partition is not stable", ending).await;
    let kept = if has_retention { &[TABLE] } else { PARTITIONS };
    let reading = join_all(kept.iter().copied().map(readers::read_all));
    let read = within(PATIENCE_MS, "stuck reader: it does not reach the end", reading).await;
    let read = BTreeSet::from_iter(read.concat());
    let fetching = join_all(applications.iter().copied().map(fetch_last_offset));
    within(PATIENCE_MS, "hanging transaction: an offset is not stable", fetching).await;
    journal().check_all_or_nothing(&read, kept, Some(TABLE));
}

async fn check_queues(groups: &[Group]) {
    expect_all_to_run(groups, "committed job does not run").await;
    for group in groups {
        let draining = administrator::until_drained(group.name);
        let figures = within(PATIENCE_MS, "left in the backlog: a job never goes", draining).await;
        let is_sound = figures.lost + figures.dead_lettered + figures.discarded == 0;
        assert!(is_sound && figures.aborted > 0, "miscounted: {figures:?}");
    }
    // For what has run since, which may be a duplicate or show that a transaction has committed.
    expect_all_to_run(groups, "committed job does not run").await;
}

async fn fetch_last_offset(application: Application) {
    // First, as a new instance would end a transaction that hangs.
    readers::stable_offset_of(application).await;
    Producer::start(application).await.fetch_offset().await;
}

async fn expect_all_to_run(groups: &[Group], otherwise: &str) {
    let missing = || groups.iter().find_map(|it| journal().missing_run(it.name, QUEUES));
    expect_soon(|| missing().map(|it| format!("{otherwise}: {it}"))).await;
}

async fn within<T>(ms: i64, otherwise: &str, work: impl Future<Output = T>) -> T {
    let done = tokio::time::timeout(Duration::from_millis(ms as u64), work).await;
    done.unwrap_or_else(|_| panic!("{otherwise}"))
}
