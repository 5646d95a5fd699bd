use std::fmt::Display;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use guichet_model::{ErrorCode, Refusal};
use guichet_node::{Act, Actor, AuditEvent, Broker, Throttle};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::server::{Budgets, Reservation};
use crate::{Access, ListenerName};

/// What a handler knows besides its request.
#[derive(Clone)]
pub struct Context {
    pub broker: Broker,
    /// The version of the request, in which the reply will be written too.
    pub version: i16,
    /// Rises with each connection that a broker process accepts.
    pub connection_id: u64,
    /// Empty if the client gave none.
    pub client_id: Arc<str>,
    pub host: IpAddr,
    pub listener: ListenerName,
    pub access: Access,
    /// Whether ApiVersions named Kafka's Java client. Unset if it named no software.
    pub is_java: Arc<OnceLock<bool>>,
    /// Its tenant's share, if its user has a tenant.
    pub(crate) budgets: Arc<Budgets>,
    pub(crate) throttle: Arc<Throttle>,
    /// The turn that the reply that is being made has taken. It lasts until that is written.
    pub(crate) large_read: Arc<Mutex<Option<Reservation>>>,
    /// Ends once the latest Produce of a transaction has proposed its batches.
    pub(crate) last_transactional_produce: Arc<Mutex<Option<oneshot::Receiver<()>>>>,
    /// The connection ends after the reply that is being made.
    pub(crate) is_sent_away: Arc<AtomicBool>,
}

impl Context {
    /// For a broker that is out of touch and lacks an answer. Clients keep asking on a connection
    /// that they have, and turn to another broker only when it closes.
    pub(crate) fn send_away(&self) {
        self.is_sent_away.store(true, Ordering::Relaxed);
    }

    pub(crate) fn actor(&self) -> Actor {
        Actor {
            via: "kafka",
            user: self.access.user().map(|user| Arc::clone(&user.name)),
            host: Some(self.host),
            client: Some(Arc::clone(&self.client_id)),
        }
    }

    /// See [`guichet_node::Audit::begin`].
    pub(crate) fn begin(
        &self,
        event: AuditEvent,
        target: impl Display,
        detail: impl Display,
    ) -> Act<'_> {
        self.broker.audit.begin(&self.actor(), event, target, detail)
    }

    /// Audits a refusal that is due to a quota or a policy. [`Access`] does so for rights.
    pub(crate) fn note_policy(&self, target: &str, refusal: &Refusal) {
        if matches!(refusal.code, ErrorCode::PolicyViolation | ErrorCode::TopicDeletionDisabled) {
            self.broker.audit.refused(&self.actor(), target, refusal);
        }
    }

    /// The client's address as Kafka shows it in a group's description.
    pub fn client_host(&self) -> String {
        format!("/{}", self.host)
    }

    /// How many bytes of records a reply may hold when the client asked for `max_bytes`: fewer
    /// while slow readers fill the broker's memory, or under a quota. One batch may always go out.
    pub fn reply_allowance(&self, max_bytes: i32) -> usize {
        let allowance = self.budgets.reply_allowance().min(self.throttle.reply_bytes());
        usize::try_from(max_bytes).unwrap_or(0).min(allowance)
    }
}
