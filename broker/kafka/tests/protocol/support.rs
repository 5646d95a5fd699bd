//! A cluster of one broker, in this process.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use guichet_admin::proto::{
    BrokerSpec, Consume, DeclareSettingsRequest, DeclareShareGroupRequest, DeclareTenantsRequest,
    DeclareTopicRequest, DeclareUserRequest, DescribeRequest, Owner, ReleaseRequest, TenantSpec,
};
use guichet_admin::{AdminClient, founding};
use guichet_client::Connection;
use guichet_kafka::{Guard, Limits, Listener, ListenerName};
use guichet_model::BrokerId;
use guichet_node::{Broker, Config};
use guichet_service::Listeners;
use guichet_wire::convert::{text, topic_uuid};
use kacrab_protocol::{KafkaString, KafkaUuid};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

pub const PASSWORD: &str = "a password for tests only";
const TOKEN: &str = "a token for tests only";
const PATIENCE: Duration = Duration::from_secs(30);

thread_local! {
    /// Removed when the test's thread ends, after its runtime. A broker whose files go while a disk
    /// thread is at them ends the process.
    static DIRECTORIES: RefCell<Vec<TempDir>> = RefCell::default();
}

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub id: KafkaUuid,
}

impl Topic {
    pub fn unknown() -> Self {
        Self { name: "unknown".into(), id: KafkaUuid::from_parts(7, 7) }
    }

    pub fn name(&self) -> KafkaString {
        text(&self.name)
    }
}

#[derive(Default)]
pub struct Grants<'a> {
    pub produce: &'a [&'a str],
    /// A group and a topic.
    pub consume: &'a [(&'a str, &'a str)],
    pub create: &'a [&'a str],
    pub transactional_ids: &'a [&'a str],
    pub admin: bool,
    /// By default [`PASSWORD`].
    pub password: Option<&'a str>,
}

impl<'a> Grants<'a> {
    pub fn of(produce: &'a [&'a str], consume: &'a [(&'a str, &'a str)]) -> Self {
        data!(Self { produce, consume })
    }
}

pub struct TestBroker {
    pub address: String,
    /// The external listener, which asks for a login. TLS is left to `tests/security`.
    pub login_address: String,
    peer_address: String,
    broker: Broker,
    kafka: JoinHandle<guichet_kafka::Connections>,
    admin: AdminClient,
    home: PathBuf,
}

impl TestBroker {
    pub async fn start() -> Self {
        Self::with_limits(Limits::default()).await
    }

    pub async fn with_limits(limits: Limits) -> Self {
        Self::unfounded(limits).await.founded().await
    }

    pub async fn unfounded(limits: Limits) -> Self {
        let directory = TempDir::new().unwrap();
        let home = directory.path().to_owned();
        DIRECTORIES.with_borrow_mut(|all| all.push(directory));
        std::fs::write(home.join("token"), TOKEN).unwrap();
        Self::open(home, limits).await
    }

    /// Serves on one more port until `closing`.
    pub async fn listen_until(
        &self,
        closing: impl Future<Output = ()> + Send + 'static,
    ) -> (String, JoinHandle<guichet_kafka::Connections>) {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap().to_string();
        let listeners = vec![Listener::plaintext(socket)];
        let serving =
            guichet_kafka::serve(listeners, self.broker.clone(), Limits::default(), closing);
        (address, tokio::spawn(serving))
    }

    pub async fn restart(self) -> Self {
        Self::open(self.stop().await, Limits::default()).await.founded().await
    }

    pub async fn stop(self) -> PathBuf {
        let Self { broker, kafka, admin, home, .. } = self;
        drop(admin);
        kafka.abort();
        assert!(kafka.await.is_err());
        broker.stop().await;
        home
    }

    async fn open(home: PathBuf, limits: Limits) -> Self {
        let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (kafka, grpc) = (bind().await, bind().await);
        let (address, peer_address) =
            (kafka.local_addr().unwrap(), grpc.local_addr().unwrap().to_string());
        let socket = bind().await;
        let login_address = socket.local_addr().unwrap().to_string();
        let guard = Guard { tls: None, requires_login: true };
        let listeners = vec![
            Listener::plaintext(kafka),
            Listener { socket, name: ListenerName::External, guard },
        ];
        let config = Config {
            archive: None,
            restore: None,
            id: BrokerId(0),
            data_dir: home.join("data"),
            token_file: home.join("token"),
            advertised_host: address.ip().to_string(),
            advertised_port: address.port(),
            client_tls: None,
            peer_tls: None,
            supported_level: guichet_model::FeatureLevel::LATEST,
            shards: 3.try_into().unwrap(),
        };
        let broker =
            guichet_service::start(config, Listeners { grpc, health: None }).await.unwrap();
        let kafka = tokio::spawn(guichet_kafka::serve(
            listeners,
            broker.clone(),
            limits,
            std::future::pending(),
        ));
        let admin = AdminClient::new([&peer_address], TOKEN).unwrap();
        Self {
            address: address.to_string(),
            login_address,
            peer_address,
            broker,
            kafka,
            admin,
            home,
        }
    }

    pub async fn founded(self) -> Self {
        let brokers = [BrokerSpec {
            id: 0,
            peer_address: self.peer_address.clone(),
            external_address: Some(self.login_address.clone()),
            ..Default::default()
        }];
        founding::establish(&brokers, TOKEN, None, PATIENCE).await.unwrap();
        self
    }

    pub async fn connect(&self) -> Connection {
        Connection::open(&self.address).await.unwrap()
    }

    pub async fn connect_as_stranger(&self) -> Connection {
        Connection::open(&self.login_address).await.unwrap()
    }

    pub async fn connect_as(&self, user: &str) -> Connection {
        let mut connection = self.connect_as_stranger().await;
        crate::scram::log_in(&mut connection, user, PASSWORD).await.unwrap();
        connection
    }

    pub async fn user(&self, name: &str, grants: Grants<'_>) {
        let consume = |&(group, topic): &(&str, &str)| Consume {
            group: group.into(),
            topics: vec![topic.into()],
        };
        let request = data!(DeclareUserRequest {
            name: name.into(),
            owner: owner(),
            credentials: guichet_admin::credentials(grants.password.unwrap_or(PASSWORD), b"salt"),
            produce: grants.produce.iter().map(|&topic| topic.into()).collect(),
            consume: grants.consume.iter().map(consume).collect(),
            create: grants.create.iter().map(|&name| name.into()).collect(),
            transactional_ids: grants.transactional_ids.iter().map(|&id| id.into()).collect(),
            admin: grants.admin,
        });
        self.admin.declare_user(request).await.unwrap();
    }

    /// Makes it the only tenant. Returns the login of its user, which may read its topics.
    pub async fn tenant(&self, namespace: &str) -> String {
        let (prefixes, name) = (vec![format!("{namespace}.")], format!("{namespace}_app"));
        let tenants = vec![data!(TenantSpec { namespace: namespace.into(), prefixes })];
        self.admin.declare_tenants(DeclareTenantsRequest { tenants }).await.unwrap();
        let request = data!(DeclareUserRequest {
            name: name.clone(),
            owner: owner().map(|it| Owner { tenant: Some(namespace.into()), ..it }),
            credentials: guichet_admin::credentials(PASSWORD, b"salt"),
            create: vec![format!("{namespace}.*")],
        });
        self.admin.declare_user(request).await.unwrap();
        name
    }

    pub async fn delete_user(&self, name: &str) {
        let request = data!(ReleaseRequest { name: name.into(), owner_uid: "test".into() });
        self.admin.release_user(request).await.unwrap();
    }

    pub async fn set(&self, settings: &[(&str, &str)]) {
        self.admin
            .declare_settings(DeclareSettingsRequest { settings: owned(settings) })
            .await
            .unwrap();
    }

    pub async fn topic(&self, name: &str, partitions: u32) -> Topic {
        self.topic_with(name, partitions, &[]).await
    }

    pub async fn topic_with(
        &self,
        name: &str,
        partitions: u32,
        settings: &[(&str, &str)],
    ) -> Topic {
        let request = data!(DeclareTopicRequest {
            name: name.into(),
            owner: owner(),
            partitions,
            settings: owned(settings)
        });
        self.admin.declare_topic(request).await.unwrap();
        let describe =
            async || self.admin.describe_topic(DescribeRequest { name: name.into() }).await;
        eventually(async || describe().await.unwrap().usable).await;
        Topic { name: name.into(), id: topic_uuid(self.broker.metadata().topic(name).unwrap().id) }
    }

    pub async fn delete_share_group(&self, id: &str) {
        let request =
            ReleaseRequest { name: id.into(), owner_uid: "test".into(), delete_data: true };
        self.admin.release_share_group(request).await.unwrap();
    }

    pub async fn share_group(&self, id: &str, topic: &Topic) {
        let topics = vec![topic.name.clone()];
        let request =
            data!(DeclareShareGroupRequest { group_id: id.into(), owner: owner(), topics });
        eventually(async || self.admin.declare_share_group(request.clone()).await.unwrap().usable)
            .await;
    }
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.expect("the condition never came to hold");
}

fn owner() -> Option<Owner> {
    Some(Owner { uid: "test".into(), name: "test".into(), tenant: None })
}

fn owned<T: FromIterator<(String, String)>>(settings: &[(&str, &str)]) -> T {
    settings.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}
