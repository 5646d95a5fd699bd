use super::{
    certificates::{issue, secret},
    security::{HOSTS, provided, secured},
    *,
};
use crate::cluster::{
    access, certificates::Provided, facts::ExternalFacts, objects::external_service,
};

fn exposed(external: Value) -> World {
    let mut spec = secured();
    spec["external"] = external;
    let mut world = World::running(spec);
    for id in 0..3 {
        world.pod(id).node_ip = Some(format!("10.0.0.{id}"));
        let node_port = Some(30000 + id as u16);
        world.facts.external.insert(id, ExternalFacts { node_port, ..Default::default() });
        world.claim(id).node_port = node_port;
    }
    world
}

impl World {
    /// The brokers load a certificate as ordered, and take what is then declared.
    fn settle(&mut self) -> Option<String> {
        let hosts = self.plan().order.unwrap().hosts;
        let issued = issue(&Vec::from_iter(hosts.iter().map(String::as_str)));
        let chain =
            guichet_security::certificate::parse_chain(&issued.data()["tls.crt"].0).unwrap();
        (0..3).for_each(|id| self.identity(id).certificate = Some(chain[0].to_vec()));
        for step in self.plan().steps {
            let Step::DeclareBrokers(brokers) = step else { panic!("{step:?}") };
            brokers
                .into_iter()
                .for_each(|it| self.member(it.id).external_address = it.external_address);
        }
        self.ask(access::external_bootstrap_servers)
    }
}

#[test]
fn a_node_port_is_advertised_at_the_given_host_or_else_at_the_nodes_address() {
    let mut world =
        exposed(json!({"type": "NodePort", "brokers": [{"id": 0, "host": "a.example"}]}));
    world.facts.node_addresses = [(0, "192.0.2.1".into()), (1, "2001:db8::1".into())].into();
    assert_eq!(world.settle().unwrap(), "a.example:30000,[2001:db8::1]:30001,10.0.0.2:30002");
    assert_eq!((world.plan().steps, world.plan().report), (vec![], Report::default()));
}

#[test]
fn a_node_port_is_noted_on_the_claim_and_kept_while_its_service_is_missing() {
    let mut world = exposed(json!({"type": "NodePort"}));
    world.settle();
    world.claim(1).node_port = None;
    world.facts.external.remove(&2);
    assert_eq!(world.plan().steps, [Step::MarkVolumeClaim(1)]);
}

#[test]
fn a_broker_keeps_its_address_until_its_certificate_names_the_new_one() {
    let mut world = exposed(json!({"type": "NodePort"}));
    world.settle();
    world.pod(1).node_ip = Some("10.0.0.9".into());
    let plan = world.plan();
    assert_eq!(
        (plan.steps, reasons(&plan.report.reconciling)),
        (vec![], vec![Reason::AddressPending])
    );
    assert!(plan.order.unwrap().hosts.is_superset(&["10.0.0.1".into(), "10.0.0.9".into()].into()));
    assert!(world.settle().unwrap().contains("10.0.0.9:30001"));

    world.spec = secured();
    assert_eq!(world.settle(), None);
    assert_eq!(world.member(1).external_address, None);
}

#[test]
fn a_load_balancer_is_awaited_and_the_cluster_is_ready_meanwhile() {
    let mut world =
        exposed(json!({"type": "LoadBalancer", "brokers": [{"id": 0, "host": "a.example"}]}));
    assert_eq!(world.settle(), None);
    let report = world.plan().report;
    assert!(
        report.not_ready.is_empty() && report.reconciling[0].message.ends_with("a load balancer.")
    );
    world
        .facts
        .external
        .values_mut()
        .take(2)
        .for_each(|it| it.balancer = Some("lb.example".into()));
    assert_eq!(world.settle().unwrap(), "a.example:9094,lb.example:9094");
}

#[test]
fn a_host_that_no_certificate_could_name_is_reported_and_not_ordered() {
    let plan =
        exposed(json!({"type": "NodePort", "brokers": [{"id": 0, "host": "10.0.1"}]})).plan();
    assert_eq!(reasons(&plan.report.stalled), [Reason::InvalidSpec]);
    assert!(!plan.order.unwrap().hosts.contains("10.0.1"));
}

#[test]
fn a_brokers_own_settings_go_over_those_for_all() {
    let cluster = resource(json!({"external": {
        "type": "LoadBalancer",
        "annotations": {"a": "all", "b": "all"},
        "brokers": [{"id": 1, "nodePort": 30001, "httpNodePort": 31001, "annotations": {"b": "own"}}],
    }}));
    let [plain, own] = [0, 1].map(|broker| json!(external_service(&cluster, broker, true)));
    assert_eq!(own["metadata"]["annotations"], json!({"a": "all", "b": "own"}));
    assert_eq!(own["spec"]["ports"][0]["nodePort"], 30001);
    assert_eq!(own["spec"]["ports"][1]["nodePort"], 31001);
    assert_eq!(plain["spec"]["ports"][0]["nodePort"], Value::Null);
}

#[test]
fn a_newcomer_gets_no_replicas_until_it_can_be_reached_from_outside() {
    let mut world = exposed(json!({"type": "NodePort"}));
    world.settle();
    world.spec["replicas"] = json!(4);
    world.start_empty(3);
    world.pod(3).listeners = world.pod(0).listeners.clone();
    world.pod(3).node_ip = Some("10.0.0.1".into());
    world.identity(3).certificate = world.identity(0).certificate.clone();
    let declares = |world: &World| {
        world.plan().steps.iter().any(|step| matches!(step, Step::DeclareBrokers(_)))
    };
    assert!(!declares(&world));
    world.facts.external.insert(3, ExternalFacts { node_port: Some(30003), ..Default::default() });
    assert!(declares(&world));
}

#[test]
fn no_pod_rolls_onto_a_provided_certificate_that_lacks_its_external_host() {
    let mut world = exposed(json!({"type": "NodePort"}));
    world.settle();
    world.spec["security"]["tls"] = provided()["security"]["tls"].take();
    world.change_template("two");
    world.provide(&HOSTS);
    assert_eq!((world.restarted(), world.plan().holds_pods), (None, true));
    world.provide(&[&HOSTS[..], &["10.0.0.0", "10.0.0.1", "10.0.0.2"]].concat());
    assert_eq!(world.restarted(), Some(2));
}

#[test]
fn a_namespace_of_digits_orders_only_what_a_certificate_can_name() {
    let world = World::running(secured());
    let mut cluster = resource(world.spec.clone());
    cluster.metadata.namespace = Some("1234".into());
    let (key, status, facts) = (&ClusterKey::of(&cluster), &world.status, &world.facts);
    let hosts =
        plan::plan(Situation { cluster: &cluster, status, key, facts }).order.unwrap().hosts;
    assert!(hosts.contains("main.1234.svc") && !hosts.contains("main.1234"));
}

#[test]
fn a_certificate_for_the_outside_need_name_nothing_inside() {
    let brokers =
        Vec::from_iter((0..3).map(|id| json!({"id": id, "host": format!("k{id}.a.example")})));
    let mut world = exposed(json!({"type": "NodePort", "brokers": brokers}));
    world.settle();
    world.spec["external"]["tls"] = json!({"secretName": "public"});
    let mut provide = |host| {
        world.facts.provided_outside = Some(Provided::read(Some(&secret(&issue(&[host])))));
        world.plan()
    };
    let plan = provide("k0.a.example");
    assert!(plan.holds_pods && plan.report.not_ready.is_empty());
    assert!(plan.report.stalled[0].message.contains("name k1.a.example, k2.a.example."));
    assert_eq!(provide("*.a.example").report, Report::default());

    world.pod(0).listeners.external_secret = Some("public".into());
    assert!(world.plan().report.stalled[0].message.ends_with("a newer image on main-0."));
}

#[test]
fn the_http_port_is_announced_once_every_broker_serves_it() {
    let mut world = exposed(json!({"type": "NodePort"}));
    world.settle();
    world.facts.external.get_mut(&0).unwrap().http_node_port = Some(31000);
    assert_eq!(world.ask(access::http_endpoint), None, "release 0.1.0 has none");
    world.run_image("new", 2);
    assert_eq!(world.ask(access::http_endpoint).unwrap(), "https://main.shop.svc:9095");
    assert_eq!(world.ask(access::external_http_endpoint).unwrap(), "https://10.0.0.0:31000");
    world.pod(1).listeners.http = false;
    assert_eq!(world.ask(access::http_endpoint), None);
}
