//! Jobs expire on time by their leader's clock and become dead letters, in two groups that have slow
//! workers and in one that has none until its letters are redriven.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use guichet_records::Batch;
use parking_lot::Mutex;

use super::member::Member;
use super::sender::{Job, Sender};
use super::{PATIENCE_MS, beside, expect_soon, expect_within, fail_over, set_clocks_right};
use crate::clients::Partition;
use crate::network::on_broker;
use crate::workers::{ACCEPT, RELEASE};
use crate::world::{broker_count, clock_readings, now_ms};
use crate::{administrator, nemesis, random};

const QUEUE: Partition = Partition { topic: "fleeting", index: 0 };
const LOCK_MS: &str = "4000";
/// A job that is held stays so past its expiry.
const HELD_TTL_MS: i64 = 1_500;
/// How long the letter of one job may take on a sound cluster.
const LONE_LETTER_MS: i64 = 2_000;

pub async fn run() {
    administrator::declare_topic(QUEUE.topic, 1, &[]).await;
    let (sent, mut sender) = (Mutex::default(), Sender::new(QUEUE).await);
    let slow = Group::new("slow", "slow-dead", "none", &sent).await;
    let keyed = Group::new("keyed", "keyed-dead", "key", &sent).await;
    let absent = Group::new("absent", "absent-dead", "none", &sent).await;
    QUEUE.until_led_by(administrator::pin(QUEUE).await.brokers[0]).await;

    let story = async {
        send(&mut sender, &sent, vec![Job { ttl_ms: Some(HELD_TTL_MS), ..Job::default() }]).await;
        slow.hold_past_expiry().await;
        // Only its timer can have roused the queue. Later, each append and each letter does too.
        absent.expect_letters(LONE_LETTER_MS).await;
        let workers = async { tokio::join!(slow.work(), keyed.work()) };
        beside(workers, async {
            send(&mut sender, &sent, jobs(30)).await;
            absent.expect_letters(PATIENCE_MS).await;
            absent.redrive().await;
            absent.expect_every_job().await;

            let until_ms = now_ms() + 5_000;
            let sending = async {
                while now_ms() < until_ms {
                    send(&mut sender, &sent, jobs(12)).await;
                    random::pause(300..900).await;
                }
            };
            tokio::join!(sending, faults(until_ms));
            set_clocks_right();
            absent.expect_letters(PATIENCE_MS).await;
            absent.redrive().await;
            fail_over(QUEUE).await;
            absent.expect_every_job().await;
            for group in [&slow, &keyed] {
                expect_soon(|| group.unsettled()).await;
            }
        })
        .await;
    };
    let readers =
        async { tokio::join!(slow.read_letters(), keyed.read_letters(), absent.read_letters()) };
    beside(readers, story).await;
}

async fn faults(until_ms: i64) {
    random::pause(500..1_000).await;
    fail_over(QUEUE).await;
    nemesis::set_clock(QUEUE.ask_for_leader().await, random::within(0..4_000) as i64 - 2_000);
    nemesis::run(&[QUEUE], until_ms).await;
}

fn jobs(count: usize) -> Vec<Job> {
    let some_ms = |odds| random::percent(odds).then(|| random::within(1..2_500) as i64);
    let job = |_| Job {
        key: Some(random::below(5)),
        priority: random::percent(30).then(|| random::below(10) as u8),
        tenant: random::percent(50).then(|| random::below(3)),
        deliver_at_ms: some_ms(20).map(|ms| now_ms() + ms),
        ttl_ms: some_ms(65),
        expire_at_ms: some_ms(65).map(|ms| now_ms() + ms - 200),
    };
    (0..count).map(job).collect()
}

#[derive(Debug)]
struct Sent {
    job: Job,
    sent_ms: i64,
    /// By its leader's clock. Anything, until the append is confirmed.
    appended_ms: RangeInclusive<i64>,
}

impl Sent {
    fn expiry_ms(&self, appended_ms: i64) -> Option<i64> {
        let by_ttl = self.job.ttl_ms.map(|ttl_ms| appended_ms.saturating_add(ttl_ms));
        by_ttl.into_iter().chain(self.job.expire_at_ms).min()
    }

    fn earliest_expiry_ms(&self) -> Option<i64> {
        self.expiry_ms(*self.appended_ms.start())
    }

    fn latest_expiry_ms(&self) -> Option<i64> {
        self.expiry_ms(*self.appended_ms.end())
    }
}

async fn send(sender: &mut Sender, sent: &Mutex<Vec<Sent>>, jobs: Vec<Job>) {
    let first = sent.lock().len();
    let unconfirmed =
        |job: &Job| Sent { job: job.clone(), sent_ms: now_ms(), appended_ms: 0..=i64::MAX };
    sent.lock().extend(jobs.iter().map(unconfirmed));
    let appended_ms = sender.send(&jobs).await;
    sent.lock()[first..].iter_mut().for_each(|it| it.appended_ms = appended_ms.clone());
}

struct Group<'a> {
    name: &'static str,
    dead_letters: Partition,
    sent: &'a Mutex<Vec<Sent>>,
    fates: Mutex<Fates>,
}

/// Sets of offsets.
#[derive(Default)]
struct Fates {
    released: BTreeSet<usize>,
    /// Whether or not that was confirmed.
    finished: BTreeSet<usize>,
    accepted: BTreeSet<usize>,
    expired: BTreeSet<usize>,
    redriven: BTreeSet<usize>,
}

impl<'a> Group<'a> {
    async fn new(
        name: &'static str,
        dead_letters: &'static str,
        ordering: &str,
        sent: &'a Mutex<Vec<Sent>>,
    ) -> Self {
        let settings = [
            ("share.record.lock.duration.ms", LOCK_MS),
            ("share.delivery.count.limit", "10"),
            ("guichet.retry.initial.delay.ms", "200"),
            ("guichet.ordering", ordering),
        ];
        administrator::declare_group(name, QUEUE.topic, &settings).await;
        let dead_letters = Partition { topic: dead_letters, index: 0 };
        Self { name, dead_letters, sent, fates: Mutex::default() }
    }

    async fn hold_past_expiry(&self) {
        let mut member = Member::new(self.name, &[QUEUE]);
        let until_ms = now_ms() + HELD_TTL_MS;
        while member.exchange(&[], 1).await.jobs.is_empty() {
            assert!(now_ms() < until_ms, "undelivered: the first job of {}", self.name);
        }
        random::pause(HELD_TTL_MS as u64..HELD_TTL_MS as u64 + 300).await;
        let answer = member.exchange(&[((0, 0), ACCEPT)], 0).await;
        assert!(answer.confirmed.contains(&0), "taken from its worker: the accept was refused");
        let mut fates = self.fates.lock();
        fates.finished.insert(0);
        fates.accepted.insert(0);
    }

    /// Too slowly for the jobs that it is sent, unless they are redriven.
    async fn work(&self) {
        let (mut member, mut verdicts) = (Member::new(self.name, &[QUEUE]), Vec::new());
        loop {
            let answer = member.exchange(&verdicts, random::within(1..4)).await;
            let accepts = verdicts.iter().filter(|it| it.1 == ACCEPT).map(|((_, at), _)| *at);
            self.fates.lock().accepted.extend(accepts.filter(|_| answer.confirmed.contains(&0)));
            self.check_none_is_both();
            let clock_ms = *clock_readings([answer.broker], answer.asked_ms).start();
            answer.jobs.iter().for_each(|&(_, offset)| self.check_not_late(offset, clock_ms));
            let is_slow = self.fates.lock().redriven.is_empty();
            if is_slow {
                random::pause(50..400).await;
            }
            let mut fates = self.fates.lock();
            let mut verdict = |offset| {
                let fails = is_slow && random::percent(25) && fates.released.insert(offset);
                fates.finished.extend((!fails).then_some(offset));
                if fails { RELEASE } else { ACCEPT }
            };
            verdicts = answer.jobs.iter().map(|&id| (id, verdict(id.1))).collect();
        }
    }

    fn check_not_late(&self, offset: usize, clock_ms: i64) {
        let sent = &self.sent.lock()[offset];
        assert!(
            sent.latest_expiry_ms().is_none_or(|expiry_ms| clock_ms <= expiry_ms)
                || self.fates.lock().redriven.contains(&offset),
            "past its expiry: {} got offset {offset} at {clock_ms} or later: {sent:?}",
            self.name
        );
    }

    fn check_none_is_both(&self) {
        let Fates { accepted, expired, redriven, .. } = &*self.fates.lock();
        if let Some(offset) = accepted.intersection(expired).find(|it| !redriven.contains(it)) {
            panic!("taken from its worker: {} accepted offset {offset}, which expired", self.name);
        }
    }

    async fn read_letters(&self) {
        let (letters, mut next) = (self.dead_letters, 0);
        loop {
            random::pause(100..200).await;
            let fetched = on_broker(letters.ask_for_leader().await, async move |broker| {
                broker.partitions.read(letters.on(&broker)?, next, 64 << 10, None).await.ok()
            });
            for batch in fetched.await.flatten().into_iter().flat_map(|it| it.batches) {
                let opened = Batch::new(batch).unwrap().open().unwrap();
                for letter in opened.records().map(Result::unwrap) {
                    let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap().into());
                    let message = letter.header("__dlq.errors.message").unwrap().value;
                    let offset = text(letter.value).unwrap().parse().unwrap();
                    self.note_letter(offset, &text(message).unwrap());
                    next = letter.offset + 1;
                }
            }
        }
    }

    fn note_letter(&self, offset: usize, message: &str) {
        let (name, sent) = (self.name, &self.sent.lock()[offset]);
        assert!(message.contains("expired"), "wrong cause: {name} says {message:?} of {sent:?}");
        let clock_ms = *clock_readings(0..broker_count(), sent.sent_ms).end();
        assert!(
            sent.earliest_expiry_ms().is_some_and(|expiry_ms| expiry_ms <= clock_ms),
            "expired early: {name} gave up offset {offset} by {clock_ms}: {sent:?}"
        );
        self.fates.lock().expired.insert(offset);
        self.check_none_is_both();
    }

    /// Nothing may ask about the group meanwhile, as that would rouse its queue.
    async fn expect_letters(&self, patience_ms: i64) {
        expect_within(patience_ms, || {
            let (sent, fates) = (self.sent.lock(), self.fates.lock());
            let is_owed = |(offset, it): &(usize, &Sent)| {
                it.latest_expiry_ms().is_some() && !fates.expired.contains(offset)
            };
            let owed = sent.iter().enumerate().find(is_owed)?;
            Some(format!("no letter: {} has none for {owed:?}", self.name))
        })
        .await;
    }

    async fn redrive(&self) {
        administrator::redrive(self.name).await;
        let mut fates = self.fates.lock();
        fates.redriven = fates.expired.clone();
    }

    async fn expect_every_job(&self) {
        let missing = || {
            let (sent, fates) = (self.sent.lock(), self.fates.lock());
            let offset = (0..sent.len()).find(|it| !fates.finished.contains(it))?;
            let kind =
                if fates.redriven.contains(&offset) { "redriven in vain" } else { "undelivered" };
            Some(format!("{kind}: {} never got offset {offset}: {:?}", self.name, sent[offset]))
        };
        let drained = async {
            expect_soon(missing).await;
            administrator::until_drained(self.name).await;
        };
        beside(self.work(), drained).await;
    }

    fn unsettled(&self) -> Option<String> {
        let (sent, Fates { finished, expired, .. }) = (self.sent.lock(), &*self.fates.lock());
        let offset = (0..sent.len()).find(|it| !finished.contains(it) && !expired.contains(it))?;
        Some(format!("no letter: nor did {} get offset {offset}: {:?}", self.name, sent[offset]))
    }
}
