use guichet_crds::Logins;

use super::{objects::defaults, *};
use crate::cluster::{
    health,
    inherited::{Inherited, keeps_pods},
    listeners::{Listeners, PeerMode},
    objects::network_policy,
    pod_template::{digest, pod_template},
};

impl World {
    /// One pass. Gives what the pods are to have, and the clients' rule of the policy.
    fn pass(&mut self, spec: Value) -> (Listeners, Value) {
        let present = Vec::from_iter(self.facts.listeners().cloned());
        let written = resource(spec);
        self.facts.inherited =
            Inherited::of(&written.spec, &self.status, &present, self.facts.set.is_some(), None);
        let cluster = self.facts.inherited.spell_out(&written);
        self.spec = json!(cluster.spec);
        self.status = self.ask(|situation| health::status(situation, &plan::plan(situation)));
        let listeners = Listeners::next(&cluster.spec, &present);
        let pod = pod_template(&cluster, &listeners, &defaults()).unwrap().spec.unwrap();
        let policy = network_policy(&cluster, [&pod].into_iter(), "system").spec.unwrap();
        (listeners, json!(policy.ingress)[1]["from"].take())
    }
}

fn unsaid() -> Value {
    json!({"security": {}})
}

#[test]
fn an_open_cluster_keeps_its_pods_and_policy_and_is_stalled_until_its_owner_chooses() {
    let mut world = World::healthy(3);
    for _ in 0..2 {
        assert_eq!(world.pass(unsaid()), (Listeners::default(), Value::Null));
        assert_eq!(reasons(&world.plan().report.stalled), [Reason::SecurityUndecided]);
    }
    let template = pod_template(&resource(world.spec.clone()), &Listeners::default(), &defaults());
    assert_eq!(digest(&template.unwrap()), "bda10964b597c350");
    world.change_template("two");
    assert_eq!(world.restarted(), Some(2));

    let open = json!({"security": {"allowPlaintext": true}});
    assert_eq!(world.pass(open), (Listeners::default(), Value::Null));
    assert_eq!(
        (world.status.logins, world.plan().report.stalled),
        (Some(Logins::NotRequired), vec![])
    );
    assert!(world.pass(unsaid()).0.authenticates, "from now on, saying nothing means closed");
}

#[test]
fn a_cluster_with_tls_alone_goes_on_without_logins() {
    let mut world = World::healthy(3);
    let encrypted =
        Listeners { peers: PeerMode::Tls, plaintext: false, tls: true, ..Default::default() };
    world.facts.pods.values_mut().for_each(|pod| pod.listeners = encrypted.clone());
    world.facts.set.as_mut().unwrap().listeners = encrypted.clone();
    assert_eq!(world.pass(json!({"security": {"tls": {}}})).0, encrypted);
    assert!(world.plan().report.stalled[0].message.contains("authentication.type to None"));
    assert!(world.pass(json!({"security": {"tls": {}, "authentication": {}}})).0.authenticates);
}

#[test]
fn adding_tls_is_a_choice_and_brings_logins() {
    let mut world = World::healthy(3);
    world.pass(unsaid());
    assert!(world.pass(json!({"security": {"tls": {}}})).0.authenticates);
}

#[test]
fn an_open_cluster_stays_so_without_its_stateful_set_and_a_new_one_is_closed() {
    let mut world = World::healthy(3);
    world.facts = Facts::default();
    assert_eq!(world.pass(unsaid()), (Listeners::default(), Value::Null));

    world.status = BrokerClusterStatus::default();
    let (listeners, from) = world.pass(unsaid());
    assert!(listeners.authenticates && listeners.tls && !listeners.plaintext);
    assert_eq!(from, json!([{"podSelector": {}}]));
}

#[test]
fn a_policy_that_admitted_anybody_is_narrowed_for_good_by_clients_from() {
    let mut world = World::healthy(3);
    world.pass(unsaid());
    let own = json!([{"podSelector": {}}]);
    assert_eq!(world.pass(json!({"networkPolicy": {"clientsFrom": own}})).1, own);
    assert_eq!(world.pass(json!({})).1, own);
}

#[test]
fn pods_keep_their_former_variables_only_while_nothing_else_restarts_them() {
    let (mut world, former) = (World::healthy(3), Listeners::default());
    assert!(!keeps_pods(&world.facts, &former));
    world.facts.set.as_mut().unwrap().has_template = true;
    assert!(keeps_pods(&world.facts, &former));
    // As while volumes grow.
    world.facts.set = None;
    assert!(keeps_pods(&world.facts, &former));
    world.go_down(0, Some("keeps exiting with code 1: permit it with --allow-unauthenticated."));
    assert!(!keeps_pods(&world.facts, &former));
    assert!(!keeps_pods(&Facts::default(), &former));
}

#[test]
fn outside_access_that_counts_on_logins_waits_for_them() {
    let mut world = World::healthy(3);
    world.pass(json!({"security": {}, "external": {"type": "LoadBalancer"}}));
    assert!(resource(world.spec.clone()).spec.external.is_none());
    let waived = json!({"type": "LoadBalancer", "allowUnauthenticated": true});
    world.pass(json!({"security": {}, "external": waived}));
    assert!(resource(world.spec.clone()).spec.external.is_some());
}

#[test]
fn a_new_cluster_inherits_nothing_from_the_last_pods_of_a_deleted_one() {
    let (spec, open) = (resource(unsaid()).spec, [Listeners::default()]);
    assert_eq!(Inherited::of(&spec, &Default::default(), &open, false, None), Inherited::default());
    // Its StatefulSet is made, and then the first write of its status fails.
    let both = [Listeners::default(), Listeners::next(&spec, &[])];
    assert_eq!(Inherited::of(&spec, &Default::default(), &both, true, None), Inherited::default());
}
