use guichet_admin::FeatureLevel;
use guichet_crds::FieldError;
use k8s_openapi::{api::core::v1::PodTemplateSpec, jiff::Timestamp};

use super::*;
use crate::{
    cluster::{
        listeners::Listeners,
        names::PLAINTEXT,
        objects::{
            annotate, bootstrap_service, broker_service, disruption_budget, peers_service,
            stateful_set,
        },
        pod_template::{self, digest},
    },
    options::PodDefaults,
};

pub fn defaults() -> PodDefaults {
    PodDefaults { broker_image: "guichet:1".into(), run_as_user: Some(65532), ..Default::default() }
}

fn pod_template(
    cluster: &BrokerCluster,
    defaults: &PodDefaults,
) -> Result<PodTemplateSpec, FieldError> {
    pod_template::pod_template(cluster, &Listeners::next(&cluster.spec, &[]), defaults)
}

pub fn template(spec: Value) -> Value {
    json!(pod_template(&resource(spec), &defaults()).unwrap())
}

/// If this fails, upgrading the operator restarts every broker, also those with a pinned image.
#[test]
fn the_pod_template_is_that_of_the_last_release() {
    let template = pod_template(&resource(json!({})), &defaults()).unwrap();
    assert_eq!(digest(&template), "bda10964b597c350");
}

#[test]
fn only_what_needs_a_restart_changes_the_pod_template() {
    let live_changes = json!({
        "replicas": 9, "config": {"num.partitions": 2}, "reconcilePaused": true,
        "storage": {"size": "9Gi", "deletionPolicy": "Delete"},
        "handoverTimeout": "1m", "rebalance": {"automatic": false}, "undeclaredGroups": "Wait",
        "networkPolicy": {"enabled": false}, "http": {"enabled": false},
    });
    assert_eq!(template(live_changes), template(json!({})));

    let pinned = resource(json!({"image": "guichet:1"}));
    let upgraded = PodDefaults { broker_image: "guichet:2".into(), ..defaults() };
    assert_eq!(pod_template(&pinned, &upgraded), pod_template(&pinned, &defaults()));
}

#[test]
fn a_users_template_is_merged_over_ours_but_cannot_leave_the_selector() {
    let merged = template(json!({"podTemplate": {
        "metadata": {"labels": {"guichet.dev/cluster": "other", "tier": "gold"}},
        "spec": {
            "tolerations": [{"operator": "Exists"}],
            "containers": [{"name": "broker", "env": [{"name": "GUICHET_LOG", "value": "debug"}]}],
        },
    }}));
    assert_eq!(
        merged["metadata"]["labels"],
        json!({"app.kubernetes.io/name": "guichet", "guichet.dev/cluster": "main", "tier": "gold"})
    );
    let broker = &merged["spec"]["containers"][0];
    assert_eq!(broker["image"], "guichet:1");
    let variables = broker["env"].as_array().unwrap();
    assert!(variables.contains(&json!({"name": "GUICHET_LOG", "value": "debug"})));
    assert!(variables.iter().any(|it| it["name"] == "GUICHET_DATA_DIR"));
    assert_eq!(merged["spec"]["tolerations"][0]["operator"], "Exists");
}

#[test]
fn a_slip_in_a_users_template_is_named() {
    for (spec, field) in [
        (json!({"toleration": []}), "spec.podTemplate.spec.toleration"),
        (json!({"nodeSelector": {"ssd": true}}), "spec.podTemplate.spec.nodeSelector.ssd"),
        (
            json!({"containers": [{"name": "a", "imag": "b"}]}),
            "spec.podTemplate.spec.containers[0].imag",
        ),
    ] {
        let cluster = resource(json!({"podTemplate": {"spec": spec}}));
        assert_eq!(pod_template(&cluster, &defaults()).unwrap_err().field, field);
    }
}

#[test]
fn the_platform_can_choose_the_user() {
    let defaults = PodDefaults { run_as_user: None, ..defaults() };
    let pod = pod_template(&resource(json!({})), &defaults).unwrap().spec.unwrap();
    let security = pod.security_context.unwrap();
    assert_eq!((security.run_as_user, security.fs_group), (None, None));
    assert_eq!(security.run_as_non_root, Some(true));
}

#[test]
fn objects_assume_no_cluster_domain_and_copy_no_label() {
    let cluster = resource(json!({}));
    let set = stateful_set(&cluster, &pod_template(&cluster, &defaults()).unwrap(), 3);
    let (peers, bootstrap) =
        (peers_service(&cluster), bootstrap_service(&cluster, &[PLAINTEXT].into()));
    let all = json!([set, peers, bootstrap, disruption_budget(&cluster, &Plan::default())]);
    assert!(!all.to_string().contains("cluster.local") && !all.to_string().contains("team"));
    assert_eq!(all[1]["spec"]["publishNotReadyAddresses"], true);
    assert_eq!(all[2]["spec"]["publishNotReadyAddresses"], Value::Null);
    assert_eq!(
        all[3]["spec"]["selector"]["matchLabels"],
        all[0]["spec"]["template"]["metadata"]["labels"]
    );
}

#[test]
fn a_broker_advertises_an_address_that_outlives_its_pod() {
    let service = json!(broker_service(&resource(json!({})), 2, &[PLAINTEXT].into()));
    assert_eq!(service["metadata"]["name"], "main-2-broker");
    assert_eq!(service["spec"]["selector"]["statefulset.kubernetes.io/pod-name"], "main-2");
    assert_eq!(service["spec"]["clusterIP"], Value::Null);
    let advertised =
        json!({"name": "GUICHET_ADVERTISE", "value": "$(GUICHET_POD_NAME)-broker.shop.svc:9092"});
    let variables = &template(json!({}))["spec"]["containers"][0]["env"];
    assert!(variables.as_array().unwrap().contains(&advertised));
}

#[test]
fn a_pods_failure_reads_the_same_through_the_kubelets_retries() {
    let failure = |mut container: Value| {
        container.merge_from(json!({"name": "broker", "image": "x", "restartCount": 2}));
        let pod = json!({"metadata": {}, "status": {"containerStatuses": [container]}});
        PodFacts::of(&serde_json::from_value(pod).unwrap(), Timestamp::UNIX_EPOCH).failure
    };
    let waiting = |reason| json!({"waiting": {"reason": reason}});
    let exit = json!({"terminated": {"exitCode": 1, "message": "starting\nthe disk is locked\n"}});
    for (container, expected) in [
        (json!({"state": waiting("ErrImagePull")}), Some("cannot pull the image x.")),
        (json!({"state": waiting("ImagePullBackOff")}), Some("cannot pull the image x.")),
        (json!({"state": waiting("ContainerCreating")}), None),
        (json!({"state": {"running": {}}, "lastState": exit}), None),
        (json!({"state": exit}), Some("keeps exiting with code 1: the disk is locked.")),
        (
            json!({"state": waiting("CrashLoopBackOff"), "lastState": exit}),
            Some("keeps exiting with code 1: the disk is locked."),
        ),
    ] {
        assert_eq!(failure(container).as_deref(), expected);
    }
}

#[test]
fn the_stateful_set_notes_when_its_template_changed_and_at_no_other_write() {
    let mut stored = None;
    let mut apply = |image: &str, pods: u32, second: i64| {
        let cluster = resource(json!({"image": image}));
        let mut set = stateful_set(&cluster, &pod_template(&cluster, &defaults()).unwrap(), pods);
        let now = Timestamp::from_second(second).unwrap();
        annotate(&mut set, stored.as_ref(), FeatureLevel::V1, now);
        SetFacts::of(stored.insert(set), None).template_since.map(Timestamp::as_second)
    };
    let times = [apply("a", 3, 1), apply("a", 4, 2), apply("b", 4, 3), apply("b", 5, 4)];
    assert_eq!(times, [None, None, Some(3), Some(3)]);
}

#[test]
fn the_stateful_set_has_the_levels_that_the_admission_policy_reads() {
    let mut set = Default::default();
    annotate(&mut set, None, FeatureLevel::V1, Timestamp::UNIX_EPOCH);
    let latest = FeatureLevel::LATEST.number().to_string();
    assert_eq!(
        json!(set.metadata.annotations),
        json!({"guichet.dev/feature-level": "1", "guichet.dev/operator-level": latest})
    );
}

#[test]
fn a_pod_that_waits_for_a_node_fails_only_once_an_autoscaler_has_had_its_time() {
    let pod = json!({"metadata": {}, "status": {"conditions": [{
        "type": "PodScheduled", "status": "False", "message": "0/3 nodes are available",
        "lastTransitionTime": "1970-01-01T00:00:00Z",
    }]}});
    let pod = serde_json::from_value(pod).unwrap();
    let after = |seconds| {
        let mut world = World::healthy(3);
        world.go_down(1, None);
        let revision = world.pod(1).revision.clone();
        let facts = PodFacts::of(&pod, Timestamp::from_second(seconds).unwrap());
        *world.pod(1) = PodFacts { revision, ..facts };
        let report = world.plan().report;
        (reasons(&report.reconciling), reasons(&report.stalled))
    };
    assert_eq!(after(5), (vec![], vec![]));
    assert_eq!(after(590), (vec![Reason::WaitingForNode], vec![]));
    assert_eq!(after(600), (vec![], vec![Reason::PodFailing]));
}
