use std::collections::BTreeMap;

use guichet_groups::State;
use guichet_groups::classic::{Answer, Identity, Join, Protocol};
use guichet_model::ErrorCode::*;

use crate::world::{GROUP, World, code, dynamic, join};

fn static_member(member_id: &str, instance_id: &str) -> Identity {
    Identity { instance_id: Some(instance_id.to_owned()), ..dynamic(member_id) }
}

fn offering(names: &[&str]) -> Join {
    let protocol = |&name: &&str| Protocol { name: name.to_owned(), ..Protocol::default() };
    Join { protocols: names.iter().map(protocol).collect(), ..join("") }
}

#[test]
fn members_that_start_together_share_the_first_rebalance() {
    let mut world = World::new();
    let first = world.start_join(join(""));
    world.wait(2_000);
    let second = world.start_join(join(""));
    world.wait(2_999);
    assert_eq!(world.state(), Some((State::PreparingRebalance, 2)));
    world.wait(1);
    let (leader, other) = (world.joined(first), world.joined(second));
    assert_eq!((leader.generation, leader.members.len(), other.members.len()), (1, 2, 0));
    assert_eq!(other.leader, leader.member_id);

    let waiting = world.start_sync(&other, BTreeMap::new());
    assert!(world.answers.is_empty());
    let own = world.start_sync(&leader, [(other.member_id, "part".into())].into());
    assert_eq!((world.synced(waiting), world.synced(own)), ("part".into(), "".into()));
    assert_eq!(world.state(), Some((State::Stable, 2)));
}

#[test]
fn a_new_client_is_given_its_id_first_and_the_id_lapses() {
    let mut world = World::new();
    let mut invite = || {
        let ticket = world.start_join(Join { takes_id_first: true, ..join("") });
        let Some(Answer::MemberIdRequired(id)) = world.answers.remove(&ticket) else { panic!() };
        id
    };
    let (prompt, late) = (invite(), invite());
    let ticket = world.start_join(join(&prompt));
    world.wait(10_000);
    assert_eq!(world.joined(ticket).members.len(), 1);
    let ticket = world.start_join(join(&late));
    assert_eq!(world.refused(ticket), UnknownMemberId);
}

#[test]
fn the_protocol_is_the_favourite_among_those_that_all_support() {
    let mut world = World::new();
    let first = world.start_join(offering(&["x", "a", "b"]));
    world.start_join(offering(&["b", "a"]));
    world.start_join(offering(&["y", "b", "a"]));
    let stranger = world.start_join(offering(&["x"]));
    assert_eq!(world.refused(stranger), InconsistentGroupProtocol);
    world.wait(3_000);
    assert_eq!(world.joined(first).protocol, "b");
}

#[test]
fn a_silent_member_is_dropped_and_the_rest_rebalance() {
    let mut world = World::new();
    let members = world.classic_group(2);
    world.wait(9_999);
    assert_eq!(world.classic_heartbeat(&members[1]), Ok(()));
    world.wait(1);
    assert_eq!(world.classic_heartbeat(&members[0]), Err(UnknownMemberId));
    assert_eq!(world.classic_heartbeat(&members[1]), Err(RebalanceInProgress));
    let ticket = world.start_join(join(&members[1].member_id));
    let joined = world.joined(ticket);
    assert_eq!((joined.generation, &joined.leader), (2, &members[1].member_id));
    assert_eq!(world.classic_heartbeat(&members[1]), Err(IllegalGeneration));
}

#[test]
fn a_live_member_that_does_not_rejoin_is_dropped_at_the_rebalance_timeout() {
    let mut world = World::new();
    let members = world.classic_group(1);
    let newcomer = world.start_join(join(""));
    for _ in 0..6 {
        assert_eq!(world.classic_heartbeat(&members[0]), Err(RebalanceInProgress));
        world.wait(5_000);
    }
    assert_eq!(world.joined(newcomer).members.len(), 1);
    assert_eq!(world.classic_heartbeat(&members[0]), Err(UnknownMemberId));
}

#[test]
fn a_leader_that_never_assigns_is_dropped() {
    let mut world = World::new();
    let tickets = [world.start_join(join("")), world.start_join(join(""))];
    world.wait(3_000);
    let [leader, other] = tickets.map(|ticket| world.joined(ticket));
    let waiting = world.start_sync(&other, BTreeMap::new());
    for _ in 0..6 {
        assert_eq!(world.classic_heartbeat(&leader), Ok(()));
        world.wait(5_000);
    }
    assert_eq!(world.refused(waiting), RebalanceInProgress);
    assert_eq!(world.state(), Some((State::PreparingRebalance, 1)));
}

#[test]
fn a_failover_causes_no_rebalance() {
    let mut world = World::new();
    let members = world.classic_group(2);
    world.fail_over();
    assert_eq!(world.classic_heartbeat(&members[0]), Ok(()));
    let ticket = world.start_join(join(&members[1].member_id));
    assert_eq!(world.joined(ticket), members[1]);
    let ticket = world.start_sync(&members[1], BTreeMap::new());
    assert_eq!(world.synced(ticket), members[1].member_id);
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_fences_its_former_self() {
    let mut world = World::new();
    let start = Join { identity: static_member("", "i"), can_skip_assignment: true, ..join("") };
    let ticket = world.start_join(start.clone());
    world.wait(3_000);
    let old = world.joined(ticket);
    world.start_sync(&old, [(old.member_id.clone(), "part".into())].into());
    world.fail_over();

    let ticket = world.start_join(start);
    let new = world.joined(ticket);
    assert_eq!((new.generation, new.skip_assignment, &new.leader), (1, true, &new.member_id));
    let ticket = world.start_sync(&new, BTreeMap::new());
    assert_eq!(world.synced(ticket), "part");
    let zombie = static_member(&old.member_id, "i");
    assert_eq!(
        code(world.serve(|s| s.classic_heartbeat(GROUP, &zombie, 1))),
        Err(FencedInstanceId)
    );

    let leavers = [zombie, static_member("", "other"), static_member("", "i")];
    let outcomes = world.serve(|s| s.leave(GROUP, &leavers)).unwrap();
    assert_eq!(outcomes, [Err(FencedInstanceId), Err(UnknownMemberId), Ok(())]);
    assert_eq!(world.state(), Some((State::Empty, 0)));
}

#[test]
fn bad_joins_make_no_group() {
    let mut world = World::new();
    let huge = Protocol { name: "a".to_owned(), metadata: vec![0; 4 << 20].into() };
    for (join, expected) in [
        (Join { session_timeout_ms: 5_999, ..join("") }, InvalidSessionTimeout),
        (offering(&[]), InconsistentGroupProtocol),
        (offering(&["a"; 33]), InconsistentGroupProtocol),
        (join("made-up"), UnknownMemberId),
        (Join { protocols: vec![huge], ..join("") }, GroupMaxSizeReached),
    ] {
        let ticket = world.start_join(join);
        assert_eq!(world.refused(ticket), expected);
    }
    assert_eq!((world.state(), world.entries), (None, 0));
}
