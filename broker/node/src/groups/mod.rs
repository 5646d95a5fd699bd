//! What request handlers ask of a coordinator. All of it is refused on any broker but the group's
//! coordinator, with a code on which clients look for it again.

mod feed;
mod lag;
mod offsets;
mod roster;
mod service;
mod size;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use guichet_cluster::{Command, Metadata};
use guichet_groups::classic::{Answer, Ticket};
use guichet_groups::consumer::{AssignmentJob, JobId, MAX_JOB_WAITS};
use guichet_groups::{ActiveCoordinator, Coordinator, Kind, Summary, share};
use guichet_model::{ErrorCode, LogId, Refusal, TopicId};
use guichet_shard::Shard;
use guichet_shard::coordinators::{MetadataCatalog, not_coordinator};
use tokio::time::{Instant, timeout, timeout_at};

use crate::cluster::METADATA_PATIENCE;
use crate::proto::GroupSizeRequest;
use crate::{Cluster, Process, Shards};
pub use feed::OffsetsFeed;
pub use lag::{ConsumerGroupLag, Lag};
pub use offsets::GroupOffsets;
pub use roster::Roster;
pub(crate) use service::service;
pub use size::GroupSize;

const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// After this a member is answered as things stand, and gets the rest with a later heartbeat.
const ASSIGNMENT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShareGroupCheck {
    Exists,
    Empty,
    /// A missing group is created.
    EmptyOrNew,
}

pub struct Groups {
    pub(crate) process: Arc<Process>,
    pub(crate) shards: Arc<Shards>,
    pub(crate) cluster: Arc<Cluster>,
}

impl Groups {
    /// Runs `work` under the coordinators' lock, and returns once all that it saw and did is committed.
    pub async fn change_group<T>(
        &self,
        group_id: &str,
        work: impl FnOnce(&mut ActiveCoordinator) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let log = self.cluster.metadata().coordinator_of(group_id);
        let (result, committed) =
            self.shards.coordinators().with(|Shard { logs, machines }, now| {
                machines.serve(logs, log, now, |active, _| work(active))
            })?;
        in_time(committed).await?;
        match result {
            Ok(done) => Ok(done),
            Err(refusal) => Err(self.confirm(log, refusal).await),
        }
    }

    /// A refusal commits nothing, and a deposed coordinator's may be wrong. Some stop a client for good.
    async fn confirm(&self, log: LogId, refusal: Refusal) -> Refusal {
        if refusal.code == ErrorCode::RebalanceInProgress {
            return refusal;
        }
        let confirmed = self.shards.coordinators().with(|it, _| it.logs.when_confirmed(log));
        in_time(confirmed).await.err().unwrap_or(refusal)
    }

    /// Like [`Self::change_group`], and a quorum also confirms that no later coordinator exists.
    pub async fn read_group<T>(
        &self,
        group_id: &str,
        work: impl FnOnce(&mut ActiveCoordinator) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.read_coordinator(self.cluster.metadata().coordinator_of(group_id), work).await?.0
    }

    /// `member` is the id and epoch that a KIP-848 member gives.
    pub async fn fetch_offsets(
        &self,
        group_id: &str,
        member: Option<(&str, i32)>,
    ) -> Result<GroupOffsets, Refusal> {
        let log = self.cluster.metadata().coordinator_of(group_id);
        let (snapshot, metadata) =
            self.read_coordinator(log, |groups| groups.fetch_offsets(group_id, member)).await?;
        Ok(GroupOffsets { metadata, snapshot: snapshot? })
    }

    /// Also returns the metadata that `work` saw.
    pub(crate) async fn read_coordinator<T>(
        &self,
        log: LogId,
        work: impl FnOnce(&mut ActiveCoordinator) -> T,
    ) -> Result<(T, Arc<Metadata>), Refusal> {
        let (read, committed, confirmed) =
            self.shards.coordinators().with(|Shard { logs, machines }, now| {
                let (result, committed) =
                    machines.serve(logs, log, now, |active, _| work(active))?;
                let read = (result, Arc::clone(&logs.metadata));
                Ok::<_, Refusal>((read, committed, logs.when_confirmed(log)))
            })?;
        in_time(async { committed.await.and(confirmed.await) }).await?;
        Ok(read)
    }

    /// Makes one of the coordinator's `prepare_` calls, and waits for the assignment that it asks for.
    pub async fn prepare(
        &self,
        group_id: &str,
        mut prepare: impl FnMut(&mut ActiveCoordinator) -> Option<JobId>,
    ) -> Result<(), Refusal> {
        let log = self.cluster.metadata().coordinator_of(group_id);
        let deadline = Instant::now() + ASSIGNMENT_TIMEOUT;
        for _ in 0..MAX_JOB_WAITS {
            let (finished, _) =
                self.shards.coordinators().with(|Shard { logs, machines }, now| {
                    machines.serve(logs, log, now, |active, term| {
                        prepare(active).map(|job| term.when_finished(job))
                    })
                })?;
            let Some(finished) = finished else { break };
            let Ok(finished) = timeout_at(deadline, finished).await else { break };
            finished.map_err(|_| not_coordinator())?;
        }
        Ok(())
    }

    /// For a classic join or sync, whose answer waits for the other members.
    pub async fn await_group(
        &self,
        group_id: &str,
        work: impl FnOnce(&mut ActiveCoordinator, Ticket),
    ) -> Answer {
        let log = self.cluster.metadata().coordinator_of(group_id);
        let asked = self.shards.coordinators().with(|Shard { logs, machines }, now| {
            machines.serve(logs, log, now, |active, term| {
                let (ticket, answer) = term.issue_ticket();
                work(active, ticket);
                answer
            })
        });
        match asked {
            Ok((answer, _)) => match answer.await {
                Ok(Answer::Refused(refusal)) => Answer::Refused(self.confirm(log, refusal).await),
                Ok(answer) => answer,
                Err(_) => Answer::Refused(not_coordinator()),
            },
            Err(refusal) => Answer::Refused(refusal),
        }
    }

    /// Has the member's topics tracked first, so that it can fetch as soon as it has the reply.
    pub async fn share_group_heartbeat(
        &self,
        group_id: &str,
        heartbeat: &share::Heartbeat,
    ) -> Result<share::Reply, Refusal> {
        if heartbeat.topic_names.is_some() {
            self.cluster.catch_up().await;
        }
        let may_track = !MetadataCatalog(&self.cluster.metadata()).waits_for_declaration(group_id);
        let attempt = self.change_group(group_id, |groups| {
            let untracked = groups.topics_to_track(group_id, heartbeat)?;
            if may_track && !untracked.is_empty() {
                return Ok(Err(untracked));
            }
            groups.share_heartbeat(group_id, heartbeat).map(Ok)
        });
        match attempt.await? {
            Ok(reply) => Ok(reply),
            Err(untracked) => {
                self.start_tracking(group_id, untracked).await?;
                self.change_group(group_id, |groups| groups.share_heartbeat(group_id, heartbeat))
                    .await
            }
        }
    }

    async fn start_tracking(&self, group_id: &str, topics: Vec<TopicId>) -> Result<(), Refusal> {
        let command = Command::track_topics(group_id, topics, self.process.now().unix_ms);
        match timeout(METADATA_PATIENCE, self.cluster.propose_metadata(command)).await {
            // A limit was reached. This is a code that clients show with its message.
            Ok(Err(refusal)) => Err(ErrorCode::InvalidRequest.because(refusal.message)),
            // After a timeout the member keeps its other topics, and its next heartbeat retries.
            _ => Ok(()),
        }
    }

    pub async fn check_share_group(
        &self,
        group_id: &str,
        check: ShareGroupCheck,
    ) -> Result<(), Refusal> {
        self.cluster.catch_up().await;
        let work = |groups: &mut ActiveCoordinator| {
            match check {
                ShareGroupCheck::EmptyOrNew => groups.create_share_group(group_id)?,
                _ => groups.check_kind(group_id, Kind::Share)?,
            }
            match check {
                ShareGroupCheck::Exists => Ok(()),
                _ => groups.check_empty(group_id).map(drop),
            }
        };
        self.read_group(group_id, work).await
    }

    /// Deletes a group that has no members, with its offsets or its queue state.
    pub async fn delete_group(&self, group_id: &str) -> Result<(), Refusal> {
        let unavailable =
            |refusal: Refusal| ErrorCode::CoordinatorNotAvailable.because(refusal.message);
        // A broker that is behind may not know that the group is declared, or has queues.
        let latest = self.cluster.latest_metadata().await.map_err(unavailable)?;
        // The answer has no room for the cause.
        latest.check_group_deletion(group_id, None).inspect_err(|refusal| {
            tracing::warn!("a client may not delete a group: {}", refusal.message.escape_debug());
        })?;
        self.read_group(group_id, |groups| groups.delete(group_id)).await?;
        // In this order, a deletion that is cut short leaves a group that can be deleted again.
        let metadata = self.cluster.metadata();
        let Some(group) = metadata
            .group(group_id)
            .filter(|group| !group.tracked.is_empty() || group.lost_with_topics > 0)
        else {
            return Ok(());
        };
        let topics = group.tracked.keys().copied();
        let untracking = self.cluster.propose_metadata(Command::untrack_topics(
            group_id,
            topics,
            self.process.now().unix_ms,
        ));
        untracking.await.map(drop).map_err(unavailable)
    }

    /// The groups that this broker coordinates. A client asks every broker and adds them up, so
    /// while some coordinator has no leader, this refuses rather than let groups go missing.
    pub async fn list_groups(&self) -> Result<Vec<(String, Summary)>, Refusal> {
        self.cluster.catch_up().await;
        let metadata = self.cluster.metadata();
        let electing =
            || ErrorCode::CoordinatorLoadInProgress.because("A coordinator has no leader.");
        let mut listed = BTreeMap::new();
        for log in metadata.coordinators() {
            if self.cluster.leader(log).ok_or_else(electing)?.broker != self.process.id() {
                continue;
            }
            listed.extend(roster::list_coordinator(self, log).await.map_err(|_| electing())?);
            let declared = metadata.groups().filter(|group| group.is_share_group());
            for group in declared.filter(|group| metadata.coordinator_of(&group.id) == log) {
                listed.entry(group.id.to_string()).or_insert_with(Summary::of_unjoined_share_group);
            }
        }
        Ok(listed.into_iter().collect())
    }

    /// `None` if there is no such group. An error if its coordinator cannot vouch for the answer.
    pub async fn group_summary(&self, group_id: &str) -> Result<Option<GroupSize>, Refusal> {
        size::ask(self, GroupSizeRequest { group_id: group_id.to_owned(), delete_if_unused: false })
            .await
    }

    /// Frees the id of a share group whose queue state was dropped, unless it still has members.
    pub async fn delete_unused_share_group(&self, group_id: &str) -> Result<(), Refusal> {
        let request = GroupSizeRequest { group_id: group_id.to_owned(), delete_if_unused: true };
        size::ask(self, request).await.map(drop)
    }

    pub(crate) async fn run_job(&self, log: LogId, job: AssignmentJob, metadata: Arc<Metadata>) {
        let _permit = self.process.budgets.assignor().await;
        let assignment = self.process.blocking(move || job.run(&MetadataCatalog(&metadata))).await;
        self.shards.coordinators().with(|Shard { logs, machines }, now| {
            machines.finish_job(logs, log, assignment, now);
        });
    }

    /// Fetches the metadata that a new leader of this coordinator is waiting for.
    pub(crate) async fn catch_up_coordinator(&self, log: LogId, term: u64) {
        while self
            .shards
            .coordinators()
            .with(|it, _| it.machines.awaiting_metadata(log, term).is_some())
        {
            // It fails only after seconds.
            if self.cluster.sync_metadata().await.is_ok() {
                return self.shards.coordinators().with(|Shard { logs, machines }, now| {
                    machines
                        .awaiting_metadata(log, term)
                        .into_iter()
                        .for_each(Coordinator::trust_catalog);
                    machines.run(logs, log, now);
                });
            }
        }
    }
}

/// `done` fails if the leadership is lost.
pub(crate) async fn in_time<E>(done: impl Future<Output = Result<(), E>>) -> Result<(), Refusal> {
    match timeout(COMMIT_TIMEOUT, done).await {
        Ok(done) => done.map_err(|_| not_coordinator()),
        Err(_) => Err(ErrorCode::CoordinatorNotAvailable
            .because("The coordinator's replicas did not answer in time.")),
    }
}
