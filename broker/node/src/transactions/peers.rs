//! Both ends of the calls between a coordinator and the leaders of its participants.

use std::sync::Arc;
use std::time::Duration;

use guichet_groups::transactions::{Begin, Fate, Participant};
use guichet_model::{BrokerId, Enrolment, ErrorCode, Marker, ProducerEpoch, Refusal};
use guichet_replication::shell::PeerChannel;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::{Request, Response, Status};

use super::markers::STORE_TIMEOUT;
use super::{TransactionalWriter, Transactions, is_passing};
use crate::proto::transaction_participant::Kind;
use crate::proto::transactions_client::TransactionsClient;
use crate::proto::transactions_server::{self, TransactionsServer};
use crate::proto::{
    EnrolReply, EnrolRequest, FateReply, FateRequest, MarkersReply, MarkersRequest,
    TransactionMarker, TransactionParticipant, TransactionProducer, TransactionRefusal,
};
use crate::queues::partition_of;

/// Long enough to ride out an election.
const TIMEOUT: Duration = Duration::from_secs(4);
const RETRY_PAUSE: Duration = Duration::from_millis(25);
const LEADER_CHECK: Duration = Duration::from_millis(200);
/// What a call may take beyond the time that its peer allows itself.
const CALL_MARGIN: Duration = Duration::from_millis(500);

type Client = TransactionsClient<PeerChannel>;
type Answer<T> = Result<Response<T>, Status>;

impl Transactions {
    pub(super) async fn ask_to_enrol(
        &self,
        TransactionalWriter { transactional_id, producer, enrols_by_writing }: TransactionalWriter<
            '_,
        >,
        participants: Vec<Participant>,
    ) -> Result<Enrolment, Refusal> {
        let participants = &participants;
        let call = |peer: Option<Client>| async move {
            let Some(mut peer) = peer else {
                let begin = begin(enrols_by_writing);
                return self.enrol(transactional_id, producer, participants, begin).await;
            };
            let request = EnrolRequest {
                transactional_id: transactional_id.into(),
                producer: Some(producer.into()),
                participants: participants.iter().map(Into::into).collect(),
                may_add: enrols_by_writing,
            };
            let reply = peer.enrol(request).await.map_err(unreachable)?.into_inner();
            reply.refusal.map_or(Ok(reply.number), |it| Err(it.into()))
        };
        let number = self.at_coordinator(transactional_id, call).await?;
        Ok(Enrolment { transactional_id: transactional_id.into(), producer, number })
    }

    pub(super) async fn ask_fate(&self, open: &Enrolment, aborts: bool) -> Result<Fate, Refusal> {
        let call = |peer: Option<Client>| async move {
            let Some(mut peer) = peer else { return self.fate(open, aborts).await };
            let Enrolment { transactional_id, producer, number } = open.clone();
            let producer = Some(producer.into());
            let request = FateRequest { transactional_id, producer, number, aborts };
            match peer.ask_fate(request).await.map_err(unreachable)?.into_inner() {
                FateReply { refusal: Some(refusal), .. } => Err(refusal.into()),
                FateReply { marker: Some(marker), .. } => Ok(Fate::Ended(marker.into())),
                FateReply { is_committing: true, .. } => Ok(Fate::Committing),
                _ => Ok(Fate::Unfinished),
            }
        };
        self.at_coordinator(&open.transactional_id, call).await
    }

    /// Empty if the peer does not answer.
    pub(super) async fn ask_to_store(
        &self,
        peer: BrokerId,
        marker: Marker,
        participants: &[Participant],
    ) -> Vec<bool> {
        let Some(mut peer) = self.cluster.peer_channel(peer).map(Client::new) else {
            return Vec::new();
        };
        let participants = participants.iter().map(Into::into).collect();
        let call = peer.write_markers(MarkersRequest { marker: Some(marker.into()), participants });
        let reply = timeout(STORE_TIMEOUT + CALL_MARGIN, call).await.ok().and_then(Result::ok);
        reply.map(|it| it.into_inner().is_stored).unwrap_or_default()
    }

    /// `call` gets no client if this broker is the coordinator.
    async fn at_coordinator<T, F: Future<Output = Result<T, Refusal>>>(
        &self,
        transactional_id: &str,
        call: impl Fn(Option<Client>) -> F,
    ) -> Result<T, Refusal> {
        let log = self.cluster.metadata().coordinator_of(transactional_id);
        let current = || self.cluster.leader(log).map(|leader| leader.broker);
        let attempt = || async {
            let leader = current().ok_or_else(silent)?;
            if leader == self.process.id() {
                return call(None).await;
            }
            let peer = Client::new(self.cluster.peer_channel(leader).ok_or_else(silent)?);
            // A frozen coordinator never fails the call.
            let replaced = async {
                while current().is_none_or(|current| current == leader) {
                    sleep(LEADER_CHECK).await;
                }
            };
            tokio::select! {
                biased;
                answer = call(Some(peer)) => answer,
                () = replaced => Err(silent()),
            }
        };
        let deadline = Instant::now() + TIMEOUT;
        loop {
            match timeout_at(deadline, attempt()).await.unwrap_or_else(|_| Err(silent())) {
                Err(it) if is_passing(&it) && Instant::now() < deadline => sleep(RETRY_PAUSE).await,
                answer => return answer,
            }
        }
    }
}

fn begin(may_add: bool) -> Begin {
    if may_add { Begin::Implicitly } else { Begin::Never }
}

fn silent() -> Refusal {
    ErrorCode::CoordinatorNotAvailable.because("the transaction's coordinator does not answer")
}

fn unreachable(_: Status) -> Refusal {
    silent()
}

pub(crate) fn service(
    transactions: Arc<Transactions>,
) -> TransactionsServer<impl transactions_server::Transactions> {
    TransactionsServer::new(Service(transactions))
}

struct Service(Arc<Transactions>);

#[tonic::async_trait]
impl transactions_server::Transactions for Service {
    async fn enrol(&self, request: Request<EnrolRequest>) -> Answer<EnrolReply> {
        let EnrolRequest { transactional_id: id, producer, participants, may_add } =
            request.into_inner();
        let (producer, participants) = (producer.unwrap_or_default().into(), read(participants)?);
        Ok(Response::new(match self.0.enrol(&id, producer, &participants, begin(may_add)).await {
            Ok(number) => EnrolReply { refusal: None, number },
            Err(refusal) => EnrolReply { refusal: Some(refusal.into()), number: 0 },
        }))
    }

    async fn ask_fate(&self, request: Request<FateRequest>) -> Answer<FateReply> {
        let FateRequest { transactional_id, producer, number, aborts } = request.into_inner();
        let open =
            Enrolment { transactional_id, producer: producer.unwrap_or_default().into(), number };
        let unfinished = FateReply::default();
        Ok(Response::new(match self.0.fate(&open, aborts).await {
            Ok(Fate::Unfinished) => unfinished,
            Ok(Fate::Committing) => FateReply { is_committing: true, ..unfinished },
            Ok(Fate::Ended(marker)) => FateReply { marker: Some(marker.into()), ..unfinished },
            Err(refusal) => FateReply { refusal: Some(refusal.into()), ..unfinished },
        }))
    }

    async fn write_markers(&self, request: Request<MarkersRequest>) -> Answer<MarkersReply> {
        let MarkersRequest { marker, participants } = request.into_inner();
        let marker = marker.ok_or_else(|| Status::invalid_argument("there is no marker"))?;
        let is_stored = self.0.store_markers(marker.into(), &read(participants)?).await;
        Ok(Response::new(MarkersReply { is_stored }))
    }
}

fn read(participants: Vec<TransactionParticipant>) -> Result<Vec<Participant>, Status> {
    let read = |sent: TransactionParticipant| match sent.kind {
        Some(Kind::GroupId(group_id)) => Ok(Participant::Group(group_id)),
        Some(Kind::Partition(sent)) => partition_of(Some(&sent)).map(Participant::Partition),
        None => Err(Status::invalid_argument("no participant is named")),
    };
    participants.into_iter().map(read).collect()
}

impl From<&Participant> for TransactionParticipant {
    fn from(participant: &Participant) -> Self {
        let kind = match participant {
            Participant::Partition(id) => Kind::Partition((*id).into()),
            Participant::Group(group_id) => Kind::GroupId(group_id.clone()),
        };
        Self { kind: Some(kind) }
    }
}

impl From<ProducerEpoch> for TransactionProducer {
    fn from(ProducerEpoch { id, epoch }: ProducerEpoch) -> Self {
        Self { id, epoch: epoch.into() }
    }
}

impl From<TransactionProducer> for ProducerEpoch {
    fn from(TransactionProducer { id, epoch }: TransactionProducer) -> Self {
        Self { id, epoch: epoch as i16 }
    }
}

impl From<Marker> for TransactionMarker {
    fn from(Marker { producer, number, commits, coordinator_epoch }: Marker) -> Self {
        Self { producer: Some(producer.into()), number, commits, coordinator_epoch }
    }
}

impl From<TransactionMarker> for Marker {
    fn from(sent: TransactionMarker) -> Self {
        let TransactionMarker { producer, number, commits, coordinator_epoch } = sent;
        Self { producer: producer.unwrap_or_default().into(), number, commits, coordinator_epoch }
    }
}

impl From<Refusal> for TransactionRefusal {
    fn from(Refusal { code, message }: Refusal) -> Self {
        Self { code: i16::from(code).into(), message }
    }
}

impl From<TransactionRefusal> for Refusal {
    fn from(TransactionRefusal { code, message }: TransactionRefusal) -> Self {
        ErrorCode::from(code).because(message)
    }
}
