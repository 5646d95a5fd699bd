//! Puts a broker together from its parts, starts it and stops it.

use std::sync::Arc;
use std::time::Duration;

use guichet_cluster::Metadata;
use guichet_log::DataDir;
use guichet_model::{BrokerId, LogId};
use guichet_replication::TICK;
use guichet_replication::shell::{Platform, Token, replication_service};
use guichet_shard::Task;
use tokio::sync::{Notify, mpsc};
use tonic::service::Routes;

use crate::hosting::{self, Hosting};
use crate::partitions::Reader;
use crate::shards::Signal;
use crate::storage::Storage;
use crate::{
    Archiver, Audit, Cluster, Config, Control, Groups, Membership, Partitions, Peers, Planner,
    Process, Queues, Quotas, Readiness, Receipts, Restorer, Room, Shards, StartError, Transactions,
    archive, cluster, control, groups, queues, quotas, transactions,
};

/// What the changes of leader themselves may take, once held records have been waited for.
const HANDOVER_GRACE: Duration = Duration::from_secs(5);

/// A running broker. Cheap to clone.
#[derive(Clone)]
pub struct Broker(Arc<Parts>);

/// The crate's header says what each is for.
pub struct Parts {
    pub process: Arc<Process>,
    pub audit: Arc<Audit>,
    pub shards: Arc<Shards>,
    pub cluster: Arc<Cluster>,
    pub readiness: Arc<Readiness>,
    pub peers: Arc<Peers>,
    pub planner: Arc<Planner>,
    pub quotas: Arc<Quotas>,
    pub partitions: Arc<Partitions>,
    pub groups: Arc<Groups>,
    pub transactions: Arc<Transactions>,
    pub queues: Arc<Queues>,
    pub receipts: Arc<Receipts>,
    pub room: Arc<Room>,
    pub membership: Arc<Membership>,
    pub control: Arc<Control>,
    pub archiver: Arc<Archiver>,
    pub restorer: Arc<Restorer>,
    hosting: Arc<Hosting>,
    storage: Arc<Storage>,
}

impl std::ops::Deref for Broker {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Parts {
    fn new(process: Arc<Process>, shards: Arc<Shards>) -> Self {
        let cluster = Arc::new(Cluster::new(&process, &shards));
        let readiness = Arc::new(Readiness::new(&cluster));
        let peers = Arc::new(Peers::new(&cluster));
        let planner = Arc::new(Planner::new(&cluster, &peers));
        let reader = Arc::new(Reader { process: process.clone(), shards: shards.clone() });
        let quotas = Arc::new(Quotas::new(&process, &cluster));
        let partitions = Arc::new(Partitions::new(&reader, &cluster, &quotas));
        let groups = Arc::new(Groups {
            process: process.clone(),
            shards: shards.clone(),
            cluster: cluster.clone(),
        });
        let transactions = Arc::new(Transactions {
            process: process.clone(),
            shards: shards.clone(),
            cluster: cluster.clone(),
            partitions: partitions.clone(),
            groups: groups.clone(),
        });
        let queues = Queues::new(&reader, &cluster, &peers, &planner, &partitions);
        let receipts = Arc::new(Receipts::new(&queues));
        let archiver = Arc::new(Archiver::new(&reader, &cluster, &peers));
        let restorer = Arc::new(Restorer::new(&process));
        let room = Arc::new(Room::new(&process));
        let storage = Arc::new(Storage {
            process: process.clone(),
            shards: shards.clone(),
            cluster: cluster.clone(),
            peers: peers.clone(),
            reader,
            room: room.clone(),
            sweep_wanted: Notify::new(),
            sparse_logs: Default::default(),
            compaction_holds: archiver.compaction_holds.clone(),
        });
        let hosting = Arc::new(Hosting::new(&process, &shards, &cluster, &readiness, &restorer));
        let membership = Arc::new(Membership::new(&hosting));
        let control = Arc::new(Control {
            process: process.clone(),
            cluster: cluster.clone(),
            peers: peers.clone(),
            planner: planner.clone(),
            membership: membership.clone(),
        });
        Self {
            audit: Arc::new(Audit::new(&process)),
            process,
            shards,
            cluster,
            readiness,
            peers,
            planner,
            quotas,
            partitions,
            groups,
            transactions,
            queues,
            receipts,
            room,
            membership,
            control,
            archiver,
            restorer,
            hosting,
            storage,
        }
    }
}

impl Broker {
    /// Returns once the data directory is open; see [`Process::until_serving`]. It listens nowhere:
    /// the caller passes it its peers' calls, through [`Broker::peer_routes`].
    pub async fn start(
        platform: Arc<dyn Platform>,
        config: Config,
        token: Token,
    ) -> Result<Self, StartError> {
        let data = DataDir::open_supporting(&config.data_dir, config.id, config.supported_level)?;
        let process = Arc::new(Process::new(config, data, platform));
        if process.config.restore.is_some() && process.cluster_id().is_some() {
            tracing::warn!(
                "this disk already belongs to a cluster, so nothing is restored over it"
            );
        }
        let (shards, signals) = Shards::new(&process, token);
        let broker = Self(Arc::new(Parts::new(process, shards)));
        broker.spawn(|it| async move { it.follow_signals(signals).await });
        if let Err(error) = broker.open_disk().await {
            broker.stop().await;
            return Err(error);
        }
        broker.spawn(|it| async move { it.membership.run().await });
        broker.spawn(|it| async move {
            it.hosting.run(|metadata| it.membership.follow_metadata(metadata)).await
        });
        broker.spawn(|it| async move {
            it.readiness.keep_confirming(|index| it.hosting.forget_placed_from(index)).await
        });
        broker.process.spawn(control::keep_rebalancing(Arc::clone(&broker.control)));
        broker.process.spawn(transactions::keep_ending_orphans(Arc::clone(&broker.transactions)));
        broker.spawn(|it| async move { it.audit.keep_reporting().await });
        broker.spawn(|it| {
            quotas::keep_measuring(it.quotas.clone(), it.peers.clone(), it.shards.clone())
        });
        broker.process.spawn(archive::keep_archiving(Arc::clone(&broker.archiver)));
        broker.storage.start();
        Ok(broker)
    }

    pub fn id(&self) -> BrokerId {
        self.process.id()
    }

    /// See [`Cluster::metadata`].
    pub fn metadata(&self) -> Arc<Metadata> {
        self.cluster.metadata()
    }

    /// The gRPC services that only brokers call, without the check of the token.
    pub fn peer_routes(&self) -> Routes {
        Routes::default()
            .add_service(replication_service(Arc::clone(&self.shards.shell)))
            .add_service(cluster::service(Arc::clone(&self.cluster)))
            .add_service(groups::service(Arc::clone(&self.groups), Arc::clone(&self.peers)))
            .add_service(transactions::service(Arc::clone(&self.transactions)))
            .add_service(queues::service(Arc::clone(&self.queues)))
            .add_service(queues::receipts_service(Arc::clone(&self.receipts)))
            .add_service(control::service(Arc::clone(&self.control)))
            .add_service(archive::service(Arc::clone(&self.archiver)))
    }

    /// Passes every leadership on that another replica can take, waiting for held records first.
    pub async fn hand_over(&self) {
        self.shards.all().for_each(|it| it.with(|shard, _| shard.logs.replicas.prepare_to_stop()));
        self.shards.shell.transport.announce_stopping();
        let timeout = Duration::from_millis(self.metadata().settings().handover_timeout_ms);
        let handed_over = async {
            while self.shards.all().any(|it| it.look(|shard| shard.logs.replicas.wants_handovers()))
            {
                tokio::time::sleep(TICK).await;
            }
        };
        if tokio::time::timeout(timeout + HANDOVER_GRACE, handed_over).await.is_err() {
            tracing::warn!("stopping with logs still led; their replicas will elect a leader");
        }
        self.queues.return_leases().await;
    }

    /// Ends every task and thread at once. The data directory is free when the last clone is dropped.
    pub async fn stop(&self) {
        self.process.end_tasks().await;
        self.audit.close();
        for log in self.shards.logs() {
            drop(self.shards.of(log).with(|shard, now| shard.stop_replica(log, now)));
        }
        self.shards.shell.disks.close().await;
    }

    async fn open_disk(&self) -> Result<(), StartError> {
        let logs = self.process.data.logs()?;
        self.hosting.note_found(logs.iter().copied().filter(|log| *log != LogId::METADATA));
        if logs.contains(&LogId::METADATA) {
            self.membership.open_metadata().await?;
        }
        Ok(())
    }

    async fn follow_signals(&self, mut signals: mpsc::UnboundedReceiver<Signal>) {
        while let Some(signal) = signals.recv().await {
            match signal {
                Signal::Greeted(greeting) => self.membership.note_greeting(greeting),
                Signal::Task(task) => self.begin(task),
            }
        }
    }

    fn begin(&self, task: Task) {
        match task {
            Task::LoadBatches { log, offsets, through_index, max_bytes } => {
                self.spawn(|it| async move {
                    it.storage.reader.load(log, offsets, through_index, max_bytes).await;
                })
            }
            Task::LoadScattered { log, wanted, end, through_index, max_bytes } => {
                self.spawn(|it| async move {
                    let reader = &it.storage.reader;
                    reader.load_scattered(log, wanted, end, through_index, max_bytes).await;
                })
            }
            Task::Decompress { log, batch } => {
                self.spawn(|it| async move { it.storage.reader.decompress(log, batch).await })
            }
            Task::ReportMoveFinished { log, epoch } => {
                self.spawn_on_metadata(move |it| async move {
                    hosting::report_move_finished(&it.hosting, log, epoch).await
                })
            }
            Task::CheckMembers { log, epoch } => self.spawn_on_metadata(move |it| async move {
                hosting::check_members(&it.hosting, log, epoch).await
            }),
            Task::GiveUpDamaged { log, replica, cause } => {
                self.spawn_on_metadata(move |it| async move {
                    hosting::give_up_damaged(&it.hosting, log, replica, cause).await;
                })
            }
            Task::ReplaceLost { log: LogId::METADATA, .. } => self.membership.check_again(),
            Task::ReplaceLost { log, replica, diverged_at, metadata_index } => {
                if diverged_at.is_none() {
                    self.hosting.note_damage(log, replica, metadata_index);
                }
                self.hosting.note_loss(log, replica);
            }
            Task::Reopen { log, replica } => self
                .spawn_on_metadata(move |it| async move { it.hosting.reopen(log, replica).await }),
            Task::Sweep => self.storage.sweep_wanted.notify_one(),
            Task::AnnounceShortage => self.room.shortage_changed.notify_one(),
            Task::CatchUpCoordinator { log, term } => {
                self.spawn(|it| async move { it.groups.catch_up_coordinator(log, term).await })
            }
            Task::Assign { log, job, metadata } => {
                self.spawn(|it| async move { it.groups.run_job(log, *job, metadata).await })
            }
            Task::WriteMarkers { log, term, ending, committed } => self.spawn(|it| async move {
                if committed.await.is_ok() {
                    it.transactions.write_markers(log, term, ending).await;
                }
            }),
            Task::Borrow(group) => self
                .spawn_on_metadata(move |it| async move { it.queues.keep_borrowing(group).await }),
            Task::Queue(id, task) => {
                self.spawn_on_metadata(move |it| async move { it.queues.run(id, task).await })
            }
        }
    }

    /// For a task that reads the metadata. The shard that began it may have a newer one than is published.
    fn spawn_on_metadata<F: Future<Output = ()> + Send + 'static>(
        &self,
        task: impl FnOnce(Self) -> F + Send + 'static,
    ) {
        self.spawn(|it| async move {
            it.cluster.until_published().await;
            task(it).await
        });
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(&self, task: impl FnOnce(Self) -> F) {
        self.process.spawn(task(self.clone()));
    }
}
