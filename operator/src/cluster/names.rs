//! What a cluster's objects are called. Stored data and running pods depend on all of this.

use std::collections::BTreeMap;

use guichet_crds::{BROKER_SUFFIX, PEERS_SUFFIX};

use crate::links::ClusterKey;

pub const KAFKA_PORT: u16 = 9092;
pub const PEER_PORT: u16 = 9091;
pub const HEALTH_PORT: u16 = 8080;

pub const CLUSTER_LABEL: &str = "guichet.dev/cluster";
/// On the StatefulSet: a digest of the pod template that it was given.
pub const TEMPLATE_ANNOTATION: &str = "guichet.dev/template";
/// On a claim: the cluster whose data it was seen to hold.
pub const CLUSTER_ID_ANNOTATION: &str = "guichet.dev/cluster-id";

pub const CONTAINER: &str = "broker";
pub const DATA_VOLUME: &str = "data";
pub const TOKEN_KEY: &str = "token";

impl ClusterKey {
    pub fn peers_service(&self) -> String {
        format!("{}{PEERS_SUFFIX}", self.name)
    }

    pub fn secret(&self) -> String {
        format!("{}-broker-token", self.name)
    }

    pub fn pod(&self, broker: u32) -> String {
        format!("{}-{broker}", self.name)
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

    pub fn broker_of_service(&self, service: &str) -> Option<u32> {
        self.broker_of_pod(service.strip_suffix(BROKER_SUFFIX)?)
    }

    /// Names end in `.svc`, and every pod's search path supplies the cluster's domain.
    pub fn peer_address(&self, broker: u32) -> String {
        format!("{}.{}.{}.svc:{PEER_PORT}", self.pod(broker), self.peers_service(), self.namespace)
    }

    pub fn advertised_address(&self, pod: &str) -> String {
        format!("{pod}{BROKER_SUFFIX}.{}.svc:{KAFKA_PORT}", self.namespace)
    }

    pub fn bootstrap_servers(&self) -> String {
        format!("{}.{}.svc:{KAFKA_PORT}", self.name, self.namespace)
    }

    /// Selectors cannot be changed, so these hold no version and nothing of the user's.
    pub fn labels(&self) -> BTreeMap<&'static str, &str> {
        [("app.kubernetes.io/name", "guichet"), (CLUSTER_LABEL, &self.name)].into()
    }

    pub fn selector(&self) -> String {
        let terms = self.labels().into_iter().map(|(label, value)| format!("{label}={value}"));
        terms.collect::<Vec<_>>().join(",")
    }
}
