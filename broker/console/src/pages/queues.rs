//! All share groups, with the troubled ones first.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Response;
use guichet_admin::text::printable;
use guichet_admin::{Note, Severity};
use maud::{Markup, html};

use super::queue::{BACKLOG, oldest, rate};
use crate::Console;
use crate::access::Viewer;
use crate::figures::Queue;
use crate::figures::history::Measure;
use crate::filter::Filter;
use crate::view::chart::Window;
use crate::view::format::{capitalized, counted, decimal};
use crate::view::layout::{Page, Section};
use crate::view::links;
use crate::view::listing::Listing;
use crate::view::parts::{self, cell, count, figure, tile};

struct Row<'a> {
    queue: &'a Queue,
    workers: Option<u32>,
    notes: Vec<Note>,
}

impl Row<'_> {
    fn severity(&self) -> Severity {
        self.notes.first().map_or(Severity::Ordinary, |note| note.severity)
    }
}

pub async fn show(
    State(console): State<Arc<Console>>,
    Extension(viewer): Extension<Viewer>,
    Query(listing): Query<Listing>,
) -> Response {
    let (queues, members) = tokio::join!(console.figures.queues(), console.figures.members());
    let metadata = console.broker.metadata();
    let mut rows = Vec::new();
    for queue in queues.value.0.iter().filter(|it| viewer.may_observe(it.id())) {
        let workers = members.value.members(&metadata, queue.id());
        rows.push(Row { queue, workers, notes: queue.notes(workers) });
    }
    let (verdict, totals) = (verdict(&rows), totals(&rows));
    rows.retain(|row| listing.admits(row.queue.id()));
    sort(&mut rows, listing.sort.as_deref());

    let explanation = match viewer.user_name() {
        Some(_) => {
            html! { "There is none, or your BrokerUser lacks " code { "observe" } " for them." }
        }
        None => {
            html! { "Declare a " code { "ShareGroup" } ", or start a worker, and it appears here." }
        }
    };
    let empty = parts::empty("No queues to show", explanation);
    let content = html! {
        div.title { div { h1 { "Queues" } p { (verdict) } } (listing.filter_box("/", "queues")) }
        (totals)
        (listing.show("/", &rows, empty, |rows| table(&console, &listing, rows)))
    };
    let live = Some(queues.age().max(members.age()));
    Page { section: Section::Queues, title: "Queues", live, content }.render(&console, &viewer)
}

fn sort(rows: &mut [Row<'_>], key: Option<&str>) {
    let measure = match key {
        Some("backlog") => Measure::Backlog,
        Some("oldest") => Measure::OldestSeconds,
        Some("done") => Measure::Acknowledged,
        Some("letters") => Measure::Letters,
        _ => return rows.sort_by_key(|row| Reverse(row.severity())),
    };
    let value = |row: &Row<'_>| row.queue.present.get(measure).unwrap_or(f64::INFINITY);
    rows.sort_by(|a, b| value(b).total_cmp(&value(a)));
}

fn verdict(rows: &[Row<'_>]) -> String {
    let all = counted(rows.len() as u64, "queue");
    match rows.iter().filter(|row| row.severity() > Severity::Ordinary).count() {
        0 if rows.is_empty() => "Share groups, and how their jobs are doing.".into(),
        0 => format!("{all}, and nothing needs attention."),
        1 => format!("1 of {all} needs attention."),
        some => format!("{} of {all} need attention.", decimal(some as f64)),
    }
}

/// A sum is unknown if any part of it is.
fn totals(rows: &[Row<'_>]) -> Markup {
    let sum = |read: fn(&Row<'_>) -> Option<u64>| count(rows.iter().map(read).sum::<Option<u64>>());
    let rate = |measure| {
        figure(
            rows.iter().map(|it| it.queue.present.get(measure)).sum::<Option<f64>>().map(decimal),
        )
    };
    html! {
        dl.tiles hidden[rows.is_empty()] {
            (tile("Backlog", sum(|it| Some(it.queue.total()?.backlog))))
            (tile("Held by workers", sum(|it| Some(it.queue.total()?.acquired))))
            (tile("In per second", rate(Measure::Produced)))
            (tile("Done per second", rate(Measure::Acknowledged)))
            (tile("Workers", sum(|it| it.workers.map(Into::into))))
            (tile("Dead letters", sum(|it| it.queue.letters())))
        }
    }
}

fn table(console: &Console, listing: &Listing, rows: &[Row<'_>]) -> Markup {
    html! {
        table.list {
            thead { tr {
                th { "Queue" }
                th.trend { span.unseen { "Trend of the backlog" } }
                (listing.sorter("/", "backlog", "Backlog"))
                (listing.sorter("/", "oldest", "Oldest"))
                th.number { "In/s" }
                (listing.sorter("/", "done", "Done/s"))
                th.number { "Retry/s" }
                th.number { "Workers" }
                (listing.sorter("/", "letters", "Dead letters"))
            } }
            tbody { @for it in rows { (row(console, it)) } }
        }
    }
}

fn row(console: &Console, row: &Row<'_>) -> Markup {
    let Row { queue, workers, notes } = row;
    let letters = match queue.letters() {
        letters @ Some(1..) => {
            html! { a.alarm href=(Filter::new(queue.id(), true).link()) { (count(letters)) } }
        }
        letters => count(letters),
    };
    html! {
        tr {
            th scope="row" class={ "state " (parts::tone(row.severity())) } {
                a href=(links::queue(queue.id())) { (printable(queue.id())) }
                @for note in notes {
                    small class=(parts::tone(note.severity)) {
                        (capitalized(&printable(&note.text)))
                    }
                }
            }
            td.trend { (Window::new(&console.figures.history(queue), None).sparkline(&BACKLOG)) }
            (cell("Backlog", count(queue.total().map(|it| it.backlog))))
            (cell("Oldest", oldest(queue)))
            (cell("In/s", rate(queue, Measure::Produced)))
            (cell("Done/s", rate(queue, Measure::Acknowledged)))
            (cell("Retry/s", rate(queue, Measure::Retried)))
            (cell("Workers", count(*workers)))
            (cell("Dead letters", letters))
        }
    }
}
