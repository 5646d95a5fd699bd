//! From facts to steps. Nothing here does I/O.

use std::collections::BTreeSet;

use guichet_admin::{
    FeatureLevel,
    founding::{self, Obstacle},
    proto::{self, BrokerSpec},
};
use guichet_crds::{BrokerCluster, BrokerClusterStatus, UpgradeStatus};

use super::{
    archive,
    certificates::Order,
    external,
    facts::{Facts, SetFacts},
    health, image, inherited, level, roll, security,
};
use crate::{
    conditions::{Finding, RECONCILING, Reason, Report, sentence},
    links::ClusterKey,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Found {
        founder: u32,
        disk_id: String,
        level: guichet_admin::FeatureLevel,
        brokers: Vec<BrokerSpec>,
    },
    /// A member that is left out is drained.
    DeclareBrokers(Vec<BrokerSpec>),
    Restart(roll::Restart),
    RaiseLevel(FeatureLevel),
    /// Notes the level on the StatefulSet, where the chart's admission policy reads it.
    MarkLevel(FeatureLevel),
    /// Starts the pod that asks the wanted image for its level.
    CheckImage,
    DeleteImageCheck,
    RefreshCertificates {
        broker: u32,
        digest: String,
    },
    /// Notes on a claim that it holds this cluster's data, and so may go once that is drained.
    /// Also notes its broker's node port.
    MarkVolumeClaim(u32),
    GrowVolumeClaim(u32),
    DeleteVolumeClaim(u32),
    /// Makes a claim for the volume that this broker had in an earlier namespace.
    TakeVolumeBack(u32),
    /// Leaves the pods running. A StatefulSet's volume template cannot be edited.
    ReplaceStatefulSet,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub cluster_id: Option<String>,
    pub level: Option<FeatureLevel>,
    pub upgrade: Option<UpgradeStatus>,
    /// How many pods the StatefulSet is to have.
    pub pods: u32,
    /// Whether a node drain may evict a broker.
    pub can_spare_one: bool,
    /// Whether a node drain must leave even the pods that are not ready.
    pub needs_unready_pods: bool,
    /// The StatefulSet is left as it is.
    pub holds_pods: bool,
    /// The certificates that must be in place before a pod starts, if any.
    pub order: Option<Order>,
    pub steps: Vec<Step>,
    /// Why topics and groups cannot be served, if so.
    pub obstacle: Option<Finding>,
    pub report: Report,
}

/// All that a plan depends on.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub cluster: &'a BrokerCluster,
    pub status: &'a BrokerClusterStatus,
    pub key: &'a ClusterKey,
    pub facts: &'a Facts,
}

impl Situation<'_> {
    pub fn wanted(&self) -> u32 {
        self.cluster.spec.replicas.get()
    }

    /// The first few pods by name, and a count of the rest.
    pub fn pod_names(&self, brokers: impl IntoIterator<Item = u32>) -> proto::Sample {
        let mut names = proto::Sample::default();
        brokers.into_iter().for_each(|broker| names.add(|| self.key.pod(broker)));
        names
    }
}

pub fn plan(situation: Situation) -> Plan {
    let Situation { cluster, status, facts, .. } = situation;
    let mut plan = Plan { cluster_id: status.cluster_id.clone(), ..Plan::default() };
    let obstacle = identify(situation, &mut plan);
    if let Some(description) = facts.current() {
        declare(situation, description, &mut plan);
    }
    plan.pods = pod_count(situation, &plan);
    plan.can_spare_one = plan.cluster_id.is_none() || can_spare_one(facts, plan.pods);
    plan.needs_unready_pods = !plan.can_spare_one && needs_unready_pods(facts);
    health::assess(situation, obstacle, &mut plan);
    report_scaling(situation, &mut plan);
    roll::plan(situation, &mut plan);
    plan_volumes(situation, &mut plan);
    external::report(situation, &mut plan);
    security::plan(situation, &mut plan);
    image::plan(situation, &mut plan);
    level::plan(situation, &mut plan);
    // After the level, since these are no signs of ill health.
    archive::report(situation, &mut plan);
    inherited::report(situation, &mut plan);
    report_unconfirmed(situation, &mut plan.report);

    if cluster.spec.reconcile_paused {
        plan.steps.clear();
        plan.report.reconciling.clear();
        plan.report.stalled.insert(
            0,
            Reason::Paused.because("Nothing is changed while spec.reconcilePaused is true."),
        );
    }
    plan
}

/// Only the brokers can say that a change is done, so their silence does not end one.
fn report_unconfirmed(Situation { cluster, status, facts, .. }: Situation, report: &mut Report) {
    let is_open = cluster.metadata.generation != status.observed_generation
        || status.conditions.is_true(RECONCILING);
    if is_open
        && facts.current().is_none()
        && report.reconciling.is_empty()
        && report.not_ready.is_empty()
    {
        let message = "Waiting for the brokers to say that they are as the spec asks.";
        report.reconciling.push(Reason::Applying.because(message));
    }
}

fn can_spare_one(facts: &Facts, pods: u32) -> bool {
    let all_safe = |cluster: &proto::Cluster| cluster.brokers.iter().all(|it| it.safe_to_restart);
    // A deleted claim goes with its pod, so only the roll may take that one.
    !(0..pods).any(|broker| facts.is_losing_its_volume(broker))
        && (pods == 1 || facts.current().is_some_and(all_safe))
}

/// A broker that has lost the metadata's leader is not ready, and may still serve its partitions.
fn needs_unready_pods(facts: &Facts) -> bool {
    let is_needed = |broker| {
        facts.current().is_none() || facts.member(broker).is_some_and(|it| !it.safe_to_restart)
    };
    (facts.pods.keys().copied()).any(|broker| {
        !facts.is_ready(broker) && facts.identity(broker).is_some() && is_needed(broker)
    })
}

/// Settles which cluster the disks hold, founding one only if all are known to be empty.
fn identify(situation: Situation, plan: &mut Plan) -> Option<Finding> {
    let (facts, is_new) = (situation.facts, plan.cluster_id.is_none());
    let expected = pod_count(situation, plan);
    let starting = |message: &dyn std::fmt::Display| Some(Reason::Starting.because(message));
    match facts.founding_step(plan.cluster_id.as_deref(), expected) {
        founding::Step::Adopt { cluster_id } => {
            plan.cluster_id = Some(cluster_id);
            None
        }
        founding::Step::Found { .. } | founding::Step::Wait(Obstacle::DifferentSources(..))
            if archive::founding_obstacle(situation).is_some() =>
        {
            archive::founding_obstacle(situation)
        }
        founding::Step::Found { broker, disk_id, level } => {
            let brokers = (0..situation.wanted()).map(|id| broker_spec(situation, id)).collect();
            plan.steps.push(Step::Found { founder: broker, disk_id, level, brokers });
            starting(&"The brokers are forming a cluster.")
        }
        founding::Step::Wait(Obstacle::Silent { .. } | Obstacle::NoBrokers) if is_new => {
            let silent = (0..expected).filter(|&broker| {
                facts.identity(broker).is_none() || facts.is_losing_its_volume(broker)
            });
            starting(&format_args!("Waiting for {} to start.", situation.pod_names(silent)))
        }
        founding::Step::Wait(Obstacle::Silent { .. } | Obstacle::NoBrokers) => None,
        founding::Step::Wait(Obstacle::DataGone(id)) => {
            Some(Reason::DataGone.because(format_args!(
                "Every volume is empty, though the cluster {id} ran here. Restore the volumes, or \
             delete this resource and apply it again, with restoreFrom or to start empty."
            )))
        }
        founding::Step::Wait(obstacle) => Some(Reason::ForeignDisk.because(format_args!(
            "Nothing is touched, since {} Give each pod its own volume back.",
            sentence(obstacle)
        ))),
    }
}

fn broker_spec(situation: Situation, id: u32) -> BrokerSpec {
    let Situation { key, facts, .. } = situation;
    // A pod that is between nodes keeps its rack, or each restart would move replicas.
    let rack = facts.racks.get(&id).or(facts.member(id).map(|member| &member.rack));
    // A new address ends a broker's connections, so it waits until the broker is away anyway.
    let keeps_address = |member: &&proto::Broker| {
        let is_at_work = member.live && facts.pods.get(&id).is_some_and(|pod| pod.is_ready);
        is_at_work || !facts.peer_ports.contains(&id)
    };
    let kept = facts.member(id).filter(keeps_address).map(|member| member.peer_address.clone());
    BrokerSpec {
        id,
        peer_address: kept.unwrap_or_else(|| key.peer_address(id)),
        rack: rack.cloned().flatten(),
        external_address: external::to_declare(situation, id).map(|it| it.to_string()),
    }
}

fn declare(situation: Situation, description: &proto::Cluster, plan: &mut Plan) {
    let facts = situation.facts;
    // A newcomer counts once it runs, so that nothing is placed on a pod that may never come.
    let can_join = |id| {
        facts.identity(id).is_some_and(|identity| {
            identity.cluster_id.as_ref().is_none_or(|held| *held == description.cluster_id)
        })
    };
    // Nor on one that clients outside could not reach.
    let is_reachable = |id| {
        situation.cluster.spec.external.is_none() || external::to_declare(situation, id).is_some()
    };
    let wanted: Vec<_> = (0..situation.wanted())
        .filter(|&id| facts.member(id).is_some() || (can_join(id) && is_reachable(id)))
        .map(|id| broker_spec(situation, id))
        .collect();
    let declared = description.brokers.iter().filter(|member| !member.draining).map(|member| {
        let proto::Broker { id, peer_address, rack, external_address, .. } = member.clone();
        BrokerSpec { id, peer_address, rack, external_address }
    });
    if !wanted.is_empty() && !declared.eq(wanted.iter().cloned()) {
        plan.steps.push(Step::DeclareBrokers(wanted));
    }
}

/// A pod goes only when the metadata's leader says that its broker is no member.
fn pod_count(situation: Situation, plan: &Plan) -> u32 {
    let facts = situation.facts;
    let mut needed = BTreeSet::from([situation.wanted() - 1]);
    if let Some(description) = facts.current() {
        needed.extend(description.brokers.iter().map(|member| member.id));
    } else {
        needed.extend(facts.answers.values().flatten().flat_map(|said| &said.known_brokers));
        if plan.cluster_id.is_some() {
            needed.extend(facts.pods.keys());
            needed.extend(facts.set.as_ref().and_then(|set| set.replicas.checked_sub(1)));
        } else {
            // Any volume that was left behind may hold the cluster.
            let kept = facts.claims.iter().filter(|(_, c)| c.is_bound && !c.is_terminating);
            needed.extend(kept.map(|(broker, _)| broker));
        }
    }
    needed.last().map_or(0, |highest| highest + 1)
}

fn report_scaling(situation: Situation, plan: &mut Plan) {
    let Some(description) = situation.facts.current() else { return };
    let (wanted, report) = (situation.wanted(), &mut plan.report);
    let has_joined = |id| situation.facts.member(id).is_some_and(|member| member.joined);
    let newcomers = situation.pod_names((0..wanted).filter(|&id| !has_joined(id)));
    if newcomers.count > 0 {
        let message = format!("Waiting for {newcomers} to join.");
        report.reconciling.push(Reason::ScalingUp.because(message));
    }

    let members = description.brokers.iter().map(|member| member.id);
    let present = members.chain(situation.facts.pods.keys().copied());
    let leavers = situation.pod_names(present.filter(|&id| id >= wanted).collect::<BTreeSet<_>>());
    match description.drain_held_by.as_ref().filter(|topics| topics.count > 0) {
        _ if leavers.count == 0 => {}
        Some(topics) => report.stalled.push(Reason::DrainHeld.because(format_args!(
            "{leavers} cannot leave, since these topics have a replication factor above {wanted}: \
             {topics}. Lower it, or raise spec.replicas."
        ))),
        None => report.reconciling.push(Reason::Draining.because(format_args!(
            "Moving every replica off {leavers}. A pod goes once it holds nothing."
        ))),
    }

    let health = description.health.clone().unwrap_or_default();
    if let Some(moves) =
        [health.moving, health.awaiting_move].into_iter().flatten().find(|m| m.count > 0)
    {
        let message = format!("Replicas of {moves} are being moved.");
        report.reconciling.push(Reason::MovingReplicas.because(message));
    }
}

fn plan_volumes(situation: Situation, plan: &mut Plan) {
    let Situation { cluster, facts, .. } = situation;
    let size = &cluster.spec.storage.size;
    let is_short = |bytes: Option<u64>| bytes.is_some_and(|bytes| bytes < size.bytes());
    // Or the StatefulSet would make empty ones.
    plan.holds_pods |= !facts.left_behind.is_empty();
    plan.steps.extend(facts.left_behind.keys().copied().map(Step::TakeVolumeBack));
    let mut growing = Vec::new();
    for (&broker, claim) in facts.claims.iter().filter(|(_, claim)| !claim.is_terminating) {
        let is_ours = plan.cluster_id.is_some() && claim.cluster_id == plan.cluster_id;
        if broker >= plan.pods {
            if is_ours && facts.current().is_some() && !facts.pods.contains_key(&broker) {
                plan.steps.push(Step::DeleteVolumeClaim(broker));
            }
            continue;
        }
        let held = facts.identity(broker).and_then(|identity| identity.cluster_id.as_ref());
        let is_marked = is_ours && claim.node_port == facts.node_port(broker).or(claim.node_port);
        if !is_marked && held.is_some() && held == plan.cluster_id.as_ref() {
            plan.steps.push(Step::MarkVolumeClaim(broker));
        }
        if is_short(claim.capacity_bytes) {
            growing.push(broker);
            plan.steps
                .extend(is_short(claim.requested_bytes).then_some(Step::GrowVolumeClaim(broker)));
        }
    }
    if !growing.is_empty() {
        plan.report.reconciling.push(Reason::VolumeGrowing.because(format_args!(
            "Waiting for the volumes of {} to grow to {size}.",
            situation.pod_names(growing)
        )));
    }
    // Without its StatefulSet a pod that dies stays dead, so this waits until one can be made again.
    let can_replace = |set: &&SetFacts| set.revision.is_some() && !set.is_terminating;
    if facts.set.as_ref().filter(can_replace).is_some_and(|set| is_short(set.claim_bytes)) {
        plan.steps.retain(|step| !matches!(step, Step::Restart(_)));
        plan.steps.push(Step::ReplaceStatefulSet);
    }
}
