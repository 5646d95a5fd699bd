//! Work on very many ranges goes in slices, and still reaches them all.

use guichet_model::{FeatureLevel, Offset};
use guichet_queue::Verdict::{Accept, Release};
use guichet_queue::*;

use crate::rig::{Job, Rig};

const RANGES: i64 = 10_000;
/// Of each of two places.
const MOST_PER_SLICE: u64 = 2 * (STEPS_PER_CALL as u64 + 2);

fn unlimited() -> Policy {
    Policy { max_in_flight: u64::MAX, ..Policy::default() }
}

/// The odd records are ready, and the even ones are accepted.
fn ragged() -> Rig {
    let mut rig = Rig::new(unlimited());
    rig.produce_plain(2 * RANGES);
    rig.fetch("a", u64::MAX);
    let evens: Vec<_> = (0..RANGES).map(|n| (2 * n..2 * n + 1, Accept)).collect();
    rig.acknowledge("a", &evens).unwrap();
    rig.commit();
    rig.fail_over();
    while rig.dispatcher.next_wake_ms(rig.now).is_some() {
        rig.advance();
    }
    rig
}

/// One range to the ledger, but every other record has a time of its own.
fn scheduled() -> Rig {
    let mut rig = Rig::new(unlimited());
    let job = |n: i64| Job { due_ms: n % 2 * (2_000_000 + n * 7_919 % RANGES), ..Job::default() };
    rig.produce(&Vec::from_iter((0..RANGES).map(job)));
    rig
}

/// Likewise one range, and every other record has the same key.
fn blocked() -> Rig {
    let mut rig = Rig::new(Policy { key_order: true, ..unlimited() });
    let job = |n: i64| Job { key: (n % 2 == 1).then_some(0), ..Job::default() };
    rig.produce(&Vec::from_iter((0..RANGES).map(job)));
    rig
}

/// Commits what is decided, and returns how many records the largest entry settled or retried.
fn largest_entry(rig: &mut Rig) -> u64 {
    let count = |rig: &Rig| {
        let Totals { skipped, trimmed, retried, .. } = rig.ledger().totals();
        skipped + trimmed + retried
    };
    let mut largest = 0;
    while rig.dispatcher.has_change() {
        let before = count(rig);
        rig.propose_decisions();
        rig.apply_one();
        largest = largest.max(count(rig) - before);
    }
    largest
}

#[test]
fn a_worker_that_leaves_is_released_in_slices() {
    let mut rig = ragged();
    assert_eq!(rig.fetch("a", u64::MAX).len(), RANGES as usize);
    let (departure, mut next, mut slices) = (rig.departure("a"), Some(0), 0);
    while let Some(from) = next {
        next = rig.dispatcher.release_left(&departure, from, rig.now);
        slices += 1;
        assert_eq!(rig.dispatcher.change_count(), slices);
    }
    assert_eq!((slices, largest_entry(&mut rig)), (5, STEPS_PER_CALL as u64));
    assert_eq!(rig.dispatcher.deliverable(), RANGES as u64);
}

#[test]
fn a_skip_goes_in_slices_wherever_the_records_wait() {
    for mut rig in [ragged(), scheduled(), blocked()] {
        let end = rig.log.end - 1;
        let (mut next, mut total) = (Some(0), 0);
        while let Some(from) = next {
            let slice = rig.skip_slice(&[5..end, 0..9], from);
            assert!(slice.records <= MOST_PER_SLICE && !slice.must_repeat);
            (total, next) = (total + slice.records, slice.next);
        }
        assert!(largest_entry(&mut rig) <= MOST_PER_SLICE);
        assert_eq!((total, rig.ledger().totals().skipped), (RANGES as u64 - 1, total));
        rig.wait(2_000_000);
        assert_eq!(rig.dispatcher.deliverable(), 1);
        assert_eq!(rig.fetch("a", 9), [(end..end + 1, 1)]);
    }
}

#[test]
fn a_trim_goes_in_slices_and_nothing_goes_out_until_it_is_done() {
    for mut rig in [ragged(), scheduled(), blocked()] {
        rig.log.start = rig.log.end - 1;
        rig.advance();
        assert!(rig.state_counts().acquired <= MOST_PER_SLICE);
        rig.propose_decisions();
        let woken_at = rig.dispatcher.next_wake_ms(rig.now);
        assert_eq!((rig.dispatcher.deliverable(), woken_at), (0, Some(rig.now.uptime_ms)));
        rig.apply_one();
        assert!(rig.ledger().totals().trimmed <= MOST_PER_SLICE);
        assert!(largest_entry(&mut rig) <= MOST_PER_SLICE);
        assert_eq!(rig.ledger().totals().trimmed, RANGES as u64 - 1);
        rig.wait(2_000_000);
        assert_eq!(rig.dispatcher.deliverable(), 1);
        assert_eq!(rig.fetch("a", 9), [(rig.log.start..rig.log.end, 1)]);
    }
}

#[test]
fn a_trim_past_the_start_of_the_log_is_finished_too() {
    for mut rig in [ragged(), scheduled(), blocked()] {
        let (ledger, end) = (rig.ledger().clone(), rig.log.end - 1);
        rig.dispatcher.trim(&ledger, end);
        assert!(largest_entry(&mut rig) <= MOST_PER_SLICE);
        assert_eq!(rig.ledger().totals().trimmed, RANGES as u64 - 1);
    }
}

#[test]
fn a_trim_decides_no_slice_while_one_waits_to_be_proposed() {
    for mut rig in [ragged(), scheduled(), blocked()] {
        rig.log.start = rig.log.end - 1;
        (0..5).for_each(|_| rig.advance());
        assert_eq!((rig.dispatcher.change_count(), rig.dispatcher.deliverable()), (1, 0));
        assert_ne!(rig.dispatcher.next_wake_ms(rig.now), Some(rig.now.uptime_ms));
        rig.commit();
        assert_eq!(rig.ledger().totals().trimmed, RANGES as u64 - 1);
    }
}

#[test]
fn the_released_slices_of_adjacent_locks_stay_apart() {
    let mut rig = Rig::new(unlimited());
    for _ in 0..RANGES {
        rig.produce_plain(1);
        rig.fetch("a", 1);
    }
    rig.crash("a");
    assert_eq!(largest_entry(&mut rig), STEPS_PER_CALL as u64);
    assert_eq!(rig.ledger().totals().retried, RANGES as u64);
}

#[test]
fn a_skip_asks_to_be_repeated_for_a_record_that_is_being_released() {
    let mut rig = Rig::new(unlimited());
    rig.produce_plain(4);
    rig.fetch("a", 4);
    rig.acknowledge("a", &[(0..1, Accept), (1..2, Release)]).unwrap();
    for (records, must_repeat) in [(2, true), (1, false)] {
        let slice = rig.skip_slice(&[0..2, 2..4], 0);
        assert_eq!(slice, SkippedSlice { records, next: None, must_repeat });
        rig.commit();
    }
    assert_eq!(rig.ledger().backlog(rig.log.end), 0);
}

#[test]
fn a_snapshot_keeps_its_figures_while_the_queue_goes_on() {
    let mut rig = ragged();
    let snapshot = rig.snapshot();
    rig.fetch("a", 1);
    rig.settle("a", 1..2, Accept);
    assert!(snapshot.is_large() && !Rig::new(unlimited()).snapshot().is_large());
    for (snapshot, available, oldest) in [(snapshot, RANGES, 1), (rig.snapshot(), RANGES - 1, 3)] {
        assert_eq!(snapshot.state_counts().available, available as u64);
        assert_eq!(snapshot.oldest_candidates()[0], oldest..oldest + 1);
    }
}

#[test]
fn the_lowest_blocked_records_that_are_due_may_be_the_oldest() {
    let mut rig = Rig::new(Policy { key_order: true, ..unlimited() });
    let job = |n: i64| Job {
        key: Some((n % 2) as u8),
        due_ms: if n < 3 { 2_000_000 } else { 0 },
        ..Job::default()
    };
    rig.produce(&Vec::from_iter((0..1_000).map(job)));
    assert_eq!(rig.snapshot().oldest_candidates().first(), Some(&(3..1_000)));
}

#[test]
fn exceptions_are_looked_for_in_slices() {
    for (rig, first) in [(ragged(), RANGES), (scheduled(), 1), (blocked(), 3)] {
        let (mut next, mut slices, mut found) = (Some(0), 0, Vec::<Offset>::new());
        while let Some(from) = next {
            let exceptions;
            (exceptions, next) = rig.dispatcher.exceptions(rig.ledger(), from, usize::MAX, rig.now);
            found.extend(exceptions.into_iter().flat_map(|it| it.offsets));
            slices += 1;
        }
        assert!(slices > 1 && found.into_iter().eq((first..RANGES).step_by(2)));
    }
}

#[test]
fn a_rewind_counts_what_it_cuts_off_and_leaves_the_freeing_to_the_caller() {
    let (generation, start, holes) = (1, RANGES, Holes::NONE);
    let half = RANGES as u64 / 2;
    for (change, kept) in [
        (Change::Replay { generation, start, holes }, half),
        (Change::Seek { generation, start, holes }, 0),
    ] {
        let mut rig = ragged();
        assert_eq!(rig.ledger().open_below(start), half);
        rig.propose(change);
        rig.commit();
        assert_eq!(rig.dispatcher.take_garbage().is_some(), kept > 0);
        assert_eq!(rig.ledger().totals().skipped, half - kept);
        assert_eq!(rig.ledger().backlog(rig.log.end), kept + RANGES as u64);
        assert_eq!(
            Ledgers::decode(&rig.follower.encode(FeatureLevel::LATEST)).as_ref(),
            Ok(&rig.ledgers)
        );
    }
}

#[test]
fn a_fetch_passes_only_a_slice_of_duplicates() {
    let mut rig = ragged();
    rig.duplicates.push(0..rig.log.end);
    let before = rig.dispatcher.deliverable();
    assert_eq!(rig.fetch("a", 9), []);
    assert!((1..before).contains(&rig.dispatcher.deliverable()));
}
