//! The leader's side of one queue.

mod acquire;
mod admit;
mod decisions;
mod inspect;
mod settle;
mod snapshot;

use guichet_model::{Now, Offset};

pub use self::acquire::{Acquired, Batch, Delivery, FetchLimits, Lookup};
pub use self::admit::{KEY_LOOK_AHEAD, Survey, SurveyedRecord};
use self::decisions::Decisions;
pub use self::inspect::{Exception, State};
pub use self::settle::{Acknowledged, SkippedSlice};
pub use self::snapshot::{QueueSnapshot, StateCounts};
use crate::delay_queue::DelayQueue;
use crate::keys::Keys;
use crate::locks::Locks;
use crate::ranges::RangeSet;
use crate::{Applied, Change, Ledger, Offsets, Outcome, Policy, Settlement, Unreadable};

/// The most separate ranges that one queue keeps waiting. Past it, later records wait their turn.
pub const MAX_EXCEPTIONS: usize = 2_000_000;
/// The timers or ranges that one call takes on, so that a million do not hold up the caller.
pub const STEPS_PER_CALL: usize = 2_000;
/// Due times follow the wall clock, which may jump, so a long wait is taken in steps.
const LONGEST_SLEEP_MS: u64 = 5_000;

/// The committed part of a partition.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogView {
    pub start: Offset,
    pub end: Offset,
    /// See [`Ledgers::delays_end`](crate::Ledgers::delays_end).
    pub delays_end: Offset,
}

/// Hands out the records of one [`Ledger`], which every method is given as it then stands.
///
/// Each open record below `admitted`, and each redriven one, is in exactly one place: `ready`,
/// `delay_queue`, blocked in `keys`, `locks` or `committing`. Locks outlast a new start of admission,
/// so a record in one of the last two may also be blocked, or lie past `admitted`.
///
/// The caller's duties:
/// - make one only once all that earlier leaders wrote is applied, and anew on
///   [`Applied::Replaced`];
/// - call [`advance`](Self::advance) before acquiring, and by [`next_wake_ms`](Self::next_wake_ms);
/// - propose what [`take_change`](Self::take_change) gives, in order, and report every command that
///   is applied to [`applied`](Self::applied). If a proposal is lost, drop the dispatcher.
#[derive(Debug)]
pub struct Dispatcher {
    policy: Policy,
    /// Whether `keys` is in use. Differs from the policy only while a change of it is pending.
    ordered: bool,
    admitted: Offset,
    more_to_admit: bool,
    /// No record below this is left to be given up for having left the log.
    trimmed: Offset,
    /// Where it will end. Nothing goes out meanwhile, as the lowest ready records may be gone.
    unfinished_trim: Option<Offset>,
    /// One past the highest offset ever handed out.
    delivered_end: Offset,
    ready: RangeSet,
    delay_queue: DelayQueue,
    keys: Keys,
    locks: Locks,
    /// Decided, but not yet applied. Such a record neither expires nor goes out.
    committing: RangeSet,
    unproposed: Decisions,
    unreadable: Unreadable,
    garbage: Option<Box<(Keys, RangeSet, DelayQueue)>>,
}

impl Dispatcher {
    pub fn new(ledger: &Ledger, policy: Policy, now: Now) -> Self {
        let mut dispatcher = Self {
            policy,
            ordered: policy.key_order,
            admitted: ledger.start,
            more_to_admit: false,
            trimmed: ledger.start,
            unfinished_trim: None,
            delivered_end: ledger.start,
            ready: RangeSet::default(),
            delay_queue: DelayQueue::default(),
            keys: Keys::default(),
            locks: Locks::default(),
            committing: RangeSet::default(),
            unproposed: Decisions::default(),
            unreadable: Unreadable { count: 0, end: ledger.unreadable_end },
            garbage: None,
        };
        dispatcher.admit_anew(ledger, now);
        Self { garbage: None, ..dispatcher }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Locks and retry times that are already set stay.
    pub fn set_policy(&mut self, policy: Policy) {
        self.policy = policy;
    }

    /// Catches up with the clock and the log.
    pub fn advance(&mut self, ledger: &Ledger, log: LogView, now: Now) {
        if self.ordered != self.policy.key_order {
            self.ordered = self.policy.key_order;
            self.admit_anew(ledger, now);
        }
        self.expire(now);
        for _ in 0..STEPS_PER_CALL {
            let Some(offsets) = self.delay_queue.pop_due(now.unix_ms) else { break };
            self.ready.insert(offsets, ());
        }
        self.trim(ledger, log.start);
        self.admit_plain(ledger, log, now);
    }

    /// The uptime at which [`advance`](Self::advance) next has something to do.
    pub fn next_wake_ms(&self, now: Now) -> Option<u64> {
        let expiry_ms = self.locks.earliest().map(|(_, deadline_ms)| deadline_ms);
        let due_ms = self.delay_queue.next_due_ms().map(|due_ms| now.uptime_at(due_ms));
        let due_ms = due_ms.map(|due_ms| due_ms.min(now.uptime_ms + LONGEST_SLEEP_MS));
        let can_trim = self.unfinished_trim.is_some() && !self.unproposed.has_closed_part();
        let at_once = (self.more_to_admit || can_trim).then_some(now.uptime_ms);
        [expiry_ms, due_ms, at_once].into_iter().flatten().min()
    }

    /// What a new start of admission has replaced. It takes time to drop.
    pub fn take_garbage(&mut self) -> Option<Box<dyn Send>> {
        Some(self.garbage.take()?)
    }

    /// Whether leadership could move now without any work being done twice.
    pub fn is_idle(&self) -> bool {
        self.locks.record_count() == 0 && self.committing.is_empty()
    }

    /// How many records workers hold.
    pub fn held_count(&self) -> u64 {
        self.locks.record_count()
    }

    pub fn has_change(&self) -> bool {
        self.change_count() > 0
    }

    /// How many calls of [`take_change`](Self::take_change) give all that is decided so far.
    pub fn change_count(&self) -> usize {
        self.unproposed.part_count().max(usize::from(self.unreadable.count > 0))
    }

    /// What was decided since the last call, or its oldest part if that is much.
    pub fn take_change(&mut self, ledger: &Ledger) -> Option<Change> {
        self.has_change().then(|| {
            let unreadable = (self.unreadable.count > 0).then_some(self.unreadable);
            self.unreadable.count = 0;
            let settlements = self.unproposed.take_part();
            Change::Settle { epoch: ledger.epoch, settlements, unreadable }
        })
    }

    /// Follows a change that has just been applied to the ledger.
    pub fn applied(&mut self, ledger: &Ledger, change: &Change, applied: &Applied, now: Now) {
        match (change, applied) {
            (Change::Settle { settlements, .. }, Applied::Settled) => {
                settlements.iter().for_each(|settlement| self.follow(ledger, settlement, now));
            }
            (_, Applied::Reopened) => {
                if let Change::Replay { start, .. } = *change {
                    while self.locks.take_first(&(start..Offset::MAX)).is_some() {}
                }
                self.admit_anew(ledger, now);
            }
            (_, Applied::Redriven(opened)) => {
                self.admit_redriven(ledger, opened.iter().copied(), now);
            }
            _ => {}
        }
    }

    fn follow(&mut self, ledger: &Ledger, Settlement { offsets, outcome }: &Settlement, now: Now) {
        self.committing.remove(offsets.clone());
        match outcome {
            Outcome::Retry { .. } | Outcome::Unused { .. } => {
                self.put_back(ledger, offsets.clone(), now)
            }
            // Not before now: a failover would have brought the earlier record back.
            _ => self.pass_turns(ledger, offsets.clone(), now),
        }
    }

    fn pass_turns(&mut self, ledger: &Ledger, offsets: Offsets, now: Now) {
        for (next, due_ms) in self.keys.leave(offsets) {
            self.schedule(ledger, next..next + 1, due_ms, now);
        }
    }

    /// For records that were out. Those that are blocked, or not admitted, wait as any other does.
    fn put_back(&mut self, ledger: &Ledger, offsets: Offsets, now: Now) {
        self.trimmed = self.trimmed.min(offsets.start);
        let mut parts: RangeSet = [(offsets.clone(), ())].into_iter().collect();
        for offset in self.keys.blocked_within(offsets.clone()) {
            parts.remove(offset..offset + 1);
        }
        for part in open_in_log(ledger, self.admitted.max(offsets.start)..offsets.end).ranges() {
            parts.remove(part.clone());
            self.pass_turns(ledger, part, now);
        }
        parts.ranges().for_each(|part| self.schedule(ledger, part, 0, now));
    }

    /// Lets records go out, from `due_ms` or their retry time, except those that are out.
    fn schedule(&mut self, ledger: &Ledger, offsets: Offsets, due_ms: i64, now: Now) {
        let mut from = offsets.start;
        let end = offsets.end..offsets.end;
        for out in self.out_within(offsets).ranges().chain([end]) {
            for (part, tries) in ledger.open.within(from..out.start) {
                match due_ms.max(tries.due_ms) {
                    due_ms if due_ms > now.unix_ms => self.delay_queue.insert(part, due_ms),
                    _ => self.ready.insert(part, ()),
                }
            }
            from = out.end;
        }
    }

    /// The records that are held, or whose settlement is being committed.
    fn out_within(&self, bounds: Offsets) -> RangeSet {
        let held = self.locks.within(bounds.clone()).map(|(part, _)| (part, ()));
        held.chain(self.committing.within(bounds)).collect()
    }

    /// The first part of `bounds`, in which no place has many more ranges than one call takes on.
    fn slice(&self, ledger: &Ledger, bounds: Offsets) -> Offsets {
        let all = || bounds.clone();
        let ends = [
            ledger.open.within(all()).nth(STEPS_PER_CALL).map(|(it, _)| it.start),
            ledger.redriven.range(all()).nth(STEPS_PER_CALL).map(|(&offset, _)| offset),
            self.ready.within(all()).nth(STEPS_PER_CALL).map(|(it, ())| it.start),
            self.delay_queue.offset_after(STEPS_PER_CALL, all()),
            self.keys.within(all()).nth(STEPS_PER_CALL),
            self.locks.within(all()).nth(STEPS_PER_CALL).map(|(it, _)| it.start),
            self.committing.within(all()).nth(STEPS_PER_CALL).map(|(it, ())| it.start),
        ];
        bounds.start..ends.into_iter().flatten().min().unwrap_or(bounds.end)
    }

    /// The caller has taken these records from wherever they were.
    fn decide(&mut self, offsets: Offsets, outcome: Outcome) {
        self.committing.insert(offsets.clone(), ());
        self.unproposed.push(offsets, outcome);
    }

    /// The open records within `bounds` that only the log has, and whose fate is undecided.
    fn undecided_in_log(&self, ledger: &Ledger, bounds: Offsets) -> RangeSet {
        let mut parts = open_in_log(ledger, bounds.clone());
        for (part, ()) in self.committing.within(bounds) {
            parts.remove(part);
        }
        parts
    }
}

/// The open records within `bounds` that only the log has.
fn open_in_log(ledger: &Ledger, bounds: Offsets) -> RangeSet {
    let mut parts = RangeSet::default();
    if !bounds.is_empty() {
        parts = ledger.open.within(bounds.clone()).map(|(part, _)| (part, ())).collect();
        for (&offset, _) in ledger.redriven.range(bounds) {
            parts.remove(offset..offset + 1);
        }
    }
    parts
}
