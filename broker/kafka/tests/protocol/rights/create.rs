//! What `create` and `transactionalIds` grant, and where they stop.

use guichet_cluster::settings::DEAD_LETTER_TOPIC;

use super::*;

const GROUP_DENIED: i16 = ErrorCode::GroupAuthorizationFailed as i16;
const CLUSTER_DENIED: i16 = ErrorCode::ClusterAuthorizationFailed as i16;
const DECLARED: i16 = ErrorCode::PolicyViolation as i16;
const TOPIC: i8 = 2;
const GROUP: i8 = 32;

/// A connection whose methods return error codes.
struct Client(Connection);

/// Beside the two tenants, `app` owns `app-*`, reads `orders` in `shared` and writes to `out`.
async fn with_app() -> (TestBroker, Client, Topic, Topic) {
    let (broker, orders, salaries) = two_tenants().await;
    let grants = Grants::of(&["out"], &[("shared", "orders")]);
    broker.user("app", Grants { create: &["app-*"], transactional_ids: &["tx-*"], ..grants }).await;
    let app = Client(broker.connect_as("app").await);
    (broker, app, orders, salaries)
}

impl Client {
    async fn create(&mut self, name: &str, is_placed: bool) -> Result<Topic, i16> {
        use create_topics_request::*;
        let placed = is_placed.then(|| data!(CreatableReplicaAssignment { broker_ids: vec![0] }));
        let topics = vec![data!(CreatableTopic {
            name: text(name),
            num_partitions: -1,
            replication_factor: -1,
            assignments: placed.into_iter().collect(),
        })];
        let reply = self.0.send(&data!(CreateTopicsRequestData { topics })).await;
        let told = reply.unwrap().topics.remove(0);
        let topic = Topic { name: name.into(), id: told.topic_id };
        if told.error_code == 0 { Ok(topic) } else { Err(told.error_code) }
    }

    async fn grow(&mut self, topic: &Topic, is_placed: bool) -> i16 {
        use create_partitions_request::*;
        let assignments =
            is_placed.then(|| vec![data!(CreatePartitionsAssignment { broker_ids: vec![0] })]);
        let topics =
            vec![data!(CreatePartitionsTopic { name: topic.name(), count: 2, assignments })];
        let reply = self.0.send(&data!(CreatePartitionsRequestData { topics })).await;
        reply.unwrap().results[0].error_code
    }

    async fn trim(&mut self, topic: &Topic) -> i16 {
        use delete_records_request::*;
        let partitions = vec![data!(DeleteRecordsPartition { offset: -1 })];
        let topics = vec![data!(DeleteRecordsTopic { name: topic.name(), partitions })];
        let reply =
            self.0.send(&data!(DeleteRecordsRequestData { topics, timeout_ms: 30_000 })).await;
        reply.unwrap().topics[0].partitions[0].error_code
    }

    async fn delete_by_id(&mut self, topic: &Topic) -> i16 {
        use delete_topics_request::*;
        let topics = vec![data!(DeleteTopicState { name: None, topic_id: topic.id })];
        let reply = self.0.send(&data!(DeleteTopicsRequestData { topics })).await;
        reply.unwrap().responses[0].error_code
    }

    async fn set(&mut self, kind: i8, name: &str, setting: &str, value: &str) -> i16 {
        use incremental_alter_configs_request::*;
        let configs =
            vec![data!(AlterableConfig { name: text(setting), value: Some(text(value)) })];
        let resources = vec![data!(AlterConfigsResource {
            resource_type: kind,
            resource_name: text(name),
            configs
        })];
        let reply = self.0.send(&data!(IncrementalAlterConfigsRequestData { resources })).await;
        reply.unwrap().responses[0].error_code
    }

    async fn commit(&mut self, group: &str, topic: &Topic) -> i16 {
        use offset_commit_request::*;
        let partitions = vec![OffsetCommitRequestPartition::default()];
        let topics = vec![data!(OffsetCommitRequestTopic { topic_id: topic.id, partitions })];
        let reply =
            self.0.send(&data!(OffsetCommitRequestData { group_id: text(group), topics })).await;
        reply.unwrap().topics[0].partitions[0].error_code
    }

    async fn delete_offset(&mut self, group: &str, topic: &Topic) -> i16 {
        use offset_delete_request::*;
        let partitions = vec![OffsetDeleteRequestPartition::default()];
        let topics = vec![data!(OffsetDeleteRequestTopic { name: topic.name(), partitions })];
        let request = data!(OffsetDeleteRequestData { group_id: text(group), topics });
        let reply = self.0.send(&request).await.unwrap();
        reply.topics.first().map_or(reply.error_code, |it| it.partitions[0].error_code)
    }

    async fn delete_group(&mut self, group: &str) -> i16 {
        let request = data!(DeleteGroupsRequestData { groups_names: vec![text(group)] });
        self.0.send(&request).await.unwrap().results[0].error_code
    }

    async fn join(&mut self, group: &str, topic: &Topic) -> i16 {
        let request = data!(ShareGroupHeartbeatRequestData {
            group_id: text(group),
            member_id: text("clerk"),
            subscribed_topic_names: Some(vec![topic.name()]),
        });
        self.0.send(&request).await.unwrap().error_code
    }

    /// Also returns whether it was told the topic's id.
    async fn rewind(&mut self, group: &str, topic: &Topic) -> (i16, bool) {
        let partitions = vec![Default::default()];
        let topics = vec![data!(AlterShareGroupOffsetsRequestTopic {
            topic_name: topic.name(),
            partitions
        })];
        let request = data!(AlterShareGroupOffsetsRequestData { group_id: text(group), topics });
        let told = self.0.send(&request).await.unwrap().responses.remove(0);
        (told.partitions[0].error_code, told.topic_id == topic.id)
    }

    async fn forget(&mut self, group: &str, topic: &Topic) -> i16 {
        let topics = vec![data!(DeleteShareGroupOffsetsRequestTopic { topic_name: topic.name() })];
        let request = data!(DeleteShareGroupOffsetsRequestData { group_id: text(group), topics });
        self.0.send(&request).await.unwrap().responses[0].error_code
    }
}

#[tokio::test]
async fn a_user_makes_uses_and_deletes_its_own_topics_and_no_others() {
    let (_broker, mut app, orders, _) = with_app().await;
    assert_eq!(app.create("out", false).await.err(), Some(DENIED));
    assert_eq!(app.create("app-log", true).await.err(), Some(CLUSTER_DENIED));
    let own = app.create("app-log", false).await.unwrap();
    assert_eq!(produce(&mut app.0, &own, 0, batch(1)).await.error_code, 0);
    assert_eq!(base_offsets(&fetch(&mut app.0, &fetch_request(&own, &[0])).await[0]), [0]);
    assert_eq!(app.grow(&own, true).await, CLUSTER_DENIED);
    for (topic, code) in [(&orders, DENIED), (&own, 0)] {
        assert_eq!(app.set(TOPIC, &topic.name, "retention.ms", "-1").await, code);
        assert_eq!(app.grow(topic, false).await, code);
        assert_eq!(app.trim(topic).await, code);
        assert_eq!(app.delete_by_id(topic).await, code);
    }
    assert_eq!(app.delete_by_id(&own).await, ErrorCode::UnknownTopicId as i16);
}

#[tokio::test]
async fn a_user_runs_its_own_groups_on_the_topics_that_it_may_read() {
    let (_broker, mut app, orders, salaries) = with_app().await;
    let own = app.create("app-log", false).await.unwrap();
    assert_eq!(app.commit("app-group", &salaries).await, DENIED);
    assert_eq!(app.commit("payroll", &own).await, GROUP_DENIED);
    for (group, code) in [("shared", GROUP_DENIED), ("app-group", 0)] {
        assert_eq!([app.commit(group, &own).await, app.commit(group, &orders).await], [0, 0]);
        assert_eq!(app.set(GROUP, group, "consumer.session.timeout.ms", "50000").await, code);
        assert_eq!(app.delete_offset(group, &own).await, code);
        assert_eq!(app.delete_group(group).await, code);
    }
}

#[tokio::test]
async fn its_own_share_group_gives_a_user_no_hold_on_the_topics_of_others() {
    let (broker, mut app, orders, salaries) = with_app().await;
    assert_eq!(app.rewind("app-jobs", &orders).await, (0, true));
    assert_eq!(app.rewind("app-jobs", &salaries).await, (DENIED, false));
    assert_eq!(app.set(GROUP, "app-jobs", DEAD_LETTER_TOPIC, "app-dead").await, 0);

    assert_eq!(Client(broker.connect().await).rewind("app-jobs", &salaries).await, (0, true));
    assert_eq!(app.rewind("app-jobs", &salaries).await, (DENIED, false));
    assert_eq!(app.forget("app-jobs", &salaries).await, DENIED);
    assert_eq!(app.forget("app-jobs", &orders).await, 0);
    let copies = "errors.deadletterqueue.copy.record.enable";
    assert_eq!(app.set(GROUP, "app-jobs", copies, "true").await, DENIED);
}

#[tokio::test]
async fn dead_letters_are_no_way_to_write_to_the_topics_of_others() {
    let (broker, mut app, orders, _) = with_app().await;
    for name in ["salaries", "out", "missing"] {
        assert_eq!(app.set(GROUP, "app-jobs", DEAD_LETTER_TOPIC, name).await, DENIED);
    }
    let own = app.create("app-log", false).await.unwrap();
    assert_eq!(app.join("app-jobs", &own).await, 0);

    // Its dead letters go to `shared-dead`.
    broker.share_group("shared", &orders).await;
    assert_eq!(app.join("shared", &own).await, DENIED);
    assert_eq!(share_fetch(&mut app.0, &[&own], 0).await, [(DENIED, 0)]);
    assert_eq!(app.join("shared", &orders).await, 0);
    broker.share_group("shared", &own).await;
    assert_eq!(app.join("shared", &own).await, 0);
}

#[tokio::test]
async fn what_a_resource_declares_can_be_used_but_not_changed() {
    let (broker, mut app, ..) = with_app().await;
    let topic = broker.topic("app-declared", 1).await;
    broker.share_group("app-jobs", &topic).await;
    assert_eq!(app.set(TOPIC, &topic.name, "retention.ms", "1").await, DECLARED);
    assert_eq!(app.grow(&topic, false).await, DECLARED);
    assert_eq!(app.delete_by_id(&topic).await, DECLARED);
    assert_eq!(app.set(GROUP, "app-jobs", DEAD_LETTER_TOPIC, "").await, DECLARED);
    assert_eq!(app.set(GROUP, "app-own", DEAD_LETTER_TOPIC, &topic.name).await, DECLARED);
    assert_eq!(app.forget("app-jobs", &topic).await, DECLARED);
    assert_eq!(app.delete_group("app-jobs").await, DECLARED);
    assert_eq!([app.trim(&topic).await, app.join("app-jobs", &topic).await], [0, 0]);
}

#[tokio::test]
async fn a_group_of_its_own_cannot_stop_the_retention_of_what_it_reads() {
    let (_broker, mut app, ..) = with_app().await;
    for (value, code) in [("true", ErrorCode::PolicyViolation as i16), ("false", 0)] {
        assert_eq!(app.set(GROUP, "app-jobs", "guichet.retain.unsettled", value).await, code);
    }
}

#[tokio::test]
async fn a_wildcard_creates_by_asking_but_never_grants_the_offsets() {
    let broker = TestBroker::start().await;
    broker.set(&[("auto.create.topics.enable", "true")]).await;
    broker.user("any", data!(Grants { create: &["*"] })).await;
    let mut any = Client(broker.connect_as("any").await);
    for (name, code) in [("new", 0), ("__consumer_offsets", DENIED)] {
        let topics = Some(vec![data!(MetadataRequestTopic { name: Some(text(name)) })]);
        let request = data!(MetadataRequestData { topics, allow_auto_topic_creation: true });
        assert_eq!(any.0.send(&request).await.unwrap().topics[0].error_code, code);
    }
    assert_eq!(any.create("__consumer_offsets", false).await.err(), Some(DENIED));
    let idempotent = data!(InitProducerIdRequestData { transactional_id: None });
    assert_eq!(any.0.send(&idempotent).await.unwrap().error_code, 0);
    let transactional = data!(InitProducerIdRequestData { transactional_id: Some(text("tx")) });
    let code = any.0.send(&transactional).await.unwrap().error_code;
    assert_eq!(code, ErrorCode::TransactionalIdAuthorizationFailed as i16);
}

#[tokio::test]
async fn acls_and_authorized_operations_agree_on_what_is_granted() {
    let (broker, mut app, orders, _) = with_app().await;
    let (on_topic, on_group) = ([3, 4, 5, 6, 7, 8, 10, 11], [3, 6, 8, 10, 11]);
    let prefixed = data!(DescribeAclsRequestData {
        resource_type_filter: 1,
        resource_name_filter: None,
        pattern_type_filter: 4,
        principal_filter: Some(text("User:app")),
        host_filter: None,
        operation: 1,
        permission_type: 1,
    });
    let found = broker.connect().await.send(&prefixed).await.unwrap().resources;
    let found: Vec<(_, _, Vec<_>)> = (found.iter())
        .map(|it| {
            (
                it.resource_type,
                it.resource_name.as_str(),
                it.acls.iter().map(|acl| acl.operation).collect(),
            )
        })
        .collect();
    assert_eq!(
        found,
        [(2, "app-", on_topic.into()), (3, "app-", on_group.into()), (5, "tx-", vec![4, 8])]
    );

    let bits = |operations: &[i8]| operations.iter().map(|it| 1 << it).sum::<i32>();
    let own = app.create("app-log", false).await.unwrap();
    let request = data!(MetadataRequestData {
        topics: Some(vec![data!(MetadataRequestTopic { name: Some(own.name()) })]),
        include_topic_authorized_operations: true,
        include_cluster_authorized_operations: true,
    });
    let told = app.0.send_version(&request, 10).await.unwrap();
    assert_eq!(told.topics[0].topic_authorized_operations, bits(&on_topic));
    assert_eq!(told.cluster_authorized_operations, 0);
    for (group, operations) in [("app-group", &on_group[..]), ("shared", &[3, 8, 10])] {
        assert_eq!(app.commit(group, &orders).await, 0);
        let request = data!(DescribeGroupsRequestData {
            groups: vec![text(group)],
            include_authorized_operations: true
        });
        let told = app.0.send(&request).await.unwrap().groups[0].authorized_operations;
        assert_eq!(told, bits(operations), "{group}");
    }
}
