//! SendMessage and its batch.

use std::collections::BTreeMap;

use futures::future::join_all;
use guichet_admin::proto::{PartitionName, SendRequest};
use guichet_cluster::{SQS_MESSAGE_BYTES, Topic};
use guichet_model::Offset;
use guichet_node::Broker;
use guichet_records::{BatchBuilder, HEADER_BYTES, partition_for_key};
use serde::{Deserialize, Serialize};
use tonic::Request;
use uuid::Uuid;

use super::Call;
use super::batch::{Entries, Results};
use crate::error::unsupported;
use crate::message::{Draft, NewMessage, message_id, sequence_number};
use crate::queue::Queue;
use crate::{Caller, Error, Kind};

pub type One = NewMessage;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct Many {
    queue_url: String,
    entries: Entries<NewMessage>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Sent {
    message_id: String,
    #[serde(rename = "MD5OfMessageBody")]
    body: String,
    #[serde(rename = "MD5OfMessageAttributes", skip_serializing_if = "Option::is_none")]
    attributes: Option<String>,
    #[serde(rename = "MD5OfMessageSystemAttributes", skip_serializing_if = "Option::is_none")]
    system_attributes: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence_number: Option<String>,
}

/// A partition, and an offset in it.
type Place = (i32, Offset);

pub async fn one(call: Call<'_>, message: One) -> Result<Sent, Error> {
    let queue = Queue::at_url(call.caller, &message.queue_url).await?;
    send(call.caller, &queue, vec![message]).await?.remove(0)
}

pub async fn many(
    call: Call<'_>,
    Many { queue_url, entries }: Many,
) -> Result<Results<Sent>, Error> {
    let queue = Queue::at_url(call.caller, &queue_url).await?;
    let ids = entries.check(|it| &it.id)?;
    let size: usize = entries.0.iter().map(NewMessage::size).sum();
    if size > SQS_MESSAGE_BYTES as usize {
        return Err(Kind::BatchRequestTooLong.because(format_args!(
            "The messages of a batch can have at most {SQS_MESSAGE_BYTES} bytes together, not {size}."
        )));
    }
    Results::new(ids, send(call.caller, &queue, entries.0).await?)
}

async fn send(
    caller: &Caller,
    queue: &Queue,
    messages: Vec<NewMessage>,
) -> Result<Vec<Result<Sent, Error>>, Error> {
    let (topic, definition) = (queue.writable_topic(caller)?, queue.definition());
    let (is_strict, now_ms) = (queue.group.sqs.is_some(), caller.broker.process.now().unix_ms);
    let deduplicates =
        topic.settings.deduplication_window_ms > 0 && !topic.settings.cleanup_policy.compact;
    let mut drafts = Vec::new();
    let prepare = |message: NewMessage| {
        let digests = message.digests();
        let draft = message.into_draft(&definition, is_strict, caller.user_name(), now_ms)?;
        if draft.deduplication_id().is_some() && !deduplicates {
            let name = &topic.name;
            return Err(unsupported(format_args!(
                "de-duplication in {name}, which is compacted or has no deduplicationWindow"
            )));
        }
        drafts.push(draft);
        Ok(digests)
    };
    let prepared: Vec<_> = messages.into_iter().map(prepare).collect();
    let mut places = append(&caller.broker, topic, drafts).await.into_iter();
    let sent = prepared.into_iter().map(|digests| {
        let (body, attributes, system_attributes) = digests?;
        let (partition, offset) = places.next().expect("each draft has a result")?;
        let sequence_number = definition.is_fifo.then(|| sequence_number(offset));
        let message_id = message_id(topic.id, partition, offset);
        Ok(Sent { message_id, body, attributes, system_attributes, sequence_number })
    });
    Ok(sent.collect())
}

/// Returns once each is on a majority of disks, or has failed.
pub async fn append(
    broker: &Broker,
    topic: &Topic,
    drafts: Vec<Draft>,
) -> Vec<Result<Place, Error>> {
    let count = topic.partitions.len();
    // Records without a key stay together, and share one entry of the log.
    let any = partition_for_key(Uuid::new_v4().as_bytes(), count);
    let mut by_partition = BTreeMap::<_, Vec<_>>::new();
    for (position, draft) in drafts.into_iter().enumerate() {
        let placed_by = draft.key.as_deref().or(draft.deduplication_id());
        let partition = placed_by.map_or(any, |it| partition_for_key(it, count));
        by_partition.entry(partition).or_default().push((position, draft));
    }
    let appends = by_partition.into_iter().map(|(at, drafts)| append_to(broker, topic, at, drafts));
    let places: BTreeMap<_, _> = join_all(appends).await.into_iter().flatten().collect();
    places.into_values().collect()
}

/// In as many batches as the topic's limit asks for, one after the other.
async fn append_to(
    broker: &Broker,
    topic: &Topic,
    partition: i32,
    drafts: Vec<(usize, Draft)>,
) -> Vec<(usize, Result<Place, Error>)> {
    let (mut results, mut drafts) = (Vec::new(), drafts.into_iter().peekable());
    let mut outage: Option<Error> = None;
    while drafts.peek().is_some() {
        let (mut batch, mut positions, now_ms) =
            (BatchBuilder::new(), Vec::new(), broker.process.now().unix_ms);
        while let Some((position, draft)) = drafts.next_if(|(_, draft)| {
            batch.is_empty()
                || HEADER_BYTES + batch.size_bytes() + draft.max_bytes()
                    <= topic.settings.max_message_bytes
        }) {
            draft.push_to(&mut batch, now_ms);
            positions.push(position);
        }
        let name = PartitionName { topic: topic.name.to_string(), partition: partition as u32 };
        let request =
            SendRequest { partition: Some(name), batch: batch.finish().into_bytes().into() };
        // What the client will send again must not be overtaken.
        let sent = match outage.clone() {
            Some(error) => Err(error),
            None => broker.queues.call(Request::new(request)).await.map_err(Error::from),
        };
        outage = sent.as_ref().err().filter(|it| !it.kind.is_senders_fault()).cloned();
        let place =
            |n| sent.as_ref().map(|it| (partition, it.base_offset + n)).map_err(Error::clone);
        results.extend(positions.into_iter().zip((0..).map(place)));
    }
    results
}
