//! What a log holds.
//!
//! A new leader's first entry has an empty body. Any other body begins with a tag:
//! - 1 for a change of members, and 2 for a command. A protobuf message follows.
//! - 3 for records. Flags (1 byte), the append time (8, little-endian) and one Kafka v2 batch
//!   follow. With flag `0x80` a protobuf trailer comes last, which has the batch's duplicates, its
//!   new ids, and the number of the transaction that it opens or ends.
//!
//! A batch is stored as it was sent, except for its base offset, its leader epoch, the timestamp
//! on a `LogAppendTime` topic, a wrong maximum timestamp, and a codec that the topic replaces.

use bytes::{Buf, BufMut, Bytes};
use guichet_model::Offset;
use guichet_records::Header;

use crate::{Error, Result};

const MEMBERS: u8 = 1;
const COMMAND: u8 = 2;
const RECORDS: u8 = 3;

// A records body: its tag, its flags, the append time, the batch and perhaps a trailer.
const FLAGS_AT: usize = 1;
/// The one flag that is the log's own. From feature level 2 on.
const HAS_TRAILER: u8 = 0x80;
const APPENDED_AT: usize = 2;
const BATCH_AT: usize = APPENDED_AT + 8;
pub(crate) const RECORDS_PREFIX_BYTES: usize = BATCH_AT + guichet_records::HEADER_BYTES;

/// A Raft entry. Its index is not a Kafka offset: many entries take no offset, and others many.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub index: u64,
    pub term: u64,
    /// An encoded [`Body`].
    pub data: Bytes,
}

impl Entry {
    /// The append time and the header of the batch, if this entry holds records.
    pub fn batch_header(&self) -> Option<(i64, Header<'_>)> {
        let (prefix, batch) = self.data.split_at_checked(BATCH_AT)?;
        let header = (prefix[0] == RECORDS).then(|| Header::parse(batch).ok())??;
        Some(((&prefix[APPENDED_AT..]).get_i64_le(), header))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// What a new leader appends.
    Empty,
    /// A change of the Raft group's members.
    Members(Bytes),
    /// For the log's state machine.
    Command(Bytes),
    /// One Kafka batch, with its offsets assigned. The trailer is for the state machine, and mostly
    /// empty. Whatever rewrites the batch must keep it.
    Records { appended_ms: i64, flags: u8, batch: Bytes, trailer: Bytes },
}

impl Body {
    /// Copies nothing.
    pub fn decode(data: &Bytes) -> Result<Self> {
        match data.first() {
            None => Ok(Self::Empty),
            Some(&MEMBERS) => Ok(Self::Members(data.slice(1..))),
            Some(&COMMAND) => Ok(Self::Command(data.slice(1..))),
            Some(&RECORDS) if data.len() >= BATCH_AT => {
                let end =
                    if has_trailer(data) { records_body_bytes(data) } else { Some(data.len()) };
                let end = end.filter(|end| *end <= data.len()).ok_or(Error::UnreadableBody)?;
                Ok(Self::Records {
                    appended_ms: (&data[APPENDED_AT..]).get_i64_le(),
                    flags: data[FLAGS_AT] & !HAS_TRAILER,
                    batch: data.slice(BATCH_AT..end),
                    trailer: data.slice(end..),
                })
            }
            Some(_) => Err(Error::UnreadableBody),
        }
    }

    /// The append time, the flags and what there is of the batch, from the start of a records body.
    pub(crate) fn split_records_prefix(data: &[u8]) -> Option<(i64, u8, &[u8])> {
        let (prefix, batch) = data.split_at_checked(BATCH_AT)?;
        Some(((&prefix[APPENDED_AT..]).get_i64_le(), prefix[FLAGS_AT] & !HAS_TRAILER, batch))
    }

    pub fn encode(&self) -> Bytes {
        match self {
            Self::Empty => Bytes::new(),
            Self::Members(payload) => [&[MEMBERS], &payload[..]].concat().into(),
            Self::Command(payload) => [&[COMMAND], &payload[..]].concat().into(),
            Self::Records { appended_ms, flags, batch, trailer } => {
                let mut data = records_body(*appended_ms, *flags, batch, trailer.len());
                add_trailer(&mut data, trailer);
                data.into()
            }
        }
    }
}

/// The size of the records body that `data` begins with, according to its batch, without a trailer.
pub(crate) fn records_body_bytes(data: &[u8]) -> Option<usize> {
    let batch = data.get(BATCH_AT..).filter(|_| data[0] == RECORDS)?;
    Some(BATCH_AT + Header::parse(batch).ok()?.batch_bytes())
}

/// Of a records body.
pub(crate) fn has_trailer(data: &[u8]) -> bool {
    data[FLAGS_AT] & HAS_TRAILER != 0
}

fn add_trailer(data: &mut Vec<u8>, trailer: &[u8]) {
    if !trailer.is_empty() {
        data[FLAGS_AT] |= HAS_TRAILER;
        data.put_slice(trailer);
    }
}

fn records_body(appended_ms: i64, flags: u8, batch: &[u8], trailer_bytes: usize) -> Vec<u8> {
    let mut data = Vec::with_capacity(BATCH_AT + batch.len() + trailer_bytes);
    data.put_slice(&[RECORDS, flags]);
    data.put_i64_le(appended_ms);
    data.put_slice(batch);
    data
}

/// A records body that lacks only its offsets. The batch is copied when this is made, so that
/// placing it, which happens under a lock, writes just a few bytes.
#[derive(Clone, Debug)]
pub struct UnplacedRecords(Vec<u8>);

impl UnplacedRecords {
    /// The batch must have been validated.
    pub fn new(batch: &[u8], flags: u8) -> Self {
        Self::with_room(batch, flags, 0)
    }

    /// A trailer of up to this size can then be added without copying the batch again.
    pub fn with_room(batch: &[u8], flags: u8, trailer_bytes: usize) -> Self {
        Self(records_body(0, flags, batch, trailer_bytes))
    }

    pub fn add_trailer(&mut self, trailer: &[u8]) {
        add_trailer(&mut self.0, trailer);
    }

    pub fn header(&self) -> Header<'_> {
        Header::parse(&self.0[BATCH_AT..]).expect("the batch was validated")
    }

    /// Reads the whole batch, to renew its checksum.
    pub fn stamp_log_append_time(&mut self, unix_ms: i64) {
        guichet_records::stamp_log_append_time(&mut self.0[BATCH_AT..], unix_ms);
    }

    /// Gives the entry's data.
    pub fn place(mut self, base_offset: Offset, leader_epoch: i32, appended_ms: i64) -> Bytes {
        self.0[APPENDED_AT..BATCH_AT].copy_from_slice(&appended_ms.to_le_bytes());
        guichet_records::place(&mut self.0[BATCH_AT..], base_offset, leader_epoch);
        self.0.into()
    }
}
