//! What the requests and replies of all connections may take together. Each tenant, or user without
//! one, has a third of that at most. So one that sends or reads slowly holds up no other.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A message of 1 MiB takes up to six times that in JSON.
pub const MAX_BODY_BYTES: usize = 8 << 20;
/// Such as a receive, or a batch of deletes. These are not counted.
pub const SMALL_BYTES: usize = 8 << 10;
const SHARES: usize = 3;
/// How many replies one share may be making whose size is not known yet.
const REPLIES_AT_ONCE: usize = 64;

pub struct Memory {
    requests: Arc<Semaphore>,
    /// For the first request of a connection, which may turn out to be a stranger's.
    unproven_requests: Arc<Semaphore>,
    replies: Arc<Semaphore>,
    shares: Mutex<BTreeMap<Owner, Weak<Share>>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Named(Box<str>),
    Unproven(IpAddr),
}

pub struct Share {
    /// Its own budget, and the one that it has in common with others.
    requests: [Arc<Semaphore>; 2],
    replies: [Arc<Semaphore>; 2],
    turns: Arc<Semaphore>,
}

/// Dropping it gives the memory back.
pub struct Reservation {
    _permits: Vec<OwnedSemaphorePermit>,
}

struct Reply {
    bytes: Vec<u8>,
    _memory: Reservation,
}

fn budget(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits))
}

impl Default for Memory {
    fn default() -> Self {
        let [requests, unproven_requests, replies] = [SHARES * MAX_BODY_BYTES; 3].map(budget);
        Self { requests, unproven_requests, replies, shares: Mutex::default() }
    }
}

impl Memory {
    pub fn share_of(&self, owner: Owner) -> Arc<Share> {
        let mut shares = self.shares.lock();
        if let Some(share) = shares.get(&owner).and_then(Weak::upgrade) {
            return share;
        }
        let requests = match owner {
            Owner::Named(_) => &self.requests,
            Owner::Unproven(_) => &self.unproven_requests,
        };
        let share = Arc::new(Share {
            requests: [budget(MAX_BODY_BYTES), Arc::clone(requests)],
            replies: [budget(MAX_BODY_BYTES), Arc::clone(&self.replies)],
            turns: budget(REPLIES_AT_ONCE),
        });
        shares.retain(|_, share| share.strong_count() > 0);
        shares.insert(owner, Arc::downgrade(&share));
        share
    }
}

impl Share {
    pub async fn for_request(&self, bytes: usize) -> Reservation {
        reserve(&self.requests, bytes).await
    }

    /// To be taken before a large reply is made, and kept until it is counted.
    pub async fn turn(&self) -> Reservation {
        Reservation {
            _permits: Arc::clone(&self.turns).acquire_owned().await.into_iter().collect(),
        }
    }

    /// It counts until the connection has written it.
    pub async fn count_reply(&self, bytes: Vec<u8>) -> Bytes {
        let _memory = reserve(&self.replies, bytes.len()).await;
        Bytes::from_owner(Reply { bytes, _memory })
    }
}

async fn reserve(budgets: &[Arc<Semaphore>; 2], bytes: usize) -> Reservation {
    let mut _permits = Vec::new();
    if bytes > SMALL_BYTES {
        for budget in budgets {
            _permits.extend(
                Arc::clone(budget).acquire_many_owned(bytes.min(MAX_BODY_BYTES) as u32).await,
            );
        }
    }
    Reservation { _permits }
}

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_user_that_reads_no_replies_holds_up_only_itself() {
        let memory = Memory::default();
        let [stalled, other] =
            ["stalled", "other"].map(|it| memory.share_of(Owner::Named(it.into())));
        let reply = |share: &Share| share.count_reply(vec![0; MAX_BODY_BYTES]).now_or_never();
        let unread = reply(&stalled);
        assert!(unread.is_some() && reply(&stalled).is_none() && reply(&other).is_some());
        drop(unread);
        assert!(reply(&stalled).is_some());
    }

    #[test]
    fn a_stranger_that_sends_slowly_holds_up_no_other_host() {
        let memory = Memory::default();
        let [slow, other] =
            [1, 2].map(|it| memory.share_of(Owner::Unproven([10, 0, 0, it].into())));
        let request = |share: &Share| share.for_request(MAX_BODY_BYTES).now_or_never();
        let held = request(&slow);
        assert!(held.is_some() && request(&slow).is_none() && request(&other).is_some());
    }
}
