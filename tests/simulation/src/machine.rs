//! One broker's process, and the loop that steps them all.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use guichet_history::Job;
use guichet_log::{Body, DataDir};
use guichet_model::{BrokerId, FeatureLevel, LogId, Offset};
use guichet_node::{Broker, Config, StartError};
use guichet_replication::shell::{Connection, Platform, Token};
use tokio::runtime::{Handle, Runtime};
use tonic::service::Routes;

use crate::clients::jobs_in;
use crate::disk::{VOLUMES, Volume};
use crate::scenarios::scenario;
use crate::world::{DesiredState, Preemption, STEP, now_ms, until, world};
use crate::{archive, network, random, upgrade};

/// What a supervisor waits before it starts a broker again.
const RESTART_MS: i64 = 300;
/// Each start draws one. With few, partitions share a shard, and with many, most shards are empty.
const SHARD_COUNTS: [u16; 8] = [1, 1, 2, 2, 3, 4, 7, 16];
/// A volume of no broker's.
const SCRATCH: usize = 99;
const VOLUME_CHECK_MS: i64 = 2_000;

pub struct Process {
    pub id: usize,
    pub runtime: Handle,
    pub serving: OnceLock<(Broker, Routes)>,
    halted: AtomicBool,
    /// Its machine lost power, so nobody was told that its connections are gone.
    pub lost_power: AtomicBool,
}

impl Process {
    pub fn is_alive(&self) -> bool {
        !self.halted.load(Ordering::Relaxed) && VOLUMES.with(self.id, |volume| volume.mounted)
    }
}

struct Simulated(Arc<Process>);

impl Platform for Simulated {
    fn unix_ms(&self) -> i64 {
        let offset_ms = world().machines[self.0.id].clock_offset_ms;
        now_ms() + offset_ms
    }

    fn start_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        let id = self.0.id;
        self.0.runtime.spawn(async move {
            random::pause(if random::percent(2) { 0..150 } else { 0..8 }).await;
            until(|| !world().machines[id].disk_hangs).await;
            work();
        });
    }

    fn preemption(&self) -> Option<Duration> {
        let Preemption { percent, max_ms } = world().preemption;
        random::percent(percent).then(|| Duration::from_millis(random::within(0..max_ms + 1)))
    }

    fn dial(&self, address: &str) -> Result<Connection, tower::BoxError> {
        Ok(network::connection(Some(Arc::clone(&self.0)), network::broker_at(address)))
    }

    fn halt(&self, cause: &str) -> ! {
        tracing::info!(broker = self.0.id, "halts: {cause}");
        let mut injected_causes = vec!["the broker is down", "the sync failed"];
        // Nobody but the broker fills those.
        if !scenario().has_small_disks() {
            injected_causes.push("no storage space");
        }
        assert!(
            injected_causes.iter().any(|it| cause.contains(it)),
            "halted with no fault to blame: {cause}"
        );
        self.0.halted.store(true, Ordering::Relaxed);
        // Unlike a panic, this does not run the hook that fails the seed.
        std::panic::resume_unwind(Box::new(()))
    }
}

/// What only the stepping loop touches.
#[derive(Default)]
pub struct Supervisor {
    runtime: Option<Runtime>,
    stopped_ms: i64,
    frozen_for: Duration,
}

pub fn paused_runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

fn data_dir(id: usize) -> String {
    format!("/{id}/data")
}

/// Cuts their power until [`switch_on`].
pub async fn switch_off(ids: Range<usize>) {
    for machine in &mut world().machines[ids.clone()] {
        (machine.is_switched_off, machine.loses_power) = (true, true);
    }
    until(|| world().machines[ids.clone()].iter().all(|machine| machine.process.is_none())).await;
}

pub fn switch_on(id: usize) {
    world().machines[id].is_switched_off = false;
}

/// Opens a copy of what a power cut at this moment would surely leave of a broker's volume.
pub fn open_copy(
    id: usize,
    damage: impl FnOnce(&mut Volume),
) -> Result<DataDir, guichet_log::Error> {
    let mut copy = VOLUMES.with(id, |volume| volume.copy());
    copy.lose_all_unsynced();
    damage(&mut copy);
    copy.mounted = true;
    VOLUMES.with(SCRATCH, |scratch| *scratch = copy);
    DataDir::open(data_dir(SCRATCH), BrokerId(id as u16))
}

/// Of a machine that is switched off.
pub fn read_replica(id: usize, log: LogId) -> Result<Vec<(Offset, Job)>, guichet_log::Error> {
    VOLUMES.with(id, |volume| volume.mounted = true);
    read_log(&DataDir::open(data_dir(id), BrokerId(id as u16))?, log)
}

pub fn read_log(data: &DataDir, log: LogId) -> Result<Vec<(Offset, Job)>, guichet_log::Error> {
    let recovered = data.recover(log)?;
    let mut records = Vec::new();
    for entry in recovered.log.reader().records(0, u64::MAX, usize::MAX)? {
        if let Body::Records { batch, .. } = Body::decode(&entry.data)? {
            records.extend(jobs_in(batch));
        }
    }
    Ok(records)
}

impl Supervisor {
    pub fn step(&mut self, id: usize, token_file: &Path) {
        let _span = tracing::info_span!("broker", id).entered();
        let (process, desired) = {
            let now_ms = now_ms();
            let machine = &mut world().machines[id];
            let desired =
                if machine.is_switched_off { DesiredState::Down } else { machine.desired };
            if machine.disk_hangs || desired == DesiredState::Frozen {
                machine.stalled_ms = now_ms;
            }
            (machine.process.clone(), desired)
        };
        match (process, desired) {
            (Some(process), _) if desired == DesiredState::Down || !process.is_alive() => {
                self.stop(&process)
            }
            (Some(_), DesiredState::Frozen) => self.frozen_for += STEP,
            (Some(process), _) => {
                self.runtime.as_ref().unwrap().block_on(async {
                    if !self.frozen_for.is_zero() {
                        tokio::time::advance(std::mem::take(&mut self.frozen_for)).await;
                    }
                    tokio::time::sleep(STEP).await;
                });
                upgrade::check_level(&process);
                if now_ms() % VOLUME_CHECK_MS == 0 {
                    upgrade::check_volume(id);
                }
            }
            (None, DesiredState::Running) if now_ms() - self.stopped_ms >= RESTART_MS => {
                self.start(id, token_file)
            }
            (None, _) => {}
        }
    }

    fn start(&mut self, id: usize, token_file: &Path) {
        if std::mem::take(&mut world().machines[id].wipe) {
            VOLUMES.with(id, Volume::wipe);
        }
        VOLUMES.with(id, |volume| volume.mounted = true);
        let runtime = self.runtime.insert(paused_runtime());
        let process = Arc::new(Process {
            id,
            runtime: runtime.handle().clone(),
            serving: OnceLock::new(),
            halted: AtomicBool::new(false),
            lost_power: AtomicBool::new(false),
        });
        world().machines[id].process = Some(Arc::clone(&process));
        let shards = SHARD_COUNTS[random::below(SHARD_COUNTS.len())];
        tracing::info!(shards, "starts");
        let config = Config {
            id: BrokerId(id as u16),
            data_dir: data_dir(id).into(),
            token_file: token_file.into(),
            advertised_host: format!("broker-{id}"),
            advertised_port: 9092,
            client_tls: None,
            peer_tls: None,
            supported_level: world().machines[id].supported_level,
            shards: shards.try_into().unwrap(),
            archive: archive::config(),
            restore: archive::restore_config(),
        };
        runtime.spawn(async move {
            let (platform, token) =
                (Arc::new(Simulated(Arc::clone(&process))), Token::load(&config.token_file));
            let alterations = || VOLUMES.with(id, |volume| volume.alterations);
            let before = alterations();
            match Broker::start(platform.clone(), config, token.unwrap()).await {
                Ok(broker) => {
                    _ = process.serving.set((broker.clone(), guichet_service::routes(&broker)))
                }
                // A disk that has lost its identity is refused, and a person has to replace it.
                Err(StartError::Storage(error)) if error.is_damage() => {
                    tracing::info!("its disk is replaced: {error}");
                    world().machines[id].wipe = true;
                    process.halted.store(true, Ordering::Relaxed);
                }
                Err(StartError::Storage(error @ guichet_log::Error::NewerLevel { .. })) => {
                    assert_eq!(alterations(), before, "an old release changed a marked volume");
                    tracing::info!("its rollback is undone: {error}");
                    world().machines[id].supported_level = FeatureLevel::LATEST;
                    process.halted.store(true, Ordering::Relaxed);
                }
                Err(error) => platform.halt(&error.to_string()),
            }
        });
    }

    fn stop(&mut self, process: &Process) {
        let loses_power = std::mem::take(&mut world().machines[process.id].loses_power);
        tracing::info!(loses_power, "stops");
        process.halted.store(true, Ordering::Relaxed);
        process.lost_power.store(loses_power, Ordering::Relaxed);
        VOLUMES.with(process.id, |volume| (volume.mounted, volume.crashes_after) = (false, None));
        world().machines[process.id].process = None;
        *self = Self { runtime: None, stopped_ms: now_ms(), frozen_for: Duration::ZERO };
        if loses_power {
            VOLUMES.with(process.id, Volume::lose_power);
        }
        upgrade::check_volume(process.id);
    }
}
