//! Accepts records, or changes their locks, by their receipts.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use guichet_cluster::Metadata;
use guichet_model::TopicPartition;
use guichet_queue::{Name, ReceiptFault};
use guichet_replication::shell::PeerChannel;
use guichet_shard::not_leader;
use guichet_shard::queues::QueueMut;
use tonic::{Request, Response, Status};

use super::super::Queues;
use super::super::routing::{QueueCall, partition_of, share_group, status};
use super::{client, read_receipt};
use crate::proto::{ReceiptChange, ReceiptResult, SettleRequest, Settled};

/// For so long a take may hold a record as a member would, before its lock becomes durable.
const TAKE_UNDER_WAY: Duration = Duration::from_millis(10);

impl QueueCall for SettleRequest {
    type Answer = Settled;

    fn partition(&self, metadata: &Metadata) -> Result<TopicPartition, Status> {
        let receipt = self.changes.first().and_then(|it| it.receipt.as_ref());
        let partition = partition_of(receipt.and_then(|it| it.partition.as_ref()))?;
        metadata
            .partition(partition)
            .map(|_| partition)
            .ok_or_else(|| Status::not_found("the topic was deleted"))
    }

    async fn here(self, queues: &Queues, partition: TopicPartition) -> Result<Settled, Status> {
        let group = share_group(&queues.cluster.metadata(), &self.group)?.clone();
        if !group.tracked.contains_key(&partition.topic) {
            return Err(Status::not_found("the group no longer reads this topic"));
        }
        queues.request_count.fetch_add(1, Relaxed);
        let mut results = vec![Err(ReceiptFault::Committing); self.changes.len()];
        let mut has_paused = false;
        while results.contains(&Err(ReceiptFault::Committing)) {
            try_changes(queues, &group.id, partition, &self.changes, &mut results).await?;
            if results.contains(&Err(ReceiptFault::Superseded)) && !has_paused {
                has_paused = true;
                tokio::time::sleep(TAKE_UNDER_WAY).await;
                let superseded =
                    results.iter_mut().filter(|it| **it == Err(ReceiptFault::Superseded));
                superseded.for_each(|it| *it = Err(ReceiptFault::Committing));
            }
        }
        // A refusal commits nothing, nor does the release of a record that seems free. A deposed
        // leader would get either wrong.
        let releases = self.changes.iter().any(|it| it.lock_ms == Some(0));
        if releases || results.iter().any(Result::is_err) {
            queues.partitions.confirmed_bounds(partition).await.map_err(status)?;
        }
        let results = results.into_iter().map(|result| match result {
            Ok(()) => ReceiptResult::Done,
            Err(ReceiptFault::Gone) => ReceiptResult::Gone,
            Err(ReceiptFault::TooLong) => ReceiptResult::TooLong,
            Err(ReceiptFault::Superseded | ReceiptFault::Committing) => ReceiptResult::Superseded,
        });
        Ok(Settled { results: results.map(Into::into).collect() })
    }

    async fn there(peer: PeerChannel, request: Request<Self>) -> Result<Response<Settled>, Status> {
        client(peer).settle(request).await
    }
}

/// Tries those that have no other result than `Committing`, and waits for all that is decided.
async fn try_changes(
    queues: &Queues,
    group: &Name,
    partition: TopicPartition,
    changes: &[ReceiptChange],
    results: &mut [Result<(), ReceiptFault>],
) -> Result<(), Status> {
    let committed = queues.partitions.shard_of(partition).with(|shard, now| {
        let id = shard.queues().id_of(group, partition).map_err(status)?;
        let QueueMut { queue, ledger, log } = (shard.queues().get(&id, now))
            .ok_or_else(|| Status::unavailable("the queue is being opened"))?;
        for (change, result) in changes.iter().zip(results) {
            let receipt = change.receipt.as_ref().map(read_receipt);
            *result = match (*result, receipt, change.lock_ms) {
                (_, None, _) => Err(ReceiptFault::Gone),
                (Err(ReceiptFault::Committing), Some(receipt), None) => {
                    queue.dispatcher.accept_receipt(ledger, log, &receipt)
                }
                (Err(ReceiptFault::Committing), Some(receipt), Some(lock_ms)) => {
                    queue.dispatcher.change_receipt(ledger, log, &receipt, lock_ms, now)
                }
                (result, ..) => result,
            };
        }
        Ok::<_, Status>(queue.when_committed())
    })?;
    committed.await.map_err(|_| status(not_leader()))
}
