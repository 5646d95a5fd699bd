//! One job, dead letter or plain record. Looking at it takes no lock and costs no try.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Response;
use guichet_admin::proto::{
    FoundRecord, PartitionName, PeekRequest, PeekedRecord, SearchRequest, Selection, Stretch,
};
use guichet_admin::text::printable;
use guichet_cluster::GroupSettings;
use guichet_on_call::OnCall;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::search::{act_buttons, act_dialog, only};
use crate::Console;
use crate::access::Viewer;
use crate::failure::Failure;
use crate::filter::{self, Filter};
use crate::view::format::{instant, relative};
use crate::view::layout::{Page, Section};
use crate::view::payload::{self, Format};
use crate::view::{links, records};

#[derive(Clone, Deserialize, Serialize)]
pub struct Address {
    group: Option<String>,
    topic: String,
    partition: u32,
    offset: i64,
    format: Option<Format>,
}

impl Address {
    fn partition(&self) -> PartitionName {
        PartitionName { topic: self.topic.clone(), partition: self.partition }
    }
}

pub async fn show(
    State(console): State<Arc<Console>>,
    Extension(viewer): Extension<Viewer>,
    Query(address): Query<Address>,
) -> Result<Response, Failure> {
    if !(0..i64::MAX).contains(&address.offset) {
        return Err(Failure::invalid(format!("{} is no offset.", address.offset)));
    }
    let (metadata, now_ms) = (console.broker.metadata(), console.broker.process.now().unix_ms);
    let settings = metadata.group_settings(address.group.as_deref().unwrap_or_default());
    let is_letter = settings.dead_letter_topic.as_ref() == Some(&address.topic);
    let filter = address.group.as_deref().map(|group| Filter::new(group, is_letter));
    let open = match &filter {
        Some(filter) => find_open(&viewer, filter, &address).await?,
        None => None,
    };
    let (mut found, selection) = open.unzip();
    let record = match found.as_mut().and_then(|it| it.record.take()) {
        Some(record) => Some(record),
        None if filter.is_some() && !viewer.may_read_topic(&address.topic) => None,
        None => peek(&viewer, &address).await?,
    };
    if record.is_none() && filter.is_none() {
        return Err(Failure::not_found("The topic has no such record, or no longer has it."));
    }

    let is_paused = filter.iter().flat_map(|it| metadata.group(&it.group)).any(|it| it.is_paused());
    let place = records::place(&address.partition(), address.offset);
    let selection = selection.filter(|it| viewer.may_operate(&it.group_id));
    let is_delayed = found.iter().flat_map(|it| &it.job).any(|job| job.state == "delayed");
    let content = html! {
        div.title {
            div { h1 { (place) } p { (origin(&address, filter.as_ref())) } }
            div.buttons data-selection=[selection.as_ref().map(filter::encode)] {
                button data-copy-link { "Copy link" }
                @if selection.is_some() { (act_buttons(is_letter, is_delayed, None)) }
            }
        }
        @if let Some(filter) = &filter {
            (fate(filter, &address, found.as_ref(), is_paused, now_ms))
        }
        @if let Some(record) = &record {
            div.job {
                section.card { (value(record, &address)) }
                div {
                    (facts(record, found.as_ref(), &address, settings, now_ms))
                    (headers(record))
                }
            }
        } @else {
            p.aside { "Its topic does not have the record, or you may not read that topic." }
        }
        @if let Some(selection) = &selection { (act_dialog(selection)) }
    };
    let section = if filter.is_some() { Section::Queues } else { Section::Topics };
    Ok(Page { section, title: &place, live: None, content }.render(&console, &viewer))
}

/// An unsettled job or an outstanding letter, with the selection of just that.
async fn find_open(
    viewer: &OnCall,
    filter: &Filter,
    address: &Address,
) -> Result<Option<(FoundRecord, Selection)>, Failure> {
    let (partition, start) = (Some(address.partition()), address.offset);
    let mut stretches = vec![Stretch { partition, start, end: start + 1, ..Stretch::default() }];
    while !stretches.is_empty() {
        let selection = Some(Selection { stretches, ..filter.selection(0)? });
        let mut found = viewer
            .search(SearchRequest { selection, limit: 1, record_bytes: None, ..Default::default() })
            .await?;
        if let Some(record) = found.records.pop() {
            let selection = only(filter, &found, &record);
            return Ok(Some((record, selection)));
        }
        stretches = found.rest;
    }
    Ok(None)
}

async fn peek(viewer: &OnCall, address: &Address) -> Result<Option<PeekedRecord>, Failure> {
    let (partition, from_offset) = (Some(address.partition()), Some(address.offset));
    let peeked =
        viewer.peek(PeekRequest { partition, from_offset, limit: 1, group_id: None }).await?;
    Ok(peeked.records.into_iter().find(|it| it.offset == address.offset))
}

fn origin(address: &Address, filter: Option<&Filter>) -> Markup {
    html! {
        @if let Some(filter) = filter {
            @if filter.letters { "A dead letter of " } @else { "A job of " }
            a href=(filter.link()) { (printable(&filter.group)) }
        } @else {
            "A record of " a href=(links::topic(&address.topic)) { (printable(&address.topic)) }
        }
    }
}

fn fate(
    filter: &Filter,
    address: &Address,
    found: Option<&FoundRecord>,
    is_paused: bool,
    now_ms: i64,
) -> Markup {
    let letter_of_job = Filter::new(&filter.group, true)
        .with("header", &format!("__dlq.errors.topic={}", address.topic))
        .with("header", &format!("__dlq.errors.partition={}", address.partition))
        .with("header", &format!("__dlq.errors.offset={}", address.offset));
    html! {
        p #fate .card.fate {
            @if let Some(letter) = found.and_then(|it| it.letter.as_ref()) {
                (records::badge(&letter.reason)) " " (records::why_it_died(letter))
                @if let Some(obstacle) = &letter.obstacle {
                    " It cannot be redriven: " (printable(obstacle)) "."
                }
            } @else if let Some(job) = found.and_then(|it| it.job.as_ref()) {
                (records::badge(&job.state)) " " (records::why_it_waits(
                    job, is_paused, now_ms
                ))
            } @else if filter.letters {
                span.badge { "Not outstanding" }
                " It was redriven or discarded, or it is no letter of this queue."
            } @else {
                span.badge { "Not waiting" }
                " It was accepted, cancelled or given up, or the queue never had it. "
                a href=(letter_of_job.link()) { "Look for its dead letter" }
            }
        }
    }
}

fn value(record: &PeekedRecord, address: &Address) -> Markup {
    let link = |format| links::to("/job", Address { format: Some(format), ..address.clone() });
    html! {
        @match &record.value {
            Some(value) => (payload::show(value, address.format, link)),
            None => { h2 { "Payload" } p.aside { "The record has no value." } },
        }
        @if record.cut_short { p.aside { "The record is too large, and only its start is shown." } }
    }
}

fn facts(
    record: &PeekedRecord,
    found: Option<&FoundRecord>,
    address: &Address,
    settings: &GroupSettings,
    now_ms: i64,
) -> Markup {
    let (job, letter) = found.map_or((None, None), |it| (it.job.as_ref(), it.letter.as_ref()));
    let time = |ms| html! { (instant(ms)) small { (relative(ms, now_ms)) } };
    let first_place = |partition: &PartitionName, offset| {
        let link = links::job(address.group.as_deref(), partition, offset);
        html! { a href=(link) { (records::place(partition, offset)) } }
    };
    let facts = [
        (if letter.is_some() { "Died" } else { "Written" }, Some(time(record.timestamp_unix_ms))),
        ("Key", record.key.as_ref().map(|it| html! { code { (printable(it)) } })),
        ("Tries", job.map(|it| html! { (it.deliveries) " of " (settings.delivery_limit) })),
        ("Tries", letter.map(|it| html! { (it.deliveries) })),
        ("Redrives", letter.filter(|it| it.redrives > 0).map(|it| html! { (it.redrives) })),
        ("Its job", letter.and_then(|it| Some(first_place(it.origin.as_ref()?, it.offset)))),
        (
            "Worker",
            job.and_then(|it| it.holder.as_ref()).map(|it| html! { code { (printable(it)) } }),
        ),
        ("Held since", job.and_then(|it| it.held_since_unix_ms).map(time)),
        ("Due", job.filter(|it| it.state == "delayed").and_then(|it| it.until_unix_ms).map(time)),
        ("Expires", job.and_then(|it| it.expires_unix_ms).map(time)),
        ("Priority", job.and_then(|it| it.priority).map(|it| html! { (it) })),
        ("Tenant", job.and_then(|it| it.tenant.as_ref()).map(|it| html! { (it) })),
        ("Transaction", record.transaction.as_ref().map(|it| html! { (it) })),
    ];
    html! {
        section.card {
            h2 { "Details" }
            dl.facts {
                @for (name, value) in facts {
                    @if let Some(value) = value { dt { (name) } dd { (value) } }
                }
            }
        }
    }
}

fn headers(record: &PeekedRecord) -> Markup {
    let (added, own): (Vec<_>, Vec<_>) =
        record.headers.iter().partition(|it| records::is_of_letter(it));
    let list = |headers: &[&guichet_admin::proto::PeekedHeader]| {
        html! {
            dl.facts.headers {
                @for header in headers {
                    dt { (printable(&header.key)) }
                    dd {
                        @match &header.value {
                            Some(it) => (printable(it)), None => span.zero { "null" },
                        }
                    }
                }
            }
        }
    };
    html! {
        section #headers .card {
            h2 { "Headers" }
            @if own.is_empty() { p.aside { "Its producer gave it none." } } @else { (list(&own)) }
            @if !added.is_empty() { details { summary { "Added by the broker" } (list(&added)) } }
        }
    }
}
