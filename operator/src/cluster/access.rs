//! What clients are told of how to connect. It follows the pods, not the spec.

use guichet_admin::FeatureLevel;

use super::{
    certificates::{Certificate, to_pem},
    external,
    names::{HTTP, PLAINTEXT, Port, TLS},
    plan::Situation,
};
use crate::links::Login;

/// Enough that one answers, and few enough that a large cluster's list seldom changes.
const EXTERNAL_BOOTSTRAP_BROKERS: u32 = 3;

/// Moves to another port only once every broker has it.
pub fn bootstrap_servers(situation: Situation) -> String {
    let Situation { cluster, status, facts, .. } = situation;
    let wanted = if cluster.spec.tls().is_some() { TLS } else { PLAINTEXT };
    let is_everywhere = facts.listeners().all(|it| it.client_ports().any(|port| port == wanted));
    let before = status.bootstrap_servers.clone().filter(|_| !is_everywhere);
    before.unwrap_or_else(|| address(situation, wanted))
}

/// It has the cluster's domain once every pod has, since their certificates then name that.
fn address(Situation { key, facts, .. }: Situation, port: Port) -> String {
    let is_everywhere = facts.listeners().all(|it| it.domain == facts.domain);
    let domain = facts.domain.as_deref().filter(|_| is_everywhere);
    format!("{}:{}", key.bootstrap_host(domain), port.number)
}

pub fn http_endpoint(situation: Situation) -> Option<String> {
    Some(format!("{}://{}", http_scheme(situation)?, address(situation, HTTP)))
}

/// At the first broker, which every cluster has.
pub fn external_http_endpoint(situation: Situation) -> Option<String> {
    Some(format!("{}://{}", http_scheme(situation)?, external::http_address(situation, 0)?))
}

/// `None` unless every broker serves the port.
fn http_scheme(Situation { status, facts, .. }: Situation) -> Option<&'static str> {
    // Release 0.1.0 has no such port, whatever its pod says.
    let levels = facts.answers.values().flatten().map(|it| it.supported_level);
    let is_known = (levels.map(FeatureLevel::from_wire).min())
        .map_or(status.http_endpoint.is_some(), |level| level > FeatureLevel::V1);
    let scheme = if facts.listeners().next()?.tls { "https" } else { "http" };
    (is_known && facts.listeners().all(|it| it.http)).then_some(scheme)
}

pub fn external_bootstrap_servers(situation: Situation) -> Option<String> {
    situation.cluster.spec.external.as_ref()?;
    if situation.facts.description.is_none() {
        return situation.status.external_bootstrap_servers.clone();
    }
    let first = 0..situation.wanted().min(EXTERNAL_BOOTSTRAP_BROKERS);
    let addresses = first.filter_map(|it| Some(external::advertised(situation, it)?.to_string()));
    Some(addresses.collect::<Vec<_>>().join(",")).filter(|list| !list.is_empty())
}

/// While some broker shows a certificate of another source, what was trusted before stays so.
pub fn ca_certificate(Situation { cluster, status, facts, .. }: Situation) -> Option<String> {
    let tls = cluster.spec.tls();
    let wanted = match (&facts.provided, &facts.issued) {
        (Some(provided), _) => provided.as_ref().ok().map(|it| &it.authorities[..]),
        (None, issued) => tls.and(issued.as_ref()).map(|it| it.authorities()),
    };
    let source = tls.map(|tls| tls.secret_name.as_deref());
    let is_changing = (tls.is_some() && wanted.is_none())
        || facts.listeners().any(|it| it.tls && Some(it.provided_secret.as_deref()) != source)
        || facts.provided_outside.as_ref().is_some_and(Result::is_err)
        || facts
            .listeners()
            .any(|it| it.external_secret.as_deref() != cluster.spec.external_secret());
    let mut trusted = wanted.unwrap_or_default().to_vec();
    let outside = facts.provided_outside.iter().flatten().flat_map(|it| &it.authorities);
    trusted.extend(outside.filter(|it| !wanted.unwrap_or_default().contains(it)).cloned());
    if let Some(before) = status.ca_certificate.as_ref().filter(|_| is_changing) {
        let mut before = Certificate::all_in(before);
        before.retain(|it| facts.now < it.not_after && !trusted.contains(it));
        trusted.extend(before);
    }
    (!trusted.is_empty()).then(|| to_pem(&trusted))
}

/// `None` if nobody logs in, or is about to.
pub fn login(situation: Situation) -> Option<Login> {
    let Situation { cluster, facts, .. } = situation;
    let wanted = cluster.spec.mechanism();
    // While any broker asks for a password, a change of it must still reach that broker.
    (wanted.is_some() || facts.listeners().any(|it| it.authenticates)).then(|| Login {
        mechanism: wanted.unwrap_or_default(),
        bootstrap_servers: address(situation, TLS),
        external_bootstrap_servers: external_bootstrap_servers(situation),
        http_endpoint: http_endpoint(situation),
        external_http_endpoint: external_http_endpoint(situation),
        ca_certificate: ca_certificate(situation),
        is_everywhere: facts.listeners().all(|it| it.authenticates),
    })
}
