//! Opens, creates and removes replicas as the metadata places them.

mod damage;
mod membership;
mod moves;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use guichet_cluster::{Command, Metadata, Purpose};
use guichet_log::{Checkpoint, Damage, Identity, Recovered, Staged};
use guichet_model::{LogId, ReplicaId};
use guichet_replication::founding_checkpoint;
use guichet_replication::shell::Host as _;
use guichet_shard::hosting::{Action, Inventory, OnDisk};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Cluster, Process, Readiness, Restorer, Shards, StartError};
pub(crate) use damage::give_up_damaged;
pub use membership::Membership;
pub(crate) use moves::{check_members, report_move_finished};

/// Each mostly waits for syncs, which the file system can share between them.
const ACTIONS_AT_ONCE: usize = 16;
/// Up to this, another thread would cost more than the decoding.
const SMALL_CHECKPOINT_BYTES: usize = 16 << 10;
const REPLACE_RETRY: Duration = Duration::from_secs(1);
/// Bounds how often a replica that finds no room is created, or replays its log.
const NO_ROOM_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Hosting {
    process: Arc<Process>,
    shards: Arc<Shards>,
    cluster: Arc<Cluster>,
    readiness: Arc<Readiness>,
    restorer: Arc<Restorer>,
    on_disk: Mutex<Inventory>,
    /// Replicas that a shard has stopped, whose files are still in place.
    losses: Mutex<Vec<(LogId, ReplicaId)>>,
    /// Of replicas whose files have yet to be set aside.
    damage: Mutex<BTreeMap<LogId, Damage>>,
    wanted: Notify,
    /// Held while replicas are being started or stopped.
    turn: tokio::sync::Mutex<()>,
}

impl Hosting {
    pub fn new(
        process: &Arc<Process>,
        shards: &Arc<Shards>,
        cluster: &Arc<Cluster>,
        readiness: &Arc<Readiness>,
        restorer: &Arc<Restorer>,
    ) -> Self {
        Self {
            process: Arc::clone(process),
            shards: Arc::clone(shards),
            cluster: Arc::clone(cluster),
            readiness: Arc::clone(readiness),
            restorer: Arc::clone(restorer),
            on_disk: Mutex::default(),
            losses: Mutex::default(),
            damage: Mutex::default(),
            wanted: Notify::new(),
            turn: Default::default(),
        }
    }

    pub fn note_found(&self, logs: impl Iterator<Item = LogId>) {
        logs.for_each(|log| self.on_disk.lock().insert(log, OnDisk::Unopened));
    }

    pub fn note_damage(&self, log: LogId, replica: ReplicaId, metadata_index: u64) {
        self.damage.lock().insert(log, Damage { replica, metadata_index });
    }

    pub fn note_loss(&self, log: LogId, replica: ReplicaId) {
        self.losses.lock().push((log, replica));
        self.wanted.notify_one();
    }

    /// `follow` is shown each metadata first.
    pub async fn run(&self, follow: impl Fn(&Metadata)) {
        let mut changes = self.cluster.watch_metadata();
        loop {
            // Taken first, since whoever holds it may withdraw the metadata.
            let turn = self.turn.lock().await;
            let metadata = changes.borrow_and_update().clone();
            follow(&metadata);
            let hosted = self.host(&metadata).await;
            drop(turn);
            let unreplaced = match hosted {
                Err(StartError::Storage(guichet_log::Error::Full { .. })) => {
                    tokio::time::sleep(NO_ROOM_PAUSE).await;
                    continue;
                }
                hosted => hosted.unwrap_or_else(|error| self.process.halt(error)),
            };
            let retry = !unreplaced.is_empty();
            let replace = async {
                let commands = unreplaced.into_iter();
                let commands =
                    commands.map(|(log, replica)| Command::replace_replica(log, replica));
                let proposals =
                    stream::iter(commands).map(|command| self.cluster.propose_metadata(command));
                proposals.buffer_unordered(ACTIONS_AT_ONCE).count().await;
                tokio::time::sleep(REPLACE_RETRY).await;
            };
            drop(metadata);
            tokio::select! {
                _ = changes.changed() => {}
                () = self.wanted.notified() => {}
                () = self.restorer.done.notified() => {}
                () = replace, if retry => {}
            }
        }
    }

    /// Does all that can be done here, and returns the replicas that need a new incarnation.
    async fn host(&self, metadata: &Metadata) -> Result<Vec<(LogId, ReplicaId)>, StartError> {
        // Nobody will keep a removed broker up to date, so it turns clients away just before.
        let is_member = metadata.is_member(self.process.id());
        if !is_member && self.process.serving.send_replace(false) {
            tracing::info!("drained; this broker no longer serves clients");
        }
        let identity = self.process.data.identity();
        // What the metadata places on this broker was placed on the disk that it names.
        let Some(entry) =
            metadata.broker(self.process.id()).filter(|it| it.disk_id == Some(identity.disk_id))
        else {
            return Ok(Vec::new());
        };
        self.set_aside_losses(metadata).await?;
        loop {
            let created_through = self
                .process
                .data
                .identity()
                .created_through
                .max(entry.disk_since.saturating_sub(1));
            let actions = self.on_disk.lock().plan(metadata, self.process.id(), created_through);
            let (mut creations, mut replacements, mut others) =
                (Vec::new(), Vec::new(), Vec::new());
            for (log, action) in actions {
                match action {
                    Action::Create { replica, founders } => {
                        creations.push((log, replica, founders))
                    }
                    Action::Replace(replica) => replacements.push((log, replica)),
                    other => others.push((log, other)),
                }
            }
            // These can make room for more creations, and the watermark must wait for all of those.
            if !others.is_empty() {
                let doing =
                    stream::iter(others).map(|(log, action)| self.carry_out(metadata, log, action));
                doing.buffer_unordered(ACTIONS_AT_ONCE).try_collect::<()>().await?;
                continue;
            }
            let founded = || creations.iter().filter(|it| !it.2.is_empty()).map(|it| it.0);
            // A broker that has no room for new replicas serves those that it has.
            let created = match self.restorer.take(metadata, founded()) {
                Some(restored) => self.create_all(metadata, creations, restored).await,
                None if founded()
                    .filter_map(|it| metadata.source_of(it))
                    .any(|it| it.is_whole_cluster) =>
                {
                    return Ok(replacements);
                }
                // The watermark must not pass the replicas that are being read, so later ones wait.
                None => Ok(()),
            };
            let config = &self.process.config;
            let reachable = entry.kafka_address.as_ref().is_some_and(|address| {
                address.host == config.advertised_host && address.port == config.advertised_port
            }) && entry.tls_port == config.tls_port();
            let can_go_on = matches!(
                created,
                Ok(()) | Err(StartError::Storage(guichet_log::Error::Full { .. }))
            );
            if is_member && reachable && can_go_on && !self.process.serving.send_replace(true) {
                tracing::info!(cluster = metadata.cluster_id(), "serving");
            }
            return created.map(|()| replacements);
        }
    }

    /// Stops serving on metadata whose entries from `diverged_at` on are not in the log. The replicas
    /// that are left open again once a new copy has arrived.
    async fn withdraw_metadata(&self, diverged_at: u64) {
        let _turn = self.turn.lock().await;
        self.process.serving.send_replace(false);
        self.cluster.until_published().await;
        self.set_aside_losses(&self.cluster.metadata())
            .await
            .unwrap_or_else(|error| self.process.halt(error));
        self.set_aside_placed_from(diverged_at)
            .await
            .unwrap_or_else(|error| self.process.halt(error));
        let on_disk = self.on_disk.lock().list();
        for (log, _) in on_disk {
            self.stop_replica(log).await;
            self.on_disk.lock().insert(log, OnDisk::Unopened);
        }
        self.shards.set_targets_in_doubt(true);
        self.shards.metadata().with(|shard, _| shard.machines.forget(&mut shard.logs));
        self.cluster.until_published().await;
    }

    /// For a disk that has followed the metadata further than the log now goes.
    pub async fn forget_placed_from(&self, index: u64) {
        let _turn = self.turn.lock().await;
        self.set_aside_placed_from(index).await.unwrap_or_else(|error| self.process.halt(error));
        self.wanted.notify_one();
    }

    /// The metadata will use these indexes again, and with them the ids of logs and replicas.
    async fn set_aside_placed_from(&self, index: u64) -> Result<(), StartError> {
        tracing::warn!(
            "setting aside the replicas that lost metadata placed here, from entry {index} on"
        );
        let metadata = self.cluster.metadata();
        let on_disk = self.on_disk.lock().list();
        for (log, on_disk) in on_disk {
            let replica = match on_disk {
                OnDisk::Running(replica) | OnDisk::Lost(replica) => Some(replica),
                OnDisk::Unopened => {
                    metadata.log(log).and_then(|it| it.replica_on(self.process.id()))
                }
            };
            if replica.is_some_and(|replica| replica.created_at_index() >= index) {
                self.carry_out(&metadata, log, Action::SetAside).await?;
            }
        }
        let lower = move |it: &mut Identity| it.created_through = it.created_through.min(index - 1);
        Ok(self.update_identity(lower).await?)
    }

    async fn carry_out(
        &self,
        metadata: &Metadata,
        log: LogId,
        action: Action,
    ) -> Result<(), StartError> {
        let data = self.process.data.clone();
        if let Action::Open(placed) = action {
            return match self.process.blocking(move || data.recover(log)).await {
                Ok(recovered) => self.run_placed(metadata, log, recovered).await,
                Err(error) if error.is_damage() => {
                    let name = metadata.log_name(log);
                    tracing::error!(%log, "the replica of {name} stays stopped: {error}");
                    self.note_damage(log, placed, metadata.index());
                    self.on_disk.lock().insert(log, OnDisk::Lost(placed));
                    Ok(())
                }
                Err(error) => Err(error.into()),
            };
        }
        self.stop_replica(log).await;
        let keep = action == Action::SetAside;
        let damage = self.damage.lock().remove(&log);
        let moved = self.process.blocking(move || match damage {
            _ if !keep => data.remove(log),
            Some(damage) => data.set_aside_damaged(log, damage),
            None => data.set_aside(log),
        });
        // Even on a full disk, since the files of a lost replica must not be left to open again.
        moved.await.unwrap_or_else(|error| self.process.halt(error));
        self.on_disk.lock().remove(log);
        Ok(())
    }

    async fn create_all(
        &self,
        metadata: &Metadata,
        creations: Vec<(LogId, ReplicaId, Vec<ReplicaId>)>,
        mut restored: BTreeMap<LogId, Staged>,
    ) -> Result<(), StartError> {
        if creations.is_empty() {
            return Ok(());
        }
        let logs: Vec<_> = creations.iter().map(|(log, ..)| *log).collect();
        let creations =
            Vec::from_iter(creations.into_iter().map(|it| (restored.remove(&it.0), it)));
        let creating =
            stream::iter(creations).map(|(staged, (log, replica, founders))| async move {
                if let Some(staged) = staged {
                    let data = self.process.data.clone();
                    let create = move || {
                        data.create_from(log, replica, staged).and_then(|()| data.recover(log))
                    };
                    return Ok((log, self.process.blocking(create).await?));
                }
                let checkpoint =
                    (!founders.is_empty()).then(|| founding_checkpoint(&founders, Bytes::new()));
                Ok::<_, guichet_log::Error>((
                    log,
                    self.create_replica(log, replica, checkpoint).await?,
                ))
            });
        let created: Vec<_> = creating.buffer_unordered(ACTIONS_AT_ONCE).collect().await;
        let noted = async {
            let created = created.into_iter().collect::<Result<Vec<_>, _>>()?;
            // No replica runs before the disk would notice its loss.
            let created_through = metadata.index();
            self.update_identity(move |identity| {
                identity.created_through = identity.created_through.max(created_through);
            })
            .await
            .map(|()| created)
        }
        .await;
        if let Err(guichet_log::Error::Full { .. }) = noted {
            // None has run, so all can be made afresh once there is room.
            let data = self.process.data.clone();
            self.process
                .blocking(move || logs.into_iter().try_for_each(|log| data.remove(log)))
                .await?;
        }
        for (log, files) in noted? {
            self.run_placed(metadata, log, files).await?;
        }
        Ok(())
    }

    /// To the others this is a crash of one replica, which forgets only what it never confirmed.
    pub async fn reopen(&self, log: LogId, replica: ReplicaId) {
        tokio::time::sleep(NO_ROOM_PAUSE).await;
        let _turn = self.turn.lock().await;
        if self.on_disk.lock().get(log) == Some(OnDisk::Running(replica)) {
            self.stop_replica(log).await;
            self.on_disk.lock().insert(log, OnDisk::Unopened);
            self.wanted.notify_one();
        }
    }

    /// Their files would open again after a restart, as if nothing were missing.
    async fn set_aside_losses(&self, metadata: &Metadata) -> Result<(), StartError> {
        let losses = std::mem::take(&mut *self.losses.lock());
        for (log, replica) in losses {
            if self.on_disk.lock().get(log) != Some(OnDisk::Running(replica)) {
                continue;
            }
            if metadata.log(log).is_some_and(|placement| placement.hosted().eq([replica])) {
                let name = metadata.log_name(log);
                tracing::error!(%log, "{name} is offline: it has no other copy. Its files stay as they are");
                self.stop_replica(log).await;
                self.on_disk.lock().insert(log, OnDisk::Lost(replica));
            } else {
                self.carry_out(metadata, log, Action::SetAside).await?;
            }
        }
        Ok(())
    }

    async fn run_placed(
        &self,
        metadata: &Metadata,
        log: LogId,
        files: Recovered,
    ) -> Result<(), StartError> {
        self.on_disk.lock().insert(log, OnDisk::Running(files.replica));
        self.run_replica(log, metadata.purpose(log).expect("a placed log has a purpose"), files)
            .await
    }

    async fn run_replica(
        &self,
        log: LogId,
        purpose: Purpose,
        files: Recovered,
    ) -> Result<(), StartError> {
        let checkpoint = files.checkpoint.as_ref().map(|it| it.state.clone()).unwrap_or_default();
        let (is_small, shards) =
            (checkpoint.len() <= SMALL_CHECKPOINT_BYTES, Arc::clone(&self.shards));
        let decode = move || shards.decode(log, checkpoint);
        let state = if is_small { decode() } else { self.process.blocking(decode).await };
        let replica = files.replica;
        let is_resumed =
            files.vote.term > 0 || self.readiness.may_predate_start(replica.created_at_index());
        let started = self.shards.of(log).with(|shard, now| {
            shard.start_replica(log, purpose, files, state, is_resumed.then_some(now.unix_ms))
        });
        started.map_err(|error| StartError::Checkpoint(log, error))
    }

    async fn create_replica(
        &self,
        log: LogId,
        replica: ReplicaId,
        checkpoint: Option<Checkpoint>,
    ) -> Result<Recovered, guichet_log::Error> {
        let data = self.process.data.clone();
        self.process
            .blocking(move || {
                let mut log = data.create(log, replica, checkpoint.clone())?;
                log.release_files();
                Ok(Recovered {
                    log,
                    replica,
                    vote: Default::default(),
                    commit: 0,
                    checkpoint,
                    tail: Vec::new(),
                })
            })
            .await
    }

    /// Returns once nothing uses the replica's files.
    async fn stop_replica(&self, log: LogId) {
        let _ = self.shards.of(log).with(|shard, now| shard.stop_replica(log, now)).await;
        self.shards.shell.disks.detach(log).await;
    }

    async fn update_identity(
        &self,
        change: impl FnOnce(&mut Identity) + Send + 'static,
    ) -> Result<(), guichet_log::Error> {
        let data = self.process.data.clone();
        self.process.blocking(move || data.update_identity(change)).await
    }
}
