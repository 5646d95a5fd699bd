//! What somebody on call may see and do. The admin API, users' commands and the console all come
//! through here, so each ability has one check of rights and one audit line.
//!
//! [`log_in`] finds the user, and an [`OnCall`] acts for it during one request. Its predicates are in
//! `rights`, the calls that only look in `looking`, and those that change something in `acting`.

mod acting;
mod login;
mod looking;
mod rights;
mod selection;
mod turns;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use guichet_cluster::User;
use guichet_node::{Actor, Broker, Flow, Throttle};
use tonic::Status;

pub use login::{current_user, log_in};
pub use turns::{Turn, Turns};

/// A call that would wait longer for its quota is refused.
const MAX_THROTTLE: Duration = Duration::from_secs(2);

/// One caller. It keeps the rights that it was made with, so make one for each request.
///
/// A call that lacks a right fails with `PERMISSION_DENIED`, which the audit log notes.
#[derive(Clone)]
pub struct OnCall {
    broker: Broker,
    user: Option<Arc<User>>,
    actor: Actor,
}

impl OnCall {
    /// For the cluster's token, and for a port that asks for no login.
    pub fn unrestricted(broker: Broker, actor: Actor) -> Self {
        Self { broker, user: None, actor }
    }

    pub fn of_user(broker: Broker, user: Arc<User>, actor: Actor) -> Self {
        let actor = Actor { user: Some(Arc::clone(&user.name)), ..actor };
        Self { broker, user: Some(user), actor }
    }

    pub fn user(&self) -> Option<&User> {
        self.user.as_deref()
    }

    pub fn user_name(&self) -> Option<&str> {
        self.user.as_ref().map(|user| &*user.name)
    }

    /// Notes a denial. `what` follows "may not", and names the missing right.
    pub fn deny(&self, target: &str, what: impl Display) -> Status {
        let message = match self.user_name() {
            Some(name) => format!("user {name} may not {what}"),
            None => format!("a caller of this port may not {what}"),
        };
        self.broker.audit.denied(&self.actor, target, &message);
        Status::permission_denied(message)
    }

    /// Waits until the caller's quota has room. The result is to be charged with what it then takes.
    async fn await_quota(&self, flow: Flow, target: &str) -> Result<Throttle, Status> {
        let throttle = self.user.as_ref().map(|user| self.broker.quotas.throttle(user));
        let throttle = throttle.unwrap_or_default();
        if throttle.wait(flow, MAX_THROTTLE).await.is_zero() {
            return Ok(throttle);
        }
        let cause = match flow {
            Flow::Produce => "the quota produceBytesPerSecond is used up",
            Flow::Consume => "the quota consumeBytesPerSecond is used up",
        };
        self.broker.audit.refused(&self.actor, target, cause);
        Err(Status::resource_exhausted(cause))
    }
}
