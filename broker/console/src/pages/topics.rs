//! All topics.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Response;
use guichet_admin::proto::{Health, Sample};
use guichet_admin::text::printable;
use guichet_admin::{Note, Severity};
use guichet_cluster::{Metadata, Topic};
use guichet_node::health::describe_topic;
use guichet_on_call::OnCall;
use maud::{Markup, html};

use crate::Console;
use crate::access::Viewer;
use crate::view::format::{counted, span};
use crate::view::layout::{Page, Section};
use crate::view::links;
use crate::view::listing::Listing;
use crate::view::parts::{self, cell, count};

const PATH: &str = "/topics";
const MAX_QUEUES: usize = 5;

pub async fn show(
    State(console): State<Arc<Console>>,
    Extension(viewer): Extension<Viewer>,
    Query(listing): Query<Listing>,
) -> Response {
    let metadata = console.broker.metadata();
    let mut rows: Vec<_> = metadata.topics().filter(|it| viewer.may_see_topic(&it.name)).collect();
    let all = counted(rows.len() as u64, "topic");
    rows.retain(|it| listing.admits(&it.name));
    let empty = parts::empty("No topics to show", html! { "There is none that you can see." });
    let content = html! {
        div.title { div { h1 { "Topics" } p { (all) "." } } (listing.filter_box(PATH, "topics")) }
        (listing.show(PATH, &rows, empty, |rows| html! {
            table.list {
                thead { tr {
                    th { "Topic" } th { "Queues" }
                    th.number { "Partitions" } th.number { "Replicas" } th.number { "Retention" }
                } }
                tbody { @for topic in rows { (row(&console, &viewer, &metadata, topic)) } }
            }
        }))
    };
    Page { section: Section::Topics, title: "Topics", live: Some(Duration::ZERO), content }
        .render(&console, &viewer)
}

fn row(console: &Console, viewer: &OnCall, metadata: &Arc<Metadata>, topic: &Topic) -> Markup {
    let described = describe_topic(&console.broker.cluster.view(metadata, topic.logs()), topic);
    let notes = health_notes(&described.health.unwrap_or_default());
    let severity = notes.first().map_or(Severity::Ordinary, |note| note.severity);
    let retention = topic.settings.retention_ms.map_or("unlimited".into(), span);
    html! {
        tr {
            th scope="row" class={ "state " (parts::tone(severity)) } {
                a href=(links::topic(&topic.name)) { (&*topic.name) }
                @for note in notes { small class=(parts::tone(note.severity)) { (note.text) } }
            }
            td.wide { (queues_of(viewer, metadata, topic)) }
            (cell("Partitions", count(Some(described.partitions))))
            (cell("Replicas", count(Some(described.replication_factor))))
            (cell("Retention", html! { (retention) }))
        }
    }
}

pub fn queues_of(viewer: &OnCall, metadata: &Metadata, topic: &Topic) -> Markup {
    let readers = metadata.groups_tracking(topic.id).map(|(group, _)| &*group.id);
    let mut readers = readers.filter(|id| viewer.may_observe(id));
    html! {
        div.chips {
            @if topic.holds_dead_letters { span.badge { "Dead letters" } }
            @for id in readers.by_ref().take(MAX_QUEUES) {
                a.chip href=(links::queue(id)) { (printable(id)) }
            }
            @if readers.next().is_some() { span.chip { "and more" } }
        }
    }
}

/// The worst first.
pub fn health_notes(health: &Health) -> Vec<Note> {
    let note = |severity, what: &str, sample: &Option<Sample>| {
        let sample = sample.as_ref().filter(|it| it.count > 0)?;
        Some(Note::new(severity, format!("{what}: {sample}")))
    };
    let notes = [
        note(Severity::Trouble, "Without a majority", &health.without_majority),
        note(Severity::Trouble, "Without a leader", &health.leaderless),
        note(Severity::Notable, "A replica is down or behind", &health.under_replicated),
        note(Severity::Ordinary, "Moving", &health.moving),
        note(Severity::Ordinary, "Waiting to move", &health.awaiting_move),
    ];
    notes.into_iter().flatten().collect()
}
