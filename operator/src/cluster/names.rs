//! What a cluster's objects are called. Stored data and running pods depend on all of this.

use std::collections::BTreeMap;

use guichet_crds::{BROKER_SUFFIX, EXTERNAL_SUFFIX, PEERS_SUFFIX};

use crate::links::ClusterKey;

/// Services find a port by its name, and so pass over a pod that does not have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Port {
    pub number: u16,
    pub name: &'static str,
}

pub const PEER: Port = Port { number: 9091, name: "peer" };
pub const PLAINTEXT: Port = Port { number: 9092, name: "kafka" };
pub const TLS: Port = Port { number: 9093, name: "kafka-tls" };
pub const EXTERNAL: Port = Port { number: 9094, name: "external" };
pub const HTTP: Port = Port { number: 9095, name: "http" };
pub const HEALTH: Port = Port { number: 8080, name: "health" };

pub const CLUSTER_LABEL: &str = "guichet.dev/cluster";
/// On the StatefulSet and the image check: a digest of the pod that they were given.
pub const TEMPLATE_ANNOTATION: &str = "guichet.dev/template";
/// On the StatefulSet: when that digest last changed.
pub const TEMPLATE_SINCE_ANNOTATION: &str = "guichet.dev/template-since";
/// On the StatefulSet: the highest level that the operator which applied it knows.
pub const OPERATOR_LEVEL_ANNOTATION: &str = "guichet.dev/operator-level";
/// On the StatefulSet: the level that its volumes need. The chart's policy keeps it from falling.
pub const LEVEL_ANNOTATION: &str = "guichet.dev/feature-level";
/// On a claim: the cluster whose data it was seen to hold.
pub const CLUSTER_ID_ANNOTATION: &str = "guichet.dev/cluster-id";
/// On a claim: the node port that its broker had, which clients outside still know after a deletion.
pub const NODE_PORT_ANNOTATION: &str = "guichet.dev/node-port";
/// On a pod: a digest of the certificates that its kubelet was last told to look for.
pub const CERTIFICATES_ANNOTATION: &str = "guichet.dev/certificates";

pub const CONTAINER: &str = "broker";
pub const DATA_VOLUME: &str = "data";
pub const CLIENT_TLS_VOLUME: &str = "client-tls";
pub const EXTERNAL_TLS_VOLUME: &str = "external-tls";
pub const TOKEN_KEY: &str = "token";

impl ClusterKey {
    pub fn peers_service(&self) -> String {
        format!("{}{PEERS_SUFFIX}", self.name)
    }

    pub fn secret(&self) -> String {
        format!("{}-broker-token", self.name)
    }

    /// Not `NAME-tls`, which is what users call the Secret that they provide.
    pub fn certificates_secret(&self) -> String {
        format!("{}-broker-tls", self.name)
    }

    pub fn network_policy(&self) -> String {
        self.peers_service()
    }

    pub fn pod(&self, broker: u32) -> String {
        format!("{}-{broker}", self.name)
    }

    pub fn image_check(&self) -> String {
        format!("{}-image-check", self.name)
    }

    pub fn claim(&self, broker: u32) -> String {
        format!("{DATA_VOLUME}-{}", self.pod(broker))
    }

    pub fn broker_of_pod(&self, pod: &str) -> Option<u32> {
        let broker = pod.rsplit_once('-')?.1.parse::<u16>().ok()?.into();
        (self.pod(broker) == pod).then_some(broker)
    }

    pub fn broker_of_claim(&self, claim: &str) -> Option<u32> {
        self.broker_of_pod(claim.strip_prefix(DATA_VOLUME)?.strip_prefix('-')?)
    }

    pub fn broker_service(&self, broker: u32) -> String {
        format!("{}{BROKER_SUFFIX}", self.pod(broker))
    }

    pub fn external_service(&self, broker: u32) -> String {
        format!("{}{EXTERNAL_SUFFIX}", self.pod(broker))
    }

    /// Not the pod's own name, which a DNS cache would resolve to the pod before a restart.
    pub fn peer_address(&self, broker: u32) -> String {
        format!("{}:{}", self.broker_host(&self.pod(broker), None), PEER.number)
    }

    /// Without the cluster's `domain`, a client's search path has to supply it, and not all do.
    fn host(&self, service: &str, domain: Option<&str>) -> String {
        let short = format!("{service}.{}.svc", self.namespace);
        domain.map(|domain| format!("{short}.{domain}")).unwrap_or(short)
    }

    pub fn broker_host(&self, pod: &str, domain: Option<&str>) -> String {
        self.host(&format!("{pod}{BROKER_SUFFIX}"), domain)
    }

    pub fn bootstrap_host(&self, domain: Option<&str>) -> String {
        self.host(&self.name, domain)
    }

    /// The names that clients inside Kubernetes are given.
    pub fn inside_hosts(&self, pods: u32, domain: Option<&str>) -> Vec<String> {
        let of_brokers = (0..pods).map(|broker| self.broker_host(&self.pod(broker), domain));
        [self.bootstrap_host(domain)].into_iter().chain(of_brokers).collect()
    }

    /// Selectors cannot be changed, so these hold no version and nothing of the user's.
    pub fn labels(&self) -> BTreeMap<&'static str, &str> {
        [("app.kubernetes.io/name", "guichet"), (CLUSTER_LABEL, &self.name)].into()
    }

    pub fn image_check_labels(&self) -> BTreeMap<&'static str, &str> {
        [("app.kubernetes.io/name", "guichet-image-check"), (CLUSTER_LABEL, &self.name)].into()
    }

    pub fn selector(&self) -> String {
        selector(&self.labels())
    }
}

pub fn selector(labels: &BTreeMap<&str, &str>) -> String {
    let terms = labels.iter().map(|(label, value)| format!("{label}={value}"));
    terms.collect::<Vec<_>>().join(",")
}
