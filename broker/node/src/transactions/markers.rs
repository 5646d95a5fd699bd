//! Takes the marker of a decided transaction to each participant, until all have stored it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use guichet_groups::transactions::{Ending, Participant};
use guichet_model::{LogId, Marker, Refusal};
use guichet_shard::{Shard, not_leader};
use tokio::time::{sleep, timeout};

use super::Transactions;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// A participant that takes longer keeps the others of its broker from being reported.
pub(super) const STORE_TIMEOUT: Duration = Duration::from_secs(1);
const PARTICIPANTS_PER_CALL: usize = 1_000;

impl Transactions {
    /// Ends with the coordinator's term, as its successor starts over.
    pub(crate) async fn write_markers(&self, log: LogId, term: u64, mut ending: Ending) {
        let (mut left, mut pause) = (std::mem::take(&mut ending.participants), FIRST_PAUSE);
        loop {
            left = self.send_markers(ending.marker, left).await;
            if left.is_empty() {
                break;
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            if !self.shards.coordinators().look(|it| it.machines.leads_in(log, term)) {
                return;
            }
            self.forget_deleted(&mut left).await;
        }
        self.shards.coordinators().with(|Shard { logs, machines }, now| {
            machines.complete_transaction(logs, log, &ending, now);
        });
    }

    /// Returns those that have not stored it.
    async fn send_markers(&self, marker: Marker, to: Vec<Participant>) -> Vec<Participant> {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for participant in to {
            let leader = self.log_of(&participant).and_then(|log| self.cluster.leader(log));
            by_leader.entry(leader.map(|it| it.broker)).or_default().push(participant);
        }
        let calls = by_leader.into_iter().map(|(leader, participants)| async move {
            let mut left = Vec::new();
            for chunk in participants.chunks(PARTICIPANTS_PER_CALL) {
                let stored = match leader {
                    Some(it) if it == self.process.id() => self.store_markers(marker, chunk).await,
                    Some(peer) => self.ask_to_store(peer, marker, chunk).await,
                    None => Vec::new(),
                };
                let lacking =
                    chunk.iter().enumerate().filter(|(at, _)| stored.get(*at) != Some(&true));
                left.extend(lacking.map(|(_, participant)| participant.clone()));
            }
            left
        });
        join_all(calls).await.concat()
    }

    /// A topic that is deleted counts as marked. Old metadata would take a new one for that.
    async fn forget_deleted(&self, participants: &mut Vec<Participant>) {
        if participants.iter().any(|it| self.log_of(it).is_none())
            && self.cluster.sync_metadata().await.is_ok()
        {
            participants.retain(|it| self.log_of(it).is_some());
        }
    }

    fn log_of(&self, participant: &Participant) -> Option<LogId> {
        let metadata = self.cluster.metadata();
        match participant {
            Participant::Partition(id) => metadata.partition_log(*id),
            Participant::Group(group_id) => Some(metadata.coordinator_of(group_id)),
        }
    }

    /// For the leader of these participants. Says of each whether it has the marker durably.
    pub(super) async fn store_markers(&self, marker: Marker, at: &[Participant]) -> Vec<bool> {
        let storing = at.iter().map(|it| timeout(STORE_TIMEOUT, self.store_marker(marker, it)));
        join_all(storing).await.into_iter().map(|it| matches!(it, Ok(Ok(())))).collect()
    }

    pub(super) async fn store_marker(
        &self,
        marker: Marker,
        at: &Participant,
    ) -> Result<(), Refusal> {
        match at {
            Participant::Partition(id) => {
                let applied =
                    (self.partitions.shard_of(*id)).with(|Shard { logs, machines }, now| {
                        machines.write_marker(logs, *id, marker, now)
                    });
                match applied? {
                    Some(applied) => applied.await.map_err(|_| not_leader())?,
                    None => Ok(()),
                }
            }
            Participant::Group(id) => {
                let log = self.cluster.metadata().coordinator_of(id);
                let ending =
                    self.groups.read_coordinator(log, |it| it.end_pending_offsets(id, marker));
                ending.await.map(drop)
            }
        }
    }
}
