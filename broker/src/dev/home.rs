//! The directory of a local cluster: its token, its peer ports and a folder for each broker.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

const LAYOUT_FILE: &str = "dev.json";
const LAYOUT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Layout {
    version: u32,
    /// By broker. The metadata names them, and cannot be changed before they have found each other.
    peer_ports: Vec<u16>,
}

pub struct Home {
    path: PathBuf,
    _lock: File,
    _removed_on_drop: Option<TempDir>,
}

impl Home {
    pub fn temporary() -> anyhow::Result<Self> {
        let directory =
            TempDir::with_prefix("guichet-").context("cannot make a temporary directory")?;
        let home = Self::open(directory.path())?;
        Ok(Self { _removed_on_drop: Some(directory), ..home })
    }

    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let unusable = || format!("cannot use {} as the data directory", path.display());
        fs::create_dir_all(path).with_context(unusable)?;
        let lock = File::open(path).with_context(unusable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("{} is in use by another process", path.display())
            }
            locked => locked.with_context(unusable)?,
        }
        let home = Self { path: std::path::absolute(path)?, _lock: lock, _removed_on_drop: None };
        if !home.token_file().exists() {
            let token = format!("{:032x}\n", rand::random::<u128>());
            home.write(&home.token_file(), token.as_bytes()).with_context(unusable)?;
        }
        Ok(home)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn token_file(&self) -> PathBuf {
        self.path.join("token")
    }

    pub fn broker_directory(&self, id: u16) -> PathBuf {
        self.path.join(format!("broker-{id}"))
    }

    /// None the first time.
    pub fn peer_ports(&self) -> anyhow::Result<Vec<u16>> {
        let file = self.path.join(LAYOUT_FILE);
        let unreadable = || format!("cannot read {}", file.display());
        let layout: Layout = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            read => {
                serde_json::from_slice(&read.with_context(unreadable)?).with_context(unreadable)?
            }
        };
        ensure!(layout.version == LAYOUT_VERSION, "{} is from a newer guichet", file.display());
        Ok(layout.peer_ports)
    }

    pub fn save_peer_ports(&self, peer_ports: Vec<u16>) -> io::Result<()> {
        let layout = serde_json::to_vec(&Layout { version: LAYOUT_VERSION, peer_ports })?;
        self.write(&self.path.join(LAYOUT_FILE), &layout)
    }

    /// Whole or not at all, and readable by this user alone.
    fn write(&self, file: &Path, content: &[u8]) -> io::Result<()> {
        let mut draft = NamedTempFile::new_in(&self.path)?;
        draft.write_all(content)?;
        draft.as_file().sync_all()?;
        draft.persist(file)?;
        Ok(())
    }
}
