//! Starting, listing and cancelling move tasks. They are kept in the metadata, and `mover` runs them.

use guichet_cluster::{MoveStatus, MoveTask};
use guichet_node::AuditEvent;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::queues::change;
use super::{Call, within};
use crate::error::{invalid, missing};
use crate::queue::{Queue, arn, name_in_arn};
use crate::{Caller, Error, Kind};

const MAX_PER_SECOND: u32 = 500;
const MAX_PER_TENANT: usize = 10;
const MAX_LISTED: u32 = 10;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct Start {
    source_arn: String,
    destination_arn: Option<String>,
    max_number_of_messages_per_second: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct List {
    source_arn: String,
    max_results: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct Cancel {
    task_handle: String,
}

async fn queue_at(caller: &Caller, parameter: &str, arn: &str) -> Result<Queue, Error> {
    if arn.is_empty() {
        return Err(missing(parameter));
    }
    Queue::named(caller, name_in_arn(arn)?).await.map_err(|error| match error.kind {
        Kind::QueueDoesNotExist => {
            Kind::ResourceNotFoundException.because(format_args!("{parameter}: {}", error.message))
        }
        _ => error,
    })
}

pub async fn start(call: Call<'_>, request: Start) -> Result<Value, Error> {
    let caller = call.caller;
    let source = queue_at(caller, "SourceArn", &request.source_arn).await?;
    source.check_consumes(caller)?;
    let per_second = request.max_number_of_messages_per_second;
    let per_second = within("MaxNumberOfMessagesPerSecond", per_second, 1, MAX_PER_SECOND)?;
    if !source.topics().any(|topic| topic.holds_dead_letters) {
        return Err(invalid("The source queue must be a dead-letter queue."));
    }
    if source.group.sqs.is_none() && source.group.settings.dead_letter_topic.is_none() {
        return Err(invalid(
            "The source's group drops a message that fails too often, so a move could lose some.",
        ));
    }
    let tenant_of = |user: Option<&str>| source.metadata.users().get(user?)?.tenant.clone();
    let tenant = tenant_of(caller.user_name());
    let running =
        source.metadata.move_tasks().running().filter(|it| tenant_of(it.user.as_deref()) == tenant);
    if tenant.is_some() && running.count() >= MAX_PER_TENANT {
        return Err(Kind::OverLimit
            .because(format_args!("A tenant runs at most {MAX_PER_TENANT} move tasks.")));
    }
    let mut destination = None;
    if let Some(arn) = &request.destination_arn {
        let queue = queue_at(caller, "DestinationArn", arn).await?;
        let topic = queue.writable_topic(caller)?;
        if queue.definition().is_fifo != source.definition().is_fifo
            || source.topics().any(|it| it.id == topic.id)
        {
            return Err(invalid(
                "The destination must be another queue of the same kind, FIFO or standard.",
            ));
        }
        destination = Some(queue.name().to_owned());
    }
    let described = caller.broker.queues.totals(source.name()).await;
    let silent = || {
        Kind::ServiceUnavailable.because("A partition of the source has no leader that answers.")
    };
    let total = described.ok_or_else(silent)?;
    let id = Uuid::new_v4();
    let task = MoveTask {
        id: Some(id.into()),
        source: source.name().into(),
        destination,
        per_second,
        user: caller.user_name().map(Into::into),
        started_unix_ms: caller.broker.process.now().unix_ms,
        to_move: total.backlog - total.archiving.min(total.backlog),
        ..MoveTask::default()
    };
    let starting = change(caller, |metadata, _| Ok(Some(metadata.plan_move_task(task.clone())?)));
    caller.audited(AuditEvent::Redrive, source.name(), "StartMessageMoveTask", starting).await?;
    Ok(json!({"TaskHandle": id.to_string()}))
}

pub async fn list(call: Call<'_>, request: List) -> Result<Value, Error> {
    call.caller.broker.cluster.catch_up().await;
    let source = queue_at(call.caller, "SourceArn", &request.source_arn).await?;
    source.check_consumes(call.caller)?;
    let count = within("MaxResults", request.max_results, 1, MAX_LISTED)?.unwrap_or(1);
    let describe = |task: &MoveTask| {
        let fields = [
            ("TaskHandle", json!(task.is_running().then(|| task.uuid().to_string()))),
            ("Status", json!(task.status().as_str_name())),
            ("SourceArn", json!(arn(&task.source))),
            ("DestinationArn", json!(task.destination.as_deref().map(arn))),
            ("MaxNumberOfMessagesPerSecond", json!(task.per_second)),
            ("ApproximateNumberOfMessagesMoved", json!(task.moved)),
            ("ApproximateNumberOfMessagesToMove", json!(task.to_move)),
            ("FailureReason", json!(task.failure)),
            ("StartedTimestamp", json!(task.started_unix_ms)),
        ];
        Value::from_iter(fields.into_iter().filter(|(_, value)| !value.is_null()))
    };
    let tasks = source.metadata.move_tasks().of(source.name()).take(count as usize);
    Ok(json!({"Results": tasks.map(describe).collect::<Vec<_>>()}))
}

pub async fn cancel(call: Call<'_>, request: Cancel) -> Result<Value, Error> {
    let (caller, id) = (call.caller, request.task_handle.parse().unwrap_or_default());
    caller.broker.cluster.catch_up().await;
    let task = caller.broker.metadata().move_tasks().get(id).filter(|it| it.is_running()).cloned();
    let mut task = task.ok_or_else(|| {
        Kind::ResourceNotFoundException.because("No task with this TaskHandle is running.")
    })?;
    Queue::named(caller, &task.source).await?.check_consumes(caller)?;
    task.set_status(MoveStatus::Cancelled);
    change(caller, |metadata, _| Ok(Some(metadata.plan_move_task(task.clone())?))).await?;
    Ok(json!({"ApproximateNumberOfMessagesMoved": task.moved}))
}
