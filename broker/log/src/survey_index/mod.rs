//! A file beside a segment that says where its records lie, and what a survey found in them.
//!
//! It is derived from committed entries, and never synced. Whatever is wrong with it is no error:
//! the file is deleted, readers go to the segment, and it may be built again. A rewrite or a snapshot
//! gives its segments new ids, so an index never describes records that have moved.

mod file;
mod places;

use std::ops::Range;

use bytes::Bytes;
use guichet_model::Offset;

use crate::reader::Seek;
use crate::segment::Point;
use crate::{Entry, Error, LogReader, Result, Summary};
use file::Label;
pub(crate) use file::{SurveyIndex, remove_stale};
use places::Places;

/// About how much of a segment one block describes. A look-up reads the places of a whole block.
pub const STRETCH_BYTES: u64 = 512 << 10;

/// Entries of one segment, for one block.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub offsets: Range<Offset>,
    segment: Summary,
    span: Range<u64>,
}

impl LogReader {
    /// The first stretches through `through_index` that are needed, and have no block of a kind that
    /// suits. The last of the active segment is left until it is whole.
    pub fn unindexed(
        &self,
        through_index: u64,
        suits: impl Fn(u32) -> bool,
        is_needed: impl Fn(Range<Offset>) -> bool,
        most: usize,
    ) -> Result<Vec<Stretch>> {
        self.consistently(|| {
            let mut found = Vec::new();
            for segment in self.segments() {
                if found.len() >= most {
                    break;
                }
                if !segment.has_records() || !is_needed(segment.base_offset..segment.end_offset) {
                    continue;
                }
                let mut lacking = self.survey_index().lacking(&segment, &suits);
                lacking.retain(|offsets| is_needed(offsets.clone()));
                if !lacking.is_empty() {
                    let all = stretches(&segment, &self.points(&segment)?, through_index);
                    found.extend(all.into_iter().filter(|Stretch { offsets, .. }| {
                        lacking.iter().any(|it| it.contains(&offsets.start))
                            && is_needed(offsets.clone())
                    }));
                }
            }
            found.truncate(most);
            Ok(found)
        })
    }

    /// Stores a block, with what `survey` makes of the entries. They must be committed. Returns false
    /// if it could not be written, and fails only if the log itself cannot be read.
    pub fn index_stretch(
        &self,
        stretch: &Stretch,
        kind: u32,
        survey: impl FnOnce(&[Entry]) -> Vec<u8>,
    ) -> Result<bool> {
        let Stretch { offsets, segment, span } = stretch;
        let is_listed = || self.segments().iter().any(|it| it.id == segment.id);
        let entries = self.consistently(|| match is_listed() {
            true => segment.read_entries(self.directory(), span.clone()),
            false => Err(Error::Trimmed { index: segment.first_index }),
        })?;
        let places = Places::of(span.start, offsets.start, &entries)?;
        let label = Label { offsets: offsets.clone(), kind };
        let is_written = self.survey_index().append(segment, label, &places, &survey(&entries));
        // Whoever deleted the segment meanwhile may have found no index to delete.
        if !matches!(self.consistently(|| Ok(is_listed())), Ok(true)) {
            self.survey_index().discard(segment.id);
        }
        Ok(is_written)
    }

    /// What was stored for the stretch that has the first record from `offset` on.
    pub fn stored_survey(&self, offset: Offset, suits: impl Fn(u32) -> bool) -> Option<Bytes> {
        let segment = self.segment_with(Seek::offset(offset))?;
        let block = self.survey_index().find(&segment, offset).filter(|it| suits(it.kind()))?;
        self.survey_index().or_discard(&segment, |path| block.read_survey(path))
    }

    /// As [`records`](Self::records), but with as little as can be read around `offset`. Where the
    /// index allows, that is a few KiB, and may be a batch made of part of a stored one.
    pub fn records_near(&self, offset: Offset, through_index: u64) -> Result<Picked> {
        self.consistently(|| match self.pick(offset, through_index) {
            Some(picked) => Ok(picked),
            None => Ok(Picked::Whole(self.records_to_next_point(offset, through_index)?)),
        })
    }

    fn pick(&self, offset: Offset, through_index: u64) -> Option<Picked> {
        let segment = self.segment_with(Seek::offset(offset))?;
        let block = self.survey_index().find(&segment, offset)?;
        let picked = self.survey_index().or_discard(&segment, |path| {
            let places = block.read_places(path)?;
            places.read(self.directory(), &segment, block.offsets().start, offset)
        })?;
        let is_applied = |it: &Entry| it.index <= through_index;
        Some(picked).filter(|it| it.entries().last().is_some_and(is_applied))
    }
}

/// Entries with records, ascending.
#[derive(Debug)]
pub enum Picked {
    Whole(Vec<Entry>),
    /// It has only some of the offsets of the stored entry, and no term.
    Part(Entry),
}

impl Picked {
    pub fn entries(&self) -> &[Entry] {
        match self {
            Self::Whole(entries) => entries,
            Self::Part(entry) => std::slice::from_ref(entry),
        }
    }
}

/// They run from point to point, and are cut at the same places however far the segment has grown.
fn stretches(segment: &Summary, points: &[Point], through_index: u64) -> Vec<Stretch> {
    let mut edges = points.to_vec();
    edges.dedup_by_key(|point| point.position / STRETCH_BYTES);
    if segment.index_bytes > 0 {
        let Summary { entries_bytes: position, end_offset, max_timestamp, .. } = *segment;
        edges.push(Point { position, index: segment.last_index + 1, end_offset, max_timestamp });
    }
    (edges.array_windows())
        .take_while(|[_, end]| end.index - 1 <= through_index)
        .map(|[start, end]| Stretch {
            offsets: start.end_offset.max(segment.base_offset)..end.end_offset,
            segment: *segment,
            span: start.position..end.position,
        })
        .filter(|stretch| !stretch.offsets.is_empty())
        .collect()
}
