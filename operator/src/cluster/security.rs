//! What a pass does about certificates, and what it has to say of security.

use std::collections::BTreeSet;

use guichet_crds::{BrokerCluster, Tls};
use rustls::pki_types::ServerName;

use super::{
    certificates::{Certificate, Order, Provided},
    external,
    facts::Facts,
    plan::{Plan, Situation, Step},
};
use crate::{
    conditions::{Reason, Report},
    links::ClusterKey,
};

pub fn plan(situation: Situation, plan: &mut Plan) {
    let Situation { cluster, facts, .. } = situation;
    let spec = &cluster.spec;
    if (spec.tls().is_some() && !spec.reconcile_paused)
        || facts.listeners().any(|it| it.needs_certificates())
    {
        let hosts = issued_hosts(situation, plan.pods);
        plan.order = Some(match (spec.tls(), &facts.issued) {
            (Some(tls), _) => Order::new(tls, hosts),
            (None, Some(issued)) => Order::like(issued, hosts),
            (None, None) => Order::new(&Tls::default(), hosts),
        });
    }
    check_provided(situation, plan);
    if spec.mechanism().is_some() && spec.has_plaintext() {
        plan.report.degraded.push(Reason::PlaintextOpen.because(
            "Whoever reaches port 9092 has every right, without a login. Remove \
             spec.security.allowPlaintext once all clients use port 9093.",
        ));
    }
}

/// Any change to a pod makes its kubelet refresh its volumes now, and not within two minutes.
pub fn refreshes(Situation { facts, .. }: Situation) -> Vec<Step> {
    let Some(issued) = facts.issued.as_ref().and_then(|it| it.leaf()) else { return Vec::new() };
    let provided = facts.provided.iter().chain(&facts.provided_outside).flatten();
    let provided = provided.map(|provided| &provided.leaf);
    let digest: String = provided.chain([issued]).map(Certificate::digest).collect();
    (facts.pods.iter())
        .filter(|(_, pod)| pod.listeners.needs_certificates() && !pod.is_terminating)
        .filter(|(_, pod)| pod.certificates.as_ref() != Some(&digest))
        .map(|(&broker, _)| Step::RefreshCertificates { broker, digest: digest.clone() })
        .collect()
}

fn issued_hosts(situation: Situation, pods: u32) -> BTreeSet<String> {
    let Situation { key, facts, .. } = situation;
    let (name, namespace) = (&key.name, &key.namespace);
    let short = [
        name.clone(),
        format!("{name}.{namespace}"),
        key.bootstrap_host(None),
        // The operator may not know the cluster's domain, and naming the usual one costs nothing.
        key.bootstrap_host(Some("cluster.local")),
    ];
    let domains = facts.listeners().map(|it| &it.domain).chain([&facts.domain, &None]);
    let inside = BTreeSet::from_iter(domains).into_iter();
    let inside = inside.flat_map(|domain| key.inside_hosts(pods, domain.as_deref()));
    let outside = (0..pods)
        .flat_map(|it| [external::wanted(situation, it), external::advertised(situation, it)])
        .filter_map(|address| Some(address?.host));
    // In a namespace of digits, one of them is no host name, and would never be seen to be named.
    let short = short.into_iter().filter(|host| ServerName::try_from(host.as_str()).is_ok());
    inside.chain(short).chain(outside).collect()
}

/// The domain that new pods advertise. A provided certificate that names only the short hosts, as
/// it had to for release 0.1.0, keeps them short.
pub fn domain<'a>(
    cluster: &BrokerCluster,
    facts: &'a Facts,
    known: Option<&'a str>,
) -> Option<&'a str> {
    let key = ClusterKey::of(cluster);
    match &facts.provided {
        None => known,
        Some(Err(_)) => facts.set.as_ref().map_or(known, |set| set.listeners.domain.as_deref()),
        Some(Ok(Provided { leaf, .. })) => {
            let long = key.inside_hosts(cluster.spec.replicas.get(), known);
            let will_do = long.iter().all(|host| leaf.names(host));
            known.filter(|_| will_do || !leaf.names(&key.bootstrap_host(None)))
        }
    }
}

/// A Secret that the spec names, and what is asked of its certificate.
struct Demand<'a> {
    name: &'a str,
    provided: &'a Result<Provided, String>,
    /// The hosts that clients are given now.
    in_use: Vec<String>,
    /// Those that they will be given once it names them.
    to_come: Vec<String>,
    /// Clients inside Kubernetes are being shown it.
    is_vital: bool,
}

fn check_provided(situation: Situation, plan: &mut Plan) {
    let Situation { cluster, facts, key, .. } = situation;
    let wanted = |broker| Some(external::wanted(situation, broker)?.host);
    let in_use = |broker| {
        wanted(broker).filter(|host| {
            external::advertised(situation, broker).is_some_and(|it| it.host == *host)
        })
    };
    let mut outside: (Vec<_>, Vec<_>) =
        ((0..plan.pods).filter_map(in_use).collect(), (0..plan.pods).filter_map(wanted).collect());

    if let Some((name, provided)) =
        cluster.spec.external_secret().zip(facts.provided_outside.as_ref())
    {
        let (in_use, to_come) = std::mem::take(&mut outside);
        check(facts, Demand { name, provided, in_use, to_come, is_vital: false }, plan);
        let ignoring = situation.pod_names(facts.pods.iter().filter_map(|(&broker, pod)| {
            let shows_none = facts.identity(broker)?.external_certificate.is_none();
            (pod.listeners.external_secret.is_some() && shows_none).then_some(broker)
        }));
        if ignoring.count > 0 {
            let message = format!("spec.external.tls needs a newer image on {ignoring}.");
            plan.report.stalled.push(Reason::InvalidSpec.because(message));
        }
    }
    let name = cluster.spec.tls().and_then(|tls| tls.secret_name.as_deref());
    if let Some((name, provided)) = name.zip(facts.provided.as_ref()) {
        let (mut in_use, to_come) = outside;
        in_use.extend(key.inside_hosts(plan.pods, facts.domain.as_deref()));
        let is_vital = facts.listeners().any(|it| it.provided_secret.as_deref() == Some(name));
        check(facts, Demand { name, provided, in_use, to_come, is_vital }, plan);
    }
}

/// No pod is started or restarted onto a certificate that clients would refuse.
fn check(facts: &Facts, demand: Demand, plan: &mut Plan) {
    let Demand { name, provided, in_use, to_come, is_vital } = demand;
    let invalid = |problem: &str| {
        Reason::CertificateInvalid.because(format_args!("The Secret {name} {problem}."))
    };
    let is_valid = |leaf: &Certificate| (leaf.not_before..leaf.not_after).contains(&facts.now);
    let problem = match provided {
        Err(problem) => Some(problem.clone()),
        Ok(Provided { leaf, .. }) if !is_valid(leaf) => Some(format!(
            "has a certificate that is valid only from {} until {}",
            leaf.not_before, leaf.not_after
        )),
        Ok(provided) => unnamed(provided, in_use),
    };
    if let Some(problem) = problem {
        let finding =
            invalid(&format!("{problem}. Until that is mended, the pods stay as they are"));
        let is_refused = is_vital && provided.as_ref().is_ok_and(|it| !is_valid(&it.leaf));
        plan.holds_pods = true;
        plan.steps.retain(|step| !matches!(step, Step::Restart(_) | Step::ReplaceStatefulSet));
        plan.report.reconciling.retain(|finding| finding.reason != Reason::Rolling);
        if is_refused || facts.set.is_none() {
            plan.report.put_first(Report::stuck(finding));
        } else {
            plan.report.stalled.insert(0, finding);
        }
    } else if let Ok(provided) = provided {
        plan.report.stalled.extend(unnamed(provided, to_come).as_deref().map(invalid));
        if provided.is_running_out(facts.now) {
            plan.report.degraded.push(Reason::CertificateExpiring.because(format_args!(
                "The certificate in the Secret {name} expires at {}. Renew it.",
                provided.leaf.not_after
            )));
        }
    }
}

fn unnamed(provided: &Provided, hosts: Vec<String>) -> Option<String> {
    let hosts: BTreeSet<_> = hosts.into_iter().filter(|host| !provided.leaf.names(host)).collect();
    let hosts = Vec::from_iter(hosts).join(", ");
    (!hosts.is_empty()).then(|| format!("has a certificate that does not name {hosts}"))
}
