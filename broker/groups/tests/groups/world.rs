//! A coordinator, a follower, a clock and a catalog.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut, Bytes};
use guichet_groups::classic::{Answer, Identity, Join, Joined, Protocol, Sync, Ticket};
use guichet_groups::consumer::{AssignmentJob, JobId, MAX_JOB_WAITS};
use guichet_groups::offsets::Committed;
use guichet_groups::transactions::Ending;
use guichet_groups::{ActiveCoordinator, Catalog, Coordinator, Settings, State, Topic, consumer};
use guichet_model::{ErrorCode, Now, Refusal, TopicId, TopicPartition};
use uuid::Uuid;

pub const GROUP: &str = "g";
pub const ID_EXPIRATION_MS: i64 = 7 * 24 * 3_600_000;

#[derive(Clone, Default)]
pub struct Cluster {
    pub index: u64,
    pub topics: BTreeMap<String, Topic>,
    pub tracked: BTreeSet<TopicId>,
    pub declared: bool,
    pub settings: Settings,
}

impl Catalog for Cluster {
    fn index(&self) -> u64 {
        self.index
    }

    fn topic(&self, name: &str) -> Option<Topic> {
        self.topics.get(name).copied()
    }

    fn topic_name(&self, id: TopicId) -> Option<&str> {
        self.topics.iter().find(|(_, topic)| topic.id == id).map(|(name, _)| name.as_str())
    }

    fn topic_names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.topics.keys().map(String::as_str))
    }

    fn may_consume(&self, _: &str, _: &str, _: &str) -> bool {
        true
    }

    fn tracks(&self, _: &str, topic: TopicId) -> bool {
        self.tracked.contains(&topic)
    }

    fn is_declared(&self, _: &str) -> bool {
        false
    }

    fn is_share_group(&self, _: &str) -> bool {
        self.declared
    }

    fn settings(&self, _: &str) -> Settings {
        self.settings
    }
}

#[derive(Default)]
pub struct World {
    pub cluster: Cluster,
    pub now: Now,
    pub leader: Coordinator,
    follower: Coordinator,
    pub entries: usize,
    pub answers: BTreeMap<Ticket, Answer>,
    tickets: u64,
    term: u64,
    /// Those that have not finished, with the catalog at their start.
    pub jobs: BTreeMap<JobId, (AssignmentJob, Cluster)>,
    /// Requests are not prepared for. The test does that, and finishes jobs when it likes.
    pub delays_jobs: bool,
    /// The transactions whose markers this leader has asked for.
    pub endings: Vec<Ending>,
}

impl World {
    /// With a topic `t` of four partitions.
    pub fn new() -> Self {
        let mut world = Self { now: Now { uptime_ms: 0, unix_ms: 1 << 40 }, ..Self::default() };
        world.set_topic("t", 4);
        world.leader.lead(0);
        world
    }

    /// Makes the topic or changes its size.
    pub fn set_topic(&mut self, name: &str, partition_count: i32) -> Topic {
        self.cluster.index += 1;
        let new_id = TopicId(Uuid::from_u128(self.cluster.index.into()));
        let id = self.cluster.topic(name).map_or(new_id, |topic| topic.id);
        self.cluster.topics.insert(name.to_owned(), Topic { id, partition_count });
        Topic { id, partition_count }
    }

    pub fn delete_topic(&mut self, name: &str) {
        self.cluster.index += 1;
        self.cluster.topics.remove(name);
    }

    /// Partitions of `t`.
    pub fn partitions(&self, numbers: &[i32]) -> Vec<TopicPartition> {
        let topic = self.cluster.topics["t"].id;
        numbers.iter().map(|&partition| TopicPartition { topic, partition }).collect()
    }

    /// Does the work and commits its changes.
    pub fn serve<T>(&mut self, work: impl FnOnce(&mut ActiveCoordinator) -> T) -> T {
        let result = work(&mut self.leader.serve(&self.cluster, self.now).unwrap());
        let output = self.leader.take_output();
        for change in &output.changes {
            self.leader.apply(change).unwrap();
            self.follower.apply(change).unwrap();
        }
        self.entries += output.changes.len();
        self.endings.extend(output.endings);
        for (ticket, answer) in output.answers {
            assert_eq!(self.answers.insert(ticket, answer), None, "a ticket was answered twice");
        }
        self.jobs
            .extend(output.jobs.into_iter().map(|job| (job.id(), (job, self.cluster.clone()))));
        result
    }

    pub fn finish_job(&mut self, id: JobId) {
        let (job, cluster) = self.jobs.remove(&id).unwrap();
        self.serve(|s| s.finish_job(job.run(&cluster)));
    }

    pub fn prepare(&mut self, mut prepare: impl FnMut(&mut ActiveCoordinator) -> Option<JobId>) {
        for _ in 0..MAX_JOB_WAITS {
            if !self.delays_jobs
                && let Some(job) = self.serve(&mut prepare)
            {
                self.finish_job(job);
            }
        }
    }

    pub fn offsets(&mut self) -> Vec<(TopicPartition, Committed)> {
        self.serve(|s| s.fetch_offsets(GROUP, None)).unwrap().select(None, &self.cluster)
    }

    pub fn expire_offsets(&mut self) {
        self.serve(|s| s.start_expiry());
        self.wait(0);
    }

    pub fn wait(&mut self, ms: u64) {
        let end = self.now.plus_ms(ms);
        while let Some(at) = self.leader.next_timer().filter(|&at| at <= end.uptime_ms) {
            self.now = self.now.plus_ms(at.saturating_sub(self.now.uptime_ms));
            self.serve(|active| {
                active.run_timers();
                active.transactions().run_timers(ID_EXPIRATION_MS);
            });
        }
        self.now = end;
    }

    /// The follower takes over, and the old leader starts again from its checkpoint.
    pub fn fail_over(&mut self) {
        let restarted = Coordinator::restore(&self.leader.snapshot()()).unwrap();
        self.leader = std::mem::replace(&mut self.follower, restarted);
        self.term += 1;
        self.endings.clear();
        self.leader.lead(self.term);
        let _ = self.leader.serve(&self.cluster, self.now);
    }

    pub fn state(&mut self) -> Option<(State, usize)> {
        self.serve(|s| s.summary(GROUP)).map(|summary| (summary.state, summary.members))
    }

    pub fn start_join(&mut self, join: Join) -> Ticket {
        self.tickets += 1;
        let (ticket, random) = (Ticket(self.tickets), Uuid::from_u128(self.tickets.into()));
        let mut join = Join { random, ..join };
        self.prepare(|s| s.prepare_join(GROUP, &mut join));
        self.serve(|s| s.join(GROUP, join, ticket));
        ticket
    }

    pub fn start_sync(&mut self, joined: &Joined, assignments: BTreeMap<String, Bytes>) -> Ticket {
        self.tickets += 1;
        let (ticket, generation) = (Ticket(self.tickets), joined.generation);
        let sync = Sync {
            identity: dynamic(&joined.member_id),
            generation,
            assignments,
            ..Sync::default()
        };
        self.serve(|s| s.sync(GROUP, &sync, ticket));
        ticket
    }

    #[track_caller]
    pub fn joined(&mut self, ticket: Ticket) -> Joined {
        match self.answers.remove(&ticket) {
            Some(Answer::Joined(joined)) => joined,
            other => panic!("not joined: {other:?}"),
        }
    }

    #[track_caller]
    pub fn refused(&mut self, ticket: Ticket) -> ErrorCode {
        match self.answers.remove(&ticket) {
            Some(Answer::Refused(refusal)) => refusal.code,
            other => panic!("not refused: {other:?}"),
        }
    }

    #[track_caller]
    pub fn synced(&mut self, ticket: Ticket) -> Bytes {
        match self.answers.remove(&ticket) {
            Some(Answer::Synced(synced)) => synced.assignment,
            other => panic!("not synced: {other:?}"),
        }
    }

    /// A stable classic group of `size` members, the leader first. Each is assigned its own id.
    pub fn classic_group(&mut self, size: usize) -> Vec<Joined> {
        let tickets: Vec<_> = (0..size).map(|_| self.start_join(join(""))).collect();
        self.wait(3_000);
        let members: Vec<_> = tickets.into_iter().map(|ticket| self.joined(ticket)).collect();
        let parts = members.iter().map(|m| (m.member_id.clone(), m.member_id.clone().into()));
        for member in &members {
            let ticket = self.start_sync(member, parts.clone().collect());
            assert_eq!(self.synced(ticket), member.member_id);
        }
        members
    }

    pub fn classic_heartbeat(&mut self, member: &Joined) -> Result<(), ErrorCode> {
        let who = dynamic(&member.member_id);
        self.prepare(|s| s.prepare_classic_heartbeat(GROUP, &who, member.generation));
        code(self.serve(|s| s.classic_heartbeat(GROUP, &who, member.generation)))
    }

    pub fn consumer(
        &mut self,
        heartbeat: consumer::Heartbeat,
    ) -> Result<consumer::Reply, ErrorCode> {
        self.prepare(|s| s.prepare_consumer_heartbeat(GROUP, &heartbeat));
        code(self.serve(|s| s.consumer_heartbeat(GROUP, &heartbeat)))
    }
}

pub fn code<T>(result: Result<T, Refusal>) -> Result<T, ErrorCode> {
    result.map_err(|refusal| refusal.code)
}

pub fn names(names: &[&str]) -> Option<BTreeSet<String>> {
    Some(names.iter().map(|&name| name.to_owned()).collect())
}

pub fn dynamic(member_id: &str) -> Identity {
    Identity { member_id: member_id.to_owned(), instance_id: None }
}

/// A classic consumer of `t`, with a session of 10 s and a rebalance timeout of 30 s.
pub fn join(member_id: &str) -> Join {
    Join {
        identity: dynamic(member_id),
        session_timeout_ms: 10_000,
        rebalance_timeout_ms: 30_000,
        protocol_type: "consumer".to_owned(),
        protocols: vec![Protocol { name: "range".to_owned(), metadata: subscription(&[]) }],
        ..Join::default()
    }
}

/// A KIP-848 consumer of `t`, with a rebalance timeout of 30 s.
pub fn consumer_join(member_id: &str) -> consumer::Heartbeat {
    consumer::Heartbeat {
        member_id: member_id.to_owned(),
        rebalance_timeout_ms: Some(30_000),
        topic_names: names(&["t"]),
        owned: Some(BTreeSet::new()),
        ..consumer::Heartbeat::default()
    }
}

const ONLY_T: &[u8] = b"\0\0\0\x01\0\x01t";

/// To `t`, in the classic consumers' format.
pub fn subscription(owned: &[i32]) -> Bytes {
    [b"\0\x01", ONLY_T, b"\xff\xff\xff\xff", &numbers_of_t(owned)].concat().into()
}

pub fn assignment(numbers: &[i32]) -> Bytes {
    [b"\0\0", &numbers_of_t(numbers)[..], b"\0\0\0\0"].concat().into()
}

fn numbers_of_t(numbers: &[i32]) -> Vec<u8> {
    let mut bytes = ONLY_T.to_vec();
    bytes.put_i32(numbers.len() as i32);
    numbers.iter().for_each(|&number| bytes.put_i32(number));
    bytes
}

/// The numbers in a [`subscription`] or an [`assignment`].
pub fn numbers_in(bytes: &[u8]) -> Vec<i32> {
    let last = bytes.windows(ONLY_T.len()).rposition(|window| window == ONLY_T);
    let Some(mut rest) = last.map(|at| &bytes[at + ONLY_T.len()..]) else { return Vec::new() };
    (0..rest.get_i32()).map(|_| rest.get_i32()).collect()
}
