use guichet_model::ErrorCode;
use guichet_wire::convert::text;
use kacrab_protocol::generated::*;

use crate::requests::*;
use crate::support::{TestBroker, Topic};

#[tokio::test]
async fn an_empty_partition_gives_no_records_rather_than_null() {
    let broker = TestBroker::start().await;
    let (topic, mut connection) = (broker.topic("orders", 1).await, broker.connect().await);
    let request = FetchRequestData { max_wait_ms: 20, ..fetch_request(&topic, &[0]) };
    let fetched = &fetch(&mut connection, &request).await[0];
    assert_eq!((fetched.error_code, fetched.high_watermark, base_offsets(fetched)), (0, 0, vec![]));
}

#[tokio::test]
async fn a_long_poll_ends_once_min_bytes_have_been_written() {
    let broker = TestBroker::start().await;
    let topic = broker.topic("orders", 2).await;
    let (mut consumer, mut producer) = (broker.connect().await, broker.connect().await);
    let min_bytes = 2 * batch(1).len() as i32;
    let request =
        FetchRequestData { max_wait_ms: i32::MAX, min_bytes, ..fetch_request(&topic, &[0, 0]) };
    let id = consumer.write(&request, 17).await.unwrap();
    for partition in [1, 0] {
        produce(&mut producer, &topic, partition, batch(1)).await;
    }
    let response = consumer.read::<FetchRequestData>(id, 17).await.unwrap();
    let offsets: Vec<_> = response.responses[0].partitions.iter().map(base_offsets).collect();
    assert_eq!(offsets, [[0], [0]]);
}

#[tokio::test]
async fn byte_limits_hold_but_for_the_very_first_batch() {
    let broker = TestBroker::start().await;
    let (topic, mut connection) = (broker.topic("orders", 2).await, broker.connect().await);
    for partition in [0, 0, 0, 1, 1, 1] {
        produce(&mut connection, &topic, partition, batch(2)).await;
    }
    let size = batch(2).len() as i32;
    let cases: [(i32, i32, [&[i64]; 2]); 5] = [
        (1, i32::MAX, [&[0], &[]]),
        (i32::MAX, 1, [&[0], &[]]),
        (i32::MAX, 2 * size, [&[0, 2], &[0, 2]]),
        (4 * size, i32::MAX, [&[0, 2, 4], &[0]]),
        (4 * size - 1, i32::MAX, [&[0, 2, 4], &[]]),
    ];
    for (max_bytes, partition_max_bytes, expected) in cases {
        // Offset 1 lies inside the first batch.
        let mut request = FetchRequestData { max_bytes, ..fetch_request(&topic, &[1, 0]) };
        request.topics[0]
            .partitions
            .iter_mut()
            .for_each(|p| p.partition_max_bytes = partition_max_bytes);
        let offsets: Vec<_> =
            fetch(&mut connection, &request).await.iter().map(base_offsets).collect();
        assert_eq!(offsets, expected, "{max_bytes} in all, {partition_max_bytes} each");
    }
}

#[tokio::test]
async fn the_brokers_own_limit_holds_too() {
    let broker = TestBroker::start().await;
    let (topic, mut connection) = (broker.topic("orders", 1).await, broker.connect().await);
    for _ in 0..3 {
        produce(&mut connection, &topic, 0, batch(200)).await;
    }
    for (most, expected) in [(1024, &[0][..]), (2 * batch(200).len(), &[0, 200])] {
        broker.set(&[("fetch.max.bytes", &most.to_string())]).await;
        let fetched = fetch(&mut connection, &fetch_request(&topic, &[0])).await;
        assert_eq!(base_offsets(&fetched[0]), expected);
    }
}

#[tokio::test]
async fn an_error_ends_the_wait_and_concerns_one_partition() {
    let broker = TestBroker::start().await;
    let (topic, mut connection) = (broker.topic("orders", 3).await, broker.connect().await);
    let request =
        FetchRequestData { max_wait_ms: i32::MAX, ..fetch_request(&topic, &[0, 1, -1, 0]) };
    let codes: Vec<_> =
        fetch(&mut connection, &request).await.iter().map(|p| p.error_code).collect();
    assert_eq!(codes, [0, 1, 1, 3]);

    let unknown = fetch(&mut connection, &fetch_request(&Topic::unknown(), &[0])).await;
    assert_eq!(unknown[0].error_code, ErrorCode::UnknownTopicId as i16);
}

#[tokio::test]
async fn the_clients_leader_epoch_must_be_the_brokers() {
    let broker = TestBroker::start().await;
    let (topic, mut connection) = (broker.topic("orders", 1).await, broker.connect().await);
    let epoch = list_offset(&mut connection, &topic, LATEST).await.leader_epoch;
    let mut answers = Vec::new();
    for current_leader_epoch in [epoch - 1, epoch, epoch + 1] {
        let mut request = fetch_request(&topic, &[0]);
        request.topics[0].partitions[0].current_leader_epoch = current_leader_epoch;
        let fetched = &fetch(&mut connection, &request).await[0];
        answers.push((fetched.error_code, fetched.current_leader.leader_epoch));
    }
    assert_eq!(answers, [(74, epoch), (0, -1), (75, -1)]);
}

#[tokio::test]
async fn a_fetch_session_is_never_opened() {
    let broker = TestBroker::start().await;
    let (topic, mut connection) = (broker.topic("orders", 1).await, broker.connect().await);
    for (session_id, session_epoch, code) in [(0, 0, 0), (5, -1, 0), (5, 1, 70)] {
        let request = FetchRequestData { session_id, session_epoch, ..fetch_request(&topic, &[0]) };
        let response = connection.send(&request).await.unwrap();
        assert_eq!((response.error_code, response.session_id), (code, 0));
    }
}

#[tokio::test]
async fn old_data_comes_in_small_replies_only_beside_workers() {
    let broker = TestBroker::start().await;
    let (topic, mut connection) = (broker.topic("orders", 2).await, broker.connect().await);
    for partition in [0, 1] {
        let large = batch_with(Default::default(), &[now_ms()], &vec![0; 600 << 10]);
        produce(&mut connection, &topic, partition, large).await;
    }
    let broker = broker.restart().await;
    let (topic, mut connection) = (broker.topic("orders", 2).await, broker.connect().await);
    let mut batches_in_a_reply = async || {
        let fetched = fetch(&mut connection, &fetch_request(&topic, &[0, 0])).await;
        fetched.iter().flat_map(base_offsets).count()
    };
    assert_eq!(batches_in_a_reply().await, 2);
    let mut worker = broker.connect().await;
    let (group_id, member_id) = (Some(text("billing")), Some(text("a")));
    let opened = worker.send(&data!(ShareFetchRequestData { group_id, member_id })).await;
    assert_eq!((opened.unwrap().error_code, batches_in_a_reply().await), (0, 1));
}
