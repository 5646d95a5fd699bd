//! Strangers, and how they become users and cease to be.

use std::time::Duration;

use guichet_client::Connection;
use guichet_kafka::Limits;
use guichet_model::ErrorCode;
use kacrab_protocol::generated::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::fuzz::encoded;
use crate::requests::*;
use crate::scram::{handshake, log_in, step};
use crate::support::{Grants, PASSWORD, TestBroker};
use crate::versions::try_every_version;

/// The broker would wait longer than any test for the rest of a login.
const PATIENT: Duration = Duration::from_secs(3_600);

async fn patient_broker() -> TestBroker {
    TestBroker::with_limits(Limits { login: PATIENT, ..Limits::default() }).await
}

/// What the broker sends before it closes the connection.
async fn answer_to(broker: &TestBroker, bytes: &[u8]) -> Vec<u8> {
    let mut stream = TcpStream::connect(&broker.login_address).await.unwrap();
    stream.write_all(bytes).await.unwrap();
    let mut answer = Vec::new();
    let closed = tokio::time::timeout(Duration::from_secs(30), stream.read_to_end(&mut answer));
    closed.await.expect("the connection stays open").ok();
    answer
}

fn framed(request: &[u8]) -> Vec<u8> {
    [&(request.len() as u32).to_be_bytes(), request].concat()
}

async fn assert_closed(connection: &mut Connection) {
    let error = connection.read_frame().await.unwrap_err().to_string();
    assert!(!error.contains("timed out"), "{error}");
}

#[tokio::test]
async fn a_stranger_gets_no_answer_from_any_other_api() {
    let broker = patient_broker().await;
    let mechanism = guichet_wire::convert::text("SCRAM-SHA-256");
    let handshake = framed(&encoded(&data!(SaslHandshakeRequestData { mechanism }), 1));
    for request in try_every_version(&broker).await {
        let key = ApiKey::from_i16(i16::from_be_bytes([request[0], request[1]])).unwrap();
        if !matches!(key, ApiKey::ApiVersions | ApiKey::SaslHandshake) {
            assert_eq!(answer_to(&broker, &framed(&request)).await, b"", "{key:?}");
        }
        if key != ApiKey::SaslAuthenticate {
            let answer = answer_to(&broker, &[&handshake[..], &framed(&request)].concat()).await;
            assert_eq!(answer, framed(&answer[4..]), "{key:?} was answered amid a login");
        }
    }
}

#[tokio::test]
async fn a_large_request_is_refused_by_its_size_alone() {
    let broker = patient_broker().await;
    for size in [8 * 1024 + 1, u32::MAX] {
        assert_eq!(answer_to(&broker, &size.to_be_bytes()).await, b"");
    }
}

#[tokio::test]
async fn a_stranger_cannot_stay() {
    let limits = Limits { login: Duration::from_millis(50), ..Limits::default() };
    assert_eq!(answer_to(&TestBroker::with_limits(limits).await, &[]).await, b"");
}

#[tokio::test]
async fn strangers_have_a_limit_of_their_own() {
    let limits = Limits { login: PATIENT, pending_logins: 2, ..Limits::default() };
    let broker = TestBroker::with_limits(limits).await;
    broker.user("shop", Grants::of(&["orders"], &[])).await;
    let mut present = vec![broker.connect_as("shop").await, broker.connect_as("shop").await];
    for _ in 0..2 {
        present.push(broker.connect_as_stranger().await);
    }
    assert_eq!(answer_to(&broker, &[]).await, b"");
    present.push(broker.connect().await);
    for connection in &mut present {
        connection.send(&ApiVersionsRequestData::default()).await.unwrap();
    }
}

#[tokio::test]
async fn another_mechanism_is_told_which_there_are() {
    let broker = patient_broker().await;
    let mut connection = broker.connect_as_stranger().await;
    let reply = handshake(&mut connection, "PLAIN").await;
    assert_eq!(reply.error_code, ErrorCode::UnsupportedSaslMechanism as i16);
    assert_eq!(format!("{:?}", reply.mechanisms).matches("SCRAM-SHA-").count(), 2);
    assert_closed(&mut connection).await;
}

#[tokio::test]
async fn an_unknown_user_looks_like_a_wrong_password() {
    let broker = patient_broker().await;
    broker.user("shop", Grants::default()).await;
    let salt_of = async |user| {
        let mut connection = broker.connect_as_stranger().await;
        handshake(&mut connection, "SCRAM-SHA-512").await;
        let challenge = step(&mut connection, format!("n,,n={user},r=x")).await.unwrap();
        challenge.split_once(",s=").unwrap().1.to_owned()
    };
    assert_eq!(salt_of("ghost").await, salt_of("ghost").await);
    assert_ne!(salt_of("ghost").await, salt_of("phantom").await);
    assert_eq!(salt_of("ghost").await.len(), salt_of("shop").await.len());

    let refusal_of = async |user, password| {
        let mut connection = broker.connect_as_stranger().await;
        let refusal = log_in(&mut connection, user, password).await.unwrap_err();
        assert_closed(&mut connection).await;
        refusal
    };
    let wrong = refusal_of("shop", "a guess").await;
    assert_eq!(wrong.error_code, ErrorCode::SaslAuthenticationFailed as i16);
    assert_eq!(refusal_of("ghost", PASSWORD).await, wrong);
}

#[tokio::test]
async fn a_user_who_loses_anything_loses_idle_connections_and_long_polls() {
    let broker = TestBroker::start().await;
    let topic = broker.topic("orders", 1).await;
    let reads = || Grants::of(&["audit"], &[("billing", "orders")]);
    broker.user("bystander", reads()).await;
    let mut bystander = broker.connect_as("bystander").await;
    let long_poll = FetchRequestData { max_wait_ms: 120_000, ..fetch_request(&topic, &[0]) };

    let new_password = Grants { password: Some("another"), ..reads() };
    for change in [Some(new_password), Some(Grants::of(&[], &[("billing", "orders")])), None] {
        broker.user("shop", reads()).await;
        let (mut idle, mut polling) =
            (broker.connect_as("shop").await, broker.connect_as("shop").await);
        polling.write(&long_poll, 12).await.unwrap();
        match change {
            Some(grants) => broker.user("shop", grants).await,
            None => broker.delete_user("shop").await,
        }
        assert_closed(&mut idle).await;
        assert_closed(&mut polling).await;
    }
    assert!(log_in(&mut broker.connect_as_stranger().await, "shop", PASSWORD).await.is_err());
    assert_eq!(list_offset(&mut bystander, &topic, LATEST).await.error_code, 0);
}

#[tokio::test]
async fn a_new_right_reaches_an_open_connection() {
    let broker = TestBroker::start().await;
    let topic = broker.topic("orders", 1).await;
    broker.user("shop", Grants::of(&["order"], &[])).await;
    let mut connection = broker.connect_as("shop").await;
    let denied = produce(&mut connection, &topic, 0, batch(1)).await;
    assert_eq!(denied.error_code, ErrorCode::TopicAuthorizationFailed as i16);

    broker.user("shop", Grants::of(&["order*"], &[])).await;
    assert_eq!(produce(&mut connection, &topic, 0, batch(1)).await.base_offset, 0);
}

#[tokio::test]
async fn users_outlast_a_restart() {
    let broker = TestBroker::start().await;
    broker.user("shop", Grants::default()).await;
    let broker = broker.restart().await;
    assert_eq!(log_in(&mut broker.connect_as_stranger().await, "shop", PASSWORD).await, Ok(()));
}
