//! Records in a list, and the words for the state of a job or a letter.

use guichet_admin::proto::{FoundLetter, PartitionName, PeekedHeader, PeekedRecord, Stuck};
use guichet_admin::text::printable;
use maud::{Markup, html};

use super::format::{number, relative};

const PREVIEW_BYTES: usize = 240;
const HEADER_BYTES: usize = 60;
const MAX_HEADERS: usize = 6;

/// Each with its label.
pub const REASONS: [(&str, &str); 3] =
    [("rejected", "Rejected"), ("exhausted", "Out of tries"), ("expired", "Expired")];
pub const STATES: [(&str, &str); 7] = [
    ("available", "Available"),
    ("acquired", "Held"),
    ("delayed", "Delayed"),
    ("blocked", "Blocked"),
    ("archiving", "Archiving"),
    ("uncommitted", "Uncommitted"),
    ("expired", "Expired"),
];

pub fn label(name: &str) -> &str {
    REASONS.into_iter().chain(STATES).find(|it| it.0 == name).map_or(name, |it| it.1)
}

pub fn badge(name: &str) -> Markup {
    html! { span class={ "badge " (name) } { (label(name)) } }
}

pub fn place(partition: &PartitionName, offset: i64) -> String {
    format!("{}-{} #{offset}", printable(&partition.topic), partition.partition)
}

/// One that the broker added to a dead letter.
pub fn is_of_letter(header: &PeekedHeader) -> bool {
    header.key.starts_with(b"__dlq.errors.")
}

fn shortened(bytes: &[u8], limit: usize) -> String {
    if bytes.len() <= limit {
        return printable(bytes);
    }
    let is_inside_character = |at: &usize| bytes[*at] & 0xc0 == 0x80;
    let end = (limit - 3..=limit).rev().find(|at| !is_inside_character(at)).unwrap_or(limit);
    printable(&bytes[..end]) + "…"
}

/// The start of its value, its key and its headers. `narrow` links to the records that share one.
pub fn preview(record: &PeekedRecord, narrow: impl Fn(&str, &str) -> Option<String>) -> Markup {
    let headers: Vec<_> = record.headers.iter().filter(|it| !is_of_letter(it)).collect();
    let chip = |field: &str, prefix: &str, content: &[u8]| {
        let whole = str::from_utf8(content).ok().filter(|it| it.len() <= 4 * HEADER_BYTES);
        let text = format!("{prefix}{}", shortened(content, HEADER_BYTES));
        match whole.and_then(|it| narrow(field, it)) {
            Some(link) => html! { a.chip href=(link) title="Show only those with this" { (text) } },
            None => html! { span.chip { (text) } },
        }
    };
    html! {
        @match &record.value {
            Some(value) if !value.is_empty() => code.preview { (shortened(value, PREVIEW_BYTES)) },
            _ if record.cut_short => span.zero { "Too large to show here" },
            Some(_) => span.zero { "Empty" },
            None => span.zero { "No value" },
        }
        div.chips {
            @if let Some(state) = &record.transaction { span.badge.expired { (state) } }
            @if let Some(key) = &record.key { (chip("key", "key ", key)) }
            @for header in headers.iter().take(MAX_HEADERS) {
                @match &header.value {
                    Some(value) => (chip("header", "", &[&header.key[..], &value[..]].join(&b'='))),
                    None => (chip("header", "", &header.key)),
                }
            }
            @if headers.len() > MAX_HEADERS { span.chip { "+" (headers.len() - MAX_HEADERS) } }
        }
    }
}

pub fn why_it_waits(job: &Stuck, is_paused: bool, now_ms: i64) -> String {
    let until = job.until_unix_ms.map(|it| relative(it, now_ms));
    match (job.state.as_str(), until) {
        ("available", _) if is_paused => "It waits because the queue is paused.".into(),
        ("available", _) => "It waits for a worker to take it.".into(),
        ("acquired", Some(until)) => format!("A worker holds it, and its lock ends {until}."),
        ("acquired", None) => "A worker holds it.".into(),
        ("delayed", Some(until)) if job.deliveries > 0 => {
            format!("It failed, and is tried again {until}.")
        }
        ("delayed", Some(until)) => format!("Its producer scheduled it. It is due {until}."),
        ("delayed", None) => "It waits until fewer jobs of its partition are being retried.".into(),
        ("blocked", _) => "An earlier job of its key is neither accepted nor given up.".into(),
        ("uncommitted", _) => "Its producer's transaction is still open.".into(),
        ("expired", _) => "Its time to live has passed, and it is about to be given up.".into(),
        ("archiving", _) => "It was given up, and its dead letter is not written yet.".into(),
        (state, _) => format!("It is {state}."),
    }
}

pub fn why_it_died(letter: &FoundLetter) -> String {
    let tries = number(letter.deliveries.into());
    match letter.reason.as_str() {
        "rejected" => format!("A worker rejected it on try {tries}."),
        "exhausted" => format!("No worker accepted it, and try {tries} was its last."),
        "expired" => "Its time to live passed before a worker had done it.".into(),
        reason => format!("It was given up: {}.", printable(reason)),
    }
}
