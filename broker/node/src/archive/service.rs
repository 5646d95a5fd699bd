//! The calls between the metadata's leader and the brokers, which it also makes to itself.

use std::sync::Arc;
use std::time::Duration;

use guichet_admin::proto::ArchiveStatus;
use guichet_model::BrokerId;
use guichet_replication::shell::{MAX_PEER_MESSAGE_BYTES, PeerChannel};
use tokio::time::sleep;
use tonic::{Request, Response, Status};

use super::{Archiver, failed, freeze, upload};
use crate::proto::archiving_client::ArchivingClient;
use crate::proto::archiving_server::{Archiving, ArchivingServer};
use crate::proto::{
    Attempt, DescribeArchiveRequest, Frozen, LedLogs, ListLedRequest, UploadRequest, Uploaded,
};

const LIVENESS_CHECK: Duration = Duration::from_millis(250);

type Answer<T> = Result<Response<T>, Status>;

pub(crate) fn service(archiver: Arc<Archiver>) -> ArchivingServer<Archiver> {
    ArchivingServer::from_arc(archiver).max_decoding_message_size(MAX_PEER_MESSAGE_BYTES)
}

#[tonic::async_trait]
impl Archiving for Archiver {
    async fn list_led(&self, request: Request<ListLedRequest>) -> Answer<LedLogs> {
        freeze::list_led(self, &request.get_ref().url).await.map(Response::new)
    }

    async fn freeze(&self, request: Request<Attempt>) -> Answer<Frozen> {
        Ok(Response::new(freeze::freeze(self, request.get_ref().id).await))
    }

    async fn thaw(&self, request: Request<Attempt>) -> Answer<LedLogs> {
        freeze::thaw(self, request.get_ref().id).await.map(Response::new)
    }

    async fn upload(&self, request: Request<UploadRequest>) -> Answer<Uploaded> {
        upload::upload(self, request.into_inner()).await.map(Response::new)
    }

    async fn describe(&self, _: Request<DescribeArchiveRequest>) -> Answer<ArchiveStatus> {
        self.own_status().map(Response::new).ok_or_else(|| failed("it makes no points"))
    }
}

/// A broker as its leader's calls reach it.
pub enum Callee<'a> {
    Here(&'a Archiver),
    There(ArchivingClient<PeerChannel>),
}

macro_rules! call {
    ($method:ident, $request:ty, $reply:ty) => {
        pub async fn $method(self, request: $request) -> Result<$reply, Status> {
            let answer = match self {
                Self::Here(archiver) => Archiving::$method(archiver, Request::new(request)).await,
                Self::There(mut peer) => peer.$method(request).await,
            };
            answer.map(Response::into_inner)
        }
    };
}

impl Callee<'_> {
    call!(list_led, ListLedRequest, LedLogs);
    call!(freeze, Attempt, Frozen);
    call!(thaw, Attempt, LedLogs);
    call!(upload, UploadRequest, Uploaded);
    call!(describe, DescribeArchiveRequest, ArchiveStatus);
}

/// Gives up once the broker is no longer heard. An error names the broker.
pub async fn ask<'a, T, F: Future<Output = Result<T, Status>>>(
    archiver: &'a Archiver,
    broker: BrokerId,
    call: impl FnOnce(Callee<'a>) -> F,
) -> Result<T, Status> {
    let (cluster, silent) =
        (&archiver.cluster, || failed(format_args!("broker {broker} does not answer")));
    let callee = match cluster.peer_channel(broker) {
        _ if broker == archiver.process.id() => Callee::Here(archiver),
        Some(peer) => Callee::There(
            ArchivingClient::new(peer).max_decoding_message_size(MAX_PEER_MESSAGE_BYTES),
        ),
        None => return Err(silent()),
    };
    let lost = async {
        while cluster.is_alive(broker) {
            sleep(LIVENESS_CHECK).await;
        }
    };
    tokio::select! {
        biased;
        answer = call(callee) => answer.map_err(|it| failed(format_args!("broker {broker}: {}", it.message()))),
        () = lost => Err(silent()),
    }
}
