//! What a resource may do with, and learn of, a cluster in another namespace.

use std::sync::Arc;

use guichet_admin::proto::Owner;
use guichet_crds::BrokerCluster;

use super::{Declared, living_cluster};
use crate::{
    conditions::{Reason, Report, sentence},
    context::Context,
    links::{Brokers, ClusterKey, Links, Tenants},
};

/// The brokers, or why the resource cannot use them. `None` if its cluster has had no pass.
pub async fn link<K: Declared>(
    context: &Context,
    resource: &K,
) -> kube::Result<Option<Result<Brokers, Report>>> {
    let key = ClusterKey::named_by(resource);
    let link = || context.links.get(&key).map(|link| link.map_err(Report::waiting));
    if resource.tenant().is_none() {
        return Ok(link());
    }
    if !context.watches(&key.namespace) {
        return Ok(Some(Err(Report::stuck(Reason::NotAdmitted.because(format_args!(
            "The operator watches only this namespace, so it cannot use a BrokerCluster in {}. \
             Install its chart without watchNamespace.",
            key.namespace
        ))))));
    }
    let tenants = match context.links.tenants(&key) {
        Some(tenants) => tenants,
        None => {
            let cluster = living_cluster(context, resource).await?.and_then(|it| it.resource.ok());
            Arc::new(cluster.map(|it| Tenants::of(&it, None)).unwrap_or_default())
        }
    };
    // This comes before anything that would tell how the cluster fares.
    if let Err(refusal) = check_listed(resource, &tenants) {
        return Ok(Some(Err(refusal)));
    }
    Ok(link().map(|link| link.and_then(|it| check_in_force(resource, &tenants).map(|()| it))))
}

fn check_listed<K: Declared>(resource: &K, tenants: &Tenants) -> Result<(), Report> {
    let reach = resource.tenant().and_then(|namespace| tenants.listed.get(namespace));
    resource.check_within(reach.ok_or_else(|| not_admitted(resource))?).map_err(|error| {
        Report::stuck(
            Reason::OutsideTenant
                .because(format_args!("{} Nothing of this spec is applied.", sentence(error))),
        )
    })
}

/// Brokers that have no such tenant may be too old to know that they should confine it.
fn check_in_force<K: Declared>(resource: &K, tenants: &Tenants) -> Result<(), Report> {
    let reach = resource.tenant().and_then(|namespace| tenants.in_force.get(namespace));
    if reach.is_some_and(|reach| resource.check_within(reach).is_ok()) {
        return Ok(());
    }
    Err(Report::waiting(Reason::ClusterNotReady.because(format_args!(
        "The BrokerCluster {} has not applied its entry for this namespace yet. If this lasts, its \
         conditions tell its owner why.",
        resource.cluster()
    ))))
}

/// The same for a cluster that does not exist, so that a stranger cannot find out which do.
pub fn not_admitted<K: Declared>(resource: &K) -> Report {
    let ClusterKey { namespace, name } = ClusterKey::named_by(resource);
    Report::stuck(Reason::NotAdmitted.because(format_args!(
        "The namespace {namespace} has no BrokerCluster named {name} that lists {} in \
         spec.tenants. This {} is set up as soon as it has.",
        resource.tenant().unwrap_or_default(),
        K::NOUN
    )))
}

/// Whether it is of its cluster's own namespace, or of a tenant's.
pub fn is_welcome<K: Declared>(links: &Links, resource: &K) -> bool {
    resource.tenant().is_none_or(|namespace| {
        let tenants = links.tenants(&ClusterKey::named_by(resource));
        tenants.is_some_and(|it| it.listed.contains_key(namespace))
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The name of its topic or group is its own.
    Owns,
    /// Its namespace is a tenant, but not one that has that name.
    Outside,
    Stranger,
}

/// `cluster` is `None` if its spec cannot be read.
pub fn standing<K: Declared>(resource: &K, cluster: Option<&BrokerCluster>) -> Standing {
    let Some(namespace) = resource.tenant() else { return Standing::Owns };
    let mut listed = cluster.into_iter().flat_map(|it| &it.spec.tenants);
    match listed.find(|it| *it.namespace == *namespace) {
        Some(tenant) if tenant.reach().owns(&resource.name_in_brokers()) => Standing::Owns,
        Some(_) => Standing::Outside,
        None => Standing::Stranger,
    }
}

/// Whether `owner` is of another tenant, which was removed or no longer has the name's prefix. Its
/// resource may linger, and must not keep the name from whom it has been given to.
pub fn has_lost_name<K: Declared>(owner: &Owner, resource: &K, tenants: &Tenants) -> bool {
    let Some(namespace) = owner.tenant.as_deref() else { return false };
    let name = resource.name_in_brokers();
    let mut reaches =
        [&tenants.listed, &tenants.in_force].into_iter().flat_map(|it| it.get(namespace));
    resource.tenant() != Some(namespace) && !reaches.any(|reach| reach.owns(&name))
}

/// A tenant is not told what other namespaces hold.
pub fn as_known_to<K: Declared>(resource: &K, owner: &Owner) -> String {
    let (kind, name) = (K::kind(&()), &owner.name);
    match (owner.tenant.as_deref(), resource.tenant()) {
        (theirs, ours) if theirs == ours => format!("the {kind} {name}"),
        (Some(namespace), None) => format!("the {kind} {name} in the namespace {namespace}"),
        _ => format!("a {kind} in another namespace"),
    }
}

#[cfg(test)]
mod tests {
    use guichet_admin::proto;
    use guichet_crds::Topic;
    use serde_json::{Value, json};

    use super::*;

    fn cluster(tenants: Value) -> BrokerCluster {
        let spec = json!({"replicas": 1, "storage": {"size": "1Gi"}, "tenants": tenants});
        serde_json::from_value(json!({"metadata": {"name": "main"}, "spec": spec})).unwrap()
    }

    fn tenants(listed: Value, in_force: Value) -> Tenants {
        let tenants = cluster(in_force).tenants_declaration().tenants;
        Tenants::of(&cluster(listed), Some(&proto::Cluster { tenants, ..Default::default() }))
    }

    fn topic(namespace: &str, name: &str) -> Topic {
        let spec =
            json!({"clusterRef": {"name": "main", "namespace": "platform"}, "partitions": 1});
        let metadata = json!({"name": name, "namespace": namespace});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn owner(tenant: Option<&str>) -> Owner {
        Owner { uid: "1".into(), name: "secret-plan".into(), tenant: tenant.map(Into::into) }
    }

    fn shop() -> Value {
        json!([{"namespace": "shop"}])
    }

    #[test]
    fn a_stranger_cannot_tell_a_cluster_that_refuses_it_from_none() {
        let stranger = topic("bank", "shop.orders");
        let refusal = check_listed(&stranger, &tenants(shop(), shop())).unwrap_err();
        assert_eq!(refusal.stalled[0].reason, Reason::NotAdmitted);
        assert_eq!(check_listed(&stranger, &Tenants::default()), Err(refusal));
    }

    #[test]
    fn a_resource_needs_the_word_of_both_the_spec_and_the_brokers() {
        let orders = topic("shop", "shop.orders");
        let added = tenants(shop(), json!([]));
        assert!(check_listed(&orders, &added).is_ok() && check_in_force(&orders, &added).is_err());
        let narrowed = tenants(json!([{"namespace": "shop", "prefixes": ["shop.a"]}]), shop());
        let refusal = check_listed(&orders, &narrowed).unwrap_err();
        assert_eq!(refusal.stalled[0].reason, Reason::OutsideTenant);
        assert_eq!(check_in_force(&orders, &narrowed), Ok(()));
    }

    #[test]
    fn only_a_resource_that_still_has_its_name_may_delete_data() {
        let of = |namespace, name| standing(&topic(namespace, name), Some(&cluster(shop())));
        assert_eq!([of("shop", "shop.a"), of("platform", "any")], [Standing::Owns; 2]);
        assert_eq!(
            [of("shop", "bank.a"), of("bank", "bank.a")],
            [Standing::Outside, Standing::Stranger]
        );
    }

    #[test]
    fn a_name_is_taken_only_from_a_tenant_that_has_lost_it() {
        let (wanting, held) = (topic("platform", "shop.orders"), owner(Some("shop")));
        for kept in
            [tenants(shop(), shop()), tenants(json!([]), shop()), tenants(shop(), json!([]))]
        {
            assert!(!has_lost_name(&held, &wanting, &kept));
        }
        assert!(has_lost_name(&held, &wanting, &Tenants::default()));
        assert!(!has_lost_name(&owner(None), &topic("shop", "shop.orders"), &Tenants::default()));
    }

    #[test]
    fn a_conflict_names_no_resource_of_others_to_a_tenant() {
        let told = |namespace, tenant| as_known_to(&topic(namespace, "shop.a"), &owner(tenant));
        assert_eq!(told("shop", None), "a Topic in another namespace");
        assert_eq!(told("shop", Some("shop")), "the Topic secret-plan");
        assert_eq!(told("platform", Some("shop")), "the Topic secret-plan in the namespace shop");
    }
}
