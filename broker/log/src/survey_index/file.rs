//! The index files of one log. Each is a row of blocks: a header, the places, and the survey.
//!
//! The header is a [`stored`] message, with the length and the CRC-32C of the other two.

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use crc_fast::crc32_iscsi;
use guichet_model::{Offset, ReplicaId};
use parking_lot::Mutex;
use prost::Message;

use super::Places;
use crate::disk::{self, File};
use crate::manifest::Layout;
use crate::{Error, Result, Summary, stored};

const SUFFIX: &str = ".survey";
const MAX_HEADER_BYTES: u64 = 96;

fn path(directory: &Path, segment: u64) -> PathBuf {
    directory.join(format!("{segment:010}{SUFFIX}"))
}

/// At a start. The active segment's goes too, since a power cut may have taken entries that it describes.
pub(crate) fn remove_stale(directory: &Path, layout: &Layout) -> Result<()> {
    let names = disk::list(directory)?;
    let ids = names.iter().filter_map(|name| name.strip_suffix(SUFFIX)?.parse().ok());
    let mut stale = ids.filter(|id| layout.sealed.iter().all(|segment| segment.id != *id));
    stale.try_for_each(|id| disk::remove_file(&path(directory, id)))
}

pub(super) struct Label {
    pub offsets: Range<Offset>,
    /// What kind of survey it has, which only the caller understands.
    pub kind: u32,
}

#[derive(Clone, Copy, Message)]
struct Header {
    /// A later replica of the log has the same directory, and the same segment ids.
    #[prost(uint64, tag = "1")]
    replica: u64,
    #[prost(int64, tag = "2")]
    start_offset: Offset,
    #[prost(int64, tag = "3")]
    end_offset: Offset,
    #[prost(uint32, tag = "4")]
    kind: u32,
    #[prost(uint32, tag = "5")]
    places_bytes: u32,
    #[prost(fixed32, tag = "6")]
    places_checksum: u32,
    #[prost(uint32, tag = "7")]
    survey_bytes: u32,
    #[prost(fixed32, tag = "8")]
    survey_checksum: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    header: Header,
    /// Of what follows the header.
    position: u64,
}

impl Block {
    fn at(position: u64, header: Header) -> Self {
        Self { header, position: position + (stored::ENVELOPE_BYTES + header.encoded_len()) as u64 }
    }

    pub fn offsets(&self) -> Range<Offset> {
        self.header.start_offset..self.header.end_offset
    }

    pub fn kind(&self) -> u32 {
        self.header.kind
    }

    pub fn read_places(&self, path: &Path) -> Result<Places> {
        let Header { places_bytes, places_checksum, .. } = self.header;
        let bytes = read_checked(path, self.position, places_bytes, places_checksum)?;
        Places::decode(bytes).map_err(|cause| Error::damaged(path, cause))
    }

    pub fn read_survey(&self, path: &Path) -> Result<Bytes> {
        let Header { places_bytes, survey_bytes, survey_checksum, .. } = self.header;
        read_checked(path, self.position + u64::from(places_bytes), survey_bytes, survey_checksum)
    }

    fn end(&self) -> u64 {
        self.position + u64::from(self.header.places_bytes) + u64::from(self.header.survey_bytes)
    }
}

pub(super) fn read_checked(path: &Path, position: u64, size: u32, checksum: u32) -> Result<Bytes> {
    let bytes = disk::read_at(path, position, size.into())?;
    if crc32_iscsi(&bytes) != checksum {
        let cause = format!("what follows byte {position} does not match its checksum");
        return Err(Error::damaged(path, cause));
    }
    Ok(bytes)
}

/// The headers of one file.
#[derive(Debug, Default)]
struct Contents {
    /// Ascending by their offsets.
    blocks: Vec<Block>,
    end: u64,
}

impl Contents {
    /// Stops at the first that is torn, foreign or of a later release.
    fn load(path: &Path, replica: ReplicaId) -> Result<Self> {
        let size = if disk::exists(path)? { disk::size(path)? } else { 0 };
        let mut contents = Self::default();
        while contents.end < size {
            let bytes =
                disk::read_at(path, contents.end, MAX_HEADER_BYTES.min(size - contents.end));
            let block = stored::decode(&bytes?, path).map(|it| Block::at(contents.end, it));
            match block {
                Ok(it) if it.header.replica == replica.0 && it.end() <= size => contents.add(it),
                _ => break,
            }
        }
        Ok(contents)
    }

    /// In place of an earlier block for the same stretch.
    fn add(&mut self, block: Block) {
        match self.blocks.binary_search_by_key(&block.offsets().end, |it| it.offsets().end) {
            Ok(at) => self.blocks[at] = block,
            Err(at) => self.blocks.insert(at, block),
        }
        self.end = block.end();
    }
}

#[derive(Debug)]
pub(crate) struct SurveyIndex {
    directory: PathBuf,
    replica: ReplicaId,
    /// By segment, once looked at. Never held during I/O.
    files: Mutex<BTreeMap<u64, Contents>>,
}

impl SurveyIndex {
    pub fn new(directory: PathBuf, replica: ReplicaId) -> Self {
        Self { directory, replica, files: Mutex::default() }
    }

    /// The block that has the segment's first record from `offset` on.
    pub(super) fn find(&self, segment: &Summary, offset: Offset) -> Option<Block> {
        let offset = offset.max(segment.base_offset);
        self.with(segment, |Contents { blocks, .. }| {
            let block = blocks.get(blocks.partition_point(|it| it.offsets().end <= offset));
            block.copied().filter(|it| it.offsets().contains(&offset))
        })?
    }

    /// The offsets of the segment that have no block of a kind that suits.
    pub(super) fn lacking(
        &self,
        segment: &Summary,
        suits: impl Fn(u32) -> bool,
    ) -> Vec<Range<Offset>> {
        let lacking = self.with(segment, |contents| {
            let covered = contents.blocks.iter().filter(|it| suits(it.kind())).map(Block::offsets);
            let (mut from, end) = (segment.base_offset, segment.end_offset..segment.end_offset);
            let gaps =
                covered.chain([end]).map(|it| std::mem::replace(&mut from, it.end)..it.start);
            gaps.filter(|gap| !gap.is_empty()).collect()
        });
        lacking.unwrap_or_default()
    }

    /// One at a time. It takes nothing from the ballast.
    pub(super) fn append(
        &self,
        segment: &Summary,
        label: Label,
        places: &Places,
        survey: &[u8],
    ) -> bool {
        let Some(position) = self.with(segment, |contents| contents.end) else { return false };
        let places = places.encode_to_vec();
        let header = Header {
            replica: self.replica.0,
            start_offset: label.offsets.start,
            end_offset: label.offsets.end,
            kind: label.kind,
            places_bytes: places.len() as u32,
            places_checksum: crc32_iscsi(&places),
            survey_bytes: survey.len() as u32,
            survey_checksum: crc32_iscsi(survey),
        };
        let written = self.or_discard(segment, |path| {
            let file = if position == 0 { File::create(path) } else { File::open_to_write(path) }?;
            let header = stored::encode(&header);
            let written =
                file.write_at(position, &mut [&header, &places, survey].map(IoSlice::new));
            // What was written of it may be the last room on the disk.
            written.inspect_err(|_| drop(file.truncate(position)))
        });
        // If the file was discarded meanwhile, this block went with it.
        let mut files = self.files.lock();
        let contents = files.get_mut(&segment.id).filter(|it| it.end == position);
        written.and(contents).map(|it| it.add(Block::at(position, header))).is_some()
    }

    /// Works on a segment's file, and deletes it if it proves unusable.
    pub(super) fn or_discard<T>(
        &self,
        segment: &Summary,
        work: impl FnOnce(&Path) -> Result<T>,
    ) -> Option<T> {
        let worked = work(&path(&self.directory, segment.id)).inspect_err(|error| {
            tracing::debug!(%error, "doing without a survey index");
            if error.is_unreadable() {
                self.discard(segment.id);
            }
        });
        worked.ok()
    }

    /// A file that cannot be deleted is left to the next start.
    pub fn discard(&self, segment: u64) {
        let path = path(&self.directory, segment);
        if matches!(disk::exists(&path), Ok(true)) {
            let _ = disk::remove_file(&path);
        }
        self.files.lock().remove(&segment);
    }

    fn with<T>(&self, segment: &Summary, look: impl FnOnce(&Contents) -> T) -> Option<T> {
        if let Some(contents) = self.files.lock().get(&segment.id) {
            return Some(look(contents));
        }
        let loaded = self.or_discard(segment, |path| Contents::load(path, self.replica))?;
        Some(look(self.files.lock().entry(segment.id).or_insert(loaded)))
    }
}
