//! One topic: its records, a form to send a job, its partitions and its settings.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Response;
use guichet_admin::proto::{PartitionName, PeekRequest, Placement};
use guichet_cluster::settings::Resource;
use guichet_cluster::{Metadata, Topic};
use guichet_model::{LogId, Offset};
use guichet_node::health::describe_placements;
use guichet_on_call::OnCall;
use maud::{Markup, html};
use serde::Deserialize;

use super::topics::queues_of;
use crate::Console;
use crate::access::Viewer;
use crate::failure::Failure;
use crate::view::format::{capitalized, number};
use crate::view::layout::{Page, Section};
use crate::view::parts::{self, cell, count, figure};
use crate::view::{links, records};

const RECORDS: i64 = 20;
const MAX_PARTITIONS: usize = 100;

#[derive(Deserialize)]
pub struct Address {
    name: String,
    #[serde(default)]
    partition: u32,
    /// Empty for the newest records.
    #[serde(default)]
    from: String,
}

/// The answer is the same for a topic that the viewer may not see.
pub fn find_topic<'a>(
    metadata: &'a Metadata,
    viewer: &OnCall,
    name: &str,
) -> Result<&'a Arc<Topic>, Failure> {
    let missing = || Failure::not_found(format!("There is no topic {name:.255} that you can see."));
    metadata.topic(name).filter(|_| viewer.may_see_topic(name)).ok_or_else(missing)
}

pub async fn show(
    State(console): State<Arc<Console>>,
    Extension(viewer): Extension<Viewer>,
    Query(Address { name, partition, from }): Query<Address>,
) -> Result<Response, Failure> {
    let (broker, metadata) = (&console.broker, console.broker.metadata());
    let topic = find_topic(&metadata, &viewer, &name)?;
    let missing = || Failure::not_found(format!("{name} has no partition {partition}."));
    let log = topic.partitions.get(partition as usize).ok_or_else(missing)?.log;
    let from = Some(from.trim()).filter(|it| !it.is_empty()).map(str::parse::<i64>).transpose();
    let from = from.map_err(|_| Failure::invalid("An offset must be a whole number."))?;

    let logs = topic.logs().take(MAX_PARTITIONS).chain([log]).collect();
    let ends = broker.peers.end_offsets(logs).await;
    let placements = describe_placements(&broker.cluster.view(&metadata, topic.logs()), topic);
    let browsed = Browsed {
        partition: PartitionName { topic: name.clone(), partition },
        from,
        end: ends.get(&log).copied(),
    };
    let records = match viewer.may_read_topic(&name) {
        true => browsed.records(&viewer, broker.process.now().unix_ms).await,
        false => {
            html! { p.aside { "To browse them, your BrokerUser needs " code { "consume" } "." } }
        }
    };
    let content = html! {
        div.title { div { h1 { (name) } (queues_of(&viewer, &metadata, topic)) } }
        @if viewer.may_send(&name) { (send_form(&name)) }
        section #records .card {
            div.heading { h2 { "Records" } (browsed.form(topic.partitions.len())) }
            (records)
        }
        (partitions(topic, &placements.partitions, &ends))
        @if let Ok(layers) = metadata.layers(Resource::Topic(&name)) { (parts::settings(&layers)) }
    };
    Ok(Page { section: Section::Topics, title: &name, live: None, content }
        .render(&console, &viewer))
}

struct Browsed {
    partition: PartitionName,
    from: Option<Offset>,
    end: Option<Offset>,
}

impl Browsed {
    fn form(&self, partitions: usize) -> Markup {
        html! {
            form.inline action="/topic" {
                input type="hidden" name="name" value=(self.partition.topic);
                label {
                    "Partition"
                    input type="number" name="partition" min="0" max=(partitions - 1) required
                        value=(self.partition.partition);
                }
                label {
                    "From offset"
                    input type="number" name="from" min="0" value=[self.from] placeholder="newest";
                }
                button.small { "Show" }
            }
        }
    }

    async fn records(&self, viewer: &OnCall, now_ms: i64) -> Markup {
        let Some(from) = self.from.or(self.end.map(|end| (end - RECORDS).max(0))) else {
            return html! { p.callout.trouble { "The partition's leader does not answer." } };
        };
        let request = PeekRequest {
            partition: Some(self.partition.clone()),
            from_offset: Some(from),
            limit: RECORDS as u32,
            group_id: None,
        };
        let peeked = match viewer.peek(request).await.map_err(Failure::from) {
            Ok(peeked) => peeked,
            Err(failure) => return html! { p.callout.trouble { (capitalized(&failure.message)) } },
        };
        let PartitionName { topic, partition } = &self.partition;
        let link = |from: Offset| {
            links::to("/topic", (("name", topic), ("partition", partition), ("from", from)))
        };
        html! {
            @if peeked.records.is_empty() {
                (parts::empty(
                    "No records", html! { "The partition has none from this offset on." }
                ))
            } @else {
                table.list.records {
                    thead { tr { th { "Offset" } th { "Payload" } th.number { "Written" } } }
                    tbody {
                        @for record in peeked.records.iter().rev() {
                            tr {
                                th scope="row" {
                                    a href=(links::job(None, &self.partition, record.offset)) {
                                        (records::place(&self.partition, record.offset))
                                    }
                                }
                                td.wide { (records::preview(record, |_, _| None)) }
                                (cell("Written", parts::time(record.timestamp_unix_ms, now_ms)))
                            }
                        }
                    }
                }
            }
            nav.pager aria-label="Records" hidden[from == 0 && peeked.next_offset.is_none()] {
                @if let Some(next) = peeked.next_offset {
                    a.button.small href=(link(next)) { "Newer" }
                }
                @if from > 0 { a.button.small href=(link((from - RECORDS).max(0))) { "Older" } }
            }
        }
    }
}

fn send_form(topic: &str) -> Markup {
    html! {
        details.card.send data-keep {
            summary { "Send a job" }
            form method="post" action="/send" autocomplete="off" {
                input type="hidden" name="topic" value=(topic);
                label.long { "Payload" textarea name="value" rows="4" spellcheck="false" {} }
                label.long {
                    "Headers, one on each line"
                    textarea name="headers" rows="4" spellcheck="false" placeholder="name=value" {}
                }
                label { "Key" input name="key"; }
                label { "Delay" input name="delay" placeholder="90s or 2h"; }
                label {
                    "Priority" input name="priority" type="number" min="0" max="9" placeholder="4";
                }
                label { "Tenant" input name="tenant"; }
                div.buttons { button.primary { "Send" } output role="status" {} }
            }
        }
    }
}

fn partitions(topic: &Topic, placements: &[Placement], ends: &BTreeMap<LogId, Offset>) -> Markup {
    let list = |brokers: &[u32]| brokers.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
    html! {
        section.card {
            h2 { "Partitions " small { (number(placements.len() as u64)) } }
            table.list {
                thead { tr {
                    th { "Partition" }
                    @for name in ["Leader", "Replicas", "In sync", "Next offset"] {
                        th.number { (name) }
                    }
                } }
                tbody {
                    @for (it, log) in placements.iter().zip(topic.logs()).take(MAX_PARTITIONS) {
                        tr {
                            th scope="row" {
                                @let query = (("name", &*topic.name), ("partition", it.partition));
                                a href=(links::to("/topic", query)) {
                                    (&*topic.name) "-" (it.partition)
                                }
                                @if it.leader.is_none() { small.trouble { "Without a leader" } }
                                @if it.moving { small { "Moving" } }
                            }
                            (cell("Leader", figure(it.leader.map(|id| format!("Broker {id}")))))
                            (cell("Replicas", html! { (list(&it.replicas)) }))
                            (cell(
                                "In sync", figure(it.leader.map(|_| list(&it.in_sync)))
                            ))
                            (cell(
                                "Next offset", count(ends.get(&log).map(|end| end.unsigned_abs()))
                            ))
                        }
                    }
                }
            }
            @if placements.len() > MAX_PARTITIONS {
                p.aside { "These are the first " (MAX_PARTITIONS) "." }
            }
        }
    }
}
