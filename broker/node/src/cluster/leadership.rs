//! Confirms that this broker leads many logs, with one call to each peer, and leaves them asleep.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use guichet_model::{LogId, ReplicaId};
use tokio::time::{Instant, timeout, timeout_at};

use super::peers::LOGS_PER_CALL;
use super::{Cluster, Peers};
use crate::Shards;
use crate::proto::{PositionsReply, PositionsRequest};

/// Those of `logs` that this broker is known, by the deadline, to have led at some time after this call.
pub(crate) async fn confirm_leadership(
    cluster: &Cluster,
    peers: &Peers,
    logs: BTreeSet<LogId>,
    deadline: Instant,
) -> BTreeSet<LogId> {
    let mut check = Check {
        shards: &cluster.shards,
        last_terms: BTreeMap::new(),
        open: BTreeSet::new(),
        confirmed: BTreeSet::new(),
    };
    check.review(logs);
    let metadata = cluster.metadata();
    let mut calls = FuturesUnordered::new();
    for peer in cluster.live_brokers(&metadata).into_iter().filter(|it| *it != cluster.process.id())
    {
        let is_there =
            |log: &&LogId| metadata.log(**log).and_then(|it| it.replica_on(peer)).is_some();
        let there: Vec<_> = check.open.iter().filter(is_there).map(|log| log.0).collect();
        for logs in there.chunks(LOGS_PER_CALL) {
            let request = PositionsRequest { logs: logs.to_vec(), only_confirmed: false };
            calls.push(peers.ask(peer, |mut peer| async move { peer.positions(request).await }));
        }
    }
    let hearing = async {
        while !check.open.is_empty()
            && let Some(reply) = calls.next().await
        {
            check.hear(reply.unwrap_or_default());
        }
    };
    // A frozen peer must not use up the time in which Raft could do without it.
    let _ = timeout(deadline.saturating_duration_since(Instant::now()) / 2, hearing).await;
    // A peer that does not serve yet gives no positions, though its replicas may follow.
    let _ = timeout_at(deadline, check.ask_raft()).await;
    check.confirmed
}

struct Check<'a> {
    shards: &'a Shards,
    last_terms: BTreeMap<(LogId, ReplicaId), u64>,
    /// Those that this broker takes itself to lead, and that are not confirmed yet.
    open: BTreeSet<LogId>,
    confirmed: BTreeSet<LogId>,
}

impl Check<'_> {
    fn hear(&mut self, reply: PositionsReply) {
        let mut logs = Vec::new();
        for position in reply.positions {
            let log = LogId(position.log);
            if self.open.remove(&log) {
                self.last_terms.insert((log, ReplicaId(position.replica)), position.term);
                logs.push(log);
            }
        }
        self.review(logs);
    }

    fn review(&mut self, logs: impl IntoIterator<Item = LogId>) {
        for (shard, logs) in self.shards.log_slices(logs) {
            shard.look(|shard| {
                for log in logs.into_iter().filter(|log| shard.logs.leads(*log)) {
                    let last_term = |replica| self.last_terms.get(&(log, replica)).copied();
                    match shard.logs.replicas.is_followed(log, last_term) {
                        true => self.confirmed.insert(log),
                        false => self.open.insert(log),
                    };
                }
            });
        }
    }

    /// This wakes the logs.
    async fn ask_raft(&mut self) {
        let mut rounds = FuturesUnordered::new();
        for (shard, logs) in self.shards.log_slices(std::mem::take(&mut self.open)) {
            shard.with(|shard, _| {
                for log in logs {
                    let round = shard.logs.when_confirmed(log);
                    rounds.push(async move { round.await.ok().map(|()| log) });
                }
            });
        }
        while let Some(log) = rounds.next().await {
            self.confirmed.extend(log);
        }
    }
}
