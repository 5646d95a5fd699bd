//! What users can learn of each other, and do to each other.

mod create;

use std::fmt::Debug;

use guichet_client::Connection;
use guichet_model::ErrorCode;
use guichet_wire::convert::text;
use kacrab_protocol::generated::metadata_request::MetadataRequestTopic;
use kacrab_protocol::generated::*;

use crate::requests::*;
use crate::support::{Grants, TestBroker, Topic};

const DENIED: i16 = ErrorCode::TopicAuthorizationFailed as i16;

/// `shop` may use `orders`, and `bank` also `salaries`. Both are in the group `shared`.
async fn two_tenants() -> (TestBroker, Topic, Topic) {
    let broker = TestBroker::start().await;
    broker.set(&[("group.initial.rebalance.delay.ms", "0")]).await;
    broker.user("shop", Grants::of(&["orders"], &[("shared", "orders")])).await;
    broker.user("bank", Grants::of(&["*"], &[("*", "*")])).await;
    let (orders, salaries) = (broker.topic("orders", 1).await, broker.topic("salaries", 1).await);
    (broker, orders, salaries)
}

/// Both users are told of `orders`, and only `bank` of `salaries`.
async fn assert_hidden<R: guichet_wire::Request<Response: Debug>>(broker: &TestBroker, request: R) {
    for (user, sees_all) in [("shop", false), ("bank", true)] {
        let reply = format!("{:?}", broker.connect_as(user).await.send(&request).await.unwrap());
        let seen = (reply.contains("orders"), reply.contains("salaries"));
        assert_eq!(seen, (true, sees_all), "{user} was told {reply}");
    }
}

#[tokio::test]
async fn listings_leave_out_the_topics_of_others() {
    let (broker, _, salaries) = two_tenants().await;
    assert_hidden(&broker, data!(MetadataRequestData { topics: None })).await;
    assert_hidden(&broker, DescribeTopicPartitionsRequestData::default()).await;

    let by_id = data!(MetadataRequestTopic { name: None, topic_id: salaries.id });
    let request = data!(MetadataRequestData { topics: Some(vec![by_id]) });
    let told = broker.connect_as("shop").await.send(&request).await.unwrap().topics.remove(0);
    assert_eq!((told.error_code, told.name, told.partitions.len()), (DENIED, None, 0));
}

#[tokio::test]
async fn using_a_topic_is_no_right_to_create_it_by_asking_for_it() {
    let (broker, ..) = two_tenants().await;
    broker.set(&[("auto.create.topics.enable", "true")]).await;
    broker.user("admin", data!(Grants { admin: true })).await;
    let topics = Some(vec![data!(MetadataRequestTopic { name: Some(text("new")) })]);
    let request = data!(MetadataRequestData { topics, allow_auto_topic_creation: true });
    for (user, code) in
        [("shop", DENIED), ("bank", DENIED), ("admin", 0), ("bank", 0), ("shop", DENIED)]
    {
        let reply = broker.connect_as(user).await.send(&request).await.unwrap();
        assert_eq!(reply.topics[0].error_code, code, "{user}");
    }
}

#[tokio::test]
async fn authorized_operations_follow_the_rights() {
    let (broker, orders, _) = two_tenants().await;
    broker.user("writer", Grants::of(&["orders"], &[])).await;
    broker.user("admin", data!(Grants { admin: true })).await;
    let request = data!(MetadataRequestData {
        topics: Some(vec![data!(MetadataRequestTopic { name: Some(orders.name()) })]),
        include_topic_authorized_operations: true,
        include_cluster_authorized_operations: true,
    });
    let bits = |operations: &[i32]| operations.iter().map(|it| 1 << it).sum::<i32>();
    let expected = [
        ("writer", bits(&[4, 8, 10]), 0),
        ("shop", bits(&[3, 4, 8, 10]), 0),
        ("admin", bits(&[3, 4, 5, 6, 7, 8, 10, 11]), bits(&[5, 7, 8, 9, 10, 11, 12])),
    ];
    for (user, on_topic, on_cluster) in expected {
        let reply = broker.connect_as(user).await.send_version(&request, 10).await.unwrap();
        let told =
            (reply.topics[0].topic_authorized_operations, reply.cluster_authorized_operations);
        assert_eq!(told, (on_topic, on_cluster), "{user}");
    }
}

#[tokio::test]
async fn a_share_groups_description_leaves_out_the_topics_of_others() {
    let (broker, orders, salaries) = two_tenants().await;
    let mut bank = broker.connect_as("bank").await;
    for group in ["shared", "payroll"] {
        let joined = bank
            .send(&data!(ShareGroupHeartbeatRequestData {
                group_id: text(group),
                member_id: text("clerk"),
                subscribed_topic_names: Some(vec![orders.name(), salaries.name()]),
            }))
            .await;
        assert_eq!(joined.unwrap().error_code, 0);
    }
    assert_hidden(
        &broker,
        data!(ShareGroupDescribeRequestData { group_ids: vec![text("shared")] }),
    )
    .await;
    let groups = vec![data!(DescribeShareGroupOffsetsRequestGroup {
        group_id: text("shared"),
        topics: None
    })];
    assert_hidden(&broker, data!(DescribeShareGroupOffsetsRequestData { groups })).await;

    let listed = broker.connect_as("shop").await.send(&ListGroupsRequestData::default()).await;
    let listed: Vec<_> = listed.unwrap().groups.into_iter().map(|it| it.group_id).collect();
    assert_eq!(listed, [text("shared")]);
}

#[tokio::test]
async fn a_pattern_matches_only_what_its_user_may_read() {
    let (broker, orders, salaries) = two_tenants().await;
    let join = |member: &str| {
        data!(ConsumerGroupHeartbeatRequestData {
            group_id: text("shared"),
            member_id: text(member),
            rebalance_timeout_ms: 30_000,
            subscribed_topic_regex: Some(text(".*")),
            topic_partitions: Some(Vec::new()),
        })
    };
    for (user, topic) in [("shop", &orders), ("bank", &salaries)] {
        let reply = broker.connect_as(user).await.send(&join(user)).await.unwrap();
        let assigned = reply.assignment.unwrap().topic_partitions;
        assert_eq!(assigned.iter().map(|it| it.topic_id).collect::<Vec<_>>(), [topic.id], "{user}");
    }
    assert_hidden(
        &broker,
        data!(ConsumerGroupDescribeRequestData { group_ids: vec![text("shared")] }),
    )
    .await;
}

#[tokio::test]
async fn a_classic_group_shows_neither_subscriptions_nor_offsets_on_the_topics_of_others() {
    use offset_commit_request::*;
    let (broker, orders, salaries) = two_tenants().await;
    let (mut bank, group_id) = (broker.connect_as("bank").await, text("shared"));
    let topics = [orders, salaries].map(|topic| {
        let partitions = vec![OffsetCommitRequestPartition::default()];
        data!(OffsetCommitRequestTopic { topic_id: topic.id, partitions })
    });
    let commit =
        data!(OffsetCommitRequestData { group_id: group_id.clone(), topics: topics.into() });
    bank.send(&commit).await.unwrap();

    let metadata = b"\0\0\0\0\0\x01\0\x08salaries"[..].into();
    let join = data!(JoinGroupRequestData {
        group_id: group_id.clone(),
        session_timeout_ms: 30_000,
        protocol_type: text("consumer"),
        protocols: vec![data!(join_group_request::JoinGroupRequestProtocol {
            name: text("range"),
            metadata
        })],
    });
    let refused = broker.connect_as("shop").await.send_version(&join, 0).await.unwrap();
    assert_eq!(refused.error_code, DENIED);
    let member_id = bank.send_version(&join, 0).await.unwrap().member_id;
    let sync =
        data!(SyncGroupRequestData { group_id: group_id.clone(), generation_id: 1, member_id });
    assert_eq!(bank.send(&sync).await.unwrap().error_code, 0);

    let describe = data!(DescribeGroupsRequestData { groups: vec![group_id.clone()] });
    let fetch = data!(OffsetFetchRequestData { group_id, topics: None });
    for (user, sees_all) in [("shop", false), ("bank", true)] {
        let mut connection = broker.connect_as(user).await;
        let described = connection.send(&describe).await.unwrap().groups.remove(0);
        assert_eq!(!described.members[0].member_metadata.is_empty(), sees_all);
        let offsets = connection.send_version(&fetch, 7).await.unwrap().topics;
        assert_eq!(offsets.len(), 1 + usize::from(sees_all));
    }
}

/// Opens a session as the member `clerk`, and returns each topic's error code and records.
async fn share_fetch(
    connection: &mut Connection,
    topics: &[&Topic],
    max_records: i32,
) -> Vec<(i16, usize)> {
    use share_fetch_request::*;
    let wanted = |topic: &&Topic| {
        data!(FetchTopic { topic_id: topic.id, partitions: vec![FetchPartition::default()] })
    };
    let request = data!(ShareFetchRequestData {
        group_id: Some(text("shared")),
        member_id: Some(text("clerk")),
        max_wait_ms: 10_000,
        min_bytes: 1,
        max_records,
        topics: topics.iter().map(wanted).collect(),
    });
    let responses = connection.send(&request).await.unwrap().responses;
    let outcome = |topic: &&Topic| {
        let found = &responses.iter().find(|it| it.topic_id == topic.id).unwrap().partitions[0];
        (found.error_code, found.acquired_records.len())
    };
    topics.iter().map(outcome).collect()
}

/// Accepts offset 0 as the member `clerk`, and returns the error code.
async fn accept(connection: &mut Connection, topic: &Topic, share_session_epoch: i32) -> i16 {
    use share_acknowledge_request::*;
    let acknowledgement_batches = vec![data!(AcknowledgementBatch { acknowledge_types: vec![1] })];
    let partitions = vec![data!(AcknowledgePartition { acknowledgement_batches })];
    let request = data!(ShareAcknowledgeRequestData {
        group_id: Some(text("shared")),
        member_id: Some(text("clerk")),
        share_session_epoch,
        topics: vec![data!(AcknowledgeTopic { topic_id: topic.id, partitions })],
    });
    let reply = connection.send(&request).await.unwrap();
    reply.responses.first().map_or(reply.error_code, |topic| topic.partitions[0].error_code)
}

#[tokio::test]
async fn a_members_id_does_not_let_another_user_settle_its_records() {
    let (broker, orders, _) = two_tenants().await;
    let (mut shop, mut bank) = (broker.connect_as("shop").await, broker.connect_as("bank").await);
    produce(&mut shop, &orders, 0, batch(1)).await;
    broker.share_group("shared", &orders).await;
    assert_eq!(share_fetch(&mut shop, &[&orders], 1).await, [(0, 1)]);

    assert_eq!(accept(&mut bank, &orders, 1).await, ErrorCode::ShareSessionNotFound as i16);
    share_fetch(&mut bank, &[&orders], 0).await;
    assert_eq!(accept(&mut bank, &orders, -1).await, ErrorCode::InvalidRecordState as i16);
    assert_eq!(accept(&mut shop, &orders, 1).await, 0, "its session and its lock are untouched");
}

#[tokio::test]
async fn a_share_session_serves_the_allowed_topics_and_refuses_the_rest() {
    let (broker, orders, salaries) = two_tenants().await;
    let (mut shop, mut bank) = (broker.connect_as("shop").await, broker.connect_as("bank").await);
    for topic in [&salaries, &orders] {
        produce(&mut bank, topic, 0, batch(1)).await;
        broker.share_group("shared", topic).await;
    }
    let fetched = share_fetch(&mut shop, &[&orders, &salaries, &Topic::unknown()], 10).await;
    assert_eq!(fetched, [(0, 1), (DENIED, 0), (ErrorCode::UnknownTopicId as i16, 0)]);
    assert_eq!(accept(&mut shop, &salaries, 1).await, DENIED);
    assert_eq!(share_fetch(&mut bank, &[&salaries], 10).await, [(0, 1)]);
}

#[tokio::test]
async fn a_user_cannot_take_up_a_session_that_has_more_than_its_rights() {
    use share_fetch_request::*;
    let (broker, _, salaries) = two_tenants().await;
    // Where no login is asked for, a session can be left under any user's name.
    let mut open = broker.connect().await;
    let partitions = vec![FetchPartition::default()];
    let opening = data!(ShareFetchRequestData {
        group_id: Some(text("shared")),
        member_id: Some(text("shop/clerk")),
        topics: vec![data!(FetchTopic { topic_id: salaries.id, partitions })],
    });
    assert_eq!(open.send(&opening).await.unwrap().error_code, 0);
    let member_id = Some(text("clerk"));
    let resuming =
        ShareFetchRequestData { member_id, share_session_epoch: 1, topics: Vec::new(), ..opening };
    let reply = broker.connect_as("shop").await.send(&resuming).await.unwrap();
    assert_eq!(reply.error_code, ErrorCode::ShareSessionNotFound as i16);
}
