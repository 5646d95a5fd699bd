//! Questions and requests to every broker, this one included. `control` has the answering end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use guichet_cluster::Placement;
use guichet_model::{BrokerId, ErrorCode, LogId, Offset, Refusal};
use guichet_replication::shell::{MAX_PEER_MESSAGE_BYTES, PeerChannel};
use guichet_shard::{Shard, StateMachines as _};
use tonic::{Response, Status};

use super::{Cluster, View};
use crate::proto::control_client::ControlClient;
use crate::proto::{
    ElectRequest, Position, PositionsReply, PositionsRequest, ReachRequest, SizesReply,
    SizesRequest, StateRequest,
};

/// A peer that takes longer is about to be counted as silent anyway.
const TIMEOUT: Duration = Duration::from_millis(1_500);
/// The state of a deep queue takes a while to encode and to send.
const STATE_TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps a reply of positions well below the size of a message.
pub(super) const LOGS_PER_CALL: usize = 16_384;
const NEGLIGIBLE_BYTES: u64 = 1 << 20;

pub struct Peers {
    cluster: Arc<Cluster>,
}

impl Peers {
    pub(crate) fn new(cluster: &Arc<Cluster>) -> Self {
        Self { cluster: Arc::clone(cluster) }
    }

    /// The peers that have applied the metadata through `index`, and run their replicas.
    pub async fn serving_peers(&self, index: u64) -> BTreeSet<BrokerId> {
        let replies =
            self.ask_all(|mut peer| async move { peer.reach(ReachRequest { index }).await });
        replies.await.into_iter().filter(|(_, reply)| reply.serving).map(|(peer, _)| peer).collect()
    }

    /// Of each partition, its largest replica.
    pub(crate) async fn cluster_sizes(&self) -> BTreeMap<LogId, u64> {
        let mut sizes = self.local_sizes();
        let replies =
            self.ask_all(|mut peer| async move { peer.sizes(SizesRequest {}).await }).await;
        for (log, bytes) in replies.into_iter().flat_map(|(_, reply)| reply.bytes_by_log) {
            let largest = sizes.entry(LogId(log)).or_default();
            *largest = bytes.max(*largest);
        }
        sizes
    }

    /// Of the partitions under a storage quota, those that are led by a peer which answers.
    pub(crate) async fn tenant_sizes_elsewhere(&self) -> impl Iterator<Item = (u64, u64)> + use<> {
        let replies =
            self.ask_all(|mut peer| async move { peer.tenant_sizes(SizesRequest {}).await }).await;
        replies.into_iter().flat_map(|(_, reply)| reply.bytes_by_log)
    }

    pub(crate) fn led_tenant_sizes(&self) -> SizesReply {
        let (shards, metadata) = (&self.cluster.shards, self.cluster.metadata());
        let limited = metadata.logs_under_storage_quotas().flat_map(|(_, logs)| logs);
        let mut led = Vec::new();
        for (shard, logs) in shards.log_slices(limited) {
            shard.look(|it| led.extend(logs.into_iter().filter(|log| it.logs.leads(*log))));
        }
        let size = |log: LogId| Some((log.0, shards.shell.disks.reader(log)?.1.size_bytes()));
        SizesReply { bytes_by_log: led.into_iter().filter_map(size).collect() }
    }

    /// Whether it worked shows in who leads afterwards.
    async fn ask_to_hand_over(&self, leader: BrokerId, logs: Vec<LogId>) {
        if leader == self.cluster.process.id() {
            return self.hand_to_preferred(logs);
        }
        let request = ElectRequest { logs: logs.into_iter().map(|log| log.0).collect() };
        self.ask(leader, |mut peer| async move { peer.elect(request).await }).await;
    }

    /// By log, from every live broker: one that was left out might have the only good copy.
    pub async fn cluster_positions(
        &self,
        logs: &[LogId],
    ) -> Result<BTreeMap<LogId, Vec<Position>>, Refusal> {
        let request = PositionsRequest {
            logs: logs.iter().map(|log| log.0).collect(),
            only_confirmed: false,
        };
        let mut positions = BTreeMap::<_, Vec<_>>::new();
        for broker in self.cluster.live_brokers(&self.cluster.metadata()) {
            let request = request.clone();
            let reply = match broker == self.cluster.process.id() {
                true => self.local_positions(request).await,
                false => {
                    self.ask(broker, |mut peer| async move { peer.positions(request).await }).await
                }
            };
            let not_ready = || {
                ErrorCode::BrokerNotAvailable
                    .because(format!("broker {broker} is up, but does not serve yet"))
            };
            for position in reply.ok_or_else(not_ready)?.positions {
                positions.entry(LogId(position.log)).or_default().push(position);
            }
        }
        Ok(positions)
    }

    /// The ends of those partitions whose leaders answer. It wakes none of them.
    pub async fn end_offsets(&self, logs: BTreeSet<LogId>) -> BTreeMap<LogId, Offset> {
        self.ask_for_ends(logs, false).await
    }

    /// The same, but no older than this call, which wakes them.
    pub async fn confirmed_end_offsets(&self, logs: BTreeSet<LogId>) -> BTreeMap<LogId, Offset> {
        self.ask_for_ends(logs, true).await
    }

    async fn ask_for_ends(
        &self,
        logs: BTreeSet<LogId>,
        only_confirmed: bool,
    ) -> BTreeMap<LogId, Offset> {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for (log, leader) in self.cluster.view(&self.cluster.metadata(), logs).leaders {
            by_leader.entry(leader.broker).or_default().push(log.0);
        }
        let mut calls = Vec::new();
        for (&leader, logs) in &by_leader {
            for logs in logs.chunks(LOGS_PER_CALL) {
                let request = PositionsRequest { logs: logs.to_vec(), only_confirmed };
                calls.push(async move {
                    if leader == self.cluster.process.id() {
                        return self.local_positions(request).await;
                    }
                    self.ask(leader, |mut peer| async move { peer.positions(request).await }).await
                });
            }
        }
        let positions = join_all(calls).await.into_iter().flatten().flat_map(|it| it.positions);
        positions.filter_map(|it| Some((LogId(it.log), it.end_offset?))).collect()
    }

    /// What the leader of a partition has applied.
    pub(crate) async fn leader_state(&self, leader: BrokerId, log: LogId) -> Option<Bytes> {
        let mut peer = ControlClient::new(self.cluster.peer_channel(leader)?)
            .max_decoding_message_size(MAX_PEER_MESSAGE_BYTES);
        let reply = tokio::time::timeout(STATE_TIMEOUT, peer.state(StateRequest { log: log.0 }));
        Some(reply.await.ok()?.ok()?.into_inner().state)
    }

    /// `None` unless this broker leads the partition.
    pub(crate) async fn local_state(&self, log: LogId) -> Option<Bytes> {
        let encode =
            self.cluster.shards.partition(log).look(|Shard { logs, machines, .. }| {
                machines.snapshot(logs, log).filter(|_| logs.leads(log))
            })?;
        Some(self.cluster.process.blocking(encode).await)
    }

    /// Hands each log to its first replica. Returns why, for each log where that did not happen.
    pub async fn elect_preferred(
        &self,
        logs: &[LogId],
        patience: Duration,
    ) -> BTreeMap<LogId, Refusal> {
        let view = self.cluster.view(&self.cluster.metadata(), logs.iter().copied());
        let mut refusals = BTreeMap::new();
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for placement in logs.iter().filter_map(|&log| view.metadata.log(log)) {
            let (log, preferred) = (placement.log, placement.voters[0].broker());
            let refusal = match view.leader(log) {
                _ if is_led_by_preferred(&view, placement) => ErrorCode::ElectionNotNeeded
                    .because(format!("broker {preferred} leads already")),
                Some(leader) if view.in_sync(placement).contains(&preferred) => {
                    by_leader.entry(leader.broker).or_default().push(log);
                    continue;
                }
                _ => ErrorCode::PreferredLeaderNotAvailable
                    .because(format!("broker {preferred} is down or not in sync")),
            };
            refusals.insert(log, refusal);
        }

        let asked = by_leader.values().flatten().copied().collect();
        let asking =
            by_leader.into_iter().map(|(leader, logs)| self.ask_to_hand_over(leader, logs));
        join_all(asking).await;
        let late = self.cluster.until_each(asked, patience, is_led_by_preferred).await;
        let cause = "the handover has not finished; it waits for the records that workers hold";
        refusals
            .extend(late.into_iter().map(|log| (log, ErrorCode::RequestTimedOut.because(cause))));
        refusals
    }

    /// `None` until all replicas here have been opened.
    pub(crate) async fn local_positions(
        &self,
        mut request: PositionsRequest,
    ) -> Option<PositionsReply> {
        let shards = &self.cluster.shards;
        if request.only_confirmed {
            let mut rounds = Vec::new();
            for (shard, logs) in shards.log_slices(request.logs.iter().copied().map(LogId)) {
                shard.with(|it, _| {
                    rounds.extend(logs.into_iter().map(|log| (log, it.logs.when_confirmed(log))));
                });
            }
            request.logs.clear();
            for (log, round) in rounds {
                request.logs.extend(round.await.ok().map(|()| log.0));
            }
        }
        let position = |&log| {
            // First, so that it is no later than the position.
            let partition = shards.partition(LogId(log));
            let sparse =
                partition.look(|it| it.partition(LogId(log)).map_or(0..0, |it| it.sparse()));
            let (start_offset, is_sparse) = (sparse.start, !sparse.is_empty());
            // A leader that has just restarted is still asked, and has yet to apply its log.
            let end_offset =
                partition.look(|it| Some(it.partition(LogId(log)).ok()?.bounds()?.end_offset));
            shards.of(LogId(log)).look(|shard| {
                let (term, index) = shard.logs.replicas.position(LogId(log))?;
                let replica = shard.logs.replicas.replica_id(LogId(log))?.0;
                Some(Position { log, replica, term, index, start_offset, is_sparse, end_offset })
            })
        };
        self.cluster.process.is_serving().then(|| PositionsReply {
            positions: request.logs.iter().filter_map(position).collect(),
        })
    }

    pub(crate) fn hand_to_preferred(&self, logs: impl IntoIterator<Item = LogId>) {
        for (shard, logs) in self.cluster.shards.log_slices(logs) {
            shard.with(|Shard { logs: state, .. }, now| {
                for log in logs {
                    if state.leads(log) {
                        state.handovers.request_rebalance(log, now);
                        state.replicas.wake(log);
                    }
                }
            });
        }
    }

    pub(crate) fn local_sizes(&self) -> BTreeMap<LogId, u64> {
        let shards = &self.cluster.shards;
        let size = |log| Some((log, shards.shell.disks.reader(log)?.1.size_bytes()));
        let sizes = shards.partition_logs().into_iter().filter_map(size);
        sizes.filter(|(_, bytes)| *bytes > NEGLIGIBLE_BYTES).collect()
    }

    async fn ask_all<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        call: impl Fn(ControlClient<PeerChannel>) -> F + Copy,
    ) -> Vec<(BrokerId, T)> {
        let peers = self
            .cluster
            .live_brokers(&self.cluster.metadata())
            .into_iter()
            .filter(|id| *id != self.cluster.process.id());
        let replies = peers.map(|peer| async move { Some((peer, self.ask(peer, call).await?)) });
        join_all(replies).await.into_iter().flatten().collect()
    }

    pub(crate) async fn ask<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        peer: BrokerId,
        call: impl FnOnce(ControlClient<PeerChannel>) -> F,
    ) -> Option<T> {
        let reply = call(ControlClient::new(self.cluster.peer_channel(peer)?));
        Some(tokio::time::timeout(TIMEOUT, reply).await.ok()?.ok()?.into_inner())
    }
}

fn is_led_by_preferred(view: &View, placement: &Placement) -> bool {
    view.leader(placement.log).map(|leader| leader.broker) == placement.brokers().next()
}
