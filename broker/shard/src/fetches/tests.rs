use guichet_groups::lending::Lease;
use tokio::sync::oneshot::error::TryRecvError;

use super::*;
use crate::queues::LimitNews;

fn at(partition: i32) -> TopicPartition {
    TopicPartition { topic: TopicId::default(), partition }
}

fn worker(member: &str) -> Worker {
    Worker { group: "g".into(), member: member.into() }
}

fn announce(fetches: &mut Fetches, partition: i32, is_ready: bool) {
    let queue = QueueId { log: LogId(7 + partition as u64), group: "g".into() };
    fetches.note_readiness(queue, at(partition), is_ready.then_some(Urgency::PLAIN));
    send_wakes(fetches);
}

fn send_wakes(fetches: &mut Fetches) {
    fetches.wakes.drain(..).for_each(|(to, wake)| to.send(wake).unwrap());
}

fn scanning(fetches: &mut Fetches, member: &str, partitions: &[i32]) -> Fetch {
    let partitions: Vec<_> = partitions.iter().copied().map(at).collect();
    fetches.open(&worker(member), 1, &partitions, 10).unwrap();
    let mut fetch = fetches.begin(&worker(member), 1).unwrap();
    fetches.begin_scan(&mut fetch);
    fetch
}

fn wait(fetches: &mut Fetches, fetch: &mut Fetch) -> oneshot::Receiver<Wake> {
    let Wait::Until { woken, .. } = fetches.wait(fetch, false, |_| false) else {
        panic!("it does not wait")
    };
    send_wakes(fetches);
    woken
}

fn waiting(
    fetches: &mut Fetches,
    member: &str,
    partitions: &[i32],
) -> (Fetch, oneshot::Receiver<Wake>) {
    let mut fetch = scanning(fetches, member, partitions);
    let woken = wait(fetches, &mut fetch);
    (fetch, woken)
}

#[test]
fn a_ready_queue_wakes_the_first_fetch_that_reads_it_and_that_one_wakes_the_next() {
    let fetches = &mut Fetches::default();
    let [(_, mut a), (mut first, mut b), (_, mut c)] =
        [("a", 1), ("b", 0), ("c", 0)].map(|(name, it)| waiting(fetches, name, &[it]));
    announce(fetches, 0, true);
    assert_eq!(
        [&mut a, &mut b, &mut c].map(|it| it.try_recv().ok()),
        [None, Some(Wake::Ready(at(0))), None]
    );
    first.woken_for = Some(at(0));
    assert!(fetches.end(&mut first, Outcome::default(), Now::default()));
    send_wakes(fetches);
    assert_eq!([a, c].map(|mut it| it.try_recv().ok()), [None, Some(Wake::Ready(at(0)))]);
}

#[test]
fn a_woken_fetch_that_takes_nothing_keeps_its_place_and_lets_those_behind_it_try() {
    let fetches = &mut Fetches::default();
    let [(mut first, _woken), (_, mut behind)] =
        ["a", "b"].map(|name| waiting(fetches, name, &[0]));
    announce(fetches, 0, true);
    first.woken_for = Some(at(0));
    fetches.begin_scan(&mut first);
    let mut woken = wait(fetches, &mut first);
    assert_eq!((woken.try_recv().ok(), behind.try_recv().ok()), (None, Some(Wake::Ready(at(0)))));
    let (_, mut later) = waiting(fetches, "c", &[0]);
    announce(fetches, 0, true);
    assert_eq!((woken.try_recv().is_ok(), later.try_recv().is_ok()), (true, false));
}

#[test]
fn news_between_a_scan_and_its_wait_is_not_missed() {
    let fetches = &mut Fetches::default();
    let mut fetch = scanning(fetches, "a", &[0]);
    announce(fetches, 0, true);
    assert!(matches!(fetches.wait(&mut fetch, false, |_| false), Wait::ScanAgain));
    let checked = fetches.begin_scan(&mut fetch).1.unwrap();
    fetches.note_resigned(at(0));
    fetches.note_all_led(&fetch, &checked);
    assert!(matches!(fetches.wait(&mut fetch, false, |_| false), Wait::ScanAgain));
    assert!(fetches.begin_scan(&mut fetch).1.is_some());
}

#[test]
fn a_fetch_whose_session_has_ended_keeps_no_records_and_the_group_is_forgotten() {
    let fetches = &mut Fetches::default();
    let (mut busy, (_, mut woken)) = (scanning(fetches, "a", &[0]), waiting(fetches, "b", &[0]));
    assert_eq!(fetches.disconnect(1).len(), 2);
    assert_eq!(woken.try_recv(), Err(TryRecvError::Closed));
    assert!(!fetches.end(&mut busy, Outcome::default(), Now::default()));
    assert!(fetches.groups.is_empty());
}

#[test]
fn the_next_fetch_comes_back_for_what_is_being_read_but_not_for_ever() {
    let fetches = &mut Fetches::default();
    (0..4).for_each(|partition| announce(fetches, partition, true));
    let mut fetch = scanning(fetches, "a", &[0, 1, 2, 3]);
    let outcome = Outcome {
        records: 1,
        last_served: Some(Place { urgency: Urgency::PLAIN, partition: at(2) }),
        first_loading: Some(Place { urgency: Urgency::PLAIN, partition: at(1) }),
        ..Outcome::default()
    };
    let starts = [(); MAX_RETURNS as usize + 2].map(|()| {
        fetches.end(&mut fetch, outcome, Now::default());
        let (mut scan, _) = fetches.begin_scan(&mut fetch);
        fetches.candidates(&fetch.worker, &mut scan, 1)[0].place.partition.partition
    });
    assert_eq!(starts, [1, 1, 1, 1, 1, 1, 1, 1, 1, 3]);
}

#[test]
fn a_close_comes_after_the_fetches_of_replaced_sessions_and_before_those_of_the_next() {
    let mut fetches = Fetches::default();
    let before = scanning(&mut fetches, "a", &[0]).holder().fetch;
    fetches.open(&worker("a"), 1, &[at(0)], 10).unwrap();
    fetches.close(&worker("a")).unwrap();
    let at_close = fetches.last_fetch();
    let after = scanning(&mut fetches, "a", &[0]).holder().fetch;
    assert!((before..after).contains(&at_close));
}

fn after_ms(uptime_ms: u64) -> Now {
    Now { uptime_ms, ..Now::default() }
}

/// The group has room for one record, and partitions 0 and 1 are ready.
fn limit_to_one(fetches: &mut Fetches) {
    let (group, news) = ("g".into(), LimitNews { queues: 1, ..LimitNews::default() });
    fetches.note_limit_news(&group, news, || 1, after_ms(0));
    assert!(matches!(fetches.next_borrowing(&group, 0, after_ms(0)), Borrowing::Report(_)));
    let lease = Lease { places: Some(1), share: 1, ask_again_ms: 200, ..Lease::default() };
    fetches.note_lease(&group, Some(lease), after_ms(0));
    (0..2).for_each(|partition| announce(fetches, partition, true));
}

#[test]
fn a_permit_that_finds_nothing_wakes_the_next_worker_only_after_a_pause() {
    for is_turned_away in [true, false] {
        let (fetches, group) = (&mut Fetches::default(), &"g".into());
        limit_to_one(fetches);
        let mut loading = scanning(fetches, "a", &[0]);
        let mut permit = fetches.permit(group, 1, || after_ms(1)).unwrap();
        let mut other = scanning(fetches, "b", &[1]);
        if is_turned_away {
            assert_eq!(fetches.permit(group, 1, || after_ms(1)).unwrap().records(), 0);
        }
        let mut b = wait(fetches, &mut other);
        fetches.fill_permit(&worker("a"), &mut permit, 0, after_ms(1));
        let mut a = wait(fetches, &mut loading);
        let next = fetches.next_borrowing(group, 0, after_ms(2));
        assert!(matches!(next, Borrowing::Wait { until: Some(..=11), .. }));
        assert!(fetches.wakes.is_empty() && b.try_recv().is_err());

        fetches.next_borrowing(group, 0, after_ms(11));
        send_wakes(fetches);
        assert_eq!((a.try_recv().ok(), b.try_recv().ok()), (None, Some(Wake::Ready(at(1)))));
    }
}

#[test]
fn a_fetch_that_was_turned_away_and_does_not_wait_yet_scans_again_after_the_pause() {
    let (fetches, group) = (&mut Fetches::default(), &"g".into());
    limit_to_one(fetches);
    let mut permit = fetches.permit(group, 1, || after_ms(1)).unwrap();
    let mut late = scanning(fetches, "b", &[1]);
    assert_eq!(fetches.permit(group, 1, || after_ms(1)).unwrap().records(), 0);
    fetches.fill_permit(&worker("a"), &mut permit, 0, after_ms(1));
    fetches.next_borrowing(group, 0, after_ms(11));
    assert!(matches!(fetches.wait(&mut late, false, |_| false), Wait::ScanAgain));
}
