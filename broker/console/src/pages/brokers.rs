//! The brokers, with their disks, their leaderships and the moves between them.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use guichet_admin::Severity;
use guichet_admin::proto::{Broker, Cluster, Disk, Room};
use guichet_admin::text::printable;
use maud::{Markup, html};

use super::topics::health_notes;
use crate::Console;
use crate::access::Viewer;
use crate::failure::Failure;
use crate::figures::Brokers;
use crate::view::format::{bytes, number};
use crate::view::layout::{Page, Section};
use crate::view::links;
use crate::view::parts::{self, count, tile};

pub async fn show(
    State(console): State<Arc<Console>>,
    Extension(viewer): Extension<Viewer>,
) -> Result<Response, Failure> {
    if !viewer.may_see_brokers() {
        return Err(viewer.deny("", "see the brokers; that needs `observe` on every group").into());
    }
    let reading = console.figures.brokers().await;
    let Brokers { cluster, disks } = &reading.value;
    let health = cluster.health.clone().unwrap_or_default();
    let notes = health_notes(&health);
    let up = cluster.brokers.iter().filter(|it| it.live).count();
    let content = html! {
        div.title { div {
            h1 { "Brokers" }
            p {
                @if notes.is_empty() {
                    "Every log has a leader and all its replicas, and none is moving."
                }
                @else { "Some logs are not as they should be." }
            }
        } }
        dl.tiles {
            (tile("Brokers up", html! { (up) " of " (cluster.brokers.len()) }))
            (tile("Topics", count(Some(cluster.topics))))
            (tile("Partitions", count(Some(cluster.partitions))))
            (tile("Logs moving", count(health.moving.as_ref().map(|it| it.count))))
            (tile("Waiting to move", count(health.awaiting_move.as_ref().map(|it| it.count))))
            (tile("Feature level", count(Some(cluster.level))))
        }
        div {
            @for note in notes {
                p class={ "callout " (parts::tone(note.severity)) } { (note.text) }
            }
            @if let Some(topics) = cluster.drain_held_by.as_ref().filter(|it| it.count > 0) {
                p.callout.notable { "A drain waits for topics with too many replicas: " (topics) }
            }
        }
        div.columns {
            @for broker in &cluster.brokers {
                (card(cluster, broker, disks.iter().find(|it| it.broker == broker.id)))
            }
        }
    };
    Ok(Page { section: Section::Brokers, title: "Brokers", live: Some(reading.age()), content }
        .render(&console, &viewer))
}

fn card(cluster: &Cluster, broker: &Broker, disk: Option<&Disk>) -> Markup {
    // All zero until it is first measured.
    let room = disk.and_then(|it| it.room).filter(|it| it.total_bytes > 0);
    let (severity, state) = match broker {
        Broker { joined: false, .. } => (Severity::Notable, "Not joined"),
        Broker { live: false, .. } => (Severity::Trouble, "Down"),
        _ if room.is_some_and(Room::is_spent) => (Severity::Trouble, "Disk full"),
        Broker { draining: true, .. } => (Severity::Notable, "Draining"),
        _ => (Severity::Ordinary, "Up"),
    };
    let address = broker.tls_address.as_ref().or(broker.kafka_address.as_ref());
    html! {
        section.card.broker {
            div.heading {
                h2 { "Broker " (broker.id) }
                span class={ "badge " (parts::tone(severity)) } { (state) }
            }
            dl.facts {
                @if let Some(address) = address { dt { "Address" } dd { (printable(address)) } }
                @if let Some(rack) = &broker.rack { dt { "Rack" } dd { (printable(rack)) } }
                dt { "Leads" }
                dd {
                    (number(broker.leaders.into())) " of its "
                    (number(broker.replicas.into())) " replicas"
                    @if cluster.metadata_leader == Some(broker.id) { ", and the metadata" }
                }
                dt { "Restart" } dd { (restart(cluster, broker)) }
            }
            h3 { "Disk" }
            @match disk.zip(room) {
                Some((disk, room)) => (usage(disk, room)),
                None => p.aside { "Unknown, since " (disk.map_or("the broker does not answer", Disk::trouble)) "." },
            }
        }
    }
}

fn restart(cluster: &Cluster, broker: &Broker) -> String {
    let [blocked, paused] = [&broker.restart_blocked_by, &broker.paused_by_restart]
        .map(|it| it.as_ref().filter(|sample| sample.count > 0));
    match (blocked, paused) {
        _ if !cluster.current => "Unknown".into(),
        (Some(logs), _) => format!("Not safe for {logs}"),
        (None, Some(logs)) => format!("Would pause {logs}"),
        (None, None) => "Safe".into(),
    }
}

fn usage(disk: &Disk, room: Room) -> Markup {
    let used = room.total_bytes.saturating_sub(room.free_bytes);
    let class = match room.spare_bytes() {
        0 => "red",
        spare if spare < room.total_bytes / 10 => "amber",
        _ => "blue",
    };
    html! {
        div.disk {
            (parts::bar(&[(class, used)], room.total_bytes))
            small { (bytes(room.free_bytes)) " free of " (bytes(room.total_bytes)) }
        }
        dl.sizes {
            @for it in &disk.topics {
                dt {
                    a href=(links::topic(&it.topic)) { (it.topic) }
                    @if it.held_back_bytes > 0 {
                        small.notable {
                            (bytes(it.held_back_bytes)) " kept past retention for "
                            (printable(it.held_back_by.join(", ")))
                        }
                    }
                }
                dd { (bytes(it.bytes)) }
            }
            dt { "Other logs" } dd { (bytes(disk.other_bytes)) }
        }
    }
}
