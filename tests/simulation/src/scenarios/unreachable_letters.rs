//! Jobs are rejected while their leader hears the leader of the dead letters, and cannot reach it.
//!
//! Every letter must be written in the end.

use guichet_records::Compression;

use crate::clients::{Partition, Payload, Producer};
use crate::workers::{Session, WorkerKind};
use crate::{administrator, nemesis, random};

/// Nobody else may be working on the queue.
pub async fn run(group: &str, queue: Partition, dead_letters: Partition) {
    let settings = [("errors.deadletterqueue.group.enable", "true")];
    administrator::declare_topic(dead_letters.topic, 1, &settings).await;
    let mut replicas = administrator::pin(queue).await.brokers;
    let source = replicas[0];
    let other = 1 + random::below(replicas.len() - 1);
    replicas.swap(0, other);
    administrator::move_to(dead_letters, &replicas).await;
    dead_letters.until_led_by(replicas[0]).await;
    queue.until_led_by(source).await;

    let mut producer = Producer::new(queue).await;
    producer.add_batch(Payload::Blank(100, Compression::None));
    producer.flush().await;
    let rejecting = async {
        let mut worker = Session::new(group, queue, source, WorkerKind::RejectsAll);
        while worker.exchange(true).await.is_some() && worker.held_count() > 0 {}
        worker.disconnect().await;
        // Until an attempt to write the letters has been given up.
        random::pause(7_000..9_000).await;
    };
    nemesis::cut(vec![(source, replicas[0])], rejecting).await;
}
