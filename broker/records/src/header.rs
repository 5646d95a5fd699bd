//! The fixed part of a batch, read and patched in place.

use guichet_model::{Offset, ProducerEpoch};

use crate::{Compression, Malformed};

pub const HEADER_BYTES: usize = 61;
pub const NO_TIMESTAMP: i64 = -1;

/// Where each field starts.
pub(crate) mod at {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
}

pub(crate) const MAGIC: u8 = 2;

// Every attribute is in the low byte of its big-endian field.
pub(crate) const FLAGS: usize = at::ATTRIBUTES + 1;
const CODEC: u8 = 0b111;
const LOG_APPEND_TIME: u8 = 1 << 3;
pub(crate) const TRANSACTIONAL: u8 = 1 << 4;
pub(crate) const CONTROL: u8 = 1 << 5;
const DELETE_HORIZON: u8 = 1 << 6;

/// A view of the first 61 bytes of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Header<'a>(&'a [u8; HEADER_BYTES]);

impl<'a> Header<'a> {
    /// Checks the format and that the length is possible, and nothing else.
    pub fn parse(batch: &'a [u8]) -> Result<Self, Malformed> {
        // Older formats keep their magic in the same place, and may be shorter than this header.
        if let Some(&magic) = batch.get(at::MAGIC).filter(|&&magic| magic != MAGIC) {
            return Err(Malformed::Magic(magic as i8));
        }
        let header = Self(batch.first_chunk().ok_or(Malformed::Length)?);
        let length = i32::from_be_bytes(header.field(at::LENGTH));
        if length < (HEADER_BYTES - at::LEADER_EPOCH) as i32 {
            return Err(Malformed::Length);
        }
        Ok(header)
    }

    pub(crate) fn of_parsed(batch: &'a [u8]) -> Self {
        Self(batch.first_chunk().expect("a parsed batch has a header"))
    }

    fn field<const N: usize>(self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("fields lie within the header")
    }

    /// The size of the whole batch, header included.
    pub fn batch_bytes(self) -> usize {
        at::LEADER_EPOCH + u32::from_be_bytes(self.field(at::LENGTH)) as usize
    }

    pub fn base_offset(self) -> Offset {
        i64::from_be_bytes(self.field(at::BASE_OFFSET))
    }

    pub fn last_offset_delta(self) -> i32 {
        i32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA))
    }

    /// The last offset that the batch covers. Compaction may have removed its record.
    pub fn last_offset(self) -> Offset {
        self.base_offset().saturating_add(self.last_offset_delta().into())
    }

    /// The offset at which the next batch starts.
    pub fn next_offset(self) -> Offset {
        self.last_offset().saturating_add(1)
    }

    pub fn record_count(self) -> i32 {
        i32::from_be_bytes(self.field(at::RECORD_COUNT))
    }

    /// Whether some offset that the batch covers has no record.
    pub fn has_gaps(self) -> bool {
        i64::from(self.record_count()) != i64::from(self.last_offset_delta()) + 1
    }

    pub fn leader_epoch(self) -> i32 {
        i32::from_be_bytes(self.field(at::LEADER_EPOCH))
    }

    pub(crate) fn crc(self) -> u32 {
        u32::from_be_bytes(self.field(at::CRC))
    }

    pub fn compression(self) -> Result<Compression, Malformed> {
        Compression::from_id(self.0[FLAGS] & CODEC)
    }

    pub fn is_compressed(self) -> bool {
        self.0[FLAGS] & CODEC != 0
    }

    /// If so, every record's timestamp is the batch's maximum.
    pub fn has_log_append_time(self) -> bool {
        self.0[FLAGS] & LOG_APPEND_TIME != 0
    }

    pub fn is_transactional(self) -> bool {
        self.0[FLAGS] & TRANSACTIONAL != 0
    }

    pub fn is_control(self) -> bool {
        self.0[FLAGS] & CONTROL != 0
    }

    pub(crate) fn has_delete_horizon(self) -> bool {
        self.0[FLAGS] & DELETE_HORIZON != 0
    }

    pub fn base_timestamp(self) -> i64 {
        i64::from_be_bytes(self.field(at::BASE_TIMESTAMP))
    }

    pub fn max_timestamp(self) -> i64 {
        i64::from_be_bytes(self.field(at::MAX_TIMESTAMP))
    }

    /// Negative unless the producer is idempotent.
    pub fn producer_id(self) -> i64 {
        i64::from_be_bytes(self.field(at::PRODUCER_ID))
    }

    pub fn producer_epoch(self) -> i16 {
        i16::from_be_bytes(self.field(at::PRODUCER_EPOCH))
    }

    pub fn producer(self) -> ProducerEpoch {
        ProducerEpoch { id: self.producer_id(), epoch: self.producer_epoch() }
    }

    pub fn base_sequence(self) -> i32 {
        i32::from_be_bytes(self.field(at::BASE_SEQUENCE))
    }

    /// Sequences wrap from `i32::MAX` to 0.
    pub fn last_sequence(self) -> i32 {
        self.base_sequence().wrapping_add(self.last_offset_delta()) & i32::MAX
    }
}

/// Gives a batch its place in a partition. The checksum covers neither field.
pub fn place(batch: &mut [u8], base_offset: Offset, leader_epoch: i32) {
    put(batch, at::BASE_OFFSET, base_offset.to_be_bytes());
    put(batch, at::LEADER_EPOCH, leader_epoch.to_be_bytes());
}

/// Makes `unix_ms` the timestamp of every record. This reads the whole batch, for the checksum.
pub fn stamp_log_append_time(batch: &mut [u8], unix_ms: i64) {
    batch[FLAGS] |= LOG_APPEND_TIME;
    put(batch, at::MAX_TIMESTAMP, unix_ms.to_be_bytes());
    seal(batch);
}

pub(crate) fn put<const N: usize>(batch: &mut [u8], at: usize, field: [u8; N]) {
    batch[at..at + N].copy_from_slice(&field);
}

pub(crate) fn set_compression(batch: &mut [u8], compression: Compression) {
    batch[FLAGS] = batch[FLAGS] & !CODEC | compression as u8;
}

pub(crate) fn checksum(batch: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&batch[at::ATTRIBUTES..])
}

/// Sets the length and the checksum to match the rest.
pub(crate) fn seal(batch: &mut [u8]) {
    let length = i32::try_from(batch.len() - at::LEADER_EPOCH).expect("a batch is under 2 GiB");
    put(batch, at::LENGTH, length.to_be_bytes());
    put(batch, at::CRC, checksum(batch).to_be_bytes());
}
