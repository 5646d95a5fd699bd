//! Queues that are too deep for memory.

use guichet_model::Offset;
use guichet_queue::Verdict::{Accept, Release};
use guichet_queue::*;

use crate::lanes::job;
use crate::rig::{Job, Rig};
use crate::stories::keyed;

const DEPTH: i64 = 40_000;

fn produce_deep(rig: &mut Rig, job: impl Fn(i64) -> Job) {
    for first in (0..DEPTH).step_by(5_000) {
        rig.produce(&Vec::from_iter((first..first + 5_000).map(&job)));
    }
}

/// Accepts all that can go out, and returns it in that order.
fn drain(rig: &mut Rig) -> Vec<Offset> {
    let mut done = Vec::new();
    loop {
        rig.finish();
        if rig.dispatcher.deliverable() == 0 {
            return done;
        }
        let verdicts = Vec::from_iter(rig.fetch("w", 1_000).into_iter().map(|it| (it.0, Accept)));
        rig.acknowledge("w", &verdicts).unwrap();
        done.extend(verdicts.into_iter().flat_map(|it| it.0));
    }
}

fn due_after_ms(offset: Offset) -> i64 {
    1 + offset * 7_919 % DEPTH
}

fn scattered(rig: &mut Rig) {
    let now_ms = rig.now.unix_ms;
    produce_deep(rig, |n| Job { due_ms: now_ms + due_after_ms(n), ..Job::default() });
}

/// Takes a tenth of the time in each step, and sees that just what is due comes.
fn check_scattered(rig: &mut Rig, mut before_step: impl FnMut(&mut Rig, i64)) {
    for step in 0..10 {
        before_step(rig, step);
        rig.wait(DEPTH as u64 / 10);
        let mut times = Vec::from_iter(drain(rig).into_iter().map(due_after_ms));
        times.sort_unstable();
        assert!(
            times.into_iter().eq(step * DEPTH / 10 + 1..=(step + 1) * DEPTH / 10),
            "step {step}"
        );
    }
}

#[test]
fn scattered_times_go_to_disk_and_come_back_on_time_through_a_failover() {
    let mut rig = Rig::new(Policy::default());
    scattered(&mut rig);
    assert!(rig.page_file.len() > 200);
    check_scattered(&mut rig, |rig, step| {
        if step == 5 {
            rig.fail_over()
        }
    });
    assert!(!rig.dispatcher.has_page_file());
}

#[test]
fn a_queue_that_is_behind_hands_out_its_jobs_in_the_order_in_which_they_fell_due() {
    for tenant in [None, Some(1)] {
        let mut rig = Rig::new(Policy::default());
        let now_ms = rig.now.unix_ms;
        produce_deep(&mut rig, |n| Job { due_ms: now_ms + due_after_ms(n), ..job(4, tenant) });
        rig.wait(DEPTH as u64);
        rig.finish();
        assert_eq!(rig.state_counts().available, DEPTH as u64);
        let times =
            |runs: Vec<Offsets>| Vec::from_iter(runs.into_iter().flatten().map(due_after_ms));
        assert!(times(rig.dispatcher.upcoming(400)).into_iter().eq(1..=400));
        let mut done = 0;
        while done < DEPTH {
            let runs = Vec::from_iter(rig.fetch("w", 500).into_iter().map(|it| it.0));
            let verdicts = Vec::from_iter(runs.iter().map(|run| (run.clone(), Accept)));
            let mut times = times(runs);
            times.sort_unstable();
            let count = times.len().max(1) as i64;
            assert!(times.into_iter().eq(done + 1..=done + count), "{tenant:?} after {done}");
            done += count;
            rig.acknowledge("w", &verdicts).unwrap();
            rig.finish();
        }
        assert!(!rig.dispatcher.has_page_file());
    }
}

#[test]
fn a_job_that_fell_due_passes_no_earlier_plain_one_and_holds_up_no_retry() {
    let backoff = Backoff { initial_ms: 2_000, multiplier: 1.0, max_ms: 2_000 };
    for tenant in [None, Some(1)] {
        let mut rig = Rig::new(Policy { backoff, ..Policy::default() });
        let plain = job(4, tenant);
        let due = |after_ms| Job { due_ms: rig.now.unix_ms + after_ms, ..plain };
        rig.produce(&[plain, plain, due(900), due(500), plain]);
        rig.fetch("w", 1);
        rig.settle("w", 0..1, Release);
        rig.wait(3_000);
        assert_eq!([(); 5].map(|()| rig.fetch("w", 1)[0].0.start), [0, 1, 3, 2, 4]);
    }
}

#[test]
fn a_stream_of_jobs_falls_due_in_rounds_and_a_lone_job_at_its_time() {
    let mut rig = Rig::new(Policy::default());
    let due = |after_ms| Job { due_ms: rig.now.unix_ms + after_ms, ..Job::default() };
    rig.produce(&[3, 4, 13, 14, 57].map(due));
    for round in [(3, 1), (13, 3), (23, 4), (57, 5)] {
        rig.wait(rig.dispatcher.next_wake_ms(rig.now).unwrap() - rig.now.uptime_ms);
        assert_eq!((rig.now.uptime_ms, rig.dispatcher.deliverable()), round);
    }
}

#[test]
fn lost_pages_are_made_again_from_the_log() {
    let mut rig = Rig::new(Policy::default());
    scattered(&mut rig);
    check_scattered(&mut rig, |rig, step| rig.page_file.retain(|_, _| step != 3));
    assert!(rig.surveyed_records > DEPTH as usize);
}

#[test]
fn a_full_disk_is_named_and_loses_nothing() {
    let mut rig = Rig::new(Policy::default());
    rig.disk_trouble = Some("no room".into());
    scattered(&mut rig);
    assert_eq!(rig.snapshot().hold_ups(), [HoldUp::Disk("no room".into())]);
    check_scattered(&mut rig, |_, _| {});
    assert_eq!(rig.snapshot().hold_ups(), []);
}

#[test]
fn other_keys_pass_a_stuck_one_at_any_depth_and_it_keeps_its_order() {
    let mut rig = Rig::new(Policy { key_order: true, ..Policy::default() });
    (0..24).for_each(|_| rig.produce(&keyed(&[0; 5_000])));
    rig.produce(&keyed(&[1, 2]));
    assert_eq!(rig.fetch("stuck", 9), [(0..1, 1), (120_000..120_002, 1)]);
    assert!(rig.page_file.len() > 300 && rig.state_counts().blocked == 119_999);
    rig.skip(1..118_000);
    rig.settle("stuck", 0..1, Accept);
    assert!(drain(&mut rig).into_iter().eq(118_000..120_000));
}

#[test]
fn deep_tenants_take_turns_from_disk() {
    let mut rig = Rig::new(Policy::default());
    produce_deep(&mut rig, |n| job(4, Some((n % 2 + 2 * (n / 20_000)) as u32)));
    assert!(rig.page_file.len() > 100);
    let mut done = drain(&mut rig);
    let of_the_later = done[..20_000].iter().filter(|&&offset| offset >= 20_000).count();
    assert!(of_the_later.abs_diff(10_000) < 1_000, "{of_the_later}");
    done.sort_unstable();
    assert!(done.into_iter().eq(0..DEPTH));
}

#[test]
fn with_too_many_retries_untried_records_wait_and_retries_still_go_out() {
    let backoff = Backoff { initial_ms: 1_000, multiplier: 1.0, max_ms: 1_000 };
    let mut rig = Rig::new(Policy { max_retry_ranges: 2, backoff, ..Policy::default() });
    rig.produce(&[job(0, None); 3]);
    rig.fetch("w", 3);
    rig.acknowledge("w", &[(0..1, Release), (1..2, Accept), (2..3, Release)]).unwrap();
    rig.commit();
    rig.produce(&[job(9, Some(1)); 5]);
    rig.wait(2_000);
    assert_eq!(rig.fetch("w", 9), [(0..1, 2), (2..3, 2)]);
    assert_eq!(rig.snapshot().hold_ups(), [HoldUp::Retries]);
    rig.settle("w", 0..1, Accept);
    assert_eq!((rig.fetch("w", 9), rig.snapshot().hold_ups()), (vec![(3..8, 1)], &[][..]));
}

#[test]
fn a_queue_with_all_the_keys_that_it_may_have_says_so_and_can_still_be_read_again() {
    let policy = Policy { key_order: true, max_keys: 2, ..Policy::default() };
    let mut rig = Rig::new(Policy { level: guichet_model::FeatureLevel::V1, ..policy });
    (0..3).for_each(|key| rig.produce(&keyed(&[key])));
    rig.dispatcher.set_policy(policy);
    rig.advance();
    assert_eq!(rig.snapshot().hold_ups(), [HoldUp::Keys]);
    assert_eq!(drain(&mut rig), [0, 1, 2]);
}
