use std::time::Instant;

use k8s_openapi::api::core::v1::Pod;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::cluster::{memory::UpgradeTurn, objects::disruption_budget};

fn outdated(brokers: u32) -> World {
    let mut world = World::healthy(brokers);
    world.change_template("two");
    world
}

impl World {
    /// The pod is made again on the wanted template, and does not find its peers.
    fn restart_cut_off(&mut self, id: u32) {
        self.pod(id).revision = self.facts.set.as_ref().unwrap().revision.clone();
        self.pod(id).has_been_ready = false;
        self.cut_off(id);
    }

    /// How many ready pods a drain may take, and what it does with the others.
    fn budget(&self) -> Value {
        let budget = json!(disruption_budget(&resource(self.spec.clone()), &self.plan()));
        json!([budget["spec"]["maxUnavailable"], budget["spec"]["unhealthyPodEvictionPolicy"]])
    }
}

#[test]
fn pods_restart_one_at_a_time_and_the_metadata_leader_last() {
    let mut world = outdated(4);
    world.description().metadata_leader = Some(2);
    let mut order = Vec::new();
    while let Some(broker) = world.restarted() {
        order.push(broker);
        world.pod(broker).is_terminating = true;
        assert_eq!(world.restarted(), None);
        world.facts.pods.remove(&broker);
        assert_eq!(world.restarted(), None);
        world.start_empty(broker);
        world.join(broker);
        world.pod(broker).steady_for = Duration::ZERO;
        assert_eq!(world.restarted(), None);
        world.join(broker);
    }
    assert_eq!((order, world.plan().report), (vec![3, 1, 0, 2], Report::default()));
}

#[test]
fn a_pod_that_cannot_be_spared_is_passed_over_and_closes_the_budget() {
    let mut world = outdated(3);
    world.member(2).safe_to_restart = false;
    assert_eq!((world.restarted(), world.plan().can_spare_one), (Some(1), false));
    for id in 0..3 {
        world.member(id).safe_to_restart = false;
        world.member(id).restart_blocked_by = sample(&["orders-1"]);
    }
    assert_eq!(world.restarted(), None);
    assert!(world.plan().report.reconciling[0].message.ends_with("caught up on orders-1."));
}

#[test]
fn no_answer_means_wait() {
    let mut world = outdated(3);
    world.description().current = false;
    assert_eq!(world.restarted(), None);
    world.facts.description = None;
    world.facts.answers.clear();
    assert_eq!(world.restarted(), None);
    assert_eq!(reasons(&world.plan().report.not_ready), [Reason::BrokersUnreachable]);
}

#[test]
fn nothing_restarts_or_looks_done_before_the_stateful_set_has_the_template() {
    let mut world = World::healthy(3);
    world.facts.set.as_mut().unwrap().revision = None;
    assert_eq!(world.restarted(), None);
    assert_eq!(reasons(&world.plan().report.reconciling), [Reason::RollWaiting]);
}

#[test]
fn a_bad_image_stops_after_one_pod_and_the_revert_replaces_that_pod() {
    let mut world = outdated(3);
    world.pod(2).revision = Some("two".into());
    world.go_down(2, Some("cannot pull the image x."));
    let report = world.plan().report;
    assert_eq!((world.restarted(), report.not_ready), (None, vec![]));
    assert_eq!(reasons(&report.stalled), [Reason::RollStopped, Reason::PodFailing]);

    world.go_down(0, None);
    assert_eq!(world.restarted(), None, "a moment's outage must not spread the bad image");
    world.change_template("one");
    assert_eq!(world.restarted(), Some(2));
}

#[test]
fn broken_pods_are_replaced_with_no_broker_ready() {
    let mut world = outdated(3);
    world.facts.description = None;
    (0..3).for_each(|id| world.go_down(id, Some("keeps exiting.")));
    for id in [2, 1, 0] {
        assert_eq!(world.restarted(), Some(id));
        world.pod(id).revision = Some("two".into());
    }
}

#[test]
fn a_template_that_leaves_every_pod_unready_is_mended_one_pod_at_a_time() {
    let mut world = outdated(3);
    (0..3).for_each(|id| world.pod(id).is_ready = false);
    for id in [2, 1, 0] {
        assert_eq!(world.restarted(), Some(id));
        world.go_down(id, None);
        world.pod(id).revision = Some("two".into());
        assert_eq!(world.restarted(), None);
        world.start_empty(id);
        world.join(id);
        (0..3).for_each(|id| world.member(id).safe_to_restart = true);
    }
}

#[test]
fn a_template_that_cuts_every_broker_off_is_mended_while_the_new_pods_run() {
    let mut world = outdated(3);
    (world.description().current, world.description().usable) = (false, false);
    (0..3).for_each(|id| world.pod(id).is_ready = false);
    assert_eq!(world.restarted(), Some(2));
    world.pod(2).revision = Some("two".into());
    assert_eq!(world.restarted(), Some(1));
    world.go_down(2, Some("keeps exiting."));
    assert_eq!(world.restarted(), None);
}

#[test]
fn a_template_that_parts_two_brokers_stops_after_one_and_the_revert_replaces_that_one() {
    let mut world = outdated(2);
    world.wait(5);
    world.restart_cut_off(1);
    world.cut_off(0);
    world.lose_metadata_leader();
    world.wait(600);
    assert_eq!(world.restarted(), None);
    assert_eq!(reasons(&world.plan().report.stalled), [Reason::RollStopped]);
    world.change_template("one");
    assert_eq!(world.restarted(), Some(1));
}

#[test]
fn a_revert_replaces_a_pod_that_was_made_before_it_and_started_after() {
    let mut world = outdated(2);
    world.restart_cut_off(1);
    world.change_template("one");
    world.wait(5);
    (0..2).for_each(|id| world.cut_off(id));
    world.lose_metadata_leader();
    assert_eq!(world.restarted(), None);
    world.wait(60);
    assert_eq!(world.restarted(), Some(1));
}

#[test]
fn an_outage_during_a_roll_restarts_nothing() {
    for (brokers, rolled) in [(2, 1), (3, 0), (3, 1), (5, 3)] {
        let mut world = outdated(brokers);
        (0..rolled).for_each(|id| world.pod(id).revision = Some("two".into()));
        world.wait(30);
        (0..brokers).for_each(|id| world.cut_off(id));
        world.lose_metadata_leader();
        world.wait(600);
        assert_eq!(world.restarted(), None, "{rolled} of {brokers}");
    }
}

#[test]
fn an_outage_that_cuts_the_operator_off_too_restarts_nothing() {
    let mut world = outdated(3);
    world.wait(30);
    world.facts.description = None;
    (0..3).for_each(|id| world.go_down(id, None));
    world.wait(600);
    assert_eq!(world.restarted(), None);
    world.change_template("three");
    assert_eq!(world.restarted(), Some(2));
}

#[test]
fn a_revert_replaces_several_pods_that_are_cut_off_from_the_rest() {
    for were_voters in [false, true] {
        let mut world = outdated(5);
        (3..5).for_each(|id| world.restart_cut_off(id));
        if were_voters {
            world.lose_metadata_leader();
        }
        world.wait(59);
        world.change_template("one");
        assert_eq!(world.restarted(), None);
        world.wait(1);
        for id in [4, 3] {
            assert_eq!(world.restarted(), Some(id), "{were_voters}");
            world.restart_cut_off(id);
        }
        assert_eq!(world.restarted(), None);
    }
}

#[test]
fn a_broker_that_is_cut_off_later_does_not_get_a_template_that_has_stopped_the_roll() {
    let mut world = outdated(5);
    world.restart_cut_off(4);
    world.wait(30);
    world.cut_off(1);
    world.wait(600);
    assert_eq!(world.restarted(), None);
}

#[test]
fn neither_a_drain_nor_a_roll_takes_the_unready_survivors_of_a_lost_majority() {
    let mut world = World::healthy(4);
    (0..2).for_each(|id| world.go_down(id, None));
    (2..4).for_each(|id| world.pod(id).is_ready = false);
    world.lose_metadata_leader();
    assert_eq!(world.budget(), json!([0, "IfHealthyBudget"]));
    world.change_template("two");
    assert_eq!(world.restarted(), None);
}

#[test]
fn a_drain_takes_an_unready_pod_that_nothing_depends_on() {
    let mut world = World::healthy(3);
    assert_eq!(world.budget(), json!([1, "AlwaysAllow"]));
    world.cut_off(1);
    world.member(0).safe_to_restart = false;
    assert_eq!(world.budget(), json!([0, "AlwaysAllow"]));
    world.member(1).safe_to_restart = false;
    assert_eq!(world.budget(), json!([0, "IfHealthyBudget"]));
    world.go_down(1, Some("keeps exiting."));
    world.lose_metadata_leader();
    assert_eq!(world.budget(), json!([0, "AlwaysAllow"]));
    assert_eq!(World::unfounded(3).budget(), json!([1, "AlwaysAllow"]));
}

#[test]
fn a_pod_has_been_ready_if_its_condition_changed_after_its_start() {
    let has_been_ready = |status: &str, second: u32| {
        let time = format!("2026-01-01T00:00:0{second}Z");
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": time});
        let status = json!({"startTime": "2026-01-01T00:00:00Z", "conditions": [ready]});
        let pod: Pod = serde_json::from_value(json!({"status": status})).unwrap();
        PodFacts::of(&pod, "2026-01-02T00:00:00Z".parse().unwrap()).has_been_ready
    };
    assert_eq!([0, 1, 9].map(|second| has_been_ready("False", second)), [false, false, true]);
    assert!(has_been_ready("True", 0));
}

#[test]
fn a_broker_gets_its_services_address_only_while_it_is_away_and_the_port_is_there() {
    let mut world = World::healthy(3);
    (0..3).for_each(|id| world.member(id).peer_address = format!("main-{id}.main-peers:9091"));
    assert_eq!(world.plan().steps, []);
    world.go_down(1, None);
    let [Step::DeclareBrokers(brokers)] = &world.plan().steps[..] else { panic!() };
    assert_eq!(
        Vec::from_iter(brokers.iter().map(|broker| &*broker.peer_address)),
        ["main-0.main-peers:9091", "main-1-broker.shop.svc:9091", "main-2.main-peers:9091"]
    );
    world.facts.peer_ports.clear();
    assert_eq!(world.plan().steps, []);
}

#[test]
fn a_changed_pod_that_never_becomes_ready_stops_the_roll() {
    let mut world = outdated(3);
    (world.pod(2).revision, world.pod(2).is_ready) = (Some("two".into()), false);
    assert_eq!(world.restarted(), None);
    assert_eq!(reasons(&world.plan().report.stalled), [Reason::RollStopped]);
}

#[test]
fn a_single_broker_restarts_with_a_warning_and_never_blocks_a_drain() {
    let mut world = outdated(1);
    world.member(0).paused_by_restart = sample(&["orders-0"]);
    let [Step::Restart(restart)] = &world.plan().steps[..] else { panic!() };
    assert_eq!(restart.pauses, sample(&["orders-0"]));
    world.facts.description = None;
    assert!(world.plan().can_spare_one);
}

#[test]
fn whatever_is_wrong_a_working_broker_goes_only_if_it_is_safe_and_all_others_are_at_work() {
    let mut restarts = 0;
    for seed in 0..3000 {
        let mut random = StdRng::seed_from_u64(seed);
        let brokers = random.random_range(1..6);
        let mut world = outdated(brokers);
        for _ in 0..random.random_range(0..4) {
            let id = random.random_range(0..brokers);
            match random.random_range(0..8) {
                0 => world.go_down(id, None),
                1 => world.go_down(id, Some("fails.")),
                2 => world.pod(id).failure = Some("has a sidecar that fails.".into()),
                3 => world.pod(id).is_ready = false,
                4 => world.pod(id).is_terminating = true,
                5 => world.member(id).safe_to_restart = false,
                6 => world.description().current = false,
                _ => drop(world.facts.answers.remove(&id)),
            }
        }
        let Some(id) = world.restarted() else { continue };
        if world.member(id).live || world.facts.identity(id).is_some() {
            restarts += 1;
            assert!(world.description().current && world.member(id).safe_to_restart, "{seed}");
            let is_at_work = |other| world.member(other).live && !world.pod(other).is_terminating;
            assert!((0..brokers).filter(|other| *other != id).all(is_at_work), "{seed}");
        }
    }
    assert!(restarts > 1000);
}

#[test]
fn clusters_take_a_new_default_image_one_after_another() {
    let key = |name: &str| ClusterKey { namespace: "shop".into(), name: name.into() };
    let (mut turn, now) = (UpgradeTurn::default(), Instant::now());
    assert_eq!(turn.take(&key("a"), now), Ok(()));
    assert_eq!(turn.take(&key("b"), now), Err(key("a")));
    turn.give_up(&key("b"));
    assert_eq!(turn.take(&key("b"), now), Err(key("a")));
    turn.give_up(&key("a"));
    assert_eq!(turn.take(&key("b"), now), Ok(()));
    assert_eq!(turn.take(&key("c"), now + Duration::from_secs(300)), Ok(()));
}

#[test]
fn a_routine_roll_degrades_nothing_and_lasts_until_its_last_pod_has_caught_up() {
    let mut world = World::healthy(3);
    let rolling = Report { reconciling: vec![Reason::Rolling.because("")], ..Report::default() };
    world.status.conditions = rolling.conditions(&Default::default(), None, world.facts.now);
    let seen = |world: &World| {
        let report = world.plan().report;
        (reasons(&report.reconciling), reasons(&report.degraded))
    };
    let routine = (vec![Reason::Rolling], vec![]);
    world.go_down(0, None);
    world.pod(0).has_been_ready = false;
    world.description().health.as_mut().unwrap().under_replicated = sample(&["orders-0"]);
    assert_eq!(seen(&world), routine);
    world.wait(120);
    assert_eq!(seen(&world), (vec![], vec![Reason::BrokerDown, Reason::UnderReplicated]));

    world.start_empty(0);
    world.join(0);
    world.pod(0).steady_for = Duration::ZERO;
    assert_eq!(seen(&world), routine);
    world.member(1).live = false;
    assert_eq!(world.plan().report.degraded[0].message, "Down: main-1.");
    world.member(1).live = true;
    world.description().health = Some(Default::default());
    assert_eq!(seen(&world), (vec![], vec![]));
}

#[test]
fn an_edit_is_not_done_while_the_brokers_cannot_say_so() {
    let mut world = World::healthy(3);
    world.description().current = false;
    assert_eq!(world.plan().report.reconciling, []);
    world.status.observed_generation = Some(1);
    assert_eq!(reasons(&world.plan().report.reconciling), [Reason::Applying]);
}
