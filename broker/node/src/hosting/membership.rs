//! How a broker comes by its replica of the metadata: by founding a cluster, or by joining one.
//!
//! An empty broker cannot tell a first start from a wipe, so it never founds a cluster unasked. It
//! joins the one whose members dial it.

use std::sync::Arc;
use std::time::Duration;

use guichet_cluster::{Command, Metadata, Purpose};
use guichet_model::{BrokerId, ErrorCode, LogId, Refusal, ReplicaId};
use guichet_replication::proto::Greeting;
use guichet_replication::{founding_checkpoint_at, stand_alone};
use guichet_shard::MetadataLoss;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Hosting;
use crate::archive::founding_point;
use crate::cluster::{admit, peer_addresses};
use crate::proto::metadata_log_client::MetadataLogClient;
use crate::proto::{JoinReply, JoinRequest};
use crate::{Cluster, Process, Shards, StartError};

const JOIN_TIMEOUT: Duration = Duration::from_secs(10);
const SNAPSHOT_WAIT: Duration = Duration::from_secs(5);
const JOIN_RETRY: Duration = Duration::from_millis(250);

pub struct Membership {
    process: Arc<Process>,
    shards: Arc<Shards>,
    cluster: Arc<Cluster>,
    hosting: Arc<Hosting>,
    /// From the member that dialled this broker last.
    greeting: Mutex<Option<Greeting>>,
    /// Something happened after which this broker may not be the member that it thinks it is.
    in_doubt: Notify,
    /// Founding and joining exclude each other.
    changing: tokio::sync::Mutex<()>,
}

impl Membership {
    pub(crate) fn new(hosting: &Arc<Hosting>) -> Self {
        Self {
            process: Arc::clone(&hosting.process),
            shards: Arc::clone(&hosting.shards),
            cluster: Arc::clone(&hosting.cluster),
            hosting: Arc::clone(hosting),
            greeting: Mutex::default(),
            in_doubt: Notify::new(),
            changing: Default::default(),
        }
    }

    pub(crate) fn note_greeting(&self, greeting: Greeting) {
        *self.greeting.lock() = Some(greeting);
        self.check_again();
    }

    pub(crate) fn check_again(&self) {
        self.in_doubt.notify_one();
    }

    /// Starts a cluster with this broker as the metadata's only voter. The others join by themselves.
    pub async fn found(self: &Arc<Self>, command: Command) -> Result<(), Refusal> {
        let mut metadata = Metadata::default();
        match self.process.config.restore.as_ref().filter(|_| self.process.cluster_id().is_none()) {
            Some(config) => {
                let point = founding_point(&self.process, config).await;
                let point = point.map_err(|why| ErrorCode::InvalidConfig.because(why))?;
                metadata = self.process.blocking(|| Metadata::restored(point, command)).await?;
            }
            None => metadata.apply(1, command)?,
        }
        // In a task of its own, so that a caller who hangs up cannot leave it half done.
        let (done, outcome) = tokio::sync::oneshot::channel();
        let this = Arc::clone(self);
        self.process.spawn(async move {
            let _alone = this.changing.lock().await;
            let belongs_to = this.process.cluster_id();
            if belongs_to.is_none() {
                let cluster_id = metadata.cluster_id().expect("it is founded").to_owned();
                let replica = ReplicaId::new(metadata.index(), this.process.id());
                let checkpoint =
                    founding_checkpoint_at(metadata.index(), 1, &[replica], metadata.encode());
                let (data, level) = (this.process.data.clone(), metadata.level());
                let marked = this.process.blocking(move || data.mark_level(level)).await;
                marked.unwrap_or_else(|error| this.process.halt(error));
                let made = this.make_metadata_replica(cluster_id, replica, Some(checkpoint)).await;
                made.unwrap_or_else(|error| this.process.halt(error));
                this.in_doubt.notify_one();
            }
            let _ = done.send(match belongs_to {
                Some(other) if Some(other.as_str()) != metadata.cluster_id() => Err(other),
                _ => Ok(()),
            });
        });
        let stopping = |_| ErrorCode::BrokerNotAvailable.because("the broker is stopping");
        outcome.await.map_err(stopping)?.map_err(|other| {
            ErrorCode::InvalidRequest.because(format!("this broker belongs to cluster {other}"))
        })
    }

    pub(crate) async fn open_metadata(&self) -> Result<(), StartError> {
        let data = self.process.data.clone();
        // It never ran: a crash came between its creation and the note of that.
        if self.process.cluster_id().is_none() {
            return Ok(self.process.blocking(move || data.remove(LogId::METADATA)).await?);
        }
        self.shards.set_targets_in_doubt(true);
        match self.process.blocking(move || data.recover(LogId::METADATA)).await {
            Ok(mut files) => {
                // The stored commit may lag. What this disk has acted on must not be overwritten unseen.
                let acted_on =
                    self.process.data.identity().created_through.min(files.log.last_index());
                files.commit = files.commit.max(acted_on);
                self.run_metadata_replica(files).await
            }
            Err(error) if error.is_damage() => {
                tracing::error!("the metadata is damaged, and will be copied from a peer: {error}");
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) fn follow_metadata(&self, metadata: &Metadata) {
        if let Some(cluster_id) = metadata.cluster_id() {
            self.shards.shell.transport.connect(cluster_id, &peer_addresses(metadata));
            self.shards.shell.set_snapshot_rate(metadata.settings().move_bytes_per_second());
            let last_internal = metadata.coordinators().fold(LogId::METADATA, Ord::max);
            self.shards.shell.set_last_internal_log(last_internal);
        }
        // A late request of this disk's may have had its replica replaced once more. A disk that
        // another has ousted stays quiet, or the two would take turns for ever.
        let is_registered = (metadata.broker(self.process.id()))
            .is_some_and(|it| it.disk_id == Some(self.process.data.identity().disk_id));
        let placed = metadata.log(LogId::METADATA).and_then(|it| it.replica_on(self.process.id()));
        if is_registered
            && placed
                > self.shards.metadata().look(|it| it.logs.replicas.replica_id(LogId::METADATA))
        {
            self.in_doubt.notify_one();
        }
    }

    pub(crate) async fn run(&self) {
        let (mut last_cause, mut may_oust) = (String::new(), true);
        loop {
            match self.check_membership(may_oust).await {
                Ok(()) => may_oust = self.until_in_doubt().await,
                Err(cause) => {
                    if cause != last_cause {
                        tracing::info!("not registered yet: {cause}");
                        last_cause = cause;
                    }
                    tokio::time::sleep(JOIN_RETRY).await;
                }
            }
        }
    }

    /// Returns false if it has merely waited long for its first snapshot. Its replica may have been
    /// replaced meanwhile, which only the metadata itself would tell it.
    async fn until_in_doubt(&self) -> bool {
        let lacks_snapshot = || {
            self.shards.metadata().look(|shard| {
                let replicas = &shard.logs.replicas;
                replicas.replica_id(LogId::METADATA).is_some()
                    && replicas.applied_term(LogId::METADATA) == 0
            })
        };
        while lacks_snapshot() {
            if tokio::time::timeout(SNAPSHOT_WAIT, self.in_doubt.notified()).await.is_ok() {
                return true;
            } else if lacks_snapshot() {
                return false;
            }
        }
        self.in_doubt.notified().await;
        true
    }

    /// Without `may_oust`, it stays quiet if another disk has taken this one's place.
    async fn check_membership(&self, may_oust: bool) -> Result<(), String> {
        let _alone = self.changing.lock().await;
        let (loss, held) = (self.shards.metadata())
            .with(|it, _| (it.machines.loss.take(), it.logs.replicas.replica_id(LogId::METADATA)));
        if let Some(MetadataLoss { diverged_at }) = loss {
            // First, so that after a crash the same files show the same divergence.
            if let Some(index) = diverged_at {
                self.hosting.withdraw_metadata(index).await;
            }
            self.retire_metadata_replica().await.unwrap_or_else(|error| self.process.halt(error));
        }
        let (identity, held) = (self.process.data.identity(), held.filter(|_| loss.is_none()));
        let greeting = self.greeting.lock().clone();
        let Some(cluster_id) = (identity.cluster_id.clone())
            .or_else(|| greeting.as_ref().map(|greeting| greeting.cluster_id.clone()))
        else {
            return Ok(());
        };
        let mut request = JoinRequest {
            cluster_id: cluster_id.clone(),
            broker: self.process.id().0.into(),
            disk_id: identity.disk_id.to_string(),
            kafka_host: self.process.config.advertised_host.clone(),
            kafka_port: self.process.config.advertised_port.into(),
            tls_port: self.process.config.tls_port().map(Into::into),
            lost_metadata: identity.cluster_id.is_some() && held.is_none(),
            replaces_disk_id: None,
            supported_level: self.process.config.supported_level.number(),
        };
        let asking = async {
            loop {
                let reply = self.ask_to_join(request.clone(), greeting.clone()).await?;
                match reply.other_disk_id {
                    Some(_) if !may_oust => return Ok(None),
                    Some(other) => request.replaces_disk_id = Some(other),
                    None => return Ok::<_, String>(Some(reply)),
                }
            }
        };
        let reply = tokio::time::timeout(JOIN_TIMEOUT, asking).await;
        let Some(reply) = reply.map_err(|_| "the cluster does not answer".to_owned())?? else {
            return Ok(());
        };

        // A newer incarnation means that the cluster went on without this disk.
        let replica = ReplicaId(reply.metadata_replica);
        if let Some(unknown) = held.filter(|held| *held > replica) {
            self.hosting.stop_replica(LogId::METADATA).await;
            let loss = MetadataLoss { diverged_at: Some(unknown.created_at_index()) };
            self.shards.metadata().with(|shard, _| shard.machines.loss = Some(loss));
            return Err("the metadata has gone on from a copy that is older than this disk".into());
        }
        if held < Some(replica) {
            tracing::info!(cluster = cluster_id, "joining");
            let made = self.make_metadata_replica(cluster_id.clone(), replica, None).await;
            made.unwrap_or_else(|error| self.process.halt(error));
        }
        if held < Some(replica) || self.cluster.metadata().cluster_id().is_none() {
            let peers = reply.peer_addresses.into_iter();
            let peers = peers.map(|(id, address)| (BrokerId(id as u16), address));
            self.shards.shell.transport.connect(&cluster_id, &peers.collect());
        }
        Ok(())
    }

    /// Asks the metadata's leader or, while that is unknown, the member that dialled last.
    async fn ask_to_join(
        &self,
        request: JoinRequest,
        greeting: Option<Greeting>,
    ) -> Result<JoinReply, String> {
        let leader = self.cluster.leader(LogId::METADATA).map(|leader| leader.broker);
        let channel = match (leader.and_then(|leader| self.cluster.peer_channel(leader)), greeting)
        {
            (Some(channel), _) => channel,
            (None, Some(greeting)) if leader != Some(self.process.id()) => {
                let channel = self.shards.shell.transport.channel_to(&greeting.from_address);
                channel.map_err(|error| error.to_string())?
            }
            _ => return admit(&self.cluster, request).await.map_err(|refusal| refusal.message),
        };
        let reply = MetadataLogClient::new(channel).join(request).await;
        reply.map(tonic::Response::into_inner).map_err(|status| status.message().to_owned())
    }

    async fn make_metadata_replica(
        &self,
        cluster_id: String,
        replica: ReplicaId,
        checkpoint: Option<guichet_log::Checkpoint>,
    ) -> Result<(), StartError> {
        self.retire_metadata_replica().await?;
        let files = self.hosting.create_replica(LogId::METADATA, replica, checkpoint).await?;
        self.hosting.update_identity(|identity| identity.cluster_id = Some(cluster_id)).await?;
        self.run_metadata_replica(files).await
    }

    async fn run_metadata_replica(&self, files: guichet_log::Recovered) -> Result<(), StartError> {
        self.hosting.run_replica(LogId::METADATA, Purpose::Metadata, files).await?;
        self.cluster.until_published().await;
        Ok(())
    }

    async fn retire_metadata_replica(&self) -> Result<(), guichet_log::Error> {
        self.hosting.stop_replica(LogId::METADATA).await;
        let data = self.process.data.clone();
        self.process
            .blocking(move || match data.logs()?.contains(&LogId::METADATA) {
                true => data.set_aside(LogId::METADATA).map(drop),
                false => Ok(()),
            })
            .await
    }

    /// Restarts a local replica as the only voter of its log.
    ///
    /// Does nothing unless that very replica runs here, and its log has no leader. Must not be cancelled.
    pub(crate) async fn stand_alone(
        &self,
        log: LogId,
        replica: ReplicaId,
        following: Vec<BrokerId>,
    ) {
        // Either of these tasks would take the stopped replica for a lost one.
        let _not_joining = match log {
            LogId::METADATA => Some(self.changing.lock().await),
            _ => None,
        };
        let _not_hosting = self.hosting.turn.lock().await;
        let purpose = self.shards.of(log).look(|shard| {
            let applies = shard.logs.replicas.replica_id(log) == Some(replica)
                && shard.logs.replicas.leader(log).is_none();
            shard.logs.metadata.purpose(log).filter(|_| applies)
        });
        let Some(purpose) = purpose else { return };

        tracing::warn!(
            log = self.cluster.metadata().log_name(log),
            "going on from this replica alone"
        );
        self.hosting.stop_replica(log).await;
        let (data, unix_ms) = (self.process.data.clone(), self.process.now().unix_ms);
        let rewritten = self.process.blocking(move || {
            let mut files = data.recover(log)?;
            stand_alone(&mut files, &following, unix_ms).map(|()| files)
        });
        let files = rewritten.await.unwrap_or_else(|error| self.process.halt(error));
        self.hosting
            .run_replica(log, purpose, files)
            .await
            .unwrap_or_else(|error| self.process.halt(error));
    }
}
