//! Keeps the queues in line with the metadata: which groups track a topic, and with what settings.
//!
//! The metadata records since when a group reads a topic, which fixes where the group starts. If a
//! recovery loses that record, the queues that survive are adopted instead of being reset.

use std::collections::BTreeSet;

use guichet_cluster::settings::{IsolationLevel, Ordering, StartFrom, UndeclaredGroups};
use guichet_cluster::{Backfill, Group, Metadata, Tracking};
use guichet_model::{FeatureLevel, LogId, Now, Refusal};
use guichet_queue::{Backoff, Change, Command, Dispatcher, Ledger, NO_DELIVERY_LIMIT, Policy};

use super::table::set_membership;
use super::{Queue, QueueId, Queues};
use crate::{PartitionEntry, QueueTask, Task};

/// In a declared group. A worker that does one job and closes has fetched one from each broker, and
/// a job must not lose that draw so often by chance.
const FREE_CLOSES: u8 = 30;

/// What a leader does about one group's ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Serve,
    Open,
    /// The metadata has lost the command that began the ledger, or this broker has yet to apply it.
    Adopt,
    Close,
    Wait,
}

impl Step {
    fn of(
        metadata: &Metadata,
        group: &str,
        tracking: Option<Tracking>,
        ledger: Option<u64>,
    ) -> Self {
        let is_dropped = |it| it <= metadata.index() && metadata.may_have_untracked(group, it);
        Self::between(tracking.map(|it| it.generation), ledger, is_dropped)
    }

    /// By the generations of the tracking and of the ledger.
    fn between(
        tracked: Option<u64>,
        ledger: Option<u64>,
        is_dropped: impl Fn(u64) -> bool,
    ) -> Self {
        match (tracked, ledger) {
            (Some(tracked), Some(ledger)) if tracked == ledger => Self::Serve,
            (Some(tracked), Some(ledger)) if tracked < ledger || !is_dropped(ledger) => Self::Adopt,
            (Some(_), _) => Self::Open,
            (None, Some(ledger)) if is_dropped(ledger) => Self::Close,
            (None, _) => Self::Wait,
        }
    }
}

impl Queues<'_> {
    pub(crate) fn reconcile_all(&mut self, log: LogId, now: Now) {
        let Some(partition) = self.partitions.get(&log) else { return };
        let tracking = self.logs.metadata.groups_tracking(partition.id.topic).map(|(it, _)| &it.id);
        let groups = tracking.chain(partition.ledgers.iter().map(|(group, _)| group));
        for group in groups.cloned().collect::<BTreeSet<_>>() {
            self.reconcile(&QueueId { log, group }, now);
        }
    }

    pub fn reconcile(&mut self, id: &QueueId, now: Now) {
        let Some(partition) = self.partitions.get(&id.log).filter(|_| self.logs.leads(id.log))
        else {
            return;
        };
        let group = self.logs.metadata.group(&id.group);
        let tracking = group.and_then(|group| group.tracked.get(&partition.id.topic)).copied();
        let ledger = partition.ledgers.get(&id.group).map(Ledger::generation);
        // Level 1 cannot store an adoption, so each leader finds out for itself.
        let is_adopted =
            self.logs.metadata.level() < FeatureLevel::V2 && self.table.by_id.contains_key(id);
        match (Step::of(&self.logs.metadata, &id.group, tracking, ledger), tracking, ledger) {
            (Step::Serve, ..) => return self.serve(id, now),
            (Step::Adopt, ..) if is_adopted => return self.serve(id, now),
            (Step::Adopt, _, Some(orphan)) => {
                self.logs.start(Task::Queue(id.clone(), QueueTask::AdoptLedger { orphan }))
            }
            (Step::Open, Some(tracking), _) => {
                let end = partition.end_offset;
                self.logs.start(Task::Queue(id.clone(), QueueTask::OpenLedger { tracking, end }));
            }
            (Step::Close, _, Some(generation)) => {
                // Should this fail, the ledger does no harm, and the next leader closes it.
                let _ = self.propose_change(id, Change::Close { generation });
            }
            _ => {}
        }
        self.remove(id);
    }

    pub fn serve(&mut self, id: &QueueId, now: Now) {
        let Some((group, tracking, ledger)) = self.tracked_ledger(id) else { return };
        let (mut policy, paced) =
            (policy(&self.logs.metadata, group), group.has_declared_defaults());
        let backfilling = due_backfill(tracking, ledger).is_some();
        // Or a record could go out before older ones of its key.
        policy.paused |= backfilling;
        let partition = &self.partitions[&id.log];
        let Some(ledger) = partition.ledgers.get(&id.group) else { return };
        let new = || {
            let mut dispatcher = Dispatcher::new(ledger, policy, now);
            dispatcher.set_transactions(partition.transaction_offsets().clone(), None);
            Queue::new(partition.id, dispatcher)
        };
        let queue = self.table.by_id.entry(id.clone()).or_insert_with(new);
        queue.dispatcher.set_policy(policy);
        queue.paced = paced;
        queue.limit.applies = self.logs.metadata.group_settings(&id.group).is_limited();
        if !std::mem::replace(&mut queue.backfilling, backfilling) && backfilling {
            self.logs.start(Task::Queue(id.clone(), QueueTask::Backfill));
        }
        set_membership(&mut self.table.ordered, id, policy.key_order);
        self.table.mark(id);
    }

    /// The ledger may be of another generation than the tracking.
    pub fn tracked_ledger(&self, id: &QueueId) -> Option<(&Group, Tracking, &Ledger)> {
        let (partition, group) =
            (self.partitions.get(&id.log)?, self.logs.metadata.group(&id.group)?);
        Some((group, *group.tracked.get(&partition.id.topic)?, partition.ledgers.get(&id.group)?))
    }

    /// The generation that is to take over this ledger, if that is still this broker's to do.
    pub fn adopter_of(&self, id: &QueueId, orphan: u64) -> Option<u64> {
        let (_, tracking, ledger) = self.tracked_ledger(id).filter(|_| self.logs.leads(id.log))?;
        let step = Step::of(&self.logs.metadata, &id.group, Some(tracking), Some(orphan));
        (ledger.generation() == orphan && step == Step::Adopt).then_some(tracking.generation)
    }

    pub fn propose_change(&mut self, id: &QueueId, change: Change) -> Result<u64, Refusal> {
        let command = Command { group: id.group.to_string(), change };
        self.logs.propose_to_partition(id.log, PartitionEntry::Queue(command.encode()))
    }
}

/// Where the queue has yet to go back to, because its group was declared after it was joined.
pub fn due_backfill(tracking: Tracking, ledger: &Ledger) -> Option<StartFrom> {
    match tracking.backfill {
        Backfill::From(start) if !ledger.was_moved() => Some(start),
        _ => None,
    }
}

fn policy(metadata: &Metadata, group: &Group) -> Policy {
    let settings = &group.settings;
    let waits = metadata.settings().undeclared_groups == UndeclaredGroups::Wait;
    let spares_closes = group.has_declared_defaults() && metadata.level() >= FeatureLevel::V2;
    Policy {
        lock_ms: settings.lock_duration_ms,
        delivery_limit: match settings.dead_letter_topic {
            None if group.sqs.is_some() => NO_DELIVERY_LIMIT,
            _ => settings.delivery_limit,
        },
        isolates: group.sqs.is_none(),
        free_closes: if spares_closes { FREE_CLOSES } else { 0 },
        max_in_flight: settings.max_in_flight as u64,
        renewable: settings.renew_enabled,
        backoff: Backoff {
            initial_ms: settings.retry_initial_delay_ms,
            multiplier: settings.retry_multiplier,
            max_ms: settings.retry_max_delay_ms,
        },
        dead_letters: settings.dead_letter_topic.is_some(),
        key_order: settings.ordering == Ordering::Key,
        read_committed: settings.isolation_level == IsolationLevel::ReadCommitted,
        paused: group.is_paused() || (waits && !group.has_declared_defaults()),
        level: metadata.level(),
        ..Policy::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ledger_is_replaced_or_closed_only_if_its_state_may_have_been_dropped_on_purpose() {
        for (tracked, ledger, dropped, expected) in [
            (Some(5), Some(5), true, Step::Serve),
            (Some(5), None, false, Step::Open),
            (Some(7), Some(5), true, Step::Open),
            (Some(7), Some(5), false, Step::Adopt),
            (Some(3), Some(5), true, Step::Adopt),
            (None, Some(5), true, Step::Close),
            (None, Some(5), false, Step::Wait),
        ] {
            assert_eq!(
                Step::between(tracked, ledger, |_| dropped),
                expected,
                "{tracked:?} {ledger:?}"
            );
        }
    }
}
