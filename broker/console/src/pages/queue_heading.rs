//! What the pages of one queue have at their top: its name, its pause button and their tabs.

use std::sync::Arc;

use guichet_admin::text::printable;
use guichet_cluster::Metadata;
use guichet_on_call::OnCall;
use maud::{Markup, html};

use crate::Console;
use crate::failure::Failure;
use crate::figures::{Queue, Queues, Reading};
use crate::filter::Filter;
use crate::view::links;
use crate::view::parts::count;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tab {
    Overview,
    Jobs,
    Letters,
}

/// The right is checked first, so that a refusal does not tell whether the group exists.
pub async fn read(
    console: &Console,
    viewer: &OnCall,
    id: &str,
) -> Result<Arc<Reading<Queues>>, Failure> {
    viewer.require_observe(id)?;
    console.figures.queues_with(id).await.ok_or_else(|| missing(id))
}

pub fn missing(id: &str) -> Failure {
    Failure::not_found(format!("There is no share group {id}."))
}

pub fn show(metadata: &Metadata, viewer: &OnCall, queue: &Queue, current: Tab) -> Markup {
    let (id, is_paused) = (queue.id(), queue.group.paused);
    let topics = metadata.group(id).into_iter().flat_map(|group| metadata.queue_topics(group));
    let mut topics: Vec<_> =
        topics.map(|it| &*it.name).filter(|it| viewer.sees_topic_of(id, it)).collect();
    topics.sort_unstable();
    let tabs = [
        (Tab::Overview, "Overview", links::queue(id), None),
        (
            Tab::Jobs,
            "Jobs",
            Filter::new(id, false).link(),
            Some(queue.total().map(|it| it.backlog)),
        ),
        (Tab::Letters, "Dead letters", Filter::new(id, true).link(), Some(queue.letters())),
    ];
    html! {
        div.title {
            div {
                h1 { (printable(id)) @if is_paused { " " span.badge.paused { "Paused" } } }
                p {
                    @if topics.is_empty() { "It reads no topic now." } @else { "Jobs from " }
                    @for (index, topic) in topics.into_iter().enumerate() {
                        @if index > 0 { ", " }
                        a href=(links::topic(topic)) { (topic) }
                    }
                }
            }
            @if viewer.may_operate(id) {
                form method="post" action="/pause" {
                    input type="hidden" name="group" value=(id);
                    input type="hidden" name="paused" value=(!is_paused);
                    button.primary[is_paused] { @if is_paused { "Resume" } @else { "Pause" } }
                }
            }
        }
        nav.tabs aria-label="This queue" {
            @for (tab, name, link, figure) in tabs {
                a href=(link) aria-current=[(tab == current).then_some("page")] {
                    (name)
                    @if let Some(figure) = figure { " " span.count { (count(figure)) } }
                }
            }
        }
    }
}
