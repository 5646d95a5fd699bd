//! Moves that the cluster makes by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use guichet_model::{BrokerId, LogId};
use guichet_placement::{Goal, Host, Log, rebalance};

use crate::stored::{self, Assignment, command::Kind};
use crate::{Command, Metadata, Placement, Topic};

/// Changes of preferred leader copy nothing, so only the size of a command limits them.
const MAX_CHANGES: usize = 1_000;

impl Metadata {
    /// The topics that need more brokers than are to stay.
    pub fn topics_holding_drain(&self) -> impl Iterator<Item = &Arc<Topic>> {
        let staying = self.staying_brokers().count();
        let holds =
            move |topic: &Topic| topic.partitions.iter().any(|p| topic.wanted_voters(p) > staying);
        self.topics().filter(move |topic| holds(topic))
    }

    /// Whether the log has yet to start a move that a drain or its replication factor calls for.
    pub fn awaits_move(&self, placement: &Placement, wanted_voters: usize) -> bool {
        let drains = |broker| self.broker(broker).is_some_and(|broker| broker.draining);
        !placement.moving
            && (placement.voters.len() != wanted_voters || placement.brokers().any(drains))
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
        let hosts = self.hosts(live);
        let log = |topic, placement: &Placement, wanted_replicas| Log {
            replicas: placement.brokers().collect(),
            wanted_replicas,
            topic,
            bytes: sizes.get(&placement.log).copied().unwrap_or(0),
            pinned: placement.pinned,
            busy: placement.moving || !has_leader(placement.log),
        };
        let mut moves = Vec::new();

        // The metadata, the coordinators and the partitions are each balanced among themselves.
        // While a drain is held, the first two keep their votes as the partitions do.
        let held = self.topics_holding_drain().next().is_some();
        let (own, coordinators) = self.internal_logs.split_at_checked(1)?;
        for placements in [own, coordinators] {
            let logs = placements.iter().map(|placement| {
                let kept = if held { placement.voters.len() } else { 0 };
                (&**placement, log(0, placement, self.usual_voters().max(kept)))
            });
            self.plan_moves(&hosts, logs, &mut moves);
        }
        let partitions = self.topics().enumerate().flat_map(|(number, topic)| {
            topic
                .placements()
                .map(move |(_, placed)| (placed, log(number, placed, topic.wanted_voters(placed))))
        });
        self.plan_moves(&hosts, partitions, &mut moves);

        (!moves.is_empty()).then_some(Command(Kind::Place(stored::Place { moves })))
    }

    fn plan_moves<'a>(
        &self,
        hosts: &[Host],
        logs: impl Iterator<Item = (&'a Placement, Log)>,
        moves: &mut Vec<stored::Move>,
    ) {
        let (placements, logs): (Vec<_>, Vec<_>) = logs.unzip();
        // A move that waits for a dead broker or a leader must not keep the others from starting.
        let is_live = |broker| hosts.iter().any(|host| host.id == broker && host.live);
        let is_running =
            |placement: &&&Placement| placement.moving && placement.brokers().all(is_live);
        let running = placements.iter().filter(is_running).count();
        let goal = Goal {
            balance: self.settings().rebalance_automatic,
            max_moves: self.settings().max_concurrent_moves.saturating_sub(running),
        };
        if goal.max_moves == 0 {
            return;
        }
        moves.extend(rebalance(hosts, &logs, goal).into_iter().take(MAX_CHANGES).map(|change| {
            let placement = placements[change.log];
            stored::Move {
                log: placement.log.0,
                epoch: Some(placement.epoch),
                target: Some(Assignment::of(&change.replicas)),
                pinned: false,
            }
        }));
    }
}
