//! A batch made of some records of a stored one, without reading the rest.

use std::ops::Range;

use guichet_model::Offset;

use crate::header::{HEADER_BYTES, at, put};
use crate::{Batch, Header, Malformed, NO_TIMESTAMP, varint};

impl Batch {
    /// `records` are all that the uncompressed batch with this `header` has within `offsets`. The
    /// result covers just those offsets, as if its producer had sent them apart.
    pub fn from_part(
        header: &[u8],
        mut records: &[u8],
        offsets: Range<Offset>,
    ) -> Result<Self, Malformed> {
        let source = Header::parse(header)?;
        let skipped = offsets.start - source.base_offset();
        let mut bytes = Vec::with_capacity(HEADER_BYTES + records.len());
        bytes.extend_from_slice(&header[..HEADER_BYTES]);
        let (mut count, mut max_timestamp, mut start) = (0i32, NO_TIMESTAMP, Vec::new());
        while !records.is_empty() {
            let Some([attributes, rest @ ..]) = varint::read_field(&mut records)? else {
                return Err(Malformed::Record("a record is empty"));
            };
            let mut rest = rest;
            let (time_delta, delta) = (varint::read_i64(&mut rest)?, varint::read_i64(&mut rest)?);
            if !offsets.contains(&source.base_offset().wrapping_add(delta)) {
                return Err(Malformed::Record("a record is outside the part"));
            }
            start.clear();
            start.push(*attributes);
            varint::write(&mut start, time_delta);
            varint::write(&mut start, delta - skipped);
            varint::write(&mut bytes, (start.len() + rest.len()) as i64);
            bytes.extend_from_slice(&start);
            bytes.extend_from_slice(rest);
            count += 1;
            max_timestamp = max_timestamp.max(source.base_timestamp().wrapping_add(time_delta));
        }
        let last_delta = (offsets.end - 1 - offsets.start) as i32;
        put(&mut bytes, at::BASE_OFFSET, offsets.start.to_be_bytes());
        put(&mut bytes, at::LAST_OFFSET_DELTA, last_delta.to_be_bytes());
        put(&mut bytes, at::RECORD_COUNT, count.to_be_bytes());
        if !source.has_log_append_time() {
            put(&mut bytes, at::MAX_TIMESTAMP, max_timestamp.to_be_bytes());
        }
        if source.base_sequence() >= 0 {
            let sequence = source.base_sequence().wrapping_add(skipped as i32) & i32::MAX;
            put(&mut bytes, at::BASE_SEQUENCE, sequence.to_be_bytes());
        }
        Ok(Self::sealed(bytes))
    }
}
