//! One replica of one log: a Raft node, and the rules for driving it.

mod damage;
mod divergence;
mod election;
mod leading;
mod ready;
mod snapshot;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use guichet_log::{Entry, Recovered, Vote};
use guichet_model::{LogId, ReplicaId};
use raft::eraftpb::{self, EntryType, MessageType};
use raft::{RawNode, StateRole};

use crate::checkpoint::{self, UnreadableCheckpoint};
use crate::doubt::Doubt;
use crate::io::{
    DecodedState, DiskJob, DiskTask, Event, Outbox, Output, StatePurpose, StateRequest,
};
use crate::members::Target;
use crate::peers::Peers;
use crate::replicas::ticks;
use crate::schedule::{Pace, SLOW_TICKS};
use crate::store::Store;
use crate::{Moment, proto, wire};
pub(crate) use divergence::Loss;
use election::Election;
pub(crate) use election::term_of_clock;
pub(crate) use leading::Leading;

pub(crate) const MAX_APPEND_BYTES: u64 = 1 << 20;
const MAX_APPENDS_IN_FLIGHT: usize = 16;
const HEARTBEAT_TICKS: u64 = ticks(100);
/// How long a leader goes without hearing a majority before it steps down.
const QUORUM_CHECK_TICKS: u64 = ticks(2_000);
/// How long a log stays quiet before it gives back its buffers and files.
const REST_TICKS: u64 = ticks(5_000);

/// What start-up may have to replay, for a busy log and for one that rests.
const MAX_REPLAY_BYTES: usize = 16 << 20;
const MAX_REPLAY_BYTES_AT_REST: usize = 16 << 10;
/// Replaying an entry costs about as much as reading this many bytes.
const REPLAY_BYTES_PER_ENTRY: usize = 256;

/// What a replica may know of its broker.
pub(crate) struct Surroundings<'a> {
    pub peers: &'a Peers,
    pub tick: u64,
    pub moment: Moment,
    pub stopping: bool,
    /// Set while the targets may be from another copy of the metadata than its leader's.
    pub doubt: Option<Doubt>,
    /// Leaders apply nothing for now.
    pub is_frozen: bool,
}

impl Surroundings<'_> {
    pub fn holds_back(&self, log: LogId) -> bool {
        self.doubt.is_some_and(|doubt| doubt.holds_back(log))
    }
}

pub(crate) struct Replica {
    pub log: LogId,
    pub id: ReplicaId,
    pub target: Target,
    /// Set while this replica leads and serves.
    pub leading: Option<Leading>,
    /// Members of this epoch are from metadata that was lost, and do not outrank the target.
    pub overruled_epoch: Option<u64>,
    node: RawNode<Store>,
    election: Election,
    /// The least term to stand in. Zero once this replica has heard from a leader.
    least_term: u64,
    /// The highest term of a replica that has asked for a pre-vote.
    candidates_term: u64,
    stored_vote: Vote,
    writes: VecDeque<ready::WriteInFlight>,
    /// Among this replica and those that it hears from.
    damaged: BTreeSet<ReplicaId>,
    /// Received, accepted by Raft and not yet handed to the disk.
    snapshot: Option<snapshot::Received>,
    /// The replicas that a snapshot is on its way to, with the term that it was offered in.
    snapshots_out: BTreeMap<ReplicaId, u64>,
    /// Committed, and not applied because the leader is frozen.
    unapplied: Vec<eraftpb::Entry>,
    noted_commit: u64,
    replay_bytes: usize,
    busy_at: u64,
    applied_at: u64,
}

impl Replica {
    pub fn start(
        log: LogId,
        recovered: Recovered,
        state: DecodedState,
        least_term: u64,
        tick: u64,
        out: &mut Outbox,
    ) -> Result<(Self, guichet_log::Log), UnreadableCheckpoint> {
        let (applied, contents) = match recovered.checkpoint {
            Some(stored) => (stored.index, checkpoint::decode(stored.state)?),
            None => (0, proto::Checkpoint::default()),
        };
        let mut store = Store::new(applied, &contents);
        store.note_first_index(recovered.log.reader().first_index());

        let mut commit = recovered.commit.max(applied);
        let (mut last_index, mut last_change) = (applied, 0);
        for entry in recovered.tail.into_iter().map(wire::to_raft) {
            // A leader changes members only once the change before is committed. The stored commit
            // may lag, and members that are two changes old could form a second majority.
            if entry.entry_type != EntryType::EntryNormal {
                commit = commit.max(std::mem::replace(&mut last_change, entry.index));
            }
            last_index = entry.index;
            store.append(entry);
        }
        let last_term = store.terms.at(last_index).unwrap_or_default();
        store.initial.term = recovered.vote.term.max(last_term);
        store.initial.vote = recovered.vote.voted_for;
        store.initial.commit = commit;

        let config = raft::Config {
            id: recovered.replica.0,
            applied,
            election_tick: QUORUM_CHECK_TICKS as usize,
            heartbeat_tick: HEARTBEAT_TICKS as usize,
            max_size_per_msg: MAX_APPEND_BYTES,
            max_inflight_msgs: MAX_APPENDS_IN_FLIGHT,
            check_quorum: true,
            pre_vote: true,
            // Only followers of the metadata act on what they apply. The others can learn of a
            // commit with the next append or heartbeat.
            skip_bcast_commit: log != LogId::METADATA,
            ..Default::default()
        };
        let silent = slog::Logger::root(slog::Discard, slog::o!());
        let node = RawNode::new(&config, store, &silent).expect("the configuration is constant");
        out.events.push_back(Event::Restored { log, index: applied, state });
        let replica = Self {
            log,
            id: recovered.replica,
            target: Target::default(),
            leading: None,
            overruled_epoch: None,
            node,
            election: Election::default(),
            least_term,
            candidates_term: 0,
            stored_vote: recovered.vote,
            writes: VecDeque::new(),
            damaged: BTreeSet::new(),
            snapshot: None,
            snapshots_out: BTreeMap::new(),
            unapplied: Vec::new(),
            noted_commit: recovered.commit,
            replay_bytes: 0,
            busy_at: tick,
            applied_at: tick,
        };
        Ok((replica, recovered.log))
    }

    pub fn members(&self) -> &proto::Members {
        &self.node.store().members
    }

    pub fn applied(&self) -> u64 {
        self.node.store().applied
    }

    pub fn applied_term(&self) -> u64 {
        self.term_at(self.applied()).unwrap_or_default()
    }

    pub fn term_at(&self, index: u64) -> Option<u64> {
        self.node.store().terms.at(index).filter(|_| index <= self.applied())
    }

    pub fn is_only_voter(&self) -> bool {
        self.members().voters == [self.id.0]
    }

    pub fn position(&self) -> (u64, u64) {
        let log = &self.node.raft.raft_log;
        (log.last_term(), log.last_index())
    }

    fn is_raft_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    /// Fails if the message shows that this replica lacks entries that it once confirmed, or has
    /// committed ones that the log lacks.
    pub fn step(&mut self, message: eraftpb::Message, around: &Surroundings) -> Result<(), Loss> {
        if !self.check_history(&message)? {
            return Ok(());
        }
        match message.msg_type {
            MessageType::MsgTimeoutNow if around.stopping => return Ok(()),
            // The candidate has lost track of us, and we may have been asleep.
            MessageType::MsgRequestPreVote => self.node.ping(),
            _ => {}
        }
        self.busy_at = around.tick;
        let (kind, term) = (message.msg_type, message.term);
        let voted = (self.node.raft.term, self.node.raft.vote);
        // Raft refuses only answers from replicas that are no longer members.
        let _ = self.node.step(message);
        self.stand_again_in_least_term();

        let from_leader = matches!(kind, MessageType::MsgAppend | MessageType::MsgHeartbeat);
        let raft = &self.node.raft;
        let follows = from_leader && term == raft.term;
        if follows || voted != (raft.term, raft.vote) {
            self.election.be_patient();
        }
        if follows {
            self.least_term = 0;
        }
        Ok(())
    }

    /// Returns how soon the replica needs another.
    pub fn tick(&mut self, around: &Surroundings, out: &mut Outbox) -> Pace {
        let needed = if self.is_raft_leader() {
            self.tick_as_leader(around, out)
        } else {
            self.tick_election(around, out)
        };
        if needed > Pace::Asleep || !self.writes.is_empty() {
            self.busy_at = around.tick;
        }
        let resting = around.tick - self.busy_at >= REST_TICKS;
        if around.tick.is_multiple_of(SLOW_TICKS) || resting {
            self.note_commit(out);
        }
        // Every broker keeps asking how far the metadata goes, so that log is never left alone.
        let is_metadata = self.log == LogId::METADATA;
        if resting || (is_metadata && around.tick == self.applied_at + REST_TICKS) {
            self.rest(out);
        }
        self.flush(around, out);
        match needed {
            _ if !self.writes.is_empty() => Pace::Fast,
            _ if resting => Pace::Asleep,
            _ if is_metadata => Pace::Fast,
            needed => needed.max(Pace::Slow),
        }
    }

    pub fn wake(&mut self, tick: u64) {
        self.busy_at = tick;
    }

    pub fn note_commit(&mut self, out: &mut Outbox) {
        if self.applied() > self.noted_commit {
            self.noted_commit = self.applied();
            self.to_disk(DiskJob::NoteCommit(self.noted_commit), out);
        }
    }

    fn rest(&mut self, out: &mut Outbox) {
        self.node.mut_store().shrink();
        self.node.raft.maybe_free_inflight_buffers();
        self.node.raft.raft_log.unstable.entries.shrink_to_fit();
        self.writes.shrink_to_fit();
        self.leading.iter_mut().for_each(Leading::shrink);
        let release: DiskTask = Box::new(|writer| {
            writer.sync()?;
            writer.release_files();
            Ok(())
        });
        if self.replay_bytes > MAX_REPLAY_BYTES_AT_REST {
            self.checkpoint(Some(release), out);
        } else {
            self.to_disk(DiskJob::Run(release), out);
        }
    }

    pub fn checkpoint(&mut self, then: Option<DiskTask>, out: &mut Outbox) {
        // A replica that waits for its first snapshot has nothing to checkpoint or trim.
        if self.applied() > 0 {
            self.replay_bytes = 0;
            self.request_state(StatePurpose::Checkpoint { then }, out);
        }
    }

    fn request_state(&self, purpose: StatePurpose, out: &mut Outbox) {
        let store = self.node.store();
        out.events.push_back(Event::StateWanted(StateRequest {
            log: self.log,
            index: store.applied,
            term: store.terms.at(store.applied).expect("the floor never passes what is applied"),
            contents: proto::Checkpoint {
                version: checkpoint::VERSION,
                members: Some(store.members.clone()),
                terms: store.terms.through(store.applied).to_vec(),
                state: bytes::Bytes::new(),
            },
            purpose,
        }));
    }

    pub fn on_entries_read(&mut self, low: u64, entries: Vec<Entry>, first_index: u64) {
        self.node.mut_store().note_first_index(first_index);
        let entries = entries.into_iter().map(wire::to_raft).collect();
        for context in self.node.mut_store().offer_read(low, entries) {
            self.node.on_entries_fetched(context);
        }
        self.node.mut_store().withdraw_read();
    }

    fn to_disk(&self, job: DiskJob, out: &mut Outbox) {
        out.outputs.push(Output::Disk { log: self.log, job });
    }
}
