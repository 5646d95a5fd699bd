//! What each right lets a user do through `OnCall`, on one real broker.

use guichet_admin::proto::*;
use guichet_node::Actor;
use guichet_on_call::{OnCall, current_user, log_in};
use tonic::{Code, Status};

use crate::support::Fixture;

const GROUP: &str = "shop.billing";
const ORDERS: &str = "shop.orders";
/// Not the tenant's own.
const PRICES: &str = "prices";
/// Of two groups.
const LETTERS: &str = "shop.dead";

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

fn owner(tenant: Option<&str>) -> Option<Owner> {
    Some(Owner { uid: "uid".into(), name: "test".into(), tenant: tenant.map(Into::into) })
}

fn first_of(topic: &str) -> Option<PartitionName> {
    Some(PartitionName { topic: topic.into(), partition: 0 })
}

fn operating() -> DeclareUserRequest {
    DeclareUserRequest { operate: names(&[GROUP]), ..Default::default() }
}

fn consuming(topics: &[&str]) -> DeclareUserRequest {
    let consume = vec![Consume { group: GROUP.into(), topics: names(topics) }];
    DeclareUserRequest { consume, ..Default::default() }
}

impl Fixture {
    async fn with_shop() -> Self {
        let fixture = Self::founded().await;
        fixture.let_shop_read(&[PRICES]).await;
        for name in [ORDERS, PRICES, LETTERS] {
            let topic = DeclareTopicRequest {
                name: name.into(),
                owner: owner(None),
                partitions: 1,
                ..Default::default()
            };
            fixture.admin.declare_topic(topic).await.unwrap();
        }
        for (id, tenant) in [(GROUP, Some("shop")), ("other", None)] {
            let group = DeclareShareGroupRequest {
                group_id: id.into(),
                owner: owner(tenant),
                topics: names(&[ORDERS, PRICES]),
                settings: [("errors.deadletterqueue.topic.name".into(), LETTERS.into())].into(),
                ..Default::default()
            };
            fixture.admin.declare_share_group(group).await.unwrap();
        }
        fixture
    }

    async fn let_shop_read(&self, topics: &[&str]) {
        let (prefixes, may_read) = (names(&["shop."]), names(topics));
        let tenants =
            vec![TenantSpec { namespace: "shop".into(), prefixes, may_read, quota: None }];
        self.admin.declare_tenants(DeclareTenantsRequest { tenants }).await.unwrap();
    }

    /// A name that begins with `shop_` is that tenant's.
    async fn declare(&self, name: &str, password: &str, rights: DeclareUserRequest) {
        let user = DeclareUserRequest {
            name: name.into(),
            owner: owner(name.starts_with("shop_").then_some("shop")),
            credentials: guichet_admin::credentials(password, b"salt"),
            ..rights
        };
        self.admin.declare_user(user).await.unwrap();
    }

    async fn user(&self, name: &str, rights: DeclareUserRequest) -> OnCall {
        self.declare(name, "secret", rights).await;
        let user = self.broker.metadata().users()[name].clone();
        OnCall::of_user(self.broker.clone(), user, Actor::default())
    }
}

/// The calls about `topic` in the group that are not denied, whatever else becomes of them.
async fn allowed(user: &OnCall, topic: &str) -> String {
    fn code<T>(outcome: Result<T, Status>) -> Code {
        outcome.map_or_else(|status| status.code(), |_| Code::Ok)
    }
    let (id, partition) = (|| GROUP.to_owned(), || first_of(topic));
    let select = |letters, text: Option<&str>| {
        let partition = first_of(if letters { LETTERS } else { topic });
        let stretches = vec![Stretch { partition, ..Default::default() }];
        let text = text.map(Into::into);
        Some(Selection { group_id: id(), letters, stretches, text, ..Default::default() })
    };
    let search = |selection, limit| SearchRequest {
        selection,
        limit,
        record_bytes: None,
        ..Default::default()
    };
    let cancel = |selection| ActRequest { selection, action: Action::Cancel.into(), limit: 0 };
    let peek = |partition, group_id| PeekRequest { partition, group_id, ..Default::default() };
    let stuck = ListStuckRequest { group_id: id(), partition: partition(), ..Default::default() };
    let skip = SkipRequest { group_id: id(), partition: partition(), ..Default::default() };
    let rewind = RewindRequest { group_id: id(), partition: partition(), ..Default::default() };
    let redrive = RedriveRequest { group_id: id(), ..Default::default() };
    let describe = DescribeQueuesRequest { group_id: Some(id()), must_be_current: false };
    let outcomes = [
        ("describe", code(user.describe_queues(describe).await)),
        ("stuck", code(user.list_stuck(stuck).await)),
        ("count", code(user.search(search(select(false, None), 0)).await)),
        ("count-text", code(user.search(search(select(false, Some("x")), 0)).await)),
        ("jobs", code(user.search(search(select(false, None), 1)).await)),
        ("peek-jobs", code(user.peek(peek(partition(), Some(id()))).await)),
        ("letters", code(user.search(search(select(true, None), 1)).await)),
        ("peek-topic", code(user.peek(peek(partition(), None)).await)),
        ("peek-letters", code(user.peek(peek(first_of(LETTERS), None)).await)),
        ("act", code(user.act(cancel(select(false, None))).await)),
        ("act-by-text", code(user.act(cancel(select(false, Some("x")))).await)),
        ("skip", code(user.skip(skip).await)),
        ("preview", code(user.preview_rewind(rewind.clone()).await)),
        ("rewind", code(user.rewind(rewind).await)),
        ("redrive", code(user.redrive(redrive).await)),
        ("pause", code(user.pause(PauseRequest { group_id: id(), paused: false }).await)),
        ("producer", code(user.new_producer(NewProducerRequest {}).await)),
        ("send", code(user.send(SendRequest { partition: partition(), batch: vec![] }).await)),
    ];
    let allowed = outcomes.into_iter().filter(|(_, code)| *code != Code::PermissionDenied);
    Vec::from_iter(allowed.map(|(name, _)| name)).join(" ")
}

const OF_OPERATE: &str = "describe stuck count count-text jobs peek-jobs letters \
                          act act-by-text skip preview rewind redrive pause";

#[tokio::test]
async fn each_call_needs_its_right() {
    let fixture = Fixture::with_shop().await;
    let none = DeclareUserRequest::default;
    for (rights, expected) in [
        (none(), ""),
        (DeclareUserRequest { operate: names(&["other", "shop.bill"]), ..none() }, ""),
        (DeclareUserRequest { observe: names(&["shop.*"]), ..none() }, "describe stuck count"),
        (operating(), OF_OPERATE),
        (DeclareUserRequest { produce: names(&[ORDERS]), ..none() }, "producer send"),
        (consuming(&[PRICES]), ""),
        (consuming(&[ORDERS]), "count count-text jobs peek-jobs peek-topic"),
        (
            consuming(&[ORDERS, LETTERS]),
            "count count-text jobs peek-jobs letters peek-topic peek-letters",
        ),
    ] {
        let user = fixture.user("ann", rights.clone()).await;
        assert_eq!(allowed(&user, ORDERS).await, expected, "{rights:?}");
    }
    let admin = fixture.user("ann", DeclareUserRequest { admin: true, ..none() }).await;
    assert_eq!(allowed(&admin, ORDERS).await.split(' ').count(), 18);
    fixture.broker.stop().await;
}

#[tokio::test]
async fn a_tenant_sees_its_own_groups_and_no_payload_of_a_topic_that_it_has_lost() {
    let fixture = Fixture::with_shop().await;
    let user = fixture.user("shop_ann", operating()).await;
    let groups = user.describe_queues(Default::default()).await.unwrap().groups;
    assert_eq!(Vec::from_iter(groups.iter().map(|it| &it.group_id)), [GROUP]);
    assert!([ORDERS, PRICES, LETTERS].into_iter().all(|it| user.may_see_topic(it)));
    assert!(!user.may_see_brokers() && !user.may_read_topic(LETTERS));
    assert_eq!(allowed(&user, PRICES).await, OF_OPERATE);

    fixture.let_shop_read(&[]).await;
    let left = "describe stuck count letters act skip preview rewind redrive pause";
    assert_eq!(allowed(&user, PRICES).await, left);
    assert_eq!(allowed(&user, ORDERS).await, OF_OPERATE);
    assert!(!user.may_see_topic(PRICES));
    fixture.broker.stop().await;
}

#[tokio::test]
async fn a_login_follows_the_users_rights_and_ends_with_its_password_or_its_tenant() {
    let fixture = Fixture::with_shop().await;
    let broker = &fixture.broker;
    let log_in = async |name, password| log_in(broker, name, password, Actor::default()).await;
    fixture.declare("shop_ann", "first", operating()).await;
    let first = log_in("shop_ann", "first").await.unwrap();
    let wrong = log_in("shop_ann", "second").await.unwrap_err();
    assert_eq!(wrong.code(), Code::Unauthenticated);
    assert_eq!(log_in("nobody", "first").await.unwrap_err().message(), wrong.message());

    fixture.declare("shop_ann", "first", Default::default()).await;
    assert!(!current_user(broker, &first).unwrap().rights.may_operate(GROUP));
    fixture.declare("shop_ann", "second", operating()).await;
    assert_eq!(current_user(broker, &first), None);

    let second = log_in("shop_ann", "second").await.unwrap();
    fixture.admin.declare_tenants(Default::default()).await.unwrap();
    assert_eq!(current_user(broker, &second), None);
    assert_eq!(log_in("shop_ann", "second").await.unwrap_err().message(), wrong.message());
    broker.stop().await;
}
