//! Runs the group coordinators that this broker hosts: proposes what they decide, keeps their
//! timers, and holds replies back until what they depend on is committed.

mod catalog;
mod headcount;
mod requests;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use guichet_groups::classic::{Answer, Ticket};
use guichet_groups::{Coordinator, FormatError, Serving};
use guichet_log::Body;
use guichet_model::{ErrorCode, LogId, Now, Refusal};
use tokio::sync::oneshot;

use crate::Broker;
use crate::core::{Core, Effect, Timer};
use catalog::MetadataCatalog;
pub use headcount::Headcount;
pub(crate) use headcount::service;
pub use requests::ShareGroupCheck;

const RETRY_MS: u64 = 50;

/// One coordinator log's replica.
#[derive(Default)]
pub(crate) struct Hosted {
    machine: Coordinator,
    term: Option<Term>,
}

/// One spell as leader. When it ends, its senders are dropped.
#[derive(Default)]
struct Term {
    number: u64,
    /// How many changes were decided, and how many of those are applied.
    decided: u64,
    applied: u64,
    /// Decided, but the log had no room yet.
    unproposed: VecDeque<Bytes>,
    /// Each goes out once so many changes are applied.
    held: VecDeque<(u64, Held)>,
    tickets_issued: u64,
    waiting: BTreeMap<Ticket, oneshot::Sender<Answer>>,
    offsets_expired_at: u64,
}

enum Held {
    Reply(oneshot::Sender<()>),
    Answer(oneshot::Sender<Answer>, Answer),
}

impl Hosted {
    pub fn restore(&mut self, checkpoint: &[u8]) -> Result<(), FormatError> {
        let is_new = checkpoint.is_empty();
        self.machine =
            if is_new { Coordinator::default() } else { Coordinator::restore(checkpoint)? };
        Ok(())
    }

    pub fn checkpoint(&self) -> Bytes {
        self.machine.checkpoint()
    }

    pub fn apply(&mut self, change: &[u8]) -> Result<(), FormatError> {
        self.machine.apply(change)?;
        if let Some(term) = &mut self.term {
            term.applied += 1;
            term.release();
        }
        Ok(())
    }

    pub fn resign(&mut self) {
        self.machine.resign();
        self.term = None;
    }
}

impl Term {
    fn hold(&mut self, held: Held) {
        self.held.push_back((self.decided, held));
        self.release();
    }

    fn release(&mut self) {
        while let Some((_, held)) = self.held.pop_front_if(|(after, _)| *after <= self.applied) {
            // A send fails if the client has hung up.
            match held {
                Held::Reply(reply) => _ = reply.send(()),
                Held::Answer(reply, answer) => _ = reply.send(answer),
            }
        }
    }

    fn issue_ticket(&mut self) -> (Ticket, oneshot::Receiver<Answer>) {
        self.tickets_issued += 1;
        let (ticket, (reply, answer)) = (Ticket(self.tickets_issued), oneshot::channel());
        self.waiting.insert(ticket, reply);
        (ticket, answer)
    }

    fn when_committed(&mut self) -> oneshot::Receiver<()> {
        let (reply, committed) = oneshot::channel();
        self.hold(Held::Reply(reply));
        committed
    }
}

impl Core {
    pub(crate) fn lead_coordinator(&mut self, log: LogId, term: u64, now: Now) {
        let Some(hosted) = self.coordinators.get_mut(&log) else { return };
        hosted.machine.lead();
        hosted.term =
            Some(Term { number: term, offsets_expired_at: now.uptime_ms, ..Term::default() });
        self.run_coordinator(log, now);
        if self.loading_coordinator(log, term).is_some() {
            self.effects.push(Effect::CatchUpCoordinator { log, term });
        }
    }

    fn loading_coordinator(&mut self, log: LogId, term: u64) -> Option<&mut Coordinator> {
        let hosted = self.coordinators.get_mut(&log)?;
        (hosted.term.as_ref()?.number == term && hosted.machine.is_loading())
            .then_some(&mut hosted.machine)
    }

    /// Does what is due. Also for when the leadership or the metadata has changed.
    pub(crate) fn run_coordinator(&mut self, log: LogId, now: Now) {
        let interval_ms = self.metadata.settings().offsets_retention_check_interval_ms;
        self.flush_coordinator(log, now);
        // A refusal means that it does not lead, or will be run again when it can serve.
        let _ = self.coordinate(log, now, |serving, term| {
            serving.run_timers();
            if term.offsets_expired_at.saturating_add(interval_ms) <= now.uptime_ms {
                term.offsets_expired_at = now.uptime_ms;
                serving.expire_offsets();
            }
        });
    }

    /// Returns the result, and when it may be told to a client.
    fn coordinate<T>(
        &mut self,
        log: LogId,
        now: Now,
        work: impl FnOnce(&mut Serving, &mut Term) -> T,
    ) -> Result<(T, oneshot::Receiver<()>), Refusal> {
        let Some(Hosted { machine, term: Some(term) }) = self.coordinators.get_mut(&log) else {
            return Err(not_coordinator());
        };
        if !term.unproposed.is_empty() {
            return Err(
                ErrorCode::CoordinatorLoadInProgress.because("The coordinator is overloaded.")
            );
        }
        let catalog = MetadataCatalog(&self.metadata);
        let result = work(&mut machine.serve(&catalog, now)?, term);
        let output = machine.take_output();
        term.decided += output.changes.len() as u64;
        term.unproposed.extend(output.changes);
        for (ticket, answer) in output.answers {
            if let Some(reply) = term.waiting.remove(&ticket) {
                term.hold(Held::Answer(reply, answer));
            }
        }
        let committed = term.when_committed();
        self.flush_coordinator(log, now);
        Ok((result, committed))
    }

    /// Proposes what the log has room for, and sets the timer.
    fn flush_coordinator(&mut self, log: LogId, now: Now) {
        let Some(Hosted { machine, term: Some(term) }) = self.coordinators.get_mut(&log) else {
            return;
        };
        while let Some(change) = term.unproposed.front()
            && self.replicas.propose(log, Body::Command(change.clone()).encode()).is_ok()
        {
            term.unproposed.pop_front();
        }
        let interval_ms = self.metadata.settings().offsets_retention_check_interval_ms;
        let due_at = if term.unproposed.is_empty() && !machine.is_loading() {
            let expiry_at = term.offsets_expired_at.saturating_add(interval_ms);
            machine.next_timer().map_or(expiry_at, |at| at.min(expiry_at))
        } else {
            now.uptime_ms + RETRY_MS
        };
        self.timers.set(Timer::Coordinator(log), Some(due_at));
    }
}

impl Broker {
    pub(crate) async fn catch_up_coordinator(self, log: LogId, term: u64) {
        while self.with(|core, _| core.loading_coordinator(log, term).is_some()) {
            // It fails only after seconds.
            if self.sync_metadata().await.is_ok() {
                self.with(|core, now| {
                    core.loading_coordinator(log, term)
                        .into_iter()
                        .for_each(Coordinator::trust_catalog);
                    core.run_coordinator(log, now);
                });
                return;
            }
        }
    }
}

fn not_coordinator() -> Refusal {
    ErrorCode::NotCoordinator.because("This broker is not the coordinator of the group.")
}
