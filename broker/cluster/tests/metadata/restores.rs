use guichet_cluster::ArchivedPoint;

use crate::groups::billing;
use crate::*;

fn with_billing() -> Cluster {
    let mut cluster = Cluster::of(3);
    cluster.create("t", 2).unwrap();
    cluster.declare_group(billing(&["t"], &[])).unwrap();
    cluster
}

fn point_of(cluster: &Cluster, unix_ms: i64) -> ArchivedPoint {
    ArchivedPoint { metadata: cluster.0.clone(), number: 7, unix_ms, paused_unix_ms: None }
}

fn restored(point: ArchivedPoint, level: FeatureLevel) -> Result<Cluster, Refusal> {
    let found = Command::found("heir".into(), BrokerId(0), disk(0), specs(2), level);
    Metadata::restored(point, found.unwrap()).map(Cluster)
}

#[test]
fn a_restored_cluster_keeps_its_logs_and_generations_and_only_those_logs_have_a_source() {
    let old = with_billing();
    assert!(restored(point_of(&old, 0), FeatureLevel::V1).is_err());
    let mut new = restored(point_of(&old, 0), FeatureLevel::LATEST).unwrap();
    (0..2).for_each(|id| new.register(id, disk(id)));
    new.create("later", 1).unwrap();
    assert_eq!((new.cluster_id(), new.group("billing")), (Some("heir"), old.group("billing")));
    for log in old.coordinators().chain(old.topic("t").unwrap().logs()) {
        let source = new.source_of(log).unwrap();
        assert_eq!((&*source.cluster_id, source.point, source.log), ("test", 7, log.0));
        assert_eq!((new.purpose(log), new.log(log).unwrap().voters.len()), (old.purpose(log), 2));
    }
    assert_eq!(new.source_of(new.topic("later").unwrap().partitions[0].log), None);
}

#[test]
fn a_topic_that_is_restored_twice_knows_each_id_that_it_had_and_until_when() {
    let (mut cluster, mut ids) = (with_billing(), Vec::new());
    for unix_ms in [100, 200] {
        let (point, old) = (point_of(&cluster, unix_ms), cluster.topic("t").unwrap().clone());
        assert!(cluster.plan_topic_restore("t", &point, |_| true, 0).is_err());
        cluster.delete("t", TopicLosses::new()).unwrap();
        cluster.apply(cluster.plan_topic_restore("t", &point, |_| true, 0).unwrap()).unwrap();
        let new = cluster.topic("t").unwrap();
        assert!(
            new.logs().map(|it| cluster.source_of(it).unwrap().log).eq(old.logs().map(|it| it.0))
        );
        let tracking = |it: &Metadata, id| it.group("billing").unwrap().tracked[&id];
        assert_eq!(tracking(&cluster, new.id), tracking(&point.metadata, old.id));
        ids.push(old.id.to_string());
    }
    let heir = restored(point_of(&cluster, 300), FeatureLevel::LATEST).unwrap();
    let was =
        |id: usize, unix_ms| heir.was_restored_from(heir.topic("t").unwrap().id, &ids[id], unix_ms);
    assert_eq!([was(0, 100), was(0, 101), was(1, 200), was(1, 201)], [true, false, true, false]);
}
