//! One share group on one partition, as its leader has it.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use guichet_cluster::settings::StartFrom;
use guichet_log::PageFile;
use guichet_model::{LogId, Now, Offset, TopicPartition};
use guichet_queue::{Dispatcher, Ledger, LogView, Name, Urgency};
use tokio::sync::oneshot;

use super::limit::QueueLimit;
use super::loading::ReadAhead;
use crate::{Logs, QueueTask, Task};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueId {
    pub log: LogId,
    pub group: Name,
}

impl QueueId {
    /// The bounds of the ids of one partition's queues.
    pub(super) fn all_of(log: LogId) -> std::ops::Range<Self> {
        let first = |log| Self { log, group: Name::default() };
        first(log)..first(LogId(log.0 + 1))
    }
}

/// All that is not replicated. The ledger is part of its partition.
pub struct Queue {
    pub dispatcher: Dispatcher,
    /// It hands nothing out until it has what its group skipped before being declared.
    pub backfilling: bool,
    /// Where a start that the group did not begin with lies in the log.
    pub found_start: Option<(StartFrom, Offset)>,
    pub surveying: bool,
    pub writing_letters: bool,
    /// Why the last attempt to write dead letters failed.
    pub letter_trouble: Option<String>,
    pub(super) partition: TopicPartition,
    pub(super) page_file: Option<Arc<PageFile>>,
    /// Whether each worker's share follows its pace, as in a declared group.
    pub(super) paced: bool,
    pub(super) limit: QueueLimit,
    pub(super) is_dirty: bool,
    pub(super) announced: Announced,
    pub(super) read_ahead: ReadAhead,
    /// Who waits for each of the changes that the dispatcher has yet to give.
    pub(super) awaiting: VecDeque<Vec<oneshot::Sender<()>>>,
    /// One at a time: what is decided during a commit shares the next entry.
    pub(super) proposal: Option<Proposal>,
    /// How long recent proposals took.
    pub(super) commit_ms: u64,
}

/// What the group's fetches were last told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Announced {
    Empty,
    Ready(Urgency),
    /// Ready, but a fetch has since left with nothing, and may be waiting for the next word.
    Outdated,
}

pub(super) struct Proposal {
    pub command: Bytes,
    /// `None` while the log is too busy to take it.
    pub index: Option<u64>,
    pub since_ms: u64,
    pub awaiting: Vec<oneshot::Sender<()>>,
}

/// A queue with what it works on.
pub struct QueueMut<'a> {
    pub queue: &'a mut Queue,
    pub ledger: &'a Ledger,
    pub log: LogView,
}

impl Queue {
    pub(super) fn new(partition: TopicPartition, dispatcher: Dispatcher) -> Self {
        Self {
            dispatcher,
            backfilling: false,
            found_start: None,
            surveying: false,
            writing_letters: false,
            letter_trouble: None,
            partition,
            page_file: None,
            paced: false,
            limit: QueueLimit::default(),
            is_dirty: false,
            announced: Announced::Empty,
            read_ahead: ReadAhead::default(),
            awaiting: VecDeque::new(),
            proposal: None,
            commit_ms: 0,
        }
    }

    pub(super) fn start_paging(&mut self, id: &QueueId, logs: &mut Logs, now: Now) {
        let paging = self.dispatcher.take_paging(now);
        let is_void =
            paging.as_ref().map_or(!self.dispatcher.has_page_file(), |it| it.needs_new_file);
        if let Some(file) = self.page_file.take_if(|_| is_void) {
            logs.drop_later(file);
        }
        if let Some(paging) = paging.map(Box::new) {
            let file = Arc::clone(self.page_file.get_or_insert_default());
            logs.start(Task::Queue(id.clone(), QueueTask::Page { paging, file }));
        }
    }

    /// Ends once all that has been decided so far is applied, and fails if the queue is dropped.
    pub fn when_committed(&mut self) -> oneshot::Receiver<()> {
        let (done, committed) = oneshot::channel();
        self.awaiting.resize_with(self.dispatcher.change_count(), Vec::new);
        match self.awaiting.back_mut().or(self.proposal.as_mut().map(|it| &mut it.awaiting)) {
            Some(awaiting) => awaiting.push(done),
            None => drop(done.send(())),
        }
        committed
    }
}

#[cfg(test)]
mod tests {
    use guichet_model::TopicId;
    use guichet_queue::{Change, Command, Holes, Ledgers, Policy, STEPS_PER_CALL};

    use super::*;

    #[test]
    fn a_caller_waits_for_the_last_of_the_changes_that_were_decided_before_it() {
        let mut ledgers = Ledgers::default();
        let change = Change::Open { generation: 1, start: 0, holes: Holes::NONE };
        ledgers.apply(1, &Command { group: "g".into(), change });
        let ledger = ledgers.get("g").unwrap();
        let dispatcher = Dispatcher::new(ledger, Policy::default(), Now::default());
        let mut queue =
            Queue::new(TopicPartition { topic: TopicId::default(), partition: 0 }, dispatcher);
        let mut evens = (0..).map(|n| 2 * n..2 * n + 1);
        for count in [1, 2 * STEPS_PER_CALL, 1] {
            queue.dispatcher.skip(ledger, &Vec::from_iter(evens.by_ref().take(count)), 0);
            drop(queue.when_committed());
        }
        assert_eq!(Vec::from_iter(queue.awaiting.iter().map(Vec::len)), [1, 0, 2]);
    }
}
