//! No request and no record makes a parser panic, and what one accepts can be used.

use guichet_cluster::QueueDefinition;
use guichet_model::{TopicId, TopicPartition};
use guichet_node::proto::Receipt;
use guichet_records::{BatchBuilder, NewRecord, RecordHeader};
use serde_json::{Value, json};

use crate::actions::Action;
use crate::handle::Handles;
use crate::message::{Attributes, Delivery, Message, Selection};
use crate::signature::Signature;

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| *byte == b'\n')
}

fn name_and_value(line: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut parts = line.splitn(2, |byte| *byte == b'=');
    (parts.next().unwrap(), parts.next())
}

fn received(batch: BatchBuilder, is_fifo: bool) -> Message {
    let all = &Selection::new(vec!["All".into()]).unwrap();
    let delivery = Delivery {
        partition: TopicPartition { topic: TopicId::default(), partition: 0 },
        is_fifo,
        receipt_handle: String::new(),
        deliveries: u16::MAX.into(),
        first_ms: 2,
        wanted: all,
        wanted_of_system: all,
    };
    let opened = batch.finish().open().unwrap();
    Message::of(&opened.records().next().unwrap().unwrap(), delivery)
}

/// A message that is taken comes back with its body.
#[test]
fn fuzz_requests() {
    let text = |value: &str| json!({"DataType": "String", "StringValue": value});
    let attributes = json!({
        "guichet-priority": text("9"),
        "n": {"DataType": "Number.int", "StringValue": "-1.5e3"},
        "b": {"DataType": "Binary", "BinaryValue": "AP8="},
    });
    let encoded = json!({"guichet.encoding": text("base64"), "guichet.key": text("k")});
    let trace = json!({"AWSTraceHeader": text("Root=1-5759e988-bd862e3fe1be46a994272793")});
    let requests: [(&str, Value); 8] = [
        ("SendMessage", json!({"MessageBody": "é", "MessageAttributes": attributes})),
        ("SendMessage", json!({"MessageBody": "AP8=", "MessageAttributes": encoded})),
        ("SendMessage", json!({"MessageBody": "a", "DelaySeconds": 9, "MessageGroupId": "g"})),
        ("SendMessage", json!({"MessageBody": "a", "MessageSystemAttributes": trace})),
        ("SendMessageBatch", json!({"Entries": [{"Id": "1", "MessageDeduplicationId": "d"}]})),
        ("ReceiveMessage", json!({"AttributeNames": ["All"], "WaitTimeSeconds": 20})),
        ("DeleteMessageBatch", json!({"Entries": [{"Id": "1", "ReceiptHandle": "h"}]})),
        ("CreateQueue", json!({"QueueName": "q", "Attributes": {"DelaySeconds": "1"}})),
    ];
    let corpus = Vec::from_iter(requests.iter().map(|(_, body)| body.to_string()));
    guichet_fuzz::run(10_000, &corpus, |sample, body| {
        let target = format!("AmazonSQS.{}", requests[sample].0);
        let read = || Action::read(&target, body);
        let has_draft = [false, true].map(|is_fifo| {
            let Ok(Action::SendMessage(message)) = read() else { return read().is_ok() };
            let (queue, (digest, ..)) =
                (QueueDefinition { is_fifo, ..QueueDefinition::default() }, message.digests());
            let mut names = message.message_attributes.iter().flat_map(Attributes::keys);
            let is_encoded = names.any(|name| name == "guichet.encoding");
            let Ok(draft) = message.into_draft(&queue, false, Some("user"), 1) else {
                return false;
            };
            let mut batch = BatchBuilder::new();
            draft.push_to(&mut batch, 1);
            assert!(received(batch, is_fifo).md5_of_body == digest || is_encoded);
            true
        });
        has_draft.contains(&true)
    });
}

/// A sample is a key, a value and headers, one on each line. It counts as accepted if each header fits
/// an attribute.
#[test]
fn fuzz_records() {
    let corpus = [
        "k\nv\na=1\nb=2\nc=3\nd=4\ne=5\nf=6\ng=7\nh=8\ni=9",
        "g\n\nguichet-dedup-id=d g\nguichet-tenant=t\nAWS.SenderId=u\nAWS.TraceHeader=r",
        "\n\0\nn=-1.5e3\nb=x\nAWS.DataTypes={\"n\":\"Number.int\",\"b\":\"Binary\"}",
        "k\nv\n__dlq.errors.topic=t\n__dlq.errors.partition=0\n__dlq.errors.offset=7\n\
         __dlq.errors.group=g\n__dlq.errors.delivery.count=65535\n__dlq.errors.message=m\n\
         __dlq.errors.topic.id=i\n__dlq.errors.timestamp=5",
    ];
    guichet_fuzz::run(10_000, &corpus, |_, bytes| {
        let mut lines = lines(bytes);
        let (key, value) = (lines.next(), lines.next());
        let headers = lines.map(name_and_value).map(|(key, value)| RecordHeader { key, value });
        let headers = &Vec::from_iter(headers);
        let fits = [false, true].map(|is_fifo| {
            let mut batch = BatchBuilder::new();
            batch.push(NewRecord { timestamp: 1, key, value, headers });
            let Message { body, message_attributes: attributes, .. } = received(batch, is_fifo);
            assert!(!body.is_empty() && attributes.len() <= 10);
            attributes.iter().for_each(|(name, attribute)| attribute.check(name).unwrap());
            !attributes.contains_key("guichet.headers")
        });
        fits.contains(&true)
    });
}

/// A sample is a target and headers, one on each line.
#[test]
fn fuzz_signatures() {
    const NOW_MS: i64 = 1_800_000_000_000;
    let sample = "/1/q?a=%20&b\nhost=h:9095\nx-amz-date=20270115T080000Z\n\
        x-amz-target=AmazonSQS.ListQueues\nauthorization=AWS4-HMAC-SHA256 \
        Credential=ns/user/20270115/eu-west-1/sqs/aws4_request, \
        SignedHeaders=host;x-amz-date;x-amz-target, Signature=00ff";
    guichet_fuzz::run(10_000, &[sample], |_, bytes| {
        let mut lines = lines(bytes);
        let request = hyper::Request::post(lines.next().unwrap());
        let request = (lines.map(name_and_value))
            .fold(request, |it, (name, value)| it.header(name, value.unwrap_or_default()));
        let Ok(request) = request.body(()) else { return false };
        let (request, ()) = request.into_parts();
        let Ok(signature) = Signature::of(&request, NOW_MS) else { return false };
        assert!(!signature.is_made_with("secret", &request, b"{}"));
        true
    });
}

#[test]
fn fuzz_handles() {
    let handles = Handles::new(b"key", "user", "queue");
    let receipts = [0, 7, i64::MAX].map(|offset| Receipt { offset, ..Receipt::default() });
    let corpus = receipts.map(|receipt| handles.write(&receipt));
    guichet_fuzz::run(10_000, &corpus, |_, bytes| {
        let handle = String::from_utf8_lossy(bytes).into_owned();
        let is_read = handles.read(&handle).is_ok();
        assert_eq!(is_read, corpus.contains(&handle));
        is_read
    });
}
