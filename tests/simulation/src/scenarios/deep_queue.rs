//! A few jobs come due all over a deep backlog of large batches, just after its leader has died.
//!
//! The successor must not read the backlog again, and may read 16 KB for each due job or letter.

use std::collections::BTreeSet;

use guichet_history::{Event, Job};
use guichet_model::LogId;
use guichet_records::{BatchBuilder, NewRecord, RecordHeader};

use crate::clients::{Partition, jobs_in, validated};
use crate::disk::VOLUMES;
use crate::network::on_broker;
use crate::workers::{Session, WorkerKind};
use crate::world::{now_ms, record};
use crate::{administrator, nemesis, random};

const GROUP: &str = "deep";
pub const QUEUE: Partition = Partition { topic: "deep", index: 0 };
const LETTERS: Partition = Partition { topic: "deep-dead", index: 0 };
const BATCHES: usize = 4;
const JOBS_PER_BATCH: usize = 1_000;
const JOB_BYTES: usize = 1_000;
const DUE_PER_BATCH: usize = 10;
/// By then the index is built, and the new leader has taken over.
const FIRST_DUE_MS: i64 = 12_000;
/// Longer than the cache keeps anything.
const HELD_MS: u64 = 11_000;
const MAX_BYTES_PER_JOB: u64 = 16_000;

pub async fn run() {
    // The scrub's reads would be counted too.
    let no_scrub = [("guichet.scrub.bytes.per.second", "0")];
    administrator::configure(&[&administrator::SETTINGS[..], &no_scrub].concat()).await;
    administrator::declare_topic(QUEUE.topic, 1, &[]).await;
    administrator::declare_group(GROUP, QUEUE.topic, &[]).await;
    let location = administrator::pin(QUEUE).await;
    let first = location.brokers[0];
    QUEUE.until_led_by(first).await;

    let (first_due_ms, mut due) = (now_ms() + FIRST_DUE_MS, BTreeSet::new());
    for batch in 0..BATCHES {
        due.extend(send(first, batch, JOBS_PER_BATCH, first_due_ms).await);
    }
    // The index leaves out the end of a log.
    due.extend(send(first, BATCHES, 1, first_due_ms).await);
    random::pause(5_000..5_001).await;

    let others = &location.brokers[1..];
    take_bytes_read(others, location.log);
    let work = async {
        let leader = loop {
            match QUEUE.ask_for_leader().await {
                leader if leader != first => break leader,
                _ => random::pause(100..200).await,
            }
        };
        random::pause(1_500..1_501).await;
        let bytes = take_bytes_read(others, location.log);
        assert!(bytes < 50 * (BATCHES * JOBS_PER_BATCH) as u64, "read again: {bytes} bytes");

        let (mut workers, mut held) = (Vec::new(), 0);
        while held < due.len() {
            assert!(now_ms() < first_due_ms + 8_000, "overdue: {held} of {due:?} went out");
            let mut worker = Session::new(GROUP, QUEUE, leader, WorkerKind::RejectsAll);
            worker.exchange(true).await;
            held += worker.held_count();
            workers.push(worker);
        }
        check_reads("jobs", take_bytes_read(others, location.log), due.len());

        random::pause(HELD_MS..HELD_MS + 1).await;
        for worker in workers.iter_mut().filter(|it| it.held_count() > 0) {
            worker.exchange(false).await;
        }
        let mut letters = BTreeSet::new();
        while letters.len() < due.len() {
            random::pause(200..400).await;
            letters = read_letters().await.unwrap_or_default();
        }
        assert!(letters == due, "wrong letters: {letters:?} for {due:?}");
        check_reads("dead letters", take_bytes_read(others, location.log), due.len());
    };
    nemesis::kill(first, work).await;
}

fn check_reads(what: &str, bytes: u64, count: usize) {
    println!("{bytes} bytes read for {count} {what}");
    assert!(
        bytes <= MAX_BYTES_PER_JOB * count as u64,
        "amplified: {bytes} bytes for {count} {what}"
    );
}

/// Since the last call.
fn take_bytes_read(brokers: &[usize], log: LogId) -> u64 {
    let directory = log.to_string();
    let take = |id: &usize| VOLUMES.with(*id, |volume| volume.bytes_read.remove(&directory));
    brokers.iter().filter_map(take).sum()
}

/// Returns those of the jobs that are due before the run ends.
async fn send(leader: usize, number: usize, jobs: usize, first_due_ms: i64) -> Vec<Job> {
    let (mut batch, mut due) = (BatchBuilder::new(), Vec::new());
    // The log's last two jobs are due first and together, which must not pass for a dense run.
    for (at, rank) in random::shuffled(jobs - 1).into_iter().map(|it| it + 1).chain([0]).enumerate()
    {
        let job = format!("deep/{number}/{at}");
        let is_first = rank == 0 && number + 1 >= BATCHES;
        let due_ms = first_due_ms + if is_first { 0 } else { random::within(100..2_000) as i64 };
        let due_ms = if rank < DUE_PER_BATCH { due_ms } else { due_ms + 86_400_000 };
        let (key, text) = (b"guichet-deliver-at", due_ms.to_string());
        batch.push(NewRecord {
            timestamp: now_ms(),
            key: None,
            value: Some(&[job.as_bytes(), &[b' '; JOB_BYTES]].concat()),
            headers: &[RecordHeader { key, value: Some(text.as_bytes()) }],
        });
        due.extend((rank < DUE_PER_BATCH).then(|| job.clone()));
        record(Event::Sent { producer: job.clone(), job, key: None, not_before_ms: Some(due_ms) });
    }
    let batch = validated(batch.finish());
    let stored = on_broker(leader, async move |broker| {
        broker.partitions.produce(QUEUE.on(&broker)?, batch).await.ok()
    });
    stored.await.flatten().expect("a healthy cluster takes a batch");
    due
}

async fn read_letters() -> Option<BTreeSet<Job>> {
    let read = on_broker(LETTERS.ask_for_leader().await, async move |broker| {
        broker.partitions.read(LETTERS.on(&broker)?, 0, 1 << 20, None).await.ok()
    });
    Some(read.await??.batches.into_iter().flat_map(jobs_in).map(|(_, job)| job).collect())
}
