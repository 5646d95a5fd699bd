//! Moves that a person asks for.

use guichet_model::{BrokerId, ErrorCode, Refusal};

use crate::limits::MAX_REPLICATION_FACTOR;
use crate::stored::{self, Assignment, command::Kind};
use crate::{Command, Metadata, Placement};

/// One partition's new target, checked. [`Command::place`] gathers these.
#[derive(Clone, Debug)]
pub struct Move(stored::Move);

impl Command {
    pub fn place(moves: impl IntoIterator<Item = Move>) -> Option<Self> {
        let moves: Vec<_> = moves.into_iter().map(|planned| planned.0).collect();
        (!moves.is_empty()).then_some(Self(Kind::Place(stored::Place { moves })))
    }
}

impl Metadata {
    /// Starts or redirects a partition's move, or without a target cancels it. Either way the
    /// partition is pinned, or rebalancing might undo at once what was asked for.
    pub fn plan_move(
        &self,
        topic: &str,
        partition: i32,
        target: Option<&[BrokerId]>,
    ) -> Result<Move, Refusal> {
        let topic = self.named_topic(topic)?;
        let name = &topic.name;
        let placement = topic.partition(partition).ok_or_else(|| {
            ErrorCode::UnknownTopicOrPartition
                .because(format!("topic {name} has no partition {partition}"))
        })?;
        let target: Vec<_> = match target {
            Some(target) => {
                self.check_assignment(target, Some(placement))?;
                target.to_vec()
            }
            None if placement.moving => placement.before_move.iter().map(|r| r.broker()).collect(),
            None => {
                let message = format!("partition {name}-{partition} is not moving");
                return Err(ErrorCode::NoReassignmentInProgress.because(message));
            }
        };
        let factor = topic.replication_factor();
        if let Some(owner) = topic.owner.as_ref().filter(|_| target.len() != factor) {
            let message =
                format!("{} gives topic {name} {factor} replicas: change it there", owner.name);
            return Err(ErrorCode::InvalidReplicationFactor.because(message));
        }
        let target = Some(Assignment::of(&target));
        Ok(Move(stored::Move { log: placement.log.0, epoch: None, target, pinned: true }))
    }

    /// A broker that drains may keep what it has in `current`, but gets nothing new.
    pub(super) fn check_assignment(
        &self,
        brokers: &[BrokerId],
        current: Option<&Placement>,
    ) -> Result<(), Refusal> {
        let refuse = |message| Err(ErrorCode::InvalidReplicaAssignment.because(message));
        if !(1..=MAX_REPLICATION_FACTOR).contains(&brokers.len()) {
            return refuse(format!("a partition must have 1 to {MAX_REPLICATION_FACTOR} replicas"));
        }
        for (position, &id) in brokers.iter().enumerate() {
            let is_new = current.and_then(|current| current.replica_on(id)).is_none();
            match self.broker(id) {
                None => return refuse(format!("broker {id} is not in the cluster")),
                Some(broker) if broker.draining && is_new => {
                    return refuse(format!("broker {id} is being removed"));
                }
                Some(_) if brokers[..position].contains(&id) => {
                    return refuse(format!("broker {id} is listed twice for one partition"));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }
}
