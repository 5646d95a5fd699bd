//! What the requests and replies of all connections may take together.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit, watch};

/// A message of 1 MiB takes up to six times that in JSON.
pub const MAX_BODY_BYTES: usize = 8 << 20;
/// Such as a receive, or a batch of deletes. These are not counted.
const SMALL_BYTES: usize = 4 << 10;
const REQUEST_BYTES: usize = 3 * MAX_BODY_BYTES;
/// Of replies that clients have not read yet. Past it, only users who have none are served.
const REPLY_BYTES: usize = 32 << 20;

/// What the requests of one tenant or user may take, so that its slow senders hold up no other.
pub type Share = Arc<Semaphore>;

pub struct Memory {
    requests: Semaphore,
    shares: Mutex<BTreeMap<Box<str>, Weak<Semaphore>>>,
    /// For the first request of a connection, which may turn out to be a stranger's.
    unproven_requests: Semaphore,
    unread: watch::Sender<Unread>,
}

#[derive(Default)]
struct Unread {
    total: usize,
    by_user: BTreeMap<Arc<str>, usize>,
}

/// Counts as unread until the connection drops it.
struct Reply {
    bytes: Vec<u8>,
    user: Arc<str>,
    unread: watch::Sender<Unread>,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            requests: Semaphore::new(REQUEST_BYTES),
            shares: Mutex::default(),
            unproven_requests: Semaphore::new(MAX_BODY_BYTES),
            unread: Default::default(),
        }
    }
}

impl Memory {
    pub fn share_of(&self, owner: &str) -> Share {
        let mut shares = self.shares.lock();
        if let Some(share) = shares.get(owner).and_then(Weak::upgrade) {
            return share;
        }
        let share = Arc::new(Semaphore::new(MAX_BODY_BYTES));
        shares.retain(|_, share| share.strong_count() > 0);
        shares.insert(owner.into(), Arc::downgrade(&share));
        share
    }

    pub async fn for_request<'a>(
        &'a self,
        bytes: usize,
        share: Option<&'a Share>,
    ) -> Vec<SemaphorePermit<'a>> {
        let budgets = match share {
            _ if bytes <= SMALL_BYTES => return Vec::new(),
            Some(share) => [Some(&**share), Some(&self.requests)],
            None => [Some(&self.unproven_requests), None],
        };
        let mut permits = Vec::new();
        for budget in budgets.into_iter().flatten() {
            permits.extend(budget.acquire_many(bytes as u32).await);
        }
        permits
    }

    pub async fn until_room_for_reply(&self, user: &str) {
        let has_room = |it: &Unread| it.total < REPLY_BYTES || !it.by_user.contains_key(user);
        let _ = self.unread.subscribe().wait_for(has_room).await;
    }

    pub fn count_reply(&self, bytes: Vec<u8>, user: &str) -> Bytes {
        if bytes.len() <= SMALL_BYTES {
            return bytes.into();
        }
        let user = Arc::<str>::from(user);
        self.unread.send_modify(|unread| {
            unread.total += bytes.len();
            *unread.by_user.entry(user.clone()).or_default() += bytes.len();
        });
        Bytes::from_owner(Reply { bytes, user, unread: self.unread.clone() })
    }
}

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.unread.send_modify(|unread| {
            unread.total -= self.bytes.len();
            let left = unread.by_user.remove(&self.user).unwrap_or(0) - self.bytes.len();
            unread.by_user.extend((left > 0).then(|| (self.user.clone(), left)));
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_user_that_reads_no_replies_holds_up_only_itself() {
        let memory = Memory::default();
        let has_room = |user| memory.until_room_for_reply(user).now_or_never().is_some();
        let unread = memory.count_reply(vec![0; REPLY_BYTES], "stalled");
        assert_eq!((has_room("stalled"), has_room("other")), (false, true));
        drop(unread);
        assert!(has_room("stalled"));
    }
}
