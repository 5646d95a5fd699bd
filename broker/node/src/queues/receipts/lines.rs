//! The receives that wait on this broker. However many a group has, one task watches its leaders, and
//! wakes as many as there are records for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use guichet_model::{BrokerId, TopicPartition};
use guichet_queue::Name;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

use super::leader::{self, WATCH};
use super::{LEADER_CHECK, Leaders, Receipts};
use crate::proto::WatchRequest;

/// After a watch that failed, and while a partition has no leader.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Lets the woken receives take their records, before the next watch counts them again.
const WAKE_PAUSE: Duration = Duration::from_millis(1);
const MAX_WOKEN: usize = 64;

#[derive(Default)]
pub(super) struct Lines(Mutex<BTreeMap<Name, Line>>);

/// It exists for as long as its task runs.
#[derive(Default)]
struct Line {
    /// By their tickets, with how many records each wants. It is told who has them.
    waiters: BTreeMap<u64, (u32, oneshot::Sender<BrokerId>)>,
    first_joined: Arc<Notify>,
}

impl Lines {
    pub fn has_waiters(&self, group: &str) -> bool {
        self.0.lock().get(group).is_some_and(|line| !line.waiters.is_empty())
    }

    pub fn leave(&self, group: &str, ticket: u64) {
        self.0.lock().get_mut(group).map(|line| line.waiters.remove(&ticket));
    }

    fn wake(&self, group: &str, leader: BrokerId, mut records: u64) {
        let mut lines = self.0.lock();
        let Some(Line { waiters, .. }) = lines.get_mut(group) else { return };
        for (_, (wanted, wake)) in std::iter::from_fn(|| waiters.pop_first()).take(MAX_WOKEN) {
            if wake.send(leader).is_ok() {
                records = records.saturating_sub(wanted.into());
            }
            if records == 0 {
                break;
            }
        }
    }

    fn remove_if_empty(&self, group: &str) -> bool {
        let mut lines = self.0.lock();
        lines.get(group).is_none_or(|line| line.waiters.is_empty()) && {
            lines.remove(group);
            true
        }
    }
}

pub(super) fn join(
    receipts: &Arc<Receipts>,
    group: &Name,
    ticket: u64,
    wanted: u32,
) -> oneshot::Receiver<BrokerId> {
    let mut lines = receipts.lines.0.lock();
    let line = lines.entry(group.clone()).or_insert_with(|| {
        let line = Line::default();
        let (task, first_joined) = (Arc::clone(receipts), Arc::clone(&line.first_joined));
        receipts.queues.process.spawn(keep_watching(task, group.clone(), first_joined));
        line
    });
    if line.waiters.is_empty() {
        line.first_joined.notify_one();
    }
    let (wake, woken) = oneshot::channel();
    line.waiters.insert(ticket, (wanted, wake));
    woken
}

/// A watch is left to run out, since the next receive is likely to want it.
async fn keep_watching(receipts: Arc<Receipts>, group: Name, first_joined: Arc<Notify>) {
    let (mut watches, mut watched) = (FuturesUnordered::new(), BTreeSet::new());
    while !watches.is_empty() || !receipts.lines.remove_if_empty(&group) {
        let mut look_again = WATCH;
        if receipts.lines.has_waiters(&group) {
            let Leaders { partitions, is_complete } = receipts.leaders(&group);
            let new = partitions.into_iter().filter(|led| watched.insert(led.clone()));
            watches.extend(new.map(|led| watch(&receipts, &group, led)));
            look_again = if is_complete { LEADER_CHECK } else { RETRY_PAUSE };
        }
        tokio::select! {
            biased;
            Some((led, records)) = watches.next() => {
                watched.remove(&led);
                if records > 0 {
                    receipts.lines.wake(&group, led.0, records);
                    sleep(WAKE_PAUSE).await;
                }
            }
            () = first_joined.notified() => {}
            () = sleep(look_again) => {}
        }
    }
}

type Led = (BrokerId, Vec<TopicPartition>);

async fn watch(receipts: &Receipts, group: &str, led: Led) -> (Led, u64) {
    let partitions = led.1.iter().map(|&it| it.into()).collect();
    let request = WatchRequest { group: group.into(), partitions };
    let watching = async {
        match led.0 == receipts.queues.process.id() {
            true => leader::watch(receipts, request).await,
            false => Ok(receipts.peer(led.0)?.watch(request).await?.into_inner()),
        }
    };
    let work = timeout(WATCH + Duration::from_secs(1), watching).await;
    let Ok(Ok(work)) = work else {
        sleep(RETRY_PAUSE).await;
        return (led, 0);
    };
    (led, work.records)
}
