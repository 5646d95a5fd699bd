//! All consumer groups, with those that are furthest behind first.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Response;
use guichet_admin::text::printable;
use guichet_node::proto::ListedGroup;
use maud::{Markup, html};

use crate::Console;
use crate::access::Viewer;
use crate::view::layout::{Page, Section};
use crate::view::listing::Listing;
use crate::view::parts::{self, cell, count};

const PATH: &str = "/consumer-groups";

pub async fn show(
    State(console): State<Arc<Console>>,
    Extension(viewer): Extension<Viewer>,
    Query(listing): Query<Listing>,
) -> Response {
    let roster = console.figures.consumer_groups().await;
    let mut rows: Vec<_> = (roster.value.groups.values())
        .filter(|it| viewer.may_see_consumer_group(&it.id) && listing.admits(&it.id))
        .collect();
    rows.sort_by_key(|it| Reverse(it.lag));
    let empty =
        parts::empty("No consumer groups to show", html! { "Share groups are under Queues." });
    let content = html! {
        div.title {
            div {
                h1 { "Consumer groups" }
                p { "A lag is how many offsets lie past those that a group has committed." }
            }
            (listing.filter_box(PATH, "groups"))
        }
        div {
            @if !roster.value.is_complete(&console.broker.metadata()) {
                p.callout.trouble {
                    "A coordinator does not answer, so some groups may be missing."
                }
            }
        }
        (listing.show(PATH, &rows, empty, table))
    };
    let (title, live) = ("Consumer groups", Some(roster.age()));
    Page { section: Section::ConsumerGroups, title, live, content }.render(&console, &viewer)
}

fn table(rows: &[&ListedGroup]) -> Markup {
    let largest = rows.iter().filter_map(|it| it.lag).max().unwrap_or(0);
    html! {
        table.list {
            thead { tr {
                th { "Group" } th { "State" } th { span.unseen { "Lag beside the others" } }
                th.number { "Lag" } th.number { "Worst partition" } th.number { "Members" }
            } }
            tbody {
                @for group in rows {
                    tr {
                        th scope="row" {
                            (printable(&group.id))
                            @if group.lag.is_none() {
                                small { "It has committed nothing, or a leader does not answer" }
                            }
                        }
                        td { span.badge.acquired[group.state == "Stable"] { (group.state) } }
                        td.wide {
                            @if let Some(lag) = group.lag {
                                (parts::bar(&[("blue", lag)], largest))
                            }
                        }
                        (cell("Lag", count(group.lag)))
                        (cell("Worst partition", count(group.largest_partition_lag)))
                        (cell("Members", count(Some(group.members))))
                    }
                }
            }
        }
    }
}
