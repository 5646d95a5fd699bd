//! Chooses the point that a cluster or a topic is restored from.

use guichet_admin::proto::{RestoreTopicRequest, RestoredTopic};
use guichet_archive::{Archive, ArchivedLog, Manifest};
use guichet_cluster::{ArchivedPoint, Metadata};
use guichet_log::default_reserve_bytes;
use guichet_model::LogId;
use tonic::Status;

use super::{Archiver, failed, open};
use crate::{Process, RestoreConfig};

pub(crate) async fn founding_point(
    process: &Process,
    config: &RestoreConfig,
) -> Result<ArchivedPoint, String> {
    let choosing = async {
        let archive = open(process, &config.store).await?;
        let (manifest, is_newest) = archive.choose(config.unix_ms).await.map_err(failed)?;
        tracing::info!(point = manifest.point, time = %manifest.time(), "restoring");
        read(process, &archive, &manifest, !is_newest).await
    };
    choosing
        .await
        .map_err(|it| format!("cannot restore from {}: {}", config.store.url(), it.message()))
}

async fn read(
    process: &Process,
    archive: &Archive,
    manifest: &Manifest,
    pauses: bool,
) -> Result<ArchivedPoint, Status> {
    let log =
        manifest.logs.get(&LogId::METADATA.0).ok_or_else(|| failed("the point has no metadata"))?;
    let state = archive.part(log.state).await.map_err(failed)?;
    let metadata = process.blocking(move || Metadata::decode(&state)).await.map_err(failed)?;
    let paused_unix_ms = pauses.then(|| process.now().unix_ms);
    Ok(ArchivedPoint {
        metadata,
        number: manifest.point,
        unix_ms: manifest.unix_ms,
        paused_unix_ms,
    })
}

impl Archiver {
    /// It goes by this broker's disk, as if each got an even share.
    async fn check_room(
        &self,
        now: &Metadata,
        point: &ArchivedPoint,
        manifest: &Manifest,
        name: &str,
    ) -> Result<(), Status> {
        let Some(topic) = point.metadata.topic(name) else { return Ok(()) };
        let logs = topic.logs().filter_map(|it| manifest.logs.get(&it.0));
        let bytes: u64 = logs.flat_map(ArchivedLog::parts).map(|it| it.bytes).sum();
        let brokers = now.staying_brokers().count().max(1) as u64;
        let share = bytes * brokers.min(topic.replication_factor() as u64) / brokers;
        let data = self.process.data.clone();
        let measure = move || {
            Ok(data.free_bytes()?.saturating_sub(default_reserve_bytes(data.total_bytes()?)))
        };
        match self.process.blocking(measure).await.map_err(|it: guichet_log::Error| failed(it))? {
            spare if spare < share => Err(failed(format_args!(
                "the topic needs about {} MiB on each broker, and this one can spare {}",
                share >> 20,
                spare >> 20
            ))),
            _ => Ok(()),
        }
    }

    pub async fn restore_topic(
        &self,
        request: RestoreTopicRequest,
    ) -> Result<RestoredTopic, Status> {
        let RestoreTopicRequest { name, unix_ms } = request;
        let config = self.config().map_err(|_| failed("this cluster has no archive"))?;
        let archive = open(&self.process, &config.store).await?;
        let first_log = format!("{name}-0");
        let last = archive.last_with(&first_log).await.map_err(failed)?;
        let last_point = last.as_ref().map(|it| it.point);
        let manifest = match unix_ms {
            Some(_) => archive.choose(unix_ms).await.map_err(failed)?.0,
            None => last.ok_or_else(|| {
                failed(format_args!(
                    "no point was found with the topic {name:.255}; give a time at which it existed"
                ))
            })?,
        };
        let point =
            read(&self.process, &archive, &manifest, last_point != Some(manifest.point)).await?;
        let metadata =
            self.cluster.latest_metadata().await.map_err(|it| Status::unavailable(it.message))?;
        if metadata.cluster_id() != Some(&manifest.cluster_id) {
            return Err(failed(guichet_archive::Error::OtherOwner(manifest.cluster_id)));
        }
        if metadata.topic(&name).is_some() {
            return Err(failed(format_args!(
                "the topic {name} already exists; delete it and its Topic, and apply that afterwards"
            )));
        }
        // A Topic that is applied again makes an empty topic, which is archived too.
        let topic = point.metadata.topic(&name);
        if unix_ms.is_none()
            && topic.is_some_and(|it| point.metadata.restored_as_of(it.id).is_none())
            && let Some(earlier) =
                archive.last_with_earlier(&first_log, &manifest).await.map_err(failed)?
        {
            return Err(failed(format_args!(
                "the archive has several topics named {name}; choose the last with --time {}, or the \
                 one before it with --time {}",
                manifest.time(),
                earlier.time()
            )));
        }
        self.check_room(&metadata, &point, &manifest, &name).await?;
        let (is_live, now_ms) = (|it| self.cluster.is_alive(it), self.process.now().unix_ms);
        let command = metadata.plan_topic_restore(&name, &point, is_live, now_ms);
        let command = command.map_err(|it| failed(it.message))?;
        self.cluster.propose_metadata(command).await.map_err(|it| Status::aborted(it.message))?;
        let topic = topic.filter(|_| point.paused_unix_ms.is_some());
        let groups = topic.into_iter().flat_map(|it| point.metadata.groups_tracking(it.id));
        let paused_groups = groups.map(|(group, _)| group.id.to_string()).collect();
        Ok(RestoredTopic { point_unix_ms: manifest.unix_ms, paused_groups })
    }
}
