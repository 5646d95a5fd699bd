//! The queues that have outstanding dead letters, by reason.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Response;
use guichet_admin::text::printable;
use maud::{Markup, html};

use crate::Console;
use crate::access::Viewer;
use crate::figures::Queue;
use crate::filter::Filter;
use crate::view::layout::{Page, Section};
use crate::view::listing::Listing;
use crate::view::parts::{self, cell, count, tile};
use crate::view::records::REASONS;

const PATH: &str = "/dead-letters";

pub async fn show(
    State(console): State<Arc<Console>>,
    Extension(viewer): Extension<Viewer>,
    Query(listing): Query<Listing>,
) -> Response {
    let queues = console.figures.queues().await;
    let may_have_some =
        |it: &&Queue| it.group.dead_letter_topic.is_some() && it.letters() != Some(0);
    let mut rows: Vec<_> = queues
        .value
        .0
        .iter()
        .filter(may_have_some)
        .filter(|it| viewer.may_observe(it.id()))
        .collect();
    let totals = html! {
        dl.tiles {
            (tile("Outstanding", count(rows.iter().map(|it| it.letters()).sum::<Option<u64>>())))
            @for (reason, label) in REASONS {
                (tile(
                    label, count(rows.iter().map(|it| it.letters_of(reason)).sum::<Option<u64>>())
                ))
            }
        }
    };
    rows.retain(|it| listing.admits(it.id()));
    rows.sort_by_key(|it| it.letters().map(Reverse));
    let empty = parts::empty("No dead letters", html! { "No queue that you can see has any." });
    let content = html! {
        div.title {
            div {
                h1 { "Dead letters" }
                p { "Jobs that were given up, and are neither redriven nor discarded." }
            }
            (listing.filter_box(PATH, "queues"))
        }
        (totals)
        (listing.show(PATH, &rows, empty, table))
    };
    Page { section: Section::DeadLetters, title: "Dead letters", live: Some(queues.age()), content }
        .render(&console, &viewer)
}

fn table(rows: &[&Queue]) -> Markup {
    let largest = rows.iter().filter_map(|it| it.letters()).max().unwrap_or(0);
    html! {
        table.list {
            thead { tr {
                th { "Queue" }
                th { span.unseen { "Shares of the reasons" } }
                @for (reason, label) in REASONS { th.number { i class=(reason) {} (label) } }
                th.number { "Outstanding" }
            } }
            tbody {
                @for queue in rows {
                    @let filter = Filter::new(queue.id(), true);
                    @let shares = REASONS.map(|(it, _)| (it, queue.letters_of(it).unwrap_or(0)));
                    tr {
                        th scope="row" {
                            a href=(filter.link()) { (printable(queue.id())) }
                            @if queue.letters().is_none() {
                                small { "Its count is not known for now" }
                            }
                        }
                        td.wide { (parts::bar(&shares, largest)) }
                        @for (reason, label) in REASONS {
                            (cell(label, match queue.letters_of(reason) {
                                some @ Some(1..) => html! {
                                    a href=(filter.with("reason", reason).link()) { (count(some)) }
                                },
                                none => count(none),
                            }))
                        }
                        (cell("Outstanding", html! { b { (count(queue.letters())) } }))
                    }
                }
            }
        }
    }
}
