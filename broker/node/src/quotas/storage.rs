//! How much each tenant with a storage quota holds in the whole cluster, as one broker knows it.
//!
//! A partition counts once, with the size of its leader's copy. Between two measurements, a broker
//! adds what it has taken itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use guichet_model::{ErrorCode, LogId, Refusal};
use guichet_shard::room::Writer;

#[derive(Default)]
struct Tally {
    measured: u64,
    written: u64,
    /// The part of `written` that the measurement under way will include.
    being_measured: u64,
}

#[derive(Default)]
pub(super) struct Usage {
    by_log: BTreeMap<LogId, u64>,
    by_tenant: BTreeMap<Arc<str>, Tally>,
}

impl Usage {
    pub fn bytes(&self, tenant: &str) -> u64 {
        self.by_tenant.get(tenant).map_or(0, |it| it.measured + it.written)
    }

    /// The code is one that clients do not retry, so that their owners see the cause at once.
    pub fn check(&self, tenant: &str, quota: u64, writer: Writer) -> Result<(), Refusal> {
        // A job that fails is settled only by its letter, and settling is the way to get room back.
        let limit = if writer == Writer::Client { quota } else { quota.saturating_add(quota / 4) };
        let bytes = self.bytes(tenant);
        if bytes < limit {
            return Ok(());
        }
        Err(ErrorCode::PolicyViolation.because(format!(
            "the tenant {tenant} holds {bytes} bytes, and its storage quota is {quota}; delete records or topics, shorten their retention, or have the quota raised"
        )))
    }

    /// Returns whether to measure early: had every broker taken as much, half the room would be gone.
    pub fn note_written(
        &mut self,
        tenant: &Arc<str>,
        bytes: u64,
        quota: u64,
        brokers: u64,
    ) -> bool {
        let tally = self.by_tenant.entry(Arc::clone(tenant)).or_default();
        tally.written += bytes;
        tally.written * brokers * 2 >= quota.saturating_sub(tally.measured)
    }

    pub fn begin_measuring(&mut self) {
        self.by_tenant.values_mut().for_each(|it| it.being_measured = it.written);
    }

    /// `tenants` are all that have a quota, with their logs. A log that `sizes` lacks has no leader
    /// that answered, and keeps its last size.
    pub fn end_measuring(
        &mut self,
        tenants: &[(Arc<str>, Vec<LogId>)],
        sizes: &BTreeMap<LogId, u64>,
    ) {
        let before = std::mem::take(self);
        for (tenant, logs) in tenants {
            let written =
                before.by_tenant.get(tenant).map_or(0, |it| it.written - it.being_measured);
            let mut tally = Tally { written, ..Tally::default() };
            for log in logs {
                let bytes = sizes.get(log).or(before.by_log.get(log)).copied().unwrap_or(0);
                tally.measured += bytes;
                self.by_log.insert(*log, bytes);
            }
            self.by_tenant.insert(Arc::clone(tenant), tally);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measure(usage: &mut Usage, logs: &[u64], sizes: &[(u64, u64)]) -> u64 {
        let logs = logs.iter().copied().map(LogId).collect();
        let sizes = sizes.iter().map(|&(log, bytes)| (LogId(log), bytes)).collect();
        usage.end_measuring(&[("shop".into(), logs)], &sizes);
        usage.bytes("shop")
    }

    #[test]
    fn a_silent_partition_keeps_its_size_and_a_deleted_one_gives_it_back() {
        let mut usage = Usage::default();
        assert_eq!(measure(&mut usage, &[1, 2], &[(1, 60), (2, 30), (3, 999)]), 90);
        assert_eq!(measure(&mut usage, &[1, 2], &[(1, 50)]), 80);
        assert_eq!(measure(&mut usage, &[1], &[]), 50);
    }

    #[test]
    fn own_writes_count_at_once_and_dead_letters_may_go_a_quarter_further() {
        let (mut usage, shop) = (Usage::default(), "shop".into());
        let takes = |usage: &Usage| {
            [Writer::Client, Writer::DeadLetters].map(|it| usage.check("shop", 100, it).is_ok())
        };
        assert_eq!([10, 89].map(|bytes| usage.note_written(&shop, bytes, 100, 3)), [false, true]);
        assert_eq!(takes(&usage), [true, true]);
        usage.begin_measuring();
        usage.note_written(&shop, 1, 100, 3);
        assert_eq!((measure(&mut usage, &[1], &[(1, 99)]), takes(&usage)), (100, [false, true]));
        usage.note_written(&shop, 25, 100, 3);
        assert_eq!(takes(&usage), [false, false]);
    }
}
