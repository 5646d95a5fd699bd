//! One reading of the cluster that any number of viewers share. Nothing is read unless one asks.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

/// A little less than the time between a page's requests, so that a lone viewer's are all fresh.
const MIN_PERIOD: Duration = Duration::from_millis(1_800);
/// A reading that is slow is kept for so many times as long as it took, up to the limit.
const REST_FACTOR: u32 = 4;
const MAX_PERIOD: Duration = Duration::from_secs(10);
/// A page waits so long for the next reading, and then shows the last.
const PATIENCE: Duration = Duration::from_millis(250);
/// A reading that is older is not worth showing, or keeping.
const MAX_AGE: Duration = Duration::from_secs(20);

pub struct Reading<T> {
    pub value: T,
    began: Instant,
    took: Duration,
}

impl<T> Reading<T> {
    pub fn age(&self) -> Duration {
        self.began.elapsed()
    }

    fn is_fresh(&self) -> bool {
        self.age() < (self.took * REST_FACTOR).clamp(MIN_PERIOD, MAX_PERIOD)
    }
}

pub struct Poll<T>(watch::Sender<State<T>>);

struct State<T> {
    latest: Option<Arc<Reading<T>>>,
    is_running: bool,
    /// Readings that began earlier lack a change which a viewer has made.
    valid_from: Instant,
}

impl<T> State<T> {
    fn begun_since(&self, instant: Instant) -> Option<Arc<Reading<T>>> {
        self.latest.clone().filter(|it| it.began >= instant)
    }
}

impl<T> Default for Poll<T> {
    fn default() -> Self {
        let state = State { latest: None, is_running: false, valid_from: Instant::now() };
        Self(watch::Sender::new(state))
    }
}

impl<T: Send + Sync + 'static> Poll<T> {
    /// `start` must spawn a task that finishes the [`Round`], so that it outlives this request.
    pub async fn get(&self, start: impl Fn(Round<T>)) -> Arc<Reading<T>> {
        // Later changes must not count, or a stream of them would keep every reading from being shown.
        let from = self.0.borrow().valid_from;
        loop {
            let last = self.0.borrow().begun_since(from);
            if let Some(fresh) = last.clone().filter(|it| it.is_fresh()) {
                return fresh;
            }
            if self.0.send_if_modified(|it| !std::mem::replace(&mut it.is_running, true)) {
                start(Round { poll: self.0.clone(), began: Instant::now() });
            }
            let mut state = self.0.subscribe();
            let next = async { state.wait_for(|it| !it.is_running).await.ok()?.begun_since(from) };
            let shown = match last.filter(|it| it.age() < MAX_AGE) {
                Some(last) => timeout(PATIENCE, next).await.unwrap_or(Some(last)),
                None => next.await,
            };
            if let Some(shown) = shown {
                return shown;
            }
        }
    }

    pub fn invalidate(&self) {
        self.0.send_modify(|it| it.valid_from = Instant::now());
    }

    /// Frees a reading that nobody has asked for lately. Returns whether there is nothing left.
    pub fn forget_if_old(&self) -> bool {
        self.0.send_modify(|it| drop(it.latest.take_if(|it| it.age() >= MAX_AGE)));
        let state = self.0.borrow();
        state.latest.is_none() && !state.is_running
    }
}

/// The making of one reading.
pub struct Round<T> {
    poll: watch::Sender<State<T>>,
    began: Instant,
}

impl<T> Round<T> {
    pub fn finish(self, value: T) {
        let reading = Arc::new(Reading { value, began: self.began, took: self.began.elapsed() });
        self.poll.send_modify(|it| (it.latest, it.is_running) = (Some(reading), false));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use tokio::time::sleep;

    use super::*;

    /// Its readings count themselves.
    #[derive(Default)]
    struct Counter {
        poll: Poll<u32>,
        rounds: AtomicU32,
    }

    impl Counter {
        async fn get(&self, takes_ms: u64) -> u32 {
            let start = |round: Round<u32>| {
                let number = self.rounds.fetch_add(1, Ordering::Relaxed) + 1;
                tokio::spawn(async move {
                    sleep(Duration::from_millis(takes_ms)).await;
                    round.finish(number);
                });
            };
            self.poll.get(start).await.value
        }
    }

    #[tokio::test(start_paused = true)]
    async fn viewers_share_a_reading_until_it_is_old_or_one_of_them_changes_something() {
        let counter = Counter::default();
        assert_eq!(tokio::join!(counter.get(10), counter.get(10)), (1, 1));
        assert_eq!(counter.get(10).await, 1);
        sleep(MIN_PERIOD).await;
        assert_eq!(counter.get(10).await, 2);
        counter.poll.invalidate();
        assert_eq!(counter.get(1_000).await, 3);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_of_changes_holds_up_no_page() {
        let counter = Counter::default();
        let changing = async {
            for _ in 0..100 {
                sleep(Duration::from_millis(100)).await;
                counter.poll.invalidate();
            }
        };
        assert_eq!(tokio::join!(counter.get(1_000), changing).0, 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_reading_is_repeated_less_often_and_holds_up_no_page() {
        let counter = Counter::default();
        counter.get(1_000).await;
        sleep(Duration::from_secs(2)).await;
        counter.get(1_000).await;
        assert_eq!(counter.rounds.load(Ordering::Relaxed), 1);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(counter.get(1_000).await, 1);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(counter.get(1_000).await, 2);
        assert!(!counter.poll.forget_if_old());
        sleep(MAX_AGE).await;
        assert!(counter.poll.forget_if_old());
    }
}
