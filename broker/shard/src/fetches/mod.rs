//! The share sessions of some groups, and their fetches. A session spans partitions, so this has a
//! lock of its own, and a fetch goes back and forth between it and the shards.
//!
//! No wake-up is lost, by three rules:
//! - A queue that has records says so once, which wakes the first fetch in line for it.
//! - A woken fetch wakes the next when it is done, if the queue still counts as ready.
//! - A fetch does not begin to wait if any queue of its group has spoken since its scan began.

mod limits;
mod line;
mod ready;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use guichet_model::{LogId, Now, Refusal, TopicId, TopicPartition};
use guichet_queue::{Closed, ConnectionId, Holder, Name, Pace, Sessions, Urgency, Worker};
use tokio::sync::oneshot;

use crate::queues::QueueId;
use limits::Account;
pub use limits::Borrowing;
use line::{Line, Waiter};
use ready::Ready;
pub use ready::{Place, Scan};

/// How many fetches in a row may start at a partition that is being read from the disk for them.
const MAX_RETURNS: u8 = 8;

/// Rises with each fetch.
pub type FetchId = u64;

/// Why a fetch is woken. If it is superseded, or sent to another broker, its sender is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Ready(TopicPartition),
    /// This broker no longer leads one of its partitions.
    Resigned,
}

/// After any change, the [`Fetches::wakes`] must be sent.
#[derive(Default)]
pub struct Fetches {
    pub sessions: Sessions,
    pub wakes: Vec<(oneshot::Sender<Wake>, Wake)>,
    groups: BTreeMap<Name, Group>,
    /// Of the groups that have a `rateLimit` or a `maxInFlight`.
    accounts: BTreeMap<Name, Account>,
    /// Numbers the fetches, and the news that they must not miss.
    clock: u64,
    /// When this broker last lost a partition, or may have.
    resigned_at: u64,
}

#[derive(Default)]
struct Group {
    ready: Ready,
    /// When a queue last said that it has records.
    announced_at: u64,
    line: Line,
    /// The topics whose workers have been seen waiting side by side, here or at other brokers.
    contended: BTreeSet<TopicId>,
    /// Whether the shell asks other brokers for this group's work.
    is_asking_peers: bool,
    /// Peers that wait to hear of records which nobody here wants.
    questions: Vec<oneshot::Sender<Wake>>,
}

/// One fetch's own state, from [`Fetches::begin`] to [`Fetches::end`].
pub struct Fetch {
    pub worker: Worker,
    pub pace: Pace,
    /// The partition that it was woken for. It owes the next in line a wake-up.
    pub woken_for: Option<TopicPartition>,
    id: FetchId,
    scanned_at: u64,
}

impl Fetch {
    pub fn holder(&self) -> Holder {
        Holder { member: self.worker.member.clone(), fetch: self.id }
    }
}

/// A partition for a fetch to try.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub place: Place,
    pub log: LogId,
    /// The group's sessions that include it.
    pub readers: u64,
    pub is_contended: bool,
    /// How many of the group's partitions have records.
    pub ready_partitions: usize,
}

/// What a fetch got.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    pub records: u64,
    pub began_quiet: bool,
    pub last_served: Option<Place>,
    /// The first partition whose next record needed a reply to itself.
    pub first_passed_over: Option<Place>,
    /// The first partition whose records were still on the disk.
    pub first_loading: Option<Place>,
}

pub enum Wait {
    Until {
        woken: oneshot::Receiver<Wake>,
        must_ask_peers: bool,
    },
    ScanAgain,
    /// Its session is closed, or has a newer fetch.
    Superseded,
}

impl Fetches {
    pub fn new(sessions: Sessions) -> Self {
        Self { sessions, ..Self::default() }
    }

    /// `None` if the session has moved past `next_epoch`, or has no partitions.
    pub fn begin(&mut self, worker: &Worker, next_epoch: i32) -> Option<Fetch> {
        let session = self
            .sessions
            .get_mut(worker)
            .filter(|it| it.next_epoch() == next_epoch && !it.is_empty())?;
        self.clock += 1;
        let (id, pace) = (self.clock, session.pace);
        let earlier = std::mem::replace(&mut session.progress.fetch, id);
        self.cancel(&worker.group, earlier);
        Some(Fetch { worker: worker.clone(), pace, woken_for: None, id, scanned_at: 0 })
    }

    /// Also returns the session's partitions, unless this broker is known to lead them all.
    pub fn begin_scan(&self, fetch: &mut Fetch) -> (Scan, Option<Arc<BTreeSet<TopicPartition>>>) {
        fetch.scanned_at = self.clock;
        let session = self.sessions.get(&fetch.worker);
        let unchecked =
            session.filter(|it| it.progress.all_led_at.is_none_or(|at| at < self.resigned_at));
        let quiet_last =
            session.is_some_and(|it| it.progress.quiet_streak >= Urgency::MAX_QUIET_STREAK);
        let scan = Scan::new(fetch.woken_for, quiet_last);
        (scan, unchecked.map(|it| Arc::clone(it.partitions())))
    }

    /// The shards have said, since its scan began, that they lead all of the fetch's partitions.
    pub fn note_all_led(&mut self, fetch: &Fetch, checked: &Arc<BTreeSet<TopicPartition>>) {
        if let Some(session) = self.sessions.get_mut(&fetch.worker)
            && Arc::ptr_eq(session.partitions(), checked)
        {
            session.progress.all_led_at = Some(fetch.scanned_at);
        }
    }

    /// The session's next scan starts after this partition, whose read takes long.
    pub fn pass_over(&mut self, fetch: &Fetch, place: Place) {
        if let Some(session) = self.sessions.get_mut(&fetch.worker) {
            session.progress.next_partitions.insert(place.urgency, after(place.partition));
        }
    }

    /// Fewer than `count` mean that the scan is over.
    pub fn candidates(&mut self, worker: &Worker, scan: &mut Scan, count: usize) -> Vec<Candidate> {
        let (Some(group), Some(session)) =
            (self.groups.get_mut(&worker.group), self.sessions.get(worker))
        else {
            return Vec::new();
        };
        let Group { ready, contended, .. } = group;
        if !contended.is_empty() && self.sessions.of_group(&worker.group).nth(1).is_none() {
            contended.clear();
        }
        let starts = &session.progress.next_partitions;
        let found =
            std::iter::from_fn(|| scan.next(ready, session.partitions(), starts)).take(count);
        let describe = |(place, log): (Place, LogId)| {
            let readers = self.sessions.readers(&worker.group, place.partition);
            let is_contended = contended.contains(&place.partition.topic);
            Candidate { place, log, readers, is_contended, ready_partitions: ready.len() }
        };
        found.map(describe).collect()
    }

    /// For a fetch whose scan gave it nothing. `is_loading` says whether a partition is being read
    /// from the disk, and so will speak again.
    pub fn wait(
        &mut self,
        fetch: &mut Fetch,
        visits_in_turn: bool,
        is_loading: impl Fn(TopicPartition) -> bool,
    ) -> Wait {
        let (worker, id) = (&fetch.worker, fetch.id);
        let Some(session) = self.sessions.get(worker).filter(|it| it.progress.fetch == id) else {
            return Wait::Superseded;
        };
        let group = self.groups.entry(worker.group.clone()).or_default();
        if group.announced_at.max(self.resigned_at) > fetch.scanned_at {
            return Wait::ScanAgain;
        }
        let topics: Vec<_> = session.topics().collect();
        // Workers that ask one broker at a time may never meet here, as the others wait elsewhere.
        let has_rivals = visits_in_turn && self.sessions.of_group(&worker.group).nth(1).is_some();
        let is_crowded = |&&topic: &_| has_rivals || group.line.of(topic, 0).next().is_some();
        group.contended.extend(topics.iter().filter(is_crowded));
        let (wake, woken) = oneshot::channel();
        group.line.join(id, Waiter { worker: worker.clone(), topics, wake }, visits_in_turn);
        let must_ask_peers = visits_in_turn && !std::mem::replace(&mut group.is_asking_peers, true);
        if let Some(partition) = fetch.woken_for.take().filter(|it| !is_loading(*it)) {
            self.wake_next(&worker.group, partition, id + 1);
        }
        Wait::Until { woken, must_ask_peers }
    }

    /// Takes a fetch out of the line, if it is there.
    pub fn stop_waiting(&mut self, fetch: &Fetch) {
        self.cancel(&fetch.worker.group, fetch.id);
    }

    /// Returns false if the fetch is superseded, and must give its records back.
    pub fn end(&mut self, fetch: &mut Fetch, outcome: Outcome, now: Now) -> bool {
        let Fetch { ref worker, id, .. } = *fetch;
        self.cancel(&worker.group, id);
        if let Some(partition) = fetch.woken_for.take() {
            self.wake_next(&worker.group, partition, 0);
        }
        let Some(session) = self.sessions.get_mut(worker).filter(|it| it.progress.fetch == id)
        else {
            self.forget_if_idle(&worker.group);
            return false;
        };
        if let Some(last) = outcome.last_served {
            session.pace.delivered(outcome.records, now);
            session.held.add(outcome.records, now);
            // The next fetch goes on after the last partition served, so that none starves. But it
            // first comes back for what must go first, and for what is being read and would else be
            // evicted unused.
            let progress = &mut session.progress;
            let loading = outcome.first_loading.filter(|_| progress.returns < MAX_RETURNS);
            let starts = &mut progress.next_partitions;
            let is_repeat =
                loading.is_some_and(|it| starts.get(&it.urgency) == Some(&it.partition));
            progress.returns = if is_repeat { progress.returns + 1 } else { 0 };
            starts.insert(last.urgency, after(last.partition));
            starts
                .extend(outcome.first_passed_over.or(loading).map(|it| (it.urgency, it.partition)));
            let goes_on = outcome.began_quiet && progress.quiet_streak < Urgency::MAX_QUIET_STREAK;
            progress.quiet_streak = if goes_on { progress.quiet_streak + 1 } else { 0 };
        }
        true
    }

    /// Replaces the worker's earlier session, whose locks stay and whose fetch ends.
    pub fn open(
        &mut self,
        worker: &Worker,
        connection: ConnectionId,
        partitions: &[TopicPartition],
        max_sessions: usize,
    ) -> Result<(), Refusal> {
        let earlier = self.sessions.get(worker).map_or(0, |it| it.progress.fetch);
        self.sessions.open(worker, connection, partitions, max_sessions)?;
        self.cancel(&worker.group, earlier);
        Ok(())
    }

    pub fn close(&mut self, worker: &Worker) -> Option<Closed> {
        self.sessions.close(worker).inspect(|closed| self.on_closed(closed))
    }

    /// No fetch so far has a higher id, and every later one will.
    pub fn last_fetch(&self) -> FetchId {
        self.clock
    }

    /// Closes the sessions that had only this connection.
    pub fn disconnect(&mut self, connection: ConnectionId) -> Vec<Closed> {
        let closed = self.sessions.disconnect(connection);
        closed.iter().for_each(|closed| self.on_closed(closed));
        closed
    }

    pub fn note_readiness(
        &mut self,
        queue: QueueId,
        partition: TopicPartition,
        urgency: Option<Urgency>,
    ) {
        let QueueId { log, group: name } = queue;
        if let Some(urgency) = urgency {
            self.clock += 1;
            let group = self.groups.entry(name.clone()).or_default();
            group.ready.insert(partition, log, urgency);
            group.announced_at = self.clock;
            self.wake_next(&name, partition, 0);
        } else if let Some(group) =
            self.groups.get_mut(&name).filter(|it| it.ready.get(partition) == Some(log))
        {
            group.ready.remove(partition);
            self.forget_if_idle(&name);
        }
    }

    /// Whoever waits for the partition is told to look for its new leader.
    pub fn note_resigned(&mut self, partition: TopicPartition) {
        self.note_new_metadata();
        for name in self.sessions.groups_reading(partition) {
            let Some(Group { line, .. }) = self.groups.get_mut(name) else { continue };
            let waiting =
                line.of(partition.topic, 0).filter(|(_, it)| self.sessions.reads(it, partition));
            for id in waiting.map(|(id, _)| id).collect::<Vec<_>>() {
                self.wakes.extend(line.leave(id).map(|wake| (wake, Wake::Resigned)));
            }
        }
    }

    /// A topic may be gone, so each session's partitions are checked again.
    pub fn note_new_metadata(&mut self) {
        self.clock += 1;
        self.resigned_at = self.clock;
    }

    /// For a peer whose workers have nothing to do. Returns up to `count` ready queues, each with
    /// whether a session here reads it. The receiver ends when one has records that nobody here wants.
    pub fn ask_for_work(
        &mut self,
        name: &Name,
        count: usize,
    ) -> (Vec<(LogId, bool)>, oneshot::Receiver<Wake>) {
        let (answer, answered) = oneshot::channel();
        self.groups.entry(name.clone()).or_default().questions.push(answer);
        (self.ready_queues(name, count), answered)
    }

    pub fn ready_queues(&self, name: &Name, count: usize) -> Vec<(LogId, bool)> {
        let ready =
            self.groups.get(name).into_iter().flat_map(|group| group.ready.iter()).take(count);
        ready.map(|(&partition, &log)| (log, self.sessions.readers(name, partition) > 0)).collect()
    }

    pub fn forget_ended_questions(&mut self, name: &Name) {
        if let Some(group) = self.groups.get_mut(name) {
            group.questions.retain(|answer| !answer.is_closed());
        }
        self.forget_if_idle(name);
    }

    /// Whether any fetch waits here whose client could get work elsewhere. If not, the shell must
    /// stop asking.
    pub fn keep_asking_peers(&mut self, name: &Name) -> bool {
        let Some(group) = self.groups.get_mut(name) else { return false };
        group.is_asking_peers = !group.line.visitors.is_empty();
        let goes_on = group.is_asking_peers;
        self.forget_if_idle(name);
        goes_on
    }

    /// Answers so many of those fetches with nothing.
    pub fn send_visitors_on(&mut self, name: &Name, count: usize) {
        if let Some(Group { line, .. }) = self.groups.get_mut(name) {
            let leaving: Vec<_> = line.visitors.iter().copied().take(count).collect();
            leaving.into_iter().for_each(|id| drop(line.leave(id)));
        }
    }

    /// Also for a [`Wake::Ready`] whose fetch had gone before it could be sent.
    pub fn wake_next(&mut self, name: &Name, partition: TopicPartition, from: FetchId) {
        if self.room(name) == 0 {
            return;
        }
        let Some(group) = self.groups.get_mut(name).filter(|it| it.ready.get(partition).is_some())
        else {
            return;
        };
        let next =
            group.line.of(partition.topic, from).find(|(_, it)| self.sessions.reads(it, partition));
        let reason = Wake::Ready(partition);
        if let Some((id, _)) = next {
            self.wakes.extend(group.line.leave(id).map(|wake| (wake, reason)));
        } else if !group.questions.is_empty() && self.sessions.readers(name, partition) > 0 {
            self.wakes.extend(group.questions.drain(..).map(|answer| (answer, reason)));
        }
    }

    fn cancel(&mut self, name: &Name, id: FetchId) {
        if let Some(group) = self.groups.get_mut(name) {
            group.line.leave(id);
        }
    }

    fn on_closed(&mut self, closed: &Closed) {
        self.cancel(&closed.worker.group, closed.fetch);
        self.forget_if_idle(&closed.worker.group);
    }

    fn forget_if_idle(&mut self, name: &Name) {
        let is_idle = |it: &Group| {
            it.ready.is_empty()
                && it.line.is_empty()
                && it.questions.is_empty()
                && !it.is_asking_peers
        };
        if self.groups.get(name).is_some_and(is_idle)
            && self.sessions.of_group(name).next().is_none()
        {
            self.groups.remove(name);
        }
    }
}

fn after(partition: TopicPartition) -> TopicPartition {
    TopicPartition { partition: partition.partition.saturating_add(1), ..partition }
}
