use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::{First, PagedQueue, Pages, Waiting};
use crate::Offsets;

const LEAST_RECENT: usize = 512;
/// A run keeps about as much memory as this many recent entries.
const ENTRIES_PER_RUN: usize = 50;

/// Entries by their times, as in an external sort: the latest few are in a heap, and the others in sorted
/// runs. Memory grows with the square root of their number.
#[derive(Debug, Default)]
pub struct Timers {
    recent: BinaryHeap<Reverse<Waiting>>,
    /// By the time of the first entry, and then by a number of their own.
    runs: BTreeMap<(i64, u64), Run>,
    /// Those whose next page is being read. Its entries may be due already.
    loading: Vec<(u64, Run)>,
    runs_made: u64,
    in_runs: usize,
}

#[derive(Debug)]
struct Run {
    entries: PagedQueue,
    count: usize,
    /// All of its records lie within these.
    bounds: Offsets,
}

impl Timers {
    pub fn next_due_ms(&self) -> Option<i64> {
        let in_runs = self.runs.first_key_value().map(|((time_ms, _), _)| *time_ms);
        self.recent.peek().map(|it| it.0.time_ms).into_iter().chain(in_runs).min()
    }

    pub fn is_loading(&self) -> bool {
        !self.loading.is_empty()
    }

    pub fn may_have_due(&self, unix_ms: i64) -> bool {
        self.is_loading() || self.next_due_ms().is_some_and(|time_ms| time_ms <= unix_ms)
    }

    pub fn push(&mut self, entry: Waiting) {
        self.recent.push(Reverse(entry));
    }

    pub fn pop_due(&mut self, unix_ms: i64, pages: &mut Pages) -> Option<Waiting> {
        let time_ms = self.next_due_ms().filter(|time_ms| *time_ms <= unix_ms)?;
        let Some(first) = self.runs.first_entry().filter(|it| it.key().0 == time_ms) else {
            return self.recent.pop().map(|Reverse(entry)| entry);
        };
        let ((_, number), mut run) = first.remove_entry();
        let entry = run.entries.in_front().next();
        run.entries.pop();
        (run.count, self.in_runs) = (run.count - 1, self.in_runs - 1);
        self.put(number, run, pages);
        entry
    }

    /// To be called after entries were pushed. It drops those for which `has_any` is false.
    pub fn spill_if_full(&mut self, pages: &mut Pages, has_any: impl Fn(Offsets) -> bool) {
        let limit = (self.in_runs * ENTRIES_PER_RUN).isqrt().max(LEAST_RECENT);
        if self.recent.len() < limit {
            return;
        }
        for (_, mut run) in self.runs.extract_if(.., |_, run| !has_any(run.bounds.clone())) {
            self.in_runs -= run.count;
            run.entries.clear(pages);
        }
        let mut entries = std::mem::take(&mut self.recent).into_vec();
        let span = |a: Offsets, b: Offsets| a.start.min(b.start)..a.end.max(b.end);
        entries.retain(|it| has_any(it.0.offsets()));
        let bounds = entries.iter().map(|it| it.0.offsets()).reduce(span);
        let Some(bounds) = bounds.filter(|_| entries.len() >= limit / 2) else {
            self.recent = entries.into();
            return;
        };
        entries.sort_unstable_by_key(|it| (it.0.time_ms, it.0.offsets().start));
        let mut run = Run { entries: PagedQueue::default(), count: entries.len(), bounds };
        entries.into_iter().for_each(|Reverse(entry)| run.entries.push(entry, pages));
        run.entries.close_page(pages);
        (self.in_runs, self.runs_made) = (self.in_runs + run.count, self.runs_made + 1);
        self.put(self.runs_made, run, pages);
    }

    pub fn after_paging(&mut self, pages: &mut Pages) {
        for (number, run) in std::mem::take(&mut self.loading) {
            self.put(number, run, pages);
        }
    }

    fn put(&mut self, number: u64, mut run: Run, pages: &mut Pages) {
        match run.entries.first(pages) {
            First::Is(entry) => _ = self.runs.insert((entry.time_ms, number), run),
            First::Loading => self.loading.push((number, run)),
            First::Empty => {}
        }
    }
}
