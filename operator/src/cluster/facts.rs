//! What a pass knows of a cluster, reduced to what the plan needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use guichet_admin::{
    AdminError, FeatureLevel,
    founding::{self, Answers},
    proto,
};
use guichet_crds::values::Size;
use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{ContainerStatus, PersistentVolume, PersistentVolumeClaim, Pod, Service},
    },
    apimachinery::pkg::api::resource::Quantity,
    jiff::Timestamp,
};
use kube::ResourceExt;

use super::{
    certificates::{Issued, Provided},
    image_check::ImageCheck,
    inherited::Inherited,
    listeners::Listeners,
    names::{
        CERTIFICATES_ANNOTATION, CLUSTER_ID_ANNOTATION, EXTERNAL, HTTP, LEVEL_ANNOTATION,
        NODE_PORT_ANNOTATION, Port, TEMPLATE_ANNOTATION, TEMPLATE_SINCE_ANNOTATION,
    },
    pod_template,
};
use crate::conditions::{age, sentence};

/// Until then, a pod that has no node, is missing, or is past its time to stop, is not remarked on.
pub const MOMENT: Duration = Duration::from_secs(20);
/// Until then, an autoscaler may be bringing the node that a pod waits for.
const SCHEDULING_PATIENCE: Duration = Duration::from_secs(600);
/// Until then, a pod that is not ready is taken to be starting or restarting.
pub const READINESS_PATIENCE: Duration = Duration::from_secs(120);
/// A kubelet notes a pod's start and its first conditions together, in whole seconds.
const FIRST_STATUS_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub now: Timestamp,
    pub set: Option<SetFacts>,
    pub pods: BTreeMap<u32, PodFacts>,
    pub claims: BTreeMap<u32, VolumeClaimFacts>,
    /// From the pods that could be asked.
    pub answers: Answers,
    pub description: Option<proto::Cluster>,
    /// How long every description has said that the cluster is not usable.
    pub unusable_for: Duration,
    /// Of the brokers whose node could be read. A node need not have a rack.
    pub racks: BTreeMap<u32, Option<String>>,
    /// Of the brokers whose node has an address for the outside.
    pub node_addresses: BTreeMap<u32, String>,
    pub external: BTreeMap<u32, ExternalFacts>,
    /// What the operator's Secret holds, or held before it was deleted.
    pub issued: Option<Issued>,
    /// If the spec names a Secret: its certificate, or what is wrong with it.
    pub provided: Option<Result<Provided, String>>,
    /// The same, for `external.tls`.
    pub provided_outside: Option<Result<Provided, String>>,
    /// The cluster domain in the names that new pods advertise.
    pub domain: Option<String>,
    pub inherited: Inherited,
    /// How long the StatefulSet has lacked a pod.
    pub incomplete_for: Duration,
    /// By broker, the volumes that outlived an earlier namespace of this name and have no claim yet.
    pub left_behind: BTreeMap<u32, PersistentVolume>,
    /// Absent if the spec gives no valid pod.
    pub wanted_image: Option<String>,
    pub image_check: Option<ImageCheck>,
    /// The brokers whose own Service has the peer port.
    pub peer_ports: BTreeSet<u32>,
}

/// What Kubernetes has given a broker's external Service.
#[derive(Clone, Debug, Default)]
pub struct ExternalFacts {
    pub node_port: Option<u16>,
    pub http_node_port: Option<u16>,
    pub balancer: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct SetFacts {
    pub replicas: u32,
    pub image: Option<String>,
    /// The level in its annotation.
    pub level: FeatureLevel,
    pub listeners: Listeners,
    pub claim_bytes: Option<u64>,
    pub is_terminating: bool,
    /// It was last given the wanted pod template.
    pub has_template: bool,
    /// The revision of the wanted pod template, once the StatefulSet has it and has taken it in.
    pub revision: Option<String>,
    /// When the operator last changed the pod template, if it has.
    pub template_since: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub struct PodFacts {
    pub uid: String,
    pub image: Option<String>,
    pub ip: Option<String>,
    pub node: Option<String>,
    pub node_ip: Option<String>,
    pub listeners: Listeners,
    /// The digest in its annotation.
    pub certificates: Option<String>,
    pub revision: Option<String>,
    pub is_ready: bool,
    pub has_been_ready: bool,
    /// How long it has been ready, or not ready.
    pub steady_for: Duration,
    pub is_terminating: bool,
    /// Its time to stop has run out, so its node does not answer.
    pub is_overdue: bool,
    /// Why it does not run, if that is more than a moment's delay. Follows the pod's name.
    pub failure: Option<String>,
    /// What the scheduler says, once the pod has waited for more than a moment.
    pub awaits_node: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct VolumeClaimFacts {
    pub uid: String,
    pub requested_bytes: Option<u64>,
    /// Absent until it is bound.
    pub capacity_bytes: Option<u64>,
    pub is_bound: bool,
    pub is_terminating: bool,
    pub cluster_id: Option<String>,
    pub node_port: Option<u16>,
}

impl Facts {
    /// A description that the metadata's leader vouches for. Nothing is taken away on any other.
    pub fn current(&self) -> Option<&proto::Cluster> {
        self.description.as_ref().filter(|cluster| cluster.current)
    }

    /// Whether to found, adopt or wait, given that the first `expected` brokers should answer.
    pub fn founding_step(&self, known_id: Option<&str>, expected: u32) -> founding::Step {
        let mut answers = self.answers.clone();
        // These may be left from a deleted cluster of this name, whose data is going.
        answers.retain(|&broker, _| known_id.is_some() || !self.is_losing_its_volume(broker));
        for broker in 0..expected {
            let (address, cause) = (format!("broker {broker}"), "it does not run".into());
            answers.entry(broker).or_insert(Err(AdminError::Unavailable { address, cause }));
        }
        founding::decide(known_id, &answers)
    }

    /// Of every pod that exists, and of any that the StatefulSet may make.
    pub fn listeners(&self) -> impl Iterator<Item = &Listeners> {
        let of_pods = self.pods.values().map(|pod| &pod.listeners);
        of_pods.chain(self.set.as_ref().map(|set| &set.listeners))
    }

    pub fn member(&self, broker: u32) -> Option<&proto::Broker> {
        self.description.as_ref()?.brokers.iter().find(|member| member.id == broker)
    }

    pub fn identity(&self, broker: u32) -> Option<&proto::BrokerIdentity> {
        self.answers.get(&broker)?.as_ref().ok()
    }

    pub fn node_port(&self, broker: u32) -> Option<u16> {
        self.external.get(&broker)?.node_port
    }

    pub fn is_ready(&self, broker: u32) -> bool {
        self.pods.get(&broker).is_some_and(|pod| pod.is_ready && !pod.is_terminating)
    }

    pub fn is_losing_its_volume(&self, broker: u32) -> bool {
        self.claims.get(&broker).is_some_and(|claim| claim.is_terminating)
    }
}

impl SetFacts {
    pub fn of(set: &StatefulSet, wanted_template: Option<&str>) -> Self {
        let (spec, status) = (set.spec.as_ref(), set.status.as_ref());
        let has_template = set
            .annotations()
            .get(TEMPLATE_ANNOTATION)
            .is_some_and(|t| Some(&**t) == wanted_template);
        let level = set.annotations().get(LEVEL_ANNOTATION).and_then(|level| level.parse().ok());
        Self {
            image: pod_template::image(spec.and_then(|spec| spec.template.spec.as_ref())),
            level: level.map(FeatureLevel::from_wire).unwrap_or_default(),
            replicas: spec.and_then(|spec| spec.replicas).unwrap_or_default().unsigned_abs(),
            listeners: spec
                .and_then(|spec| spec.template.spec.as_ref())
                .map(Listeners::of)
                .unwrap_or_default(),
            claim_bytes: spec
                .and_then(|spec| requested(spec.volume_claim_templates.as_ref()?.first()?)),
            is_terminating: set.metadata.deletion_timestamp.is_some(),
            has_template,
            revision: status
                .filter(|status| {
                    has_template && status.observed_generation == set.metadata.generation
                })
                .and_then(|status| status.update_revision.clone()),
            template_since: (set.annotations().get(TEMPLATE_SINCE_ANNOTATION))
                .and_then(|since| since.parse().ok()),
        }
    }
}

impl PodFacts {
    pub fn is_stuck_unready(&self) -> bool {
        !self.is_ready && self.awaits_node.is_none() && self.steady_for >= READINESS_PATIENCE
    }

    pub fn of(pod: &Pod, now: Timestamp) -> Self {
        let status = pod.status.clone().unwrap_or_default();
        let condition = |type_| status.conditions.iter().flatten().find(|c| c.type_ == type_);
        let ready = condition("Ready");
        let since =
            (ready.or(condition("PodScheduled")).and_then(|it| it.last_transition_time.as_ref()))
                .or(pod.metadata.creation_timestamp.as_ref());
        let steady_for = since.map(|since| age(since, now)).unwrap_or_default();
        let is_ready = ready.is_some_and(|ready| ready.status == "True");
        let has_changed = (status.start_time.as_ref().zip(since))
            .is_some_and(|(start, since)| age(start, since.0) > FIRST_STATUS_TIME);
        let awaits_node = condition("PodScheduled")
            .filter(|scheduled| scheduled.status == "False" && steady_for >= MOMENT)
            .map(|scheduled| sentence(scheduled.message.as_deref().unwrap_or("see its events")));
        let unschedulable = (awaits_node.as_ref().filter(|_| steady_for >= SCHEDULING_PATIENCE))
            .map(|cause| format!("cannot be scheduled: {cause}"));
        let containers = [&status.init_container_statuses, &status.container_statuses];
        let deadline = pod.metadata.deletion_timestamp.as_ref();
        Self {
            uid: pod.uid().unwrap_or_default(),
            image: pod_template::image(pod.spec.as_ref()),
            ip: status.pod_ip.clone(),
            node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
            node_ip: status.host_ip.clone(),
            listeners: pod.spec.as_ref().map(Listeners::of).unwrap_or_default(),
            certificates: pod.annotations().get(CERTIFICATES_ANNOTATION).cloned(),
            revision: pod.labels().get("controller-revision-hash").cloned(),
            is_ready,
            has_been_ready: is_ready || has_changed,
            steady_for,
            is_terminating: deadline.is_some(),
            is_overdue: deadline.is_some_and(|deadline| age(deadline, now) >= MOMENT),
            failure: unschedulable
                .or_else(|| containers.into_iter().flatten().flatten().find_map(failure)),
            awaits_node,
        }
    }
}

/// In words that stay the same while the kubelet goes back and forth between trying and waiting.
fn failure(container: &ContainerStatus) -> Option<String> {
    let state = container.state.as_ref()?;
    let waiting = state.waiting.as_ref();
    let exit = match waiting.and_then(|waiting| waiting.reason.as_deref()) {
        Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName") => {
            return Some(format!("cannot pull the image {}.", container.image));
        }
        Some("CreateContainerConfigError" | "CreateContainerError") => {
            return Some(format!("cannot start: {}", sentence(waiting?.message.as_ref()?)));
        }
        Some("CrashLoopBackOff" | "RunContainerError") => {
            container.last_state.as_ref()?.terminated.as_ref()?
        }
        _ => state
            .terminated
            .as_ref()
            .filter(|exit| exit.exit_code != 0 && container.restart_count > 0)?,
    };
    let last_words = exit.message.as_deref().and_then(|log| log.lines().last());
    let cause = match exit.reason.as_deref() {
        Some("OOMKilled") => "it runs out of memory",
        _ => last_words.unwrap_or("see its log"),
    };
    Some(format!("keeps exiting with code {}: {}", exit.exit_code, sentence(cause)))
}

impl ExternalFacts {
    pub fn of(service: &Service) -> Self {
        let node_port = |port: Port| {
            let mut ports = service.spec.as_ref()?.ports.iter().flatten();
            ports.find(|it| it.name.as_deref() == Some(port.name))?.node_port?.try_into().ok()
        };
        let balancer = service.status.as_ref().and_then(|status| status.load_balancer.as_ref());
        let ingress = balancer.and_then(|balancer| balancer.ingress.as_ref()?.first());
        Self {
            node_port: node_port(EXTERNAL),
            http_node_port: node_port(HTTP),
            balancer: ingress.and_then(|it| it.hostname.clone().or(it.ip.clone())),
        }
    }
}

impl VolumeClaimFacts {
    pub fn of(claim: &PersistentVolumeClaim) -> Self {
        Self {
            uid: claim.uid().unwrap_or_default(),
            requested_bytes: requested(claim),
            capacity_bytes: claim.status.as_ref().and_then(|status| storage(&status.capacity)),
            is_bound: claim.spec.as_ref().is_some_and(|spec| spec.volume_name.is_some()),
            is_terminating: claim.metadata.deletion_timestamp.is_some(),
            cluster_id: claim.annotations().get(CLUSTER_ID_ANNOTATION).cloned(),
            node_port: claim.annotations().get(NODE_PORT_ANNOTATION).and_then(|it| it.parse().ok()),
        }
    }
}

fn requested(claim: &PersistentVolumeClaim) -> Option<u64> {
    storage(&claim.spec.as_ref()?.resources.as_ref()?.requests)
}

/// Absent for the odd forms that `Size` does not read. Such a volume is left as it is.
pub fn storage(resources: &Option<BTreeMap<String, Quantity>>) -> Option<u64> {
    Some(resources.as_ref()?.get("storage")?.0.parse::<Size>().ok()?.bytes())
}
