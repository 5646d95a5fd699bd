//! Every call to the file system. Nothing here syncs unless its name says so.

use std::fs;
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::{Error, Result};

fn attempt<T>(action: &'static str, path: &Path, result: io::Result<T>) -> Result<T> {
    result.map_err(|cause| Error::io(action, path, cause))
}

#[derive(Debug)]
pub struct File {
    file: fs::File,
    path: PathBuf,
}

impl File {
    /// Empties the file if it exists.
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self { file: attempt("create", path, fs::File::create(path))?, path: path.into() })
    }

    pub fn open_to_write(path: &Path) -> Result<Self> {
        let file = fs::File::options().write(true).open(path);
        Ok(Self { file: attempt("open", path, file)?, path: path.into() })
    }

    pub fn write_at(&self, mut position: u64, mut parts: &mut [IoSlice<'_>]) -> Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            let written =
                rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.file, parts, position));
            let written = attempt("write", &self.path, written.map_err(Into::into))?;
            IoSlice::advance_slices(&mut parts, written);
            position += written as u64;
        }
        Ok(())
    }

    pub fn truncate(&self, size: u64) -> Result<()> {
        attempt("truncate", &self.path, self.file.set_len(size))
    }

    pub fn sync(&self) -> Result<()> {
        attempt("sync", &self.path, self.file.sync_data())
    }
}

pub fn read(path: &Path) -> Result<Bytes> {
    attempt("open", path, fs::read(path)).map(Bytes::from)
}

pub fn read_at(path: &Path, position: u64, size: u64) -> Result<Bytes> {
    let file = attempt("open", path, fs::File::open(path))?;
    let mut bytes = vec![0; size as usize];
    attempt("read", path, file.read_exact_at(&mut bytes, position))?;
    Ok(bytes.into())
}

pub fn size(path: &Path) -> Result<u64> {
    Ok(attempt("open", path, fs::metadata(path))?.len())
}

pub fn exists(path: &Path) -> Result<bool> {
    attempt("look for", path, fs::exists(path))
}

pub fn list(directory: &Path) -> Result<Vec<String>> {
    let entries = attempt("open", directory, fs::read_dir(directory))?;
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    attempt("list", directory, names.collect())
}

/// Makes its parents too, and accepts that it exists.
pub fn create_directory(path: &Path) -> Result<()> {
    attempt("create", path, fs::create_dir_all(path))
}

pub fn sync_directory(path: &Path) -> Result<()> {
    attempt("sync", path, fs::File::open(path).and_then(|directory| directory.sync_all()))
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    attempt("put in place", to, fs::rename(from, to))
}

pub fn remove_file(path: &Path) -> Result<()> {
    attempt("remove", path, fs::remove_file(path))
}

/// Removes all that is in it, and accepts that it is missing.
pub fn remove_directory(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        result => attempt("remove", path, result),
    }
}

/// The bytes that this user may still write, and the size of the volume.
pub fn free_and_total_bytes(path: &Path) -> Result<(u64, u64)> {
    let volume = attempt("measure", path, rustix::fs::statvfs(path).map_err(Into::into))?;
    Ok((volume.f_bavail * volume.f_frsize, volume.f_blocks * volume.f_frsize))
}

/// Keeps other processes out of a directory, until it is dropped or this one dies.
#[derive(Debug)]
pub struct Lock {
    _directory: fs::File,
}

pub fn lock(path: &Path) -> Result<Lock> {
    let directory = attempt("lock", path, fs::File::open(path))?;
    match directory.try_lock() {
        Ok(()) => Ok(Lock { _directory: directory }),
        Err(fs::TryLockError::WouldBlock) => Err(Error::Locked { path: path.into() }),
        Err(fs::TryLockError::Error(cause)) => Err(Error::io("lock", path, cause)),
    }
}
