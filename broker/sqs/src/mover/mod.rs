//! Runs the move tasks, on the broker that leads the metadata. A task is a worker like any other: it
//! receives a message, sends it on, and only then deletes it. So a failover may repeat one, and loses none.

mod letters;

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use guichet_cluster::{MoveStatus, MoveTask};
use guichet_model::LogId;
use guichet_node::proto::{ReceiptChange, ReceiptResult};
use guichet_node::{Broker, Flow, Receive};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::actions::settle::settle;
use crate::queue::Queue;
use crate::{Caller, Error, Kind};
use letters::Letter;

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

fn is_wanted(broker: &Broker, task: &MoveTask) -> bool {
    is_mover(broker)
        && broker.metadata().move_tasks().get(task.uuid()).is_some_and(MoveTask::is_running)
}

/// A destination that is full counts too.
fn may_pass(error: &Error) -> bool {
    !error.kind.is_senders_fault() || error.kind == Kind::OverLimit
}

async fn run(broker: &Broker, mut task: MoveTask) -> uuid::Uuid {
    let id = task.uuid();
    let (mut stored, mut stored_at) = (task.clone(), Instant::now());
    while task.is_running() && is_wanted(broker, &task) {
        let (began, before) = (Instant::now(), task.moved);
        match step(broker, &mut task).await {
            Ok(()) => {}
            Err(error) if !may_pass(&error) => {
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

fn caller(broker: &Broker, task: &MoveTask) -> Result<Caller, Error> {
    let user = task.user.as_deref().map(|name| {
        let user = broker.metadata().users().get(name).cloned();
        user.ok_or_else(|| {
            Kind::AccessDenied.because(format_args!("The user {name} no longer exists."))
        })
    });
    Ok(Caller { broker: broker.clone(), user: user.transpose()?, host: None })
}

async fn step(broker: &Broker, task: &mut MoveTask) -> Result<(), Error> {
    let caller = &caller(broker, task)?;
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
    let (throttle, flows) = (caller.throttle(), [Flow::Consume, Flow::Produce]);
    for flow in flows {
        if !throttle.wait(flow, PERIOD).await.is_zero() {
            return Ok(());
        }
    }
    let mut receive = Receive::new(&broker.receipts, source.group.id.clone(), count, LOCK_MS);
    let received = receive.take().await?;
    if received.is_empty() {
        let total = broker.queues.totals(&task.source).await;
        match total.is_some_and(|it| it.backlog == 0) {
            true => task.set_status(MoveStatus::Completed),
            false => _ = timeout(PERIOD, receive.until_work()).await,
        }
        return Ok(());
    }
    flows.into_iter().for_each(|flow| _ = throttle.charge(flow, received.bytes()));
    move_all(broker, task, received.map(|record, receipt, _| Letter::new(record, receipt))).await
}

/// Keeps the letters through a failure that may pass, as each release costs them a try.
async fn move_all(
    broker: &Broker,
    task: &mut MoveTask,
    mut left: Vec<Letter>,
) -> Result<(), Error> {
    loop {
        let results = match caller(broker, task) {
            Ok(caller) => letters::deliver(&caller, task.destination.as_deref(), &left).await,
            Err(error) => vec![Err(error); left.len()],
        };
        let failure = results.iter().filter_map(|it| it.clone().err()).min_by_key(may_pass);
        let goes_on = failure.as_ref().is_some_and(may_pass) && is_wanted(broker, task);
        let lock_ms = if goes_on { LOCK_MS } else { 0 };
        let change = |(letter, result): (&Letter, &Result<(), Error>)| ReceiptChange {
            receipt: Some(letter.receipt.clone()),
            lock_ms: result.is_err().then_some(lock_ms),
        };
        let changes: Vec<_> = left.iter().zip(&results).map(change).collect();
        // A message whose delete fails would come out again, and be moved twice.
        let settled = loop {
            let settled = settle(broker, &task.source, changes.clone()).await;
            if settled.iter().all(Result::is_ok) || !is_mover(broker) {
                break settled;
            }
            sleep(PERIOD).await;
        };
        task.moved += results.iter().flatten().count() as u64;
        if !goes_on {
            return failure.map_or(Ok(()), Err);
        }
        left = still_held(left, &results, &settled);
        if left.is_empty() {
            return Ok(());
        }
        sleep(PERIOD).await;
    }
}

/// Those that were not sent, and whose lock was renewed. Somebody else may be running the others.
fn still_held<T>(
    letters: Vec<T>,
    sent: &[Result<(), Error>],
    renewed: &[Result<ReceiptResult, Error>],
) -> Vec<T> {
    let is_held =
        sent.iter().zip(renewed).map(|it| matches!(it, (Err(_), Ok(ReceiptResult::Done))));
    letters.into_iter().zip(is_held).filter_map(|(it, is_held)| is_held.then_some(it)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_letter_whose_lock_was_lost_is_not_sent_again() {
        use ReceiptResult::{Done, Gone, Superseded, TooLong};
        let mut sent = vec![Err(Kind::OverLimit.because("full")); 5];
        sent[0] = Ok(());
        let renewed = [Done, Done, Gone, Superseded, TooLong].map(Ok);
        assert_eq!(still_held(Vec::from_iter(0..5), &sent, &renewed), [1]);
    }
}
