use futures::{StreamExt, stream};
use guichet_model::{ErrorCode, Offset, Refusal};
use guichet_node::AuditEvent;
use kacrab_protocol::generated::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kacrab_protocol::generated::{DeleteRecordsRequestData, DeleteRecordsResponseData};
use tokio::time::{Instant, timeout_at};

use super::partitions::Named;
use crate::Context;
use crate::access::Need;
use crate::convert::{Outcome, millis};

/// Stands for the high watermark.
const ALL: Offset = -1;
/// Each waits for a commit.
const AT_ONCE: usize = 64;
/// Kafka's timeout is for followers, and it never fails a lone broker, however short.
const MIN_TIMEOUT_MS: i32 = 1_000;

pub(crate) async fn handle(
    context: Context,
    request: DeleteRecordsRequestData,
) -> DeleteRecordsResponseData {
    let (context, metadata) = (&context, context.broker.metadata());
    let deadline = Instant::now() + millis(request.timeout_ms.max(MIN_TIMEOUT_MS));
    let mut deletions = Vec::new();
    for topic in &request.topics {
        for wanted in &topic.partitions {
            let named = Named::ByName(&topic.name);
            let found =
                named.find(&metadata, wanted.partition_index, &context.access, Need::Manage);
            let found = found.map(|(topic, id)| (topic.name.clone(), id));
            deletions.push((wanted.partition_index, found, wanted.offset));
        }
    }
    let answers = stream::iter(deletions).map(|(partition_index, found, offset)| async move {
        let deleted = async {
            let ((topic, id), below) = (found?, (offset != ALL).then_some(offset));
            let records = below.map_or("all records".into(), |it| format!("below offset {it}"));
            let detail = format!("partition {partition_index}, {records}");
            let act = context.begin(AuditEvent::DeleteRecords, topic, detail);
            let deleted = context.broker.partitions.delete_records(id, below).await;
            act.end(&deleted);
            deleted
        };
        let start = timeout_at(deadline, deleted).await.unwrap_or_else(|_| Err(timed_out()));
        DeleteRecordsPartitionResult {
            partition_index,
            error_code: start.error_code(),
            low_watermark: start.unwrap_or(-1),
            ..Default::default()
        }
    });
    let mut answers = answers.buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter();

    let topics = request.topics.iter().map(|topic| DeleteRecordsTopicResult {
        name: topic.name.clone(),
        partitions: answers.by_ref().take(topic.partitions.len()).collect(),
        ..Default::default()
    });
    DeleteRecordsResponseData { topics: topics.collect(), ..Default::default() }
}

fn timed_out() -> Refusal {
    ErrorCode::RequestTimedOut.because("a majority of replicas did not answer in time")
}
