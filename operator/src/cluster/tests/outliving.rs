//! Volumes that outlive their namespace.

use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim};

use super::*;
use crate::cluster::volumes::notes;

fn namespace(uid: &str) -> Namespace {
    serde_json::from_value(json!({"metadata": {"name": "shop", "uid": uid}})).unwrap()
}

fn claim(year: u32) -> PersistentVolumeClaim {
    let metadata = json!({
        "name": "data-main-1", "uid": "claim", "creationTimestamp": format!("{year}-01-01T00:00:00Z"),
        "annotations": {"guichet.dev/cluster-id": ID},
    });
    serde_json::from_value(json!({"metadata": metadata})).unwrap()
}

fn patched(volume: &PersistentVolume, patch: Value) -> PersistentVolume {
    let mut volume = json!(volume);
    // As a merge patch, in which null removes.
    DeepMerge::merge_from(&mut volume, patch);
    serde_json::from_value(volume).unwrap()
}

/// A dynamic volume of main-1 that is kept, and whose claim has gone since.
fn kept(name: &str, year: u32) -> PersistentVolume {
    let volume = serde_json::from_value(json!({
        "metadata": {"name": name, "annotations": {}},
        "spec": {
            "persistentVolumeReclaimPolicy": "Delete", "storageClassName": "fast",
            "capacity": {"storage": "1Gi"},
            "claimRef": {"namespace": "shop", "name": "data-main-1", "uid": "claim"},
        },
        "status": {"phase": "Released"},
    }));
    let (volume, cluster) = (volume.unwrap(), resource(json!({})));
    patched(&volume, notes::change(&cluster, &namespace("first"), &claim(year), &volume).unwrap())
}

fn policy(volume: &PersistentVolume) -> Value {
    json!(volume)["spec"]["persistentVolumeReclaimPolicy"].take()
}

#[test]
fn a_volume_is_retained_with_one_write_and_gets_its_own_policy_back() {
    let volume = kept("a", 2030);
    let change = |spec| notes::change(&resource(spec), &namespace("first"), &claim(2030), &volume);
    assert_eq!((policy(&volume), change(json!({}))), (json!("Retain"), None));
    let released =
        patched(&volume, change(json!({"storage": {"deletionPolicy": "Delete"}})).unwrap());
    assert_eq!(policy(&released), "Delete");
    assert!(!json!(released).to_string().contains("guichet.dev"));

    let mut forged = claim(2030);
    forged.metadata.uid = Some("another".into());
    assert!(notes::is_bound_to(&volume, &claim(2030)) && !notes::is_bound_to(&volume, &forged));
}

#[test]
fn only_a_claim_that_is_deleted_in_a_living_namespace_gives_its_volume_up() {
    let (volume, mut going) = (kept("a", 2030), namespace("first"));
    going.metadata.deletion_timestamp = claim(2031).metadata.creation_timestamp;
    let verdicts = [namespace("first"), going, namespace("second")];
    assert_eq!(verdicts.map(|it| notes::was_given_up(&volume, &it)), [true, false, false]);
    let bound = patched(&volume, json!({"status": {"phase": "Bound"}}));
    assert!(!notes::was_given_up(&bound, &namespace("first")));
    let forgotten = patched(&volume, notes::forget());
    assert!(forgotten.metadata.labels.is_none_or(|it| it.is_empty()));
    assert_eq!(forgotten.spec.unwrap().persistent_volume_reclaim_policy.unwrap(), "Retain");
}

#[test]
fn a_new_namespace_takes_each_brokers_last_volume_back_before_any_pod_starts() {
    let cluster = resource(json!({"storage": {"size": "5Gi"}}));
    let reused =
        patched(&kept("reused", 2040), json!({"spec": {"claimRef": {"namespace": "other"}}}));
    let volumes = vec![kept("later", 2031), kept("earlier", 2030), reused];
    let left =
        |uid| notes::left_behind(&ClusterKey::of(&cluster), &namespace(uid), volumes.clone());
    assert!(left("first").is_empty());

    let mut world = World::unfounded(3);
    world.facts = Facts { left_behind: left("second"), ..Facts::default() };
    let plan = world.plan();
    assert_eq!((plan.steps, plan.holds_pods), (vec![Step::TakeVolumeBack(1)], true));
    let claim = notes::claim(&cluster, 1, &world.facts.left_behind[&1]);
    let facts = VolumeClaimFacts::of(&claim);
    assert_eq!((facts.requested_bytes, facts.cluster_id.as_deref()), (Some(GIB), Some(ID)));
    assert_eq!(claim.spec.unwrap().volume_name.unwrap(), "later");
}
