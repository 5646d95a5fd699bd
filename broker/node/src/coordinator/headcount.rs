//! A group's kind and size, asked from any broker.

use std::time::Duration;

use guichet_groups::{Catalog, Kind};
use guichet_model::{ErrorCode, Refusal};
use tokio::time::{sleep, timeout};
use tonic::{Request, Response, Status};

use super::MetadataCatalog;
use crate::Broker;
use crate::proto::groups_client::GroupsClient;
use crate::proto::groups_server::{Groups, GroupsServer};
use crate::proto::{HeadcountReply, HeadcountRequest, headcount_reply};

/// Long enough to ride out an election.
const TIMEOUT: Duration = Duration::from_secs(4);
/// A frozen coordinator never fails a call.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headcount {
    pub kind: Kind,
    pub members: usize,
}

impl Broker {
    /// `None` if there is no such group. An error if its coordinator cannot vouch for the answer.
    pub async fn group_summary(&self, group_id: &str) -> Result<Option<Headcount>, Refusal> {
        self.headcount(HeadcountRequest { group_id: group_id.to_owned(), delete_if_unused: false })
            .await
    }

    /// Frees the id of a share group whose queue state was dropped, unless it still has members.
    pub(crate) async fn delete_unused_share_group(&self, group_id: &str) -> Result<(), Refusal> {
        let request = HeadcountRequest { group_id: group_id.to_owned(), delete_if_unused: true };
        self.headcount(request).await.map(drop)
    }

    async fn headcount(&self, request: HeadcountRequest) -> Result<Option<Headcount>, Refusal> {
        let asking = async {
            loop {
                match timeout(ATTEMPT_TIMEOUT, self.ask_coordinator(&request)).await {
                    Ok(Some(reply)) => break reply,
                    _ => sleep(RETRY_PAUSE).await,
                }
            }
        };
        let reply = timeout(TIMEOUT, asking).await.map_err(|_| {
            ErrorCode::CoordinatorNotAvailable.because("the group's coordinator does not answer")
        })?;
        let kind = match reply.kind() {
            headcount_reply::Kind::NoGroup => return Ok(None),
            headcount_reply::Kind::Share => Kind::Share,
            headcount_reply::Kind::Classic => Kind::Classic,
            headcount_reply::Kind::Consumer => Kind::Consumer,
        };
        Ok(Some(Headcount { kind, members: reply.members as usize }))
    }

    async fn ask_coordinator(&self, request: &HeadcountRequest) -> Option<HeadcountReply> {
        let coordinator = self.leader(self.metadata().coordinator_of(&request.group_id))?.broker;
        if coordinator == self.id() {
            return self.count_heads(request).await.ok();
        }
        let mut client = GroupsClient::new(self.peer_channel(coordinator)?);
        let reply = client.headcount(request.clone()).await;
        reply.ok().map(Response::into_inner)
    }

    async fn count_heads(&self, request: &HeadcountRequest) -> Result<HeadcountReply, Refusal> {
        let id = &request.group_id;
        let may_delete = request.delete_if_unused
            && !MetadataCatalog(&*self.sync_metadata().await?).is_share_group(id);
        let summary = self
            .read_group(id, |groups| {
                if may_delete && groups.check_empty(id) == Ok(Kind::Share) {
                    groups.delete(id)?;
                }
                Ok(groups.summary(id))
            })
            .await?;
        let Some(summary) = summary else { return Ok(HeadcountReply::default()) };
        let kind = match summary.kind {
            Kind::Share => headcount_reply::Kind::Share,
            Kind::Classic => headcount_reply::Kind::Classic,
            Kind::Consumer => headcount_reply::Kind::Consumer,
        };
        Ok(HeadcountReply { kind: kind.into(), members: summary.members as u32 })
    }
}

pub(crate) fn service(broker: Broker) -> GroupsServer<impl Groups> {
    GroupsServer::new(Service(broker))
}

struct Service(Broker);

#[tonic::async_trait]
impl Groups for Service {
    async fn headcount(
        &self,
        request: Request<HeadcountRequest>,
    ) -> Result<Response<HeadcountReply>, Status> {
        let counted = self.0.count_heads(request.get_ref()).await;
        counted.map(Response::new).map_err(|refusal| Status::unavailable(refusal.message))
    }
}
