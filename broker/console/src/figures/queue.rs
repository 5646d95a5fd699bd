//! One reading of all share groups, and what is the matter with each.

use std::cmp::Reverse;
use std::sync::Arc;

use guichet_admin::proto::{GroupQueues, QueueFigures};
use guichet_admin::{Note, Severity};
use guichet_node::Broker;
use parking_lot::Mutex;

use super::history::{History, Point};
use crate::view::format::counted;

/// In the order of their ids.
pub struct Queues(pub Vec<Queue>);

pub struct Queue {
    pub group: GroupQueues,
    pub present: Point,
}

impl Queues {
    pub(super) async fn read(broker: Broker, history: Arc<Mutex<History>>) -> Self {
        let mut groups = broker.queues.describe(None).await;
        let now_ms = broker.process.now().unix_ms;
        let record = move || {
            groups.iter_mut().for_each(|it| it.queues.retain(|it| !it.is_left_out));
            let points = history.lock().record(&groups, now_ms);
            let both = groups.into_iter().zip(points);
            Self(both.map(|(group, present)| Queue { group, present }).collect())
        };
        broker.process.blocking(record).await
    }

    pub fn find(&self, id: &str) -> Option<&Queue> {
        self.0.binary_search_by(|it| it.id().cmp(id)).ok().map(|index| &self.0[index])
    }
}

impl Queue {
    pub fn id(&self) -> &str {
        &self.group.group_id
    }

    pub fn total(&self) -> Option<&QueueFigures> {
        self.group.total.as_ref()
    }

    pub fn letters(&self) -> Option<u64> {
        self.total()?.outstanding_letters
    }

    /// Reasons are unknown at feature level 1, and for a queue that SQS made.
    pub fn letters_of(&self, reason: &str) -> Option<u64> {
        let by_reason = &self.group.letters_by_reason;
        let is_known = self.letters()? == by_reason.values().sum::<u64>();
        is_known.then(|| by_reason.get(reason).copied().unwrap_or(0))
    }

    /// The worst first.
    pub fn notes(&self, workers: Option<u32>) -> Vec<Note> {
        let GroupQueues { paused, paused_by, .. } = &self.group;
        let mut notes = self.total().map(QueueFigures::notes).unwrap_or_default();
        if self.total().is_none() {
            notes.push(Note::new(Severity::Trouble, "a leader does not answer"));
        } else if self.letters().is_none() {
            notes.push(Note::new(Severity::Notable, "its dead letters cannot be counted for now"));
        }
        notes.extend(self.group.missing_note());
        // Workers of the SQS API are no members, and show only by what they hold or settle.
        let is_flowing = self.present.get(super::history::Measure::Acknowledged) > Some(0.0);
        let waits = self.total().is_some_and(|it| it.available > 0 && it.acquired == 0);
        if *paused {
            let by = paused_by.as_ref().map(|it| format!(" by {it}")).unwrap_or_default();
            notes.push(Note::new(Severity::Notable, format!("paused{by}")));
        } else if waits && !is_flowing && workers == Some(0) {
            notes.push(Note::new(Severity::Trouble, "jobs wait, and no worker takes them"));
        }
        if let Some(letters @ 1..) = self.letters() {
            notes.push(Note::new(Severity::Notable, counted(letters, "dead letter")));
        }
        notes.sort_by_key(|note| Reverse(note.severity));
        notes
    }
}
