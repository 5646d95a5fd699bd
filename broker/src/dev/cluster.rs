//! Brokers that share this process, for `dev` and `demo`.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::{join_all, try_join_all};
use guichet_admin::proto::{BrokerSpec, DeclareSettingsRequest, RaiseLevelRequest};
use guichet_admin::{AdminClient, founding};
use guichet_crds::manifest::Manifests;
use guichet_kafka::Listener;
use guichet_model::{BrokerId, FeatureLevel};
use guichet_node::Config;
use guichet_service::Listeners;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use super::{Endpoint, Home};
use crate::apply;
use crate::archive::ArchiveFlags;
use crate::serve::{Running, ShardArgs, listen};
use crate::target::read_token;

const PATIENCE: Duration = Duration::from_secs(60);
const AUTO_CREATE: &str = "auto.create.topics.enable";
/// Below the ports that systems hand to outgoing connections, so likely to be free again later.
const PEER_PORTS: Range<u16> = 20_000..32_000;

pub struct LocalCluster {
    /// By id. `None` once stopped.
    brokers: Vec<Option<Running>>,
    kafka_addresses: Vec<SocketAddr>,
    peer_addresses: Vec<String>,
    home: Home,
}

impl LocalCluster {
    /// Starts `count` brokers, or as many as `home` had, or one. The first gets `http`.
    pub async fn start(
        home: Home,
        count: Option<u16>,
        first_port: u16,
        mut http: Option<TcpListener>,
        shards: ShardArgs,
        backup: &ArchiveFlags,
    ) -> anyhow::Result<Self> {
        let (archive, restore) = (backup.archive()?, backup.restore()?);
        let known_ports = home.peer_ports()?;
        let count = count.map_or(known_ports.len().max(1), usize::from);
        ensure!(
            count >= known_ports.len(),
            "{} holds a cluster of {} brokers, and a local cluster can only grow",
            home.path().display(),
            known_ports.len()
        );

        let mut all = Vec::new();
        let (mut kafka_addresses, mut peer_addresses) = (Vec::new(), Vec::new());
        for id in 0..count {
            let port = if id == 0 { first_port } else { 0 };
            let kafka = bind(port).with_context(|| {
                format!("cannot listen on port {port}; choose another with --port")
            })?;
            let peer = bind_peer(id, known_ports.get(id).copied())?;
            kafka_addresses.push(kafka.local_addr()?);
            peer_addresses.push(peer.local_addr()?);
            all.push((Listeners { grpc: peer, health: None }, kafka));
        }
        home.save_peer_ports(peer_addresses.iter().map(SocketAddr::port).collect())?;

        let starts = (0..).zip(all).map(|(id, (listeners, kafka))| {
            let config = Config {
                id: BrokerId(id),
                data_dir: home.broker_directory(id),
                token_file: home.token_file(),
                advertised_host: Ipv4Addr::LOCALHOST.to_string(),
                advertised_port: kafka_addresses[usize::from(id)].port(),
                client_tls: None,
                peer_tls: None,
                supported_level: FeatureLevel::LATEST,
                shards: shards.count(),
                archive: archive.clone(),
                restore: restore.clone(),
            };
            let http = http.take().map(|socket| guichet_sqs::Listener {
                socket,
                tls: None,
                requires_login: false,
            });
            Running::start(config, listeners, vec![Listener::plaintext(kafka)], http)
        });
        let brokers = try_join_all(starts).await?.into_iter().map(Some).collect();
        let peer_addresses = peer_addresses.iter().map(ToString::to_string).collect();
        Ok(Self { brokers, kafka_addresses, peer_addresses, home })
    }

    /// Founds or resumes the cluster, and returns once all that `manifests` declare is usable.
    pub async fn declare(&self, manifests: &Manifests) -> anyhow::Result<()> {
        let specs: Vec<_> = (0..)
            .zip(self.peer_addresses.clone())
            .map(|(id, peer_address)| BrokerSpec { id, peer_address, ..Default::default() })
            .collect();
        founding::establish(&specs, &read_token(&self.home.token_file())?, None, PATIENCE).await?;
        let admin = self.admin()?;
        let level = FeatureLevel::LATEST.number();
        admin.raise_level(RaiseLevelRequest { level, dry_run: false }).await?;
        apply::declare(&admin, manifests, PATIENCE).await?;
        self.choose_automatic_creation(&admin, manifests).await?;
        // So far one broker has seen it all, and a client may ask any.
        let agreeing = async {
            while !self.all_know_every_leader() {
                sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(PATIENCE, agreeing).await.context("some broker does not see every leader")
    }

    /// Somebody who declares no topic is trying things out, and expects topics to appear.
    async fn choose_automatic_creation(
        &self,
        admin: &AdminClient,
        manifests: &Manifests,
    ) -> anyhow::Result<()> {
        let mut metadata = self.brokers.iter().flatten().map(|running| running.broker.metadata());
        let declares_topics = metadata.any(|it| it.topics().any(|topic| topic.owner.is_some()));
        let mut settings = admin.describe_cluster().await?.settings;
        if !declares_topics {
            settings.entry(AUTO_CREATE.into()).or_insert_with(|| "true".into());
        } else if manifests.cluster.is_none() && !manifests.topics.is_empty() {
            // An earlier run on this directory may have had no Topic.
            settings.remove(AUTO_CREATE);
        }
        admin.declare_settings(DeclareSettingsRequest { settings }).await?;
        Ok(())
    }

    fn all_know_every_leader(&self) -> bool {
        let mut brokers = self.brokers.iter().flatten().map(|running| &running.broker);
        let newest = brokers.clone().map(|broker| broker.metadata().index()).max();
        brokers.all(|broker| {
            let metadata = broker.metadata();
            Some(metadata.index()) == newest
                && metadata.logs().all(|(log, _)| broker.cluster.leader(log).is_some())
        })
    }

    pub fn admin(&self) -> anyhow::Result<AdminClient> {
        Ok(AdminClient::new(&self.peer_addresses, &read_token(&self.home.token_file())?)?)
    }

    pub fn kafka_addresses(&self) -> &[SocketAddr] {
        &self.kafka_addresses
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint {
            admin_addresses: self.peer_addresses.clone(),
            token_file: self.home.token_file(),
        }
    }

    /// Stops one broker without a handover, as a crash would.
    pub async fn halt(&mut self, id: usize) {
        if let Some(broker) = self.brokers[id].take() {
            broker.stop().await;
        }
    }

    /// All go together, so there is nobody to hand over to.
    pub async fn stop(self) {
        join_all(self.brokers.into_iter().flatten().map(Running::stop)).await;
    }
}

pub fn bind(port: u16) -> std::io::Result<TcpListener> {
    listen((Ipv4Addr::LOCALHOST, port).into())
}

fn bind_peer(id: usize, known_port: Option<u16>) -> anyhow::Result<TcpListener> {
    if let Some(port) = known_port {
        let needed = || format!("cannot listen on port {port}, where the others know broker {id}");
        return bind(port).with_context(needed);
    }
    for _ in 0..100 {
        if let Ok(listener) = bind(rand::random_range(PEER_PORTS)) {
            return Ok(listener);
        }
    }
    Ok(bind(0)?)
}
