//! A group's backlog and counts, gathered from the leaders of its partitions. A figure that is not
//! known to be current is left out, never guessed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use guichet_admin::proto::{
    DescribeQueuesRequest, GroupQueues, PartitionName, Queue, QueueFigures,
};
use guichet_cluster::{Group, Metadata};
use guichet_model::{BrokerId, ErrorCode, LogId, Offset, Refusal};
use guichet_queue::{QueueSnapshot, StateCounts, Totals};
use guichet_shard::letters::destination;
use guichet_shard::partitions::leader_epoch;
use guichet_shard::queues::{QueueId, QueueMut};
use tokio::task::consume_budget;
use tokio::time::{Instant, sleep, timeout_at};

use super::holes::estimate_records;
use super::leases::note_limit;
use super::oldest::oldest_ms;
use super::routing::forwarding;
use super::routing::{RETRY_PAUSE, queues_client};
use super::start::before_start;
use super::tenant_names::{self, Unnamed};
use super::{Queues, hold_ups, lanes};
use crate::cluster::confirm_leadership;

/// How long a partition may take to find a leader and answer.
const PATIENCE: Duration = Duration::from_secs(2);
/// A leader answers without the partitions that it could not confirm in this time.
const CONFIRMATION: Duration = Duration::from_secs(1);
/// For so long it reads the names of tenants, which no figure should wait for.
const NAMING: Duration = Duration::from_millis(250);

/// Where a group stands on one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueuePosition {
    pub start_offset: Offset,
    pub leader_epoch: i32,
    pub backlog: u64,
}

pub(super) fn groups<'a>(metadata: &'a Metadata, id: Option<&str>) -> Vec<&'a Arc<Group>> {
    let mut groups: Vec<_> = match id {
        Some(id) => metadata.group(id).into_iter().collect(),
        None => metadata.groups().collect(),
    };
    groups.retain(|group| group.is_share_group());
    groups
}

/// In the order of their names.
fn partitions(metadata: &Metadata, group: &Group) -> Vec<(PartitionName, LogId)> {
    let mut topics: Vec<_> =
        group.tracked.keys().filter_map(|&id| metadata.topic_by_id(id)).collect();
    topics.sort_by_key(|topic| &topic.name);
    let each = topics.into_iter().flat_map(|topic| {
        let name = |partition: i32| PartitionName {
            topic: topic.name.to_string(),
            partition: partition as u32,
        };
        topic.placements().map(move |(partition, placement)| (name(partition), placement.log))
    });
    each.collect()
}

pub(super) async fn describe_queues(queues: &Queues, group_id: Option<&str>) -> Vec<GroupQueues> {
    let (metadata, deadline) = (queues.cluster.metadata(), Instant::now() + PATIENCE);
    let groups = groups(&metadata, group_id);
    let mut unanswered = BTreeMap::new();
    for group in &groups {
        for (name, log) in partitions(&metadata, group) {
            unanswered.insert((group.id.to_string(), name.topic, name.partition), log);
        }
    }
    let mut answered = BTreeMap::new();
    while !unanswered.is_empty() && Instant::now() < deadline {
        let view = queues.cluster.view(&metadata, unanswered.values().copied());
        let leaders: BTreeSet<_> = view.leaders.values().map(|leader| leader.broker).collect();
        let asking = leaders
            .into_iter()
            .map(|it| timeout_at(deadline, ask_leader_of_queues(queues, it, group_id)));
        for group in join_all(asking).await.into_iter().flatten().flatten() {
            for queue in group.queues {
                let PartitionName { topic, partition } =
                    queue.partition.clone().unwrap_or_default();
                let key = (group.group_id.clone(), topic, partition);
                unanswered.remove(&key);
                answered.insert(key, queue);
            }
        }
        if !unanswered.is_empty() {
            sleep(RETRY_PAUSE * 4).await;
        }
    }
    let describe = |group: &Arc<Group>| {
        let rows = partitions(&metadata, group).into_iter().map(|(name, _)| {
            let queue =
                answered.remove(&(group.id.to_string(), name.topic.clone(), name.partition));
            queue.unwrap_or_else(|| Queue { partition: Some(name), ..Queue::default() })
        });
        summarize(&metadata, group, rows.collect())
    };
    groups.into_iter().map(describe).collect()
}

pub(super) async fn positions(
    queues: &Queues,
    group_id: &str,
) -> BTreeMap<String, Vec<Result<QueuePosition, Refusal>>> {
    let mut positions = BTreeMap::<_, Vec<_>>::new();
    for queue in describe_queues(queues, Some(group_id)).await.into_iter().flat_map(|it| it.queues)
    {
        let PartitionName { topic, partition } = queue.partition.unwrap_or_default();
        let leader = queues
            .cluster
            .metadata()
            .topic(&topic)
            .and_then(|it| queues.cluster.leader(it.partition(partition as i32)?.log));
        let position = queue.figures.map(|figures| QueuePosition {
            start_offset: queue.start_offset,
            leader_epoch: leader.map_or(-1, |leader| leader_epoch(leader.term)),
            backlog: figures.backlog,
        });
        let silent =
            || ErrorCode::LeaderNotAvailable.because("the partition's leader did not answer");
        positions.entry(topic).or_default().push(position.ok_or_else(silent));
    }
    positions
}

async fn ask_leader_of_queues(
    queues: &Queues,
    leader: BrokerId,
    group_id: Option<&str>,
) -> Vec<GroupQueues> {
    if leader == queues.process.id() {
        return describe_led_queues(queues, group_id).await;
    }
    let request =
        DescribeQueuesRequest { group_id: group_id.map(Into::into), must_be_current: false };
    let Some((peer, request)) = forwarding(queues, leader, request) else { return Vec::new() };
    let answer = queues_client(peer).describe_queues(request).await;
    answer.map(|answer| answer.into_inner().groups).unwrap_or_default()
}

/// Only the queues that this broker is confirmed to lead.
pub(super) async fn describe_led_queues(
    queues: &Queues,
    group_id: Option<&str>,
) -> Vec<GroupQueues> {
    let (metadata, deadline) = (queues.cluster.metadata(), Instant::now() + CONFIRMATION);
    let groups = groups(&metadata, group_id);
    let topics: BTreeSet<_> = groups.iter().flat_map(|group| group.tracked.keys()).collect();
    let topics = topics.into_iter().filter_map(|&id| metadata.topic_by_id(id));
    let logs = topics.flat_map(|topic| topic.logs()).collect();
    let led = confirm_leadership(&queues.cluster, &queues.peers, logs, deadline).await;
    let (mut described, naming_ends) = (Vec::new(), Instant::now() + NAMING);
    for group in groups {
        let mut rows = Vec::new();
        for (name, log) in partitions(&metadata, group).into_iter().filter(|it| led.contains(&it.1))
        {
            let id = QueueId { log, group: group.id.clone() };
            rows.extend(describe_queue(queues, id, name, naming_ends).await);
            consume_budget().await;
        }
        note_limit(queues, group, rows.iter_mut().filter_map(|it| it.figures.as_mut()));
        described.push(GroupQueues {
            group_id: group.id.to_string(),
            queues: rows,
            ..GroupQueues::default()
        });
    }
    described
}

async fn describe_queue(
    queues: &Queues,
    id: QueueId,
    name: PartitionName,
    naming_ends: Instant,
) -> Option<Queue> {
    let (snapshot, mut known) = queues.shards.partition(id.log).with(|shard, now| {
        let QueueMut { queue, ledger, log } =
            shard.queues().get(&id, now).filter(|it| !it.queue.backfilling)?;
        let (snapshot, start) = (queue.dispatcher.snapshot(ledger, log, now), ledger.start());
        let mut known = QueueFigures {
            dead_letter_trouble: queue.letter_trouble.clone(),
            ..Default::default()
        };
        let misses = shard.partition(id.log).ok()?.dedup_misses();
        known.unchecked_dedup_ids = misses.unchecked;
        known.forgotten_dedup_ids = misses.forgotten;
        if shard.logs.metadata.retains_unsettled(&id.group, id.log) {
            known.held_back_bytes = shard.retention().held_back_bytes(id.log, start, now);
        }
        known.produce_trouble = shard.retention().produce_trouble(id.log, &id.group, now);
        Some((snapshot, known))
    })?;
    known.produce_trouble = known.produce_trouble.or_else(|| {
        queues.partitions.quotas.storage_trouble(&queues.cluster.metadata(), &id.group, &name.topic)
    });
    let (start_offset, end_offset) = (snapshot.ledger().start(), snapshot.log().end);
    let is_large = snapshot.is_large();
    let read = move || {
        let mut figures = figures(&snapshot, known);
        let tenants = lanes::describe(&snapshot, &mut figures).into_iter();
        let tenants = tenants.map(|it| Unnamed::new(it, snapshot.ledger())).collect();
        (figures, tenants, snapshot.oldest_candidates())
    };
    let (mut figures, tenants, candidates) =
        if is_large { queues.process.opening(read).await } else { read() };
    figures.largest_tenants = tenant_names::name(queues, id.log, tenants, naming_ends).await;
    let passed_over = before_start(queues, &id).await.ok()?;
    figures.before_start = estimate_records(queues, id.log, passed_over).await.ok()?;
    let oldest = oldest_ms(queues, id.log, candidates).await.ok()?;
    figures.oldest_unsettled_unix_ms =
        oldest.into_iter().chain(figures.oldest_unsettled_unix_ms).min();
    Some(Queue {
        partition: Some(name),
        figures: Some(figures),
        start_offset,
        end_offset,
        is_left_out: false,
    })
}

/// Without what only the log can tell: the oldest record in it, and what it has before the start.
fn figures(snapshot: &QueueSnapshot, known: QueueFigures) -> QueueFigures {
    let (ledger, log) = (snapshot.ledger(), snapshot.log());
    let StateCounts { available, acquired, delayed, blocked, archiving } = snapshot.state_counts();
    let Totals {
        accepted,
        retried,
        dead_lettered,
        archived,
        skipped,
        redriven,
        unreadable_headers: unreadable_delays,
        ..
    } = ledger.totals();
    QueueFigures {
        backlog: ledger.backlog(log.end),
        oldest_unsettled_unix_ms: ledger.redriven().values().map(|record| record.redriven_ms).min(),
        available,
        acquired,
        delayed,
        blocked,
        archiving,
        acknowledged: accepted,
        discarded: archived,
        dead_lettered,
        retried,
        redriven,
        skipped,
        lost: ledger.totals().lost(),
        unreadable_delays,
        expired: ledger.totals().expired,
        hold_ups: hold_ups::describe(snapshot.hold_ups(), blocked - snapshot.uncommitted()),
        duplicates: ledger.totals().duplicates,
        aborted: ledger.totals().aborted,
        retry_pending: ledger.has_retries(),
        unexamined: snapshot.unexamined().min(available),
        ..known
    }
}

fn summarize(metadata: &Metadata, group: &Group, mut rows: Vec<Queue>) -> GroupQueues {
    for queue in &mut rows {
        queue.is_left_out =
            queue.partition.as_ref().is_none_or(|it| !metadata.counts_for(group, &it.topic));
    }
    let none = QueueFigures {
        dead_letter_trouble: destination(metadata, group).err(),
        lost: group.lost_with_topics,
        ..Default::default()
    };
    let counted: Option<Vec<_>> =
        rows.iter().filter(|it| !it.is_left_out).map(|it| it.figures.as_ref()).collect();
    let total = counted.map(|counted| {
        let mut total = counted.iter().copied().fold(none, add);
        lanes::sum(&counted, &mut total);
        total
    });
    rows.iter_mut().flat_map(|it| &mut it.figures).for_each(lanes::trim);
    let dead_letter_topic = group.settings.dead_letter_topic.clone();
    let dead_letters = dead_letter_topic.as_ref().and_then(|name| metadata.topic(name));
    GroupQueues {
        group_id: group.id.to_string(),
        paused: group.is_paused(),
        paused_by: group.pause.as_ref().map(|it| it.by().into()),
        paused_unix_ms: group.pause.as_ref().map(|it| it.unix_ms),
        total,
        missing_topics: (group.declared_topics.iter().filter(|it| metadata.topic(it).is_none()))
            .cloned()
            .collect(),
        queues: rows,
        dead_letter_partitions: dead_letters.map_or(0, |topic| topic.partitions.len() as u32),
        dead_letter_topic,
        ..Default::default()
    }
}

/// All but the priorities and the tenants, which are summed at once.
fn add(sum: QueueFigures, more: &QueueFigures) -> QueueFigures {
    let oldest = sum.oldest_unsettled_unix_ms.into_iter().chain(more.oldest_unsettled_unix_ms);
    QueueFigures {
        limited_by: sum.limit().max(more.limit()).map(|it| it.name().into()),
        outstanding_letters: None,
        backlog: sum.backlog + more.backlog,
        oldest_unsettled_unix_ms: oldest.min(),
        available: sum.available + more.available,
        acquired: sum.acquired + more.acquired,
        delayed: sum.delayed + more.delayed,
        blocked: sum.blocked + more.blocked,
        archiving: sum.archiving + more.archiving,
        acknowledged: sum.acknowledged + more.acknowledged,
        discarded: sum.discarded + more.discarded,
        dead_lettered: sum.dead_lettered + more.dead_lettered,
        retried: sum.retried + more.retried,
        redriven: sum.redriven + more.redriven,
        skipped: sum.skipped + more.skipped,
        duplicates: sum.duplicates + more.duplicates,
        aborted: sum.aborted + more.aborted,
        unchecked_dedup_ids: sum.unchecked_dedup_ids + more.unchecked_dedup_ids,
        forgotten_dedup_ids: sum.forgotten_dedup_ids + more.forgotten_dedup_ids,
        lost: sum.lost + more.lost,
        unreadable_delays: sum.unreadable_delays + more.unreadable_delays,
        expired: sum.expired + more.expired,
        hold_ups: hold_ups::add(sum.hold_ups, &more.hold_ups),
        available_by_priority: BTreeMap::new(),
        tenants: 0,
        largest_tenants: Vec::new(),
        tenant_sketch: Vec::new(),
        held_back_bytes: sum.held_back_bytes + more.held_back_bytes,
        produce_trouble: sum.produce_trouble.or_else(|| more.produce_trouble.clone()),
        before_start: sum.before_start + more.before_start,
        unexamined: sum.unexamined + more.unexamined,
        retry_pending: sum.retry_pending || more.retry_pending,
        dead_letter_trouble: sum.dead_letter_trouble.or_else(|| more.dead_letter_trouble.clone()),
    }
}
