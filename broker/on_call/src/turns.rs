//! Bounds the calls that are under way, and so the memory of their requests and replies. A tenant, or a
//! user without one, has only a part of the turns, so one that sends or reads slowly holds up no other.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use axum::body::Body;
use bytes::Bytes;
use guichet_cluster::User;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const ALL_TURNS: usize = 24;
const OWN_TURNS: usize = 4;

/// A tenant's namespace and an empty name, or the other way round.
type Owner = (Arc<str>, Arc<str>);

pub struct Turns {
    all: Arc<Semaphore>,
    by_owner: Mutex<BTreeMap<Owner, Weak<Semaphore>>>,
}

pub struct Turn {
    _permits: [OwnedSemaphorePermit; 2],
}

/// Part of a reply, which hyper drops once it is sent.
struct Unsent {
    bytes: Bytes,
    _turn: Arc<Turn>,
}

impl Default for Turns {
    fn default() -> Self {
        Self { all: Arc::new(Semaphore::new(ALL_TURNS)), by_owner: Mutex::default() }
    }
}

impl Turns {
    pub async fn take(&self, user: Option<&User>) -> Turn {
        let owner = match user {
            Some(User { tenant: Some(tenant), .. }) => (Arc::clone(tenant), Arc::default()),
            Some(user) => (Arc::default(), Arc::clone(&user.name)),
            None => Owner::default(),
        };
        let own = self.of(owner).acquire_owned().await.expect("it is never closed");
        let shared = Arc::clone(&self.all).acquire_owned().await.expect("it is never closed");
        Turn { _permits: [own, shared] }
    }

    fn of(&self, owner: Owner) -> Arc<Semaphore> {
        let mut by_owner = self.by_owner.lock();
        by_owner.retain(|_, turns| turns.strong_count() > 0);
        by_owner.get(&owner).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turns = Arc::new(Semaphore::new(OWN_TURNS));
            by_owner.insert(owner, Arc::downgrade(&turns));
            turns
        })
    }
}

impl Turn {
    pub fn until_written(self, reply: Body) -> Body {
        let turn = Arc::new(self);
        Body::new(reply.map_frame(move |frame| {
            frame.map_data(|bytes| Bytes::from_owner(Unsent { bytes, _turn: Arc::clone(&turn) }))
        }))
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_tenant_that_reads_no_replies_holds_up_only_itself() {
        let turns = Turns::default();
        let take = |name: &str, tenant: Option<&str>| {
            let user =
                User { name: name.into(), tenant: tenant.map(Into::into), ..User::default() };
            turns.take(Some(&user)).now_or_never()
        };
        let unsent = |_| {
            let mut reply = take("shop_a", Some("shop")).unwrap().until_written("reply".into());
            reply.frame().now_or_never().unwrap()
        };
        let mut unsent = Vec::from_iter((0..OWN_TURNS).map(unsent));
        assert!(take("shop_b", Some("shop")).is_none() && take("shop", None).is_some());
        unsent.pop();
        assert!(take("shop_b", Some("shop")).is_some());
    }
}
