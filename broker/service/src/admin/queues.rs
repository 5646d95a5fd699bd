//! The gRPC calls on queues. [`OnCall`] checks the rights and writes the audit lines.

use guichet_admin::proto::queues_server::{Queues, QueuesServer};
use guichet_admin::proto::{
    ActRequest, Acted, DescribeDisksRequest, DescribeQueuesRequest, Disks, Done, Found,
    GroupsQueues, ListStuckRequest, NewProducerRequest, PauseRequest, PeekRequest, PeekedRecords,
    Producer, RedriveProgress, RedriveRequest, RewindRequest, Rewound, SearchRequest, SendRequest,
    Sent, SkipRequest, Skipped, StuckRecords,
};
use guichet_node::{Broker, FORWARDED, PreviewRewind, QueueCall};
use guichet_on_call::OnCall;
use guichet_replication::shell::MAX_PEER_MESSAGE_BYTES;
use tonic::{Request, Response, Status};

use super::audit;

type Answer<T> = Result<Response<T>, Status>;

pub(crate) fn queues_service(broker: Broker) -> QueuesServer<QueuesService> {
    QueuesServer::new(QueuesService::PeerPort(broker))
        .max_decoding_message_size(MAX_PEER_MESSAGE_BYTES)
}

pub(crate) enum QueuesService {
    /// Its callers have the token, and may be brokers.
    PeerPort(Broker),
    /// Each request carries the [`OnCall`] of its login.
    HttpPort,
}

impl QueuesService {
    fn caller<R>(&self, request: &Request<R>) -> Result<OnCall, Status> {
        match self {
            Self::PeerPort(broker) => {
                Ok(OnCall::unrestricted(broker.clone(), audit::actor(request)))
            }
            Self::HttpPort => (request.extensions().get().cloned())
                .ok_or_else(|| Status::unauthenticated("the call has no login")),
        }
    }

    /// This broker, if a peer passed the call on. That peer has checked and logged it.
    fn if_forwarded<R>(&self, request: &Request<R>) -> Option<&Broker> {
        match self {
            Self::PeerPort(broker) if request.metadata().contains_key(FORWARDED) => Some(broker),
            _ => None,
        }
    }

    async fn answer<R, T, F: Future<Output = Result<T, Status>>>(
        &self,
        request: Request<R>,
        call: impl FnOnce(OnCall, R) -> F,
    ) -> Answer<T> {
        let caller = self.caller(&request)?;
        call(caller, request.into_inner()).await.map(Response::new)
    }

    /// For a call that a peer may pass on to its partition's leader.
    async fn answer_anywhere<R: QueueCall, F: Future<Output = Result<R::Answer, Status>>>(
        &self,
        request: Request<R>,
        call: impl FnOnce(OnCall, R) -> F,
    ) -> Answer<R::Answer> {
        match self.if_forwarded(&request) {
            Some(broker) => broker.queues.call(request).await.map(Response::new),
            None => self.answer(request, call).await,
        }
    }
}

#[tonic::async_trait]
impl Queues for QueuesService {
    async fn describe_queues(
        &self,
        request: Request<DescribeQueuesRequest>,
    ) -> Answer<GroupsQueues> {
        if let Some(broker) = self.if_forwarded(&request) {
            let groups = broker.queues.describe_for(request).await?;
            return Ok(Response::new(GroupsQueues { groups }));
        }
        self.answer(request, |caller, it| async move { caller.describe_queues(it).await }).await
    }

    async fn list_stuck(&self, request: Request<ListStuckRequest>) -> Answer<StuckRecords> {
        self.answer_anywhere(request, |caller, it| async move { caller.list_stuck(it).await }).await
    }

    async fn peek(&self, request: Request<PeekRequest>) -> Answer<PeekedRecords> {
        self.answer_anywhere(request, |caller, it| async move { caller.peek(it).await }).await
    }

    async fn send(&self, request: Request<SendRequest>) -> Answer<Sent> {
        self.answer_anywhere(request, |caller, it| async move { caller.send(it).await }).await
    }

    async fn new_producer(&self, request: Request<NewProducerRequest>) -> Answer<Producer> {
        self.answer(request, |caller, it| async move { caller.new_producer(it).await }).await
    }

    async fn skip(&self, request: Request<SkipRequest>) -> Answer<Skipped> {
        self.answer_anywhere(request, |caller, it| async move { caller.skip(it).await }).await
    }

    async fn rewind(&self, request: Request<RewindRequest>) -> Answer<Rewound> {
        self.answer_anywhere(request, |caller, it| async move { caller.rewind(it).await }).await
    }

    async fn preview_rewind(&self, request: Request<RewindRequest>) -> Answer<Rewound> {
        let request = request.map(PreviewRewind);
        self.answer_anywhere(request, |caller, it| async move { caller.preview_rewind(it.0).await })
            .await
    }

    async fn redrive(&self, request: Request<RedriveRequest>) -> Answer<RedriveProgress> {
        self.answer_anywhere(request, |caller, it| async move { caller.redrive(it).await }).await
    }

    async fn search(&self, request: Request<SearchRequest>) -> Answer<Found> {
        self.answer(request, |caller, it| async move { caller.search(it).await }).await
    }

    async fn act(&self, request: Request<ActRequest>) -> Answer<Acted> {
        self.answer(request, |caller, it| async move { caller.act(it).await }).await
    }

    async fn describe_disks(&self, request: Request<DescribeDisksRequest>) -> Answer<Disks> {
        self.answer(request, |caller, _| async move { caller.describe_disks().await }).await
    }

    async fn pause(&self, request: Request<PauseRequest>) -> Answer<Done> {
        self.answer(request, |caller, it| async move { caller.pause(it).await }).await
    }
}
