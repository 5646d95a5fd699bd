//! A queue's tags. They mean nothing to the broker.

use std::collections::BTreeMap;

use guichet_cluster::QueueDefinition;
use serde::Deserialize;
use serde_json::{Value, json};

use super::queues::{AtUrl, edit};
use super::{Call, Done};
use crate::Error;
use crate::error::invalid;
use crate::queue::Queue;

const MAX_TAGS: usize = 50;
const MAX_KEY_CHARS: usize = 128;
const MAX_VALUE_CHARS: usize = 256;
/// Every broker has those of every queue in memory.
const MAX_BYTES: usize = 4 << 10;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct Tag {
    queue_url: String,
    tags: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct Untag {
    queue_url: String,
    tag_keys: Vec<String>,
}

pub fn add(queue: &mut QueueDefinition, new: &BTreeMap<String, String>) -> Result<(), Error> {
    let tags = &mut queue.attributes.tags;
    tags.extend(new.clone());
    let fits = |(key, value): (&String, &String)| {
        (1..=MAX_KEY_CHARS).contains(&key.chars().count())
            && value.chars().count() <= MAX_VALUE_CHARS
    };
    let bytes: usize = tags.iter().map(|(key, value)| key.len() + value.len()).sum();
    if tags.len() > MAX_TAGS || bytes > MAX_BYTES || !tags.iter().all(fits) {
        return Err(invalid(format_args!(
            "A queue can have {MAX_TAGS} tags of {MAX_BYTES} bytes together, with keys of 1 to \
             {MAX_KEY_CHARS} characters and values of up to {MAX_VALUE_CHARS}."
        )));
    }
    Ok(())
}

pub async fn tag(call: Call<'_>, request: Tag) -> Result<Done, Error> {
    edit(call.caller, &request.queue_url, |_, _, queue| add(queue, &request.tags)).await
}

pub async fn untag(call: Call<'_>, request: Untag) -> Result<Done, Error> {
    edit(call.caller, &request.queue_url, |_, _, queue| {
        queue.attributes.tags.retain(|key, _| !request.tag_keys.contains(key));
        Ok(())
    })
    .await
}

pub async fn list(call: Call<'_>, request: AtUrl) -> Result<Value, Error> {
    let tags = Queue::at_url(call.caller, &request.queue_url).await?.definition().attributes.tags;
    Ok(if tags.is_empty() { json!({}) } else { json!({"Tags": tags}) })
}
