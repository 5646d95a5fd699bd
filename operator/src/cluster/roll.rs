//! Which pod to restart next, if any.

use std::time::Duration;

use guichet_admin::proto::{self, Sample};

use super::{
    facts::{Facts, MOMENT, PodFacts, READINESS_PATIENCE},
    plan::{Plan, Situation, Step},
};
use crate::conditions::{Finding, RECONCILING, Reason};

/// How long the others must have been ready. Clients reconnect, and an image that dies soon shows.
const SETTLING_TIME: Duration = Duration::from_secs(5);
/// How long a pod that runs but does not answer is taken to be starting.
const STARTING_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub struct Restart {
    pub broker: u32,
    /// It is in service, so it must not go while a node drain takes another.
    pub is_serving: bool,
    /// The logs that have too few replicas to go on without it.
    pub pauses: Option<Sample>,
}

pub fn plan(situation: Situation, plan: &mut Plan) {
    let facts = situation.facts;
    let Some(revision) = facts.set.as_ref().and_then(|set| set.revision.as_ref()) else {
        let message = "Waiting for the StatefulSet to take in the pod template.";
        return plan.report.reconciling.push(Reason::RollWaiting.because(message));
    };
    let pods = || facts.pods.range(..plan.pods).map(|(broker, pod)| (*broker, pod));
    let is_outdated = |pod: &PodFacts| pod.revision.as_ref() != Some(revision);
    let due: Vec<u32> = pods()
        .filter(|(broker, pod)| is_outdated(pod) || facts.is_losing_its_volume(*broker))
        .map(|(broker, _)| broker)
        .rev()
        .collect();
    if due.is_empty() {
        let last = situation.pod_names(restarting(situation, plan.pods));
        if last.count > 0 {
            let message = format!("Waiting for {last} to be back.");
            plan.report.reconciling.insert(0, Reason::Rolling.because(message));
        }
        return;
    }
    let fails = |pod: &PodFacts| pod.failure.is_some() || pod.is_stuck_unready();
    let failed = pods().find(|(_, pod)| !is_outdated(pod) && fails(pod));
    let progress =
        format!("{} of {} pods are up to date.", plan.pods - due.len() as u32, plan.pods);
    match (next(situation, plan, &due), failed) {
        (Ok(restart), _) => {
            let message = format!("{progress} Restarting {}.", situation.key.pod(restart.broker));
            plan.report.reconciling.insert(0, Reason::Rolling.because(message));
            plan.steps.push(Step::Restart(restart));
        }
        (Err(held), _) if held.reason == Reason::VolumeDeletionHeld => {
            plan.report.stalled.push(held);
        }
        (Err(_), Some((broker, _))) => plan.report.stalled.insert(
            0,
            Reason::RollStopped.because(format_args!(
                "No other pod is restarted while {} fails. Correct or revert the change, and the \
                 operator replaces that pod.",
                situation.key.pod(broker)
            )),
        ),
        (Err(wait), None) => {
            let message = format!("{progress} {}", wait.message);
            // The next pass tells by the first reason that a roll is under way.
            let is_first =
                wait.reason == Reason::Rolling && !restarting(situation, plan.pods).is_empty();
            let place = if is_first { 0 } else { plan.report.reconciling.len() };
            plan.report.reconciling.insert(place, wait.reason.because(message));
        }
    }
}

/// The brokers that a roll has taken, and that are within their time to come back and catch up.
pub fn restarting(Situation { status, facts, .. }: Situation, pods: u32) -> Vec<u32> {
    let Some(set) = &facts.set else { return Vec::new() };
    let is_outdated = |pod: &PodFacts| set.revision.is_some() && pod.revision != set.revision;
    let was_rolling = (status.conditions.get(RECONCILING))
        .is_some_and(|it| it.reason == Reason::Rolling.to_string());
    if !was_rolling && !facts.pods.values().any(is_outdated) {
        return Vec::new();
    }
    let health = facts.description.as_ref().and_then(|it| it.health.as_ref());
    let any_behind =
        health.is_none_or(|it| it.under_replicated.as_ref().is_some_and(|it| it.count > 0));
    let is_restarting = |broker: &u32| match facts.pods.get(broker) {
        None => facts.incomplete_for < MOMENT,
        Some(pod) if pod.is_terminating => !pod.is_overdue,
        Some(pod) if is_outdated(pod) || pod.steady_for >= READINESS_PATIENCE => false,
        Some(pod) if pod.is_ready => any_behind || facts.member(*broker).is_some_and(|it| !it.live),
        Some(pod) => !pod.has_been_ready && pod.failure.is_none() && pod.awaits_node.is_none(),
    };
    (0..pods).filter(is_restarting).collect()
}

fn next(situation: Situation, plan: &Plan, due: &[u32]) -> Result<Restart, Finding> {
    let Situation { facts, key, .. } = situation;
    let candidates = || due.iter().copied().filter(|broker| !facts.pods[broker].is_terminating);
    // Replacing it costs nothing, and is how reverting a bad change heals the cluster.
    if let Some(broker) = candidates().find(|&broker| is_idle(situation, plan, broker)) {
        return Ok(Restart { broker, is_serving: false, pauses: None });
    }

    // Or a template that leaves several pods unready, with their brokers at work, could not be mended.
    let is_as_good_as_it_gets = |broker: u32| {
        candidates().any(|due| due == broker)
            && facts.pods[&broker].steady_for >= STARTING_TIME
            && facts.member(broker).is_some_and(|member| member.live)
    };
    let is_settled = |&broker: &u32| {
        (facts.is_ready(broker) && facts.pods[&broker].steady_for >= SETTLING_TIME)
            || is_as_good_as_it_gets(broker)
    };
    let unsettled: Vec<u32> = (0..plan.pods).filter(|broker| !is_settled(broker)).collect();
    let mut members: Vec<&proto::Broker> = candidates()
        .filter(|broker| unsettled.iter().all(|other| other == broker))
        .filter_map(|broker| facts.member(broker))
        .collect();
    if members.is_empty() && !unsettled.is_empty() {
        let names = situation.pod_names(unsettled);
        return Err(Reason::Rolling.because(format_args!("Waiting for {names} to be back.")));
    }
    let Some(description) = facts.current() else {
        let message = "The brokers do not say whether a pod can be spared, so none is restarted.";
        return Err(Reason::RollWaiting.because(message));
    };

    // Last, so that its office changes hands only once.
    members.sort_by_key(|member| description.metadata_leader == Some(member.id));
    let pauses = |member: &proto::Broker| member.paused_by_restart.clone().filter(|s| s.count > 0);
    let leaderless = description.health.as_ref().and_then(|health| health.leaderless.clone());
    // What a broker that is down holds is not counted, so it may be any log that nobody leads.
    let at_stake = |member: &proto::Broker| {
        pauses(member).or(leaderless.clone().filter(|logs| !member.live && logs.count > 0))
    };
    let hindrance = |member: &proto::Broker| match at_stake(member) {
        _ if !member.safe_to_restart => Some(Reason::RollWaiting.because(format_args!(
            "{} cannot be spared until other replicas have caught up on {}.",
            key.pod(member.id),
            member.restart_blocked_by.clone().unwrap_or_default()
        ))),
        Some(logs) if facts.is_losing_its_volume(member.id) => {
            Some(Reason::VolumeDeletionHeld.because(format_args!(
                "The claim {} is being deleted, and goes when its pod does. The operator leaves \
                 the pod alone, since these have too few replicas to survive that: {logs}. Give \
                 them three replicas, on three brokers.",
                key.claim(member.id)
            )))
        }
        _ => None,
    };
    match members.iter().find(|member| hindrance(member).is_none()) {
        Some(member) => Ok(Restart { broker: member.id, is_serving: true, pauses: pauses(member) }),
        None => Err(members
            .iter()
            .find_map(|member| hindrance(member))
            .unwrap_or_else(|| Reason::RollWaiting.because("Waiting for the brokers to join."))),
    }
}

/// Whether the cluster gets nothing from this pod as it is.
fn is_idle(Situation { facts, .. }: Situation, plan: &Plan, broker: u32) -> bool {
    if facts.is_losing_its_volume(broker) {
        // However broken the pod, the volume that would go with it may hold a last copy.
        return plan.cluster_id.is_none();
    }
    let pod = &facts.pods[&broker];
    let is_live = facts.member(broker).is_some_and(|member| member.live);
    let awaits_mending =
        !pod.is_ready && pod.steady_for >= STARTING_TIME && was_unready_before_change(facts, pod);
    match facts.identity(broker) {
        Some(identity) if identity.cluster_id.is_none() && facts.member(broker).is_none() => true,
        Some(_) if facts.current().is_some() => awaits_mending && !is_live,
        // No broker can say that a pod can be spared, so the revert would wait for ever.
        Some(_) => {
            let is_none_ready = !(0..plan.pods).any(|other| facts.is_ready(other));
            awaits_mending && are_partitioned(facts, plan) && (is_none_ready || !is_live)
        }
        None if pod.is_ready || is_live => false,
        None => pod.failure.is_some() || pod.awaits_node.is_some() || awaits_mending,
    }
}

/// Every broker runs and none leads, as under a template that keeps them from finding each other.
fn are_partitioned(facts: &Facts, plan: &Plan) -> bool {
    (0..plan.pods).all(|broker| facts.identity(broker).is_some())
        && facts.description.as_ref().is_none_or(|cluster| !cluster.usable)
}

/// Whether the wanted template may be the cure for this unready pod. If the pod still served when
/// the template changed, its trouble is an outage, or is what that template did to its peers.
fn was_unready_before_change(facts: &Facts, pod: &PodFacts) -> bool {
    let changed = facts.set.as_ref().and_then(|set| set.template_since);
    !pod.has_been_ready || changed.is_some_and(|changed| facts.now - pod.steady_for <= changed)
}
