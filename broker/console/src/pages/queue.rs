//! One queue: what is the matter with it, its last hour, its jobs, its workers and its settings.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Response;
use guichet_admin::Note;
use guichet_admin::proto::QueueFigures;
use guichet_admin::text::printable;
use guichet_cluster::settings::Resource;
use guichet_on_call::OnCall;
use maud::{Markup, html};
use serde::Deserialize;

use super::queue_heading::{self, Tab};
use crate::Console;
use crate::access::Viewer;
use crate::failure::Failure;
use crate::figures::history::{Measure, Point};
use crate::figures::{Held, Queue, Workers};
use crate::filter::Filter;
use crate::view::chart::{Series, WINDOWS_MINUTES, Window};
use crate::view::format::{capitalized, decimal, number, span};
use crate::view::layout::{Page, Section};
use crate::view::parts::{self, cell, count, figure};
use crate::view::{links, records};

const MAX_WORKERS: usize = 100;
const MAX_JOBS_OF_WORKER: usize = 4;
const MAX_PARTITIONS: usize = 100;

pub const BACKLOG: Series = Series { label: "Backlog", measure: Measure::Backlog, class: "blue" };
const OLDEST: Series = Series { label: "Age", measure: Measure::OldestSeconds, class: "violet" };
const LETTERS: Series = Series { label: "Outstanding", measure: Measure::Letters, class: "red" };
const RATES: [Series; 3] = [
    Series { label: "In", measure: Measure::Produced, class: "blue" },
    Series { label: "Done", measure: Measure::Acknowledged, class: "green" },
    Series { label: "Retried", measure: Measure::Retried, class: "amber" },
];

#[derive(Deserialize)]
pub struct Address {
    group: String,
    minutes: Option<i64>,
}

pub async fn show(
    State(console): State<Arc<Console>>,
    Extension(viewer): Extension<Viewer>,
    Query(Address { group: id, minutes }): Query<Address>,
) -> Result<Response, Failure> {
    let queues = queue_heading::read(&console, &viewer, &id).await?;
    let queue = queues.value.find(&id).ok_or_else(|| queue_heading::missing(&id))?;
    let (members, workers) = tokio::join!(console.figures.members(), console.figures.workers(&id));
    let metadata = console.broker.metadata();
    let content = html! {
        (queue_heading::show(&metadata, &viewer, queue, Tab::Overview))
        (notes(&queue.notes(members.value.members(&metadata, &id))))
        (charts(&id, &console.figures.history(queue), minutes))
        div.columns {
            @if let Some(total) = queue.total() {
                (by_state(&id, total)) (by_priority(total)) (by_tenant(total))
            }
        }
        (worker_table(&viewer, queue, &workers.value))
        (partitions(&viewer, queue))
        @if let Ok(layers) = metadata.layers(Resource::Group(&id)) { (parts::settings(&layers)) }
    };
    let live = Some(queues.age().max(workers.age()));
    Ok(Page { section: Section::Queues, title: &id, live, content }.render(&console, &viewer))
}

pub fn oldest(queue: &Queue) -> Markup {
    age_of_oldest(queue.total(), queue.present.unix_ms)
}

pub fn rate(queue: &Queue, measure: Measure) -> Markup {
    figure(queue.present.get(measure).map(decimal))
}

fn age_of_oldest(figures: Option<&QueueFigures>, now_ms: i64) -> Markup {
    let age = |written_ms| span(now_ms.saturating_sub(written_ms));
    figure(figures.map(|it| it.oldest_unsettled_unix_ms.map_or("none".into(), age)))
}

fn notes(notes: &[Note]) -> Markup {
    html! {
        div {
            @for note in notes {
                p class={ "callout " (parts::tone(note.severity)) } {
                    strong { (capitalized(&printable(&note.text))) "." }
                    @if let Some(advice) = &note.advice { " " (advice) }
                }
            }
        }
    }
}

fn charts(group: &str, points: &[Point], minutes: Option<i64>) -> Markup {
    let window = Window::new(points, minutes);
    html! {
        div.heading {
            h2 { "History" }
            nav.switch aria-label="Period" {
                @for minutes in WINDOWS_MINUTES {
                    a href=(links::to("/queue", (("group", group), ("minutes", minutes))))
                        aria-current=[(minutes == window.minutes).then_some("true")] {
                        (minutes) " min"
                    }
                }
            }
        }
        div.charts {
            (window.chart("Backlog", &[BACKLOG]))
            (window.chart("Jobs per second", &RATES))
            (window.chart("Oldest job", &[OLDEST]))
            (window.chart("Dead letters", &[LETTERS]))
        }
    }
}

/// Each row has a label, a class for its colour and a count.
fn breakdown(title: &str, rows: Vec<(Markup, &str, u64)>, aside: Option<String>) -> Markup {
    let largest = rows.iter().map(|row| row.2).max().unwrap_or(0);
    html! {
        section.card {
            h2 { (title) }
            dl.breakdown {
                @for (label, class, value) in rows {
                    dt { (label) }
                    dd { (parts::bar(&[(class, value)], largest)) }
                    dd.number { (count(Some(value))) }
                }
            }
            @if let Some(aside) = aside { p.aside { (aside) } }
        }
    }
}

fn by_state(group: &str, total: &QueueFigures) -> Markup {
    let counts = [total.available, total.acquired, total.delayed, total.blocked, total.archiving];
    let rows = records::STATES.into_iter().zip(counts).map(|((state, label), count)| {
        let link = Filter::new(group, false).with("reason", state).link();
        (html! { a href=(link) { (label) } }, state, count)
    });
    breakdown("Jobs by state", rows.collect(), None)
}

fn by_priority(total: &QueueFigures) -> Markup {
    let used = total.available_by_priority.iter().rev().filter(|(_, count)| **count > 0);
    let rows: Vec<_> =
        used.map(|(it, count)| (html! { "Priority " (it) }, "blue", *count)).collect();
    let aside = rows.is_empty().then(|| "No available job has asked for a priority.".into());
    breakdown("Available by priority", rows, aside)
}

fn by_tenant(total: &QueueFigures) -> Markup {
    let largest = total.largest_tenants.iter();
    let rows: Vec<_> = largest.map(|it| (html! { (it.label()) }, "blue", it.available)).collect();
    let aside = match total.tenants.saturating_sub(rows.len() as u64) {
        0 => rows.is_empty().then(|| "No available job names a tenant.".into()),
        others => Some(format!("And {} more.", number(others))),
    };
    breakdown("Available by tenant", rows, aside)
}

fn worker_table(viewer: &OnCall, queue: &Queue, workers: &Workers) -> Markup {
    let Workers { rows, has_all_members, has_all_held } = workers;
    let is_seen = |it: &&Held| viewer.sees_topic_of(queue.id(), &it.partition.topic);
    let held_count = |held: &[&Held]| match (held.len() as u64, has_all_held) {
        (0, false) => None,
        (some, false) => Some(format!("{}+", number(some))),
        (all, true) => Some(number(all)),
    };
    let longest = |held: &[&Held]| match held.iter().filter_map(|it| it.since_unix_ms).min() {
        Some(since_ms) => Some(span(queue.present.unix_ms - since_ms)),
        None => has_all_held.then(|| "none".into()),
    };
    html! {
        section #workers .card {
            h2 { "Workers " small { (count(has_all_members.then_some(rows.len() as u64))) } }
            @if !rows.is_empty() {
                table.list {
                    thead { tr {
                        th { "Worker" } th { "Host" } th { "Jobs" }
                        th.number { "Holds" } th.number { "Longest" }
                    } }
                    tbody {
                        @for (worker, held) in rows.iter().take(MAX_WORKERS) {
                            @let held: Vec<_> = held.iter().filter(is_seen).collect();
                            tr {
                                th scope="row" {
                                    (printable(&worker.client_id))
                                    small { code { (printable(&worker.member_id)) } }
                                }
                                td data-label="Host" {
                                    (printable(worker.host.trim_start_matches('/')))
                                }
                                td.wide { (held_jobs(queue.id(), &held)) }
                                (cell("Holds", figure(held_count(&held))))
                                (cell("Longest", figure(longest(&held))))
                            }
                        }
                    }
                }
            } @else if *has_all_members {
                p.aside {
                    "No worker has joined. One that uses SQS shows only while it holds a job."
                }
            }
            @if rows.len() > MAX_WORKERS { p.aside { "These are the first " (MAX_WORKERS) "." } }
            @if !has_all_members { p.aside { "The group's coordinator does not answer." } }
            @if !has_all_held {
                p.aside {
                    "Not all held jobs are shown: they are many, or a leader does not answer."
                }
            }
        }
    }
}

fn held_jobs(group: &str, held: &[&Held]) -> Markup {
    html! {
        div.chips {
            @for Held { partition, offset, .. } in held.iter().take(MAX_JOBS_OF_WORKER) {
                a.chip href=(links::job(Some(group), partition, *offset)) {
                    (records::place(partition, *offset))
                }
            }
            @if held.len() > MAX_JOBS_OF_WORKER {
                span.chip { "+" (held.len() - MAX_JOBS_OF_WORKER) }
            }
        }
    }
}

fn partitions(viewer: &OnCall, queue: &Queue) -> Markup {
    let named = queue
        .group
        .queues
        .iter()
        .filter_map(|it| Some((it.partition.as_ref()?, it.figures.as_ref())));
    let mut rows: Vec<_> =
        named.filter(|(name, _)| viewer.sees_topic_of(queue.id(), &name.topic)).collect();
    if rows.len() > MAX_PARTITIONS {
        rows.sort_by_key(|(_, figures)| figures.map(|it| std::cmp::Reverse(it.backlog)));
    }
    html! {
        section.card hidden[rows.is_empty()] {
            h2 { "Partitions " small { (number(rows.len() as u64)) } }
            table.list {
                thead { tr {
                    th { "Partition" }
                    @for name in ["Backlog", "Oldest", "Held", "Delayed", "Blocked", "Done"] {
                        th.number { (name) }
                    }
                } }
                tbody {
                    @for &(name, figures) in rows.iter().take(MAX_PARTITIONS) {
                        tr {
                            th scope="row" {
                                (name.topic) "-" (name.partition)
                                @if figures.is_none() {
                                    small.trouble { "Its leader does not answer" }
                                }
                            }
                            (cell("Backlog", count(figures.map(|it| it.backlog))))
                            (cell("Oldest", age_of_oldest(figures, queue.present.unix_ms)))
                            (cell("Held", count(figures.map(|it| it.acquired))))
                            (cell("Delayed", count(figures.map(|it| it.delayed))))
                            (cell("Blocked", count(figures.map(|it| it.blocked))))
                            (cell("Done", count(figures.map(|it| it.acknowledged))))
                        }
                    }
                }
            }
            @if rows.len() > MAX_PARTITIONS {
                p.aside { "These are the " (MAX_PARTITIONS) " with the largest backlog." }
            }
        }
    }
}
