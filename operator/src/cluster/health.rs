//! What to tell the user of a cluster's health.

use std::time::Duration;

use guichet_admin::{
    AdminError,
    proto::{self, Sample},
};
use guichet_crds::{BrokerClusterStatus, BrokerState, BrokerStatus, Reassignments};

use super::{
    access, archive, inherited,
    plan::{Plan, Situation},
    roll,
};
use crate::{
    conditions::{Finding, READY, Reason, Report},
    links::HealthSummary,
};

/// For this long, a cluster that was ready stays so without a leader.
const ELECTION_TIME: Duration = Duration::from_secs(10);

/// A volume is reported once less than this share of it can still be produced to.
const LEAST_SPARE_PERCENT: u64 = 20;

/// `founding` is what keeps the brokers from being one known cluster, if anything.
pub fn assess(situation: Situation, founding: Option<Finding>, plan: &mut Plan) {
    let faults: Vec<_> =
        (0..plan.pods).filter_map(|broker| fault(situation, plan, broker)).collect();
    plan.obstacle = founding.or_else(|| obstacle(situation));
    let report = &mut plan.report;
    match plan.obstacle.clone() {
        Some(lost) if [Reason::DataGone, Reason::ForeignDisk].contains(&lost.reason) => {
            report.extend(Report::stuck(lost));
        }
        // A failing pod is the cause, where the silence is only its effect.
        Some(effect) if !faults.is_empty() => {
            report.not_ready = faults.iter().cloned().chain([effect.clone()]).collect();
            if effect.reason == Reason::MajorityLost {
                report.not_ready.rotate_right(1);
            }
        }
        Some(obstacle) => report.extend(Report::waiting(obstacle)),
        None => report.degraded = degradation(situation, plan.pods),
    }
    report.stalled.extend(faults);
    for (&broker, pod) in situation.facts.pods.iter().filter(|(_, pod)| pod.failure.is_none()) {
        report.reconciling.extend(pod.awaits_node.as_ref().map(|cause| {
            let pod = situation.key.pod(broker);
            Reason::WaitingForNode.because(format_args!("{pod} waits for a node: {cause}"))
        }));
    }
    assess_room(situation, report);
}

/// A full cluster stays ready: its workers and its Topics' retention are the way out.
fn assess_room(situation: Situation, report: &mut Report) {
    let Situation { cluster, facts, .. } = situation;
    let those = |test: &dyn Fn(proto::Room) -> bool| {
        let passes =
            |&broker: &u32| facts.identity(broker).and_then(|it| it.room).is_some_and(test);
        Some(situation.pod_names(facts.answers.keys().copied().filter(passes)))
    };
    // A volume may be a directory on a far larger disk, which is none of this cluster's business.
    let size = |room: proto::Room| room.total_bytes.min(cluster.spec.storage.size.bytes());
    let is_short = |room: proto::Room| room.spare_bytes() < size(room) / 100 * LEAST_SPARE_PERCENT;
    let advice = "Raise spec.storage.size, shorten retention, or let the workers catch up.";

    if let Some(pods) = any(&those(&|room| room.is_spent())) {
        let full = Reason::DiskFull.because(format_args!(
            "The volumes of {pods} are full, so partitions with a replica there refuse produces. \
             {advice}"
        ));
        report.degraded.insert(0, full.clone());
        report.stalled.push(full);
    }
    if let Some(pods) = any(&those(&|room| is_short(room) && !room.is_spent())) {
        report.degraded.push(Reason::DiskFilling.because(format_args!(
            "The volumes of {pods} have under {LEAST_SPARE_PERCENT}% left before produces are \
             refused. {advice}"
        )));
    }
}

/// What is wrong with a broker's pod or disk and will not mend by itself.
fn fault(Situation { key, facts, .. }: Situation, plan: &Plan, broker: u32) -> Option<Finding> {
    let (name, pod) = (key.pod(broker), facts.pods.get(&broker)?);
    let held = facts.identity(broker).and_then(|identity| identity.cluster_id.as_ref());
    if let Some(other) =
        held.filter(|_| plan.cluster_id.is_some() && held != plan.cluster_id.as_ref())
    {
        return Some(Reason::ForeignDisk.because(format_args!(
            "The claim {} holds another cluster, {other}, and is left untouched. To give {name} \
             an empty volume, delete the claim and the pod.",
            key.claim(broker)
        )));
    }
    let node = pod.node.as_deref().unwrap_or("its node");
    let failure = match &pod.failure {
        _ if pod.is_overdue => format!(
            "cannot be stopped, since {node} does not answer. If that node is gone for good, \
             delete it, the claim {} and the pod.",
            key.claim(broker)
        ),
        Some(failure) if !pod.is_terminating => failure.clone(),
        _ if pod.is_stuck_unready() && facts.identity(broker).is_none() => {
            format!("does not answer on {node}. See `kubectl describe pod {name}`.")
        }
        _ => return None,
    };
    Some(Reason::PodFailing.because(format_args!("{name} {failure}")))
}

/// Why clients cannot use the cluster now, if so.
fn obstacle(Situation { status, facts, key, .. }: Situation) -> Option<Finding> {
    let any_ready = facts.pods.keys().any(|&broker| facts.is_ready(broker));
    let Some(description) = &facts.description else {
        let is_refusal = |answer: &_| matches!(answer, Err(AdminError::Unauthenticated { .. }));
        return Some(if facts.answers.values().any(is_refusal) {
            Reason::BrokersUnreachable.because(format_args!(
                "The brokers refuse the token in the Secret {}. A changed token takes up to two \
                 minutes to reach them.",
                key.secret()
            ))
        } else if any_ready {
            Reason::BrokersUnreachable.because(
                "No broker answers the operator, though pods are ready. Check that network \
                 policies let the operator reach port 9091.",
            )
        } else {
            Reason::Starting.because(format_args!(
                "No broker runs. If this lasts, see `kubectl describe statefulset {}`.",
                key.name
            ))
        });
    };
    // The first Ready waits for every broker that runs, so that topics get all their replicas.
    let is_whole = description.formed
        && description.brokers.iter().all(|member| !member.live || facts.is_ready(member.id));
    let is_first_start = status.bootstrap_servers.is_none();
    // Clients retry through an election, and a change of Ready is a write to every topic.
    let is_electing = status.conditions.is_true(READY)
        && facts.unusable_for < ELECTION_TIME
        && lost_majority(description).is_none();
    let serves = if is_first_start {
        description.usable && is_whole
    } else {
        description.usable || is_electing
    };
    if serves && any_ready {
        return None;
    }
    Some(match lost_majority(description) {
        _ if is_first_start => Reason::Starting.because("The brokers are forming a cluster."),
        Some(lost) if !description.usable => lost,
        _ if description.usable => Reason::Starting.because("No broker's pod is ready yet."),
        _ => Reason::NoLeader.because("The brokers are electing leaders."),
    })
}

fn lost_majority(description: &proto::Cluster) -> Option<Finding> {
    let logs = any(&description.health.as_ref()?.without_majority)?;
    Some(Reason::MajorityLost.because(format_args!(
        "Most of the replicas of {logs} are down or have lost their disk, so these do not serve. \
         Bring the brokers back with their volumes; the operator never gives data up by itself."
    )))
}

/// What a roll costs by its nature is left out, for as long as that is all.
fn degradation(situation: Situation, pods: u32) -> Vec<Finding> {
    let Some(description) = &situation.facts.description else { return Vec::new() };
    let health = description.health.clone().unwrap_or_default();
    let down = description.brokers.iter().filter(|member| member.joined && !member.live);
    let restarting = roll::restarting(situation, pods);
    let down = down.map(|member| member.id).filter(|broker| !restarting.contains(broker));
    let down = Some(situation.pod_names(down));
    let is_routine = !restarting.is_empty() && any(&down).is_none();
    let findings = [
        lost_majority(description),
        any(&down).map(|pods| Reason::BrokerDown.because(format_args!("Down: {pods}."))),
        any(&health.leaderless).map(|logs| {
            Reason::PartitionsOffline.because(format_args!("Nobody leads {logs} now."))
        }),
        any(&health.under_replicated).filter(|_| !is_routine).map(|logs| {
            Reason::UnderReplicated.because(format_args!("A replica of {logs} is down or behind."))
        }),
    ];
    findings.into_iter().flatten().collect()
}

fn any(sample: &Option<Sample>) -> Option<&Sample> {
    sample.as_ref().filter(|sample| sample.count > 0)
}

pub fn summary(description: Option<&proto::Cluster>) -> HealthSummary {
    let Some(description) = description else { return HealthSummary::default() };
    let health = description.health.clone().unwrap_or_default();
    HealthSummary {
        live_brokers: description.brokers.iter().filter(|member| member.live).count(),
        any_leaderless: any(&health.leaderless).is_some(),
        any_under_replicated: any(&health.under_replicated).is_some(),
        any_moving: any(&health.moving).is_some(),
    }
}

/// All of the status but its conditions.
pub fn status(situation: Situation, plan: &Plan) -> BrokerClusterStatus {
    let Situation { status, key, facts, .. } = situation;
    let members = facts.description.iter().flat_map(|description| &description.brokers);
    let brokers = members.map(|member| BrokerStatus {
        id: member.id as i32,
        pod: key.pod(member.id),
        rack: member.rack.clone(),
        external_address: member.external_address.clone(),
        state: match member {
            proto::Broker { joined: false, .. } => BrokerState::Joining,
            proto::Broker { live: false, .. } => BrokerState::Down,
            proto::Broker { draining: true, .. } => BrokerState::Draining,
            _ => BrokerState::Serving,
        },
        replicas: member.replicas.into(),
        leaders: member.leaders.into(),
    });
    // The kubelet of a node that lost power says nothing, so the brokers know first.
    let serves = |&&broker: &&u32| {
        facts.is_ready(broker) && facts.member(broker).is_none_or(|member| member.live)
    };
    let health = facts.description.as_ref().and_then(|description| description.health.as_ref());
    let count = |sample| any(sample).map_or(0, |sample| i64::from(sample.count));
    let has_been_ready = status.bootstrap_servers.is_some() || plan.obstacle.is_none();
    BrokerClusterStatus {
        cluster_id: plan.cluster_id.clone(),
        feature_level: plan.level.map(|level| level.number().into()),
        upgrade: plan.upgrade.clone(),
        archive: archive::good_as_of(situation),
        bootstrap_servers: has_been_ready.then(|| access::bootstrap_servers(situation)),
        external_bootstrap_servers: access::external_bootstrap_servers(situation),
        http_endpoint: access::http_endpoint(situation),
        external_http_endpoint: access::external_http_endpoint(situation),
        logins: Some(inherited::logins(situation)),
        admits_anybody: facts.inherited.admits_anybody.then_some(true),
        ca_certificate: access::ca_certificate(situation),
        replicas: facts.pods.len() as i32,
        ready_replicas: facts.pods.keys().filter(serves).count() as i32,
        selector: Some(key.selector()),
        brokers: brokers.collect(),
        under_replicated_partitions: health.map(|health| count(&health.under_replicated)),
        reassignments: health.map(|health| Reassignments {
            moving: count(&health.moving),
            waiting: count(&health.awaiting_move),
        }),
        ..BrokerClusterStatus::default()
    }
}
