//! The jobs or the dead letters of one queue. The script fills in the rows, step by step.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Response;
use guichet_admin::proto::{Found, FoundRecord, Selection, Stretch};
use guichet_admin::text::printable;
use guichet_on_call::OnCall;
use maud::{Markup, html};

use super::queue_heading::{self, Tab};
use crate::Console;
use crate::access::Viewer;
use crate::failure::Failure;
use crate::figures::Queue;
use crate::filter::{self, Filter};
use crate::view::format::relative;
use crate::view::layout::{Page, Section};
use crate::view::parts::{self, cell, count};
use crate::view::{links, records};

type Pairs = Query<Vec<(String, String)>>;

pub async fn jobs(
    State(console): State<Arc<Console>>,
    Extension(viewer): Extension<Viewer>,
    Query(query): Pairs,
) -> Result<Response, Failure> {
    show(&console, &viewer, Filter::from_query(&query, false)?).await
}

pub async fn letters(
    State(console): State<Arc<Console>>,
    Extension(viewer): Extension<Viewer>,
    Query(query): Pairs,
) -> Result<Response, Failure> {
    show(&console, &viewer, Filter::from_query(&query, true)?).await
}

async fn show(console: &Console, viewer: &OnCall, filter: Filter) -> Result<Response, Failure> {
    let id = filter.group.as_str();
    let queues = queue_heading::read(console, viewer, id).await?;
    let queue = queues.value.find(id).ok_or_else(|| queue_heading::missing(id))?;
    let (tab, may_read) = match filter.letters {
        true => (Tab::Letters, viewer.may_read_letters(id)),
        false => (Tab::Jobs, viewer.may_read_jobs(id)),
    };
    let content = html! {
        (queue_heading::show(&console.broker.metadata(), viewer, queue, tab))
        (reasons(queue, &filter))
        @if filter.letters && queue.group.dead_letter_topic.is_none() {
            div.card {
                (parts::empty(
                    "No dead-letter topic", html! { "This queue keeps no job that it gives up." }
                ))
            }
        } @else if may_read {
            div #search data-keep {
                (form(&filter))
                @match filter.selection(console.broker.process.now().unix_ms) {
                    Ok(selection) => (results(viewer, &filter, &selection)),
                    Err(failure) => p.callout.trouble role="alert" { (failure.message) },
                }
            }
        } @else {
            div.card {
                (parts::empty("Payloads are not shown to you", html! {
                    "To list these, your BrokerUser needs " code { "operate" } " for this queue."
                }))
            }
        }
    };
    let live = Some(queues.age());
    Ok(Page { section: Section::Queues, title: id, live, content }.render(console, viewer))
}

/// The counts are of the whole queue, whatever else is searched for.
fn reasons(queue: &Queue, filter: &Filter) -> Markup {
    let total = queue.total();
    let (all, each): (_, Vec<_>) = if filter.letters {
        (queue.letters(), records::REASONS.map(|it| (it, queue.letters_of(it.0))).into())
    } else {
        let counts =
            total.map(|it| [it.available, it.acquired, it.delayed, it.blocked, it.archiving]);
        let each = (0..5).map(|index| (records::STATES[index], counts.map(|it| it[index])));
        (total.map(|it| it.backlog), each.collect())
    };
    let current = filter.value("reason").unwrap_or_default();
    html! {
        nav.tiles aria-label=(if filter.letters { "By reason" } else { "By state" }) {
            @for ((reason, label), figure) in [(("", "All"), all)].into_iter().chain(each) {
                a.tile href=(filter.with("reason", reason).link())
                    aria-current=[(reason == current).then_some("true")] {
                    span { @if !reason.is_empty() { i class=(reason) {} } (label) } " "
                    b { (count(figure)) }
                }
            }
        }
    }
}

fn form(filter: &Filter) -> Markup {
    let field = |label: &str, name: &str, value: Option<&str>, example: &str| {
        html! { label { (label) input name=(name) value=[value] placeholder=(example); } }
    };
    html! {
        form.card.conditions role="search" action=(filter.path()) autocomplete="off" {
            input type="hidden" name="group" value=(filter.group);
            @if let Some(reason) = filter.value("reason") {
                input type="hidden" name="reason" value=(reason);
            }
            (field("Payload has", "text", filter.value("text"), "any text"))
            @for header in filter.values("header") { (field("Header", "header", Some(header), "")) }
            @let label = filter.value("header").map_or("Header", |_| "And header");
            (field(label, "header", None, "name=value"))
            (field("Key", "key", filter.value("key"), "whole key"))
            (field("Since", "since", filter.value("since"), "2h, or a time"))
            (field("Until", "until", filter.value("until"), "10m, or a time"))
            div.buttons {
                button.primary { "Search" }
                @if !filter.is_empty() {
                    a.button href=(Filter::new(&filter.group, filter.letters).link()) { "Clear" }
                }
            }
        }
    }
}

fn results(viewer: &OnCall, filter: &Filter, selection: &Selection) -> Markup {
    let may_operate = viewer.may_operate(&filter.group);
    let may_be_delayed = filter.value("reason").is_none_or(|it| it == "delayed");
    let scope = if filter.is_empty() { "all" } else { "matching" };
    let (state, time) = if filter.letters { ("Reason", "Died") } else { ("State", "Written") };
    let empty = match (filter.is_empty(), filter.letters) {
        (false, _) => ("Nothing matches", "The search is complete, and found none."),
        (true, true) => ("No dead letters", "None is waiting to be redriven or discarded."),
        (true, false) => ("No jobs", "This queue has settled all its jobs."),
    };
    html! {
        section #results .card data-selection=(filter::encode(selection))
            data-noun=(noun(filter.letters)) data-scope=(scope) {
            div.heading {
                p #found role="status" { "Searching…" }
                div.buttons {
                    button #halt .small hidden { "Stop" }
                    button #count .small hidden { "Count all" }
                    @if may_operate { (act_buttons(filter.letters, may_be_delayed, Some(scope))) }
                }
            }
            table.list.records hidden {
                thead { tr {
                    @if may_operate {
                        th.tick {
                            input #tick-all type="checkbox" aria-label="Select all that are listed";
                        }
                    }
                    th { "Offset" } th { (state) } th { "Payload" }
                    th.number { "Tries" } th.number { (time) }
                } }
                tbody {}
            }
            div #none hidden { (parts::empty(empty.0, html! { (empty.1) })) }
            div.pager hidden { button #more .small { "Show more" } }
        }
        @if may_operate { (act_dialog(selection)) }
    }
}

fn noun(letters: bool) -> &'static str {
    if letters { "dead letter" } else { "job" }
}

/// They act on the selection of the element around them. Its `scope` ends their labels.
pub fn act_buttons(letters: bool, may_be_delayed: bool, scope: Option<&str>) -> Markup {
    let button = |action: &str, label: &str, class: &str| {
        html! {
            button class=(class) data-action=(action) {
                (label) @if let Some(scope) = scope { " " span.scope { (scope) } }
                @if action == "run-now" { " now" }
            }
        }
    };
    html! {
        @if letters {
            (button("redrive", "Redrive", "primary")) (button("discard", "Discard", "danger"))
        } @else {
            @if may_be_delayed { (button("run-now", "Run", "")) }
            (button("cancel", "Cancel", "danger"))
        }
    }
}

/// The script counts in it, asks, and shows the progress.
pub fn act_dialog(selection: &Selection) -> Markup {
    html! {
        dialog #act aria-labelledby="act-title" data-noun=(noun(selection.letters)) {
            form {
                h2 #act-title {}
                div.chips {
                    span.chip { "queue " (printable(&selection.group_id)) }
                    @for condition in filter::describe(selection) { span.chip { (condition) } }
                }
                p #act-detail role="status" {}
                label #act-pace {
                    "At most so many each second"
                    input type="number" min="1" max="1000000" placeholder="No limit";
                }
                progress aria-label="Progress" {}
                div.buttons {
                    button #act-close type="button" autofocus { "Close" }
                    button #act-confirm {}
                }
            }
        }
    }
}

/// Of one step.
pub fn rows(viewer: &OnCall, filter: &Filter, found: &Found, now_ms: i64) -> Markup {
    let may_operate = viewer.may_operate(&filter.group);
    let time = if filter.letters { "Died" } else { "Written" };
    let row = |it: &FoundRecord| {
        let (partition, record) = (it.partition.as_ref()?, it.record.as_ref()?);
        let (state, tries, detail) = match (&it.letter, &it.job) {
            (Some(letter), _) => {
                (&letter.reason, letter.deliveries, letter.obstacle.as_ref().map(printable))
            }
            (_, job) => {
                let job = job.as_ref()?;
                let due = job.until_unix_ms.filter(|_| job.state == "delayed");
                (&job.state, job.deliveries, due.map(|it| format!("due {}", relative(it, now_ms))))
            }
        };
        let place = records::place(partition, record.offset);
        Some(html! {
            tr {
                @if may_operate {
                    td.tick {
                        input type="checkbox" aria-label={ "Select " (place) }
                            value=(filter::encode(&only(filter, found, it)));
                    }
                }
                th scope="row" {
                    a href=(links::job(Some(&filter.group), partition, record.offset)) { (place) }
                }
                td { (records::badge(state)) @if let Some(detail) = detail { small { (detail) } } }
                td.wide {
                    (records::preview(
                        record, |field, value| Some(filter.with(field, value).link())
                    ))
                }
                (cell("Tries", count(Some(tries))))
                (cell(time, parts::time(record.timestamp_unix_ms, now_ms)))
            }
        })
    };
    html! { @for markup in found.records.iter().filter_map(row) { (markup) } }
}

/// Selects just this record. It keeps its topic's id, so it never means one of a later topic.
pub fn only(filter: &Filter, found: &Found, record: &FoundRecord) -> Selection {
    let offset = record.record.as_ref().map_or(0, |it| it.offset);
    let around = found.scope.iter().find(|it| it.partition == record.partition);
    let stretch = Stretch {
        partition: record.partition.clone(),
        start: offset,
        end: offset + 1,
        topic_id: around.and_then(|it| it.topic_id.clone()),
        only: None,
    };
    let (group_id, letters) = (filter.group.clone(), filter.letters);
    Selection { group_id, letters, stretches: vec![stretch], ..Selection::default() }
}
