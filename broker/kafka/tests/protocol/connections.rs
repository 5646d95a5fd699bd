//! Framing, order and limits: what one connection may do, and what it cannot do to the others.

use std::cell::Cell;
use std::io::ErrorKind;
use std::time::Duration;

use bytes::BufMut;
use futures::future::{join, join_all};
use guichet_client::Connection;
use guichet_kafka::Limits;
use guichet_kafka::limits::{LISTS, RECORDS};
use guichet_records::BatchBuilder;
use guichet_wire::codec::produce::ProduceRequest;
use kacrab_protocol::generated::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::requests::*;
use crate::support::{TestBroker, Topic, eventually};

const STALL: Duration = Duration::from_millis(200);

/// A frame with a null client id and no tagged fields in its header.
fn frame(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_u32(10 + body.len() as u32);
    frame.put_i16(key);
    frame.put_i16(version);
    frame.put_i32(77);
    frame.put_i16(-1);
    frame.put(body);
    frame
}

fn claim(size: usize, key: i16) -> Vec<u8> {
    [&(size as u32).to_be_bytes()[..], &key.to_be_bytes()].concat()
}

async fn sent(broker: &TestBroker, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(&broker.address).await.unwrap();
    stream.write_all(bytes).await.unwrap();
    stream
}

async fn read_reply(stream: &mut TcpStream) -> Vec<u8> {
    let mut reply = vec![0; stream.read_u32().await.unwrap() as usize];
    stream.read_exact(&mut reply).await.unwrap();
    reply
}

async fn is_closed_unanswered(stream: &mut TcpStream) -> bool {
    matches!(timeout(Duration::from_secs(10), stream.read(&mut [0])).await, Ok(Ok(0) | Err(_)))
}

async fn is_served(connection: &mut Connection) -> bool {
    connection.send(&ApiVersionsRequestData::default()).await.is_ok()
}

#[tokio::test]
async fn a_bad_frame_costs_only_its_own_connection() {
    let broker = TestBroker::start().await;
    let mut bystander = broker.connect().await;
    let produce_of_many_topics = [&[0xff, 0xff, 0, 1, 0, 0, 0, 0][..], &[0x7f; 4]].concat();
    let bad = [
        ("negative size", vec![0xff; 8]),
        ("empty", vec![0; 8]),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("TLS", vec![0x16, 3, 1, 2, 0, 1, 0, 1]),
        ("oversized produce", claim(RECORDS + 1, 0)),
        ("oversized metadata", claim(LISTS + 1, 3)),
        ("unknown API", frame(999, 0, &[])),
        ("unserved API", frame(ApiKey::Vote as i16, 0, &[])),
        ("unknown version", frame(3, 99, &[])),
        ("negative version", frame(3, -1, &[])),
        ("no body", frame(3, 1, &[])),
        ("list longer than the frame", frame(3, 1, &[0x7f, 0xff, 0xff, 0xff])),
        ("name that is not UTF-8", frame(3, 1, &[0, 0, 0, 1, 0, 1, 0xff])),
        ("countless tagged fields", frame(3, 9, &[0xff, 0xff, 0xff, 0xff, 0x07])),
        ("countless topics to produce to", frame(0, 3, &produce_of_many_topics)),
    ];
    for (what, bytes) in bad {
        assert!(is_closed_unanswered(&mut sent(&broker, &bytes).await).await, "{what}");
        assert!(is_served(&mut bystander).await, "{what}");
    }
}

#[tokio::test]
async fn a_client_newer_than_the_broker_is_told_which_version_to_try() {
    let broker = TestBroker::start().await;
    let mut stream = sent(&broker, &frame(18, 5, b"\0whatever version 5 holds")).await;
    let correlation_error_and_one_range = [0, 0, 0, 77, 0, 35, 0, 0, 0, 1, 0, 18, 0, 0, 0, 4];
    assert_eq!(read_reply(&mut stream).await, correlation_error_and_one_range);

    stream.write_all(&frame(18, 0, &[])).await.unwrap();
    assert_eq!(read_reply(&mut stream).await[4..6], [0, 0]);
}

#[tokio::test]
async fn a_request_may_trickle_in_and_have_surplus_bytes() {
    let broker = TestBroker::start().await;
    let mut stream = sent(&broker, &[]).await;
    stream.set_nodelay(true).unwrap();
    for byte in frame(18, 0, &[0; 3]) {
        stream.write_all(&[byte]).await.unwrap();
        sleep(Duration::from_millis(1)).await;
    }
    assert_eq!(read_reply(&mut stream).await[..6], [0, 0, 0, 77, 0, 0]);
}

#[tokio::test]
async fn a_half_sent_request_runs_out_of_time_and_an_idle_connection_does_not() {
    let broker = TestBroker::with_limits(Limits { stall: STALL, ..Limits::default() }).await;
    let mut idle = broker.connect().await;
    assert!(is_served(&mut idle).await);
    for half in [&[0, 0][..], &frame(18, 0, &[])[..9]] {
        assert!(is_closed_unanswered(&mut sent(&broker, half).await).await);
    }
    let mut trickling = sent(&broker, &claim(LISTS, 3)).await;
    eventually(async || trickling.write_all(&[0]).await.is_err()).await;
    assert!(is_served(&mut idle).await);
}

#[tokio::test]
async fn pipelined_produces_are_stored_and_answered_in_order() {
    let broker = TestBroker::start().await;
    let topic = broker.topic("orders", 1).await;
    let mut connection = broker.connect().await;
    let mut ids = Vec::new();
    for _ in 0..200 {
        ids.push(connection.write(&produce_request(&topic, 0, batch(1)), 13).await.unwrap());
    }
    let last = connection.write(&list_offsets_request(&topic, LATEST), 7).await.unwrap();

    for (id, offset) in ids.into_iter().zip(0..) {
        let reply = connection.read::<ProduceRequest>(id, 13).await.unwrap().0;
        assert_eq!(reply.responses[0].partition_responses[0].base_offset, offset);
    }
    let end = connection.read::<ListOffsetsRequestData>(last, 7).await.unwrap();
    assert_eq!(end.topics[0].partitions[0].offset, 200);
}

#[tokio::test]
async fn past_the_connection_limit_a_client_is_turned_away_until_another_leaves() {
    let broker = TestBroker::with_limits(Limits { connections: 1, ..Limits::default() }).await;
    let mut first = broker.connect().await;
    assert!(is_served(&mut first).await);
    assert!(!is_served(&mut broker.connect().await).await);

    drop(first);
    eventually(async || is_served(&mut broker.connect().await).await).await;
}

#[tokio::test]
async fn a_client_that_leaves_during_a_long_poll_is_noticed() {
    let broker = TestBroker::with_limits(Limits { connections: 1, ..Limits::default() }).await;
    let topic = broker.topic("orders", 1).await;
    let endless = FetchRequestData { max_wait_ms: i32::MAX, ..fetch_request(&topic, &[0]) };
    // The larger number leaves unread requests between the broker and the end of the stream.
    for queued_behind in [0, 1000] {
        let mut connection = broker.connect().await;
        while !is_served(&mut connection).await {
            connection = broker.connect().await;
        }
        connection.write(&endless, 17).await.unwrap();
        for _ in 0..queued_behind {
            connection.write(&ApiVersionsRequestData::default(), 0).await.unwrap();
        }
        drop(connection);
        eventually(async || is_served(&mut broker.connect().await).await).await;
    }
}

/// Stalled clients never run out of time, so only their eviction lets others go on.
fn with_little_memory() -> Limits {
    Limits {
        produce_bytes: 1 << 20,
        other_request_bytes: 1 << 20,
        reply_bytes: 1 << 20,
        stall: Duration::from_secs(3600),
        ..Limits::default()
    }
}

/// A client that sends `sent_bytes` of a request, and no more.
async fn stalled(broker: &TestBroker, key: ApiKey, size: usize, sent_bytes: usize) -> TcpStream {
    let bytes = [frame(18, 0, &[]), claim(size, key as i16), vec![0; sent_bytes - 2]].concat();
    let mut stream = sent(broker, &bytes).await;
    // This reply shows that the broker has come to the request.
    read_reply(&mut stream).await;
    stream
}

async fn stalled_producers(broker: &TestBroker, size: usize, sent_bytes: usize) -> Vec<TcpStream> {
    join_all((0..100).map(|_| stalled(broker, ApiKey::Produce, size, sent_bytes))).await
}

fn count_open(streams: &[TcpStream]) -> usize {
    let is_open = |stream: &&TcpStream| {
        stream.try_read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    };
    streams.iter().filter(is_open).count()
}

async fn write(broker: &TestBroker, topic: &Topic, bytes: usize) {
    let batch = batch_with(BatchBuilder::new(), &[now_ms()], &vec![7; bytes]);
    assert_eq!(produce(&mut broker.connect().await, topic, 0, batch).await.error_code, 0);
}

#[tokio::test]
async fn claims_of_produces_take_no_memory() {
    let broker = TestBroker::with_limits(with_little_memory()).await;
    let topic = broker.topic("orders", 1).await;
    for size in [8_000, 100_000, 1_000_000, RECORDS] {
        let stalled = stalled_producers(&broker, size, 100).await;
        write(&broker, &topic, (size - 1_000).min(1_000_000)).await;
        assert_eq!(count_open(&stalled), stalled.len());
    }
}

#[tokio::test]
async fn a_smaller_produce_does_not_wait_for_a_stalled_one_to_be_dropped() {
    let broker = TestBroker::with_limits(with_little_memory()).await;
    let topic = broker.topic("orders", 1).await;
    let mut hogs = Vec::new();
    for (size, smaller) in [(RECORDS, 1_000_000), (1 << 20, 100_000)] {
        hogs.push(stalled(&broker, ApiKey::Produce, size, 20_000).await);
        write(&broker, &topic, smaller).await;
    }
    for _ in 0..4 {
        hogs.push(stalled(&broker, ApiKey::Produce, 128 << 10, 20_000).await);
    }
    write(&broker, &topic, 100).await;
    assert_eq!(count_open(&hogs), hogs.len());
}

#[tokio::test]
async fn a_large_produce_passes_the_line_of_stalled_ones() {
    let broker = TestBroker::with_limits(with_little_memory()).await;
    let topic = broker.topic("orders", 1).await;
    let stalled = stalled_producers(&broker, 1_000_000, 20_000).await;
    write(&broker, &topic, 900_000).await;
    assert!(count_open(&stalled) > stalled.len() / 2);
}

#[tokio::test]
async fn a_trickle_keeps_no_memory_that_another_request_wants() {
    let broker = TestBroker::with_limits(with_little_memory()).await;
    let topic = broker.topic("orders", 1).await;
    let long_list = frame(18, 0, &[0; 100_000]);
    for key in [ApiKey::Produce, ApiKey::Metadata] {
        let mut trickling = stalled(&broker, key, 1 << 20, 20_000).await;
        let others = async {
            write(&broker, &topic, 900_000).await;
            read_reply(&mut sent(&broker, &long_list).await).await;
        };
        tokio::join!(others, eventually(async || trickling.write_all(&[0]).await.is_err()));
    }
}

#[tokio::test]
async fn a_producer_that_reads_no_replies_keeps_no_memory_that_another_wants() {
    let broker = TestBroker::with_limits(with_little_memory()).await;
    let topic = broker.topic("orders", 1).await;
    // Each is refused with a reply that is several times as long.
    let mut body = vec![0xff, 0xff, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, b'x'];
    body.put_u32(20_000);
    (0..20_000).for_each(|_| body.put_u64(0));
    let refused = frame(0, 8, &body);
    let mut deaf = sent(&broker, &[]).await;
    let is_dropped = Cell::new(false);
    let sending = async {
        while deaf.write_all(&refused).await.is_ok() {}
        is_dropped.set(true);
    };
    let others = eventually(async || {
        join(write(&broker, &topic, 900_000), write(&broker, &topic, 900_000)).await;
        is_dropped.get()
    });
    join(sending, others).await;
}

#[tokio::test]
async fn readers_that_take_no_replies_are_dropped_once_those_overflow() {
    let limits = Limits { connections: 8, ..with_little_memory() };
    let broker = TestBroker::with_limits(limits).await;
    let topic = broker.topic("orders", 1).await;
    let mut reader = broker.connect().await;
    let large = batch_with(BatchBuilder::new(), &[now_ms()], &[0; 900_000]);
    assert_eq!(produce(&mut reader, &topic, 0, large).await.error_code, 0);
    let mut deaf = Vec::new();
    for _ in 1..limits.connections {
        let mut connection = broker.connect().await;
        for _ in 0..100 {
            connection.write(&fetch_request(&topic, &[0]), 17).await.unwrap();
        }
        deaf.push(connection);
    }
    eventually(async || is_served(&mut broker.connect().await).await).await;
    let reply = reader.send(&fetch_request(&topic, &[0])).await.unwrap();
    assert!(reply.responses[0].partitions[0].records.as_ref().unwrap().len() > 900_000);
}

#[tokio::test]
async fn a_large_batch_takes_a_turn_by_its_size_and_keeps_it_until_it_is_sent() {
    let limits = Limits { stall: Duration::from_secs(3600), ..Limits::default() };
    let broker = TestBroker::with_limits(limits).await;
    broker.set(&[("message.max.bytes", "26214400")]).await;
    let (files, orders) = (broker.topic("files", 1).await, broker.topic("orders", 1).await);
    write(&broker, &files, 24 << 20).await;
    write(&broker, &orders, 100).await;
    broker.set(&[("message.max.bytes", "1000")]).await;
    let broker = broker.restart().await;
    let mut reader = broker.connect().await;
    let mut size = async |topic: &Topic| {
        fetch(&mut reader, &fetch_request(topic, &[0])).await[0].records.as_ref().unwrap().len()
    };
    eventually(async || size(&orders).await > 0 && size(&files).await > 0).await;

    // Fetch version 4, for the first batch of `files`.
    let mut body = [-1, 0, 1, 1].map(i32::to_be_bytes).concat();
    body.extend(b"\0\0\0\0\x01\0\x05files\0\0\0\x01");
    body.extend([0, 0, 0, 1].map(i32::to_be_bytes).concat());
    let mut deaf = Vec::new();
    for _ in 0..2 {
        let mut stream = sent(&broker, &frame(1, 4, &body)).await;
        let length = stream.read_u32().await.unwrap();
        assert!(length > 24 << 20);
        deaf.push((stream, u64::from(length)));
    }
    assert!(size(&orders).await > 100);
    assert!(size(&files).await > 24 << 20);
    let is_cut = deaf.into_iter().map(async |(stream, length)| {
        let read = tokio::io::copy(&mut stream.take(length), &mut tokio::io::sink()).await;
        read.ok() != Some(length)
    });
    assert!(join_all(is_cut).await.contains(&true), "the third reader needed one of their turns");
}

#[tokio::test]
async fn produces_that_together_exceed_the_memory_all_get_through() {
    let broker =
        TestBroker::with_limits(Limits { produce_bytes: 2 << 20, ..Limits::default() }).await;
    let topic = broker.topic_with("orders", 1, &[("max.message.bytes", "4000000")]).await;
    let large = batch_with(BatchBuilder::new(), &[now_ms()], &vec![7; 3 << 20]);
    let produces = (0..6).map(async |_| {
        produce(&mut broker.connect().await, &topic, 0, large.clone()).await.base_offset
    });
    let mut offsets = join_all(produces).await;
    offsets.sort_unstable();
    assert_eq!(offsets, [0, 1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn a_client_that_stops_reading_is_dropped() {
    let limits = Limits { connections: 1, stall: STALL, ..Limits::default() };
    let broker = TestBroker::with_limits(limits).await;
    let topic = broker.topic("orders", 1).await;
    let mut deaf = broker.connect().await;
    let large = batch_with(BatchBuilder::new(), &[now_ms()], &[0; 900_000]);
    assert_eq!(produce(&mut deaf, &topic, 0, large).await.error_code, 0);
    for _ in 0..100 {
        deaf.write(&fetch_request(&topic, &[0]), 17).await.unwrap();
    }
    eventually(async || is_served(&mut broker.connect().await).await).await;
}

#[tokio::test]
async fn a_client_that_comes_before_the_broker_serves_is_kept_waiting_and_then_answered() {
    let broker = TestBroker::unfounded(Limits::default()).await;
    let mut early = TcpStream::connect(&broker.address).await.unwrap();
    early.write_all(&frame(ApiKey::ApiVersions as i16, 0, &[])).await.unwrap();
    assert!(timeout(STALL, early.read_i32()).await.is_err());
    let _broker = broker.founded().await;
    assert!(early.read_i32().await.unwrap() > 0);
}

#[tokio::test]
async fn a_broker_that_stops_gives_a_new_client_time_for_its_first_requests() {
    let broker = TestBroker::start().await;
    let (close, closed) = tokio::sync::oneshot::channel();
    let (address, serving) = broker.listen_until(async { closed.await.unwrap() }).await;
    let (connected_at, versions) = (tokio::time::Instant::now(), frame(18, 0, &[]));
    let mut client = TcpStream::connect(&address).await.unwrap();
    client.write_all(&versions).await.unwrap();
    read_reply(&mut client).await;

    close.send(()).unwrap();
    let connections = serving.await.unwrap();
    assert!(connected_at.elapsed() >= Duration::from_millis(500));
    client.write_all(&versions).await.unwrap();
    read_reply(&mut client).await;
    drop(connections);
    assert!(is_closed_unanswered(&mut client).await);
}
