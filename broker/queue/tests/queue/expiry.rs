//! Records with a time to live.

use guichet_queue::Verdict::{Accept, Release};
use guichet_queue::*;

use crate::rig::{Job, Rig};

fn living(rig: &Rig, ms: i64) -> Job {
    Job { expires_ms: rig.now.unix_ms + ms, ..Job::default() }
}

fn with_letters() -> Policy {
    Policy { dead_letters: true, ..Policy::default() }
}

#[test]
fn a_record_expires_without_workers_though_it_is_paused_delayed_or_blocked() {
    let mut rig = Rig::new(Policy { key_order: true, paused: true, ..with_letters() });
    let job = living(&rig, 1_000);
    let (delayed, first) =
        (Job { due_ms: i64::MAX / 2, ..job }, Job { key: Some(0), ..Job::default() });
    rig.produce(&[job, delayed, first, Job { key: Some(0), ..job }]);
    assert_eq!(rig.dispatcher.next_wake_ms(rig.now), Some(1_000));
    rig.wait(1_000);
    rig.commit();
    let failure = Failure { deliveries: 0, cause: Cause::Expired };
    assert_eq!(Vec::from_iter(rig.ledger().archiving()), [(0..2, failure), (3..4, failure)]);
    assert_eq!(rig.ledger().totals().expired, 3);
}

#[test]
fn a_held_record_may_be_finished_late_but_is_not_tried_again() {
    let mut rig = Rig::new(with_letters());
    rig.produce(&[living(&rig, 1_000); 2]);
    rig.fetch("w", 2);
    rig.wait(2_000);
    rig.settle("w", 0..1, Accept);
    rig.settle("w", 1..2, Release);
    let failure = Failure { deliveries: 1, cause: Cause::Expired };
    assert_eq!(Vec::from_iter(rig.ledger().archiving()), [(1..2, failure)]);
}

#[test]
fn a_redriven_record_has_no_expiry() {
    let mut rig = Rig::new(with_letters());
    rig.produce(&[living(&rig, -1)]);
    rig.commit();
    rig.write_dead_letters();
    rig.commit();
    rig.propose_redrive(0, 0);
    rig.commit();
    rig.fail_over();
    assert_eq!(rig.fetch("w", 1), [(0..1, 1)]);
}

#[test]
fn a_mass_expiry_delivers_none_of_them_and_keeps_pace_with_the_letters() {
    let mut rig = Rig::new(with_letters());
    let job =
        |n: i64| if n % 3 == 0 { Job::default() } else { living(&rig, 1 + n * 7_919 % 1_000) };
    rig.produce(&Vec::from_iter((0..36_000).map(job)));
    rig.now = rig.now.plus_ms(1_000);
    let ledger = rig.ledger().clone();
    rig.dispatcher.advance(&ledger, rig.log, rig.now);
    assert_eq!(rig.fetch("w", 9), []);
    rig.finish();
    assert_eq!(rig.ledger().totals().expired, 10_000);
    assert_eq!((rig.state_counts().archiving, rig.state_counts().available), (24_000, 12_000));
    assert_eq!(rig.fetch("w", 2), [(0..1, 1), (3..4, 1)]);
    while rig.ledger().archiving().next().is_some() {
        rig.write_dead_letters();
        rig.finish();
    }
    assert_eq!(rig.ledger().totals().dead_lettered, 24_000);
}
