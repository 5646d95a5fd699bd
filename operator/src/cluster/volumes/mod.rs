//! Keeps a cluster's data and authority through the deletion of its namespace.
//!
//! Claims go with their namespace, and most storage classes then delete the volumes. So the volumes
//! are set to `Retain` for as long as they have their claims, and a copy of the certificates lies in
//! the operator's namespace for as long as the volumes exist. A cluster of the same name, in a new
//! namespace of the same name, takes both back.

pub mod notes;

use std::collections::BTreeMap;

use guichet_crds::{BrokerCluster, DeletionPolicy};
use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim, Secret};
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
    core::ObjectMeta,
};
use serde_json::{Value, json};
use tracing::{info, warn};

use self::notes::NAMESPACE_LABEL;
use super::{certificates::Issued, memory::VOLUMES_PERIOD, names::CLUSTER_LABEL};
use crate::{context::Context, links::ClusterKey};

pub struct Volumes {
    volumes: Api<PersistentVolume>,
    namespaces: Api<Namespace>,
    copies: Api<Secret>,
}

impl Volumes {
    /// `None` if the operator was not given the rights.
    pub fn new(Context { client, options, .. }: &Context) -> Option<Self> {
        options.retain_volumes.then(|| Self {
            volumes: Api::all(client.clone()),
            namespaces: Api::all(client.clone()),
            copies: Api::default_namespaced(client.clone()),
        })
    }

    /// Makes the volumes of `claims`, and the copy of `issued`, as the cluster's policy asks.
    pub async fn keep(
        &self,
        cluster: &BrokerCluster,
        claims: &[&PersistentVolumeClaim],
        issued: Option<&Issued>,
    ) -> kube::Result<()> {
        let key = ClusterKey::of(cluster);
        let (namespace, mut owners) = (self.namespaces.get(&key.namespace).await?, Vec::new());
        for claim in claims {
            let Some(name) = claim.spec.as_ref().and_then(|it| it.volume_name.as_ref()) else {
                continue;
            };
            let volume = self.volumes.get_opt(name).await?;
            let Some(volume) = volume.filter(|it| notes::is_bound_to(it, claim)) else { continue };
            let change = notes::change(cluster, &namespace, claim, &volume);
            if let Some(patch) = change.filter(|_| claim.metadata.deletion_timestamp.is_none()) {
                self.patch(&volume, patch).await?;
            }
            owners.extend(volume.owner_ref(&()));
        }
        let is_retained = cluster.spec.storage.deletion_policy == DeletionPolicy::Retain;
        let Some(issued) = issued.filter(|_| is_retained && !owners.is_empty()) else {
            return Ok(());
        };

        let (name, data) = (copy_name(&key), Some(issued.data()));
        let stored = self.copies.get_opt(&name).await?;
        if stored.as_ref().is_some_and(|it| it.data == data && it.owner_references() == owners) {
            return Ok(());
        }
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            owner_references: Some(owners),
            ..ObjectMeta::default()
        };
        let copy = Secret { metadata, data, ..Secret::default() };
        match stored {
            Some(_) => self.copies.patch(&name, &PatchParams::default(), &Patch::Merge(copy)).await,
            None => self.copies.create(&PostParams::default(), &copy).await,
        }
        .map(drop)
    }

    pub async fn left_behind(
        &self,
        key: &ClusterKey,
    ) -> kube::Result<BTreeMap<u32, PersistentVolume>> {
        let labels = format!("{CLUSTER_LABEL}={},{NAMESPACE_LABEL}={}", key.name, key.namespace);
        let volumes = self.volumes.list(&ListParams::default().labels(&labels)).await?.items;
        if volumes.is_empty() {
            return Ok(BTreeMap::new());
        }
        Ok(notes::left_behind(key, &self.namespaces.get(&key.namespace).await?, volumes))
    }

    pub async fn certificates(&self, key: &ClusterKey) -> kube::Result<Option<Issued>> {
        Ok(self.copies.get_opt(&copy_name(key)).await?.as_ref().and_then(Issued::read))
    }

    /// For a claim that the operator is about to delete. Its volume then goes as its class says.
    pub async fn give_up(&self, claim: &PersistentVolumeClaim) -> kube::Result<()> {
        let Some(name) = claim.spec.as_ref().and_then(|it| it.volume_name.as_ref()) else {
            return Ok(());
        };
        let is_kept = |it: &PersistentVolume| {
            notes::is_bound_to(it, claim) && it.labels().contains_key(NAMESPACE_LABEL)
        };
        match self.volumes.get_opt(name).await?.filter(is_kept) {
            Some(volume) => self.patch(&volume, notes::release(&volume)).await,
            None => Ok(()),
        }
    }

    /// Leaves the volume reserved for the next claim of the name that its last one had.
    pub async fn reserve(&self, volume: &PersistentVolume) -> kube::Result<()> {
        self.patch(volume, json!({"spec": {"claimRef": {"uid": null, "resourceVersion": null}}}))
            .await
    }

    /// With the version, so that nothing is done to a volume that has changed since it was judged.
    async fn patch(&self, volume: &PersistentVolume, mut patch: Value) -> kube::Result<()> {
        patch["metadata"]["resourceVersion"] = json!(volume.resource_version());
        let (name, params) = (volume.name_any(), PatchParams::default());
        self.volumes.patch(&name, &params, &Patch::Merge(patch)).await.map(drop)
    }

    async fn forget_given_up(&self, labels: &str) -> kube::Result<()> {
        let volumes = self.volumes.list(&ListParams::default().labels(labels)).await?;
        for volume in volumes.into_iter().filter(notes::has_lost_its_claim) {
            let namespace = self.namespaces.get_opt(&volume.labels()[NAMESPACE_LABEL]).await?;
            if namespace.is_some_and(|namespace| notes::was_given_up(&volume, &namespace)) {
                self.patch(&volume, notes::forget()).await?;
                info!(
                    "The volume {} has lost its claim, and is kept until you delete it.",
                    volume.name_any()
                );
            }
        }
        Ok(())
    }
}

/// Sees to it that no cluster takes back a volume whose claim was deleted on purpose. That may be
/// long after its cluster has gone. Never returns.
pub async fn sweep(context: &Context) {
    let Some(volumes) = Volumes::new(context) else { return std::future::pending().await };
    let labels = match &context.options.watch_namespace {
        Some(namespace) => format!("{NAMESPACE_LABEL}={namespace}"),
        None => NAMESPACE_LABEL.into(),
    };
    loop {
        // One that runs out of time is taken up by the next.
        if let Ok(Err(error)) =
            tokio::time::timeout(VOLUMES_PERIOD, volumes.forget_given_up(&labels)).await
        {
            warn!(%error, "volumes without a claim were not looked for");
        }
        tokio::time::sleep(VOLUMES_PERIOD).await;
    }
}

fn copy_name(key: &ClusterKey) -> String {
    format!("{}.{}", key.namespace, key.certificates_secret())
}
