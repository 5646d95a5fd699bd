//! How many letters each group has outstanding, from the leaders of the dead-letter partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use guichet_admin::proto::GroupQueues;
use guichet_cluster::{Group, Metadata, Purpose, Topic};
use guichet_model::{BrokerId, FeatureLevel, LogId, Offset};
use tokio::task::consume_budget;
use tokio::time::{Instant, timeout};

use super::super::Queues;
use super::super::figures::{describe_queues, groups};
use super::super::routing::{forwarding, shares_client};
use super::{examined, sqs_queue};
use crate::cluster::confirm_leadership;
use crate::proto::{CountLettersRequest, LetterCount, LetterCounts};

/// For so long a leader confirms that it leads, and reads the letters that it has not seen.
const READING: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_millis(1_500);

pub async fn describe_with_counts(queues: &Queues, group_id: Option<&str>) -> Vec<GroupQueues> {
    let metadata = queues.cluster.metadata();
    let (mut described, counts) =
        tokio::join!(describe_queues(queues, group_id), count(queues, &metadata, group_id));
    let backlog = |it: &GroupQueues| Some((it.group_id.clone(), it.total.as_ref()?.backlog));
    let mut backlogs: BTreeMap<_, _> = described.iter().filter_map(backlog).collect();
    for described in &mut described {
        let (Some(group), Some(total)) =
            (metadata.group(&described.group_id), &mut described.total)
        else {
            continue;
        };
        total.outstanding_letters = if metadata.level() < FeatureLevel::V2 {
            Some(total.dead_lettered.saturating_sub(total.redriven))
        } else if let Some(queue) = sqs_queue(&metadata, group) {
            if group_id.is_some() {
                backlogs.extend(
                    describe_queues(queues, Some(&queue.id)).await.iter().filter_map(backlog),
                );
            }
            backlogs.get(&*queue.id).copied()
        } else {
            let logs = letter_topic(&metadata, group).into_iter().flat_map(Topic::logs);
            let each: Option<Vec<_>> =
                logs.map(|log| counts.get(&(group.id.to_string(), log))).collect();
            for (reason, count) in each.iter().flatten().flat_map(|it| &it.by_reason) {
                *described.letters_by_reason.entry(reason.clone()).or_default() += count;
            }
            each.map(|_| described.letters_by_reason.values().sum())
        };
    }
    described
}

/// The one whose partitions count the group's letters.
fn letter_topic<'a>(metadata: &'a Metadata, group: &Group) -> Option<&'a Topic> {
    let is_counted = metadata.level() >= FeatureLevel::V2 && sqs_queue(metadata, group).is_none();
    metadata
        .topic(group.settings.dead_letter_topic.as_ref().filter(|_| is_counted)?)
        .map(AsRef::as_ref)
}

fn groups_by_log<'a>(metadata: &'a Metadata, id: Option<&str>) -> BTreeMap<LogId, Vec<&'a str>> {
    let mut by_log = BTreeMap::<_, Vec<_>>::new();
    for group in groups(metadata, id) {
        for log in letter_topic(metadata, group).into_iter().flat_map(Topic::logs) {
            by_log.entry(log).or_default().push(&*group.id);
        }
    }
    by_log
}

async fn count(
    queues: &Queues,
    metadata: &std::sync::Arc<Metadata>,
    group_id: Option<&str>,
) -> BTreeMap<(String, LogId), LetterCount> {
    let view = queues.cluster.view(metadata, groups_by_log(metadata, group_id).into_keys());
    let leaders: BTreeSet<_> = view.leaders.values().map(|leader| leader.broker).collect();
    let answers = join_all(leaders.into_iter().map(|leader| ask(queues, leader, group_id))).await;
    let counts = answers.into_iter().flatten().flat_map(|it| it.counts);
    counts.map(|it| ((it.group.clone(), LogId(it.log)), it)).collect()
}

async fn ask(queues: &Queues, leader: BrokerId, group_id: Option<&str>) -> Option<LetterCounts> {
    if leader == queues.process.id() {
        return Some(count_led(queues, group_id).await);
    }
    let request = CountLettersRequest { group: group_id.map(Into::into) };
    let (peer, request) = forwarding(queues, leader, request)?;
    Some(
        timeout(PATIENCE, shares_client(peer).count_letters(request))
            .await
            .ok()?
            .ok()?
            .into_inner(),
    )
}

/// Leaves out a partition that it is not confirmed to lead, or has yet to read.
pub async fn count_led(queues: &Queues, group_id: Option<&str>) -> LetterCounts {
    let (metadata, deadline) = (queues.cluster.metadata(), Instant::now() + READING);
    let by_log = groups_by_log(&metadata, group_id);
    let logs = by_log.keys().copied().collect();
    let led = confirm_leadership(&queues.cluster, &queues.peers, logs, deadline).await;
    let mut partitions = Vec::new();
    for log in led {
        let Some(Purpose::Partition(partition)) = metadata.purpose(log) else { continue };
        // So that all are being read while this waits for the first.
        let _ = examined(queues, partition, Offset::MAX, Instant::now()).await;
        partitions.push((log, partition));
        consume_budget().await;
    }
    let mut counts = Vec::new();
    for (log, partition) in partitions {
        let Ok((index, true)) = examined(queues, partition, Offset::MAX, deadline).await else {
            continue;
        };
        counts.extend(by_log[&log].iter().map(|&group| {
            let sets =
                index.outstanding(group).map(|(reason, set)| (reason.into(), set.offset_count()));
            LetterCount { group: group.into(), log: log.0, by_reason: sets.collect() }
        }));
        consume_budget().await;
    }
    LetterCounts { counts }
}
