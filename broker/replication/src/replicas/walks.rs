//! Work on many replicas, a slice at a time: ticks, news that concerns them all, and elections.

use guichet_model::LogId;

use super::Replicas;
use crate::doubt::Doubt;
use crate::io::Event;
use crate::replica::Replica;
use crate::schedule::{Pace, SLICE, Walk};

impl Replicas {
    /// One that comes while a walk over the logs is still under way is missed.
    pub fn tick(&mut self) {
        if self.schedule.is_walking() {
            return self.advance();
        }
        self.broker.tick += 1;
        self.thaw_if_due();
        if let Some(doubt) = &mut self.broker.doubt {
            doubt.tick(&self.broker.peers);
        }
        for silent in self.broker.peers.take_silent(self.broker.tick) {
            // Every shard finds out, and one says so.
            if self.replicas.contains_key(&LogId::METADATA) {
                tracing::warn!(peer = %silent, "a peer has fallen silent");
            }
            self.schedule.begin(Walk::Reconsider(silent));
        }
        self.schedule.begin_tick(self.broker.tick);
        self.advance();
    }

    pub fn has_backlog(&self) -> bool {
        self.schedule.is_walking() || self.out.campaigns.has_next()
    }

    /// Does a slice of the backlog.
    pub fn advance(&mut self) {
        let mut visited = 0;
        while visited < SLICE
            && let Some((walk, logs)) = self.schedule.next_slice(&self.replicas)
        {
            visited += logs.len();
            logs.into_iter().for_each(|log| self.visit(log, walk));
        }
        while visited < SLICE && self.begin_campaign() {
            visited += 1;
        }
    }

    /// While the targets may be from another copy of the metadata, the other logs wait.
    pub fn set_targets_in_doubt(&mut self, in_doubt: bool) {
        if self.broker.doubt.is_some() != in_doubt {
            self.broker.doubt = in_doubt.then(Doubt::default);
            self.begin(Walk::DoubtChanged);
        }
    }

    /// From now on this broker wants to hand over all that it leads, and stands for no election.
    pub fn prepare_to_stop(&mut self) {
        self.broker.stopping = true;
        self.begin(Walk::PrepareToStop);
    }

    pub(super) fn begin(&mut self, walk: Walk) {
        self.schedule.begin(walk);
        self.advance();
    }

    fn visit(&mut self, log: LogId, walk: Walk) {
        let replica = &self.replicas[&log];
        match walk {
            Walk::Reconsider(peer) if replica.members().all().any(|it| it.broker() == peer) => {
                self.touch(log, |replica, around, _| {
                    replica.doubt(peer, around);
                    replica.probe(peer, around);
                });
            }
            Walk::DoubtChanged if replica.is_only_voter() => {
                self.touch(log, Replica::campaign_if_first);
            }
            Walk::Reconsider(_) | Walk::DoubtChanged => {}
            Walk::PrepareToStop => {
                self.to_hand_over
                    .extend(replica.wanted_handover(&self.broker.around()).and(Some(log)));
                self.touch(log, |replica, _, out| replica.note_commit(out));
            }
            Walk::Tick(_) => self.tick_replica(log),
        }
    }

    fn tick_replica(&mut self, log: LogId) {
        let replica = self.replicas.get_mut(&log).expect("only running replicas are awake");
        let around = self.broker.around();
        let pace = replica.tick(&around, &mut self.out);
        self.schedule.set_pace(log, pace);
        self.out.campaigns.set_running(log, pace == Pace::Fast && replica.is_campaigning(&around));
        let reason = replica.wanted_handover(&around);
        if reason.is_some() {
            self.to_hand_over.insert(log);
        } else if !self.to_hand_over.remove(&log) {
            return;
        }
        self.out.events.push_back(Event::HandoverWanted { log, reason });
    }

    /// Returns whether any log had its turn.
    pub(super) fn begin_campaign(&mut self) -> bool {
        let Some(log) = self.out.campaigns.take_next() else { return false };
        if self.replicas.get(&log).is_some_and(|replica| replica.is_due_to_stand()) {
            self.touch(log, |replica, around, out| {
                replica.stand(around);
                out.campaigns.set_running(log, replica.is_campaigning(around));
            });
        }
        true
    }
}
