//! What the operator would do, through the admin API.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use guichet_admin::proto::admin_client::AdminClient;
use guichet_admin::proto::queues_client::QueuesClient;
use guichet_admin::proto::*;
use guichet_model::FeatureLevel;
use guichet_replication::shell::Connection;
use tonic::{Response, Status};

use crate::clients::{Location, Partition};
use crate::world::{broker_count, world};
use crate::{network, random};

pub const SETTINGS: [(&str, &str); 2] =
    [("log.retention.check.interval.ms", "700"), ("guichet.handover.timeout.ms", "1000")];
const DEADLINE: Duration = Duration::from_secs(10);

pub type Client =
    AdminClient<tonic::service::interceptor::InterceptedService<Connection, Interceptor>>;
type Interceptor = fn(tonic::Request<()>) -> Result<tonic::Request<()>, Status>;

fn client(broker: usize) -> Client {
    AdminClient::with_interceptor(network::connection(None, broker), Ok as Interceptor)
}

async fn try_on<T, F>(broker: usize, call: impl FnOnce(Client) -> F) -> Option<T>
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    let answer = tokio::time::timeout(DEADLINE, call(client(broker))).await.ok()?;
    if let Err(status) = &answer {
        assert_ne!(status.code(), tonic::Code::InvalidArgument, "{status}");
    }
    answer.ok().map(Response::into_inner)
}

/// Asks one broker after another until an answer is good enough.
pub async fn retry_until<T, F>(call: impl Fn(Client) -> F, is_good: impl Fn(&T) -> bool) -> T
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    loop {
        match try_on(random::below(broker_count()), &call).await.filter(&is_good) {
            Some(answer) => return answer,
            None => random::pause(50..300).await,
        }
    }
}

fn map(settings: &[(&str, &str)]) -> BTreeMap<String, String> {
    settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn owner(name: &str) -> Option<Owner> {
    Some(Owner { uid: name.into(), name: name.into(), tenant: None })
}

pub async fn found() {
    found_as("simulated").await;
}

pub async fn found_as(cluster_id: &str) {
    let brokers = (0..broker_count()).map(|id| BrokerSpec {
        id: id as u32,
        peer_address: network::address(id),
        ..Default::default()
    });
    let brokers: Vec<_> = brokers.collect();
    let founding = async |mut admin: Client| {
        let disk_id = admin.describe_broker(DescribeBrokerRequest {}).await?.into_inner().disk_id;
        let (brokers, level) = (brokers.clone(), world().founding_level.number());
        admin
            .found_cluster(FoundClusterRequest {
                cluster_id: cluster_id.into(),
                disk_id,
                brokers,
                level,
            })
            .await
    };
    while try_on(0, founding).await.is_none() {
        random::pause(10..50).await;
    }
}

pub async fn configure(settings: &[(&str, &str)]) {
    let declare = async |mut admin: Client| {
        admin.declare_settings(DeclareSettingsRequest { settings: map(settings) }).await
    };
    retry_until(declare, |_| true).await;
}

pub async fn declare_topic(name: &str, partitions: u32, settings: &[(&str, &str)]) {
    declare(
        name,
        DeclareTopicRequest { partitions, settings: map(settings), ..Default::default() },
    )
    .await;
}

pub async fn declare_unreplicated_topic(name: &str) {
    let replication_factor = Some(1);
    declare(name, DeclareTopicRequest { partitions: 1, replication_factor, ..Default::default() })
        .await;
}

async fn declare(name: &str, topic: DeclareTopicRequest) {
    let request = DeclareTopicRequest { name: name.into(), owner: owner(name), ..topic };
    retry_until(async |mut admin: Client| admin.declare_topic(request.clone()).await, |_| true)
        .await;
}

pub async fn declare_group(id: &str, topic: &str, settings: &[(&str, &str)]) {
    let request = DeclareShareGroupRequest {
        group_id: id.into(),
        owner: owner(id),
        topics: vec![topic.into()],
        settings: map(settings),
        replaces_owner_uid: None,
    };
    retry_until(
        async |mut admin: Client| admin.declare_share_group(request.clone()).await,
        |_| true,
    )
    .await;
}

/// Makes the metadata what it has never been before, with no effect on anything.
pub async fn change_metadata() {
    static CHANGES: AtomicU64 = AtomicU64::new(100_000);
    let value = CHANGES.fetch_add(1, Ordering::Relaxed).to_string();
    let unused = ("offsets.retention.minutes", &*value);
    configure(&[&SETTINGS[..], &[unused]].concat()).await;
}

pub async fn try_to_raise_level(level: FeatureLevel) -> bool {
    let request = RaiseLevelRequest { level: level.number(), dry_run: false };
    let raise = async |mut admin: Client| admin.raise_level(request).await;
    try_on(random::below(broker_count()), raise).await.is_some()
}

/// Tries once. A move that is under way is redirected.
pub async fn place(topic: &str, partition: u32, brokers: &[usize]) {
    let replicas = brokers.iter().map(|id| *id as u32).collect();
    let request = PlacePartitionsRequest {
        topic: topic.into(),
        targets: vec![Target { partition, replicas }],
    };
    try_on(random::below(broker_count()), async |mut admin| admin.place_partitions(request).await)
        .await;
}

/// Returns once the replicas are there, and the cluster is healthy.
pub async fn move_to(partition: Partition, brokers: &[usize]) {
    loop {
        place(partition.topic, partition.index as u32, brokers).await;
        if partition.locate().await.brokers == brokers {
            return until_healthy().await;
        }
    }
}

/// Places it where it is, so that rebalancing changes neither its replicas nor its preferred leader.
pub async fn pin(partition: Partition) -> Location {
    let location = partition.locate().await;
    move_to(partition, &location.brokers).await;
    location
}

/// Every broker is up, and every replica is where it should be and in sync.
pub async fn until_healthy() {
    let is_healthy = |cluster: &Cluster| {
        tracing::debug!("{:?}", cluster.health);
        let health = cluster.health.clone().unwrap_or_default();
        let problems =
            [health.leaderless, health.under_replicated, health.moving, health.awaiting_move];
        let all_live = cluster.brokers.iter().all(|broker| broker.live);
        cluster.formed
            && cluster.current
            && all_live
            && problems.iter().flatten().all(|it| it.count == 0)
    };
    retry_until(
        async |mut admin: Client| admin.describe_cluster(DescribeClusterRequest {}).await,
        is_healthy,
    )
    .await;
}

/// Waits for the letters that are owed, and takes all back.
pub async fn redrive(group: &str) {
    let describe = async |mut admin: Client| {
        admin.describe_share_group(DescribeRequest { name: group.into() }).await
    };
    let is_written = |it: &ShareGroup| it.figures.as_ref().is_some_and(|it| it.archiving == 0);
    if retry_until(describe, is_written).await.figures.unwrap().dead_lettered == 0 {
        return;
    }
    let mut request = RedriveRequest { group_id: group.into(), ..Default::default() };
    while request.end_offset != Some(request.from_offset) {
        let mut queues =
            QueuesClient::new(network::connection(None, random::below(broker_count())));
        match tokio::time::timeout(DEADLINE, queues.redrive(request.clone())).await {
            Ok(Ok(progress)) => {
                let RedriveProgress { next_offset, end_offset, .. } = progress.into_inner();
                (request.from_offset, request.end_offset) = (next_offset, Some(end_offset));
            }
            _ => random::pause(50..300).await,
        }
    }
}

pub async fn until_drained(group: &str) -> QueueFigures {
    let describe = async |mut admin: Client| {
        admin.describe_share_group(DescribeRequest { name: group.into() }).await
    };
    let is_drained = |group: &ShareGroup| {
        tracing::debug!("{:?}", group.figures);
        group.figures.as_ref().is_some_and(|it| it.backlog == 0)
    };
    retry_until(describe, is_drained).await.figures.unwrap()
}
