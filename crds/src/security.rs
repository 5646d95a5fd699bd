use std::sync::LazyLock;

use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::values::{Lifetime, ObjectName};

/// `Security::mechanism().is_some()`, as a rule on a cluster's spec.
pub(crate) const HAS_LOGINS_RULE: &str = "(self.?security.authentication.hasValue() \
    ? self.security.authentication.type != 'None' \
    : self.?security.tls.hasValue() || !self.?security.allowPlaintext.orValue(false))";

static USUAL_TLS: LazyLock<Tls> = LazyLock::new(Tls::default);

/// Encryption and logins. Both are on by default, and a change restarts the pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Security {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authentication: Option<Authentication>,
    /// Opens port 9092, where anyone has every right. Unless `tls` or `authentication` is also set,
    /// it turns off TLS and logins.
    #[serde(default)]
    pub allow_plaintext: bool,
}

/// TLS for clients on port 9093 instead of 9092, and mutual TLS among the brokers and operator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Tls {
    /// A Secret with `tls.crt`, `tls.key` and optionally `ca.crt`. By default, the operator issues
    /// the certificate that clients see.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<ObjectName>,
    /// How long issued certificates last, from 1h to 9999d. They are renewed after two thirds of
    /// that, or when this changes.
    pub certificate_lifetime: Lifetime,
    /// Like `certificateLifetime`, for the certificate authority.
    pub ca_lifetime: Lifetime,
}

impl Default for Tls {
    fn default() -> Self {
        let lifetime = |text: &str| text.to_owned().try_into().expect("a valid lifetime");
        Self {
            secret_name: None,
            certificate_lifetime: lifetime("365d"),
            ca_lifetime: lifetime("3650d"),
        }
    }
}

/// Makes clients log in as a BrokerUser.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Authentication {
    /// The SASL mechanism in users' Secrets. Brokers accept both. None keeps TLS, but gives every
    /// client every right.
    #[serde(rename = "type", default)]
    pub kind: AuthenticationType,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AuthenticationType {
    #[default]
    ScramSha512,
    ScramSha256,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mechanism {
    #[default]
    ScramSha512,
    ScramSha256,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Logins {
    Required,
    // Not Off, which Kubernetes reads as a boolean in YAML.
    NotRequired,
    Undecided,
}

impl Mechanism {
    /// What clients set `sasl.mechanism` to.
    pub fn sasl_name(self) -> &'static str {
        match self {
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::ScramSha256 => "SCRAM-SHA-256",
        }
    }
}

/// Port 9095, for the console, SQS and users' commands, protected by `security`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Http {
    /// By default, true if the cluster requires logins. A change restarts the pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
}

/// The brokers' NetworkPolicy. Only brokers and the operator may reach the peer and admin port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NetworkPolicy {
    /// Whether the operator creates it.
    pub enabled: bool,
    /// A NetworkPolicy `from` for the client and metrics ports, but not for outside access. By
    /// default, the cluster's and tenants' namespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clients_from: Option<Vec<NetworkPolicyPeer>>,
}

impl Default for NetworkPolicy {
    fn default() -> Self {
        Self { enabled: true, clients_from: None }
    }
}

impl Security {
    /// `None` for an open cluster.
    pub fn tls(&self) -> Option<&Tls> {
        let asks_for_logins =
            self.authentication.as_ref().is_some_and(|it| it.kind != AuthenticationType::None);
        let is_implied = asks_for_logins || !self.allow_plaintext;
        self.tls.as_ref().or(is_implied.then(|| &*USUAL_TLS))
    }

    /// `None` if nobody logs in.
    pub fn mechanism(&self) -> Option<Mechanism> {
        self.tls()?;
        match self.authentication.as_ref().map(|it| it.kind).unwrap_or_default() {
            AuthenticationType::ScramSha512 => Some(Mechanism::ScramSha512),
            AuthenticationType::ScramSha256 => Some(Mechanism::ScramSha256),
            AuthenticationType::None => None,
        }
    }

    /// What this meant to release 0.1.0, if that is something else: it had no logins unless asked.
    pub fn former_meaning(&self) -> Option<Self> {
        (self.authentication.is_none() && self.mechanism().is_some()).then(|| Self {
            tls: self.tls.clone(),
            authentication: Some(Authentication { kind: AuthenticationType::None }),
            allow_plaintext: self.allow_plaintext || self.tls.is_none(),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_asks_for_less_goes_without_tls_or_logins() {
        let none = json!({"type": "None"});
        // Whether it has TLS and logins, and whether it had TLS if it meant something else.
        for (written, now, before) in [
            (json!({}), (true, true), Some(false)),
            (json!({"tls": {}}), (true, true), Some(true)),
            (json!({"tls": {}, "allowPlaintext": true}), (true, true), Some(true)),
            (json!({"authentication": {}}), (true, true), None),
            (json!({"authentication": {}, "allowPlaintext": true}), (true, true), None),
            (json!({"authentication": none}), (true, false), None),
            (json!({"allowPlaintext": true}), (false, false), None),
            (json!({"allowPlaintext": true, "authentication": none}), (false, false), None),
        ] {
            let security: Security = serde_json::from_value(written.clone()).unwrap();
            let meaning = |it: &Security| (it.tls().is_some(), it.mechanism().is_some());
            assert_eq!(meaning(&security), now, "{written}");
            let former = security.former_meaning().map(|it| meaning(&it));
            assert_eq!(former, before.map(|tls| (tls, false)), "{written}");
        }
    }
}
