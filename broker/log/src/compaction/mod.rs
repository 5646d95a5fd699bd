//! Keeps only the latest record of each key.
//!
//! A pass reads the keys of the records that no pass has seen, then rewrites the sealed segments
//! from the oldest on. It runs beside the writer, which only swaps the finished files in. Records
//! keep their offsets, and entries their indexes. [`Thinning`] does the same for retention.
//!
//! Aborted records go, and so do markers: a fetch knows what is aborted without them.

mod duplicates;
mod keys;
mod progress;
mod thinning;

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};

use guichet_model::Offset;
use guichet_records::{Batch, Malformed, Opened, Record};

use crate::manifest::Layout;
use crate::scratch::{Scratch, SegmentWriter};
use crate::{Body, DataDir, Entry, Error, LogReader, Result, Summary};
pub(crate) use duplicates::Duplicates;
use keys::LatestOffsets;
pub use keys::MAX_KEYS;
pub use progress::Progress;
pub use thinning::{Measured, Needed, Thinning};

/// What one pass may do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// Only segments that end by this index are touched. The checkpoint must have reached it.
    pub through_index: u64,
    /// Records from here on neither go nor replace others. No transaction is open below it.
    pub end_offset: Offset,
    /// Tombstones that an earlier pass has seen go if they are below this offset.
    pub tombstones_below: Offset,
    /// Segments are merged only if all their records were appended within so long, because
    /// retention waits for the newest record of a segment.
    pub merge_within_ms: i64,
    /// The pass ends early once it has met so many keys, which bounds its memory.
    pub max_keys: usize,
}

/// What its transaction has made of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Committed,
    /// Committed, after another record with its de-duplication id.
    Duplicate,
    Aborted,
}

/// One step of a pass, for [`Log::rewrite`](crate::Log::rewrite). Dropping it deletes its file.
#[derive(Debug)]
pub struct Rewrite {
    pub(crate) reader: LogReader,
    pub(crate) installed_at: u64,
    pub(crate) change: Change,
}

#[derive(Debug)]
pub(crate) enum Change {
    Replace { old: Vec<Summary>, new: Option<(Summary, Scratch)> },
    Finish(Progress),
}

/// A pass. Each [`Rewrite`] must have been accepted by the log before the next is asked for: a
/// tombstone may go only after all that it deletes.
pub struct Compaction {
    reader: LogReader,
    data: DataDir,
    plan: Plan,
    standing: Box<dyn Fn(Offset) -> Standing + Send>,
    is_cancelled: Box<dyn Fn() -> bool + Send>,
    installed_at: u64,
    /// `None` once the pass has finished.
    progress: Option<Progress>,
    segments: VecDeque<Summary>,
    latest: LatestOffsets,
    first_tombstone: Option<Offset>,
}

impl Compaction {
    /// Reads the keys. Once `is_cancelled` says so, any call soon fails with [`Error::Closed`].
    pub fn begin(
        data: DataDir,
        reader: LogReader,
        mut plan: Plan,
        standing: impl Fn(Offset) -> Standing + Send + 'static,
        is_cancelled: impl Fn() -> bool + Send + 'static,
    ) -> Result<Self> {
        let Layout { sealed, compaction: progress, installed_at, .. } = reader.layout();
        let segments: VecDeque<_> =
            sealed.into_iter().take_while(|it| it.last_index <= plan.through_index).collect();
        let last_batch_end = segments.iter().map(|it| it.end_offset).max().unwrap_or(0);
        let first_offset =
            segments.iter().find(|it| it.has_records()).map_or(0, |it| it.base_offset);
        plan.end_offset = plan.end_offset.min(last_batch_end);
        plan.tombstones_below = plan.tombstones_below.min(progress.clean_below());
        let dirty = progress.clean_below().max(first_offset)..plan.end_offset;
        let mut pass = Self {
            latest: LatestOffsets::new(dirty.clone(), plan.max_keys),
            standing: Box::new(standing),
            is_cancelled: Box::new(is_cancelled),
            progress: Some(progress),
            first_tombstone: None,
            reader,
            data,
            plan,
            installed_at,
            segments,
        };
        pass.read_keys(dirty)?;
        let end = pass.plan.end_offset;
        let reached = pass.segments.iter().position(|it| it.has_records() && it.base_offset >= end);
        pass.segments.truncate(reached.unwrap_or(usize::MAX));
        Ok(pass)
    }

    /// Does the next step. The clock is read when the pass ends, and its tombstones begin to age.
    pub fn next_rewrite(&mut self, unix_ms: impl FnOnce() -> i64) -> Result<Option<Rewrite>> {
        let change = loop {
            let old = self.next_group();
            match old[..] {
                [] => {
                    let Some(mut progress) = self.progress.take() else { return Ok(None) };
                    progress.note_pass(self.plan.end_offset, self.first_tombstone, unix_ms());
                    break Change::Finish(progress);
                }
                [only] if !self.would_lose_records(&only)? => {}
                _ => break self.copy(old)?,
            }
        };
        Ok(Some(Rewrite { reader: self.reader.clone(), installed_at: self.installed_at, change }))
    }

    fn read_keys(&mut self, dirty: Range<Offset>) -> Result<()> {
        let overlaps = |it: &&Summary| it.end_offset > dirty.start && it.base_offset < dirty.end;
        for segment in self.segments.iter().filter(overlaps).copied().collect::<Vec<_>>() {
            let full_at = self.each_chunk(&segment, |pass, entries| {
                for entry in &entries {
                    let Some(batch) = pass.open(entry, &dirty)? else { continue };
                    if batch.header().is_control() {
                        continue;
                    }
                    let Body::Records { trailer, .. } = Body::decode(&entry.data)? else {
                        continue;
                    };
                    let duplicates = Duplicates::of(&trailer)?;
                    for record in batch.records() {
                        let Record { offset, key, .. } = record.map_err(|e| pass.damaged(e))?;
                        // No share group gets a duplicate, so it must not replace the job.
                        if let Some(key) = key.filter(|_| dirty.contains(&offset))
                            && !duplicates.contains(offset - batch.header().base_offset())
                            && (pass.standing)(offset) == Standing::Committed
                            && !pass.latest.insert(key, offset)
                        {
                            return Ok(ControlFlow::Break(offset));
                        }
                    }
                }
                Ok(ControlFlow::Continue(()))
            })?;
            if let Some(offset) = full_at {
                self.plan.end_offset = offset;
                break;
            }
        }
        Ok(())
    }

    /// The next segments that together fit in one.
    fn next_group(&mut self) -> Vec<Summary> {
        let mut group = Vec::new();
        let (mut bytes, mut since_ms) = (0, None);
        while let Some(next) = self.segments.pop_front_if(|next| {
            bytes += next.entries_bytes;
            let in_time = !next.has_records()
                || next.last_appended_ms - *since_ms.get_or_insert(next.first_appended_ms)
                    <= self.plan.merge_within_ms;
            group.is_empty() || (in_time && bytes <= self.reader.segment_bytes())
        }) {
            group.push(next);
        }
        group
    }

    /// A segment that would not is left as it is, which saves the write and keeps it usable by Raft.
    fn would_lose_records(&mut self, segment: &Summary) -> Result<bool> {
        let found = self.each_chunk(segment, |pass, entries| {
            for entry in entries.iter().filter(|entry| entry.batch_header().is_some()) {
                if pass.filter(entry)?.as_ref() != Some(entry) {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(found.is_some() || !segment.has_records())
    }

    fn copy(&mut self, old: Vec<Summary>) -> Result<Change> {
        let scratch = self.data.scratch()?;
        let mut writer = SegmentWriter::create(&scratch, 0, old[0].first_index)?;
        for segment in &old {
            self.each_chunk(segment, |pass, entries| {
                let kept = entries.iter().filter_map(|entry| pass.filter(entry).transpose());
                writer.append(&kept.collect::<Result<Vec<_>>>()?)?;
                Ok(ControlFlow::<()>::Continue(()))
            })?;
        }
        let new = (writer.size_bytes() > 0).then(|| writer.seal()).transpose()?;
        Ok(Change::Replace { old, new: new.map(|new| (new, scratch)) })
    }

    /// What is left of an entry. Commands go, since the checkpoint holds their effect.
    fn filter(&mut self, entry: &Entry) -> Result<Option<Entry>> {
        let Body::Records { appended_ms, flags, trailer, .. } = Body::decode(&entry.data)? else {
            return Ok(None);
        };
        let Some(whole) = self.open(entry, &(0..self.plan.end_offset))? else {
            return Ok(Some(entry.clone()));
        };
        // It stays even if it is emptied, or readers could never reach the end of the partition, or
        // the start of an open transaction.
        let is_last = whole.header().next_offset() >= self.plan.end_offset;
        if whole.header().is_control() {
            return Ok(is_last.then(|| entry.clone()));
        }
        let batch = whole.retain(|record| self.keeps(record)).map_err(|e| self.damaged(e))?;
        let header = batch.header();
        if header.record_count() == 0 && !is_last {
            return Ok(None);
        }
        if header.record_count() == whole.header().record_count() {
            return Ok(Some(entry.clone()));
        }
        let trailer = Duplicates::of(&trailer)?.into_trailer();
        let data =
            Body::Records { appended_ms, flags, batch: batch.into_bytes(), trailer }.encode();
        Ok(Some(Entry { data, ..*entry }))
    }

    /// A record without a key, from before the topic was compacted, is never replaced.
    fn keeps(&mut self, record: &Record<'_>) -> bool {
        let offset = record.offset;
        if offset < self.plan.end_offset && (self.standing)(offset) == Standing::Aborted {
            return false;
        }
        let Some(key) = record.key.filter(|_| offset < self.plan.end_offset) else { return true };
        let is_tombstone = record.value.is_none();
        let is_replaced = self.latest.get(key).is_some_and(|latest| latest > offset);
        if is_replaced || (is_tombstone && offset < self.plan.tombstones_below) {
            return false;
        }
        if is_tombstone {
            self.first_tombstone.get_or_insert(offset);
        }
        true
    }

    /// The entry's batch, if it has one that overlaps `offsets`.
    fn open(&self, entry: &Entry, offsets: &Range<Offset>) -> Result<Option<Opened>> {
        let Body::Records { batch, .. } = Body::decode(&entry.data)? else { return Ok(None) };
        let batch = Batch::new(batch).map_err(|cause| self.damaged(cause))?;
        let header = batch.header();
        let overlaps = header.next_offset() > offsets.start && header.base_offset() < offsets.end;
        overlaps.then(|| batch.open().map_err(|cause| self.damaged(cause))).transpose()
    }

    fn each_chunk<T>(
        &mut self,
        segment: &Summary,
        mut visit: impl FnMut(&mut Self, Vec<Entry>) -> Result<ControlFlow<T>>,
    ) -> Result<Option<T>> {
        let reader = self.reader.clone();
        for span in reader.of_sealed(segment, || segment.chunks(reader.directory()))? {
            if (self.is_cancelled)() {
                return Err(Error::Closed);
            }
            let read = || segment.read_entries(reader.directory(), span.clone());
            if let ControlFlow::Break(found) = visit(self, reader.of_sealed(segment, read)?)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn damaged(&self, cause: Malformed) -> Error {
        Error::damaged(self.reader.directory(), cause)
    }
}
