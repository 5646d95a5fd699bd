//! From what a pass found to conditions, in the form that kstatus (Flux, kpt, Helm) reads.

use std::time::Duration;

use guichet_crds::Conditions;
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};

/// Also the limit of an event's note.
const MAX_MESSAGE_BYTES: usize = 1000;

pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
pub const DEGRADED: &str = "Degraded";

macro_rules! reasons {
    ($($reason:ident),* $(,)?) => {
        /// Why a condition is as it is. Each is explained in `docs/operations.md`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason { $($reason),* }

        #[cfg(test)]
        const REASONS: &[Reason] = &[$(Reason::$reason),*];
    };
}

reasons! {
    // Any kind.
    InvalidSpec, KubernetesRefused, UnderReplicated, PartitionsOffline, MovingReplicas,
    // Clusters.
    Starting, PodFailing, NameTaken, ForeignDisk, DataGone, BrokersUnreachable, NoLeader,
    MajorityLost, BrokerDown, RacksUnknown, Paused, ScalingUp, Draining, DrainHeld, Rolling,
    RollWaiting, RollStopped, VolumeGrowing, VolumeCannotGrow, VolumeDeletionHeld, DiskFilling,
    DiskFull, CertificateInvalid, CertificateExpiring, PlaintextOpen, AddressPending,
    CheckingImage, RollbackRefused, Finalizing, SecurityUndecided, WaitingForNode, Applying,
    TenantsNotWatched, ArchiveBehind, Restoring, RestoreFailing,
    // Topics, share groups and users.
    ClusterNotFound, ClusterNotReady, ClusterUnreachable, Conflict, NotPossibleYet,
    MorePartitionsThanDeclared, TopicMissing, DeletionWaiting, DeadLettersWaiting,
    CannotAutoscale, AuthenticationOff, PasswordInvalid, RecordsLost, RecordsSkipped,
    ProducersWaiting, QueueHeldUp, NotAdmitted, OutsideTenant,
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

impl Reason {
    pub fn because(self, message: impl ToString) -> Finding {
        Finding { reason: self, message: message.to_string() }
    }
}

/// What is amiss, and what to do about it, in whole sentences.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub reason: Reason,
    pub message: String,
}

/// What a pass found, by condition. The first finding of each gives the reason.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Clients cannot use the resource as declared.
    pub not_ready: Vec<Finding>,
    /// The operator is at work, or waits for something that will come by itself.
    pub reconciling: Vec<Finding>,
    /// Somebody has to act.
    pub stalled: Vec<Finding>,
    /// It works, with less to spare than it should have.
    pub degraded: Vec<Finding>,
}

impl Report {
    /// Not ready, until something happens by itself.
    pub fn waiting(finding: Finding) -> Self {
        Self { not_ready: vec![finding.clone()], reconciling: vec![finding], ..Self::default() }
    }

    /// Not ready, until somebody acts.
    pub fn stuck(finding: Finding) -> Self {
        Self { not_ready: vec![finding.clone()], stalled: vec![finding], ..Self::default() }
    }

    pub fn extend(&mut self, other: Self) {
        self.not_ready.extend(other.not_ready);
        self.reconciling.extend(other.reconciling);
        self.stalled.extend(other.stalled);
        self.degraded.extend(other.degraded);
    }

    /// Adds findings that matter more than those so far.
    pub fn put_first(&mut self, other: Self) {
        let lesser = std::mem::replace(self, other);
        self.extend(lesser);
    }

    /// A condition that says what it said before keeps its time, so it compares equal.
    pub fn conditions(
        &self,
        previous: &Conditions,
        generation: Option<i64>,
        now: Timestamp,
    ) -> Conditions {
        let condition = |type_: &str, findings: &[Finding]| {
            let (status, reason) = match (type_, findings.first().map(|first| first.reason)) {
                (READY, None) => ("True", "Usable".into()),
                (_, None) => ("False", "AsExpected".into()),
                // Clients may well be served while the operator cannot look.
                (
                    READY,
                    Some(blind @ (Reason::BrokersUnreachable | Reason::ClusterUnreachable)),
                ) => ("Unknown", blind.to_string()),
                (READY, Some(reason)) => ("False", reason.to_string()),
                (_, Some(reason)) => ("True", reason.to_string()),
            };
            let unchanged = previous
                .get(type_)
                .filter(|old| old.status == status && old.observed_generation.is_some());
            let messages: Vec<_> = findings.iter().map(|finding| &*finding.message).collect();
            Condition {
                type_: type_.into(),
                status: status.into(),
                reason,
                message: shortened(messages.join(" ")),
                observed_generation: generation,
                last_transition_time: unchanged
                    .map_or_else(|| whole_seconds(now), |old| old.last_transition_time.clone()),
            }
        };
        Conditions(vec![
            condition(READY, &self.not_ready),
            // kstatus takes the first of these two that is true.
            condition(STALLED, &self.stalled),
            condition(RECONCILING, &self.reconciling),
            condition(DEGRADED, &self.degraded),
        ])
    }
}

/// As Kubernetes stores it; a finer time would never equal the stored one.
pub fn whole_seconds(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

pub fn age(since: &Time, now: Timestamp) -> Duration {
    now.duration_since(since.0).try_into().unwrap_or_default()
}

pub fn shortened(mut message: String) -> String {
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES - 3));
        message.push_str("...");
    }
    message
}

/// Another program's words, as a sentence of ours.
pub fn sentence(words: impl ToString) -> String {
    format!("{}.", words.to_string().trim_end_matches(['.', ' ', '\n']))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::new(second, 123).unwrap()
    }

    #[test]
    fn the_same_findings_give_the_stored_conditions_again() {
        let report = Report::waiting(Reason::Starting.because("Soon."));
        let first = report.conditions(&Conditions::default(), Some(1), at(10));
        let stored = serde_json::from_str(&serde_json::to_string(&first).unwrap()).unwrap();
        assert_eq!(report.conditions(&stored, Some(1), at(300)), stored);
    }

    #[test]
    fn only_a_change_of_status_moves_the_transition_time() {
        let before = Report::waiting(Reason::Starting.because("Soon.")).conditions(
            &Conditions::default(),
            Some(1),
            at(10),
        );
        let after =
            Report::stuck(Reason::PodFailing.because("No.")).conditions(&before, Some(2), at(20));
        let seen: Vec<_> = (after.0.iter())
            .map(|c| (&*c.type_, &*c.status, &*c.reason, c.last_transition_time.0.as_second()))
            .collect();
        assert_eq!(
            seen,
            [
                (READY, "False", "PodFailing", 10),
                (STALLED, "True", "PodFailing", 20),
                (RECONCILING, "False", "AsExpected", 20),
                (DEGRADED, "False", "AsExpected", 10),
            ]
        );
        assert!(after.0.iter().all(|condition| condition.observed_generation == Some(2)));
    }

    #[test]
    fn a_message_is_bounded_whatever_it_quotes() {
        let report = Report::stuck(Reason::InvalidSpec.because("é".repeat(100_000)));
        let conditions = report.conditions(&Conditions::default(), None, at(0));
        assert_eq!(conditions.0[0].message.len(), 999);
    }

    #[test]
    fn the_runbook_explains_every_reason() {
        let runbook = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/operations.md");
        let runbook = std::fs::read_to_string(runbook).unwrap();
        let missing: Vec<_> =
            REASONS.iter().filter(|reason| !runbook.contains(&format!("| `{reason}` |"))).collect();
        assert!(missing.is_empty(), "{missing:?}");
    }
}
