use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use guichet_model::{ErrorCode, Refusal, TopicId, TopicPartition};

use crate::{HeldRecords, Holder, Name, Pace, Urgency};

pub const OPENING_EPOCH: i32 = 0;
pub const CLOSING_EPOCH: i32 = -1;
pub const MAX_SESSION_PARTITIONS: usize = 10_000;
/// Of all sessions together. A session may name partitions that do not exist, so nothing else
/// bounds their memory.
const MAX_PARTITIONS_IN_ALL: usize = 2_000_000;
/// Clients use one or two. Any further ones do not keep the session alive.
const MAX_SESSION_CONNECTIONS: usize = 8;

/// Tells one client connection from all others of this process.
pub type ConnectionId = u64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Worker {
    pub group: Name,
    pub member: Name,
}

#[derive(Debug)]
pub struct Session {
    next_epoch: i32,
    partitions: Arc<BTreeSet<TopicPartition>>,
    connections: Vec<ConnectionId>,
    pub pace: Pace,
    pub held: HeldRecords,
    pub progress: FetchProgress,
}

/// What a broker keeps from one fetch of a session to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FetchProgress {
    /// The broker's number for the newest fetch, or 0.
    pub fetch: u64,
    /// When it last found that it leads all the partitions. Adding one clears it.
    pub all_led_at: Option<u64>,
    /// Where the next fetch starts among the partitions of each urgency.
    pub next_partitions: BTreeMap<Urgency, TopicPartition>,
    /// How often in a row it has come back for one that is being read.
    pub returns: u8,
    /// How many fetches in a row began with quiet tenants.
    pub quiet_streak: u8,
}

/// A session that has ended. What its worker holds on these partitions is to be released.
#[derive(Debug, PartialEq, Eq)]
pub struct Closed {
    pub worker: Worker,
    pub partitions: Arc<BTreeSet<TopicPartition>>,
    /// As in [`FetchProgress`].
    pub fetch: u64,
}

/// A member whose session has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Departure {
    pub member: Name,
    /// What it took in a later fetch, it took in a new session.
    pub last_fetch: u64,
    /// The worker closed the session itself, rather than losing its connections.
    pub is_clean: bool,
}

impl Departure {
    pub(crate) fn covers(&self, holder: &Holder) -> bool {
        holder.member == self.member && holder.fetch <= self.last_fetch
    }
}

/// Some of a broker's share sessions. A refused call changes nothing.
#[derive(Debug, Default)]
pub struct Sessions {
    sessions: BTreeMap<Worker, Session>,
    by_connection: BTreeMap<ConnectionId, BTreeSet<Worker>>,
    readers: BTreeMap<(TopicPartition, Name), u64>,
    totals: Arc<SessionTotals>,
}

/// What counts against a broker's limits, over all its [`Sessions`].
#[derive(Debug, Default)]
pub struct SessionTotals {
    sessions: AtomicUsize,
    partitions: AtomicUsize,
}

impl SessionTotals {
    pub fn sessions(&self) -> usize {
        self.sessions.load(Relaxed)
    }
}

impl Session {
    pub fn partitions(&self) -> &Arc<BTreeSet<TopicPartition>> {
        &self.partitions
    }

    pub fn topics(&self) -> impl Iterator<Item = TopicId> {
        let of_next_topic = |of: &&TopicPartition| {
            let last = TopicPartition { partition: i32::MAX, ..**of };
            self.partitions.range((Bound::Excluded(last), Bound::Unbounded)).next()
        };
        std::iter::successors(self.partitions.first(), of_next_topic).map(|it| it.topic)
    }

    pub fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    pub fn next_epoch(&self) -> i32 {
        self.next_epoch
    }
}

impl Sessions {
    pub fn new(totals: Arc<SessionTotals>) -> Self {
        Self { totals, ..Self::default() }
    }

    pub fn of_group(&self, group: &Name) -> impl Iterator<Item = &Worker> {
        let first = Worker { group: group.clone(), member: Name::default() };
        self.sessions.range(first..).map(|(worker, _)| worker).take_while(|it| it.group == *group)
    }

    pub fn reads(&self, worker: &Worker, partition: TopicPartition) -> bool {
        self.get(worker).is_some_and(|session| session.partitions.contains(&partition))
    }

    pub fn groups_reading(&self, partition: TopicPartition) -> impl Iterator<Item = &Name> {
        let readers = self.readers.range((partition, Name::default())..).map(|(key, _)| key);
        readers.take_while(move |(of, _)| *of == partition).map(|(_, group)| group)
    }

    pub fn get(&self, worker: &Worker) -> Option<&Session> {
        self.sessions.get(worker)
    }

    pub fn get_mut(&mut self, worker: &Worker) -> Option<&mut Session> {
        self.sessions.get_mut(worker)
    }

    /// How many of a group's sessions include a partition.
    pub fn readers(&self, group: &Name, partition: TopicPartition) -> u64 {
        self.readers.get(&(partition, group.clone())).copied().unwrap_or(0)
    }

    /// Replaces the worker's earlier session, whose locks stay.
    pub fn open(
        &mut self,
        worker: &Worker,
        connection: ConnectionId,
        partitions: &[TopicPartition],
        max_sessions: usize,
    ) -> Result<(), Refusal> {
        let replaced = self.get(worker).map_or(0, |session| session.partitions.len());
        let others = self.totals.partitions.load(Relaxed) - replaced;
        check_size(partitions.len(), others + partitions.len())?;
        let is_new = !self.sessions.contains_key(worker);
        let one_more = |count| (!is_new || count < max_sessions).then_some(count + 1);
        if self.totals.sessions.fetch_update(Relaxed, Relaxed, one_more).is_err() {
            return Err(ErrorCode::ShareSessionLimitReached.because(format!(
                "this broker has {max_sessions} share sessions; see group.share.max.share.sessions"
            )));
        }
        self.close(worker);
        let session = Session {
            next_epoch: OPENING_EPOCH,
            partitions: Arc::default(),
            connections: Vec::new(),
            pace: Pace::default(),
            held: HeldRecords::default(),
            progress: FetchProgress::default(),
        };
        self.sessions.insert(worker.clone(), session);
        self.resume(worker, connection, OPENING_EPOCH, partitions, &[])
    }

    /// Takes a request of an open session: adds partitions, then forgets some.
    pub fn resume(
        &mut self,
        worker: &Worker,
        connection: ConnectionId,
        epoch: i32,
        added: &[TopicPartition],
        forgotten: &[TopicPartition],
    ) -> Result<(), Refusal> {
        let session = self.sessions.get_mut(worker).ok_or_else(Self::not_found)?;
        if epoch != session.next_epoch {
            let why = format!("expected share session epoch {}, got {epoch}", session.next_epoch);
            return Err(ErrorCode::InvalidShareSessionEpoch.because(why));
        }
        let new = added.iter().filter(|partition| !session.partitions.contains(partition)).count();
        check_size(session.partitions.len() + new, self.totals.partitions.load(Relaxed) + new)?;
        session.next_epoch = epoch.checked_add(1).unwrap_or(1);
        if !session.connections.contains(&connection)
            && session.connections.len() < MAX_SESSION_CONNECTIONS
        {
            session.connections.push(connection);
            self.by_connection.entry(connection).or_default().insert(worker.clone());
        }
        for &partition in added {
            if !session.partitions.contains(&partition) {
                Arc::make_mut(&mut session.partitions).insert(partition);
                *self.readers.entry((partition, worker.group.clone())).or_default() += 1;
                self.totals.partitions.fetch_add(1, Relaxed);
                session.progress.all_led_at = None;
            }
        }
        for partition in forgotten {
            if Arc::make_mut(&mut session.partitions).remove(partition) {
                remove_reader(&mut self.readers, *partition, &worker.group);
                self.totals.partitions.fetch_sub(1, Relaxed);
            }
        }
        Ok(())
    }

    pub fn close(&mut self, worker: &Worker) -> Option<Closed> {
        let (worker, Session { partitions, connections, progress, .. }) =
            self.sessions.remove_entry(worker)?;
        for connection in connections {
            if let Some(workers) = self.by_connection.get_mut(&connection) {
                workers.remove(&worker);
            }
        }
        for &partition in partitions.iter() {
            remove_reader(&mut self.readers, partition, &worker.group);
        }
        self.totals.partitions.fetch_sub(partitions.len(), Relaxed);
        self.totals.sessions.fetch_sub(1, Relaxed);
        Some(Closed { worker, partitions, fetch: progress.fetch })
    }

    /// Closes the sessions that have no connection left. Kafka looks only at the one that opened
    /// a session, but franz-go lets that one lapse while it renews on another.
    pub fn disconnect(&mut self, connection: ConnectionId) -> Vec<Closed> {
        let workers = self.by_connection.remove(&connection).unwrap_or_default();
        let leave = |worker: Worker| {
            let connections = &mut self.sessions.get_mut(&worker)?.connections;
            connections.retain(|&other| other != connection);
            connections.is_empty().then(|| self.close(&worker))?
        };
        workers.into_iter().filter_map(leave).collect()
    }

    pub fn not_found() -> Refusal {
        ErrorCode::ShareSessionNotFound.because("this broker has no share session for the member")
    }
}

fn check_size(in_session: usize, in_all: usize) -> Result<(), Refusal> {
    if in_session > MAX_SESSION_PARTITIONS {
        let why = format!("a share session has at most {MAX_SESSION_PARTITIONS} partitions");
        Err(ErrorCode::InvalidRequest.because(why))
    } else if in_all > MAX_PARTITIONS_IN_ALL {
        let why =
            format!("a broker's share sessions have at most {MAX_PARTITIONS_IN_ALL} partitions");
        Err(ErrorCode::ShareSessionLimitReached.because(why))
    } else {
        Ok(())
    }
}

fn remove_reader(
    readers: &mut BTreeMap<(TopicPartition, Name), u64>,
    partition: TopicPartition,
    group: &Name,
) {
    let key = (partition, group.clone());
    match readers.get_mut(&key) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(readers.remove(&key)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worker(member: &str) -> Worker {
        Worker { group: "g".into(), member: member.into() }
    }

    fn partition(partition: i32) -> TopicPartition {
        TopicPartition { topic: TopicId::default(), partition }
    }

    fn code(result: Result<(), Refusal>) -> Option<ErrorCode> {
        result.err().map(|refusal| refusal.code)
    }

    #[test]
    fn each_request_needs_the_next_epoch() {
        let (mut sessions, a) = (Sessions::default(), worker("a"));
        let not_found = Some(ErrorCode::ShareSessionNotFound);
        assert_eq!(code(sessions.resume(&a, 1, 1, &[], &[])), not_found);
        sessions.open(&a, 1, &[], 10).unwrap();
        let invalid = Some(ErrorCode::InvalidShareSessionEpoch);
        let answers = [2, 1, 1, 2].map(|epoch| code(sessions.resume(&a, 1, epoch, &[], &[])));
        assert_eq!(answers, [invalid, None, invalid, None]);
        sessions.get_mut(&a).unwrap().next_epoch = i32::MAX;
        let answers = [i32::MAX, 1].map(|epoch| code(sessions.resume(&a, 1, epoch, &[], &[])));
        assert_eq!(answers, [None, None]);
    }

    #[test]
    fn partitions_are_added_then_forgotten() {
        let (mut sessions, a) = (Sessions::default(), worker("a"));
        sessions.open(&a, 1, &[partition(0)], 10).unwrap();
        sessions.resume(&a, 1, 1, &[partition(1), partition(2)], &[partition(2)]).unwrap();
        assert_eq!(**sessions.get(&a).unwrap().partitions(), [0, 1].map(partition).into());
        assert_eq!([0, 1, 2].map(|p| sessions.readers(&a.group, partition(p))), [1, 1, 0]);
    }

    #[test]
    fn a_full_table_still_lets_a_worker_start_over() {
        let mut sessions = Sessions::default();
        sessions.open(&worker("a"), 1, &[], 1).unwrap();
        let refused = code(sessions.open(&worker("b"), 2, &[], 1));
        assert_eq!(refused, Some(ErrorCode::ShareSessionLimitReached));
        assert_eq!(code(sessions.open(&worker("a"), 3, &[], 1)), None);
        assert_eq!(sessions.disconnect(1), []);
        assert_eq!(sessions.totals.sessions(), 1);
        let mut beside = Sessions::new(Arc::clone(&sessions.totals));
        assert_eq!(code(beside.open(&worker("b"), 2, &[], 1)), refused);
    }

    #[test]
    fn the_partitions_of_all_sessions_are_limited_together() {
        let others = MAX_PARTITIONS_IN_ALL - 2;
        let mut sessions = Sessions::new(Arc::new(SessionTotals {
            partitions: others.into(),
            ..Default::default()
        }));
        let (a, b, two) = (worker("a"), worker("b"), [0, 1].map(partition));
        let full = Some(ErrorCode::ShareSessionLimitReached);
        sessions.open(&a, 1, &two, 10).unwrap();
        assert_eq!(code(sessions.open(&b, 2, &two[..1], 10)), full);
        assert_eq!(code(sessions.resume(&a, 1, 1, &[partition(2)], &[])), full);
        sessions.open(&a, 1, &two, 10).unwrap();
        sessions.resume(&a, 1, 1, &two, &two[..1]).unwrap();
        sessions.open(&b, 2, &two[..1], 10).unwrap();
        assert_eq!(sessions.disconnect(1).len() + sessions.disconnect(2).len(), 2);
        assert_eq!(sessions.totals.partitions.load(Relaxed), others);
    }

    #[test]
    fn a_session_has_room_for_so_many_partitions() {
        let (mut sessions, a) = (Sessions::default(), worker("a"));
        let many = Vec::from_iter((0..=MAX_SESSION_PARTITIONS as i32).map(partition));
        let invalid = Some(ErrorCode::InvalidRequest);
        assert_eq!(code(sessions.open(&a, 1, &many, 10)), invalid);
        sessions.open(&a, 1, &many[1..], 10).unwrap();
        assert_eq!(code(sessions.resume(&a, 1, 1, &many[..1], &[])), invalid);
    }

    #[test]
    fn a_session_ends_with_its_last_connection() {
        let (mut sessions, a) = (Sessions::default(), worker("a"));
        sessions.open(&a, 1, &[partition(0)], 10).unwrap();
        sessions.resume(&a, 2, 1, &[], &[]).unwrap();
        assert_eq!(sessions.disconnect(1), []);
        let closed =
            Closed { worker: a.clone(), partitions: Arc::new([partition(0)].into()), fetch: 0 };
        assert_eq!(sessions.disconnect(2), [closed]);
        assert_eq!((sessions.totals.sessions(), sessions.readers(&a.group, partition(0))), (0, 0));
    }
}
