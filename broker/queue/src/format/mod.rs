//! The stored form of commands and checkpoints: a version byte, then a protobuf message.

mod checkpoint;
mod command;
mod span;

use std::num::NonZeroU64;

use bytes::Bytes;
use guichet_model::{TopicId, TopicPartition};
use prost::Message;
use uuid::Uuid;

use crate::{Holes, KeyHash, Lane, Letter, Offsets, Outcome, PRIORITIES, Redriven, TenantHash};
use span::Span;

/// What needs nothing of feature level 2 is written in the version that level 1 reads.
const FIRST_VERSION: u8 = 1;
const VERSION: u8 = 2;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("share state has format version {0}, and this release reads up to {VERSION}")]
    Version(u8),
    #[error("share state has an invalid {0}")]
    Invalid(&'static str),
    #[error("share state is unreadable: {0}")]
    Protobuf(#[from] prost::DecodeError),
}

#[derive(Message)]
struct Returned {
    #[prost(bytes = "vec", tag = "1")]
    topic: Vec<u8>,
    #[prost(int32, tag = "2")]
    partition: i32,
    #[prost(message, repeated, tag = "3")]
    positions: Vec<Span>,
}

#[derive(Message)]
struct StoredLetter {
    #[prost(int64, tag = "1")]
    position: i64,
    #[prost(int64, tag = "2")]
    offset: i64,
    /// Not `Bytes`, which would keep the whole checkpoint in memory for one record.
    #[prost(bytes = "vec", tag = "3")]
    batch: Vec<u8>,
    #[prost(fixed64, optional, tag = "4")]
    key: Option<u64>,
    #[prost(int64, tag = "5")]
    redriven_ms: i64,
    /// From feature level 2 on.
    #[prost(uint32, optional, tag = "6")]
    redrives: Option<u32>,
    #[prost(uint32, optional, tag = "30")]
    priority: Option<u32>,
    #[prost(fixed64, tag = "31")]
    tenant: u64,
}

fn small(count: u32) -> u16 {
    count.try_into().unwrap_or(u16::MAX)
}

fn if_any(holes: Holes) -> Option<Holes> {
    (holes != Holes::NONE).then_some(holes)
}

fn seal(needs_level_2: bool, message: &impl Message) -> Bytes {
    let mut bytes = Vec::with_capacity(1 + message.encoded_len());
    bytes.push(if needs_level_2 { VERSION } else { FIRST_VERSION });
    message.encode_raw(&mut bytes);
    bytes.into()
}

fn unseal<M: Message + Default>(bytes: &[u8]) -> Result<M, FormatError> {
    match bytes {
        [FIRST_VERSION..=VERSION, message @ ..] => Ok(M::decode(message)?),
        [version, ..] => Err(FormatError::Version(*version)),
        [] => Err(FormatError::Invalid("length")),
    }
}

impl Returned {
    fn new(source: TopicPartition, positions: impl Iterator<Item = Offsets>) -> Self {
        Self {
            topic: source.topic.0.into(),
            partition: source.partition,
            positions: positions.map(|p| Span::new(&p, Outcome::Accepted)).collect(),
        }
    }

    fn read(&self) -> Result<(TopicPartition, Vec<Offsets>), FormatError> {
        let topic = Uuid::from_slice(&self.topic).or(Err(FormatError::Invalid("topic id")))?;
        let positions = self.positions.iter().map(|span| Ok(span.read()?.offsets));
        let source = TopicPartition { topic: TopicId(topic), partition: self.partition };
        Ok((source, positions.collect::<Result<_, FormatError>>()?))
    }
}

impl StoredLetter {
    fn new(position: i64, offset: i64, record: &Redriven) -> Self {
        let Redriven { batch, key, lane, redriven_ms } = record;
        let key = key.map(|key| key.0);
        Self {
            position,
            offset,
            batch: batch.to_vec(),
            key,
            redriven_ms: *redriven_ms,
            redrives: None,
            priority: (lane.priority != Lane::PLAIN.priority).then_some(lane.priority.into()),
            tenant: lane.tenant.map_or(0, |tenant| tenant.0.get()),
        }
    }

    fn read(self) -> Letter {
        let Self { position, offset, batch, key, redriven_ms, redrives, priority, tenant } = self;
        let priority =
            priority.map_or(Lane::PLAIN.priority, |it| it.min(PRIORITIES as u32 - 1) as u8);
        let lane = Lane { priority, tenant: NonZeroU64::new(tenant).map(TenantHash) };
        let record = Redriven { batch: batch.into(), key: key.map(KeyHash), lane, redriven_ms };
        Letter { position, offset, redrives: redrives.map(small), record }
    }
}

#[cfg(test)]
mod tests {
    use guichet_model::FeatureLevel;

    use super::*;
    use crate::{Change, Command, DurableLock, KeyHash, Ledgers, Settlement};

    #[test]
    fn a_stored_accept_keeps_its_meaning() {
        let settlements = vec![Settlement { offsets: 20..30, outcome: Outcome::Accepted }];
        let change = Change::Settle { epoch: 7, settlements, unreadable: None };
        let command = Command { group: "g".into(), change };
        let stored = [1, 10, 1, b'g', 24, 7, 42, 4, 8, 20, 16, 10];
        assert_eq!(command.encode(), stored.as_slice());
        assert_eq!(Command::decode(&stored), Ok(command));
    }

    #[test]
    fn only_what_needs_level_2_is_written_in_its_version() {
        let (generation, mut ledgers) = (1, Ledgers::default());
        let mut versions = |change| {
            let command = Command { group: "g".into(), change };
            ledgers.apply(1, &command);
            assert_eq!(Command::decode(&command.encode()).as_ref(), Ok(&command));
            assert_eq!(Ledgers::decode(&ledgers.encode(FeatureLevel::V2)).as_ref(), Ok(&ledgers));
            (command.encode()[0], ledgers.encode(FeatureLevel::V2)[0])
        };
        assert_eq!(versions(Change::Open { generation, start: 9, holes: Holes::NONE }), (1, 1));
        assert_eq!(versions(Change::Reset { generation, start: 7 }), (1, 1));
        assert_eq!(
            versions(Change::Backfill {
                generation,
                start: 0,
                unless_moved: true,
                holes: Holes::NONE
            }),
            (2, 2)
        );
        assert_eq!(versions(Change::Adopt { generation: 4, orphan: generation }), (2, 2));
        let holes = Holes { end: 9, count: 8 };
        assert_eq!(versions(Change::Open { generation: 5, start: 0, holes }), (2, 2));
        let settle = |outcome| {
            let settlements = vec![Settlement { offsets: 0..1, outcome }];
            Change::Settle { epoch: 1, settlements, unreadable: None }
        };
        let retry = |closes| settle(Outcome::Retry { deliveries: 1, due_ms: 7, closes });
        assert_eq!(versions(Change::Open { generation: 6, start: 0, holes: Holes::NONE }), (1, 1));
        assert_eq!(versions(retry(0)), (1, 1));
        assert_eq!(versions(settle(Outcome::Unused { deliveries: 1, closes: 1 })), (2, 2));
        assert_eq!(versions(retry(1)), (2, 2));
        assert_eq!(versions(Change::Open { generation: 7, start: 0, holes: Holes::NONE }), (1, 1));
        let key = Some(KeyHash(0));
        let lock = DurableLock { deliveries: 1, closes: 0, since_ms: 5, until_ms: 9, key };
        assert_eq!(versions(settle(Outcome::Locked(lock))), (2, 2));
        assert_eq!(versions(retry(0)), (1, 2));
    }

    #[test]
    fn scattered_records_take_a_bit_each_from_level_2_on() {
        let mut ledgers = Ledgers::default();
        let accept = |n: i64| Settlement { offsets: 2 * n..2 * n + 1, outcome: Outcome::Accepted };
        let settlements = (0..8_192).map(accept).collect();
        let open = Change::Open { generation: 1, start: 0, holes: Holes::NONE };
        for change in [open, Change::Settle { epoch: 1, settlements, unreadable: None }] {
            ledgers.apply(1, &Command { group: "g".into(), change });
        }
        ledgers.mark(7..9);
        let [old, new] = [FeatureLevel::V1, FeatureLevel::V2].map(|level| ledgers.encode(level));
        assert_eq!((old[0], new[0]), (1, 2));
        assert!(new.len() < 2_200, "{} bytes", new.len());
        assert_eq!(Ledgers::decode(&new).as_ref(), Ok(&ledgers));
        let old = Ledgers::decode(&old).unwrap();
        assert_eq!((old.marked.first_from(0), old.groups), (Some(0), ledgers.groups));
    }

    #[test]
    fn what_a_later_release_wrote_is_refused() {
        assert_eq!(Ledgers::decode(&[3]), Err(FormatError::Version(3)));
        assert_eq!(Command::decode(&[1, 16, 99]), Err(FormatError::Invalid("change")));
    }
}
