//! One broker's part of a group's limits.

use super::{BorrowerId, Cause, LEASE_MS, Lease, Report};

/// The time between two reports: the least, and after one that failed.
const GAP_MS: u64 = 5;
const RETRY_MS: u64 = 50;
/// While it has spent tokens, which start their way back only once the lender hears of them.
const SPENT_MS: u64 = 25;
/// While it has room that another may want, and while it merely holds records.
const SPARE_MS: u64 = 100;
const HOLDING_MS: u64 = 400;
/// A worker that was turned away may be on its way back, from another broker or a timeout.
const HUNGER_MS: u64 = 100;
/// What was used in the last one or two of these is kept in stock, twice over.
const USE_MS: u64 = 1_000;
/// How long a cause is shown after it last held a worker up.
const CAUSE_MS: u64 = 2_000;

/// Times are uptime. The caller sends one [`Borrower::report`] at a time, by
/// [`Borrower::report_at`], and gives its outcome to [`Borrower::answered`].
#[derive(Debug, Default)]
pub struct Borrower {
    id: BorrowerId,
    /// The tokens are those that are left. Once it has ended, it has nothing.
    lease: Lease,
    lease_ends_at: u64,
    /// How often a lease has ended before the next came.
    lapses: u64,
    /// Below zero if a record's end is told before its permit is.
    held: i64,
    lost: Vec<Lost>,
    /// The places of permits that are being filled, and the tokens of all permits.
    reserved_places: u64,
    reserved_tokens: u64,
    spent: u64,
    spent_at: u64,
    used: RecentUse,
    waiting: u64,
    hungry_until: u64,
    held_up: Option<(Cause, u64)>,
    last: Report,
    reported_at: u64,
    /// The places and tokens that the lender counts. `None` unless the last report was answered.
    counted: Option<(u64, u64)>,
}

/// One fetch's right to some records. It goes to [`Borrower::fill`], and then to [`Borrower::spend`].
#[derive(Debug, Default)]
pub struct Permit {
    records: u64,
    lapses: u64,
}

impl Permit {
    pub fn records(&self) -> u64 {
        self.records
    }
}

/// Records whose locks are gone, though their workers do not know.
#[derive(Debug)]
struct Lost {
    records: u64,
    since: u64,
    until: u64,
}

impl Lost {
    /// A lock duration that has been lowered shortens it.
    fn left_ms(&self, lock_ms: u64, now_ms: u64) -> u64 {
        self.until.min(self.since + lock_ms).saturating_sub(now_ms)
    }
}

/// In the current period and the one before.
#[derive(Debug, Default)]
struct RecentUse {
    period: u64,
    most_held: [u64; 2],
    spent: [u64; 2],
}

impl RecentUse {
    fn advance(&mut self, held: u64, now_ms: u64) {
        for _ in 0..(now_ms / USE_MS).saturating_sub(self.period).min(2) {
            (self.most_held, self.spent) = ([0, self.most_held[0]], [0, self.spent[0]]);
        }
        self.period = self.period.max(now_ms / USE_MS);
        self.most_held[0] = self.most_held[0].max(held);
    }
}

impl Borrower {
    pub fn new(id: BorrowerId) -> Self {
        Self { id, lease: Lease { places: Some(0), ..Lease::default() }, ..Self::default() }
    }

    /// How many more records may go out, unless the lease has just ended.
    pub fn room(&self) -> u64 {
        let places = self.lease.places.map(|it| it.saturating_sub(self.taken() + self.lost()));
        let tokens = self.lease.tokens.map(|it| it.saturating_sub(self.reserved_tokens));
        places.unwrap_or(u64::MAX).min(tokens.unwrap_or(u64::MAX))
    }

    /// For a fetch that has found records, which `readers` workers share. It may be for none.
    pub fn permit(&mut self, readers: u64, now_ms: u64) -> Permit {
        self.advance(now_ms);
        // The bound keeps sums in range while a lease has no limit.
        let most = self.lease.share.div_ceil(readers.max(1)).min(u32::MAX.into());
        let records = self.room().min(most);
        if records == 0 {
            self.note_waiting(1);
        }
        self.reserved_places += records;
        self.reserved_tokens += records;
        Permit { records, lapses: self.lapses }
    }

    /// The fetch has taken so many records, which count as held. It gives up the rest.
    pub fn fill(&mut self, permit: &mut Permit, records: u64, now_ms: u64) {
        self.reserved_places -= permit.records;
        self.reserved_tokens -= permit.records - records;
        permit.records = records;
        self.add_held(records as i64, now_ms);
    }

    /// So many of its records are about to be sent. Returns false if none may be, since the lender
    /// may have written their lease off.
    pub fn spend(&mut self, permit: Permit, records: u64, now_ms: u64) -> bool {
        self.advance(now_ms);
        self.reserved_tokens -= permit.records;
        let is_valid = permit.lapses == self.lapses;
        if is_valid && records > 0 {
            self.lease.tokens = self.lease.tokens.map(|it| it.saturating_sub(records));
            (self.spent, self.spent_at) = (self.spent + records, now_ms);
            self.used.spent[0] += records;
        }
        is_valid
    }

    /// For records that are no longer held, or were taken without a permit.
    pub fn add_held(&mut self, change: i64, now_ms: u64) {
        self.held += change;
        self.advance(now_ms);
    }

    /// Their locks are gone, and would have lasted `until` then.
    pub fn add_lost(&mut self, records: u64, until: u64, now_ms: u64) {
        if records > 0 && now_ms < until {
            self.lost.push(Lost { records, since: now_ms, until });
        }
    }

    /// So many workers wait for room.
    pub fn note_waiting(&mut self, workers: u64) {
        self.waiting = self.waiting.max(workers);
    }

    /// `None` while the lender need hear nothing.
    pub fn report_at(&self) -> Option<u64> {
        let Some((places, tokens)) = self.counted else {
            return Some(if self.last.sequence == 0 { 0 } else { self.reported_at + RETRY_MS });
        };
        let (room, has_spent) = (self.room(), self.spent > 0 && self.lease.tokens.is_some());
        let is_starved = self.waiting > 0 && room == 0;
        let waits = [
            is_starved.then_some(if self.last.is_hungry { self.lease.ask_again_ms } else { 0 }),
            // Another borrower may be waiting for these.
            self.lease
                .places
                .filter(|it| places > (self.taken() + self.lost()).max(*it))
                .and(Some(0)),
            self.lease
                .tokens
                .filter(|it| tokens > self.reserved_tokens.max(*it) + self.spent)
                .and(Some(0)),
            // Should this broker stop, the lender knows when they end.
            (self.lost() > self.last.lost).then_some(0),
            has_spent.then_some(if room == 0 { 0 } else { SPENT_MS }),
            (room > 0 && self.last.is_hungry).then_some(SPENT_MS),
            (room > 0 && places + tokens > 0).then_some(SPARE_MS),
            (self.last.is_hungry || self.waiting > 0).then_some(HOLDING_MS / 2),
            (places + tokens + self.taken() + self.lost() > 0).then_some(HOLDING_MS),
        ];
        waits.into_iter().flatten().min().map(|ms| self.reported_at + ms.max(GAP_MS))
    }

    /// `has_records` says whether any are ready on this broker. One that `is_leaving` gives back all
    /// that it can.
    pub fn report(
        &mut self,
        lock_ms: u64,
        has_records: bool,
        is_leaving: bool,
        now_ms: u64,
    ) -> Report {
        self.advance(now_ms);
        let ended = self.lost.extract_if(.., |it| it.left_ms(lock_ms, now_ms) == 0);
        let ended: u64 = ended.map(|it| it.records).sum();
        // The lender takes these places back by itself if it hears no more, so they are not used again.
        self.lease.places = self.lease.places.map(|it| it.saturating_sub(ended));
        let waiting = std::mem::take(&mut self.waiting);
        if waiting > 0 {
            self.hungry_until = now_ms + HUNGER_MS;
        }
        let is_hungry = has_records && !is_leaving && now_ms < self.hungry_until;
        let wanted = |used: u64| match (is_leaving, is_hungry) {
            (true, _) => 0,
            (false, true) => 2 * used + waiting.max(1),
            (false, false) => 2 * used,
        };
        let RecentUse { most_held, spent, .. } = self.used;
        let wanted_places = wanted(most_held[0].max(most_held[1]));
        let wanted_tokens = wanted(spent[0] + spent[1]);
        let lost = self.lost();
        self.lease.places = self.lease.places.map(|it| it.min(wanted_places + lost));
        self.lease.tokens = self.lease.tokens.map(|it| it.min(wanted_tokens));
        self.last = Report {
            borrower: self.id,
            sequence: self.last.sequence + 1,
            held: self.taken(),
            lost,
            lost_left_ms: self.lost.iter().map(|it| it.left_ms(lock_ms, now_ms)).max().unwrap_or(0),
            spent: self.spent,
            // Both times are rounded down.
            spent_ago_ms: now_ms.saturating_sub(self.spent_at + 1),
            kept_places: self.lease.places.unwrap_or(0),
            kept_tokens: self.lease.tokens.unwrap_or(0).max(self.reserved_tokens),
            wanted_places,
            wanted_tokens,
            is_hungry,
        };
        (self.reported_at, self.counted) = (now_ms, None);
        self.last
    }

    /// `None` if the last report failed, whether or not the lender got it.
    pub fn answered(&mut self, lease: Option<Lease>, now_ms: u64) {
        self.advance(now_ms);
        let report = self.last;
        let Some(lease) = lease else {
            if report.is_hungry && self.room() == 0 {
                self.held_up = Some((Cause::Lender, now_ms));
            }
            return;
        };
        self.spent -= report.spent;
        let tokens = lease.tokens.map(|it| it.saturating_sub(self.spent));
        (self.lease, self.lease_ends_at) = (Lease { tokens, ..lease }, self.reported_at + LEASE_MS);
        self.counted = Some((
            lease.places.unwrap_or(0).max(report.kept_places).max(report.held + report.lost),
            lease.tokens.unwrap_or(0).max(report.kept_tokens),
        ));
        self.held_up = lease.held_up_by.map(|cause| (cause, now_ms)).or(self.held_up);
        self.advance(now_ms);
    }

    /// What has lately kept a worker from records that were ready.
    pub fn held_up_by(&self, now_ms: u64) -> Option<Cause> {
        self.held_up.filter(|(_, at)| now_ms < at + CAUSE_MS).map(|(cause, _)| cause)
    }

    /// Whether the lender counts nothing but the places that are taken, and knows which are lost.
    pub fn has_nothing_spare(&self) -> bool {
        self.counted == Some((self.taken() + self.lost(), 0)) && self.last.lost == self.lost()
    }

    /// Whether nothing is out, and no permit either.
    pub fn is_unused(&self) -> bool {
        self.held == 0 && self.reserved_tokens == 0 && self.lost.is_empty()
    }

    fn taken(&self) -> u64 {
        self.reserved_places.saturating_add_signed(self.held)
    }

    fn lost(&self) -> u64 {
        self.lost.iter().map(|it| it.records).sum()
    }

    fn advance(&mut self, now_ms: u64) {
        self.used.advance(self.held.max(0) as u64, now_ms);
        if self.lease_ends_at <= now_ms {
            let tokens = self.lease.tokens.and(Some(0));
            self.lease = Lease { places: Some(0), tokens, ..self.lease };
            self.lapses += 1;
        }
    }
}
