//! The audit log: who failed to log in, was refused, or destroyed or changed something.
//!
//! Each line is one JSON object, logged under [`AUDIT_TARGET`]. [`limiter`] bounds their rate.

mod limiter;
mod line;

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use guichet_model::{ErrorCode, Refusal};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Process;
use limiter::{LeftOut, Limiter, Source};
use line::{Line, Outcome};

/// The `tracing` target whose messages are whole audit lines.
pub const AUDIT_TARGET: &str = "guichet_audit";

/// Who made a request, and from where.
#[derive(Clone, Debug, Default)]
pub struct Actor {
    /// The API, such as `kafka`.
    pub via: &'static str,
    /// Only ever a user that exists. An unknown name may be a password in the wrong place.
    pub user: Option<Arc<str>>,
    pub host: Option<IpAddr>,
    /// What the client calls itself.
    pub client: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum AuditEvent {
    FailedLogin,
    Refusal,
    DeleteTopic,
    DeleteRecords,
    DeleteGroup,
    DeleteOffsets,
    DeleteUser,
    Skip,
    Rewind,
    Redrive,
    Discard,
    RunNow,
    Cancel,
    Send,
    Pause,
    Resume,
    AbortTransaction,
    RemoveMembers,
    AlterSettings,
    AddPartitions,
    MoveReplicas,
    Declare,
    Undeclare,
    RaiseLevel,
    Recover,
    RestoreTopic,
}

pub struct Audit {
    process: Arc<Process>,
    limiter: Mutex<Limiter>,
    has_left_out: Notify,
    left_out: AtomicU64,
}

impl Audit {
    pub(crate) fn new(process: &Arc<Process>) -> Self {
        Self {
            process: Arc::clone(process),
            limiter: Mutex::default(),
            has_left_out: Notify::new(),
            left_out: AtomicU64::new(0),
        }
    }

    /// It is counted in the metrics too. Returns whether its line was written.
    pub fn failed_login(&self, actor: &Actor, cause: impl Display) -> bool {
        self.process.meters.note_failed_login();
        self.write(actor, AuditEvent::FailedLogin, "", &cause, Outcome::Done)
    }

    /// For a request that lacked a right. It is counted in the metrics too.
    pub fn denied(&self, actor: &Actor, target: &str, cause: impl Display) {
        self.process.meters.note_denied_request();
        self.refused(actor, target, cause);
    }

    /// For a request that a quota or a policy turned down.
    pub fn refused(&self, actor: &Actor, target: &str, cause: impl Display) {
        self.write(actor, AuditEvent::Refusal, target, &cause, Outcome::Done);
    }

    /// To be called before the act, and ended with its outcome.
    pub fn begin<'a>(
        &'a self,
        actor: &Actor,
        event: AuditEvent,
        target: impl Display,
        detail: impl Display,
    ) -> Act<'a> {
        let (target, detail) = (target.to_string(), detail.to_string());
        Act { audit: self, actor: actor.clone(), event, target, detail, is_open: true }
    }

    /// How many lines the bound on their rate has cost so far.
    pub fn lines_left_out(&self) -> u64 {
        self.left_out.load(Ordering::Relaxed)
    }

    fn write(
        &self,
        actor: &Actor,
        event: AuditEvent,
        target: &str,
        detail: &dyn Display,
        outcome: Outcome,
    ) -> bool {
        let now = self.process.now();
        self.report_left_out(now.uptime_ms);
        let records = outcome.records().unwrap_or(0);
        if !self.limiter.lock().admit(Source::of(event, actor), records, now.uptime_ms) {
            self.left_out.fetch_add(1, Ordering::Relaxed);
            self.has_left_out.notify_one();
            return false;
        }
        let line = Line::new(now.unix_ms, self.process.id(), event, actor);
        tracing::info!(target: AUDIT_TARGET, "{}", line.about(target, detail, outcome));
        true
    }

    fn report_left_out(&self, uptime_ms: u64) {
        let ended = self.limiter.lock().end_window(uptime_ms);
        for (Source { event, user, host }, LeftOut { lines, records }) in ended {
            let actor = Actor { user, host, ..Actor::default() };
            let line = Line::new(self.process.now().unix_ms, self.process.id(), event, &actor);
            tracing::info!(target: AUDIT_TARGET, "{}", line.standing_for(lines, records));
        }
    }

    /// Or the count of a flood would wait for the next line.
    pub(crate) async fn keep_reporting(&self) {
        loop {
            self.has_left_out.notified().await;
            let end_ms = self.limiter.lock().window_end_ms();
            tokio::time::sleep_until(self.process.instant_at(end_ms)).await;
            self.report_left_out(self.process.now().uptime_ms);
        }
    }

    pub(crate) fn close(&self) {
        self.report_left_out(u64::MAX);
    }
}

/// An act that is under way. If it is dropped, as when its caller hangs up, it may still take
/// effect, and is logged as unconfirmed.
#[must_use]
pub struct Act<'a> {
    audit: &'a Audit,
    actor: Actor,
    event: AuditEvent,
    target: String,
    detail: String,
    is_open: bool,
}

impl Act<'_> {
    pub fn end<T>(self, outcome: &Result<T, Refusal>) {
        use ErrorCode::*;
        let Err(refusal) = outcome else { return self.done() };
        match refusal.code {
            // The change may have been proposed by then.
            RequestTimedOut | NotLeaderOrFollower | NotCoordinator | CoordinatorNotAvailable => {}
            PolicyViolation | TopicDeletionDisabled => {
                self.audit.refused(&self.actor, &self.target, refusal);
                self.cancel();
            }
            _ => self.cancel(),
        }
    }

    pub fn done(mut self) {
        self.close(Outcome::Done);
    }

    /// For an act on so many records. They are counted even if the line is left out.
    pub fn done_to(mut self, records: u64) {
        self.close(Outcome::DoneTo(records));
    }

    /// Nothing was changed.
    pub fn cancel(mut self) {
        self.is_open = false;
    }

    fn close(&mut self, outcome: Outcome) {
        if std::mem::take(&mut self.is_open) {
            self.audit.write(&self.actor, self.event, &self.target, &self.detail, outcome);
        }
    }
}

impl Drop for Act<'_> {
    fn drop(&mut self) {
        self.close(Outcome::Unconfirmed);
    }
}

/// Each request has a clone of its own, which notes one denial however much of the request is denied.
pub struct Denials {
    caller: Arc<(Arc<Audit>, Actor)>,
    has_noted: AtomicBool,
}

impl Denials {
    pub fn new(audit: &Arc<Audit>, actor: Actor) -> Self {
        Self { caller: Arc::new((Arc::clone(audit), actor)), has_noted: AtomicBool::new(false) }
    }

    pub fn note(&self, target: &str, cause: impl Display) {
        if !self.has_noted.swap(true, Ordering::Relaxed) {
            let (audit, actor) = &*self.caller;
            audit.denied(actor, target, cause);
        }
    }
}

impl Clone for Denials {
    fn clone(&self) -> Self {
        Self { caller: Arc::clone(&self.caller), has_noted: AtomicBool::new(false) }
    }
}

impl std::fmt::Debug for Denials {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.caller.1.fmt(formatter)
    }
}
