//! The lenders of a coordinator's share groups, joined to its log.

use guichet_cluster::settings::GroupSettings;
use guichet_groups::lending::{AGE_EVERY_MS, Lease, Lender, Limits, Report, Window};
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
    pub limits: Option<Limits>,
}

impl LeaseRequest {
    /// Whether the borrower knows of a change to the group's limits that the lender does not.
    fn has_newer_limits(&self, metadata_index: u64, limits: Option<Limits>) -> bool {
        metadata_index < self.metadata_index && limits != self.limits
    }
}

impl Coordinators {
    /// The lease may go out once both receivers have ended well. `None` if the borrower must ask
    /// again, wherever the coordinator is then.
    pub fn lend(
        &mut self,
        logs: &mut Logs,
        group: &str,
        request: LeaseRequest,
        now: Now,
    ) -> Option<(Lease, [oneshot::Receiver<()>; 2])> {
        let log = logs.metadata.coordinator_of(group);
        let Hosted { machine, term } = self.by_log.get_mut(&log)?;
        let term =
            term.as_mut().filter(|it| it.number == request.term && it.unproposed.is_empty())?;
        let limits = limits_of(logs.metadata.group_settings(group));
        if machine.awaits_catalog() || request.has_newer_limits(logs.metadata.index(), limits) {
            return None;
        }
        let (lease, loans) = match limits {
            None => (Lease { share: u64::MAX, ..Lease::default() }, None),
            Some(limits) => {
                let new = || Lender::new(machine.loans(group), term.began_at);
                let lender = term.lenders.entry(group.into()).or_insert_with(new);
                let lease = lender.lend(limits, request.report, now.uptime_ms)?;
                if lender.has_places_out() {
                    term.loans_age_at.get_or_insert(now.uptime_ms + AGE_EVERY_MS);
                }
                (lease, lender.take_loans(now.uptime_ms))
            }
        };
        let change = loans.map(|it| it.change(group, logs.metadata.index()));
        let committed = term.take(Vec::from_iter(change), Vec::new(), &mut logs.effects);
        self.flush(logs, log, now);
        Some((lease, [committed, logs.when_confirmed(log)]))
    }

    /// Stores how far the loans have run out, even those of a group that asks for nothing.
    pub(super) fn age_loans(&mut self, logs: &mut Logs, log: LogId, now: Now) {
        let Some(Hosted { machine, term: Some(term) }) = self.by_log.get_mut(&log) else { return };
        let (now_ms, metadata) = (now.uptime_ms, &logs.metadata);
        let is_due = term.loans_age_at.is_some_and(|at| at <= now_ms);
        if !is_due || machine.awaits_catalog() || !term.unproposed.is_empty() {
            return;
        }
        for (group, loans) in machine.all_loans().filter(|(_, loans)| loans.has_places()) {
            if !term.lenders.contains_key(group) && metadata.group_settings(group).is_limited() {
                term.lenders.insert(group.clone(), Lender::new(Some(loans), term.began_at));
            }
        }
        let mut changes = Vec::new();
        term.loans_age_at = None;
        for (group, lender) in term.lenders.iter_mut().filter(|(_, it)| it.has_places_out()) {
            let Some(limits) = limits_of(metadata.group_settings(group)) else { continue };
            lender.age(limits, now_ms);
            changes.extend(lender.take_loans(now_ms).map(|it| it.change(group, metadata.index())));
            term.loans_age_at = Some(now_ms + AGE_EVERY_MS);
        }
        if !changes.is_empty() {
            drop(term.take(changes, Vec::new(), &mut logs.effects));
        }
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

pub fn limits_of(settings: &GroupSettings) -> Option<Limits> {
    settings.is_limited().then(|| Limits {
        rate: settings.rate_limit_records.map(|it| Window::of(it, settings.rate_limit_per_ms)),
        max_in_flight: settings.group_max_in_flight,
        lock_ms: settings.lock_duration_ms,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lender_that_is_behind_refuses_only_a_borrower_with_other_limits() {
        let places = |it| Some(Limits { max_in_flight: Some(it), ..Limits::default() });
        let request = LeaseRequest {
            report: Report::default(),
            term: 1,
            metadata_index: 9,
            limits: places(4),
        };
        let lenders = [(8, places(4)), (8, places(5)), (8, None), (10, places(5))];
        let refuses = lenders.map(|(index, limits)| request.has_newer_limits(index, limits));
        assert_eq!(refuses, [false, true, true, false]);
    }
}
