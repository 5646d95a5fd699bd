//! The pages' addresses. Names go in the query, since a group may be called `..`.

use guichet_admin::proto::PartitionName;
use serde::Serialize;

pub fn to(path: &str, query: impl Serialize) -> String {
    let query = serde_urlencoded::to_string(query).expect("each query is a list of plain values");
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

pub fn queue(group: &str) -> String {
    to("/queue", [("group", group)])
}

pub fn topic(name: &str) -> String {
    to("/topic", [("name", name)])
}

/// Without a group, it is just a record of its topic.
pub fn job(group: Option<&str>, partition: &PartitionName, offset: i64) -> String {
    let place = (("topic", &partition.topic), ("partition", partition.partition));
    to("/job", (("group", group), place.0, place.1, ("offset", offset)))
}
