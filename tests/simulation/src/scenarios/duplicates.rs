//! Producers that are not idempotent send the same ids again and again, while leaders come and go.
//!
//! Each id must be delivered from one offset only.

use std::collections::{BTreeMap, BTreeSet};

use guichet_history::Event;
use guichet_records::{BatchBuilder, DEDUP_ID_HEADER, NewRecord, RecordHeader};
use tokio::task::JoinSet;

use crate::clients::{LARGE_BYTES, Partition, validated};
use crate::machine::{switch_off, switch_on};
use crate::network::on_broker;
use crate::workers::{self, WorkerKind};
use crate::world::{broker_count, now_ms, record, world};
use crate::{administrator, nemesis, random};

const GROUP: &str = "once";
pub const QUEUE: Partition = Partition { topic: "named", index: 0 };
const IDS_PER_FAULT: usize = 12;

pub async fn run() {
    let window = [("guichet.deduplication.window.ms", "3600000")];
    administrator::declare_topic(QUEUE.topic, 1, &window).await;
    let lock = [("share.record.lock.duration.ms", "1000"), ("share.delivery.count.limit", "10")];
    administrator::declare_group(GROUP, QUEUE.topic, &lock).await;
    let mut worker = JoinSet::new();
    worker.spawn(workers::work(GROUP, QUEUE, WorkerKind::AcceptsAll));

    let mut ids = 0;
    for is_cut_off in [true, false] {
        let (leader, new) = (QUEUE.ask_for_leader().await, ids..ids + IDS_PER_FAULT);
        let producer = async || {
            for id in new.clone() {
                send(&[id, random::below(id + 1)], 0).await;
                random::pause(0..100).await;
            }
        };
        // A leader that is cut off takes ids that never commit, and may lead again later.
        let fault = async {
            random::pause(100..500).await;
            if is_cut_off {
                nemesis::isolate(leader, random::pause(2_500..3_500)).await;
            } else {
                nemesis::kill(leader, random::pause(200..2_000)).await;
            }
        };
        tokio::join!(producer(), producer(), fault);
        ids = new.end;
    }

    // Enough for a checkpoint once the log rests. After that, nothing else remembers the ids.
    send(&[ids], LARGE_BYTES).await;
    administrator::until_drained(GROUP).await;
    worker.shutdown().await;
    random::pause(9_000..9_500).await;
    switch_off(0..broker_count()).await;
    (0..broker_count()).for_each(switch_on);
    send(&Vec::from_iter(0..=ids), 0).await;
    worker.spawn(workers::work(GROUP, QUEUE, WorkerKind::AcceptsAll));
    let figures = administrator::until_drained(GROUP).await;
    random::pause(500..501).await;
    worker.shutdown().await;

    let delivered = delivered_offsets();
    for id in 0..=ids {
        let offsets = delivered.get(&id).unwrap_or_else(|| panic!("dropped: no job has id {id}"));
        assert!(offsets.len() == 1, "duplicate: id {id} was delivered from offsets {offsets:?}");
    }
    // Two producers sent two records for each id. Tries that were not confirmed may have added more.
    assert!(figures.duplicates as usize > 4 * ids, "uncounted: {figures:?}");
}

/// Returns once a batch with these ids is confirmed. Each try has jobs of its own.
async fn send(ids: &[usize], padding: usize) {
    loop {
        let mut batch = BatchBuilder::new();
        for id in ids.iter().map(usize::to_string) {
            let job = format!("{id}#{}", world().history.len());
            let key = DEDUP_ID_HEADER.as_bytes();
            batch.push(NewRecord {
                timestamp: now_ms(),
                key: None,
                value: Some(&[job.as_bytes(), &vec![b' '; padding]].concat()),
                headers: &[RecordHeader { key, value: Some(id.as_bytes()) }],
            });
            record(Event::Sent { producer: job.clone(), job, key: None, not_before_ms: None });
        }
        let batch = validated(batch.finish());
        let answer = on_broker(QUEUE.ask_for_leader().await, async move |broker| {
            broker.partitions.produce(QUEUE.on(&broker)?, batch).await.ok()
        });
        if answer.await.flatten().is_some() {
            return;
        }
        random::pause(20..100).await;
    }
}

fn delivered_offsets() -> BTreeMap<usize, BTreeSet<i64>> {
    let mut offsets = BTreeMap::<_, BTreeSet<_>>::new();
    for event in &world().history {
        if let Event::Delivered(delivery) = event
            && let Some((id, _)) = delivery.job.split_once('#')
        {
            offsets.entry(id.parse().unwrap()).or_default().insert(delivery.place.offset);
        }
    }
    offsets
}
