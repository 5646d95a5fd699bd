//! The reading side of a log.

mod sequential;

use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use guichet_model::{Offset, ReplicaId};
use parking_lot::{Mutex, RwLock};

use crate::compaction::Progress;
use crate::manifest::{Layout, Manifest};
use crate::segment::{MAX_SEGMENT_BYTES, POINT_INTERVAL_BYTES, Point, Summary};
use crate::survey_index::SurveyIndex;
use crate::{Checkpoint, Entry, Error, Result};

/// The most that one read from a file aims for.
const MAX_SPAN_BYTES: u64 = 16 << 20;
/// A span runs from point to point, so it may need this much around what is looked for.
const SPAN_SLACK_BYTES: u64 = 2 * POINT_INTERVAL_BYTES;

/// Reads what the [`Log`](crate::Log) has written, synced or not, and verifies all that it reads.
///
/// It holds no descriptor, and no lock during I/O: a read that a truncation, a trim or a rewrite
/// overtook starts again. So the calls that return no `Result` never wait for the disk.
#[derive(Clone, Debug)]
pub struct LogReader(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    directory: PathBuf,
    view: RwLock<View>,
    /// The index of the sealed segment that was read last.
    cached_index: Mutex<Option<(Summary, Arc<[Point]>)>>,
    cursor: Mutex<Option<Box<sequential::Cursor>>>,
    survey_index: SurveyIndex,
}

#[derive(Debug)]
struct View {
    layout: Layout,
    sealed_bytes: u64,
    segment_bytes: u64,
    /// Rises before any bytes that the former layout described are changed.
    epoch: u64,
    closed: bool,
}

/// What a scan looks for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Seek {
    /// Entries from this index on.
    Index(u64),
    /// Batches that end after `offset` and reach `timestamp`.
    Batches { offset: Offset, timestamp: i64 },
}

impl Seek {
    pub fn offset(offset: Offset) -> Self {
        Self::Batches { offset: offset.max(0), timestamp: i64::MIN }
    }

    fn segment(self, layout: &Layout) -> Option<Summary> {
        let mut segments = layout.segments().copied();
        segments.find(|segment| match self {
            Self::Index(index) => segment.last_index >= index && segment.entries_bytes > 0,
            Self::Batches { offset, timestamp } => {
                segment.end_offset > offset && segment.max_timestamp >= timestamp
            }
        })
    }

    fn has_nothing_before(self, point: &Point) -> bool {
        match self {
            Self::Index(index) => point.index <= index,
            Self::Batches { offset, timestamp } => {
                point.end_offset <= offset || point.max_timestamp < timestamp
            }
        }
    }

    /// Whether `entry` is looked for. If it is, or comes later, the seek moves past it.
    fn pass(&mut self, entry: &Entry) -> bool {
        match self {
            Self::Index(index) => {
                let wanted = entry.index >= *index;
                *index = (entry.index + 1).max(*index);
                wanted
            }
            Self::Batches { offset, timestamp } => {
                entry.batch_header().is_some_and(|(_, batch)| {
                    let wanted =
                        batch.next_offset() > *offset && batch.max_timestamp() >= *timestamp;
                    *offset = batch.next_offset().max(*offset);
                    wanted
                })
            }
        }
    }

    /// Those that are looked for. A slice would keep all that was read, which no cache counts.
    pub fn keep(mut self, mut entries: Vec<Entry>) -> Vec<Entry> {
        let is_alone = entries.len() == 1;
        entries.retain(|entry| self.pass(entry));
        if !is_alone {
            entries.iter_mut().for_each(|entry| entry.data = Bytes::copy_from_slice(&entry.data));
        }
        entries
    }

    /// From the last point before what is looked for, to the last within `bytes` and the slack.
    /// If the very next point is further than that, to that one.
    fn span(self, segment: &Summary, points: &[Point], through: u64, bytes: u64) -> Range<u64> {
        let start = points.partition_point(|point| self.has_nothing_before(point)).max(1);
        let (from, later) = (points[start - 1].position, &points[start..]);
        let limit = from + bytes.min(MAX_SPAN_BYTES) + SPAN_SLACK_BYTES;
        let within = later.partition_point(|point| point.position <= limit)
            + usize::from(segment.entries_bytes <= limit);
        let end = within.saturating_sub(1).min(later.partition_point(|it| it.index <= through));
        from..later.get(end).map_or(segment.entries_bytes, |end| end.position)
    }
}

impl LogReader {
    /// The lowest index from which every entry is there, as Raft wrote it.
    pub fn first_index(&self) -> u64 {
        self.base().0 + 1
    }

    /// The index and the term of the entry before [`first_index`](Self::first_index).
    pub fn base(&self) -> (u64, u64) {
        let layout = &self.0.view.read().layout;
        (layout.base_index, layout.base_term)
    }

    pub fn last_index(&self) -> u64 {
        self.active().last_index
    }

    /// Of the segment files.
    pub fn size_bytes(&self) -> u64 {
        let view = self.0.view.read();
        view.sealed_bytes + view.layout.active.entries_bytes
    }

    /// What an offset takes on average in the segment that has this one, rounded up. Thinning and
    /// compaction make segments differ widely in that.
    pub fn bytes_per_offset(&self, offset: Offset) -> u64 {
        let each = |it: Summary| it.entries_bytes / it.end_offset.abs_diff(it.base_offset).max(1);
        self.segment_with(Seek::offset(offset)).map_or(0, each) + 1
    }

    /// Oldest first. The last one is the active segment, and may be empty.
    pub fn segments(&self) -> Vec<Summary> {
        self.0.view.read().layout.segments().copied().collect()
    }

    /// The size at which a segment is sealed.
    pub fn segment_bytes(&self) -> u64 {
        self.0.view.read().segment_bytes
    }

    pub fn compaction(&self) -> Progress {
        self.0.view.read().layout.compaction.clone()
    }

    /// No rewrite, trim or copy has touched the records from this offset on.
    pub fn intact_from(&self) -> Offset {
        self.0.view.read().layout.intact_from()
    }

    /// The checkpoint that was saved or installed last.
    pub fn checkpoint(&self) -> Result<Option<Checkpoint>> {
        self.consistently(|| Ok(Manifest::load(self.directory())?.checkpoint))
    }

    /// Consecutive entries from the start of `range`: one, and more up to `max_bytes` of data.
    /// Fewer than would fit do not mean that the range has ended.
    pub fn entries(&self, range: Range<u64>, max_bytes: usize) -> Result<Vec<Entry>> {
        let index = range.start;
        self.consistently(|| match index {
            _ if range.is_empty() => Ok(Vec::new()),
            _ if index < self.first_index() => Err(Error::Trimmed { index }),
            _ if index > self.last_index() => Err(Error::NotWritten { index }),
            _ => self.collect(Seek::Index(index), range.end - 1, max_bytes),
        })
    }

    /// The entries that are kept from `from_index` on, gaps and rewrites included; none only at the
    /// end. 0 asks for the very start, and any other index fails once a trim has passed it.
    pub fn stored(
        &self,
        from_index: u64,
        through_index: u64,
        max_bytes: usize,
    ) -> Result<Vec<Entry>> {
        self.consistently(|| {
            let oldest = self.0.view.read().layout.segments().next().map_or(0, |s| s.first_index);
            if (1..oldest).contains(&from_index) {
                return Err(Error::Trimmed { index: from_index });
            }
            self.collect(Seek::Index(from_index), through_index, max_bytes)
        })
    }

    /// As [`stored`](Self::stored), but passes over whatever has been trimmed.
    pub fn kept(&self, from: u64, through: u64, max_bytes: usize) -> Result<Vec<Entry>> {
        self.consistently(|| self.collect(Seek::Index(from), through, max_bytes))
    }

    /// Entries with records, from the batch that covers `from_offset` or else the next that is
    /// kept: one if there is any, and more up to `max_bytes` of data, or a little short of that.
    pub fn records(
        &self,
        from_offset: Offset,
        through_index: u64,
        max_bytes: usize,
    ) -> Result<Vec<Entry>> {
        self.consistently(|| self.collect(Seek::offset(from_offset), through_index, max_bytes))
    }

    /// As [`records`](Self::records), from no more than lies between two points of the index.
    pub(crate) fn records_to_next_point(&self, from: Offset, through: u64) -> Result<Vec<Entry>> {
        let seek = Seek::offset(from);
        let Some(segment) = self.segment_with(seek) else { return Ok(Vec::new()) };
        let points = self.points(&segment)?;
        // The active segment may have grown since its summary was taken.
        let points = &points[..points.partition_point(|it| it.position < segment.entries_bytes)];
        let next = points.partition_point(|point| seek.has_nothing_before(point)).max(1);
        let Some(start) = points.get(next - 1) else { return Ok(Vec::new()) };
        let end = points.get(next).map_or(segment.entries_bytes, |point| point.position);
        let mut entries = segment.read_entries(self.directory(), start.position..end)?;
        entries = seek.keep(entries);
        entries.retain(|entry| entry.index <= through);
        Ok(entries)
    }

    pub(crate) fn segment_with(&self, seek: Seek) -> Option<Summary> {
        seek.segment(&self.0.view.read().layout)
    }

    pub(crate) fn survey_index(&self) -> &SurveyIndex {
        &self.0.survey_index
    }

    /// One entry, and more while their data fits. It may stop a little short of an entry that is
    /// far too large, so as not to read that.
    fn collect(&self, mut seek: Seek, through_index: u64, max_bytes: usize) -> Result<Vec<Entry>> {
        let (mut entries, mut room) = (Vec::new(), max_bytes as u64);
        while let Some((segment, span)) = self.locate(seek, through_index, room)? {
            if !entries.is_empty() && span.end - span.start > room.saturating_add(SPAN_SLACK_BYTES)
            {
                break;
            }
            let flow = self.visit_span(&mut seek, &segment, span, through_index, |entry| {
                let size = entry.data.len() as u64;
                if size <= room || entries.is_empty() {
                    entries.push(entry);
                }
                room = room.saturating_sub(size);
                Ok(if room > 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            })?;
            if flow.is_break() {
                break;
            }
        }
        Ok(entries)
    }

    /// Shows `visit` what `seek` looks for, reading about `wanted_bytes` at a time.
    pub(crate) fn scan<T>(
        &self,
        mut seek: Seek,
        through_index: u64,
        wanted_bytes: u64,
        mut visit: impl FnMut(Entry) -> Result<ControlFlow<T>>,
    ) -> Result<Option<T>> {
        while let Some((segment, span)) = self.locate(seek, through_index, wanted_bytes)? {
            let flow = self.visit_span(&mut seek, &segment, span, through_index, &mut visit)?;
            if let ControlFlow::Break(found) = flow {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// Breaks with what `visit` breaks with, or with nothing at `through_index`.
    fn visit_span<T>(
        &self,
        seek: &mut Seek,
        segment: &Summary,
        span: Range<u64>,
        through_index: u64,
        mut visit: impl FnMut(Entry) -> Result<ControlFlow<T>>,
    ) -> Result<ControlFlow<Option<T>>> {
        let entries = segment.read_entries(self.directory(), span.clone())?;
        // An index that compaction has removed would lead to this same span again.
        if let Seek::Index(index) = seek
            && entries.last().is_none_or(|last| last.index < *index)
        {
            let points = self.points(segment)?;
            let next = points.iter().find(|point| point.position == span.end);
            *index = next.map_or(segment.last_index + 1, |point| point.index).max(*index);
        }
        for entry in entries {
            let index = entry.index;
            if index <= through_index
                && seek.pass(&entry)
                && let ControlFlow::Break(found) = visit(entry)?
            {
                return Ok(ControlFlow::Break(Some(found)));
            }
            if index >= through_index {
                return Ok(ControlFlow::Break(None));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn locate(
        &self,
        seek: Seek,
        through: u64,
        bytes: u64,
    ) -> Result<Option<(Summary, Range<u64>)>> {
        let view = self.0.view.read();
        let segment = seek.segment(&view.layout).filter(|segment| segment.first_index <= through);
        let Some(segment) = segment else { return Ok(None) };
        if segment.id == view.layout.active.id {
            return Ok(Some((segment, seek.span(&segment, &view.layout.points, through, bytes))));
        }
        drop(view);
        Ok(Some((segment, seek.span(&segment, &self.points(&segment)?, through, bytes))))
    }

    pub(crate) fn points(&self, segment: &Summary) -> Result<Arc<[Point]>> {
        let view = self.0.view.read();
        if segment.id == view.layout.active.id {
            return Ok(view.layout.points.as_slice().into());
        }
        let epoch = view.epoch;
        drop(view);
        if let Some((_, points)) = self.0.cached_index.lock().as_ref().filter(|c| c.0 == *segment) {
            return Ok(points.clone());
        }
        let points: Arc<[Point]> = segment.read_points(self.directory())?.into();
        let view = self.0.view.read();
        if view.epoch == epoch {
            *self.0.cached_index.lock() = Some((*segment, points.clone()));
        }
        Ok(points)
    }

    /// Reads a sealed segment, unless it has left the log.
    pub(crate) fn of_sealed<T>(
        &self,
        segment: &Summary,
        read: impl Fn() -> Result<T>,
    ) -> Result<T> {
        self.consistently(|| {
            let is_listed = self.0.view.read().layout.sealed.contains(segment);
            if is_listed { read() } else { Err(Error::Trimmed { index: segment.first_index }) }
        })
    }

    /// Repeats `read` until the layout has not been replaced under it.
    pub(crate) fn consistently<T>(&self, read: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            let epoch = self.0.view.read().epoch;
            let result = read();
            match &*self.0.view.read() {
                view if view.closed => return Err(Error::Closed),
                view if view.epoch == epoch => return result,
                _ => {}
            }
        }
    }
}

/// What only the writer uses.
impl LogReader {
    pub(crate) fn new(directory: PathBuf, replica: ReplicaId, layout: Layout) -> Self {
        let view = View {
            sealed_bytes: sealed_bytes(&layout),
            segment_bytes: MAX_SEGMENT_BYTES,
            layout,
            epoch: 0,
            closed: false,
        };
        let (cached_index, cursor) = Default::default();
        let survey_index = SurveyIndex::new(directory.clone(), replica);
        Self(Arc::new(Shared { directory, view: view.into(), cached_index, cursor, survey_index }))
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.0.directory
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn set_segment_bytes(&self, bytes: u64) {
        self.0.view.write().segment_bytes = bytes.min(MAX_SEGMENT_BYTES);
    }

    pub(crate) fn active(&self) -> Summary {
        self.0.view.read().layout.active
    }

    pub(crate) fn layout(&self) -> Layout {
        self.0.view.read().layout.clone()
    }

    /// The layout without the entries from `index` on.
    pub(crate) fn layout_before(&self, index: u64) -> Result<Layout> {
        let mut layout = self.layout();
        let kept = layout.sealed.partition_point(|segment| segment.last_index < index);
        let segment = layout.sealed.get(kept).copied().unwrap_or(layout.active);
        layout.sealed.truncate(kept);
        let points = self.points(&segment)?;
        let earlier = points.partition_point(|point| point.index < index).saturating_sub(1);
        let end = points.get(earlier + 1).map_or(segment.entries_bytes, |point| point.position);
        layout.active = segment.before(points[earlier]);
        layout.points = points[..earlier].to_vec();
        let entries = segment.read_entries(self.directory(), points[earlier].position..end)?;
        for entry in entries.iter().take_while(|entry| entry.index < index) {
            layout.active.add(&mut layout.points, entry);
        }
        Ok(layout)
    }

    pub(crate) fn extend(&self, entries: &[Entry]) {
        let Layout { active, points, .. } = &mut self.0.view.write().layout;
        entries.iter().for_each(|entry| active.add(points, entry));
    }

    /// Returns the former layout.
    pub(crate) fn replace_layout(&self, layout: Layout) -> Layout {
        let mut view = self.0.view.write();
        if view.layout != layout {
            view.epoch += 1;
            view.sealed_bytes = sealed_bytes(&layout);
            self.release_index();
        }
        std::mem::replace(&mut view.layout, layout)
    }

    pub(crate) fn release_index(&self) {
        *self.0.cached_index.lock() = None;
    }

    pub(crate) fn close(&self) {
        self.0.view.write().closed = true;
    }
}

fn sealed_bytes(layout: &Layout) -> u64 {
    layout.sealed.iter().map(Summary::file_bytes).sum()
}
