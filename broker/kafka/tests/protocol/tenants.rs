//! What one tenant's connections cannot do to the others.

use std::time::Duration;

use guichet_kafka::Limits;
use guichet_wire::convert::text;
use kacrab_protocol::generated::FetchRequestData;
use kacrab_protocol::generated::fetch_request::ForgottenTopic;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::requests::*;
use crate::support::{TestBroker, Topic, eventually};

/// Of a little over 8,000 bytes.
fn large_fetch(topic: &Topic, max_wait_ms: i32) -> FetchRequestData {
    let padding = data!(ForgottenTopic { topic: text(""), partitions: vec![0; 2_000] });
    FetchRequestData {
        max_wait_ms,
        forgotten_topics_data: vec![padding],
        ..fetch_request(topic, &[0])
    }
}

#[tokio::test]
async fn a_tenant_whose_requests_would_fill_the_memory_holds_up_only_itself() {
    let limits = Limits { other_request_bytes: 40_000, ..Limits::default() };
    let broker = TestBroker::with_limits(limits).await;
    let (user, topic) = (broker.tenant("noisy").await, broker.topic("noisy.empty", 1).await);
    let mut waiting = JoinSet::new();
    for _ in 0..8 {
        let (mut connection, request) =
            (broker.connect_as(&user).await, large_fetch(&topic, 100_000));
        waiting.spawn(async move { connection.send(&request).await.map(drop) });
    }
    let brief = large_fetch(&topic, 0);
    eventually(async || {
        let mut own = broker.connect_as(&user).await;
        timeout(Duration::from_millis(200), own.send(&brief)).await.is_err()
    })
    .await;

    assert_eq!(fetch(&mut broker.connect().await, &brief).await[0].error_code, 0);
    assert!(waiting.try_join_next().is_none());
}
