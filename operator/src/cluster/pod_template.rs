//! The brokers' pod. Any change to what this renders restarts every broker of every user,
//! unless it comes by way of `Listeners::up_to_date`.

use guichet_crds::{BrokerCluster, FieldError, first_dropped_field};
use k8s_openapi::{
    DeepMerge,
    api::core::v1::{Container, PodSpec, PodTemplateSpec},
};
use serde_json::{Value, json};

use super::{
    archive,
    certificates::{CA_CERTIFICATE, CERTIFICATE, KEY},
    listeners::{
        ADVERTISE, ALLOW_PLAINTEXT_PEERS, ALLOW_UNAUTHENTICATED, AUTHENTICATE, EXTERNAL_LISTEN,
        HTTP_LISTEN, Listeners, PEER_TLS_DIR, PeerMode,
    },
    names::{
        CLIENT_TLS_VOLUME, CONTAINER, DATA_VOLUME, EXTERNAL, EXTERNAL_TLS_VOLUME, HEALTH, HTTP,
        PEER, PLAINTEXT, TOKEN_KEY,
    },
};
use crate::{
    links::ClusterKey,
    options::{LogFormat, PodDefaults},
};

const DATA_DIR: &str = "/var/lib/guichet";
const TOKEN_DIR: &str = "/etc/guichet";
const ISSUED_VOLUME: &str = "peer-tls";
const ISSUED_DIR: &str = "/etc/guichet-peer-tls";
const PROVIDED_DIR: &str = "/etc/guichet-client-tls";
const EXTERNAL_DIR: &str = "/etc/guichet-external-tls";
/// A stopping broker waits for held records, and then needs this long at most.
const STOPPING_SECONDS: u64 = 30;
/// Any `handoverTimeout` up to this gives the same pod, and so needs no restart.
const LEAST_HANDOVER_SECONDS: u64 = 60;

pub fn pod_template(
    cluster: &BrokerCluster,
    listeners: &Listeners,
    defaults: &PodDefaults,
) -> Result<PodTemplateSpec, FieldError> {
    let key = ClusterKey::of(cluster);
    let mut template: PodTemplateSpec =
        serde_json::from_value(ours(cluster, &key, listeners, defaults))
            .expect("a valid pod template");
    if let Some(overlay) = &cluster.spec.pod_template {
        template.merge_from(parse_overlay(Value::Object(overlay.0.clone()))?);
    }
    let labels = template.metadata.get_or_insert_default().labels.get_or_insert_default();
    labels.extend(key.labels().into_iter().map(|(label, value)| (label.into(), value.into())));
    Ok(template)
}

pub fn digest(template: &PodTemplateSpec) -> String {
    crate::digest::digest(serde_json::to_vec(template).expect("a template is plain JSON"))
}

pub fn broker(pod: &PodSpec) -> Option<&Container> {
    pod.containers.iter().find(|container| container.name == CONTAINER)
}

pub fn image(pod: Option<&PodSpec>) -> Option<String> {
    broker(pod?)?.image.clone()
}

pub fn set_image(template: &mut PodTemplateSpec, image: &str) {
    let containers = template.spec.iter_mut().flat_map(|spec| &mut spec.containers);
    containers.filter(|it| it.name == CONTAINER).for_each(|it| it.image = Some(image.into()));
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

fn ours(
    cluster: &BrokerCluster,
    key: &ClusterKey,
    listeners: &Listeners,
    defaults: &PodDefaults,
) -> Value {
    let selector = json!({"matchLabels": key.labels()});
    let pull_secrets = defaults.image_pull_secrets.iter().map(|name| json!({"name": name}));
    let handover = cluster.spec.settings().handover_timeout_ms.div_ceil(1000);
    let user = defaults.run_as_user;
    json!({"spec": {
        "containers": [container(cluster, key, listeners, defaults)],
        "volumes": Vec::from_iter(secrets(cluster, key, listeners).into_iter().map(|(volume, _)| volume)),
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

/// Each as a volume, with where it is mounted. The authority's key is in none.
fn secrets(
    cluster: &BrokerCluster,
    key: &ClusterKey,
    listeners: &Listeners,
) -> Vec<(Value, &'static str)> {
    let volume = |name: &str, secret: &str, keys: &[&str]| {
        let items: Vec<_> = keys.iter().map(|key| json!({"key": key, "path": key})).collect();
        json!({"name": name, "secret": {"secretName": secret, "items": items}})
    };
    let token = json!({"name": "token", "secret": {"secretName": key.secret()}});
    let mut secrets = vec![(token, TOKEN_DIR)];
    if listeners.needs_certificates() {
        let keys = [CA_CERTIFICATE, CERTIFICATE, KEY];
        secrets.push((volume(ISSUED_VOLUME, &key.certificates_secret(), &keys), ISSUED_DIR));
    }
    if let Some(name) = &listeners.provided_secret {
        secrets.push((volume(CLIENT_TLS_VOLUME, name, &[CERTIFICATE, KEY]), PROVIDED_DIR));
    }
    if let Some(name) = &listeners.external_secret {
        secrets.push((volume(EXTERNAL_TLS_VOLUME, name, &[CERTIFICATE, KEY]), EXTERNAL_DIR));
    }
    secrets.extend(archive::secrets(&cluster.spec));
    secrets
}

/// Variables, not flags, so that `kubectl exec ... guichet status` has them too.
fn variables(key: &ClusterKey, listeners: &Listeners, defaults: &PodDefaults) -> Vec<Value> {
    let host = key.broker_host("$(GUICHET_POD_NAME)", listeners.domain.as_deref());
    let advertised = format!("{host}:{}", PLAINTEXT.number);
    let token_file = format!("{TOKEN_DIR}/{TOKEN_KEY}");
    let any = if listeners.ipv6 { "[::]" } else { "0.0.0.0" };
    let [external, http] = [EXTERNAL, HTTP].map(|port| format!("{any}:{}", port.number));
    let tls_dir = if listeners.provided_secret.is_some() { PROVIDED_DIR } else { ISSUED_DIR };
    let flag = |is_set: bool| is_set.then_some("true");
    let values = [
        (ADVERTISE, Some(&*advertised)),
        ("GUICHET_DATA_DIR", Some(DATA_DIR)),
        ("GUICHET_TOKEN_FILE", Some(&token_file)),
        // With a heap for each thread, glibc keeps about twice the memory that a flood needs.
        ("MALLOC_ARENA_MAX", Some("1")),
        ("GUICHET_TLS_DIR", listeners.tls.then_some(tls_dir)),
        ("GUICHET_ALLOW_PLAINTEXT", flag(listeners.tls && listeners.plaintext)),
        (AUTHENTICATE, flag(listeners.authenticates)),
        (ALLOW_UNAUTHENTICATED, flag(listeners.allows_unauthenticated)),
        (EXTERNAL_LISTEN, listeners.external.then_some(&external)),
        ("GUICHET_EXTERNAL_TLS_DIR", listeners.external_secret.as_ref().and(Some(EXTERNAL_DIR))),
        (HTTP_LISTEN, listeners.http.then_some(&http)),
        (PEER_TLS_DIR, listeners.needs_certificates().then_some(ISSUED_DIR)),
        (ALLOW_PLAINTEXT_PEERS, flag(listeners.peers == PeerMode::Both)),
        ("GUICHET_LOG_FORMAT", (defaults.log_format == LogFormat::Json).then_some("json")),
    ];
    let from_metadata = json!({"fieldRef": {"fieldPath": "metadata.name"}});
    let pod_name = json!({"name": "GUICHET_POD_NAME", "valueFrom": from_metadata});
    let values =
        values.into_iter().filter_map(|(name, it)| Some(json!({"name": name, "value": it?})));
    [pod_name].into_iter().chain(values).collect()
}

fn container(
    cluster: &BrokerCluster,
    key: &ClusterKey,
    listeners: &Listeners,
    defaults: &PodDefaults,
) -> Value {
    let ports = (listeners.client_ports().chain(listeners.external.then_some(EXTERNAL)))
        .chain(listeners.http.then_some(HTTP))
        .chain([PEER, HEALTH])
        .map(|port| json!({"name": port.name, "containerPort": port.number}));
    let secrets = (secrets(cluster, key, listeners).into_iter())
        .map(|(volume, path)| json!({"name": volume["name"], "mountPath": path, "readOnly": true}));
    let mounts = [json!({"name": DATA_VOLUME, "mountPath": DATA_DIR})].into_iter().chain(secrets);
    let small = || json!({"requests": {"cpu": "50m", "memory": "128Mi"}});
    let probe = |path: &str, period: u32, failures: u32| {
        json!({
            "httpGet": {"path": path, "port": HEALTH.name},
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
        "env": ([variables(key, listeners, defaults), archive::variables(&cluster.spec)].concat()),
        "ports": Vec::from_iter(ports),
        "volumeMounts": Vec::from_iter(mounts),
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
