//! The file that says what a log is made of.

use std::path::Path;

use bytes::Bytes;
use guichet_model::Offset;

use crate::compaction::Progress;
use crate::segment::{Point, Summary};
use crate::{Result, stored};

pub const FILE: &str = "manifest";

/// The state that results from applying every entry through `index`.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Checkpoint {
    #[prost(uint64, tag = "1")]
    pub index: u64,
    #[prost(uint64, tag = "2")]
    pub term: u64,
    #[prost(bytes = "bytes", tag = "3")]
    pub state: Bytes,
}

/// Everything that a manifest describes was synced before the manifest was written.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Manifest {
    /// Rises with each one written.
    #[prost(uint64, tag = "1")]
    pub revision: u64,
    #[prost(uint64, tag = "2")]
    pub commit: u64,
    #[prost(message, required, tag = "3")]
    pub layout: Layout,
    #[prost(message, optional, tag = "4")]
    pub checkpoint: Option<Checkpoint>,
}

impl Manifest {
    /// Without a checkpoint this is not written: a missing manifest stands for it.
    pub fn initial(checkpoint: Option<Checkpoint>) -> Self {
        let (index, term) = checkpoint.as_ref().map_or((0, 0), |at| (at.index, at.term));
        let mut layout = Layout::default();
        layout.restart_after(index, term);
        Self { revision: checkpoint.is_some().into(), commit: index, layout, checkpoint }
    }

    pub fn load(directory: &Path) -> Result<Self> {
        Ok(stored::load(&directory.join(FILE))?.unwrap_or_else(|| Self::initial(None)))
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Layout {
    /// In the order of their entries.
    #[prost(message, repeated, tag = "1")]
    pub sealed: Vec<Summary>,
    /// The segment that takes appends, and its index.
    #[prost(message, required, tag = "2")]
    pub active: Summary,
    #[prost(message, repeated, tag = "3")]
    pub points: Vec<Point>,
    /// The last entry that is missing or rewritten. All later ones are as Raft wrote them.
    #[prost(uint64, tag = "4")]
    pub base_index: u64,
    #[prost(uint64, tag = "5")]
    pub base_term: u64,
    #[prost(uint64, tag = "6")]
    pub next_id: u64,
    /// The index of the checkpoint that the log was created with, or that was installed last.
    #[prost(uint64, tag = "7")]
    pub installed_at: u64,
    #[prost(message, required, tag = "8")]
    pub compaction: Progress,
}

impl Layout {
    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &Summary> {
        self.sealed.iter().chain([&self.active])
    }

    pub fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id - 1
    }

    /// Begins an active segment, in place of the present one.
    pub fn activate_after(&mut self, index: u64) {
        self.active = Summary::empty(self.new_id(), index + 1);
        self.points.clear();
    }

    /// Forgets every segment.
    pub fn restart_after(&mut self, index: u64, term: u64) {
        self.sealed.clear();
        self.activate_after(index);
        (self.base_index, self.base_term) = (index, term);
        (self.installed_at, self.compaction) = (index, Progress::default());
    }

    /// From this offset on, the records are as Raft wrote them.
    pub fn intact_from(&self) -> Offset {
        let filled = || self.segments().filter(|it| it.has_records());
        match filled().find(|it| it.first_index > self.base_index) {
            Some(intact) => intact.base_offset,
            None => filled().next_back().map_or(0, |last| last.end_offset),
        }
    }

    /// Notes that Raft can no longer have the entries of `segment`.
    pub fn raise_base(&mut self, segment: &Summary) {
        if segment.last_index > self.base_index {
            (self.base_index, self.base_term) = (segment.last_index, segment.last_term);
        }
    }
}
