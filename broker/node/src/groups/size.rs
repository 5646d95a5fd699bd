//! A group's kind and size, asked from any broker.

use std::time::Duration;

use guichet_groups::{Catalog, Kind};
use guichet_model::{ErrorCode, Refusal};
use guichet_shard::coordinators::MetadataCatalog;
use tokio::time::{sleep, timeout};
use tonic::Response;

use super::Groups;
use crate::proto::groups_client::GroupsClient;
use crate::proto::{GroupSizeReply, GroupSizeRequest, group_size_reply};

/// Long enough to ride out an election.
const TIMEOUT: Duration = Duration::from_secs(4);
/// A frozen coordinator never fails a call.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupSize {
    pub kind: Kind,
    pub members: usize,
}

pub(super) async fn ask(
    groups: &Groups,
    request: GroupSizeRequest,
) -> Result<Option<GroupSize>, Refusal> {
    let asking = async {
        loop {
            match timeout(ATTEMPT_TIMEOUT, ask_coordinator(groups, &request)).await {
                Ok(Some(reply)) => break reply,
                _ => sleep(RETRY_PAUSE).await,
            }
        }
    };
    let reply = timeout(TIMEOUT, asking).await.map_err(|_| {
        ErrorCode::CoordinatorNotAvailable.because("the group's coordinator does not answer")
    })?;
    let kind = match reply.kind() {
        group_size_reply::Kind::NoGroup => return Ok(None),
        group_size_reply::Kind::Share => Kind::Share,
        group_size_reply::Kind::Classic => Kind::Classic,
        group_size_reply::Kind::Consumer => Kind::Consumer,
    };
    Ok(Some(GroupSize { kind, members: reply.members as usize }))
}

async fn ask_coordinator(groups: &Groups, request: &GroupSizeRequest) -> Option<GroupSizeReply> {
    let coordinator =
        groups.cluster.leader(groups.cluster.metadata().coordinator_of(&request.group_id))?.broker;
    if coordinator == groups.process.id() {
        return count_members(groups, request).await.ok();
    }
    let mut client = GroupsClient::new(groups.cluster.peer_channel(coordinator)?);
    let reply = client.headcount(request.clone()).await;
    reply.ok().map(Response::into_inner)
}

pub(super) async fn count_members(
    groups: &Groups,
    request: &GroupSizeRequest,
) -> Result<GroupSizeReply, Refusal> {
    let id = &request.group_id;
    let may_delete = request.delete_if_unused
        && !MetadataCatalog(&*groups.cluster.sync_metadata().await?).is_share_group(id);
    let summary = groups
        .read_group(id, |groups| {
            if may_delete && groups.check_empty(id) == Ok(Kind::Share) {
                groups.delete(id)?;
            }
            Ok(groups.summary(id))
        })
        .await?;
    let Some(summary) = summary else { return Ok(GroupSizeReply::default()) };
    let kind = match summary.kind {
        Kind::Share => group_size_reply::Kind::Share,
        Kind::Classic => group_size_reply::Kind::Classic,
        Kind::Consumer => group_size_reply::Kind::Consumer,
    };
    Ok(GroupSizeReply { kind: kind.into(), members: summary.members as u32 })
}
