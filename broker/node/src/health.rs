//! From a [`View`] to the admin API's descriptions.

use std::collections::BTreeMap;

use guichet_admin::proto::{self, Sample};
use guichet_cluster::{Metadata, Owner, Placement, Topic};
use guichet_model::{BrokerId, LogId, ReplicaId};

use crate::View;

/// With fewer voters, a log cannot spare any, so a restart pauses it rather than wait for it.
const VOTERS_TO_SPARE_ONE: usize = 3;

/// `current` says that the metadata's leader has confirmed this view's metadata.
pub fn describe_cluster(view: &View, current: bool) -> proto::Cluster {
    let metadata = &view.metadata;
    let mut brokers: BTreeMap<_, _> = metadata
        .brokers()
        .map(|broker| (broker.id, describe_broker(view, broker, current)))
        .collect();
    for (_, placement) in metadata.logs() {
        note_cost_of_restarts(view, placement, &mut brokers);
    }
    for placement in metadata.topics().flat_map(|topic| &topic.partitions) {
        let leader = view.leader(placement.log).map(|leader| leader.broker);
        for id in placement.hosted().map(ReplicaId::broker) {
            brokers.entry(id).and_modify(|broker| {
                broker.replicas += 1;
                broker.leaders += u32::from(leader == Some(id));
            });
        }
    }
    let mut drain_held_by = Sample::default();
    metadata.topics_holding_drain().for_each(|topic| drain_held_by.add(|| topic.name.to_string()));

    let has_its_voters = |log: &Placement| log.settled_voters().len() >= metadata.usual_voters();
    proto::Cluster {
        archive: None,
        tenants: describe_tenants(metadata),
        cluster_id: metadata.cluster_id().unwrap_or_default().into(),
        usable: current && metadata.internal_logs().all(|it| view.leader(it.log).is_some()),
        formed: metadata.staying_brokers().all(|broker| broker.kafka_address.is_some())
            && metadata.internal_logs().all(has_its_voters),
        current,
        metadata_leader: view.leader(LogId::METADATA).map(|leader| number(leader.broker)),
        brokers: brokers.into_values().collect(),
        topics: metadata.topics().len() as u32,
        partitions: metadata.partition_count() as u32,
        health: Some(health(view, metadata.logs().map(|(_, placement)| placement))),
        settings: metadata.overrides().clone(),
        drain_held_by: Some(drain_held_by),
        level: metadata.level().number(),
    }
}

fn describe_tenants(metadata: &Metadata) -> Vec<proto::TenantSpec> {
    let specs = metadata.tenants().iter().map(|tenant| proto::TenantSpec {
        namespace: tenant.namespace.to_string(),
        prefixes: tenant.prefixes.iter().cloned().collect(),
        may_read: tenant.may_read.iter().cloned().collect(),
        quota: Some(proto::TenantQuota {
            storage_bytes: tenant.quota.storage_bytes,
            partitions: tenant.quota.partitions,
            produce_bytes_per_second: tenant.quota.produce_bytes_per_second,
            consume_bytes_per_second: tenant.quota.consume_bytes_per_second,
        }),
    });
    specs.collect()
}

fn describe_broker(view: &View, broker: &guichet_cluster::Broker, current: bool) -> proto::Broker {
    proto::Broker {
        id: number(broker.id),
        peer_address: broker.peer_address.clone(),
        rack: broker.rack.clone(),
        kafka_address: broker.kafka_address.as_ref().map(ToString::to_string),
        tls_address: broker.tls_address().as_ref().map(ToString::to_string),
        external_address: broker.external_address.as_ref().map(ToString::to_string),
        joined: broker.kafka_address.is_some(),
        live: view.live.contains(&broker.id),
        draining: broker.draining,
        replicas: 0,
        leaders: 0,
        safe_to_restart: current,
        restart_blocked_by: Some(Sample::default()),
        paused_by_restart: Some(Sample::default()),
    }
}

fn note_cost_of_restarts(
    view: &View,
    placement: &Placement,
    brokers: &mut BTreeMap<BrokerId, proto::Broker>,
) {
    let name = || view.metadata.log_name(placement.log);
    let in_sync = view.in_sync(placement);
    // Without a leader nobody knows who is in sync, and any survivor may be needed to elect one.
    let needed = match view.leader(placement.log) {
        Some(_) => in_sync.clone(),
        None => view.survivors(placement).map(ReplicaId::broker).collect(),
    };
    for id in needed {
        let Some(broker) = brokers.get_mut(&id) else { continue };
        let depends_on_it = |voters: &&[ReplicaId]| {
            let others =
                voters.iter().filter(|it| it.broker() != id && in_sync.contains(&it.broker()));
            voters.iter().any(|it| it.broker() == id) && others.count() <= voters.len() / 2
        };
        // During a move, the voters are somewhere between these two sets.
        let sets = [placement.settled_voters(), &placement.voters];
        match sets.into_iter().filter(depends_on_it).map(<[_]>::len).max() {
            Some(VOTERS_TO_SPARE_ONE..) => {
                broker.safe_to_restart = false;
                broker.restart_blocked_by.get_or_insert_default().add(name);
            }
            Some(_) => broker.paused_by_restart.get_or_insert_default().add(name),
            None => {}
        }
    }
}

fn health<'a>(view: &View, logs: impl Iterator<Item = &'a Placement>) -> proto::Health {
    let mut samples: [Sample; 6] = Default::default();
    for placement in logs {
        let is_led = view.leader(placement.log).is_some();
        let preferred = placement.brokers().next().filter(|it| view.live.contains(it));
        let findings = [
            !is_led,
            is_led && view.in_sync(placement).len() < placement.voters.len(),
            placement.moving,
            view.lacks_majority(placement),
            view.metadata.awaits_move(placement),
            view.leader(placement.log)
                .zip(preferred)
                .is_some_and(|(it, preferred)| it.broker != preferred),
        ];
        for (sample, _) in samples.iter_mut().zip(findings).filter(|(_, found)| *found) {
            sample.add(|| view.metadata.log_name(placement.log));
        }
    }
    let [leaderless, under_replicated, moving, without_majority, awaiting_move, led_elsewhere] =
        samples.map(Some);
    proto::Health {
        leaderless,
        under_replicated,
        moving,
        without_majority,
        awaiting_move,
        led_elsewhere,
    }
}

pub fn describe_topic(view: &View, topic: &Topic) -> proto::Topic {
    proto::Topic {
        name: topic.name.to_string(),
        topic_id: topic.id.to_string(),
        owner: topic.owner.as_ref().map(describe_owner),
        partitions: topic.partitions.len() as u32,
        replication_factor: topic.replication_factor() as u32,
        settings: topic.overrides.clone(),
        usable: topic.logs().all(|log| view.leader(log).is_some()),
        health: Some(health(view, topic.placements().map(|(_, placement)| placement))),
    }
}

pub fn describe_placements(view: &View, topic: &Topic) -> proto::Placements {
    let partitions = topic.placements().map(|(partition, placement)| proto::Placement {
        partition: partition as u32,
        replicas: placement.brokers().map(number).collect(),
        leaving: placement.leaving.iter().map(|replica| number(replica.broker())).collect(),
        moving: placement.moving,
        leader: view.leader(placement.log).map(|leader| number(leader.broker)),
        in_sync: view.in_sync(placement).into_iter().map(number).collect(),
    });
    proto::Placements { partitions: partitions.collect() }
}

pub fn describe_owner(owner: &Owner) -> proto::Owner {
    proto::Owner { uid: owner.uid.clone(), name: owner.name.clone(), tenant: owner.tenant.clone() }
}

pub fn number(broker: BrokerId) -> u32 {
    broker.0.into()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use guichet_cluster::{Address, BrokerSpec, Command, NewTopic, Surroundings};
    use guichet_replication::Leader;
    use uuid::Uuid;

    use super::*;

    fn apply(metadata: &mut Metadata, command: Command) {
        metadata.apply(metadata.index() + 1, command).unwrap();
    }

    fn register(broker: u16, disk: u128) -> Command {
        Command::register(
            BrokerId(broker),
            Uuid::from_u128(disk),
            Some(Uuid::nil()),
            Address { host: "h".into(), port: 1 },
            None,
        )
    }

    /// Four brokers, and one partition `t-0` on these.
    fn cluster(replicas: &[u16]) -> Metadata {
        let spec = |id| BrokerSpec {
            id: BrokerId(id),
            peer_address: format!("b{id}:1"),
            ..Default::default()
        };
        let found = Command::found(
            "c".into(),
            BrokerId(0),
            Uuid::nil(),
            (0..4).map(spec).collect(),
            guichet_model::FeatureLevel::LATEST,
        );
        let mut metadata = Metadata::default();
        apply(&mut metadata, found.unwrap());
        (0..4).for_each(|broker| apply(&mut metadata, register(broker, 0)));
        let assignments = vec![replicas.iter().copied().map(BrokerId).collect()];
        let new = NewTopic { name: "t".into(), assignments, ..NewTopic::default() };
        let creation = metadata.plan_topic(new, &Surroundings::default()).unwrap();
        apply(&mut metadata, creation);
        metadata
    }

    /// The first of `in_sync` leads the partition.
    fn view(metadata: Metadata, live: &[u16], in_sync: &[u16]) -> View {
        let log = metadata.topic("t").unwrap().partitions[0].log;
        let in_sync: Vec<_> = in_sync.iter().copied().map(BrokerId).collect();
        let leader = in_sync
            .first()
            .map(|&broker| (log, Leader { broker, term: 1, in_sync: in_sync.clone() }));
        let live = live.iter().copied().map(BrokerId).collect();
        View { metadata: Arc::new(metadata), live, leaders: leader.into_iter().collect() }
    }

    /// The brokers whose restart the partition blocks, and those whose restart pauses it.
    fn blocked_and_paused(view: &View) -> (Vec<u32>, Vec<u32>) {
        let described = view.metadata.brokers().map(|it| (it.id, describe_broker(view, it, true)));
        let mut brokers = described.collect();
        note_cost_of_restarts(view, &view.metadata.topic("t").unwrap().partitions[0], &mut brokers);
        let those = |test: fn(&&proto::Broker) -> bool| {
            brokers.values().filter(test).map(|it| it.id).collect()
        };
        (
            those(|it| !it.safe_to_restart),
            those(|it| it.paused_by_restart != Some(Sample::default())),
        )
    }

    const ALL: &[u16] = &[0, 1, 2, 3];

    #[test]
    fn any_one_of_three_replicas_in_sync_may_restart() {
        assert_eq!(
            blocked_and_paused(&view(cluster(&[0, 1, 2]), ALL, &[0, 1, 2])),
            (vec![], vec![])
        );
    }

    #[test]
    fn while_one_replica_is_behind_only_that_one_may_restart() {
        assert_eq!(
            blocked_and_paused(&view(cluster(&[0, 1, 2]), ALL, &[0, 1])),
            (vec![0, 1], vec![])
        );
    }

    #[test]
    fn a_small_partition_pauses_and_never_blocks() {
        assert_eq!(blocked_and_paused(&view(cluster(&[0, 1]), ALL, &[0, 1])), (vec![], vec![0, 1]));
    }

    #[test]
    fn a_wiped_replica_is_not_in_sync_whatever_the_leader_last_said() {
        let mut metadata = cluster(&[0, 1, 2]);
        apply(&mut metadata, register(2, 7));
        assert_eq!(blocked_and_paused(&view(metadata, ALL, &[0, 1, 2])), (vec![0, 1], vec![]));
    }

    #[test]
    fn the_replicas_that_a_move_will_rely_on_wait_for_it() {
        let mut metadata = cluster(&[0, 1, 2]);
        let planned = metadata.plan_move("t", 0, Some(&[0, 1, 3].map(BrokerId))).unwrap();
        apply(&mut metadata, Command::place([planned]).unwrap());
        assert_eq!(blocked_and_paused(&view(metadata, ALL, &[0, 1, 2])), (vec![0, 1], vec![]));
    }

    #[test]
    fn an_election_is_told_from_a_lost_majority() {
        let without_majority = |metadata: Metadata, live| {
            let view = view(metadata, live, &[]);
            let health = describe_topic(&view, view.metadata.topic("t").unwrap()).health.unwrap();
            assert_eq!(health.leaderless.unwrap().examples, ["t-0"]);
            health.without_majority.unwrap().count
        };
        let mut metadata = cluster(&[0, 1, 2]);
        assert_eq!(without_majority(metadata.clone(), &[0, 1]), 0);
        assert_eq!(without_majority(metadata.clone(), &[0, 3]), 1);
        [1, 2].into_iter().for_each(|wiped| apply(&mut metadata, register(wiped, 7)));
        assert_eq!(without_majority(metadata, ALL), 1);
    }
}
