//! The groups of the whole cluster and their members, asked from any broker.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use guichet_cluster::Metadata;
use guichet_groups::{Kind, Summary};
use guichet_model::{BrokerId, LogId, Refusal};
use guichet_replication::shell::{MAX_PEER_MESSAGE_BYTES, PeerChannel};
use tokio::time::timeout;

use super::Groups;
use crate::Peers;
use crate::proto::groups_client::GroupsClient;
use crate::proto::{ListedGroup, RosterReply, RosterRequest, Worker, WorkersReply, WorkersRequest};

/// As long as partitions have for their figures.
const PATIENCE: Duration = Duration::from_secs(2);
/// A lag waits for its coordinator and then for its partitions.
const PATIENCE_WITH_LAG: Duration = Duration::from_secs(4);

/// The groups of the coordinators that answered.
#[derive(Default)]
pub struct Roster {
    pub groups: BTreeMap<String, ListedGroup>,
    answered: BTreeSet<LogId>,
}

impl Roster {
    /// `None` if the group's coordinator did not answer.
    pub fn members(&self, metadata: &Metadata, group_id: &str) -> Option<u32> {
        let is_known = self.answered.contains(&metadata.coordinator_of(group_id));
        is_known.then(|| self.groups.get(group_id).map_or(0, |group| group.members))
    }

    pub fn is_complete(&self, metadata: &Metadata) -> bool {
        metadata.coordinators().all(|log| self.answered.contains(&log))
    }
}

impl Groups {
    pub async fn share_group_roster(&self, peers: &Peers) -> Roster {
        gather(self, peers, RosterRequest { consumer_groups: false }, PATIENCE).await
    }

    pub async fn consumer_group_roster(&self, peers: &Peers) -> Roster {
        gather(self, peers, RosterRequest { consumer_groups: true }, PATIENCE_WITH_LAG).await
    }

    /// The members of a share group. `None` if its coordinator does not answer.
    pub async fn workers(&self, group_id: &str) -> Option<Vec<Worker>> {
        let log = self.cluster.metadata().coordinator_of(group_id);
        let coordinator = self.cluster.leader(log)?.broker;
        let asking = async {
            if coordinator == self.process.id() {
                return workers_here(self, group_id).await.ok();
            }
            let request = WorkersRequest { group_id: group_id.into() };
            Some(client(self, coordinator)?.workers(request).await.ok()?.into_inner())
        };
        Some(timeout(PATIENCE, asking).await.ok()??.workers)
    }
}

fn client(groups: &Groups, broker: BrokerId) -> Option<GroupsClient<PeerChannel>> {
    let client = GroupsClient::new(groups.cluster.peer_channel(broker)?);
    Some(client.max_decoding_message_size(MAX_PEER_MESSAGE_BYTES))
}

async fn gather(
    groups: &Groups,
    peers: &Peers,
    request: RosterRequest,
    patience: Duration,
) -> Roster {
    let logs = groups.cluster.metadata().coordinators();
    let leaders: BTreeSet<_> =
        logs.filter_map(|log| Some(groups.cluster.leader(log)?.broker)).collect();
    let ask = |leader| async move {
        if leader == groups.process.id() {
            return Some(list_here(groups, peers, request).await);
        }
        Some(client(groups, leader)?.roster(request).await.ok()?.into_inner())
    };
    let asking: Vec<_> = leaders.into_iter().map(|it| timeout(patience, ask(it))).collect();
    let mut roster = Roster::default();
    for reply in join_all(asking).await.into_iter().flatten().flatten() {
        roster.answered.extend(reply.coordinators.into_iter().map(LogId));
        roster.groups.extend(reply.groups.into_iter().map(|group| (group.id.clone(), group)));
    }
    roster
}

pub(super) async fn list_here(
    groups: &Groups,
    peers: &Peers,
    request: RosterRequest,
) -> RosterReply {
    let mut lags = BTreeMap::new();
    if request.consumer_groups {
        let known = groups.consumer_group_lags(peers).await;
        lags.extend(known.into_iter().map(|it| (it.group_id, it.lag)));
    }
    let mut reply = RosterReply::default();
    for log in groups.cluster.metadata().coordinators() {
        // This fails at once for a coordinator that another broker leads.
        let Ok(listed) = list_coordinator(groups, log).await else { continue };
        reply.coordinators.push(log.0);
        for (id, summary) in listed {
            if (summary.kind != Kind::Share) == request.consumer_groups {
                let lag = lags.remove(&id).flatten();
                reply.groups.push(ListedGroup {
                    id,
                    state: summary.state.name().into(),
                    members: summary.members as u32,
                    lag: lag.map(|it| it.total),
                    largest_partition_lag: lag.map(|it| it.largest),
                });
            }
        }
    }
    reply
}

pub(super) async fn list_coordinator(
    groups: &Groups,
    log: LogId,
) -> Result<Vec<(String, Summary)>, Refusal> {
    let mut listed: Vec<(String, Summary)> = Vec::new();
    loop {
        let after = listed.last().map(|(id, _)| id.as_str());
        let (slice, _) = groups.read_coordinator(log, |active| active.list(after)).await?;
        if slice.is_empty() {
            return Ok(listed);
        }
        listed.extend(slice);
    }
}

pub(super) async fn workers_here(groups: &Groups, group_id: &str) -> Result<WorkersReply, Refusal> {
    let group = groups.read_group(group_id, |active| active.describe_share_group(group_id)).await?;
    let workers = group.members.into_iter().map(|member| Worker {
        member_id: member.id,
        client_id: member.client.id,
        host: member.client.host,
    });
    Ok(WorkersReply { workers: workers.collect() })
}
