//! Volumes in memory that keep, through a power cut, only what was synced and some of the rest.
//!
//! A path is `/<broker>/...`. Each directory and each file is synced on its own.

use std::any::Any;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IoSlice};
use std::path::Path;

use guichet_log::{FileSystem, OpenFile};
use parking_lot::Mutex;

use crate::random;

const SECTOR_BYTES: usize = 512;
/// Small, so that the journal is too, and comes round.
pub const TOTAL_BYTES: u64 = 256 << 20;
const ROOT: usize = 0;
/// How the path of a deep queue's scratch file ends.
pub const PAGE_FILE: &str = "/pages";

pub static VOLUMES: Volumes = Volumes(Mutex::new(BTreeMap::new()));

pub struct Volumes(Mutex<BTreeMap<usize, Volume>>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FreeSpace {
    Plenty,
    /// Below the reserve.
    Low,
    /// Nothing can grow.
    None,
}

pub struct Volume {
    inodes: Vec<Inode>,
    /// While its broker is down, whatever is left of it changes nothing.
    pub mounted: bool,
    /// Changes until the broker dies, which so happens in the middle of something.
    pub crashes_after: Option<u64>,
    pub next_sync_fails: bool,
    /// How many changes and syncs it has been asked for.
    pub alterations: u64,
    /// In parts of files, by the name of their directory.
    pub bytes_read: BTreeMap<String, u64>,
    /// What somebody else has left of it.
    pub free_space: FreeSpace,
    pub total_bytes: u64,
    /// It is full whenever a queue writes to its scratch file, and for no other writer.
    pub refuses_pages: bool,
    pub has_refused_pages: bool,
}

#[derive(Clone, Default)]
struct Inode {
    is_directory: bool,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    bytes: Vec<u8>,
    synced_bytes: Vec<u8>,
    unsynced: Vec<Change>,
}

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Resize(size) => bytes.resize(*size, 0),
            Self::Write(at, data) => {
                // Unoptimised, `resize` goes byte by byte.
                bytes.resize(bytes.len().max(*at), 0);
                let (over, beyond) = data.split_at(data.len().min(bytes.len() - at));
                bytes[*at..at + over.len()].copy_from_slice(over);
                bytes.extend_from_slice(beyond);
            }
        }
    }

    /// Each sector makes it or does not.
    fn apply_torn(&self, bytes: &mut Vec<u8>) {
        let Self::Write(start, data) = self else { return self.apply(bytes) };
        let (mut at, end) = (*start, start + data.len());
        while at < end {
            let sector_end = (at + 1).next_multiple_of(SECTOR_BYTES).min(end);
            if random::percent(70) {
                Self::Write(at, data[at - start..sector_end - start].to_vec()).apply(bytes);
            }
            at = sector_end;
        }
    }
}

impl Default for Volume {
    fn default() -> Self {
        let inodes = vec![Inode { is_directory: true, ..Inode::default() }];
        Self {
            inodes,
            mounted: false,
            crashes_after: None,
            next_sync_fails: false,
            alterations: 0,
            bytes_read: BTreeMap::new(),
            free_space: FreeSpace::Plenty,
            total_bytes: TOTAL_BYTES,
            refuses_pages: false,
            has_refused_pages: false,
        }
    }
}

impl Volume {
    /// Its files as they are at this moment, and none of its faults.
    pub fn copy(&self) -> Self {
        Self { inodes: self.inodes.clone(), total_bytes: self.total_bytes, ..Self::default() }
    }

    pub fn wipe(&mut self) {
        *self = Self { total_bytes: self.total_bytes, ..Self::default() };
    }

    pub fn lose_power(&mut self) {
        self.lose_unsynced(random::percent(50));
    }

    pub fn lose_all_unsynced(&mut self) {
        self.lose_unsynced(false);
    }

    fn lose_unsynced(&mut self, keeps_some: bool) {
        for inode in &mut self.inodes {
            for change in inode.unsynced.drain(..).filter(|_| keeps_some && random::percent(60)) {
                change.apply_torn(&mut inode.synced_bytes);
            }
            if keeps_some && random::percent(50) {
                inode.synced_names.clone_from(&inode.names);
            }
            inode.bytes.clone_from(&inode.synced_bytes);
            inode.names.clone_from(&inode.synced_names);
        }
    }

    /// The path and the inode of each that is not empty.
    pub fn files(&self) -> Vec<(String, usize)> {
        let (mut files, mut unvisited) = (Vec::new(), vec![(String::new(), ROOT)]);
        while let Some((path, id)) = unvisited.pop() {
            let inode = &self.inodes[id];
            unvisited.extend(inode.names.iter().map(|(name, id)| (format!("{path}/{name}"), *id)));
            files.extend((!inode.bytes.is_empty()).then_some((path, id)));
        }
        files
    }

    pub fn bytes(&self, file: usize) -> &[u8] {
        &self.inodes[file].bytes
    }

    pub fn read(&self, path: &str) -> Option<&[u8]> {
        let names: Vec<_> = path.split('/').skip(1).map(String::from).collect();
        self.find(&names).ok().map(|file| self.bytes(file))
    }

    pub fn remove(&mut self, path: &str) {
        let names: Vec<_> = path.split('/').skip(1).map(String::from).collect();
        self.unlink(&names).unwrap();
    }

    /// Returns the file's path.
    pub fn flip_a_bit(&mut self) -> String {
        let mut files = self.files();
        let (path, file) = files.swap_remove(random::below(files.len()));
        self.flip(file, random::below(self.bytes(file).len()));
        path
    }

    /// One of the bits of this byte.
    pub fn flip(&mut self, file: usize, at: usize) {
        let (inode, bit) = (&mut self.inodes[file], 1 << random::below(8));
        for bytes in [&mut inode.bytes, &mut inode.synced_bytes] {
            bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= bit);
        }
    }

    fn find(&self, names: &[String]) -> io::Result<usize> {
        let step = |id: usize, name| self.inodes[id].names.get(name).copied();
        names.iter().try_fold(ROOT, step).ok_or(ErrorKind::NotFound.into())
    }

    fn find_or_add(&mut self, parent: usize, name: &str, is_directory: bool) -> io::Result<usize> {
        if let Some(id) = self.inodes[parent].names.get(name) {
            return Ok(*id);
        }
        self.grow(0)?;
        let id = self.inodes.len();
        self.inodes.push(Inode { is_directory, ..Inode::default() });
        self.inodes[parent].names.insert(name.into(), id);
        Ok(id)
    }

    fn unlink(&mut self, names: &[String]) -> io::Result<usize> {
        let (name, directory) = names.split_last().unwrap();
        let parent = self.find(directory)?;
        self.inodes[parent].names.remove(name).ok_or(ErrorKind::NotFound.into())
    }

    fn change(&mut self, id: usize, change: Change) {
        change.apply(&mut self.inodes[id].bytes);
        self.inodes[id].unsynced.push(change);
    }

    fn sync(&mut self, id: usize) -> io::Result<()> {
        let inode = &mut self.inodes[id];
        let unsynced = std::mem::take(&mut inode.unsynced);
        // As on Linux, pages that could not be written are marked clean, and can still be read.
        if !inode.is_directory && std::mem::take(&mut self.next_sync_fails) {
            return Err(io::Error::other("the sync failed"));
        }
        unsynced.iter().for_each(|change| change.apply(&mut inode.synced_bytes));
        inode.synced_names.clone_from(&inode.names);
        Ok(())
    }

    fn bytes_under(&self, id: usize) -> u64 {
        let inode = &self.inodes[id];
        inode.bytes.len() as u64 + inode.names.values().map(|id| self.bytes_under(*id)).sum::<u64>()
    }

    fn free_bytes(&self) -> u64 {
        match self.free_space {
            // No seed comes near to filling it, so it is not worth counting.
            FreeSpace::Plenty if self.total_bytes == TOTAL_BYTES => TOTAL_BYTES,
            FreeSpace::Plenty => self.total_bytes.saturating_sub(self.bytes_under(ROOT)),
            FreeSpace::Low => 48 << 20,
            FreeSpace::None => 0,
        }
    }

    fn grow(&self, bytes: usize) -> io::Result<()> {
        if self.free_space == FreeSpace::None || self.free_bytes() < bytes as u64 {
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(())
    }
}

impl Volumes {
    pub fn with<T>(&self, broker: usize, act: impl FnOnce(&mut Volume) -> T) -> T {
        act(self.0.lock().entry(broker).or_default())
    }

    fn look<T>(
        &self,
        path: &Path,
        act: impl FnOnce(&mut Volume, &[String]) -> io::Result<T>,
    ) -> io::Result<T> {
        let (broker, names) = split(path);
        self.with(broker, |volume| if volume.mounted { act(volume, &names) } else { Err(gone()) })
    }

    fn alter<T>(
        &self,
        path: &Path,
        act: impl FnOnce(&mut Volume, &[String]) -> io::Result<T>,
    ) -> io::Result<T> {
        self.look(path, |volume, names| {
            if volume.crashes_after.take_if(|left| *left == 0).is_some() {
                volume.mounted = false;
                return Err(gone());
            }
            volume.crashes_after = volume.crashes_after.map(|left| left - 1);
            volume.alterations += 1;
            act(volume, names)
        })
    }
}

fn split(path: &Path) -> (usize, Vec<String>) {
    let mut names = path.iter().skip(1).map(|name| name.to_str().unwrap().to_owned());
    (names.next().unwrap().parse().unwrap(), names.collect())
}

fn gone() -> io::Error {
    io::Error::other("the broker is down")
}

#[derive(Debug)]
struct File(std::path::PathBuf, usize);

impl OpenFile for File {
    fn write_at(&self, position: u64, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let data = parts.iter().map(|part| &**part).collect::<Vec<_>>().concat();
        let (at, length) = (position as usize, data.len());
        VOLUMES.alter(&self.0, |volume, _| {
            if volume.refuses_pages && self.0.to_string_lossy().ends_with(PAGE_FILE) {
                volume.has_refused_pages = true;
                return Err(ErrorKind::StorageFull.into());
            }
            let growth = (at + length).saturating_sub(volume.bytes(self.1).len());
            if growth > 0 {
                volume.grow(growth)?;
            }
            volume.change(self.1, Change::Write(at, data));
            Ok(length)
        })
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        VOLUMES.alter(&self.0, |volume, _| {
            volume.change(self.1, Change::Resize(size as usize));
            Ok(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        VOLUMES.alter(&self.0, |volume, _| volume.sync(self.1))
    }
}

impl FileSystem for Volumes {
    fn create(&self, path: &Path) -> io::Result<Box<dyn OpenFile>> {
        self.alter(path, |volume, names| {
            let (name, directory) = names.split_last().unwrap();
            let id = volume.find_or_add(volume.find(directory)?, name, false)?;
            volume.change(id, Change::Resize(0));
            Ok(Box::new(File(path.into(), id)) as _)
        })
    }

    fn open_to_write(&self, path: &Path) -> io::Result<Box<dyn OpenFile>> {
        self.look(path, |volume, names| Ok(Box::new(File(path.into(), volume.find(names)?)) as _))
    }

    /// The file holds nothing back, so a broker that fills its volume has no way out, and is caught.
    fn allocate(&self, path: &Path, _: u64) -> io::Result<()> {
        self.alter(path, |volume, _| volume.grow(0))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.look(path, |volume, names| Ok(volume.inodes[volume.find(names)?].bytes.clone()))
    }

    fn read_exact_at(&self, path: &Path, position: u64, into: &mut [u8]) -> io::Result<()> {
        self.look(path, |volume, names| {
            let directory = names[names.len() - 2].clone();
            *volume.bytes_read.entry(directory).or_default() += into.len() as u64;
            let bytes = &volume.inodes[volume.find(names)?].bytes;
            io::Read::read_exact(&mut bytes.get(position as usize..).unwrap_or_default(), into)
        })
    }

    fn size(&self, path: &Path) -> io::Result<u64> {
        self.look(path, |volume, names| Ok(volume.inodes[volume.find(names)?].bytes.len() as u64))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        self.look(directory, |volume, names| {
            Ok(volume.inodes[volume.find(names)?].names.keys().cloned().collect())
        })
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.alter(path, |volume, names| {
            names
                .iter()
                .try_fold(ROOT, |parent, name| volume.find_or_add(parent, name, true))
                .map(drop)
        })
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        self.alter(path, |volume, names| volume.sync(volume.find(names)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.alter(to, |volume, names| {
            let (name, directory) = names.split_last().unwrap();
            let (parent, id) = (volume.find(directory)?, volume.unlink(&split(from).1)?);
            volume.inodes[parent].names.insert(name.clone(), id);
            Ok(())
        })
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.alter(path, |volume, names| volume.unlink(names).map(drop))
    }

    fn remove_directory(&self, path: &Path) -> io::Result<()> {
        self.remove_file(path)
    }

    fn free_and_total_bytes(&self, path: &Path) -> io::Result<(u64, u64)> {
        self.look(path, |volume, _| Ok((volume.free_bytes(), volume.total_bytes)))
    }

    fn lock(&self, _: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(()))
    }
}
