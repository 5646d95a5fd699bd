//! The writing side of a log.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use guichet_model::{FeatureLevel, LogId};

use crate::ballast::Need;
use crate::compaction::{Change, Rewrite};
use crate::disk::{self, File};
use crate::frame::{Format, Frames};
use crate::journal::{self, Lease, Run};
use crate::manifest::{self, Layout, Manifest};
use crate::segment::{self, Summary};
use crate::state::{Mark, State};
use crate::volume::Volume;
use crate::{
    Checkpoint, Entry, Error, LogReader, Result, Staged, Vote, descriptors, frame, stored,
};

/// The one writer of a log.
///
/// An entry is durable once [`sync`](Self::sync) has returned; every other change is durable when
/// its own call returns. After any failure other than [`Error::Misuse`] and [`Error::NoRoom`], all
/// calls fail: a kernel that could not write a page marks it clean, so a second sync would succeed
/// and mean nothing.
#[derive(Debug)]
pub struct Log {
    volume: Volume,
    reader: LogReader,
    state: State,
    active_file: Option<File>,
    revision: u64,
    checkpoint_index: u64,
    commit: u64,
    synced_index: u64,
    synced_bytes: u64,
    /// Held while the journal has entries that the segment has not synced, with the last of them.
    journaled: Option<(Lease, u64)>,
    /// Damage to some unsynced entry could pass for a tear, so the next mark must be durable.
    has_sparse_entries: bool,
    poisoned: bool,
}

impl Log {
    /// All that `manifest` describes must be on disk.
    pub(crate) fn new(
        volume: Volume,
        directory: PathBuf,
        state: State,
        manifest: Manifest,
    ) -> Self {
        let replica = state.replica();
        Self {
            volume,
            state,
            active_file: None,
            revision: manifest.revision,
            checkpoint_index: manifest.checkpoint.map_or(0, |checkpoint| checkpoint.index),
            commit: manifest.commit,
            synced_index: manifest.layout.active.last_index,
            synced_bytes: manifest.layout.active.entries_bytes,
            journaled: None,
            has_sparse_entries: false,
            poisoned: false,
            reader: LogReader::new(directory, replica, manifest.layout),
        }
    }

    pub fn reader(&self) -> LogReader {
        self.reader.clone()
    }

    pub fn last_index(&self) -> u64 {
        self.reader.last_index()
    }

    pub fn checkpoint_index(&self) -> u64 {
        self.checkpoint_index
    }

    /// The size at which a segment is sealed, up to 128 MiB. It is not stored.
    pub fn set_segment_bytes(&mut self, bytes: u64) {
        self.reader.set_segment_bytes(bytes);
    }

    /// Writes consecutive entries, in place of any that the log has from their first index on.
    pub fn append(&mut self, entries: &[Entry]) -> Result<()> {
        let Some(first) = entries.first().map(|entry| entry.index) else { return Ok(()) };
        let (commit, last) = (self.commit, self.last_index());
        let consecutive = entries.iter().zip(first..).all(|(entry, index)| entry.index == index);
        if first <= commit || first > last + 1 || !consecutive {
            return Err(Error::Misuse(format!(
                "entries from {first} do not fit a log that ends at {last}, committed to {commit}"
            )));
        }
        self.guarded(|log| {
            if first <= last {
                log.truncate_from(first)?;
            }
            log.write(entries)
        })
    }

    /// Whether these entries are few, and simply extend the active segment.
    pub fn suits_journal<'a>(&self, entries: impl IntoIterator<Item = &'a Entry>) -> bool {
        let (active, mut bytes) = (self.reader.active(), 0);
        let is_small_extension =
            entries.into_iter().zip(active.last_index + 1..).all(|(it, index)| {
                bytes += frame::size(it);
                it.index == index && bytes <= journal::MAX_APPEND_BYTES
            });
        let end = active.entries_bytes + bytes;
        is_small_extension
            && self.durable_index() == active.last_index
            && (self.journaled.is_some() || !descriptors::are_scarce())
            && end <= self.reader.segment_bytes()
            && end - self.synced_bytes <= journal::max_bytes_of(self.volume.log)
    }

    /// Whether it must be synced before it is dropped, since the journal is then free to forget it.
    pub fn depends_on_journal(&self) -> bool {
        self.journaled.is_some() && !self.poisoned
    }

    /// Appends entries that [suit the journal](Self::suits_journal), and gives it their bytes in
    /// `copy`. Returns where those belong, and the lease if that is new.
    pub(crate) fn append_for_journal(
        &mut self,
        log: LogId,
        entries: &[Entry],
        copy: &mut Vec<u8>,
    ) -> Result<(Run, Option<Weak<()>>)> {
        let start = self.reader.active().entries_bytes;
        let frames = self.guarded(|log| log.write_to_active(entries))?;
        frames.parts().for_each(|part| copy.extend_from_slice(part));
        let Summary { entries_bytes: end, last_index, .. } = self.reader.active();
        let held = self.journaled.take().map(|(lease, _)| lease);
        let is_new = held.is_none();
        let (lease, _) = self.journaled.insert((held.unwrap_or_default(), last_index));
        let run = Run { log, replica: self.state.replica(), revision: self.revision, start, end };
        Ok((run, is_new.then(|| Arc::downgrade(lease))))
    }

    pub fn sync(&mut self) -> Result<()> {
        self.guarded(Self::sync_active)
    }

    pub fn save_vote(&mut self, vote: Vote) -> Result<()> {
        self.guarded(|log| {
            log.state.save_vote(vote)?;
            log.write_mark()
        })
    }

    /// Remembers, without a sync, that the durable entries through `index` are committed.
    pub fn note_commit(&mut self, index: u64) -> Result<()> {
        self.guarded(|log| {
            let index = index.min(log.durable_index());
            if index <= log.commit {
                return Ok(());
            }
            log.commit = index;
            // A sync that is due anyway will write the mark.
            if log.synced_index < log.last_index() { Ok(()) } else { log.write_mark() }
        })
    }

    /// A checkpoint older than the present one is ignored.
    pub fn save_checkpoint(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        if checkpoint.index > self.last_index() {
            return Err(Error::Misuse(format!("checkpoint {} is past the end", checkpoint.index)));
        }
        self.if_room(|log| {
            if checkpoint.index < log.checkpoint_index {
                return Ok(());
            }
            log.volume.ballast.check_room_for_upkeep(checkpoint.state.len() as u64)?;
            log.sync_active()?;
            log.commit = log.commit.max(checkpoint.index);
            log.publish(log.reader.layout(), Some(checkpoint.clone()))
        })
    }

    /// Replaces the entries and the checkpoint, all or nothing. The vote stays.
    pub fn install(&mut self, staged: Staged) -> Result<()> {
        self.guarded(|log| {
            // The new manifest voids what the journal has, yet may itself be lost to a power cut.
            log.sync_active()?;
            let checkpoint = staged.checkpoint().clone();
            let mut layout = log.reader.layout();
            layout.restart_after(checkpoint.index, checkpoint.term);
            layout.sealed = staged.move_into(log.directory(), &mut layout)?;
            log.create_active(&layout)?;
            log.commit = checkpoint.index;
            log.publish(layout, Some(checkpoint))
        })
    }

    /// Deletes the segments that hold nothing after `index` or after the checkpoint. That includes
    /// the active one, so a quiet log can give back all its disk.
    pub fn trim_through(&mut self, index: u64) -> Result<()> {
        let index = index.min(self.checkpoint_index);
        self.if_room(|log| {
            let mut layout = log.reader.layout();
            let count = layout.sealed.partition_point(|segment| segment.last_index <= index);
            let mut trimmed: Vec<_> = layout.sealed.drain(..count).collect();
            if layout.active.entries_bytes > 0 && layout.active.last_index <= index {
                trimmed.push(layout.active);
                layout.activate_after(layout.active.last_index);
                log.create_active(&layout)?;
            }
            let Some(last) = trimmed.last() else { return Ok(()) };
            layout.raise_base(last);
            if layout.active.entries_bytes > 0 {
                log.sync_active()?;
            }
            log.publish(layout, None)
        })
    }

    /// As [`trim_through`](Self::trim_through), and also frees the active segment if most of it is
    /// up to `index`. What follows is copied to a new one.
    pub fn trim_and_copy_rest(&mut self, index: u64) -> Result<()> {
        self.trim_through(index)?;
        let (index, mut layout) = (index.min(self.checkpoint_index), self.reader.layout());
        let old = layout.active;
        if index < old.first_index {
            return Ok(());
        }
        self.if_room(|log| {
            let entries = log.reader.entries(index..old.last_index + 1, usize::MAX)?;
            let (last_trimmed, rest) = entries.split_first().expect("the range is not empty");
            let rest_bytes = rest.iter().map(frame::size).sum();
            if rest_bytes > old.entries_bytes / 2 {
                return Ok(());
            }
            log.volume.ballast.check_room_for_upkeep(rest_bytes)?;
            log.sync_active()?;
            (layout.base_index, layout.base_term) = (index, last_trimmed.term);
            layout.activate_after(index);
            rest.iter().for_each(|entry| layout.active.add(&mut layout.points, entry));
            let path = segment::path(log.directory(), layout.active.id);
            log.create_active(&layout)?;
            let (file, frames) = (File::open_to_write(&path)?, Frames::new(0, rest, Format::V1));
            let copied = (log.volume.ballast.spend(Need::Upkeep, || frames.write(&file)))
                .and_then(|()| file.sync())
                .and_then(|()| log.publish(layout, None));
            if let Err(Error::Full { .. }) = copied {
                disk::remove_file(&path)?;
            }
            copied
        })
    }

    /// Takes a step of compaction, all or nothing. Returns false, and the pass must be given up, if
    /// a trim or a snapshot has overtaken it, or if it reaches past the checkpoint.
    pub fn rewrite(&mut self, rewrite: Rewrite) -> Result<bool> {
        self.if_room(|log| {
            let (mut layout, mut added) = (log.reader.layout(), None);
            if !rewrite.reader.is_same(&log.reader) || rewrite.installed_at != layout.installed_at {
                return Ok(false);
            }
            match rewrite.change {
                Change::Finish(progress) => layout.compaction = progress,
                Change::Replace { old, new } => {
                    let last = old[old.len() - 1];
                    let at = layout.sealed.windows(old.len()).position(|run| run == old);
                    let Some(at) = at.filter(|_| last.last_index <= log.checkpoint_index) else {
                        return Ok(false);
                    };
                    let id = layout.new_id();
                    let new =
                        new.map(|(new, scratch)| scratch.move_segment(new, log.directory(), id));
                    added = new.transpose()?;
                    layout.sealed.splice(at..at + old.len(), added);
                    layout.raise_base(&last);
                    disk::sync_directory(log.directory())?;
                }
            }
            log.sync_active()?;
            let published = log.publish(layout, None);
            if let (Err(Error::Full { .. }), Some(added)) = (&published, added) {
                disk::remove_file(&segment::path(log.directory(), added.id))?;
            }
            published.map(|()| true)
        })
    }

    /// Seals the active segment, unless it is empty.
    pub fn roll(&mut self) -> Result<()> {
        self.guarded(Self::seal_active)
    }

    /// Gives back descriptors and cached indexes. Whatever needs them next takes them again.
    pub fn release_files(&mut self) {
        self.close_files();
        self.reader.release_index();
    }

    fn close_files(&mut self) {
        // A failed write-back is reported only to descriptors that were open at the time.
        if self.synced_index == self.last_index() {
            self.active_file = None;
        }
        self.state.release_file();
    }

    fn directory(&self) -> &Path {
        self.reader.directory()
    }

    fn durable_index(&self) -> u64 {
        self.journaled.as_ref().map_or(self.synced_index, |(_, index)| *index)
    }

    fn guarded<T>(&mut self, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.poisoned {
            return Err(Error::Poisoned { path: self.directory().into() });
        }
        let changed = change(self);
        if descriptors::are_scarce() {
            self.close_files();
        }
        let error = match changed {
            Err(error) if !matches!(error, Error::NoRoom { .. }) => error,
            changed => return changed,
        };
        self.poisoned = true;
        // The process goes on, and the journal with it, which may then forget this log's part.
        if matches!(error, Error::Full { .. }) {
            self.sync_active()?;
        }
        Err(error)
    }

    /// For a change that leaves the log as it was until its manifest is in place.
    fn if_room<T>(&mut self, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.guarded(|log| match change(log) {
            Err(Error::Full { .. }) => Err(Error::NoRoom { free_bytes: 0 }),
            changed => changed,
        })
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        self.volume.ballast.is_short()
    }

    /// Writes to the active segment, with the ballast's help if need be.
    fn spend(&mut self, need: Need, mut write: impl FnMut(&File) -> Result<()>) -> Result<()> {
        self.active_file()?;
        let file = self.active_file.as_ref().expect("it was just opened");
        self.volume.ballast.spend(need, || write(file))
    }

    fn active_file(&mut self) -> Result<&File> {
        let file = match self.active_file.take() {
            Some(file) => file,
            None => File::open_to_write(&segment::path(self.directory(), self.reader.active().id))?,
        };
        Ok(self.active_file.insert(file))
    }

    fn write(&mut self, mut entries: &[Entry]) -> Result<()> {
        let segment_bytes = self.reader.segment_bytes();
        while !entries.is_empty() {
            let mut end = self.reader.active().entries_bytes;
            let fitting = entries.iter().take_while(|entry| {
                let is_first = end == 0;
                end += frame::size(entry);
                is_first || end <= segment_bytes
            });
            let (now, later) = entries.split_at(fitting.count());
            if now.is_empty() {
                self.seal_active()?;
            } else {
                self.write_to_active(now)?;
            }
            entries = later;
        }
        Ok(())
    }

    fn write_to_active<'a>(&mut self, entries: &'a [Entry]) -> Result<Frames<'a>> {
        let position = self.reader.active().entries_bytes;
        let format = match self.volume.level() {
            FeatureLevel::V1 => Format::V1,
            _ => Format::V2 { follows_sync: position == self.synced_bytes },
        };
        let frames = Frames::new(position, entries, format);
        let need = self.volume.need_of(entries);
        // Otherwise records would take what the ballast has released for others.
        if need == Need::Records
            && let Some(room) = self.volume.ballast.room_for_records()?
            && room < entries.iter().map(frame::size).sum()
        {
            return Err(Error::Full { path: self.directory().into() });
        }
        self.spend(need, |file| frames.write(file))?;
        self.has_sparse_entries |= frames.is_sparse;
        self.reader.extend(entries);
        Ok(frames)
    }

    fn sync_active(&mut self) -> Result<()> {
        let active = self.reader.active();
        if active.entries_bytes == self.synced_bytes {
            return Ok(());
        }
        self.active_file()?.sync()?;
        self.note_synced(&active)
    }

    fn note_synced(&mut self, active: &Summary) -> Result<()> {
        (self.synced_index, self.synced_bytes) = (active.last_index, active.entries_bytes);
        self.write_mark()?;
        if std::mem::take(&mut self.has_sparse_entries) {
            self.sync_mark()?;
        }
        self.journaled = None;
        Ok(())
    }

    pub(crate) fn sync_mark(&mut self) -> Result<()> {
        self.state.sync()
    }

    pub(crate) fn write_mark(&mut self) -> Result<()> {
        self.state.write_mark(Mark {
            revision: self.revision,
            synced_bytes: self.synced_bytes,
            commit: self.commit.min(self.synced_index),
            ballot_sequence: self.state.ballot_sequence(),
        })
    }

    fn seal_active(&mut self) -> Result<()> {
        let mut layout = self.reader.layout();
        let mut sealed = layout.active;
        if sealed.entries_bytes == 0 {
            return Ok(());
        }
        self.spend(self.volume.need_of_files(), |file| sealed.seal(file, &layout.points))?;
        layout.sealed.push(sealed);
        layout.activate_after(sealed.last_index);
        self.create_active(&layout)?;
        self.publish(layout, None)
    }

    /// Also makes the names of any other new segments durable, before a manifest lists them.
    fn create_active(&mut self, layout: &Layout) -> Result<()> {
        let path = segment::path(self.directory(), layout.active.id);
        self.volume.ballast.spend(self.volume.need_of_files(), || File::create(&path))?;
        self.active_file = None;
        disk::sync_directory(self.directory())
    }

    fn truncate_from(&mut self, index: u64) -> Result<()> {
        self.sync_active()?;
        let layout = self.reader.layout_before(index)?;
        let active = layout.active;
        self.active_file = None;
        // The new manifest voids the mark, which would otherwise call the shorter file damaged.
        self.replace_manifest(layout, None)?;
        self.reader.survey_index().discard(active.id);
        let file = self.active_file()?;
        file.truncate(active.entries_bytes)?;
        // Otherwise a power cut could leave old entries behind new ones.
        file.sync()?;
        self.note_synced(&active)
    }

    fn publish(&mut self, layout: Layout, checkpoint: Option<Checkpoint>) -> Result<()> {
        self.replace_manifest(layout, checkpoint)?;
        self.note_synced(&self.reader.active())
    }

    /// Makes `layout`, which must be synced, the log, and deletes the segments that it drops.
    fn replace_manifest(&mut self, layout: Layout, checkpoint: Option<Checkpoint>) -> Result<()> {
        let checkpoint = match checkpoint {
            Some(checkpoint) => Some(checkpoint),
            None => self.stored_checkpoint()?,
        };
        let manifest =
            Manifest { revision: self.revision + 1, commit: self.commit, layout, checkpoint };
        let (bytes, need) = (stored::encode(&manifest), self.volume.need_of_files());
        if need == Need::Upkeep {
            self.volume.ballast.check_room_for_upkeep(bytes.len() as u64)?;
        }
        let replace = || stored::replace_with(self.directory(), manifest::FILE, &bytes);
        self.volume.ballast.spend(need, replace)?;
        self.revision = manifest.revision;
        self.checkpoint_index = manifest.checkpoint.map_or(0, |checkpoint| checkpoint.index);

        let kept: BTreeSet<_> = manifest.layout.segments().map(|segment| segment.id).collect();
        let former = self.reader.replace_layout(manifest.layout);
        let mut dropped = former.segments().filter(|segment| !kept.contains(&segment.id));
        dropped.try_for_each(|segment| {
            self.reader.survey_index().discard(segment.id);
            disk::remove_file(&segment::path(self.directory(), segment.id))
        })
    }

    /// Read back when needed, so that a log does not keep a copy of its state machine in memory.
    fn stored_checkpoint(&self) -> Result<Option<Checkpoint>> {
        let manifest = Manifest::load(self.directory())?;
        if manifest.revision != self.revision {
            return Err(Error::damaged(self.directory(), "its manifest is not the one written"));
        }
        Ok(manifest.checkpoint)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.reader.close();
    }
}
