//! Giving up the records whose time to live has passed.

use guichet_model::{Now, Offset};

use super::{Dispatcher, STEPS_PER_CALL, open_in_log, without};
use crate::{Cause, Ledger, width};

/// No more records expire while this many wait for their dead letters or for a commit, so that the
/// letters of records that failed do not wait behind millions.
const MAX_OWED_LETTERS: u64 = 10_000;

impl Dispatcher {
    pub(super) fn expire_records(&mut self, ledger: &Ledger, now: Now) {
        for _ in 0..STEPS_PER_CALL {
            let Some(entry) = self.expiries.pop_due(now.unix_ms, &mut self.pages) else { break };
            // A record that was redriven has no expiry.
            for (run, _) in open_in_log(ledger, entry.offsets()) {
                self.ready.remove_from(entry.lane, run.clone(), &mut self.pages);
                self.delay_queue.remove(run.clone());
                self.expiries.note_expired(run.clone());
                for free in without(run.clone(), self.out_within(run).ranges()) {
                    let hidden = self.hidden_within(free.clone()).unwrap_or_default();
                    hidden.ranges().for_each(|run| self.withheld.expired.insert(run));
                    without(free, hidden.ranges()).for_each(|run| self.expiries.note_free(run));
                }
            }
        }
        // Or the slices would pile up, and every accept would wait for all their commits.
        if !self.expiries.overdue.is_empty() && !self.unproposed.has_closed_part() {
            self.give_up_overdue(ledger);
        }
    }

    fn give_up_overdue(&mut self, ledger: &Ledger) {
        let owed = ledger.archiving.offset_count() + self.committing.offset_count();
        let mut room =
            if self.policy.dead_letters { MAX_OWED_LETTERS.saturating_sub(owed) } else { u64::MAX };
        for _ in 0..STEPS_PER_CALL {
            let Some(first) = self.expiries.overdue.first_from(0).filter(|_| room > 0) else {
                return;
            };
            let end = first.saturating_add_unsigned(room.min(Offset::MAX as u64));
            let Some(mut run) = self.expiries.overdue.first_within(first..end) else { return };
            if let Some((part, tries)) = ledger.open.within(run.clone()).next() {
                run.end = part.end;
                room -= width(&part);
                self.decide(part, self.given_up(tries.deliveries, Cause::Expired));
            }
            self.expiries.overdue.remove(run);
        }
        self.unproposed.close_part();
    }
}
