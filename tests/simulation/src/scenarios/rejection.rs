//! A second group rejects every job of its topic, on small volumes.
//!
//! No broker may halt, and other topics must stay writable. Every letter must be written in the
//! end, though bulky ones, and those of a cluster from level 1, may need the volumes to grow.

use std::time::Duration;

use guichet_model::FeatureLevel;
use guichet_records::Compression;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::clients::{self, Partition, Payload};
use crate::disk::{TOTAL_BYTES, VOLUMES};
use crate::scenarios::{Scenario, scenario};
use crate::workers::{self, WorkerKind};
use crate::world::{broker_count, now_ms, world};
use crate::{administrator, random};

pub const VOLUME_BYTES: u64 = 16 << 20;
pub const GROUP: &str = "rejecters";
pub const QUEUE: Partition = Partition { topic: "poison", index: 0 };
pub const DEAD_LETTERS: Partition = Partition { topic: "rejecters-dead", index: 0 };

const JOB_BYTES: usize = 64 << 10;
const TIMEOUT: Duration = Duration::from_secs(60);

pub async fn fill_the_queue() {
    administrator::declare_topic(QUEUE.topic, 1, &[]).await;
    administrator::declare_group(GROUP, QUEUE.topic, &[]).await;
    let (jobs, payload) = match scenario() {
        Scenario::BulkyRejects => (100, Payload::Random(JOB_BYTES)),
        _ => {
            let codecs = [Compression::Zstd, Compression::Lz4, Compression::Gzip];
            (300, Payload::Blank(JOB_BYTES, codecs[random::below(codecs.len())]))
        }
    };
    clients::produce(QUEUE, payload, |sent| sent < jobs).await;
}

pub fn start_workers(tasks: &mut JoinSet<()>) {
    for _ in 0..4 {
        tasks.spawn(workers::work(GROUP, QUEUE, WorkerKind::RejectsAll));
    }
}

/// Once the faults are over. Letters that have no room may wait, but nothing else may.
pub async fn check_others_stay_writable(other: Partition, producers: JoinSet<()>) {
    let writing = async {
        producers.join_all().await;
        random::pause(3_000..3_001).await;
        let until_ms = now_ms() + 500;
        clients::produce(other, Payload::Mixed, |sent| sent == 0 || now_ms() < until_ms).await;
    };
    timeout(TIMEOUT, writing).await.expect("dead letters have taken the room of other topics");
    // At the first level, letters as large as these are not compressed.
    if scenario() == Scenario::BulkyRejects || world().founding_level == FeatureLevel::V1 {
        (0..broker_count()).for_each(|id| VOLUMES.with(id, |it| it.total_bytes = TOTAL_BYTES));
    }
    let draining = timeout(TIMEOUT, administrator::until_drained(GROUP));
    draining.await.expect("dead letters wait, though there is room for as much as their records");
}
