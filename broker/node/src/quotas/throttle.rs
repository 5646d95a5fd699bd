//! One client's side of the rates of its user and its tenant.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::rates::Ticket;
use super::{Flow, Holder, Quotas};

/// How soon a client that waits notices a new rate.
const CHECK_AGAIN: Duration = Duration::from_secs(1);
/// So that a rate is spent in small steps.
const REPLIES_PER_SECOND: u64 = 10;

/// Wait, then act, then charge. A client that keeps its `Throttle` waits only for what was taken up to
/// its own last charge, if that is recent. A new one waits for all that its user and tenant owe, so reconnecting gains nothing.
#[derive(Default)]
pub struct Throttle {
    /// `None` where there is no login, and so no quota.
    user: Option<(Arc<Quotas>, Arc<str>)>,
    /// For each flow, in the user's line and in the tenant's.
    tickets: Mutex<[[Option<Ticket>; 2]; 2]>,
}

impl Throttle {
    pub(super) fn new(quotas: &Arc<Quotas>, user: &Arc<str>) -> Self {
        Self { user: Some((Arc::clone(quotas), Arc::clone(user))), tickets: Mutex::default() }
    }

    /// Returns how long the client must now wait before it takes more.
    pub fn charge(&self, flow: Flow, bytes: usize) -> Duration {
        self.advance(flow, (bytes > 0).then_some(bytes))
    }

    pub fn delay(&self, flow: Flow) -> Duration {
        self.advance(flow, None)
    }

    /// Returns the delay that is left after `longest`. The future may be dropped.
    pub async fn wait(&self, flow: Flow, longest: Duration) -> Duration {
        let mut began = None;
        loop {
            let delay = self.delay(flow);
            if delay.is_zero() {
                return delay;
            }
            let left = longest.saturating_sub(began.get_or_insert_with(Instant::now).elapsed());
            if left.is_zero() {
                return delay;
            }
            sleep(delay.min(left).min(CHECK_AGAIN)).await;
        }
    }

    /// The most bytes of records that one reply should have, unless it has only one batch.
    pub fn reply_bytes(&self) -> usize {
        let rate = self.holders(Flow::Consume).into_iter().filter_map(|it| it?.1).min();
        rate.map_or(usize::MAX, |rate| (rate / REPLIES_PER_SECOND).max(1) as usize)
    }

    /// The user if it has a rate, and its tenant if it has one, each with its rate.
    fn holders(&self, flow: Flow) -> [Option<(Holder, Option<u64>)>; 2] {
        let Some((quotas, name)) = &self.user else { return [None, None] };
        let metadata = quotas.cluster.metadata();
        let Some(user) = metadata.users().get(name) else { return [None, None] };
        let pick = |produce, consume| if flow == Flow::Produce { produce } else { consume };
        let own = pick(user.quota.produce_bytes_per_second, user.quota.consume_bytes_per_second);
        let tenant = user.tenant.as_ref().and_then(|it| metadata.tenants().get(it)).map(|it| {
            let rate = pick(it.quota.produce_bytes_per_second, it.quota.consume_bytes_per_second);
            (Holder::Tenant(Arc::clone(&it.namespace)), rate)
        });
        [own.map(|_| (Holder::User(Arc::clone(name)), own)), tenant]
    }

    fn advance(&self, flow: Flow, bytes: Option<usize>) -> Duration {
        let holders = self.holders(flow);
        let Some((quotas, _)) = self.user.as_ref().filter(|_| holders != [None, None]) else {
            return Duration::ZERO;
        };
        let (now_ms, mut wait_ms) = (quotas.process.now().uptime_ms, 0);
        let (mut tickets, mut accounts) = (self.tickets.lock(), quotas.accounts.lock());
        for (holder, ticket) in holders.iter().zip(&mut tickets[flow as usize]) {
            let Some((holder, Some(rate))) = holder else { continue };
            let bucket = &mut quotas.account(&mut accounts, holder).buckets[flow as usize];
            let place = match (bytes, *ticket) {
                // Or many idle connections could each send once without waiting.
                (None, Some(place))
                    if flow == Flow::Consume || !bucket.is_long_paid(place, *rate, now_ms) =>
                {
                    place
                }
                _ => bucket.take(bytes.unwrap_or(0), *rate, now_ms),
            };
            *ticket = Some(place);
            wait_ms = bucket.wait_ms(place, *rate, now_ms).max(wait_ms);
        }
        if let Some(bytes) = bytes {
            let [_, tenant] = holders;
            let tenant = tenant.map_or_else(Holder::no_tenant, |(holder, _)| holder);
            let counts = &mut quotas.account(&mut accounts, &tenant).counts;
            counts.bytes[flow as usize] += bytes as u64;
            counts.throttled_ms[flow as usize] += wait_ms;
        }
        Duration::from_millis(wait_ms)
    }
}
