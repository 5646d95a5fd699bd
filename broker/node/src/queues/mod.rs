//! The one way from any front end to the queues. All of it is in this file, and the modules below
//! do the work.

mod dead_letters;
mod disks;
mod elsewhere;
mod fetch;
mod figures;
mod hold_ups;
mod holes;
mod lanes;
mod leases;
mod letters;
mod losses;
mod oldest;
mod on_call;
mod paging;
mod permit;
mod receipts;
mod requests;
mod rewind;
mod routing;
mod search;
mod send;
mod service;
mod start;
mod stuck;
mod survey;
mod tenant_names;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use guichet_admin::proto::{
    ActRequest, Acted, DescribeQueuesRequest, Disk, Found, GroupQueues, SearchRequest,
};
use guichet_cluster::TopicLosses;
use guichet_model::{Offset, Refusal, TopicId};
use guichet_queue::{ConnectionId, Departure, Name, Worker};
use guichet_shard::QueueTask;
use guichet_shard::queues::QueueId;
use tonic::{Request, Status};

use crate::partitions::Reader;
use crate::{Cluster, Partitions, Peers, Planner, Process, Shards};
pub use figures::QueuePosition;
use letters::Examiners;
pub(crate) use receipts::service as receipts_service;
pub use receipts::{Receipts, Receive, Received};
pub use requests::{PartitionReply, ShareFetch, ShareReply, ShareRequest};
pub use rewind::PreviewRewind;
pub use routing::{FORWARDED, QueueCall, partition_of};
pub(crate) use service::service;
use tenant_names::TenantNames;

pub struct Queues {
    process: Arc<Process>,
    shards: Arc<Shards>,
    cluster: Arc<Cluster>,
    peers: Arc<Peers>,
    planner: Arc<Planner>,
    partitions: Arc<Partitions>,
    reader: Arc<Reader>,
    tenant_names: TenantNames,
    examiners: Examiners,
    request_count: AtomicU64,
    this: Weak<Self>,
}

/// For workers, on the partitions that this broker leads.
impl Queues {
    /// Acknowledges and fetches. An error means that nothing was done. The future may be dropped:
    /// records that were meant for its reply are then free again, with no try counted.
    pub async fn share(&self, request: ShareRequest) -> Result<ShareReply, Refusal> {
        requests::share(self, request).await
    }

    /// Releases what the workers that had only this connection hold.
    pub fn end_sessions(&self, connection: ConnectionId) {
        let mut closed = Vec::new();
        self.shards.sessions.with_each(|fetches| {
            let ended = fetches.disconnect(connection);
            closed.extend(ended.into_iter().map(|it| (it, fetches.last_fetch())));
        });
        for (closed, last_fetch) in closed {
            let member = closed.worker.member.clone();
            requests::release(self, &closed, &Departure { member, last_fetch, is_clean: false });
        }
    }

    pub fn session_topics(&self, worker: &Worker) -> Vec<TopicId> {
        self.shards.sessions.with(&worker.group, |fetches| {
            fetches.sessions.get(worker).iter().flat_map(|session| session.topics()).collect()
        })
    }

    pub fn has_sessions(&self) -> bool {
        self.shards.sessions.count() > 0
    }

    /// How many requests workers have made. While it rises, jobs are flowing.
    pub fn request_count(&self) -> u64 {
        self.request_count.load(Relaxed)
    }
}

/// For administrators, on any broker.
impl Queues {
    /// Sends, peeks, lists, skips, rewinds or redrives, at the partition's leader.
    pub async fn call<R: QueueCall>(&self, request: Request<R>) -> Result<R::Answer, Status> {
        let (headers, _, request) = request.into_parts();
        if routing::is_forwarded(self, &headers).await? {
            let partition = request.partition(&self.cluster.metadata())?;
            return request.here(self, partition).await;
        }
        routing::at_leader(self, request).await
    }

    /// One step of a search among a group's letters or jobs.
    pub async fn search(&self, request: SearchRequest) -> Result<Found, Status> {
        search::search(self, request).await
    }

    /// One step of an act on what a search would find.
    pub async fn act(&self, request: ActRequest) -> Result<Acted, Status> {
        search::act(self, request).await
    }

    /// One for each declared broker.
    pub async fn disks(&self) -> Vec<Disk> {
        disks::describe_all(self).await
    }

    /// Of one share group, if it exists, or of all. Each tracked partition is listed.
    pub async fn describe(&self, group_id: Option<&str>) -> Vec<GroupQueues> {
        letters::describe_with_counts(self, group_id).await
    }

    /// The figures of one share group, without the count of its letters, which asks other leaders.
    pub async fn totals(&self, group_id: &str) -> Option<guichet_admin::proto::QueueFigures> {
        figures::describe_queues(self, Some(group_id)).await.pop()?.total
    }

    /// [`Self::describe`], for a caller of the admin API, which may be a peer that asks what this broker leads.
    pub async fn describe_for(
        &self,
        request: Request<DescribeQueuesRequest>,
    ) -> Result<Vec<GroupQueues>, Status> {
        let (headers, _, DescribeQueuesRequest { group_id, must_be_current }) =
            request.into_parts();
        let is_forwarded = routing::is_forwarded(self, &headers).await?;
        if must_be_current {
            self.cluster.latest_metadata().await.map_err(|it| Status::unavailable(it.message))?;
        } else if !is_forwarded {
            self.cluster.catch_up().await;
        }
        if let Some(id) = &group_id {
            routing::share_group(&self.cluster.metadata(), id)?;
        }
        Ok(match is_forwarded {
            true => figures::describe_led_queues(self, group_id.as_deref()).await,
            false => self.describe(group_id.as_deref()).await,
        })
    }

    /// For each topic that the group tracks, one answer for each partition.
    pub async fn positions(
        &self,
        group_id: &str,
    ) -> BTreeMap<String, Vec<Result<QueuePosition, Refusal>>> {
        figures::positions(self, group_id).await
    }

    /// Moves the start of a group that tracks the topic, as near to `offset` as the log allows.
    pub async fn seek(
        &self,
        group_id: &str,
        topic: &str,
        partition: i32,
        offset: Offset,
    ) -> Result<(), Refusal> {
        rewind::seek(self, group_id, topic, partition, offset).await
    }

    /// What deleting a topic now would cost its groups. Partitions that do not answer are left out,
    /// since a broken topic must stay deletable.
    pub async fn topic_losses(&self, topic: &str) -> TopicLosses {
        losses::topic_losses(self, topic).await
    }
}

impl Queues {
    pub(crate) fn new(
        reader: &Arc<Reader>,
        cluster: &Arc<Cluster>,
        peers: &Arc<Peers>,
        planner: &Arc<Planner>,
        partitions: &Arc<Partitions>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            process: Arc::clone(&reader.process),
            shards: Arc::clone(&reader.shards),
            cluster: Arc::clone(cluster),
            peers: Arc::clone(peers),
            planner: Arc::clone(planner),
            partitions: Arc::clone(partitions),
            reader: Arc::clone(reader),
            tenant_names: TenantNames::default(),
            examiners: Examiners::default(),
            request_count: AtomicU64::new(0),
            this: this.clone(),
        })
    }

    pub(crate) async fn run(&self, id: QueueId, task: QueueTask) {
        match task {
            QueueTask::OpenLedger { tracking, end } => {
                start::open_ledger(self, id, tracking, end).await
            }
            QueueTask::AdoptLedger { orphan } => start::adopt_ledger(self, id, orphan).await,
            QueueTask::Backfill => start::backfill(self, id).await,
            QueueTask::Survey { epoch } => survey::keep_surveying(self, id, epoch).await,
            QueueTask::Page { paging, file } => paging::page(self, id, *paging, file).await,
            QueueTask::WriteLetters { epoch } => dead_letters::write_letters(self, id, epoch).await,
        }
    }

    pub(crate) async fn keep_borrowing(&self, group: Name) {
        leases::keep_borrowing(self, group).await
    }

    pub(crate) async fn return_leases(&self) {
        leases::return_leases(self).await
    }

    fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("the caller has it")
    }
}
