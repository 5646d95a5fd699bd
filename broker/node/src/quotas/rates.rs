//! Bytes a second. Bytes are taken first and paid for afterwards, in the order of their taking.

/// How much of an unused rate is saved up.
const BURST_MS: u128 = 1_000;
/// Amounts are in thousandths of a byte, so that a millisecond at any rate earns a whole number.
const PER_BYTE: u128 = 1_000;

/// A place in a [`Bucket`]'s line. It is due once all that was taken up to it is paid for.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ticket(u128);

/// The rate is passed to each call, so a change of it also holds for those who wait.
#[derive(Debug, Default)]
pub(super) struct Bucket {
    taken: u128,
    earned: u128,
    /// `None` until its first use, at which it is full.
    earned_at_ms: Option<u64>,
}

impl Bucket {
    pub fn take(&mut self, bytes: usize, rate: u64, now_ms: u64) -> Ticket {
        self.earn(rate, now_ms);
        self.taken += bytes as u128 * PER_BYTE;
        Ticket(self.taken)
    }

    pub fn wait_ms(&mut self, ticket: Ticket, rate: u64, now_ms: u64) -> u64 {
        self.earn(rate, now_ms);
        // The ticket may be from a bucket that this one has replaced.
        let owed = ticket.0.min(self.taken).saturating_sub(self.earned);
        owed.div_ceil(rate.max(1).into()).try_into().unwrap_or(u64::MAX)
    }

    /// Whether it has been due for longer than a rate is saved up.
    pub fn is_long_paid(&mut self, ticket: Ticket, rate: u64, now_ms: u64) -> bool {
        self.earn(rate, now_ms);
        self.earned >= ticket.0 + u128::from(rate) * BURST_MS
    }

    fn earn(&mut self, rate: u64, now_ms: u64) {
        let (rate, then_ms) = (u128::from(rate), self.earned_at_ms);
        let passed_ms = then_ms.map_or(BURST_MS, |then| now_ms.saturating_sub(then).into());
        self.earned = (self.earned + rate * passed_ms).min(self.taken + rate * BURST_MS);
        self.earned_at_ms = then_ms.max(Some(now_ms));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_more_than_a_second_is_saved_up_and_a_new_rate_holds_at_once() {
        let mut bucket = Bucket::default();
        for now_ms in [0, 60_000] {
            let [first, second] = [1_000, 500].map(|bytes| bucket.take(bytes, 1_000, now_ms));
            assert_eq!([first, second].map(|it| bucket.wait_ms(it, 1_000, now_ms)), [0, 500]);
            assert_eq!(bucket.wait_ms(second, 1_000, now_ms + 100), 400);
            assert_eq!(bucket.wait_ms(second, 4_000, now_ms + 100), 100);
        }
    }

    #[test]
    fn a_ticket_lapses_a_second_after_it_was_due() {
        let mut bucket = Bucket::default();
        let ticket = bucket.take(2_000, 1_000, 0);
        assert_eq!([1_999, 2_000].map(|ms| bucket.is_long_paid(ticket, 1_000, ms)), [false, true]);
    }

    #[test]
    fn greedy_clients_share_the_rate_and_a_modest_one_is_not_starved() {
        let (rate, sizes) = (100_000, [50_000, 50_000, 50_000, 10]);
        let (mut bucket, mut tickets, mut turns) = (Bucket::default(), [Ticket(0); 4], [0; 4]);
        for now_ms in 0..60_000 {
            for (client, bytes) in sizes.into_iter().enumerate() {
                if bucket.wait_ms(tickets[client], rate, now_ms) == 0 {
                    tickets[client] = bucket.take(bytes, rate, now_ms);
                    turns[client] += 1;
                }
            }
        }
        let total: usize = turns.iter().zip(sizes).map(|(turns, bytes)| turns * bytes).sum();
        assert!((6_000_000..=6_100_000 + 150_010).contains(&total), "{total}");
        assert!(turns.iter().all(|it| (40..=43).contains(it)), "{turns:?}");
    }
}
