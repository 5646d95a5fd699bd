//! Small pieces of markup.

use guichet_admin::Severity;
use guichet_admin::text::printable;
use guichet_cluster::settings::{FieldType, Layers, Setting, Source};
use maud::{Markup, html};

use super::format::{self, number};

/// An unknown figure is a dash, and never 0.
pub fn figure(text: Option<String>) -> Markup {
    html! {
        @match text {
            Some(text) => span.zero[text == "0" || text == "none"] { (text) },
            None => span.unknown title="Unknown" role="img" aria-label="unknown" { "–" },
        }
    }
}

pub fn count(value: Option<impl Into<u64>>) -> Markup {
    figure(value.map(|it| number(it.into())))
}

/// A figure in a table. On a phone, the label stands in for the column's heading.
pub fn cell(label: &str, content: Markup) -> Markup {
    html! { td.number data-label=(label) { (content) } }
}

pub fn tile(label: &str, value: Markup) -> Markup {
    html! { div.tile { dt { (label) } dd { (value) } } }
}

pub fn empty(title: &str, explanation: Markup) -> Markup {
    html! { div.empty { h2 { (title) } p { (explanation) } } }
}

pub fn time(unix_ms: i64, now_ms: i64) -> Markup {
    html! { span.time title=(format::instant(unix_ms)) { (format::relative(unix_ms, now_ms)) } }
}

/// The style sheet's class.
pub fn tone(severity: Severity) -> &'static str {
    match severity {
        Severity::Ordinary => "ordinary",
        Severity::Notable => "notable",
        Severity::Trouble => "trouble",
    }
}

/// Parts of a whole, side by side. Each has a class for its colour.
pub fn bar(parts: &[(&str, u64)], whole: u64) -> Markup {
    let percent = |part: u64| part as f64 * 100.0 / whole.max(1) as f64;
    let placed = parts.iter().filter(|it| it.1 > 0).scan(0, |before, &(class, part)| {
        *before += part;
        Some((class, percent(*before - part), percent(part).max(0.5)))
    });
    html! {
        svg.bar viewBox="0 0 100 1" preserveAspectRatio="none" aria-hidden="true" {
            @for (class, x, width) in placed {
                rect class=(class) x=(format!("{x:.2}")) width=(format!("{width:.2}")) height="1" {}
            }
        }
    }
}

/// Those that are a resource's fields, and any other that was given a value.
pub fn settings(layers: &Layers<'_>) -> Markup {
    let mut rows = Vec::new();
    for setting in layers.settings() {
        let chosen = layers.candidates(setting).swap_remove(0);
        if setting.field.is_some() || chosen.source != Source::Default {
            rows.push((setting.field.map_or(setting.name.as_str(), |it| it.0), setting, chosen));
        }
    }
    rows.sort_by_key(|row| row.0);
    html! {
        section.card {
            h2 { "Settings" }
            dl.settings {
                @for (name, setting, chosen) in rows {
                    div title={ (setting.name) ": " (setting.doc) } {
                        dt { (name) }
                        dd.chosen[chosen.source != Source::Default] {
                            (setting_value(setting, &chosen.value))
                        }
                    }
                }
            }
        }
    }
}

fn setting_value(setting: &Setting, value: &str) -> String {
    match (setting.field.map(|it| it.1), value.parse::<i64>()) {
        (Some(_), Ok(-1)) => "unlimited".into(),
        (Some(FieldType::Duration), Ok(ms)) if ms % 1000 != 0 => format!("{ms}ms"),
        (Some(FieldType::Duration), Ok(ms)) => format::span(ms),
        (Some(FieldType::Size), Ok(bytes)) => format::bytes(bytes.unsigned_abs()),
        _ if value.is_empty() => "none".into(),
        _ => printable(value),
    }
}
