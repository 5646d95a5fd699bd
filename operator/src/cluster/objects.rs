//! The Kubernetes objects of a cluster, as pure functions of the resource.

use guichet_crds::BrokerCluster;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PodTemplateSpec, Secret, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    names::{DATA_VOLUME, KAFKA_PORT, PEER_PORT, TEMPLATE_ANNOTATION, TOKEN_KEY},
    pod_template::digest,
};
use crate::links::ClusterKey;

pub fn stateful_set(cluster: &BrokerCluster, template: &PodTemplateSpec, pods: u32) -> StatefulSet {
    let (key, storage) = (ClusterKey::of(cluster), &cluster.spec.storage);
    let spec = json!({
        "replicas": pods,
        "serviceName": key.peers_service(),
        "selector": {"matchLabels": key.labels()},
        // No broker is ready without the others.
        "podManagementPolicy": "Parallel",
        // The operator restarts pods itself, when the brokers say that one can be spared.
        "updateStrategy": {"type": "OnDelete"},
        "template": template,
        "volumeClaimTemplates": [{
            "metadata": {"name": DATA_VOLUME},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": storage.storage_class_name,
                "resources": {"requests": {"storage": storage.size}},
            },
        }],
    });
    let mut set: StatefulSet = object(cluster, &key.name, json!({"spec": spec}));
    set.metadata.annotations = Some([(TEMPLATE_ANNOTATION.into(), digest(template))].into());
    set
}

pub fn bootstrap_service(cluster: &BrokerCluster) -> Service {
    let key = ClusterKey::of(cluster);
    let spec = json!({"selector": key.labels(), "ports": [port("kafka", KAFKA_PORT)]});
    object(cluster, &key.name, json!({"spec": spec}))
}

pub fn peers_service(cluster: &BrokerCluster) -> Service {
    let key = ClusterKey::of(cluster);
    let spec = json!({
        "clusterIP": "None",
        // Brokers need each other's names in order to become ready.
        "publishNotReadyAddresses": true,
        "selector": key.labels(),
        "ports": [port("peer", PEER_PORT)],
    });
    object(cluster, &key.peers_service(), json!({"spec": spec}))
}

/// Gives a broker an address that outlives its pods. A JVM remembers what a name resolved to for
/// 30 s, and would go on dialling the pod before a restart.
pub fn broker_service(cluster: &BrokerCluster, broker: u32) -> Service {
    let (key, pod) = (ClusterKey::of(cluster), ClusterKey::of(cluster).pod(broker));
    let mut selector = key.labels();
    selector.insert("statefulset.kubernetes.io/pod-name", &pod);
    let spec = json!({
        // A broker may lead before a probe has seen it ready.
        "publishNotReadyAddresses": true,
        "selector": selector,
        "ports": [port("kafka", KAFKA_PORT)],
    });
    object(cluster, &key.broker_service(broker), json!({"spec": spec}))
}

pub fn disruption_budget(cluster: &BrokerCluster, can_spare_one: bool) -> PodDisruptionBudget {
    let key = ClusterKey::of(cluster);
    let spec = json!({
        "selector": {"matchLabels": key.labels()},
        "maxUnavailable": i32::from(can_spare_one),
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    });
    object(cluster, &key.name, json!({"spec": spec}))
}

pub fn secret(cluster: &BrokerCluster, token: &str) -> Secret {
    object(cluster, &ClusterKey::of(cluster).secret(), json!({"stringData": {TOKEN_KEY: token}}))
}

fn port(name: &str, port: u16) -> Value {
    json!({"name": name, "port": port, "targetPort": name, "protocol": "TCP"})
}

/// The resource's own labels are not copied: GitOps tools would take the copies for theirs.
fn object<K: DeserializeOwned>(cluster: &BrokerCluster, name: &str, mut body: Value) -> K {
    let key = ClusterKey::of(cluster);
    let mut labels = key.labels();
    labels.insert("app.kubernetes.io/managed-by", "guichet-operator");
    body["metadata"] = json!({
        "name": name,
        "namespace": key.namespace,
        "labels": labels,
        "ownerReferences": cluster.controller_owner_ref(&()).as_slice(),
    });
    serde_json::from_value(body).expect("the builders write valid objects")
}
