//! Holds a group's fetches to what its [`Borrower`] has room for.
//!
//! A fetch takes a permit before it goes to the shards. Without room, queues stay ready and wake
//! nobody. When room comes, the worker whose turn was longest ago is woken.

use std::collections::BTreeMap;
use std::sync::Arc;

use guichet_groups::lending::{Borrower, BorrowerId, Cause, Lease, Permit, Report};
use guichet_model::{Now, TopicPartition};
use guichet_queue::{Name, Worker};
use tokio::sync::Notify;

use super::{FetchId, Fetches, Scan, Wake};
use crate::queues::LimitNews;

/// How far down the line, or the ready partitions, one decision looks.
const LOOK_AHEAD: usize = 64;
/// How seldom the members that have left are forgotten.
const REPORTS_PER_PRUNING: u64 = 64;
/// After a permit that found nothing, until the next worker is woken. Without it, fetches whose
/// records are on the disk would take the room from each other, and wake each other, without a pause.
const EMPTY_PAUSE_MS: u64 = 10;

pub(super) struct Account {
    borrower: Borrower,
    /// How many of this broker's queues are under the limits. With none, fetches need no permit.
    queues: i64,
    /// When each member last had a permit, by the fetches' clock.
    served_at: BTreeMap<Name, u64>,
    /// A fetch may be waiting for nothing but room.
    owes_wake: bool,
    /// When the shell's task offers the room that an empty permit gave back.
    wakes_at: Option<u64>,
    is_leaving: bool,
    /// Wakes the shell's task, which otherwise sleeps until `reports_at`.
    report_wanted: Arc<Notify>,
    reports_at: u64,
}

/// What the task that talks to a group's lender does next.
pub enum Borrowing {
    Report(Report),
    Wait { until: Option<u64>, or_notified: Arc<Notify> },
    End,
}

impl Account {
    fn room(&self) -> u64 {
        if self.queues > 0 { self.borrower.room() } else { u64::MAX }
    }

    fn due_at(&self) -> Option<u64> {
        self.borrower.report_at().into_iter().chain(self.wakes_at).min()
    }

    fn hasten_report(&mut self) {
        if let Some(at) = self.due_at().filter(|at| *at < self.reports_at) {
            self.reports_at = at;
            self.report_wanted.notify_one();
        }
    }
}

/// For fetches.
impl Fetches {
    /// `None` if the group has no limit. `readers` share the records that the fetch has found.
    pub fn permit(&mut self, name: &Name, readers: u64, now: impl Fn() -> Now) -> Option<Permit> {
        let account = self.accounts.get_mut(name).filter(|it| it.queues > 0)?;
        let permit = account.borrower.permit(readers, now().uptime_ms);
        account.owes_wake |= permit.records() == 0;
        account.hasten_report();
        Some(permit)
    }

    /// See [`Borrower::fill`].
    pub fn fill_permit(&mut self, worker: &Worker, permit: &mut Permit, records: u64, now: Now) {
        let may_be_owed = records > 0 || self.waiting(&worker.group).next().is_some();
        let Some(account) = self.accounts.get_mut(&worker.group) else { return };
        account.borrower.fill(permit, records, now.uptime_ms);
        account.owes_wake |= may_be_owed;
        // Even with nothing, or it would be woken again before those whose records are at hand.
        self.clock += 1;
        account.served_at.insert(worker.member.clone(), self.clock);
        if records == 0 && account.owes_wake {
            account.wakes_at.get_or_insert(now.uptime_ms + EMPTY_PAUSE_MS);
            account.hasten_report();
        } else {
            self.use_room(&worker.group);
        }
    }

    /// See [`Borrower::spend`].
    pub fn spend_permit(&mut self, name: &Name, permit: Permit, records: u64, now: Now) -> bool {
        let Some(account) = self.accounts.get_mut(name) else { return false };
        let is_valid = account.borrower.spend(permit, records, now.uptime_ms);
        self.use_room(name);
        is_valid
    }

    /// How many records the group's limits let go out here. If none, whoever waits is noted.
    pub fn room(&mut self, name: &Name) -> u64 {
        let room = self.accounts.get(name).map_or(u64::MAX, Account::room);
        if room == 0 {
            let is_wanted =
                self.wanted_by_peer(name).is_some() || self.waiting(name).next().is_some();
            let account = self.accounts.get_mut(name).expect("it has no room");
            account.owes_wake = true;
            account.borrower.note_waiting(is_wanted.into());
            account.hasten_report();
        }
        room
    }

    pub fn held_up_by(&self, name: &Name, now: Now) -> Option<Cause> {
        self.accounts.get(name).filter(|it| it.queues > 0)?.borrower.held_up_by(now.uptime_ms)
    }
}

/// For the shell.
impl Fetches {
    /// Returns whether the group needs a task that calls [`Self::next_borrowing`] until its end.
    pub fn note_limit_news(
        &mut self,
        name: &Name,
        news: LimitNews,
        new_id: impl FnOnce() -> BorrowerId,
        now: Now,
    ) -> bool {
        let is_new = !self.accounts.contains_key(name);
        let account = self.accounts.entry(name.clone()).or_insert_with(|| Account {
            borrower: Borrower::new(new_id()),
            queues: 0,
            served_at: BTreeMap::new(),
            owes_wake: false,
            wakes_at: None,
            is_leaving: false,
            report_wanted: Arc::default(),
            reports_at: 0,
        });
        account.queues += news.queues;
        for (until, records) in news.lost {
            account.borrower.add_lost(records, until, now.uptime_ms);
        }
        account.borrower.add_held(news.held, now.uptime_ms);
        if account.queues == 0 {
            account.report_wanted.notify_one();
        }
        if news.queues != 0 {
            account.owes_wake = true;
            self.announce(name);
        }
        self.use_room(name);
        is_new
    }

    /// A lost lock keeps its place for at most `lock_ms`.
    pub fn next_borrowing(&mut self, name: &Name, lock_ms: u64, now: Now) -> Borrowing {
        let account = self.accounts.get_mut(name);
        if account.and_then(|it| it.wakes_at.take_if(|at| *at <= now.uptime_ms)).is_some() {
            self.use_room(name);
        }
        let has_records = self.groups.get(name).is_some_and(|it| !it.ready.is_empty());
        let waiting = match self.accounts.get(name).map(Account::room) {
            Some(0) => {
                self.waiting(name).count() + usize::from(self.wanted_by_peer(name).is_some())
            }
            _ => 0,
        };
        let Some(account) = self.accounts.get_mut(name) else { return Borrowing::End };
        let Account { borrower, served_at, .. } = account;
        if account.queues == 0 && borrower.is_unused() && borrower.has_nothing_spare() {
            self.accounts.remove(name);
            return Borrowing::End;
        }
        borrower.note_waiting(waiting as u64);
        let is_leaving = account.is_leaving || account.queues == 0;
        if borrower.report_at().is_none_or(|at| now.uptime_ms < at) {
            let until = account.due_at();
            account.reports_at = until.unwrap_or(u64::MAX);
            return Borrowing::Wait { until, or_notified: Arc::clone(&account.report_wanted) };
        }
        let report = borrower.report(lock_ms, has_records, is_leaving, now.uptime_ms);
        if report.sequence.is_multiple_of(REPORTS_PER_PRUNING) {
            let worker = |member: &Name| Worker { group: name.clone(), member: member.clone() };
            served_at.retain(|member, _| self.sessions.get(&worker(member)).is_some());
        }
        account.reports_at = 0;
        Borrowing::Report(report)
    }

    /// See [`Borrower::answered`].
    pub fn note_lease(&mut self, name: &Name, lease: Option<Lease>, now: Now) {
        if let Some(account) = self.accounts.get_mut(name) {
            account.borrower.answered(lease, now.uptime_ms);
            account.owes_wake = true;
            self.use_room(name);
        }
    }

    /// For a broker that is about to stop. Returns whether the lenders have back all that they can.
    pub fn return_leases(&mut self) -> bool {
        self.accounts.values_mut().for_each(|it| it.is_leaving = true);
        self.accounts.values().all(|it| it.borrower.has_nothing_spare())
    }
}

impl Fetches {
    fn use_room(&mut self, name: &Name) {
        let Some(account) = self.accounts.get_mut(name) else { return };
        account.hasten_report();
        if account.room() == 0 || !std::mem::take(&mut account.owes_wake) {
            return;
        }
        // Under a limit, each that gets records wakes the next.
        let count = if account.queues > 0 { 1 } else { LOOK_AHEAD };
        self.announce(name);
        let mut waiting: Vec<_> = self.waiting(name).collect();
        waiting.sort_by_key(|(_, worker, _)| self.accounts[name].served_at.get(&worker.member));
        let woken: Vec<_> = waiting.into_iter().take(count).map(|(id, _, at)| (id, at)).collect();
        let asked_for = self.wanted_by_peer(name).filter(|_| woken.is_empty());
        let Some(group) = self.groups.get_mut(name) else { return };
        for (id, partition) in woken {
            self.wakes.extend(group.line.leave(id).map(|wake| (wake, Wake::Ready(partition))));
        }
        if let Some(partition) = asked_for {
            self.wakes.extend(group.questions.drain(..).map(|it| (it, Wake::Ready(partition))));
        }
    }

    /// A fetch that is between its scan and its wait scans again.
    fn announce(&mut self, name: &Name) {
        if let Some(group) = self.groups.get_mut(name) {
            self.clock += 1;
            group.announced_at = self.clock;
        }
    }

    /// The first fetches in line that have a ready partition, each with the one that it would try first.
    fn waiting(&self, name: &Name) -> impl Iterator<Item = (FetchId, &Worker, TopicPartition)> {
        let group = self.groups.get(name).filter(|it| !it.ready.is_empty());
        let waiting = group.into_iter().flat_map(move |group| {
            group.line.all().filter_map(move |(id, worker)| {
                let session = self.sessions.get(worker)?;
                let (wanted, starts) = (session.partitions(), &session.progress.next_partitions);
                let (place, _) = Scan::new(None, false).next(&group.ready, wanted, starts)?;
                Some((id, worker, place.partition))
            })
        });
        waiting.take(LOOK_AHEAD)
    }

    /// A ready partition for which a peer could send a worker.
    fn wanted_by_peer(&self, name: &Name) -> Option<TopicPartition> {
        let group = self.groups.get(name).filter(|it| !it.questions.is_empty())?;
        let mut ready = group.ready.iter().map(|(partition, _)| *partition).take(LOOK_AHEAD);
        ready.find(|partition| self.sessions.readers(name, *partition) > 0)
    }
}
