//! The share groups on a shard's partitions: [`guichet_queue`] joined to their logs.
//!
//! Whatever may give a queue something to do marks it dirty. A dirty queue is processed once, as a
//! rule before the lock is let go: it catches up with the clock and the log, proposes what was decided,
//! tells its group's fetches whether it has records, and sets its timer.

mod acquire;
mod limit;
mod loading;
mod queue;
mod table;
mod tracking;

use std::collections::BTreeMap;

use guichet_model::{ErrorCode, LogId, Now, Offset, Refusal, TopicPartition};
use guichet_queue::{
    Acknowledged, Acknowledgements, Applied, Command, Departure, Lane, LogView, Name, Paged, Paging,
};
use tokio::sync::oneshot;

use crate::partitions::{BatchCache, Partition};
use crate::{Effect, Logs, PartitionEntry, QueueTask, Task, not_leader};
pub use acquire::{Acquisition, Demand, Grant, Wants};
pub use limit::LimitNews;
use queue::{Announced, Proposal};
pub use queue::{Queue, QueueId, QueueMut};
pub(crate) use table::QueueTable;
use table::set_membership;
pub use tracking::due_backfill;

/// How long a change waits after the log was too busy for it.
const PROPOSE_AGAIN_MS: u64 = 20;
const QUEUES_PER_STEP: usize = 64;

/// The queues of one shard, with what they work on.
pub struct Queues<'a> {
    pub(crate) table: &'a mut QueueTable,
    pub(crate) partitions: &'a BTreeMap<LogId, Partition>,
    pub(crate) cache: &'a mut BatchCache,
    pub(crate) logs: &'a mut Logs,
}

fn look_up<'a>(
    table: &'a mut QueueTable,
    partitions: &'a BTreeMap<LogId, Partition>,
    id: &QueueId,
) -> Option<QueueMut<'a>> {
    let (queue, partition) = (table.by_id.get_mut(id)?, partitions.get(&id.log)?);
    let (start, end) = (partition.start_offset, partition.end_offset);
    let log = LogView { start, end, marked: partition.ledgers.marked() };
    Some(QueueMut { queue, ledger: partition.ledgers.get(&id.group)?, log })
}

impl<'a> Queues<'a> {
    /// The queue, caught up with the clock and the log, for a caller that may change it.
    pub fn get(self, id: &QueueId, now: Now) -> Option<QueueMut<'a>> {
        self.table.mark(id);
        let found = look_up(self.table, self.partitions, id)?;
        found.queue.dispatcher.advance(found.ledger, found.log, now);
        Some(found)
    }

    /// For a task, which is void once the ledger is reset.
    pub fn get_in_epoch(self, id: &QueueId, epoch: u64, now: Now) -> Option<QueueMut<'a>> {
        self.get(id, now).filter(|it| it.ledger.epoch() == epoch)
    }

    /// The id of a queue that this broker would serve, though it may not exist.
    pub fn id_of(&self, group: &Name, partition: TopicPartition) -> Result<QueueId, Refusal> {
        if self.logs.metadata.topic_by_id(partition.topic).is_none() {
            return Err(ErrorCode::UnknownTopicId.because("no topic has this id"));
        }
        let log = self.logs.partition_log(partition)?;
        self.logs.leads(log).then(|| QueueId { log, group: group.clone() }).ok_or_else(not_leader)
    }

    fn deliverable(&self, id: &QueueId) -> u64 {
        let queue = self.table.by_id.get(id).filter(|_| !self.logs.handovers.is_draining(id.log));
        queue.map_or(0, |queue| queue.dispatcher.deliverable())
    }

    /// Also returns what to wait for, if anything, before the verdicts may be confirmed.
    pub fn acknowledge(
        &mut self,
        id: &QueueId,
        member: &Name,
        verdicts: &Acknowledgements,
        now: Now,
    ) -> Result<(Acknowledged, Option<oneshot::Receiver<()>>), Refusal> {
        let QueueMut { queue, ledger, .. } = self.change(id).ok_or_else(|| {
            ErrorCode::UnknownTopicOrPartition.because("the group does not read this partition")
        })?;
        let work = queue.dispatcher.acknowledge(ledger, member, verdicts, now)?;
        Ok((work, (work.records > 0).then(|| queue.when_committed())))
    }

    /// Returns where the next slice begins, if there is one.
    pub fn release_left(
        &mut self,
        id: &QueueId,
        departure: &Departure,
        from: Offset,
        now: Now,
    ) -> Option<Offset> {
        self.change(id)?.queue.dispatcher.release_left(departure, from, now)
    }

    pub fn paged(&mut self, id: &QueueId, paging: &Paging, paged: Paged, now: Now) {
        if let Some(QueueMut { queue, ledger, .. }) = self.change(id) {
            queue.dispatcher.paged(ledger, paging, paged, now);
        }
    }

    fn change(&mut self, id: &QueueId) -> Option<QueueMut<'_>> {
        self.table.mark(id);
        look_up(self.table, self.partitions, id)
    }

    /// Follows a command that a ledger of a led partition has just applied.
    pub(crate) fn on_applied(
        &mut self,
        log: LogId,
        index: u64,
        command: Command,
        applied: &Applied,
        now: Now,
    ) {
        let id = QueueId { log, group: command.group.into() };
        if *applied == Applied::Replaced {
            self.remove(&id);
            self.reconcile(&id, now);
        } else if let Some(QueueMut { queue, ledger, .. }) =
            look_up(self.table, self.partitions, &id)
        {
            queue.dispatcher.applied(ledger, &command.change, applied, now);
            if let Some(proposal) = queue.proposal.take_if(|it| it.index == Some(index)) {
                queue.commit_ms = queue.commit_ms.midpoint(now.uptime_ms - proposal.since_ms);
                self.logs.effects.extend(proposal.awaiting.into_iter().map(Effect::Done));
            }
            self.table.mark(&id);
            if *applied == Applied::Reopened {
                self.reconcile(&id, now);
            }
        }
    }

    /// The locks are gone, and whoever waits for a commit is told to look for the new leader.
    pub(crate) fn remove_all(&mut self, log: LogId) {
        let ids = self.table.by_id.range(QueueId::all_of(log)).map(|(id, _)| id.clone());
        ids.collect::<Vec<_>>().iter().for_each(|id| self.remove(id));
    }

    fn remove(&mut self, id: &QueueId) {
        let Some(Queue { dispatcher, partition, announced, page_file, limit, .. }) =
            self.table.remove(id)
        else {
            return;
        };
        self.logs.effects.extend(limit.last_news(id, dispatcher.held_count()));
        if announced != Announced::Empty {
            self.logs.effects.push(Effect::Readiness {
                queue: id.clone(),
                partition,
                urgency: None,
            });
        }
        self.logs.drop_later((dispatcher, page_file));
    }

    /// Returns whether any queue was dirty.
    pub(crate) fn process_dirty(&mut self, now: Now) -> bool {
        let count = self.table.dirty.len().min(QUEUES_PER_STEP);
        for _ in 0..count {
            let id = self.table.dirty.pop_front().expect("they were counted");
            self.process(&id, now);
        }
        count > 0
    }

    fn process(&mut self, id: &QueueId, now: Now) {
        let Self { table, partitions, logs, .. } = self;
        let Some(QueueMut { queue, ledger, log }) = look_up(table, partitions, id) else { return };
        queue.is_dirty = false;
        queue.dispatcher.advance(ledger, log, now);
        logs.effects.extend(queue.dispatcher.take_garbage().map(Effect::Drop));
        logs.effects.extend(queue.limit.news(id, queue.dispatcher.held_count()));

        if queue.proposal.is_none()
            && let Some(change) = queue.dispatcher.take_change(ledger)
        {
            let command = Command { group: id.group.to_string(), change }.encode();
            let awaiting = queue.awaiting.pop_front().unwrap_or_default();
            queue.proposal =
                Some(Proposal { command, index: None, since_ms: now.uptime_ms, awaiting });
        }
        let mut propose_again_at = None;
        if let Some(Proposal { command, index: index @ None, .. }) = &mut queue.proposal {
            *index = logs.propose_to_partition(id.log, PartitionEntry::Queue(command.clone())).ok();
            propose_again_at = index.is_none().then_some(now.uptime_ms + PROPOSE_AGAIN_MS);
        }

        let epoch = ledger.epoch();
        if !queue.surveying && queue.dispatcher.wanted_survey(ledger, log).is_some() {
            queue.surveying = true;
            logs.start(Task::Queue(id.clone(), QueueTask::Survey { epoch }));
        }
        if !queue.writing_letters && ledger.archiving().next().is_some() {
            queue.writing_letters = true;
            logs.start(Task::Queue(id.clone(), QueueTask::WriteLetters { epoch }));
        }

        queue.start_paging(id, logs, now);

        let urgency = queue.dispatcher.urgency().filter(|_| !logs.handovers.is_draining(id.log));
        let announced = urgency.map_or(Announced::Empty, Announced::Ready);
        if std::mem::replace(&mut queue.announced, announced) != announced {
            logs.effects.push(Effect::Readiness {
                queue: id.clone(),
                partition: queue.partition,
                urgency,
            });
        }

        // A plain record that is appended would go before one of low priority.
        let is_waiting = urgency.is_none_or(|it| it.priority < Lane::PLAIN.priority)
            && !queue.dispatcher.policy().paused;
        if let Some(due_at) =
            queue.dispatcher.next_wake_ms(now).into_iter().chain(propose_again_at).min()
        {
            table.timers.set_by(id, due_at);
        }
        set_membership(&mut table.waiting, id, is_waiting);
    }
}
