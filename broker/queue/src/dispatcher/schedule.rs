//! Where a record waits once it has its turn and is not out.

use guichet_model::Now;

use super::{Dispatcher, STEPS_PER_CALL, open_in_log, without};
use crate::open::Tries;
use crate::paged::Waiting;
use crate::ranges::RangeMap;
use crate::ready::Ready;
use crate::{Lane, Ledger, Offsets};

impl Dispatcher {
    /// Lets records go out, from `due_ms` or their retry time, except those that are out.
    pub(super) fn schedule(
        &mut self,
        ledger: &Ledger,
        offsets: Offsets,
        due_ms: i64,
        lane: Lane,
        now: Now,
    ) {
        let mut elsewhere = self.out_within(offsets.clone());
        if self.expiries.has_expired(offsets.clone()) {
            self.expiries.expired_within(offsets.clone()).for_each(|run| elsewhere.insert(run, ()));
        }
        for free in without(offsets, elsewhere.ranges()) {
            for (part, tries) in ledger.open.within(free) {
                match due_ms.max(tries.due_ms) {
                    due_ms if due_ms > now.unix_ms => {
                        self.delay_queue
                            .extend(&[Waiting::new(part, due_ms, lane)], &mut self.pages);
                    }
                    // A retry goes by its offset, and so before the newer records.
                    1.. if tries == Tries::default() => {
                        self.make_ready(part, lane, Ready::insert_due)
                    }
                    _ => self.make_ready(part, lane, Ready::insert),
                }
            }
        }
    }

    /// For records that were out. Those that are blocked, or not admitted, wait as any other does.
    pub(super) fn put_back(&mut self, ledger: &Ledger, offsets: Offsets, now: Now) {
        self.trimmed = self.trimmed.min(offsets.start);
        let plain = std::iter::once((offsets.clone(), Lane::PLAIN));
        let mut parts: RangeMap<Lane> =
            plain.chain(self.lanes_out.within(offsets.clone())).collect();
        self.lanes_out.remove(offsets.clone());
        self.expiries.note_free(offsets.clone());
        for blocked in self.keys.blocked().within(offsets.clone()) {
            parts.remove(blocked);
        }
        for (part, _) in open_in_log(ledger, self.admitted.max(offsets.start)..offsets.end) {
            parts.remove(part.clone());
            self.keys.leave(part);
        }
        self.pass_turns(ledger, now);
        parts.iter().for_each(|(part, lane)| self.schedule(ledger, part, 0, lane, now));
    }

    /// Gives each key that is free to its next record.
    pub(super) fn pass_turns(&mut self, ledger: &Ledger, now: Now) {
        while let Some((offset, lane)) = self.keys.next_turn(ledger, &mut self.pages) {
            if !self.delay_queue.unblock(offset) {
                self.schedule(ledger, offset..offset + 1, 0, lane, now);
            }
        }
    }

    /// Makes ready some of the records whose wait is over.
    pub(super) fn wake(&mut self, ledger: &Ledger, now: Now) {
        // Not at the limit itself, or they would go back and forth.
        let most = self.policy.max_retry_ranges;
        let resumes =
            self.delay_queue.has_postponed() && ledger.failed_ranges() < most - most / 100;
        for _ in 0..STEPS_PER_CALL {
            let Self { delay_queue, pages, .. } = self;
            let due = delay_queue.pop_due(now.unix_ms, pages);
            // A time that is over, and not 0, keeps the records in the order of their timers.
            let due_ms = if due.is_some() { now.unix_ms } else { 0 };
            let Some((runs, lane)) =
                due.or_else(|| resumes.then(|| delay_queue.pop_postponed(pages))?)
            else {
                return;
            };
            runs.into_iter().for_each(|run| self.schedule(ledger, run, due_ms, lane, now));
        }
        self.has_more_to_do = true;
    }
}
