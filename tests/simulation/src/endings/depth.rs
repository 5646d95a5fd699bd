//! Two queues are deep enough to keep their orders in scratch files, which are then damaged, lost and
//! refused room. One has scattered times and two large tenants, and the other a key that is stuck.
//!
//! Both must keep their times and their key order.

use parking_lot::Mutex;

use super::member::Member;
use super::sender::{Job, Sender};
use super::{beside, expect_soon, fail_over, set_clocks_right};
use crate::clients::Partition;
use crate::disk::{PAGE_FILE, VOLUMES};
use crate::workers::ACCEPT;
use crate::world::{broker_count, clock_readings, now_ms};
use crate::{administrator, nemesis, random};

const SCATTERED: Partition = Partition { topic: "scattered", index: 0 };
const LINED_UP: Partition = Partition { topic: "lined-up", index: 0 };
const DELAYED_JOBS: usize = 3_500;
const LONGEST_DELAY_MS: u64 = 14_000;
const TENANTS_JOBS: usize = 2_400;
/// A job with a tenant takes more of a page, so this many fill enough of them.
const STUCK_JOBS: usize = 4_000;
const STUCK_KEY: usize = 0;
const OTHER_KEYS: usize = 2;
/// Each such line has a page or two on the disk.
const JOBS_PER_KEY: usize = 300;
/// Of one more key. They are sent one by one, when the queue is deep already.
const LATE_JOBS: usize = 2;
const BATCH_JOBS: usize = 250;
const NEVER_MS: i64 = 4_000_000_000_000;
const SLOT_BYTES: usize = 1_024;

pub async fn run() {
    let (keyed, mut sender) = Queue::fill(&[LINED_UP], "key", keyed_jobs, LATE_JOBS).await;
    let (timed, _) = Queue::fill(&[SCATTERED], "none", timed_jobs, 0).await;
    for queue in [&keyed, &timed] {
        let leader = queue.partition.ask_for_leader().await;
        expect_soon(|| page_files(leader).is_empty().then(|| "too shallow to page".into())).await;
    }
    // Until both have written all that they will.
    random::pause(500..501).await;
    damage_page_files();

    let story = async {
        let due_ms = now_ms() + 1_500;
        let stuck = "behind a stuck key";
        timed.expect("lost with its page", |_, job| job.deliver_at_ms < Some(due_ms)).await;

        let late = keyed.jobs.len() - LATE_JOBS;
        sender.send(&keyed.jobs[late..=late]).await;
        keyed.expect(stuck, |at, _| at == late).await;

        refuse_pages(true);
        fail_over(LINED_UP).await;
        let has_refused = |id| VOLUMES.with(id, |it| it.has_refused_pages);
        expect_soon(|| (!(0..broker_count()).any(has_refused)).then(|| "never refused".into()))
            .await;
        sender.send(&keyed.jobs[late + 1..]).await;
        keyed.expect("waits for room", |at, _| at > late).await;
        fail_over(SCATTERED).await;
        let due_ms = now_ms() + 1_000;
        timed.expect("waits for room", |_, job| job.deliver_at_ms < Some(due_ms)).await;
        refuse_pages(false);

        let damage = async {
            random::pause(1_000..3_000).await;
            damage_page_files();
        };
        tokio::join!(nemesis::run(&[SCATTERED, LINED_UP], now_ms() + 3_000), damage);
        set_clocks_right();
        timed.expect("undelivered", |_, _| true).await;
        let letters = administrator::until_drained(SCATTERED.topic).await.dead_lettered as usize;
        let unseen = timed.state.lock().finished.iter().filter(|it| !**it).count();
        assert!(letters >= unseen, "no letter: {unseen} jobs never came, and {letters} have one");
        keyed.expect(stuck, |_, job| job.key != Some(STUCK_KEY)).await;

        // One by one, the jobs of the stuck key would take minutes.
        keyed.state.lock().key_order = false;
        declare(LINED_UP, "none").await;
        keyed.expect("undelivered", |_, job| job.deliver_at_ms != Some(NEVER_MS)).await;
    };
    beside(async { tokio::join!(keyed.work(), timed.work()) }, story).await;
}

fn timed_jobs() -> Vec<Job> {
    let now = (0..TENANTS_JOBS).map(|at| Job { tenant: Some(at % 2), ..Job::default() });
    let later = (0..DELAYED_JOBS).map(|_| {
        let due_ms = now_ms() + random::within(2_000..LONGEST_DELAY_MS) as i64;
        Job {
            tenant: Some(random::below(3)),
            deliver_at_ms: Some(due_ms),
            expire_at_ms: random::percent(25).then(|| due_ms - 50 + random::below(400) as i64),
            ..Job::default()
        }
    });
    now.chain(later).collect()
}

fn keyed_jobs() -> Vec<Job> {
    let job = |key, deliver_at_ms| Job {
        key: Some(key),
        tenant: Some(key),
        priority: random::percent(10).then_some(9),
        deliver_at_ms,
        ..Job::default()
    };
    let stuck = (0..STUCK_JOBS).map(|at| job(STUCK_KEY, (at == 0).then_some(NEVER_MS)));
    // Some are still not due when their turn comes.
    let due_ms = |at: usize| (at % 50 == 49).then(|| now_ms() + 4_000 + 15 * at as i64);
    let others = (0..OTHER_KEYS * JOBS_PER_KEY).map(|at| job(1 + at % OTHER_KEYS, due_ms(at)));
    stuck.chain(others).chain((0..LATE_JOBS).map(|_| job(1 + OTHER_KEYS, None))).collect()
}

fn page_files(broker: usize) -> Vec<(String, usize)> {
    let files = VOLUMES.with(broker, |volume| volume.files());
    files.into_iter().filter(|(path, _)| path.ends_with(PAGE_FILE)).collect()
}

fn damage_page_files() {
    for broker in 0..broker_count() {
        for (path, file) in page_files(broker) {
            let is_lost = random::percent(40);
            tracing::info!(broker, is_lost, "{path} is damaged");
            VOLUMES.with(broker, |volume| {
                if is_lost {
                    return volume.remove(&path);
                }
                for slot in (0..volume.bytes(file).len()).step_by(SLOT_BYTES) {
                    volume.flip(file, slot + random::below(SLOT_BYTES));
                }
            });
        }
    }
}

fn refuse_pages(refuses: bool) {
    (0..broker_count()).for_each(|id| VOLUMES.with(id, |it| it.refuses_pages = refuses));
}

/// A topic of one partition, and the group of the same name.
struct Queue {
    partition: Partition,
    partitions: &'static [Partition],
    jobs: Vec<Job>,
    filled_ms: i64,
    /// For each job, the offset of the one before it with the same key.
    predecessors: Vec<Option<usize>>,
    state: Mutex<State>,
}

struct State {
    key_order: bool,
    /// Whether an accept was sent for each job, and whether one was confirmed.
    finished: Vec<bool>,
    accepted: Vec<bool>,
}

impl Queue {
    async fn fill(
        partitions: &'static [Partition],
        ordering: &str,
        jobs: fn() -> Vec<Job>,
        held_back: usize,
    ) -> (Self, Sender) {
        let partition = partitions[0];
        administrator::declare_topic(partition.topic, 1, &[]).await;
        declare(partition, ordering).await;
        let (mut sender, jobs) = (Sender::new(partition).await, jobs());
        for batch in jobs[..jobs.len() - held_back].chunks(BATCH_JOBS) {
            sender.send(batch).await;
        }
        let mut latest = [None; 2 + OTHER_KEYS];
        let predecessors = jobs.iter().enumerate().map(|(at, job)| latest[job.key?].replace(at));
        let (predecessors, none) = (predecessors.collect(), vec![false; jobs.len()]);
        let state = State { key_order: ordering == "key", finished: none.clone(), accepted: none };
        let (filled_ms, state) = (now_ms(), Mutex::new(state));
        (Self { partition, partitions, jobs, filled_ms, predecessors, state }, sender)
    }

    async fn work(&self) {
        let (mut member, mut accepts) =
            (Member::new(self.partition.topic, self.partitions), Vec::new());
        loop {
            let answer = member.exchange(&accepts, 500).await;
            // A job that was due stays so when the clock is put back.
            let latest_ms = *clock_readings(0..broker_count(), self.filled_ms).end();
            let earliest_ms = *clock_readings([answer.broker], answer.asked_ms).start();
            let state = &mut *self.state.lock();
            for &(_, offset) in &answer.jobs {
                self.check(offset, (earliest_ms, latest_ms), state);
            }
            for ((_, offset), _) in accepts {
                state.accepted[offset] |= answer.confirmed.contains(&0);
            }
            answer.jobs.iter().for_each(|&(_, offset)| state.finished[offset] = true);
            accepts = answer.jobs.iter().map(|&id| (id, ACCEPT)).collect();
        }
    }

    fn check(&self, offset: usize, (earliest_ms, latest_ms): (i64, i64), state: &State) {
        let job = &self.jobs[offset];
        assert!(!state.accepted[offset], "came back: offset {offset}, {job:?}");
        assert!(job.deliver_at_ms <= Some(latest_ms), "before its time: {job:?}, by {latest_ms}");
        let is_in_time = job.expire_at_ms.is_none_or(|expiry_ms| earliest_ms <= expiry_ms);
        assert!(is_in_time, "past its expiry: {job:?}, at {earliest_ms} or later");
        if let Some(earlier) = self.predecessors[offset].filter(|_| state.key_order) {
            assert!(state.finished[earlier], "passed its key: {offset} went before {earlier}");
        }
    }

    /// Of the jobs that do not expire.
    async fn expect(&self, broken: &str, is_wanted: impl Fn(usize, &Job) -> bool) {
        let wanted = (0..self.jobs.len()).filter(|&at| is_wanted(at, &self.jobs[at]));
        let wanted: Vec<_> = wanted.filter(|&at| self.jobs[at].expire_at_ms.is_none()).collect();
        expect_soon(|| {
            let state = self.state.lock();
            let offset = *wanted.iter().find(|&&at| !state.finished[at])?;
            Some(format!(
                "{broken}: offset {offset} of {:?}, {:?}",
                self.partition, self.jobs[offset]
            ))
        })
        .await;
    }
}

async fn declare(partition: Partition, ordering: &str) {
    let settings = [
        ("share.record.lock.duration.ms", "2000"),
        ("share.delivery.count.limit", "10"),
        ("guichet.retry.initial.delay.ms", "0"),
        ("guichet.ordering", ordering),
    ];
    administrator::declare_group(partition.topic, partition.topic, &settings).await;
}
