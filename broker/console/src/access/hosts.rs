//! The names by which the console may be reached. Another site can point a name of its own at a
//! viewer's port-forward, and the browser would then let it read and write.

use std::net::IpAddr;

use axum::http::uri::Authority;
use guichet_security::certificate;

use crate::Console;
use crate::failure::Failure;

pub fn check(console: &Console, authority: &str) -> Result<(), Failure> {
    let authority = authority.parse::<Authority>();
    let authority = authority.map_err(|_| Failure::invalid("The request names no host."))?;
    let host = authority.host().trim_end_matches('.').to_ascii_lowercase();
    if is_beyond_dns(&host) || is_of_cluster(console, &host) {
        return Ok(());
    }
    Err(Failure::forbidden(format!(
        "The console does not answer to the name {host}. Use localhost or an IP address, or add \
         the name to the broker setting guichet.console.hosts."
    )))
}

fn is_beyond_dns(host: &str) -> bool {
    host == "localhost"
        || host.ends_with(".localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

fn is_of_cluster(console: &Console, host: &str) -> bool {
    let (metadata, config) = (console.broker.metadata(), &console.broker.process.config);
    let addresses = metadata.brokers().flat_map(|it| [&it.kafka_address, &it.external_address]);
    let mut names = (addresses.flatten().map(|address| address.host.as_str()))
        .chain([config.advertised_host.as_str()])
        .chain(metadata.settings().console_hosts());
    let mut leaves =
        console.options.tls.iter().flat_map(|it| [Some(it.leaf()), it.external_leaf()]);
    names.any(|name| name.trim_end_matches('.').eq_ignore_ascii_case(host))
        || is_service_beside(&config.advertised_host, host)
        || leaves.any(|leaf| leaf.is_some_and(|leaf| certificate::names(&leaf, host)))
}

/// Whether both are Services of one Kubernetes namespace: `SERVICE.NAMESPACE.svc[.DOMAIN]`.
fn is_service_beside(advertised: &str, host: &str) -> bool {
    let own: Vec<_> = advertised.splitn(4, '.').skip(1).collect();
    let asked: Vec<_> = host.splitn(4, '.').skip(1).collect();
    own.get(1) == Some(&"svc") && (asked == own || asked == own[..2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_only_begins_like_a_local_one_is_refused() {
        assert!(["localhost", "a.localhost", "10.0.0.7", "[::1]"].into_iter().all(is_beyond_dns));
        assert!(!["localhost.example", "127.0.0.1.example", ""].into_iter().any(is_beyond_dns));
    }

    #[test]
    fn the_services_of_the_brokers_namespace_are_its_own() {
        let is_own = |host| is_service_beside("main-0-broker.jobs.svc.cluster.local", host);
        assert!(["main.jobs.svc", "main.jobs.svc.cluster.local"].into_iter().all(is_own));
        assert!(!["main.jobs", "main.web.svc", "main.jobs.svc.example"].into_iter().any(is_own));
        assert!(!is_service_beside("a.example.com", "b.example.com"));
    }
}
