//! A fetch's part of its group's limits. Without a limit, nothing here takes a lock.

use guichet_groups::lending::Permit;
use guichet_queue::Worker;

use super::Queues;

/// Dropping it gives back what was not spent.
pub(super) struct FetchPermit<'a> {
    queues: &'a Queues,
    worker: Worker,
    permit: Option<Permit>,
    /// What the scan has taken so far. `None` once the borrower has been told.
    taken: Option<u64>,
}

impl<'a> FetchPermit<'a> {
    pub fn new(queues: &'a Queues, worker: &Worker, permit: Permit) -> Self {
        Self { queues, worker: worker.clone(), permit: Some(permit), taken: Some(0) }
    }

    pub fn records(&self) -> u64 {
        self.permit.as_ref().map_or(0, Permit::records)
    }

    pub fn note_taken(&mut self, records: u64) {
        self.taken = Some(records);
    }

    /// The scan is over. Returns the permit if it took anything.
    pub fn filled(mut self) -> Option<Self> {
        self.fill();
        (self.records() > 0).then_some(self)
    }

    /// Returns whether so many records may be sent.
    pub fn spend(mut self, records: u64) -> bool {
        self.finish(records)
    }

    fn fill(&mut self) {
        let Self { queues, worker, permit, taken } = self;
        if let (Some(permit), Some(taken)) = (permit.as_mut(), taken.take())
            && permit.records() > 0
        {
            let (sessions, process) = (&queues.shards.sessions, &queues.process);
            sessions.with(&worker.group, |it| it.fill_permit(worker, permit, taken, process.now()));
        }
    }

    fn finish(&mut self, records: u64) -> bool {
        self.fill();
        let (Queues { shards, process, .. }, group) = (self.queues, &self.worker.group);
        self.permit.take().filter(|it| it.records() > 0).is_some_and(|permit| {
            shards.sessions.with(group, |it| it.spend_permit(group, permit, records, process.now()))
        })
    }
}

impl Drop for FetchPermit<'_> {
    fn drop(&mut self) {
        self.finish(0);
    }
}
