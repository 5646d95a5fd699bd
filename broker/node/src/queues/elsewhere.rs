//! Sends on a worker that waits here while another broker has work for it.
//!
//! librdkafka, and any client in record-limit mode, asks one broker at a time and sits out the whole
//! wait at an empty one. While such workers wait, this broker keeps a question open with its peers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{FutureExt, select_ok};
use guichet_model::{BrokerId, LogId};
use guichet_queue::Name;
use guichet_shard::queues::QueueId;
use tokio::time::{sleep, timeout};

use super::Queues;
use crate::proto::AwaitWorkRequest;
use crate::proto::shares_client::SharesClient;

/// How long a question stays open. Leaders are looked up again for each.
const QUESTION: Duration = Duration::from_secs(2);
/// The same while there are records that no session asks for. They may be for a worker that has yet
/// to come here, but as likely the group has left their topic, and they will be there for ever.
const QUESTION_WITH_UNREAD_WORK: Duration = Duration::from_millis(100);
/// Between answers, so that a worker which cannot take the work elsewhere does not spin.
const PAUSE: Duration = Duration::from_millis(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
/// How many ready queues one answer counts the records of.
const QUEUES_PER_ANSWER: usize = 256;

/// How many records of a group this broker has that nobody here wants. Waits a while for some.
pub(super) async fn await_work(queues: &Queues, group: Name) -> u64 {
    let sessions = &queues.shards.sessions;
    // Dropped after the question, also when the peer hangs up.
    let _cleanup = Cleanup { queues, group: &group };
    let (ready, answered) = sessions.with(&group, |it| it.ask_for_work(&group, QUEUES_PER_ANSWER));
    let (read, unread) = count_records(queues, &group, ready);
    if read > 0 {
        return read;
    }
    let patience = if unread > 0 { QUESTION_WITH_UNREAD_WORK } else { QUESTION };
    if timeout(patience, answered).await.is_err() {
        return unread;
    }
    let ready = sessions.with(&group, |it| it.ready_queues(&group, QUEUES_PER_ANSWER));
    count_records(queues, &group, ready).0
}

/// Of the queues that a session here reads, as far as the group's limits allow, and of the others.
fn count_records(queues: &Queues, group: &Name, ready: Vec<(LogId, bool)>) -> (u64, u64) {
    let (mut read, mut unread) = (0, 0);
    for (shard, ready) in queues.shards.slices(ready, |(log, _)| *log) {
        shard.with(|shard, now| {
            for (log, is_read) in ready {
                let id = QueueId { log, group: Arc::clone(group) };
                *if is_read { &mut read } else { &mut unread } +=
                    shard.queues().deliverable_now(&id, now);
            }
        });
    }
    (read.min(queues.shards.sessions.with(group, |it| it.room(group))), unread)
}

pub(super) async fn keep_asking_peers(queues: Arc<Queues>, group: Name) {
    let sessions = &queues.shards.sessions;
    while sessions.with(&group, |it| it.keep_asking_peers(&group)) {
        let peers = leading_peers(&queues, &group).into_iter();
        let questions: Vec<_> = peers.map(|it| ask_for_work(&queues, it, &group).boxed()).collect();
        let answer = match questions.is_empty() {
            true => None,
            false => timeout(QUESTION * 2, select_ok(questions)).await.ok().and_then(Result::ok),
        };
        let Some((records, _)) = answer else {
            sleep(PAUSE_AFTER_FAILURE).await;
            continue;
        };
        sessions.with(&group, |it| it.send_visitors_on(&group, records as usize));
        sleep(PAUSE).await;
    }
}

fn leading_peers(queues: &Queues, group: &str) -> BTreeSet<BrokerId> {
    let metadata = queues.cluster.metadata();
    let topics = metadata.group(group).into_iter().flat_map(|group| group.tracked.keys());
    let logs = topics.filter_map(|&id| metadata.topic_by_id(id)).flat_map(|topic| topic.logs());
    let leaders = queues.cluster.view(&metadata, logs).leaders.into_values();
    leaders.map(|leader| leader.broker).filter(|&broker| broker != queues.process.id()).collect()
}

async fn ask_for_work(queues: &Queues, peer: BrokerId, group: &str) -> Result<u64, ()> {
    let mut client = SharesClient::new(queues.cluster.peer_channel(peer).ok_or(())?);
    let answer = client.await_work(AwaitWorkRequest { group: group.into() }).await;
    answer.map(|answer| answer.into_inner().records).map_err(drop)
}

/// Removes a question that ended without an answer.
struct Cleanup<'a> {
    queues: &'a Queues,
    group: &'a Name,
}

impl Drop for Cleanup<'_> {
    fn drop(&mut self) {
        self.queues.shards.sessions.with(self.group, |it| it.forget_ended_questions(self.group));
    }
}
