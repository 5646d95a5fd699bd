//! The calls of the admin API that a user may make. All only describe, and leave out what its rights do
//! not cover.

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, Request as HttpRequest, State};
use axum::response::Response as HttpResponse;
use guichet_admin::proto::admin_server::Admin;
use guichet_admin::proto::{
    BrokerIdentity, Cluster, DescribeBrokerRequest, DescribeClusterRequest, DescribeRequest,
    Placements, ShareGroup, Topic,
};
use guichet_node::Broker;
use guichet_on_call::OnCall;
use prost::Message;
use tonic::server::Grpc;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;

use crate::admin::AdminService;

/// Each has a name at most.
const MAX_REQUEST_BYTES: usize = 4 << 10;

type Answer<T> = Result<Response<T>, Status>;

pub(super) async fn answer(
    State(broker): State<Broker>,
    Extension(caller): Extension<OnCall>,
    Path(method): Path<String>,
    request: HttpRequest,
) -> HttpResponse {
    let status = &Describer { admin: AdminService(broker), caller };
    match method.as_str() {
        "DescribeBroker" => unary(request, |it| status.broker(it)).await,
        "DescribeCluster" => unary(request, |it| status.cluster(it)).await,
        "DescribeTopic" => unary(request, |it| status.topic(it)).await,
        "DescribePlacements" => unary(request, |it| status.placements(it)).await,
        "DescribeShareGroup" => unary(request, |it| status.share_group(it)).await,
        _ => {
            let what =
                format!("call {method:.64}; that needs the cluster's token and the peer port");
            status.caller.deny("cluster", what).into_http()
        }
    }
}

async fn unary<Q, A, F>(request: HttpRequest, call: impl FnMut(Request<Q>) -> F) -> HttpResponse
where
    Q: Message + Default + 'static,
    A: Message + 'static,
    F: Future<Output = Answer<A>>,
{
    let codec = ProstCodec::<A, Q>::default();
    let mut grpc = Grpc::new(codec).max_decoding_message_size(MAX_REQUEST_BYTES);
    grpc.unary(tower::service_fn(call), request).await.map(Body::new)
}

struct Describer {
    admin: AdminService,
    caller: OnCall,
}

impl Describer {
    async fn broker(&self, request: Request<DescribeBrokerRequest>) -> Answer<BrokerIdentity> {
        let BrokerIdentity { id, cluster_id, serving, .. } =
            self.admin.describe_broker(request).await?.into_inner();
        Ok(Response::new(BrokerIdentity { id, cluster_id, serving, ..Default::default() }))
    }

    async fn cluster(&self, request: Request<DescribeClusterRequest>) -> Answer<Cluster> {
        let whole = self.admin.describe_cluster(request).await?.into_inner();
        Ok(Response::new(if self.caller.is_admin() {
            whole
        } else if self.caller.may_see_brokers() {
            Cluster { settings: Default::default(), tenants: Vec::new(), ..whole }
        } else {
            let Cluster { cluster_id, usable, formed, current, level, .. } = whole;
            Cluster { cluster_id, usable, formed, current, level, ..Default::default() }
        }))
    }

    async fn topic(&self, request: Request<DescribeRequest>) -> Answer<Topic> {
        self.require_topic(&request.get_ref().name)?;
        self.admin.describe_topic(request).await
    }

    async fn placements(&self, request: Request<DescribeRequest>) -> Answer<Placements> {
        self.require_topic(&request.get_ref().name)?;
        self.admin.describe_placements(request).await
    }

    async fn share_group(&self, request: Request<DescribeRequest>) -> Answer<ShareGroup> {
        self.caller.require_observe(&request.get_ref().name)?;
        let mut group = self.admin.describe_share_group(request).await?.into_inner();
        group.tracked_topics.retain(|topic| self.caller.sees_topic_of(&group.group_id, topic));
        Ok(Response::new(group))
    }

    fn require_topic(&self, topic: &str) -> Result<(), Status> {
        if self.caller.may_see_topic(topic) {
            return Ok(());
        }
        let rights = "`produce`, `consume`, or `observe` on a group that uses it";
        Err(self.caller.deny(topic, format!("see the topic {topic:.255}; that needs {rights}")))
    }
}
