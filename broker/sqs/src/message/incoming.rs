//! From a message that is sent to the record that holds it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use guichet_cluster::QueueDefinition;
use guichet_records::{BatchBuilder, DEDUP_ID_HEADER, NewRecord, Record, RecordHeader};
use guichet_shard::headers::{DELAY, DELIVER_AT, EXPIRE_AT, TENANT, TTL};
use ring::digest::{SHA256, digest};
use serde::Deserialize;

use super::{
    Attributes, ENCODING, KEY, LETTER_PREFIX, MAX_ATTRIBUTES, NO_BODY, OTHER_HEADERS, SENDER,
    TRACE, TYPES, attribute, hex, is_carried, is_id, md5_hex,
};
use crate::error::{invalid, missing};
use crate::{Error, Kind};

const MAX_DELAY_S: i64 = 900;
const MAX_TRACE_BYTES: usize = 8 << 10;
/// The most that the lengths of a header, or the other fields of a record, take.
const FRAMING_BYTES: usize = 24;

/// A SendMessage, or an entry of its batch.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct NewMessage {
    pub queue_url: String,
    pub id: String,
    pub message_body: String,
    pub delay_seconds: Option<i64>,
    pub message_attributes: Option<Attributes>,
    pub message_system_attributes: Option<Attributes>,
    pub message_deduplication_id: Option<String>,
    pub message_group_id: Option<String>,
}

/// A record that is yet to be put in a batch.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl NewMessage {
    /// As SQS counts it.
    pub fn size(&self) -> usize {
        let attributes = self.message_attributes.iter().flatten();
        let sizes = attributes.map(|(name, it)| name.len() + it.data_type.len() + it.value.len());
        self.message_body.len() + sizes.sum::<usize>()
    }

    /// Of the body, the attributes and the system attributes.
    pub fn digests(&self) -> (String, Option<String>, Option<String>) {
        let of = |attributes: &Option<Attributes>| attributes.as_ref().and_then(attribute::digest);
        let body = md5_hex(self.message_body.as_bytes());
        (body, of(&self.message_attributes), of(&self.message_system_attributes))
    }

    /// `is_strict` holds it to SQS's rules on which queues have de-duplication ids.
    pub fn into_draft(
        self,
        queue: &QueueDefinition,
        is_strict: bool,
        sender: Option<&str>,
        now_ms: i64,
    ) -> Result<Draft, Error> {
        self.check_body(queue)?;
        let mut draft = Draft::default();
        if let delay_s @ 1.. = self.delay_s(queue)? {
            // A time, so that a dead letter does not wait as long again.
            draft.add(DELIVER_AT, (now_ms + delay_s * 1_000).to_string());
        }
        if let Some(id) = self.deduplication_id(queue, is_strict)? {
            draft.add(DEDUP_ID_HEADER, id);
        }
        match checked_id("MessageGroupId", self.message_group_id)? {
            None if queue.is_fifo => return Err(missing("MessageGroupId")),
            Some(group) if queue.is_fifo => draft.key = Some(group.into()),
            Some(tenant) => draft.add(TENANT, tenant),
            None => {}
        }
        for (name, it) in self.message_system_attributes.unwrap_or_default() {
            if name != "AWSTraceHeader"
                || it.data_type != "String"
                || it.value.len() > MAX_TRACE_BYTES
            {
                return Err(invalid(
                    "The only system attribute is AWSTraceHeader, a String of at most 8 KiB.",
                ));
            }
            it.check(&name)?;
            draft.add(TRACE, it.value);
        }
        if let Some(sender) = sender {
            draft.add(SENDER, sender);
        }
        draft.value = Some(self.message_body.into());
        draft.add_attributes(self.message_attributes.unwrap_or_default(), queue.is_fifo)?;
        Ok(draft)
    }

    fn check_body(&self, queue: &QueueDefinition) -> Result<(), Error> {
        let most = queue.attributes.max_message_bytes as usize;
        if self.message_body.is_empty() {
            Err(missing("MessageBody"))
        } else if self.size() > most {
            Err(invalid(format_args!(
                "A message with its attributes must be no longer than {most} bytes."
            )))
        } else if !is_carried(&self.message_body) {
            Err(Kind::InvalidMessageContents.because(format_args!(
                "The body has characters that SQS does not carry. Send it in base64, with the attribute {ENCODING}."
            )))
        } else {
            Ok(())
        }
    }

    fn delay_s(&self, queue: &QueueDefinition) -> Result<i64, Error> {
        match (self.delay_seconds, queue.is_fifo) {
            (None, _) | (Some(0), true) => Ok(queue.attributes.delay_s.into()),
            (Some(seconds @ 0..=MAX_DELAY_S), false) => Ok(seconds),
            (Some(_), true) => {
                Err(invalid("A message of a FIFO queue can have no DelaySeconds of its own."))
            }
            (Some(_), false) => Err(invalid(format_args!(
                "DelaySeconds must be from 0 to {MAX_DELAY_S}. For longer, use the attribute {DELAY}."
            ))),
        }
    }

    fn deduplication_id(
        &self,
        queue: &QueueDefinition,
        is_strict: bool,
    ) -> Result<Option<String>, Error> {
        let given = checked_id("MessageDeduplicationId", self.message_deduplication_id.clone())?;
        let by_content = || hex(digest(&SHA256, self.message_body.as_bytes()).as_ref());
        let id = given.or_else(|| queue.attributes.deduplicates_by_content.then(by_content));
        match (id, &self.message_group_id) {
            (Some(_), _) if is_strict && !queue.is_fifo => {
                Err(invalid("Only a message of a FIFO queue can have a MessageDeduplicationId."))
            }
            (None, Some(_)) if is_strict && queue.is_fifo => Err(invalid(
                "The message needs a MessageDeduplicationId, or the queue ContentBasedDeduplication.",
            )),
            // No id has a space.
            (Some(id), Some(group)) if queue.attributes.deduplicates_within_group => {
                Ok(Some(format!("{id} {group}")))
            }
            (id, _) => Ok(id),
        }
    }
}

fn checked_id(parameter: &str, id: Option<String>) -> Result<Option<String>, Error> {
    match id.as_deref().is_none_or(is_id) {
        true => Ok(id),
        false => Err(invalid(format_args!(
            "{parameter} must have 1 to 128 ASCII letters, digits and marks."
        ))),
    }
}

impl Draft {
    /// The job in a dead letter, as a new one. Its times are over, and it is no duplicate of itself.
    pub fn copy_of(record: &Record<'_>) -> Self {
        let own = [DELAY, DELIVER_AT, TTL, EXPIRE_AT, DEDUP_ID_HEADER].map(str::as_bytes);
        let headers = (record.headers())
            .filter(|it| !own.contains(&it.key) && !it.key.starts_with(LETTER_PREFIX.as_bytes()));
        Self {
            key: record.key.map(Into::into),
            value: record.value.map(Into::into),
            headers: headers.map(|it| (it.key.into(), it.value.map(Into::into))).collect(),
        }
    }

    pub fn deduplication_id(&self) -> Option<&[u8]> {
        self.headers.iter().find(|(key, _)| key == DEDUP_ID_HEADER.as_bytes())?.1.as_deref()
    }

    /// No less than it takes in a batch.
    pub fn max_bytes(&self) -> usize {
        let size = |part: &Option<Vec<u8>>| part.as_ref().map_or(0, Vec::len);
        let headers =
            self.headers.iter().map(|(key, value)| key.len() + size(value) + FRAMING_BYTES);
        size(&self.key) + size(&self.value) + headers.sum::<usize>() + FRAMING_BYTES
    }

    pub fn push_to(&self, batch: &mut BatchBuilder, timestamp: i64) {
        let headers: Vec<_> = self
            .headers
            .iter()
            .map(|(key, value)| RecordHeader { key, value: value.as_deref() })
            .collect();
        let (key, value) = (self.key.as_deref(), self.value.as_deref());
        batch.push(NewRecord { timestamp, key, value, headers: &headers });
    }

    fn add(&mut self, name: &str, value: impl Into<Vec<u8>>) {
        self.headers.push((name.into(), Some(value.into())));
    }

    fn add_attributes(&mut self, attributes: Attributes, is_fifo: bool) -> Result<(), Error> {
        if attributes.len() > MAX_ATTRIBUTES {
            return Err(invalid(format_args!(
                "A message can have at most {MAX_ATTRIBUTES} attributes."
            )));
        }
        let mut types = BTreeMap::new();
        for (name, attribute) in attributes {
            attribute.check(&name)?;
            let reserved = |instead: &str| {
                invalid(format_args!("The attribute {name} is reserved. {instead}"))
            };
            match name.as_str() {
                ENCODING => self.decode(&attribute.value)?,
                KEY if !is_fifo => self.key = Some(attribute.value),
                KEY => return Err(reserved("In a FIFO queue, the key is the MessageGroupId.")),
                TENANT if !is_fifo => return Err(reserved("Use MessageGroupId.")),
                DEDUP_ID_HEADER => return Err(reserved("Use MessageDeduplicationId.")),
                DELIVER_AT => {
                    return Err(reserved("Use DelaySeconds, or the attribute guichet-delay."));
                }
                OTHER_HEADERS => return Err(reserved("Only a receive gives it.")),
                _ if name.starts_with(LETTER_PREFIX) => {
                    return Err(reserved("Only dead letters have it."));
                }
                _ => {
                    types.extend(
                        (!attribute.has_plain_type()).then(|| (name.clone(), attribute.data_type)),
                    );
                    self.add(&name, attribute.value);
                }
            }
        }
        if !types.is_empty() {
            self.add(TYPES, serde_json::to_vec(&types).expect("a map of texts is JSON"));
        }
        Ok(())
    }

    fn decode(&mut self, encoding: &[u8]) -> Result<(), Error> {
        let body = self.value.take().unwrap_or_default();
        self.value = match encoding {
            b"base64" => Some(
                STANDARD
                    .decode(body)
                    .map_err(|it| invalid(format_args!("The body is not base64: {it}")))?,
            ),
            b"empty" if body == NO_BODY.as_bytes() => Some(Vec::new()),
            b"null" if body == NO_BODY.as_bytes() => None,
            _ => {
                return Err(invalid(format_args!(
                    "The attribute {ENCODING} must be base64 or, with the body {NO_BODY}, empty or null."
                )));
            }
        };
        Ok(())
    }
}
