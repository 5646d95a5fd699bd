//! The admin API of one real broker, through its client.

use guichet_admin::proto::*;
use guichet_admin::{AdminError, founding};

use crate::support::Fixture;

fn owner(name: &str) -> Option<Owner> {
    Some(Owner { uid: format!("uid-{name}"), name: name.into(), tenant: None })
}

fn orders(owner_name: &str) -> DeclareTopicRequest {
    DeclareTopicRequest {
        name: "orders".into(),
        owner: owner(owner_name),
        partitions: 2,
        ..Default::default()
    }
}

fn billing() -> DeclareShareGroupRequest {
    let topics = vec!["orders".into(), "later".into()];
    DeclareShareGroupRequest {
        group_id: "billing".into(),
        owner: owner("a"),
        topics,
        ..Default::default()
    }
}

fn delete(name: &str, owner_name: &str) -> ReleaseRequest {
    ReleaseRequest { name: name.into(), owner_uid: format!("uid-{owner_name}"), delete_data: true }
}

fn named(name: &str) -> DescribeRequest {
    DescribeRequest { name: name.into() }
}

#[tokio::test]
async fn an_empty_broker_describes_only_itself_and_founds_only_on_the_named_disk() {
    let Fixture { broker, admin, brokers } = Fixture::empty().await;
    assert!(matches!(admin.describe_cluster().await, Err(AdminError::Unavailable { .. })));
    let founded =
        founding::found(&admin, &brokers, 0, "an earlier disk".into(), Default::default()).await;
    assert!(matches!(founded, Err(AdminError::NotNow(_))));
    let identity = admin.describe_broker().await.unwrap();
    assert_eq!((identity.cluster_id, identity.serving), (None, false));
    broker.stop().await;
}

#[tokio::test]
async fn declaring_the_same_again_writes_nothing() {
    let Fixture { broker, admin, brokers } = Fixture::founded().await;
    let mut indexes = Vec::new();
    for _ in 0..2 {
        let settings = [("auto.create.topics.enable".into(), "FALSE".into())].into();
        admin.declare_settings(DeclareSettingsRequest { settings }).await.unwrap();
        admin.declare_brokers(DeclareBrokersRequest { brokers: brokers.clone() }).await.unwrap();
        admin.declare_topic(orders("a")).await.unwrap();
        admin.declare_share_group(billing()).await.unwrap();
        indexes.push(broker.metadata().index());
    }
    assert_eq!(indexes[0], indexes[1]);
    broker.stop().await;
}

#[tokio::test]
async fn only_its_owner_changes_or_deletes_a_topic() {
    let Fixture { broker, admin, .. } = Fixture::founded().await;
    admin.declare_topic(orders("a")).await.unwrap();
    let conflict = AdminError::Conflict("topic orders is already declared by a".into());
    assert_eq!(admin.declare_topic(orders("b")).await, Err(conflict));
    admin.release_topic(delete("orders", "b")).await.unwrap();
    assert_eq!(admin.describe_topic(named("orders")).await.unwrap().owner, owner("a"));

    admin.release_topic(delete("orders", "a")).await.unwrap();
    assert!(matches!(admin.describe_topic(named("orders")).await, Err(AdminError::NotFound(_))));
    broker.stop().await;
}

#[tokio::test]
async fn a_share_group_names_the_topics_that_it_waits_for_until_it_is_deleted() {
    let Fixture { broker, admin, .. } = Fixture::founded().await;
    admin.declare_topic(orders("a")).await.unwrap();
    let group = admin.declare_share_group(billing()).await.unwrap();
    assert_eq!(
        (group.tracked_topics, group.missing_topics),
        (vec!["orders".into()], vec!["later".into()])
    );

    admin.release_share_group(delete("billing", "a")).await.unwrap();
    let described = admin.describe_share_group(named("billing")).await;
    assert!(matches!(described, Err(AdminError::NotFound(_))));
    broker.stop().await;
}

#[tokio::test]
async fn a_placement_is_taken_only_on_brokers_of_the_cluster() {
    let Fixture { broker, admin, .. } = Fixture::founded().await;
    admin.declare_topic(orders("a")).await.unwrap();
    let place = |id| {
        let targets = vec![Target { partition: 1, replicas: vec![id] }];
        admin.place_partitions(PlacePartitionsRequest { topic: "orders".into(), targets })
    };
    assert_eq!(place(7).await, Err(AdminError::Invalid("broker 7 is not in the cluster".into())));
    assert_eq!(place(0).await, Ok(Done {}));
    assert!(broker.metadata().topic("orders").unwrap().partitions[1].pinned);
    broker.stop().await;
}
