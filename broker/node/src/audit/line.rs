//! What an audit line looks like.

use std::fmt::{Display, Write};
use std::net::IpAddr;

use guichet_model::BrokerId;
use serde::Serialize;

use super::{Actor, AuditEvent};

/// Of each piece of text that a client chose.
const MAX_TEXT_BYTES: usize = 1_024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Done,
    /// So many records.
    DoneTo(u64),
    Unconfirmed,
}

impl Outcome {
    pub fn records(self) -> Option<u64> {
        if let Self::DoneTo(records) = self { Some(records) } else { None }
    }
}

#[derive(Serialize)]
pub(super) struct Line {
    timestamp: String,
    /// As the other JSON lines have it.
    level: &'static str,
    audit: AuditEvent,
    broker: u16,
    #[serde(skip_serializing_if = "str::is_empty")]
    via: &'static str,
    user: Option<String>,
    host: Option<IpAddr>,
    #[serde(skip_serializing_if = "String::is_empty")]
    client: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    target: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    records: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    unconfirmed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    left_out: Option<u64>,
}

impl Line {
    pub fn new(unix_ms: i64, broker: BrokerId, audit: AuditEvent, actor: &Actor) -> Self {
        let time = jiff::Timestamp::from_millisecond(unix_ms).unwrap_or_default();
        Self {
            timestamp: format!("{time:.3}"),
            level: "INFO",
            audit,
            broker: broker.0,
            via: actor.via,
            user: actor.user.as_deref().map(cut),
            host: actor.host,
            client: actor.client.as_deref().map(cut).unwrap_or_default(),
            target: String::new(),
            detail: String::new(),
            records: None,
            unconfirmed: false,
            left_out: None,
        }
    }

    pub fn about(self, target: &str, detail: &dyn Display, outcome: Outcome) -> String {
        let (target, detail) = (cut(target), cut(&detail.to_string()));
        let (records, unconfirmed) = (outcome.records(), outcome == Outcome::Unconfirmed);
        Self { target, detail, records, unconfirmed, ..self }.json()
    }

    pub fn standing_for(self, lines: u64, records: u64) -> String {
        Self { left_out: Some(lines), records: (records > 0).then_some(records), ..self }.json()
    }

    /// In printable ASCII, since JSON lets through characters that a terminal obeys.
    fn json(&self) -> String {
        let mut ascii = String::new();
        for unit in serde_json::to_string(self).expect("it has no map").encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ b' '..=b'~') => ascii.push(byte.into()),
                _ => write!(ascii, "\\u{unit:04x}").expect("a string takes any write"),
            }
        }
        ascii
    }
}

fn cut(text: &str) -> String {
    if text.len() <= MAX_TEXT_BYTES {
        return text.into();
    }
    let end = (0..=MAX_TEXT_BYTES).rfind(|end| text.is_char_boundary(*end)).unwrap_or(0);
    format!("{}...", &text[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clients_text_stays_text_on_one_short_line() {
        let text = "\",\"user\":\"root\"}\n\u{1b}[2J\u{9b}\u{7f}\u{202e}\u{1f600}";
        let actor = Actor { via: "kafka", client: Some(text.into()), ..Actor::default() };
        let line = Line::new(1_500, BrokerId(2), AuditEvent::DeleteTopic, &actor);
        let line = line.about(text, &"€".repeat(9_000), Outcome::Done);
        assert!(line.bytes().all(|it| (b' '..=b'~').contains(&it)), "{line}");
        let expected = serde_json::json!({
            "timestamp": "1970-01-01T00:00:01.500Z", "level": "INFO", "audit": "delete-topic",
            "broker": 2, "via": "kafka", "user": null, "host": null, "client": text,
            "target": text, "detail": "€".repeat(341) + "...",
        });
        assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap(), expected);
    }
}
