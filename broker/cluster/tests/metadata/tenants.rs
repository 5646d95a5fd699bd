use std::collections::BTreeSet;

use guichet_cluster::settings::DEAD_LETTER_TOPIC;
use guichet_model::ErrorCode;

use super::*;

const OFFSETS: &str = "__consumer_offsets";
const OUTSIDE: Result<bool, ErrorCode> = Err(ErrorCode::PolicyViolation);

fn set(names: &[&str]) -> BTreeSet<String> {
    names.iter().map(|&name| name.into()).collect()
}

fn tenant(namespace: &str, prefixes: &[&str], may_read: &[&str]) -> Tenant {
    let (prefixes, may_read) = (set(prefixes), set(may_read));
    Tenant { namespace: namespace.into(), prefixes, may_read, ..Tenant::default() }
}

fn shop() -> Tenant {
    tenant("shop", &["shop."], &["prices", "news.*"])
}

fn shared() -> Cluster {
    let mut cluster = Cluster::of(1);
    cluster.admit([shop(), tenant("bank", &["bank."], &[])]).unwrap();
    cluster
}

fn of_shop() -> Ownership {
    let owner = Owner { uid: "shop-1".into(), name: "a".into(), tenant: Some("shop".into()) };
    Ownership { owner, replaces_uid: None }
}

fn topic(name: &str) -> TopicDeclaration {
    TopicDeclaration { name: name.into(), ownership: of_shop(), partitions: 1, ..orders() }
}

fn group(id: &str, topics: &[&str], settings: &[(&str, &str)]) -> GroupDeclaration {
    let (topics, settings) = (set(topics), overrides(settings));
    GroupDeclaration { id: id.into(), ownership: of_shop(), topics, settings }
}

fn user(rights: Rights) -> UserDeclaration {
    UserDeclaration { name: "shop_app".into(), ownership: of_shop(), rights, ..Default::default() }
}

fn consuming(group: &str, topics: &[&str]) -> Rights {
    Rights { consume: [(group.into(), set(topics))].into(), ..Rights::none() }
}

fn everything_of_shop() -> Rights {
    let own = || set(&["shop.*"]);
    let reads = consuming("shop.*", &["shop.*", "prices", "news.*"]);
    Rights {
        produce: own(),
        create: own(),
        transactional_ids: own(),
        observe: own(),
        operate: own(),
        ..reads
    }
}

impl Cluster {
    fn admit(&mut self, tenants: impl Into<Vec<Tenant>>) -> Result<bool, Refusal> {
        self.run(|metadata, _| metadata.plan_tenants(tenants.into()))
    }

    fn add_group(&mut self, group: GroupDeclaration) -> Result<bool, ErrorCode> {
        self.run(|metadata, _| metadata.plan_group_declaration(group, 0)).map_err(|it| it.code)
    }

    fn add_user(&mut self, user: UserDeclaration) -> Result<bool, ErrorCode> {
        self.run(|metadata, _| metadata.plan_user_declaration(user)).map_err(|it| it.code)
    }
}

#[test]
fn each_name_has_at_most_one_tenant() {
    let mut cluster = shared();
    assert_eq!(cluster.admit([tenant("bank", &["bank."], &[]), shop()]), Ok(false));
    let owners = ["bank.", "bank.z", "bank", "c", "shop.a", "shop_a", "a", ""]
        .map(|name| cluster.tenants().owning(name).map_or("", |it| &it.namespace));
    assert_eq!(owners, ["bank", "bank", "", "", "shop", "", "", ""]);
    for prefix in ["shop.", "shop.eu.", "s", "shop_", "shop_eu"] {
        let others = tenant("other", &["a.", prefix, "z."], &[]);
        assert!(
            cluster.admit([shop(), others]).unwrap_err().message.contains("overlaps"),
            "{prefix}"
        );
    }
    assert_eq!(cluster.admit([shop(), tenant("other", &["shop-", "shops."], &[])]), Ok(true));
}

#[test]
fn a_tenant_that_is_malformed_is_refused() {
    let no_room = TenantQuota { storage_bytes: Some(0), ..TenantQuota::default() };
    let prefixes = ["", "*", "a*", "_", "__consumer", "a b"].map(|it| tenant("a", &[it], &[]));
    let others = [
        tenant("a", &[], &[]),
        tenant("a_b", &["a"], &[]),
        tenant("a", &["a"], &["*b"]),
        tenant("shop", &["a"], &[]),
        Tenant { quota: no_room, ..tenant("a", &["a"], &[]) },
    ];
    for bad in prefixes.into_iter().chain(others) {
        assert!(Cluster::of(1).admit([shop(), bad.clone()]).is_err(), "{bad:?}");
    }
}

#[test]
fn tenants_and_quotas_need_level_2() {
    let quota = UserQuota { connections: Some(5), ..UserQuota::default() };
    let limited = UserDeclaration { ownership: ownership("a", "1"), quota, ..user(Rights::none()) };
    let mut old = Cluster::at(FeatureLevel::V1, 1);
    assert!(old.admit([shop()]).unwrap_err().message.contains("feature level 2"));
    assert_eq!(old.admit([]), Ok(false));
    assert_eq!(old.add_user(limited.clone()), Err(ErrorCode::InvalidRequest));
    assert_eq!(old.declare(topic("shop.a")).map_err(|it| it.code), OUTSIDE);

    let mut cluster = Cluster::of(1);
    assert_eq!([(); 2].map(|()| cluster.add_user(limited.clone())), [Ok(true), Ok(false)]);
    assert_eq!(cluster.users()["shop_app"].quota, quota);
}

#[test]
fn a_tenant_declares_topics_and_groups_only_within_its_reach() {
    let mut cluster = shared();
    cluster.create("bank.accounts", 1).unwrap();
    for name in ["bank.accounts", "prices", "shop", "shop_a", OFFSETS] {
        assert_eq!(cluster.declare(topic(name)).map_err(|it| it.code), OUTSIDE, "{name}");
    }
    let letters_to = |name| group("shop.g", &["shop.a"], &[(DEAD_LETTER_TOPIC, name)]);
    let reading = |name| group("shop.g", &["shop.a", name], &[]);
    for bad in [
        group("bank.g", &["shop.a"], &[]),
        reading("bank.accounts"),
        reading("prices-eu"),
        reading(OFFSETS),
        letters_to("bank.accounts"),
        letters_to("prices"),
    ] {
        assert_eq!(cluster.add_group(bad.clone()), OUTSIDE, "{bad:?}");
    }
    assert_eq!(cluster.declare(topic("shop.a")), Ok(true));
    assert_eq!(cluster.add_group(group("shop.g", &["shop.a", "prices", "news.eu"], &[])), Ok(true));
}

#[test]
fn a_tenants_user_has_no_right_beyond_the_tenant() {
    let mut cluster = shared();
    for name in ["*", "shop*", "bank.a", OFFSETS] {
        for bad in [
            Rights { produce: set(&[name]), ..Rights::none() },
            Rights { create: set(&[name]), ..Rights::none() },
            Rights { transactional_ids: set(&[name]), ..Rights::none() },
            Rights { observe: set(&[name]), ..Rights::none() },
            Rights { operate: set(&[name]), ..Rights::none() },
            consuming(name, &["shop.a"]),
            consuming("shop.g", &[name]),
        ] {
            assert!(cluster.add_user(user(bad.clone())).is_err(), "{bad:?}");
        }
    }
    let writes_prices = Rights { produce: set(&["prices"]), ..Rights::none() };
    for bad in [Rights::all(), writes_prices, consuming("shop.g", &["prices*"])] {
        assert_eq!(cluster.add_user(user(bad)), OUTSIDE);
    }
    assert_eq!(
        cluster.add_user(UserDeclaration { name: "app".into(), ..user(Rights::none()) }),
        OUTSIDE
    );
    assert_eq!(cluster.add_user(user(everything_of_shop())), Ok(true));
    assert_eq!(cluster.users()["shop_app"].rights, everything_of_shop());
}

#[test]
fn only_its_full_name_gives_a_tenant_everyones_offsets() {
    let mut cluster = Cluster::of(1);
    cluster.admit([tenant("shop", &["shop."], &["*"])]).unwrap();
    assert_eq!(cluster.add_user(user(consuming("shop.g", &[OFFSETS]))), OUTSIDE);
    cluster.add_user(user(consuming("shop.g", &["*"]))).unwrap();
    cluster.admit([tenant("shop", &["shop."], &[OFFSETS])]).unwrap();
    assert!(!cluster.users()["shop_app"].rights.may_read_all_offsets());
    cluster.add_user(user(consuming("shop.g", &[OFFSETS]))).unwrap();
    assert!(cluster.users()["shop_app"].rights.may_read_all_offsets());
    cluster.admit([tenant("shop", &["shop."], &["*"])]).unwrap();
    assert!(!cluster.users()["shop_app"].rights.may_read_all_offsets());
}

#[test]
fn a_users_rights_follow_its_tenant() {
    let mut cluster = shared();
    cluster.add_user(user(everything_of_shop())).unwrap();
    let first = cluster.users()["shop_app"].clone();
    let mut after = |tenants: Vec<Tenant>| {
        cluster.admit(tenants).unwrap();
        cluster.users()["shop_app"].clone()
    };
    let quota = TenantQuota { partitions: Some(5), ..TenantQuota::default() };
    assert!(after(vec![Tenant { quota, ..shop() }]).continues(&first));

    let narrowed = after(vec![tenant("shop", &["shop.eu."], &["news.eu"])]);
    let rights = &narrowed.rights;
    assert!(!narrowed.continues(&first));
    assert!(rights.may_write("shop.eu.a") && rights.may_consume("shop.eu.g", "news.eu"));
    assert!(!rights.may_describe("shop.us.a") && !rights.may_join("shop.us.g"));
    assert!(
        !rights.may_read("prices") && !rights.may_read("news.us") && !rights.may_transact("shop.t")
    );

    let removed = after(Vec::new());
    assert!(!removed.is_admitted && removed.rights == Rights::none());
    assert_eq!(after(vec![shop()]), first);
}

#[test]
fn a_tenant_takes_nothing_from_a_resource_of_the_same_name_elsewhere() {
    let mut cluster = shared();
    cluster
        .declare(TopicDeclaration { ownership: ownership("a", "1"), ..topic("shop.a") })
        .unwrap();
    let refusal = cluster.declare(topic("shop.a")).unwrap_err();
    assert_eq!(
        refusal.message,
        "topic shop.a is already declared by a resource in another namespace"
    );
    cluster
        .add_user(UserDeclaration { ownership: ownership("a", "1"), ..user(Rights::all()) })
        .unwrap();
    assert_eq!(cluster.add_user(user(Rights::none())), Err(ErrorCode::DuplicateResource));
}

#[test]
fn what_was_planned_before_a_removal_neither_makes_nor_deletes_anything_after_it() {
    for remaining in [Vec::new(), vec![tenant("shop", &["shop.eu."], &[])]] {
        let mut cluster = shared();
        cluster.declare(topic("shop.a")).unwrap();
        cluster.add_group(group("shop.g", &["shop.a"], &[])).unwrap();
        let creations = [
            cluster.plan_topic_declaration(topic("shop.b"), &cluster.surroundings()),
            cluster.plan_group_declaration(group("shop.h", &["shop.a"], &[]), 0),
        ];
        let others = [
            cluster.plan_user_declaration(user(everything_of_shop())).unwrap(),
            cluster.plan_topic_release("shop.a", "shop-1", Some(TopicLosses::new())),
            cluster.plan_group_release("shop.g", "shop-1", false),
        ];
        cluster.admit(remaining).unwrap();
        assert!(cluster.retains_unsettled("shop.g", cluster.first_log("shop.a").log));
        for creation in creations {
            assert!(cluster.apply(creation.unwrap().unwrap()).is_err());
        }
        others.into_iter().for_each(|command| cluster.apply(command.unwrap()).unwrap());
        assert!(!cluster.users()["shop_app"].rights.may_describe("shop.a"));
        assert_eq!(cluster.topic("shop.a").unwrap().owner, None);
        assert_eq!(cluster.group("shop.g").unwrap().tracked.len(), 1);
    }
}

#[test]
fn a_tenants_group_neither_keeps_nor_copies_what_is_not_the_tenants() {
    let mut cluster = shared();
    for name in ["shop.a", "prices"] {
        cluster.create(name, 1).unwrap();
    }
    cluster.add_group(group("shop.g", &["shop.a", "prices"], &[])).unwrap();
    let keeps = ["shop.a", "prices"]
        .map(|it| cluster.retains_unsettled("shop.g", cluster.first_log(it).log));
    assert_eq!(keeps, [true, false]);

    let copies = |cluster: &Cluster, id| {
        ["shop.a", "prices"].map(|it| cluster.check_letters(cluster.group(id).unwrap(), it).is_ok())
    };
    assert_eq!(copies(&cluster, "shop.g"), [true, true]);
    cluster.admit([tenant("shop", &["shop."], &[])]).unwrap();
    assert_eq!(copies(&cluster, "shop.g"), [true, false]);

    // The tenant's users may join this group, and bring a topic of their own.
    let theirs = group("shop.audit", &["prices"], &[(DEAD_LETTER_TOPIC, "audit-dead")]);
    cluster.add_group(GroupDeclaration { ownership: ownership("a", "1"), ..theirs }).unwrap();
    assert_eq!(copies(&cluster, "shop.audit"), [false, true]);
}

#[test]
fn a_groups_figures_leave_out_a_topic_that_its_tenant_may_no_longer_read() {
    let mut cluster = shared();
    cluster.create("prices", 1).unwrap();
    cluster.add_group(group("shop.g", &["shop.a"], &[])).unwrap();
    cluster
        .apply(Command::track_topics("shop.g", [cluster.topic("prices").unwrap().id], 0))
        .unwrap();
    assert!(cluster.counts_for(cluster.group("shop.g").unwrap(), "prices"));
    cluster.admit([tenant("shop", &["shop."], &[])]).unwrap();
    assert!(!cluster.counts_for(cluster.group("shop.g").unwrap(), "prices"));
}
