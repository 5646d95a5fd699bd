//! Records that transactions have written.

use std::collections::{BTreeMap, BTreeSet};
use std::slice::from_ref;

use guichet_model::Offset;
use guichet_queue::Verdict::{Accept, Release};
use guichet_queue::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::rig::{Job, Rig, lane};

fn committed_only() -> Policy {
    Policy { read_committed: true, dead_letters: true, ..Policy::default() }
}

#[test]
fn an_open_transaction_holds_back_only_its_own_records_and_markers_are_no_backlog() {
    let mut rig = Rig::new(committed_only());
    let [first, second] = [2, 1].map(|count| rig.produce_uncommitted(&vec![Job::default(); count]));
    rig.produce_plain(1);
    assert_eq!((rig.state_counts().blocked, rig.fetch("w", 9)), (3, vec![(3..4, 1)]));
    rig.end_transaction(&[second], true);
    rig.end_transaction(&[first], false);
    assert_eq!(rig.fetch("w", 9), [(2..3, 1)]);
    rig.settle("w", 2..4, Accept);
    let ledger = rig.ledger();
    assert_eq!((ledger.start(), ledger.totals().aborted, ledger.totals().lost()), (6, 2, 0));
    assert_eq!(ledger.first_offset(), 0);
}

#[test]
fn a_group_that_goes_back_passes_over_markers_and_aborted_records_again() {
    let mut rig = Rig::new(committed_only());
    for commits in [false, true] {
        let offsets = rig.produce_uncommitted(&[Job::default()]);
        rig.end_transaction(&[offsets], commits);
    }
    rig.propose(Change::Replay { generation: 1, start: 0, holes: Holes::NONE });
    rig.commit();
    assert_eq!(rig.fetch("w", 9), [(2..3, 1)]);
    rig.settle("w", 2..3, Accept);
    assert_eq!((rig.ledger().backlog(rig.log.end), rig.ledger().totals().lost()), (0, 0));
}

#[test]
fn a_group_that_reads_uncommitted_records_gets_all_until_it_is_told_otherwise() {
    let mut rig = Rig::new(Policy::default());
    let offsets = rig.produce_uncommitted(&[Job::default(); 2]);
    rig.end_transaction(&[offsets], false);
    assert_eq!(rig.fetch("w", 1), [(0..1, 1)]);
    rig.dispatcher.set_policy(committed_only());
    rig.settle("w", 0..1, Release);
    rig.finish();
    assert_eq!((rig.fetch("w", 9), rig.ledger().totals().aborted), (vec![], 2));
}

#[test]
fn a_record_that_expires_before_its_transaction_ends_is_a_letter_only_if_that_commits() {
    let mut rig = Rig::new(committed_only());
    let job = Job { expires_ms: rig.now.unix_ms + 10, ..Job::default() };
    let [aborted, committed] = [(); 2].map(|()| rig.produce_uncommitted(&[job]));
    rig.wait(20);
    rig.finish();
    assert_eq!(rig.ledger().archiving().count(), 0);
    rig.end_transaction(&[aborted], false);
    rig.end_transaction(from_ref(&committed), true);
    rig.finish();
    assert_eq!(Vec::from_iter(rig.ledger().archiving().map(|it| it.0)), [committed]);
    assert_eq!((rig.fetch("w", 9), rig.state_counts().blocked), (vec![], 0));
}

#[test]
fn a_transaction_with_more_lanes_than_are_kept_is_read_again_and_keeps_its_priorities() {
    let mut rig = Rig::new(committed_only());
    let job = |n: u32| Job { lane: lane(1 + (n % 2) as u8, None), ..Job::default() };
    let mut jobs = Vec::from_iter((0..60_000).map(job));
    jobs.push(Job { lane: lane(9, None), ..Job::default() });
    let offsets = rig.produce_uncommitted(&jobs);
    rig.end_transaction(&[offsets], true);
    rig.finish();
    assert_eq!(
        (rig.state_counts().available, rig.fetch("w", 1)),
        (60_001, vec![(60_000..60_001, 1)])
    );
}

#[test]
fn the_pages_of_a_large_open_transaction_are_not_taken_for_dead_ones() {
    let mut rig = Rig::new(committed_only());
    let far_ms = rig.now.unix_ms + (1 << 40);
    for _ in 0..12 {
        let job = |n: u32| Job {
            expires_ms: far_ms + i64::from(n.wrapping_mul(0x9E37_79B9)),
            lane: lane(4, Some(n)),
            ..Job::default()
        };
        rig.produce_uncommitted(&Vec::from_iter((0..100_000).map(job)));
    }
    assert!(rig.page_file.len() * PAGE_BYTES > 17 << 20, "{} pages", rig.page_file.len());
    rig.produce_plain(1);
    assert_eq!(
        (rig.fetch("w", 9), rig.surveyed_records),
        (vec![(1_200_000..1_200_001, 1)], 1_200_000)
    );
}

#[derive(Clone, Debug)]
enum Step {
    Produce { producer: usize, key: u8, delay_ms: i64, priority: u8 },
    End { producer: usize, commits: bool },
    Work { accepts: bool },
    Wait,
    Commit,
    FailOver,
}

/// Producer 0 has no transactions.
fn step() -> impl Strategy<Value = Step> {
    let produce = (0..4_usize, 0..3_u8, -100..50_i64, 3..6_u8).prop_map(
        |(producer, key, delay_ms, priority)| Step::Produce { producer, key, delay_ms, priority },
    );
    prop_oneof![
        6 => produce,
        3 => (1..4_usize, any::<bool>()).prop_map(|(producer, commits)| Step::End { producer, commits }),
        4 => any::<bool>().prop_map(|accepts| Step::Work { accepts }),
        1 => Just(Step::Wait),
        2 => Just(Step::Commit),
        1 => Just(Step::FailOver),
    ]
}

/// What has been produced, and what a worker has done.
#[derive(Default)]
struct History {
    open: [Vec<Offsets>; 4],
    /// Those that are not aborted or accepted.
    left: BTreeMap<Offset, Job>,
    committed: BTreeSet<Offset>,
}

impl History {
    fn take(&mut self, rig: &mut Rig, step: &Step) {
        match *step {
            Step::Produce { producer, key, delay_ms, priority } => {
                let due_ms = if delay_ms > 0 { rig.now.unix_ms + delay_ms } else { 0 };
                let job =
                    Job { key: Some(key), due_ms, lane: lane(priority, None), ..Job::default() };
                self.left.insert(rig.log.end, job);
                if producer == 0 {
                    self.committed.insert(rig.log.end);
                    rig.produce(&[job]);
                } else {
                    self.open[producer].push(rig.produce_uncommitted(&[job]));
                }
            }
            Step::End { producer, commits } => {
                let batches = std::mem::take(&mut self.open[producer]);
                for offset in batches.iter().map(|it| it.start) {
                    _ = if commits {
                        self.committed.insert(offset)
                    } else {
                        self.left.remove(&offset).is_some()
                    };
                }
                rig.end_transaction(&batches, commits);
            }
            Step::Work { accepts } => self.work(rig, accepts),
            Step::Wait => rig.wait(30),
            Step::Commit => rig.commit(),
            Step::FailOver => rig.fail_over(),
        }
    }

    fn work(&mut self, rig: &mut Rig, accepts: bool) {
        let is_ordered = rig.dispatcher.policy().key_order;
        for offset in rig.fetch("w", 2).into_iter().flat_map(|(offsets, _)| offsets) {
            assert!(self.committed.contains(&offset), "{offset} is not committed");
            let job = self.left[&offset];
            assert!(job.due_ms <= rig.now.unix_ms, "{offset} is early");
            let is_first = self.left.range(..offset).all(|(_, earlier)| earlier.key != job.key);
            assert!(is_first || !is_ordered, "{offset} passed an earlier record of its key");
            rig.settle("w", offset..offset + 1, if accepts { Accept } else { Release });
            self.left.retain(|it, _| !accepts || *it != offset);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(16),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_committed_record_is_done_once_and_in_its_turn_and_no_other(
        steps in proptest::collection::vec(step(), 1..80),
        key_order: bool,
    ) {
        let mut rig = Rig::new(Policy { key_order, delivery_limit: 1_000, ..committed_only() });
        let mut history = History::default();
        steps.iter().for_each(|step| history.take(&mut rig, step));
        (1..4).for_each(|producer| history.take(&mut rig, &Step::End { producer, commits: producer > 1 }));
        rig.wait(100);
        for _ in 0..steps.len() {
            rig.finish();
            history.work(&mut rig, true);
        }
        rig.finish();
        prop_assert_eq!(Vec::from_iter(history.left.keys().copied()), Vec::<Offset>::new());
        prop_assert_eq!(rig.ledger().backlog(rig.log.end), 0);
        prop_assert_eq!(rig.ledger().totals().accepted, history.committed.len() as u64);
    }
}
