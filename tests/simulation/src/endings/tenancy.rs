//! A tenant loses the right to read a topic, and then its place, each time across a failover.
//!
//! It must lose access on every broker, also through dead letters, and no data may be deleted.

use guichet_admin::proto::*;
use guichet_cluster::Metadata;

use super::sender::{Job, Sender};
use super::{PATIENCE_MS, fail_over};
use crate::administrator::{self, Client, retry_until};
use crate::clients::Partition;
use crate::network::on_broker;
use crate::random;
use crate::world::{broker_count, now_ms};

const PRICES: Partition = Partition { topic: "prices", index: 0 };
const OWN: Partition = Partition { topic: "shop.jobs", index: 0 };
const GROUP: &str = "shop.workers";
const USER: &str = "shop_app";

pub async fn run() {
    administrator::declare_topic(PRICES.topic, 1, &[]).await;
    admit(Some(&[PRICES.topic])).await;
    declare_the_tenants_resources().await;
    Sender::new(OWN).await.send(&[Job::default()]).await;
    // It becomes a dead letter with no worker, and so without a login.
    let (mut sender, expiring) =
        (Sender::new(PRICES).await, [Job { ttl_ms: Some(1), ..Job::default() }]);
    sender.send(&expiring).await;
    figures_when(|it| it.dead_lettered == 1).await;
    let may_read = |metadata: &Metadata| metadata.users()[USER].rights.may_read(PRICES.topic);
    expect_everywhere("a tenant's user lacks its rights", may_read).await;

    admit(Some(&[])).await;
    fail_over(PRICES).await;
    expect_everywhere("beyond its tenant: a user still reads", move |it| !may_read(it)).await;
    sender.send(&expiring).await;
    let is_held = |it: &QueueFigures| {
        it.dead_letter_trouble.as_ref().is_some_and(|it| it.contains("mayRead"))
    };
    let figures = figures_when(|it| it.dead_lettered > 1 || is_held(it)).await;
    assert_eq!(figures.dead_lettered, 1, "beyond its tenant: a record was copied as a dead letter");

    admit(None).await;
    let release = |name: &str| ReleaseRequest {
        name: name.into(),
        owner_uid: "shop".into(),
        delete_data: true,
    };
    let deletions = async {
        retry_until(async |mut it: Client| it.release_share_group(release(GROUP)).await, |_| true)
            .await;
        retry_until(async |mut it: Client| it.release_topic(release(OWN.topic)).await, |_| true)
            .await;
    };
    tokio::join!(deletions, fail_over(PRICES));
    let is_cut_off = |it: &Metadata| !it.users()[USER].rights.may_describe(OWN.topic);
    expect_everywhere("beyond its tenant: a removed tenant's user has rights", is_cut_off).await;
    let is_kept = |it: &Metadata| it.topic(OWN.topic).is_some() && it.group(GROUP).is_some();
    expect_everywhere("a removed tenant deleted its data", is_kept).await;
}

/// `None` removes the tenant.
async fn admit(may_read: Option<&[&str]>) {
    let tenant = may_read.map(|topics| TenantSpec {
        namespace: "shop".into(),
        prefixes: vec!["shop.".into()],
        may_read: topics.iter().map(|&it| it.into()).collect(),
        quota: None,
    });
    let request = DeclareTenantsRequest { tenants: tenant.into_iter().collect() };
    retry_until(async |mut it: Client| it.declare_tenants(request.clone()).await, |_| true).await;
}

async fn declare_the_tenants_resources() {
    let owner =
        Some(Owner { uid: "shop".into(), name: "shop".into(), tenant: Some("shop".into()) });
    let topics = vec![OWN.topic.to_owned(), PRICES.topic.to_owned()];
    let topic = DeclareTopicRequest {
        name: OWN.topic.into(),
        owner: owner.clone(),
        partitions: 1,
        ..Default::default()
    };
    let group = DeclareShareGroupRequest {
        group_id: GROUP.into(),
        owner: owner.clone(),
        topics: topics.clone(),
        ..Default::default()
    };
    let user = DeclareUserRequest {
        name: USER.into(),
        owner,
        credentials: guichet_admin::credentials("simulated", b"salt"),
        consume: vec![Consume { group: GROUP.into(), topics }],
        ..Default::default()
    };
    retry_until(async |mut it: Client| it.declare_topic(topic.clone()).await, |_| true).await;
    retry_until(async |mut it: Client| it.declare_share_group(group.clone()).await, |_| true).await;
    retry_until(async |mut it: Client| it.declare_user(user.clone()).await, |_| true).await;
}

async fn figures_when(holds: impl Fn(&QueueFigures) -> bool) -> QueueFigures {
    let describe = async |mut it: Client| {
        it.describe_share_group(DescribeRequest { name: GROUP.into() }).await
    };
    let described =
        retry_until(describe, |it: &ShareGroup| it.figures.as_ref().is_some_and(&holds));
    described.await.figures.unwrap()
}

/// Of each broker, once it has caught up with the metadata, as it does before a login.
async fn expect_everywhere(broken: &str, holds: impl Fn(&Metadata) -> bool) {
    let deadline_ms = now_ms() + PATIENCE_MS;
    for id in 0..broker_count() {
        let metadata = loop {
            let synced = on_broker(id, async |broker| broker.cluster.sync_metadata().await.ok());
            if let Some(metadata) = synced.await.flatten() {
                break metadata;
            }
            assert!(now_ms() < deadline_ms, "broker {id} does not catch up with the metadata");
            random::pause(50..100).await;
        };
        assert!(holds(&metadata), "{broken}, on broker {id}");
    }
}
