//! Messages as records, and records as messages.
//!
//! Attributes are headers. What else SQS knows of a message is in headers that begin with `AWS.`, as no
//! attribute may, or in those that steer a queue.

mod attribute;
mod incoming;
mod outgoing;
#[cfg(test)]
mod tests;

use guichet_model::{Offset, TopicId};
use md5::{Digest, Md5};

pub use attribute::{Attribute, Attributes, Selection};
pub use incoming::{Draft, NewMessage};
pub use outgoing::{Delivery, Message};

/// The types of the attributes, as JSON, where they do not follow from the values.
const TYPES: &str = "AWS.DataTypes";
const SENDER: &str = "AWS.SenderId";
const TRACE: &str = "AWS.TraceHeader";

/// Attributes that stand for what a record has and a message cannot.
const ENCODING: &str = "guichet.encoding";
const KEY: &str = "guichet.key";
const OTHER_HEADERS: &str = "guichet.headers";
/// For a record whose value is empty or null.
const NO_BODY: &str = "-";

const LETTER_PREFIX: &str = "__dlq.errors.";
const MAX_ATTRIBUTES: usize = 10;
const MAX_ID_BYTES: usize = 128;

/// It follows from where the record is, so that those of Kafka's producers have one too.
pub fn message_id(topic: TopicId, partition: i32, offset: Offset) -> String {
    id_at(&topic.to_string(), partition, offset)
}

fn id_at(topic_id: &str, partition: i32, offset: Offset) -> String {
    let place = Md5::new().chain_update(topic_id).chain_update(partition.to_be_bytes());
    let digest = place.chain_update(offset.to_be_bytes()).finalize();
    uuid::Builder::from_md5_bytes(digest.into()).into_uuid().to_string()
}

pub fn sequence_number(offset: Offset) -> String {
    format!("{offset:020}")
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.flat_map(|digit| char::from_digit(digit.into(), 16)).collect()
}

fn md5_hex(bytes: &[u8]) -> String {
    hex(&Md5::digest(bytes))
}

/// The characters that XML allows, which SQS still holds to.
fn is_carried(text: &str) -> bool {
    let is_allowed = |c| matches!(c, '\t' | '\n' | '\r' | ' '..='\u{FFFD}' | '\u{10000}'..);
    // Not `all`, whose early end keeps the compiler from checking many bytes at once.
    let is_plain = text.bytes().fold(true, |all, byte| all & (byte >= b' ') & (byte != 0xEF));
    is_plain || text.chars().all(is_allowed)
}

fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.is_empty() && is_carried(text))
}

/// Of a message group, or for de-duplication.
fn is_id(text: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}
