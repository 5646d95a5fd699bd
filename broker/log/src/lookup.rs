//! Finding records by their time.

use std::ops::ControlFlow;

use guichet_model::Offset;
use guichet_records::{Batch, Malformed, NO_TIMESTAMP, Record};

use crate::reader::Seek;
use crate::{Body, Entry, Error, LogReader, Result};

/// How much is read at a time where an index cannot help.
const SCAN_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOffset {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: i32,
}

impl LogReader {
    /// The first record from `from_offset` on whose timestamp is at least `timestamp`.
    pub fn find_by_timestamp(
        &self,
        timestamp: i64,
        from_offset: Offset,
        through_index: u64,
    ) -> Result<Option<TimedOffset>> {
        self.consistently(|| self.first_reaching(timestamp, from_offset, through_index))
    }

    /// The first of the records from `from_offset` on that have the greatest timestamp.
    pub fn find_max_timestamp(
        &self,
        from_offset: Offset,
        through_index: u64,
    ) -> Result<Option<TimedOffset>> {
        self.consistently(|| {
            let bound = self.max_timestamp_bound(from_offset, through_index)?;
            if bound <= NO_TIMESTAMP {
                return Ok(None);
            }
            if let Some(found) = self.first_reaching(bound, from_offset, through_index)? {
                return Ok(Some(found));
            }
            // The record that set the bound has been deleted, and the rest of its segment has not.
            let first = self.segments().into_iter().find(|s| s.end_offset > from_offset);
            let Some(first) = first else { return Ok(None) };
            let mut max = self.max_timestamp_bound(first.end_offset, through_index)?;
            let through = through_index.min(first.last_index);
            self.scan(Seek::offset(from_offset), through, SCAN_BYTES, |entry| {
                self.visit_times(&entry, from_offset, |record| {
                    max = max.max(record.timestamp);
                    ControlFlow::<()>::Continue(())
                })
            })?;
            if max <= NO_TIMESTAMP {
                return Ok(None);
            }
            self.first_reaching(max, from_offset, through_index)
        })
    }

    fn first_reaching(
        &self,
        timestamp: i64,
        from_offset: Offset,
        through_index: u64,
    ) -> Result<Option<TimedOffset>> {
        let seek = Seek::Batches { offset: from_offset.max(0), timestamp };
        self.scan(seek, through_index, 0, |entry| {
            self.visit_times(&entry, from_offset, |record| match record.timestamp >= timestamp {
                true => ControlFlow::Break(record),
                false => ControlFlow::Continue(()),
            })
        })
    }

    /// The greatest timestamp through `through_index`, in the segments that reach `from_offset`.
    fn max_timestamp_bound(&self, from_offset: Offset, through_index: u64) -> Result<i64> {
        let mut max = NO_TIMESTAMP;
        for segment in self.segments().iter().filter(|s| s.end_offset > from_offset.max(0)) {
            if segment.last_index <= through_index {
                max = max.max(segment.max_timestamp);
            } else if segment.first_index <= through_index {
                let points = self.points(segment)?;
                let Some(point) = points.iter().rfind(|p| p.index <= through_index) else { break };
                max = max.max(point.max_timestamp);
                self.scan(Seek::Index(point.index), through_index, 0, |entry| {
                    max = entry.batch_header().map_or(max, |(_, b)| max.max(b.max_timestamp()));
                    Ok(ControlFlow::<()>::Continue(()))
                })?;
            }
        }
        Ok(max)
    }

    fn visit_times<T>(
        &self,
        entry: &Entry,
        from_offset: Offset,
        mut visit: impl FnMut(TimedOffset) -> ControlFlow<T>,
    ) -> Result<ControlFlow<T>> {
        let Body::Records { batch, .. } = Body::decode(&entry.data)? else {
            return Ok(ControlFlow::Continue(()));
        };
        let damaged = |cause: Malformed| Error::damaged(self.directory(), cause);
        let batch = Batch::new(batch).and_then(|batch| batch.open()).map_err(damaged)?;
        let leader_epoch = batch.header().leader_epoch();
        for record in batch.records() {
            let Record { offset, timestamp, .. } = record.map_err(damaged)?;
            if offset >= from_offset
                && let found @ ControlFlow::Break(_) =
                    visit(TimedOffset { offset, timestamp, leader_epoch })
            {
                return Ok(found);
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
