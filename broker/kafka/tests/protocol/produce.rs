use guichet_client::{Cluster, Producer};
use guichet_model::ErrorCode;
use guichet_records::{BatchBuilder, Compression, NewRecord};
use kacrab_protocol::generated::*;

use crate::requests::*;
use crate::support::{TestBroker, Topic};

#[tokio::test]
async fn a_batch_with_a_bad_checksum_is_refused_and_not_stored() {
    let broker = TestBroker::start().await;
    let (topic, mut connection) = (broker.topic("orders", 1).await, broker.connect().await);
    let mut flipped = batch(3).to_vec();
    *flipped.last_mut().unwrap() ^= 1;

    let refused = produce(&mut connection, &topic, 0, flipped.into()).await;
    assert_eq!((refused.error_code, refused.base_offset), (ErrorCode::CorruptMessage as i16, -1));
    assert_eq!(produce(&mut connection, &topic, 0, batch(1)).await.base_offset, 0);
}

#[tokio::test]
async fn the_topics_settings_decide_what_is_refused() {
    let broker = TestBroker::start().await;
    let mut connection = broker.connect().await;
    let cases = [
        (("max.message.bytes", "1000"), ErrorCode::MessageTooLarge),
        (("cleanup.policy", "compact"), ErrorCode::InvalidRecord),
        (("message.timestamp.before.max.ms", "1000"), ErrorCode::InvalidTimestamp),
    ];
    for (setting, error) in cases {
        let topic = broker.topic_with(setting.0, 1, &[setting]).await;
        let old_large_and_keyless = batch_with(BatchBuilder::new(), &[5], &[0; 2000]);
        let refused = produce(&mut connection, &topic, 0, old_large_and_keyless).await;
        assert_eq!(refused.error_code, error as i16, "{setting:?}");
        assert_eq!(list_offset(&mut connection, &topic, LATEST).await.offset, 0);
    }
}

#[tokio::test]
async fn each_partition_of_a_request_fails_alone() {
    let broker = TestBroker::start().await;
    let (topic, mut connection) = (broker.topic("orders", 2).await, broker.connect().await);
    let mut request = produce_request(&topic, 0, batch(1));
    for (topic, index) in [(&topic, 2), (&topic, -1), (&Topic::unknown(), 0), (&topic, 1)] {
        request.0.topic_data.extend(produce_request(topic, index, batch(1)).0.topic_data);
    }
    for (version, unknown_topic) in [(12, 3), (13, 100)] {
        let response = connection.send_version(&request, version).await.unwrap().0;
        let codes: Vec<_> =
            response.responses.iter().map(|t| t.partition_responses[0].error_code).collect();
        assert_eq!(codes, [0, 3, 3, unknown_topic, 0]);
    }
}

#[tokio::test]
async fn acks_0_gets_no_reply_and_a_failure_closes_the_connection() {
    let broker = TestBroker::start().await;
    let (topic, mut connection) = (broker.topic("orders", 1).await, broker.connect().await);
    let mut request = produce_request(&topic, 0, batch(2));
    request.0.acks = 0;
    connection.write(&request, 13).await.unwrap();
    assert_eq!(produce(&mut connection, &topic, 0, batch(1)).await.base_offset, 2);

    request.0.topic_data[0].partition_data[0].index = 9;
    connection.write(&request, 13).await.unwrap();
    assert!(connection.read_frame().await.unwrap_err().to_string().contains("end of file"));
}

#[tokio::test]
async fn acks_other_than_0_1_and_all_are_refused() {
    let broker = TestBroker::start().await;
    let (topic, mut connection) = (broker.topic("orders", 1).await, broker.connect().await);
    for (acks, code) in [(2, ErrorCode::InvalidRequiredAcks as i16), (1, 0)] {
        let mut request = produce_request(&topic, 0, batch(1));
        request.0.acks = acks;
        let response = connection.send(&request).await.unwrap().0;
        assert_eq!(response.responses[0].partition_responses[0].error_code, code);
    }
    assert_eq!(list_offset(&mut connection, &topic, LATEST).await.offset, 1);
}

#[tokio::test]
async fn a_retried_batch_is_stored_once_and_a_gap_is_refused() {
    let broker = TestBroker::start().await;
    let (topic, mut connection) = (broker.topic("orders", 1).await, broker.connect().await);
    let id = connection.send(&InitProducerIdRequestData::default()).await.unwrap().producer_id;
    let mut answers = Vec::new();
    for base_sequence in [0, 2, 0, 9] {
        let builder =
            BatchBuilder::new().producer(guichet_records::Producer { id, epoch: 0, base_sequence });
        let answer =
            produce(&mut connection, &topic, 0, batch_with(builder, &[now_ms(); 2], b"")).await;
        answers.push((answer.error_code, answer.base_offset));
    }
    assert_eq!(answers, [(0, 0), (0, 2), (0, 0), (ErrorCode::OutOfOrderSequenceNumber as i16, -1)]);
}

#[tokio::test]
async fn zstd_is_kept_from_versions_that_predate_it() {
    let broker = TestBroker::start().await;
    let (topic, mut connection) = (broker.topic("orders", 1).await, broker.connect().await);
    let zstd = batch_with(BatchBuilder::new().compression(Compression::Zstd), &[now_ms()], b"job");
    let unsupported = ErrorCode::UnsupportedCompressionType as i16;
    for (version, code) in [(6, unsupported), (7, 0)] {
        let request = produce_request(&topic, 0, zstd.clone());
        let response = connection.send_version(&request, version).await.unwrap().0;
        assert_eq!(response.responses[0].partition_responses[0].error_code, code);
    }
    for (version, code) in [(9, unsupported), (10, 0)] {
        let response =
            connection.send_version(&fetch_request(&topic, &[0]), version).await.unwrap();
        assert_eq!(response.responses[0].partitions[0].error_code, code);
    }
}

#[tokio::test]
async fn what_the_client_sends_is_what_it_reads() {
    let broker = TestBroker::start().await;
    broker.topic("orders", 2).await;
    let mut producer = Producer::new(Cluster::new([&broker.address]));
    let record = NewRecord { timestamp: now_ms(), key: Some(b"k"), ..Default::default() };
    assert_eq!(producer.send("orders", 1, &[record; 2]).await.unwrap(), 0);
    assert_eq!(producer.send("orders", 1, &[record]).await.unwrap(), 2);

    assert_eq!(producer.cluster().offsets("orders", 1).await.unwrap(), 0..3);
    let read = producer.cluster().read("orders", 1, 1).await.unwrap();
    let seen: Vec<_> =
        read.iter().map(|r| (r.offset, r.key.as_deref(), r.value.as_deref())).collect();
    assert_eq!(seen, [(1, record.key, None), (2, record.key, None)]);
}
