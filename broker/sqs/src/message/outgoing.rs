//! From any record to the message that a worker gets.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use guichet_model::{Offset, TopicPartition};
use guichet_records::{BatchBuilder, DEDUP_ID_HEADER, NewRecord, Record, RecordHeader};
use guichet_shard::headers::{DELIVER_AT, TENANT};
use guichet_shard::letters::format::{self, DeadLetter};
use serde::Serialize;

use super::{
    Attribute, Attributes, ENCODING, KEY, LETTER_PREFIX, MAX_ATTRIBUTES, NO_BODY, OTHER_HEADERS,
    SENDER, Selection, TRACE, TYPES, as_text, attribute, id_at, is_id, md5_hex, message_id,
    sequence_number,
};
use crate::queue::{ACCOUNT, arn};

/// No message that was sent has more.
const MAX_TYPES_BYTES: usize = 16 << 10;

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Message {
    pub message_id: String,
    pub receipt_handle: String,
    #[serde(rename = "MD5OfBody")]
    pub md5_of_body: String,
    pub body: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<&'static str, String>,
    #[serde(rename = "MD5OfMessageAttributes", skip_serializing_if = "Option::is_none")]
    pub md5_of_message_attributes: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub message_attributes: Attributes,
}

/// All that goes into a message besides its record.
pub struct Delivery<'a> {
    pub partition: TopicPartition,
    pub is_fifo: bool,
    pub receipt_handle: String,
    pub deliveries: u32,
    pub first_ms: i64,
    pub wanted: &'a Selection,
    pub wanted_of_system: &'a Selection,
}

impl Message {
    /// Stands for a record that is not sent. Workers fail on it, and the record goes the way of any that fails.
    pub fn too_large(offset: Offset, sent_ms: i64, delivery: Delivery<'_>) -> Self {
        let record = NewRecord { timestamp: sent_ms, ..NewRecord::default() };
        let opened = BatchBuilder::new()
            .base_offset(offset)
            .finish_with(record)
            .open()
            .expect("it was just built");
        let record = opened.records().flatten().next().expect("it has one");
        Self::with_body(&record, NO_BODY.into(), Some("too-large"), delivery)
    }

    pub fn of(record: &Record<'_>, delivery: Delivery<'_>) -> Self {
        let (body, encoding) = match record.value.map(|value| (value, as_text(value))) {
            Some((_, Some(text))) => (text.into(), None),
            Some(([], _)) => (NO_BODY.into(), Some("empty")),
            Some((bytes, _)) => (STANDARD.encode(bytes), Some("base64")),
            None => (NO_BODY.into(), Some("null")),
        };
        Self::with_body(record, body, encoding, delivery)
    }

    fn with_body(
        record: &Record<'_>,
        body: String,
        encoding: Option<&str>,
        delivery: Delivery<'_>,
    ) -> Self {
        let letter = format::read(record);
        let Ids { group, deduplication } = Ids::of(record, delivery.is_fifo);
        let mut attributes = attributes(record, delivery.is_fifo, encoding);
        // A worker that did not ask could not tell what the body is.
        attributes.retain(|name, _| name == ENCODING || delivery.wanted.has(name));

        let text = |name| record.header(name)?.value.and_then(as_text).map(String::from);
        let original = letter.as_ref().and_then(|it| it.original.as_ref());
        let sent_ms = original.map_or(record.timestamp, |it| it.rest.timestamp);
        let count = delivery.deliveries + letter.as_ref().map_or(0, |it| it.deliveries.into());
        let hashed_key = || record.key.filter(|_| delivery.is_fifo).map(md5_hex);
        let system = [
            ("SenderId", text(SENDER).or_else(|| Some(ACCOUNT.into()))),
            ("SentTimestamp", Some(sent_ms.to_string())),
            ("ApproximateReceiveCount", Some(count.to_string())),
            ("ApproximateFirstReceiveTimestamp", Some(delivery.first_ms.to_string())),
            ("MessageGroupId", group.map(Into::into).or_else(hashed_key)),
            ("MessageDeduplicationId", deduplication.map(Into::into)),
            ("SequenceNumber", delivery.is_fifo.then(|| sequence_number(record.offset))),
            ("DeadLetterQueueSourceArn", letter.as_ref().map(|it| arn(&it.origin.group))),
            ("AWSTraceHeader", text(TRACE)),
        ];
        let system = system.into_iter().filter(|(name, _)| delivery.wanted_of_system.has(name));
        let TopicPartition { topic, partition } = delivery.partition;
        Self {
            message_id: (letter.as_ref().and_then(original_id))
                .unwrap_or_else(|| message_id(topic, partition, record.offset)),
            receipt_handle: delivery.receipt_handle,
            md5_of_body: md5_hex(body.as_bytes()),
            body,
            attributes: system.filter_map(|(name, value)| Some((name, value?))).collect(),
            md5_of_message_attributes: attribute::digest(&attributes),
            message_attributes: attributes,
        }
    }
}

fn original_id(DeadLetter { origin, offset, .. }: &DeadLetter<'_>) -> Option<String> {
    Some(id_at(origin.topic_id.as_ref()?, origin.partition, *offset))
}

/// Those that SQS can carry as they are. Any other stays an attribute.
struct Ids<'a> {
    group: Option<&'a str>,
    deduplication: Option<&'a str>,
}

impl<'a> Ids<'a> {
    fn of(record: &Record<'a>, is_fifo: bool) -> Self {
        let header = |name| record.header(name)?.value;
        let group = if is_fifo { record.key } else { header(TENANT) };
        let group = group.and_then(as_text).filter(|it| is_id(it));
        let without_group =
            |id: &'a str| id.split_once(' ').filter(|it| Some(it.1) == group).map_or(id, |it| it.0);
        let deduplication = header(DEDUP_ID_HEADER).and_then(as_text).map(without_group);
        Self { group, deduplication: deduplication.filter(|it| is_id(it)) }
    }
}

fn attributes(record: &Record<'_>, is_fifo: bool, encoding: Option<&str>) -> Attributes {
    let ids = Ids::of(record, is_fifo);
    let mut attributes = Attributes::new();
    attributes.extend(encoding.map(|it| (ENCODING.into(), Attribute::of(it.as_bytes()))));
    let is_group_id = is_fifo && ids.group.is_some();
    let key = record.key.filter(|key| !key.is_empty() && !is_group_id);
    attributes.extend(key.map(|key| (KEY.into(), Attribute::of(key))));

    // A letter without a copy has nothing else to say where its job is.
    let has_copy = format::read(record).is_some_and(|it| it.original.is_some());
    let is_system = |name: &str| match name {
        TYPES | SENDER | TRACE | DELIVER_AT => true,
        TENANT => !is_fifo && ids.group.is_some(),
        DEDUP_ID_HEADER => ids.deduplication.is_some(),
        _ => has_copy && name.starts_with(LETTER_PREFIX),
    };
    let headers = || record.headers().filter(|it| !str::from_utf8(it.key).is_ok_and(is_system));
    let types =
        record.header(TYPES).and_then(|it| it.value).filter(|it| it.len() <= MAX_TYPES_BYTES);
    let types = types.and_then(|it| serde_json::from_slice(it).ok());
    let types: BTreeMap<String, String> = types.unwrap_or_default();

    let (mut plain, mut others) = (Vec::<(&str, Attribute)>::new(), Vec::new());
    let room = MAX_ATTRIBUTES - attributes.len();
    for header in headers() {
        match as_attribute(header, &types) {
            Some((name, it))
                if plain.len() < room && plain.iter().all(|(earlier, _)| *earlier != name) =>
            {
                plain.push((name, it));
            }
            _ => others.push(encoded(header)),
        }
    }
    if !others.is_empty() {
        if plain.len() == room
            && let Some((name, last)) = plain.pop()
        {
            others.insert(
                0,
                encoded(RecordHeader { key: name.as_bytes(), value: Some(&last.value) }),
            );
        }
        let json = serde_json::to_vec(&others).expect("pairs of texts are JSON");
        attributes.insert(OTHER_HEADERS.into(), Attribute::of(&json));
    }
    attributes.extend(plain.into_iter().map(|(name, it)| (name.into(), it)));
    attributes
}

fn as_attribute<'a>(
    header: RecordHeader<'a>,
    types: &BTreeMap<String, String>,
) -> Option<(&'a str, Attribute)> {
    let name = str::from_utf8(header.key)
        .ok()
        .filter(|it| ![ENCODING, KEY, OTHER_HEADERS].contains(it))?;
    let value = header.value.filter(|it| !it.is_empty() && attribute::is_name(name))?;
    let typed = types.get(name).map(|it| Attribute { data_type: it.clone(), value: value.into() });
    Some((name, typed.filter(|it| it.check(name).is_ok()).unwrap_or_else(|| Attribute::of(value))))
}

fn encoded(header: RecordHeader<'_>) -> (String, Option<String>) {
    (STANDARD.encode(header.key), header.value.map(|value| STANDARD.encode(value)))
}
