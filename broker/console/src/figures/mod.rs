//! What the console knows of the cluster, before any viewer's rights narrow it.

pub mod history;
mod poll;
mod queue;
mod workers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use guichet_admin::proto::{Cluster, Disk};
use guichet_cluster::Metadata;
use guichet_node::{Broker, Roster, health};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use history::{History, Point};
use poll::Poll;
pub use poll::Reading;
pub use queue::{Queue, Queues};
pub use workers::{Held, Workers};

/// How often the queues are read for their history while no page asks.
const BACKGROUND_PERIOD: Duration = Duration::from_secs(60);
/// A cluster with more of them is read only for an hour after a page has asked, so that an idle
/// broker stays cheap. One queue is one group on one partition.
const MAX_QUEUES_UNWATCHED: usize = 500;
const WATCHED_FOR: Duration = Duration::from_secs(3_600);
/// The workers of further groups are read anew for each request.
const MAX_WORKER_POLLS: usize = 32;

pub struct Brokers {
    pub cluster: Cluster,
    pub disks: Vec<Disk>,
}

pub struct Figures {
    broker: Broker,
    queues: Poll<Queues>,
    members: Poll<Roster>,
    consumer_groups: Poll<Roster>,
    brokers: Poll<Brokers>,
    workers: Mutex<BTreeMap<String, Arc<Poll<Workers>>>>,
    history: Arc<Mutex<History>>,
    last_watched: Mutex<Option<Instant>>,
}

impl Figures {
    pub fn start(broker: &Broker) -> Arc<Self> {
        let figures = Arc::new(Self {
            broker: broker.clone(),
            queues: Poll::default(),
            members: Poll::default(),
            consumer_groups: Poll::default(),
            brokers: Poll::default(),
            workers: Mutex::default(),
            history: Arc::default(),
            last_watched: Mutex::default(),
        });
        broker.process.spawn(Arc::clone(&figures).keep_history());
        figures
    }

    pub async fn queues(&self) -> Arc<Reading<Queues>> {
        *self.last_watched.lock() = Some(Instant::now());
        self.read_queues().await
    }

    /// A reading that has this group, however new it is. `None` if there is no such group.
    pub async fn queues_with(&self, group_id: &str) -> Option<Arc<Reading<Queues>>> {
        self.broker.metadata().group(group_id).filter(|it| it.is_share_group())?;
        let reading = self.queues().await;
        if reading.value.find(group_id).is_some() {
            return Some(reading);
        }
        self.note_change();
        Some(self.queues().await)
    }

    pub fn history(&self, queue: &Queue) -> Vec<Point> {
        self.history.lock().points(&queue.group.group_id, queue.present)
    }

    /// Of the share groups.
    pub async fn members(&self) -> Arc<Reading<Roster>> {
        let read = |it: Broker| async move { it.groups.share_group_roster(&it.peers).await };
        self.get(&self.members, read).await
    }

    pub async fn consumer_groups(&self) -> Arc<Reading<Roster>> {
        let read = |it: Broker| async move { it.groups.consumer_group_roster(&it.peers).await };
        self.get(&self.consumer_groups, read).await
    }

    pub async fn brokers(&self) -> Arc<Reading<Brokers>> {
        self.get(&self.brokers, read_brokers).await
    }

    pub async fn workers(&self, group_id: &str) -> Arc<Reading<Workers>> {
        let poll = {
            let mut polls = self.workers.lock();
            match polls.len() < MAX_WORKER_POLLS {
                true => Arc::clone(polls.entry(group_id.into()).or_default()),
                false => polls.get(group_id).cloned().unwrap_or_default(),
            }
        };
        self.get(&poll, |broker| Workers::read(broker, group_id.to_owned())).await
    }

    /// So that the next page shows what a viewer has just done.
    pub fn note_change(&self) {
        self.queues.invalidate();
    }

    async fn read_queues(&self) -> Arc<Reading<Queues>> {
        self.get(&self.queues, |broker| Queues::read(broker, Arc::clone(&self.history))).await
    }

    async fn get<T, F>(&self, poll: &Poll<T>, read: impl Fn(Broker) -> F) -> Arc<Reading<T>>
    where
        T: Send + Sync + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let start = |round: poll::Round<T>| {
            let reading = read(self.broker.clone());
            self.broker.process.spawn(async move { round.finish(reading.await) });
        };
        poll.get(start).await
    }

    async fn keep_history(self: Arc<Self>) {
        loop {
            sleep(BACKGROUND_PERIOD).await;
            self.queues.forget_if_old();
            self.members.forget_if_old();
            self.consumer_groups.forget_if_old();
            self.brokers.forget_if_old();
            self.workers.lock().retain(|_, poll| !poll.forget_if_old());

            let is_watched = self.last_watched.lock().is_some_and(|it| it.elapsed() < WATCHED_FOR);
            if !is_watched && !is_small(&self.broker.metadata()) {
                *self.history.lock() = History::default();
            } else if self.broker.process.is_serving() {
                self.read_queues().await;
            }
        }
    }
}

fn is_small(metadata: &Metadata) -> bool {
    let mut queues = 0;
    metadata.groups().all(|group| {
        let topics = group.tracked.keys().filter_map(|&id| metadata.topic_by_id(id));
        queues += topics.map(|topic| topic.partitions.len()).sum::<usize>().max(1);
        queues <= MAX_QUEUES_UNWATCHED
    })
}

async fn read_brokers(broker: Broker) -> Brokers {
    let (viewer, is_current) = (broker.clone(), broker.readiness.is_current());
    let describe = move || {
        health::describe_cluster(&viewer.cluster.whole_view(&viewer.metadata()), is_current)
    };
    let (cluster, disks) = tokio::join!(broker.process.blocking(describe), broker.queues.disks());
    Brokers { cluster, disks }
}
