//! A leader is cut off from its peers, and clients go on asking it while its successor serves.
//!
//! Accepts must stay final, delays must hold, and a producer must not be told that it is out of order.

use guichet_model::ErrorCode;
use guichet_records::Compression;

use crate::clients::{Partition, Payload, Producer};
use crate::run::check_history_so_far;
use crate::workers::{Session, WorkerKind};
use crate::world::broker_count;
use crate::{administrator, nemesis, random};

/// Past the election of a successor.
const DELAY_MS: i64 = 8_000;
/// More than one fetch takes, so that the old leader has some left.
const JOBS: usize = 10;

/// Nobody else may be working on the queues.
pub async fn run(group: &str, queues: [Partition; 2]) {
    // A frozen leader counts no ticks, so it cannot notice. The other races its successor.
    for (queue, is_frozen) in queues.into_iter().zip([true, false]) {
        depose(group, queue, is_frozen).await;
        administrator::until_healthy().await;
    }
}

async fn depose(group: &str, queue: Partition, is_frozen: bool) {
    let (mut producer, mut jobs) = (Producer::new(queue).await, 0);
    producer.add_batch(Payload::Delayed(DELAY_MS));
    while jobs < JOBS {
        producer.flush().await;
        jobs += producer.add_batch(Payload::Blank(100, Compression::None)).len();
    }
    producer.flush().await;

    let session = |broker| Session::new(group, queue, broker, WorkerKind::AcceptsAll);
    let (old, mut holder) = loop {
        let leader = queue.ask_for_leader().await;
        let mut holder = session(leader);
        if holder.exchange(true).await.is_some() && holder.held_count() > 0 {
            break (leader, holder);
        }
    };
    let stale_clients_return = async {
        let successor_works = async {
            let new = successor(queue, old).await;
            producer.turn_to(new);
            producer.add_batch(Payload::Blank(100, Compression::None));
            producer.flush().await;
            let mut worker = session(new);
            while worker.exchange(true).await.is_some() && worker.held_count() > 0 {}
            worker.disconnect().await;
        };
        // Long enough for the holder's accept to arrive.
        random::pause(50..100).await;
        if is_frozen {
            nemesis::freeze(old, successor_works).await;
        } else {
            successor_works.await;
        }
        let mut worker = session(old);
        producer.add_batch(Payload::Blank(100, Compression::None));
        let (_, answers) = tokio::join!(worker.exchange(true), producer.send_to(old));
        // A job that came back is the graver fault, and a panic would hide it.
        check_history_so_far();
        for refusal in answers.into_iter().filter_map(Result::err) {
            let is_true = refusal.code != ErrorCode::OutOfOrderSequenceNumber;
            assert!(is_true, "refused for no reason: a deposed leader said {refusal:?}");
        }
        worker.disconnect().await;
    };
    nemesis::isolate(old, async { tokio::join!(holder.exchange(false), stale_clients_return) })
        .await;
    holder.disconnect().await;
    producer.flush().await;
}

async fn successor(queue: Partition, old: usize) -> usize {
    loop {
        let other = (old + 1 + random::below(broker_count() - 1)) % broker_count();
        match queue.leader_according_to(other).await {
            Some(leader) if leader != old => return leader,
            _ => random::pause(10..50).await,
        }
    }
}
