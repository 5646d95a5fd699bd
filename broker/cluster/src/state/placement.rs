use guichet_model::{BrokerId, LogId, ReplicaId};

/// Where a log should be. Its Raft leader works off any difference from the actual membership.
///
/// A broker has at most one replica among `voters`, `learners` and `leaving`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub log: LogId,
    /// The index of the command that last changed the target.
    pub epoch: u64,
    /// The voters that the log was created with. Any other replica joins as a learner.
    pub founders: Vec<ReplicaId>,
    /// The target. The first is the preferred leader.
    pub voters: Vec<ReplicaId>,
    /// Only the metadata has any: one on each registered broker that has no vote.
    pub learners: Vec<ReplicaId>,
    /// No longer wanted, but hosted until the move ends.
    pub leaving: Vec<ReplicaId>,
    /// The membership may differ from the target.
    pub moving: bool,
    /// The voters when the move began, lost ones included. Empty unless moving.
    pub before_move: Vec<ReplicaId>,
    /// Someone chose these brokers, so rebalancing leaves the log alone unless one of them drains.
    pub pinned: bool,
}

impl Placement {
    pub(crate) fn new(log: LogId, index: u64, voters: Vec<ReplicaId>, pinned: bool) -> Self {
        Self { log, epoch: index, founders: voters.clone(), voters, pinned, ..Self::default() }
    }

    /// Every replica that should exist now.
    pub fn hosted(&self) -> impl Iterator<Item = ReplicaId> {
        self.voters.iter().chain(&self.learners).chain(&self.leaving).copied()
    }

    pub fn replica_on(&self, broker: BrokerId) -> Option<ReplicaId> {
        self.hosted().find(|replica| replica.broker() == broker)
    }

    /// The brokers of the target voters, the preferred leader first.
    pub fn brokers(&self) -> impl Iterator<Item = BrokerId> + Clone {
        self.voters.iter().map(|replica| replica.broker())
    }

    /// The voters as of the last finished move.
    pub fn settled_voters(&self) -> &[ReplicaId] {
        if self.moving { &self.before_move } else { &self.voters }
    }

    /// Aims at these brokers. One that already hosts a replica keeps it, even if it was leaving.
    pub(crate) fn retarget(&mut self, index: u64, voters: &[BrokerId], learners: &[BrokerId]) {
        let replicas = |brokers: &[BrokerId]| -> Vec<ReplicaId> {
            let replica =
                |&broker| self.replica_on(broker).unwrap_or(ReplicaId::new(index, broker));
            brokers.iter().map(replica).collect()
        };
        let (voters, learners) = (replicas(voters), replicas(learners));
        if voters == self.voters && learners == self.learners {
            return;
        }
        let only_reordered = learners == self.learners
            && voters.len() == self.voters.len()
            && voters.iter().all(|voter| self.voters.contains(voter));
        if !only_reordered {
            self.begin_move();
        }
        let wanted = |replica: &ReplicaId| voters.contains(replica) || learners.contains(replica);
        self.leaving = self.hosted().filter(|replica| !wanted(replica)).collect();
        (self.epoch, self.voters, self.learners) = (index, voters, learners);
    }

    /// Gives up on a replica whose files are lost. If it is still wanted, a new one takes its place.
    pub(crate) fn replace(&mut self, index: u64, lost: ReplicaId) {
        self.begin_move();
        self.epoch = index;
        self.leaving.retain(|&replica| replica != lost);
        for replica in self.voters.iter_mut().chain(&mut self.learners).filter(|r| **r == lost) {
            *replica = ReplicaId::new(index, lost.broker());
        }
    }

    fn begin_move(&mut self) {
        if !self.moving {
            self.moving = true;
            self.before_move = self.voters.clone();
        }
    }

    pub(crate) fn finish_move(&mut self) {
        self.moving = false;
        self.leaving = Vec::new();
        self.before_move = Vec::new();
    }
}
