//! Where the records of a stretch lie in their segment, in pieces that can each be read and verified.

use std::ops::Range;
use std::path::Path;

use bytes::{Buf, Bytes};
use crc_fast::crc32_iscsi;
use guichet_model::Offset;
use guichet_records::{Batch, HEADER_BYTES, Header};
use prost::Message;
use prost::encoding::{decode_varint, encode_varint};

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
    /// Packed by hand, so that a look-up allocates nothing for them. See [`Piece`].
    #[prost(bytes = "bytes", tag = "2")]
    pieces: Bytes,
    #[prost(message, optional, tag = "4")]
    divided: Option<Divided>,
}

/// What makes an entry of some of a batch's records.
#[derive(Message)]
struct Divided {
    #[prost(uint64, tag = "1")]
    index: u64,
    /// The entry's body up to its first record.
    #[prost(bytes = "bytes", tag = "2")]
    prefix: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    duplicates: Bytes,
    /// Of each piece, in 4 bytes. Whole entries have their own.
    #[prost(bytes = "bytes", tag = "4")]
    checksums: Bytes,
}

/// Stored as two varints.
struct Piece {
    size: u64,
    /// How many offsets it covers.
    width: u64,
}

/// A row that is being made.
struct Draft {
    position: u64,
    pieces: Vec<Piece>,
    divided: Option<Divided>,
}

impl Places {
    /// Of the entries from `position` on, whose batches begin no earlier than `offset`.
    pub fn of(mut position: u64, mut offset: Offset, entries: &[Entry]) -> Result<Self> {
        let mut rows = Vec::<Draft>::new();
        for entry in entries {
            let end = entry.batch_header().map_or(offset, |(_, batch)| batch.next_offset());
            if let Some(row) = Draft::dividing(entry, position, offset)? {
                rows.push(row);
            } else {
                if rows.last().is_none_or(|row| row.divided.is_some()) {
                    rows.push(Draft::at(position));
                }
                let row = rows.last_mut().expect("there is one now");
                row.add(frame::size(entry) as usize, end.abs_diff(offset));
            }
            (position, offset) = (position + frame::size(entry), end);
        }
        Ok(Self { rows: rows.into_iter().map(Draft::finish).collect() })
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
            for (number, Piece { size, width }) in row.pieces().enumerate() {
                let offsets = start..start.saturating_add_unsigned(width);
                let span = position..position + size;
                (start, position) = (offsets.end, span.end);
                if offsets.is_empty() || offsets.end <= offset {
                    continue;
                }
                let Some(divided) = &row.divided else {
                    let entries = segment.read_entries(directory, span)?;
                    return Ok(Picked::Whole(Seek::offset(offset).keep(entries)));
                };
                let path = segment::path(directory, segment.id);
                let checksum =
                    divided.checksums.as_chunks().0.get(number).copied().unwrap_or_default();
                let records =
                    read_checked(&path, span.start, size as u32, u32::from_le_bytes(checksum))?;
                let part = divided.part(&records, offsets).map(Picked::Part);
                return part.ok_or_else(|| Error::damaged(&path, "a piece is not whole records"));
            }
        }
        Ok(Picked::Whole(Vec::new()))
    }
}

impl Row {
    fn pieces(&self) -> impl Iterator<Item = Piece> {
        let mut rest = &self.pieces[..];
        std::iter::from_fn(move || {
            let size = rest.has_remaining().then(|| decode_varint(&mut rest))?.ok()?;
            Some(Piece { size, width: decode_varint(&mut rest).ok()? })
        })
    }
}

impl Draft {
    fn at(position: u64) -> Self {
        Self { position, pieces: Vec::new(), divided: None }
    }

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
        let mut row = Self::at(position);
        for record in batch.open().map_err(|_| Error::UnreadableBody)?.records() {
            let record = record.map_err(|_| Error::UnreadableBody)?;
            row.add(record.encoded_bytes(), (record.offset + 1).abs_diff(offset));
            offset = record.offset + 1;
        }
        row.pieces.last_mut().expect("it has a record").width +=
            header.next_offset().abs_diff(offset);

        let mut records = batch.bytes().slice(HEADER_BYTES..);
        let checksums =
            row.pieces.iter().map(|it| crc32_iscsi(&records.split_to(it.size as usize)));
        row.divided = Some(Divided {
            index: entry.index,
            prefix: entry.data.slice(..RECORDS_PREFIX_BYTES),
            duplicates: Duplicates::of(&trailer)?.into_trailer(),
            checksums: checksums.flat_map(u32::to_le_bytes).collect(),
        });
        Ok(Some(row))
    }

    fn add(&mut self, size: usize, width: u64) {
        match self.pieces.last_mut() {
            Some(last) if last.size as usize + size <= PIECE_BYTES => {
                last.size += size as u64;
                last.width += width;
            }
            _ => self.pieces.push(Piece { size: size as u64, width }),
        }
    }

    fn finish(self) -> Row {
        let mut pieces = Vec::new();
        let numbers = self.pieces.iter().flat_map(|it| [it.size, it.width]);
        numbers.for_each(|number| encode_varint(number, &mut pieces));
        Row { position: self.position, pieces: pieces.into(), divided: self.divided }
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
