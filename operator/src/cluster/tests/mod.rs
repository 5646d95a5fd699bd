//! The planner against a cluster that exists only as facts.

mod archive;
mod certificates;
mod external;
mod founding;
mod image;
mod inherited;
mod level;
mod objects;
mod outliving;
mod rolling;
mod scaling;
mod security;
mod volumes;

use std::time::Duration;

use guichet_admin::proto::{self, BrokerIdentity, Sample};
use guichet_crds::{BrokerCluster, BrokerClusterStatus};
use k8s_openapi::{DeepMerge, jiff::Timestamp};
use serde_json::{Value, json};

use super::{
    facts::{Facts, PodFacts, SetFacts, VolumeClaimFacts},
    plan::{self, Plan, Situation, Step},
};
use crate::{
    conditions::{Finding, Reason, Report},
    links::ClusterKey,
};

const ID: &str = "cluster-id";
const GIB: u64 = 1 << 30;

fn resource(spec: Value) -> BrokerCluster {
    let mut cluster = json!({
        "metadata": {"name": "main", "namespace": "shop", "uid": "uid", "labels": {"team": "a"}},
        "spec": {"replicas": 3, "storage": {"size": "1Gi"}},
    });
    cluster["spec"].merge_from(spec);
    // Most tests are about something else, and their pods are open ones.
    let spec = cluster["spec"].as_object_mut().unwrap();
    spec.entry("security").or_insert(json!({"allowPlaintext": true}));
    serde_json::from_value(cluster).unwrap()
}

fn sample(names: &[&str]) -> Option<Sample> {
    let mut sample = Sample::default();
    names.iter().for_each(|&name| sample.add(|| name.into()));
    Some(sample)
}

fn reasons(findings: &[Finding]) -> Vec<Reason> {
    findings.iter().map(|finding| finding.reason).collect()
}

struct World {
    spec: Value,
    status: BrokerClusterStatus,
    facts: Facts,
}

impl World {
    /// A cluster with nothing to do.
    fn healthy(brokers: u32) -> Self {
        let description = proto::Cluster {
            cluster_id: ID.into(),
            usable: true,
            formed: true,
            current: true,
            metadata_leader: Some(0),
            health: Some(proto::Health::default()),
            ..Default::default()
        };
        let set = SetFacts {
            replicas: brokers,
            claim_bytes: Some(GIB),
            revision: Some("one".into()),
            ..Default::default()
        };
        let mut world = Self {
            spec: json!({"replicas": brokers}),
            status: BrokerClusterStatus {
                conditions: Report::default().conditions(&Default::default(), None, Timestamp::MIN),
                cluster_id: Some(ID.into()),
                bootstrap_servers: Some("main.shop.svc:9092".into()),
                ..Default::default()
            },
            facts: Facts { set: Some(set), description: Some(description), ..Default::default() },
        };
        for id in 0..brokers {
            world.start_empty(id);
            world.join(id);
        }
        world
    }

    /// Pods that run on empty disks, under a resource without a status.
    fn unfounded(brokers: u32) -> Self {
        let mut world = Self::healthy(brokers);
        (world.status, world.facts.description) = Default::default();
        (0..brokers).for_each(|id| world.start_empty(id));
        world
    }

    fn start_empty(&mut self, id: u32) {
        let facts = &mut self.facts;
        let revision = facts.set.as_ref().and_then(|set| set.revision.clone());
        facts.pods.insert(id, PodFacts { revision, ..Default::default() });
        let bytes = Some(GIB);
        let claim = VolumeClaimFacts {
            requested_bytes: bytes,
            capacity_bytes: bytes,
            is_bound: true,
            ..Default::default()
        };
        facts.claims.insert(id, claim);
        facts.peer_ports.insert(id);
        let disk_id = format!("disk-{id}");
        facts.answers.insert(id, Ok(BrokerIdentity { id, disk_id, ..Default::default() }));
        facts.racks.insert(id, Some(format!("zone{}", id % 3)));
    }

    fn join(&mut self, id: u32) {
        self.identity(id).cluster_id = Some(ID.into());
        self.claim(id).cluster_id = Some(ID.into());
        (self.pod(id).is_ready, self.pod(id).steady_for) = (true, Duration::from_secs(600));
        self.pod(id).has_been_ready = true;
        let member = proto::Broker {
            id,
            peer_address: format!("main-{id}-broker.shop.svc:9091"),
            rack: self.facts.racks[&id].clone(),
            joined: true,
            live: true,
            safe_to_restart: true,
            ..Default::default()
        };
        let members = &mut self.description().brokers;
        members.retain(|member| member.id != id);
        members.push(member);
        members.sort_by_key(|member| member.id);
    }

    /// The pod is there, and its broker does not run.
    fn go_down(&mut self, id: u32, failure: Option<&str>) {
        self.facts.answers.remove(&id);
        let pod = self.pod(id);
        (pod.is_ready, pod.steady_for, pod.failure) =
            (false, Duration::ZERO, failure.map(Into::into));
        for member in self.facts.description.iter_mut().flat_map(|cluster| &mut cluster.brokers) {
            member.live &= member.id != id;
            member.safe_to_restart = member.id == id;
        }
    }

    /// Every broker has been rolled onto it.
    fn run_image(&mut self, image: &str, supported_level: u32) {
        let (facts, image) = (&mut self.facts, Some(image.to_owned()));
        facts.pods.values_mut().for_each(|pod| pod.image.clone_from(&image));
        facts.answers.values_mut().flatten().for_each(|it| it.supported_level = supported_level);
        facts.set.as_mut().unwrap().image.clone_from(&image);
        facts.wanted_image = image;
    }

    fn change_template(&mut self, revision: &str) {
        let set = self.facts.set.as_mut().unwrap();
        (set.revision, set.template_since) = (Some(revision.into()), Some(self.facts.now));
    }

    fn wait(&mut self, seconds: u64) {
        let time = Duration::from_secs(seconds);
        self.facts.now += time;
        self.facts.pods.values_mut().for_each(|pod| pod.steady_for += time);
    }

    /// The broker runs and answers the operator, and hears no peer.
    fn cut_off(&mut self, id: u32) {
        (self.pod(id).is_ready, self.pod(id).steady_for) = (false, Duration::ZERO);
        self.member(id).live = false;
    }

    fn lose_metadata_leader(&mut self) {
        let description = self.description();
        (description.current, description.usable) = (false, false);
        description.brokers.iter_mut().for_each(|member| member.safe_to_restart = false);
    }

    fn pod(&mut self, id: u32) -> &mut PodFacts {
        self.facts.pods.get_mut(&id).unwrap()
    }

    fn claim(&mut self, id: u32) -> &mut VolumeClaimFacts {
        self.facts.claims.get_mut(&id).unwrap()
    }

    fn identity(&mut self, id: u32) -> &mut BrokerIdentity {
        self.facts.answers.get_mut(&id).unwrap().as_mut().unwrap()
    }

    fn description(&mut self) -> &mut proto::Cluster {
        self.facts.description.as_mut().unwrap()
    }

    fn member(&mut self, id: u32) -> &mut proto::Broker {
        self.description().brokers.iter_mut().find(|member| member.id == id).unwrap()
    }

    fn plan(&self) -> Plan {
        self.ask(plan::plan)
    }

    fn ask<T>(&self, question: impl Fn(Situation) -> T) -> T {
        let cluster = &resource(self.spec.clone());
        let key = &ClusterKey::of(cluster);
        question(Situation { cluster, status: &self.status, key, facts: &self.facts })
    }

    fn restarted(&self) -> Option<u32> {
        self.plan().steps.iter().find_map(|step| match step {
            Step::Restart(restart) => Some(restart.broker),
            _ => None,
        })
    }

    fn declared(&self) -> Option<Vec<u32>> {
        self.plan().steps.iter().find_map(|step| match step {
            Step::DeclareBrokers(brokers) => Some(brokers.iter().map(|broker| broker.id).collect()),
            _ => None,
        })
    }
}

#[test]
fn a_healthy_cluster_has_no_step_and_no_finding() {
    for brokers in [1, 3, 100] {
        let plan = World::healthy(brokers).plan();
        assert_eq!((plan.steps, plan.report), (vec![], Report::default()));
        assert_eq!((plan.pods, plan.can_spare_one), (brokers, true));
    }
}

#[test]
fn a_paused_cluster_takes_no_step_and_says_so() {
    let mut world = World::healthy(3);
    world.change_template("two");
    world.spec = json!({"replicas": 2, "reconcilePaused": true});
    let plan = world.plan();
    assert_eq!((plan.steps, reasons(&plan.report.stalled)), (vec![], vec![Reason::Paused]));
    assert_eq!(plan.report.not_ready, []);
}

#[test]
fn one_broker_down_degrades_the_cluster_and_leaves_it_ready() {
    let mut world = World::healthy(3);
    world.go_down(1, None);
    let report = world.plan().report;
    assert_eq!((report.not_ready, &*report.degraded[0].message), (vec![], "Down: main-1."));
}

#[test]
fn an_election_makes_the_cluster_unready_only_if_it_lasts() {
    let mut world = World::healthy(3);
    world.description().usable = false;
    assert_eq!(world.plan().obstacle, None);
    world.facts.unusable_for = Duration::from_secs(10);
    assert_eq!(reasons(&world.plan().report.not_ready), [Reason::NoLeader]);
}

#[test]
fn a_cluster_that_was_not_ready_becomes_so_only_with_its_leaders() {
    let mut world = World::healthy(3);
    world.status.conditions = Default::default();
    world.description().usable = false;
    assert_eq!(reasons(&world.plan().report.not_ready), [Reason::NoLeader]);
}

#[test]
fn a_lost_majority_is_reported_and_nothing_is_given_up() {
    let mut world = World::healthy(3);
    world.start_empty(1);
    world.go_down(2, Some("keeps exiting."));
    let description = world.description();
    (description.usable, description.current) = (false, false);
    description.health.as_mut().unwrap().without_majority = sample(&["metadata"]);
    let plan = world.plan();
    assert_eq!(reasons(&plan.report.not_ready), [Reason::MajorityLost, Reason::PodFailing]);
    assert_eq!((plan.steps, plan.pods, plan.can_spare_one), (vec![], 3, false));
}

#[test]
fn a_pod_on_a_dead_node_is_reported_with_the_way_out_and_keeps_its_claim() {
    let mut world = World::healthy(3);
    world.go_down(1, None);
    let pod = world.pod(1);
    (pod.node, pod.is_terminating, pod.is_overdue) = (Some("node2".into()), true, true);
    let plan = world.plan();
    assert_eq!(plan.steps, []);
    assert_eq!(
        plan.report.stalled[0].message,
        "main-1 cannot be stopped, since node2 does not answer. If that node is gone for good, \
         delete it, the claim data-main-1 and the pod."
    );
}
