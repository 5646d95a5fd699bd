//! A shard's side of replication, which is the same whatever its logs hold.

mod handovers;
mod waiters;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use guichet_cluster::{Metadata, Placement};
use guichet_log::{Body, LogReader};
use guichet_model::{BrokerId, ErrorCode, LogId, Refusal, TopicPartition};
use guichet_replication::shell::MAX_PEER_MESSAGE_BYTES;
use guichet_replication::{Counters, Moment, ProposeError, Replicas, Target};
use prost::Message as _;
use tokio::sync::oneshot;

use crate::proto::PartitionCommand;
use crate::room::Space;
use crate::{Effect, PartitionEntry, Task};
pub use waiters::Applied;

/// Leaves room for what shares a message with the command.
const MAX_COMMAND_BYTES: usize = MAX_PEER_MESSAGE_BYTES / 4 * 3;

pub struct Logs {
    pub me: BrokerId,
    pub replicas: Replicas,
    /// No older than what the shell has published.
    pub metadata: Arc<Metadata>,
    pub space: Space,
    pub handovers: handovers::Handovers,
    /// Those that this broker leads, as far as the state machines have been told.
    pub(crate) led: BTreeSet<LogId>,
    /// Of every running replica. Only calls that do no I/O are made.
    pub(crate) readers: BTreeMap<LogId, LogReader>,
    pub(crate) waiters: waiters::Waiters,
    pub(crate) effects: Vec<Effect>,
}

impl Logs {
    pub(crate) fn new(me: BrokerId, counters: &Arc<Counters>) -> Self {
        Self {
            me,
            replicas: Replicas::new(counters),
            metadata: Arc::default(),
            space: Space::default(),
            handovers: Default::default(),
            led: BTreeSet::new(),
            readers: BTreeMap::new(),
            waiters: Default::default(),
            effects: Vec::new(),
        }
    }

    pub fn leads(&self, log: LogId) -> bool {
        self.led.contains(&log)
    }

    /// Returns the command's index.
    pub fn propose(&mut self, log: LogId, command: Bytes) -> Result<u64, Refusal> {
        check_command_size(command.len())?;
        self.replicas.propose(log, Body::Command(command).encode()).map_err(refusal)
    }

    pub fn propose_to_partition(
        &mut self,
        log: LogId,
        entry: PartitionEntry,
    ) -> Result<u64, Refusal> {
        self.propose(log, PartitionCommand { kind: Some(entry) }.encode_to_vec().into())
    }

    pub fn partition_log(&self, id: TopicPartition) -> Result<LogId, Refusal> {
        let unknown = || ErrorCode::UnknownTopicOrPartition.because("no such topic or partition");
        self.metadata.partition_log(id).ok_or_else(unknown)
    }

    /// For an entry that this broker has proposed and not yet applied.
    pub fn when_applied(&mut self, log: LogId, index: u64) -> Applied {
        self.waiters.wait_for_entry(log, index)
    }

    /// Succeeds once this broker is known to have led the log at some time after this call.
    pub fn when_confirmed(&mut self, log: LogId) -> oneshot::Receiver<()> {
        self.when_confirmed_since(log, self.replicas.counters().next_moment())
    }

    pub fn when_confirmed_since(&mut self, log: LogId, moment: Moment) -> oneshot::Receiver<()> {
        let (reply, confirmed) = oneshot::channel();
        if self.replicas.confirm(log, moment) {
            let _ = reply.send(());
        } else if self.leads(log) {
            self.waiters.wait_for_confirmation(log, moment, reply);
        }
        confirmed
    }

    /// Gives a running replica the placement that the metadata has for it, if that is new.
    pub fn update_target(&mut self, log: LogId) {
        if let (Some(known), Some(placement)) = (self.replicas.target(log), self.metadata.log(log))
            && (known.epoch, known.moving) != (placement.epoch, placement.moving)
        {
            self.replicas.set_target(log, target(placement));
        }
    }

    /// For what takes too long to free under the lock.
    pub(crate) fn drop_later(&mut self, garbage: impl Send + 'static) {
        self.effects.push(Effect::Drop(Box::new(garbage)));
    }

    pub(crate) fn start(&mut self, task: Task) {
        self.effects.push(Effect::Start(task));
    }
}

pub(crate) fn target(placement: &Placement) -> Target {
    Target {
        epoch: placement.epoch,
        voters: placement.voters.clone(),
        learners: placement.learners.clone(),
        leaving: placement.leaving.clone(),
        moving: placement.moving,
    }
}

pub fn not_leader() -> Refusal {
    ErrorCode::NotLeaderOrFollower.because("this broker does not lead the partition")
}

/// A larger command could not be sent to a replica or, if compressed, be decoded by any. Either
/// would stop its log for good.
pub fn check_command_size(plain_bytes: usize) -> Result<(), Refusal> {
    if plain_bytes > MAX_COMMAND_BYTES {
        let cause = format!(
            "a change of {plain_bytes} bytes is over the {MAX_COMMAND_BYTES} of a log entry"
        );
        return Err(ErrorCode::MessageTooLarge.because(cause));
    }
    Ok(())
}

/// Both codes are ones that clients retry.
pub(crate) fn refusal(error: ProposeError) -> Refusal {
    match error {
        ProposeError::NotLeader => not_leader(),
        ProposeError::Overloaded => ErrorCode::NotEnoughReplicas.because(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_may_hold_the_largest_batch_but_not_more_than_a_replica_decodes() {
        assert!(check_command_size(guichet_records::MAX_STORED_BYTES + (4 << 20)).is_ok());
        let refusal = check_command_size(MAX_PEER_MESSAGE_BYTES).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::MessageTooLarge);
    }
}
