//! What only a leader does: propose, prove that it still leads, move replicas and hand over.

use std::collections::VecDeque;

use bytes::Bytes;
use guichet_log::{Body, Entry};
use guichet_model::{BrokerId, ReplicaId};
use prost::Message as _;
use raft::{ProgressState, ReadState, eraftpb};

use super::{QUORUM_CHECK_TICKS, Replica, Surroundings};
use crate::io::{Event, HandoverReason, Outbox, Output, ProposeError};
use crate::members::Step;
use crate::peers::Leader;
use crate::replicas::ticks;
use crate::schedule::{Pace, SLOW_TICKS};
use crate::{Moment, proto, wire};

/// Proposed and not yet applied, per log.
const MAX_UNAPPLIED_BYTES: usize = 64 << 20;
/// A follower is in sync while it has all that was committed between one and two of these ago.
const LAG_TICKS: u64 = ticks(1_000);
const HUNG_DISK_TICKS: u64 = ticks(10_000);
/// How long a preferred leader must have been back before it is given its logs again.
const SETTLE_TICKS: u64 = ticks(5_000);
/// A voter that takes longer to give a first answer is asked only at the slow pace. Its broker may
/// have thousands of logs to open first.
const FIRST_ANSWER_TICKS: u64 = ticks(200);

pub(crate) struct Leading {
    pub leader: Leader,
    /// The latest moment that a majority is known to have followed this leader after.
    pub confirmed: Moment,
    pub wanted: Moment,
    /// Wait here while a write is in flight, so that they share the next sync and message.
    proposals: Vec<eraftpb::Entry>,
    proposal_bytes: usize,
    /// When each uncommitted run of entries was sent out, by its last index.
    rounds: VecDeque<(u64, Moment)>,
    read_in_flight: bool,
    /// The commit index at the last two multiples of [`LAG_TICKS`], older first.
    past_commits: [u64; 2],
    reported_epoch: u64,
    questioned_epoch: u64,
    must_leave: bool,
    handover: Option<Handover>,
    /// When it last began to find out where a follower stands.
    probed_at: u64,
}

impl Leading {
    pub fn shrink(&mut self) {
        self.proposals.shrink_to_fit();
        self.rounds.shrink_to_fit();
    }

    pub fn is_handing_over(&self) -> bool {
        self.handover.is_some()
    }
}

struct Handover {
    to: ReplicaId,
    gives_up_at: u64,
}

impl Replica {
    /// Returns the index that the entry will have, if it is ever committed.
    pub fn propose(&mut self, data: Bytes) -> Result<u64, ProposeError> {
        let raft = &self.node.raft;
        let leading = self.leading.as_mut().ok_or(ProposeError::NotLeader)?;
        if leading.proposal_bytes + raft.store().tail_bytes() > MAX_UNAPPLIED_BYTES {
            return Err(ProposeError::Overloaded);
        }
        leading.proposal_bytes += data.len();
        leading.proposals.push(eraftpb::Entry { data, ..Default::default() });
        Ok(raft.raft_log.last_index() + leading.proposals.len() as u64)
    }

    pub(super) fn begin_leading(&mut self, around: &Surroundings, out: &mut Outbox) {
        let term = self.node.raft.term;
        tracing::debug!(log = %self.log, term, "leading");
        self.leading = Some(Leading {
            leader: Leader { broker: self.id.broker(), term, in_sync: Vec::new() },
            confirmed: Moment::default(),
            wanted: Moment::default(),
            proposals: Vec::new(),
            proposal_bytes: 0,
            rounds: VecDeque::new(),
            read_in_flight: false,
            past_commits: [self.applied(); 2],
            reported_epoch: 0,
            questioned_epoch: 0,
            must_leave: false,
            handover: None,
            probed_at: around.tick,
        });
        self.announce_if_changed(around, out);
        out.events.push_back(Event::Leading { log: self.log, term });
    }

    pub(super) fn check_still_leading(&mut self, out: &mut Outbox) {
        let term = self.is_raft_leader().then_some(self.node.raft.term);
        if self.leading.as_ref().is_some_and(|leading| Some(leading.leader.term) != term) {
            self.resign(out);
        }
    }

    pub fn resign(&mut self, out: &mut Outbox) {
        if self.leading.take().is_some() {
            tracing::debug!(log = %self.log, "no longer leading");
            let claim = proto::Claim { log: self.log.0, ..Default::default() };
            out.outputs.push(Output::Announce(claim));
            out.events.push_back(Event::Resigned { log: self.log });
        }
    }

    /// Gives Raft whatever is due: a handover, proposals, a change of members, a read index.
    pub(super) fn lead(&mut self, around: &Surroundings, out: &mut Outbox) {
        let Some(leading) = &self.leading else { return };
        if leading.leader.in_sync.len() < self.members().voters.len() {
            self.announce_if_changed(around, out);
        }
        if let Some(to) = self.leading.as_ref().and_then(|it| Some(it.handover.as_ref()?.to)) {
            // With nothing in flight, every proposal's fate is known and no client has to guess.
            if self.applied() == self.node.raft.raft_log.last_index() {
                self.node.transfer_leader(to.0);
            }
        } else if self.writes.is_empty() {
            self.submit_proposals(around);
            self.move_toward_target(around, out);
        }
        self.start_read_if_needed(around);
    }

    fn submit_proposals(&mut self, around: &Surroundings) {
        let Some(leading) = self.leading.as_mut().filter(|it| !it.proposals.is_empty()) else {
            return;
        };
        let raft = &mut self.node.raft;
        assert!(raft.append_entry(&mut leading.proposals), "Raft's own size limit is off");
        raft.bcast_append();
        leading.proposals.clear();
        leading.proposal_bytes = 0;
        leading.rounds.push_back((raft.raft_log.last_index(), around.moment));
    }

    fn move_toward_target(&mut self, around: &Surroundings, out: &mut Outbox) {
        if self.node.raft.has_pending_conf() {
            return;
        }
        let epoch = self.members().epoch;
        let overruled = (self.overruled_epoch == Some(epoch))
            .then(|| proto::Members { epoch: 0, ..self.members().clone() });
        let members = overruled.as_ref().unwrap_or(self.members());
        let step = members.next_step(&self.target, self.id, |id| self.keeps_up(id, around));
        let reached = self.target.moving && epoch == self.target.epoch;
        let Some(leading) = &mut self.leading else { return };
        if epoch > self.target.epoch && epoch != leading.questioned_epoch {
            leading.questioned_epoch = epoch;
            out.events.push_back(Event::MembersAhead { log: self.log, epoch });
        }
        leading.must_leave = step == Step::HandOver;
        match step {
            Step::Propose(members) => {
                let data = Body::Members(members.encode_to_vec().into()).encode();
                let entry = wire::to_raft(Entry { index: 0, term: 0, data });
                let raft = &mut self.node.raft;
                assert!(raft.append_entry(&mut [entry]), "Raft's own size limit is off");
                raft.pending_conf_index = raft.raft_log.last_index();
                raft.bcast_append();
            }
            Step::Done if reached && leading.reported_epoch < self.target.epoch => {
                leading.reported_epoch = self.target.epoch;
                out.events
                    .push_back(Event::MoveFinished { log: self.log, epoch: self.target.epoch });
            }
            Step::Done | Step::Wait | Step::HandOver => {}
        }
    }

    fn start_read_if_needed(&mut self, around: &Surroundings) {
        let Some(leading) = &mut self.leading else { return };
        let newest_round = leading.rounds.back().map_or(leading.confirmed, |(_, moment)| *moment);
        if leading.wanted > newest_round.max(leading.confirmed) && !leading.read_in_flight {
            leading.read_in_flight = true;
            self.node.read_index(around.moment.0.to_le_bytes().to_vec());
        }
    }

    /// A later leader serves only once a majority has an entry of its term, which would stay their
    /// last term or be passed. So a majority whose logs end in this term has let none serve.
    pub fn is_followed(&self, last_term: impl Fn(ReplicaId) -> Option<u64>) -> bool {
        self.leading.as_ref().is_some_and(|leading| {
            let follows = |id| id == self.id || last_term(id) == Some(leading.leader.term);
            self.members().has_majority(follows)
        })
    }

    /// How many voters this leader knows to have synced the entry.
    pub fn copies(&self, index: u64) -> usize {
        let has_it = |id: &ReplicaId| {
            self.node.raft.prs().get(id.0).is_some_and(|progress| progress.matched >= index)
        };
        self.members().voter_ids().filter(has_it).count()
    }

    pub(super) fn note_confirmations(&mut self, reads: &[ReadState], out: &mut Outbox) {
        let Some(leading) = &mut self.leading else { return };
        let before = leading.confirmed;
        let committed = self.node.raft.raft_log.committed;
        while let Some((_, moment)) = leading.rounds.pop_front_if(|(index, _)| *index <= committed)
        {
            leading.confirmed = leading.confirmed.max(moment);
        }
        for read in reads {
            let moment = read.request_ctx.as_slice().try_into().expect("we wrote eight bytes");
            leading.confirmed = leading.confirmed.max(Moment(u64::from_le_bytes(moment)));
            leading.read_in_flight = false;
        }
        if leading.confirmed > before && leading.wanted > before {
            out.events.push_back(Event::Confirmed { log: self.log });
        }
    }

    /// A leader that has no work left sends no heartbeats.
    pub(super) fn tick_as_leader(&mut self, around: &Surroundings, out: &mut Outbox) -> Pace {
        let hung =
            self.writes.front().is_some_and(|w| around.tick - w.started_at > HUNG_DISK_TICKS);
        if hung && self.members().voters.len() > 1 {
            tracing::warn!(log = %self.log, "the disk does not answer; giving up leadership");
            self.step_down(out);
            return Pace::Fast;
        }
        if let Some(leading) = &mut self.leading {
            if around.tick.is_multiple_of(LAG_TICKS) {
                leading.past_commits = [leading.past_commits[1], self.node.raft.raft_log.committed];
            }
            if leading.handover.take_if(|handover| around.tick >= handover.gives_up_at).is_some() {
                self.node.raft.abort_leader_transfer();
            }
        }
        self.announce_if_changed(around, out);
        let overdue = self.overdue_voters(around);
        if !self.is_quiet(|id| self.is_live(id, around) && !overdue.contains(&id)) {
            self.node.tick();
            return Pace::Fast;
        }
        // The next quorum check must come a whole period after heartbeats resume.
        self.node.raft.election_elapsed = 0;
        if !overdue.is_empty() && around.tick.is_multiple_of(SLOW_TICKS) {
            self.send_heartbeats_to(&overdue);
        }
        let is_done = overdue.is_empty() && self.wanted_successor(around, 0).is_none();
        if is_done { Pace::Asleep } else { Pace::Slow }
    }

    /// Those whose broker is heard, and that have yet to answer.
    fn overdue_voters(&self, around: &Surroundings) -> Vec<ReplicaId> {
        if self.leading.as_ref().is_none_or(|it| around.tick <= it.probed_at + FIRST_ANSWER_TICKS) {
            return Vec::new();
        }
        let progress = self.node.raft.prs();
        let is_silent =
            |id: ReplicaId| progress.get(id.0).is_some_and(|it| it.committed_index == 0);
        let others = self.members().voter_ids().filter(|id| *id != self.id);
        others.filter(|id| is_silent(*id) && self.is_live(*id, around)).collect()
    }

    fn send_heartbeats_to(&mut self, replicas: &[ReplicaId]) {
        // Raft can only send them to all.
        let earlier = self.node.raft.msgs.len();
        self.node.ping();
        let is_unwanted = |it: &mut eraftpb::Message| !replicas.contains(&ReplicaId(it.to));
        self.node.raft.msgs.extract_if(earlier.., is_unwanted).for_each(drop);
    }

    /// Whether the replicas that count are a majority, and all know that everything is committed.
    fn is_quiet(&self, counts: impl Fn(ReplicaId) -> bool) -> bool {
        let raft = &self.node.raft;
        let last_index = raft.raft_log.last_index();
        let knows_all = |(id, progress): (&u64, &raft::Progress)| {
            // A follower may know of the commit while its answer to the append was lost.
            let is_known_to = progress.matched.min(progress.committed_index) == last_index;
            *id == self.id.0 || !counts(ReplicaId(*id)) || is_known_to
        };
        self.leading.as_ref().is_some_and(|it| it.handover.is_none() && !it.read_in_flight)
            && self.applied() == last_index
            && raft.prs().iter().all(knows_all)
            && self.members().has_majority(&counts)
    }

    fn keeps_up(&self, id: ReplicaId, around: &Surroundings) -> bool {
        let needed = self.leading.as_ref().map_or(u64::MAX, |leading| leading.past_commits[0]);
        // What it once matched counts only if it has answered since its broker came back.
        let has_all = |it: &raft::Progress| it.matched >= needed && it.committed_index > 0;
        id == self.id
            || (self.is_live(id, around) && self.node.raft.prs().get(id.0).is_some_and(has_all))
    }

    fn is_live(&self, id: ReplicaId, around: &Surroundings) -> bool {
        id == self.id || (around.peers.is_alive(id.broker()) && !self.is_replaced(id))
    }

    /// Its broker has lost it, and been given a new incarnation.
    pub(super) fn is_replaced(&self, id: ReplicaId) -> bool {
        let mut placed = self.target.voters.iter().chain(&self.target.learners);
        placed.any(|other| other.broker() == id.broker() && *other > id)
    }

    fn announce_if_changed(&mut self, around: &Surroundings, out: &mut Outbox) {
        let Some(leading) = &self.leading else { return };
        let voters = self.members().voter_ids();
        let in_sync = voters.filter(|id| self.keeps_up(*id, around)).map(ReplicaId::broker);
        let in_sync: Vec<BrokerId> = in_sync.collect();
        if in_sync != leading.leader.in_sync {
            let leader = &mut self.leading.as_mut().expect("checked above").leader;
            out.outputs.push(Output::Announce(proto::Claim {
                log: self.log.0,
                term: leader.term,
                in_sync: in_sync.iter().map(|broker| broker.0.into()).collect(),
            }));
            leader.in_sync = in_sync;
        }
    }

    /// The index up to which no live follower needs entries from memory.
    pub(super) fn sent_to_all_live(&self, around: &Surroundings) -> u64 {
        if !self.is_raft_leader() {
            return u64::MAX;
        }
        let followers = self.node.raft.prs().iter().filter(|(id, progress)| {
            progress.state != ProgressState::Snapshot && self.is_live(ReplicaId(**id), around)
        });
        followers.map(|(_, progress)| progress.next_idx - 1).min().unwrap_or(u64::MAX)
    }

    /// Makes a leader find out afresh where the replicas on `broker` stand.
    pub fn probe(&mut self, broker: BrokerId, around: &Surroundings) {
        if let Some(leading) = &mut self.leading {
            leading.probed_at = around.tick;
        }
        if self.is_raft_leader() {
            let there: Vec<_> = self.members().all().filter(|id| id.broker() == broker).collect();
            for id in there.into_iter().filter(|id| *id != self.id) {
                self.node.report_unreachable(id.0);
                // It may have restarted, and forgotten how much is committed.
                if let Some(progress) = self.node.raft.mut_prs().get_mut(id.0) {
                    progress.committed_index = 0;
                }
            }
        }
    }

    pub fn wanted_handover(&self, around: &Surroundings) -> Option<HandoverReason> {
        // A new log's preferred leader was not away, only late. It takes over before anybody comes.
        let is_new = self.node.raft.raft_log.last_index() <= 1;
        self.wanted_successor(around, if is_new { 0 } else { SETTLE_TICKS })
            .map(|(_, reason)| reason)
    }

    fn wanted_successor(
        &self,
        around: &Surroundings,
        settle_ticks: u64,
    ) -> Option<(ReplicaId, HandoverReason)> {
        let leading = self.leading.as_ref()?;
        // A damaged leader is still better than none.
        let must_go = around.stopping || leading.must_leave;
        let fit_since = |id: ReplicaId| {
            let able = self.members().voters.contains(&id.0) && self.keeps_up(id, around);
            let willing = must_go || !self.damaged.contains(&id);
            around.peers.may_lead_since(id.broker()).filter(|_| able && willing)
        };
        if must_go || self.is_damaged() {
            // A broker that is only stopping may also give way to a voter that is moving away.
            let others = self.members().voter_ids().filter(|_| around.stopping);
            let mut candidates = self.target.voters.iter().copied().chain(others);
            return Some((
                candidates.find(|id| fit_since(*id).is_some())?,
                HandoverReason::Leaving,
            ));
        }
        let preferred = *self.target.voters.first()?;
        let settled = around.tick - fit_since(preferred)? >= settle_ticks;
        settled.then_some((preferred, HandoverReason::Rebalance))
    }

    /// Starts the handover that is wanted, if any. It ends in a resignation, or is given up.
    pub fn hand_over(&mut self, around: &Surroundings) {
        let Some((to, _)) = self.wanted_successor(around, 0) else { return };
        if self.leading.as_ref().is_some_and(|leading| leading.handover.is_none()) {
            self.submit_proposals(around);
            let handover = Handover { to, gives_up_at: around.tick + QUORUM_CHECK_TICKS };
            self.leading.as_mut().expect("checked above").handover = Some(handover);
        }
    }
}
