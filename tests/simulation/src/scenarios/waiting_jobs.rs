//! Jobs wait far ahead of retention while others flow, and go on waiting through the random faults.
//!
//! Every replica must keep them and free the rest, and they must arrive when they are due.

use guichet_model::FeatureLevel;
use guichet_records::Compression;

use crate::clients::{Partition, Payload, Producer};
use crate::machine::{open_copy, read_log};
use crate::workers::{Session, WorkerKind};
use crate::world::{now_ms, world};
use crate::{administrator, random};

/// Past the end of the faults.
const DELAY_MS: i64 = 16_000;
const FREED_WITHIN_MS: i64 = 10_000;

/// Nobody else may be working on the queue.
pub async fn run(group: &str, queue: Partition) {
    let settings = [("retention.ms", "1500"), ("segment.ms", "1000")];
    administrator::declare_topic(queue.topic, 2, &settings).await;
    let (location, mut producer) = (administrator::pin(queue).await, Producer::new(queue).await);
    let (mut waiting, deadline_ms) = (Vec::new(), now_ms() + FREED_WITHIN_MS);
    for _ in 0..3 {
        waiting.extend(producer.add_batch(Payload::Delayed(DELAY_MS)));
        producer.add_batch(Payload::Blank(5_000, Compression::None));
        producer.flush().await;
        random::pause(0..1_000).await;
    }
    if world().founding_level == FeatureLevel::V1 {
        return;
    }
    queue.until_led_by(location.brokers[0]).await;
    let mut worker = Session::new(group, queue, location.brokers[0], WorkerKind::AcceptsAll);
    while worker.exchange(true).await.is_some() && worker.held_count() > 0 {}
    worker.disconnect().await;
    for id in location.brokers {
        loop {
            let records = open_copy(id, |_| ()).and_then(|data| read_log(&data, location.log));
            let jobs = Vec::from_iter(records.unwrap().into_iter().map(|(_, job)| job));
            let is_whole = waiting.iter().all(|job| jobs.contains(job));
            assert!(is_whole, "lost: {waiting:?} wait, and broker {id} has only {jobs:?}");
            if jobs == waiting {
                break;
            }
            assert!(now_ms() < deadline_ms, "pinned: {waiting:?} keep {jobs:?} on broker {id}");
            random::pause(300..500).await;
        }
    }
}
