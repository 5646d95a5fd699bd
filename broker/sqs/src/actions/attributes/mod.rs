//! A queue's attributes: its settings as texts, and its counts.

mod redrive;

use std::collections::BTreeMap;

use guichet_cluster::{Metadata, QueueDefinition, SQS_MESSAGE_BYTES};
use guichet_node::AuditEvent;
use serde::Deserialize;
use serde_json::{Value, json};

use super::queues::edit;
use super::{Call, Done};
use crate::error::unsupported;
use crate::queue::{Queue, arn, name_in_url};
use crate::{Caller, Error, Kind};

pub const MAX_VISIBILITY_S: u32 = 43_200;
pub const MAX_WAIT_S: u32 = 20;
const MAX_RETENTION_S: u32 = 14 * 86_400;
/// What a queue without a period reports. It keeps its messages at least that long.
const USUAL_RETENTION_S: u32 = 4 * 86_400;

const COUNTS: [&str; 3] = [
    "ApproximateNumberOfMessages",
    "ApproximateNumberOfMessagesNotVisible",
    "ApproximateNumberOfMessagesDelayed",
];
/// Those that a queue may lack, and that can be asked for all the same.
const OPTIONAL: [&str; 11] = [
    "CreatedTimestamp",
    "LastModifiedTimestamp",
    "RedrivePolicy",
    "RedriveAllowPolicy",
    "FifoQueue",
    "ContentBasedDeduplication",
    "DeduplicationScope",
    "FifoThroughputLimit",
    "Policy",
    "KmsMasterKeyId",
    "KmsDataKeyReusePeriodSeconds",
];

type Texts = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct Get {
    queue_url: String,
    attribute_names: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct Set {
    queue_url: String,
    attributes: Texts,
}

pub async fn get(call: Call<'_>, request: Get) -> Result<Value, Error> {
    let queue = Queue::at_url(call.caller, &request.queue_url).await?;
    let names = request.attribute_names.unwrap_or_default();
    let mut texts = texts(&queue.metadata, &queue.definition());
    texts.insert("QueueArn", arn(queue.name()));
    if let Some(made) = &queue.group.sqs {
        texts.insert("CreatedTimestamp", (made.created_unix_ms / 1_000).to_string());
        texts.insert("LastModifiedTimestamp", (made.modified_unix_ms / 1_000).to_string());
    }
    let is_known = |it: &str| {
        it == "All" || texts.contains_key(it) || COUNTS.contains(&it) || OPTIONAL.contains(&it)
    };
    if let Some(name) = names.iter().find(|it| !is_known(it)) {
        return Err(unknown(name));
    }
    let is_wanted = |name: &str| names.iter().any(|it| it == "All" || it == name);
    if COUNTS.into_iter().any(is_wanted) {
        let described = call.caller.broker.queues.totals(queue.name()).await;
        let silent = || {
            Kind::ServiceUnavailable.because("A partition of the queue has no leader that answers.")
        };
        let total = described.ok_or_else(silent)?;
        let counts = [total.available + total.blocked, total.acquired, total.delayed];
        texts.extend(COUNTS.into_iter().zip(counts.map(|it| it.to_string())));
    }
    texts.retain(|name, _| is_wanted(name));
    Ok(if texts.is_empty() { json!({}) } else { json!({"Attributes": texts}) })
}

pub async fn set(call: Call<'_>, request: Set) -> Result<Done, Error> {
    let editing = edit(call.caller, &request.queue_url, |metadata, name, queue| {
        apply(call.caller, metadata, name, &request.attributes, queue)
    });
    let (name, detail) = (name_in_url(&request.queue_url)?, json!(request.attributes).to_string());
    call.caller.audited(AuditEvent::AlterSettings, &name, &detail, editing).await
}

/// For a CreateQueue of a queue that exists.
pub fn check_same(caller: &Caller, queue: &Queue, given: &Texts) -> Result<(), Error> {
    let current = texts(&queue.metadata, &queue.definition());
    for (name, value) in given {
        let mut wanted = queue.definition();
        let applied = apply_one(caller, &queue.metadata, queue.name(), (name, value), &mut wanted);
        let differs = match applied {
            Err(_) if name == "FifoQueue" => true,
            applied => applied.map(|()| texts(&queue.metadata, &wanted) != current)?,
        };
        if differs {
            return Err(Kind::QueueNameExists.because(format_args!(
                "The queue {} exists, with a different value for the attribute {name}.",
                queue.name()
            )));
        }
    }
    Ok(())
}

pub fn apply(
    caller: &Caller,
    metadata: &Metadata,
    name: &str,
    given: &Texts,
    queue: &mut QueueDefinition,
) -> Result<(), Error> {
    given.iter().try_for_each(|(key, value)| apply_one(caller, metadata, name, (key, value), queue))
}

fn apply_one(
    caller: &Caller,
    metadata: &Metadata,
    queue_name: &str,
    (name, value): (&str, &str),
    queue: &mut QueueDefinition,
) -> Result<(), Error> {
    let wrong = |rule: &str| {
        Kind::InvalidAttributeValue.because(format_args!("The attribute {name} {rule}."))
    };
    let number = |least: u32, most: u32| {
        let number = value.parse().ok().filter(|it| (least..=most).contains(it));
        number.ok_or_else(|| wrong(&format!("must be a number from {least} to {most}")))
    };
    let is_second = |words: [&str; 2]| {
        let found = words.iter().position(|word| value.eq_ignore_ascii_case(word));
        found
            .map(|it| it == 1)
            .ok_or_else(|| wrong(&format!("must be {} or {}", words[0], words[1])))
    };
    let (is_true, attributes) = (|| is_second(["false", "true"]), &mut queue.attributes);
    match name {
        "VisibilityTimeout" => attributes.visibility_s = number(0, MAX_VISIBILITY_S)?,
        "DelaySeconds" => attributes.delay_s = number(0, 900)?,
        "ReceiveMessageWaitTimeSeconds" => attributes.wait_s = number(0, MAX_WAIT_S)?,
        "MaximumMessageSize" => attributes.max_message_bytes = number(1_024, SQS_MESSAGE_BYTES)?,
        "MessageRetentionPeriod" => attributes.retention_s = Some(number(60, MAX_RETENTION_S)?),
        "FifoQueue" if is_true()? == queue.is_fifo => {}
        "FifoQueue" => return Err(wrong("cannot be changed")),
        "ContentBasedDeduplication" if queue.is_fifo => {
            attributes.deduplicates_by_content = is_true()?
        }
        "DeduplicationScope" if queue.is_fifo => {
            attributes.deduplicates_within_group = is_second(["queue", "messageGroup"])?;
        }
        // Neither is limited here, which meets both.
        "FifoThroughputLimit" if queue.is_fifo => {
            attributes.has_throughput_by_group = is_second(["perQueue", "perMessageGroupId"])?;
        }
        "ContentBasedDeduplication" | "DeduplicationScope" | "FifoThroughputLimit" => {
            return Err(Kind::InvalidAttributeName
                .because(format_args!("Only a FIFO queue has the attribute {name}.")));
        }
        "RedrivePolicy" => {
            queue.redrive = redrive::read(caller, metadata, queue_name, queue, value)?
        }
        "RedriveAllowPolicy" => attributes.redrive_allow_policy = redrive::read_allowed(value)?,
        "SqsManagedSseEnabled" if !is_true()? => {}
        "Policy" | "KmsMasterKeyId" if value.is_empty() => {}
        "Policy" => {
            return Err(unsupported("the attribute Policy: rights are in BrokerUser resources"));
        }
        "SqsManagedSseEnabled" | "KmsMasterKeyId" | "KmsDataKeyReusePeriodSeconds" => {
            return Err(unsupported(format_args!(
                "the attribute {name}: encrypt the volumes instead"
            )));
        }
        _ => return Err(unknown(name)),
    }
    Ok(())
}

fn texts(metadata: &Metadata, queue: &QueueDefinition) -> BTreeMap<&'static str, String> {
    let attributes = &queue.attributes;
    let mut texts = BTreeMap::from([
        ("VisibilityTimeout", attributes.visibility_s.to_string()),
        ("DelaySeconds", attributes.delay_s.to_string()),
        ("ReceiveMessageWaitTimeSeconds", attributes.wait_s.to_string()),
        ("MaximumMessageSize", attributes.max_message_bytes.to_string()),
        ("MessageRetentionPeriod", attributes.retention_s.unwrap_or(USUAL_RETENTION_S).to_string()),
        ("SqsManagedSseEnabled", false.to_string()),
    ]);
    texts.extend(queue.redrive.as_ref().map(|it| ("RedrivePolicy", redrive::write(metadata, it))));
    texts.extend(attributes.redrive_allow_policy.clone().map(|it| ("RedriveAllowPolicy", it)));
    if queue.is_fifo {
        let scope = if attributes.deduplicates_within_group { "messageGroup" } else { "queue" };
        let limit =
            if attributes.has_throughput_by_group { "perMessageGroupId" } else { "perQueue" };
        texts.extend([
            ("FifoQueue", true.to_string()),
            ("ContentBasedDeduplication", attributes.deduplicates_by_content.to_string()),
            ("DeduplicationScope", scope.into()),
            ("FifoThroughputLimit", limit.into()),
        ]);
    }
    texts
}

fn unknown(name: &str) -> Error {
    Kind::InvalidAttributeName.because(format_args!("Unknown attribute {name:.200}."))
}
