//! Lends one group's limits to the brokers, for one term of its coordinator.

use super::shares::{Claim, divide};
use super::window::Spent;
use super::{Age, BorrowerId, Cause, LEASE_MS, Lease, Limits, Loans, Report, Window};

/// When a lease has surely ended. The margin is for clocks that run at different speeds.
const SILENT_MS: u64 = LEASE_MS + 50;
/// Nothing is set aside for a borrower that has not asked for this long.
const ABSENT_MS: u64 = 600;
/// After `maxInFlight` is set, the brokers have this long to say what their workers hold.
const WARM_UP_MS: u64 = 500;
/// How long a borrower has what does not divide, before it goes to the end of the line.
const TURN_MS: u64 = 500;
/// The bounds of a hungry borrower's wait for its next report.
const SOONEST_MS: u64 = 10;
const LATEST_MS: u64 = 200;
/// How finely the ages of loans are stored. Each step is a log entry.
const AGE_STEP_MS: u64 = 1_000;
/// How often [`Lender::age`] is due, while the lender [has places out](Lender::has_places_out).
pub const AGE_EVERY_MS: u64 = AGE_STEP_MS / 2;

/// Times are uptime. After each [`Lender::lend`], the caller must commit what
/// [`Lender::take_loans`] gives, and confirm its leadership, before the lease goes out.
#[derive(Debug)]
pub struct Lender {
    /// In the order of their turns.
    loans: Vec<Loan>,
    spent: Spent,
    /// When the last lender's leases had ended, and the length of its window.
    inherited_window: Option<(u64, u64)>,
    lends_places_from: Option<u64>,
    window_ms: u64,
    stored: Option<Loans>,
}

#[derive(Debug, Default)]
struct Loan {
    report: Report,
    heard_at: u64,
    /// When its last lease has surely ended. For an inherited loan, that was `silent_before_ms` earlier.
    silent_at: u64,
    silent_before_ms: u64,
    /// The most that the borrower may have.
    places: u64,
    tokens: u64,
    turn_ends_at: Option<u64>,
    /// Since when it has waited for others to give back its share.
    owed_since: Option<u64>,
}

/// What a borrower should have of one limit, and what is free for it now.
#[derive(Clone, Copy)]
struct Offer {
    share: u64,
    free: u64,
    is_suspended: bool,
}

impl Offer {
    fn granted(self) -> u64 {
        self.share.min(self.free)
    }
}

impl Loan {
    fn is_present(&self, now_ms: u64) -> bool {
        self.report.sequence > 0 && now_ms < self.heard_at + ABSENT_MS
    }

    /// `None` while its lease may run.
    fn silent_ms(&self, now_ms: u64) -> Option<u64> {
        Some(now_ms.checked_sub(self.silent_at)? + self.silent_before_ms)
    }

    fn lost_left_ms(&self, now_ms: u64) -> u64 {
        (self.heard_at + self.report.lost_left_ms).saturating_sub(now_ms)
    }

    /// Rounded so that it runs out no sooner.
    fn age(&self, now_ms: u64) -> Age {
        Age {
            silent_ms: self.silent_ms(now_ms).map_or(0, |ms| ms - ms % AGE_STEP_MS),
            lost: self.report.lost,
            lost_left_ms: self.lost_left_ms(now_ms).next_multiple_of(AGE_STEP_MS),
        }
    }

    /// The places that no other record can take soon.
    fn lost(&self, now_ms: u64) -> u64 {
        if self.is_present(now_ms) { self.report.lost } else { self.places }
    }

    fn claim(&self, wanted: u64, now_ms: u64) -> Claim {
        let wanted = if self.is_present(now_ms) { wanted } else { 0 };
        Claim { wanted, is_hungry: self.report.is_hungry }
    }
}

impl Lender {
    /// Earlier lenders gave no lease that was asked for after `term_began_at`.
    pub fn new(inherited: Option<&Loans>, term_began_at: u64) -> Self {
        let Loans { window_ms, counts_places, places, ages } =
            inherited.cloned().unwrap_or_default();
        let loan = |(borrower, places): (BorrowerId, u64)| {
            let Age { silent_ms, lost, lost_left_ms } =
                ages.get(&borrower).copied().unwrap_or_default();
            Loan {
                report: Report { borrower, lost, lost_left_ms, ..Report::default() },
                heard_at: term_began_at,
                silent_at: term_began_at + if silent_ms > 0 { 0 } else { SILENT_MS },
                silent_before_ms: silent_ms,
                places,
                ..Loan::default()
            }
        };
        Self {
            loans: places.into_iter().map(loan).collect(),
            spent: Spent::default(),
            inherited_window: (window_ms > 0).then_some((term_began_at + SILENT_MS, window_ms)),
            lends_places_from: counts_places.then_some(0),
            window_ms,
            stored: None,
        }
    }

    /// `None` for a report that a later one has overtaken.
    pub fn lend(&mut self, limits: Limits, report: Report, now_ms: u64) -> Option<Lease> {
        self.age(limits, now_ms);
        let at = self.note(report, limits, now_ms)?;
        let places = limits.max_in_flight.map(|limit| self.offer_places(limit, at, now_ms));
        let tokens = limits.rate.map(|window| self.offer_tokens(window, at, now_ms));

        let loan = &mut self.loans[at];
        let granted_places = places.map(Offer::granted);
        let granted_tokens = tokens.map(Offer::granted);
        loan.places = loan.places.max(granted_places.map_or(0, |it| it + report.lost));
        loan.tokens = loan.tokens.max(granted_tokens.unwrap_or(0));
        if granted_places != Some(0) && granted_tokens != Some(0) {
            loan.turn_ends_at.get_or_insert(now_ms + TURN_MS);
        }
        let is_owed = places.iter().chain(&tokens).any(|it| it.free < it.share);
        loan.owed_since = is_owed.then(|| loan.owed_since.unwrap_or(now_ms));

        let is_satisfied = granted_places.is_none_or(|it| it >= report.wanted_places)
            && granted_tokens.is_none_or(|it| it >= report.wanted_tokens);
        let is_active = |it: &&Loan| it.is_present(now_ms) && it.report.wanted_places > 0;
        let active = self.loans.iter().filter(is_active).count().max(1) as u64;
        let shares = [
            limits.max_in_flight.map(|limit| limit.div_ceil(active)),
            limits.rate.map(|window| window.records),
        ];
        Some(Lease {
            places: granted_places.map(|it| it + report.lost),
            tokens: granted_tokens,
            share: shares.into_iter().flatten().min().unwrap_or(u64::MAX),
            ask_again_ms: if is_satisfied { 0 } else { self.wait_ms(limits, at, now_ms) },
            held_up_by: self.cause(report, places, tokens, now_ms).filter(|_| report.is_hungry),
        })
    }

    /// What the next lender must know, if that has changed.
    pub fn take_loans(&mut self, now_ms: u64) -> Option<Loans> {
        let counts_places = self.lends_places_from.is_some();
        let lent = self.loans.iter().filter(|it| counts_places && it.places > 0);
        let places = lent.clone().map(|it| (it.report.borrower, it.places)).collect();
        let ages = lent.map(|it| (it.report.borrower, it.age(now_ms)));
        let ages = ages.filter(|(_, age)| *age != Age::default()).collect();
        let loans = Loans { window_ms: self.window_ms, counts_places, places, ages };
        (self.stored.as_ref() != Some(&loans)).then(|| self.stored.insert(loans).clone())
    }

    pub fn has_places_out(&self) -> bool {
        self.lends_places_from.is_some() && self.loans.iter().any(|it| it.places > 0)
    }

    /// Ends what has run out. The caller then stores what [`Self::take_loans`] gives.
    pub fn age(&mut self, limits: Limits, now_ms: u64) {
        self.window_ms = limits.rate.map_or(0, |window| window.ms);
        if limits.rate.is_none() {
            (self.spent, self.inherited_window) = Default::default();
        }
        // Once it is over, a longer window must not bring it back.
        self.inherited_window.take_if(|(from, ms)| *from + self.window_ms.min(*ms) <= now_ms);
        self.lends_places_from =
            limits.max_in_flight.and(self.lends_places_from.or(Some(now_ms + WARM_UP_MS)));
        self.loans.retain_mut(|loan| {
            let Some(silent_ms) = loan.silent_ms(now_ms) else { return true };
            let tokens = std::mem::take(&mut loan.tokens);
            limits.rate.inspect(|window| self.spent.add(tokens, loan.silent_at, *window));
            if loan.lost_left_ms(now_ms) == 0 {
                loan.places = loan.places.saturating_sub(std::mem::take(&mut loan.report.lost));
            }
            loan.places > 0 && silent_ms < limits.lock_ms
        });
        let has_had_turn = |it: &mut Loan| it.turn_ends_at.take_if(|at| *at <= now_ms).is_some();
        let last: Vec<_> = self.loans.extract_if(.., has_had_turn).collect();
        self.loans.extend(last);
    }

    /// Returns the place of the borrower's loan.
    fn note(&mut self, report: Report, limits: Limits, now_ms: u64) -> Option<usize> {
        let known = self.loans.iter().position(|it| it.report.borrower == report.borrower);
        let at = known.unwrap_or_else(|| {
            self.loans.push(Loan::default());
            self.loans.len() - 1
        });
        let loan = &mut self.loans[at];
        if report.sequence <= loan.report.sequence {
            return None;
        }
        (loan.report, loan.heard_at) = (report, now_ms);
        (loan.silent_at, loan.silent_before_ms) = (now_ms + SILENT_MS, 0);
        loan.places = report.kept_places.max(report.held + report.lost);
        loan.tokens = report.kept_tokens;
        let spent_at = now_ms.saturating_sub(report.spent_ago_ms);
        limits.rate.inspect(|window| self.spent.add(report.spent, spent_at, *window));
        Some(at)
    }

    /// Without the places of the borrower's lost locks.
    fn offer_places(&self, limit: u64, at: usize, now_ms: u64) -> Offer {
        let mut pool = limit.saturating_sub(self.loans.iter().map(|it| it.lost(now_ms)).sum());
        let mut claims: Vec<_> =
            self.loans.iter().map(|it| it.claim(it.report.wanted_places, now_ms)).collect();
        let even = divide(pool, &claims);
        // Long jobs can keep a borrower above its share. The others take turns with what it leaves.
        for ((loan, claim), share) in self.loans.iter().zip(&mut claims).zip(&even) {
            if loan.is_present(now_ms) && loan.report.held > *share {
                (pool, claim.wanted) = (pool.saturating_sub(loan.report.held), 0);
            }
        }
        let (Loan { report, places, .. }, lent) =
            (&self.loans[at], self.loans.iter().map(|it| it.places).sum::<u64>());
        let most = if report.held > even[at] { even[at] } else { divide(pool, &claims)[at] };
        let is_suspended = self.lends_places_from.is_some_and(|from| now_ms < from);
        let free = most.min(limit.saturating_sub(lent - places + report.lost));
        Offer { share: most.max(even[at]), free: if is_suspended { 0 } else { free }, is_suspended }
    }

    fn offer_tokens(&mut self, window: Window, at: usize, now_ms: u64) -> Offer {
        // The last lender may have lent them all, and they may have been spent at the last moment.
        let is_suspended = self.inherited_window.is_some();
        let left = self.spent.left(window, now_ms);
        let pool = if is_suspended { 0 } else { left };
        let claims: Vec<_> =
            self.loans.iter().map(|it| it.claim(it.report.wanted_tokens, now_ms)).collect();
        let of_others = self.loans.iter().map(|it| it.tokens).sum::<u64>() - self.loans[at].tokens;
        Offer {
            share: divide(pool, &claims)[at],
            free: pool.saturating_sub(of_others),
            is_suspended,
        }
    }

    /// Until more may be free for a borrower.
    fn wait_ms(&self, limits: Limits, at: usize, now_ms: u64) -> u64 {
        // Nothing says when a job will end, but one that has run for long is unlikely to end soon.
        let owed_ms = self.loans[at].owed_since.map(|since| SOONEST_MS.max((now_ms - since) / 10));
        let turns = self.loans.iter().filter_map(|it| it.turn_ends_at);
        let returns = limits.rate.and_then(|window| self.spent.next_return_at(window));
        let waits = turns.chain(returns).map(|at| at.saturating_sub(now_ms));
        waits.chain(owed_ms).fold(LATEST_MS, u64::min)
    }

    fn cause(
        &self,
        report: Report,
        places: Option<Offer>,
        tokens: Option<Offer>,
        now_ms: u64,
    ) -> Option<Cause> {
        let places = places.filter(|it| it.granted() <= report.held);
        let tokens = tokens.filter(|it| it.granted() == 0);
        if places.iter().chain(&tokens).any(|it| it.is_suspended) {
            Some(Cause::Lender)
        } else if places.is_some() && self.loans.iter().any(|it| it.lost(now_ms) > 0) {
            Some(Cause::LostLocks)
        } else {
            tokens.map(|_| Cause::Rate).or(places.map(|_| Cause::InFlight))
        }
    }
}
