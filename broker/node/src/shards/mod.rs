//! A broker's locks, and what joins the shards behind them to the disks, the peers and each other.

mod garbage;
mod inputs;
mod lock;
mod sessions;

use std::sync::{Arc, Weak};
use std::time::Duration;

use guichet_model::LogId;
use guichet_replication::Counters;
use guichet_replication::proto::Greeting;
use guichet_replication::shell::{Host, LockTimes, Shell, Token};
use guichet_shard::partitions::{CacheBudget, IdBudget};
use guichet_shard::{
    Coordinators, Effect, Layout, MetadataMachine, Partitions, Shard, ShardId, StateMachines, Task,
};
use tokio::sync::{Notify, mpsc};
use uuid::Uuid;

use crate::Process;
use lock::ShardLock;
pub(crate) use lock::ShardRef;

/// How many logs or queues one hold of a lock works on, and how many it merely lists.
const SLICE: usize = 64;
const LISTING_SLICE: usize = 1_024;

/// For the parts of the broker that are built on this one. Few wait at once: a log or a queue has at
/// most one task of a kind.
pub(crate) enum Signal {
    Task(Task),
    Greeted(Greeting),
}

pub struct Shards {
    pub(crate) shell: Arc<Shell>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) sessions: sessions::ShareSessions,
    pub(crate) metadata_changed: Notify,
    process: Arc<Process>,
    layout: Layout,
    metadata: ShardLock<MetadataMachine>,
    coordinators: ShardLock<Coordinators>,
    partitions: Vec<ShardLock<Partitions>>,
    signals: mpsc::UnboundedSender<Signal>,
    garbage: garbage::Garbage,
    this: Weak<Self>,
}

impl Shards {
    pub(crate) fn new(
        process: &Arc<Process>,
        token: Token,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Signal>) {
        let (me, layout, counters) = (process.id(), Layout(process.config.shards), Arc::default());
        let (signals, receiver) = mpsc::unbounded_channel();
        let cache = CacheBudget::for_shards(layout.count());
        let id_budget = IdBudget::default();
        let partitions = (0..layout.count()).map(|index| {
            let mut shard = Shard::<Partitions>::new(me, &counters);
            shard.machines.share_cache(cache.clone());
            shard.machines.id_budget = id_budget.clone();
            ShardLock::new(ShardId::Partitions(index), shard)
        });
        let shards = Arc::new_cyclic(|this: &Weak<Self>| {
            let host: Weak<dyn Host> = this.clone();
            let (data, platform) = (process.data.clone(), Arc::clone(&process.platform));
            Self {
                shell: Shell::new(me, data, token, host, platform, process.stop.clone()),
                counters: Arc::clone(&counters),
                sessions: sessions::ShareSessions::new(layout),
                metadata_changed: Notify::new(),
                process: Arc::clone(process),
                layout,
                metadata: ShardLock::new(ShardId::Metadata, Shard::new(me, &counters)),
                coordinators: ShardLock::new(ShardId::Coordinators, Shard::new(me, &counters)),
                partitions: partitions.collect(),
                signals,
                garbage: garbage::Garbage::default(),
                this: this.clone(),
            }
        });
        for id in shards.ids() {
            let shards = Arc::clone(&shards);
            process.spawn(async move { shards.get(id).keep_time().await });
        }
        (shards, receiver)
    }

    /// How many replicas of partitions get ticks.
    pub fn awake_partitions(&self) -> usize {
        self.of_partitions().map(|it| it.look(|shard| shard.logs.replicas.awake_count())).sum()
    }

    /// Of every lock that requests take, by name.
    pub fn lock_times(&self) -> Vec<(String, LockTimes)> {
        let name = |id| match id {
            ShardId::Metadata => "metadata".into(),
            ShardId::Coordinators => "coordinators".into(),
            ShardId::Partitions(index) => format!("shard-{index}"),
        };
        let shards = self.ids().map(|id| (name(id), self.get(id).times()));
        let sessions =
            self.sessions.times().enumerate().map(|(at, it)| (format!("sessions-{at}"), it));
        shards.chain(sessions).chain(self.shell.lock_times()).collect()
    }

    /// Of the tasks that serve all shards, by name.
    pub fn serial_cpu(&self) -> Vec<(String, Duration)> {
        self.shell.serial_cpu()
    }

    pub(crate) fn metadata(&self) -> ShardRef<'_, MetadataMachine> {
        ShardRef { shards: self, lock: &self.metadata }
    }

    pub(crate) fn coordinators(&self) -> ShardRef<'_, Coordinators> {
        ShardRef { shards: self, lock: &self.coordinators }
    }

    pub(crate) fn partition(&self, log: LogId) -> ShardRef<'_, Partitions> {
        ShardRef { shards: self, lock: &self.partitions[self.layout.partition_shard_of(log)] }
    }

    /// For a log of any kind.
    pub(crate) fn of(&self, log: LogId) -> ShardRef<'_, dyn StateMachines> {
        self.get(self.layout.shard_of(log))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = ShardRef<'_, dyn StateMachines>> {
        self.ids().map(|id| self.get(id))
    }

    pub(crate) fn of_partitions(&self) -> impl Iterator<Item = ShardRef<'_, Partitions>> {
        self.partitions.iter().map(|lock| ShardRef { shards: self, lock })
    }

    /// Sorts work on partitions into slices, each for one hold of one shard's lock.
    pub(crate) fn slices<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        log_of: impl Fn(&T) -> LogId,
    ) -> Vec<(ShardRef<'_, Partitions>, Vec<T>)> {
        let slices = slices(items, |item| self.layout.partition_shard_of(log_of(item)));
        slices
            .map(|(at, items)| (ShardRef { shards: self, lock: &self.partitions[at] }, items))
            .collect()
    }

    /// The same for logs of any kind.
    pub(crate) fn log_slices(
        &self,
        logs: impl IntoIterator<Item = LogId>,
    ) -> Vec<(ShardRef<'_, dyn StateMachines>, Vec<LogId>)> {
        slices(logs, |log| self.layout.shard_of(*log))
            .map(|(id, logs)| (self.get(id), logs))
            .collect()
    }

    /// Those that have a running replica here.
    pub(crate) fn logs(&self) -> Vec<LogId> {
        let mut all = Vec::new();
        for shard in self.all() {
            let mut from = Some(LogId::METADATA);
            while let Some(first) = from {
                let before = all.len();
                shard.look(|it| all.extend(it.logs.replicas.logs_from(first).take(LISTING_SLICE)));
                from = all.get(before + LISTING_SLICE - 1).map(|last| LogId(last.0 + 1));
            }
        }
        all
    }

    pub(crate) fn partition_logs(&self) -> Vec<LogId> {
        let mut logs = self.logs();
        logs.retain(|log| matches!(self.layout.shard_of(*log), ShardId::Partitions(_)));
        logs
    }

    /// While the targets may be from another copy of the metadata, the other logs wait.
    pub(crate) fn set_targets_in_doubt(&self, in_doubt: bool) {
        self.all()
            .for_each(|it| it.with(|shard, _| shard.logs.replicas.set_targets_in_doubt(in_doubt)));
    }

    fn ids(&self) -> impl Iterator<Item = ShardId> + use<> {
        let partitions = (0..self.layout.count()).map(ShardId::Partitions);
        [ShardId::Metadata, ShardId::Coordinators].into_iter().chain(partitions)
    }

    fn get(&self, id: ShardId) -> ShardRef<'_, dyn StateMachines> {
        let lock: &ShardLock<dyn StateMachines> = match id {
            ShardId::Metadata => &self.metadata,
            ShardId::Coordinators => &self.coordinators,
            ShardId::Partitions(index) => &self.partitions[index],
        };
        ShardRef { shards: self, lock }
    }

    fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("the caller has it")
    }

    fn carry_out(&self, effect: Effect) {
        // A send fails if whoever waited has gone.
        match effect {
            Effect::Replication(output) => self.shell.carry_out(output),
            Effect::Attach { log, replica, writer } => {
                self.shell.disks.attach(log, replica, *writer)
            }
            Effect::Done(reply) => _ = reply.send(()),
            Effect::Applied(reply, outcome) => _ = reply.send(outcome),
            Effect::Answer(reply, answer) => _ = reply.send(answer),
            Effect::Notify(watcher) => watcher.notify_one(),
            Effect::Readiness { queue, partition, urgency } => {
                let group = Arc::clone(&queue.group);
                self.sessions.with(&group, |it| it.note_readiness(queue, partition, urgency));
            }
            Effect::Limit(group, news) => {
                let (new_id, now) = (|| Uuid::new_v4().as_u64_pair().1, self.process.now());
                if self.sessions.with(&group, |it| it.note_limit_news(&group, news, new_id, now)) {
                    self.signal(Signal::Task(Task::Borrow(group)));
                }
            }
            Effect::Resigned(partition) => {
                self.sessions.with_each(|it| it.note_resigned(partition))
            }
            Effect::MetadataChanged => self.metadata_changed.notify_one(),
            Effect::Start(task) => self.signal(Signal::Task(task)),
            Effect::Drop(item) => {
                if let Some(job) = self.garbage.add(item) {
                    self.process.platform.start_blocking(job);
                }
            }
            Effect::Halt(cause) => self.process.halt(cause),
        }
    }

    fn signal(&self, signal: Signal) {
        // It fails once the broker has stopped.
        let _ = self.signals.send(signal);
    }
}

/// Keeps the order of the items that have one key.
fn slices<K: Copy + Ord, T>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = (K, Vec<T>)> {
    let mut keyed: Vec<_> = items.into_iter().map(|item| (key(&item), item)).collect();
    keyed.sort_by_key(|(key, _)| *key);
    let mut keyed = keyed.into_iter().peekable();
    std::iter::from_fn(move || {
        let key = keyed.peek()?.0;
        let same = std::iter::from_fn(|| keyed.next_if(|(other, _)| *other == key));
        Some((key, same.take(SLICE).map(|(_, item)| item).collect()))
    })
}
