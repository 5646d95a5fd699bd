use guichet_model::ErrorCode;

use crate::*;

fn rights(produce: &[&str], consume: &[(&str, &[&str])]) -> Rights {
    let set = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
    let consume = consume.iter().map(|&(group, topics)| (group.into(), set(topics))).collect();
    Rights { produce: set(produce), consume, ..Rights::none() }
}

fn creating(names: &[&str], rights: Rights) -> Rights {
    Rights { create: names.iter().map(|&name| name.into()).collect(), ..rights }
}

fn transacting(ids: &[&str], rights: Rights) -> Rights {
    Rights { transactional_ids: ids.iter().map(|&id| id.into()).collect(), ..rights }
}

fn shop(rights: Rights) -> UserDeclaration {
    let credential = Credential { stored_key: vec![42; 4], ..Default::default() };
    let credentials = [("SCRAM-SHA-512".into(), credential)].into();
    UserDeclaration {
        name: "shop".into(),
        ownership: ownership("a", "1"),
        credentials,
        rights,
        quota: Default::default(),
        sqs_secret: None,
    }
}

impl Cluster {
    fn declare_user(&mut self, declaration: UserDeclaration) -> Result<bool, ErrorCode> {
        self.run(|metadata, _| metadata.plan_user_declaration(declaration)).map_err(|it| it.code)
    }
}

#[test]
fn a_user_is_changed_and_removed_only_by_its_owner() {
    let mut cluster = Cluster::of(1);
    let declared = shop(rights(&["orders"], &[("billing", &["orders"])]));
    assert_eq!(cluster.declare_user(declared.clone()), Ok(true));
    assert_eq!(cluster.declare_user(declared.clone()), Ok(false));
    assert!(!format!("{:?}", cluster.users()).contains("42"));

    let rival = UserDeclaration { ownership: ownership("b", "2"), ..declared };
    assert_eq!(cluster.declare_user(rival), Err(ErrorCode::DuplicateResource));
    assert_eq!(cluster.plan_user_release("shop", "2"), None);
    cluster.apply(cluster.plan_user_release("shop", "1").unwrap()).unwrap();
    assert!(cluster.users().is_empty());
}

#[test]
fn a_grant_that_could_never_match_is_refused() {
    let mut cluster = Cluster::of(1);
    for bad in [rights(&["a*b"], &[]), rights(&["a b*"], &[]), rights(&[], &[("", &["a"])])] {
        assert!(cluster.declare_user(shop(bad.clone())).is_err(), "{bad:?}");
    }
    assert_eq!(cluster.declare_user(shop(rights(&["*"], &[("*", &["a*"])]))), Ok(true));
}

#[test]
fn one_grant_must_cover_both_the_group_and_the_topic() {
    let rights = rights(&[], &[("billing", &["orders"]), ("audit-*", &["pay*"])]);
    assert!(rights.may_consume("billing", "orders") && rights.may_consume("audit-", "pay"));
    assert!(!rights.may_consume("billing", "payments") && !rights.may_consume("audit-1", "orders"));
    assert!(!rights.may_consume("billing-2", "orders") && !rights.may_write("orders"));
}

#[test]
fn a_connection_outlasts_only_a_change_that_takes_nothing_away() {
    let user = |rights| {
        let mut cluster = Cluster::of(1);
        cluster.declare_user(shop(rights)).unwrap();
        User::clone(&cluster.users()["shop"])
    };
    let widening = [
        rights(&["ab"], &[("g", &["a"])]),
        rights(&["ab*"], &[("g", &["a"])]),
        rights(&["ab*"], &[("g", &["a", "b"])]),
        rights(&["a*"], &[("g", &["a"]), ("g*", &["b"])]),
        rights(&["*"], &[("*", &["*"])]),
        creating(&["a"], rights(&["*"], &[("*", &["*"])])),
        creating(&["a*"], rights(&["*"], &[("*", &["*"])])),
        transacting(&["t"], creating(&["a*"], rights(&["*"], &[("*", &["*"])]))),
        Rights::all(),
    ];
    for pair in widening.map(user).windows(2) {
        assert!(pair[1].continues(&pair[0]) && !pair[0].continues(&pair[1]), "{pair:?}");
    }
}

#[test]
fn create_and_transactional_ids_are_stored_from_level_2() {
    let none = Rights::none;
    for (field, rights) in
        [("create", creating(&["a*"], none())), ("transactionalIds", transacting(&["a:*"], none()))]
    {
        let refusal = Cluster::at(FeatureLevel::V1, 1).plan_user_declaration(shop(rights.clone()));
        let expected = format!("{field} needs feature level 2, and the cluster is at level 1");
        assert_eq!(refusal.unwrap_err().message, expected);
        let mut cluster = Cluster::of(1);
        assert_eq!(cluster.declare_user(shop(rights.clone())), Ok(true));
        assert_eq!(cluster.users()["shop"].rights, rights);
    }
}

#[test]
fn create_and_transactional_ids_take_only_names_and_prefixes() {
    let mut cluster = Cluster::of(1);
    let bad = ["", "a*b", "**"]
        .into_iter()
        .flat_map(|name| [creating(&[name], Rights::none()), transacting(&[name], Rights::none())]);
    for bad in bad.chain([creating(&["__consumer_offsets"], Rights::none())]) {
        assert!(cluster.declare_user(shop(bad.clone())).is_err(), "{bad:?}");
    }
}

#[test]
fn a_transactional_id_needs_a_grant_of_its_own() {
    let rights = transacting(&["billing-*", "one"], creating(&["*"], rights(&["*"], &[])));
    let allowed = ["billing-7", "one", "billing", "one-more"].map(|id| rights.may_transact(id));
    assert_eq!(allowed, [true, true, false, false]);
    assert!(Rights::all().may_transact("any") && !Rights::none().may_transact("any"));
}

#[test]
fn create_adds_to_other_grants_only_where_the_topic_or_the_group_is_its_own() {
    let rights = creating(&["app-*"], rights(&["out"], &[("a", &["in-a"]), ("b", &["in-b"])]));
    for (group, topic) in [("app-g", "app-t"), ("app-g", "in-a"), ("b", "app-t")] {
        assert!(rights.may_consume(group, topic), "{group} {topic}");
    }
    for (group, topic) in [("app-g", "out"), ("c", "app-t"), ("a", "in-b")] {
        assert!(!rights.may_consume(group, topic), "{group} {topic}");
    }
    assert!(rights.may_write("app-t") && !rights.may_write("in-a"));
    assert!(!rights.may_manage_topic("out") && !rights.may_manage_group("a"));

    let (all, offsets) = (creating(&["*"], Rights::none()), "__consumer_offsets");
    assert!(!all.may_describe(offsets) && !all.may_manage_topic(offsets));
    assert!(!all.may_consume("g", offsets) && !all.may_read_all_offsets());
}

#[test]
fn operate_implies_observe_and_both_need_level_2_and_grant_no_topic() {
    let observing = Rights { observe: ["bill*".into()].into(), ..Rights::none() };
    let operating = Rights { operate: ["bill*".into()].into(), ..Rights::none() };
    for (field, rights) in [("observe", observing), ("operate", operating)] {
        let refusal = Cluster::at(FeatureLevel::V1, 1).plan_user_declaration(shop(rights.clone()));
        assert!(
            refusal.unwrap_err().message.starts_with(&format!("{field} needs feature level 2"))
        );
        let mut cluster = Cluster::of(1);
        cluster.declare_user(shop(rights)).unwrap();
        let rights = &cluster.users()["shop"].rights;
        assert!(rights.may_observe("billing") && !rights.may_observe("mail"));
        assert_eq!(rights.may_operate("billing"), field == "operate");
        assert!(!rights.may_join("billing") && !rights.may_describe("billing"));
    }
}
