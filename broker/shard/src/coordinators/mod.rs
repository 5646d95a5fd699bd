//! Runs the group coordinators that this broker hosts: proposes what they decide, keeps their
//! timers, and holds replies back until what they depend on is committed.

mod catalog;
mod lending;
mod term;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use guichet_cluster::Purpose;
use guichet_groups::consumer::Assignment;
use guichet_groups::transactions::Ending;
use guichet_groups::{ActiveCoordinator, Applied, Coordinator, Output};
use guichet_log::{Body, Entry};
use guichet_model::{ErrorCode, LogId, Now, Refusal};
use guichet_replication::{DecodedState, Deferred};
use tokio::sync::{Notify, oneshot};

use crate::timers::Timers;
use crate::{Logs, StateMachines, Task, Unreadable, restore};
pub use catalog::MetadataCatalog;
pub use lending::{LeaseRequest, limits_of};
pub use term::Term;

const RETRY_MS: u64 = 50;

#[derive(Default)]
pub struct Coordinators {
    by_log: BTreeMap<LogId, Hosted>,
    timers: Timers<LogId>,
}

/// One coordinator log's replica.
#[derive(Default)]
struct Hosted {
    machine: Coordinator,
    term: Option<Term>,
}

impl Coordinators {
    /// The coordinator, while it leads in this term and waits for newer metadata.
    pub fn awaiting_metadata(&mut self, log: LogId, term: u64) -> Option<&mut Coordinator> {
        let hosted = self.by_log.get_mut(&log)?;
        (hosted.term.as_ref()?.number == term && hosted.machine.awaits_catalog())
            .then_some(&mut hosted.machine)
    }

    /// What the log has committed and the term in which this broker leads it, if it does.
    pub fn applied(&self, log: LogId) -> Option<(Applied, u64)> {
        let hosted = self.by_log.get(&log)?;
        Some((hosted.machine.applied(), hosted.term.as_ref()?.number))
    }

    /// `watcher` is notified once, when the feed of offsets grows or this broker stops leading.
    pub fn watch_feed(&mut self, log: LogId, watcher: &Arc<Notify>) {
        if let Some(Hosted { term: Some(term), .. }) = self.by_log.get_mut(&log) {
            term.watch(watcher);
        }
    }

    /// Does what is due. Also for when the leadership or the metadata has changed.
    pub fn run(&mut self, logs: &mut Logs, log: LogId, now: Now) {
        let interval_ms = logs.metadata.settings().offsets_retention_check_interval_ms;
        let idle_ms = logs.metadata.settings().transactional_id_expiration_ms;
        self.end_loans(logs, log);
        self.age_loans(logs, log, now);
        self.flush(logs, log, now);
        // A refusal means that it does not lead, or will be run again when it can serve.
        let _ = self.serve(logs, log, now, |active, term| {
            if term.offsets_expired_at.saturating_add(interval_ms) <= now.uptime_ms {
                term.offsets_expired_at = now.uptime_ms;
                active.start_expiry();
            }
            active.run_timers();
            if let [first, others @ ..] = &active.transactions().run_timers(idle_ms)[..] {
                let (transactional_id, others) = (first.as_str(), others.len());
                tracing::warn!(transactional_id, others, "aborted a transaction that timed out");
            }
        });
    }

    /// Returns the result, and when it may be told to a client.
    pub fn serve<T>(
        &mut self,
        logs: &mut Logs,
        log: LogId,
        now: Now,
        work: impl FnOnce(&mut ActiveCoordinator, &mut Term) -> T,
    ) -> Result<(T, oneshot::Receiver<()>), Refusal> {
        let term = self.by_log.get(&log).and_then(|hosted| hosted.term.as_ref());
        if term.is_some_and(|term| !term.unproposed.is_empty()) {
            return Err(
                ErrorCode::CoordinatorLoadInProgress.because("The coordinator is overloaded.")
            );
        }
        self.decide(logs, log, now, work)
    }

    /// Takes the result even while overloaded, since its group starts no other job until then.
    pub fn finish_job(&mut self, logs: &mut Logs, log: LogId, assignment: Assignment, now: Now) {
        let job = assignment.job();
        // A refusal means that the job's term is over.
        let _ = self.decide(logs, log, now, |active, _| active.finish_job(assignment));
        if let Some(Hosted { term: Some(term), .. }) = self.by_log.get_mut(&log) {
            term.note_finished(job, &mut logs.effects);
        }
    }

    /// Every participant has stored the marker. Whoever waited for that may go on at once, since
    /// what it decides follows in the same log.
    pub fn complete_transaction(&mut self, logs: &mut Logs, log: LogId, ending: &Ending, now: Now) {
        let (id, number) = (&ending.transactional_id, ending.marker.number);
        // After a refusal, the next leader writes the markers again.
        let _ = self.decide(logs, log, now, |active, _| active.transactions().complete(id, number));
        if let Some(Hosted { term: Some(term), .. }) = self.by_log.get_mut(&log) {
            term.note_completed(id, &mut logs.effects);
        }
    }

    pub fn leads_in(&self, log: LogId, term: u64) -> bool {
        self.by_log.get(&log).and_then(|it| it.term.as_ref()).is_some_and(|it| it.number == term)
    }

    /// Rises with each change that this leader decides.
    pub fn decided(&self, log: LogId) -> Option<u64> {
        Some(self.by_log.get(&log)?.term.as_ref()?.decided)
    }

    fn decide<T>(
        &mut self,
        logs: &mut Logs,
        log: LogId,
        now: Now,
        work: impl FnOnce(&mut ActiveCoordinator, &mut Term) -> T,
    ) -> Result<(T, oneshot::Receiver<()>), Refusal> {
        let Some(Hosted { machine, term: Some(term) }) = self.by_log.get_mut(&log) else {
            return Err(not_coordinator());
        };
        let catalog = MetadataCatalog(&logs.metadata);
        let result = work(&mut machine.serve(&catalog, now)?, term);
        let Output { changes, answers, jobs, endings } = machine.take_output();
        for job in jobs {
            let metadata = Arc::clone(&logs.metadata);
            logs.start(Task::Assign { log, job: Box::new(job), metadata });
        }
        let committed = term.take(changes, answers, &mut logs.effects);
        for ending in endings {
            let committed = term.take(Vec::new(), Vec::new(), &mut logs.effects);
            logs.start(Task::WriteMarkers { log, term: term.number, ending, committed });
        }
        self.flush(logs, log, now);
        Ok((result, committed))
    }

    /// Proposes what the log has room for, and sets the timer.
    fn flush(&mut self, logs: &mut Logs, log: LogId, now: Now) {
        let Some(Hosted { machine, term: Some(term) }) = self.by_log.get_mut(&log) else { return };
        while let Some(change) = term.unproposed.front()
            && logs.propose(log, change.clone()).is_ok()
        {
            term.unproposed.pop_front();
        }
        let interval_ms = logs.metadata.settings().offsets_retention_check_interval_ms;
        let due_at = if term.unproposed.is_empty() && !machine.awaits_catalog() {
            let expiry_at = term.offsets_expired_at.saturating_add(interval_ms);
            machine.next_timer().into_iter().chain(term.loans_age_at).fold(expiry_at, u64::min)
        } else {
            now.uptime_ms + RETRY_MS
        };
        self.timers.set_by(&log, due_at);
    }
}

impl StateMachines for Coordinators {
    fn start(&mut self, log: LogId, _: Purpose) {
        self.by_log.insert(log, Hosted::default());
    }

    fn stop(&mut self, logs: &mut Logs, log: LogId) {
        logs.drop_later(self.by_log.remove(&log));
    }

    fn restore(
        &mut self,
        logs: &mut Logs,
        log: LogId,
        _: u64,
        state: DecodedState,
    ) -> Result<(), Unreadable> {
        if let Some(hosted) = self.by_log.get_mut(&log) {
            logs.drop_later(std::mem::replace(&mut hosted.machine, restore::unwrap(state)?));
        }
        Ok(())
    }

    fn snapshot(&self, _: &Logs, log: LogId) -> Option<Deferred<Bytes>> {
        Some(Box::new(self.by_log.get(&log)?.machine.snapshot()))
    }

    fn apply(
        &mut self,
        logs: &mut Logs,
        log: LogId,
        entry: &Entry,
        _: Now,
    ) -> Result<Result<(), Refusal>, Unreadable> {
        if let Body::Command(change) = Body::decode(&entry.data)?
            && let Some(Hosted { machine, term }) = self.by_log.get_mut(&log)
        {
            let fed = machine.feed_position();
            machine.apply(&change)?;
            if let Some(term) = term {
                term.note_applied(&mut logs.effects);
                if machine.feed_position() != fed {
                    term.wake_watchers(&mut logs.effects);
                }
            }
        }
        Ok(Ok(()))
    }

    fn lead(&mut self, logs: &mut Logs, log: LogId, term: u64, now: Now) {
        let Some(hosted) = self.by_log.get_mut(&log) else { return };
        hosted.machine.lead(term);
        hosted.term = Some(Term::new(term, now.uptime_ms));
        self.run(logs, log, now);
        if self.awaiting_metadata(log, term).is_some() {
            logs.start(Task::CatchUpCoordinator { log, term });
        }
    }

    fn resign(&mut self, logs: &mut Logs, log: LogId) {
        if let Some(hosted) = self.by_log.get_mut(&log) {
            logs.drop_later(hosted.machine.resign());
            if let Some(mut term) = hosted.term.take() {
                term.wake_watchers(&mut logs.effects);
            }
        }
    }

    fn next_due_at(&self) -> Option<u64> {
        self.timers.next_due_at()
    }

    fn fire_timers(&mut self, logs: &mut Logs, now: Now) {
        if let Some(log) = self.timers.pop_due(now.uptime_ms) {
            self.run(logs, log, now);
        }
    }
}

pub fn not_coordinator() -> Refusal {
    ErrorCode::NotCoordinator.because("This broker is not the coordinator of the group.")
}
