//! Reads the first state of restored replicas from an archive. Each founder of a log reads the same.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use guichet_admin::proto::Restoring;
use guichet_archive::{Archive, ArchivedLog, Manifest};
use guichet_cluster::{Metadata, Source};
use guichet_log::Staged;
use guichet_model::{LogId, ReplicaId};
use guichet_replication::founding_checkpoint_at;
use guichet_shard::retention;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Status;

use super::{failed, open};
use crate::Process;

const LOGS_AT_ONCE: usize = 16;
/// Extents that are being read or written, in KiB.
const MEMORY_KIB: u32 = 24 << 10;
const RETRY_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq)]
struct Wanted {
    source: Source,
    founders: Vec<ReplicaId>,
    segment_bytes: u64,
}

#[derive(Default)]
struct State {
    wanted: BTreeMap<LogId, Wanted>,
    staged: BTreeMap<LogId, Staged>,
    progress: Restoring,
    task: Option<DropGuard>,
}

pub struct Restorer {
    process: Arc<Process>,
    state: Mutex<State>,
    memory: Semaphore,
    /// All that is wanted has been staged.
    pub(crate) done: Notify,
}

impl Restorer {
    pub(crate) fn new(process: &Arc<Process>) -> Self {
        let (state, memory) = (Mutex::default(), Semaphore::new(MEMORY_KIB as usize));
        Self { process: Arc::clone(process), state, memory, done: Notify::new() }
    }

    pub fn progress(&self) -> Option<Restoring> {
        let state = self.state.lock();
        state.task.as_ref().map(|_| state.progress.clone())
    }

    /// The files of those of these new replicas that begin as an archive has them. `None` until all
    /// have been read, which goes on in the background.
    pub(crate) fn take(
        self: &Arc<Self>,
        metadata: &Metadata,
        founded: impl Iterator<Item = LogId>,
    ) -> Option<BTreeMap<LogId, Staged>> {
        let wanted = BTreeMap::from_iter(founded.filter_map(|log| {
            let (source, founders) =
                (metadata.source_of(log)?, metadata.log(log)?.founders.clone());
            let segment_bytes = retention::segment_bytes(metadata, metadata.purpose(log)?);
            Some((log, Wanted { source, founders, segment_bytes }))
        }));
        let mut state = self.state.lock();
        if state.wanted != wanted {
            let State { wanted: earlier, mut staged, .. } = std::mem::take(&mut *state);
            let is_same = |log: &LogId| {
                earlier.get(log).map(|it| &it.founders) == wanted.get(log).map(|it| &it.founders)
            };
            let unwanted = Vec::from_iter(staged.extract_if(.., |log, _| !is_same(log)));
            let (this, cancelled) = (Arc::clone(self), CancellationToken::new());
            let task = Some(cancelled.clone().drop_guard());
            *state = State { wanted, staged, task, ..State::default() };
            self.process.spawn(async move {
                this.process.blocking(move || drop(unwanted)).await;
                cancelled.run_until_cancelled(this.keep_trying()).await;
            });
        }
        (state.staged.len() == state.wanted.len()).then(|| std::mem::take(&mut *state).staged)
    }

    async fn keep_trying(&self) {
        while let Err(status) = self.stage_all().await {
            let trouble = Some(status.message().to_owned());
            if std::mem::replace(&mut self.state.lock().progress.trouble, trouble.clone())
                != trouble
            {
                tracing::error!("the restore waits: {}", status.message());
            }
            sleep(RETRY_PAUSE).await;
        }
        self.done.notify_one();
    }

    async fn stage_all(&self) -> Result<(), Status> {
        let mut by_point = BTreeMap::<_, Vec<_>>::new();
        {
            let state = self.state.lock();
            for (log, it) in state.wanted.iter().filter(|it| !state.staged.contains_key(it.0)) {
                let Source { cluster_id, point, is_whole_cluster, .. } = it.source.clone();
                by_point
                    .entry((is_whole_cluster, cluster_id, point))
                    .or_default()
                    .push((*log, it.clone()));
            }
        }
        for ((is_whole_cluster, cluster_id, point), wanted) in by_point {
            let (archive, mut manifest) = self.open(is_whole_cluster, &cluster_id, point).await?;
            let mut logs = Vec::new();
            for (log, it) in wanted {
                let absent = || failed(format_args!("point {point} lacks log {}", it.source.log));
                logs.push((log, manifest.logs.remove(&it.source.log).ok_or_else(absent)?, it));
            }
            let total_bytes = logs.iter().flat_map(|it| it.1.parts()).map(|it| it.bytes).sum();
            {
                let progress = &mut self.state.lock().progress;
                (progress.read_bytes, progress.total_bytes) = (0, total_bytes);
            }
            let staging = stream::iter(logs)
                .map(|(log, archived, it)| self.stage(&archive, log, archived, it));
            staging.buffer_unordered(LOGS_AT_ONCE).try_collect::<()>().await?;
        }
        Ok(())
    }

    async fn open(
        &self,
        is_whole_cluster: bool,
        cluster_id: &str,
        point: u64,
    ) -> Result<(Archive, Manifest), Status> {
        let config = &self.process.config;
        let (store, flag) = match is_whole_cluster {
            true => (config.restore.as_ref().map(|it| &it.store), "--restore-from"),
            false => (config.archive.as_ref().map(|it| &it.store), "--archive"),
        };
        let store =
            store.ok_or_else(|| failed(format_args!("this broker was started without {flag}")))?;
        let archive = open(&self.process, store).await?;
        let manifest = archive.point(point).await.map_err(failed)?;
        if manifest.cluster_id != cluster_id {
            return Err(failed(format_args!(
                "{} is not the archive of the cluster {cluster_id}",
                store.url()
            )));
        }
        Ok((archive, manifest))
    }

    async fn stage(
        &self,
        archive: &Archive,
        log: LogId,
        archived: ArchivedLog,
        wanted: Wanted,
    ) -> Result<(), Status> {
        let about =
            |error: &dyn std::fmt::Display| failed(format_args!("{}: {error}", archived.name));
        let data = self.process.data.clone();
        let mut staging =
            self.process.blocking(move || data.stage(log)).await.map_err(|it| about(&it))?;
        staging.set_segment_bytes(wanted.segment_bytes);
        for extent in &archived.extents {
            let bytes = extent.part.map_or(0, |it| it.bytes);
            let _memory =
                self.memory.acquire_many((bytes >> 10).min(MEMORY_KIB.into()) as u32).await;
            let entries = archive.entries(extent).await.map_err(|it| about(&it))?;
            // In pieces, as a segment ends only between them.
            let append =
                move || entries.chunks(64).try_for_each(|it| staging.append(it)).map(|()| staging);
            staging = self.process.blocking(append).await.map_err(|it| about(&it))?;
            self.state.lock().progress.read_bytes += bytes;
        }
        let state = archive.part(archived.state).await.map_err(|it| about(&it))?;
        let bytes = state.len() as u64;
        let checkpoint =
            founding_checkpoint_at(archived.index, archived.term, &wanted.founders, state);
        let staged = self
            .process
            .blocking(move || staging.finish(checkpoint))
            .await
            .map_err(|it| about(&it))?;
        let mut state = self.state.lock();
        if state.wanted.get(&log).is_some_and(|it| it.founders == wanted.founders) {
            state.progress.read_bytes += bytes;
            state.staged.insert(log, staged);
        }
        Ok(())
    }
}
