//! Memory that requests take whole, and in turn.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

pub(super) struct Pool {
    capacity: usize,
    /// The pool that this one is a share of. A request needs room in both, and here first.
    whole: Option<Arc<Pool>>,
    queue: Mutex<WaitQueue>,
    is_wanted: watch::Sender<bool>,
}

#[derive(Default)]
struct WaitQueue {
    free: usize,
    next_ticket: u64,
    waiting: BTreeMap<u64, (usize, oneshot::Sender<()>)>,
    newest_is_next: bool,
    newest_was_last: bool,
}

/// A request's memory, or its place in the queue for it. Either is given up when it is dropped.
pub(crate) struct Reservation {
    pool: Arc<Pool>,
    bytes: usize,
    place: Option<(u64, oneshot::Receiver<()>)>,
    is_forfeit: bool,
    asked_bytes: usize,
    of_whole: Option<Box<Reservation>>,
}

impl Pool {
    pub(super) fn new(capacity: usize) -> Arc<Self> {
        Self::within(None, capacity)
    }

    /// One of so many equal parts, which may be handed out more often than that.
    pub(super) fn share(self: &Arc<Self>, parts: usize) -> Arc<Self> {
        Self::within(Some(Arc::clone(self)), self.capacity.div_ceil(parts))
    }

    fn within(whole: Option<Arc<Self>>, capacity: usize) -> Arc<Self> {
        let queue = Mutex::new(WaitQueue { free: capacity, ..WaitQueue::default() });
        Arc::new(Self { capacity, whole, queue, is_wanted: watch::Sender::new(false) })
    }

    /// A request that is larger than the pool has all of it.
    pub(super) fn reserve(self: &Arc<Self>, asked_bytes: usize) -> Reservation {
        let bytes = asked_bytes.min(self.capacity);
        let mut queue = self.queue.lock();
        let place = if queue.waiting.is_empty() && bytes <= queue.free {
            queue.free -= bytes;
            None
        } else {
            let (ticket, (grant, granted)) = (queue.next_ticket, oneshot::channel());
            queue.next_ticket += 1;
            queue.waiting.insert(ticket, (bytes, grant));
            self.serve(&mut queue);
            Some((ticket, granted))
        };
        Reservation {
            pool: Arc::clone(self),
            bytes,
            place,
            is_forfeit: false,
            asked_bytes,
            of_whole: None,
        }
    }

    /// Returns while a request waits.
    pub(super) async fn until_wanted(&self) {
        let wanted = async |pool: &Self| {
            let _ = pool.is_wanted.subscribe().wait_for(|is_wanted| *is_wanted).await;
        };
        match &self.whole {
            None => wanted(self).await,
            Some(whole) => tokio::select! {
                () = wanted(self) => {}
                () = wanted(whole) => {}
            },
        }
    }

    fn serve(&self, queue: &mut WaitQueue) {
        loop {
            let WaitQueue { free, waiting, newest_is_next, newest_was_last, .. } = queue;
            let next = if *newest_is_next { waiting.last_entry() } else { waiting.first_entry() };
            let Some(next) = next.filter(|next| next.get().0 <= *free) else { break };
            let (bytes, grant) = next.remove();
            *free -= bytes;
            *newest_was_last = std::mem::take(newest_is_next);
            let _ = grant.send(());
        }
        let is_wanted = !queue.waiting.is_empty();
        queue.newest_is_next &= is_wanted;
        self.is_wanted.send_if_modified(|was| std::mem::replace(was, is_wanted) != is_wanted);
    }
}

impl Reservation {
    /// Dropping the future keeps the place in the queue.
    pub(super) async fn until_granted(&mut self) {
        self.until_first().await;
        if let Some(whole) = &self.pool.whole {
            let reserve = || Box::new(whole.reserve(self.asked_bytes));
            self.of_whole.get_or_insert_with(reserve).until_first().await;
        }
    }

    async fn until_first(&mut self) {
        if let Some((_, granted)) = &mut self.place {
            let _ = granted.await;
            self.place = None;
        }
    }

    pub(super) async fn until_wanted(&self) {
        self.pool.until_wanted().await;
    }

    /// Gives up the memory of a client that has stalled. Those in the queue may have stalled too, and
    /// each would take as long to find out, so every other time it goes to the newest of them.
    pub(super) fn forfeit(mut self) {
        self.is_forfeit = true;
        self.of_whole.iter_mut().for_each(|it| it.is_forfeit = true);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut queue = self.pool.queue.lock();
        let place = self.place.as_ref().and_then(|(ticket, _)| queue.waiting.remove(ticket));
        if place.is_none() {
            queue.free += self.bytes;
        }
        queue.newest_is_next |= self.is_forfeit && !queue.newest_was_last;
        self.pool.serve(&mut queue);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn granted<const N: usize>(all: [&mut Reservation; N]) -> [bool; N] {
        all.map(|it| it.until_granted().now_or_never().is_some())
    }

    #[test]
    fn a_smaller_request_passes_no_larger_one_and_nothing_leaks() {
        let pool = Pool::new(10);
        let [first, mut oversized, mut small] = [6, 99, 1].map(|bytes| pool.reserve(bytes));
        assert_eq!(granted([&mut oversized, &mut small]), [false, false]);
        drop(first);
        assert_eq!(granted([&mut oversized, &mut small]), [true, false]);
        assert!(pool.until_wanted().now_or_never().is_some());
        drop(small);
        assert!(pool.until_wanted().now_or_never().is_none());

        let granted_unawares = pool.reserve(10);
        drop((oversized, granted_unawares));
        assert_eq!(pool.queue.lock().free, 10);
    }

    #[test]
    fn those_who_wait_for_a_share_are_in_nobody_elses_way() {
        let pool = Pool::new(8);
        let (noisy, quiet) = (pool.share(4), pool.share(4));
        let [mut first, mut second] = [2, 2].map(|bytes| noisy.reserve(bytes));
        let (mut other, mut rest, mut over) =
            (quiet.reserve(2), pool.reserve(4), pool.share(4).reserve(1));
        assert_eq!(
            granted([&mut first, &mut second, &mut other, &mut rest, &mut over]),
            [true, false, true, true, false]
        );
        drop((first, second, other, rest, over));
        assert_eq!([&pool, &noisy].map(|it| it.queue.lock().free), [8, 2]);
    }

    #[test]
    fn what_is_forfeit_goes_to_the_newest_and_the_oldest_in_turn() {
        let pool = Pool::new(1);
        let [stalled, mut oldest, mut middle, mut newest] = [1; 4].map(|it| pool.reserve(it));
        stalled.forfeit();
        assert_eq!(granted([&mut oldest, &mut middle, &mut newest]), [false, false, true]);
        newest.forfeit();
        assert_eq!(granted([&mut oldest, &mut middle]), [true, false]);
    }
}
