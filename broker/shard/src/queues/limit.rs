//! What a queue tells the borrower of its group's limits, which is behind the sessions' lock.

use super::{Demand, QueueId};
use crate::Effect;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LimitNews {
    /// 1 as a queue comes under the limits, and -1 as it leaves them.
    pub queues: i64,
    /// The change in held records, besides those that a fetch took with a permit.
    pub held: i64,
    /// Those whose locks went with the queue.
    pub lost: u64,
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
        self.tell(id, if self.applies { held } else { 0 }, 0)
    }

    pub fn last_news(mut self, id: &QueueId, held: u64) -> Option<Effect> {
        let lost = if std::mem::take(&mut self.applies) { held } else { 0 };
        self.tell(id, 0, lost)
    }

    fn tell(&mut self, id: &QueueId, held: u64, lost: u64) -> Option<Effect> {
        let queues = i64::from(self.applies) - i64::from(self.is_known);
        let news = LimitNews { queues, held: held as i64 - self.held as i64, lost };
        (self.is_known, self.held) = (self.applies, held);
        (news != LimitNews::default()).then(|| Effect::Limit(id.group.clone(), news))
    }
}
