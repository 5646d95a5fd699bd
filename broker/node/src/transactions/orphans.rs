//! Ends transactions that a participant has open and that their coordinator does not.
//!
//! That takes a log that was recovered from an older copy. Readers would wait for ever, so each
//! participant asks about a transaction that has been open for a while.

use std::sync::Arc;
use std::time::Duration;

use guichet_groups::transactions::{Fate, Participant};
use guichet_model::{Enrolment, ErrorCode, Marker, ProducerEpoch, Refusal, TopicPartition};
use tokio::task::consume_budget;

use super::{Transactions, as_partition};

const INTERVAL: Duration = Duration::from_secs(30);
/// A point's time is taken just before its instant, and by another clock.
const POINT_SLACK_MS: i64 = 10_000;

pub(crate) async fn keep_ending_orphans(transactions: Arc<Transactions>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        for (participant, open, may_commit) in transactions.long_open().await {
            // What fails is tried again next time.
            if let Ok(Fate::Ended(marker)) = transactions.ask_fate(&open, false).await {
                let commits = marker.commits && may_commit;
                let _ = transactions.store_marker(Marker { commits, ..marker }, &participant).await;
            }
        }
    }
}

impl Transactions {
    /// An administrator's abort of what a producer has open in a partition. Unlike Kafka's, it
    /// takes the whole transaction, and none that has committed, so it cannot tear one.
    pub async fn abort_in(
        &self,
        id: TopicPartition,
        producer: ProducerEpoch,
    ) -> Result<(), Refusal> {
        let known = self.partitions.producers(id).await?;
        let Some(known) = known.summaries().find(|it| it.producer.id == producer.id) else {
            return Ok(());
        };
        if known.producer.epoch > producer.epoch {
            let cause = format!("the producer is at epoch {}", known.producer.epoch);
            return Err(ErrorCode::InvalidProducerEpoch.because(cause));
        }
        let Some(open) = known.open else { return Ok(()) };
        match self.ask_fate(&open.enrolment, true).await.map_err(as_partition)? {
            Fate::Ended(marker) if !marker.commits => {
                self.store_marker(marker, &Participant::Partition(id)).await
            }
            Fate::Ended(_) | Fate::Committing => {
                Err(ErrorCode::InvalidTxnState.because("the transaction has committed"))
            }
            Fate::Unfinished => Ok(()),
        }
    }

    /// Of the partitions and groups that this broker leads, each with whether its part can still commit.
    async fn long_open(&self) -> Vec<(Participant, Enrolment, bool)> {
        let metadata = self.cluster.metadata();
        let since_ms = self.process.now().unix_ms - INTERVAL.as_millis() as i64;
        let (mut found, mut unstable) = (Vec::new(), Vec::new());
        for (shard, logs) in self.shards.slices(self.shards.partition_logs(), |log| *log) {
            shard.look(|it| {
                let led = logs.iter().filter(|log| it.logs.leads(**log));
                let led = led.filter_map(|log| it.partition(*log).ok());
                let open = led.filter(|it| !it.transaction_offsets().uncommitted.is_empty());
                unstable.extend(open.map(|it| (it.id, it.producers())));
            });
            for (id, producers) in unstable.drain(..) {
                let open = producers.summaries().filter_map(|it| it.open);
                let old = open.filter(|it| it.since_ms <= since_ms);
                // A topic that was restored alone lacks what the transaction wrote after the point.
                let cut_ms = metadata.restored_as_of(id.topic).map(|it| it + POINT_SLACK_MS);
                found.extend(old.map(|it| {
                    (Participant::Partition(id), it.enrolment, cut_ms < Some(it.since_ms))
                }));
            }
            consume_budget().await;
        }
        for log in metadata.coordinators() {
            let led = self.shards.coordinators().look(|it| it.machines.applied(log));
            let pending = led.iter().flat_map(|(applied, _)| applied.pending_since(since_ms));
            // Late offsets could replace newer ones, so they never count.
            found.extend(pending.map(|(id, open)| (Participant::Group(id.into()), open, false)));
        }
        found
    }
}
