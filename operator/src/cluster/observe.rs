//! Reads a cluster's objects afresh, since no pod is restarted on a cache's word, and asks its
//! brokers.

use std::{collections::BTreeMap, fmt::Debug, net::SocketAddr, time::Duration};

use futures::future::join_all;
use guichet_admin::{AdminClient, founding};
use guichet_crds::{BrokerCluster, DEFAULT_RACK_LABEL};
use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{Node, PersistentVolumeClaim, Pod, Secret, Service},
        policy::v1::PodDisruptionBudget,
    },
    jiff::Timestamp,
};
use kube::{Api, Resource, ResourceExt, api::ListParams, core::ObjectMeta};
use serde::de::DeserializeOwned;

use super::{
    facts::{ClaimFacts, Facts, PodFacts, SetFacts},
    memory::Memory,
    names::{CLUSTER_LABEL, CONTAINER, PEER_PORT, TOKEN_KEY},
};
use crate::{
    conditions::{Finding, Reason},
    context::{Context, Namespaced},
    links::ClusterKey,
};

/// A broker answers this from memory.
const IDENTITY_TIMEOUT: Duration = Duration::from_secs(2);

/// The objects that a cluster has, or that have the names of its objects.
pub struct Live {
    pub secret: Option<Secret>,
    pub set: Option<StatefulSet>,
    pub bootstrap: Option<Service>,
    pub peers: Option<Service>,
    pub broker_services: BTreeMap<u32, Service>,
    pub budget: Option<PodDisruptionBudget>,
    pods: Vec<Pod>,
    claims: Vec<PersistentVolumeClaim>,
}

/// The ways to a cluster's brokers.
#[derive(Default)]
pub struct Reach {
    pub each: BTreeMap<u32, AdminClient>,
    /// Fails over between the members that answered.
    pub members: Option<AdminClient>,
}

impl Live {
    pub async fn read(context: &Context, cluster: &BrokerCluster) -> kube::Result<Self> {
        let key = ClusterKey::of(cluster);
        let (secret, peers) = (key.secret(), key.peers_service());
        let (secret, set, bootstrap, peers, budget, pods, claims) = tokio::try_join!(
            named(context, cluster, &secret),
            named(context, cluster, &key.name),
            named(context, cluster, &key.name),
            named(context, cluster, &peers),
            named(context, cluster, &key.name),
            labelled(context, cluster),
            labelled(context, cluster),
        )?;
        let broker_services = broker_services(context, cluster, &claims).await?;
        Ok(Self { secret, set, bootstrap, peers, broker_services, budget, pods, claims })
    }

    /// An object of somebody else's is never taken over. An orphan of ours is.
    pub fn name_taken(&self, cluster: &BrokerCluster) -> Option<Finding> {
        let objects: [(&str, Option<&ObjectMeta>); 5] = [
            ("StatefulSet", self.set.as_ref().map(Resource::meta)),
            ("Service", self.bootstrap.as_ref().map(Resource::meta)),
            ("Service", self.peers.as_ref().map(Resource::meta)),
            ("Secret", self.secret.as_ref().map(Resource::meta)),
            ("PodDisruptionBudget", self.budget.as_ref().map(Resource::meta)),
        ];
        let of_brokers = self.broker_services.values().map(|it| ("Service", Some(it.meta())));
        objects.into_iter().chain(of_brokers).find_map(|(kind, object)| {
            let (object, ours) = (object?, &cluster.metadata);
            let name = object.name.as_ref()?;
            let owner =
                object.owner_references.iter().flatten().find(|o| o.controller == Some(true));
            let label = object.labels.as_ref().and_then(|labels| labels.get(CLUSTER_LABEL));
            match (owner, label == ours.name.as_ref()) {
                (Some(owner), _) if Some(&owner.uid) == ours.uid.as_ref() => None,
                (None, true) => None,
                (Some(_), true) => Some(Reason::Starting.because(format_args!(
                    "Waiting for the {kind} {name} of an earlier cluster of this name to go."
                ))),
                (_, false) => Some(Reason::NameTaken.because(format_args!(
                    "A {kind} named {name} exists and is not this cluster's. Delete it, or give \
                     the cluster another name."
                ))),
            }
        })
    }

    pub fn token(&self) -> Option<String> {
        String::from_utf8(self.secret.as_ref()?.data.as_ref()?.get(TOKEN_KEY)?.0.clone()).ok()
    }

    pub fn all_run(&self, image: &str) -> bool {
        let containers =
            self.pods.iter().flat_map(|pod| &pod.spec).flat_map(|spec| &spec.containers);
        containers.filter(|c| c.name == CONTAINER).all(|c| c.image.as_deref() == Some(image))
    }

    /// What Kubernetes knows. `template` is the digest of the wanted pod template.
    pub fn facts(&self, key: &ClusterKey, template: Option<&str>, now: Timestamp) -> Facts {
        let pod = |pod: &Pod| Some((key.broker_of_pod(&pod.name_any())?, PodFacts::of(pod, now)));
        let claim = |claim: &PersistentVolumeClaim| {
            Some((key.broker_of_claim(&claim.name_any())?, ClaimFacts::of(claim)))
        };
        Facts {
            set: self.set.as_ref().map(|set| SetFacts::of(set, template)),
            pods: self.pods.iter().filter_map(pod).collect(),
            claims: self.claims.iter().filter_map(claim).collect(),
            ..Facts::default()
        }
    }
}

async fn named<K: Namespaced + Clone + Debug + DeserializeOwned>(
    context: &Context,
    cluster: &BrokerCluster,
    name: &str,
) -> kube::Result<Option<K>> {
    context.beside(cluster).get_opt(name).await
}

/// Only those that are wanted and not among ours cost a call each.
async fn broker_services(
    context: &Context,
    cluster: &BrokerCluster,
    claims: &[PersistentVolumeClaim],
) -> kube::Result<BTreeMap<u32, Service>> {
    let key = ClusterKey::of(cluster);
    let ours = labelled::<Service>(context, cluster).await?.into_iter();
    let mut found: BTreeMap<_, _> =
        ours.filter_map(|it| Some((key.broker_of_service(&it.name_any())?, it))).collect();
    // A broker that is past the count, but has a volume, runs until it is drained.
    let claimed = claims.iter().filter_map(|claim| key.broker_of_claim(&claim.name_any()));
    let count = claimed.map(|broker| broker + 1).fold(cluster.spec.replicas.get(), u32::max);
    for broker in 0..count {
        if !found.contains_key(&broker) {
            let foreign = named(context, cluster, &key.broker_service(broker)).await?;
            found.extend(foreign.map(|service| (broker, service)));
        }
    }
    Ok(found)
}

pub async fn labelled<K: Namespaced + Clone + Debug + DeserializeOwned>(
    context: &Context,
    cluster: &impl ResourceExt,
) -> kube::Result<Vec<K>> {
    let selector = ListParams::default().labels(&ClusterKey::of(cluster).selector());
    Ok(context.beside(cluster).list(&selector).await?.items)
}

/// Returns why racks are unknown, if they are.
pub async fn read_racks(
    context: &Context,
    rack_label: &str,
    memory: &mut Memory,
    facts: &mut Facts,
) -> kube::Result<Option<Finding>> {
    let nodes: Api<Node> = Api::all(context.client.clone());
    memory.racks.retain(|uid, _| facts.pods.values().any(|pod| pod.uid == *uid));
    for (&broker, pod) in &facts.pods {
        let Some(node) = &pod.node else { continue };
        if !memory.racks.contains_key(&pod.uid) {
            let rack = match nodes.get_metadata_opt(node).await {
                Ok(Some(node)) => node.labels().get(rack_label).cloned(),
                Ok(None) => continue,
                Err(kube::Error::Api(status)) if status.is_forbidden() => {
                    return Ok(Some(Reason::RacksUnknown.because(
                        "The operator may not read nodes, so replicas are not spread over racks. \
                         Install its chart with rbac.readNodes set to true.",
                    )));
                }
                Err(error) => return Err(error),
            };
            memory.racks.insert(pod.uid.clone(), rack);
        }
        facts.racks.insert(broker, memory.racks[&pod.uid].clone());
    }
    // A cluster without zones is normal, but a label that was asked for and is nowhere is a mistake.
    let is_nowhere = !facts.racks.is_empty() && facts.racks.values().all(Option::is_none);
    Ok((is_nowhere && rack_label != DEFAULT_RACK_LABEL).then(|| {
        Reason::RacksUnknown.because(format_args!(
            "No broker's node has the label {rack_label}, so replicas are not spread over racks."
        ))
    }))
}

/// Calls go to pod addresses: DNS lags behind a new pod, and remembers that it was missing.
pub async fn ask_brokers(known_id: Option<&str>, memory: &mut Memory, facts: &mut Facts) -> Reach {
    let Some(token) = memory.token.clone() else { return Reach::default() };
    let address = |pod: &PodFacts| {
        let ip = pod.ip.as_ref().filter(|_| !pod.is_terminating)?.parse().ok()?;
        Some(SocketAddr::new(ip, PEER_PORT).to_string())
    };
    let addresses: BTreeMap<u32, String> =
        facts.pods.iter().filter_map(|(&broker, pod)| Some((broker, address(pod)?))).collect();
    let each: BTreeMap<u32, AdminClient> = (addresses.iter())
        .filter_map(|(&broker, at)| Some((broker, memory.client(vec![at.clone()], &token).ok()?)))
        .collect();
    let calls = each.iter().map(|(&broker, client)| {
        let client = client.clone().with_timeout(IDENTITY_TIMEOUT);
        async move { (broker, client.describe_broker().await) }
    });
    facts.answers = join_all(calls.collect::<Vec<_>>()).await.into_iter().collect();

    let founding::Step::Adopt { cluster_id } = facts.founding_step(known_id, 0) else {
        return Reach { each, members: None };
    };
    let is_member = |broker: u32| {
        facts.identity(broker).is_some_and(|said| said.cluster_id.as_ref() == Some(&cluster_id))
    };
    let members = addresses.into_iter().filter(|(broker, _)| is_member(*broker));
    let members = memory.client(members.map(|(_, address)| address).collect(), &token).ok();
    if let Some(members) = &members {
        let description = members.describe_cluster().await;
        facts.description = description.inspect_err(|error| tracing::debug!(%error)).ok();
    }
    facts.unusable_for = memory.unusable_for(facts.description.as_ref().is_some_and(|d| d.usable));
    Reach { each, members }
}
