//! Reads a cluster's objects afresh, since no pod is restarted on a cache's word, and asks its
//! brokers.

use std::{collections::BTreeMap, fmt::Debug, net::SocketAddr, time::Duration};

use futures::future::join_all;
use guichet_admin::{AdminClient, founding};
use guichet_crds::{BROKER_SUFFIX, BrokerCluster, DEFAULT_RACK_LABEL, EXTERNAL_SUFFIX};
use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{Node, PersistentVolumeClaim, Pod, PodSpec, PodTemplateSpec, Secret, Service},
        networking::v1::NetworkPolicy,
        policy::v1::PodDisruptionBudget,
    },
    jiff::Timestamp,
};
use kube::{Api, Resource, ResourceExt, api::ListParams, core::ObjectMeta};
use serde::de::DeserializeOwned;

use super::{
    certificates::Provided,
    facts::{ExternalFacts, Facts, PodFacts, SetFacts, VolumeClaimFacts},
    image_check::ImageCheck,
    listeners::{Listeners, PeerMode},
    memory::{Memory, NodeFacts},
    names::{self, CLUSTER_LABEL, CONTAINER, PEER, TOKEN_KEY},
    pod_template,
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
    pub certificates: Option<Secret>,
    provided: Option<Result<Provided, String>>,
    provided_outside: Option<Result<Provided, String>>,
    pub set: Option<StatefulSet>,
    pub bootstrap: Option<Service>,
    pub peers: Option<Service>,
    pub broker_services: BTreeMap<u32, Service>,
    pub external_services: BTreeMap<u32, Service>,
    pub policy: Option<NetworkPolicy>,
    pub budget: Option<PodDisruptionBudget>,
    pods: Vec<Pod>,
    image_check: Option<Pod>,
    pub claims: Vec<PersistentVolumeClaim>,
}

/// The ways to a cluster's brokers.
#[derive(Default)]
pub struct AdminClients {
    pub each: BTreeMap<u32, AdminClient>,
    /// Fails over between the members that answered.
    pub members: Option<AdminClient>,
}

impl Live {
    pub async fn read(context: &Context, cluster: &BrokerCluster) -> kube::Result<Self> {
        let (key, spec) = (ClusterKey::of(cluster), &cluster.spec);
        let (secret, peers, policy) = (key.secret(), key.peers_service(), key.network_policy());
        let (secret, set, bootstrap, peers, budget, policy) = tokio::try_join!(
            named(context, cluster, &secret),
            named(context, cluster, &key.name),
            named(context, cluster, &key.name),
            named(context, cluster, &peers),
            named(context, cluster, &key.name),
            named::<NetworkPolicy>(context, cluster, &policy),
        )?;
        let all_pods = context.beside::<Pod>(cluster);
        let of_check = ListParams::default().labels(&names::selector(&key.image_check_labels()));
        let (checks, pods, claims, services) = tokio::try_join!(
            all_pods.list(&of_check),
            labelled(context, cluster),
            labelled::<PersistentVolumeClaim>(context, cluster),
            labelled(context, cluster),
        )?;
        // A broker that is past the count, but has a volume, runs until it is drained.
        let claimed = claims.iter().filter_map(|claim| key.broker_of_claim(&claim.name_any()));
        let brokers = claimed.map(|broker| broker + 1).fold(spec.replicas.get(), u32::max);
        let exposed = if spec.external.is_some() { brokers } else { 0 };
        let mut live = Self {
            broker_services: of_brokers(context, cluster, &services, BROKER_SUFFIX, brokers)
                .await?,
            external_services: of_brokers(context, cluster, &services, EXTERNAL_SUFFIX, exposed)
                .await?,
            // With ours turned off, the user may have one of the same name.
            policy: policy
                .filter(|it| spec.network_policy.enabled || is_labelled(it.meta(), cluster)),
            image_check: checks.into_iter().find(|pod| pod.name_any() == key.image_check()),
            certificates: None,
            provided: None,
            provided_outside: None,
            secret,
            set,
            bootstrap,
            peers,
            budget,
            pods,
            claims,
        };
        if spec.tls().is_some() || live.listeners().iter().any(Listeners::needs_certificates) {
            live.certificates = named(context, cluster, &key.certificates_secret()).await?;
        }
        if let Some(name) = spec.tls().and_then(|tls| tls.secret_name.as_ref()) {
            live.provided = Some(Provided::read(named(context, cluster, name).await?.as_ref()));
        }
        if let Some(name) = spec.external_secret() {
            let secret = named(context, cluster, name).await?;
            live.provided_outside = Some(Provided::read(secret.as_ref()));
        }
        Ok(live)
    }

    /// An object of somebody else's is never taken over. An orphan of ours is.
    pub fn name_taken(&self, cluster: &BrokerCluster) -> Option<Finding> {
        let objects: [(&str, Option<&ObjectMeta>); _] = [
            ("StatefulSet", self.set.as_ref().map(Resource::meta)),
            ("Service", self.bootstrap.as_ref().map(Resource::meta)),
            ("Service", self.peers.as_ref().map(Resource::meta)),
            ("Secret", self.secret.as_ref().map(Resource::meta)),
            ("Secret", self.certificates.as_ref().map(Resource::meta)),
            ("PodDisruptionBudget", self.budget.as_ref().map(Resource::meta)),
            ("NetworkPolicy", self.policy.as_ref().map(Resource::meta)),
        ];
        let services = self.broker_services.values().chain(self.external_services.values());
        let services = services.map(|it| ("Service", Some(it.meta())));
        objects.into_iter().chain(services).find_map(|(kind, object)| {
            let (object, name) = (object?, object?.name.as_ref()?);
            let owner =
                object.owner_references.iter().flatten().find(|o| o.controller == Some(true));
            match (owner, is_labelled(object, cluster)) {
                (Some(owner), _) if Some(&owner.uid) == cluster.metadata.uid.as_ref() => None,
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

    /// Of every pod that exists, and of any that the StatefulSet may make.
    pub fn pod_specs(&self) -> impl Iterator<Item = &PodSpec> {
        let template = self.set.as_ref().and_then(|set| set.spec.as_ref()?.template.spec.as_ref());
        self.pods.iter().flat_map(|pod| &pod.spec).chain(template)
    }

    pub fn listeners(&self) -> Vec<Listeners> {
        self.pod_specs().map(Listeners::of).collect()
    }

    pub fn all_run(&self, image: &str) -> bool {
        let containers =
            self.pods.iter().flat_map(|pod| &pod.spec).flat_map(|spec| &spec.containers);
        containers.filter(|c| c.name == CONTAINER).all(|c| c.image.as_deref() == Some(image))
    }

    pub fn set_facts(&self, wanted: Option<&PodTemplateSpec>) -> Option<SetFacts> {
        Some(SetFacts::of(self.set.as_ref()?, wanted.map(pod_template::digest).as_deref()))
    }

    /// What Kubernetes knows, beside the wanted pod `template` and the `check` of its image.
    pub fn facts(
        &self,
        key: &ClusterKey,
        template: Option<&PodTemplateSpec>,
        check: Option<&Pod>,
        now: Timestamp,
    ) -> Facts {
        let has_peer_port = |service: &Service| {
            let mut ports = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
            ports.any(|it| it.port == i32::from(PEER.number))
        };
        let with_peer_port = self.broker_services.iter().filter(|(_, it)| has_peer_port(it));
        let pod = |pod: &Pod| Some((key.broker_of_pod(&pod.name_any())?, PodFacts::of(pod, now)));
        let claim = |claim: &PersistentVolumeClaim| {
            Some((key.broker_of_claim(&claim.name_any())?, VolumeClaimFacts::of(claim)))
        };
        let external = self.external_services.iter();
        Facts {
            now,
            external: external.map(|(&broker, it)| (broker, ExternalFacts::of(it))).collect(),
            provided: self.provided.clone(),
            provided_outside: self.provided_outside.clone(),
            set: self.set_facts(template),
            wanted_image: pod_template::image(template.and_then(|it| it.spec.as_ref())),
            image_check: self.image_check.as_ref().map(|pod| ImageCheck::of(pod, check, now)),
            peer_ports: with_peer_port.map(|(&broker, _)| broker).collect(),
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

pub fn is_labelled(object: &ObjectMeta, cluster: &BrokerCluster) -> bool {
    object.labels.as_ref().and_then(|it| it.get(CLUSTER_LABEL)) == cluster.metadata.name.as_ref()
}

/// The Services named after a pod and `suffix`. Of the first `wanted`, only those that are not
/// among `ours` cost a call each.
async fn of_brokers(
    context: &Context,
    cluster: &BrokerCluster,
    ours: &[Service],
    suffix: &str,
    wanted: u32,
) -> kube::Result<BTreeMap<u32, Service>> {
    let key = ClusterKey::of(cluster);
    let broker_of = |it: &Service| key.broker_of_pod(it.name_any().strip_suffix(suffix)?);
    let mut found: BTreeMap<_, _> =
        ours.iter().filter_map(|it| Some((broker_of(it)?, it.clone()))).collect();
    for broker in 0..wanted {
        if !found.contains_key(&broker) {
            let foreign = named(context, cluster, &(key.pod(broker) + suffix)).await?;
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

/// Reads each broker's rack and address. Returns why racks are unknown, if they are.
pub async fn read_nodes(
    context: &Context,
    rack_label: &str,
    memory: &mut Memory,
    facts: &mut Facts,
) -> kube::Result<Option<Finding>> {
    let nodes: Api<Node> = Api::all(context.client.clone());
    memory.nodes.retain(|uid, _| facts.pods.values().any(|pod| pod.uid == *uid));
    for (&broker, pod) in &facts.pods {
        let Some(node) = &pod.node else { continue };
        if !memory.nodes.contains_key(&pod.uid) {
            let node = match nodes.get_opt(node).await {
                Ok(Some(node)) => node,
                Ok(None) => continue,
                Err(kube::Error::Api(status)) if status.is_forbidden() => {
                    return Ok(Some(Reason::RacksUnknown.because(
                        "The operator may not read nodes, so replicas are not spread over racks, and \
                         node ports are advertised at the nodes' internal addresses. Install its \
                         chart with rbac.readNodes set to true.",
                    )));
                }
                Err(error) => return Err(error),
            };
            let rack = node.labels().get(rack_label).cloned();
            let mut addresses = node.status.into_iter().flat_map(|it| it.addresses).flatten();
            let address = addresses.find(|it| it.type_ == "ExternalIP").map(|it| it.address);
            memory.nodes.insert(pod.uid.clone(), NodeFacts { rack, address });
        }
        let NodeFacts { rack, address } = memory.nodes[&pod.uid].clone();
        facts.racks.insert(broker, rack);
        facts.node_addresses.extend(address.map(|address| (broker, address)));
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
pub async fn ask_brokers(
    known_id: Option<&str>,
    memory: &mut Memory,
    facts: &mut Facts,
) -> AdminClients {
    let Some(token) = memory.token.clone() else { return AdminClients::default() };
    let modes = || facts.pods.values().map(|pod| pod.listeners.peers);
    // Plaintext is tried only while some pod knows nothing else.
    let mode = match (modes().min(), modes().max()) {
        (Some(PeerMode::Plain), Some(PeerMode::Plain)) => PeerMode::Plain,
        (Some(PeerMode::Plain), _) => PeerMode::Both,
        _ => PeerMode::Tls,
    };
    let address = |pod: &PodFacts| {
        let ip = pod.ip.as_ref().filter(|_| !pod.is_terminating)?.parse().ok()?;
        Some(SocketAddr::new(ip, PEER.number).to_string())
    };
    let addresses: BTreeMap<u32, String> =
        facts.pods.iter().filter_map(|(&broker, pod)| Some((broker, address(pod)?))).collect();
    let each: BTreeMap<u32, AdminClient> = (addresses.iter())
        .filter_map(|(&broker, at)| Some((broker, memory.client(vec![at.clone()], &token, mode)?)))
        .collect();
    let calls = each.iter().map(|(&broker, client)| {
        let client = client.clone().with_timeout(IDENTITY_TIMEOUT);
        async move { (broker, client.describe_broker().await) }
    });
    facts.answers = join_all(calls.collect::<Vec<_>>()).await.into_iter().collect();

    let founding::Step::Adopt { cluster_id } = facts.founding_step(known_id, 0) else {
        return AdminClients { each, members: None };
    };
    let is_member = |broker: u32| {
        facts.identity(broker).is_some_and(|said| said.cluster_id.as_ref() == Some(&cluster_id))
    };
    let members = addresses.into_iter().filter(|(broker, _)| is_member(*broker));
    let members = memory.client(members.map(|(_, address)| address).collect(), &token, mode);
    if let Some(members) = &members {
        let description = members.describe_cluster().await;
        facts.description = description.inspect_err(|error| tracing::debug!(%error)).ok();
    }
    facts.unusable_for = memory.unusable_for(facts.description.as_ref().is_some_and(|d| d.usable));
    AdminClients { each, members }
}
