//! Fetches that wait for records. Each queue serves its own in the order in which they came, so
//! a new record wakes one of them, not all.

use std::collections::{BTreeMap, BTreeSet};

use guichet_model::{LogId, Now};
use guichet_queue::{Name, Worker};
use guichet_replication::Moment;
use tokio::sync::oneshot;

use super::hand_out::{Grant, Wants};
use super::{Errand, QueueId};
use crate::core::Core;

/// Rises with each fetch that waits.
pub(super) type PollId = u64;

#[derive(Default)]
pub(super) struct Polls {
    polls: BTreeMap<PollId, Poll>,
    by_worker: BTreeMap<Worker, PollId>,
    /// A queue may have a line before it has a ledger.
    lines: BTreeSet<(QueueId, PollId)>,
    /// Those whose clients visit brokers in turn, by group.
    visitors: BTreeSet<(Name, PollId)>,
    last_id: PollId,
}

struct Poll {
    worker: Worker,
    wants: Wants,
    arrived: Moment,
    logs: Vec<LogId>,
    reply: oneshot::Sender<Grant>,
}

impl Polls {
    fn line(&self, id: &QueueId, from: PollId) -> impl Iterator<Item = PollId> {
        self.lines.range((id.clone(), from)..(id.clone(), PollId::MAX)).map(|(_, poll)| *poll)
    }

    pub fn is_crowded(&self, id: &QueueId) -> bool {
        self.line(id, 0).nth(1).is_some()
    }

    pub fn visitors(&self, group: &Name) -> impl Iterator<Item = PollId> {
        self.visitors.range((group.clone(), 0)..(group.clone(), PollId::MAX)).map(|(_, id)| *id)
    }

    /// Its fetch is answered with nothing, if it is still there to hear.
    pub fn cancel(&mut self, id: PollId) {
        self.remove(id);
    }

    pub fn cancel_of(&mut self, worker: &Worker) {
        if let Some(&id) = self.by_worker.get(worker) {
            self.remove(id);
        }
    }

    fn remove(&mut self, id: PollId) -> Option<Poll> {
        let poll = self.polls.remove(&id)?;
        let group = &poll.worker.group;
        self.by_worker.remove(&poll.worker);
        self.visitors.remove(&(group.clone(), id));
        for &log in &poll.logs {
            self.lines.remove(&(QueueId { log, group: group.clone() }, id));
        }
        Some(poll)
    }
}

impl Core {
    pub(super) fn park(
        &mut self,
        worker: &Worker,
        wants: Wants,
        arrived: Moment,
    ) -> (PollId, oneshot::Receiver<Grant>) {
        let shares = &mut self.shares;
        shares.polls.cancel_of(worker);
        shares.polls.last_id += 1;
        let (id, group) = (shares.polls.last_id, &worker.group);
        let partitions =
            shares.sessions.get(worker).into_iter().flat_map(|it| it.partitions_in_turn());
        let logs: Vec<_> = partitions.filter_map(|it| self.metadata.partition_log(it)).collect();
        for &log in &logs {
            let queue_id = QueueId { log, group: group.clone() };
            shares.polls.lines.insert((queue_id.clone(), id));
            if let Some(queue) = shares.queues.get_mut(&queue_id) {
                queue.contended = queue.contended || shares.polls.is_crowded(&queue_id);
            }
        }
        let (reply, granted) = oneshot::channel();
        shares.polls.by_worker.insert(worker.clone(), id);
        shares.polls.polls.insert(id, Poll { worker: worker.clone(), wants, arrived, logs, reply });
        if wants.visits_in_turn {
            shares.polls.visitors.insert((group.clone(), id));
            if shares.lookouts.begin_watch(group) {
                self.send_on(Errand::Watch { group: group.clone() });
            }
        }
        (id, granted)
    }

    pub(super) fn serve_polls(&mut self, id: &QueueId, now: Now) {
        if let Some(queue) = self.shares.queues.get_mut(id) {
            queue.contended = queue.contended || self.shares.polls.is_crowded(id);
        }
        let mut from = 0;
        while self.deliverable(id) > 0
            && let Some(poll_id) = { self.shares.polls.line(id, from).next() }
        {
            from = poll_id + 1;
            let grant = self.hand_out_to(poll_id, now);
            if grant.has_records() {
                self.answer(poll_id, grant);
            } else if grant.loading {
                break;
            }
        }
    }

    pub(super) fn end_polls_on(&mut self, log: LogId, now: Now) {
        let ids = QueueId::all_of(log);
        let lines = self.shares.polls.lines.range((ids.start, 0)..(ids.end, 0));
        for poll_id in lines.map(|(_, poll_id)| *poll_id).collect::<Vec<_>>() {
            let grant = self.hand_out_to(poll_id, now);
            self.answer(poll_id, grant);
        }
    }

    fn hand_out_to(&mut self, id: PollId, now: Now) -> Grant {
        let Poll { ref worker, wants, arrived, .. } = self.shares.polls.polls[&id];
        self.hand_out(&worker.clone(), wants, arrived, now)
    }

    fn answer(&mut self, id: PollId, grant: Grant) {
        if let Some(Poll { worker, reply, .. }) = self.shares.polls.remove(id)
            && let Err(grant) = reply.send(grant)
        {
            self.give_back(&worker, &grant);
        }
    }
}
