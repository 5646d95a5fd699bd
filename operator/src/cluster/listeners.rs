//! What a broker's pod listens to, and in which steps that may change.

use guichet_crds::BrokerClusterSpec;
use k8s_openapi::api::core::v1::PodSpec;

use super::names::{
    CLIENT_TLS_VOLUME, CONTAINER, EXTERNAL, EXTERNAL_TLS_VOLUME, HTTP, PLAINTEXT, Port, TLS,
};

pub const ADVERTISE: &str = "GUICHET_ADVERTISE";
pub const ALLOW_UNAUTHENTICATED: &str = "GUICHET_ALLOW_UNAUTHENTICATED";
pub const EXTERNAL_LISTEN: &str = "GUICHET_EXTERNAL_LISTEN";
pub const HTTP_LISTEN: &str = "GUICHET_HTTP_LISTEN";
pub const AUTHENTICATE: &str = "GUICHET_AUTHENTICATE";
pub const PEER_TLS_DIR: &str = "GUICHET_PEER_TLS_DIR";
pub const ALLOW_PLAINTEXT_PEERS: &str = "GUICHET_ALLOW_PLAINTEXT_PEERS";

/// What a broker speaks with the others. Only neighbours in this order understand each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PeerMode {
    #[default]
    Plain,
    Both,
    Tls,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listeners {
    pub peers: PeerMode,
    pub plaintext: bool,
    pub tls: bool,
    pub external: bool,
    pub authenticates: bool,
    /// The user's Secret with the certificate for clients, if that is not the operator's.
    pub provided_secret: Option<String>,
    /// The same, for clients outside alone.
    pub external_secret: Option<String>,
    pub http: bool,
    /// It is told that it may serve without logins, which release 0.1.0 did unasked.
    pub allows_unauthenticated: bool,
    /// What its advertised name ends in, after `.svc`.
    pub domain: Option<String>,
    /// The ports that are given an address get that of both families. The others have it anyway.
    pub ipv6: bool,
}

impl Default for Listeners {
    fn default() -> Self {
        Self {
            peers: PeerMode::Plain,
            plaintext: true,
            tls: false,
            external: false,
            authenticates: false,
            provided_secret: None,
            external_secret: None,
            http: false,
            allows_unauthenticated: false,
            domain: None,
            ipv6: false,
        }
    }
}

impl Listeners {
    /// For the next pod template, beside the `present` pods and the StatefulSet's template. It has
    /// what the spec asks for, in the way of release 0.1.0. `up_to_date` adds the rest.
    pub fn next(spec: &BrokerClusterSpec, present: &[Listeners]) -> Self {
        let wanted = match (spec.tls(), spec.has_plaintext()) {
            (None, _) => PeerMode::Plain,
            (Some(_), true) => PeerMode::Both,
            (Some(_), false) => PeerMode::Tls,
        };
        let would_split = present.iter().any(|it| it.peers != PeerMode::Both && it.peers != wanted);
        Self {
            peers: if would_split { PeerMode::Both } else { wanted },
            plaintext: spec.has_plaintext(),
            tls: spec.tls().is_some(),
            external: spec.external.is_some(),
            authenticates: spec.mechanism().is_some(),
            provided_secret: spec.tls().and_then(|tls| Some(tls.secret_name.as_ref()?.to_string())),
            external_secret: spec.external_secret().map(Into::into),
            http: spec.asks_for_http() == Some(true),
            ..Self::default()
        }
    }

    pub fn up_to_date(self, spec: &BrokerClusterSpec, domain: Option<&str>, ipv6: bool) -> Self {
        let http = spec.asks_for_http().unwrap_or(self.authenticates);
        Self {
            http,
            allows_unauthenticated: !self.authenticates,
            domain: domain.map(Into::into),
            ipv6: ipv6 && (http || self.external),
            ..self
        }
    }

    pub fn of(pod: &PodSpec) -> Self {
        let broker = || pod.containers.iter().filter(|container| container.name == CONTAINER);
        let has_port = |port: Port| {
            let mut ports = broker().flat_map(|container| container.ports.iter().flatten());
            ports.any(|it| it.name.as_deref() == Some(port.name))
        };
        let variable = |name: &str| {
            broker().flat_map(|container| container.env.iter().flatten()).find(|it| it.name == name)
        };
        let value = |name: &str| variable(name)?.value.as_deref();
        let is_set = |name: &str| variable(name).is_some() && value(name) != Some("false");
        let secret = |volume: &str| {
            let volume = pod.volumes.iter().flatten().find(|it| it.name == volume)?;
            volume.secret.as_ref()?.secret_name.clone()
        };
        // SERVICE.NAMESPACE.svc.DOMAIN:PORT
        let domain =
            || value(ADVERTISE)?.rsplit_once(':')?.0.splitn(3, '.').nth(2)?.strip_prefix("svc.");
        Self {
            peers: match (is_set(PEER_TLS_DIR), is_set(ALLOW_PLAINTEXT_PEERS)) {
                (false, _) => PeerMode::Plain,
                (true, true) => PeerMode::Both,
                (true, false) => PeerMode::Tls,
            },
            plaintext: has_port(PLAINTEXT),
            tls: has_port(TLS),
            external: has_port(EXTERNAL),
            authenticates: is_set(AUTHENTICATE),
            provided_secret: secret(CLIENT_TLS_VOLUME),
            external_secret: secret(EXTERNAL_TLS_VOLUME),
            http: has_port(HTTP),
            allows_unauthenticated: is_set(ALLOW_UNAUTHENTICATED),
            domain: domain().map(Into::into),
            ipv6: [EXTERNAL_LISTEN, HTTP_LISTEN]
                .into_iter()
                .filter_map(value)
                .any(|it| it.starts_with('[')),
        }
    }

    /// Those for Kafka clients inside Kubernetes.
    pub fn client_ports(&self) -> impl Iterator<Item = Port> + use<> {
        [self.plaintext.then_some(PLAINTEXT), self.tls.then_some(TLS)].into_iter().flatten()
    }

    /// Whether the pod mounts what the operator issues.
    pub fn needs_certificates(&self) -> bool {
        self.peers != PeerMode::Plain
    }
}
