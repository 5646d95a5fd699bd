//! The leader's side of one queue.

mod acquire;
mod admit;
mod decisions;
mod delivery;
mod expire;
mod inspect;
mod intervene;
mod paging;
mod receipts;
mod schedule;
mod settle;
mod snapshot;
mod transactions;

use guichet_model::{Now, Offset};

pub use self::acquire::{FetchLimits, Lookup};
use self::admit::{CatchUp, KeptTurns};
pub use self::admit::{MAX_KEYS_AHEAD, Survey, SurveyedRecord};
use self::decisions::Decisions;
pub use self::delivery::{Acquired, Batch, Delivery};
pub use self::inspect::{Exception, HoldUp, State, Unsettled};
pub use self::receipts::{MAX_DURABLE_LOCK_MS, Receipt, ReceiptFault};
pub use self::settle::{Acknowledged, SkippedSlice};
pub use self::snapshot::{QueueSnapshot, StateCounts};
use crate::delay_queue::DelayQueue;
use crate::durable_locks::PendingLocks;
use crate::expiries::Expiries;
use crate::keys::Keys;
use crate::locks::Locks;
use crate::offset_set::OffsetSet;
use crate::open::Tries;
use crate::paged::Pages;
use crate::ranges::{RangeMap, RangeSet};
use crate::ready::Ready;
use crate::withheld::Withheld;
use crate::{
    Applied, Change, Lane, Ledger, Marked, Offsets, Outcome, Policy, Settlement, Unreadable,
};

/// The timers or ranges that one call takes on, so that a million do not hold up the caller.
pub const STEPS_PER_CALL: usize = 2_000;
/// Due times follow the wall clock, which may jump, so a long wait is taken in steps.
const LONGEST_SLEEP_MS: u64 = 5_000;

/// All that a new start of admission replaces.
type Admitted = (Ready, DelayQueue, Keys, Expiries, Pages, Withheld);

/// The committed part of a partition.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogView {
    pub start: Offset,
    pub end: Offset,
    pub marked: Marked,
}

/// Hands out the records of one [`Ledger`], which every method is given as it then stands.
///
/// Each open record below `admitted`, and each redriven one, is in one place: `ready`, `withheld`, `delay_queue`,
/// blocked in `keys`, overdue in `expiries`, `locks` or `committing`. A blocked record stays blocked
/// until its settlement is applied, so it may also be in one of the last three. Locks outlast a new start
/// of admission, so a record in one of the last two may lie past `admitted`.
///
/// The caller's duties:
/// - make one only once all that earlier leaders wrote is applied, and anew on
///   [`Applied::Replaced`];
/// - call [`advance`](Self::advance) before acquiring, and by [`next_wake_ms`](Self::next_wake_ms);
/// - propose what [`take_change`](Self::take_change) gives, in order, and report every command that
///   is applied to [`applied`](Self::applied). If a proposal is lost, drop the dispatcher;
/// - keep it up to date through [`set_transactions`](Self::set_transactions);
/// - carry out [`wanted_survey`](Self::wanted_survey) and [`take_paging`](Self::take_paging).
#[derive(Debug)]
pub struct Dispatcher {
    policy: Policy,
    /// Whether `keys` is in use. Differs from the policy only while a change of it is pending.
    ordered: bool,
    admitted: Offset,
    catch_up: Option<CatchUp>,
    /// What was admitted is to be read again.
    is_outdated: bool,
    /// The last [`advance`](Self::advance) left work that needs no timer or commit.
    has_more_to_do: bool,
    /// The next record to go out is on a page that is being read.
    awaits_page: bool,
    /// No record below this is left to be given up for having left the log.
    trimmed: Offset,
    /// Where it will end. Nothing goes out meanwhile, as the lowest ready records may be gone.
    unfinished_trim: Option<Offset>,
    /// One past the highest offset ever handed out.
    delivered_end: Offset,
    ready: Ready,
    delay_queue: DelayQueue,
    keys: Keys,
    expiries: Expiries,
    /// Those of the four above.
    pages: Pages,
    withheld: Withheld,
    locks: Locks,
    pending_locks: PendingLocks,
    /// Decided, but not yet applied. Such a record neither expires nor goes out.
    committing: RangeSet,
    /// Where the records that are out go back to, unless that is the plain lane.
    lanes_out: RangeMap<Lane>,
    unproposed: Decisions,
    unreadable: Unreadable,
    garbage: Option<Box<Admitted>>,
}

impl Dispatcher {
    pub fn new(ledger: &Ledger, policy: Policy, now: Now) -> Self {
        let mut dispatcher = Self {
            policy,
            ordered: policy.key_order,
            admitted: ledger.start,
            catch_up: None,
            is_outdated: false,
            has_more_to_do: false,
            awaits_page: false,
            trimmed: ledger.start,
            unfinished_trim: None,
            delivered_end: ledger.start,
            ready: Ready::default(),
            delay_queue: DelayQueue::default(),
            keys: Keys::default(),
            expiries: Expiries::default(),
            pages: Pages::default(),
            withheld: Withheld::default(),
            locks: Locks::default(),
            pending_locks: PendingLocks::default(),
            committing: RangeSet::default(),
            lanes_out: RangeMap::default(),
            unproposed: Decisions::default(),
            unreadable: Unreadable { count: 0, end: ledger.unreadable_end },
            garbage: None,
        };
        dispatcher.restore_durable_locks(ledger, now);
        dispatcher.admit_anew(ledger, KeptTurns::All, now);
        Self { garbage: None, ..dispatcher }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Locks and retry times that are already set stay.
    pub fn set_policy(&mut self, policy: Policy) {
        let reading = |it: &Policy| (it.level, it.read_committed);
        self.is_outdated |= reading(&policy) != reading(&self.policy);
        self.policy = policy;
    }

    /// Catches up with the clock and the log.
    pub fn advance(&mut self, ledger: &Ledger, log: LogView, now: Now) {
        if self.ordered != self.policy.key_order {
            self.ordered = self.policy.key_order;
            self.admit_anew(ledger, KeptTurns::None, now);
        } else if self.is_outdated || self.has_many_dead_entries() {
            self.admit_anew(ledger, KeptTurns::All, now);
        }
        self.has_more_to_do = false;
        self.expire_locks(now);
        self.wake(ledger, now);
        self.follow_transactions(ledger, now);
        self.trim(ledger, log.start);
        self.admit_plain(ledger, log, now);
        self.expire_records(ledger, now);
        self.follow_catch_up(ledger, log, now);
    }

    /// The uptime at which [`advance`](Self::advance) next has something to do.
    pub fn next_wake_ms(&self, now: Now) -> Option<u64> {
        let lock_ms = self.locks.earliest().map(|(_, deadline_ms)| deadline_ms);
        let due_ms = self.delay_queue.next_due_ms().into_iter().chain(self.expiries.next_due_ms());
        let due_ms = due_ms.min().map(|it| now.uptime_at(it).min(now.uptime_ms + LONGEST_SLEEP_MS));
        let can_trim = self.unfinished_trim.is_some() && !self.unproposed.has_closed_part();
        let at_once = (self.has_more_to_do || can_trim || self.can_follow_transactions())
            .then_some(now.uptime_ms);
        let catch_up_ms = self.catch_up.map(|it| it.until_ms);
        [lock_ms, due_ms, at_once, catch_up_ms, self.pages.next_wake_ms()]
            .into_iter()
            .flatten()
            .min()
    }

    /// What a new start of admission has replaced. It takes time to drop.
    pub fn take_garbage(&mut self) -> Option<Box<dyn Send>> {
        Some(self.garbage.take()?)
    }

    /// Whether leadership could move now without any work being done twice, and without a lock being
    /// stored whose worker never gets its record.
    pub fn is_idle(&self) -> bool {
        self.locks.transient_count() == 0
            && self.committing.is_empty()
            && self.pending_locks.is_empty()
    }

    /// Whether records in the log could go out in a moment, once they have been looked at.
    pub fn is_admitting(&self, ledger: &Ledger, log: LogView) -> bool {
        self.catch_up.is_some() || self.wanted_survey(ledger, log).is_some()
    }

    /// How many records workers hold.
    pub fn held_count(&self) -> u64 {
        self.locks.record_count()
    }

    /// When each lock ends and how many records it has, the earliest first.
    pub fn lock_deadlines(&self) -> impl Iterator<Item = (u64, u64)> {
        self.locks.deadlines()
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
                self.pass_turns(ledger, now);
            }
            (_, Applied::Reopened) => {
                if let Change::Replay { start, .. } = *change {
                    // A lock that is still to be applied comes after the replay, as a settlement would.
                    let replayed = start..Offset::MAX;
                    for part in without(replayed.clone(), self.pending_locks.within(replayed)) {
                        while let Some((offsets, _)) = self.locks.take_first(&part) {
                            self.lanes_out.remove(offsets);
                        }
                    }
                }
                self.admit_anew(ledger, KeptTurns::OfRecordsOut, now);
            }
            (_, Applied::Redriven(opened)) => {
                self.admit_redriven(ledger, opened.iter().copied(), now);
            }
            _ => {}
        }
    }

    fn follow(&mut self, ledger: &Ledger, Settlement { offsets, outcome }: &Settlement, now: Now) {
        if let Outcome::Locked(_) = outcome {
            return self.pending_locks.note_applied(offsets.clone());
        }
        self.committing.remove(offsets.clone());
        if let Outcome::Retry { .. } | Outcome::Unused { .. } | Outcome::Expedited { .. } = outcome
        {
            return self.put_back(ledger, offsets.clone(), now);
        }
        self.lanes_out.remove(offsets.clone());
        self.expiries.forget(offsets.clone());
        // Not before now: a failover would have brought the earlier record back.
        self.keys.leave(offsets.clone());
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
            self.keys.turns_within(all()).nth(STEPS_PER_CALL),
            self.locks.within(all()).nth(STEPS_PER_CALL).map(|(it, _)| it.start),
            self.committing.within(all()).nth(STEPS_PER_CALL).map(|(it, ())| it.start),
            self.withheld.lane_runs_within(all()).nth(STEPS_PER_CALL).map(|it| it.start),
        ];
        let (delays, ready) = (&self.delay_queue, self.ready.sets().map(|(_, set)| set));
        let sets =
            [delays.records(), delays.blocked(), self.keys.blocked(), &self.expiries.overdue];
        let end = ends.into_iter().flatten().min().unwrap_or(bounds.end);
        let shorten = |end, set: &OffsetSet| {
            set.within(bounds.start..end).nth(STEPS_PER_CALL).map_or(end, |it| it.start)
        };
        bounds.start..sets.into_iter().chain(self.withheld.sets()).chain(ready).fold(end, shorten)
    }

    /// The caller has taken these records from wherever they were.
    fn decide(&mut self, offsets: Offsets, outcome: Outcome) {
        self.committing.insert(offsets.clone(), ());
        self.unproposed.push(offsets, outcome);
    }
}

/// The open records within `bounds` that only the log has.
fn open_in_log(ledger: &Ledger, bounds: Offsets) -> impl Iterator<Item = (Offsets, Tries)> {
    ledger.open.within(bounds).flat_map(|(run, tries)| {
        let redriven = ledger.redriven.range(run.clone()).map(|(&offset, _)| offset..offset + 1);
        without(run, redriven).map(move |part| (part, tries))
    })
}

/// What is left of `offsets` around the `holes`, which lie within them and ascend.
fn without(
    offsets: Offsets,
    holes: impl Iterator<Item = Offsets>,
) -> impl Iterator<Item = Offsets> {
    let Offsets { start: mut from, end } = offsets;
    let before = move |hole: Offsets| std::mem::replace(&mut from, hole.end)..hole.start;
    holes.chain(std::iter::once(end..end)).map(before).filter(|part| !part.is_empty())
}
