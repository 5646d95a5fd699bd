//! What brokers ask of each other for share groups.

use std::sync::Arc;

use guichet_admin::proto::{DescribeDisksRequest, Disk};
use guichet_replication::shell::MAX_PEER_MESSAGE_BYTES;
use tonic::{Request, Response, Status};

use super::routing::is_forwarded;
use super::{Queues, disks, elsewhere, leases, letters};
use crate::proto::shares_server::{Shares, SharesServer};
use crate::proto::{
    AppendLettersRequest, AwaitWorkRequest, BorrowReply, BorrowRequest, CheckLettersRequest,
    CheckedLetters, CountLettersRequest, LetterCounts, LettersAppended, ScanRequest, Scanned,
    TakeBackRequest, TakenBack, Work,
};

type Answer<T> = Result<Response<T>, Status>;

pub(crate) fn service(queues: Arc<Queues>) -> SharesServer<impl Shares> {
    SharesServer::new(Service(queues)).max_decoding_message_size(MAX_PEER_MESSAGE_BYTES)
}

struct Service(Arc<Queues>);

#[tonic::async_trait]
impl Shares for Service {
    async fn await_work(&self, request: Request<AwaitWorkRequest>) -> Answer<Work> {
        let records = elsewhere::await_work(&self.0, request.into_inner().group.into()).await;
        Ok(Response::new(Work { records }))
    }

    async fn append_letters(
        &self,
        request: Request<AppendLettersRequest>,
    ) -> Answer<LettersAppended> {
        self.0.call(request).await.map(Response::new)
    }

    async fn renew_lease(&self, request: Request<BorrowRequest>) -> Answer<BorrowReply> {
        let reply = leases::answer(&self.0, request.into_inner()).await;
        reply.map(Response::new).ok_or_else(|| Status::unavailable("not the group's lender"))
    }

    async fn take_back(&self, request: Request<TakeBackRequest>) -> Answer<TakenBack> {
        self.0.call(request).await.map(Response::new)
    }

    async fn check_letters(&self, request: Request<CheckLettersRequest>) -> Answer<CheckedLetters> {
        self.0.call(request).await.map(Response::new)
    }

    async fn count_letters(&self, request: Request<CountLettersRequest>) -> Answer<LetterCounts> {
        is_forwarded(&self.0, request.metadata()).await?;
        Ok(Response::new(letters::count_led(&self.0, request.get_ref().group.as_deref()).await))
    }

    async fn scan(&self, request: Request<ScanRequest>) -> Answer<Scanned> {
        self.0.call(request).await.map(Response::new)
    }

    async fn describe_disk(&self, _: Request<DescribeDisksRequest>) -> Answer<Disk> {
        Ok(Response::new(disks::describe_own(&self.0).await))
    }
}
