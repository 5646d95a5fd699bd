use guichet_groups::offsets::{Commit, Committed};
use guichet_groups::transactions::*;
use guichet_model::ErrorCode::{self, *};
use guichet_model::{Enrolment, Marker, ProducerEpoch};

use crate::world::{GROUP, ID_EXPIRATION_MS, World, code};

const ID: &str = "billing";
const TIMEOUT_MS: i32 = 60_000;
const FIRST: ProducerEpoch = at(0);

const fn at(epoch: i16) -> ProducerEpoch {
    ProducerEpoch { id: 7, epoch }
}

type Outcome<T> = Result<Attempt<T>, ErrorCode>;

fn done<T>(value: T) -> Outcome<T> {
    Ok(Attempt::Done(value))
}

/// With a producer that has begun a transaction on partition 0.
fn begun(begin: Begin) -> World {
    let mut world = World::new();
    assert_eq!(world.init(None), done(FIRST));
    assert_eq!(world.enrol(FIRST, 0, begin), done(1));
    world
}

impl World {
    fn init(&mut self, current: Option<ProducerEpoch>) -> Outcome<ProducerEpoch> {
        self.init_as(ID, current, 7)
    }

    fn init_as(
        &mut self,
        id: &str,
        current: Option<ProducerEpoch>,
        new_id: i64,
    ) -> Outcome<ProducerEpoch> {
        let init = Init { current, timeout_ms: TIMEOUT_MS, max_timeout_ms: TIMEOUT_MS };
        code(self.serve(|it| it.transactions().init(id, init, Some(new_id))))
    }

    fn enrol(&mut self, producer: ProducerEpoch, partition: i32, begin: Begin) -> Outcome<u64> {
        let participants = [Participant::Partition(self.partitions(&[partition])[0])];
        code(self.serve(|it| it.transactions().enrol(ID, producer, &participants, begin)))
    }

    fn end(&mut self, end: End) -> Outcome<ProducerEpoch> {
        code(self.serve(|it| it.transactions().end(ID, end, Some(8))))
    }

    fn write_markers(&mut self) -> Marker {
        let ending = self.endings.pop().unwrap();
        self.serve(|it| it.transactions().complete(ID, ending.marker.number));
        ending.marker
    }

    fn transaction_state(&mut self, id: &str) -> Option<State> {
        self.serve(|it| it.transactions().table().get(id).map(Transaction::state))
    }

    /// Sends an offset of partition 0, in a transaction of this producer id and number or in none.
    fn send_offset(&mut self, offset: i64, within: Option<(i64, u64)>) -> Result<(), ErrorCode> {
        let transaction = within.map(|(id, number)| Enrolment {
            transactional_id: ID.into(),
            producer: ProducerEpoch { id, epoch: 0 },
            number,
        });
        let offsets = vec![(self.partitions(&[0])[0], Committed::new(offset, -1, String::new()))];
        let commit = Commit { epoch: -1, offsets, transaction, ..Commit::default() };
        code(self.serve(|it| it.commit_offsets(GROUP, commit)))?[0]
    }

    fn mark_offsets(&mut self, (id, number): (i64, u64), commits: bool) {
        let producer = ProducerEpoch { id, epoch: 0 };
        let marker = Marker { producer, number, commits, coordinator_epoch: 0 };
        self.serve(|it| it.end_pending_offsets(GROUP, marker));
    }

    /// Also whether it is stable.
    fn offset(&mut self) -> (Option<i64>, bool) {
        let snapshot = self.serve(|it| it.fetch_offsets(GROUP, None)).unwrap();
        (self.offsets().first().map(|it| it.1.offset), snapshot.unstable().is_empty())
    }
}

fn newer(producer: ProducerEpoch, commits: bool) -> End {
    End { producer, commits, raises_epoch: true, connection: 0 }
}

fn older(commits: bool, connection: u64) -> End {
    End { producer: FIRST, commits, raises_epoch: false, connection }
}

#[test]
fn each_new_leader_sends_the_markers_of_a_decided_transaction_to_all_participants() {
    let mut world = begun(Begin::Implicitly);
    assert_eq!(world.enrol(FIRST, 2, Begin::Implicitly), done(1));
    assert_eq!(world.end(newer(FIRST, true)), done(at(1)));
    for _ in 0..2 {
        world.fail_over();
        assert_eq!(world.enrol(at(1), 0, Begin::Implicitly), Ok(Attempt::AwaitsMarkers));
        let participants = world.partitions(&[0, 2]).into_iter().map(Participant::Partition);
        assert_eq!(world.endings[0].participants, Vec::from_iter(participants));
    }
    let marker = Marker { producer: at(1), number: 1, commits: true, coordinator_epoch: 2 };
    assert_eq!(world.write_markers(), marker);
    assert_eq!(world.enrol(at(1), 0, Begin::Implicitly), done(2 << 32));
}

#[test]
fn with_the_second_version_no_late_request_touches_the_next_transaction() {
    let mut world = begun(Begin::Implicitly);
    assert_eq!(world.end(newer(FIRST, true)), done(at(1)));
    assert_eq!(world.end(newer(FIRST, true)), done(at(1)));
    assert_eq!(world.end(newer(FIRST, false)), Err(InvalidTxnState));
    world.write_markers();
    assert_eq!(world.enrol(at(1), 0, Begin::Implicitly), done(2));
    assert_eq!(world.end(newer(FIRST, true)), Err(ProducerFenced));
    assert_eq!(world.enrol(FIRST, 1, Begin::Implicitly), Err(ProducerFenced));
    assert_eq!(world.init(Some(FIRST)), Err(ProducerFenced));
    assert_eq!(world.transaction_state(ID), Some(State::Ongoing));
}

#[test]
fn an_older_client_must_enrol_first_and_its_late_end_is_known_by_its_connection() {
    let mut world = begun(Begin::OnConnection(1));
    assert_eq!(world.enrol(FIRST, 1, Begin::Never), Err(TransactionAbortable));
    assert_eq!(world.end(older(true, 2)), done(FIRST));
    assert_eq!(world.enrol(FIRST, 0, Begin::Never), Err(TransactionAbortable));
    world.write_markers();
    assert_eq!(world.enrol(FIRST, 0, Begin::Never), Err(TransactionAbortable));
    assert_eq!(
        [true, false].map(|it| world.end(older(it, 2))),
        [done(FIRST), Err(InvalidTxnState)]
    );
    assert_eq!(world.enrol(FIRST, 0, Begin::OnConnection(2)), done(2));
    assert_eq!(world.end(older(true, 1)), Err(CoordinatorNotAvailable));
    assert_eq!(world.end(older(false, 2)), done(FIRST));
}

#[test]
fn a_second_instance_aborts_what_the_first_left_open_and_fences_it() {
    let mut world = begun(Begin::Implicitly);
    assert_eq!(world.init(None), Ok(Attempt::AwaitsMarkers));
    let marker = world.write_markers();
    assert_eq!((marker.producer, marker.commits), (at(1), false));
    assert_eq!(world.end(newer(FIRST, false)), Err(ProducerFenced));
    assert_eq!((world.init(None), world.init(Some(FIRST))), (done(at(2)), Err(ProducerFenced)));
}

#[test]
fn a_timeout_outlasts_a_failover_and_its_producer_can_go_on() {
    let mut world = begun(Begin::OnConnection(1));
    world.wait(TIMEOUT_MS as u64 - 1);
    world.fail_over();
    assert_eq!(world.transaction_state(ID), Some(State::Ongoing));
    world.wait(1);
    assert!(!world.write_markers().commits);
    assert_eq!(world.end(older(true, 1)), Err(ProducerFenced));
    assert_eq!(world.end(newer(FIRST, true)), Err(ProducerFenced));
    assert_eq!([(); 2].map(|()| world.init(Some(FIRST))), [done(at(1)); 2]);
}

#[test]
fn an_exhausted_epoch_gives_way_to_a_new_producer_id() {
    let mut world = World::new();
    (0..i16::MAX).for_each(|epoch| assert_eq!(world.init(None), done(at(epoch))));
    let (last, next) = (at(i16::MAX - 1), ProducerEpoch { id: 8, epoch: 0 });
    assert_eq!(world.enrol(last, 0, Begin::Implicitly), done(1));
    let without_id = world.serve(|it| it.transactions().end(ID, newer(last, true), None));
    assert_eq!(without_id, Ok(Attempt::NeedsProducerId));
    assert_eq!([(); 2].map(|()| world.end(newer(last, true))), [done(next); 2]);
    assert_eq!(world.write_markers().producer, at(i16::MAX));
    assert_eq!(world.enrol(next, 0, Begin::Implicitly), done(2));
}

#[test]
fn a_participant_is_told_to_end_only_what_will_get_no_marker() {
    let mut world = begun(Begin::Implicitly);
    let fate = |world: &mut World, number, aborts| match world
        .serve(|it| it.transactions().fate(ID, (FIRST, number), aborts))
    {
        Fate::Ended(marker) => Ok(marker.commits),
        other => Err(other),
    };
    assert_eq!([1, 9].map(|it| fate(&mut world, it, false)), [Err(Fate::Unfinished), Ok(false)]);
    assert_eq!(world.end(newer(FIRST, true)), done(at(1)));
    assert_eq!(fate(&mut world, 1, true), Err(Fate::Committing));
    world.write_markers();
    assert_eq!(fate(&mut world, 1, true), Ok(true));
}

#[test]
fn ids_expire_when_idle_and_a_full_coordinator_forgets_only_those_of_an_hour_ago() {
    let mut world = World::new();
    let id = |n: i64| format!("{n:01000}");
    let refused = (0..).find(|n| world.init_as(&id(*n), None, *n) == Err(PolicyViolation)).unwrap();
    world.wait(3_600_000);
    assert!(world.init_as(&id(refused), None, refused).is_ok());
    assert_eq!([0, 1].map(|n| world.transaction_state(&id(n))), [None, Some(State::Empty)]);
    world.wait(ID_EXPIRATION_MS as u64 - 1);
    world.serve(|it| it.transactions().run_timers(ID_EXPIRATION_MS));
    world.wait(0);
    assert_eq!(world.serve(|it| it.transactions().table().iter().count()), 1);
}

#[test]
fn offsets_count_from_the_commit_on_also_after_failovers() {
    let mut world = World::new();
    world.classic_group(1);
    for (number, commits, expected) in [(1, false, None), (2, true, Some(5))] {
        world.send_offset(5, Some((7, number))).unwrap();
        world.fail_over();
        world.fail_over();
        world.mark_offsets((7, number - 1), true);
        assert_eq!(world.offset(), (None, false));
        world.mark_offsets((7, number), commits);
        assert_eq!(world.send_offset(6, Some((7, number))), Err(TransactionAbortable));
        assert_eq!(world.offset(), (expected, true));
    }
}

#[test]
fn the_offset_that_was_sent_last_wins_whichever_commits_last() {
    let mut world = World::new();
    for (offset, within) in [(1, Some((7, 1))), (2, None), (3, Some((8, 1))), (4, Some((9, 1)))] {
        world.send_offset(offset, within).unwrap();
    }
    world.fail_over();
    let after = [7, 9, 8].map(|id| (world.mark_offsets((id, 1), true), world.offset().0).1);
    assert_eq!(after, [Some(2), Some(4), Some(4)]);
}
