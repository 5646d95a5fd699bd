//! Through faults, someone on call redrives one kind of letter and discards another, runs one kind of
//! scheduled job and cancels another, and leaves a third kind of each alone.
//!
//! Each act must affect exactly the chosen jobs, once, even when its steps are repeated.

use std::collections::BTreeSet;
use std::time::Duration;

use guichet_admin::proto::queues_client::QueuesClient;
use guichet_admin::proto::*;
use guichet_replication::shell::Connection;
use parking_lot::Mutex;
use tonic::{Response, Status};

use super::member::Member;
use super::sender::{Job, Sender};
use super::{beside, expect_soon, fail_over, set_clocks_right};
use crate::administrator::{self, Client};
use crate::clients::Partition;
use crate::workers::{ACCEPT, REJECT};
use crate::world::{broker_count, now_ms};
use crate::{nemesis, network, random};

const GROUP: &str = "desk";
const QUEUE: Partition = Partition { topic: "triaged", index: 0 };
const LETTERS: Partition = Partition { topic: "desk-dead", index: 0 };
/// The jobs before this offset fail, and the rest are scheduled.
const FAILING: usize = 45;
const JOBS: usize = 75;
/// A job's kind is its offset modulo 3, and is in its tenant header.
const WANTED: usize = 0;
const UNWANTED: usize = 1;
const UNTOUCHED: usize = 2;

pub async fn run() {
    administrator::declare_topic(QUEUE.topic, 1, &[]).await;
    let settings =
        [("share.record.lock.duration.ms", "2000"), ("share.delivery.count.limit", "25")];
    administrator::declare_group(GROUP, QUEUE.topic, &settings).await;
    let job = |offset| Job {
        tenant: Some(offset % 3),
        deliver_at_ms: (offset >= FAILING).then(|| now_ms() + 86_400_000),
        ..Job::default()
    };
    Sender::new(QUEUE).await.send(&Vec::from_iter((0..JOBS).map(job))).await;
    let rejecting = work(REJECT, |_| {});
    let failed = figures(|it| it.dead_lettered == FAILING as u64);
    let (_, rejected) = beside(rejecting, async { tokio::join!(fail_over(QUEUE), failed) }).await;

    let delivered = Mutex::new(BTreeSet::new());
    let note = |offset| {
        assert!(offset % 3 == WANTED, "not chosen: job {offset} was delivered");
        delivered.lock().insert(offset);
    };
    beside(work(ACCEPT, note), async {
        let acting = async {
            act(Action::Discard, UNWANTED).await;
            tokio::join!(act(Action::Redrive, WANTED), act(Action::Redrive, WANTED));
            act(Action::Redrive, UNWANTED).await;
            act(Action::Cancel, UNWANTED).await;
            act(Action::RunNow, WANTED).await;
            act(Action::RunNow, UNWANTED).await;
        };
        tokio::join!(acting, nemesis::run(&[QUEUE, LETTERS], now_ms() + 6_000));
        set_clocks_right();
        fail_over(QUEUE).await;
        fail_over(LETTERS).await;
        expect_soon(|| {
            let missing = of_kind(WANTED, 0..JOBS).find(|it| !delivered.lock().contains(it))?;
            Some(format!("chosen in vain: job {missing} was not delivered"))
        })
        .await;
    })
    .await;

    let counted = figures(|it| it.outstanding_letters.is_some()).await;
    let redriven = counted.redriven - rejected.redriven;
    assert!(redriven == FAILING as u64 / 3, "redriven twice: {redriven} records went back");
    let letters = search(true).await;
    let died =
        BTreeSet::from_iter(letters.iter().flat_map(|it| &it.letter).map(|it| it.offset as usize));
    assert!(
        died.iter().copied().eq(of_kind(UNTOUCHED, 0..FAILING)),
        "miscounted: {died:?} are outstanding"
    );
    assert!(counted.outstanding_letters == Some(letters.len() as u64), "miscounted: {counted:?}");
    let waiting =
        search(false).await.into_iter().flat_map(|it| it.record).map(|it| it.offset as usize);
    let waiting = Vec::from_iter(waiting.filter(|it| it % 3 != WANTED));
    assert!(
        waiting.iter().copied().eq(of_kind(UNTOUCHED, FAILING..JOBS)),
        "miscounted: {waiting:?} wait"
    );
}

fn of_kind(kind: usize, offsets: std::ops::Range<usize>) -> impl Iterator<Item = usize> {
    offsets.filter(move |it| it % 3 == kind)
}

async fn work(verdict: i8, note: impl Fn(usize)) {
    let (mut member, mut verdicts) = (Member::new(GROUP, &[QUEUE]), Vec::new());
    loop {
        let answer = member.exchange(&verdicts, random::within(1..8)).await;
        answer.jobs.iter().for_each(|&(_, offset)| note(offset));
        verdicts = answer.jobs.iter().map(|&id| (id, verdict)).collect();
    }
}

async fn figures(is_good: impl Fn(&QueueFigures) -> bool) -> QueueFigures {
    let describe = async |mut admin: Client| {
        admin.describe_share_group(DescribeRequest { name: GROUP.into() }).await
    };
    let is_good = |group: &ShareGroup| group.figures.as_ref().is_some_and(&is_good);
    administrator::retry_until(describe, is_good).await.figures.unwrap()
}

async fn persist<T, F>(call: impl Fn(QueuesClient<Connection>) -> F) -> T
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    loop {
        let client = QueuesClient::new(network::connection(None, random::below(broker_count())));
        match tokio::time::timeout(Duration::from_secs(10), call(client)).await {
            Ok(Ok(answer)) => return answer.into_inner(),
            _ => random::pause(50..300).await,
        }
    }
}

async fn step(selection: &Selection, limit: u32) -> Found {
    let request = &SearchRequest {
        selection: Some(selection.clone()),
        limit,
        record_bytes: None,
        ..Default::default()
    };
    persist(async |mut it| it.search(request.clone()).await).await
}

async fn search(letters: bool) -> Vec<FoundRecord> {
    let mut selection = Selection { group_id: GROUP.into(), letters, ..Selection::default() };
    let mut records = Vec::new();
    loop {
        let found = step(&selection, random::within(1..9) as u32).await;
        records.extend(found.records);
        selection.stretches = found.rest;
        if selection.stretches.is_empty() {
            return records;
        }
    }
}

/// In small steps, and now and then from the beginning again, as after an interruption.
async fn act(action: Action, kind: usize) {
    let header =
        PeekedHeader { key: "guichet-tenant".into(), value: Some(kind.to_string().into()) };
    let letters = matches!(action, Action::Redrive | Action::Discard);
    let mut selection = Selection {
        group_id: GROUP.into(),
        letters,
        headers: vec![header],
        ..Selection::default()
    };
    let scope = step(&selection, 0).await.scope;
    selection.stretches = scope.clone();
    while !selection.stretches.is_empty() {
        let (chosen, limit) = (Some(selection.clone()), random::within(1..6) as u32);
        let request = &ActRequest { selection: chosen, action: action.into(), limit };
        let acted = persist(async |mut it| it.act(request.clone()).await).await;
        selection.stretches = if random::percent(10) { scope.clone() } else { acted.rest };
        random::pause(20..300).await;
    }
}
