//! A group's kind and size, asked from any broker.

use std::time::Duration;

use guichet_groups::Kind;
use guichet_model::{ErrorCode, Refusal};
use tokio::time::{sleep, timeout};
use tonic::{Request, Response, Status};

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
        let asking = async {
            loop {
                match timeout(ATTEMPT_TIMEOUT, self.ask_coordinator(group_id)).await {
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

    async fn ask_coordinator(&self, group_id: &str) -> Option<HeadcountReply> {
        let coordinator = self.leader(self.metadata().coordinator_of(group_id))?.broker;
        if coordinator == self.id() {
            return self.count_heads(group_id).await.ok();
        }
        let mut client = GroupsClient::new(self.peer_channel(coordinator)?);
        let reply = client.headcount(HeadcountRequest { group_id: group_id.to_owned() }).await;
        reply.ok().map(Response::into_inner)
    }

    async fn count_heads(&self, group_id: &str) -> Result<HeadcountReply, Refusal> {
        let summary = self.read_group(group_id, |groups| Ok(groups.summary(group_id))).await?;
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
        let counted = self.0.count_heads(&request.into_inner().group_id).await;
        counted.map(Response::new).map_err(|refusal| Status::unavailable(refusal.message))
    }
}
