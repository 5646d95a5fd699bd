//! Reads a running log back a little at a time, to find the damage that no reader has met.

use prost::Message as _;

use crate::manifest::Manifest;
use crate::state::State;
use crate::{Error, LogReader, Result, Summary, frame};

/// About how much one step reads of the entries.
const STEP_BYTES: usize = 1 << 20;

/// One pass over what the log held when it began, less what has been trimmed since.
#[derive(Debug)]
pub struct Scrub {
    reader: LogReader,
    has_read_manifest: bool,
    /// Sealed segments whose index is still to be read. Other reads may take it from a cache.
    unread_indexes: Vec<Summary>,
    next_index: u64,
    last_index: u64,
}

impl Scrub {
    /// Does no I/O.
    pub fn new(reader: LogReader) -> Self {
        let layout = reader.layout();
        Self {
            reader,
            has_read_manifest: false,
            unread_indexes: layout.sealed,
            next_index: 0,
            last_index: layout.active.last_index,
        }
    }

    /// Returns about how many bytes it has checked, or `None` once the pass is over.
    pub fn step(&mut self) -> Result<Option<u64>> {
        let reader = &self.reader;
        if !std::mem::replace(&mut self.has_read_manifest, true) {
            return reader.consistently(|| self.read_state_and_manifest()).map(Some);
        }
        if let Some(segment) = self.unread_indexes.pop() {
            return match reader.of_sealed(&segment, || segment.read_points(reader.directory())) {
                Ok(_) | Err(Error::Trimmed { .. }) => Ok(Some(segment.index_bytes)),
                Err(error) => Err(error),
            };
        }
        let entries = reader.kept(self.next_index, self.last_index, STEP_BYTES)?;
        let Some(last) = entries.last() else {
            reader.release_index();
            return Ok(None);
        };
        self.next_index = last.index + 1;
        Ok(Some(entries.iter().map(frame::size).sum()))
    }

    fn read_state_and_manifest(&self) -> Result<u64> {
        let directory = self.reader.directory();
        // A vote is written in place, so one read may catch it half done.
        let (_, mark) = State::load(directory).or_else(|_| State::load(directory))?;
        // In this order, since a mark is written after the manifest that it names.
        let manifest = Manifest::load(directory)?;
        if mark.is_some_and(|mark| mark.revision > manifest.revision) {
            return Err(Error::damaged(directory, "its latest manifest is missing"));
        }
        Ok(manifest.encoded_len() as u64)
    }
}
