//! What replication keeps in a log's checkpoint, around the state machine's own part.

use bytes::Bytes;
use guichet_log::Checkpoint;
use guichet_model::ReplicaId;
use prost::Message;

use crate::proto;

pub(crate) const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum UnreadableCheckpoint {
    #[error("its checkpoint has format {0}, and this release reads only {VERSION}")]
    Newer(u32),
    #[error("its checkpoint does not decode: {0}")]
    Malformed(#[from] prost::DecodeError),
}

pub(crate) fn decode(bytes: Bytes) -> Result<proto::Checkpoint, UnreadableCheckpoint> {
    let contents = proto::Checkpoint::decode(bytes)?;
    match contents.version {
        VERSION => Ok(contents),
        other => Err(UnreadableCheckpoint::Newer(other)),
    }
}

/// The state machine's part, or nothing for a checkpoint that a replica would refuse.
pub fn machine_state(checkpoint: Bytes) -> Bytes {
    decode(checkpoint).unwrap_or_default().state
}

/// What each founder of a log starts from.
///
/// It stands at index 1, so a replica that is added later can never be served from entries alone.
/// It gets a snapshot, which tells it the members and which is throttled.
pub fn founding_checkpoint(founders: &[ReplicaId], state: Bytes) -> Checkpoint {
    founding_checkpoint_at(1, 1, founders, state)
}

/// The same for a log that goes on from an archived entry.
pub fn founding_checkpoint_at(
    index: u64,
    term: u64,
    founders: &[ReplicaId],
    state: Bytes,
) -> Checkpoint {
    let contents = proto::Checkpoint {
        version: VERSION,
        members: Some(proto::Members {
            voters: founders.iter().map(|founder| founder.0).collect(),
            learners: Vec::new(),
            epoch: 0,
            settled: true,
        }),
        terms: vec![proto::TermStart { index, term }],
        state,
    };
    Checkpoint { index, term, state: contents.encode_to_vec().into() }
}
