//! One caller's request for records, at the broker that it came to.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use guichet_model::{BrokerId, TopicPartition};
use guichet_queue::Name;
use guichet_records::{Opened, Record};
use tokio::time::sleep;
use tonic::Status;

use super::super::routing::is_passing;
use super::{LEADER_CHECK, Receipts, leader, lines};
use crate::proto::{Receipt, TakeRequest, Taken, TakenRecords};

/// Once it is read, an empty header takes many times its size.
const MAX_HEADERS: usize = 1_000;

/// Call [`take`](Self::take) and [`until_work`](Self::until_work) in turns. Only the second is safe to
/// give up: records that a take has locked stay so.
pub struct Receive {
    receipts: Arc<Receipts>,
    group: Name,
    max_records: u32,
    lock_ms: u64,
    /// Its place in line, which it keeps.
    ticket: u64,
    next: Next,
}

#[derive(Clone, Copy)]
enum Next {
    AskAll,
    Ask(BrokerId),
    Wait,
}

/// Records under durable locks.
#[derive(Default)]
pub struct Received(Vec<TakenRecords>);

impl Receive {
    pub fn new(receipts: &Arc<Receipts>, group: Name, max_records: u32, lock_ms: u64) -> Self {
        let (receipts, ticket) = (Arc::clone(receipts), receipts.calls.fetch_add(1, Relaxed));
        Self { receipts, group, max_records, lock_ms, ticket, next: Next::AskAll }
    }

    /// For a caller that is going to wait. While others do, there is nothing to ask the leaders for.
    pub fn behind_others(mut self) -> Self {
        if self.receipts.lines.has_waiters(&self.group) {
            self.next = Next::Wait;
        }
        self
    }

    /// From the first leader that has records. One that does not answer counts as having none.
    pub async fn take(&mut self) -> Result<Received, Status> {
        let mut leaders: Vec<_> = match std::mem::replace(&mut self.next, Next::AskAll) {
            Next::Wait => Vec::new(),
            Next::AskAll => self.receipts.leaders(&self.group).partitions.into_iter().collect(),
            Next::Ask(leader) => {
                let mut all = self.receipts.leaders(&self.group).partitions;
                all.remove_entry(&leader).into_iter().collect()
            }
        };
        let first = self.receipts.next_turn() % leaders.len().max(1);
        leaders.rotate_left(first);
        for (leader, partitions) in leaders {
            // Boxed, so that a caller which only waits is small.
            match Box::pin(self.take_from(leader, partitions)).await {
                Ok(Taken { parts }) if !parts.is_empty() => return Ok(Received(parts)),
                Err(status) if !is_passing(&status) => return Err(status),
                _ => {}
            }
        }
        Ok(Received::default())
    }

    pub async fn until_work(&mut self) {
        let woken = lines::join(&self.receipts, &self.group, self.ticket, self.max_records);
        self.next = woken.await.map_or(Next::AskAll, Next::Ask);
    }

    async fn take_from(
        &self,
        leader: BrokerId,
        partitions: Vec<TopicPartition>,
    ) -> Result<Taken, Status> {
        let Self { receipts, group, max_records, lock_ms, .. } = self;
        let request = TakeRequest {
            group: group.to_string(),
            partitions: partitions.into_iter().map(Into::into).collect(),
            max_records: *max_records,
            lock_ms: *lock_ms,
        };
        if leader == receipts.queues.process.id() {
            return leader::take(receipts, request).await;
        }
        // A frozen leader never fails the call. One that is slow is waited for, as it may have locked records.
        let silent = async {
            sleep(LEADER_CHECK).await;
            while receipts.queues.cluster.is_alive(leader) {
                sleep(LEADER_CHECK).await;
            }
        };
        let mut peer = receipts.peer(leader)?;
        tokio::select! {
            biased;
            taken = peer.take(request) => Ok(taken?.into_inner()),
            () = silent => Err(Status::unavailable("the leader is silent")),
        }
    }
}

impl Drop for Receive {
    fn drop(&mut self) {
        self.receipts.lines.leave(&self.group, self.ticket);
    }
}

impl Received {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|part| part.batches.len()).sum()
    }

    /// Gives `read` each record, its receipt, and the time of its first receipt. A record that is
    /// too large, or has too many headers, is `None`.
    pub fn map<T>(&self, mut read: impl FnMut(Option<&Record<'_>>, &Receipt, i64) -> T) -> Vec<T> {
        let mut all = Vec::new();
        for TakenRecords { batches, receipts, first_unix_ms } in &self.0 {
            let batches = guichet_records::split(batches.clone()).unwrap_or_default();
            let opened: Vec<Opened> = batches.iter().flat_map(|batch| batch.open()).collect();
            let mut records = opened.iter().flat_map(Opened::records).flatten().peekable();
            for (receipt, &first_ms) in receipts.iter().zip(first_unix_ms) {
                while records.next_if(|it| it.offset < receipt.offset).is_some() {}
                let record = records.next_if(|it| it.offset == receipt.offset);
                let record = record.filter(|it| it.headers().nth(MAX_HEADERS).is_none());
                all.push(read(record.as_ref(), receipt, first_ms));
            }
        }
        all
    }
}
