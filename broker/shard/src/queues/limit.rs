//! What a queue tells the borrower of its group's limits, which is behind the sessions' lock.

use super::{Demand, QueueId};
use crate::Effect;

/// Lost locks that end within one such step are told as one, which ends with the last of them.
const LOST_STEP_MS: u64 = 1_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LimitNews {
    /// 1 as a queue comes under the limits, and -1 as it leaves them.
    pub queues: i64,
    /// The change in held records, besides those that a fetch took with a permit.
    pub held: i64,
    /// The locks that went with the queue: when they would have ended, and how many records they had.
    pub lost: Vec<(u64, u64)>,
}

#[derive(Default)]
pub(super) struct QueueLimit {
    pub applies: bool,
    /// What the borrower has been told.
    is_known: bool,
    held: u64,
}

impl QueueLimit {
    /// For the whole fetch. One that began before the limit did has no permit, and gets nothing.
    pub fn most_records(&self, demand: &Demand) -> u64 {
        demand.permitted.unwrap_or(if self.applies { 0 } else { u64::MAX })
    }

    /// The fetch tells the borrower itself, as it fills its permit.
    pub fn note_acquired(&mut self, demand: &Demand, records: u64) {
        self.held += demand.permitted.map_or(0, |_| records);
    }

    pub fn news(&mut self, id: &QueueId, held: u64) -> Option<Effect> {
        self.tell(id, if self.applies { held } else { 0 }, Vec::new())
    }

    /// The `locks` are in the order of their ends.
    pub fn last_news(
        mut self,
        id: &QueueId,
        locks: impl Iterator<Item = (u64, u64)>,
    ) -> Option<Effect> {
        let lost = if std::mem::take(&mut self.applies) { in_steps(locks) } else { Vec::new() };
        self.tell(id, 0, lost)
    }

    fn tell(&mut self, id: &QueueId, held: u64, lost: Vec<(u64, u64)>) -> Option<Effect> {
        let queues = i64::from(self.applies) - i64::from(self.is_known);
        let news = LimitNews { queues, held: held as i64 - self.held as i64, lost };
        (self.is_known, self.held) = (self.applies, held);
        (news != LimitNews::default()).then(|| Effect::Limit(id.group.clone(), news))
    }
}

fn in_steps(locks: impl Iterator<Item = (u64, u64)>) -> Vec<(u64, u64)> {
    let mut steps: Vec<(u64, u64)> = Vec::new();
    for (until, records) in locks {
        let same = steps.pop_if(|last| last.0 / LOST_STEP_MS == until / LOST_STEP_MS);
        steps.push((until, records + same.map_or(0, |last| last.1)));
    }
    steps
}

#[cfg(test)]
mod tests {
    use guichet_model::LogId;

    use super::*;

    #[test]
    fn a_removed_queue_tells_when_its_locks_would_have_ended() {
        let id = QueueId { log: LogId(7), group: "g".into() };
        let limit = QueueLimit { applies: true, is_known: true, held: 7 };
        let locks = [(1_100, 1), (1_900, 2), (60_000, 4)];
        let Some(Effect::Limit(_, news)) = limit.last_news(&id, locks.into_iter()) else {
            panic!("it tells nothing")
        };
        assert_eq!(news, LimitNews { queues: -1, held: -7, lost: vec![(1_900, 3), (60_000, 4)] });
    }
}
