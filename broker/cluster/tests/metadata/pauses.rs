use guichet_model::ErrorCode;

use crate::groups::billing;
use crate::*;

impl Cluster {
    fn pause(&mut self, user: &str) -> Result<bool, Refusal> {
        self.run(|metadata, _| metadata.plan_pause("billing", Some(user), 5))
    }

    fn resume(&mut self) -> Result<bool, Refusal> {
        self.run(|metadata, _| metadata.plan_resume("billing"))
    }

    fn is_paused(&self) -> bool {
        self.group("billing").unwrap().is_paused()
    }
}

fn with_billing(level: FeatureLevel) -> Cluster {
    let mut cluster = Cluster::at(level, 1);
    cluster.create("t", 1).unwrap();
    cluster.declare_group(billing(&["t"], &[])).unwrap();
    cluster
}

#[test]
fn no_declaration_ends_a_pause_and_the_first_to_pause_is_remembered() {
    let mut cluster = with_billing(FeatureLevel::V2);
    assert_eq!([cluster.pause("ann"), cluster.pause("bob")], [Ok(true), Ok(false)]);
    assert_eq!(cluster.declare_group(billing(&["t"], &[])), Ok(false));
    cluster.declare_group(billing(&["t", "u"], &[("guichet.paused", "false")])).unwrap();
    assert!(cluster.is_paused());
    assert_eq!(cluster.group("billing").unwrap().pause.as_ref().unwrap().by(), "ann");
    assert_eq!([cluster.resume(), cluster.resume()], [Ok(true), Ok(false)]);
    assert!(!cluster.is_paused());
}

#[test]
fn a_group_that_its_resource_pauses_cannot_be_resumed() {
    let mut cluster = with_billing(FeatureLevel::V2);
    cluster.declare_group(billing(&["t"], &[("guichet.paused", "true")])).unwrap();
    assert!(cluster.resume().unwrap_err().message.contains("false in its ShareGroup"));
    assert!(cluster.is_paused());
}

#[test]
fn a_pause_lasts_as_long_as_the_groups_data() {
    for keep_data in [true, false] {
        let mut cluster = with_billing(FeatureLevel::V2);
        cluster.pause("ann").unwrap();
        cluster.apply(cluster.plan_group_release("billing", "1", keep_data).unwrap()).unwrap();
        cluster.declare_group(billing(&["t"], &[])).unwrap();
        assert_eq!(cluster.is_paused(), keep_data);
    }
}

#[test]
fn a_pause_needs_level_2_and_a_share_group() {
    let refusal = with_billing(FeatureLevel::V1).pause("ann").unwrap_err();
    assert!(refusal.message.contains("feature level 2"));
    assert_eq!(Cluster::of(1).pause("ann").unwrap_err().code, ErrorCode::GroupIdNotFound);
}

#[test]
fn a_pause_outlasts_the_only_topic_of_a_group_that_is_not_declared() {
    let mut cluster = with_billing(FeatureLevel::V2);
    cluster.pause("ann").unwrap();
    cluster.apply(cluster.plan_group_release("billing", "1", true).unwrap()).unwrap();
    cluster.delete("t", TopicLosses::new()).unwrap();
    assert!(cluster.is_paused());
    assert_eq!(cluster.resume(), Ok(true));
}
