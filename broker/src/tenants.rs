//! The tenants of `guichet apply`.

use anyhow::{Context, ensure};
use guichet_admin::{AdminClient, proto};
use guichet_crds::manifest::Manifests;
use guichet_crds::{BrokerCluster, Confined, Reach, reach_of};
use guichet_model::FeatureLevel;
use tokio::time::Instant;

use crate::apply::{origin, persist};

/// Refuses a resource that reaches too far before any is applied.
pub fn check(manifests: &Manifests, running: &proto::Cluster) -> anyhow::Result<()> {
    let tenants: Vec<_> = match &manifests.cluster {
        Some(cluster) => cluster.spec.tenants.iter().map(|tenant| tenant.reach()).collect(),
        None => running.tenants.iter().map(reach_of).collect(),
    };
    // Release 0.1.0 would skip what it does not know, and so confine nobody.
    let (level, needed) = (FeatureLevel::from_wire(running.level), FeatureLevel::V2);
    let has_quotas = manifests.users.iter().any(|user| user.spec.quota.is_some());
    ensure!(
        level >= needed || (tenants.is_empty() && !has_quotas),
        "tenants and quotas need feature level {needed}, and the cluster is at level {level}"
    );
    for topic in &manifests.topics {
        check_one(topic, &tenants)
            .with_context(|| origin(manifests, "Topic", topic.topic_name()))?;
    }
    for group in &manifests.share_groups {
        check_one(group, &tenants)
            .with_context(|| origin(manifests, "ShareGroup", group.group_id()))?;
    }
    for user in &manifests.users {
        check_one(user, &tenants)
            .with_context(|| origin(manifests, "BrokerUser", &user.login()))?;
    }
    Ok(())
}

fn check_one(resource: &impl Confined, tenants: &[Reach]) -> anyhow::Result<()> {
    let Some(namespace) = resource.tenant() else { return Ok(()) };
    let reach = tenants.iter().find(|it| *it.namespace == *namespace).with_context(|| {
        format!("metadata.namespace: the cluster does not list {namespace:?} in spec.tenants")
    })?;
    Ok(resource.check_within(reach)?)
}

pub async fn declare(
    admin: &AdminClient,
    cluster: &BrokerCluster,
    running: &proto::Cluster,
    deadline: Instant,
) -> anyhow::Result<()> {
    if FeatureLevel::from_wire(running.level) < FeatureLevel::V2 {
        return Ok(());
    }
    let request = cluster.tenants_declaration();
    persist(deadline, || admin.declare_tenants(request.clone())).await?;
    for proto::TenantSpec { namespace, .. } in &running.tenants {
        if request.tenants.iter().all(|it| it.namespace != *namespace) {
            eprintln!(
                "note: {namespace} is no longer a tenant; its users are cut off, and its data stays"
            );
        }
    }
    Ok(())
}
