//! What every part of a broker needs: its configuration, its disk, the clock, and tasks that end with it.

mod budgets;
mod config;
mod meters;

use std::sync::Arc;
use std::time::Duration;

use guichet_log::DataDir;
use guichet_model::{BrokerId, Now};
use guichet_replication::shell::Platform;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use config::{ArchiveConfig, ClientTls, Config, RestoreConfig, StartError};
pub use meters::Meters;

pub struct Process {
    pub config: Config,
    pub data: DataDir,
    pub meters: Meters,
    pub(crate) budgets: budgets::Budgets,
    pub(crate) platform: Arc<dyn Platform>,
    /// It has joined, and runs the replicas that are placed on it.
    pub(crate) serving: watch::Sender<bool>,
    pub(crate) stop: CancellationToken,
    started: Instant,
    runtime: Handle,
    tasks: TaskTracker,
}

impl Process {
    pub(crate) fn new(config: Config, data: DataDir, platform: Arc<dyn Platform>) -> Self {
        Self {
            config,
            data,
            meters: Meters::default(),
            budgets: Default::default(),
            platform,
            serving: watch::Sender::new(false),
            stop: CancellationToken::new(),
            started: Instant::now(),
            runtime: Handle::current(),
            tasks: TaskTracker::new(),
        }
    }

    pub fn id(&self) -> BrokerId {
        self.config.id
    }

    /// The cluster that this broker's disk belongs to.
    pub fn cluster_id(&self) -> Option<String> {
        self.data.identity().cluster_id
    }

    pub fn is_serving(&self) -> bool {
        *self.serving.borrow()
    }

    pub async fn until_serving(&self) {
        let _ = self.serving.subscribe().wait_for(|serving| *serving).await;
    }

    pub fn now(&self) -> Now {
        Now {
            uptime_ms: self.started.elapsed().as_millis() as u64,
            unix_ms: self.platform.unix_ms(),
        }
    }

    pub(crate) fn instant_at(&self, uptime_ms: u64) -> Instant {
        self.started + Duration::from_millis(uptime_ms)
    }

    /// Runs a task until it ends or the broker stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_on(self.stop.clone().run_until_cancelled_owned(task), &self.runtime);
    }

    /// Runs a task that is told of the stop, and that the stop waits for.
    pub fn spawn_graceful<F>(&self, task: impl FnOnce(CancellationToken) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.tasks.spawn_on(task(self.stop.clone()), &self.runtime);
    }

    /// Runs file I/O, or a long computation, off the runtime's threads. A stop waits for it.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let running = self.tasks.token();
        self.platform.blocking(move || (work(), drop(running)).0).await
    }

    /// The same for work that opens batches, which is done in turns.
    pub(crate) async fn opening<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let permit = self.budgets.opener().await;
        self.blocking(move || (work(), drop(permit)).0).await
    }

    pub(crate) async fn opening_letters<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let permit = self.budgets.letter_opener().await;
        self.blocking(move || (work(), drop(permit)).0).await
    }

    /// To be awaited between two locks. It does nothing, except in a simulation.
    pub(crate) async fn between_locks(&self) {
        match self.platform.preemption() {
            None => {}
            Some(Duration::ZERO) => tokio::task::yield_now().await,
            Some(pause) => tokio::time::sleep(pause).await,
        }
    }

    /// For a fault after which this broker's state can no longer be trusted.
    pub fn halt(&self, cause: impl ToString) -> ! {
        self.platform.halt(&cause.to_string())
    }

    pub(crate) async fn end_tasks(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
