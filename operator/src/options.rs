use std::net::{IpAddr, SocketAddr};

use guichet_crds::values::{InvalidValue, ObjectName};

/// Runs Guichet's BrokerCluster, Topic, ShareGroup and BrokerUser resources.
#[derive(Clone, Debug, clap::Parser)]
#[command(version)]
pub struct Options {
    #[command(flatten)]
    pub pods: PodDefaults,

    /// Watch this namespace only, instead of all
    #[arg(long, env = "GUICHET_WATCH_NAMESPACE")]
    pub watch_namespace: Option<String>,

    /// Keep clusters' volumes and authorities when their namespace is deleted
    #[arg(long)]
    pub retain_volumes: bool,

    /// The DNS domain of this Kubernetes [default: the one in /etc/resolv.conf]
    #[arg(long, env = "GUICHET_CLUSTER_DOMAIN", value_parser = domain)]
    pub cluster_domain: Option<String>,

    /// This pod's addresses. With one of IPv6, brokers listen on that family too
    #[arg(long, env = "GUICHET_POD_IPS", value_delimiter = ',')]
    pub pod_ips: Vec<IpAddr>,

    /// The Lease, in the operator's own namespace, that elects one of its replicas
    #[arg(long, env = "GUICHET_LEASE", default_value = "guichet-operator")]
    pub lease: String,

    /// What this replica calls itself in the Lease and in events
    #[arg(long, env = "HOSTNAME", default_value = "guichet-operator")]
    pub instance: String,

    /// Where /livez and /metrics are served
    #[arg(long, env = "GUICHET_HEALTH_LISTEN", default_value = "[::]:8080")]
    pub health_listen: SocketAddr,

    /// What to log, such as `debug` or `info,kube=debug`
    #[arg(long, env = "GUICHET_LOG", default_value = "info")]
    pub log: String,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct PodDefaults {
    /// The brokers' image, for clusters that name none
    #[arg(long, env = "GUICHET_BROKER_IMAGE")]
    pub broker_image: String,

    /// The brokers' image pull policy
    #[arg(long, value_parser = ["Always", "IfNotPresent", "Never"])]
    pub image_pull_policy: Option<String>,

    /// A Secret, in each cluster's namespace, for pulling the image; may be repeated
    #[arg(long = "image-pull-secret", value_name = "NAME")]
    pub image_pull_secrets: Vec<String>,

    /// The brokers' user and group id; without it, the platform or the image chooses
    #[arg(long, value_name = "ID")]
    pub run_as_user: Option<u32>,

    /// How the operator and the brokers write their logs
    #[arg(long, env = "GUICHET_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

fn domain(text: &str) -> Result<String, InvalidValue> {
    Ok(ObjectName::try_from(text.trim_end_matches('.').to_owned())?.to_string())
}

/// A kubelet gives a pod the search path `NAMESPACE.svc.DOMAIN svc.DOMAIN DOMAIN`.
pub fn cluster_domain(resolv_conf: &str) -> Option<String> {
    let search = resolv_conf.lines().find_map(|line| line.strip_prefix("search "))?;
    let path: Vec<_> = search.split_whitespace().collect();
    let pair = path.windows(2).rfind(|pair| pair[0].strip_prefix("svc.") == Some(pair[1]))?;
    domain(pair[1]).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clusters_domain_is_read_from_a_pods_search_path() {
        let of = |path| cluster_domain(&format!("nameserver 10.0.0.10\nsearch {path}\n"));
        assert_eq!(
            of("svc.svc.k8s.example svc.k8s.example k8s.example lan").unwrap(),
            "k8s.example"
        );
        assert_eq!(
            of("a.svc.cluster.local. svc.cluster.local. cluster.local.").unwrap(),
            "cluster.local"
        );
        assert_eq!(of("office.example"), None);
    }
}
