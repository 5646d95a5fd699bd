//! Takes dead letters to another queue, or back to their own.

use std::collections::BTreeMap;

use guichet_admin::proto::RedriveRequest;
use guichet_node::proto::Receipt;
use guichet_node::{Broker, partition_of};
use guichet_records::Record;
use guichet_shard::letters::format;
use tonic::Request;

use crate::actions::send;
use crate::error::invalid;
use crate::message::Draft;
use crate::queue::Queue;
use crate::{Caller, Error, Kind};

/// A message of a dead-letter queue.
pub struct Letter {
    pub receipt: Receipt,
    /// The queue that it says gave it up.
    home: Option<String>,
    job: Option<Draft>,
}

impl Letter {
    pub fn new(record: Option<&Record<'_>>, receipt: &Receipt) -> Self {
        let letter = record.and_then(format::read);
        let has_job = letter.as_ref().is_none_or(|it| it.original.is_some());
        let job = record.filter(|_| has_job).map(Draft::copy_of);
        Self { receipt: receipt.clone(), home: letter.map(|it| it.origin.group), job }
    }
}

/// One result for each letter.
pub async fn deliver(
    caller: &Caller,
    destination: Option<&str>,
    letters: &[Letter],
) -> Vec<Result<(), Error>> {
    let mut results = Vec::new();
    let mut failed = BTreeMap::<_, Error>::new();
    for run in letters.chunk_by(|a, b| destination.is_some() || a.home == b.home) {
        let name = destination.or(run[0].home.as_deref());
        // Later letters of a queue must not overtake one that failed.
        let delivered = match (failed.get(&name), name) {
            (Some(error), _) => Err(error.clone()),
            (None, Some(name)) => deliver_to(caller, name, destination.is_none(), run).await,
            (None, None) => Err(invalid(
                "A message is no dead letter, or is too large to read, so its queue is unknown.",
            )),
        };
        let delivered = delivered.unwrap_or_else(|error| vec![Err(error); run.len()]);
        failed.extend(delivered.iter().find_map(|it| Some((name, it.clone().err()?))));
        results.extend(delivered);
    }
    results
}

async fn deliver_to(
    caller: &Caller,
    name: &str,
    is_home: bool,
    letters: &[Letter],
) -> Result<Vec<Result<(), Error>>, Error> {
    let (broker, queue) = (&caller.broker, Queue::named(caller, name).await?);
    if is_home {
        letters.iter().try_for_each(|it| check_home(&queue, &it.receipt))?;
    }
    let is_only_reader = queue.group.sqs.is_some()
        && queue.topics().all(|it| queue.metadata.groups_tracking(it.id).count() == 1);
    match letters.iter().map(|it| it.job.clone()).collect() {
        Some(jobs) if !is_home || is_only_reader => {
            let places = send::append(broker, queue.writable_topic(caller)?, jobs).await;
            return Ok(places.into_iter().map(|it| it.map(drop)).collect());
        }
        None if !is_home => {
            return Err(invalid("A message has no copy of its job, or is too large to copy."));
        }
        _ => {}
    }
    // A new record would go to the topic's other readers too.
    queue.check_consumes(caller)?;
    // A redrive is stored in the log of the job's topic, whose owner would pay for it.
    let is_own = queue.topics().all(|it| caller.is_within_tenant(&queue.metadata, &it.name));
    caller.require(
        is_own,
        format_args!("return messages to {name}, which reads a topic of others"),
    )?;
    queue.topics().try_for_each(|it| {
        broker
            .quotas
            .check_room(&queue.metadata, &it.name)
            .map_err(|it| Kind::OverLimit.because(it.message))
    })?;
    let mut results: Vec<Result<(), Error>> = Vec::new();
    for Letter { receipt, .. } in letters {
        results.push(match results.last() {
            Some(Err(error)) => Err(error.clone()),
            _ => redrive(broker, name, receipt).await,
        });
    }
    Ok(results)
}

/// Whoever may write to a dead-letter topic can name any queue in a record's headers.
fn check_home(home: &Queue, receipt: &Receipt) -> Result<(), Error> {
    let letters =
        home.group.settings.dead_letter_topic.as_ref().and_then(|it| home.metadata.topic(it));
    match letters.map(|it| it.id) == Some(partition_of(receipt.partition.as_ref())?.topic) {
        true => Ok(()),
        false => Err(invalid(format_args!(
            "The queue {} does not send its dead letters here, so the task needs a DestinationArn.",
            home.name()
        ))),
    }
}

async fn redrive(broker: &Broker, name: &str, receipt: &Receipt) -> Result<(), Error> {
    let request = RedriveRequest {
        group_id: name.into(),
        partition: partition_of(receipt.partition.as_ref())?.partition as u32,
        from_offset: receipt.offset,
        end_offset: Some(receipt.offset + 1),
    };
    let progress = broker.queues.call(Request::new(request)).await?;
    match progress.redriven + progress.already_back {
        0 => Err(invalid(format_args!(
            "A message cannot go back to {name}, as its topic or its record is gone."
        ))),
        _ => Ok(()),
    }
}
