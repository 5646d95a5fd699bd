//! Which pages of one queue are in memory. The caller does the I/O, one [`Paging`] at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use guichet_model::Now;

/// The most in one page. With its envelope, it takes 1 KiB of a file.
pub const PAGE_BYTES: usize = 1_012;
/// A queue with fewer spare pages than this never touches the disk.
const LEAST_WRITTEN: usize = 32;
/// With this many unwritten, the queue takes in no more records.
const MOST_UNWRITTEN: usize = 2_048;
const MOST_PER_PAGING: usize = 1_024;
/// The pages that are read ahead are shared among the orders that have any, up to a most for each.
const READ_AHEAD: usize = 64;
const MOST_READ_AHEAD: usize = 16;
const RETRY_MS: u64 = 1_000;

/// A page's place in the file. Places are used again, lowest first.
pub type PageId = u32;

/// Pages to write, and then pages to read. Both are ascending.
#[derive(Debug)]
pub struct Paging {
    pub writes: Vec<(PageId, Bytes)>,
    pub reads: Vec<PageId>,
    /// The earlier file may still be written to, but nothing in it is needed.
    pub needs_new_file: bool,
    /// Tells it from one that an earlier leader, or an earlier start of admission, began.
    token: Arc<()>,
}

/// How a [`Paging`] went. An error names its cause.
#[derive(Debug)]
pub struct Paged {
    pub written: Result<(), String>,
    pub read: Result<Vec<Bytes>, String>,
}

#[derive(Debug, Default)]
pub struct Pages {
    /// Not needed soon, so they are to be written and then dropped.
    spare: BTreeMap<PageId, Bytes>,
    /// Needed soon, and in memory.
    near: BTreeMap<PageId, Bytes>,
    /// Needed soon, and on disk.
    wanted: BTreeSet<PageId>,
    free: BTreeSet<PageId>,
    /// Freed during a paging, which may still write or read them.
    freed: Vec<PageId>,
    end: PageId,
    /// How many orders have pages.
    pub(super) owners: usize,
    running: Option<Arc<()>>,
    has_file: bool,
    /// Why the last write failed, and the uptime of the next.
    trouble: Option<(String, u64)>,
}

impl Pages {
    pub fn count(&self) -> usize {
        self.end as usize - self.free.len() - self.freed.len()
    }

    pub fn is_behind(&self) -> bool {
        self.spare.len() >= MOST_UNWRITTEN
    }

    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_ref().map(|(cause, _)| cause.as_str())
    }

    pub fn next_wake_ms(&self) -> Option<u64> {
        self.trouble.as_ref().filter(|_| self.running.is_none()).map(|(_, retry_ms)| *retry_ms)
    }

    pub fn has_file(&self) -> bool {
        self.has_file
    }

    pub fn take_paging(&mut self, now: Now) -> Option<Paging> {
        if self.running.is_some() {
            return None;
        }
        let is_due = self.spare.len() >= LEAST_WRITTEN;
        self.trouble.take_if(|_| !is_due);
        let may_write = is_due && self.next_wake_ms().is_none_or(|at| at <= now.uptime_ms);
        if !may_write && self.wanted.is_empty() {
            return None;
        }
        let writes = self.spare.iter().take(if may_write { MOST_PER_PAGING } else { 0 });
        Some(Paging {
            writes: writes.map(|(&id, page)| (id, page.clone())).collect(),
            reads: self.wanted.iter().take(MOST_PER_PAGING).copied().collect(),
            needs_new_file: !std::mem::replace(&mut self.has_file, true),
            token: Arc::clone(self.running.insert(Arc::default())),
        })
    }

    /// Fails if pages are lost.
    pub fn paged(&mut self, paging: &Paging, paged: Paged, now: Now) -> Result<(), String> {
        if self.running.take_if(|token| Arc::ptr_eq(token, &paging.token)).is_none() {
            return Ok(());
        }
        if !paging.writes.is_empty() {
            self.trouble = paged.written.err().map(|cause| (cause, now.uptime_ms + RETRY_MS));
        }
        for (id, _) in paging.writes.iter().filter(|_| self.trouble.is_none()) {
            self.spare.remove(id);
        }
        for (id, page) in paging.reads.iter().zip(paged.read?) {
            if self.wanted.remove(id) {
                self.near.insert(*id, page);
            }
        }
        std::mem::take(&mut self.freed).into_iter().for_each(|id| self.release(id));
        Ok(())
    }

    /// How many of an order's first pages should be in memory.
    pub(super) fn read_ahead(&self) -> usize {
        (READ_AHEAD / self.owners.max(1)).clamp(1, MOST_READ_AHEAD)
    }

    pub(super) fn add(&mut self, page: Bytes) -> PageId {
        let id = self.free.pop_first().unwrap_or(self.end);
        self.end = self.end.max(id + 1);
        self.spare.insert(id, page);
        id
    }

    pub(super) fn want(&mut self, id: PageId) {
        if let Some(page) = self.spare.remove(&id) {
            self.near.insert(id, page);
        } else if !self.near.contains_key(&id) {
            self.wanted.insert(id);
        }
    }

    pub(super) fn peek(&self, id: PageId) -> Option<&[u8]> {
        self.near.get(&id).or_else(|| self.spare.get(&id)).map(|page| &page[..])
    }

    /// Frees the page, if it is in memory.
    pub(super) fn take(&mut self, id: PageId) -> Option<Bytes> {
        self.want(id);
        self.near.remove(&id).inspect(|_| self.release(id))
    }

    pub(super) fn discard(&mut self, id: PageId) {
        self.spare.remove(&id);
        self.near.remove(&id);
        self.wanted.remove(&id);
        self.release(id);
    }

    fn release(&mut self, id: PageId) {
        if self.running.is_some() {
            return self.freed.push(id);
        }
        self.free.insert(id);
        if self.free.len() == self.end as usize {
            (self.free, self.end, self.has_file) = Default::default();
        }
    }
}
