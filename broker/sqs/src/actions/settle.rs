//! DeleteMessage, ChangeMessageVisibility and their batches.

use std::collections::BTreeMap;

use futures::future::join_all;
use guichet_node::proto::{ReceiptChange, ReceiptResult, SettleRequest};
use guichet_node::{Broker, partition_of};
use serde::Deserialize;
use tonic::{Code, Request};

use super::attributes::MAX_VISIBILITY_S;
use super::batch::{Entries, Results};
use super::{Call, Done, within};
use crate::error::{invalid, missing};
use crate::handle::Handles;
use crate::queue::Queue;
use crate::{Error, Kind};

/// The request, or an entry of its batch.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct Delete {
    queue_url: String,
    id: String,
    receipt_handle: String,
}

/// Likewise.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct Change {
    queue_url: String,
    id: String,
    receipt_handle: String,
    visibility_timeout: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct Many<T: Default> {
    queue_url: String,
    entries: Entries<T>,
}

pub struct Entry {
    queue_url: String,
    id: String,
    handle: String,
    /// `None` to delete.
    visibility_s: Result<Option<u32>, Error>,
}

impl From<Delete> for Entry {
    fn from(Delete { queue_url, id, receipt_handle }: Delete) -> Self {
        Self { queue_url, id, handle: receipt_handle, visibility_s: Ok(None) }
    }
}

impl From<Change> for Entry {
    fn from(Change { queue_url, id, receipt_handle, visibility_timeout }: Change) -> Self {
        // The SDK for Go has left a zero out.
        let visibility_s =
            within("VisibilityTimeout", visibility_timeout.or(Some(0)), 0, MAX_VISIBILITY_S);
        Self { queue_url, id, handle: receipt_handle, visibility_s }
    }
}

pub async fn one(call: Call<'_>, request: impl Into<Entry>) -> Result<Done, Error> {
    let mut entry = request.into();
    let url = std::mem::take(&mut entry.queue_url);
    settle_entries(call, &url, vec![entry]).await?.remove(0)
}

pub async fn many<T: Into<Entry> + Default>(
    call: Call<'_>,
    request: Many<T>,
) -> Result<Results<Done>, Error> {
    let entries = Entries(request.entries.0.into_iter().map(Into::<Entry>::into).collect());
    let ids = entries.check(|it| &it.id)?;
    Results::new(ids, settle_entries(call, &request.queue_url, entries.0).await?)
}

async fn settle_entries(
    call: Call<'_>,
    url: &str,
    entries: Vec<Entry>,
) -> Result<Vec<Result<Done, Error>>, Error> {
    let queue = Queue::at_url(call.caller, url).await?;
    queue.check_consumes(call.caller)?;
    let handles = Handles::of(call.caller, queue.name()).await?;
    let mut changes = Vec::new();
    let read = |Entry { handle, visibility_s, .. }: Entry| {
        if handle.is_empty() {
            return Err(missing("ReceiptHandle"));
        }
        let lock_ms = visibility_s?.map(|seconds| u64::from(seconds) * 1_000);
        changes.push(ReceiptChange { receipt: Some(handles.read(&handle)?), lock_ms });
        Ok(lock_ms.is_none())
    };
    let are_deletes: Vec<_> = entries.into_iter().map(read).collect();
    let mut results = settle(&call.caller.broker, queue.name(), changes).await.into_iter();
    let answer = |is_delete: Result<bool, Error>| match (
        is_delete?,
        results.next().expect("each change has a result")?,
    ) {
        (_, ReceiptResult::Done) | (true, ReceiptResult::Gone) => Ok(Done {}),
        (false, ReceiptResult::Gone) => Err(invalid(
            "The message does not exist, or is not available for a change of its visibility.",
        )),
        (true, ReceiptResult::Superseded) => {
            Err(invalid("The receipt handle has expired, and another worker has the message."))
        }
        (false, ReceiptResult::Superseded) => Err(Kind::MessageNotInflight
            .because("The message is no longer in flight under this receipt handle.")),
        (_, ReceiptResult::TooLong) => Err(invalid(format_args!(
            "The total VisibilityTimeout of one receive can be at most {MAX_VISIBILITY_S} seconds."
        ))),
    };
    Ok(are_deletes.into_iter().map(answer).collect())
}

/// Returns once each is on a majority of disks, or has failed.
pub async fn settle(
    broker: &Broker,
    group: &str,
    changes: Vec<ReceiptChange>,
) -> Vec<Result<ReceiptResult, Error>> {
    let mut by_partition = BTreeMap::<_, Vec<_>>::new();
    for (position, change) in changes.into_iter().enumerate() {
        let partition =
            change.receipt.as_ref().and_then(|it| partition_of(it.partition.as_ref()).ok());
        by_partition.entry(partition).or_default().push((position, change));
    }
    let calls = by_partition.into_values().map(|changes| async move {
        let (positions, changes): (Vec<_>, _) = changes.into_iter().unzip();
        let request = SettleRequest { group: group.into(), changes };
        let results = settle_together(broker, request).await;
        let results = results.unwrap_or_else(|error| vec![Err(error); positions.len()]);
        positions.into_iter().zip(results)
    });
    let results: BTreeMap<_, _> = join_all(calls).await.into_iter().flatten().collect();
    results.into_values().collect()
}

async fn settle_together(
    broker: &Broker,
    request: SettleRequest,
) -> Result<Vec<Result<ReceiptResult, Error>>, Error> {
    let call = || broker.queues.call(Request::new(request.clone()));
    let mut settled = call().await;
    // To call a message gone confirms its delete, so this broker must not merely be behind.
    if settled.as_ref().is_err_and(|it| it.code() == Code::NotFound) {
        broker.cluster.latest_metadata().await?;
        settled = call().await;
    }
    match settled {
        Ok(settled) => Ok(settled.results().map(Ok).collect()),
        Err(status) if status.code() == Code::NotFound => {
            Ok(vec![Ok(ReceiptResult::Gone); request.changes.len()])
        }
        Err(status) => Err(Kind::ServiceUnavailable.because(status.message())),
    }
}
