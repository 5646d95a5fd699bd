//! One spell as a coordinator's leader: what it has decided, and the replies that wait for that.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use guichet_groups::classic::{Answer, Ticket};
use guichet_groups::consumer::JobId;
use guichet_groups::lending::Lender;
use tokio::sync::{Notify, oneshot};

use crate::Effect;

/// When it ends, its senders are dropped.
#[derive(Default)]
pub struct Term {
    pub(super) number: u64,
    pub(super) offsets_expired_at: u64,
    pub(super) began_at: u64,
    pub(super) lenders: BTreeMap<String, Lender>,
    /// The index of the metadata that the lenders were last compared with.
    pub(super) loans_checked_at: u64,
    /// `None` while no lender has places out.
    pub(super) loans_age_at: Option<u64>,
    /// Decided, but the log had no room yet.
    pub(super) unproposed: VecDeque<Bytes>,
    /// How many changes were decided, and how many of those are applied.
    pub(super) decided: u64,
    applied: u64,
    /// Each goes out once so many changes are applied.
    replies: VecDeque<(u64, Effect)>,
    tickets_issued: u64,
    waiting: BTreeMap<Ticket, oneshot::Sender<Answer>>,
    /// The requests that wait for each running job.
    job_waiters: BTreeMap<JobId, Vec<oneshot::Sender<()>>>,
    /// Those that wait for the markers of each transactional id.
    marker_waiters: BTreeMap<String, Vec<oneshot::Sender<()>>>,
    /// The fetches that wait for the feed of offsets.
    watchers: Vec<Weak<Notify>>,
}

impl Term {
    pub(super) fn new(number: u64, uptime_ms: u64) -> Self {
        Self {
            number,
            offsets_expired_at: uptime_ms,
            began_at: uptime_ms,
            loans_age_at: Some(uptime_ms),
            ..Self::default()
        }
    }

    pub fn issue_ticket(&mut self) -> (Ticket, oneshot::Receiver<Answer>) {
        self.tickets_issued += 1;
        let (ticket, (reply, answer)) = (Ticket(self.tickets_issued), oneshot::channel());
        self.waiting.insert(ticket, reply);
        (ticket, answer)
    }

    /// The job must be running.
    pub fn when_finished(&mut self, job: JobId) -> oneshot::Receiver<()> {
        let (reply, finished) = oneshot::channel();
        self.job_waiters.entry(job).or_default().push(reply);
        finished
    }

    /// The id's markers must be on their way.
    pub fn when_completed(&mut self, transactional_id: &str) -> oneshot::Receiver<()> {
        let (reply, completed) = oneshot::channel();
        let waiters = self.marker_waiters.entry(transactional_id.into()).or_default();
        waiters.retain(|it| !it.is_closed());
        waiters.push(reply);
        completed
    }

    pub(super) fn note_completed(&mut self, transactional_id: &str, effects: &mut Vec<Effect>) {
        let waiters = self.marker_waiters.remove(transactional_id);
        effects.extend(waiters.into_iter().flatten().map(Effect::Done));
    }

    pub(super) fn watch(&mut self, watcher: &Arc<Notify>) {
        if self.watchers.len() == self.watchers.capacity() {
            self.watchers.retain(|watcher| watcher.strong_count() > 0);
        }
        self.watchers.push(Arc::downgrade(watcher));
    }

    pub(super) fn wake_watchers(&mut self, effects: &mut Vec<Effect>) {
        effects.extend(self.watchers.drain(..).filter_map(|it| it.upgrade()).map(Effect::Notify));
    }

    pub(super) fn note_finished(&mut self, job: JobId, effects: &mut Vec<Effect>) {
        effects.extend(self.job_waiters.remove(&job).into_iter().flatten().map(Effect::Done));
    }

    /// The result ends once all that was decided so far is applied.
    pub(super) fn take(
        &mut self,
        changes: Vec<Bytes>,
        answers: Vec<(Ticket, Answer)>,
        effects: &mut Vec<Effect>,
    ) -> oneshot::Receiver<()> {
        self.decided += changes.len() as u64;
        self.unproposed.extend(changes);
        for (ticket, answer) in answers {
            if let Some(reply) = self.waiting.remove(&ticket) {
                self.replies.push_back((self.decided, Effect::Answer(reply, answer)));
            }
        }
        let (reply, committed) = oneshot::channel();
        self.replies.push_back((self.decided, Effect::Done(reply)));
        self.release_replies(effects);
        committed
    }

    pub(super) fn note_applied(&mut self, effects: &mut Vec<Effect>) {
        self.applied += 1;
        self.release_replies(effects);
    }

    fn release_replies(&mut self, effects: &mut Vec<Effect>) {
        while let Some((_, reply)) = self.replies.pop_front_if(|(after, _)| *after <= self.applied)
        {
            effects.push(reply);
        }
    }
}
