//! Priorities and tenants.

use guichet_model::{FeatureLevel, Offset};
use guichet_queue::Verdict::{Accept, Reject, Release};
use guichet_queue::*;

use crate::rig::{Job, Rig, exactly, lane};

pub fn job(priority: u8, tenant: Option<u32>) -> Job {
    Job { lane: lane(priority, tenant), ..Job::default() }
}

fn of_tenant(tenant: u32, count: usize) -> Vec<Job> {
    vec![job(4, Some(tenant)); count]
}

/// Fetches and accepts so many records, one at a time.
fn work(rig: &mut Rig, count: usize) -> Vec<Offset> {
    let one = |_| {
        let offsets = rig.fetch("w", 1).remove(0).0;
        rig.settle("w", offsets.clone(), Accept);
        offsets.start
    };
    (0..count).map(one).collect()
}

#[test]
fn an_urgent_record_passes_a_plain_backlog_that_is_never_read() {
    let mut rig = Rig::new(Policy::default());
    rig.produce(&[job(0, None)]);
    rig.produce_plain(10_000_000);
    rig.produce(&[job(9, None)]);
    rig.fail_over();
    rig.finish();
    assert_eq!((work(&mut rig, 2), rig.surveyed_records), (vec![10_000_001, 1], 4));
}

#[test]
fn a_new_leader_hands_out_nothing_until_it_has_seen_all_or_a_second_has_passed() {
    let mut rig = Rig::new(Policy::default());
    rig.produce_plain(1);
    rig.produce(&[job(9, None)]);
    let mut dispatcher = Dispatcher::new(rig.ledger(), Policy::default(), rig.now);
    for (ms, deliverable) in [(0, 0), (999, 0), (1_000, 1)] {
        dispatcher.advance(rig.ledger(), rig.log, rig.now.plus_ms(ms));
        assert_eq!(dispatcher.deliverable(), deliverable);
    }
}

#[test]
fn an_urgent_record_passes_no_earlier_one_of_its_key() {
    let mut rig = Rig::new(Policy { key_order: true, ..Policy::default() });
    let keyed = |key, priority| Job { key: Some(key), ..job(priority, None) };
    rig.produce(&[keyed(0, 4), keyed(1, 0), keyed(1, 9), keyed(2, 9), keyed(3, 0)]);
    assert_eq!(work(&mut rig, 5), [3, 0, 1, 2, 4]);
}

#[test]
fn a_retry_and_a_redrive_keep_their_lane() {
    let mut rig = Rig::new(Policy { dead_letters: true, ..Policy::default() });
    rig.produce(&[job(4, None), job(9, Some(1))]);
    for verdict in [Release, Reject] {
        assert_eq!(rig.fetch("w", 1)[0].0, 1..2);
        rig.settle("w", 1..2, verdict);
    }
    rig.write_dead_letters();
    rig.commit();
    rig.propose_redrive(0, 1);
    rig.commit();
    rig.fail_over();
    assert_eq!(rig.snapshot().ready_by_tenant()[0].tenant, lane(9, Some(1)).tenant.unwrap());
    assert_eq!(work(&mut rig, 2), [1, 0]);
}

#[test]
fn urgencies_share_a_response_only_as_far_as_the_worker_is_fast() {
    for (mixed_records, expected) in [(0, 2), (2, 2), (5, 5)] {
        let mut rig = Rig::new(Policy::default());
        rig.produce_plain(100);
        rig.produce(&[job(9, None); 2]);
        let delivery = rig.acquire("w", FetchLimits { mixed_records, ..exactly(50) });
        assert_eq!(delivery.records, expected);
        assert_eq!(delivery.acquired.last().unwrap().offsets, 100..102);
        let later = FetchLimits { mixed_records: 0, urgency: delivery.urgency, ..exactly(50) };
        assert!(rig.acquire("w", later).is_kept_apart);
    }
}

#[test]
fn tenants_take_turns_and_records_without_one_count_as_one() {
    let mut rig = Rig::new(Policy::default());
    rig.produce(&of_tenant(1, 100));
    rig.produce_plain(100);
    rig.produce(&of_tenant(2, 100));
    assert_eq!(work(&mut rig, 6), [100, 0, 200, 101, 1, 201]);
    assert_eq!(rig.dispatcher.upcoming(30), [102..112, 2..12, 202..212]);
    assert_eq!(rig.fetch("w", 30), [(2..12, 1), (102..112, 1), (202..212, 1)]);
}

#[test]
fn a_retry_does_not_wait_behind_its_tenants_backlog() {
    let mut rig = Rig::new(Policy::default());
    rig.produce(&Vec::from_iter((0..100).map(|n| job(4, Some(n % 2)))));
    rig.produce(&[Job { due_ms: rig.now.unix_ms + 1, ..job(4, Some(0)) }]);
    rig.wait(1);
    rig.fetch("w", 2);
    rig.settle("w", 0..2, Release);
    assert_eq!(rig.fetch("w", 2), [(0..2, 2)]);
}

#[test]
fn a_quiet_tenant_goes_before_thousands_that_have_more() {
    for each in [2, 10] {
        let mut rig = Rig::new(Policy::default());
        rig.produce(&Vec::from_iter((0..2_000 * each).map(|n| job(4, Some(n % 2_000)))));
        work(&mut rig, 5);
        rig.produce(&of_tenant(u32::MAX, 1));
        assert_eq!(rig.dispatcher.upcoming(1)[0], rig.log.end - 1..rig.log.end);
        assert_eq!(work(&mut rig, 1), [rig.log.end - 1]);
    }
}

#[test]
fn a_stream_of_quiet_tenants_leaves_the_others_their_turns() {
    let mut rig = Rig::new(Policy::default());
    rig.produce(&of_tenant(0, 100));
    let mut of_the_busy = 0;
    for tenant in 1..=100 {
        rig.produce(&of_tenant(tenant, 1));
        of_the_busy += usize::from(work(&mut rig, 1)[0] < 100);
    }
    assert!(of_the_busy >= 10, "{of_the_busy}");
}

#[test]
fn a_tenant_whose_every_job_sends_the_next_does_not_starve_the_records_without_one() {
    let mut rig = Rig::new(Policy::default());
    rig.produce_plain(100);
    rig.produce(&of_tenant(1, 1));
    let mut plain = 0;
    for _ in 0..50 {
        match work(&mut rig, 1)[0] {
            ..100 => plain += 1,
            _ => rig.produce(&of_tenant(1, 1)),
        }
    }
    assert_eq!(plain, 10);
}

#[test]
fn the_figures_by_tenant_follow_a_skip() {
    let mut rig = Rig::new(Policy::default());
    rig.produce(&[of_tenant(1, 10), of_tenant(2, 6), vec![job(9, Some(2)); 2]].concat());
    let counts = |rig: &Rig| {
        Vec::from_iter(rig.snapshot().ready_by_tenant().iter().map(|it| (it.records, it.sample)))
    };
    assert_eq!(counts(&rig), [(10, 9), (8, 17)]);
    rig.skip(0..5);
    rig.finish();
    assert_eq!(counts(&rig), [(8, 17), (5, 9)]);
}

#[test]
fn tenants_past_the_limit_share_a_turn_and_lose_nothing() {
    let mut rig = Rig::new(Policy::default());
    let count = MAX_TENANT_LANES as u32 + 3;
    rig.produce(&Vec::from_iter((0..count).map(|n| job(4, Some(n)))));
    let snapshot = rig.snapshot();
    assert_eq!(snapshot.hold_ups(), [HoldUp::Tenants]);
    assert_eq!(snapshot.ready_by_priority()[4], u64::from(count));
    assert_eq!(rig.fetch("w", 3), [(rig.log.end - 3..rig.log.end, 1)]);
}

#[test]
fn a_small_skip_does_not_make_a_deep_queue_be_read_again() {
    let mut rig = Rig::new(Policy::default());
    rig.produce(&[Job { due_ms: i64::MAX / 2, ..Job::default() }; 100]);
    rig.produce(&of_tenant(1, 3));
    rig.skip(100..101);
    rig.finish();
    assert_eq!((work(&mut rig, 2), rig.surveyed_records), (vec![101, 102], 103));
}

#[test]
fn a_record_that_is_held_while_the_level_rises_goes_back_to_its_new_lane() {
    let mut rig = Rig::new(Policy { level: FeatureLevel::V1, ..Policy::default() });
    rig.produce(&[Job { expires_ms: rig.now.unix_ms + 10, ..job(9, None) }, Job::default()]);
    rig.fetch("w", 1);
    rig.dispatcher.set_policy(Policy::default());
    rig.advance();
    rig.settle("w", 0..1, Release);
    assert_eq!(rig.snapshot().ready_by_priority()[9], 1);
    rig.wait(10);
    assert_eq!(rig.fetch("w", 9), [(1..2, 1)]);
}
