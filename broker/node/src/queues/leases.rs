//! The calls by which a broker borrows a group's limits from the group's coordinator.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use guichet_admin::Limit;
use guichet_admin::proto::QueueFigures;
use guichet_cluster::Group;
use guichet_groups::lending::{Cause, LEASE_MS, Lease, Limits, Report, Window};
use guichet_queue::Name;
use guichet_shard::Shard;
use guichet_shard::coordinators::{LeaseRequest, limits_of};
use guichet_shard::fetches::Borrowing;
use tokio::time::{sleep, timeout, timeout_at};

use super::Queues;
use crate::proto::shares_client::SharesClient;
use crate::proto::{BorrowReply, BorrowRequest, borrow_reply, borrow_request};

/// A later answer would bring a lease that has ended.
const CALL_TIMEOUT: Duration = Duration::from_millis(LEASE_MS);
const RETURN_TIMEOUT: Duration = Duration::from_secs(1);
const RETURN_POLL: Duration = Duration::from_millis(10);

pub(super) async fn keep_borrowing(queues: &Queues, group: Name) {
    let (sessions, process) = (&queues.shards.sessions, &queues.process);
    loop {
        let settings = Arc::clone(queues.cluster.metadata().group_settings(&group));
        let lock_ms = settings.group_max_in_flight.map_or(0, |_| settings.lock_duration_ms);
        match sessions.with(&group, |it| it.next_borrowing(&group, lock_ms, process.now())) {
            Borrowing::Report(report) => {
                let lease = timeout(CALL_TIMEOUT, ask(queues, &group, report)).await.ok().flatten();
                sessions.with(&group, |it| it.note_lease(&group, lease, process.now()));
            }
            Borrowing::Wait { until: None, or_notified } => or_notified.notified().await,
            Borrowing::Wait { until: Some(at), or_notified } => {
                let _ = timeout_at(process.instant_at(at), or_notified.notified()).await;
            }
            Borrowing::End => return,
        }
    }
}

/// Or the places that a stopping broker has to spare would count as lost locks.
pub(super) async fn return_leases(queues: &Queues) {
    let returning = async {
        loop {
            let mut is_done = true;
            queues.shards.sessions.with_each(|it| is_done &= it.return_leases());
            if is_done {
                break;
            }
            sleep(RETURN_POLL).await;
        }
    };
    let _ = timeout(RETURN_TIMEOUT, returning).await;
}

async fn ask(queues: &Queues, group: &str, report: Report) -> Option<Lease> {
    let (log, metadata_index, limits) = {
        let metadata = queues.cluster.metadata();
        (
            metadata.coordinator_of(group),
            metadata.index(),
            limits_of(metadata.group_settings(group)),
        )
    };
    let coordinator = queues.cluster.leader(log)?;
    let request = LeaseRequest { report, term: coordinator.term, metadata_index, limits };
    if coordinator.broker == queues.process.id() {
        return lend(queues, group, request).await;
    }
    let mut client = SharesClient::new(queues.cluster.peer_channel(coordinator.broker)?);
    Some(client.renew_lease(encode(group, request)).await.ok()?.into_inner().into())
}

pub(super) async fn answer(queues: &Queues, request: BorrowRequest) -> Option<BorrowReply> {
    lend(queues, &request.group, decode(&request)).await.map(Into::into)
}

async fn lend(queues: &Queues, group: &str, request: LeaseRequest) -> Option<Lease> {
    let coordinators = queues.shards.coordinators();
    let (lease, conditions) = coordinators
        .with(|Shard { logs, machines }, now| machines.lend(logs, group, request, now))?;
    try_join_all(conditions).await.ok().map(|_| lease)
}

/// Notes, where records are available, which of the group's limits keeps this broker's workers from them.
pub(super) fn note_limit<'a>(
    queues: &Queues,
    group: &Group,
    figures: impl Iterator<Item = &'a mut QueueFigures>,
) {
    if !group.settings.is_limited() {
        return;
    }
    let (id, now) = (&group.id, queues.process.now());
    let Some(cause) = queues.shards.sessions.with(id, |it| it.held_up_by(id, now)) else { return };
    let limit = match cause {
        Cause::Rate => Limit::Rate,
        Cause::InFlight => Limit::InFlight,
        Cause::LostLocks => Limit::LostLocks,
        Cause::Lender => Limit::Coordinator,
    };
    for figures in figures.filter(|it| it.available > 0) {
        figures.limited_by = Some(limit.name().into());
    }
}

fn encode(group: &str, request: LeaseRequest) -> BorrowRequest {
    let LeaseRequest { report, term, metadata_index, limits } = request;
    BorrowRequest {
        group: group.into(),
        term,
        metadata_index,
        limits: limits.map(Into::into),
        borrower: report.borrower,
        sequence: report.sequence,
        held: report.held,
        lost: report.lost,
        lost_left_ms: report.lost_left_ms,
        spent: report.spent,
        spent_ago_ms: report.spent_ago_ms,
        kept_places: report.kept_places,
        kept_tokens: report.kept_tokens,
        wanted_places: report.wanted_places,
        wanted_tokens: report.wanted_tokens,
        is_hungry: report.is_hungry,
    }
}

fn decode(request: &BorrowRequest) -> LeaseRequest {
    let report = Report {
        borrower: request.borrower,
        sequence: request.sequence,
        held: request.held,
        lost: request.lost,
        lost_left_ms: request.lost_left_ms,
        spent: request.spent,
        spent_ago_ms: request.spent_ago_ms,
        kept_places: request.kept_places,
        kept_tokens: request.kept_tokens,
        wanted_places: request.wanted_places,
        wanted_tokens: request.wanted_tokens,
        is_hungry: request.is_hungry,
    };
    let limits = request.limits.map(Into::into);
    LeaseRequest { report, term: request.term, metadata_index: request.metadata_index, limits }
}

impl From<Limits> for borrow_request::Limits {
    fn from(Limits { rate, max_in_flight, lock_ms }: Limits) -> Self {
        let (window_records, window_ms) = rate.map_or((0, 0), |it| (it.records, it.ms));
        Self { window_records, window_ms, max_in_flight, lock_ms }
    }
}

impl From<borrow_request::Limits> for Limits {
    fn from(limits: borrow_request::Limits) -> Self {
        let borrow_request::Limits {
            window_records: records,
            window_ms: ms,
            max_in_flight,
            lock_ms,
        } = limits;
        Self { rate: (ms > 0).then_some(Window { records, ms }), max_in_flight, lock_ms }
    }
}

impl From<Lease> for BorrowReply {
    fn from(Lease { places, tokens, share, ask_again_ms, held_up_by }: Lease) -> Self {
        let cause = match held_up_by {
            None => borrow_reply::Cause::None,
            Some(Cause::Rate) => borrow_reply::Cause::Rate,
            Some(Cause::InFlight) => borrow_reply::Cause::InFlight,
            Some(Cause::LostLocks) => borrow_reply::Cause::LostLocks,
            Some(Cause::Lender) => borrow_reply::Cause::Lender,
        };
        Self { places, tokens, share, ask_again_ms, held_up_by: cause.into() }
    }
}

impl From<BorrowReply> for Lease {
    fn from(reply: BorrowReply) -> Self {
        let held_up_by = match reply.held_up_by() {
            borrow_reply::Cause::None => None,
            borrow_reply::Cause::Rate => Some(Cause::Rate),
            borrow_reply::Cause::InFlight => Some(Cause::InFlight),
            borrow_reply::Cause::LostLocks => Some(Cause::LostLocks),
            borrow_reply::Cause::Lender => Some(Cause::Lender),
        };
        let BorrowReply { places, tokens, share, ask_again_ms, .. } = reply;
        Self { places, tokens, share, ask_again_ms, held_up_by }
    }
}
