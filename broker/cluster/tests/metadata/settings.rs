use guichet_cluster::settings::{CleanupPolicy, Edit, Resource, Scope};
use guichet_model::{ErrorCode, FeatureLevel};

use crate::*;

impl Cluster {
    pub fn edit(
        &mut self,
        resource: Resource<'_>,
        name: &str,
        edit: Edit<'_>,
    ) -> Result<bool, Refusal> {
        self.run(|metadata, _| metadata.plan_edits(resource, &[(name, edit)]))
    }
}

#[test]
fn every_default_is_a_value_that_may_be_set() {
    let mut cluster = Cluster::of(1);
    cluster.create("t", 1).unwrap();
    for (scope, resource) in [
        (Scope::Topic, Resource::Topic("t")),
        (Scope::Group, Resource::Group("g")),
        (Scope::Broker, Resource::Cluster),
    ] {
        let defaults: Overrides =
            scope.settings().map(|row| (row.name.clone(), row.default.clone())).collect();
        cluster.run(|metadata, _| metadata.plan_settings(resource, &defaults)).unwrap();
        assert_eq!(cluster.layers(resource).unwrap().own, &defaults);
    }
}

#[test]
fn a_topic_follows_the_broker_setting_unless_it_has_its_own() {
    let mut cluster = Cluster::of(1);
    cluster.create("own", 1).unwrap();
    cluster.create("plain", 1).unwrap();
    cluster.edit(Resource::Topic("own"), "retention.ms", Edit::Set("-1")).unwrap();
    cluster.edit(Resource::Cluster, "log.retention.ms", Edit::Set("7")).unwrap();
    let retention = |name| cluster.topic(name).unwrap().settings.retention_ms;
    assert_eq!((retention("own"), retention("plain")), (None, Some(7)));
}

#[test]
fn a_list_grows_and_shrinks_from_its_default() {
    let mut cluster = Cluster::of(1);
    cluster.create("t", 1).unwrap();
    let mut policy_after = |edit| {
        cluster.edit(Resource::Topic("t"), "cleanup.policy", edit).unwrap();
        cluster.topic("t").unwrap().settings.cleanup_policy
    };
    assert_eq!(
        policy_after(Edit::Append("compact")),
        CleanupPolicy { delete: true, compact: true }
    );
    assert_eq!(
        policy_after(Edit::Subtract("delete")),
        CleanupPolicy { delete: false, compact: true }
    );
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    let mut cluster = Cluster::of(1);
    cluster.create("t", 1).unwrap();
    for (resource, name, edit) in [
        (Resource::Topic("t"), "index.interval.byte", Edit::Set("1")),
        (Resource::Topic("t"), "index.interval.bytes", Edit::Set("-1")),
        (Resource::Topic("t"), "num.io.threads", Edit::Set("8")),
        (Resource::Topic("t"), "remote.storage.enable", Edit::Set("true")),
        (Resource::Topic("t"), "retention.ms", Edit::Set("7d")),
        (Resource::Topic("t"), "retention.ms", Edit::Append("1")),
        (Resource::Topic("t"), "cleanup.policy", Edit::Append("shred")),
        (Resource::Topic("t"), "min.cleanable.dirty.ratio", Edit::Set("NaN")),
        (Resource::Topic("t"), "min.insync.replicas", Edit::Set("0")),
        (Resource::Topic("t"), "unclean.leader.election.enable", Edit::Set("true")),
        (Resource::Group("g"), "share.record.lock.duration.ms", Edit::Set("999")),
        (Resource::Group("g"), "share.heartbeat.interval.ms", Edit::Set("45000")),
        (Resource::Group("g"), "share.auto.offset.reset", Edit::Set("by_duration:-PT1H")),
        (Resource::Group("g"), "share.auto.offset.reset", Edit::Set("by_duration:P1M")),
        (Resource::Group("g"), "guichet.max.in.flight", Edit::Set("0")),
        (Resource::Group("g"), "guichet.rate.limit.records", Edit::Set("-2")),
        (Resource::Group("g"), "guichet.rate.limit.per.ms", Edit::Set("999")),
        // Valid, but not without a number of records.
        (Resource::Group("g"), "guichet.rate.limit.per.ms", Edit::Set("60000")),
        (Resource::Cluster, "default.replication.factor", Edit::Set("0")),
        (Resource::Cluster, "num.io.threads", Edit::Set("many")),
        (Resource::Cluster, "log.cleaner.enable", Edit::Set("false")),
        (Resource::Cluster, "listeners", Edit::Set("PLAINTEXT://:9092,sasl_ssl://:9093")),
        (Resource::Cluster, "listener.security.protocol.map", Edit::Set("OUTSIDE:SSL")),
        (Resource::Cluster, "ssl.keystore.password", Edit::Set("secret")),
    ] {
        let refusal = cluster.edit(resource, name, edit).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::InvalidConfig);
        assert!(refusal.message.contains(name), "{refusal}");
    }
}

#[test]
fn the_brokers_can_narrow_what_a_group_may_choose() {
    let mut cluster = Cluster::of(1);
    cluster
        .edit(Resource::Cluster, "group.share.max.delivery.count.limit", Edit::Set("10"))
        .unwrap();
    let mut set =
        |limit| cluster.edit(Resource::Group("g"), "share.delivery.count.limit", Edit::Set(limit));
    assert_eq!(set("10"), Ok(true));
    assert_eq!(set("11").unwrap_err().code, ErrorCode::InvalidConfig);
}

#[test]
fn a_declaration_undoes_drift_but_leaves_a_moves_throttle() {
    let mut cluster = Cluster::of(1);
    cluster.edit(Resource::Cluster, "num.partitions", Edit::Set("4")).unwrap();
    cluster.edit(Resource::Broker, "leader.replication.throttled.rate", Edit::Set("1000")).unwrap();
    cluster.run(|metadata, _| metadata.plan_declared_settings(Overrides::new())).unwrap();
    assert_eq!(
        (cluster.settings().num_partitions, cluster.settings().move_bytes_per_second()),
        (1, 1000)
    );
}

#[test]
fn one_broker_cannot_be_set_apart() {
    let refusal = Cluster::of(1).edit(Resource::Broker, "num.partitions", Edit::Set("4"));
    assert_eq!(refusal.unwrap_err().code, ErrorCode::InvalidRequest);
}

#[test]
fn the_finest_spelling_of_a_time_counts() {
    let mut cluster = Cluster::of(1);
    cluster.create("t", 1).unwrap();
    for (name, value, retention_ms) in [
        ("log.retention.hours", "-1", None),
        ("log.retention.hours", "8760", Some(31_536_000_000)),
        ("log.retention.minutes", "2", Some(120_000)),
        ("log.retention.ms", "7", Some(7)),
    ] {
        cluster.edit(Resource::Cluster, name, Edit::Set(value)).unwrap();
        let topic = cluster.topic("t").unwrap();
        assert_eq!(topic.settings.retention_ms, retention_ms);
        assert!(!cluster.retains_from_append(topic));
    }
}

#[test]
fn what_an_older_release_would_not_heed_needs_level_2() {
    let mut cluster = Cluster::at(FeatureLevel::V1, 1);
    cluster.create("t", 1).unwrap();
    for (resource, name, value) in [
        (Resource::Topic("t"), "compression.type", "lz4"),
        (Resource::Topic("t"), "min.insync.replicas", "3"),
        (Resource::Topic("t"), "max.decompressed.message.bytes", "100"),
        (Resource::Topic("t"), "max.message.bytes", "50000000"),
        (Resource::Cluster, "compression.type", "lz4"),
        (Resource::Cluster, "log.retention.hours", "-1"),
    ] {
        let refusal = cluster.edit(resource, name, Edit::Set(value)).unwrap_err();
        assert!(refusal.message.contains("needs feature level 2"), "{refusal}");
    }
    for (name, value) in [("min.insync.replicas", "2"), ("preallocate", "true")] {
        assert_eq!(cluster.edit(Resource::Topic("t"), name, Edit::Set(value)), Ok(true));
    }
}

#[test]
fn no_setting_has_two_rows() {
    for row in Scope::Broker.settings_without_default() {
        assert!(std::ptr::eq(row, Scope::Broker.find(&row.name).unwrap()), "{}", row.name);
    }
}
