//! What a cluster keeps from release 0.1.0, so that an upgrade of the operator neither locks its
//! clients out nor restarts it for nothing.

use guichet_crds::{BrokerCluster, BrokerClusterSpec, BrokerClusterStatus, Logins};
use k8s_openapi::api::networking::v1::NetworkPolicy;

use super::{
    facts::Facts,
    listeners::Listeners,
    names::TLS,
    plan::{Plan, Situation},
};
use crate::conditions::Reason;

/// The status carries both from one pass to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inherited {
    /// It runs without logins on a spec that now means logins.
    pub is_undecided: bool,
    /// Its NetworkPolicy lets anybody reach the client ports.
    pub admits_anybody: bool,
}

impl Inherited {
    /// `present` are the listeners of the pods, and last those of the StatefulSet's template.
    pub fn of(
        spec: &BrokerClusterSpec,
        status: &BrokerClusterStatus,
        present: &[Listeners],
        has_set: bool,
        policy: Option<&NetworkPolicy>,
    ) -> Self {
        // Any pods are then those of a deleted cluster of this name.
        if status.cluster_id.is_none() && !has_set {
            return Self::default();
        }
        let template = &present[present.len().saturating_sub(1)..];
        let present = if status.cluster_id.is_none() { template } else { present };
        // Release 0.1.0 writes a status without this field, also after a rollback.
        let (had_no_logins, admitted_anybody) = match status.logins {
            Some(logins) => (logins == Logins::Undecided, status.admits_anybody == Some(true)),
            None => {
                let has_run = status.cluster_id.is_some();
                let is_open = present.iter().any(|it| !it.authenticates);
                (is_open || (has_run && present.is_empty()), policy.map_or(has_run, admits_anybody))
            }
        };
        let port = format!(":{}", TLS.number);
        let has_tls = (present.last().map(|it| it.tls))
            .or(status.bootstrap_servers.as_ref().map(|it| it.ends_with(&port)));
        // Whoever has added or removed `tls` since then has chosen, and gets what that means now.
        let is_as_it_ran = (spec.security().former_meaning())
            .is_some_and(|former| has_tls.is_none_or(|has_tls| has_tls == former.tls.is_some()));
        let wanted = &spec.network_policy;
        Self {
            is_undecided: had_no_logins && is_as_it_ran,
            admits_anybody: admitted_anybody && wanted.enabled && wanted.clients_from.is_none(),
        }
    }

    /// The cluster as it is to run, with all that it keeps spelt out.
    pub fn spell_out(self, cluster: &BrokerCluster) -> BrokerCluster {
        let mut cluster = cluster.clone();
        if self.is_undecided {
            cluster.spec.security = cluster.spec.security().former_meaning();
            // The API server took it to have the logins that it lacks.
            let security = cluster.spec.security().clone();
            cluster.spec.external.take_if(|it| it.validate(&security).is_err());
        }
        if self.admits_anybody {
            cluster.spec.network_policy.clients_from = Some(Vec::new());
        }
        cluster
    }
}

/// The second rule is the clients'.
fn admits_anybody(policy: &NetworkPolicy) -> bool {
    let rule = policy.spec.as_ref().and_then(|spec| spec.ingress.as_ref()?.get(1));
    rule.is_some_and(|rule| rule.from.as_ref().is_none_or(Vec::is_empty))
}

/// Whether the pods are to keep the `former` listeners, since nothing else restarts them. `facts`
/// are about a template with those.
pub fn keeps_pods(facts: &Facts, former: &Listeners) -> bool {
    // A tag that was pushed again brings a broker which does not start on the former variables.
    let mut failures = facts.pods.values().filter_map(|pod| pod.failure.as_ref());
    let is_refused = failures.any(|failure| failure.contains("--allow-unauthenticated"));
    let is_unchanged = match &facts.set {
        Some(set) => set.has_template,
        None => {
            let mut pods = facts.pods.values();
            pods.len() > 0
                && pods.all(|it| it.listeners == *former && it.image == facts.wanted_image)
        }
    };
    is_unchanged && !is_refused
}

pub fn logins(Situation { cluster, facts, .. }: Situation) -> Logins {
    match cluster.spec.mechanism() {
        _ if facts.inherited.is_undecided => Logins::Undecided,
        Some(_) => Logins::Required,
        None => Logins::NotRequired,
    }
}

pub fn report(Situation { cluster, facts, .. }: Situation, plan: &mut Plan) {
    if !facts.inherited.is_undecided {
        return;
    }
    let ways = match cluster.spec.tls() {
        None => {
            "To keep it open, set spec.security.allowPlaintext to true. To close it, apply \
             BrokerUsers and set spec.security to {authentication: {}, allowPlaintext: true}, move \
             the clients to their Secrets, and then remove allowPlaintext."
        }
        Some(_) => {
            "To go on without them, set spec.security.authentication.type to None. To require \
             them, apply BrokerUsers and set it to ScramSha512."
        }
    };
    plan.report.stalled.push(Reason::SecurityUndecided.because(format_args!(
        "This cluster has no logins, and they are now the default. It keeps running as it is, and a spec.external \
         that counts on logins is not applied. {ways}"
    )));
}
