use guichet_cluster::QueueDefinition;
use guichet_model::TopicPartition;
use guichet_records::{BatchBuilder, NewRecord, RecordHeader};
use serde_json::{Value, json};

use super::*;
use crate::Kind;

fn received(batch: BatchBuilder, is_fifo: bool) -> Value {
    let all = &Selection::new(vec!["All".into()]).unwrap();
    let delivery = Delivery {
        partition: TopicPartition { topic: TopicId::default(), partition: 0 },
        is_fifo,
        receipt_handle: String::new(),
        deliveries: 1,
        first_ms: 2,
        wanted: all,
        wanted_of_system: all,
    };
    let opened = batch.finish().open().unwrap();
    json!(Message::of(&opened.records().next().unwrap().unwrap(), delivery))
}

fn sent(message: &Value, queue: &QueueDefinition) -> Result<BatchBuilder, Kind> {
    let message: NewMessage = serde_json::from_value(message.clone()).unwrap();
    let mut batch = BatchBuilder::new();
    message.into_draft(queue, true, None, 0).map_err(|it| it.kind)?.push_to(&mut batch, 1);
    Ok(batch)
}

fn record(key: Option<&[u8]>, value: Option<&[u8]>, headers: &[RecordHeader<'_>]) -> BatchBuilder {
    let mut batch = BatchBuilder::new();
    batch.push(NewRecord { timestamp: 1, key, value, headers });
    batch
}

fn text(value: &str) -> Value {
    json!({"DataType": "String", "StringValue": value})
}

#[test]
fn the_digest_of_attributes_is_that_of_aws() {
    let attributes = [("MyAttribute".into(), Attribute::of(b"foobar"))].into();
    assert_eq!(attribute::digest(&attributes).unwrap(), "adb59cd4678ea5a855436b949cd07ab6");
}

#[test]
fn a_message_comes_back_as_it_was_sent() {
    let attributes = json!({
        "plain": text("é"),
        "count": {"DataType": "Number.int", "StringValue": "-1.5e3"},
        "looks-like-text": {"DataType": "Binary", "BinaryValue": "YWJj"},
        "bytes": {"DataType": "Binary", "BinaryValue": "AP8="},
    });
    let message = json!({"MessageBody": "\ta\u{10000}", "MessageAttributes": attributes, "DelaySeconds": 5, "MessageGroupId": "shop"});
    let got = received(sent(&message, &QueueDefinition::default()).unwrap(), false);
    assert_eq!((&got["Body"], &got["MessageAttributes"]), (&message["MessageBody"], &attributes));
    assert_eq!(got["Attributes"]["MessageGroupId"], "shop");
}

#[test]
fn an_id_within_a_group_comes_back_without_it() {
    let mut queue = QueueDefinition { is_fifo: true, ..QueueDefinition::default() };
    queue.attributes.deduplicates_within_group = true;
    let message = json!({"MessageBody": "a", "MessageGroupId": "g", "MessageDeduplicationId": "d"});
    let got = received(sent(&message, &queue).unwrap(), true);
    let system = &got["Attributes"];
    assert_eq!(
        (&system["MessageGroupId"], &system["MessageDeduplicationId"]),
        (&json!("g"), &json!("d"))
    );
    assert_eq!(got.get("MessageAttributes"), None);
}

#[test]
fn any_key_and_value_survive_a_receive_and_a_send() {
    let parts: [Option<&[u8]>; 5] =
        [None, Some(b"-"), Some(b"\0"), Some(b"\xff"), Some("\u{FFFF}".as_bytes())];
    let values = || parts.into_iter().chain([Some(&b""[..])]);
    for (key, value) in parts.into_iter().flat_map(|key| values().map(move |it| (key, it))) {
        let got = received(record(key, value, &[]), false);
        let again =
            json!({"MessageBody": got["Body"], "MessageAttributes": got.get("MessageAttributes")});
        let batch = sent(&again, &QueueDefinition::default()).unwrap();
        assert_eq!(batch.finish().bytes(), record(key, value, &[]).finish().bytes());
    }
}

#[test]
fn headers_that_are_no_attributes_are_listed_in_one() {
    let header = |key: &'static str, value: Option<&'static [u8]>| RecordHeader {
        key: key.as_bytes(),
        value,
    };
    let headers = [
        header("a", Some(b"1")),
        header("a", Some(b"2")),
        header("b c", Some(b"3")),
        header("d", None),
    ];
    let got = received(record(None, Some(b"x"), &headers), false);
    let others = text(r#"[["YQ==","Mg=="],["YiBj","Mw=="],["ZA==",null]]"#);
    assert_eq!(got["MessageAttributes"], json!({"a": text("1"), "guichet.headers": others}));

    let many =
        ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k"].map(|it| header(it, Some(b"1")));
    let got = received(record(None, Some(b"x"), &many), false);
    assert_eq!(got["MessageAttributes"].as_object().unwrap().len(), MAX_ATTRIBUTES);
    assert_eq!(
        got["MessageAttributes"]["guichet.headers"],
        text(r#"[["ag==","MQ=="],["aw==","MQ=="]]"#)
    );
}

#[test]
fn what_sqs_refuses_is_refused() {
    let with = |name: &str, attribute: Value| json!({"MessageBody": "a", "MessageAttributes": {name: attribute}});
    let mut cases = vec![
        (json!({}), Kind::MissingParameter),
        (json!({"MessageBody": "\u{1}"}), Kind::InvalidMessageContents),
        (json!({"MessageBody": "a".repeat((1 << 20) + 1)}), Kind::InvalidParameterValue),
        (json!({"MessageBody": "a", "DelaySeconds": 901}), Kind::InvalidParameterValue),
        (json!({"MessageBody": "a", "MessageDeduplicationId": "d"}), Kind::InvalidParameterValue),
        (
            with("n", json!({"DataType": "Number", "StringValue": "inf"})),
            Kind::InvalidParameterValue,
        ),
        (with("n", text("")), Kind::InvalidParameterValue),
    ];
    for name in ["", ".a", "a..b", "a b", "aWs.a", "__dlq.errors.topic", "guichet-dedup-id"] {
        cases.push((with(name, text("a")), Kind::InvalidParameterValue));
    }
    for (message, kind) in cases {
        assert_eq!(sent(&message, &QueueDefinition::default()).err(), Some(kind), "{message:.100}");
    }
}
