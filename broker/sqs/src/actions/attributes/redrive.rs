//! The two attributes about dead letters, each of which is JSON in a text.

use std::sync::Arc;

use guichet_cluster::{Metadata, QueueDefinition, RedrivePolicy};
use guichet_shard::letters::leads_back;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{invalid, unsupported};
use crate::queue::{Queue, arn, name_in_arn, name_of_reader};
use crate::{Caller, Error};

const MAX_RECEIVES: u16 = 1_000;
/// As on AWS.
const USUAL_RECEIVES: u16 = 10;
const MAX_SOURCES: usize = 10;
const MAX_ALLOW_POLICY_BYTES: usize = 2 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Given {
    dead_letter_target_arn: String,
    /// A number, or one in a text.
    max_receive_count: Option<Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct AllowPolicy {
    redrive_permission: Permission,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    source_queue_arns: Vec<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Permission {
    AllowAll,
    DenyAll,
    ByQueue,
}

pub fn write(metadata: &Metadata, policy: &RedrivePolicy) -> String {
    let target = arn(name_of_reader(metadata, &policy.topic));
    json!({"deadLetterTargetArn": target, "maxReceiveCount": policy.max_receives}).to_string()
}

pub fn read(
    caller: &Caller,
    metadata: &Metadata,
    name: &str,
    queue: &QueueDefinition,
    text: &str,
) -> Result<Option<RedrivePolicy>, Error> {
    if text.is_empty() {
        return Ok(None);
    }
    let wrong =
        |reason: &str| invalid(format_args!("The RedrivePolicy is invalid: {reason:.300}."));
    let given: Given = serde_json::from_str(text).map_err(|it| wrong(&it.to_string()))?;
    let count = given.max_receive_count.map_or(Some(USUAL_RECEIVES), |count| match count {
        Value::String(text) => text.parse().ok(),
        number => number.to_string().parse().ok(),
    });
    let max_receives = (count.filter(|it| (1..=MAX_RECEIVES).contains(it)))
        .ok_or_else(|| wrong(&format!("maxReceiveCount must be from 1 to {MAX_RECEIVES}")))?;
    // Kafka's workers may have brought other topics into the group.
    let tracked = metadata.group(name).into_iter().flat_map(|group| group.tracked.keys());
    let may_read = tracked
        .filter_map(|&id| metadata.topic_by_id(id))
        .all(|it| caller.rights().may_read(&it.name));
    caller.require(
        may_read,
        "take the dead letters of a group that has topics which it may not read",
    )?;
    let target = name_in_arn(&given.dead_letter_target_arn)?;
    if let Some(current) =
        queue.redrive.as_ref().filter(|it| name_of_reader(metadata, &it.topic) == target)
    {
        return Ok(Some(RedrivePolicy { max_receives, topic: current.topic.clone() }));
    }

    let target = Queue::seen(caller, &Arc::new(metadata.clone()), target)
        .ok_or_else(|| wrong("the dead-letter target does not exist"))?;
    let (topic, definition) = (target.only_topic()?, target.definition());
    // Writing is not enough: to take dead letters changes what a topic keeps.
    let what = format!("send dead letters to {}, which its create does not cover", target.name());
    caller.require(caller.rights().may_manage_topic(&topic.name), what)?;
    if topic.owner.is_some() && !topic.holds_dead_letters {
        return Err(unsupported("sending dead letters to a topic that a resource declares"));
    }
    if definition.is_fifo != queue.is_fifo {
        Err(wrong("the dead-letter queue must be of the same kind as its source, FIFO or standard"))
    } else if *topic.name == *name || leads_back(metadata, name, &topic.name) {
        Err(wrong("the dead letters would come back to this queue"))
    } else if !allows(definition.attributes.redrive_allow_policy.as_deref(), name) {
        Err(wrong("the RedriveAllowPolicy of the target does not allow this queue"))
    } else {
        Ok(Some(RedrivePolicy { topic: topic.name.to_string(), max_receives }))
    }
}

pub fn read_allowed(text: &str) -> Result<Option<String>, Error> {
    if text.is_empty() {
        return Ok(None);
    }
    let wrong =
        |reason: &str| invalid(format_args!("The RedriveAllowPolicy is invalid: {reason:.300}."));
    let policy: AllowPolicy = serde_json::from_str(text).map_err(|it| wrong(&it.to_string()))?;
    let sources = &policy.source_queue_arns;
    sources.iter().try_for_each(|it| name_in_arn(it).map(drop))?;
    if sources.len() > MAX_SOURCES
        || sources.is_empty() == (policy.redrive_permission == Permission::ByQueue)
    {
        return Err(wrong(&format!(
            "byQueue, and nothing else, goes with 1 to {MAX_SOURCES} sourceQueueArns"
        )));
    }
    let text = serde_json::to_string(&policy).expect("it was read from JSON");
    match text.len() <= MAX_ALLOW_POLICY_BYTES {
        true => Ok(Some(text)),
        false => Err(wrong(&format!("it has more than {MAX_ALLOW_POLICY_BYTES} bytes"))),
    }
}

fn allows(policy: Option<&str>, source: &str) -> bool {
    policy.and_then(|it| serde_json::from_str::<AllowPolicy>(it).ok()).is_none_or(|policy| {
        policy.redrive_permission == Permission::AllowAll
            || policy.source_queue_arns.iter().any(|it| name_in_arn(it) == Ok(source))
    })
}
