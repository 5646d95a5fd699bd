mod backfill;
mod brokers;
mod delta;
mod groups;
mod level;
mod limits;
mod pauses;
mod queues;
mod restores;
mod settings;
mod tenants;
mod topics;
mod users;

use std::ops::Deref;

use guichet_cluster::settings::Overrides;
use guichet_cluster::*;
use guichet_model::{BrokerId, FeatureLevel, LogId, Refusal};
use uuid::Uuid;

/// Applies commands as a broker would, through their stored form, and checks the checkpoint too.
struct Cluster(Metadata);

impl Deref for Cluster {
    type Target = Metadata;

    fn deref(&self) -> &Metadata {
        &self.0
    }
}

impl Cluster {
    fn of(brokers: u16) -> Self {
        Self::at(FeatureLevel::LATEST, brokers)
    }

    fn at(level: FeatureLevel, brokers: u16) -> Self {
        let mut cluster = Self(Metadata::default());
        let found = Command::found("test".into(), BrokerId(0), disk(0), specs(brokers), level);
        cluster.apply(found.unwrap()).unwrap();
        (0..brokers).for_each(|id| cluster.register(id, disk(id)));
        cluster.finish_moves();
        cluster
    }

    fn apply(&mut self, command: Command) -> Result<(), Refusal> {
        let before = self.0.clone();
        let outcome = self.0.apply(before.index() + 1, Command::decode(&command.encode()).unwrap());
        let decoded = Metadata::decode(&self.encode()).unwrap();
        assert_eq!(decoded, self.0);
        delta::check(&self.0, &before);
        delta::check(&decoded, &before);
        if outcome.is_err() {
            let mut unchanged = before;
            unchanged.apply(self.index(), Command::reserve_producer_ids()).unwrap();
            assert_eq!(self.0, unchanged);
        }
        outcome
    }

    /// Returns whether there was anything to write.
    fn run<C: Into<Option<Command>>>(
        &mut self,
        plan: impl FnOnce(&Metadata, &Surroundings) -> Result<C, Refusal>,
    ) -> Result<bool, Refusal> {
        let command = plan(self, &self.surroundings())?.into();
        command.map(|command| self.apply(command)).transpose().map(|applied| applied.is_some())
    }

    fn surroundings(&self) -> Surroundings {
        Surroundings {
            live: self.brokers().map(|broker| broker.id).collect(),
            unix_ms: 1000 * self.index() as i64,
            fresh_id: Uuid::from_u128(self.index().into()),
            pending: Vec::new(),
        }
    }

    fn register(&mut self, id: u16, disk: Uuid) {
        let address = Address { host: format!("broker-{id}"), port: 9092 };
        let replaces = self.broker(BrokerId(id)).unwrap().disk_id;
        self.apply(Command::register(BrokerId(id), disk, replaces, address, None)).unwrap();
    }

    fn scale(&mut self, brokers: u16) {
        self.run(|metadata, _| metadata.plan_brokers(specs(brokers))).unwrap();
        for id in 0..brokers {
            if !self.broker(BrokerId(id)).unwrap().has_joined() {
                self.register(id, disk(id));
            }
        }
    }

    fn finish_moves(&mut self) {
        let moving = self.logs().filter(|(_, placement)| placement.moving);
        let finished = moving.map(|(log, placement)| Command::move_finished(log, placement.epoch));
        for command in finished.collect::<Vec<_>>() {
            self.apply(command).unwrap();
        }
    }

    fn create(&mut self, name: &str, partitions: usize) -> Result<bool, Refusal> {
        let new =
            NewTopic { name: name.into(), partitions: Some(partitions), ..NewTopic::default() };
        self.run(|metadata, around| metadata.plan_topic(new, around))
    }

    fn delete(&mut self, name: &str, lost: TopicLosses) -> Result<bool, Refusal> {
        self.run(|metadata, _| metadata.plan_topic_deletion(metadata.named_topic(name)?, lost))
    }

    fn declare(&mut self, declaration: TopicDeclaration) -> Result<bool, Refusal> {
        self.run(|metadata, around| metadata.plan_topic_declaration(declaration, around))
    }

    fn first_log(&self, topic: &str) -> &Placement {
        &self.topic(topic).unwrap().partitions[0]
    }

    fn brokers_of(&self, log: LogId) -> Vec<u16> {
        self.log(log).unwrap().brokers().map(|broker| broker.0).collect()
    }
}

fn disk(id: u16) -> Uuid {
    Uuid::from_u128(1000 + u128::from(id))
}

fn specs(brokers: u16) -> Vec<BrokerSpec> {
    let spec = |id| BrokerSpec {
        id: BrokerId(id),
        peer_address: format!("broker-{id}:9091"),
        ..Default::default()
    };
    (0..brokers).map(spec).collect()
}

fn ownership(name: &str, uid: &str) -> Ownership {
    Ownership {
        owner: Owner { uid: uid.into(), name: name.into(), tenant: None },
        replaces_uid: None,
    }
}

fn overrides(pairs: &[(&str, &str)]) -> Overrides {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

fn orders() -> TopicDeclaration {
    TopicDeclaration {
        name: "orders".into(),
        ownership: ownership("a", "1"),
        partitions: 6,
        ..Default::default()
    }
}
