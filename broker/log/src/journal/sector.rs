//! The journal's format. Each sector stands alone, with a checksum, and says whose bytes it holds.
//!
//! A disk writes a sector whole or not at all. So a write that did not finish leaves sound sectors
//! of an earlier lap, or zeros, and a bad checksum is always damage.
//!
//! Its 512 bytes are a CRC-32C of the rest (4), the version (1), the log (8), the replica (8), the
//! manifest's revision (8), the append's position (4) and length (4) in the segment, the sector's
//! number (2), and then the segment's bytes. Integers are little-endian.

use bytes::{Buf, BufMut};
use guichet_model::{LogId, ReplicaId};

use crate::disk::SECTOR_BYTES;
use crate::stored::VERSION;

const CHECKSUM_BYTES: usize = 4;
const HEADER_BYTES: usize = CHECKSUM_BYTES + 1 + 3 * 8 + 2 * 4 + 2;
const PAYLOAD_BYTES: usize = SECTOR_BYTES - HEADER_BYTES;

/// What one log appended for one sync: the bytes from `start` to `end` of its active segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run {
    pub log: LogId,
    pub replica: ReplicaId,
    /// Of the log's manifest. A log syncs before it writes another, which so voids its runs.
    pub revision: u64,
    pub start: u64,
    pub end: u64,
}

pub enum Sector {
    /// The one of this number, from 0, in its run.
    Of(Run, u16),
    Blank,
    Damaged,
    Newer(u8),
}

/// At least two, so that one is left to tell whose the other was if that is damaged.
pub fn sectors_for(bytes: u64) -> u64 {
    bytes.div_ceil(PAYLOAD_BYTES as u64).max(2)
}

pub fn payload(sector: &[u8; SECTOR_BYTES]) -> &[u8] {
    &sector[HEADER_BYTES..]
}

impl Run {
    pub fn sectors(&self) -> u64 {
        sectors_for(self.end - self.start)
    }

    pub fn encode(&self, bytes: &[u8], out: &mut Vec<u8>) {
        let mut pieces = bytes.chunks(PAYLOAD_BYTES);
        for number in 0..self.sectors() {
            let at = out.len();
            out.put_u32_le(0);
            out.put_u8(VERSION);
            out.put_u64_le(self.log.0);
            out.put_u64_le(self.replica.0);
            out.put_u64_le(self.revision);
            // A segment is far smaller than 4 GiB.
            out.put_u32_le(self.start as u32);
            out.put_u32_le((self.end - self.start) as u32);
            out.put_u16_le(number as u16);
            out.put_slice(pieces.next().unwrap_or_default());
            out.resize(at + SECTOR_BYTES, 0);
            let (checksum, rest) = out[at..].split_at_mut(CHECKSUM_BYTES);
            checksum.copy_from_slice(&crc_fast::crc32_iscsi(rest).to_le_bytes());
        }
    }
}

impl Sector {
    pub fn decode(sector: &[u8; SECTOR_BYTES]) -> Self {
        let mut fields = &sector[..];
        if fields.get_u32_le() != crc_fast::crc32_iscsi(fields) {
            return if *sector == [0; SECTOR_BYTES] { Self::Blank } else { Self::Damaged };
        }
        match fields.get_u8() {
            VERSION => {}
            version => return Self::Newer(version),
        }
        let (log, replica) = (LogId(fields.get_u64_le()), ReplicaId(fields.get_u64_le()));
        let (revision, start) = (fields.get_u64_le(), u64::from(fields.get_u32_le()));
        let end = start + u64::from(fields.get_u32_le());
        Self::Of(Run { log, replica, revision, start, end }, fields.get_u16_le())
    }
}
