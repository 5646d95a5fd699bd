//! Raft's view of one log: its terms, and its newest entries. Older ones are read in the background.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use raft::eraftpb::{Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use crate::proto::{self, Members};
use crate::terms::Terms;

/// Applied entries that a leader keeps for followers that are a little behind.
const MAX_APPLIED_TAIL_BYTES: usize = 1 << 20;

pub(crate) struct Store {
    /// What Raft starts from; not kept up afterwards.
    pub initial: HardState,
    /// As of `applied`.
    pub members: Members,
    pub applied: u64,
    pub terms: Terms,
    last_index: u64,
    /// Ends at `last_index`, and holds at least every entry after `applied`.
    tail: VecDeque<Entry>,
    tail_bytes: usize,
    // Raft asks through a shared reference.
    reads: RefCell<Reads>,
}

#[derive(Default)]
struct Reads {
    unstarted: Vec<Range<u64>>,
    /// By first index, with a context for each follower that waits.
    waiting: BTreeMap<u64, Vec<GetEntriesContext>>,
    arrived: Vec<Entry>,
}

impl Store {
    pub fn new(index: u64, checkpoint: &proto::Checkpoint) -> Self {
        Self {
            initial: HardState::default(),
            members: checkpoint.members.clone().unwrap_or_default(),
            applied: index,
            terms: Terms::new(checkpoint.terms.clone()),
            last_index: index,
            tail: VecDeque::new(),
            tail_bytes: 0,
            reads: RefCell::default(),
        }
    }

    fn tail_start(&self) -> u64 {
        self.last_index + 1 - self.tail.len() as u64
    }

    pub fn tail_bytes(&self) -> usize {
        self.tail_bytes
    }

    pub fn append(&mut self, entry: Entry) {
        assert!(self.applied < entry.index && entry.index <= self.last_index + 1);
        let kept = (entry.index - self.tail_start()) as usize;
        self.tail_bytes -= self.tail.drain(kept..).map(|old| old.data.len()).sum::<usize>();
        self.terms.append(entry.index, entry.term);
        self.last_index = entry.index;
        self.tail_bytes += entry.data.len();
        self.tail.push_back(entry);
    }

    /// Drops applied entries up to `sent`, and further ones while the tail is too large.
    pub fn evict(&mut self, sent: u64) {
        while let Some(oldest) = self.tail.front()
            && oldest.index <= self.applied
            && (oldest.index <= sent || self.tail_bytes > MAX_APPLIED_TAIL_BYTES)
        {
            self.tail_bytes -= oldest.data.len();
            self.tail.pop_front();
        }
    }

    pub fn shrink(&mut self) {
        self.evict(u64::MAX);
        self.tail.shrink_to_fit();
    }

    pub fn note_first_index(&mut self, first_index: u64) {
        self.terms.raise_floor(first_index.saturating_sub(1).min(self.applied));
    }

    pub fn take_unstarted_reads(&mut self) -> Vec<Range<u64>> {
        std::mem::take(&mut self.reads.get_mut().unstarted)
    }

    /// Offers `entries` to Raft until the next call, and returns who asked for them.
    pub fn offer_read(&mut self, low: u64, entries: Vec<Entry>) -> Vec<GetEntriesContext> {
        let reads = self.reads.get_mut();
        reads.arrived = entries;
        reads.waiting.remove(&low).unwrap_or_default()
    }

    pub fn withdraw_read(&mut self) {
        self.reads.get_mut().arrived = Vec::new();
    }

    fn read_in_background(&self, low: u64, context: GetEntriesContext) -> raft::Result<Vec<Entry>> {
        assert!(context.can_async(), "entry {low} is needed at once, and is not in memory");
        let reads = &mut *self.reads.borrow_mut();
        if reads.arrived.first().is_some_and(|first| first.index == low) {
            return Ok(reads.arrived.clone());
        }
        let waiting = reads.waiting.entry(low).or_default();
        if waiting.is_empty() {
            reads.unstarted.push(low..self.tail_start());
        }
        // A follower asks again with each heartbeat, so one that is left out here is not forgotten.
        if waiting.len() < self.members.all().count() {
            waiting.push(context);
        }
        Err(StorageError::LogTemporarilyUnavailable.into())
    }
}

impl raft::Storage for Store {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.initial.clone(), self.members.conf_state()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let start = self.tail_start();
        if low < start {
            return self.read_in_background(low, context);
        }
        let mut room = max_size.into().unwrap_or(u64::MAX);
        let asked = self.tail.range((low - start) as usize..(high - start) as usize);
        let fitting = asked.take_while(|entry| {
            let size = entry.data.len() as u64;
            let fits = entry.index == low || size <= room;
            room = room.saturating_sub(size);
            fits
        });
        Ok(fitting.cloned().collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index > self.last_index {
            return Err(StorageError::Unavailable.into());
        }
        self.terms.at(index).ok_or(StorageError::Compacted.into())
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.terms.floor() + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last_index)
    }

    /// Only a promise: the real snapshot is cut when Raft's message is about to leave.
    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        snapshot.mut_metadata().index = self.applied;
        Ok(snapshot)
    }
}
