//! The lenders of a coordinator's share groups, joined to its log.

use guichet_cluster::settings::GroupSettings;
use guichet_groups::lending::{Lease, Lender, Limits, Report, Window};
use guichet_model::{LogId, Now};
use tokio::sync::oneshot;

use super::{Coordinators, Hosted};
use crate::Logs;

/// A report, with what its borrower knew when it sent it.
#[derive(Clone, Copy, Debug)]
pub struct LeaseRequest {
    pub report: Report,
    /// Of the coordinator. A late report must not undo what a later one got from an earlier lender.
    pub term: u64,
    pub metadata_index: u64,
}

impl Coordinators {
    /// The lease may go out once both receivers have ended well. `None` if the borrower must ask
    /// again, wherever the coordinator is then.
    pub fn lend(
        &mut self,
        logs: &mut Logs,
        group: &str,
        LeaseRequest { report, term: asked_term, metadata_index }: LeaseRequest,
        now: Now,
    ) -> Option<(Lease, [oneshot::Receiver<()>; 2])> {
        let log = logs.metadata.coordinator_of(group);
        let Hosted { machine, term } = self.by_log.get_mut(&log)?;
        let term =
            term.as_mut().filter(|it| it.number == asked_term && it.unproposed.is_empty())?;
        if machine.awaits_catalog() || logs.metadata.index() < metadata_index {
            return None;
        }
        let (lease, loans) = match limits(logs.metadata.group_settings(group)) {
            None => (Lease { share: u64::MAX, ..Lease::default() }, None),
            Some(limits) => {
                let new = || Lender::new(machine.loans(group), term.began_at);
                let lender = term.lenders.entry(group.into()).or_insert_with(new);
                (lender.lend(limits, report, now.uptime_ms)?, lender.take_loans())
            }
        };
        let change = loans.map(|it| it.change(group, logs.metadata.index()));
        let committed = term.take(Vec::from_iter(change), Vec::new(), &mut logs.effects);
        self.flush(logs, log, now);
        Some((lease, [committed, logs.when_confirmed(log)]))
    }

    /// Forgets the loans of groups that no longer have a limit.
    pub(super) fn end_loans(&mut self, logs: &mut Logs, log: LogId) {
        let Some(Hosted { machine, term: Some(term) }) = self.by_log.get_mut(&log) else { return };
        let index = logs.metadata.index();
        if machine.awaits_catalog() || std::mem::replace(&mut term.loans_checked_at, index) == index
        {
            return;
        }
        let is_limited = |group: &str| logs.metadata.group_settings(group).is_limited();
        term.lenders.retain(|group, _| is_limited(group));
        let changes = machine.end_loans(is_limited, index);
        if !changes.is_empty() {
            drop(term.take(changes, Vec::new(), &mut logs.effects));
        }
    }
}

fn limits(settings: &GroupSettings) -> Option<Limits> {
    settings.is_limited().then(|| Limits {
        rate: settings.rate_limit_records.map(|it| Window::of(it, settings.rate_limit_per_ms)),
        max_in_flight: settings.group_max_in_flight,
        lock_ms: settings.lock_duration_ms,
    })
}
