//! A small Kafka client, for the command line and for tests.
//!
//! It speaks the newest version of each API that `guichet_wire` lists, sends one request at a
//! time, and follows leaders: a call is retried through a failover for up to 30 s.

mod cluster;
mod connection;
mod producer;
mod reader;
mod share_consumer;
mod share_session;

use std::io;

pub use cluster::{Cluster, Topic};
pub use connection::Connection;
use guichet_model::Offset;
use kacrab_protocol::generated::ErrorCode as KafkaError;
use kacrab_protocol::{KafkaString, ProtocolError};
pub use producer::Producer;
pub use share_consumer::{Delivery, ShareConsumer, Verdict};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot reach {address}: {cause}")]
    Unreachable { address: String, cause: io::Error },
    /// With one of Kafka's error codes.
    #[error("{message}")]
    Refused { code: i16, message: String },
    #[error("cannot understand the broker: {0}")]
    Codec(#[from] ProtocolError),
    #[error("the broker's reply {0}")]
    Unexpected(&'static str),
    #[error(transparent)]
    Records(#[from] guichet_records::Malformed),
}

impl ClientError {
    /// The same call may succeed later, perhaps on another broker.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Unreachable { .. } => true,
            Self::Refused { code, .. } => KafkaError::from(*code).is_retriable(),
            _ => false,
        }
    }

    pub fn is(&self, error: guichet_model::ErrorCode) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == error as i16)
    }
}

impl From<guichet_model::Refusal> for ClientError {
    fn from(refusal: guichet_model::Refusal) -> Self {
        Self::Refused { code: refusal.code.into(), message: refusal.message }
    }
}

/// Turns a reply's error code into a result.
fn check(code: i16, message: &Option<KafkaString>) -> Result<(), ClientError> {
    if code == 0 {
        return Ok(());
    }
    let message = match message {
        Some(message) if !message.is_empty() => message.to_string(),
        _ => KafkaError::from(code).to_string(),
    };
    Err(ClientError::Refused { code, message })
}

/// A record that was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// The records of a reply's `records` field whose offsets are `wanted`.
fn read_records(
    field: Option<bytes::Bytes>,
    wanted: impl Fn(Offset) -> bool,
) -> Result<Vec<Record>, ClientError> {
    let mut records = Vec::new();
    for batch in guichet_records::split(field.unwrap_or_default())? {
        batch.verify_checksum()?;
        if batch.header().is_control() {
            continue;
        }
        for record in batch.open()?.records() {
            let record = record?;
            if wanted(record.offset) {
                let headers = record.headers();
                records.push(Record {
                    offset: record.offset,
                    timestamp: record.timestamp,
                    key: record.key.map(Vec::from),
                    value: record.value.map(Vec::from),
                    headers: headers.map(|h| (h.key.into(), h.value.map(Vec::from))).collect(),
                });
            }
        }
    }
    Ok(records)
}
