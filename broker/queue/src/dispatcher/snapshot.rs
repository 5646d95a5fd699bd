//! The figures of a queue. They take a pass over its ranges, so they come from a copy-on-write
//! snapshot, which can be taken under a lock and read outside it.

use std::cmp::Reverse;

use guichet_model::{Now, Offset};

use super::{Dispatcher, HoldUp, LogView, STEPS_PER_CALL, without};
use crate::offset_set::OffsetSet;
use crate::ranges::{EVERYTHING, RangeSet};
use crate::{Ledger, Offsets, PRIORITIES, TenantCount, width};

/// How many ranges of each state are put forward as the oldest.
const MAX_CANDIDATES: usize = 256;

/// The unsettled records by state. The states add up to the backlog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StateCounts {
    /// Includes those not yet looked at for headers and keys.
    pub available: u64,
    /// Includes those whose settlement is being committed.
    pub acquired: u64,
    /// Waiting for a retry, or for the time that the producer asked for.
    pub delayed: u64,
    /// Behind another record of their key, or in a transaction that is open.
    pub blocked: u64,
    /// Includes those that have expired, and are about to be given up.
    pub archiving: u64,
}

/// A queue as it stood at one time.
#[derive(Debug)]
pub struct QueueSnapshot {
    ledger: Ledger,
    log: LogView,
    unix_ms: i64,
    admitted: Offset,
    /// With their priorities.
    ready: Vec<(u8, OffsetSet)>,
    tenants: Vec<TenantCount>,
    committing: RangeSet,
    held: u64,
    /// Empty unless some record is blocked, or may have a delay.
    held_runs: Vec<Offsets>,
    delayed: u64,
    uncommitted: u64,
    blocked: OffsetSet,
    blocked_and_delayed: OffsetSet,
    overdue: OffsetSet,
    hold_ups: Vec<HoldUp>,
}

impl Dispatcher {
    /// Passes over no more than the records that are held, and the tenants.
    pub fn snapshot(&self, ledger: &Ledger, log: LogView, now: Now) -> QueueSnapshot {
        let is_plain = self.keys.blocked().is_empty() && ledger.start >= log.marked.end();
        let held_runs = self.locks.within(if is_plain { 0..0 } else { EVERYTHING });
        QueueSnapshot {
            ledger: ledger.clone(),
            log,
            unix_ms: now.unix_ms,
            admitted: self.admitted,
            ready: self.ready.sets().map(|(priority, set)| (priority, set.clone())).collect(),
            tenants: self.ready.tenant_counts().collect(),
            committing: self.committing.clone(),
            held: self.locks.record_count(),
            held_runs: held_runs.map(|(run, _)| run).collect(),
            delayed: self.delay_queue.records().offset_count(),
            uncommitted: self.withheld.records.offset_count(),
            blocked: self.keys.blocked().clone(),
            blocked_and_delayed: self.delay_queue.blocked().clone(),
            overdue: self.expiries.overdue.clone(),
            hold_ups: self.hold_ups(ledger, log),
        }
    }
}

impl QueueSnapshot {
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn log(&self) -> LogView {
        self.log
    }

    /// Whether reading it takes long enough to deserve a thread.
    pub fn is_large(&self) -> bool {
        let Ledger { open, redriven, .. } = &self.ledger;
        let ranges =
            open.untried.most_ranges() + open.tried.range_count() + self.committing.range_count();
        let sets = self.blocked_and_delayed.most_ranges() + self.overdue.most_ranges();
        ranges + sets + redriven.len() + self.tenants.len() > STEPS_PER_CALL
    }

    /// The blocked records that wait for their transactions alone.
    pub fn uncommitted(&self) -> u64 {
        self.uncommitted
    }

    pub fn hold_ups(&self) -> &[HoldUp] {
        &self.hold_ups
    }

    /// The available records that have been looked at.
    pub fn ready_by_priority(&self) -> [u64; PRIORITIES] {
        let mut counts = [0; PRIORITIES];
        self.ready
            .iter()
            .for_each(|(priority, set)| counts[usize::from(*priority)] += set.offset_count());
        counts
    }

    /// Those that have had a ready record under this leader. One may come twice.
    pub fn priorities(&self) -> impl Iterator<Item = u8> {
        self.ready.iter().map(|(priority, _)| *priority)
    }

    /// The available records that have been looked at, for each tenant that has any, largest first.
    pub fn ready_by_tenant(&self) -> Vec<TenantCount> {
        let mut tenants = self.tenants.clone();
        tenants.retain(|it| it.records > 0);
        tenants.sort_unstable_by_key(|it| (it.tenant, Reverse(it.sample)));
        tenants.dedup_by(|next, first| {
            first.records += if next.tenant == first.tenant { next.records } else { 0 };
            next.tenant == first.tenant
        });
        tenants.sort_by_key(|it| Reverse(it.records));
        tenants
    }

    pub fn state_counts(&self) -> StateCounts {
        let ledger = &self.ledger;
        let committing = self.committing.ranges().map(|run| ledger.open.count_within(run));
        let mut blocked = self.blocked.offset_count();
        if blocked > 0 {
            let elsewhere = self.held_runs.iter().cloned().chain(self.committing.ranges());
            let elsewhere = elsewhere.chain(self.overdue.ranges());
            blocked -= elsewhere.map(|run| self.blocked.count_within(run)).sum::<u64>();
        }
        let mut counts = StateCounts {
            available: 0,
            acquired: self.held + committing.sum::<u64>(),
            delayed: self.delayed + self.unadmitted_retries(),
            blocked: blocked + self.uncommitted,
            archiving: ledger.archiving.offset_count() + self.overdue.offset_count(),
        };
        let others = counts.acquired + counts.delayed + counts.blocked + counts.archiving;
        counts.available = ledger.backlog(self.log.end).saturating_sub(others);
        counts
    }

    /// The records that wait for a retry and are not in the delay queue yet.
    fn unadmitted_retries(&self) -> u64 {
        let ledger = &self.ledger;
        let waiting = |bounds| -> u64 {
            let later =
                ledger.open.tried.within(bounds).filter(|(_, tries)| tries.due_ms > self.unix_ms);
            later.map(|(part, _)| width(&part)).sum()
        };
        let bounds = self.admitted..self.log.end;
        let redriven = ledger.redriven.range(bounds.clone()).map(|(&at, _)| (at..at + 1, ()));
        let elsewhere: RangeSet = redriven.chain(self.committing.within(bounds.clone())).collect();
        waiting(bounds) - elsewhere.ranges().map(waiting).sum::<u64>()
    }

    /// About how many of the available records have yet to be looked at for headers and keys.
    pub fn unexamined(&self) -> u64 {
        let (open, bounds) = (&self.ledger.open, self.admitted..self.log.end);
        let due =
            open.tried.within(bounds.clone()).filter(|(_, tries)| tries.due_ms <= self.unix_ms);
        open.untried.count_within(bounds) + due.map(|(part, _)| width(&part)).sum::<u64>()
    }

    /// The lowest unsettled records, ascending, without the redriven ones and those that are known
    /// to wait for the time that their producer asked for.
    pub fn oldest_candidates(&self) -> Vec<Offsets> {
        let Self { ledger, log, .. } = self;
        let bounds = ledger.start..log.end;
        let mut found = RangeSet::default();
        let mut add = |parts: &mut dyn Iterator<Item = Offsets>| {
            lowest_in_log(ledger, parts).for_each(|part| found.insert(part, ()));
        };
        add(&mut ledger.archiving.within(bounds.clone()).map(|(part, _)| part));
        let unsorted = if ledger.start < log.marked.end() {
            let tried = ledger.open.tried.within(bounds.clone());
            add(&mut tried.filter(|(_, tries)| tries.deliveries > 0).map(|(part, _)| part));
            for set in self.ready.iter().map(|(_, set)| set).chain([&self.overdue]) {
                add(&mut set.within(bounds.clone()));
            }
            add(&mut self.held_runs.iter().filter(|run| run.end > bounds.start).cloned());
            add(&mut self.committing.within(bounds.clone()).map(|(part, ())| part));
            let blocked = self.blocked.within(bounds);
            add(&mut blocked
                .flat_map(|run| without(run.clone(), self.blocked_and_delayed.within(run))));
            self.admitted..log.end
        } else {
            bounds
        };
        add(&mut ledger.open_within(unsorted).map(|(part, _)| part));
        for &offset in ledger.redriven.keys() {
            found.remove(offset..offset + 1);
        }
        found.ranges().collect()
    }
}

/// The first of these ranges that have more than redriven records.
fn lowest_in_log(
    ledger: &Ledger,
    parts: impl Iterator<Item = Offsets>,
) -> impl Iterator<Item = Offsets> {
    let in_log =
        |part: &Offsets| (ledger.redriven.range(part.clone()).count() as u64) < width(part);
    parts.filter(in_log).take(MAX_CANDIDATES)
}
