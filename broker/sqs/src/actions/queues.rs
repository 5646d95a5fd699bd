//! Making, finding, emptying and deleting queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use guichet_admin::proto::{OffsetRange, PartitionName, SkipRequest};
use guichet_cluster::{Command, Metadata, QueueDefinition, Surroundings, check_topic_name};
use guichet_model::{ErrorCode, Offset, Refusal};
use guichet_node::AuditEvent;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Request;

use super::{Call, Done, InTurn, attributes, tags, within};
use crate::error::{invalid, missing};
use crate::queue::{Queue, check_may_create, name_in_url, no_such_queue, url};
use crate::{Caller, Error, Kind};

const MAX_NAME_BYTES: usize = 80;
const MAX_LISTED: u32 = 1_000;
/// Workers that start together all create their queue.
const MAX_TRIES: usize = 5;
const PURGED_AT_ONCE: usize = 16;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct Create {
    queue_name: String,
    attributes: Option<BTreeMap<String, String>>,
    #[serde(rename = "tags")]
    tags: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct AtUrl {
    pub queue_url: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct Named {
    queue_name: String,
    /// Every account is the one that there is.
    #[serde(rename = "QueueOwnerAWSAccountId")]
    _account: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct List {
    queue_name_prefix: Option<String>,
    next_token: Option<String>,
    max_results: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct ListSources {
    queue_url: String,
    next_token: Option<String>,
    max_results: Option<i64>,
}

/// Plans against the latest metadata, and again if another request came between.
pub async fn change(
    caller: &Caller,
    plan: impl Fn(&Metadata, &Surroundings) -> Result<Option<Command>, Error>,
) -> Result<Arc<Metadata>, Error> {
    let mut tries = 0;
    loop {
        let mut refused = None;
        let planning = |metadata: &Metadata, around: &Surroundings| {
            Ok::<_, Refusal>(plan(metadata, around).unwrap_or_else(|error| {
                refused = Some(error);
                None
            }))
        };
        let changed = caller.broker.planner.change(planning).await;
        tries += 1;
        match changed {
            Err(refusal) if refusal.code == ErrorCode::DuplicateResource && tries < MAX_TRIES => {}
            changed => return refused.map_or_else(|| Ok(changed?), Err),
        }
    }
}

/// For a queue that CreateQueue made, and that the caller may change.
pub async fn edit(
    caller: &Caller,
    queue_url: &str,
    edit: impl Fn(&Metadata, &str, &mut QueueDefinition) -> Result<(), Error>,
) -> Result<Done, Error> {
    let queue = Queue::at_url(caller, queue_url).await?;
    queue.check_manages(caller)?;
    let name = queue.name();
    let plan = |metadata: &Metadata, around: &Surroundings| {
        let group = metadata.group(name).ok_or_else(|| no_such_queue(name))?;
        let mut wanted = QueueDefinition::of(group);
        edit(metadata, name, &mut wanted)?;
        Ok(metadata.plan_queue_change(group, &wanted, around.unix_ms)?)
    };
    change(caller, plan).await.map(|_| Done {})
}

pub async fn create(call: Call<'_>, request: Create) -> Result<Value, Error> {
    let (caller, name) = (call.caller, request.queue_name.as_str());
    let (given, tags) = (request.attributes.unwrap_or_default(), request.tags.unwrap_or_default());
    let reply = json!({"QueueUrl": url(call.origin, name)});
    if name.is_empty() {
        return Err(missing("QueueName"));
    }
    // Frameworks do this at each start, which must not need the metadata's leader.
    if let Some(queue) = Queue::seen(caller, &caller.broker.metadata(), name)
        && attributes::check_same(caller, &queue, &given).is_ok()
    {
        return Ok(reply);
    }
    let plan = |metadata: &Metadata, around: &Surroundings| {
        if let Some(queue) = Queue::seen(caller, &Arc::new(metadata.clone()), name) {
            return attributes::check_same(caller, &queue, &given).map(|()| None);
        }
        if name.len() > MAX_NAME_BYTES || check_topic_name(name).is_err() {
            return Err(invalid(format_args!(
                "A queue's name must have 1 to {MAX_NAME_BYTES} letters, digits, hyphens, underscores and dots."
            )));
        }
        check_may_create(caller, name)?;
        let mut wanted = QueueDefinition { is_fifo: name.ends_with(".fifo"), ..Default::default() };
        let asks_for_fifo =
            given.get("FifoQueue").is_some_and(|it| it.eq_ignore_ascii_case("true"));
        if wanted.is_fifo != asks_for_fifo {
            return Err(invalid(
                "A queue's name must end in .fifo if, and only if, FifoQueue is true.",
            ));
        }
        attributes::apply(caller, metadata, name, &given, &mut wanted)?;
        tags::add(&mut wanted, &tags)?;
        Ok(Some(metadata.plan_new_queue(name, &wanted, around)?))
    };
    change(caller, plan).await?;
    Ok(reply)
}

pub async fn delete(call: Call<'_>, request: AtUrl) -> Result<Done, Error> {
    let queue = Queue::at_url(call.caller, &request.queue_url).await?;
    queue.check_manages(call.caller)?;
    let plan = |metadata: &Metadata, _: &Surroundings| {
        let group = metadata.group(queue.name());
        Ok(group.map(|group| metadata.plan_queue_deletion(group)).transpose()?)
    };
    let deleting = change(call.caller, plan);
    call.caller.audited(AuditEvent::DeleteGroup, queue.name(), "DeleteQueue", deleting).await?;
    Ok(Done {})
}

pub async fn purge(call: Call<'_>, request: AtUrl) -> Result<Done, Error> {
    let (caller, broker) = (call.caller, &call.caller.broker);
    // A broker that is behind would leave out the partitions that it does not know.
    broker.cluster.latest_metadata().await?;
    let queue = Queue::at_url(caller, &request.queue_url).await?;
    let name = queue.name();
    caller.require(caller.rights().may_manage_group(name), format_args!("purge {name}"))?;
    queue.check_consumes(caller)?;
    let mut partitions = Vec::new();
    for topic in queue.topics() {
        let numbers = 0..topic.partitions.len() as u32;
        partitions.extend(
            numbers.map(|partition| PartitionName { topic: topic.name.to_string(), partition }),
        );
    }
    let purge = |partition| async move {
        let mut request = SkipRequest {
            group_id: name.into(),
            partition: Some(partition),
            offsets: vec![OffsetRange { start: 0, end: Offset::MAX }],
            from_offset: Some(0),
        };
        while request.from_offset.is_some() {
            request.from_offset =
                broker.queues.call(Request::new(request.clone())).await?.next_offset;
        }
        Ok::<_, Error>(())
    };
    let purging =
        stream::iter(partitions).map(purge).buffer_unordered(PURGED_AT_ONCE).try_collect::<()>();
    caller.audited(AuditEvent::Skip, name, "PurgeQueue", purging).await?;
    Ok(Done {})
}

pub async fn get_url(call: Call<'_>, request: Named) -> Result<Value, Error> {
    if request.queue_name.is_empty() {
        return Err(missing("QueueName"));
    }
    let queue = Queue::named(call.caller, &request.queue_name).await?;
    Ok(json!({"QueueUrl": url(call.origin, queue.name())}))
}

pub async fn list(call: Call<'_>, request: List) -> Result<InTurn<Value>, Error> {
    let prefix = request.queue_name_prefix.unwrap_or_default();
    let page = Page { field: "QueueUrls", after: request.next_token, size: request.max_results };
    page.of(call, |queue| queue.name().starts_with(&prefix)).await
}

pub async fn list_sources(call: Call<'_>, request: ListSources) -> Result<InTurn<Value>, Error> {
    let target = Queue::at_url(call.caller, &request.queue_url).await?;
    let is_source = |queue: &Queue| {
        let letters = queue.group.settings.dead_letter_topic.as_deref();
        target.topics().any(|topic| Some(&*topic.name) == letters)
    };
    let page = Page { field: "queueUrls", after: request.next_token, size: request.max_results };
    let mut listed = page.of(call, is_source).await?;
    // Unlike the other list, this one is never left out.
    listed.reply["queueUrls"] = listed.reply.get("queueUrls").cloned().unwrap_or(json!([]));
    Ok(listed)
}

struct Page {
    field: &'static str,
    /// The last name of the page before, as it is in a URL.
    after: Option<String>,
    size: Option<i64>,
}

impl Page {
    async fn of(
        self,
        call: Call<'_>,
        is_wanted: impl Fn(&Queue) -> bool,
    ) -> Result<InTurn<Value>, Error> {
        let (caller, broker) = (call.caller, &call.caller.broker);
        let size = within("MaxResults", self.size, 1, MAX_LISTED)?;
        let after =
            self.after.filter(|it| !it.is_empty()).as_deref().map(name_in_url).transpose()?;
        broker.cluster.catch_up().await;
        if !broker.readiness.is_current() {
            return Err(
                Kind::ServiceUnavailable.because("This broker cannot reach the metadata's leader.")
            );
        }
        let (_turn, metadata) = (Some(call.share.turn().await), broker.metadata());
        let later =
            metadata.groups().filter(|it| after.as_deref().is_none_or(|after| &*it.id > after));
        let mut queues =
            later.filter_map(|it| Queue::seen(caller, &metadata, &it.id)).filter(is_wanted);
        let page: Vec<_> = queues.by_ref().take(size.unwrap_or(MAX_LISTED) as usize).collect();
        let mut reply = json!({});
        if let Some(last) = page.last() {
            reply[self.field] = page.iter().map(|it| url(call.origin, it.name())).collect();
            if size.is_some() && queues.next().is_some() {
                reply["NextToken"] = url("", last.name()).into();
            }
        }
        Ok(InTurn { reply, _turn })
    }
}
