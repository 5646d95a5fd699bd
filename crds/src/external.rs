use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    FieldError, Security,
    values::{Bounded, Host, ObjectName},
};

const MAX_BROKERS: usize = 256;

pub(crate) const UNAUTHENTICATED: &str = "would give every right to whoever reaches it; let \
    security require logins, or set external.allowUnauthenticated";
pub(crate) const NEEDS_TLS: &str = "has no effect on an open cluster; set security.tls";

/// A listener for clients outside Kubernetes, protected by `security`. Adding or removing it
/// restarts the pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct External {
    /// The type of each broker's Service.
    #[serde(rename = "type")]
    pub service_type: ServiceType,
    /// Annotations for each broker's Service.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Overrides for individual brokers.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_BROKERS))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["id"]))]
    pub brokers: Option<Vec<ExternalBroker>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<ExternalTls>,
    /// Permits this listener without logins, which gives its clients every right.
    #[serde(default)]
    pub allow_unauthenticated: bool,
}

/// A certificate that replaces that of `security.tls` for outside clients.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExternalTls {
    /// A Secret with `tls.crt`, `tls.key` and optionally `ca.crt`, valid for every external host.
    pub secret_name: ObjectName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExternalBroker {
    /// The number in the broker's pod name.
    pub id: Bounded<0, 255>,
    /// The advertised name or IP address. By default, the node's or load balancer's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Host>,
    /// The node port. By default, Kubernetes chooses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_port: Option<Bounded<1, 65535>>,
    /// Like `nodePort`, for the SQS API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_node_port: Option<Bounded<1, 65535>>,
    /// Overrides the shared annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl External {
    pub fn broker(&self, id: u32) -> Option<&ExternalBroker> {
        self.brokers.iter().flatten().find(|broker| broker.id.get() == id)
    }

    pub fn validate(&self, security: &Security) -> Result<(), FieldError> {
        if self.tls.is_some() && security.tls().is_none() {
            return Err(FieldError::new("spec.external.tls", NEEDS_TLS));
        }
        if security.mechanism().is_none() && !self.allow_unauthenticated {
            return Err(FieldError::new("spec.external", UNAUTHENTICATED));
        }
        let mut seen = BTreeSet::new();
        match self.brokers.iter().flatten().position(|broker| !seen.insert(broker.id.get())) {
            Some(index) => Err(FieldError::new(
                format_args!("spec.external.brokers[{index}]"),
                "this broker is named twice",
            )),
            None => Ok(()),
        }
    }
}
