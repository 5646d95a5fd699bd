//! Turns what Raft has decided into writes, messages and applied entries, in a safe order.

use guichet_log::{Body, Vote};
use prost::Message as _;
use raft::eraftpb::{self, EntryType, MessageType};
use raft::{INVALID_ID, Ready};

use super::{MAX_REPLAY_BYTES, REPLAY_BYTES_PER_ENTRY, Replica, Surroundings};
use crate::io::{DiskJob, Event, Outbox, Output};
use crate::{proto, wire};

pub(super) struct WriteInFlight {
    number: u64,
    /// Later readies that stored nothing are done when this write is.
    covers_through: u64,
    has_vote: bool,
    bytes: usize,
    pub started_at: u64,
    /// Sent once the write is synced.
    held: Vec<eraftpb::Message>,
}

impl Replica {
    pub fn flush(&mut self, around: &Surroundings, out: &mut Outbox) {
        // First, so that the call never overtakes an offer that still waits for its state.
        self.call_off_unwanted_snapshots(out);
        loop {
            self.check_still_leading(out);
            if !self.unapplied.is_empty() && !self.is_frozen(around) {
                let unapplied = std::mem::take(&mut self.unapplied);
                self.apply_all(unapplied, around, out);
            }
            self.lead(around, out);
            if !self.node.has_ready() {
                break;
            }
            let ready = self.node.ready();
            self.handle_ready(ready, around, out);
        }
        for indexes in self.node.mut_store().take_unstarted_reads() {
            out.outputs.push(Output::ReadEntries { log: self.log, replica: self.id, indexes });
        }
        let sent = self.sent_to_all_live(around);
        self.node.mut_store().evict(sent);
        if self.replay_bytes > MAX_REPLAY_BYTES {
            self.checkpoint(None, out);
        }
    }

    fn handle_ready(&mut self, mut ready: Ready, around: &Surroundings, out: &mut Outbox) {
        self.write(&mut ready, around, out);
        // A leader's messages need not wait for its own sync, which so overlaps with the followers'.
        for message in ready.take_messages() {
            self.send(message, false, out);
        }
        for message in ready.take_persisted_messages() {
            // The answer to a heartbeat promises nothing about the log.
            let after_sync = message.msg_type != MessageType::MsgHeartbeatResponse;
            self.send(message, after_sync, out);
        }
        let (committed, reads) = (ready.take_committed_entries(), ready.take_read_states());
        let number = ready.number();
        self.node.advance_append_async(ready);
        match self.writes.back_mut() {
            Some(last) => last.covers_through = number,
            None => self.node.on_persist_ready(number),
        }
        self.apply_all(committed, around, out);
        self.note_confirmations(&reads, out);
    }

    fn is_frozen(&self, around: &Surroundings) -> bool {
        around.is_frozen && self.leading.is_some()
    }

    fn apply_all(
        &mut self,
        committed: Vec<eraftpb::Entry>,
        around: &Surroundings,
        out: &mut Outbox,
    ) {
        for entry in committed {
            if self.is_frozen(around) || !self.unapplied.is_empty() {
                self.unapplied.push(entry);
                out.frozen.insert(self.log);
            } else {
                self.apply(entry, around, out);
            }
        }
        self.advance_applied();
    }

    fn write(&mut self, ready: &mut Ready, around: &Surroundings, out: &mut Outbox) {
        if !ready.must_sync() {
            return;
        }
        let vote = Vote { term: self.node.raft.term, voted_for: self.node.raft.vote };
        let vote = (std::mem::replace(&mut self.stored_vote, vote) != vote).then_some(vote);
        let snapshot = (!ready.snapshot().is_empty()).then(|| self.restore(out));
        let entries = ready.take_entries();
        entries.iter().for_each(|entry| self.node.mut_store().append(entry.clone()));

        let (number, bytes) = (ready.number(), entries.iter().map(|entry| entry.data.len()).sum());
        out.counters.begin_write(bytes);
        if self.leading.is_none() {
            out.counters.note_taken(bytes);
        }
        self.writes.push_back(WriteInFlight {
            number,
            covers_through: number,
            has_vote: vote.is_some(),
            bytes,
            started_at: around.tick,
            held: Vec::new(),
        });
        let entries = entries.into_iter().map(wire::from_raft).collect();
        self.to_disk(DiskJob::Write { number, vote, snapshot, entries }, out);
    }

    fn send(&mut self, message: eraftpb::Message, after_sync: bool, out: &mut Outbox) {
        if message.msg_type == MessageType::MsgSnapshot {
            return self.offer_snapshot(&message, out);
        }
        // Nothing leaves under a term that a crash could undo. Raft would let a lone voter do that,
        // and it could then give its learners two different entries with one index and term.
        match self.writes.iter_mut().rfind(|write| after_sync || write.has_vote) {
            Some(write) => write.held.push(message),
            None => self.send_now(message, out),
        }
    }

    fn send_now(&self, message: eraftpb::Message, out: &mut Outbox) {
        out.outputs.push(Output::Send(wire::to_wire(self.log, self.is_damaged(), message)));
    }

    pub fn unsynced_bytes(&self) -> usize {
        self.writes.iter().map(|write| write.bytes).sum()
    }

    pub fn on_disk_done(&mut self, synced: Option<u64>, first_index: u64, out: &mut Outbox) {
        while let Some(write) = self.writes.pop_front_if(|write| Some(write.number) <= synced) {
            out.counters.end_write(write.bytes);
            self.node.on_persist_ready(write.covers_through);
            write.held.into_iter().for_each(|message| self.send_now(message, out));
        }
        self.advance_applied();
        self.node.mut_store().note_first_index(first_index);
    }

    /// A snapshot is applied here before it is synced, and Raft must not be told until it is.
    fn advance_applied(&mut self) {
        if self.applied() <= self.node.raft.raft_log.persisted {
            self.node.advance_apply_to(self.applied());
        }
    }

    fn apply(&mut self, entry: eraftpb::Entry, around: &Surroundings, out: &mut Outbox) {
        self.node.mut_store().applied = entry.index;
        self.applied_at = around.tick;
        self.replay_bytes += entry.data.len() + REPLAY_BYTES_PER_ENTRY;
        if entry.entry_type != EntryType::EntryNormal {
            self.apply_members(&entry, out);
        }
        let term = entry.term;
        out.events.push_back(Event::Applied { log: self.log, entry: wire::from_raft(entry) });
        if self.leading.is_none() && self.is_raft_leader() && term == self.node.raft.term {
            self.begin_leading(around, out);
        }
    }

    fn apply_members(&mut self, entry: &eraftpb::Entry, out: &mut Outbox) {
        let Ok(Body::Members(encoded)) = Body::decode(&entry.data) else {
            unreachable!("the entry's type was taken from its body");
        };
        let next = proto::Members::decode(encoded).expect("a checksummed entry decodes");
        tracing::debug!(log = %self.log, members = ?next, "members changed");
        // A leader never removes itself, but can inherit such a change from the one before. Raft
        // would let it lead on, and then panic.
        if self.is_raft_leader() && !next.voters.contains(&self.id.0) {
            self.step_down(out);
        }
        if let Some(change) = self.members().change_to(&next) {
            self.node.apply_conf_change(&change).expect("one member changes at a time");
        }
        self.node.mut_store().members = next;
    }

    pub(super) fn step_down(&mut self, out: &mut Outbox) {
        let term = self.node.raft.term;
        self.node.raft.become_follower(term, INVALID_ID);
        self.election.be_patient();
        self.check_still_leading(out);
    }
}
