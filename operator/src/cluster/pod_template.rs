//! The brokers' pod. Any change to what this renders restarts every broker of every user.

use guichet_crds::{BrokerCluster, FieldError, first_dropped_field};
use k8s_openapi::{DeepMerge, api::core::v1::PodTemplateSpec};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::names::{CONTAINER, DATA_VOLUME, HEALTH_PORT, KAFKA_PORT, PEER_PORT, TOKEN_KEY};
use crate::{links::ClusterKey, options::PodDefaults};

const DATA_DIR: &str = "/var/lib/guichet";
const TOKEN_DIR: &str = "/etc/guichet";
/// A stopping broker waits for held records, and then needs this long at most.
const STOPPING_SECONDS: u64 = 30;
/// Any `handoverTimeout` up to this gives the same pod, and so needs no restart.
const LEAST_HANDOVER_SECONDS: u64 = 60;

pub fn pod_template(
    cluster: &BrokerCluster,
    defaults: &PodDefaults,
) -> Result<PodTemplateSpec, FieldError> {
    let key = ClusterKey::of(cluster);
    let mut template: PodTemplateSpec =
        serde_json::from_value(ours(cluster, &key, defaults)).expect("a valid pod template");
    if let Some(overlay) = &cluster.spec.pod_template {
        template.merge_from(parse_overlay(Value::Object(overlay.0.clone()))?);
    }
    let labels = template.metadata.get_or_insert_default().labels.get_or_insert_default();
    labels.extend(key.labels().into_iter().map(|(label, value)| (label.into(), value.into())));
    Ok(template)
}

pub fn digest(template: &PodTemplateSpec) -> String {
    let digest = Sha256::digest(serde_json::to_vec(template).expect("a template is plain JSON"));
    digest[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn parse_overlay(written: Value) -> Result<PodTemplateSpec, FieldError> {
    let within = |path: &dyn std::fmt::Display| format!("spec.podTemplate.{path}");
    let overlay: PodTemplateSpec = serde_path_to_error::deserialize(&written)
        .map_err(|error| FieldError::new(within(error.path()), error.inner()))?;
    match first_dropped_field(&written, &json!(overlay)) {
        Some(path) => Err(FieldError::new(within(&path), "a pod has no such field")),
        None => Ok(overlay),
    }
}

fn ours(cluster: &BrokerCluster, key: &ClusterKey, defaults: &PodDefaults) -> Value {
    let selector = json!({"matchLabels": key.labels()});
    let pull_secrets = defaults.image_pull_secrets.iter().map(|name| json!({"name": name}));
    let handover = cluster.spec.handover_timeout.as_millis().div_ceil(1000);
    let user = defaults.run_as_user;
    json!({"spec": {
        "containers": [container(cluster, key, defaults)],
        "volumes": [{"name": "token", "secret": {"secretName": key.secret()}}],
        "automountServiceAccountToken": false,
        // A Service called guichet would otherwise set variables that the broker reads as flags.
        "enableServiceLinks": false,
        "imagePullSecrets": (pull_secrets.len() > 0).then(|| pull_secrets.collect::<Vec<_>>()),
        "terminationGracePeriodSeconds": handover.max(LEAST_HANDOVER_SECONDS) + STOPPING_SECONDS,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": user,
            "runAsGroup": user,
            "fsGroup": user,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        // Both are wishes, so that three brokers also fit on a laptop's one node.
        "topologySpreadConstraints": [{
            "topologyKey": cluster.spec.rack_label,
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": selector,
        }],
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{
            "weight": 100,
            "podAffinityTerm": {"topologyKey": "kubernetes.io/hostname", "labelSelector": selector},
        }]}},
    }})
}

fn container(cluster: &BrokerCluster, key: &ClusterKey, defaults: &PodDefaults) -> Value {
    let small = || json!({"requests": {"cpu": "50m", "memory": "128Mi"}});
    let probe = |path: &str, period: u32, failures: u32| {
        json!({
            "httpGet": {"path": path, "port": "health"},
            "periodSeconds": period,
            "timeoutSeconds": 5,
            "failureThreshold": failures,
        })
    };
    json!({
        "name": CONTAINER,
        "image": cluster.spec.image.as_ref().unwrap_or(&defaults.broker_image),
        "imagePullPolicy": defaults.image_pull_policy,
        "command": ["guichet", "serve"],
        // Variables, so that `kubectl exec ... guichet status` finds the token too.
        "env": [
            {"name": "GUICHET_POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "GUICHET_ADVERTISE", "value": key.advertised_address("$(GUICHET_POD_NAME)")},
            {"name": "GUICHET_DATA_DIR", "value": DATA_DIR},
            {"name": "GUICHET_TOKEN_FILE", "value": format!("{TOKEN_DIR}/{TOKEN_KEY}")},
            // With a heap for each thread, glibc keeps about twice the memory that a flood needs.
            {"name": "MALLOC_ARENA_MAX", "value": "1"},
        ],
        "ports": [
            {"name": "kafka", "containerPort": KAFKA_PORT},
            {"name": "peer", "containerPort": PEER_PORT},
            {"name": "health", "containerPort": HEALTH_PORT},
        ],
        "volumeMounts": [
            {"name": DATA_VOLUME, "mountPath": DATA_DIR},
            {"name": "token", "mountPath": TOKEN_DIR, "readOnly": true},
        ],
        "resources": cluster.spec.resources.as_ref().map_or_else(small, |given| json!(given)),
        "readinessProbe": probe("/readyz", 2, 3),
        "livenessProbe": probe("/livez", 10, 6),
        // So that a condition can quote why a broker exits.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    })
}
