//! Runs the move tasks, on the broker that leads the metadata. A task is a worker like any other: it
//! receives a message, sends it on, and only then deletes it. So a failover may repeat one, and loses none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use guichet_admin::proto::RedriveRequest;
use guichet_cluster::{MoveStatus, MoveTask};
use guichet_model::LogId;
use guichet_node::proto::{Receipt, ReceiptChange};
use guichet_node::{Broker, Receive, partition_of};
use guichet_shard::letters::format;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::Request;

use crate::actions::{send, settle};
use crate::error::invalid;
use crate::message::Draft;
use crate::queue::Queue;
use crate::{Caller, Error, Kind};

const MESSAGES_PER_STEP: u64 = 100;
/// Longer than a step takes, even through an election.
const LOCK_MS: u64 = 30_000;
/// How often progress is stored, and how long an empty source is waited on.
const PERIOD: Duration = Duration::from_secs(1);

pub async fn keep_moving(broker: Broker) {
    let mut changes = broker.cluster.watch_metadata();
    let (mut runs, mut ids) = (FuturesUnordered::new(), BTreeSet::new());
    loop {
        let tasks: Vec<_> = changes.borrow_and_update().move_tasks().running().cloned().collect();
        let has_tasks = !tasks.is_empty();
        let new = tasks.into_iter().filter(|task| is_mover(&broker) && ids.insert(task.uuid()));
        runs.extend(new.map(|task| run(&broker, task)));
        tokio::select! {
            Some(id) = runs.next() => ids.retain(|it| *it != id),
            Ok(()) = changes.changed() => {}
            () = sleep(PERIOD), if has_tasks => {}
            else => return,
        }
    }
}

fn is_mover(broker: &Broker) -> bool {
    broker.cluster.leader(LogId::METADATA).is_some_and(|it| it.broker == broker.id())
}

async fn run(broker: &Broker, mut task: MoveTask) -> uuid::Uuid {
    let id = task.uuid();
    let is_wanted = || {
        is_mover(broker) && broker.metadata().move_tasks().get(id).is_some_and(MoveTask::is_running)
    };
    let (mut stored, mut stored_at) = (task.clone(), Instant::now());
    while task.is_running() && is_wanted() {
        let (began, before) = (Instant::now(), task.moved);
        match step(broker, &mut task).await {
            Ok(()) => {}
            Err(error) if error.kind.is_senders_fault() && error.kind != Kind::OverLimit => {
                task.failure = Some(error.message);
                task.set_status(MoveStatus::Failed);
            }
            Err(_) => sleep(PERIOD).await,
        }
        if task != stored && stored_at.elapsed() >= PERIOD && store(broker, &task).await {
            (stored, stored_at) = (task.clone(), Instant::now());
        }
        if let Some(per_second) = task.per_second.filter(|_| task.is_running()) {
            sleep_until(began + Duration::from_secs(task.moved - before) / per_second).await;
        }
    }
    if task != stored {
        store(broker, &task).await;
    }
    id
}

async fn store(broker: &Broker, task: &MoveTask) -> bool {
    broker.planner.change(|metadata, _| metadata.plan_move_task(task.clone())).await.is_ok()
}

/// A message on its way.
struct Letter {
    receipt: Receipt,
    job: Draft,
}

async fn step(broker: &Broker, task: &mut MoveTask) -> Result<(), Error> {
    let user = task.user.as_deref().map(|name| {
        let user = broker.metadata().users().get(name).cloned();
        user.ok_or_else(|| {
            Kind::AccessDenied.because(format_args!("The user {name} no longer exists."))
        })
    });
    let caller = &Caller { broker: broker.clone(), user: user.transpose()?, host: None };
    let source = Queue::named(caller, &task.source).await?;
    source.check_consumes(caller)?;

    // No more than there were at the start, or messages that fail again would go round for ever.
    let left = task.to_move.saturating_sub(task.moved);
    let in_a_tenth = task.per_second.map_or(u64::MAX, |it| u64::from(it).div_ceil(10));
    let count = left.min(in_a_tenth).min(MESSAGES_PER_STEP) as u32;
    if count == 0 {
        task.set_status(MoveStatus::Completed);
        return Ok(());
    }
    let mut receive = Receive::new(&broker.receipts, source.group.id.clone(), count, LOCK_MS);
    let received = receive.take().await?;
    if received.is_empty() {
        let total = broker.queues.describe(Some(&task.source)).await.pop().and_then(|it| it.total);
        match total.is_some_and(|it| it.backlog == 0) {
            true => task.set_status(MoveStatus::Completed),
            false => _ = timeout(PERIOD, receive.until_work()).await,
        }
        return Ok(());
    }
    let mut by_destination = BTreeMap::<_, Vec<_>>::new();
    let letters = received.map(|record, receipt, _| {
        let home = format::read(record).map(|it| (it.origin.group, it.original.is_some()));
        (home, Letter { receipt: receipt.clone(), job: Draft::copy_of(record) })
    });
    for (home, letter) in letters {
        let destination = match (&task.destination, home) {
            (Some(name), None | Some((_, true))) => Ok((name.clone(), true)),
            (None, Some(home)) => Ok(home),
            (None, None) => Err("A message is no dead letter, so the task needs a DestinationArn."),
            (Some(_), Some((_, false))) => {
                Err("A dead letter has no copy of its job, and can only go back.")
            }
        };
        by_destination.entry(destination).or_default().push(letter);
    }

    let (mut changes, mut failure) = (Vec::new(), None);
    for (destination, letters) in by_destination {
        let receipts: Vec<_> = letters.iter().map(|it| it.receipt.clone()).collect();
        let results = match destination.map_err(invalid) {
            Ok((name, has_copies)) => {
                deliver(caller, &name, letters, task.destination.is_none(), has_copies).await
            }
            Err(error) => Err(error),
        };
        let results = results.unwrap_or_else(|error| vec![Err(error); receipts.len()]);
        for (receipt, result) in receipts.into_iter().zip(results) {
            task.moved += u64::from(result.is_ok());
            changes.push(ReceiptChange {
                receipt: Some(receipt),
                lock_ms: result.is_err().then_some(0),
            });
            failure = failure.or(result.err());
        }
    }
    // A message whose delete fails comes out again, and would be counted twice.
    while settle::settle(broker, &task.source, changes.clone()).await.iter().any(Result::is_err)
        && is_mover(broker)
    {
        sleep(PERIOD).await;
    }
    failure.map_or(Ok(()), Err)
}

async fn deliver(
    caller: &Caller,
    name: &str,
    letters: Vec<Letter>,
    is_home: bool,
    has_copies: bool,
) -> Result<Vec<Result<(), Error>>, Error> {
    let (broker, queue) = (&caller.broker, Queue::named(caller, name).await?);
    let is_only_reader = queue.group.sqs.is_some()
        && queue.topics().all(|it| queue.metadata.groups_tracking(it.id).count() == 1);
    if !is_home || (is_only_reader && has_copies) {
        let (topic, jobs) = (queue.writable_topic(caller)?, letters.into_iter().map(|it| it.job));
        let places = send::append(broker, topic, jobs.collect()).await;
        return Ok(places.into_iter().map(|it| it.map(drop)).collect());
    }
    // A new record would go to the topic's other readers too.
    queue.check_consumes(caller)?;
    let mut results = Vec::new();
    for Letter { receipt, .. } in letters {
        results.push(redrive(broker, &queue, &receipt).await);
        if let Some(Err(error)) = results.last().cloned() {
            return Ok(results
                .into_iter()
                .chain(std::iter::repeat_n(Err(error), MESSAGES_PER_STEP as usize))
                .collect());
        }
    }
    Ok(results)
}

async fn redrive(broker: &Broker, home: &Queue, receipt: &Receipt) -> Result<(), Error> {
    let (name, partition) = (home.name(), partition_of(receipt.partition.as_ref())?);
    let letters =
        home.group.settings.dead_letter_topic.as_ref().and_then(|it| home.metadata.topic(it));
    if letters.is_none_or(|it| it.id != partition.topic) {
        return Err(invalid(format_args!(
            "The queue {name} now sends its dead letters elsewhere."
        )));
    }
    let request = RedriveRequest {
        group_id: name.into(),
        partition: partition.partition as u32,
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
