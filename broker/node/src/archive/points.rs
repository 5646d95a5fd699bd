//! The task by which the metadata's leader makes points. Its successor goes on from what the archive has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use guichet_archive::{Archive, ArchivedLog, Error, Manifest};
use guichet_cluster::{Metadata, Purpose};
use guichet_model::{BrokerId, FeatureLevel, LogId};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::Status;

use super::pruning::Pruning;
use super::service::ask;
use super::status::Standing;
use super::{Archiver, failed, open};
use crate::ArchiveConfig;
use crate::proto::{Applied, Attempt, LedLogs, ListLedRequest, UploadRequest};

const LEADER_CHECK: Duration = Duration::from_millis(250);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// Clients wait meanwhile. It is less than a freeze can last.
const FREEZE_TIMEOUT: Duration = Duration::from_millis(350);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(60);
const WARNING_PERIOD: Duration = Duration::from_secs(300);

pub(crate) async fn keep_archiving(archiver: Arc<Archiver>) {
    let Ok(config) = archiver.config() else { return };
    let term = || {
        let leader = archiver.cluster.leader(LogId::METADATA);
        leader
            .filter(|it| it.broker == archiver.process.id() && archiver.process.is_serving())
            .map(|it| it.term)
    };
    loop {
        let (began, pruning) = (term(), Pruning::default());
        let changed = async {
            while term() == began {
                sleep(LEADER_CHECK).await;
            }
        };
        tokio::select! {
            biased;
            () = changed => *archiver.standing.lock() = None,
            () = make_points(&archiver, config, &pruning), if began.is_some() => {}
            () = pruning.run(&archiver.process, config) => {}
        }
    }
}

async fn make_points(archiver: &Archiver, config: &ArchiveConfig, pruning: &Pruning) {
    let since_unix_ms = archiver.process.now().unix_ms;
    *archiver.standing.lock() = Some(Standing { since_unix_ms, good_unix_ms: None, trouble: None });
    let mut maker = Maker { archiver, config, chain: None, attempt: 0, pruning };
    let (mut retry, mut warned_at) = (FIRST_RETRY, None);
    loop {
        let began = Instant::now();
        let outcome = maker.advance().await;
        let trouble = outcome.as_ref().err().map(|it| it.message().to_owned());
        // An election makes a try or two fail.
        if let Some(trouble) = trouble.as_ref().filter(|_| retry > 2 * FIRST_RETRY)
            && warned_at.is_none_or(|it: Instant| it.elapsed() >= WARNING_PERIOD)
        {
            tracing::warn!("the archive has no new point: {trouble}");
            warned_at = Some(began);
        }
        if let Some(standing) = archiver.standing.lock().as_mut() {
            standing.trouble = trouble;
        }
        let pause = retry.min(config.interval);
        retry = if outcome.is_ok() { FIRST_RETRY } else { (retry * 2).min(LAST_RETRY) };
        match outcome {
            Ok(true) => sleep_until(began + config.interval).await,
            // Before the logs move on again.
            Ok(false) => sleep_until(began + FIRST_RETRY).await,
            Err(_) => sleep(pause).await,
        }
    }
}

/// What the archive holds, and what the next point can build on.
struct Chain {
    /// It is empty and has the number 0 in a new archive.
    manifest: Manifest,
    /// Its logs have moved on from those of its point.
    is_ahead: bool,
}

struct Maker<'a> {
    archiver: &'a Archiver,
    config: &'a ArchiveConfig,
    /// `None` after a failure that may mean that the archive has changed.
    chain: Option<Chain>,
    attempt: u64,
    pruning: &'a Pruning,
}

/// Each log's leader, and how far it has applied.
type Leaders = BTreeMap<LogId, (BrokerId, Applied)>;

impl Maker<'_> {
    /// Returns whether the newest point now has all that was confirmed before the call.
    async fn advance(&mut self) -> Result<bool, Status> {
        let (archiver, metadata) = (self.archiver, self.archiver.cluster.metadata());
        if metadata.level() < FeatureLevel::V2 {
            return Err(failed("it needs feature level 2"));
        }
        let archive = open(&archiver.process, &self.config.store).await?;
        let mut chain = match self.chain.take() {
            // Somebody may have emptied the bucket.
            Some(it) if it.manifest.point > 0 => {
                archive.check_point(it.manifest.point).await.map(|()| it)
            }
            _ => self.load(&archive, metadata.cluster_id().unwrap_or_default()).await,
        }
        .map_err(failed)?;
        self.pruning.begin();
        let lost = self.pruning.take_lost();
        if !lost.is_empty() {
            let is_whole = |log: &ArchivedLog| {
                log.parts().filter_map(|it| it.pack).all(|it| !lost.contains(&it))
            };
            chain.manifest.logs.retain(|_, log| is_whole(log));
            chain.is_ahead = true;
        }
        let unix_ms = archiver.process.now().unix_ms;
        match self.upload(&mut chain).await {
            Ok(None) => self.note_good(unix_ms),
            Ok(Some((unix_ms, true))) => {
                let manifest = &mut chain.manifest;
                (manifest.point, manifest.unix_ms) =
                    (manifest.point + 1, unix_ms.max(manifest.unix_ms + 1));
                archive.commit(manifest).await.map_err(failed)?;
                chain.is_ahead = false;
                self.note_good(unix_ms);
            }
            Ok(Some((_, false))) => {
                let progress =
                    Manifest { point: chain.manifest.point + 1, ..chain.manifest.clone() };
                archive.save_progress(&progress).await.map_err(failed)?;
            }
            Err(status) => {
                self.chain = Some(chain);
                return Err(status);
            }
        }
        Ok(!self.chain.insert(chain).is_ahead)
    }

    async fn load(&self, archive: &Archive, cluster_id: &str) -> Result<Chain, Error> {
        archive.claim(cluster_id).await?;
        let point = archive.newest_number(&archive.points().await?).await?;
        let blank = Manifest { cluster_id: cluster_id.into(), point, ..Manifest::default() };
        let manifest = match archive.point(point).await {
            Ok(manifest) => {
                self.note_good(manifest.unix_ms);
                manifest
            }
            // The next point then has all of every log.
            Err(Error::Missing(_) | Error::Damaged { .. }) => blank,
            Err(error) => return Err(error),
        };
        let progress = archive.progress(cluster_id, point + 1).await?;
        let is_ahead = progress.is_some() || manifest.logs.is_empty();
        let logs = progress.map_or(manifest.logs, |it| it.logs);
        Ok(Chain { manifest: Manifest { logs, ..manifest }, is_ahead })
    }

    fn note_good(&self, unix_ms: i64) {
        if let Some(standing) = self.archiver.standing.lock().as_mut() {
            standing.good_unix_ms = standing.good_unix_ms.max(Some(unix_ms));
        }
    }

    /// Returns the time of an instant, and whether the chain now has all of that. `None` if nothing
    /// has changed since the newest point.
    async fn upload(&mut self, chain: &mut Chain) -> Result<Option<(i64, bool)>, Status> {
        let (archiver, url) = (self.archiver, self.config.store.url());
        let (metadata, logs) = (archiver.cluster.metadata(), &mut chain.manifest.logs);
        // So that nobody is frozen in vain, or for a broker that leads nothing.
        let listing = archiver.cluster.live_brokers(&metadata).into_iter().map(async |broker| {
            let call = ask(archiver, broker, |it| it.list_led(ListLedRequest { url: url.into() }));
            (broker, in_time(CALL_TIMEOUT, broker, call).await)
        });
        let leaders = leaders(&metadata, join_all(listing).await)?;
        if !chain.is_ahead && leaders.iter().all(|(log, it)| has(logs.get(&log.0), it.1)) {
            return Ok(None);
        }
        let brokers = leaders.values().map(|it| it.0).collect();
        let (metadata, leaders, unix_ms) = self.agree_on_instant(&brokers).await?;

        logs.retain(|log, it| {
            origin(&metadata, LogId(*log)).is_some_and(|origin| it.origin == origin)
        });
        chain.is_ahead = true;
        let (attempt, point) = (self.attempt, chain.manifest.point + 1);
        let uploads = brokers.iter().map(|&broker| {
            let led =
                leaders.iter().filter(|(log, it)| it.0 == broker && !has(logs.get(&log.0), it.1));
            let logs = led.map(|(log, _)| (log.0, logs.get(&log.0).cloned().unwrap_or_default()));
            let request = UploadRequest { attempt, point, logs: logs.collect() };
            ask(archiver, broker, |it| it.upload(request))
        });
        let (mut is_complete, mut failure) = (true, None);
        for uploaded in join_all(Vec::from_iter(uploads)).await {
            let Ok(uploaded) = uploaded.map_err(|status| failure = Some(status)) else { continue };
            is_complete &= uploaded.is_complete;
            for (log, archived) in uploaded.logs {
                let (name, origin) = (metadata.log_name(LogId(log)), origin(&metadata, LogId(log)));
                logs.insert(
                    log,
                    ArchivedLog { name, origin: origin.unwrap_or_default().into(), ..archived },
                );
            }
        }
        let has_all = leaders.iter().all(|(log, it)| has(logs.get(&log.0), it.1));
        failure.map_or(Ok(Some((unix_ms, is_complete && has_all))), Err)
    }

    async fn agree_on_instant(
        &mut self,
        brokers: &BTreeSet<BrokerId>,
    ) -> Result<(Arc<Metadata>, Leaders, i64), Status> {
        let (archiver, unix_ms) = (self.archiver, self.archiver.process.now().unix_ms);
        // Packs are named by it, so it must differ from those of other leaders too.
        let me = u64::from(archiver.process.id().0);
        self.attempt = ((unix_ms as u64).max((self.attempt >> 16) + 1) << 16) | me;
        let attempt = Attempt { id: self.attempt };
        let freezing = brokers.iter().map(|&broker| {
            in_time(FREEZE_TIMEOUT, broker, ask(archiver, broker, move |it| it.freeze(attempt)))
        });
        let frozen = try_join_all(freezing).await;
        let thawing = brokers.iter().map(async |&broker| {
            (
                broker,
                in_time(CALL_TIMEOUT, broker, ask(archiver, broker, |it| it.thaw(attempt))).await,
            )
        });
        let (thawed, frozen) = (join_all(thawing).await, frozen?);
        let noted = archiver
            .noted
            .lock()
            .as_ref()
            .filter(|it| it.attempt == attempt.id)
            .map(|it| Arc::clone(&it.metadata));
        // A follower may have applied more than this frozen leader, and acted on it.
        let metadata =
            noted.filter(|it| frozen.iter().all(|seen| seen.metadata_index <= it.index()));
        let metadata = metadata.ok_or_else(|| failed("the metadata was changing"))?;
        let leaders = leaders(&metadata, thawed)?;
        if leaders[&LogId::METADATA].0 != archiver.process.id() {
            return Err(failed("the metadata has another leader"));
        }
        Ok((metadata, leaders, unix_ms))
    }
}

async fn in_time<T>(
    patience: Duration,
    broker: BrokerId,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    let late = |_| Err(failed(format_args!("broker {broker} did not answer in time")));
    timeout(patience, call).await.unwrap_or_else(late)
}

/// Fails unless every log has one. A broker's failure matters only then.
fn leaders(
    metadata: &Metadata,
    answers: Vec<(BrokerId, Result<LedLogs, Status>)>,
) -> Result<Leaders, Status> {
    let (mut leaders, mut failure) = (Leaders::new(), None);
    for (broker, answer) in answers {
        let logs = answer.map_err(|status| failure = Some(status)).unwrap_or_default().logs;
        for (log, applied) in logs.into_iter().filter(|it| metadata.log(LogId(it.0)).is_some()) {
            let known = leaders.entry(LogId(log)).or_insert((broker, applied));
            if applied.term > known.1.term {
                *known = (broker, applied);
            }
        }
    }
    match metadata.logs().find(|(log, _)| !leaders.contains_key(log)) {
        Some((log, _)) => Err(failure
            .unwrap_or_else(|| failed(format_args!("{} has no leader", metadata.log_name(log))))),
        None => Ok(leaders),
    }
}

fn has(archived: Option<&ArchivedLog>, applied: Applied) -> bool {
    archived.is_some_and(|it| {
        it.state.is_some() && (it.index, it.term) == (applied.index, applied.term)
    })
}

/// A recovery can begin a log again, or give its id to another partition.
fn origin(metadata: &Metadata, log: LogId) -> Option<Vec<u8>> {
    let mut origin = Vec::from_iter(
        metadata.log(log)?.founders.first().into_iter().flat_map(|it| it.0.to_le_bytes()),
    );
    if let Purpose::Partition(id) = metadata.purpose(log)? {
        origin.extend(id.topic.0.as_bytes());
    }
    Some(origin)
}
