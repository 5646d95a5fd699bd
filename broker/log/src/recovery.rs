//! Opening a log after a stop of any kind.
//!
//! The manifest and the mark say how much of the active segment is known to be synced. A bad entry
//! beyond that, which [looks torn](crate::tear), is cut off with all that follows. Any other is damage.

use std::collections::BTreeSet;
use std::io::IoSlice;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use guichet_model::ReplicaId;

use crate::disk::{self, File};
use crate::manifest::{self, Layout, Manifest};
use crate::state::{Mark, State};
use crate::tear::Tail;
use crate::volume::Volume;
use crate::{Checkpoint, Entry, Error, Log, Result, Vote, frame, segment, stored, survey_index};

#[derive(Debug)]
pub struct Recovered {
    pub log: Log,
    pub replica: ReplicaId,
    pub vote: Vote,
    /// From the checkpoint's index to the last one. More may have been committed.
    pub commit: u64,
    pub checkpoint: Option<Checkpoint>,
    /// Every entry after the checkpoint. All are synced.
    pub tail: Vec<Entry>,
}

/// A log's files as they were found. Looking changes nothing.
pub struct Found {
    pub state: State,
    /// Brought up to date with the active segment and the mark.
    pub manifest: Manifest,
    mark: Option<Mark>,
    /// Sound entries that are not known to be synced.
    unsynced: Bytes,
    pub torn_bytes: u64,
    unlisted: Vec<PathBuf>,
}

impl Found {
    pub fn look(directory: &Path) -> Result<Self> {
        let (state, mark) = State::load(directory)?;
        let mut manifest = Manifest::load(directory)?;
        let unlisted = check_files(directory, &manifest.layout)?;
        let is_lost = match mark {
            Some(mark) => mark.revision > manifest.revision,
            None => manifest.revision == 0 && !unlisted.is_empty(),
        };
        if is_lost {
            return Err(Error::damaged(directory, "its latest manifest is missing"));
        }
        let current = mark.filter(|mark| mark.revision == manifest.revision).unwrap_or_default();
        manifest.commit = manifest.commit.max(current.commit);

        let Layout { active, points, .. } = &mut manifest.layout;
        let path = segment::path(directory, active.id);
        let start = active.entries_bytes;
        let size = disk::size(&path)?;
        let bytes = disk::read_at(&path, start, size - start)?;
        let mut rest = bytes.clone();
        while let Some(entry) = frame::take(&mut rest).filter(|e| e.index == active.last_index + 1)
        {
            active.add(points, &entry);
        }
        let (end, synced) = (active.entries_bytes, current.synced_bytes.max(start));
        if end < synced || active.last_index < manifest.commit {
            let cause =
                format!("entry {} at byte {end} was synced, and is bad", active.last_index + 1);
            return Err(Error::damaged(&path, cause));
        }
        // A power cut may have lost the mark of entries that were synced, and confirmed.
        let index = active.last_index + 1;
        let tail = Tail::new(&bytes[(end - start) as usize..], end, index);
        // A crash may have come between the sealing of the segment and the next manifest.
        let is_seal = || tail.is_part_of(&segment::encode_index(points));
        if let Some(fault) = tail.damage().filter(|_| !is_seal()) {
            return Err(Error::damaged(&path, format!("entry {index} at byte {end} {fault}")));
        }
        let unsynced = bytes.slice((synced - start) as usize..(end - start) as usize);
        Ok(Self { state, manifest, mark, unsynced, torn_bytes: size - end, unlisted })
    }

    /// Makes durable whatever the page cache alone may hold, and returns whether there was any.
    fn make_durable(&mut self, directory: &Path) -> Result<bool> {
        let is_manifest_new = self.mark.is_none_or(|mark| mark.revision != self.manifest.revision);
        if is_manifest_new {
            disk::sync_directory(directory)?;
        }
        let sequence = self.state.ballot_sequence();
        let is_vote_new = self.mark.is_none_or(|mark| mark.ballot_sequence != sequence);
        // Saving the vote also voids the mark. So if this start fails too, the next syncs the cut,
        // and no new entry lands on top of old bytes.
        if is_vote_new || self.torn_bytes > 0 {
            self.state.save_vote(self.state.vote())?;
        }
        // A new manifest may also stand for a truncation that is done but not synced.
        let is_tail_new =
            is_manifest_new || is_vote_new || !self.unsynced.is_empty() || self.torn_bytes > 0;
        if is_tail_new {
            let active = self.manifest.layout.active;
            let file = File::open_to_write(&segment::path(directory, active.id))?;
            file.truncate(active.entries_bytes)?;
            // After a failed sync the kernel keeps pages that it will never write, unless they are
            // written to again.
            let position = active.entries_bytes - self.unsynced.len() as u64;
            file.write_at(position, &mut [IoSlice::new(&self.unsynced)])?;
            file.sync()?;
        }
        self.unlisted.iter().try_for_each(|path| disk::remove_file(path))?;
        survey_index::remove_stale(directory, &self.manifest.layout)?;
        let draft = stored::draft(directory, manifest::FILE);
        if disk::exists(&draft)? {
            disk::remove_file(&draft)?;
        }
        Ok(is_tail_new)
    }
}

/// Checks the sizes of the listed segments, and returns the others.
fn check_files(directory: &Path, layout: &Layout) -> Result<Vec<PathBuf>> {
    for segment in layout.segments() {
        let path = segment::path(directory, segment.id);
        if disk::size(&path)? < segment.file_bytes() {
            return Err(Error::damaged(&path, "it is cut short"));
        }
    }
    let listed: BTreeSet<_> = layout.segments().map(|segment| segment.id).collect();
    let names = disk::list(directory)?;
    let unlisted = names.iter().filter_map(|name| segment::id_of(name));
    Ok(unlisted.filter(|id| !listed.contains(id)).map(|id| segment::path(directory, id)).collect())
}

pub fn recover(volume: Volume, directory: PathBuf) -> Result<Recovered> {
    let mut found = Found::look(&directory)?;
    if found.torn_bytes > 0 {
        let (directory, bytes) = (directory.display(), found.torn_bytes);
        tracing::info!(%directory, bytes, "cutting off a write that was never synced");
    }
    let has_changed = found.make_durable(&directory)?;
    let Found { state, manifest, unsynced, .. } = found;
    let (replica, vote) = (state.replica(), state.vote());
    let (commit, checkpoint) = (manifest.commit, manifest.checkpoint.clone());
    let mut log = Log::new(volume, directory, state, manifest);
    if has_changed {
        log.write_mark()?;
    }
    // They may have been left before the sync of the mark that sparse entries need.
    if !unsynced.is_empty() {
        log.sync_mark()?;
    }
    let tail =
        log.reader().entries(log.checkpoint_index() + 1..log.last_index() + 1, usize::MAX)?;
    log.release_files();
    Ok(Recovered { log, replica, vote, commit, checkpoint, tail })
}
