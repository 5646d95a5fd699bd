//! Who makes a request, and what they may do.

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;

use guichet_cluster::{Rights, User};
use guichet_node::Broker;

use crate::{Error, Kind};

static ALL_RIGHTS: Rights = Rights::all();

pub struct Caller {
    pub broker: Broker,
    /// `None` where no login is asked for.
    user: Option<Arc<User>>,
    pub host: IpAddr,
}

impl Caller {
    pub fn new(broker: Broker, user: Option<Arc<User>>, host: IpAddr) -> Self {
        Self { broker, user, host }
    }

    pub fn user_name(&self) -> Option<&str> {
        self.user.as_ref().map(|user| &*user.name)
    }

    pub fn rights(&self) -> &Rights {
        self.user.as_ref().map_or(&ALL_RIGHTS, |user| &user.rights)
    }

    pub fn require(&self, allowed: bool, what: impl Display) -> Result<(), Error> {
        if allowed {
            return Ok(());
        }
        let user = self.user_name().unwrap_or_default();
        Err(Kind::AccessDenied.because(format_args!("The user {user} may not {what}.")))
    }

    /// For a request that has waited.
    pub fn check_unchanged(&self) -> Result<(), Error> {
        let Some(earlier) = &self.user else { return Ok(()) };
        let metadata = self.broker.metadata();
        let is_same = |now: &Arc<User>| {
            Arc::ptr_eq(now, earlier)
                || (now.continues(earlier) && now.sqs_secret == earlier.sqs_secret)
        };
        let goes_on = metadata.users().get(&earlier.name).is_some_and(is_same);
        self.require(goes_on, "go on waiting, as its rights or its secrets have changed")
    }
}
