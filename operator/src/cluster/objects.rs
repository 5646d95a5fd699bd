//! The Kubernetes objects of a cluster, as pure functions of the resource.

use std::collections::BTreeSet;

use guichet_admin::FeatureLevel;
use guichet_crds::{BrokerCluster, DeletionPolicy};
use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{PodSpec, PodTemplateSpec, Secret, Service},
        networking::v1::NetworkPolicy,
        policy::v1::PodDisruptionBudget,
    },
    jiff::Timestamp,
};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    certificates::Issued,
    names::{
        DATA_VOLUME, EXTERNAL, HTTP, LEVEL_ANNOTATION, OPERATOR_LEVEL_ANNOTATION, PEER, Port,
        TEMPLATE_ANNOTATION, TEMPLATE_SINCE_ANNOTATION, TOKEN_KEY,
    },
    plan::Plan,
    pod_template::digest,
};
use crate::links::ClusterKey;

/// Kubernetes puts this label on every namespace.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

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

/// Adds to `set` what the rollback guard and later passes need to know, as it replaces `stored`.
pub fn annotate(
    set: &mut StatefulSet,
    stored: Option<&StatefulSet>,
    level: FeatureLevel,
    now: Timestamp,
) {
    let notes = set.annotations_mut();
    let since = stored.map(ResourceExt::annotations).and_then(|before| {
        if before.get(TEMPLATE_ANNOTATION) == notes.get(TEMPLATE_ANNOTATION) {
            before.get(TEMPLATE_SINCE_ANNOTATION).cloned()
        } else {
            Some(now.to_string())
        }
    });
    notes.extend(since.map(|since| (TEMPLATE_SINCE_ANNOTATION.into(), since)));
    notes.insert(LEVEL_ANNOTATION.into(), level.to_string());
    // An older operator's apply drops this. It leaves the level, which a patch may own as well.
    notes.insert(OPERATOR_LEVEL_ANNOTATION.into(), FeatureLevel::LATEST.to_string());
}

pub fn bootstrap_service(cluster: &BrokerCluster, ports: &BTreeSet<Port>) -> Service {
    let key = ClusterKey::of(cluster);
    let spec = json!({"selector": key.labels(), "ports": Vec::from_iter(ports.iter().map(port))});
    object(cluster, &key.name, json!({"spec": spec}))
}

pub fn peers_service(cluster: &BrokerCluster) -> Service {
    let key = ClusterKey::of(cluster);
    let spec = json!({
        "clusterIP": "None",
        // Brokers that release 0.1.0 declared dial each other by these names, ready or not.
        "publishNotReadyAddresses": true,
        "selector": key.labels(),
        "ports": [port(&PEER)],
    });
    object(cluster, &key.peers_service(), json!({"spec": spec}))
}

/// Gives a broker an address that outlives its pods. A JVM remembers what a name resolved to for
/// 30 s, as a cluster's DNS does, and would go on dialling the pod before a restart.
pub fn broker_service(cluster: &BrokerCluster, broker: u32, ports: &BTreeSet<Port>) -> Service {
    let key = ClusterKey::of(cluster);
    let spec = to_one_broker(&key, broker, ports.iter().map(port).collect());
    object(cluster, &key.broker_service(broker), json!({"spec": spec}))
}

/// Every node forwards to the broker, so an address stays good when its pod moves.
pub fn external_service(cluster: &BrokerCluster, broker: u32, http: bool) -> Option<Service> {
    let (key, external) = (ClusterKey::of(cluster), cluster.spec.external.as_ref()?);
    let own = external.broker(broker);
    let on_nodes = |it: Port, node_port: Value| {
        let mut port = port(&it);
        port["nodePort"] = node_port;
        port
    };
    let mut ports = vec![on_nodes(EXTERNAL, json!(own.and_then(|own| own.node_port)))];
    ports.extend(http.then(|| on_nodes(HTTP, json!(own.and_then(|own| own.http_node_port)))));
    let mut spec = to_one_broker(&key, broker, ports);
    spec["type"] = json!(external.service_type);
    let mut service: Service =
        object(cluster, &key.external_service(broker), json!({"spec": spec}));
    service.annotations_mut().extend(external.annotations.clone());
    service.annotations_mut().extend(own.into_iter().flat_map(|own| own.annotations.clone()));
    Some(service)
}

fn to_one_broker(key: &ClusterKey, broker: u32, ports: Vec<Value>) -> Value {
    let pod = key.pod(broker);
    let mut selector = key.labels();
    selector.insert("statefulset.kubernetes.io/pod-name", &pod);
    json!({
        // A broker needs its peers to become ready, and may lead before a probe has seen it so.
        "publishNotReadyAddresses": true,
        "selector": selector,
        "ports": ports,
    })
}

/// A policy closes all that it does not open, so it opens every other port that `pods` declare.
pub fn network_policy<'a>(
    cluster: &BrokerCluster,
    pods: impl Iterator<Item = &'a PodSpec>,
    operator_namespace: &str,
) -> NetworkPolicy {
    let key = ClusterKey::of(cluster);
    let containers =
        pods.flat_map(|it| it.containers.iter().chain(it.init_containers.iter().flatten()));
    let declared: BTreeSet<_> = (containers.flat_map(|it| it.ports.iter().flatten()))
        .filter(|it| {
            ![PEER, EXTERNAL].iter().any(|port| it.container_port == i32::from(port.number))
        })
        .map(|it| (it.container_port, it.protocol.as_deref().unwrap_or("TCP")))
        .collect();
    let has_http = declared.contains(&(HTTP.number.into(), "TCP"));
    let open = |(port, protocol): (i32, &str)| json!({"port": port, "protocol": protocol});
    let tcp = |port: Port| open((port.number.into(), "TCP"));

    let brokers = json!({"podSelector": {"matchLabels": key.labels()}});
    let operator = json!({
        "namespaceSelector": {"matchLabels": {NAMESPACE_NAME: operator_namespace}},
        "podSelector": {"matchLabels": {"app.kubernetes.io/name": "guichet-operator"}},
    });
    let mut ingress = vec![json!({"ports": [tcp(PEER)], "from": [brokers, operator]})];
    // A rule without ports would open them all.
    if !declared.is_empty() {
        let ports: Vec<_> = declared.into_iter().map(open).collect();
        ingress.push(json!({"ports": ports, "from": clients(cluster)}));
    }
    // What comes from outside bears a node's address, so there is nothing to select it by.
    if cluster.spec.external.is_some() {
        let ports = [EXTERNAL].into_iter().chain(has_http.then_some(HTTP)).map(tcp);
        ingress.push(json!({"ports": Vec::from_iter(ports)}));
    }
    let spec = json!({
        "podSelector": {"matchLabels": key.labels()},
        "policyTypes": ["Ingress"],
        "ingress": ingress,
    });
    object(cluster, &key.network_policy(), json!({"spec": spec}))
}

/// As a rule's `from`, where nothing means anybody.
fn clients(cluster: &BrokerCluster) -> Value {
    if let Some(given) = &cluster.spec.network_policy.clients_from {
        return json!((!given.is_empty()).then_some(given));
    }
    let tenants = (cluster.spec.tenants.iter())
        .map(|it| json!({"namespaceSelector": {"matchLabels": {NAMESPACE_NAME: it.namespace}}}));
    [json!({"podSelector": {}})].into_iter().chain(tenants).collect()
}

pub fn disruption_budget(cluster: &BrokerCluster, plan: &Plan) -> PodDisruptionBudget {
    let key = ClusterKey::of(cluster);
    let policy = if plan.needs_unready_pods { "IfHealthyBudget" } else { "AlwaysAllow" };
    let spec = json!({
        "selector": {"matchLabels": key.labels()},
        "maxUnavailable": i32::from(plan.can_spare_one),
        "unhealthyPodEvictionPolicy": policy,
    });
    object(cluster, &key.name, json!({"spec": spec}))
}

pub fn secret(cluster: &BrokerCluster, token: &str) -> Secret {
    object(cluster, &ClusterKey::of(cluster).secret(), json!({"stringData": {TOKEN_KEY: token}}))
}

pub fn certificates(cluster: &BrokerCluster, issued: &Issued) -> Secret {
    let name = ClusterKey::of(cluster).certificates_secret();
    let mut secret: Secret = object(cluster, &name, json!({"data": issued.data()}));
    if cluster.spec.storage.deletion_policy == DeletionPolicy::Retain {
        secret.metadata.owner_references = None;
    }
    secret
}

pub fn port(Port { name, number }: &Port) -> Value {
    json!({"name": name, "port": number, "targetPort": name, "protocol": "TCP"})
}

/// The resource's own labels are not copied: GitOps tools would take the copies for theirs.
pub fn object<K: DeserializeOwned>(cluster: &BrokerCluster, name: &str, mut body: Value) -> K {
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
