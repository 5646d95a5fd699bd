//! Holds a write to a `min.insync.replicas` that asks for more than the majority that Raft gives.

use std::sync::Arc;
use std::time::Duration;

use guichet_cluster::Topic;
use guichet_model::{ErrorCode, LogId, Refusal, TopicPartition};
use tokio::time::{Instant, sleep};

use crate::Shards;

const FIRST_PAUSE: Duration = Duration::from_millis(1);

pub(super) struct MinInSync {
    shards: Arc<Shards>,
    id: TopicPartition,
    log: LogId,
    replicas: usize,
}

impl MinInSync {
    /// `None` if a commit meets the setting.
    pub fn of(shards: &Arc<Shards>, topic: &Topic, id: TopicPartition) -> Option<Self> {
        let placement = topic.partition(id.partition)?;
        let voters = placement.settled_voters().len();
        let replicas = topic.settings.min_insync_replicas.min(voters);
        (replicas > voters / 2 + 1).then(|| Self {
            shards: Arc::clone(shards),
            id,
            log: placement.log,
            replicas,
        })
    }

    /// Why a write should not be begun.
    pub fn obstacle(&self) -> Option<Refusal> {
        self.shortfall(ErrorCode::NotEnoughReplicas)
    }

    /// Waits until enough replicas have all that is applied now. No event tells of a copy beyond
    /// the majority, and few topics ask for one, so this polls.
    pub async fn until_copied(&self) -> Result<(), Refusal> {
        let (began, mut index) = (Instant::now(), None);
        loop {
            let copies = self.shards.partition(self.log).with(|shard, _| {
                let index = *index.get_or_insert(shard.led_partition(self.id)?.1.applied);
                Ok::<_, Refusal>(shard.logs.replicas.copies(self.log, index))
            })?;
            if copies >= self.replicas {
                return Ok(());
            }
            if let Some(refusal) = self.shortfall(ErrorCode::NotEnoughReplicasAfterAppend) {
                return Err(refusal);
            }
            sleep(FIRST_PAUSE + began.elapsed() / 4).await;
        }
    }

    fn shortfall(&self, code: ErrorCode) -> Option<Refusal> {
        let in_sync = (self.shards.partition(self.log))
            .look(|shard| Some(shard.logs.replicas.leader(self.log)?.in_sync.len()))?;
        (in_sync < self.replicas).then(|| {
            code.because(format!(
                "{in_sync} replicas are in sync, and min.insync.replicas asks for {}",
                self.replicas
            ))
        })
    }
}
