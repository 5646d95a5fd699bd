//! Who makes a request, what they may do, and the record of what they did.

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;

use guichet_cluster::{Metadata, Rights, User};
use guichet_node::{Actor, AuditEvent, Broker, Throttle};

use crate::{Error, Kind};

static ALL_RIGHTS: Rights = Rights::all();

pub struct Caller {
    pub broker: Broker,
    /// `None` where no login is asked for.
    pub user: Option<Arc<User>>,
    /// `None` for a move task.
    pub host: Option<IpAddr>,
}

impl Caller {
    pub fn user_name(&self) -> Option<&str> {
        self.user.as_ref().map(|user| &*user.name)
    }

    pub fn rights(&self) -> &Rights {
        self.user.as_ref().map_or(&ALL_RIGHTS, |user| &user.rights)
    }

    /// A tenant's user must not touch, or learn of, the names of others.
    pub fn is_within_tenant(&self, metadata: &Metadata, name: &str) -> bool {
        let tenant = self.user.as_ref().and_then(|user| user.tenant.as_ref());
        tenant.is_none_or(|it| metadata.tenants().get(it).is_some_and(|it| it.owns(name)))
    }

    pub fn throttle(&self) -> Throttle {
        self.user.as_ref().map(|user| self.broker.quotas.throttle(user)).unwrap_or_default()
    }

    pub fn require(&self, allowed: bool, what: impl Display) -> Result<(), Error> {
        if allowed { Ok(()) } else { Err(self.denial(what)) }
    }

    pub fn denial(&self, what: impl Display) -> Error {
        let user = self.user_name().unwrap_or_default();
        Kind::AccessDenied.because(format_args!("The user {user} may not {what}."))
    }

    /// For a request that has waited. The client's next is then checked anew.
    pub fn is_unchanged(&self) -> bool {
        self.user.as_ref().is_none_or(|earlier| {
            let metadata = self.broker.metadata();
            metadata.users().get(&earlier.name).is_some_and(|now| Arc::ptr_eq(now, earlier))
        })
    }

    pub fn actor(&self) -> Actor {
        let user = self.user.as_ref().map(|user| Arc::clone(&user.name));
        Actor { via: "sqs", user, host: self.host, client: None }
    }

    /// For an act that destroys something.
    pub async fn audited<T>(
        &self,
        event: AuditEvent,
        queue: &str,
        detail: &str,
        act: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let line = self.broker.audit.begin(&self.actor(), event, queue, detail);
        let outcome = act.await;
        match &outcome {
            Ok(_) => line.done(),
            Err(error) if error.kind.is_senders_fault() => line.cancel(),
            Err(_) => drop(line),
        }
        outcome
    }

    pub fn note_refusal(&self, action: &str, Error { kind, message }: &Error) {
        match kind {
            Kind::AccessDenied => self.broker.audit.denied(&self.actor(), action, message),
            Kind::OverLimit | Kind::UnsupportedOperation | Kind::RequestThrottled => {
                self.broker.audit.refused(&self.actor(), action, message);
            }
            _ => {}
        }
    }
}
