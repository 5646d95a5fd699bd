//! One group has a `rateLimit` and another a `maxInFlight`, while their coordinators and leaders fail.
//!
//! Each group must reach its limit, and stay within it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use guichet_node::{ShareFetch, ShareRequest, Wants};
use guichet_queue::AcknowledgementBatch;
use guichet_records::{BatchBuilder, NewRecord};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::clients::{Partition, validated};
use crate::network::on_broker;
use crate::workers::{ACCEPT, new_identity};
use crate::world::{STEP, broker_count, now_ms};
use crate::{administrator, nemesis, random};

const TOPIC: &str = "limited";
const QUEUES: &[Partition] = &[
    Partition { topic: TOPIC, index: 0 },
    Partition { topic: TOPIC, index: 1 },
    Partition { topic: TOPIC, index: 2 },
];
const METERED: &str = "metered";
const CAPPED: &str = "capped";
/// It does not divide, so its window is longer than a failover.
const RATE: (i64, i64) = (11, 3_000);
const LOCK_MS: i64 = 4_000;
const REACHED_WITHIN_MS: i64 = 20_000;
/// The brokers' clocks are this far apart, since they are stepped in turn.
const SLACK_MS: i64 = 2 * STEP.as_millis() as i64;

/// The times in which so many records count against a limit.
type Spans = Vec<(Range<i64>, i64)>;

static COUNTED: Mutex<BTreeMap<&str, Spans>> = Mutex::new(BTreeMap::new());
static HAS_LONG_JOBS: AtomicBool = AtomicBool::new(false);
/// The broker that last delivered to the capped group.
static LAST_BROKER: AtomicUsize = AtomicUsize::new(0);

pub async fn run() {
    let max_in_flight = random::within(1..6) as i64;
    declare(max_in_flight).await;
    let mut workers = JoinSet::new();
    for &queue in QUEUES {
        fill(queue).await;
        for group in [METERED, METERED, CAPPED, CAPPED] {
            workers.spawn(work(group, queue));
        }
    }
    check_progress(max_in_flight).await;

    // They outlast a lease, so that workers still have them when their broker is written off.
    HAS_LONG_JOBS.store(true, Ordering::Relaxed);
    nemesis::kill(coordinator(METERED).await, random::pause(2_000..3_000)).await;
    administrator::until_healthy().await;
    until_delivery(CAPPED).await;
    let holder = LAST_BROKER.load(Ordering::Relaxed);
    nemesis::kill(holder, random::pause(2_000..3_000)).await;
    let lender = coordinator([METERED, CAPPED][random::below(2)]).await;
    let frozen = nemesis::freeze(lender, random::pause(2_000..3_000));
    nemesis::isolate(lender, async { (frozen.await, random::pause(0..1_000).await) }).await;
    nemesis::run(QUEUES, now_ms() + 3_000).await;
    HAS_LONG_JOBS.store(false, Ordering::Relaxed);

    tokio::join!(until_delivery(METERED), until_delivery(CAPPED));
    workers.shutdown().await;
    check(METERED, RATE.0, "over the rateLimit");
    check(CAPPED, max_in_flight, "over maxInFlight");
}

async fn declare(max_in_flight: i64) {
    administrator::declare_topic(TOPIC, QUEUES.len() as u32, &[]).await;
    let [records, per_ms, places, lock_ms] =
        [RATE.0, RATE.1, max_in_flight, LOCK_MS].map(|it| it.to_string());
    let rate = [("guichet.rate.limit.records", &*records), ("guichet.rate.limit.per.ms", &per_ms)];
    administrator::declare_group(METERED, TOPIC, &rate).await;
    let cap = [("guichet.max.in.flight", &*places), ("share.record.lock.duration.ms", &lock_ms)];
    administrator::declare_group(CAPPED, TOPIC, &cap).await;
    administrator::until_healthy().await;
}

async fn fill(queue: Partition) {
    loop {
        let mut batch = BatchBuilder::new();
        for _ in 0..500 {
            batch.push(NewRecord { timestamp: now_ms(), key: None, value: None, headers: &[] });
        }
        let batch = validated(batch.finish());
        let stored = on_broker(queue.ask_for_leader().await, async move |broker| {
            broker.partitions.produce(queue.on(&broker)?, batch).await.ok()
        });
        if stored.await.flatten().is_some() {
            return;
        }
    }
}

async fn coordinator(group: &'static str) -> usize {
    loop {
        let leader = on_broker(random::below(broker_count()), async move |broker| {
            broker.cluster.leader(broker.metadata().coordinator_of(group))
        });
        if let Some(leader) = leader.await.flatten() {
            return leader.broker.0.into();
        }
    }
}

fn counted(group: &str) -> Spans {
    COUNTED.lock().get(group).cloned().unwrap_or_default()
}

fn count(group: &'static str, span: Range<i64>, records: i64) {
    COUNTED.lock().entry(group).or_default().push((span, records));
}

async fn until_delivery(group: &str) {
    let before = counted(group).len();
    while counted(group).len() == before {
        random::pause(10..20).await;
    }
}

/// Without faults, both groups reach their limits. A coordinator may yet move back after the last.
async fn check_progress(max_in_flight: i64) {
    let deadline_ms = now_ms() + REACHED_WITHIN_MS;
    let is_rate_reached = || {
        let each = |(span, records): (Range<i64>, i64)| vec![span.start; records as usize];
        let times: Vec<_> = counted(METERED).into_iter().flat_map(each).collect();
        times.windows(RATE.0 as usize + 1).any(|it| (it[it.len() - 1] - it[0]) * 9 <= RATE.1 * 10)
    };
    while !is_rate_reached() || most_at_once(CAPPED).0 < max_in_flight {
        let (times, most) = (counted(METERED), most_at_once(CAPPED).0);
        assert!(now_ms() < deadline_ms, "under a limit: {most} of {max_in_flight} held; {times:?}");
        random::pause(100..200).await;
    }
}

fn check(group: &str, limit: i64, broken: &str) {
    let (most, at_ms) = most_at_once(group);
    assert!(most <= limit, "{broken}: {most} records, not {limit}, at {at_ms}");
}

/// Also says when.
fn most_at_once(group: &str) -> (i64, i64) {
    let spans = counted(group);
    let at = |ms: i64| spans.iter().filter(|it| it.0.contains(&ms)).map(|it| it.1).sum();
    spans.iter().map(|(span, _)| (at(span.start), span.start)).max().unwrap_or_default()
}

async fn work(group: &'static str, queue: Partition) {
    loop {
        let (broker, (worker, connection)) = (queue.ask_for_leader().await, new_identity(group));
        let mut accepts = Vec::new();
        for epoch in 0.. {
            let (worker, batches, asked_ms) =
                (worker.clone(), std::mem::take(&mut accepts), now_ms());
            let answer = on_broker(broker, async move |broker| {
                let id = queue.on(&broker)?;
                let wants = Wants {
                    max_records: 3,
                    exact: random::percent(50),
                    min_bytes: 1,
                    max_bytes: 1 << 20,
                    visits_in_turn: false,
                };
                let (added, max_wait) = (vec![id], Duration::from_millis(400));
                let request = ShareRequest {
                    worker,
                    epoch,
                    connection,
                    acknowledgements: BTreeMap::from_iter(
                        (!batches.is_empty()).then_some((id, batches)),
                    ),
                    renewing: false,
                    fetch: Some(ShareFetch { added, forgotten: Vec::new(), max_wait, wants }),
                };
                let reply = broker.queues.share(request).await.ok()?.partitions.remove(&id)?;
                let records =
                    reply.acquired.iter().map(|it| it.offsets.end - it.offsets.start).sum();
                // Here, since an answer that is lost on its way was a delivery too.
                if group == METERED && records > 0 {
                    count(group, now_ms()..now_ms() + RATE.1 - SLACK_MS, records);
                }
                reply.fetched.is_ok().then_some((reply.acquired, records))
            });
            let Some((acquired, records)) = answer.await.flatten() else { break };
            if group == CAPPED && records > 0 {
                let is_long = HAS_LONG_JOBS.load(Ordering::Relaxed);
                let job_ms = random::within(if is_long { 2_800..3_400 } else { 200..500 });
                let done_ms = (now_ms() + job_ms as i64).min(asked_ms + LOCK_MS);
                count(group, now_ms()..done_ms - SLACK_MS, records);
                LAST_BROKER.store(broker, Ordering::Relaxed);
                random::pause(job_ms..job_ms + 1).await;
            }
            accepts.extend(acquired.into_iter().map(|it| AcknowledgementBatch {
                first: it.offsets.start,
                last: it.offsets.end - 1,
                types: vec![ACCEPT],
            }));
        }
        on_broker(broker, async move |broker| broker.queues.end_sessions(connection)).await;
    }
}
