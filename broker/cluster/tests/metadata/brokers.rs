use std::collections::BTreeMap;

use guichet_model::ReplicaId;

use crate::*;

impl Cluster {
    /// Runs the rebalancer, with moves that finish at once, until it has nothing left to do.
    fn settle(&mut self) {
        for _ in 0..100 {
            self.finish_moves();
            let live = self.surroundings().live;
            let Some(command) = self.plan_rebalance(&live, |_| true, &BTreeMap::new()) else {
                return;
            };
            self.apply(command).unwrap();
            let moving = self.topics().flat_map(|topic| &topic.partitions).filter(|log| log.moving);
            assert!(moving.count() <= self.settings().max_concurrent_moves);
        }
        panic!("the rebalancer does not come to rest");
    }

    fn replicas_by_broker(&self) -> Vec<usize> {
        let partitions = || self.topics().flat_map(|topic| &topic.partitions);
        let count = |id| partitions().filter(|log| log.replica_on(id).is_some()).count();
        self.brokers().map(|broker| count(broker.id)).collect()
    }
}

#[test]
fn the_metadata_has_three_voters_and_a_copy_on_every_other_broker() {
    let cluster = Cluster::of(5);
    let learners = cluster.log(LogId::METADATA).unwrap().learners.iter().map(|r| r.broker().0);
    assert_eq!(
        (cluster.brokers_of(LogId::METADATA), learners.collect()),
        (vec![0, 1, 2], vec![3, 4])
    );
}

#[test]
fn a_new_disk_replaces_every_replica_of_its_broker_and_the_same_disk_none() {
    let mut cluster = Cluster::of(3);
    cluster.create("t", 2).unwrap();
    let before = cluster.0.clone();
    cluster.register(1, disk(1));
    assert_eq!(cluster.delta_since(&before).logs, []);

    cluster.register(1, disk(9));
    let fresh = ReplicaId::new(cluster.index(), BrokerId(1));
    for (_, placement) in cluster.logs() {
        assert_eq!((placement.replica_on(BrokerId(1)), placement.moving), (Some(fresh), true));
        assert!(!placement.founders.contains(&fresh));
    }
}

#[test]
fn a_registration_that_lands_late_does_not_oust_a_newer_disk() {
    let mut cluster = Cluster::of(3);
    let address = Address { host: "broker-1".into(), port: 9092 };
    let late = Command::register(BrokerId(1), disk(8), Some(disk(1)), address, None);
    cluster.register(1, disk(9));
    assert!(cluster.apply(late).is_err());
    assert_eq!(cluster.broker(BrokerId(1)).unwrap().disk_id, Some(disk(9)));
}

#[test]
fn a_replica_is_replaced_once_however_often_it_is_reported() {
    let mut cluster = Cluster::of(3);
    cluster.create("t", 1).unwrap();
    let (log, lost) = (cluster.first_log("t").log, cluster.first_log("t").voters[1]);
    cluster.apply(Command::replace_replica(log, lost)).unwrap();
    let replaced = cluster.first_log("t").clone();
    cluster.apply(Command::replace_replica(log, lost)).unwrap();
    assert_eq!((cluster.first_log("t"), replaced.voters.contains(&lost)), (&replaced, false));
}

#[test]
fn one_to_three_to_five_to_three_to_five() {
    let mut cluster = Cluster::of(1);
    cluster.declare(TopicDeclaration { partitions: 30, ..orders() }).unwrap();
    for brokers in [3, 5, 3, 5] {
        cluster.scale(brokers);
        cluster.settle();
        assert_eq!(cluster.replicas_by_broker(), vec![90 / usize::from(brokers); brokers.into()]);
        assert!(cluster.logs().all(|(_, placement)| placement.voters.len() == 3));
    }
}

#[test]
fn a_drain_is_held_by_a_topic_until_its_factor_is_lowered() {
    let mut cluster = Cluster::of(3);
    cluster.declare(orders()).unwrap();
    cluster.scale(1);
    cluster.settle();
    assert_eq!(cluster.topics_holding_drain().map(|t| &*t.name).collect::<Vec<_>>(), ["orders"]);
    assert!(cluster.logs().all(|(_, placement)| placement.voters.len() == 3));
    assert_eq!(cluster.declare(orders()), Ok(false));
    assert!(cluster.apply(Command::remove_broker(BrokerId(2))).is_err());

    cluster.declare(TopicDeclaration { replication_factor: Some(1), ..orders() }).unwrap();
    cluster.settle();
    assert_eq!(cluster.replicas_by_broker(), [6]);
    assert!(cluster.logs().all(|(_, placement)| placement.hosted().count() == 1));
}

#[test]
fn a_topic_that_is_made_while_a_drain_is_held_gets_three_replicas() {
    let mut cluster = Cluster::of(5);
    cluster.declare(orders()).unwrap();
    cluster.scale(1);
    cluster.settle();
    cluster.declare(TopicDeclaration { name: "later".into(), ..orders() }).unwrap();
    cluster.settle();
    assert!(cluster.logs().all(|(_, placement)| placement.voters.len() == 3));
    assert_eq!(cluster.topics_holding_drain().count(), 2);
}

#[test]
fn declaring_a_broker_again_ends_its_drain() {
    let mut cluster = Cluster::of(5);
    cluster.create("t", 10).unwrap();
    cluster.scale(3);
    cluster.scale(5);
    cluster.settle();
    assert_eq!(cluster.replicas_by_broker(), [6; 5]);
}

#[test]
fn a_topic_made_during_a_drain_gains_its_replicas_when_that_is_called_off() {
    let mut cluster = Cluster::of(3);
    cluster.scale(1);
    cluster.create("t", 2).unwrap();
    cluster.scale(3);
    cluster.settle();
    assert_eq!(cluster.replicas_by_broker(), [2; 3]);
}

#[test]
fn a_later_format_is_refused() {
    let mut bytes = Cluster::of(1).encode().to_vec();
    bytes[0] += 1;
    assert!(matches!(Metadata::decode(&bytes), Err(DecodeError::Newer)));
}
