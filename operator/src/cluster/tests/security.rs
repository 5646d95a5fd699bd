use super::{
    certificates::{day, issue, secret},
    objects::{defaults, template},
    *,
};
use crate::cluster::{
    access,
    certificates::{Certificate, Provided},
    listeners::{Listeners, PeerMode},
    objects::network_policy,
    pod_template::pod_template,
    security,
};

pub const HOSTS: [&str; 4] =
    ["main.shop.svc", "main-0-broker.shop.svc", "main-1-broker.shop.svc", "main-2-broker.shop.svc"];

pub fn secured() -> Value {
    json!({"security": {}})
}

fn migrating() -> Value {
    json!({"security": {"tls": {}, "authentication": {}, "allowPlaintext": true}})
}

pub fn provided() -> Value {
    json!({"security": {"tls": {"secretName": "mine"}}})
}

impl World {
    /// Three pods that have been rolled to `spec`.
    pub fn running(spec: Value) -> Self {
        let mut world = Self { spec, ..Self::healthy(3) };
        (world.facts.now, world.facts.issued) = (day(1), Some(issue(&HOSTS)));
        while (0..3).fold(false, |changed, broker| world.roll(broker) | changed) {}
        world
    }

    /// Restarts a pod onto the template of this moment. Returns whether that changed it.
    fn roll(&mut self, broker: u32) -> bool {
        let cluster = resource(self.spec.clone());
        let next = Listeners::next(&cluster.spec, &Vec::from_iter(self.facts.listeners().cloned()))
            .up_to_date(&cluster.spec, self.facts.domain.as_deref(), true);
        let pod = pod_template(&cluster, &next, &defaults()).unwrap().spec.unwrap();
        assert_eq!(Listeners::of(&pod), next);
        self.facts.set.as_mut().unwrap().listeners = next.clone();
        std::mem::replace(&mut self.pod(broker).listeners, next.clone()) != next
    }

    pub fn provide(&mut self, hosts: &[&str]) {
        self.facts.provided = Some(Provided::read(Some(&secret(&issue(hosts)))));
    }
}

#[test]
fn no_edit_at_any_point_of_a_roll_leaves_two_brokers_without_a_common_tongue() {
    let specs = [json!({}), migrating(), secured()];
    let modes = [PeerMode::Plain, PeerMode::Both, PeerMode::Tls];
    for (from, by, to) in (0..27).map(|n| (n / 9, n / 3 % 3, n % 3)) {
        for edited_at in 0..7 {
            let mut world = World::running(specs[from].clone());
            for step in 0..edited_at + 6 {
                world.spec = specs[if step < edited_at { by } else { to }].clone();
                world.roll(step % 3);
                let has = |mode| world.facts.listeners().any(|it| it.peers == mode);
                assert!(!(has(PeerMode::Plain) && has(PeerMode::Tls)));
            }
            assert!(world.facts.listeners().all(|it| it.peers == modes[to]));
        }
    }
}

#[test]
fn a_new_cluster_starts_secured_and_no_pod_gets_the_authoritys_key() {
    let pod = &template(secured())["spec"];
    let text = pod.to_string();
    assert!(!text.contains("PLAINTEXT") && text.contains("GUICHET_AUTHENTICATE"));
    let keys = pod["volumes"][1]["secret"]["items"].as_array().unwrap().iter().map(|it| &it["key"]);
    assert_eq!(Vec::from_iter(keys), ["ca.crt", "tls.crt", "tls.key"]);
}

#[test]
fn clients_are_sent_to_tls_only_once_every_broker_has_it() {
    let mut world = World { spec: migrating(), ..World::running(json!({})) };
    for (broker, port) in [(2, 9092), (1, 9092), (0, 9093)] {
        world.roll(broker);
        assert_eq!(world.ask(access::bootstrap_servers), format!("main.shop.svc:{port}"));
        assert_eq!(world.ask(access::login).unwrap().is_everywhere, port == 9093);
    }
    assert_eq!(reasons(&world.plan().report.degraded), [Reason::PlaintextOpen]);
    assert_eq!(World::running(json!({})).ask(access::login), None);
}

#[test]
fn certificates_are_ordered_while_any_pod_needs_them_and_name_the_pods_to_come() {
    assert_eq!(World::running(json!({})).plan().order, None);
    let mut world = World::running(secured());
    world.spec = json!({"replicas": 4, "reconcilePaused": true});
    assert!(world.plan().order.unwrap().hosts.contains("main-3-broker.shop.svc"));
}

#[test]
fn each_pod_is_told_once_of_each_new_certificate() {
    let mut world = World::running(secured());
    for step in world.ask(security::refreshes) {
        let Step::RefreshCertificates { broker, digest } = step else { panic!("{step:?}") };
        world.pod(broker).certificates = Some(digest);
    }
    assert_eq!(world.ask(security::refreshes), []);
    world.facts.issued = Some(issue(&HOSTS));
    assert_eq!(world.ask(security::refreshes).len(), 3);
}

#[test]
fn no_pod_is_rolled_onto_a_certificate_that_clients_would_refuse() {
    let mut world = World { spec: provided(), ..World::running(secured()) };
    world.change_template("two");
    world.provide(&HOSTS[..3]);
    let plan = world.plan();
    assert!(plan.holds_pods && plan.steps.is_empty() && plan.report.not_ready.is_empty());
    assert!(plan.report.stalled[0].message.contains("does not name main-2-broker.shop.svc."));
    world.provide(&["*.shop.svc"]);
    assert_eq!(world.restarted(), Some(2));
}

#[test]
fn a_provided_certificate_that_runs_out_degrades_the_cluster_and_then_ends_it() {
    let mut world = World::running(provided());
    world.provide(&HOSTS);
    assert_eq!(world.plan().report, Report::default());
    // As far as a renewal 15 days ahead lets a life of 90 days run down.
    world.facts.now = day(25);
    assert_eq!(world.plan().report, Report::default());
    world.facts.now = day(28);
    assert_eq!(reasons(&world.plan().report.degraded), [Reason::CertificateExpiring]);
    world.facts.now = day(31);
    assert_eq!(reasons(&world.plan().report.not_ready), [Reason::CertificateInvalid]);
}

#[test]
fn both_authorities_are_trusted_while_the_pods_change_certificates() {
    let mut world = World::running(secured());
    world.status.ca_certificate = world.ask(access::ca_certificate);
    world.spec = provided();
    world.provide(&HOSTS);
    for (broker, trusted) in [(2, 2), (1, 2), (0, 1)] {
        world.roll(broker);
        world.status.ca_certificate = world.ask(access::ca_certificate);
        assert_eq!(
            Certificate::all_in(world.status.ca_certificate.as_ref().unwrap()).len(),
            trusted
        );
    }
}

#[test]
fn the_network_policy_opens_the_peer_port_to_brokers_and_the_operator_alone() {
    let mut spec = secured();
    spec["external"] = json!({"type": "NodePort"});
    spec["networkPolicy"] = json!({"clientsFrom": [{"podSelector": {}}]});
    let cluster = resource(spec.clone());
    let pod = serde_json::from_value(template(spec)["spec"].take()).unwrap();
    let policy = network_policy(&cluster, [&pod].into_iter(), "system").spec.unwrap();
    let rules = json!(policy.ingress);
    let ports = |rule: usize| {
        Vec::from_iter(rules[rule]["ports"].as_array().unwrap().iter().map(|it| &it["port"]))
    };
    assert!(ports(0) == [9091] && ports(1) == [8080, 9093] && ports(2) == [9094], "{rules}");
    assert_eq!(rules[0]["from"][0], json!({"podSelector": policy.pod_selector}));
    let operators = &rules[0]["from"][1]["namespaceSelector"]["matchLabels"];
    assert_eq!(operators["kubernetes.io/metadata.name"], "system");
    assert_eq!(rules[1]["from"], json!([{"podSelector": {}}]));
}

#[test]
fn the_network_policy_admits_the_namespace_and_its_tenants_unless_it_is_told_otherwise() {
    let rules = |mut spec: Value| {
        spec.merge_from(json!({"security": {}, "tenants": [{"namespace": "team"}]}));
        let cluster = resource(spec);
        let listeners = Listeners::next(&cluster.spec, &[]).up_to_date(&cluster.spec, None, false);
        let pod = pod_template(&cluster, &listeners, &defaults()).unwrap().spec.unwrap();
        json!(network_policy(&cluster, [&pod].into_iter(), "system").spec.unwrap().ingress)
    };
    let team =
        json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "team"}}});
    let http = json!({"port": 9095, "protocol": "TCP"});
    let usual = rules(json!({}));
    assert_eq!(
        (&usual[1]["from"], &usual[1]["ports"][2]),
        (&json!([{"podSelector": {}}, team]), &http)
    );
    assert_eq!(usual[2], Value::Null);
    assert_eq!(rules(json!({"networkPolicy": {"clientsFrom": [team]}}))[1]["from"], json!([team]));
    assert_eq!(rules(json!({"external": {"type": "NodePort"}}))[2]["ports"][1], http);
}

#[test]
fn the_http_port_is_open_where_there_are_logins_unless_the_spec_says() {
    for (security, enabled, expected) in [
        (json!({}), None, true),
        (json!({}), Some(false), false),
        (json!({"authentication": {"type": "None"}}), None, false),
        (json!({"allowPlaintext": true}), None, false),
        (json!({"allowPlaintext": true}), Some(true), true),
    ] {
        let mut world = World::running(json!({"security": security, "http": {"enabled": enabled}}));
        assert_eq!(world.pod(0).listeners.http, expected, "{security} {enabled:?}");
    }
}

#[test]
fn clients_are_given_the_clusters_domain_once_every_pod_has_it() {
    let mut world = World::running(secured());
    world.facts.domain = Some("k8s.example".into());
    let hosts = world.plan().order.unwrap().hosts;
    assert!(
        hosts.contains("main-2-broker.shop.svc")
            && hosts.contains("main-2-broker.shop.svc.k8s.example")
    );
    for (broker, host) in
        [(2, "main.shop.svc"), (1, "main.shop.svc"), (0, "main.shop.svc.k8s.example")]
    {
        world.roll(broker);
        assert_eq!(world.ask(access::bootstrap_servers), format!("{host}:9093"));
    }
}

#[test]
fn a_provided_certificate_with_only_the_short_names_keeps_them_short() {
    let mut world = World::running(provided());
    for (hosts, expected) in [
        (&["*.shop.svc", "main.shop.svc.cluster.local"][..], None),
        (&["*.shop.svc", "*.shop.svc.cluster.local"], Some("cluster.local")),
        (&["*.shop.svc.cluster.local"], Some("cluster.local")),
    ] {
        world.provide(hosts);
        let cluster = resource(world.spec.clone());
        assert_eq!(security::domain(&cluster, &world.facts, Some("cluster.local")), expected);
    }
}
