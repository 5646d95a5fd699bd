//! Answers what other brokers ask of the coordinators here.

use std::sync::Arc;

use guichet_model::Refusal;
use tonic::{Request, Response, Status};

use super::{Groups, roster, size};
use crate::Peers;
use crate::proto::groups_server::{self, GroupsServer};
use crate::proto::{
    GroupSizeReply, GroupSizeRequest, RosterReply, RosterRequest, WorkersReply, WorkersRequest,
};

pub(crate) fn service(
    groups: Arc<Groups>,
    peers: Arc<Peers>,
) -> GroupsServer<impl groups_server::Groups> {
    GroupsServer::new(Service { groups, peers })
}

struct Service {
    groups: Arc<Groups>,
    peers: Arc<Peers>,
}

#[tonic::async_trait]
impl groups_server::Groups for Service {
    async fn headcount(
        &self,
        request: Request<GroupSizeRequest>,
    ) -> Result<Response<GroupSizeReply>, Status> {
        reply(size::count_members(&self.groups, request.get_ref()).await)
    }

    async fn roster(
        &self,
        request: Request<RosterRequest>,
    ) -> Result<Response<RosterReply>, Status> {
        Ok(Response::new(roster::list_here(&self.groups, &self.peers, request.into_inner()).await))
    }

    async fn workers(
        &self,
        request: Request<WorkersRequest>,
    ) -> Result<Response<WorkersReply>, Status> {
        reply(roster::workers_here(&self.groups, &request.get_ref().group_id).await)
    }
}

fn reply<T>(answer: Result<T, Refusal>) -> Result<Response<T>, Status> {
    answer.map(Response::new).map_err(|refusal| Status::unavailable(refusal.message))
}
