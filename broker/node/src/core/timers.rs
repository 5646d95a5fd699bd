//! The deadlines of the core's state machines. They run even while their logs sleep.

use std::collections::{BTreeMap, BTreeSet};

use guichet_model::LogId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// The share groups of one partition.
    Queues(LogId),
    Coordinator(LogId),
}

#[derive(Default)]
pub(crate) struct Timers {
    due_at: BTreeMap<Timer, u64>,
    in_order: BTreeSet<(u64, Timer)>,
}

impl Timers {
    /// Replaces the timer's deadline, which is an uptime. `None` clears it.
    pub fn set(&mut self, timer: Timer, due_at: Option<u64>) {
        let earlier = match due_at {
            Some(due_at) => self.due_at.insert(timer, due_at),
            None => self.due_at.remove(&timer),
        };
        if earlier != due_at {
            earlier.map(|earlier| self.in_order.remove(&(earlier, timer)));
            self.in_order.extend(due_at.map(|due_at| (due_at, timer)));
        }
    }

    pub fn next_due_at(&self) -> Option<u64> {
        self.in_order.first().map(|(due_at, _)| *due_at)
    }

    pub fn take_due(&mut self, uptime_ms: u64) -> Vec<Timer> {
        let due = self.in_order.iter().take_while(|(due_at, _)| *due_at <= uptime_ms);
        let due: Vec<Timer> = due.map(|(_, timer)| *timer).collect();
        due.iter().for_each(|timer| self.set(*timer, None));
        due
    }
}
