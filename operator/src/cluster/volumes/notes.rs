//! What the operator notes on a PersistentVolume, and what it concludes from that. No I/O.

use std::collections::BTreeMap;

use guichet_crds::{BrokerCluster, DeletionPolicy};
use k8s_openapi::api::core::v1::{
    Namespace, ObjectReference, PersistentVolume, PersistentVolumeClaim,
};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    cluster::{
        facts::storage,
        names::{CLUSTER_ID_ANNOTATION, CLUSTER_LABEL, NODE_PORT_ANNOTATION},
    },
    links::ClusterKey,
};

pub const NAMESPACE_LABEL: &str = "guichet.dev/namespace";
/// Tells a claim that was deleted from one that went with its namespace.
const NAMESPACE_UID: &str = "guichet.dev/namespace-uid";
/// The policy that the volume had, and gets back when it is no longer kept.
const RECLAIM_POLICY: &str = "guichet.dev/reclaim-policy";
/// When its claim was made. Of two volumes of one broker, the later counts.
const CLAIMED_AT: &str = "guichet.dev/claimed-at";
/// These go from a claim to its volume, and back to the next claim.
const CARRIED: [&str; 2] = [CLUSTER_ID_ANNOTATION, NODE_PORT_ANNOTATION];
const RETAIN: &str = "Retain";

fn claim_of(volume: &PersistentVolume) -> Option<&ObjectReference> {
    volume.spec.as_ref()?.claim_ref.as_ref()
}

fn policy(volume: &PersistentVolume) -> Option<&str> {
    volume.spec.as_ref()?.persistent_volume_reclaim_policy.as_deref()
}

/// Anybody can write a claim that names a volume. Only Kubernetes writes this.
pub fn is_bound_to(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    claim_of(volume).is_some_and(|it| it.uid.is_some() && it.uid == claim.metadata.uid)
}

/// The patch that makes the volume of `claim` as the cluster's policy asks, unless it is so.
pub fn change(
    cluster: &BrokerCluster,
    namespace: &Namespace,
    claim: &PersistentVolumeClaim,
    volume: &PersistentVolume,
) -> Option<Value> {
    if cluster.spec.storage.deletion_policy == DeletionPolicy::Delete {
        return volume.labels().contains_key(NAMESPACE_LABEL).then(|| release(volume));
    }
    let key = ClusterKey::of(cluster);
    let labels = [(CLUSTER_LABEL, key.name), (NAMESPACE_LABEL, key.namespace)];
    let noted = volume.annotations().get(RECLAIM_POLICY).map(String::as_str);
    let own_policy = noted.filter(|_| policy(volume) == Some(RETAIN)).or(policy(volume));
    let mut notes = BTreeMap::from(CARRIED.map(|it| (it, claim.annotations().get(it).cloned())));
    notes.extend([
        (NAMESPACE_UID, namespace.uid()),
        (RECLAIM_POLICY, own_policy.map(Into::into)),
        (CLAIMED_AT, claim.creation_timestamp().map(|it| it.0.to_string())),
    ]);
    let is_kept = policy(volume) == Some(RETAIN)
        && labels.iter().all(|(name, it)| volume.labels().get(*name) == Some(it))
        && notes.iter().all(|(name, it)| volume.annotations().get(*name) == it.as_ref());
    (!is_kept).then(|| {
        json!({
            "metadata": {"labels": BTreeMap::from(labels), "annotations": notes},
            "spec": {"persistentVolumeReclaimPolicy": RETAIN},
        })
    })
}

/// The patch that undoes all that `change` did.
pub fn release(volume: &PersistentVolume) -> Value {
    let mut patch = forget();
    let own_policy = volume.annotations().get(RECLAIM_POLICY).map(String::as_str);
    patch["spec"] = json!({"persistentVolumeReclaimPolicy": own_policy.or(policy(volume))});
    patch
}

/// The patch that takes a volume from its cluster, and keeps its data. Whoever deleted its claim
/// may have done so because the volume said `Retain`.
pub fn forget() -> Value {
    let notes = [NAMESPACE_UID, RECLAIM_POLICY, CLAIMED_AT].into_iter().chain(CARRIED);
    json!({
        "metadata": {
            "labels": {CLUSTER_LABEL: null, NAMESPACE_LABEL: null},
            "annotations": BTreeMap::from_iter(notes.map(|name| (name, Value::Null))),
        },
    })
}

pub fn has_lost_its_claim(volume: &PersistentVolume) -> bool {
    volume.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Released")
}

/// Whether a claim that is gone was deleted for its own sake. A namespace is marked as going before
/// anything in it is deleted, so `namespace` must have been read after `volume`.
pub fn was_given_up(volume: &PersistentVolume, namespace: &Namespace) -> bool {
    let noted_claim = volume.annotations().get(NAMESPACE_UID) == namespace.metadata.uid.as_ref()
        && claim_of(volume).is_some_and(|it| it.namespace == namespace.metadata.name);
    has_lost_its_claim(volume) && noted_claim && namespace.metadata.deletion_timestamp.is_none()
}

/// By broker, the volumes that the cluster had in an earlier namespace of this name.
pub fn left_behind(
    key: &ClusterKey,
    namespace: &Namespace,
    mut volumes: Vec<PersistentVolume>,
) -> BTreeMap<u32, PersistentVolume> {
    volumes.sort_by_key(|volume| volume.annotations().get(CLAIMED_AT).cloned());
    let broker = |volume: &PersistentVolume| {
        let is_earlier = volume.annotations().get(NAMESPACE_UID) != namespace.metadata.uid.as_ref();
        let claim = claim_of(volume).filter(|it| it.namespace.as_ref() == Some(&key.namespace))?;
        let broker = key.broker_of_claim(claim.name.as_ref()?)?;
        (is_earlier && volume.metadata.deletion_timestamp.is_none()).then_some(broker)
    };
    volumes.into_iter().filter_map(|volume| Some((broker(&volume)?, volume))).collect()
}

/// As the StatefulSet would make it, but for this volume. A larger size is asked for later.
pub fn claim(
    cluster: &BrokerCluster,
    broker: u32,
    volume: &PersistentVolume,
) -> PersistentVolumeClaim {
    let (key, spec) = (ClusterKey::of(cluster), volume.spec.clone().unwrap_or_default());
    let wanted = cluster.spec.storage.size.bytes();
    let bytes = storage(&spec.capacity).map_or(wanted, |capacity| capacity.min(wanted));
    let notes = CARRIED.into_iter().filter_map(|it| Some((it, volume.annotations().get(it)?)));
    let claim = json!({
        "metadata": {
            "name": key.claim(broker),
            "labels": key.labels(),
            "annotations": BTreeMap::from_iter(notes),
        },
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": spec.storage_class_name.unwrap_or_default(),
            "volumeAttributesClassName": spec.volume_attributes_class_name,
            "volumeName": volume.name_any(),
            "resources": {"requests": {"storage": bytes.to_string()}},
        },
    });
    serde_json::from_value(claim).expect("a valid claim")
}
