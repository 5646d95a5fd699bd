//! A worker that learns of every answer which a broker gives it, even of one that the network loses.
//! Else it could not say which jobs were free to go out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use guichet_node::{Broker, ShareFetch, ShareRequest, Wants};
use guichet_queue::{AcknowledgementBatch, ConnectionId, Worker};

use crate::clients::{Partition, jobs_in};
use crate::network::on_broker;
use crate::random;
use crate::workers::new_identity;
use crate::world::now_ms;

const MAX_WAIT: Duration = Duration::from_millis(200);

/// An index among a member's partitions, and an offset.
pub type JobId = (usize, usize);

pub struct Member {
    group: &'static str,
    partitions: &'static [Partition],
    session: Option<Session>,
    values_are_offsets: bool,
}

#[derive(Clone)]
struct Session {
    worker: Worker,
    connection: ConnectionId,
    broker: usize,
    epoch: i32,
}

#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub broker: usize,
    pub asked_ms: i64,
    /// Ascending.
    pub jobs: Vec<JobId>,
    /// What the value of each begins with.
    pub names: Vec<String>,
    /// The partitions whose verdicts were confirmed.
    pub confirmed: BTreeSet<usize>,
    /// For each partition that the broker led from the request to the answer.
    pub leader_epochs: BTreeMap<usize, i32>,
}

impl Member {
    pub fn new(group: &'static str, partitions: &'static [Partition]) -> Self {
        Self { group, partitions, session: None, values_are_offsets: true }
    }

    /// For producers that cannot know a job's offset before they send it.
    pub fn of_named_jobs(group: &'static str, partitions: &'static [Partition]) -> Self {
        Self { values_are_offsets: false, ..Self::new(group, partitions) }
    }

    /// Gives its verdicts, which ascend, and fetches unless `max_records` is 0. After an answer without
    /// jobs it looks for a leader again.
    pub async fn exchange(&mut self, verdicts: &[(JobId, i8)], max_records: u64) -> Answer {
        let session = match self.session.take() {
            Some(session) => session,
            None => {
                let partition = self.partitions[random::below(self.partitions.len())];
                let (worker, connection) = new_identity(self.group);
                Session { worker, connection, broker: partition.ask_for_leader().await, epoch: 0 }
            }
        };
        let Session { broker, connection, .. } = session;
        let (given, asked_ms) = (Arc::new(OnceLock::new()), now_ms());
        let (slot, asking) = (Arc::clone(&given), session.clone());
        let (partitions, verdicts) = (self.partitions, verdicts.to_vec());
        on_broker(broker, async move |broker| {
            _ = slot.set(asking.ask(broker, partitions, verdicts, max_records).await);
        })
        .await;
        let answer =
            Answer { broker, asked_ms, ..given.get().cloned().flatten().unwrap_or_default() };
        tracing::debug!(group = self.group, "{answer:?}");
        for ((_, offset), name) in answer.jobs.iter().zip(&answer.names) {
            assert!(!self.values_are_offsets || *name == offset.to_string(), "the wrong record");
        }
        if answer.jobs.is_empty() {
            on_broker(broker, async move |broker| broker.queues.end_sessions(connection)).await;
        } else {
            self.session = Some(Session { epoch: session.epoch + 1, ..session });
        }
        answer
    }
}

impl Session {
    async fn ask(
        self,
        broker: Broker,
        partitions: &[Partition],
        verdicts: Vec<(JobId, i8)>,
        max_records: u64,
    ) -> Option<Answer> {
        let ids: Vec<_> = partitions.iter().map(|it| it.on(&broker)).collect::<Option<_>>()?;
        let mut acknowledgements = BTreeMap::<_, Vec<_>>::new();
        for run in verdicts.chunk_by(|&((a, at), verdict), next| *next == ((a, at + 1), verdict)) {
            let ((partition, first), verdict) = run[0];
            let (first, last) = (first as i64, (first + run.len() - 1) as i64);
            let batch = AcknowledgementBatch { first, last, types: vec![verdict] };
            acknowledgements.entry(ids[partition]).or_default().push(batch);
        }
        let wants = Wants {
            max_records,
            exact: true,
            min_bytes: 1,
            max_bytes: 1 << 20,
            visits_in_turn: false,
        };
        let fetch =
            ShareFetch { added: ids.clone(), forgotten: Vec::new(), max_wait: MAX_WAIT, wants };
        let Self { worker, epoch, connection, .. } = self;
        let fetch = (max_records > 0).then_some(fetch);
        let request =
            ShareRequest { worker, epoch, connection, acknowledgements, renewing: false, fetch };
        let leader_epoch = |id| broker.partitions.bounds(id).ok().map(|it| it.leader_epoch);
        let before: Vec<_> = ids.iter().copied().map(leader_epoch).collect();
        let reply = broker.queues.share(request).await.ok()?;

        let mut answer = Answer::default();
        for (partition, &id) in ids.iter().enumerate() {
            let epoch = before[partition].filter(|it| Some(*it) == leader_epoch(id));
            answer.leader_epochs.extend(epoch.map(|it| (partition, it)));
            let Some(reply) = reply.partitions.get(&id) else { continue };
            answer.confirmed.extend(reply.acknowledged.is_ok().then_some(partition));
            if reply.acquired.is_empty() {
                continue;
            }
            let values = BTreeMap::from_iter(jobs_in(reply.records.clone()));
            for offset in reply.acquired.iter().flat_map(|it| it.offsets.clone()) {
                answer.names.push(values.get(&offset).expect("a job has its record").clone());
                answer.jobs.push((partition, offset as usize));
            }
        }
        Some(answer)
    }
}
