//! The fetches of one group that wait for records, in the order in which they came.

use std::collections::{BTreeMap, BTreeSet};

use guichet_model::TopicId;
use guichet_queue::Worker;
use tokio::sync::oneshot;

use super::{FetchId, Wake};

#[derive(Default)]
pub(super) struct Line {
    waiters: BTreeMap<FetchId, Waiter>,
    /// By topic, so that waiting costs the same however many partitions a topic has.
    by_topic: BTreeSet<(TopicId, FetchId)>,
    /// Those whose clients visit brokers in turn.
    pub visitors: BTreeSet<FetchId>,
}

pub(super) struct Waiter {
    pub worker: Worker,
    pub topics: Vec<TopicId>,
    pub wake: oneshot::Sender<Wake>,
}

impl Line {
    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn of(&self, topic: TopicId, from: FetchId) -> impl Iterator<Item = (FetchId, &Worker)> {
        let ids = self.by_topic.range((topic, from)..(topic, FetchId::MAX));
        ids.map(|(_, id)| (*id, &self.waiters[id].worker))
    }

    pub fn all(&self) -> impl Iterator<Item = (FetchId, &Worker)> {
        self.waiters.iter().map(|(id, waiter)| (*id, &waiter.worker))
    }

    pub fn join(&mut self, id: FetchId, waiter: Waiter, visits_in_turn: bool) {
        self.by_topic.extend(waiter.topics.iter().map(|&topic| (topic, id)));
        self.visitors.extend(visits_in_turn.then_some(id));
        self.waiters.insert(id, waiter);
    }

    pub fn leave(&mut self, id: FetchId) -> Option<oneshot::Sender<Wake>> {
        let Waiter { topics, wake, .. } = self.waiters.remove(&id)?;
        self.visitors.remove(&id);
        for topic in topics {
            self.by_topic.remove(&(topic, id));
        }
        Some(wake)
    }
}
