//! Bounds the requests that one user has under way, and so the memory that they take.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const REQUESTS_PER_USER: usize = 8;

#[derive(Default)]
pub struct Turns(Mutex<BTreeMap<String, Arc<Semaphore>>>);

impl Turns {
    pub async fn take(&self, user: &str) -> OwnedSemaphorePermit {
        let line = {
            let mut lines = self.0.lock();
            lines.retain(|_, line| Arc::strong_count(line) > 1);
            let new = || Arc::new(Semaphore::new(REQUESTS_PER_USER));
            Arc::clone(lines.entry(user.into()).or_insert_with(new))
        };
        line.acquire_owned().await.expect("it is never closed")
    }
}
