use bytes::Bytes;
use guichet_model::TopicPartition;

use super::*;
use crate::{Cause, Failure, Holes, Letter, Outcome, Redriven, Settlement};

const SPARSE: Offsets = 0..20;
const FAILED: Outcome = Outcome::Archiving(Failure { deliveries: 1, cause: Cause::Rejected });
const RETRY: Outcome = Outcome::Retry { deliveries: 2, due_ms: 9, closes: 0 };

fn source() -> TopicPartition {
    TopicPartition { topic: Default::default(), partition: 0 }
}

fn apply(ledgers: &mut Ledgers, group: &str, change: Change) {
    ledgers.apply_over(SPARSE, 1, &Command { group: group.into(), change });
}

fn settle(ledgers: &mut Ledgers, group: &str, offsets: Offsets, outcome: Outcome) {
    let settlements = vec![Settlement { offsets, outcome }];
    apply(ledgers, group, Change::Settle { epoch: 1, settlements, unreadable: None });
}

fn open(start: Offset) -> Change {
    Change::Open { generation: 1, start, holes: Holes::NONE }
}

fn seek(start: Offset) -> Change {
    Change::Seek { generation: 1, start, holes: Holes::NONE }
}

fn replay(start: Offset) -> Change {
    Change::Replay { generation: 1, start, holes: Holes::NONE }
}

fn redrive(ledgers: &mut Ledgers, offset: Offset) {
    let record = Redriven {
        batch: Bytes::from_static(b"job"),
        key: None,
        lane: crate::Lane::PLAIN,
        redriven_ms: 0,
    };
    let letters = vec![Letter { position: 0, offset, redrives: Some(0), record }];
    apply(ledgers, "a", Change::Redrive { source: source(), covers: 0..1, letters });
}

/// Group `a` waits with 3, retries 7, owes a letter for 9, and has accepted the rest up to 22.
fn waiting() -> Ledgers {
    let mut ledgers = Ledgers::default();
    ledgers.apply(1, &Command { group: "a".into(), change: open(0) });
    for offsets in [0..3, 4..7, 8..9, 10..22] {
        settle(&mut ledgers, "a", offsets, Outcome::Accepted);
    }
    settle(&mut ledgers, "a", 7..8, RETRY);
    settle(&mut ledgers, "a", 9..10, FAILED);
    ledgers
}

fn opened(ledgers: &Ledgers, group: &str) -> Vec<Offset> {
    ledgers.get(group).unwrap().open_within(0..23).flat_map(|(offsets, _)| offsets).collect()
}

#[test]
fn what_waits_is_retried_or_owes_a_letter_in_any_group_is_unsettled() {
    let mut ledgers = waiting();
    ledgers.apply(1, &Command { group: "b".into(), change: open(15) });
    let next = [0, 4, 8, 10].map(|from| ledgers.next_unsettled(from).unwrap());
    assert_eq!(next, [3..4, 7..8, 9..10, 15..Offset::MAX]);
    assert_eq!(["a", "b"].map(|it| ledgers.get(it).unwrap().untouched_from()), [22, 15]);
}

#[test]
fn a_new_group_gets_the_records_that_are_kept_and_loses_nothing() {
    let mut ledgers = waiting();
    apply(&mut ledgers, "b", open(0));
    assert_eq!(opened(&ledgers, "b"), [3, 7, 9, 20, 21, 22]);
    let ledger = ledgers.get("b").unwrap();
    assert_eq!((ledger.start(), ledger.first_offset(), ledger.totals().lost()), (3, 0, 0));
}

#[test]
fn a_rewind_keeps_what_waits_and_opens_nothing_that_may_be_freed() {
    for change in [seek(0), replay(0), Change::Reset { generation: 1, start: 0 }] {
        let mut ledgers = waiting();
        apply(&mut ledgers, "a", change);
        assert_eq!(opened(&ledgers, "a"), [3, 7, 9, 20, 21, 22]);
        assert_eq!(ledgers.get("a").unwrap().totals().lost(), 0);
    }
}

#[test]
fn a_backfill_adds_only_the_records_that_are_kept() {
    let mut ledgers = waiting();
    apply(&mut ledgers, "b", open(21));
    let holes = Holes::NONE;
    apply(
        &mut ledgers,
        "b",
        Change::Backfill { generation: 1, start: 5, unless_moved: true, holes },
    );
    assert_eq!(opened(&ledgers, "b"), [7, 9, 20, 21, 22]);
}

#[test]
fn a_redriven_record_outlives_a_rewind_and_is_not_taken_for_one_in_the_log() {
    for change in [seek(0), replay(0)] {
        let mut ledgers = waiting();
        redrive(&mut ledgers, 5);
        apply(&mut ledgers, "a", change);
        apply(&mut ledgers, "b", open(0));
        assert_eq!(opened(&ledgers, "a"), [3, 5, 7, 9, 20, 21, 22]);
        assert!(ledgers.get("a").unwrap().redriven().get(&5).is_some());
        assert_eq!(opened(&ledgers, "b"), [3, 7, 9, 20, 21, 22]);
    }
}

#[test]
fn the_letter_of_a_redriven_record_that_was_given_up_may_still_come_back() {
    let mut ledgers = waiting();
    redrive(&mut ledgers, 1);
    apply(&mut ledgers, "a", seek(2));
    apply(&mut ledgers, "a", replay(0));
    assert!(!ledgers.get("a").unwrap().was_returned(source(), 0, 1));
}
