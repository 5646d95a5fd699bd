//! The address that each broker gives to clients outside Kubernetes.

use std::fmt;

use guichet_crds::ServiceType;
use guichet_security::certificate;
use rustls::pki_types::ServerName;

use super::{
    names::{EXTERNAL, HTTP},
    plan::{Plan, Situation},
};
use crate::conditions::Reason;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    port: u16,
}

impl Address {
    /// `None` for a host that no certificate could name.
    fn new(host: &str, port: u16) -> Option<Self> {
        ServerName::try_from(host).is_ok().then(|| Self { host: host.into(), port })
    }

    fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Self::new(host.trim_matches(['[', ']']), port.parse().ok()?)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self { host, port } => write!(f, "{host}:{port}"),
        }
    }
}

/// Where the broker can be reached, once Kubernetes has said so.
pub fn wanted(Situation { cluster, facts, .. }: Situation, broker: u32) -> Option<Address> {
    let (external, service) = (cluster.spec.external.as_ref()?, facts.external.get(&broker)?);
    let given = external.broker(broker).and_then(|it| it.host.as_deref());
    match external.service_type {
        ServiceType::NodePort => {
            let node = facts.node_addresses.get(&broker);
            let node = node.or(facts.pods.get(&broker).and_then(|pod| pod.node_ip.as_ref()));
            Address::new(given.or(node.map(String::as_str))?, service.node_port?)
        }
        ServiceType::LoadBalancer => {
            Address::new(given.unwrap_or(service.balancer.as_ref()?), EXTERNAL.number)
        }
    }
}

/// What clients are told now. The status knows it while the brokers do not answer.
pub fn advertised(Situation { status, facts, .. }: Situation, broker: u32) -> Option<Address> {
    Address::parse(match facts.member(broker) {
        Some(member) => member.external_address.as_ref()?,
        None => {
            status.brokers.iter().find(|it| it.id as u32 == broker)?.external_address.as_ref()?
        }
    })
}

/// The HTTP port, on the host that clients are told now.
pub fn http_address(situation: Situation, broker: u32) -> Option<Address> {
    let port = match situation.cluster.spec.external.as_ref()?.service_type {
        ServiceType::NodePort => situation.facts.external.get(&broker)?.http_node_port?,
        ServiceType::LoadBalancer => HTTP.number,
    };
    Some(Address { port, ..advertised(situation, broker)? })
}

/// A broker keeps its address until it is known to work at the new one.
pub fn to_declare(situation: Situation, broker: u32) -> Option<Address> {
    let facts = situation.facts;
    situation.cluster.spec.external.as_ref()?;
    let works = |address: &Address| {
        let shown = facts.identity(broker).and_then(|identity| {
            identity.external_certificate.as_ref().or(identity.certificate.as_ref())
        });
        facts.pods.get(&broker).is_some_and(|pod| {
            let is_named = shown.is_some_and(|der| certificate::names(der, &address.host));
            pod.listeners.external && (is_named || !pod.listeners.tls)
        })
    };
    wanted(situation, broker).filter(works).or_else(|| advertised(situation, broker))
}

pub fn report(situation: Situation, plan: &mut Plan) {
    let Some(external) = &situation.cluster.spec.external else { return };
    let (mut unassigned, mut undeclared) = (Vec::new(), Vec::new());
    for broker in 0..situation.wanted() {
        let given = external.broker(broker).and_then(|it| it.host.as_deref());
        match (given.filter(|host| Address::new(host, 0).is_none()), wanted(situation, broker)) {
            (Some(host), _) => plan.report.stalled.push(Reason::InvalidSpec.because(format_args!(
                "spec.external.brokers: {host} is neither a host name nor an IP address."
            ))),
            (None, None) => unassigned.push(broker),
            (None, address) if address != advertised(situation, broker) => undeclared.push(broker),
            (None, _) => {}
        }
    }
    let awaited = match external.service_type {
        ServiceType::NodePort => "a node and a node port",
        ServiceType::LoadBalancer => "a load balancer",
    };
    for (brokers, what) in [
        (unassigned, format!("get {awaited}")),
        (undeclared, "serve at a new external address".into()),
    ] {
        if !brokers.is_empty() {
            let message = format!("Waiting for {} to {what}.", situation.pod_names(brokers));
            plan.report.reconciling.push(Reason::AddressPending.because(message));
        }
    }
}
