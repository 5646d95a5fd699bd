//! Moves that the cluster makes by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use guichet_model::{BrokerId, LogId};
use guichet_placement::{Change, Goal, Log, rebalance};

use crate::stored::{self, Assignment, command::Kind};
use crate::{Command, Metadata, Placement, Purpose, Topic};

/// Changes of preferred leader copy nothing, so only the size of a command limits them.
const MAX_CHANGES: usize = 1_000;

impl Metadata {
    /// The topics that need more brokers than are to stay.
    pub fn topics_holding_drain(&self) -> impl Iterator<Item = &Arc<Topic>> {
        let staying = self.staying_brokers().count();
        self.topics().filter(move |topic| {
            topic.partitions.iter().any(|placement| topic.wanted_voters(placement) > staying)
        })
    }

    /// Whether the log has yet to start a move that a drain or its replication factor calls for.
    pub fn awaits_move(&self, placement: &Placement) -> bool {
        let wanted = match self.purpose(placement.log) {
            Some(Purpose::Partition(id)) => self.topics.by_id[&id.topic].wanted_voters(placement),
            _ => self.usual_voters(),
        };
        let drains = |broker| self.broker(broker).is_some_and(|broker| broker.draining);
        !placement.moving && (placement.voters.len() != wanted || placement.brokers().any(drains))
    }

    /// The other partitions that would move if all the balancing were done at once.
    pub fn awaiting_balance(&self, live: &BTreeSet<BrokerId>) -> Vec<LogId> {
        let goal = Goal { balance: self.settings().rebalance_automatic, max_moves: usize::MAX };
        let (placements, logs): (Vec<_>, Vec<_>) = self.partition_logs().unzip();
        let changes = rebalance(&self.hosts(live), &logs, goal).into_iter();
        changes
            .filter(|Change { log, replicas }| {
                replicas.iter().any(|it| !logs[*log].replicas.contains(it))
            })
            .map(|change| placements[change.log])
            .filter(|placement| !self.awaits_move(placement))
            .map(|placement| placement.log)
            .collect()
    }

    /// The next step toward a drained, fully replicated and even cluster, if one can be taken now.
    ///
    /// A log without a leader cannot move. `sizes` may leave out logs that are small.
    pub fn plan_rebalance(
        &self,
        live: &BTreeSet<BrokerId>,
        has_leader: impl Fn(LogId) -> bool,
        sizes: &BTreeMap<LogId, u64>,
    ) -> Option<Command> {
        if let Some(drained) = self.brokers().find(|broker| self.is_drained(broker.id)) {
            return Some(Command::remove_broker(drained.id));
        }
        // While a drain is held, the metadata and the coordinators keep their votes too.
        let held = self.topics_holding_drain().next().is_some();
        let mut internal = self.internal_logs().map(|placement| {
            let kept = if held { placement.voters.len() } else { 0 };
            (placement, as_log(placement, 0, self.usual_voters().max(kept)))
        });
        // The metadata, the coordinators and the partitions are each balanced among themselves.
        let kinds: [(Vec<_>, Vec<_>); 3] =
            [internal.next().into_iter().unzip(), internal.unzip(), self.partition_logs().unzip()];

        let hosts = self.hosts(live);
        let mut moves = Vec::new();
        for (placements, mut logs) in kinds {
            for (placement, log) in placements.iter().zip(&mut logs) {
                log.bytes = sizes.get(&placement.log).copied().unwrap_or(0);
                log.leaderless = !has_leader(placement.log);
            }
            // A move that waits for a leader or a dead broker must not keep others from starting.
            let running = placements.iter().filter(|it| {
                it.moving && has_leader(it.log) && it.brokers().all(|broker| live.contains(&broker))
            });
            let max_moves = self.settings().max_concurrent_moves.saturating_sub(running.count());
            let goal = Goal { balance: self.settings().rebalance_automatic, max_moves };
            let changes = rebalance(&hosts, &logs, goal).into_iter().take(MAX_CHANGES);
            moves.extend(changes.map(|change| stored::Move {
                log: placements[change.log].log.0,
                epoch: Some(placements[change.log].epoch),
                target: Some(Assignment::of(&change.replicas)),
                pinned: false,
            }));
        }
        (!moves.is_empty()).then_some(Command(Kind::Place(stored::Place { moves })))
    }

    fn partition_logs(&self) -> impl Iterator<Item = (&Placement, Log)> {
        self.topics().enumerate().flat_map(|(number, topic)| {
            let placements = topic.placements().map(|(_, placement)| placement);
            placements.map(move |it| (it, as_log(it, number, topic.wanted_voters(it))))
        })
    }
}

fn as_log(placement: &Placement, topic: usize, wanted_replicas: usize) -> Log {
    Log {
        replicas: placement.brokers().collect(),
        wanted_replicas,
        topic,
        bytes: 0,
        // A move may still be redirected, or one toward a broker that is gone would never end.
        pinned: placement.pinned || placement.moving,
        leaderless: false,
    }
}
