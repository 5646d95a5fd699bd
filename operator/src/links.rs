//! How topics, groups and users learn of their cluster: its reconciler publishes the way to it.
//!
//! So a cluster that is down costs its resources no call and no timeout.

use std::{collections::BTreeMap, sync::Arc};

use futures::{Stream, StreamExt};
use guichet_admin::{AdminClient, FeatureLevel, proto};
use guichet_crds::{BrokerCluster, Confined, Mechanism, Reach, reach_of};
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, broadcast};

use crate::conditions::Finding;

/// Passes at once for the resources of one cluster. Each has its own, so none starves another.
const PASSES_PER_CLUSTER: usize = 16;
const CHANGES_KEPT: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClusterKey {
    pub namespace: String,
    pub name: String,
}

impl ClusterKey {
    pub fn of(cluster: &impl ResourceExt) -> Self {
        Self { namespace: cluster.namespace().unwrap_or_default(), name: cluster.name_any() }
    }

    pub fn named_by(resource: &impl Confined) -> Self {
        let cluster = resource.cluster_ref();
        let namespace = cluster.namespace.as_deref().or(resource.meta().namespace.as_deref());
        Self { namespace: namespace.unwrap_or_default().into(), name: cluster.name.to_string() }
    }
}

/// A cluster's tenants, by namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tenants {
    /// In its spec.
    pub listed: BTreeMap<Arc<str>, Reach>,
    /// In its brokers, as last seen.
    pub in_force: BTreeMap<Arc<str>, Reach>,
}

impl Tenants {
    pub fn of(cluster: &BrokerCluster, described: Option<&proto::Cluster>) -> Self {
        let keyed = |reach: Reach| (reach.namespace.clone(), reach);
        let described = described.into_iter().flat_map(|it| &it.tenants);
        Self {
            listed: cluster.spec.tenants.iter().map(|it| keyed(it.reach())).collect(),
            in_force: described.map(reach_of).map(keyed).collect(),
        }
    }
}

/// The brokers, or why they cannot be used.
pub type Link = Result<Brokers, Finding>;

#[derive(Clone)]
pub struct Brokers {
    pub admin: AdminClient,
    pub level: FeatureLevel,
    /// `None` if the cluster has no authentication.
    pub login: Option<Login>,
}

/// What a client needs besides its name and password.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Login {
    pub mechanism: Mechanism,
    pub bootstrap_servers: String,
    pub external_bootstrap_servers: Option<String>,
    pub http_endpoint: Option<String>,
    pub external_http_endpoint: Option<String>,
    pub ca_certificate: Option<String>,
    /// Every broker asks for it.
    pub is_everywhere: bool,
}

/// What changes when the health of topics does. It is coarse, since each change wakes them all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HealthSummary {
    pub live_brokers: usize,
    pub any_leaderless: bool,
    pub any_under_replicated: bool,
    pub any_moving: bool,
}

struct Entry {
    link: Link,
    summary: HealthSummary,
    turns: Arc<Semaphore>,
}

pub struct Links {
    entries: Mutex<BTreeMap<ClusterKey, Entry>>,
    tenants: Mutex<BTreeMap<ClusterKey, Arc<Tenants>>>,
    changes: broadcast::Sender<ClusterKey>,
    /// For resources whose cluster is not known.
    stray_turns: Arc<Semaphore>,
}

impl Default for Links {
    fn default() -> Self {
        Self {
            entries: Mutex::default(),
            tenants: Mutex::default(),
            changes: broadcast::Sender::new(CHANGES_KEPT),
            stray_turns: Arc::new(Semaphore::new(PASSES_PER_CLUSTER)),
        }
    }
}

impl Links {
    pub fn publish(&self, cluster: ClusterKey, link: Link, summary: HealthSummary) {
        let mut entries = self.entries.lock();
        let old = entries.remove(&cluster);
        let is_same = old.as_ref().is_some_and(|old| {
            old.summary == summary
                && old.link.as_ref().map(|it| &it.login) == link.as_ref().map(|it| &it.login)
        });
        let turns =
            old.map_or_else(|| Arc::new(Semaphore::new(PASSES_PER_CLUSTER)), |old| old.turns);
        entries.insert(cluster.clone(), Entry { link, summary, turns });
        if !is_same {
            self.changes.send(cluster).ok();
        }
    }

    /// While the brokers cannot be asked, what they last said stands.
    pub fn publish_tenants(&self, cluster: &BrokerCluster, described: Option<&proto::Cluster>) {
        let (key, mut tenants) = (ClusterKey::of(cluster), Tenants::of(cluster, described));
        let before = self.tenants(&key).unwrap_or_default();
        if described.is_none() {
            tenants.in_force.clone_from(&before.in_force);
        }
        let has_changed = *before != tenants;
        self.tenants.lock().insert(key.clone(), Arc::new(tenants));
        if has_changed {
            self.changes.send(key).ok();
        }
    }

    /// `None` if the cluster does not exist, or has had no pass yet.
    pub fn tenants(&self, cluster: &ClusterKey) -> Option<Arc<Tenants>> {
        self.tenants.lock().get(cluster).cloned()
    }

    pub fn forget(&self, cluster: ClusterKey) {
        self.tenants.lock().remove(&cluster);
        self.entries.lock().remove(&cluster);
        self.changes.send(cluster).ok();
    }

    /// `None` if the cluster does not exist, or has had no pass yet.
    pub fn get(&self, cluster: &ClusterKey) -> Option<Link> {
        self.entries.lock().get(cluster).map(|entry| entry.link.clone())
    }

    pub fn turns(&self, cluster: Option<&ClusterKey>) -> Arc<Semaphore> {
        let entries = self.entries.lock();
        let entry = cluster.and_then(|cluster| entries.get(cluster));
        entry.map_or(&self.stray_turns, |entry| &entry.turns).clone()
    }

    /// The clusters that change. `None` means that some were missed, so any may have.
    pub fn changes(&self) -> impl Stream<Item = Option<ClusterKey>> + Send + use<> {
        futures::stream::unfold(self.changes.subscribe(), async |mut changes| {
            match changes.recv().await {
                Err(broadcast::error::RecvError::Closed) => None,
                change => Some((change.ok(), changes)),
            }
        })
        .boxed()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::conditions::Reason;

    fn key(name: &str) -> ClusterKey {
        ClusterKey { namespace: "shop".into(), name: name.into() }
    }

    fn down() -> Link {
        Err(Reason::ClusterUnreachable.because("Silent."))
    }

    #[test]
    fn only_a_change_wakes_a_clusters_resources() {
        let links = Links::default();
        let mut changes = links.changes();
        links.publish(key("a"), down(), HealthSummary::default());
        links.publish(key("a"), down(), HealthSummary::default());
        assert_eq!(changes.next().now_or_never(), Some(Some(Some(key("a")))));
        assert_eq!(changes.next().now_or_never(), None);
        links.publish(
            key("a"),
            down(),
            HealthSummary { any_moving: true, ..HealthSummary::default() },
        );
        assert_eq!(changes.next().now_or_never(), Some(Some(Some(key("a")))));
    }

    #[test]
    fn a_cluster_whose_calls_hang_takes_no_turn_from_another() {
        let links = Links::default();
        links.publish(key("a"), down(), HealthSummary::default());
        links.publish(key("b"), down(), HealthSummary::default());
        let _hung = links.turns(Some(&key("a"))).try_acquire_many_owned(16).unwrap();
        assert_eq!(links.turns(Some(&key("a"))).available_permits(), 0);
        assert_eq!(links.turns(Some(&key("b"))).available_permits(), PASSES_PER_CLUSTER);
    }
}
