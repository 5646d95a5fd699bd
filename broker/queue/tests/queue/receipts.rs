//! Workers without a session, whose locks are in the log.

use guichet_queue::ReceiptFault::{Committing, Gone, Superseded, TooLong};
use guichet_queue::*;

use crate::rig::{Job, Rig, exactly, lane};

const MINUTE_MS: u64 = 60_000;

impl Rig {
    fn with_jobs(policy: Policy, jobs: &[Job]) -> Self {
        let mut rig = Self::new(policy);
        rig.produce(jobs);
        rig
    }

    /// The lock of a minute is decided, and no more.
    fn begin_receive(&mut self) -> Receipt {
        let acquired = self.acquire("call", exactly(1)).acquired;
        self.lock_durably("call", &acquired, MINUTE_MS).pop().expect("a record is free")
    }

    fn receive(&mut self) -> Receipt {
        let receipt = self.begin_receive();
        self.commit();
        receipt
    }

    fn let_pass(&mut self, ms: u64) {
        self.wait(ms);
        self.commit();
    }

    fn propose_replay(&mut self) {
        self.propose(Change::Replay { generation: 1, start: 0, holes: Holes::NONE });
    }
}

fn one_job(policy: Policy) -> Rig {
    Rig::with_jobs(policy, &[Job::default()])
}

fn of_one_key(policy: Policy) -> Rig {
    let job = Job { key: Some(1), ..Job::default() };
    Rig::with_jobs(Policy { key_order: true, ..policy }, &[job; 2])
}

#[test]
fn a_lock_outlasts_its_leader_and_counts_as_a_try() {
    let backoff = Backoff { initial_ms: MINUTE_MS, multiplier: 1.0, max_ms: MINUTE_MS };
    let mut rig = one_job(Policy { backoff, ..Policy::default() });
    let first = rig.receive();
    rig.let_pass(MINUTE_MS / 2);
    rig.now.uptime_ms = 0;
    rig.fail_over();
    rig.let_pass(MINUTE_MS / 2 - 1);
    assert_eq!(rig.fetch("a", 1), []);
    rig.let_pass(1);
    assert_eq!(rig.receive().deliveries, 2);
    assert_eq!(rig.ledger().first_locked_ms(0), Some(first.since_ms));
}

#[test]
fn a_lock_from_a_clock_that_was_far_ahead_ends_within_the_limit() {
    let mut rig = one_job(Policy::default());
    rig.now.unix_ms += 100 * MAX_DURABLE_LOCK_MS as i64;
    rig.receive();
    rig.now.unix_ms -= 100 * MAX_DURABLE_LOCK_MS as i64;
    rig.fail_over();
    rig.let_pass(MAX_DURABLE_LOCK_MS);
    assert_eq!(rig.fetch("a", 1), [(0..1, 2)]);
}

#[test]
fn a_handover_waits_for_a_lock_to_be_stored_and_not_for_its_end() {
    let mut rig = one_job(Policy::default());
    rig.begin_receive();
    rig.propose_decisions();
    assert!(!rig.dispatcher.is_idle());
    rig.commit();
    assert!(rig.dispatcher.is_idle());
}

#[test]
fn a_late_accept_succeeds_unless_a_member_holds_the_record() {
    let mut rig = one_job(Policy::default());
    let receipt = rig.receive();
    rig.wait(MINUTE_MS);
    assert_eq!(rig.accept_receipt(&receipt), Err(Committing));
    rig.commit();
    rig.fetch("a", 1);
    assert_eq!(rig.accept_receipt(&receipt), Err(Superseded));
    rig.settle("a", 0..1, Verdict::Release);
    let later = rig.receive();
    assert_eq!(rig.accept_receipt(&receipt), Ok(()));
    rig.commit();
    assert_eq!(rig.accept_receipt(&later), Err(Gone));
    assert_eq!((rig.ledger().totals().accepted, rig.ledger().first_locked_ms(0)), (1, None));
}

#[test]
fn a_late_change_hides_the_record_again_as_the_same_try_and_in_its_lane() {
    let urgent = Job { lane: lane(9, Some(1)), ..Job::default() };
    let mut rig = Rig::with_jobs(Policy::default(), &[Job::default(), urgent]);
    let receipt = rig.receive();
    rig.let_pass(MINUTE_MS);
    assert_eq!(rig.change_receipt(&receipt, MINUTE_MS), Ok(()));
    assert_eq!(rig.dispatcher.deliverable(), 1);
    rig.let_pass(MINUTE_MS);
    let later = rig.receive();
    assert_eq!((later.offset, later.deliveries), (1, 2));
    assert_eq!(rig.change_receipt(&receipt, 0), Err(Superseded));
}

#[test]
fn changes_cannot_make_a_delivery_last_longer_than_the_limit() {
    let mut rig = one_job(Policy::default());
    let receipt = rig.receive();
    rig.let_pass(999);
    assert_eq!(rig.change_receipt(&receipt, MAX_DURABLE_LOCK_MS), Ok(()));
    rig.let_pass(1);
    rig.fail_over();
    assert_eq!(rig.change_receipt(&receipt, MAX_DURABLE_LOCK_MS), Err(TooLong));
    assert_eq!(rig.change_receipt(&receipt, MAX_DURABLE_LOCK_MS - 1_000), Ok(()));
}

#[test]
fn without_a_limit_a_record_outlives_its_count() {
    let mut rig = one_job(Policy { delivery_limit: NO_DELIVERY_LIMIT, ..Policy::default() });
    let outcome = Outcome::Retry { deliveries: u16::MAX - 1, due_ms: 0, closes: 0 };
    let settlements = vec![Settlement { offsets: 0..1, outcome }];
    rig.propose(Change::Settle { epoch: rig.ledger().epoch(), settlements, unreadable: None });
    rig.commit();
    rig.fail_over();
    for _ in 0..3 {
        assert_eq!(rig.receive().deliveries, u16::MAX);
        rig.let_pass(MINUTE_MS);
    }
}

#[test]
fn a_hidden_record_keeps_its_key_from_a_redriven_one_under_a_new_leader() {
    let mut rig = of_one_key(Policy { dead_letters: true, ..Policy::default() });
    rig.fetch("a", 1);
    rig.settle("a", 0..1, Verdict::Reject);
    rig.write_dead_letters();
    rig.commit();
    let receipt = rig.receive();
    rig.propose_redrive(0, 0);
    rig.commit();
    rig.fail_over();
    assert_eq!(rig.fetch("a", 1), []);
    rig.accept_receipt(&receipt).unwrap();
    rig.commit();
    assert_eq!(rig.fetch("a", 1), [(0..1, 1)]);
}

#[test]
fn a_hidden_record_that_has_left_the_log_keeps_its_key_under_a_new_leader() {
    let mut rig = of_one_key(Policy::default());
    rig.receive();
    rig.log.start = 1;
    rig.fail_over();
    assert_eq!(rig.fetch("a", 1), []);
    rig.wait(MINUTE_MS);
    rig.finish();
    assert_eq!((rig.fetch("a", 1), rig.ledger().totals().trimmed), (vec![(1..2, 1)], 1));
}

#[test]
fn a_lock_that_follows_a_replay_in_the_log_holds() {
    let mut rig = one_job(Policy::default());
    rig.propose_replay();
    let receipt = rig.receive();
    assert_eq!(rig.fetch("a", 1), []);
    assert_eq!(rig.change_receipt(&receipt, 0), Ok(()));
}

#[test]
fn a_receipt_from_before_a_replay_is_not_taken_for_a_later_one_of_the_same_count() {
    let mut rig = of_one_key(Policy::default());
    let earlier = rig.receive();
    rig.propose_replay();
    rig.let_pass(1);
    let later = rig.receive();
    assert_eq!((earlier.offset, earlier.deliveries), (later.offset, later.deliveries));
    rig.fail_over();
    assert_eq!(rig.change_receipt(&earlier, 0), Err(Superseded));
    assert_eq!(rig.accept_receipt(&earlier), Err(Superseded));
    assert_eq!(rig.accept_receipt(&later), Ok(()));
}

#[test]
fn a_seek_voids_locks_and_receipts() {
    let mut rig = one_job(Policy::default());
    let receipt = rig.receive();
    rig.propose(Change::Seek { generation: 1, start: 0, holes: Holes::NONE });
    rig.commit();
    assert_eq!(rig.accept_receipt(&receipt), Err(Gone));
    assert_eq!(rig.fetch("a", 1), [(0..1, 1)]);
}
