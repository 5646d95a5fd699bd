//! Random histories with every feature in play, held against the model after each step.

use guichet_queue::{Backoff, Change, FetchLimits, Holes, PRIORITIES, Policy, Receipt, Verdict};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::model::{Model, Proposal, Ticket};
use crate::rig::{Job, Rig, exactly, lane};

const WORKERS: [&str; 3] = ["a", "b", "c"];
/// The clock moves in these steps, and no retry's jitter reaches across one.
const TICK_MS: u64 = 1_000;

#[derive(Clone, Debug)]
enum Step {
    /// Their times are ticks from now.
    Produce(Vec<Job>),
    Fetch {
        worker: usize,
        records: u64,
        exact: bool,
        taking: Taking,
    },
    /// With one of the latest receipts, whose lock may well have ended.
    AcceptReceipt(usize),
    ChangeReceipt {
        receipt: usize,
        ticks: u64,
    },
    /// Verdicts on what the worker holds, in order. Some records get none.
    Work {
        worker: usize,
        verdicts: Vec<Option<Verdict>>,
    },
    /// A verdict on offsets that the worker may or may not hold.
    Acknowledge {
        worker: usize,
        first: usize,
        count: usize,
        verdict: Verdict,
    },
    Crash(usize),
    Close(usize),
    Tick,
    Propose,
    Apply,
    Commit,
    FailOver,
    Trim(usize),
    Skip(usize, usize),
    Reset(usize),
    Seek(usize),
    Replay(usize),
    Backfill(usize, bool),
    WriteDeadLetters,
    Redrive(usize),
    Configure(Policy),
}

#[derive(Clone, Copy, Debug)]
enum Taking {
    AsMember,
    GivenBack,
    WithReceipts { ticks: u64 },
}

fn policy() -> impl Strategy<Value = Policy> {
    let switches = (any::<bool>(), any::<bool>(), prop::bool::weighted(0.1));
    (1..4u64, (1..7u16, 0..3u8), 2..40u64, any::<bool>(), switches).prop_map(
        |(
            lock,
            (delivery_limit, free_closes),
            max_in_flight,
            waits,
            (dead_letters, key_order, paused),
        )| Policy {
            lock_ms: lock * TICK_MS,
            delivery_limit,
            free_closes,
            max_in_flight,
            renewable: true,
            backoff: Backoff {
                initial_ms: 1_050 * u64::from(waits),
                multiplier: 2.0,
                max_ms: 2_100,
            },
            dead_letters,
            key_order,
            paused,
            ..Policy::default()
        },
    )
}

fn verdict() -> impl Strategy<Value = Verdict> {
    use Verdict::*;
    prop::sample::select(&[Accept, Accept, Release, Release, Release, Reject, Reject, Renew, Gap])
}

fn job() -> impl Strategy<Value = Job> {
    let ticks = || prop_oneof![6 => Just(0), 1 => 1..4i64];
    let priority = prop_oneof![5 => Just(4), 1 => prop::sample::select(&[0, 9])];
    let fields = (
        prop::option::of(0..3u8),
        ticks(),
        ticks(),
        priority,
        prop::option::weighted(0.2, 0..3u32),
    );
    fields.prop_map(|(key, due_ms, expires_ms, priority, tenant)| Job {
        key,
        due_ms,
        expires_ms,
        lane: lane(priority, tenant),
        unreadable: false,
    })
}

/// Many batches have no header at all, and are not looked into.
fn jobs() -> impl Strategy<Value = Vec<Job>> {
    let plain = prop::option::of(0..3u8).prop_map(|key| Job { key, ..Job::default() });
    prop_oneof![2 => vec(job(), 1..7), 1 => vec(plain, 1..7)]
}

/// `receipts` is the weight of the steps that need them.
fn step(receipts: u32) -> impl Strategy<Value = Step> {
    let worker = || 0..WORKERS.len();
    let taking = prop_oneof![
        9 => Just(Taking::AsMember),
        1 => Just(Taking::GivenBack),
        receipts => (0..4u64).prop_map(|ticks| Taking::WithReceipts { ticks }),
    ];
    prop_oneof![
        6 => jobs().prop_map(Step::Produce),
        16 => (worker(), 1..9u64, any::<bool>(), taking).prop_map(
            |(worker, records, exact, taking)| Step::Fetch { worker, records, exact, taking }
        ),
        receipts / 2 => (0..12usize).prop_map(Step::AcceptReceipt),
        receipts => (0..12usize, 0..4u64)
            .prop_map(|(receipt, ticks)| Step::ChangeReceipt { receipt, ticks }),
        14 => (worker(), vec(prop::option::weighted(0.85, verdict()), 1..9))
            .prop_map(|(worker, verdicts)| Step::Work { worker, verdicts }),
        4 => (worker(), 0..100usize, 1..4usize, verdict())
            .prop_map(|(worker, first, count, verdict)| Step::Acknowledge { worker, first, count, verdict }),
        2 => worker().prop_map(Step::Crash),
        6 => worker().prop_map(Step::Close),
        6 => Just(Step::Tick),
        5 => Just(Step::Propose),
        5 => Just(Step::Apply),
        10 => Just(Step::Commit),
        2 => Just(Step::FailOver),
        1 => (0..8usize).prop_map(Step::Trim),
        1 => (0..100usize, 1..5usize).prop_map(|(first, count)| Step::Skip(first, count)),
        1 => (0..100usize).prop_map(Step::Reset),
        1 => (0..100usize).prop_map(Step::Seek),
        2 => (0..100usize).prop_map(Step::Replay),
        2 => (0..8usize, any::<bool>()).prop_map(|(start, unless)| Step::Backfill(start, unless)),
        4 => Just(Step::WriteDeadLetters),
        4 => (0..100usize).prop_map(Step::Redrive),
        1 => policy().prop_map(Step::Configure),
    ]
}

struct Pair {
    rig: Rig,
    model: Model,
    receipts: Vec<(Receipt, Ticket)>,
}

impl Pair {
    fn play(policy: Policy, passed_over: Vec<Job>, steps: Vec<Step>) {
        let rig = Rig::starting_at(passed_over.len() as i64, policy);
        let model = Model::new(policy, rig.now.unix_ms, passed_over.len());
        let mut pair = Self { rig, model, receipts: Vec::new() };
        pair.take(Step::Produce(passed_over));
        steps.into_iter().for_each(|step| pair.take(step));
    }

    fn take(&mut self, step: Step) {
        let Self { rig, model, receipts } = self;
        let end = model.records.len();
        match step {
            Step::Produce(jobs) => {
                let at = |ticks| if ticks > 0 { model.now_ms + ticks * TICK_MS as i64 } else { 0 };
                let job =
                    |it: Job| Job { due_ms: at(it.due_ms), expires_ms: at(it.expires_ms), ..it };
                let jobs: Vec<_> = jobs.into_iter().map(job).collect();
                rig.produce(&jobs);
                model.produce(&jobs);
            }
            Step::Fetch { worker, records, exact, taking } => {
                let most_records = if exact { records } else { u64::MAX };
                self.fetch(
                    WORKERS[worker],
                    FetchLimits { most_records, ..exactly(records) },
                    taking,
                );
            }
            Step::AcceptReceipt(receipt) => {
                if let Some((receipt, ticket)) = receipts.iter().nth_back(receipt) {
                    assert_eq!(rig.accept_receipt(receipt), model.accept_receipt(*ticket));
                }
            }
            Step::ChangeReceipt { receipt, ticks } => {
                if let Some((receipt, ticket)) = receipts.iter().nth_back(receipt) {
                    let ms = ticks * TICK_MS;
                    assert_eq!(rig.change_receipt(receipt, ms), model.change_receipt(*ticket, ms));
                }
            }
            Step::Work { worker, verdicts } => {
                let held = model.offsets(|record| record.is_held_by(WORKERS[worker]));
                let verdicts = held.into_iter().zip(verdicts).filter_map(|(o, v)| Some((o, v?)));
                assert!(self.acknowledge(WORKERS[worker], verdicts.collect()));
            }
            Step::Acknowledge { worker, first, count, verdict } => {
                let offsets = (first % (end + 1)..).take(count);
                self.acknowledge(WORKERS[worker], offsets.map(|o| (o, verdict)).collect());
            }
            Step::Close(worker) => {
                rig.close(WORKERS[worker]);
                let held = model.offsets(|record| record.is_held_by(WORKERS[worker]));
                held.into_iter().for_each(|offset| model.leave_at_close(offset));
            }
            Step::Crash(worker) => {
                rig.crash(WORKERS[worker]);
                let held = model.offsets(|record| record.is_held_by(WORKERS[worker]));
                held.into_iter().for_each(|offset| model.release(offset));
            }
            Step::Tick => {
                rig.wait(TICK_MS);
                model.now_ms += TICK_MS as i64;
            }
            Step::Propose if rig.dispatcher.has_change() => {
                rig.propose_decisions();
                model.propose_decisions();
            }
            Step::Apply => {
                rig.apply_one();
                model.apply_one();
            }
            Step::Commit => {
                self.take(Step::Propose);
                while !self.model.proposed.is_empty() {
                    self.take(Step::Apply);
                }
            }
            Step::FailOver => {
                rig.fail_over();
                model.fail_over();
            }
            Step::Trim(count) => {
                model.log_start = end.min(model.log_start + count);
                rig.log.start = model.log_start as i64;
            }
            Step::Skip(first, count) => {
                let first = first % (end + 1);
                let last = end.min(first + count);
                assert_eq!(rig.skip(first as i64..last as i64), model.skip(first..last) as u64);
            }
            Step::Reset(start) => {
                let start = start % (end + 1);
                rig.propose(Change::Reset { generation: 1, start: start as i64 });
                model.proposed.push_back(Proposal::Reset { start });
            }
            Step::Seek(start) => {
                let start = start % (end + 1);
                rig.propose(Change::Seek {
                    generation: 1,
                    start: start as i64,
                    holes: Holes::NONE,
                });
                model.proposed.push_back(Proposal::Seek { start });
            }
            Step::Replay(start) => {
                let start = start % (end + 1);
                rig.propose(Change::Replay {
                    generation: 1,
                    start: start as i64,
                    holes: Holes::NONE,
                });
                model.proposed.push_back(Proposal::Replay { start });
            }
            Step::Backfill(start, unless_moved) => {
                rig.propose(Change::Backfill {
                    generation: 1,
                    start: start as i64,
                    unless_moved,
                    holes: Holes::NONE,
                });
                model.proposed.push_back(Proposal::Backfill { start, unless_moved });
            }
            Step::WriteDeadLetters => {
                rig.write_dead_letters();
                model.write_dead_letters();
            }
            Step::Redrive(position) if !model.dead_letters.is_empty() => {
                let position = position % model.dead_letters.len();
                let offset = model.dead_letters[position];
                rig.propose_redrive(position as i64, offset as i64);
                model.proposed.push_back(Proposal::Redrive { position, offset });
            }
            Step::Configure(policy) => {
                rig.dispatcher.set_policy(policy);
                model.policy = policy;
            }
            Step::Propose | Step::Redrive(_) => {}
        }
        self.rig.advance();
        // It also reads its records again when its counts by tenant are too far off.
        if self.rig.dispatcher.take_garbage().is_some() {
            self.model.forget_due_order();
        }
        self.model.advance();
        self.compare();
    }

    fn fetch(&mut self, worker: &str, limits: FetchLimits, taking: Taking) {
        let Self { rig, model, receipts } = self;
        let delivery = rig.acquire(worker, limits);
        let got: Vec<_> = (delivery.acquired.iter())
            .flat_map(|a| a.offsets.clone().map(|offset| (offset as usize, a.deliveries)))
            .collect();
        let next_try = |o: usize| (o, model.records[o].deliveries().unwrap() + 1);
        let ready: Vec<_> = model.ready().into_iter().map(next_try).collect();
        assert!(got.is_sorted() && got.iter().all(|it| ready.contains(it)), "{got:?} of {ready:?}");
        let lane = |o: usize| model.records[o].job.lane;
        for (&(sent, _), &(left, _)) in got.iter().flat_map(|a| ready.iter().map(move |b| (a, b))) {
            let is_earlier = match [left, sent].map(|o| model.records[o].fell_due_ms) {
                [Some(left_ms), Some(sent_ms)] => (left_ms, left) < (sent_ms, sent),
                // It may be behind one that fell due before it, and has a higher offset.
                [Some(_), None] => model.first_due(lane(left), &got).is_some_and(|it| it < sent),
                [None, _] => left < sent,
            };
            let is_ordered = lane(left).tenant.is_none()
                || [left, sent].iter().all(|&o| model.records[o].fell_due_ms.is_some());
            let is_first = lane(left).priority > lane(sent).priority
                || (lane(left) == lane(sent) && is_ordered && is_earlier);
            assert!(!is_first || got.iter().any(|it| it.0 == left), "{sent} went before {left}");
        }

        let limit = model.policy.delivery_limit;
        assert!(got.len() == 1 || limit <= 2 || got.iter().all(|&(_, count)| count < limit));
        let wanted = model.deliverable().min(limits.records as usize);
        let plain = |&(o, count): &(usize, u16)| count <= 2 && !model.records[o].redriven;
        let least = if ready.iter().all(plain) { wanted } else { wanted.min(1) };
        let most = (model.deliverable() as u64).min(limits.most_records) as usize;
        assert!((least..=most).contains(&got.len()), "{} is not in {least}..={most}", got.len());

        assert!(delivery.batches.is_sorted_by(|a, b| a.offsets.end <= b.offsets.start));
        for &(offset, _) in &got {
            let batch = delivery.batches.iter().find(|b| b.offsets.contains(&(offset as i64)));
            assert_eq!(batch.unwrap().bytes == "again", model.records[offset].redriven);
        }
        match taking {
            Taking::AsMember => got.iter().for_each(|&(offset, _)| model.lock(offset, worker)),
            Taking::GivenBack => {
                rig.give_back(worker, rig.fetches, &delivery.acquired);
                got.iter().for_each(|&(offset, _)| model.records[offset].fell_due_ms = None);
            }
            Taking::WithReceipts { ticks } => {
                let given = rig.lock_durably(worker, &delivery.acquired, ticks * TICK_MS);
                assert!(given.iter().map(|it| (it.offset as usize, it.deliveries)).eq(got));
                let ticket = |it: Receipt| (it, model.receive(it.offset as usize, ticks * TICK_MS));
                receipts.extend(given.into_iter().map(ticket));
            }
        }
    }

    fn acknowledge(&mut self, worker: &str, verdicts: Vec<(usize, Verdict)>) -> bool {
        let ranges: Vec<_> = (verdicts.chunk_by(|a, b| a.0 + 1 == b.0 && a.1 == b.1))
            .map(|run| (run[0].0 as i64..(run[0].0 + run.len()) as i64, run[0].1))
            .collect();
        let taken = self.rig.acknowledge(worker, &ranges).is_ok();
        assert_eq!(taken, self.model.acknowledge(worker, &verdicts), "{ranges:?}");
        taken
    }

    fn compare(&self) {
        let Self { rig, model, .. } = self;
        assert_eq!(rig.ledgers, rig.follower);
        let open: Vec<_> = (rig.ledger().open_within(0..rig.log.end))
            .flat_map(|(offsets, count)| offsets.map(move |offset| (offset as usize, count)))
            .collect();
        let records = model.records.iter().enumerate();
        let expected: Vec<_> = records.filter_map(|(o, r)| Some((o, r.deliveries()?))).collect();
        assert_eq!(open, expected);
        assert_eq!(rig.ledger().start(), model.start as i64);
        assert_eq!(rig.ledger().first_offset(), model.first_offset() as i64);
        assert_eq!(rig.ledger().totals(), model.totals);
        let mut by_priority = [0; PRIORITIES];
        model
            .ready()
            .iter()
            .for_each(|&o| by_priority[usize::from(model.records[o].job.lane.priority)] += 1);
        assert_eq!(rig.snapshot().ready_by_priority(), by_priority);
        assert_eq!(rig.state_counts(), model.state_counts());
        assert_eq!(rig.dispatcher.deliverable(), model.deliverable() as u64);
        assert_eq!(rig.dispatcher.is_idle(), model.is_idle());
        for (offset, record) in (0..).zip(&model.records) {
            assert_eq!(rig.ledger().first_locked_ms(offset), record.first_held_ms, "at {offset}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(932),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_queue_agrees_with_one_state_for_each_record(
        policy in policy(),
        passed_over in vec(job(), 1..12),
        steps in vec(step(2), 1..250),
    ) {
        Pair::play(policy, passed_over, steps);
    }

    #[test]
    fn so_it_does_when_most_workers_have_receipts(
        policy in policy(),
        passed_over in vec(job(), 1..12),
        steps in vec(step(20), 1..250),
    ) {
        Pair::play(policy, passed_over, steps);
    }
}
