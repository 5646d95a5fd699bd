//! What brokers do for each other on an administrator's behalf, and the moves that their leader starts.

mod level;
mod rebalancer;

use std::sync::Arc;

use guichet_model::{BrokerId, FeatureLevel, LogId, Refusal, ReplicaId};
use tonic::{Request, Response, Status};

use crate::proto::control_server::{self, ControlServer};
use crate::proto::{
    ElectReply, ElectRequest, MarkLevelReply, MarkLevelRequest, PositionsReply, PositionsRequest,
    ReachReply, ReachRequest, SizesReply, SizesRequest, StandAloneReply, StandAloneRequest,
    StateReply, StateRequest,
};
use crate::{Cluster, Membership, Peers, Planner, Process};
pub(crate) use rebalancer::keep_rebalancing;

pub struct Control {
    pub(crate) process: Arc<Process>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) planner: Arc<Planner>,
    pub(crate) membership: Arc<Membership>,
}

impl Control {
    pub async fn raise_level(&self, level: FeatureLevel, dry_run: bool) -> Result<(), Refusal> {
        level::raise(self, level, dry_run).await
    }

    /// Whether it worked shows in who leads afterwards.
    pub async fn ask_to_stand_alone(&self, broker: BrokerId, request: StandAloneRequest) {
        if broker == self.process.id() {
            return self.begin_to_stand_alone(request);
        }
        self.peers.ask(broker, |mut peer| async move { peer.stand_alone(request).await }).await;
    }

    /// In a task of its own, so that a caller who hangs up cannot leave a replica stopped.
    fn begin_to_stand_alone(&self, request: StandAloneRequest) {
        let following: Vec<_> = request.following.iter().map(|&id| BrokerId(id as u16)).collect();
        let membership = Arc::clone(&self.membership);
        self.process.spawn(async move {
            for survivor in request.survivors {
                membership
                    .stand_alone(
                        LogId(survivor.log),
                        ReplicaId(survivor.replica),
                        following.clone(),
                    )
                    .await;
            }
        });
    }
}

pub(crate) fn service(control: Arc<Control>) -> ControlServer<impl control_server::Control> {
    ControlServer::new(Service(control))
}

struct Service(Arc<Control>);

#[tonic::async_trait]
impl control_server::Control for Service {
    async fn reach(&self, request: Request<ReachRequest>) -> Result<Response<ReachReply>, Status> {
        // One that does not serve has no clients to show a change to, and may be far behind.
        let serving = self.0.process.is_serving();
        if serving {
            let index = request.into_inner().index;
            let _ = self
                .0
                .cluster
                .watch_metadata()
                .wait_for(|metadata| metadata.index() >= index)
                .await;
        }
        Ok(Response::new(ReachReply { serving }))
    }

    async fn sizes(&self, _: Request<SizesRequest>) -> Result<Response<SizesReply>, Status> {
        let sizes = self.0.peers.local_sizes().into_iter().map(|(log, bytes)| (log.0, bytes));
        Ok(Response::new(SizesReply { bytes_by_log: sizes.collect() }))
    }

    async fn tenant_sizes(&self, _: Request<SizesRequest>) -> Result<Response<SizesReply>, Status> {
        Ok(Response::new(self.0.peers.led_tenant_sizes()))
    }

    async fn elect(&self, request: Request<ElectRequest>) -> Result<Response<ElectReply>, Status> {
        self.0.peers.hand_to_preferred(request.into_inner().logs.into_iter().map(LogId));
        Ok(Response::new(ElectReply {}))
    }

    async fn positions(
        &self,
        request: Request<PositionsRequest>,
    ) -> Result<Response<PositionsReply>, Status> {
        let positions = self.0.peers.local_positions(request.into_inner()).await;
        positions.map(Response::new).ok_or_else(|| Status::unavailable("not serving yet"))
    }

    async fn state(&self, request: Request<StateRequest>) -> Result<Response<StateReply>, Status> {
        let state = self.0.peers.local_state(LogId(request.into_inner().log)).await;
        let state = state.ok_or_else(|| Status::unavailable("not the partition's leader"))?;
        Ok(Response::new(StateReply { state }))
    }

    async fn stand_alone(
        &self,
        request: Request<StandAloneRequest>,
    ) -> Result<Response<StandAloneReply>, Status> {
        self.0.begin_to_stand_alone(request.into_inner());
        Ok(Response::new(StandAloneReply {}))
    }

    async fn mark_level(
        &self,
        request: Request<MarkLevelRequest>,
    ) -> Result<Response<MarkLevelReply>, Status> {
        level::mark(&self.0, request.into_inner()).await.map(Response::new)
    }
}
