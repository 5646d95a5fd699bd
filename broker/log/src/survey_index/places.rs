//! Where the records of a stretch lie in their segment, in pieces that can each be read and verified.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use crc_fast::crc32_iscsi;
use guichet_model::Offset;
use guichet_records::{Batch, HEADER_BYTES, Header};
use prost::Message;

use super::Picked;
use super::file::read_checked;
use crate::compaction::Duplicates;
use crate::entry::RECORDS_PREFIX_BYTES;
use crate::reader::Seek;
use crate::{Body, Entry, Error, Result, Summary, frame, segment};

/// A piece is no larger, unless one record or one entry is.
const PIECE_BYTES: usize = 4 << 10;
/// A smaller batch is read whole.
const MIN_DIVIDED_BYTES: usize = 2 * PIECE_BYTES;

/// The pieces of all rows cover the stretch's offsets, each from where the one before ends.
#[derive(Message)]
pub(super) struct Places {
    #[prost(message, repeated, tag = "1")]
    rows: Vec<Row>,
}

/// Pieces that follow each other in the segment: whole entries, or the records of one batch.
#[derive(Message)]
struct Row {
    #[prost(uint64, tag = "1")]
    position: u64,
    #[prost(uint32, repeated, tag = "2")]
    sizes: Vec<u32>,
    /// How many offsets each piece covers.
    #[prost(uint64, repeated, tag = "3")]
    widths: Vec<u64>,
    #[prost(message, optional, tag = "4")]
    divided: Option<Divided>,
}

/// What makes an entry of some of a batch's records.
#[derive(Message)]
struct Divided {
    #[prost(uint64, tag = "1")]
    index: u64,
    /// The entry's body up to its first record.
    #[prost(bytes = "vec", tag = "2")]
    prefix: Vec<u8>,
    #[prost(bytes = "bytes", tag = "3")]
    duplicates: Bytes,
    /// Of each piece. Whole entries have their own.
    #[prost(fixed32, repeated, tag = "4")]
    checksums: Vec<u32>,
}

impl Places {
    /// Of the entries from `position` on, whose batches begin no earlier than `offset`.
    pub fn of(mut position: u64, mut offset: Offset, entries: &[Entry]) -> Result<Self> {
        let mut rows = Vec::<Row>::new();
        for entry in entries {
            let end = entry.batch_header().map_or(offset, |(_, batch)| batch.next_offset());
            if let Some(row) = Row::dividing(entry, position, offset)? {
                rows.push(row);
            } else {
                if rows.last().is_none_or(|row| row.divided.is_some()) {
                    rows.push(Row { position, ..Row::default() });
                }
                let row = rows.last_mut().expect("there is one now");
                row.add(frame::size(entry) as usize, end.abs_diff(offset));
            }
            (position, offset) = (position + frame::size(entry), end);
        }
        Ok(Self { rows })
    }

    /// Reads the piece that has `offset`, in a stretch that begins at `start`.
    pub fn read(
        &self,
        directory: &Path,
        segment: &Summary,
        mut start: Offset,
        offset: Offset,
    ) -> Result<Picked> {
        for row in &self.rows {
            let mut position = row.position;
            for (number, (&size, &width)) in row.sizes.iter().zip(&row.widths).enumerate() {
                let offsets = start..start.saturating_add_unsigned(width);
                let span = position..position + u64::from(size);
                (start, position) = (offsets.end, span.end);
                if offsets.is_empty() || offsets.end <= offset {
                    continue;
                }
                let Some(divided) = &row.divided else {
                    let entries = segment.read_entries(directory, span)?;
                    return Ok(Picked::Whole(Seek::offset(offset).keep(entries)));
                };
                let path = segment::path(directory, segment.id);
                let records = read_checked(&path, span.start, size, divided.checksums[number])?;
                let part = divided.part(&records, offsets).map(Picked::Part);
                return part.ok_or_else(|| Error::damaged(&path, "a piece is not whole records"));
            }
        }
        Ok(Picked::Whole(Vec::new()))
    }
}

impl Row {
    /// `None` unless the entry has a large batch that is not compressed.
    fn dividing(entry: &Entry, position: u64, mut offset: Offset) -> Result<Option<Self>> {
        let Body::Records { batch, trailer, .. } = Body::decode(&entry.data)? else {
            return Ok(None);
        };
        let batch = Batch::new(batch).map_err(|_| Error::UnreadableBody)?;
        let header = batch.header();
        if entry.data.len() < MIN_DIVIDED_BYTES
            || header.is_compressed()
            || header.record_count() == 0
        {
            return Ok(None);
        }
        let position = position + (frame::HEADER_BYTES + RECORDS_PREFIX_BYTES) as u64;
        let mut row = Self { position, ..Self::default() };
        for record in batch.open().map_err(|_| Error::UnreadableBody)?.records() {
            let record = record.map_err(|_| Error::UnreadableBody)?;
            row.add(record.encoded_bytes(), (record.offset + 1).abs_diff(offset));
            offset = record.offset + 1;
        }
        *row.widths.last_mut().expect("it has a record") += header.next_offset().abs_diff(offset);

        let mut records = batch.bytes().slice(HEADER_BYTES..);
        let checksums = row.sizes.iter().map(|size| crc32_iscsi(&records.split_to(*size as usize)));
        row.divided = Some(Divided {
            index: entry.index,
            prefix: entry.data[..RECORDS_PREFIX_BYTES].to_vec(),
            duplicates: Duplicates::of(&trailer)?.into_trailer(),
            checksums: checksums.collect(),
        });
        Ok(Some(row))
    }

    fn add(&mut self, size: usize, width: u64) {
        match self.sizes.last_mut().zip(self.widths.last_mut()) {
            Some((last_size, last_width)) if *last_size as usize + size <= PIECE_BYTES => {
                *last_size += size as u32;
                *last_width += width;
            }
            _ => {
                self.sizes.push(size as u32);
                self.widths.push(width);
            }
        }
    }
}

impl Divided {
    fn part(&self, records: &[u8], offsets: Range<Offset>) -> Option<Entry> {
        let (appended_ms, flags, header) = Body::split_records_prefix(&self.prefix)?;
        let base_offset = Header::parse(header).ok()?.base_offset();
        let offsets = offsets.start.max(base_offset)..offsets.end;
        let positions = offsets.start - base_offset..offsets.end - base_offset;
        let trailer = Duplicates::of(&self.duplicates).ok()?.of_part(positions).into_trailer();
        let batch = Batch::from_part(header, records, offsets).ok()?.into_bytes();
        let data = Body::Records { appended_ms, flags, batch, trailer }.encode();
        Some(Entry { index: self.index, term: 0, data })
    }
}
