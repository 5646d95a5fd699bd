//! What outlives a deleted cluster if its policy is `Retain`: the volumes, and the authority that
//! its clients trust. Kubernetes removes all else.

use guichet_crds::{BrokerCluster, DeletionPolicy};
use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, Secret},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use serde_json::json;

use super::{names::CLUSTER_ID_ANNOTATION, observe, volumes::Volumes};
use crate::{context::Context, links::ClusterKey, watched::Watched, writes::set_finalizer};

/// The owners that the Secret of the certificates should have, if it has others.
pub fn new_owners(cluster: &BrokerCluster, secret: &Secret) -> Option<Vec<OwnerReference>> {
    let ours = cluster.controller_owner_ref(&())?;
    let mut owners = secret.owner_references().to_vec();
    let is_owned = owners.iter().any(|owner| owner.uid == ours.uid);
    match (cluster.spec.storage.deletion_policy, is_owned) {
        (DeletionPolicy::Retain, true) => owners.retain(|owner| owner.uid != ours.uid),
        (DeletionPolicy::Delete, false) if owners.iter().all(|it| it.controller != Some(true)) => {
            owners.push(ours);
        }
        _ => return None,
    }
    Some(owners)
}

/// Makes the Secret of the certificates go or stay with the volumes.
pub async fn set_owners(
    context: &Context,
    cluster: &BrokerCluster,
    secret: &Secret,
) -> kube::Result<()> {
    let Some(owners) = new_owners(cluster, secret) else { return Ok(()) };
    let metadata = json!({"resourceVersion": secret.resource_version(), "ownerReferences": owners});
    let (secrets, patch) = (context.beside::<Secret>(cluster), json!({"metadata": metadata}));
    secrets.patch(&secret.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}

pub async fn clean_up(context: &Context, watched: &Watched<BrokerCluster>) -> kube::Result<()> {
    match follow_policy(context, watched).await {
        // The Role of an operator for one namespace goes with that namespace, as do the claims.
        Err(kube::Error::Api(status))
            if status.is_forbidden() && context.options.watch_namespace.is_some() =>
        {
            tracing::info!("leaving the claims to Kubernetes: {}", status.message);
        }
        outcome => outcome?,
    }
    set_finalizer(context, watched, false).await
}

/// The policy is read now, in case it has just been changed.
async fn follow_policy(context: &Context, watched: &Watched<BrokerCluster>) -> kube::Result<()> {
    if let Ok(cluster) = &watched.resource {
        let key = ClusterKey::of(watched);
        let secret = context.beside::<Secret>(watched).get_opt(&key.certificates_secret()).await?;
        if let Some(secret) = secret.filter(|it| observe::is_labelled(it.meta(), cluster)) {
            set_owners(context, cluster, &secret).await?;
        }
        if cluster.spec.storage.deletion_policy == DeletionPolicy::Delete {
            delete_claims(context, watched).await?;
        }
    }
    Ok(())
}

async fn delete_claims(context: &Context, watched: &Watched<BrokerCluster>) -> kube::Result<()> {
    let (key, claims) = (ClusterKey::of(watched), context.beside::<PersistentVolumeClaim>(watched));
    for claim in observe::labelled::<PersistentVolumeClaim>(context, watched).await? {
        let held = claim.annotations().get(CLUSTER_ID_ANNOTATION);
        let is_foreign = held.is_some() && held != watched.status.cluster_id.as_ref();
        if key.broker_of_claim(&claim.name_any()).is_some() && !is_foreign {
            // The policy may have been `Retain` until a moment ago.
            if let Some(volumes) = Volumes::new(context) {
                volumes.give_up(&claim).await?;
            }
            claims.delete(&claim.name_any(), &DeleteParams::default()).await?;
        }
    }
    Ok(())
}
