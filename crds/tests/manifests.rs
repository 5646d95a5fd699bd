use std::{collections::BTreeMap, fs, path::Path};

use guichet_crds::manifest::{ManifestError, Manifests, Problem};
use guichet_crds::{
    BrokerCluster, BrokerUser, ShareGroup, ShareGroupSpec, Topic, first_dropped_field,
};
use k8s_openapi::DeepMerge;
use serde::Deserialize;
use serde_json::{Value, json};

const CLEAN: &str = "\
apiVersion: guichet.dev/v1
kind: Topic
metadata:
  name: orders
spec:
  clusterRef: {name: main}
  partitions: 6
  config:
    max.message.bytes: \"2000\"
";

fn read_files(files: &[(&str, &[u8])]) -> Result<Manifests, ManifestError> {
    let directory = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::write(directory.path().join(name), bytes).unwrap();
    }
    Manifests::read(&[directory.path()])
}

fn read(text: &str) -> Result<Manifests, ManifestError> {
    let mut manifests = Manifests::default();
    manifests.add("a.yaml", text).map(|()| manifests)
}

fn resource(kind: &str, spec: Value) -> Manifests {
    let mut document = json!({
        "apiVersion": "guichet.dev/v1", "kind": kind, "metadata": {"name": "orders"},
        "spec": {"clusterRef": {"name": "main"}},
    });
    document["spec"].merge_from(spec);
    read(&document.to_string()).unwrap()
}

fn sorted(settings: impl IntoIterator<Item = (String, String)>) -> Value {
    json!(BTreeMap::from_iter(settings))
}

#[test]
fn a_file_as_people_save_it_declares_the_same_as_a_clean_one() {
    let exported = r#"{
	"apiVersion": "v1", "kind": "List",
	"items": [{
		"apiVersion": "guichet.dev/v1", "kind": "Topic",
		"metadata": {"name": "orders", "uid": "7", "creationTimestamp": "2026-01-02T03:04:05Z"},
		"spec": {"clusterRef": {"name": "main"}, "partitions": 6, "deletionPolicy": "Retain",
			"config": {"max.message.bytes": "2000"}},
		"status": {"fromALaterVersion": 1}
	}]
}"#;
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let foreign = "apiVersion: other.io/v1\nkind: Topic\n---\n- a list\n---\nreplicas: 3\n---\n";
    let variants: [Vec<u8>; 10] = [
        format!("\u{feff}{CLEAN}").into(),
        utf16,
        CLEAN.replace('\n', "\r\n").into(),
        format!("# Orders\n---\n---\n{CLEAN}---\n# nothing\n").into(),
        CLEAN.replace("\"2000\"", "2000").into(),
        format!("{CLEAN}  retention:\n  deletionPolicy:\n").into(),
        CLEAN.replace("partitions: 6", "<<: {partitions: 6}").into(),
        CLEAN.trim_end().into(),
        format!("{foreign}{CLEAN}").into(),
        exported.into(),
    ];
    let expected = read(CLEAN).unwrap().topics[0].declaration();
    assert_eq!((expected.name.as_str(), expected.partitions), ("orders", 6));
    for (index, bytes) in variants.iter().enumerate() {
        let manifests = read_files(&[("a.yaml", bytes)]).unwrap();
        let declared: Vec<_> = manifests.topics.iter().map(|topic| topic.declaration()).collect();
        assert_eq!(declared, std::slice::from_ref(&expected), "variant {index}");
    }
}

#[test]
fn a_directory_gives_its_manifests_in_order_and_nothing_else() {
    let other = CLEAN.replace("orders", "refunds");
    let manifests = read_files(&[
        ("b.YML", CLEAN.as_bytes()),
        ("a.json", other.as_bytes()),
        ("._b.yaml", b"\x00\x05\xff"),
        ("README.md", b"{ not yaml"),
    ]);
    let names: Vec<_> =
        manifests.unwrap().topics.iter().map(|t| t.topic_name().to_owned()).collect();
    assert_eq!(names, ["refunds", "orders"]);
}

#[test]
fn what_the_api_server_refuses_is_refused_naming_the_field() {
    let corpus: Value = serde_yaml::from_str(include_str!("refused.yaml")).unwrap();
    for (kind, cases) in corpus["refused"].as_object().unwrap() {
        let mut valid = json!({"apiVersion": "guichet.dev/v1", "kind": kind});
        valid.merge_from(corpus["valid"][kind].clone());
        assert!(!read(&valid.to_string()).unwrap().is_empty());
        for case in cases.as_array().unwrap() {
            let mut document = valid.clone();
            document.merge_from(case["set"].clone());
            match read(&document.to_string()).map_err(|error| error.problem) {
                Err(Problem::Invalid { error, .. }) => assert_eq!(error.field, case["field"]),
                other => panic!("{case} gave {other:?}"),
            }
        }
    }
}

#[test]
fn errors_name_the_file_and_the_cause() {
    let twice = format!("{CLEAN}---\n{CLEAN}");
    let elsewhere = format!("{CLEAN}---\n{}", CLEAN.replace("main", "other"));
    for (text, message) in [
        (
            CLEAN.replace(": 6", ": 0"),
            r#"a.yaml: Topic "orders": spec.partitions: "0" is not between 1 and 10000"#,
        ),
        (CLEAN.replace("  partitions: 6\n", ""), "spec: missing field `partitions`"),
        (CLEAN.replace("/v1", "/v2"), "apiVersion: must be guichet.dev/v1"),
        (CLEAN.replace("guichet.dev/", ""), "apiVersion: must be guichet.dev/v1"),
        (CLEAN.replace("Topic", "Queue"), "kind: must be BrokerCluster, Topic, ShareGroup or"),
        (CLEAN.replace("  partitions", "\tpartitions"), "line 7"),
        (format!("{CLEAN}{CLEAN}"), "duplicate entry"),
        (twice, "another Topic in a.yaml declares orders already"),
        (elsewhere, "names the cluster other, but the resources before it name main"),
    ] {
        let error = read(&text).unwrap_err().to_string();
        assert!(error.starts_with("a.yaml: ") && error.contains(message), "{error}");
    }
}

#[test]
fn a_file_that_is_not_text_is_refused() {
    let problem = read_files(&[("a.yaml", b"# caf\xe9\n")]).unwrap_err().problem;
    assert!(matches!(problem, Problem::NotText), "{problem}");
}

#[test]
fn a_topics_fields_become_kafkas_settings() {
    let spec = json!({
        "partitions": 2, "topicName": "Orders_v2", "replicationFactor": 1,
        "retention": {"time": "1d12h", "sizePerPartition": "1Gi"},
        "config": {"cleanup.policy": "compact"},
    });
    let request = resource("Topic", spec).topics[0].declaration();
    assert_eq!((request.name.as_str(), request.replication_factor), ("Orders_v2", Some(1)));
    assert_eq!(
        sorted(request.settings),
        json!({
            "cleanup.policy": "compact", "retention.ms": "129600000", "retention.bytes": "1073741824",
        })
    );
}

#[test]
fn a_share_groups_fields_become_kafkas_settings() {
    let spec = json!({
        "topics": ["a", "b"], "startFrom": "2h5ms", "lockDuration": "2m", "ordering": "Key",
        "retry": {"multiplier": 1.5}, "deadLetter": {"enabled": false, "topic": "a"},
    });
    let request = resource("ShareGroup", spec).share_groups[0].declaration();
    assert_eq!((request.group_id.as_str(), request.topics.join(",").as_str()), ("orders", "a,b"));
    assert_eq!(
        sorted(request.settings),
        json!({
            "share.auto.offset.reset": "by_duration:PT7200.005S",
            "share.record.lock.duration.ms": "120000",
            "errors.deadletterqueue.topic.name": "",
            "guichet.retry.multiplier": "1.5",
            "guichet.ordering": "key",
        })
    );
}

#[test]
fn a_clusters_fields_become_settings() {
    let spec = json!({
        "clusterRef": null, "replicas": 1, "storage": {"size": "1Gi"}, "undeclaredGroups": "Wait",
        "handoverTimeout": "0s", "rebalance": {"automatic": false}, "config": {"num.partitions": 2},
    });
    assert_eq!(
        sorted(resource("BrokerCluster", spec).cluster.unwrap().declaration().settings),
        json!({
            "guichet.rebalance.automatic": "false",
            "guichet.handover.timeout.ms": "0",
            "guichet.undeclared.groups": "wait",
            "num.partitions": "2",
        })
    );
}

#[test]
fn a_resource_that_says_only_what_is_required_sends_no_setting() {
    let cluster = json!({"clusterRef": null, "replicas": 1, "storage": {"size": "1Gi"}});
    let topic = json!({"partitions": 1, "retention": {}});
    let settings = [
        resource("BrokerCluster", cluster).cluster.unwrap().declaration().settings,
        resource("Topic", topic).topics[0].declaration().settings,
        resource("ShareGroup", json!({"topics": ["a"]})).share_groups[0].declaration().settings,
    ];
    assert_eq!(settings.map(sorted), [json!({}), json!({}), json!({})]);
}

/// A new field must stay out of this: brokers of that release would refuse the whole request.
#[test]
fn at_level_1_a_group_sends_the_settings_of_release_0_1_0() {
    let spec = json!({"topics": ["a"], "deliveryLimit": 7});
    let sent = resource("ShareGroup", spec).share_groups[0].declaration_at_level_1().settings;
    assert_eq!(sent["share.delivery.count.limit"], "7");
    assert_eq!(
        Vec::from_iter(sent.keys()),
        [
            "guichet.ordering",
            "guichet.paused",
            "guichet.retain.unsettled",
            "guichet.retry.initial.delay.ms",
            "guichet.retry.max.delay.ms",
            "guichet.retry.multiplier",
            "share.auto.offset.reset",
            "share.delivery.count.limit",
            "share.partition.max.record.locks",
            "share.record.lock.duration.ms",
        ]
    );
}

#[test]
fn defaults_that_an_earlier_release_stored_are_no_change_and_drift_still_is() {
    let group = resource("ShareGroup", json!({"topics": ["a"]})).share_groups.remove(0);
    let mut stored = ShareGroupSpec::default_settings();
    assert_eq!(group.declaration_over(&stored).settings, stored);
    stored.insert("guichet.paused".into(), "true".into());
    let sent = group.declaration_over(&stored).settings;
    stored.remove("guichet.paused");
    assert_eq!(sent, stored);
}

#[test]
fn a_setting_may_be_an_unquoted_number_or_boolean() {
    let config = "preallocate: false\n    min.cleanable.dirty.ratio: 0.25\n    segment.ms: 6.048e+8\n    \
                  retention.ms: -1\n    cleanup.policy:";
    let manifests = read(&CLEAN.replace("max.message.bytes: \"2000\"", config)).unwrap();
    assert_eq!(
        sorted(manifests.topics[0].declaration().settings),
        json!({
            "preallocate": "false", "min.cleanable.dirty.ratio": "0.25", "segment.ms": "604800000",
            "retention.ms": "-1",
        })
    );
}

#[test]
fn every_example_is_valid() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples");
    let quickstart = Manifests::read(&[examples.join("quickstart")]).unwrap();
    assert_eq!(quickstart.cluster.unwrap().spec.replicas.get(), 3);
    assert_eq!(quickstart.share_groups[0].group_id(), "billing");
    for entry in fs::read_dir(examples).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() || path.extension().is_some_and(|extension| extension == "yaml") {
            Manifests::read(&[path]).unwrap();
        }
    }
}

#[test]
fn the_resources_of_every_version_are_read_whole() {
    let versions = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/formats"));
    let files = versions.unwrap().map(|entry| entry.unwrap().path().join("resources.yaml"));
    let files: Vec<_> = files.filter(|file| file.exists()).collect();
    assert!(!files.is_empty());
    for file in files {
        let text = fs::read_to_string(file).unwrap();
        for document in text.split("---\n") {
            let stored: Value = serde_yaml::from_str(document).unwrap();
            let kept = match stored["kind"].as_str().unwrap() {
                "BrokerCluster" => json!(BrokerCluster::deserialize(&stored).unwrap()),
                "Topic" => json!(Topic::deserialize(&stored).unwrap()),
                "BrokerUser" => json!(BrokerUser::deserialize(&stored).unwrap()),
                _ => json!(ShareGroup::deserialize(&stored).unwrap()),
            };
            assert_eq!(first_dropped_field(&stored, &kept), None);
        }
        assert!(!read(&text).unwrap().is_empty());
    }
}

#[test]
fn a_user_declares_what_it_may_create_and_its_transactional_ids() {
    let spec = json!({"create": ["app", "app-*"], "transactionalIds": ["app:*", "*"]});
    let request = resource("BrokerUser", spec).users[0].declaration("password", b"salt");
    assert_eq!(request.create, ["app", "app-*"]);
    assert_eq!(request.transactional_ids, ["app:*", "*"]);
}
