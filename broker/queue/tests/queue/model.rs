//! The queue as one would write it without a thought for cost: one state for each record.

use std::collections::{BTreeSet, VecDeque};

use guichet_queue::{Lane, Policy, ReceiptFault, StateCounts, Totals, Verdict};

use crate::rig::Job;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stored {
    Open { deliveries: u16, due_ms: i64, closes: u8 },
    Archiving,
    Settled,
}

const NEW: Stored = Stored::Open { deliveries: 0, due_ms: 0, closes: 0 };

#[derive(Clone, Copy, Debug)]
pub enum Fate {
    Becomes(Stored),
    /// The same, but it is no retry.
    Unused(Stored),
    Counted(fn(&mut Totals) -> &mut u64),
    Expired {
        has_letter: bool,
    },
    Locked(Hold),
}

/// A delivery under a receipt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ticket {
    offset: usize,
    deliveries: u16,
    since_ms: i64,
    epoch: u64,
}

/// A durable lock.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    ticket: Ticket,
    closes: u8,
    until_ms: i64,
    has_turn: bool,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub job: Job,
    pub stored: Stored,
    pub redriven: bool,
    /// The holder and the deadline.
    pub lock: Option<(String, i64)>,
    /// If that lock is a durable one.
    hold: Option<Hold>,
    stored_hold: Option<Hold>,
    /// Those that are decided and not applied.
    pending_holds: usize,
    pub first_held_ms: Option<i64>,
    pub committing: bool,
    /// Its time, if this leader saw its delay end and it has been ready ever since.
    pub fell_due_ms: Option<i64>,
    /// It has its turn and waits for its delay.
    is_scheduled: bool,
    in_line: bool,
    has_turn: bool,
}

pub enum Proposal {
    Settle { epoch: u64, fates: Vec<(usize, Fate)> },
    Reset { start: usize },
    Seek { start: usize },
    Replay { start: usize },
    Backfill { start: usize, unless_moved: bool },
    Redrive { position: usize, offset: usize },
}

#[derive(Default)]
pub struct Model {
    pub policy: Policy,
    pub now_ms: i64,
    pub records: Vec<Record>,
    pub log_start: usize,
    pub start: usize,
    pub totals: Totals,
    /// The original offset of each dead letter.
    pub dead_letters: Vec<usize>,
    pub proposed: VecDeque<Proposal>,
    returned: BTreeSet<usize>,
    abandoned: BTreeSet<usize>,
    first: usize,
    /// What resets of level 1 made new again, by which the ledger takes `first` to be lower.
    counted_twice: usize,
    moved: bool,
    decided: Vec<(usize, Fate)>,
    ordered: bool,
    epoch: u64,
}

impl Record {
    pub fn deliveries(&self) -> Option<u16> {
        match self.stored {
            Stored::Open { deliveries, .. } => Some(deliveries),
            _ => None,
        }
    }

    fn tries(&self) -> (u16, u8) {
        let Stored::Open { deliveries, closes, .. } = self.stored else { panic!("it is not open") };
        (deliveries, closes)
    }

    fn is_open(&self) -> bool {
        self.deliveries().is_some()
    }

    fn is_blocked(&self) -> bool {
        self.in_line && !self.has_turn
    }

    fn due_ms(&self) -> i64 {
        let asked_ms = if self.redriven { 0 } else { self.job.due_ms };
        match self.stored {
            Stored::Open { due_ms, .. } => due_ms.max(asked_ms),
            _ => i64::MAX,
        }
    }

    fn set_hold(&mut self, hold: Option<Hold>) {
        (self.hold, self.lock) = (hold, hold.map(|it| (String::new(), it.until_ms)));
    }

    pub fn is_held_by(&self, worker: &str) -> bool {
        self.lock.as_ref().is_some_and(|(holder, _)| holder == worker)
    }
}

impl Model {
    pub fn new(policy: Policy, now_ms: i64, start: usize) -> Self {
        let mut model = Self { start, first: start, ..Self::default() };
        (model.policy, model.now_ms, model.ordered) = (policy, now_ms, policy.key_order);
        model
    }

    pub fn first_offset(&self) -> usize {
        self.first.saturating_sub(self.counted_twice)
    }

    pub fn offsets(&self, wanted: impl Fn(&Record) -> bool) -> Vec<usize> {
        (0..self.records.len()).filter(|&offset| wanted(&self.records[offset])).collect()
    }

    pub fn produce(&mut self, jobs: &[Job]) {
        self.records.extend((self.records.len()..).zip(jobs).map(|(offset, &job)| Record {
            job,
            stored: if offset < self.first { Stored::Settled } else { NEW },
            redriven: false,
            lock: None,
            hold: None,
            stored_hold: None,
            pending_holds: 0,
            first_held_ms: None,
            committing: false,
            fell_due_ms: None,
            is_scheduled: false,
            in_line: false,
            has_turn: false,
        }));
    }

    /// By priority and then by offset, and not limited by how many may be held.
    pub fn ready(&self) -> Vec<usize> {
        let mut ready = self.offsets(|r| {
            r.lock.is_none() && !r.committing && !r.is_blocked() && r.due_ms() <= self.now_ms
        });
        ready.sort_by_key(|&offset| std::cmp::Reverse(self.records[offset].job.lane.priority));
        ready
    }

    /// The offset of the lane's record that fell due first, apart from those that were `sent`.
    pub fn first_due(&self, lane: Lane, sent: &[(usize, u16)]) -> Option<usize> {
        let left = self.ready().into_iter().filter(|o| sent.iter().all(|it| it.0 != *o));
        let in_lane = left.filter(|&o| self.records[o].job.lane == lane);
        in_lane.filter_map(|o| Some((self.records[o].fell_due_ms?, o))).min().map(|it| it.1)
    }

    pub fn deliverable(&self) -> usize {
        if self.policy.paused || self.ordered != self.policy.key_order {
            return 0;
        }
        let held = self.offsets(|record| record.lock.is_some()).len();
        self.ready().len().min((self.policy.max_in_flight as usize).saturating_sub(held))
    }

    pub fn state_counts(&self) -> StateCounts {
        let mut counts = StateCounts::default();
        for record in &self.records {
            *match record.stored {
                Stored::Settled => continue,
                Stored::Archiving => &mut counts.archiving,
                _ if record.lock.is_some() || record.committing => &mut counts.acquired,
                _ if record.is_blocked() => &mut counts.blocked,
                _ if record.due_ms() > self.now_ms => &mut counts.delayed,
                _ => &mut counts.available,
            } += 1;
        }
        counts
    }

    pub fn lock(&mut self, offset: usize, worker: &str) {
        self.records[offset].lock = Some((worker.into(), self.now_ms + self.policy.lock_ms as i64));
    }

    pub fn receive(&mut self, offset: usize, lock_ms: u64) -> Ticket {
        let deliveries = self.records[offset].tries().0 + 1;
        let ticket = Ticket { offset, deliveries, since_ms: self.now_ms, epoch: self.epoch };
        self.hold(ticket, lock_ms);
        ticket
    }

    fn hold(&mut self, ticket: Ticket, lock_ms: u64) {
        let (record, until_ms) = (&mut self.records[ticket.offset], self.now_ms + lock_ms as i64);
        let hold = Hold { ticket, closes: record.tries().1, until_ms, has_turn: record.has_turn };
        record.set_hold(Some(hold));
        record.pending_holds += 1;
        self.decided.push((ticket.offset, Fate::Locked(hold)));
    }

    fn record_of(&self, ticket: Ticket) -> Result<&Record, ReceiptFault> {
        match &self.records[ticket.offset] {
            record if ticket.epoch != self.epoch || !record.is_open() => Err(ReceiptFault::Gone),
            record if record.committing => Err(ReceiptFault::Committing),
            record => Ok(record),
        }
    }

    pub fn accept_receipt(&mut self, ticket: Ticket) -> Result<(), ReceiptFault> {
        let record = self.record_of(ticket)?;
        let may_end = |hold: Hold| hold.ticket == ticket || !self.ordered;
        if record.lock.is_some() && !record.hold.is_some_and(may_end) {
            return Err(ReceiptFault::Superseded);
        }
        self.decide(ticket.offset, Fate::Counted(|t| &mut t.accepted));
        Ok(())
    }

    pub fn change_receipt(&mut self, ticket: Ticket, lock_ms: u64) -> Result<(), ReceiptFault> {
        let record = self.record_of(ticket)?;
        let holds = record.hold.is_some_and(|hold| hold.ticket == ticket);
        let was_last = record.lock.is_none() && record.tries().0 == ticket.deliveries;
        let has_room =
            self.offsets(|r| r.lock.is_some()).len() < self.policy.max_in_flight as usize;
        let could_go_out = has_room && self.ready().contains(&ticket.offset);
        match lock_ms {
            0 if holds => self.release(ticket.offset),
            0 if was_last => {}
            1.. if holds || (was_last && could_go_out) => self.hold(ticket, lock_ms),
            _ => return Err(ReceiptFault::Superseded),
        }
        Ok(())
    }

    pub fn is_idle(&self) -> bool {
        let is_transient = |r: &Record| r.lock.is_some() && r.hold.is_none();
        !self.records.iter().any(|r| is_transient(r) || r.committing || r.pending_holds > 0)
    }

    pub fn acknowledge(&mut self, worker: &str, verdicts: &[(usize, Verdict)]) -> bool {
        let passes = |&(offset, _): &(usize, Verdict)| {
            self.records.get(offset).is_some_and(|record| record.is_held_by(worker))
        };
        if !verdicts.iter().all(passes) {
            return false;
        }
        for &(offset, verdict) in verdicts {
            match verdict {
                Verdict::Accept => self.decide(offset, Fate::Counted(|t| &mut t.accepted)),
                Verdict::Gap => self.decide(offset, Fate::Counted(|t| &mut t.gaps)),
                Verdict::Reject => self.give_up(offset),
                Verdict::Release => self.release(offset),
                Verdict::Renew => self.lock(offset, worker),
            }
        }
        true
    }

    pub fn release(&mut self, offset: usize) {
        let (deliveries, closes) = self.records[offset].tries();
        let hold = self.records[offset].hold;
        let (deliveries, closes) =
            hold.map_or((deliveries + 1, closes), |it| (it.ticket.deliveries, it.closes));
        if deliveries >= self.policy.delivery_limit {
            return self.give_up(offset);
        }
        let backoff = self.policy.backoff;
        let delay_ms = (backoff.initial_ms << (deliveries - 1)).min(backoff.max_ms);
        let due_ms = if hold.is_some() { 0 } else { self.now_ms + delay_ms as i64 };
        self.decide(offset, Fate::Becomes(Stored::Open { deliveries, due_ms, closes }));
    }

    pub fn leave_at_close(&mut self, offset: usize) {
        let (deliveries, closes) = self.records[offset].tries();
        if closes >= self.policy.free_closes {
            return self.release(offset);
        }
        let open = Stored::Open { deliveries, due_ms: 0, closes: closes + 1 };
        self.decide(offset, Fate::Unused(open));
    }

    pub fn skip(&mut self, offsets: std::ops::Range<usize>) -> usize {
        let mut skipped = self.offsets(|record| record.is_open() && !record.committing);
        skipped.retain(|offset| offsets.contains(offset));
        skipped.iter().for_each(|&offset| self.decide(offset, Fate::Counted(|t| &mut t.skipped)));
        skipped.len()
    }

    pub fn write_dead_letters(&mut self) {
        for offset in self.offsets(|r| r.stored == Stored::Archiving && !r.committing) {
            self.dead_letters.push(offset);
            self.decide(offset, Fate::Counted(|t| &mut t.dead_lettered));
        }
    }

    fn give_up(&mut self, offset: usize) {
        let archived = Fate::Counted(|t| &mut t.archived);
        let archiving = Fate::Becomes(Stored::Archiving);
        self.decide(offset, if self.policy.dead_letters { archiving } else { archived });
    }

    fn decide(&mut self, offset: usize, fate: Fate) {
        self.records[offset].set_hold(None);
        self.records[offset].committing = true;
        self.decided.push((offset, fate));
    }

    pub fn advance(&mut self) {
        if self.ordered != self.policy.key_order {
            self.ordered = self.policy.key_order;
            self.records.iter_mut().for_each(|r| (r.in_line, r.has_turn) = (false, false));
            self.forget_due_order();
        }
        let now_ms = self.now_ms;
        for offset in self.offsets(|r| r.lock.as_ref().is_some_and(|lock| lock.1 <= now_ms)) {
            self.release(offset);
        }
        for offset in self.offsets(|r| r.is_open() && r.lock.is_none() && !r.committing) {
            if offset < self.log_start && !self.records[offset].redriven {
                self.decide(offset, Fate::Counted(|t| &mut t.trimmed));
            } else if !self.records[offset].redriven
                && (1..=now_ms).contains(&self.records[offset].job.expires_ms)
            {
                self.decide(offset, Fate::Expired { has_letter: self.policy.dead_letters });
            }
        }
        let mut joining = self.offsets(|r| r.is_open() && r.job.key.is_some() && !r.in_line);
        joining.retain(|&offset| offset >= self.log_start || self.records[offset].redriven);
        joining.sort_by_key(|&offset| !self.records[offset].redriven);
        for offset in joining {
            self.records[offset].in_line = self.ordered;
            self.pass_turns();
        }
        for r in &mut self.records {
            let is_free = r.lock.is_none() && !r.committing && !r.is_blocked();
            let waits = is_free && r.is_open() && r.tries() == (0, 0);
            let has_ended = r.is_scheduled && r.due_ms() <= now_ms;
            r.fell_due_ms = r.fell_due_ms.or(has_ended.then(|| r.due_ms())).filter(|_| waits);
            r.is_scheduled = waits && r.due_ms() > now_ms;
        }
    }

    /// What is overdue at a new start of admission goes by offset.
    pub fn forget_due_order(&mut self) {
        self.records.iter_mut().for_each(|r| (r.fell_due_ms, r.is_scheduled) = (None, false));
    }

    fn pass_turns(&mut self) {
        for offset in self.offsets(Record::is_blocked) {
            let key = self.records[offset].job.key;
            self.records[offset].has_turn =
                !self.records.iter().any(|other| other.has_turn && other.job.key == key);
        }
    }

    fn forget_soft_state(&mut self) {
        self.decided.clear();
        self.forget_due_order();
        self.ordered = self.policy.key_order;
        let mut taken = BTreeSet::new();
        for r in &mut self.records {
            r.set_hold(r.stored_hold);
            let has_turn =
                self.ordered && r.hold.is_some_and(|it| it.has_turn) && taken.insert(r.job.key);
            (r.pending_holds, r.committing, r.in_line, r.has_turn) = (0, false, has_turn, has_turn);
        }
    }

    pub fn fail_over(&mut self) {
        self.proposed.clear();
        self.forget_soft_state();
    }

    pub fn propose_decisions(&mut self) {
        let fates = std::mem::take(&mut self.decided);
        self.proposed.push_back(Proposal::Settle { epoch: self.epoch, fates });
    }

    pub fn apply_one(&mut self) {
        match self.proposed.pop_front() {
            Some(Proposal::Settle { epoch, fates }) if epoch == self.epoch => self.settle(fates),
            Some(Proposal::Reset { start }) => {
                if self.records[..start].iter().any(|r| r.is_open() && r.redriven) {
                    self.returned.clear();
                }
                if !self.moved {
                    let given = self.records.iter().skip(start.max(self.first));
                    self.counted_twice += given.filter(|r| r.stored == Stored::Settled).count();
                }
                self.first = self.first.min(start);
                self.reset(start);
            }
            Some(Proposal::Seek { start }) => {
                let given_up = self.offsets(|r| r.is_open() && r.redriven);
                self.abandoned.extend(given_up.into_iter().filter(|&offset| offset < start));
                self.move_first(start);
                self.reset(start);
            }
            Some(Proposal::Replay { start }) => {
                self.move_first(start);
                for r in &mut self.records[start..] {
                    (r.stored_hold, r.first_held_ms) = (None, None);
                    r.set_hold(r.hold.filter(|_| r.pending_holds > 0));
                }
                self.reopen(start..self.records.len());
            }
            Some(Proposal::Backfill { start, unless_moved }) => {
                let (end, moved) = (self.first_offset(), self.moved);
                let stays = unless_moved && (moved || self.totals.skipped > 0);
                let start = if stays { end } else { start.min(end) };
                self.move_first(start);
                if start < end {
                    self.reopen(start..end);
                } else if !moved {
                    self.line_up_anew();
                }
            }
            Some(Proposal::Redrive { position, offset }) => {
                let record = &mut self.records[offset];
                if record.stored != Stored::Archiving
                    && (self.returned.insert(position) | self.abandoned.remove(&offset))
                    && record.stored == Stored::Settled
                {
                    (record.stored, record.redriven) = (NEW, true);
                    self.totals.redriven += 1;
                }
            }
            _ => {}
        }
    }

    fn settle(&mut self, fates: Vec<(usize, Fate)>) {
        for (offset, fate) in fates {
            let record = &mut self.records[offset];
            match fate {
                Fate::Locked(hold) => {
                    record.stored_hold = Some(hold);
                    record.pending_holds -= 1;
                    continue;
                }
                Fate::Becomes(stored) | Fate::Unused(stored) => record.stored = stored,
                Fate::Expired { has_letter } => {
                    record.stored = if has_letter { Stored::Archiving } else { Stored::Settled };
                    self.totals.expired += 1;
                    self.totals.archived += u64::from(!has_letter);
                }
                Fate::Counted(total) => {
                    (record.stored, record.redriven) = (Stored::Settled, false);
                    *total(&mut self.totals) += 1;
                }
            }
            record.committing = false;
            let ended_ms = record.stored_hold.take().map(|it| it.ticket.since_ms);
            record.first_held_ms = record.first_held_ms.or(ended_ms).filter(|_| record.is_open());
            if record.is_open() {
                self.totals.retried += u64::from(matches!(fate, Fate::Becomes(_)));
            } else {
                (record.in_line, record.has_turn) = (false, false);
            }
        }
        self.pass_turns();
        while self.records.get(self.start).is_some_and(|r| r.stored == Stored::Settled) {
            self.start += 1;
        }
    }

    fn move_first(&mut self, start: usize) {
        (self.first, self.counted_twice) = (self.first_offset().min(start), 0);
        self.moved = true;
    }

    fn reopen(&mut self, offsets: std::ops::Range<usize>) {
        self.start = self.start.min(offsets.start);
        self.abandoned.retain(|offset| !offsets.contains(offset));
        self.records[offsets].iter_mut().for_each(|r| r.stored = NEW);
        self.line_up_anew();
    }

    fn line_up_anew(&mut self) {
        self.forget_due_order();
        for r in &mut self.records {
            r.has_turn &= r.lock.is_some() || r.committing;
            r.in_line = r.has_turn;
        }
    }

    fn reset(&mut self, start: usize) {
        self.abandoned.retain(|&offset| offset < start);
        for (offset, record) in self.records.iter_mut().enumerate() {
            (record.stored_hold, record.first_held_ms) = (None, None);
            if offset >= start {
                (record.stored, record.redriven) = (NEW, false);
            } else if record.is_open() {
                (record.stored, record.redriven) = (Stored::Settled, false);
                self.totals.skipped += 1;
            }
        }
        let owed = (self.start..start).find(|&o| self.records[o].stored == Stored::Archiving);
        self.start = owed.unwrap_or(start);
        self.epoch += 1;
        self.forget_soft_state();
    }
}
