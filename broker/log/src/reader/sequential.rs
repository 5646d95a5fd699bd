//! Small reads that each begin where the last one ended, as in the draining of a backlog.
//!
//! The index leads only to within 32 KiB of a batch, which would be most of such a read.

use bytes::Bytes;
use guichet_model::Offset;

use super::{LogReader, SPAN_SLACK_BYTES, Seek};
use crate::frame::{self, HEADER_BYTES, Header};
use crate::{Entry, Result, disk, segment};

/// Enough for a few settlements and the header of the frame after them.
const LOOKAHEAD_BYTES: u64 = 512;

/// Where the last read ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cursor {
    /// Of the view and the segment that `position` is valid in.
    place: (u64, u64),
    /// No batch from this offset on comes before `position`.
    offset: Offset,
    position: u64,
    /// Of the frame that starts there, or 0. Only a hint, since its checksum was not seen.
    frame_bytes: u64,
}

impl LogReader {
    /// As [`records`](Self::records), but it may stop earlier, after the first batch.
    pub fn next_records(
        &self,
        from_offset: Offset,
        through_index: u64,
        max_bytes: usize,
    ) -> Result<Vec<Entry>> {
        if max_bytes as u64 <= 2 * SPAN_SLACK_BYTES {
            let read = || self.read_from_cursor(from_offset, through_index, max_bytes as u64);
            // The first may do no more than pass some settlements, and learn the batch's size.
            for _ in 0..2 {
                let entries = self.consistently(read)?;
                if !entries.is_empty() {
                    return Ok(entries);
                }
            }
        }
        // This also tells damage from a frame that was merely read in part.
        self.records(from_offset, through_index, max_bytes)
    }

    /// The least that a read of the batch at `offset` takes from its file, going by the index.
    pub fn read_bytes_at(&self, offset: Offset, through_index: u64) -> Result<u64> {
        let found = self.consistently(|| self.locate(Seek::offset(offset), through_index, 0))?;
        Ok(found.map_or(0, |(_, span)| span.end - span.start))
    }

    /// Makes one read, and stops at the first frame that is not whole and sound.
    fn read_from_cursor(&self, from: Offset, through: u64, mut room: u64) -> Result<Vec<Entry>> {
        let (mut seek, epoch) = (Seek::offset(from), self.0.view.read().epoch);
        let Some((segment, span)) = self.locate(seek, through, room)? else {
            return Ok(Vec::new());
        };
        let place = (epoch, segment.id);
        let cursor = (self.0.cursor.lock().take())
            .filter(|it| (it.place, it.offset) == (place, from) && span.contains(&it.position));
        let span = cursor.map_or(span.clone(), |it| {
            it.position..span.end.min(it.position + room.max(it.frame_bytes))
        });
        let end = segment.entries_bytes.min(span.end + LOOKAHEAD_BYTES);
        let path = segment::path(self.directory(), segment.id);
        let mut bytes = disk::read_at(&path, span.start, end - span.start)?;

        let (mut entries, mut cursor) = (Vec::new(), None);
        let mut expected = segment.first_index..=segment.last_index.min(through);
        while let Some(entry) = frame::take(&mut bytes).filter(|it| expected.contains(&it.index)) {
            expected = entry.index + 1..=*expected.end();
            if seek.pass(&entry) {
                let size = entry.data.len() as u64;
                if size > room && !entries.is_empty() {
                    break;
                }
                room = room.saturating_sub(size);
                // A slice would keep all that was read, which no cache counts.
                entries.push(Entry { data: Bytes::copy_from_slice(&entry.data), ..entry });
            }
            if let Seek::Batches { offset, .. } = seek {
                let frame_bytes = Header::at(&bytes).map_or(0, |it| HEADER_BYTES + it.data_bytes());
                let (position, frame_bytes) = (end - bytes.len() as u64, frame_bytes as u64);
                cursor = Some(Cursor { place, offset, position, frame_bytes });
            }
        }
        *self.0.cursor.lock() = cursor.map(Box::new);
        Ok(entries)
    }
}
