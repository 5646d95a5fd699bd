//! Requests that wait for a log. If its leader resigns, their senders are dropped.

use std::collections::{BTreeMap, VecDeque};

use guichet_model::{LogId, Refusal};
use guichet_replication::Moment;
use tokio::sync::oneshot;

use super::Core;

/// Gives what the state machine made of an entry. An error means that its fate is unknown.
pub(crate) type Applied = oneshot::Receiver<Result<(), Refusal>>;

#[derive(Default)]
pub(super) struct Waiters(BTreeMap<LogId, OfLog>);

#[derive(Default)]
struct OfLog {
    /// By ascending index.
    applied: VecDeque<(u64, oneshot::Sender<Result<(), Refusal>>)>,
    confirmed: VecDeque<(Moment, oneshot::Sender<()>)>,
}

impl Waiters {
    pub fn on_applied(&mut self, log: LogId, index: u64, outcome: &Result<(), Refusal>) {
        let Some(waiting) = self.0.get_mut(&log) else { return };
        while let Some((_, reply)) = waiting.applied.pop_front_if(|(at, _)| *at <= index) {
            let _ = reply.send(outcome.clone());
        }
    }

    pub fn on_confirmed(&mut self, log: LogId, mut is_confirmed: impl FnMut(Moment) -> bool) {
        let Some(waiting) = self.0.get_mut(&log) else { return };
        while let Some((_, reply)) = waiting.confirmed.pop_front_if(|(at, _)| is_confirmed(*at)) {
            let _ = reply.send(());
        }
    }

    pub fn on_resigned(&mut self, log: LogId) {
        self.0.remove(&log);
    }
}

impl Core {
    /// For an entry that this broker has proposed and not yet applied.
    pub(crate) fn when_applied(&mut self, log: LogId, index: u64) -> Applied {
        let (reply, applied) = oneshot::channel();
        let waiting = &mut self.waiters.0.entry(log).or_default().applied;
        waiting.insert(waiting.partition_point(|(at, _)| *at <= index), (index, reply));
        applied
    }

    /// Succeeds once this broker is known to have led the log at some time after this call.
    pub(crate) fn when_confirmed(&mut self, log: LogId) -> oneshot::Receiver<()> {
        let moment = self.replicas.moment();
        self.when_confirmed_since(log, moment)
    }

    pub(crate) fn when_confirmed_since(
        &mut self,
        log: LogId,
        moment: Moment,
    ) -> oneshot::Receiver<()> {
        let (reply, confirmed) = oneshot::channel();
        if self.replicas.confirm(log, moment) {
            let _ = reply.send(());
        } else if self.leads(log) {
            let waiting = &mut self.waiters.0.entry(log).or_default().confirmed;
            waiting.insert(waiting.partition_point(|(at, _)| *at <= moment), (moment, reply));
        }
        confirmed
    }
}
