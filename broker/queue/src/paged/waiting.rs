use std::num::NonZeroU64;

use bytes::{Buf, BufMut};
use guichet_model::Offset;
use prost::encoding::{decode_varint, encode_varint};

use crate::{Lane, Offsets, TenantHash};

/// The first byte has the priority, and says which fields follow the first offset.
const PRIORITY: u8 = 0x0f;
const HAS_WIDTH: u8 = 0x10;
const HAS_TIME: u8 = 0x20;
const HAS_TENANT: u8 = 0x40;

/// Neighbouring records that wait alike. They are ordered by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waiting {
    /// Unix time, or 0.
    pub time_ms: i64,
    start: Offset,
    end: Offset,
    pub lane: Lane,
}

impl Waiting {
    pub(super) const MAX_BYTES: usize = 1 + 3 * 10 + 8;

    pub fn new(offsets: Offsets, time_ms: i64, lane: Lane) -> Self {
        Self { time_ms, start: offsets.start, end: offsets.end, lane }
    }

    pub fn offsets(&self) -> Offsets {
        self.start..self.end
    }

    pub(super) fn encode(&self, bytes: &mut Vec<u8>) {
        let (head, width) = (bytes.len(), self.end.abs_diff(self.start));
        bytes.push(self.lane.priority & PRIORITY);
        encode_varint(self.start as u64, bytes);
        if width != 1 {
            bytes[head] |= HAS_WIDTH;
            encode_varint(width, bytes);
        }
        if self.time_ms != 0 {
            bytes[head] |= HAS_TIME;
            encode_varint(self.time_ms as u64, bytes);
        }
        if let Some(tenant) = self.lane.tenant {
            bytes[head] |= HAS_TENANT;
            bytes.put_u64_le(tenant.0.get());
        }
    }

    /// `None` at the end of the bytes.
    pub(super) fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let head = bytes.try_get_u8().ok()?;
        let start = decode_varint(bytes).ok()? as Offset;
        let width = if head & HAS_WIDTH == 0 { 1 } else { decode_varint(bytes).ok()? };
        let time_ms = if head & HAS_TIME == 0 { 0 } else { decode_varint(bytes).ok()? as i64 };
        let tenant = if head & HAS_TENANT == 0 { 0 } else { bytes.try_get_u64_le().ok()? };
        let lane =
            Lane { priority: head & PRIORITY, tenant: NonZeroU64::new(tenant).map(TenantHash) };
        Some(Self::new(start..start.saturating_add_unsigned(width), time_ms, lane))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_entries() {
        let encoded = |waiting: Waiting| {
            let mut bytes = Vec::new();
            waiting.encode(&mut bytes);
            bytes
        };
        let lane = Lane { priority: 9, tenant: Some(TenantHash::of(b"a")) };
        let corpus = [Waiting::new(5..6, 0, Lane::PLAIN), Waiting::new(5..900, 1 << 41, lane)];
        guichet_fuzz::run(10_000, &corpus.map(encoded), |_, mut bytes| {
            let Some(waiting) = Waiting::decode(&mut bytes) else { return false };
            let again = encoded(waiting);
            assert!(again.len() <= Waiting::MAX_BYTES);
            assert_eq!(Waiting::decode(&mut &again[..]), Some(waiting));
            true
        });
    }
}
