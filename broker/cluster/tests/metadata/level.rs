//! The rules that start at level 2, each on both sides of the rise.

use guichet_cluster::settings::{Edit, Resource};
use guichet_model::ErrorCode;

use crate::groups::billing;
use crate::*;

const WEEK_MS: Option<i64> = Some(604_800_000);

impl Cluster {
    fn raise(&mut self, marked: u16) -> Result<(), Refusal> {
        let disks = (0..marked).map(|id| (BrokerId(id), disk(id))).collect();
        self.apply(Command::raise_level(FeatureLevel::V2, disks))
    }

    fn declare_letters_topic(&mut self, settings: &[(&str, &str)]) {
        let (name, settings) = ("billing-dead".into(), overrides(settings));
        self.declare(TopicDeclaration { name, settings, ..orders() }).unwrap();
    }

    fn letters_retention(&self) -> Option<i64> {
        self.topic("billing-dead").unwrap().settings.retention_ms
    }

    fn release_billing(&mut self, keep_data: bool) {
        self.apply(self.plan_group_release("billing", "1", keep_data).unwrap()).unwrap();
    }
}

#[test]
fn the_level_rises_only_with_the_present_disk_of_every_broker_marked() {
    let mut cluster = Cluster::at(FeatureLevel::V1, 3);
    assert!(cluster.raise(2).is_err());
    cluster.register(2, disk(9));
    assert!(cluster.raise(3).is_err());
    assert_eq!((cluster.level(), cluster.encode()[0]), (FeatureLevel::V1, 1));
    cluster.register(2, disk(2));
    cluster.raise(3).unwrap();
    assert_eq!((cluster.level(), cluster.encode()[0]), (FeatureLevel::V2, 2));
}

#[test]
fn deduplication_is_off_and_cannot_be_set_until_the_rise() {
    let window_ms = |it: &Cluster| it.topic("orders").unwrap().settings.deduplication_window_ms;
    let settings = overrides(&[("guichet.deduplication.window.ms", "1000")]);
    let with_window = || TopicDeclaration { settings: settings.clone(), ..orders() };
    let mut cluster = Cluster::at(FeatureLevel::V1, 3);
    let refusal = cluster.declare(with_window()).unwrap_err();
    assert!(refusal.to_string().contains("(deduplicationWindow) needs feature level 2"));
    cluster.declare(orders()).unwrap();
    assert!(cluster.declare(with_window()).is_err());
    assert_eq!(window_ms(&cluster), 0);
    cluster.raise(3).unwrap();
    assert_eq!(window_ms(&cluster), 300_000);
    cluster.declare(with_window()).unwrap();
    assert_eq!(window_ms(&cluster), 1_000);
}

#[test]
fn a_group_can_be_limited_only_after_the_rise() {
    for name in ["guichet.max.in.flight", "guichet.rate.limit.records"] {
        let mut cluster = Cluster::at(FeatureLevel::V1, 3);
        let refusal = cluster.edit(Resource::Group("g"), name, Edit::Set("5")).unwrap_err();
        assert!(refusal.message.contains("needs feature level 2"), "{refusal}");
        cluster.raise(3).unwrap();
        assert!(!cluster.group_settings("g").is_limited());
        cluster.edit(Resource::Group("g"), name, Edit::Set("5")).unwrap();
        assert!(cluster.group_settings("g").is_limited());
    }
}

#[test]
fn a_level_of_a_later_release_is_unreadable() {
    let command = Command::raise_level(FeatureLevel::from_wire(3), Default::default());
    assert!(matches!(Command::decode(&command.encode()), Err(DecodeError::Newer)));
}

#[test]
fn automatic_creation_ends_with_the_rise_unless_it_was_asked_for() {
    for (asked, after) in [(&[][..], false), (&[("auto.create.topics.enable", "true")], true)] {
        let mut cluster = Cluster::at(FeatureLevel::V1, 1);
        cluster.run(|metadata, _| metadata.plan_declared_settings(overrides(asked))).unwrap();
        assert!(cluster.settings().auto_create_topics);
        cluster.raise(1).unwrap();
        assert_eq!(cluster.settings().auto_create_topics, after);
    }
}

#[test]
fn a_declared_topic_is_not_deleted_even_by_a_command_planned_before_its_declaration() {
    let mut cluster = Cluster::of(1);
    cluster.create("orders", 6).unwrap();
    let planned = cluster.plan_topic_deletion(cluster.topic("orders").unwrap(), TopicLosses::new());
    cluster.declare(orders()).unwrap();
    let refusal = cluster.apply(planned.unwrap()).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::PolicyViolation);
    assert!(refusal.message.starts_with("topic orders is declared by a:"), "{refusal}");
    assert_eq!(cluster.delete("orders", TopicLosses::new()), Err(refusal));
}

#[test]
fn level_1_deletes_as_its_release_did_and_stores_no_losses() {
    let mut cluster = Cluster::at(FeatureLevel::V1, 1);
    cluster.declare(orders()).unwrap();
    cluster.declare_group(billing(&["orders"], &[])).unwrap();
    cluster.delete("orders", [("billing".into(), 7)].into()).unwrap();
    assert_eq!(cluster.group("billing").unwrap().lost_with_topics, 0);
}

#[test]
fn what_a_deleted_topic_cost_a_group_stays_until_the_group_is_deleted() {
    let mut cluster = Cluster::of(1);
    cluster.create("t", 1).unwrap();
    cluster.apply(Command::track_topics("billing", [cluster.topic("t").unwrap().id], 0)).unwrap();
    cluster.delete("t", [("billing".into(), 7)].into()).unwrap();
    assert_eq!(cluster.group("billing").unwrap().lost_with_topics, 7);
    cluster.apply(Command::untrack_topics("billing", [], 0)).unwrap();
    assert_eq!(cluster.group("billing"), None);
}

#[test]
fn a_retained_group_keeps_every_setting_but_its_hold_on_retention() {
    let mut cluster = Cluster::of(1);
    cluster.declare(orders()).unwrap();
    cluster.declare_group(billing(&["orders"], &[])).unwrap();
    let declared = GroupSettings::clone(cluster.group_settings("billing"));
    cluster.release_billing(true);
    let retained = GroupSettings { retain_unsettled: false, ..declared.clone() };
    assert_eq!(**cluster.group_settings("billing"), retained);
    cluster.declare_group(billing(&["orders"], &[])).unwrap();
    assert_eq!(**cluster.group_settings("billing"), declared);
    cluster.release_billing(false);
    assert_eq!(cluster.group("billing"), None);
}

#[test]
fn letters_are_kept_whichever_is_declared_first_and_after_their_group_is_gone() {
    for topic_first in [true, false] {
        let mut cluster = Cluster::of(1);
        if topic_first {
            cluster.declare_letters_topic(&[]);
        }
        cluster.declare_group(billing(&["orders"], &[])).unwrap();
        cluster.declare_letters_topic(&[]);
        assert_eq!(cluster.letters_retention(), None);
        cluster.release_billing(false);
        assert_eq!(cluster.letters_retention(), None);
        cluster.declare_letters_topic(&[("retention.ms", "5")]);
        assert_eq!(cluster.letters_retention(), Some(5));
    }
}

#[test]
fn the_rise_gives_a_declared_dead_letter_topic_its_retention_back() {
    let mut cluster = Cluster::at(FeatureLevel::V1, 1);
    cluster.declare_group(billing(&["orders"], &[])).unwrap();
    cluster.create("billing-dead", 1).unwrap();
    assert_eq!(cluster.letters_retention(), None);
    cluster.declare_letters_topic(&[]);
    assert_eq!(cluster.letters_retention(), WEEK_MS);
    cluster.raise(1).unwrap();
    assert_eq!(cluster.letters_retention(), None);
}

#[test]
fn an_adopted_topic_keeps_what_protects_its_records_until_its_resource_names_it() {
    let mut cluster = Cluster::of(5);
    let kept = [("cleanup.policy", "compact"), ("retention.ms", "-1")];
    let settings = overrides(&[kept[0], kept[1], ("retention.bytes", "5"), ("segment.ms", "9")]);
    let new = NewTopic {
        name: "orders".into(),
        replication_factor: Some(5),
        settings,
        ..NewTopic::default()
    };
    cluster.run(|metadata, around| metadata.plan_topic(new, around)).unwrap();
    assert_eq!([(); 2].map(|()| cluster.declare(orders())), [Ok(true), Ok(false)]);
    let adopted = cluster.topic("orders").unwrap();
    assert_eq!((&adopted.overrides, adopted.replication_factor()), (&overrides(&kept), 5));

    cluster.declare(TopicDeclaration { settings: overrides(&kept[1..]), ..orders() }).unwrap();
    cluster.declare(orders()).unwrap();
    assert_eq!(cluster.topic("orders").unwrap().overrides, overrides(&kept[..1]));
}

#[test]
fn a_declared_groups_state_and_letters_are_not_deleted_by_a_client() {
    let mut cluster = Cluster::at(FeatureLevel::V1, 1);
    cluster.declare_group(billing(&["orders"], &[])).unwrap();
    cluster.create("billing-dead", 1).unwrap();
    assert_eq!(cluster.check_group_deletion("billing", None), Ok(()));
    cluster.raise(1).unwrap();
    let allowed = [None, Some("orders"), Some("other")]
        .map(|topic| cluster.check_group_deletion("billing", topic).is_ok());
    assert_eq!(allowed, [false, false, true]);
    assert!(cluster.delete("billing-dead", TopicLosses::new()).is_err());
    cluster.release_billing(true);
    assert_eq!(cluster.check_group_deletion("billing", None), Ok(()));
    assert_eq!(cluster.delete("billing-dead", TopicLosses::new()), Ok(true));
}

#[test]
fn a_group_answers_for_what_its_workers_read_until_its_owner_lists_and_drops_that() {
    let mut cluster = Cluster::of(1);
    cluster.create("refunds", 1).unwrap();
    let subscribe = Command::track_topics("billing", [cluster.topic("refunds").unwrap().id], 0);
    for (topics, answers) in [(&[][..], true), (&["refunds"], true), (&[], false)] {
        cluster.declare_group(billing(topics, &[])).unwrap();
        cluster.apply(subscribe.clone()).unwrap();
        assert_eq!(cluster.group("billing").unwrap().answers_for("refunds"), answers);
    }
}
