//! A broker's directory: its identity, its logs and their journal.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use guichet_model::{BrokerId, FeatureLevel, LogId, ReplicaId};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::ballast::Need;
use crate::disk::{self, File};
use crate::manifest::{self, Manifest};
use crate::scratch::Scratch;
use crate::state::{Mark, State};
use crate::volume::Volume;
use crate::{
    Ballast, Checkpoint, Damage, Error, Identity, Journal, Log, Recovered, Result, SetAside,
    Staged, Staging,
};
use crate::{journal, recovery, segment, set_aside, stored};

const LOGS: &str = "logs";
const SCRATCH: &str = "scratch";

/// Calls for different logs may run at the same time.
#[derive(Clone, Debug)]
pub struct DataDir(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    root: PathBuf,
    identity: Arc<Mutex<Identity>>,
    supported_level: FeatureLevel,
    /// Held while the identity is written, so that reading it never waits for the disk.
    saving: Mutex<()>,
    journal: Mutex<Option<Journal>>,
    ballast: Arc<Ballast>,
    scratch_count: AtomicU64,
    _lock: disk::Lock,
}

impl DataDir {
    /// Creates the directory if need be, and locks it. Files that are not Guichet's are ignored.
    pub fn open(path: impl AsRef<Path>, broker: BrokerId) -> Result<Self> {
        Self::open_supporting(path, broker, FeatureLevel::LATEST)
    }

    /// Refuses a directory that is marked with a higher level, and leaves it as it is.
    pub fn open_supporting(
        path: impl AsRef<Path>,
        broker: BrokerId,
        supported_level: FeatureLevel,
    ) -> Result<Self> {
        let root = path.as_ref().to_path_buf();
        create_durably(&root)?;
        let lock = disk::lock(&root)?;
        let logs = root.join(LOGS);
        let identity = match Identity::load(&root, supported_level)? {
            Some(Identity { broker: owner, .. }) if owner != broker => {
                return Err(Error::OtherBroker { path: root, owner, opener: broker });
            }
            Some(identity) => identity,
            None if disk::exists(&logs)? && !list_logs(&root)?.is_empty() => {
                return Err(Error::damaged(&root, "it has logs and no identity file"));
            }
            None => {
                let disk_id = Uuid::new_v4();
                let identity = Identity {
                    disk_id,
                    broker,
                    cluster_id: None,
                    created_through: 0,
                    level: FeatureLevel::V1,
                };
                identity.save(&root)?;
                identity
            }
        };
        disk::create_directory(&logs)?;
        // The last process may have died between a rename and its sync.
        disk::sync_directory(&logs)?;
        let scratch = root.join(SCRATCH);
        // Some file systems make no directory when they are nearly full, so an empty one stays.
        if disk::exists(&scratch)? && !disk::list(&scratch)?.is_empty() {
            disk::remove_directory(&scratch)?;
        }
        let (ballast, total_bytes) = (Ballast::open(&root)?, disk::free_and_total_bytes(&root)?.1);
        ballast.spend(Need::Essentials, || journal::replay(&root))?;
        let journal = ballast.spend(Need::Essentials, || Journal::create(&root, total_bytes))?;
        ballast.spend(Need::Essentials, || disk::create_directory(&scratch))?;
        ballast.refill()?;
        disk::sync_directory(&root)?;
        Ok(Self(Arc::new(Inner {
            root,
            identity: Arc::new(identity.into()),
            supported_level,
            saving: Mutex::default(),
            journal: Some(journal).into(),
            ballast: ballast.into(),
            scratch_count: AtomicU64::default(),
            _lock: lock,
        })))
    }

    pub fn path(&self) -> &Path {
        &self.0.root
    }

    pub fn identity(&self) -> Identity {
        self.0.identity.lock().clone()
    }

    pub fn update_identity(&self, change: impl FnOnce(&mut Identity)) -> Result<()> {
        let _saving = self.0.saving.lock();
        let mut identity = self.identity();
        change(&mut identity);
        self.ballast().spend(Need::Essentials, || identity.save(self.path()))?;
        *self.0.identity.lock() = identity;
        Ok(())
    }

    /// The highest level of which anything may be stored here.
    pub fn level(&self) -> FeatureLevel {
        self.0.identity.lock().level
    }

    pub fn supported_level(&self) -> FeatureLevel {
        self.0.supported_level
    }

    /// Shuts out, for good, every release that does not support `level`.
    pub fn mark_level(&self, level: FeatureLevel) -> Result<()> {
        let supported = self.supported_level();
        if level > supported {
            return Err(Error::NewerLevel { path: self.path().into(), level, supported });
        }
        if level > self.level() {
            self.update_identity(|identity| identity.level = identity.level.max(level))?;
        }
        Ok(())
    }

    /// There is one, so only the first call gets it.
    pub fn take_journal(&self) -> Option<Journal> {
        self.0.journal.lock().take()
    }

    /// In ascending order.
    pub fn logs(&self) -> Result<Vec<LogId>> {
        list_logs(self.path())
    }

    /// Creates a log, atomically and durably. Its first entry will follow the checkpoint.
    pub fn create(
        &self,
        log: LogId,
        replica: ReplicaId,
        checkpoint: Option<Checkpoint>,
    ) -> Result<Log> {
        let (directory, manifest) = (self.directory(log), Manifest::initial(checkpoint));
        let need = if log == LogId::METADATA { Need::Essentials } else { Need::Records };
        let state = self
            .ballast()
            .spend(need, || self.create_files(self.scratch()?, &directory, replica, &manifest))?;
        Ok(Log::new(self.volume(log), directory, state, manifest))
    }

    /// The same for a log that begins with a snapshot.
    pub fn create_from(&self, log: LogId, replica: ReplicaId, staged: Staged) -> Result<()> {
        let (draft, mut manifest) =
            (self.scratch()?, Manifest::initial(Some(staged.checkpoint().clone())));
        manifest.layout.sealed = staged.move_into(draft.path(), &mut manifest.layout)?;
        self.create_files(draft, &self.directory(log), replica, &manifest).map(drop)
    }

    fn create_files(
        &self,
        draft: Scratch,
        directory: &Path,
        replica: ReplicaId,
        manifest: &Manifest,
    ) -> Result<State> {
        File::create(&segment::path(draft.path(), manifest.layout.active.id))?;
        if manifest.checkpoint.is_some() {
            stored::write_file(&draft.path().join(manifest::FILE), &stored::encode(manifest))?;
        }
        let mark = Mark { revision: manifest.revision, ..Mark::default() };
        let state = State::create(draft.path(), directory, replica, mark)?;
        disk::sync_directory(draft.path())?;
        disk::rename(draft.path(), directory)?;
        disk::sync_directory(&self.path().join(LOGS))?;
        Ok(state)
    }

    /// Opens a log, reading only what follows its checkpoint. No other [`Log`] may have it open.
    pub fn recover(&self, log: LogId) -> Result<Recovered> {
        recovery::recover(self.volume(log), self.directory(log))
    }

    /// Deletes a log, atomically and durably, if it exists. Drop its [`Log`] first.
    pub fn remove(&self, log: LogId) -> Result<()> {
        let grave = self.scratch_name();
        self.move_out(log, grave.path())
    }

    /// Like [`remove`](Self::remove), but keeps the files, for a person to look at.
    pub fn set_aside(&self, log: LogId) -> Result<()> {
        let damaged = self.path().join(set_aside::DIRECTORY);
        self.ballast().spend(Need::Essentials, || create_durably(&damaged))?;
        let number = set_aside::names(self.path())?.last().map_or(0, |(number, _)| number + 1);
        self.move_out(log, &set_aside::path(self.path(), log, number))?;
        disk::sync_directory(&damaged)
    }

    /// Like [`set_aside`](Self::set_aside), for files that hold nothing that the log has dropped.
    pub fn set_aside_damaged(&self, log: LogId, damage: Damage) -> Result<()> {
        // Without the note they are merely kept for good.
        if let Err(error) = self.ballast().spend(Need::Upkeep, || damage.save(&self.directory(log)))
        {
            tracing::warn!(%log, "cannot note why a replica is set aside: {error}");
        }
        self.set_aside(log)
    }

    /// Oldest first.
    pub fn list_set_aside(&self) -> Result<Vec<SetAside>> {
        set_aside::list(self.path())
    }

    /// Atomically, so that no part of it is left that says nothing of its origin.
    pub fn delete_set_aside(&self, copy: &SetAside) -> Result<()> {
        let (path, grave) =
            (set_aside::path(self.path(), copy.log, copy.number), self.scratch_name());
        self.ballast().spend(Need::Essentials, || disk::rename(&path, grave.path()))?;
        disk::sync_directory(&self.path().join(set_aside::DIRECTORY))
    }

    /// Starts to receive a snapshot for a log.
    pub fn stage(&self, log: LogId) -> Result<Staging> {
        // The metadata is how a full broker hears of a deletion, and its checkpoint holds it all.
        let is_urgent = log == LogId::METADATA
            && self.free_bytes()? < default_reserve_bytes(self.total_bytes()?);
        let need = if is_urgent { Need::Essentials } else { Need::Records };
        let scratch = self.ballast().spend(need, || self.scratch())?;
        tracing::debug!(%log, directory = %scratch.path().display(), "staging a snapshot");
        Ok(Staging::new(scratch, !is_urgent))
    }

    pub fn ballast(&self) -> &Ballast {
        &self.0.ballast
    }

    /// What the ballast has given up does not count.
    pub fn free_bytes(&self) -> Result<u64> {
        let free_bytes = disk::free_and_total_bytes(self.path())?.0;
        Ok(if self.ballast().is_short() { 0 } else { free_bytes })
    }

    /// The size of the volume.
    pub fn total_bytes(&self) -> Result<u64> {
        Ok(disk::free_and_total_bytes(self.path())?.1)
    }

    fn volume(&self, log: LogId) -> Volume {
        Volume { log, identity: Arc::clone(&self.0.identity), ballast: Arc::clone(&self.0.ballast) }
    }

    fn directory(&self, log: LogId) -> PathBuf {
        log_directory(self.path(), log)
    }

    fn scratch_name(&self) -> Scratch {
        let number = self.0.scratch_count.fetch_add(1, Ordering::Relaxed);
        Scratch::new(self.path().join(SCRATCH).join(number.to_string()))
    }

    pub(crate) fn scratch(&self) -> Result<Scratch> {
        let scratch = self.scratch_name();
        disk::create_directory(scratch.path())?;
        Ok(scratch)
    }

    fn move_out(&self, log: LogId, to: &Path) -> Result<()> {
        let directory = self.directory(log);
        if disk::exists(&directory)? {
            self.ballast().spend(Need::Essentials, || disk::rename(&directory, to))?;
        }
        disk::sync_directory(&self.path().join(LOGS))
    }
}

/// How much of a volume is kept from produces, so that a full broker can work its way out.
pub fn default_reserve_bytes(total_bytes: u64) -> u64 {
    (total_bytes / 20).clamp(64 << 20, 1 << 30).min(total_bytes / 4)
}

pub(crate) fn log_directory(root: &Path, log: LogId) -> PathBuf {
    root.join(LOGS).join(log.to_string())
}

pub(crate) fn list_logs(root: &Path) -> Result<Vec<LogId>> {
    let names = disk::list(&root.join(LOGS))?;
    let mut logs: Vec<_> = names.iter().filter_map(|name| name.parse().ok().map(LogId)).collect();
    logs.sort();
    Ok(logs)
}

fn create_durably(directory: &Path) -> Result<()> {
    if disk::exists(directory)? {
        return Ok(());
    }
    let parent = directory.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."));
    create_durably(parent)?;
    disk::create_directory(directory)?;
    disk::sync_directory(parent)
}
