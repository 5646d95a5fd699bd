//! One seed: found a cluster, work it under faults, let it heal, cut the power, and read the disks.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use guichet_history::{Copy, Event};
use guichet_model::FeatureLevel;
use tokio::task::JoinSet;
use tracing_subscriber::EnvFilter;

use crate::clients::{self, Location, Partition, Payload};
use crate::disk::VOLUMES;
use crate::endings::Ending;
use crate::machine::{Supervisor, paused_runtime, read_replica, switch_off};
use crate::network::on_broker;
use crate::scenarios::{
    Scenario, deep_queue, deposed_leader, duplicates, durability, limits, rejection, restore,
    scenario, unreachable_letters, waiting_jobs, wake_ups, wiped_voter,
};
use crate::watchdog::Watchdog;
use crate::workers::{self, WorkerKind};
use crate::world::{Machine, Preemption, STEP, broker_count, now_ms, record, world};
use crate::{administrator, nemesis, random, upgrade};

/// A cluster that has not healed by then never will.
const GIVE_UP_MS: i64 = 240_000;

/// How long a broker may go on serving without a change that the others have made.
const STALE_MS: i64 = 30_000;

const GROUP: &str = "workers";
const QUEUES: [Partition; 2] =
    [Partition { topic: "jobs", index: 0 }, Partition { topic: "jobs", index: 1 }];
const TABLE: Partition = Partition { topic: "table", index: 0 };
const WRITTEN: &[Partition] = &[QUEUES[0], QUEUES[1], TABLE];
const DEAD_LETTERS: Partition = Partition { topic: "workers-dead", index: 0 };

pub fn run(seed: u64, only: Option<Ending>) -> bool {
    // Apart, since each hash map that a thread makes changes the order of its later ones.
    let filter =
        std::thread::spawn(|| EnvFilter::try_from_env("GUICHET_LOG").unwrap_or("off".into()));
    let filter = filter.join().unwrap();
    random::seed(seed);
    only.map_or(Scenario::of(seed), |_| Scenario::Plain).choose();
    guichet_log::use_file_system(&VOLUMES);
    let elapsed: fn(&mut tracing_subscriber::fmt::format::Writer) -> _ =
        |to| write!(to, "{:6}", world().elapsed_ms);
    tracing_subscriber::fmt().with_env_filter(filter).with_timer(elapsed).with_ansi(false).init();
    // Tokio would swallow a panic in a task.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1)
    }));
    let token_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token_file, "simulated").unwrap();

    let brokers = if scenario() == Scenario::WipedVoter { 4 } else { 3 + random::below(2) };
    let level = only.map_or(upgrade::founding_level(seed), |_| FeatureLevel::LATEST);
    world().founding_level = level;
    world().preemption =
        Preemption { percent: random::within(5..50), max_ms: random::within(0..10) };
    let machine = || Machine { supported_level: level, ..Machine::default() };
    world().machines.resize_with(brokers, machine);
    for id in (0..brokers).filter(|_| scenario().has_small_disks()) {
        VOLUMES.with(id, |volume| volume.total_bytes = rejection::VOLUME_BYTES);
    }
    let mut supervisors: Vec<_> = (0..brokers).map(|_| Supervisor::default()).collect();
    let outside = paused_runtime();
    let driver = match only {
        Some(ending) => outside.spawn(drive_only(ending)),
        None => outside.spawn(drive()),
    };
    let give_up_ms = now_ms() + GIVE_UP_MS;
    let watchdog = Watchdog::start();
    while !driver.is_finished() {
        watchdog.note_step();
        if now_ms() >= give_up_ms {
            check_history_so_far();
            panic!("stuck: the cluster did not heal, or its queue did not drain");
        }
        random::shuffled(brokers)
            .into_iter()
            .for_each(|id| supervisors[id].step(id, token_file.path()));
        outside.block_on(async { tokio::time::sleep(STEP).await });
        world().elapsed_ms += STEP.as_millis() as i64;
    }

    let history = std::mem::take(&mut world().history);
    let broken = guichet_history::check(&history);
    print_broken(&broken);
    let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(&history);
    println!("{} events in {} ms, digest {digest:016x}", history.len(), world().elapsed_ms);
    broken.is_empty()
}

/// A few of each kind, so that one which is broken often does not hide the others.
fn print_broken(promises: &[String]) {
    let mut counts = BTreeMap::<_, usize>::new();
    for promise in promises {
        let count = counts.entry(promise.split(':').next()).or_default();
        *count += 1;
        if *count <= 3 {
            println!("{promise}");
        }
    }
}

/// A cluster that has lost data seldom heals, and the loss says more than that.
pub fn check_history_so_far() {
    let broken = guichet_history::check_unfinished(&world().history);
    if !broken.is_empty() {
        print_broken(&broken);
        std::process::exit(1);
    }
}

async fn drive_only(ending: Ending) {
    administrator::found().await;
    administrator::configure(&administrator::SETTINGS).await;
    administrator::until_healthy().await;
    ending.run().await;
}

async fn drive() {
    let key_order = random::percent(40);
    declare(key_order).await;

    let (mut producers, mut others) = (JoinSet::new(), JoinSet::new());
    match scenario() {
        Scenario::CompressedRejects | Scenario::BulkyRejects => {
            rejection::fill_the_queue().await;
            rejection::start_workers(&mut others);
        }
        Scenario::Durability => durability::run(QUEUES[0]).await,
        Scenario::DeposedLeader => deposed_leader::run(GROUP, QUEUES).await,
        Scenario::WipedVoter => wiped_voter::run(QUEUES[0]).await,
        Scenario::UnreachableLetters => {
            unreachable_letters::run(GROUP, QUEUES[0], DEAD_LETTERS).await
        }
        Scenario::WaitingJobs => waiting_jobs::run(GROUP, QUEUES[0]).await,
        Scenario::WakeUps => wake_ups::run().await,
        Scenario::Plain
        | Scenario::RestoredCopies
        | Scenario::OlderCopiesFirst
        | Scenario::FlippedLength => {}
    }
    check_history_so_far();

    let until_ms = now_ms() + scenario().faults_ms();
    let produce =
        |partition| clients::produce(partition, Payload::Mixed, move |_| now_ms() < until_ms);
    for &partition in WRITTEN {
        producers.spawn(produce(partition));
        others.spawn(clients::read(partition));
    }
    producers.spawn(produce(QUEUES[0]));
    for queue in QUEUES.into_iter().cycle().take(5) {
        others.spawn(workers::work(GROUP, queue, WorkerKind::AcceptsMost));
    }
    let restoring = async {
        if scenario().restores_copies() {
            restore::copy_and_restore(DEAD_LETTERS).await;
            // The restored cluster is worked too, however late it came.
            let until_ms = now_ms() + 2_000;
            for &partition in WRITTEN {
                producers.spawn(clients::produce(partition, Payload::Mixed, move |sent| {
                    sent == 0 || now_ms() < until_ms
                }));
            }
        }
    };
    let upgrading = async {
        if world().founding_level < FeatureLevel::LATEST {
            upgrade::roll(until_ms).await;
        }
    };
    tokio::join!(nemesis::run(WRITTEN, until_ms), restoring, upgrading);
    check_none_serves_stale_metadata().await;

    let mut queues = QUEUES.to_vec();
    if scenario().has_small_disks() {
        rejection::check_others_stay_writable(TABLE, producers).await;
        queues.push(rejection::QUEUE);
    } else {
        producers.join_all().await;
    }
    let figures = administrator::until_drained(GROUP).await;
    assert_eq!(figures.lost, 0, "retention took records that were not settled");
    for queue in &queues {
        record(Event::Drained {
            partition: queue.name(),
            key_order,
            dead_letters: true,
            archived: 0,
        });
    }
    // Long enough for the answers that are on their way to arrive.
    random::pause(500..501).await;
    others.shutdown().await;
    if scenario().ends_with_duplicates() && world().founding_level >= FeatureLevel::V2 {
        duplicates::run().await;
        queues.push(duplicates::QUEUE);
    }
    if scenario().ends_with_a_deep_queue() && world().founding_level >= FeatureLevel::V2 {
        deep_queue::run().await;
        queues.push(deep_queue::QUEUE);
    }
    if scenario().ends_with_limits() && world().founding_level >= FeatureLevel::V2 {
        limits::run().await;
    }
    let ending = Ending::after(scenario()).filter(|_| world().founding_level >= FeatureLevel::V2);
    if let Some(ending) = ending {
        administrator::until_healthy().await;
        ending.run().await;
    }
    // The disks that are then read have all of the history from the archive alone.
    if scenario() == Scenario::UnreachableLetters && world().founding_level >= FeatureLevel::V2 {
        administrator::until_healthy().await;
        Ending::Backup.run().await;
    }
    read_disks(&queues).await;
}

/// A broker that cannot follow the metadata would let in a user who was deleted.
async fn check_none_serves_stale_metadata() {
    administrator::change_metadata().await;
    let deadline_ms = now_ms() + STALE_MS;
    loop {
        let mut served = BTreeMap::new();
        for id in 0..broker_count() {
            let metadata = on_broker(id, async |broker| broker.metadata()).await;
            served.extend(metadata.map(|it| (id, (it.index(), it.encode()))));
        }
        if served.values().all(|it| Some(it) == served.values().next()) {
            return;
        }
        let indexes: Vec<_> = served.iter().map(|(id, (index, _))| (id, index)).collect();
        assert!(now_ms() < deadline_ms, "brokers serve on different metadata, at {indexes:?}");
        random::pause(100..300).await;
    }
}

async fn declare(key_order: bool) {
    administrator::found().await;
    administrator::configure(&administrator::SETTINGS).await;
    let retention_ms = if random::percent(60) { "1500" } else { "-1" };
    administrator::declare_topic(
        "jobs",
        2,
        &[("retention.ms", retention_ms), ("segment.ms", "1000")],
    )
    .await;
    let compacted = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "1000"),
        ("min.cleanable.dirty.ratio", "0.1"),
    ];
    administrator::declare_topic("table", 1, &compacted).await;
    let settings = [
        ("share.record.lock.duration.ms", "1000"),
        ("share.delivery.count.limit", "3"),
        ("guichet.retry.initial.delay.ms", if random::percent(50) { "100" } else { "0" }),
        ("guichet.ordering", if key_order { "key" } else { "none" }),
    ];
    administrator::declare_group(GROUP, "jobs", &settings).await;
    administrator::until_healthy().await;
}

/// What the replicas hold after a last power cut, as opposed to what any broker says.
async fn read_disks(queues: &[Partition]) {
    // So that no start offset moves after it has been noted.
    administrator::declare_topic("jobs", 2, &[("retention.ms", "-1")]).await;
    administrator::until_healthy().await;
    check_none_serves_stale_metadata().await;
    // A replica counts as in sync while it is up to two seconds behind.
    random::pause(2_500..2_501).await;
    let mut placed = Vec::new();
    let letters = [DEAD_LETTERS, rejection::DEAD_LETTERS];
    for &partition in queues.iter().chain(&[TABLE]).chain(&letters) {
        placed.extend(locate(partition).await.map(|found| (partition, found)));
    }
    switch_off(0..broker_count()).await;

    let mut unreadable = BTreeSet::new();
    for (partition, Location { log, brokers, start_offset }) in placed {
        for id in brokers {
            let Ok(records) = read_replica(id, log) else {
                unreadable.insert(id);
                continue;
            };
            if letters.iter().any(|it| it.topic == partition.topic) {
                records.into_iter().for_each(|(_, job)| record(Event::DeadLettered { job }));
                continue;
            }
            let (compacted, replica) = (partition.topic == TABLE.topic, format!("broker {id}"));
            record(Event::Copy(Copy {
                partition: partition.name(),
                replica,
                start_offset,
                compacted,
                records,
            }));
        }
    }
    assert!(unreadable.len() <= usize::from(nemesis::flipped_a_bit()), "damage on {unreadable:?}");
}

/// `None` if its topic does not exist.
async fn locate(partition: Partition) -> Option<Location> {
    loop {
        let exists = on_broker(random::below(broker_count()), async move |broker| {
            broker.cluster.sync_metadata().await.map(|_| partition.on(&broker).is_some())
        });
        match exists.await {
            Some(Ok(true)) => return Some(partition.locate().await),
            Some(Ok(false)) => return None,
            _ => {}
        }
    }
}
