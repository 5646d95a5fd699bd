//! Applications whose transactions end in every way, and whose instances replace each other.

use tokio::task::JoinSet;

use super::PARTITIONS;
use super::journal::{Job, journal};
use super::producer::Producer;
use super::requests::{Application, Protocol, Refused};
use crate::clients::Partition;
use crate::random;
use crate::world::now_ms;

/// Others are free for the scripted transactions, as are the de-duplication ids below it.
pub const KEYS: usize = 8;

/// Its last instance may leave a transaction open.
pub async fn run(application: Application, until_ms: i64) {
    let mut instances = JoinSet::new();
    while now_ms() < until_ms {
        instances.spawn(work(Producer::start(application).await, until_ms));
        random::pause(500..3_000).await;
    }
    instances.join_all().await;
}

async fn work(mut producer: Producer, until_ms: i64) {
    producer.fetch_offset().await;
    loop {
        match transact(&mut producer).await {
            Ok(Next::Transaction) if random::percent(70) => {}
            Ok(Next::Transaction) => producer.fetch_offset().await,
            Ok(Next::Vanish) => break,
            Ok(Next::Recover) | Err(_) => match producer.recover().await {
                Ok(()) => producer.fetch_offset().await,
                Err(refused) => {
                    tracing::info!("an instance ends: {}", refused.refusal.message);
                    break;
                }
            },
        }
        if now_ms() >= until_ms {
            break;
        }
        random::pause(0..100).await;
    }
    producer.until_late_requests_have_arrived().await;
}

enum Next {
    Transaction,
    Recover,
    Vanish,
}

async fn transact(producer: &mut Producer) -> Result<Next, Refused> {
    let Application { protocol, timeout_ms, .. } = producer.application;
    producer.begin();
    for _ in 0..random::within(1..4) {
        producer.write(any_partition(), &jobs()).await?;
    }
    if random::percent(60) {
        producer.commit_offset().await?;
    }
    match random::below(100) {
        0..55 => producer.commit().await?,
        55..70 => producer.abort().await?,
        70..86 => {
            producer.write_late(any_partition(), &jobs()).await?;
            if random::percent(50) {
                producer.commit_offset_late().await?;
            }
            producer.abort().await?;
            // In the same epoch, nothing could keep those out of an older client's next transaction.
            if protocol == Protocol::Older {
                if random::percent(50) {
                    producer.until_late_requests_have_arrived().await;
                }
                return Ok(Next::Recover);
            }
        }
        86..90 => {
            random::pause(timeout_ms as u64 / 2..timeout_ms as u64 + 200).await;
            producer.commit().await?;
        }
        90..96 => {
            producer.commit_late();
            random::pause(0..100).await;
            return Ok(if random::percent(70) { Next::Recover } else { Next::Vanish });
        }
        _ => return Ok(Next::Vanish),
    }
    Ok(Next::Transaction)
}

fn any_partition() -> Partition {
    PARTITIONS[random::below(PARTITIONS.len())]
}

/// Transactions that are close in time share ids, whether they overlap, commit or abort.
fn jobs() -> Vec<Job> {
    let first_id = KEYS + journal().transaction_count() / 2;
    let job = |_| Job {
        key: random::below(KEYS),
        dedup_id: random::percent(40).then(|| first_id + random::below(3)),
        priority: random::percent(15).then(|| random::within(0..10)),
        delay_ms: random::percent(8).then(|| random::within(1..300)),
    };
    (0..random::within(1..4)).map(job).collect()
}
