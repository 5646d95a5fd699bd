use guichet_crds::manifest::Manifests;
use guichet_crds::{Confined, Reach};
use serde_json::{Value, json};

fn cluster(tenants: Value) -> Value {
    json!({
        "apiVersion": "guichet.dev/v1", "kind": "BrokerCluster",
        "metadata": {"name": "main", "namespace": "platform"},
        "spec": {"replicas": 1, "storage": {"size": "1Gi"}, "tenants": tenants},
    })
}

fn of(namespace: &str, kind: &str, name: &str, mut spec: Value) -> Value {
    spec["clusterRef"] = json!({"name": "main", "namespace": "platform"});
    let metadata = json!({"name": name, "namespace": namespace});
    json!({"apiVersion": "guichet.dev/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

fn read(items: &[Value]) -> Result<Manifests, String> {
    let mut manifests = Manifests::default();
    let list = json!({"kind": "List", "items": items}).to_string();
    manifests.add("file", &list).map(|()| manifests).map_err(|error| error.to_string())
}

fn reach(tenant: Value) -> Reach {
    read(&[cluster(json!([tenant]))]).unwrap().cluster.unwrap().spec.tenants[0].reach()
}

#[test]
fn a_tenant_owns_its_namespace_and_a_dot_unless_it_is_given_prefixes() {
    assert_eq!(reach(json!({"namespace": "shop"})).prefixes, ["shop.".into()].into());
    let given = reach(json!({
        "namespace": "shop", "prefixes": ["a-", "b.*"], "mayRead": ["c", "d.", "e*"],
        "quota": {"storage": "1Ki", "partitions": 2, "produceBytesPerSecond": 3},
    }));
    assert_eq!(Vec::from_iter(given.prefixes), ["a-", "b."]);
    assert_eq!(Vec::from_iter(given.may_read), ["c", "d.*", "e*"]);
    let quota = given.quota;
    assert_eq!((quota.storage_bytes, quota.partitions), (Some(1024), Some(2)));
    assert_eq!((quota.produce_bytes_per_second, quota.consume_bytes_per_second), (Some(3), None));
}

#[test]
fn tenants_that_cannot_be_told_apart_are_refused() {
    for (second, cause) in [
        (json!({"namespace": "bank", "prefixes": ["sho"]}), "overlaps"),
        (json!({"namespace": "shop", "prefixes": ["a"]}), "listed twice"),
        (json!({"namespace": "bank", "prefixes": []}), "1 to 32 prefixes"),
        (json!({"namespace": "platform"}), "spec.tenants[1].namespace: is the cluster's own"),
    ] {
        let error = read(&[cluster(json!([{"namespace": "shop"}, second]))]).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_refusal_names_the_field_that_reaches_too_far() {
    let shop = reach(json!({"namespace": "shop", "mayRead": ["prices"]}));
    let topic = |name| json!({"partitions": 1, "topicName": name});
    let grant = |group, topic| json!({"consume": [{"group": group, "topics": ["prices", topic]}]});
    let letters = json!({"topics": ["prices"], "deadLetter": {"topic": "bank.a"}});
    for (kind, name, spec, field) in [
        ("Topic", "orders", topic("shop.orders"), ""),
        ("Topic", "orders", json!({"partitions": 1}), "metadata.name"),
        ("Topic", "shop.a", topic("prices"), "spec.topicName"),
        ("ShareGroup", "shop.g", json!({"topics": ["shop.a", "prices"]}), ""),
        ("ShareGroup", "g", json!({"topics": ["shop.a"]}), "metadata.name"),
        ("ShareGroup", "shop.g", json!({"topics": ["shop.a"], "groupId": "g"}), "spec.groupId"),
        ("ShareGroup", "shop.g", json!({"topics": ["shop.a", "b"]}), "spec.topics[1]"),
        ("ShareGroup", "shop.g", letters, "spec.deadLetter.topic"),
        ("BrokerUser", "admin", grant("shop.*", "shop.*"), ""),
        ("BrokerUser", "a", grant("*", "shop.*"), "spec.consume[0].group"),
        ("BrokerUser", "a", grant("shop.g", "*"), "spec.consume[0].topics[1]"),
        ("BrokerUser", "a", json!({"admin": true}), "spec.admin"),
        ("BrokerUser", "a", json!({"produce": ["prices"]}), "spec.produce[0]"),
        ("BrokerUser", "a", json!({"create": ["shop*"]}), "spec.create[0]"),
        ("BrokerUser", "a", json!({"observe": ["*"]}), "spec.observe[0]"),
        ("BrokerUser", "a", json!({"operate": ["shop.*", "bank.*"]}), "spec.operate[1]"),
        ("BrokerUser", "a", json!({"transactionalIds": ["*"]}), "spec.transactionalIds[0]"),
    ] {
        let read = read(&[of("shop", kind, name, spec.clone())]).unwrap();
        let checked = match kind {
            "Topic" => read.topics[0].check_within(&shop),
            "ShareGroup" => read.share_groups[0].check_within(&shop),
            _ => read.users[0].check_within(&shop),
        };
        assert_eq!(checked.err().map(|it| it.field).unwrap_or_default(), field, "{spec}");
    }
}

#[test]
fn users_of_one_name_in_several_namespaces_have_logins_of_their_own() {
    let users = ["shop", "bank", "platform"].map(|it| of(it, "BrokerUser", "app", json!({})));
    let users = read(&users).unwrap().users;
    let requests = Vec::from_iter(users.iter().map(|it| it.declaration("password", b"salt")));
    let seen = requests.iter().map(|it| (&*it.name, it.owner.as_ref().unwrap().tenant.as_deref()));
    let expected = [("shop_app", Some("shop")), ("bank_app", Some("bank")), ("app", None)];
    assert_eq!(Vec::from_iter(seen), expected);
}

#[test]
fn a_manifest_must_say_whose_a_resource_is() {
    for (object, field) in [("/metadata", "metadata"), ("/spec/clusterRef", "spec.clusterRef")] {
        let mut user = of("shop", "BrokerUser", "app", json!({"admin": true}));
        user.pointer_mut(object).unwrap()["namespace"].take();
        let error = read(&[cluster(json!([])), user]).unwrap_err();
        assert!(error.contains(&format!("{field}.namespace: ")), "{error}");
    }
}
