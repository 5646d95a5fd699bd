//! The volumes that outlive their namespace.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{
    ResourceExt,
    api::{Patch, PostParams},
};
use serde_json::json;

use super::Actor;
use crate::{
    cluster::{
        plan::Situation,
        volumes::{Volumes, notes},
    },
    conditions::Reason,
    digest::digest,
    writes::Notice,
};

impl Actor<'_> {
    pub(super) async fn keep_volumes(&mut self) {
        let Situation { cluster, key, .. } = self.situation;
        let Some(volumes) = Volumes::new(self.context) else { return };
        let mut claims = Vec::from_iter(&self.live.claims);
        claims.retain(|claim| key.broker_of_claim(&claim.name_any()).is_some());
        let issued = self.memory.issued.clone();
        let versions = Vec::from_iter(claims.iter().map(|claim| claim.resource_version()));
        let leaf = issued.as_ref().and_then(|it| Some(it.leaf()?.digest()));
        let inputs =
            digest(json!([versions, leaf, cluster.spec.storage.deletion_policy]).to_string());
        let write = "keep the volumes through a deletion of the namespace";
        if claims.is_empty() || self.memory.are_volumes_kept(&inputs) || self.was_refused(write) {
            return;
        }
        let kept = volumes.keep(cluster, &claims, issued.as_ref()).await;
        if kept.is_ok() {
            self.memory.note_volumes_kept(inputs);
        }
        let outcome = kept.map(|()| None).map_err(Into::into);
        self.conclude(write.into(), Reason::KubernetesRefused, outcome).await;
    }

    pub(super) async fn take_volume_back(&self, broker: u32) -> kube::Result<Notice> {
        let Situation { cluster, key, facts, .. } = self.situation;
        let volume = &facts.left_behind[&broker];
        let (claims, claim) =
            (self.api::<PersistentVolumeClaim>(), notes::claim(cluster, broker, volume));
        // Somebody has made one by hand, as from a snapshot. With the labels, the next pass sees it.
        if claims.get_opt(&key.claim(broker)).await?.is_some() {
            let patch = Patch::Merge(json!({"metadata": {"labels": key.labels()}}));
            claims.patch(&key.claim(broker), &Default::default(), &patch).await?;
            let note = format!("{} keeps the claim that was made for it.", key.pod(broker));
            return Ok(self.about_pod(broker, Notice::normal("VolumeTakenBack", note)));
        }
        Volumes::new(self.context).expect("it has found this one").reserve(volume).await?;
        claims.create(&PostParams::default(), &claim).await?;
        let note = format!(
            "{} has the volume {} again, which outlived its namespace.",
            key.pod(broker),
            volume.name_any()
        );
        Ok(self.about_pod(broker, Notice::normal("VolumeTakenBack", note)))
    }
}
