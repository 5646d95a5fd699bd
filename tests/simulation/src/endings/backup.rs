//! A cluster is archived through faults, and then loses every disk, again and again. Each time it is
//! restored from a random point, and at last from the newest.
//!
//! A relay writes job N to each of its partitions in turn, and only after the last write was confirmed.
//! So at any one instant their ends fall along the turn, and differ by one at most.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use guichet_admin::proto::queues_client::QueuesClient;
use guichet_admin::proto::*;
use parking_lot::Mutex;

use super::member::Member;
use super::sender::{Job, Sender};
use super::{beside, set_clocks_right};
use crate::administrator::{self, Client};
use crate::archive::{self, Role, SETUP};
use crate::clients::{Partition, jobs_in};
use crate::machine::{switch_off, switch_on};
use crate::network::{self, on_broker};
use crate::workers::{ACCEPT, REJECT};
use crate::world::{broker_count, now_ms, world};
use crate::{nemesis, random};

const GROUP: &str = "archivists";
/// Retention passes it within seconds.
const QUEUE: Partition = Partition { topic: "archived-jobs", index: 0 };
const LETTERS: Partition = Partition { topic: "archivists-dead", index: 0 };
const TABLE: Partition = Partition { topic: "archived-table", index: 0 };
const KEYS: usize = 5;
const fn plain(index: i32) -> Partition {
    Partition { topic: "archived-log", index }
}
const RELAYS: [[Partition; 3]; 2] = [[QUEUE, plain(0), TABLE], [plain(1), plain(2), plain(3)]];
/// More than any clock is set wrong.
const SKEW_MS: i64 = 5_000;

pub async fn run() {
    declare().await;
    // The first points expire before the end.
    let retention = Duration::from_secs(11);
    restart_as(Role::Archive { retention }, false).await;
    administrator::until_healthy().await;

    let (until_ms, accepted) = (now_ms() + 9_000, Mutex::new(BTreeMap::new()));
    let faults = async {
        random::pause(3_000..4_000).await;
        check_points().await;
        SETUP.lock().failing_percent = if random::percent(50) { random::within(0..30) } else { 0 };
        nemesis::run(&RELAYS[0], until_ms - 2_000).await;
        SETUP.lock().failing_percent = 0;
        set_clocks_right();
    };
    let working = work(|offset| _ = accepted.lock().insert(offset, now_ms()), |_| {});
    let sent = beside(working, async {
        let (sent, ()) = tokio::join!(join_all(RELAYS.map(|it| relay(it, until_ms))), faults);
        administrator::until_drained(GROUP).await;
        sent
    });
    let (sent, drained_ms) = (sent.await, now_ms());
    let is_good = |it: &Cluster| {
        it.archive.as_ref().is_some_and(|it| it.good_unix_ms > Some(drained_ms + SKEW_MS))
    };
    let describe =
        async |mut admin: Client| admin.describe_cluster(DescribeClusterRequest {}).await;
    administrator::retry_until(describe, is_good).await;
    switch_off(0..broker_count()).await;

    let (archive, accepted) = (archive::direct(), accepted.into_inner());
    let points = check_points().await;
    for round in 0..3 {
        let point = points[random::below(points.len())];
        let unix_ms = Some(archive.point(point).await.unwrap().unix_ms).filter(|_| round < 2);
        restore(unix_ms, &format!("restored-{round}")).await;
        let surely_ms = unix_ms.map_or(i64::MAX, |it| it - 2 * SKEW_MS);
        for (relay, confirmed_ms) in RELAYS.iter().zip(&sent) {
            check_relay(relay, confirmed_ms.partition_point(|it| *it < surely_ms)).await;
        }
        let is_earlier = unix_ms.is_some() && Some(&point) != points.last();
        check_queue(is_earlier, |offset| accepted.get(&offset).is_some_and(|it| *it < surely_ms))
            .await;
    }
}

async fn declare() {
    let short = [("retention.ms", "1500"), ("segment.ms", "1000")];
    let compacted = [("cleanup.policy", "compact"), short[1], ("min.cleanable.dirty.ratio", "0.1")];
    administrator::declare_topic(QUEUE.topic, 1, &short).await;
    administrator::declare_topic(TABLE.topic, 1, &compacted).await;
    administrator::declare_topic(plain(0).topic, 4, &[]).await;
    administrator::declare_topic(LETTERS.topic, 1, &[]).await;
    let settings = [
        ("share.record.lock.duration.ms", "1000"),
        ("share.delivery.count.limit", "25"),
        ("guichet.retry.initial.delay.ms", "0"),
    ];
    administrator::declare_group(GROUP, QUEUE.topic, &settings).await;
}

async fn restart_as(role: Role, wipes: bool) {
    switch_off(0..broker_count()).await;
    SETUP.lock().role = role;
    world().machines.iter_mut().for_each(|it| it.wipe |= wipes);
    (0..broker_count()).for_each(switch_on);
}

async fn restore(unix_ms: Option<i64>, cluster_id: &str) {
    restart_as(Role::Source { unix_ms }, true).await;
    administrator::found_as(cluster_id).await;
    if random::percent(50) {
        SETUP.lock().failing_percent = random::within(0..10);
        random::pause(0..300).await;
        let id = random::below(broker_count());
        world().machines[id].loses_power = true;
        nemesis::kill(id, random::pause(20..500)).await;
        SETUP.lock().failing_percent = 0;
    }
    administrator::until_healthy().await;
}

/// Returns when each job was confirmed by its last partition.
async fn relay(partitions: [Partition; 3], until_ms: i64) -> Vec<i64> {
    let (mut senders, mut confirmed_ms) = (join_all(partitions.map(Sender::new)).await, Vec::new());
    while now_ms() < until_ms {
        let offset = confirmed_ms.len();
        // Some wait while retention passes them.
        let deliver_at_ms = offset.is_multiple_of(20).then(|| now_ms() + 4_000);
        let job = [Job { key: Some(offset % KEYS), deliver_at_ms, ..Job::default() }];
        for sender in &mut senders {
            sender.send(&job).await;
        }
        confirmed_ms.push(now_ms());
    }
    confirmed_ms
}

/// Every third job fails.
async fn work(accepted: impl Fn(usize), delivered: impl Fn(usize)) {
    let (mut member, mut verdicts) = (Member::new(GROUP, &[QUEUE]), Vec::new());
    loop {
        let answer = member.exchange(&verdicts, 20).await;
        let confirmed =
            verdicts.iter().filter(|it| it.1 == ACCEPT && answer.confirmed.contains(&0));
        confirmed.for_each(|((_, offset), _)| accepted(*offset));
        answer.jobs.iter().for_each(|it| delivered(it.1));
        let verdict = |offset: usize| if offset.is_multiple_of(3) { REJECT } else { ACCEPT };
        verdicts = answer.jobs.iter().map(|&id| (id, verdict(id.1))).collect();
    }
}

/// Its end, and the values of the records that it has.
async fn read(partition: Partition) -> (usize, Vec<(usize, usize)>) {
    loop {
        let reading = on_broker(partition.ask_for_leader().await, async move |broker| {
            let id = partition.on(&broker)?;
            let bounds = broker.partitions.confirmed_bounds(id).await.ok()?;
            let (mut offset, mut records) = (bounds.start_offset, Vec::new());
            while offset < bounds.end_offset {
                let batches = broker.partitions.read(id, offset, 1 << 20, None).await.ok()?.batches;
                let Some(last) = batches.last().cloned() else { break };
                offset = guichet_records::Batch::new(last).unwrap().header().next_offset();
                records.extend(batches.into_iter().flat_map(jobs_in));
            }
            let records =
                records.into_iter().map(|(at, value)| (at as usize, value.parse().unwrap()));
            Some((bounds.end_offset as usize, records.collect()))
        });
        if let Some(read) = reading.await.flatten() {
            return read;
        }
    }
}

/// Returns their numbers.
async fn check_points() -> Vec<u64> {
    let archive = archive::direct();
    let points = archive.points().await.unwrap();
    for &point in &points {
        let manifest = archive.point(point).await.unwrap();
        let faults = archive.verify(&manifest).await.unwrap();
        assert!(faults.is_empty(), "broken point: {faults:?}");
        check_one_instant(&RELAYS[1].map(|partition| {
            let log = manifest.logs.values().find(|it| it.name == partition.name()).unwrap();
            log.extents.last().map_or(0, |it| it.end_offset as usize)
        }));
    }
    points
}

fn check_one_instant(ends: &[usize]) {
    let is_one_instant = ends.is_sorted_by(|a, b| a >= b) && ends[0] <= ends[2] + 1;
    assert!(is_one_instant, "torn point: a relay's partitions end at {ends:?}");
}

async fn check_relay(relay: &[Partition; 3], least: usize) {
    let read = join_all(relay.map(read)).await;
    let ends = Vec::from_iter(read.iter().map(|it| it.0));
    check_one_instant(&ends);
    assert!(ends[2] >= least, "stale point: it ends at {ends:?}, and {least} were confirmed");
    for (&partition, (end, records)) in relay.iter().zip(read) {
        assert!(records.iter().all(|(at, value)| at == value), "wrong record: in {partition:?}");
        let needed = match partition {
            QUEUE => 0..0,
            TABLE => end.saturating_sub(KEYS)..end,
            _ => 0..end,
        };
        let missing = needed.into_iter().find(|it| records.binary_search(&(*it, *it)).is_err());
        assert!(missing.is_none(), "not restored: offset {missing:?} of {partition:?}");
    }
}

async fn check_queue(is_earlier: bool, was_accepted: impl Fn(usize) -> bool) {
    let describe = async |mut admin: Client| {
        admin.describe_share_group(DescribeRequest { name: GROUP.into() }).await
    };
    let is_paused = administrator::retry_until(describe, |_| true).await.paused_by.is_some();
    assert_eq!(is_paused, is_earlier, "wrongly paused: only an earlier point pauses its groups");
    let resume = PauseRequest { group_id: GROUP.into(), paused: false };
    while QueuesClient::new(network::connection(None, 0)).pause(resume.clone()).await.is_err() {
        random::pause(50..300).await;
    }
    let check = |offset| assert!(!was_accepted(offset), "run again: job {offset} was accepted");
    let figures = beside(work(|_| {}, check), administrator::until_drained(GROUP)).await;
    let (end, letters) = (read(QUEUE).await.0, read(LETTERS).await.1);
    let (failed, letters) =
        (BTreeSet::from_iter((0..end).step_by(3)), letters.iter().map(|it| it.1).collect());
    assert_eq!(failed, letters, "lost letter: these failed, and those have letters");
    let counts = (figures.acknowledged as usize, figures.lost);
    assert_eq!(counts, (end - failed.len(), 0), "lost job: {figures:?}");
}
