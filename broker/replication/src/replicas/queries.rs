//! What can be asked of the replicas without waking any.

use guichet_model::{BrokerId, LogId, ReplicaId};

use super::Replicas;
use crate::members::Target;
use crate::peers::Leader;
use crate::{Counters, proto};

impl Replicas {
    pub fn counters(&self) -> &Counters {
        &self.out.counters
    }

    /// How many logs get ticks.
    pub fn awake_count(&self) -> usize {
        self.schedule.awake_count()
    }

    pub fn replica_id(&self, log: LogId) -> Option<ReplicaId> {
        self.replicas.get(&log).map(|replica| replica.id)
    }

    /// Those from `first` on that have a running replica.
    pub fn logs_from(&self, first: LogId) -> impl Iterator<Item = LogId> {
        self.replicas.range(first..).map(|(log, _)| *log)
    }

    /// The one that a running replica was last given.
    pub fn target(&self, log: LogId) -> Option<&Target> {
        self.replicas.get(&log).map(|replica| &replica.target)
    }

    /// The term and the index of a running replica's last entry.
    pub fn position(&self, log: LogId) -> Option<(u64, u64)> {
        self.replicas.get(&log).map(|replica| replica.position())
    }

    /// The term of the last entry that was applied here, or zero.
    pub fn applied_term(&self, log: LogId) -> u64 {
        self.replicas.get(&log).map_or(0, |replica| replica.applied_term())
    }

    /// The index and the term of that entry.
    pub fn applied(&self, log: LogId) -> Option<(u64, u64)> {
        self.replicas.get(&log).map(|replica| (replica.applied(), replica.applied_term()))
    }

    /// Of an entry that was applied, unless the log has been trimmed past it.
    pub fn term_at(&self, log: LogId, index: u64) -> Option<u64> {
        self.replicas.get(&log)?.term_at(index)
    }

    pub fn is_only_voter(&self, log: LogId) -> bool {
        self.replicas.get(&log).is_some_and(|replica| replica.is_only_voter())
    }

    /// As [`confirm`](Self::confirm), but it wakes no log. `last_term` has the terms of the other
    /// replicas' last entries, and the answer holds for the time before any of them was read.
    pub fn is_followed(&self, log: LogId, last_term: impl Fn(ReplicaId) -> Option<u64>) -> bool {
        self.replicas.get(&log).is_some_and(|replica| replica.is_followed(last_term))
    }

    /// How many voters have synced the entry. Only the log's leader knows.
    pub fn copies(&self, log: LogId, index: u64) -> usize {
        self.replicas.get(&log).map_or(0, |replica| replica.copies(index))
    }

    /// Who serves the log, as far as this broker has heard.
    pub fn leader(&self, log: LogId) -> Option<&Leader> {
        let own = self.replicas.get(&log).and_then(|replica| replica.leading.as_ref());
        let claims = own.map(|leading| &leading.leader).into_iter();
        claims.chain(self.broker.peers.leader(log)).max_by_key(|leader| leader.term)
    }

    /// The peer that claims the log, even if this broker's own claim is newer.
    pub fn leading_peer(&self, log: LogId) -> Option<BrokerId> {
        self.broker.peers.leader(log).map(|leader| leader.broker)
    }

    /// Whether a peer is being heard. This broker is not its own peer.
    pub fn is_alive(&self, peer: BrokerId) -> bool {
        self.broker.peers.is_alive(peer)
    }

    /// Whether a peer has not been heard for some seconds.
    pub fn is_down(&self, peer: BrokerId) -> bool {
        self.broker.peers.is_down(peer, self.broker.tick)
    }

    /// What a peer last said of its disk, however long ago.
    pub fn shortage(&self, peer: BrokerId) -> proto::Shortage {
        self.broker.peers.shortage(peer)
    }

    pub fn is_damaged(&self, log: LogId, replica: ReplicaId) -> bool {
        self.replicas.get(&log).is_some_and(|it| it.id == replica && it.is_damaged())
    }

    /// Whether this broker leads the log, and knows every voter to be damaged or lost.
    pub fn has_no_sound_copy(&self, log: LogId) -> bool {
        self.replicas.get(&log).is_some_and(|replica| replica.has_no_sound_copy())
    }
}
