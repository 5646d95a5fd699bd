//! Jobs go out by priority, and their tenants take turns, also after a retry and a redrive.
//!
//! Each group has one worker, so that it is known which jobs were surely free at each fetch. A job
//! whose verdict was not confirmed proves nothing until it is seen again.

use std::collections::{BTreeMap, BTreeSet};

use super::member::{Answer, JobId, Member};
use super::sender::{Job, Sender};
use super::turns::{Choice, Turns};
use super::{PATIENCE_MS, fail_over};
use crate::clients::Partition;
use crate::workers::{ACCEPT, REJECT, RELEASE};
use crate::world::{now_ms, world};
use crate::{administrator, nemesis, random};

const TOPIC: &str = "lanes";
const QUEUES: &[Partition] =
    &[Partition { topic: TOPIC, index: 0 }, Partition { topic: TOPIC, index: 1 }];
const DEFAULT_PRIORITY: u8 = 4;
const LOCK_MS: i64 = 2_000;
const BUSY_TENANTS: usize = 4;
/// More than may go before any of the busy tenants.
const CROWD: usize = 50;
/// How long a leader whose disk and process run may take to see a job.
const SEEN_WITHIN_MS: i64 = 1_000;
/// A fetch waits so long for an urgent job to be read, before it turns to other partitions.
const URGENT_READ_MS: i64 = 100;

pub async fn run() {
    administrator::declare_topic(TOPIC, QUEUES.len() as u32, &[]).await;
    let groups = [Group::new("in-turn", false).await, Group::new("by-key", true).await];
    let brokers = administrator::pin(QUEUES[0]).await.brokers;
    administrator::move_to(QUEUES[1], &brokers).await;
    for queue in QUEUES {
        queue.until_led_by(brokers[0]).await;
    }
    let senders = [Sender::new(QUEUES[0]).await, Sender::new(QUEUES[1]).await];
    let mut lanes = Lanes { senders, groups, last_tenant: BUSY_TENANTS };

    for partition in 0..QUEUES.len() {
        lanes.send(partition, backlog()).await;
    }
    lanes.round(45, true).await;
    let crowd = (0..CROWD).map(|_| lanes.quiet_job()).collect();
    lanes.send(0, crowd).await;
    lanes.round(75, true).await;

    let faults = async {
        random::pause(500..1_500).await;
        fail_over(QUEUES[0]).await;
        nemesis::run(QUEUES, now_ms() + 3_000).await;
    };
    let rounds = async {
        for _ in 0..3 {
            lanes.round(25, false).await;
        }
    };
    tokio::join!(faults, rounds);
    let [first, second] = &mut lanes.groups;
    tokio::join!(first.finish(), second.finish());
}

/// In the worst order: the least urgent first, and each tenant's jobs together.
fn backlog() -> Vec<Job> {
    let idle = (0..4).map(|_| Job { priority: Some(random::below(4) as u8), ..keyed_job() });
    let tenants = (0..BUSY_TENANTS).map(|it| Some(it).filter(|it| *it > 0));
    let busy = tenants.flat_map(|tenant| (0..12).map(move |_| Job { tenant, ..keyed_job() }));
    idle.chain(busy).collect()
}

fn keyed_job() -> Job {
    Job { key: Some(random::below(16)), ..Job::default() }
}

struct Lanes {
    senders: [Sender; 2],
    groups: [Group; 2],
    last_tenant: usize,
}

impl Lanes {
    /// The only job of its tenant.
    fn quiet_job(&mut self) -> Job {
        self.last_tenant += 1;
        Job { tenant: Some(self.last_tenant), ..keyed_job() }
    }

    async fn send(&mut self, partition: usize, jobs: Vec<Job>) {
        self.senders[partition].send(&jobs).await;
        let state = State::Free { from_ms: now_ms() + SEEN_WITHIN_MS };
        for group in &mut self.groups {
            let tracked = |job: &Job| Tracked { job: job.clone(), state, verdicts: Vec::new() };
            group.jobs[partition].extend(jobs.iter().map(tracked));
        }
    }

    /// `is_calm` says that one broker leads both partitions throughout.
    async fn round(&mut self, fetches: usize, is_calm: bool) {
        for partition in 0..QUEUES.len() {
            let urgent = |_| Job {
                priority: Some(random::within(5..10) as u8),
                tenant: random::percent(50).then(|| random::below(BUSY_TENANTS)),
                ..keyed_job()
            };
            let mut jobs: Vec<_> = (0..4).map(urgent).collect();
            jobs.push(self.quiet_job());
            self.send(partition, jobs).await;
        }
        let seen = random::pause(SEEN_WITHIN_MS as u64..SEEN_WITHIN_MS as u64 + 50);
        let [first, second] = &mut self.groups;
        tokio::join!(seen, first.redrive());
        tokio::join!(first.work(fetches, is_calm, true), second.work(fetches / 2, is_calm, true));
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// But for its key.
    Free {
        from_ms: i64,
    },
    Doubtful,
    Rejected,
    Accepted,
}

#[derive(Debug)]
struct Tracked {
    job: Job,
    state: State,
    /// All that were sent.
    verdicts: Vec<i8>,
}

impl Tracked {
    fn priority(&self) -> u8 {
        self.job.priority.unwrap_or(DEFAULT_PRIORITY)
    }

    fn verdict(&self, may_fail: bool, may_reject: bool) -> i8 {
        let odds = if self.priority() == DEFAULT_PRIORITY { 8 } else { 50 };
        match may_fail && self.verdicts.is_empty() && random::percent(odds) {
            true if may_reject && random::percent(50) => REJECT,
            true => RELEASE,
            false => ACCEPT,
        }
    }
}

struct Group {
    name: &'static str,
    key_order: bool,
    member: Member,
    jobs: [Vec<Tracked>; 2],
    /// For each partition, its leader's epoch and the turns of each priority.
    turns: [(Option<i32>, BTreeMap<u8, Turns>); 2],
    /// Partitions where the lock of a fetch that timed out may have run out. That frees its jobs only
    /// at a commit, which the next confirmed verdict shows.
    unsure_of: BTreeSet<usize>,
}

impl Group {
    async fn new(name: &'static str, key_order: bool) -> Self {
        let lock_ms = LOCK_MS.to_string();
        let settings = [
            ("share.record.lock.duration.ms", lock_ms.as_str()),
            ("share.delivery.count.limit", "10"),
            ("guichet.retry.initial.delay.ms", "0"),
            ("guichet.ordering", if key_order { "key" } else { "none" }),
        ];
        administrator::declare_group(name, TOPIC, &settings).await;
        let (jobs, turns, unsure_of) = Default::default();
        Self { name, key_order, member: Member::new(name, QUEUES), jobs, turns, unsure_of }
    }

    async fn work(&mut self, fetches: usize, is_calm: bool, may_fail: bool) {
        let mut held: Vec<JobId> = Vec::new();
        for left in (0..=fetches).rev() {
            let mut verdicts = Vec::new();
            for (partition, offset) in held {
                let tracked = &mut self.jobs[partition][offset];
                let verdict = tracked.verdict(may_fail, !self.key_order);
                tracked.verdicts.push(verdict);
                verdicts.push(((partition, offset), verdict));
            }
            let max_records = match left {
                0 if verdicts.is_empty() => return,
                0 => 0,
                _ if self.key_order => random::within(1..5),
                _ => 1,
            };
            let answer = self.member.exchange(&verdicts, max_records).await;
            if max_records > 0 {
                self.check(&answer, is_calm);
            }
            let settled = verdicts.iter().map(|((partition, _), _)| *partition);
            let settled = Vec::from_iter(settled.filter(|it| answer.confirmed.contains(it)));
            for ((partition, offset), verdict) in verdicts {
                self.jobs[partition][offset].state = match verdict {
                    _ if !answer.confirmed.contains(&partition) => State::Doubtful,
                    ACCEPT => State::Accepted,
                    REJECT => State::Rejected,
                    _ => State::Free { from_ms: now_ms() },
                };
            }
            for &(partition, offset) in &answer.jobs {
                self.jobs[partition][offset].state = State::Doubtful;
            }
            self.unsure_of.retain(|partition| !settled.contains(partition));
            if !is_calm
                && max_records > 0
                && answer.jobs.is_empty()
                && now_ms() - answer.asked_ms >= LOCK_MS
            {
                self.unsure_of.extend(0..QUEUES.len());
            }
            held = answer.jobs;
        }
    }

    async fn redrive(&mut self) {
        if self.jobs.iter().flatten().any(|it| it.state == State::Rejected) {
            administrator::redrive(self.name).await;
        }
        for tracked in self.jobs.iter_mut().flatten().filter(|it| it.state == State::Rejected) {
            tracked.state = State::Free { from_ms: now_ms() };
        }
    }

    async fn finish(&mut self) {
        let deadline_ms = now_ms() + PATIENCE_MS;
        loop {
            let is_open = |it: &&Tracked| !it.verdicts.contains(&ACCEPT);
            let open: Vec<_> = self.jobs.iter().flatten().filter(is_open).collect();
            let Some(first) = open.first() else { return };
            assert!(now_ms() < deadline_ms, "undelivered: {first:?}, to {}", self.name);
            let fetches = open.len().min(10);
            // A rejection that was not confirmed may have counted.
            if open.iter().any(|it| it.verdicts.last() == Some(&REJECT)) {
                administrator::redrive(self.name).await;
            }
            self.work(fetches, false, false).await;
        }
    }

    /// The jobs of a partition that could surely go out for as long as a fetch ran.
    fn available(&self, partition: usize, answer: &Answer) -> Vec<(usize, &Tracked)> {
        let stalled_ms = world().machines[answer.broker].stalled_ms;
        if stalled_ms + SEEN_WITHIN_MS > answer.asked_ms || self.unsure_of.contains(&partition) {
            return Vec::new();
        }
        let mut taken_keys = BTreeSet::new();
        let open = self.jobs[partition].iter().enumerate();
        open.filter(|(_, it)| it.state != State::Accepted)
            .filter(|(_, it)| !self.key_order || taken_keys.insert(it.job.key))
            .filter(
                |(_, it)| matches!(it.state, State::Free { from_ms } if from_ms <= answer.asked_ms),
            )
            .collect()
    }

    fn check(&mut self, answer: &Answer, is_calm: bool) {
        for &id in &answer.jobs {
            self.check_key_order(id);
            self.check_priority(id, answer);
        }
        if is_calm && now_ms() - answer.asked_ms < URGENT_READ_MS {
            self.check_first_partition(answer);
        }
        for (partition, (epoch, turns)) in self.turns.iter_mut().enumerate() {
            // A fetch that failed may have used up a turn.
            let current = answer.leader_epochs.get(&partition).copied();
            if std::mem::replace(epoch, current) != current || current.is_none() {
                turns.clear();
            }
        }
        if let [id] = answer.jobs[..]
            && !self.key_order
        {
            self.check_turns(id, answer);
        }
    }

    fn check_key_order(&self, (partition, offset): JobId) {
        let jobs = &self.jobs[partition];
        let is_passed =
            |it: &Tracked| it.job.key == jobs[offset].job.key && !it.verdicts.contains(&ACCEPT);
        if let Some(earlier) = jobs[..offset].iter().position(is_passed).filter(|_| self.key_order)
        {
            panic!("passed its key: offset {offset} went before {earlier}: {:?}", jobs[offset]);
        }
    }

    fn check_priority(&self, (partition, offset): JobId, answer: &Answer) {
        let given = &self.jobs[partition][offset];
        for (at, waiting) in self.available(partition, answer) {
            assert!(
                waiting.priority() <= given.priority() || answer.jobs.contains(&(partition, at)),
                "out of priority: {} got {answer:?}, with {given:?}, and not {at}: {waiting:?}",
                self.name
            );
        }
    }

    fn check_first_partition(&self, answer: &Answer) {
        let priorities = answer.jobs.iter().map(|&(at, offset)| self.jobs[at][offset].priority());
        let Some(best) = priorities.max() else { return };
        for &partition in answer.leader_epochs.keys() {
            for (_, waiting) in self.available(partition, answer) {
                assert!(
                    waiting.priority() <= best,
                    "wrong partition first: {} got {answer:?}, and {partition} has {waiting:?}",
                    self.name
                );
            }
        }
    }

    fn check_turns(&mut self, (partition, offset): JobId, answer: &Answer) {
        let given = &self.jobs[partition][offset];
        let (priority, served) = (given.priority(), given.job.tenant);
        let is_rival = |it: &&Tracked| it.priority() == priority && it.state != State::Accepted;
        let possible = self.jobs[partition].iter().filter(is_rival).map(|it| it.job.tenant);
        let mut choice = Choice { possible: possible.collect(), ..Choice::default() };
        let available = self.available(partition, answer).into_iter().map(|(_, it)| it);
        for Tracked { job, .. } in available.filter(is_rival) {
            *choice.available.entry(job.tenant).or_default() += 1;
            choice.quiet.extend((job.tenant > Some(BUSY_TENANTS)).then_some(job.tenant));
        }
        self.turns[partition].1.entry(priority).or_default().check(served, &choice);
    }
}
