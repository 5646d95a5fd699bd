//! Jobs that someone on call runs now, or cancels.

use guichet_queue::Verdict::{Accept, Release};
use guichet_queue::*;

use crate::rig::{Job, Rig, lane};

const HOUR_MS: i64 = 3_600_000;

fn scheduled(rig: &Rig) -> Job {
    Job { due_ms: rig.now.unix_ms + HOUR_MS, ..Job::default() }
}

#[test]
fn an_expedited_job_stays_so_through_failovers_and_a_failed_try() {
    let mut rig = Rig::new(Policy::default());
    rig.produce(&[scheduled(&rig); 3]);
    assert_eq!((rig.expedite(1..2, Lane::PLAIN), rig.expedite(1..2, Lane::PLAIN)), (1, 0));
    rig.commit();
    rig.fail_over();
    assert_eq!(rig.fetch("w", 9), [(1..2, 1)]);
    rig.settle("w", 1..2, Release);
    rig.fail_over();
    assert_eq!(rig.fetch("w", 9), [(1..2, 2)]);
    assert_eq!(rig.ledger().totals().retried, 1);
}

#[test]
fn an_expedited_job_keeps_its_priority_and_does_not_run_again_at_its_time() {
    let mut rig = Rig::new(Policy::default());
    let urgent = lane(9, None);
    rig.produce(&[Job::default(), Job { lane: urgent, ..scheduled(&rig) }]);
    assert_eq!(rig.expedite(0..2, urgent), 1);
    rig.commit();
    assert_eq!(rig.fetch("w", 1), [(1..2, 1)]);
    rig.settle("w", 1..2, Accept);
    rig.wait(HOUR_MS as u64 + 100);
    assert_eq!(rig.fetch("w", 9), [(0..1, 1)]);
}

#[test]
fn a_cancel_leaves_what_a_worker_holds_and_frees_the_key() {
    let mut rig = Rig::new(Policy { key_order: true, ..Policy::default() });
    let keyed = Job { key: Some(0), ..Job::default() };
    rig.produce(&[Job::default(), Job { key: Some(0), ..scheduled(&rig) }, keyed]);
    assert_eq!(rig.fetch("w", 9), [(0..1, 1)]);
    let states = rig.dispatcher.unsettled(rig.ledger(), 0..3, rig.now).0.into_iter();
    let states = Vec::from_iter(states.map(|it| it.run.state));
    assert!(matches!(states[..], [State::Acquired { .. }, State::Delayed { .. }, State::Blocked]));
    assert_eq!(rig.cancel(0..2), 1);
    rig.commit();
    assert_eq!(rig.fetch("w", 9), [(2..3, 1)]);
    rig.settle("w", 0..1, Accept);
}

#[test]
fn jobs_that_are_expedited_behind_their_key_follow_in_its_order() {
    let mut rig = Rig::new(Policy { key_order: true, ..Policy::default() });
    rig.produce(&[Job { key: Some(0), ..scheduled(&rig) }; 4]);
    assert_eq!(rig.fetch("w", 9), []);
    assert_eq!(rig.expedite(0..3, Lane::PLAIN), 3);
    rig.commit();
    let runs = rig.dispatcher.unsettled(rig.ledger(), 1..4, rig.now).0.into_iter();
    let runs = Vec::from_iter(runs.map(|it| (it.run.offsets, it.is_also_delayed)));
    assert_eq!(runs, [(1..3, false), (3..4, true)]);
    for offset in 0..3 {
        assert_eq!(rig.fetch("w", 9), [(offset..offset + 1, 1)]);
        rig.settle("w", offset..offset + 1, Accept);
    }
    assert_eq!(rig.fetch("w", 9), []);
}
