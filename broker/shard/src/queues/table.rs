//! The queues that a shard leads, and which of them have something to do.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use guichet_model::{LogId, Now, Offset};
use guichet_queue::TransactionOffsets;

use super::{Queue, QueueId};
use crate::timers::Timers;

/// How long a queue that no fetch waits for may leave new keys unread.
const CATCH_UP_MS: u64 = 250;
const TIMERS_PER_CALL: usize = 256;

#[derive(Default)]
pub(crate) struct QueueTable {
    /// Those whose ledger is the one to go on with.
    pub(super) by_id: BTreeMap<QueueId, Queue>,
    pub(super) dirty: VecDeque<QueueId>,
    /// Those of which a plain record would be news. The others are known to have as urgent ones, or are paused,
    /// so an append need not touch them, and a group without workers costs a job nothing.
    pub(super) waiting: BTreeSet<QueueId>,
    /// Those under key order, which read every record.
    pub(super) ordered: BTreeSet<QueueId>,
    pub(super) timers: Timers<QueueId>,
    catch_ups: Timers<LogId>,
}

impl QueueTable {
    pub fn on_appended(&mut self, log: LogId, has_own_headers: bool, now: Now) {
        // Even a queue with a backlog must know at once: the record may be its most urgent.
        if has_own_headers {
            return self.mark_all(log);
        }
        self.mark_waiting(log);
        if self.ordered.range(QueueId::all_of(log)).next().is_some() {
            self.catch_ups.set_by(&log, now.uptime_ms + CATCH_UP_MS);
        }
    }

    /// `ended` is the first offset of a transaction that has just ended.
    pub fn set_transactions(
        &mut self,
        log: LogId,
        known: &TransactionOffsets,
        ended: Option<Offset>,
    ) {
        for (id, queue) in self.by_id.range_mut(QueueId::all_of(log)) {
            queue.dispatcher.set_transactions(known.clone(), ended);
            if ended.is_some() {
                mark(&mut self.dirty, id, queue);
            }
        }
    }

    pub fn mark_waiting(&mut self, log: LogId) {
        for id in self.waiting.range(QueueId::all_of(log)) {
            if let Some(queue) = self.by_id.get_mut(id) {
                mark(&mut self.dirty, id, queue);
            }
        }
    }

    pub fn mark_all(&mut self, log: LogId) {
        for (id, queue) in self.by_id.range_mut(QueueId::all_of(log)) {
            mark(&mut self.dirty, id, queue);
        }
    }

    pub(super) fn mark(&mut self, id: &QueueId) {
        if let Some(queue) = self.by_id.get_mut(id) {
            mark(&mut self.dirty, id, queue);
        }
    }

    pub(super) fn remove(&mut self, id: &QueueId) -> Option<Queue> {
        self.waiting.remove(id);
        self.ordered.remove(id);
        self.timers.clear(id);
        self.by_id.remove(id)
    }

    pub fn has_held_records(&self, log: LogId) -> bool {
        self.by_id.range(QueueId::all_of(log)).any(|(_, it)| !it.dispatcher.is_idle())
    }

    pub fn next_due_at(&self) -> Option<u64> {
        let at_once = self.dirty.front().map(|_| 0);
        [at_once, self.timers.next_due_at(), self.catch_ups.next_due_at()]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn fire_timers(&mut self, now: Now) {
        for _ in 0..TIMERS_PER_CALL {
            if let Some(id) = self.timers.pop_due(now.uptime_ms) {
                self.mark(&id);
            } else if let Some(log) = self.catch_ups.pop_due(now.uptime_ms) {
                self.mark_all(log);
            } else {
                break;
            }
        }
    }
}

fn mark(dirty: &mut VecDeque<QueueId>, id: &QueueId, queue: &mut Queue) {
    if !std::mem::replace(&mut queue.is_dirty, true) {
        dirty.push_back(id.clone());
    }
}

pub(super) fn set_membership(set: &mut BTreeSet<QueueId>, id: &QueueId, is_member: bool) {
    if !is_member {
        set.remove(id);
    } else if !set.contains(id) {
        set.insert(id.clone());
    }
}
