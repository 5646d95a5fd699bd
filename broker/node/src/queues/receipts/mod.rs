//! Work for callers that have no session and may ask any broker, as SQS workers do.
//!
//! A [`Receive`] takes records from the group's leaders, under durable locks. Each record comes with a
//! receipt, which is settled through [`Queues::call`] with a `SettleRequest`.

mod content;
mod leader;
mod lines;
mod receive;
mod settle;

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use guichet_model::{BrokerId, TopicPartition};
use guichet_queue::{Lane, PRIORITIES, Receipt, TenantHash};
use guichet_replication::shell::{MAX_PEER_MESSAGE_BYTES, PeerChannel};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use super::Queues;
use crate::proto::receipts_client::ReceiptsClient;
use crate::proto::receipts_server::{self, ReceiptsServer};
use crate::proto::{self, SettleRequest, Settled, TakeRequest, Taken, WatchRequest, Work};
use lines::Lines;
pub use receive::{Receive, Received};

/// Each has its records in memory until its locks are committed.
const MAX_TAKES: usize = 128;
/// A call to a leader that is frozen or has lost power does not fail, so its caller looks up so often.
const LEADER_CHECK: Duration = Duration::from_millis(500);

pub struct Receipts {
    queues: Arc<Queues>,
    lines: Lines,
    calls: AtomicU64,
    takes: Semaphore,
}

/// A group's partitions, by who leads them.
#[derive(Default)]
struct Leaders {
    partitions: BTreeMap<BrokerId, Vec<TopicPartition>>,
    is_complete: bool,
}

impl Receipts {
    pub(crate) fn new(queues: &Arc<Queues>) -> Self {
        let (lines, calls) = Default::default();
        Self { queues: Arc::clone(queues), lines, calls, takes: Semaphore::new(MAX_TAKES) }
    }

    fn leaders(&self, group: &str) -> Leaders {
        let (cluster, metadata) = (&self.queues.cluster, self.queues.cluster.metadata());
        let Some(group) = metadata.group(group) else { return Leaders::default() };
        let mut leaders = Leaders { is_complete: !group.tracked.is_empty(), ..Leaders::default() };
        for topic in metadata.queue_topics(group) {
            for (partition, placement) in topic.placements() {
                let partition = TopicPartition { topic: topic.id, partition };
                match cluster.leader(placement.log) {
                    Some(it) => leaders.partitions.entry(it.broker).or_default().push(partition),
                    None => leaders.is_complete = false,
                }
            }
        }
        leaders
    }

    /// Evenly spread, whichever of the calls a group makes.
    fn next_turn(&self) -> usize {
        (self.calls.fetch_add(1, Relaxed).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize
    }

    fn peer(&self, broker: BrokerId) -> Result<ReceiptsClient<PeerChannel>, Status> {
        let channel = self.queues.cluster.peer_channel(broker);
        channel.map(client).ok_or_else(|| Status::unavailable("the leader cannot be reached"))
    }
}

fn client(peer: PeerChannel) -> ReceiptsClient<PeerChannel> {
    ReceiptsClient::new(peer).max_decoding_message_size(MAX_PEER_MESSAGE_BYTES)
}

fn send_receipt(partition: TopicPartition, receipt: &Receipt) -> proto::Receipt {
    proto::Receipt {
        partition: Some(partition.into()),
        offset: receipt.offset,
        epoch: receipt.epoch,
        deliveries: receipt.deliveries.into(),
        priority: receipt.lane.priority.into(),
        tenant: receipt.lane.tenant.map_or(0, |tenant| tenant.0.get()),
        since_unix_ms: receipt.since_ms,
    }
}

fn read_receipt(sent: &proto::Receipt) -> Receipt {
    let priority = sent.priority.min(PRIORITIES as u32 - 1) as u8;
    Receipt {
        offset: sent.offset,
        epoch: sent.epoch,
        deliveries: sent.deliveries.try_into().unwrap_or(u16::MAX),
        lane: Lane { priority, tenant: NonZeroU64::new(sent.tenant).map(TenantHash) },
        since_ms: sent.since_unix_ms,
    }
}

pub(crate) fn service(receipts: Arc<Receipts>) -> ReceiptsServer<Receipts> {
    ReceiptsServer::from_arc(receipts)
}

#[tonic::async_trait]
impl receipts_server::Receipts for Receipts {
    async fn take(&self, request: Request<TakeRequest>) -> Result<Response<Taken>, Status> {
        leader::take(self, request.into_inner()).await.map(Response::new)
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Result<Response<Work>, Status> {
        leader::watch(self, request.into_inner()).await.map(Response::new)
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Result<Response<Settled>, Status> {
        self.queues.call(request).await.map(Response::new)
    }
}
