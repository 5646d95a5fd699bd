//! The records of a queue that people may want to look into.

use std::collections::BTreeMap;

use guichet_model::{Now, Offset};

use super::{Dispatcher, LogView, STEPS_PER_CALL, open_in_log, without};
use crate::offset_set::OffsetSet;
use crate::open::Tries;
use crate::{Ledger, Name, Offsets};

/// Records that are unsettled for another reason than that no worker has asked for them yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exception {
    pub offsets: Offsets,
    pub state: State,
    pub deliveries: u16,
}

/// Unsettled records that are alike, the plain backlog included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsettled {
    pub run: Exception,
    /// They pass for available, but their headers have not been read and may delay them.
    pub is_unexamined: bool,
    /// They count as blocked, and wait for their time too.
    pub is_also_delayed: bool,
}

/// Times are Unix times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// After a failed try, or a redrive.
    Available,
    Acquired {
        holder: Name,
        since_ms: i64,
        until_ms: i64,
    },
    Delayed {
        /// That of a retry. Only the records themselves have the times that their producers asked for.
        until_ms: Option<i64>,
    },
    Blocked,
    /// Its transaction is open.
    Uncommitted,
    /// Its time to live has passed, and it is about to be given up.
    Expired,
    Archiving,
}

/// Why records wait that might otherwise go out, or go out sooner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HoldUp {
    /// Workers hold as many records as the policy lets them.
    InFlight,
    /// Records wait for their transactions to end.
    Transactions,
    /// So many ranges have failed that untried records are postponed.
    Retries,
    /// It has [`MAX_KEYS`](crate::MAX_KEYS), and reads no further.
    Keys,
    /// It has [`MAX_KEYS_AHEAD`](crate::MAX_KEYS_AHEAD) and enough ready, and reads no further for
    /// records that may be more urgent.
    KeysAhead,
    /// It has [`MAX_TENANT_LANES`](crate::MAX_TENANT_LANES), so further tenants share one turn.
    Tenants,
    /// Its pages cannot be written, for this cause. It reads no further once they fill their memory.
    Disk(String),
}

impl Dispatcher {
    pub(super) fn hold_ups(&self, ledger: &Ledger, log: LogView) -> Vec<HoldUp> {
        let is_full = self.locks.record_count() >= self.policy.max_in_flight;
        let hold_ups = [
            (is_full && self.ready.record_count() > 0).then_some(HoldUp::InFlight),
            (!self.withheld.records.is_empty()).then_some(HoldUp::Transactions),
            self.delay_queue.has_postponed().then_some(HoldUp::Retries),
            self.admission_hold_up(ledger, log),
            self.ready.has_too_many_tenants().then_some(HoldUp::Tenants),
            self.pages.trouble().map(|cause| HoldUp::Disk(cause.into())),
        ];
        hold_ups.into_iter().flatten().collect()
    }

    /// The first `limit` exceptions of one slice from an offset on, ascending. Also returns where the
    /// next slice begins, if there is one.
    pub fn exceptions(
        &self,
        ledger: &Ledger,
        from: Offset,
        limit: usize,
        now: Now,
    ) -> (Vec<Exception>, Option<Offset>) {
        let bounds = self.slice(ledger, from..Offset::MAX);
        let next = (bounds.end < Offset::MAX).then_some(bounds.end);
        let mut lowest = BTreeMap::new();
        let mut note = |offsets: Offsets, state, deliveries| {
            lowest.insert(offsets.start, Exception { offsets, state, deliveries });
            if lowest.len() > limit {
                lowest.pop_last();
            }
        };
        let unix_ms = |uptime_ms: u64| now.unix_ms + (uptime_ms as i64 - now.uptime_ms as i64);
        for (offsets, lock) in self.locks.within(bounds.clone()).take(limit) {
            let (since_ms, until_ms) = (unix_ms(lock.since_ms), unix_ms(lock.deadline_ms));
            let holder = lock.holder.as_ref().map_or_else(|| "sqs".into(), |it| it.member.clone());
            note(offsets, State::Acquired { holder, since_ms, until_ms }, lock.deliveries);
        }
        for (offsets, failure) in ledger.archiving.within(bounds.clone()).take(limit) {
            note(offsets, State::Archiving, failure.deliveries);
        }
        let mut note_open = |runs: &mut dyn Iterator<Item = Offsets>,
                             state: &dyn Fn(i64) -> State| {
            for (part, tries) in runs.flat_map(|run| ledger.open.within(run)).take(limit) {
                note(part, state(tries.due_ms), tries.deliveries);
            }
        };
        let delayed =
            |due_ms| State::Delayed { until_ms: (due_ms > now.unix_ms).then_some(due_ms) };
        note_open(&mut self.delay_queue.records().within(bounds.clone()), &delayed);
        note_open(&mut self.withheld.records.within(bounds.clone()), &|_| State::Uncommitted);
        let overdue = &self.expiries.overdue;
        note_open(&mut overdue.within(bounds.clone()), &|_| State::Expired);
        let blocked = self.keys.blocked().within(bounds.clone());
        let blocked =
            blocked.flat_map(|run| without(run.clone(), self.locks.within(run).map(|it| it.0)));
        let mut blocked = blocked.flat_map(|run| without(run.clone(), overdue.within(run)));
        note_open(&mut blocked, &|_| State::Blocked);
        let tried = ledger.open_within(bounds.clone()).filter(|(_, deliveries)| *deliveries > 0);
        let redriven = ledger.redriven.range(bounds).map(|(&offset, _)| offset..offset + 1);
        let ready =
            |run: Offsets| self.ready.sets().flat_map(move |(_, set)| set.within(run.clone()));
        let available: OffsetSet = tried.map(|it| it.0).chain(redriven).flat_map(ready).collect();
        note_open(&mut available.ranges(), &|_| State::Available);
        (lowest.into_values().collect(), next)
    }

    /// All that is unsettled in the first slice of `bounds`, ascending, and where that slice ends.
    pub fn unsettled(
        &self,
        ledger: &Ledger,
        bounds: Offsets,
        now: Now,
    ) -> (Vec<Unsettled>, Offset) {
        let (mut exceptions, next) = self.exceptions(ledger, bounds.start, STEPS_PER_CALL, now);
        let last = exceptions.get(STEPS_PER_CALL - 1).map(|it| it.offsets.end);
        let end = next.into_iter().chain(last).fold(bounds.end, Offset::min);
        exceptions.iter_mut().for_each(|it| it.offsets.end = it.offsets.end.min(end));
        exceptions.retain(|it| !it.offsets.is_empty());

        let listed: OffsetSet = exceptions.iter().map(|it| it.offsets.clone()).collect();
        let later = self.admitted.max(bounds.start)..end;
        let later: OffsetSet = open_in_log(ledger, later).map(|it| it.0).collect();
        let mut all = Vec::new();
        for run in exceptions {
            let like = |offsets, is_also_delayed| Unsettled {
                run: Exception { offsets, ..run.clone() },
                is_unexamined: false,
                is_also_delayed,
            };
            let bounds = if run.state == State::Blocked { run.offsets.clone() } else { 0..0 };
            let delayed = || self.delay_queue.blocked().within(bounds.clone());
            all.extend(delayed().map(|it| like(it, true)));
            all.extend(without(run.offsets.clone(), delayed()).map(|it| like(it, false)));
        }
        for (open, tries) in ledger.open.within(bounds.start..end) {
            let state = match tries.due_ms > now.unix_ms {
                true => State::Delayed { until_ms: Some(tries.due_ms) },
                false => State::Available,
            };
            let like = |offsets, is_later: bool| Unsettled {
                run: Exception { offsets, state: state.clone(), deliveries: tries.deliveries },
                is_unexamined: is_later && tries == Tries::default(),
                is_also_delayed: false,
            };
            for part in without(open.clone(), listed.within(open)) {
                all.extend(later.within(part.clone()).map(|it| like(it, true)));
                all.extend(without(part.clone(), later.within(part)).map(|it| like(it, false)));
            }
        }
        all.sort_unstable_by_key(|it| it.run.offsets.start);
        (all, end)
    }
}
