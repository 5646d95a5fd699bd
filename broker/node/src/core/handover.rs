//! When a planned change of leader may go ahead.
//!
//! Clients acknowledge a record only to the broker that delivered it, so locks cannot follow a
//! leader. A partition therefore stops handing out, and waits for what is held, before it moves.

use std::collections::BTreeMap;

use guichet_model::{LogId, Now};
use guichet_replication::HandoverReason;

use super::Core;

/// Mere rebalancing stalls delivery no longer than this, and then leaves long-held records alone.
const REBALANCE_WAIT_MS: u64 = 1_000;
const REBALANCE_RETRY_MS: u64 = 60_000;

#[derive(Default)]
pub(super) struct Handovers {
    /// Since when each of these logs has been handing nothing out.
    draining: BTreeMap<LogId, u64>,
    rebalance_not_before: BTreeMap<LogId, u64>,
    /// Until when each of these logs goes to its preferred leader even if that is not automatic.
    requested_until: BTreeMap<LogId, u64>,
}

impl Handovers {
    pub fn on_resigned(&mut self, log: LogId) {
        self.draining.remove(&log);
        self.rebalance_not_before.remove(&log);
        self.requested_until.remove(&log);
    }

    fn may_rebalance(&self, log: LogId, automatic: bool, now: Now) -> bool {
        let is_ahead = |times: &BTreeMap<LogId, u64>| times.get(&log) > Some(&now.uptime_ms);
        is_ahead(&self.requested_until) || (automatic && !is_ahead(&self.rebalance_not_before))
    }
}

impl Core {
    /// While true, the partition must hand out no records.
    pub(crate) fn is_handing_over(&self, log: LogId) -> bool {
        self.handovers.draining.contains_key(&log)
    }

    /// Someone asks for the preferred leader of a log that this broker leads.
    pub(crate) fn request_rebalance(&mut self, log: LogId, now: Now) {
        if self.leads(log) {
            self.handovers.requested_until.insert(log, now.uptime_ms + REBALANCE_RETRY_MS);
        }
    }

    pub(super) fn advance_handovers(&mut self, now: Now) {
        let mut drained_before = std::mem::take(&mut self.handovers.draining);
        for (log, reason) in self.replicas.wanted_handovers() {
            let automatic = self.metadata.settings().auto_leader_rebalance;
            if reason == HandoverReason::Rebalance
                && !self.handovers.may_rebalance(log, automatic, now)
            {
                continue;
            }
            let since = drained_before.get(&log).copied().unwrap_or(now.uptime_ms);
            let waited_ms = now.uptime_ms - since;
            let busy = self.has_held_records(log);
            match reason {
                HandoverReason::Rebalance if busy && waited_ms >= REBALANCE_WAIT_MS => {
                    let retry_at = now.uptime_ms + REBALANCE_RETRY_MS;
                    self.handovers.rebalance_not_before.insert(log, retry_at);
                    self.handovers.requested_until.remove(&log);
                    continue;
                }
                HandoverReason::Rebalance if busy => {}
                HandoverReason::Leaving if busy && waited_ms < self.handover_timeout_ms() => {}
                _ => self.replicas.hand_over(log),
            }
            drained_before.remove(&log);
            self.handovers.draining.insert(log, since);
        }
        for called_off in drained_before.into_keys() {
            self.stir_queues(called_off);
        }
    }
}
