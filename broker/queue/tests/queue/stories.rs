//! Short histories, each of which explains one rule.

use guichet_model::ErrorCode;
use guichet_queue::Verdict::{Accept, Reject, Release, Renew};
use guichet_queue::*;

use crate::rig::{Job, Rig, exactly};

fn rig_with(records: i64, policy: Policy) -> Rig {
    let mut rig = Rig::new(policy);
    rig.produce_plain(records);
    rig
}

pub fn keyed(keys: &[u8]) -> Vec<Job> {
    keys.iter().map(|&key| Job { key: Some(key), ..Job::default() }).collect()
}

#[test]
fn a_record_that_kills_its_worker_takes_no_other_with_it() {
    let mut rig = rig_with(100, Policy::default());
    let mut crashes = Vec::new();
    while let Some((offsets, deliveries)) = rig.fetch("a", 500).pop() {
        if offsets.contains(&40) {
            crashes.push((offsets, deliveries));
            rig.crash("a");
            rig.commit();
        } else {
            rig.settle("a", offsets, Accept);
        }
    }
    assert_eq!(crashes, [(0..100, 1), (0..100, 2), (0..100, 3), (0..50, 4), (40..41, 5)]);
    let totals = rig.ledger().totals();
    assert_eq!((totals.accepted, totals.archived, rig.ledger().start()), (99, 1, 100));
}

#[test]
fn an_ended_session_frees_nothing_that_the_next_took_in_the_same_millisecond() {
    let mut rig = rig_with(2, Policy::default());
    let (undelivered, old_fetch) = (rig.acquire("a", exactly(1)).acquired, rig.fetches);
    let departure = rig.departure("a");
    assert_eq!(rig.fetch("a", 1), [(1..2, 1)]);
    rig.release_left(&departure);
    rig.commit();
    assert_eq!(rig.fetch("a", 9), [(0..1, 2)]);
    rig.give_back("a", old_fetch, &undelivered);
    assert_eq!(rig.acknowledge("a", &[(0..2, Accept)]), Ok(()));
}

#[test]
fn only_so_many_clean_closes_are_free_whoever_leads_and_whatever_came_between() {
    let mut rig = rig_with(1, Policy { delivery_limit: 3, free_closes: 3, ..Policy::default() });
    let mut counts = Vec::new();
    while let Some((_, deliveries)) = rig.fetch("a", 1).pop() {
        counts.push(deliveries);
        if counts.len() == 2 {
            rig.crash("a")
        } else {
            rig.close("a")
        }
        rig.commit();
        rig.fail_over();
    }
    assert_eq!(counts, [1, 1, 2, 2, 2, 3]);
    assert_eq!((rig.ledger().totals().retried, rig.ledger().totals().archived), (2, 1));
}

#[test]
fn a_clean_close_spares_neither_what_was_released_nor_what_has_expired() {
    let mut rig = rig_with(3, Policy { lock_ms: 1_000, free_closes: 1, ..Policy::default() });
    rig.fetch("a", 1);
    rig.wait(999);
    rig.fetch("a", 2);
    rig.acknowledge("a", &[(1..2, Release)]).unwrap();
    rig.now = rig.now.plus_ms(1);
    rig.close("a");
    rig.commit();
    assert_eq!(rig.fetch("a", 9), [(0..2, 2), (2..3, 1)]);
}

#[test]
fn a_last_try_joins_no_response_that_has_other_records() {
    let mut rig = rig_with(1, Policy { delivery_limit: 3, ..Policy::default() });
    for _ in 0..2 {
        rig.fetch("a", 1);
        rig.settle("a", 0..1, Release);
    }
    assert_eq!(rig.acquire("a", FetchLimits { first: false, ..exactly(9) }).records, 0);
    assert!(rig.acquire("a", exactly(9)).alone);
}

#[test]
fn one_held_record_stalls_nothing_and_the_state_stays_small() {
    let mut rig = rig_with(1 << 50, Policy { max_in_flight: u64::MAX, ..Policy::default() });
    rig.fetch("stuck", 1);
    assert_eq!(rig.fetch("a", u64::MAX), [(1..1 << 50, 1)]);
    rig.settle("a", 1..1 << 50, Accept);
    assert_eq!((rig.ledger().start(), rig.ledger().backlog(rig.log.end)), (0, 1));
    assert!(rig.ledgers.encode(guichet_model::FeatureLevel::LATEST).len() < 64);
}

#[test]
fn renewals_keep_a_lock_and_a_late_accept_settles_nothing() {
    let mut rig = rig_with(1, Policy { lock_ms: 2_000, ..Policy::default() });
    rig.fetch("a", 1);
    for _ in 0..10 {
        rig.wait(1_000);
        rig.settle("a", 0..1, Renew);
        assert_eq!(rig.fetch("b", 1), []);
    }
    assert_eq!(rig.dispatcher.next_wake_ms(rig.now), Some(12_000));
    rig.wait(2_000);
    rig.commit();
    assert_eq!(rig.fetch("b", 1), [(0..1, 2)]);
    assert_eq!(rig.acknowledge("a", &[(0..1, Accept)]), Err(ErrorCode::InvalidRecordState));
    assert_eq!(rig.acknowledge("b", &[(0..i64::MAX, Accept)]), Err(ErrorCode::InvalidRequest));
}

#[test]
fn a_fetch_ends_with_a_batch_unless_its_limit_is_strict() {
    let mut rig = rig_with(10, Policy::default());
    (0..3).for_each(|_| rig.produce_plain(10));
    assert_eq!(rig.fetch("a", 3), [(0..3, 1)]);
    assert_eq!(rig.acquire("a", FetchLimits { most_records: 99, ..exactly(8) }).records, 17);
    assert_eq!(rig.acquire("a", FetchLimits { bytes: 1, first: false, ..exactly(99) }).records, 0);
    assert_eq!(rig.acquire("a", FetchLimits { bytes: 1, ..exactly(99) }).records, 10);
}

#[test]
fn duplicates_are_settled_without_a_worker_after_a_failover_and_a_rewind_too() {
    let mut rig = rig_with(8, Policy::default());
    rig.duplicates = vec![1..3, 4..5, 7..8];
    let jobs = [(0..1, 1), (3..4, 1), (5..7, 1)];
    assert_eq!(rig.fetch("a", 9), jobs);
    rig.fail_over();
    for round in 1..=2 {
        assert_eq!(rig.fetch("a", 9), jobs);
        jobs.iter().for_each(|(offsets, _)| rig.settle("a", offsets.clone(), Verdict::Accept));
        rig.fail_over();
        let (ledger, totals) = (rig.ledger(), rig.ledger().totals());
        assert_eq!((ledger.backlog(8), ledger.first_offset()), (0, 0));
        assert_eq!((totals.accepted, totals.duplicates, totals.lost()), (4 * round, 4 * round, 0));
        rig.propose(Change::Replay { generation: 1, start: 0, holes: Holes::NONE });
        rig.commit();
    }
}

#[test]
fn compacted_batches_are_settled_as_gaps_without_a_worker() {
    let mut rig = rig_with(1 << 40, Policy::default());
    rig.produce_plain(2);
    rig.compact(1 << 40);
    assert_eq!(rig.fetch("a", 9), [(1 << 40..(1 << 40) + 2, 1)]);
    rig.commit();
    assert_eq!(rig.ledger().totals().gaps, 1 << 40);
}

#[test]
fn a_key_waits_through_a_retry_and_others_do_not() {
    let mut rig = Rig::new(Policy { key_order: true, ..Policy::default() });
    rig.produce(&keyed(b"aaabb"));
    assert_eq!(rig.fetch("w", 9), [(0..1, 1), (3..4, 1)]);
    rig.settle("w", 0..1, Accept);
    assert_eq!(rig.fetch("w", 9), [(1..2, 1)]);
    rig.settle("w", 1..2, Release);
    rig.settle("w", 3..4, Accept);
    assert_eq!(rig.fetch("w", 9), [(1..2, 2), (4..5, 1)]);
    rig.settle("w", 1..2, Reject);
    assert_eq!(rig.fetch("w", 9), [(2..3, 1)]);
}

#[test]
fn an_unreadable_delay_is_delivered_at_once_and_counted_once() {
    let mut rig = Rig::new(Policy::default());
    rig.produce(&[Job { unreadable: true, ..Job::default() }]);
    rig.commit();
    rig.fail_over();
    rig.commit();
    assert_eq!(rig.fetch("a", 1), [(0..1, 1)]);
    assert_eq!(rig.ledger().totals().unreadable_headers, 1);
}

#[test]
fn a_delayed_record_is_not_late_by_a_jump_of_the_clock() {
    let mut rig = Rig::new(Policy::default());
    let due_ms = rig.now.unix_ms + 3_600_000;
    rig.produce(&[Job { due_ms, ..Job::default() }]);
    assert_eq!(rig.dispatcher.next_wake_ms(rig.now), Some(5_000));
    rig.now.unix_ms = due_ms;
    rig.wait(5_000);
    assert_eq!(rig.fetch("a", 1), [(0..1, 1)]);
}

#[test]
fn a_redriven_record_outlives_the_log_and_returns_only_once() {
    let mut rig = rig_with(1, Policy { dead_letters: true, ..Policy::default() });
    rig.fetch("a", 1);
    rig.settle("a", 0..1, Reject);
    assert_eq!(rig.ledger().start(), 0);
    rig.write_dead_letters();
    rig.log.start = 1;
    for expected in [vec![(0..1, 1)], vec![]] {
        rig.commit();
        rig.propose_redrive(7, 0);
        rig.commit();
        rig.fail_over();
        let is_held = !expected.is_empty();
        assert_eq!((rig.fetch("a", 1), rig.ledger().start()), (expected, 1));
        assert_eq!(rig.acknowledge("a", &[(0..1, Accept)]).is_ok(), is_held);
    }
}

#[test]
fn each_failure_is_redriven_once_however_many_letters_it_has() {
    let mut rig = rig_with(1, Policy { dead_letters: true, ..Policy::default() });
    rig.fetch("a", 1);
    let redrive = |rig: &mut Rig, position, redrives| {
        rig.propose_counted_redrive(position, 0, Some(redrives));
        rig.commit();
        rig.fail_over();
        rig.fetch("a", 1).len()
    };
    for failure in 0..2 {
        rig.settle("a", 0..1, Reject);
        rig.write_dead_letters();
        rig.commit();
        assert_eq!(rig.ledger().redrives(0), failure);
        if failure == 1 {
            assert_eq!(redrive(&mut rig, 1, 0), 0);
        }
        assert_eq!(redrive(&mut rig, 2 * i64::from(failure), failure), 1);
    }
    rig.propose(Change::Reset { generation: 1, start: 1 });
    rig.commit();
    assert_eq!([redrive(&mut rig, 0, 0), redrive(&mut rig, 2, 1)], [0, 1]);
    rig.settle("a", 0..1, Accept);
    assert_eq!(redrive(&mut rig, 3, 1), 0);
}

#[test]
fn a_redriven_record_that_a_rewind_gives_up_can_be_redriven_again() {
    let mut rig = rig_with(1, Policy { dead_letters: true, ..Policy::default() });
    rig.fetch("a", 1);
    rig.settle("a", 0..1, Reject);
    rig.write_dead_letters();
    rig.log.start = 1;
    rig.commit();
    rig.propose_redrive(7, 0);
    rig.propose(Change::Reset { generation: 1, start: 1 });
    rig.commit();
    assert_eq!(rig.fetch("a", 1), []);
    rig.propose_redrive(7, 0);
    rig.commit();
    assert_eq!(rig.fetch("a", 1), [(0..1, 1)]);
}

#[test]
fn exceptions_name_the_state_holder_and_tries() {
    let mut rig = Rig::new(Policy { key_order: true, dead_letters: true, ..Policy::default() });
    rig.produce(&keyed(b"abcc"));
    rig.produce(&[Job { due_ms: 2_000_000, ..Job::default() }, Job::default()]);
    rig.fetch("w", 3);
    rig.settle("w", 0..1, Reject);
    rig.settle("w", 1..2, Release);
    let list = |from, limit| -> Vec<_> {
        let (exceptions, _) = rig.dispatcher.exceptions(rig.ledger(), from, limit, rig.now);
        exceptions.into_iter().map(|e| (e.offsets.start, e.state, e.deliveries)).collect()
    };
    let held = State::Acquired { holder: "w".into(), since_ms: 1_000_000, until_ms: 1_030_000 };
    let expected = [
        (0, State::Archiving, 1),
        (1, State::Available, 1),
        (2, held, 1),
        (3, State::Blocked, 0),
        (4, State::Delayed { until_ms: None }, 0),
    ];
    assert_eq!(list(0, 9), expected);
    assert_eq!(list(1, 2), expected[1..3]);
}

#[test]
fn a_late_command_of_an_old_generation_changes_nothing() {
    let mut ledgers = Ledgers::default();
    let mut apply = |change| ledgers.apply(9, &Command { group: "g".into(), change });
    assert_eq!(
        apply(Change::Open { generation: 5, start: 3, holes: Holes::NONE }),
        Applied::Replaced
    );
    assert_eq!(
        apply(Change::Open { generation: 5, start: 0, holes: Holes::NONE }),
        Applied::Nothing
    );
    assert_eq!(apply(Change::Reset { generation: 4, start: 0 }), Applied::Nothing);
    assert_eq!(apply(Change::Close { generation: 4 }), Applied::Nothing);
    assert_eq!(apply(Change::Close { generation: 5 }), Applied::Replaced);
}

#[test]
fn a_record_that_is_being_skipped_does_not_go_out_when_its_turn_comes() {
    let mut rig = Rig::new(Policy { key_order: true, ..Policy::default() });
    rig.produce(&keyed(b"aaa"));
    rig.fetch("w", 9);
    rig.acknowledge("w", &[(0..1, Accept)]).unwrap();
    rig.propose_decisions();
    rig.skip(1..2);
    rig.apply_one();
    assert_eq!(rig.fetch("w", 9), []);
    rig.commit();
    assert_eq!(rig.fetch("w", 9), [(2..3, 1)]);
}

#[test]
fn a_new_leader_takes_in_a_ragged_ledger_in_steps() {
    let mut rig = rig_with(6_000, Policy { max_in_flight: u64::MAX, ..Policy::default() });
    rig.fetch("a", 6_000);
    let evens: Vec<_> = (0..3_000).map(|n| (2 * n..2 * n + 1, Accept)).collect();
    rig.acknowledge("a", &evens).unwrap();
    rig.commit();
    rig.fail_over();
    assert_eq!(
        (rig.dispatcher.deliverable(), rig.dispatcher.next_wake_ms(rig.now)),
        (2_000, Some(0))
    );
    rig.advance();
    assert_eq!((rig.dispatcher.deliverable(), rig.dispatcher.next_wake_ms(rig.now)), (3_000, None));
}
