//! A lender and its borrowers, millisecond by millisecond, with workers and a network that fails.

use std::ops::Range;

use guichet_groups::Coordinator;
use guichet_groups::lending::{
    AGE_EVERY_MS, Borrower, Cause, Lease, Lender, Limits, Loans, Permit, Report, Window,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LOCK_MS: u64 = 4_000;
const CALL_TIMEOUT_MS: u64 = 1_500;

fn limits(rate: Option<(u64, u64)>, max_in_flight: Option<u64>) -> Limits {
    let rate = rate.map(|(records, per_ms)| Window::of(records, per_ms));
    Limits { rate, max_in_flight, lock_ms: LOCK_MS }
}

#[derive(Default)]
struct Broker {
    borrower: Borrower,
    workers: usize,
    /// The report that awaits its answer, and since when.
    call: Option<(Report, u64)>,
    /// Fetches whose replies are not sent yet: when they will be, and when their locks end.
    unsent: Vec<(u64, u64, Permit)>,
    /// When each busy worker is done, how many records it has, and when their locks end.
    jobs: Vec<(u64, u64, u64)>,
    frozen_until: u64,
}

enum Message {
    Report { term: u64 },
    Lease(Option<Lease>),
}

struct World {
    now: u64,
    random: u64,
    limits: Limits,
    lender: Lender,
    term: u64,
    stored: Option<Loans>,
    brokers: Vec<Broker>,
    /// When it arrives, and the call that it is part of.
    network: Vec<(u64, usize, Report, Message)>,
    delay_ms: Range<u64>,
    job_ms: Range<u64>,
    /// Of 100 messages and replies to workers.
    lost: u64,
    /// When, by which broker, how many, and until when the worker has them.
    deliveries: Vec<(u64, usize, u64, u64)>,
}

impl World {
    fn new(seed: u64, limits: Limits, workers: &[usize]) -> Self {
        let broker =
            |(id, &workers)| Broker { borrower: Borrower::new(id), workers, ..Broker::default() };
        Self {
            now: 1,
            random: seed | 1,
            limits,
            lender: Lender::new(None, 0),
            term: 0,
            stored: None,
            brokers: (0..).zip(workers).map(broker).collect(),
            network: Vec::new(),
            delay_ms: 1..4,
            job_ms: 5..20,
            lost: 0,
            deliveries: Vec::new(),
        }
    }

    fn draw(&mut self, range: Range<u64>) -> u64 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        range.start + (self.random >> 24) % (range.end - range.start)
    }

    /// Returns the time that has passed.
    fn run(&mut self, ms: u64) -> Range<u64> {
        for _ in 0..ms {
            self.carry_messages();
            if self.now.is_multiple_of(AGE_EVERY_MS) && self.lender.has_places_out() {
                self.lender.age(self.limits, self.now);
                self.stored = self.lender.take_loans(self.now).or(self.stored.take());
            }
            for at in 0..self.brokers.len() {
                if self.brokers[at].frozen_until <= self.now {
                    self.work(at);
                    self.report(at);
                }
            }
            self.now += 1;
        }
        self.now - ms..self.now
    }

    fn send(&mut self, at: usize, report: Report, message: Message) {
        let arrives = self.now + self.draw(self.delay_ms.clone());
        if self.draw(0..100) >= self.lost {
            self.network.push((arrives, at, report, message));
        }
    }

    fn carry_messages(&mut self) {
        let now = self.now;
        let arrived: Vec<_> = self.network.extract_if(.., |it| it.0 <= now).collect();
        for (_, at, report, message) in arrived {
            match message {
                Message::Report { term } => {
                    let lend = || self.lender.lend(self.limits, report, now);
                    let lease = (term == self.term).then(lend).flatten();
                    if lease.is_some() {
                        self.stored = self.lender.take_loans(now).or(self.stored.take());
                    }
                    self.send(at, report, Message::Lease(lease));
                }
                Message::Lease(lease) => {
                    let broker = &mut self.brokers[at];
                    if broker.call.take_if(|(sent, _)| *sent == report).is_some() {
                        broker.borrower.answered(lease, now);
                    }
                }
            }
        }
    }

    fn work(&mut self, at: usize) {
        let (now, mut broker) = (self.now, std::mem::take(&mut self.brokers[at]));
        for (_, records, _) in broker.jobs.extract_if(.., |job| job.0 <= now) {
            broker.borrower.add_held(-(records as i64), now);
        }
        for (_, lock_ends, permit) in broker.unsent.extract_if(.., |it| it.0 <= now) {
            let records = permit.records();
            let sent = if self.draw(0..100) < self.lost { 0 } else { records };
            if broker.borrower.spend(permit, sent, now) && sent > 0 {
                let done = lock_ends.min(now + self.draw(self.job_ms.clone()));
                broker.jobs.push((done, records, lock_ends));
                self.deliveries.push((now, at, records, done));
            } else {
                broker.borrower.add_held(-(records as i64), now);
            }
        }
        let idle = broker.workers.saturating_sub(broker.jobs.len() + broker.unsent.len());
        if idle > 0 {
            let mut permit = broker.borrower.permit(broker.workers as u64, now);
            let records = permit.records();
            broker.borrower.fill(&mut permit, records, now);
            if records > 0 {
                broker.unsent.push((now + self.draw(self.delay_ms.clone()), now + LOCK_MS, permit));
            } else {
                broker.borrower.note_waiting(idle as u64);
            }
        }
        self.brokers[at] = broker;
    }

    fn report(&mut self, at: usize) {
        let (now, broker) = (self.now, &mut self.brokers[at]);
        if broker.call.take_if(|(_, since)| *since + CALL_TIMEOUT_MS <= now).is_some() {
            broker.borrower.answered(None, now);
        }
        if broker.call.is_none() && broker.borrower.report_at().is_some_and(|due| due <= now) {
            let report = broker.borrower.report(LOCK_MS, broker.workers > 0, false, now);
            broker.call = Some((report, now));
            self.send(at, report, Message::Report { term: self.term });
        }
    }

    fn replace_lender(&mut self) {
        (self.lender, self.term) = (Lender::new(self.stored.as_ref(), self.now), self.term + 1);
    }

    /// Its workers go on with what they have.
    fn restart(&mut self, at: usize) {
        let (borrower, workers) = (Borrower::new(self.draw(9..1 << 39)), self.brokers[at].workers);
        self.brokers[at] = Broker { borrower, workers, ..Broker::default() };
    }

    fn lose_locks(&mut self, at: usize) {
        let Broker { borrower, jobs, .. } = &mut self.brokers[at];
        for (_, records, lock_ends) in jobs.drain(..) {
            borrower.add_lost(records, lock_ends, self.now);
            borrower.add_held(-(records as i64), self.now);
        }
    }

    fn inject_fault(&mut self) {
        let at = self.draw(0..self.brokers.len() as u64) as usize;
        match self.draw(0..8) {
            0 => self.replace_lender(),
            1 => self.restart(at),
            2 => _ = (self.replace_lender(), self.restart(at)),
            3 => self.lose_locks(at),
            4 => self.brokers[at].frozen_until = self.now + self.draw(0..7_000),
            5 => (self.lost, self.delay_ms) = (self.draw(0..30), 1..self.draw(2..2_500)),
            6 => (self.lost, self.delay_ms) = (0, 1..4),
            _ => self.brokers[at].workers = self.draw(0..8) as usize,
        }
    }

    fn delivered(&self, during: &Range<u64>, by: impl Fn(usize) -> bool) -> u64 {
        let counted = self.deliveries.iter().filter(|it| during.contains(&it.0) && by(it.1));
        counted.map(|it| it.2).sum()
    }

    fn most_in_any(&self, per_ms: u64) -> u64 {
        most_at_once(self.deliveries.iter().map(|it| (it.0..it.0 + per_ms, it.2)))
    }

    fn most_held(&self, from: u64) -> u64 {
        most_at_once(self.deliveries.iter().map(|it| (it.0.max(from)..it.3, it.2)))
    }

    fn causes(&self) -> Vec<Option<Cause>> {
        self.brokers.iter().map(|it| it.borrower.held_up_by(self.now)).collect()
    }
}

fn most_at_once(spans: impl Iterator<Item = (Range<u64>, u64)>) -> u64 {
    let mut changes: Vec<_> = (spans.filter(|(span, _)| !span.is_empty()))
        .flat_map(|(span, count)| [(span.start, count as i64), (span.end, -(count as i64))])
        .collect();
    changes.sort();
    let running = changes.into_iter().scan(0, |sum, (_, change)| {
        *sum += change;
        Some(*sum as u64)
    });
    running.max().unwrap_or(0)
}

/// How many workers each broker has records for: some broker has.
fn backlogs() -> impl Strategy<Value = Vec<usize>> {
    let workers = prop_oneof![Just(0), 1..4_usize, Just(40)];
    prop::collection::vec(workers, 0..4).prop_map(|others| [others, vec![40]].concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(50),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_fault_lets_a_group_run_over_or_stops_it_for_good(
        seed: u64,
        rate in prop::option::of((1..60_u64, 1_000..4_000_u64)),
        max_in_flight in prop::option::of(1..12_u64),
        workers in backlogs(),
        longest_job_ms in prop_oneof![Just(100), Just(LOCK_MS)],
    ) {
        let mut world = World::new(seed, limits(rate, max_in_flight), &workers);
        world.job_ms = 5..longest_job_ms;
        for _ in 0..30 {
            let ms = world.draw(0..2_000);
            world.run(ms);
            world.inject_fault();
        }
        (world.lost, world.delay_ms, world.brokers[0].workers) = (0, 1..4, 1);
        world.run(13_000);
        let healed = world.run(5_000);
        prop_assert!(world.delivered(&healed, |_| true) > 0);
        if let Some((records, per_ms)) = rate {
            prop_assert!(world.most_in_any(per_ms) <= records, "{}", world.most_in_any(per_ms));
        }
        prop_assert!(world.most_held(0) <= max_in_flight.unwrap_or(u64::MAX));
    }

    #[test]
    fn a_steady_load_gets_nine_tenths_of_the_rate_wherever_it_moves(
        seed: u64,
        records in prop_oneof![1..5_u64, 5..200_u64, Just(100_000)],
        mut workers in backlogs(),
    ) {
        let mut world = World::new(seed, limits(Some((records, 1_000)), None), &workers);
        for _ in 0..2 {
            world.run(1_000);
            let steady = world.run(20_000);
            let delivered = world.delivered(&steady, |_| true);
            prop_assert!(delivered >= 18 * records, "{delivered}");
            for (at, _) in workers.iter().enumerate().filter(|(_, count)| **count > 0) {
                prop_assert!(world.delivered(&steady, |it| it == at) > 0, "{at} starves");
            }
            workers.rotate_right(1);
            world.brokers.iter_mut().zip(&workers).for_each(|(it, count)| it.workers = *count);
        }
        prop_assert!(world.most_in_any(1_000) <= records);
    }

    #[test]
    fn a_steady_load_keeps_nine_tenths_of_the_places_taken(
        seed: u64,
        limit in prop_oneof![1..4_u64, 4..40_u64],
        workers in backlogs(),
    ) {
        let mut world = World::new(seed, limits(None, Some(limit)), &workers);
        world.job_ms = 100..300;
        world.run(1_000);
        let steady = world.run(20_000);
        let within = |at: u64| at.clamp(steady.start, steady.end);
        let busy_ms: u64 = world.deliveries.iter().map(|it| (within(it.3) - within(it.0)) * it.2).sum();
        prop_assert!(busy_ms >= 18_000 * limit, "{}", busy_ms / limit);
        for (at, _) in workers.iter().enumerate().filter(|(_, count)| **count > 0) {
            prop_assert!(world.delivered(&steady, |it| it == at) > 0, "{at} starves");
        }
    }

    #[test]
    fn windows_keep_to_their_rate_and_lose_little_of_it(
        records in prop_oneof![1..200_u64, 1..1_000_000_000_u64],
        per_ms in 1_000..=3_600_000_u64,
    ) {
        let window = Window::of(records, per_ms);
        prop_assert!(window.records * per_ms.div_ceil(window.ms) <= records);
        prop_assert!(window.records * per_ms * 100 >= records * window.ms * 97);
        prop_assert!(window.ms >= 1_000);
    }
}

#[test]
fn one_record_a_minute_and_one_at_a_time_goes_round_the_brokers() {
    let mut world = World::new(1, limits(Some((1, 60_000)), Some(1)), &[2, 2, 2]);
    let all = world.run(310_000);
    assert_eq!([0, 1, 2].map(|at| world.delivered(&all, |it| it == at)), [2, 2, 2]);
    assert_eq!((world.most_in_any(60_000), world.causes()), (1, vec![Some(Cause::Rate); 3]));
}

#[test]
fn an_idle_group_saves_nothing_up_and_asks_nothing() {
    let mut world = World::new(1, limits(Some((600, 60_000)), Some(50)), &[5, 5]);
    world.run(3_000);
    world.brokers.iter_mut().for_each(|it| it.workers = 0);
    world.run(120_000);
    assert!(world.brokers.iter().all(|it| it.borrower.report_at().is_none()));
    assert_eq!(world.causes(), [None, None]);
    world.brokers[1].workers = 50;
    let first_second = world.run(1_000);
    assert_eq!(world.delivered(&first_second, |_| true), 10);
}

#[test]
fn a_limit_that_is_lowered_or_set_counts_the_records_that_are_out() {
    for before in [Some(30), None] {
        let mut world = World::new(1, limits(Some((1_000, 1_000)), before), &[10, 10, 10]);
        world.job_ms = 3_000..3_500;
        world.run(1_500);
        assert!(world.most_held(0) >= 30);
        world.limits.max_in_flight = Some(2);
        world.run(500);
        world.brokers.iter_mut().for_each(|it| it.workers += 10);
        let draining = world.run(900);
        assert_eq!(world.delivered(&draining, |_| true), 0);
        assert_eq!(world.causes(), [Some(Cause::InFlight); 3]);
        let drained = world.run(3_000).end;
        world.run(8_000);
        assert_eq!(world.most_held(drained), 2);
    }
}

#[test]
fn a_broker_that_dies_with_its_lender_costs_only_its_own_places_for_one_lock() {
    let mut world = World::new(1, limits(None, Some(10)), &[10, 10]);
    world.job_ms = 100..200;
    world.run(2_000);
    world.brokers[0].workers = 0;
    world.restart(0);
    world.replace_lender();
    let since = world.run(500).end;
    world.run(LOCK_MS);
    assert_eq!((world.most_held(since), world.causes()[1]), (5, Some(Cause::LostLocks)));
    let since = world.run(1_500).end;
    world.run(500);
    assert_eq!(world.most_held(since), 10);
}

/// Broker 0 has taken the only place, for a job that began at the time returned and lasts a lock.
fn one_long_job() -> (World, u64) {
    let mut world = World::new(1, limits(None, Some(1)), &[1, 0]);
    world.job_ms = LOCK_MS..LOCK_MS + 1;
    while world.deliveries.is_empty() {
        world.run(1);
    }
    (world.brokers[0].workers, world.brokers[1].workers) = (0, 1);
    let began = world.deliveries[0].0;
    (world, began)
}

#[test]
fn a_lost_lock_keeps_its_place_until_it_would_have_ended_even_if_its_broker_then_stops() {
    for (stops, lender_moves, most_late_ms) in
        [(false, false, 600), (true, false, 250), (true, true, 1_250)]
    {
        let (mut world, began) = one_long_job();
        world.run(2_000);
        world.lose_locks(0);
        assert!(!world.brokers[0].borrower.has_nothing_spare());
        world.run(20);
        assert!(world.brokers[0].borrower.has_nothing_spare());
        if stops {
            world.restart(0);
        }
        if lender_moves {
            world.replace_lender();
        }
        world.run(2 * LOCK_MS);
        let late_ms = world.deliveries[1].0 - began - LOCK_MS;
        assert!(late_ms <= most_late_ms, "{stops} {lender_moves}: {late_ms}");
        assert_eq!(world.most_held(0), 1);
    }
}

#[test]
fn the_place_of_a_lost_lock_is_not_used_again_without_a_new_lease() {
    let mut borrower = Borrower::new(1);
    borrower.add_lost(1, 1, 1);
    assert!(borrower.is_unused());
    borrower.add_lost(1, 100, 1);
    assert_eq!(borrower.report(LOCK_MS, true, false, 1).lost_left_ms, 99);
    borrower.answered(Some(Lease { places: Some(1), share: 1, ..Lease::default() }), 1);
    borrower.note_waiting(1);
    assert_eq!((borrower.report(LOCK_MS, true, false, 100).lost, borrower.room()), (0, 0));
}

#[test]
fn a_lower_lock_duration_frees_lost_locks_sooner() {
    let mut borrower = Borrower::new(1);
    borrower.add_lost(1, 3_600_000, 0);
    assert_eq!([999, 1_000].map(|now| borrower.report(1_000, true, false, now).lost), [1, 0]);
}

#[test]
fn a_lender_that_keeps_moving_frees_a_dead_brokers_places() {
    let (mut world, began) = one_long_job();
    world.restart(0);
    for _ in 0..3 {
        world.run(3_100);
        world.replace_lender();
    }
    // The lease, the lock, and up to a second for each of two moves.
    let waited_ms = world.deliveries[1].0 - began;
    assert!((LOCK_MS + 1_500..LOCK_MS + 3_800).contains(&waited_ms), "{waited_ms}");
}

#[test]
fn a_dead_brokers_loan_leaves_the_log_though_nobody_asks() {
    let (mut world, _) = one_long_job();
    world.brokers.clear();
    world.network.clear();
    world.run(LOCK_MS + 1_000);
    assert!(world.stored.as_ref().unwrap().has_places());
    world.run(1_100);
    assert!(!world.stored.unwrap().has_places() && !world.lender.has_places_out());
}

#[test]
fn brokers_take_turns_with_the_place_that_long_jobs_leave() {
    let mut world = World::new(1, limits(None, Some(4)), &[0, 0, 0]);
    world.brokers[0].borrower.add_held(3, 0);
    world.brokers.iter_mut().for_each(|it| it.workers = 2);
    let all = world.run(6_000);
    assert!([1, 2].into_iter().all(|at| world.delivered(&all, |it| it == at) > 20));
    assert_eq!(world.most_held(0), 1);
}

#[test]
fn records_that_are_not_sent_cost_no_tokens() {
    let mut world = World::new(1, limits(Some((1, 60_000)), None), &[0]);
    world.brokers[0].borrower.note_waiting(1);
    let borrower = &mut world.brokers[0].borrower;
    let lease = world.lender.lend(world.limits, borrower.report(LOCK_MS, true, false, 1), 1);
    borrower.answered(lease, 1);
    for (sent, room) in [(0, 1), (1, 0)] {
        let mut permit = borrower.permit(1, 2);
        borrower.fill(&mut permit, 1, 2);
        assert_eq!(borrower.room(), 0);
        assert!(borrower.spend(permit, sent, 2));
        assert_eq!(borrower.room(), room);
    }
}

#[test]
fn loans_outlive_a_checkpoint_and_end_with_their_limit() {
    let mut world = World::new(1, limits(Some((5, 1_000)), Some(3)), &[3]);
    world.run(1_000);
    let (loans, mut coordinator) = (world.stored.unwrap(), Coordinator::default());
    coordinator.apply(&loans.clone().change("g", 7)).unwrap();
    let mut restored = Coordinator::restore(&coordinator.snapshot()()).unwrap();
    assert_eq!(restored.loans("g"), Some(&loans));
    assert!(restored.end_loans(|_| true, 8).is_empty());
    restored.end_loans(|_| false, 8).iter().for_each(|it| restored.apply(it).unwrap());
    assert_eq!(restored.loans("g"), None);
}
