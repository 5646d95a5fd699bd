use std::fmt;

use guichet_model::BrokerId;
use uuid::Uuid;

/// A broker as it is declared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrokerSpec {
    pub id: BrokerId,
    pub peer_address: String,
    pub rack: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Broker {
    pub id: BrokerId,
    /// HOST:PORT of its gRPC listener.
    pub peer_address: String,
    pub rack: Option<String>,
    /// Known once it has registered.
    pub kafka_address: Option<Address>,
    /// Known once it has registered.
    pub disk_id: Option<Uuid>,
    /// The index of the command that replaced its disk; zero while it has its first.
    pub disk_since: u64,
    /// It is no longer declared, and will be removed once it holds nothing.
    pub draining: bool,
}

impl Broker {
    pub fn has_joined(&self) -> bool {
        self.disk_id.is_some()
    }

    pub fn spec(&self) -> BrokerSpec {
        BrokerSpec { id: self.id, peer_address: self.peer_address.clone(), rack: self.rack.clone() }
    }
}

/// Where Kafka clients reach a broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
