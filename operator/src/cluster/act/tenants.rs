//! Tells the brokers of their tenants. A pause or a roll must not keep a removed one's access open.

use guichet_admin::{
    FeatureLevel,
    proto::{self, DeclareTenantsRequest, TenantSpec},
};
use guichet_crds::BrokerCluster;

use super::Actor;
use crate::{
    conditions::{Finding, Reason, Report, sentence},
    writes::{Notice, announce},
};

impl Actor<'_> {
    pub(super) async fn keep_tenants(&mut self) {
        let (cluster, current) = (self.situation.cluster, self.situation.facts.current());
        let only_namespace = self.context.options.watch_namespace.as_deref();
        let (tenants, report) = plan(cluster, current);
        self.plan.report.stalled.extend(unwatched(cluster, only_namespace));
        self.plan.report.put_first(report);
        let write = "apply spec.tenants";
        if let Some(tenants) = tenants
            && !self.was_refused(write)
        {
            let note = format!("The brokers now have {} tenants.", tenants.len());
            let declared = self.members().declare_tenants(DeclareTenantsRequest { tenants }).await;
            let outcome = declared.map(|_| Some(Notice::normal("TenantsChanged", note)));
            if let Some(warning) = cluster.tenants_warning().filter(|_| outcome.is_ok()) {
                announce(self.context, cluster, warning.into()).await;
            }
            self.conclude(write.into(), Reason::InvalidSpec, outcome.map_err(Into::into)).await;
        }
    }
}

/// The tenants to declare, unless the brokers have them, and what is wrong with those in the spec.
fn plan(
    cluster: &BrokerCluster,
    current: Option<&proto::Cluster>,
) -> (Option<Vec<TenantSpec>>, Report) {
    let mut wanted = cluster.tenants_declaration().tenants;
    let level = current.map(|it| FeatureLevel::from_wire(it.level));
    let fault = match (cluster.check_tenants(), level) {
        (Err(error), _) => Some(error.to_string()),
        (_, Some(level)) if level < FeatureLevel::V2 && !wanted.is_empty() => Some(format!(
            "spec.tenants needs feature level {}, and the cluster is at level {level}",
            FeatureLevel::V2
        )),
        _ => None,
    };
    let mut report = Report::default();
    if let Some(fault) = fault {
        report = Report::stuck(Reason::InvalidSpec.because(format_args!(
            "{} Until that is put right, no tenant is added or changed.",
            sentence(fault)
        )));
        // A mistake in one entry must not keep the removal of another from taking effect.
        let in_force = current.into_iter().flat_map(|it| &it.tenants);
        let is_listed = |old: &&TenantSpec| wanted.iter().any(|it| it.namespace == old.namespace);
        wanted = in_force.filter(is_listed).cloned().collect();
    }
    (current.filter(|it| it.tenants != wanted).map(|_| wanted), report)
}

fn unwatched(cluster: &BrokerCluster, only_namespace: Option<&str>) -> Option<Finding> {
    let only = only_namespace.filter(|_| !cluster.spec.tenants.is_empty())?;
    Some(Reason::TenantsNotWatched.because(format_args!(
        "The operator watches only the namespace {only}, so it does not see the resources of \
         spec.tenants. Install its chart without watchNamespace."
    )))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn cluster(tenants: Value) -> BrokerCluster {
        let spec = json!({"replicas": 1, "storage": {"size": "1Gi"}, "tenants": tenants});
        let metadata = json!({"name": "main", "namespace": "platform"});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn brokers_with(tenants: Value) -> proto::Cluster {
        let tenants = cluster(tenants).tenants_declaration().tenants;
        proto::Cluster { tenants, level: 2, ..Default::default() }
    }

    #[test]
    fn only_a_change_is_declared() {
        let (shop, bank) = (json!({"namespace": "shop"}), json!({"namespace": "bank"}));
        let brokers = brokers_with(json!([bank, shop]));
        assert_eq!(plan(&cluster(json!([shop, bank])), Some(&brokers)), (None, Report::default()));
        assert_eq!(plan(&cluster(json!([])), Some(&brokers)).0, Some(Vec::new()));
        assert_eq!(plan(&cluster(json!([])), None).0, None);
    }

    #[test]
    fn a_list_that_is_refused_still_removes_whom_it_leaves_out() {
        let brokers = brokers_with(json!([{"namespace": "bank"}, {"namespace": "shop"}]));
        for mistake in
            [json!({"namespace": "a", "prefixes": ["sh"]}), json!({"namespace": "platform"})]
        {
            let (tenants, report) =
                plan(&cluster(json!([{"namespace": "shop"}, mistake])), Some(&brokers));
            assert_eq!(tenants.unwrap(), brokers.tenants[1..]);
            assert_eq!(report.stalled[0].reason, Reason::InvalidSpec);
        }
    }

    #[test]
    fn brokers_at_level_1_are_told_of_no_tenant() {
        let old = proto::Cluster::default();
        let (tenants, report) = plan(&cluster(json!([{"namespace": "shop"}])), Some(&old));
        assert_eq!(tenants, None);
        assert!(report.stalled[0].message.contains("feature level 2"));
        assert_eq!(plan(&cluster(json!([])), Some(&old)), (None, Report::default()));
    }

    #[test]
    fn an_operator_for_one_namespace_says_that_it_serves_no_tenant() {
        let shared = cluster(json!([{"namespace": "shop"}]));
        assert_eq!(unwatched(&shared, Some("platform")).unwrap().reason, Reason::TenantsNotWatched);
        assert_eq!(unwatched(&shared, None).or(unwatched(&cluster(json!([])), Some("a"))), None);
    }
}
