//! A record's value as JSON, text or hex.

use std::fmt::Write as _;

use guichet_admin::text::printable;
use maud::{Markup, html};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::format;

/// Formatting makes a value many times as large.
const MAX_JSON_BYTES: usize = 128 << 10;
const MAX_JSON_DEPTH: usize = 24;
const MAX_HEX_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Text,
    Hex,
}

/// In the format that is asked for if it can be, and otherwise in the one that suits it best.
pub fn show(value: &[u8], asked: Option<Format>, link: impl Fn(Format) -> String) -> Markup {
    let json = json(value);
    let format = match asked {
        Some(format @ (Format::Text | Format::Hex)) => format,
        _ if json.is_some() => Format::Json,
        _ if str::from_utf8(value).is_ok() => Format::Text,
        _ => Format::Hex,
    };
    let choices = [(Format::Json, "JSON"), (Format::Text, "Text"), (Format::Hex, "Hex")];
    html! {
        div.heading {
            h2 { "Payload " small { (format::bytes(value.len() as u64)) } }
            nav.switch aria-label="Format" {
                @for &(choice, name) in &choices[usize::from(json.is_none())..] {
                    a href=(link(choice)) aria-current=[(choice == format).then_some("true")] {
                        (name)
                    }
                }
            }
        }
        pre #payload .hex[format == Format::Hex] tabindex="0" {
            @match (format, json) {
                (Format::Json, Some(json)) => (json),
                (Format::Hex, _) => (hex(&value[..value.len().min(MAX_HEX_BYTES)])),
                _ => (text(value)),
            }
        }
        @if format == Format::Hex && value.len() > MAX_HEX_BYTES {
            p.aside { "This is the first " (format::bytes(MAX_HEX_BYTES as u64)) "." }
        }
    }
}

/// Only the space between tokens changes, so no number is rounded and no key is dropped or moved.
fn json(value: &[u8]) -> Option<Markup> {
    let mut rest = str::from_utf8(value).ok().filter(|it| it.len() <= MAX_JSON_BYTES)?.trim();
    serde_json::from_slice::<IgnoredAny>(value).ok()?;
    let (mut pieces, mut depth, mut is_line_due) = (Vec::new(), 0, false);
    while !rest.is_empty() {
        let (token, after) = rest.split_at(token_length(rest));
        rest = after.trim_start();
        let (opens, closes) = (matches!(token, "{" | "["), matches!(token, "}" | "]"));
        depth -= usize::from(closes);
        // An empty object or list stays on its line.
        if is_line_due != closes {
            pieces.push((None, format!("\n{}", "  ".repeat(depth))));
        }
        (depth, is_line_due) = (depth + usize::from(opens), opens || token == ",");
        if depth > MAX_JSON_DEPTH {
            return None;
        }
        let class = match token.as_bytes()[0] {
            b'"' if rest.starts_with(':') => Some("name"),
            b'"' => Some("string"),
            b'{' | b'}' | b'[' | b']' | b',' | b':' => None,
            _ => Some("literal"),
        };
        pieces.push((class, if token == ":" { ": ".into() } else { printable(token) }));
    }
    Some(html! {
        @for (class, text) in pieces {
            @if let Some(class) = class { span class=(class) { (text) } } @else { (text) }
        }
    })
}

/// Of the first token of valid JSON.
fn token_length(json: &str) -> usize {
    if !json.starts_with('"') {
        let ends = |it: char| "{}[],:".contains(it) || it.is_ascii_whitespace();
        return json.find(ends).unwrap_or(json.len()).max(1);
    }
    let (bytes, mut end) = (json.as_bytes(), 1);
    while bytes[end] != b'"' {
        end += if bytes[end] == b'\\' { 2 } else { 1 };
    }
    end + 1
}

fn text(value: &[u8]) -> String {
    let line =
        |line: &[u8]| line.split(|it| *it == b'\t').map(printable).collect::<Vec<_>>().join("\t");
    value.split(|it| *it == b'\n').map(line).collect::<Vec<_>>().join("\n")
}

fn hex(value: &[u8]) -> String {
    let mut text = String::new();
    for (row, bytes) in value.chunks(16).enumerate() {
        let digits: Vec<_> = bytes.iter().map(|it| format!("{it:02x}")).collect();
        let shown = |&it: &u8| if it.is_ascii_graphic() || it == b' ' { it as char } else { '.' };
        let characters: String = bytes.iter().map(shown).collect();
        let _ = writeln!(text, "{:08x}  {:<47}  {characters}", row * 16, digits.join(" "));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn formatted(value: &str) -> Option<String> {
        let markup = json(value.as_bytes())?.into_string();
        let outside_tags = markup.split('<').map(|it| it.split_once('>').map_or(it, |it| it.1));
        Some(outside_tags.collect::<String>().replace("&quot;", "\""))
    }

    #[test]
    fn formatting_changes_nothing_but_space() {
        let value = r#" {"z":12345678901234567890123,"z" : [1.10,1e999,{ },[]],"a\\":"\",{é"} "#;
        let expected = r#"{
  "z": 12345678901234567890123,
  "z": [
    1.10,
    1e999,
    {},
    []
  ],
  "a\\": "\",{é"
}"#;
        assert_eq!(formatted(value).unwrap(), expected);
        assert_eq!(formatted("7").unwrap(), "7");
    }

    #[test]
    fn fuzz_payloads() {
        let corpus = [r#"{"a\"": [1e9, {}, [[null]], "<é>\\"]}"#, " [true,\t-0.5]\r\n"];
        guichet_fuzz::run(5_000, &corpus, |_, bytes| {
            for format in [Format::Json, Format::Text, Format::Hex] {
                let page = show(bytes, Some(format), |_| String::new()).into_string();
                assert!(!page.contains("<é>"), "{page}");
            }
            json(bytes).is_some()
        });
    }

    #[test]
    fn what_is_not_json_or_nests_too_deep_is_left_alone() {
        let deep = "[".repeat(50_000) + &"]".repeat(50_000);
        for value in ["", "{", "\"open", "1 2", "]", &deep] {
            assert_eq!(formatted(value), None);
        }
    }

    #[test]
    fn text_keeps_its_lines_and_shows_what_would_be_invisible() {
        assert_eq!(text(b"a\tb\n\xff\xe2\x80\xae"), "a\tb\n\\xff\\u{202e}");
        assert_eq!(hex(b"A\0"), format!("00000000  41 00{}  A.\n", " ".repeat(42)));
    }
}
