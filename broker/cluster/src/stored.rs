//! The messages of `proto/metadata.proto`, and the way to and from them.

use std::fmt;

use bytes::{BufMut, Bytes};
use guichet_model::{BrokerId, FeatureLevel, TopicId};
use prost::Message;
use uuid::Uuid;

use crate::state;

include!(concat!(env!("OUT_DIR"), "/guichet.metadata.rs"));

/// Commands grow by kinds and fields, and none is proposed before its level.
pub const COMMAND_VERSION: u8 = 1;

/// Version 2 has the level and what came with it, which a reader of version 1 would drop.
pub fn checkpoint_version(level: FeatureLevel) -> u8 {
    if level >= FeatureLevel::V2 { 2 } else { 1 }
}

pub fn supported_level(number: u32) -> Result<FeatureLevel, DecodeError> {
    let level = FeatureLevel::from_wire(number);
    if level <= FeatureLevel::LATEST { Ok(level) } else { Err(DecodeError::Newer) }
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the metadata was written by a later release of Guichet")]
    Newer,
    #[error("the metadata is empty")]
    Empty,
    #[error("the metadata is malformed: {0}")]
    Malformed(#[from] prost::DecodeError),
}

pub fn encode(version: u8, message: &impl Message) -> Bytes {
    let mut bytes = Vec::with_capacity(1 + message.encoded_len());
    bytes.put_u8(version);
    message.encode_raw(&mut bytes);
    bytes.into()
}

pub fn decode<M: Message + Default>(newest: u8, bytes: &[u8]) -> Result<M, DecodeError> {
    match bytes.split_first().ok_or(DecodeError::Empty)? {
        (version, message) if (1..=newest).contains(version) => Ok(M::decode(message)?),
        _ => Err(DecodeError::Newer),
    }
}

pub fn broker_id(id: u32) -> BrokerId {
    BrokerId(id as u16)
}

pub fn topic_id(id: Option<Id>) -> TopicId {
    TopicId(id.unwrap_or_default().into())
}

impl From<Uuid> for Id {
    fn from(uuid: Uuid) -> Self {
        let (high, low) = uuid.as_u64_pair();
        Self { high, low }
    }
}

impl From<Id> for Uuid {
    fn from(id: Id) -> Self {
        Self::from_u64_pair(id.high, id.low)
    }
}

impl Assignment {
    pub fn of(brokers: &[BrokerId]) -> Self {
        Self { brokers: brokers.iter().map(|broker| broker.0.into()).collect() }
    }

    pub fn ids(&self) -> impl Iterator<Item = BrokerId> {
        self.brokers.iter().copied().map(broker_id)
    }
}

impl From<state::BrokerSpec> for BrokerSpec {
    fn from(spec: state::BrokerSpec) -> Self {
        Self {
            id: spec.id.0.into(),
            peer_address: spec.peer_address,
            rack: spec.rack,
            external_address: spec.external_address.map(Into::into),
        }
    }
}

impl From<BrokerSpec> for state::Broker {
    fn from(spec: BrokerSpec) -> Self {
        Self {
            id: broker_id(spec.id),
            peer_address: spec.peer_address,
            rack: spec.rack,
            external_address: spec.external_address.map(Into::into),
            ..Self::default()
        }
    }
}

impl From<state::Address> for Address {
    fn from(address: state::Address) -> Self {
        Self { host: address.host, port: address.port.into() }
    }
}

impl From<Address> for state::Address {
    fn from(address: Address) -> Self {
        Self { host: address.host, port: address.port as u16 }
    }
}

impl From<state::Replication> for Replication {
    fn from(replication: state::Replication) -> Self {
        Self {
            factor: replication.factor().unwrap_or(0) as u32,
            rising: matches!(replication, state::Replication::Rising(_)),
        }
    }
}

impl From<Replication> for state::Replication {
    fn from(replication: Replication) -> Self {
        match replication.factor as usize {
            0 => Self::AsPlaced,
            factor if replication.rising => Self::Rising(factor),
            factor => Self::Fixed(factor),
        }
    }
}

impl From<state::Rights> for Rights {
    fn from(rights: state::Rights) -> Self {
        let state::Rights { produce, consume, transactional_ids, create, observe, operate, admin } =
            rights;
        let consume = (consume.into_iter())
            .map(|(group, topics)| Consume { group, topics: topics.into_iter().collect() });
        Self {
            produce: produce.into_iter().collect(),
            consume: consume.collect(),
            transactional_ids: transactional_ids.into_iter().collect(),
            create: create.into_iter().collect(),
            observe: observe.into_iter().collect(),
            operate: operate.into_iter().collect(),
            admin,
        }
    }
}

impl From<Rights> for state::Rights {
    fn from(rights: Rights) -> Self {
        let Rights { produce, consume, transactional_ids, create, observe, operate, admin } =
            rights;
        let consume = consume.into_iter().map(|it| (it.group, it.topics.into_iter().collect()));
        Self {
            produce: produce.into_iter().collect(),
            consume: consume.collect(),
            transactional_ids: transactional_ids.into_iter().collect(),
            create: create.into_iter().collect(),
            observe: observe.into_iter().collect(),
            operate: operate.into_iter().collect(),
            admin,
        }
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").finish_non_exhaustive()
    }
}

impl From<&state::Tenant> for Tenant {
    fn from(tenant: &state::Tenant) -> Self {
        Self {
            namespace: tenant.namespace.to_string(),
            prefixes: tenant.prefixes.iter().cloned().collect(),
            may_read: tenant.may_read.iter().cloned().collect(),
            quota: Some(tenant.quota),
        }
    }
}

impl From<Tenant> for state::Tenant {
    fn from(Tenant { namespace, prefixes, may_read, quota }: Tenant) -> Self {
        Self {
            namespace: namespace.into(),
            prefixes: prefixes.into_iter().collect(),
            may_read: may_read.into_iter().collect(),
            quota: quota.unwrap_or_default(),
        }
    }
}

impl UserQuota {
    /// `None` if it limits nothing, so that nothing of it is stored or sent.
    pub fn if_any(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }
}

impl fmt::Debug for SqsSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqsSecret").finish_non_exhaustive()
    }
}

impl fmt::Debug for ReceiptKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReceiptKey").finish_non_exhaustive()
    }
}
