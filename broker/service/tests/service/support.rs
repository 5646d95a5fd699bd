use std::cell::RefCell;
use std::time::Duration;

use guichet_admin::proto::BrokerSpec;
use guichet_admin::{AdminClient, founding};
use guichet_model::BrokerId;
use guichet_node::{Broker, Config};
use guichet_service::Listeners;
use tempfile::TempDir;
use tokio::net::TcpListener;

const TOKEN: &str = "0123456789abcdef0123456789abcdef";

thread_local! {
    /// Removed when the test's thread ends, after its runtime. A broker whose files go while a disk
    /// thread is at them ends the process.
    static DIRECTORIES: RefCell<Vec<TempDir>> = RefCell::default();
}

pub struct Fixture {
    pub broker: Broker,
    pub admin: AdminClient,
    pub brokers: Vec<BrokerSpec>,
}

impl Fixture {
    pub async fn empty() -> Self {
        let directory = TempDir::new().unwrap();
        let config = Config {
            id: BrokerId(0),
            data_dir: directory.path().join("data"),
            token_file: directory.path().join("token"),
            advertised_host: "unused".into(),
            advertised_port: 9092,
            client_tls: None,
            peer_tls: None,
            archive: None,
            restore: None,
            supported_level: guichet_model::FeatureLevel::LATEST,
            shards: 3.try_into().unwrap(),
        };
        DIRECTORIES.with_borrow_mut(|all| all.push(directory));
        std::fs::write(&config.token_file, TOKEN).unwrap();
        let grpc = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let peer_address = grpc.local_addr().unwrap().to_string();
        Self {
            broker: guichet_service::start(config, Listeners { grpc, health: None }).await.unwrap(),
            admin: AdminClient::new([&peer_address], TOKEN).unwrap(),
            brokers: vec![BrokerSpec { id: 0, peer_address, ..Default::default() }],
        }
    }

    pub async fn founded() -> Self {
        let fixture = Self::empty().await;
        founding::establish(&fixture.brokers, TOKEN, None, Duration::from_secs(60)).await.unwrap();
        fixture
    }
}
