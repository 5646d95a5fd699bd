//! A transactional producer's requests. Each makes the calls that the Kafka front end makes for it.

use guichet_groups::offsets::{Commit, Committed};
use guichet_groups::transactions::{Begin, End, Participant};
use guichet_model::{ErrorCode, Offset, ProducerEpoch, Refusal};
use guichet_node::{Acks, Broker, TransactionalWriter};
use guichet_records::Batch;

use crate::clients::{Partition, validated};
use crate::network::on_broker;
use crate::random;
use crate::world::broker_count;

/// No older client here sends an EndTxn that it has given up on, so connections need not differ.
const CONNECTION: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Older,
    /// KIP-890's.
    Second,
}

/// All that the instances of one producer have in common.
#[derive(Clone, Copy, Debug)]
pub struct Application {
    pub transactional_id: &'static str,
    /// Its offset in `input` is the number of the transaction that committed it.
    pub group: &'static str,
    pub input: Partition,
    pub protocol: Protocol,
    pub timeout_ms: i32,
}

#[derive(Clone)]
pub enum Call {
    Init { is_new: bool },
    AddPartition(Partition),
    AddOffsets,
    Produce(Partition, Batch),
    CommitOffset(Offset),
    End { commits: bool },
}

#[derive(Clone, Copy)]
pub enum Reply {
    Producer(ProducerEpoch),
    Stored(Offset),
    Done,
}

#[derive(Clone)]
pub struct Request {
    pub application: Application,
    pub producer: ProducerEpoch,
    pub call: Call,
}

/// The transaction cannot go on.
#[derive(Debug)]
pub struct Refused {
    pub refusal: Refusal,
    /// So an earlier try may have had its effect.
    pub was_retried: bool,
}

impl Request {
    /// Tries until it has an answer that a client would not retry.
    pub async fn send(&self) -> Result<Reply, Refused> {
        let mut was_retried = false;
        loop {
            match self.try_once(0).await {
                // The answer may be lost.
                Some(Ok(reply)) if random::percent(93) => return Ok(reply),
                Some(Err(refusal)) if !is_retriable(&refusal) => {
                    return Err(Refused { refusal, was_retried });
                }
                _ => random::pause(10..100).await,
            }
            was_retried = true;
        }
    }

    /// A batch is held up for `stall_ms` between its coordinator's word and its append.
    pub async fn try_once(&self, stall_ms: u64) -> Option<Result<Reply, Refusal>> {
        let to = match self.call {
            Call::Produce(partition, _) => partition.ask_for_leader().await,
            Call::CommitOffset(_) => ask_for_coordinator(self.application.group).await,
            _ => ask_for_coordinator(self.application.transactional_id).await,
        };
        let request = self.clone();
        on_broker(to, async move |broker| request.handle(&broker, stall_ms).await).await.flatten()
    }

    async fn handle(self, broker: &Broker, stall_ms: u64) -> Option<Result<Reply, Refusal>> {
        let Self { application, producer, call } = self;
        let Application { transactional_id: id, group, input, protocol, timeout_ms } = application;
        let (transactions, is_second) = (&broker.transactions, protocol == Protocol::Second);
        let writer =
            TransactionalWriter { transactional_id: id, producer, enrols_by_writing: is_second };
        let add = |participant| async move {
            let (participants, begin) = ([participant], Begin::OnConnection(CONNECTION));
            transactions.enrol(id, producer, &participants, begin).await.map(|_| Reply::Done)
        };
        Some(match call {
            Call::Init { is_new } => {
                let current = (!is_new).then_some(producer);
                transactions.init(id, current, timeout_ms).await.map(Reply::Producer)
            }
            Call::AddPartition(it) => add(Participant::Partition(it.on(broker)?)).await,
            Call::AddOffsets => add(Participant::Group(group.into())).await,
            Call::Produce(partition, batch) => {
                let (at, batch) = (partition.on(broker)?, validated(batch));
                let enrolment = transactions.enrol_partitions(writer, [at]).await.remove(&at);
                if stall_ms > 0 {
                    random::pause(stall_ms..stall_ms + 1).await;
                }
                let stored =
                    broker.partitions.produce_enrolled(Acks::Majority, at, batch, enrolment);
                stored.await.map(|it| Reply::Stored(it.base_offset))
            }
            Call::CommitOffset(offset) => {
                let commit = commit_of(input, offset, broker)?;
                let outcomes = transactions.commit_offsets(writer, group, commit).await;
                outcomes.inspect(|it| assert_eq!(it, &[Ok(())])).map(|_| Reply::Done)
            }
            Call::End { commits } => {
                let end =
                    End { producer, commits, raises_epoch: is_second, connection: CONNECTION };
                let next = transactions.end(id, end).await;
                next.map(|it| if is_second { Reply::Producer(it) } else { Reply::Done })
            }
        })
    }
}

pub fn commit_of(input: Partition, offset: Offset, broker: &Broker) -> Option<Commit> {
    let offsets = vec![(input.on(broker)?, Committed::new(offset, -1, String::new()))];
    Some(Commit { epoch: -1, knows_member_epochs: true, offsets, ..Commit::default() })
}

fn is_retriable(refusal: &Refusal) -> bool {
    use ErrorCode::*;
    match refusal.code {
        ProducerFenced | InvalidProducerEpoch | InvalidTxnState | TransactionAbortable => false,
        ConcurrentTransactions
        | CoordinatorLoadInProgress
        | CoordinatorNotAvailable
        | NotCoordinator
        | NotLeaderOrFollower
        | NotEnoughReplicas
        | KafkaStorageError
        | UnknownTopicId
        | UnknownTopicOrPartition => true,
        _ => panic!("refused for no reason: a producer that keeps the rules got {refusal:?}"),
    }
}

/// Of a transactional id or a group. The answer may well be wrong.
pub async fn ask_for_coordinator(id: &'static str) -> usize {
    loop {
        let leader = on_broker(random::below(broker_count()), async move |broker| {
            broker.cluster.leader(broker.metadata().coordinator_of(id))
        });
        match leader.await.flatten() {
            Some(leader) => return leader.broker.0.into(),
            None => random::pause(20..100).await,
        }
    }
}
