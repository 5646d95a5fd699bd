//! How full the brokers' disks are, and with what.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use guichet_admin::proto::{DescribeDisksRequest, Disk, Room, TopicBytes};
use guichet_cluster::{Purpose, Topic};
use guichet_model::{BrokerId, TopicId};
use tokio::task::consume_budget;
use tokio::time::timeout;
use tonic::{Code, Response};

use super::Queues;
use super::routing::shares_client;

const PATIENCE: Duration = Duration::from_secs(2);
const TOPICS: usize = 10;
const GROUPS_PER_TOPIC: usize = 5;

pub(super) async fn describe_all(queues: &Queues) -> Vec<Disk> {
    let metadata = queues.cluster.metadata();
    let live = queues.cluster.live_brokers(&metadata);
    let ask = async |broker: BrokerId| {
        if broker == queues.process.id() {
            return Some(describe_own(queues).await);
        }
        let peer = queues.cluster.peer_channel(broker).filter(|_| live.contains(&broker))?;
        let answer =
            timeout(PATIENCE, shares_client(peer).describe_disk(DescribeDisksRequest {})).await;
        match answer.ok()? {
            Err(status) if status.code() == Code::Unimplemented => {
                Some(unknown(broker, "the broker's release does not report its disk"))
            }
            answer => answer.ok().map(Response::into_inner),
        }
    };
    let brokers = Vec::from_iter(metadata.brokers().map(|it| it.id));
    let answers = join_all(brokers.iter().map(|&broker| ask(broker))).await;
    let silent = |broker| unknown(broker, "the broker does not answer");
    brokers.into_iter().zip(answers).map(|(id, disk)| disk.unwrap_or_else(|| silent(id))).collect()
}

fn unknown(broker: BrokerId, why: &str) -> Disk {
    Disk { broker: broker.0.into(), trouble: Some(why.into()), ..Disk::default() }
}

pub(super) async fn describe_own(queues: &Queues) -> Disk {
    let (metadata, shards) = (queues.cluster.metadata(), &queues.shards);
    let (mut by_topic, mut other_bytes) = (BTreeMap::<TopicId, u64>::new(), 0);
    for log in Vec::from_iter(metadata.logs().map(|(log, _)| log)) {
        let Some((_, reader)) = shards.shell.disks.reader(log) else { continue };
        other_bytes += reader.size_bytes();
        if let Some(Purpose::Partition(id)) = metadata.purpose(log) {
            *by_topic.entry(id.topic).or_default() += reader.size_bytes();
        }
        consume_budget().await;
    }
    let mut largest = Vec::from_iter(by_topic);
    largest.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let mut topics = Vec::new();
    for (id, bytes) in largest.into_iter().take(TOPICS) {
        let Some(topic) = metadata.topic_by_id(id) else { continue };
        other_bytes = other_bytes.saturating_sub(bytes);
        topics.push(TopicBytes { bytes, ..held_back(queues, topic).await });
    }
    let measured = shards.all().next().and_then(|it| it.look(|shard| shard.logs.space.measured));
    let room = measured.map(|it| Room {
        free_bytes: it.free_bytes(shards.counters.taken_bytes()),
        total_bytes: it.total_bytes,
        reserve_bytes: it.reserve_bytes,
    });
    let trouble = room.is_none().then(|| "the broker has not measured its disk yet".into());
    Disk { broker: queues.process.id().0.into(), room, topics, other_bytes, trouble }
}

async fn held_back(queues: &Queues, topic: &Topic) -> TopicBytes {
    let (mut held_back_bytes, mut groups) = (0, BTreeSet::new());
    for log in topic.logs() {
        let slowest = queues.shards.partition(log).with(|shard, now| {
            let ledgers = shard.partition(log).ok()?.ledgers.iter();
            let holding =
                ledgers.filter(|(group, _)| shard.logs.metadata.retains_unsettled(group, log));
            let (group, ledger) = holding.min_by_key(|(_, ledger)| ledger.start())?;
            let (group, start) = (group.to_string(), ledger.start());
            Some((group, shard.retention().held_back_bytes(log, start, now)))
        });
        if let Some((group, bytes @ 1..)) = slowest {
            held_back_bytes += bytes;
            groups.insert(group);
        }
        consume_budget().await;
    }
    let held_back_by = groups.into_iter().take(GROUPS_PER_TOPIC).collect();
    TopicBytes { topic: topic.name.to_string(), bytes: 0, held_back_bytes, held_back_by }
}
