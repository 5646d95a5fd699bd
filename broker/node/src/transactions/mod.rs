//! What request handlers ask of transactions. [`guichet_groups::transactions`] has the protocol.

mod coordinator;
mod markers;
mod orphans;
mod peers;

use std::collections::BTreeMap;
use std::sync::Arc;

use guichet_groups::offsets::{Commit, Outcomes};
use guichet_groups::transactions::Participant;
use guichet_model::{Enrolment, ErrorCode, FeatureLevel, ProducerEpoch, Refusal, TopicPartition};
use guichet_shard::coordinators::not_coordinator;

use crate::{Cluster, Groups, Partitions, Process, Shards};
pub(crate) use orphans::keep_ending_orphans;
pub(crate) use peers::service;

pub struct Transactions {
    pub(crate) process: Arc<Process>,
    pub(crate) shards: Arc<Shards>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) partitions: Arc<Partitions>,
    pub(crate) groups: Arc<Groups>,
}

/// Who writes in a transaction.
#[derive(Clone, Copy, Debug)]
pub struct TransactionalWriter<'a> {
    pub transactional_id: &'a str,
    pub producer: ProducerEpoch,
    /// As in the second version of the protocol. An older client has enrolled what it writes to.
    pub enrols_by_writing: bool,
}

impl Transactions {
    pub fn check_available(&self) -> Result<(), Refusal> {
        if self.cluster.metadata().level() >= FeatureLevel::V2 {
            return Ok(());
        }
        // The one code that every client takes as final, and as being about the transactional id.
        Err(ErrorCode::TransactionalIdAuthorizationFailed.because(
            "Transactions need feature level 2. Finalize the cluster's upgrade to use them.",
        ))
    }

    /// What [`Partitions::produce_enrolled`] needs for each of these. The coordinator is asked only
    /// about those that this broker leads and that do not have the transaction open yet.
    pub async fn enrol_partitions(
        &self,
        writer: TransactionalWriter<'_>,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> BTreeMap<TopicPartition, Result<Enrolment, Refusal>> {
        let (mut enrolments, mut new) = (BTreeMap::new(), Vec::new());
        for id in partitions {
            let open = self.partitions.of_led(id, |partition| {
                partition.enrolment(writer.transactional_id, writer.producer)
            });
            match open.transpose() {
                Some(known) => _ = enrolments.insert(id, known),
                None => new.push(id),
            }
        }
        if !new.is_empty() {
            let participants = new.iter().copied().map(Participant::Partition).collect();
            let enrolled = self.ask_to_enrol(writer, participants).await.map_err(as_partition);
            enrolments.extend(new.into_iter().map(|id| (id, enrolled.clone())));
        }
        enrolments
    }

    /// For the group's coordinator. The offsets count once the transaction commits.
    pub async fn commit_offsets(
        &self,
        writer: TransactionalWriter<'_>,
        group_id: &str,
        commit: Commit,
    ) -> Result<Outcomes, Refusal> {
        if !self.cluster.leads(self.cluster.metadata().coordinator_of(group_id)) {
            return Err(not_coordinator());
        }
        guichet_groups::limits::check_length("The group id", group_id)?;
        let enrolled = self.ask_to_enrol(writer, vec![Participant::Group(group_id.into())]).await;
        let commit = Commit { transaction: Some(enrolled.map_err(as_group)?), ..commit };
        self.groups.read_group(group_id, |groups| groups.commit_offsets(group_id, commit)).await
    }
}

/// Whether a coordinator's refusal may not hold a moment later.
fn is_passing(refusal: &Refusal) -> bool {
    use ErrorCode::{
        ConcurrentTransactions, CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator,
    };
    matches!(
        refusal.code,
        ConcurrentTransactions
            | CoordinatorLoadInProgress
            | CoordinatorNotAvailable
            | NotCoordinator
    )
}

/// A producer knows few of a coordinator's errors in the reply to a write.
fn as_partition(refusal: Refusal) -> Refusal {
    as_participant(refusal, ErrorCode::NotEnoughReplicas)
}

fn as_group(refusal: Refusal) -> Refusal {
    as_participant(refusal, ErrorCode::CoordinatorLoadInProgress)
}

fn as_participant(refusal: Refusal, passing: ErrorCode) -> Refusal {
    match refusal.code {
        _ if is_passing(&refusal) => passing.because(refusal.message),
        ErrorCode::ProducerFenced => ErrorCode::InvalidProducerEpoch.because(refusal.message),
        _ => refusal,
    }
}
