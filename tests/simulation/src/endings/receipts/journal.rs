//! What one queue has promised its workers, against which each delivery is held.

use std::collections::{BTreeMap, BTreeSet};

use crate::endings::member::JobId;
use crate::endings::sender::Job;
use crate::world::{clock_spread_ms, now_ms};

/// A broker's clocks move in steps.
const SLACK_MS: i64 = 20;

#[derive(Default)]
pub struct Journal {
    name: &'static str,
    is_ordered: bool,
    keys: BTreeMap<JobId, Option<usize>>,
    /// Whether or not that was confirmed.
    finished: BTreeSet<JobId>,
    /// When that was first confirmed.
    deleted_ms: BTreeMap<JobId, i64>,
    /// By job and number of the receipt.
    hidden: BTreeMap<(JobId, usize), Hidden>,
}

/// A confirmed visibility.
#[derive(Clone, Copy, Debug)]
struct Hidden {
    since_ms: i64,
    confirmed_ms: i64,
    until_ms: i64,
}

impl Hidden {
    /// A later leader reads the end by its own clock.
    fn surely_lasts(&self) -> bool {
        now_ms() < self.until_ms - clock_spread_ms(self.since_ms) - SLACK_MS
    }
}

impl Journal {
    pub fn new(name: &'static str, is_ordered: bool) -> Self {
        Self { name, is_ordered, ..Self::default() }
    }

    pub fn note_sent(&mut self, partition: usize, jobs: &[Job]) {
        let first = self.keys.range((partition, 0)..(partition + 1, 0)).count();
        self.keys.extend((first..).zip(jobs).map(|(offset, job)| ((partition, offset), job.key)));
    }

    pub fn sent_count(&self) -> u64 {
        self.keys.len() as u64
    }

    /// For a job that a request of that time has just brought.
    pub fn check_delivery(&self, job: JobId, asked_ms: i64) {
        let name = self.name;
        if let Some(deleted_ms) = self.deleted_ms.get(&job).filter(|it| **it < asked_ms) {
            panic!("deleted job ran: {name} gave out {job:?}, deleted at {deleted_ms}");
        }
        for (_, hidden) in self.hidden.range((job, 0)..(job, usize::MAX)) {
            assert!(
                asked_ms <= hidden.confirmed_ms || !hidden.surely_lasts(),
                "visible too soon: {name} gave out {job:?} by {}, under {hidden:?}",
                now_ms()
            );
        }
        let waits = |(id, key): &(&JobId, &Option<usize>)| {
            self.is_ordered && **key == self.keys[&job] && !self.finished.contains(id)
        };
        if let Some((earlier, _)) = self.keys.range((job.0, 0)..job).find(waits) {
            panic!("out of turn: {name} gave out {job:?} before {earlier:?} was done");
        }
    }

    /// Returns the number of the receipt.
    pub fn note_receipt(&mut self, job: JobId, asked_ms: i64, lock_ms: u64) -> usize {
        let (number, until_ms) = (self.hidden.len(), asked_ms + lock_ms as i64);
        let hidden = Hidden { since_ms: asked_ms, confirmed_ms: now_ms(), until_ms };
        self.hidden.insert((job, number), hidden);
        number
    }

    /// The change may take effect at any time from now on, whatever the answer.
    pub fn note_change_asked(&mut self, receipt: (JobId, usize), lock_ms: u64) {
        let hidden = self.hidden.get_mut(&receipt).unwrap();
        hidden.until_ms = hidden.until_ms.min(now_ms() + lock_ms as i64);
    }

    pub fn note_changed(&mut self, receipt: (JobId, usize), asked_ms: i64, lock_ms: u64) {
        let hidden = self.hidden.get_mut(&receipt).unwrap();
        (hidden.confirmed_ms, hidden.until_ms) = (now_ms(), asked_ms + lock_ms as i64);
    }

    pub fn note_finished(&mut self, job: JobId) {
        self.finished.insert(job);
    }

    pub fn note_deleted(&mut self, job: JobId) {
        self.deleted_ms.entry(job).or_insert(now_ms());
    }

    pub fn check_superseded(&self, receipt: (JobId, usize)) {
        let (name, hidden) = (self.name, self.hidden[&receipt]);
        assert!(!hidden.surely_lasts(), "receipt refused: by {name}, {receipt:?} under {hidden:?}");
    }

    pub fn check_gone(&self, job: JobId) {
        assert!(self.finished.contains(&job), "vanished: {} no longer has {job:?}", self.name);
    }

    pub fn unfinished(&self) -> Option<String> {
        let job = self.keys.keys().find(|job| !self.finished.contains(job))?;
        Some(format!("undelivered: no worker of {} could finish {job:?}", self.name))
    }
}
