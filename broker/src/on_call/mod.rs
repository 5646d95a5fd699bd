//! Commands for whoever is on call: see what a queue is doing, and put it right.

pub mod act;
pub mod dialogue;
pub mod disks;
mod job_headers;
mod offsets;
pub mod pause;
pub mod peek;
pub mod redrive;
pub mod rewind;
pub mod search;
pub mod selection;
pub mod send;
pub mod skip;
pub mod stuck;
pub mod time;
pub mod top;
pub mod waiting;

use std::time::Duration;

use anyhow::{Context, ensure};
use guichet_admin::proto::{DescribeQueuesRequest, GroupQueues, PartitionName, Queue};
use guichet_admin::{AdminClient, AdminError};
use tokio::time::Instant;

use crate::output::list;

/// Long enough for a failover.
const PATIENCE: Duration = Duration::from_secs(20);

/// A broker that may be behind can still be looked at. A change would miss what it does not know of.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Look,
    Change,
}

/// Some or all of the partitions that a group works on.
#[derive(clap::Args)]
struct Scope {
    /// The share group
    group: String,
    /// Only this topic
    #[arg(short, long)]
    topic: Option<String>,
    /// Only this partition
    #[arg(short, long, value_name = "N")]
    partition: Option<u32>,
}

impl Scope {
    /// Never empty.
    async fn queues(
        &self,
        admin: &AdminClient,
        purpose: Purpose,
    ) -> anyhow::Result<Vec<(PartitionName, Queue)>> {
        let GroupQueues { queues, missing_topics, .. } =
            describe(admin, &self.group, purpose).await?;
        let is_meant =
            |name: &&String| self.topic.as_ref().map_or(queues.is_empty(), |it| it == *name);
        if let Some(missing) = missing_topics.iter().find(is_meant) {
            anyhow::bail!("the group's topic {missing} does not exist");
        }
        let mut queues: Vec<_> =
            queues.into_iter().filter_map(|it| Some((it.partition.clone()?, it))).collect();
        ensure!(!queues.is_empty(), "share group {:?} works on no topic now", self.group);
        if let Some(topic) = &self.topic {
            let mut topics: Vec<_> = queues.iter().map(|(name, _)| name.topic.clone()).collect();
            topics.dedup();
            ensure!(topics.contains(topic), "the group works on {}, not on {topic}", list(&topics));
            queues.retain(|(name, _)| name.topic == *topic);
        }
        if let Some(partition) = self.partition {
            queues.retain(|(name, _)| name.partition == partition);
            ensure!(!queues.is_empty(), "there is no partition {partition}");
        }
        Ok(queues)
    }
}

/// An offset means something in one partition alone.
fn the_only(queues: &[(PartitionName, Queue)]) -> anyhow::Result<&(PartitionName, Queue)> {
    let (first, last) = (&queues[0], &queues[queues.len() - 1]);
    ensure!(first.0.topic == last.0.topic, "the group has several topics; name one with --topic");
    ensure!(
        queues.len() == 1,
        "{} has several partitions; name one with --partition",
        first.0.topic
    );
    Ok(first)
}

async fn describe(
    admin: &AdminClient,
    group: &str,
    purpose: Purpose,
) -> anyhow::Result<GroupQueues> {
    let (group_id, must_be_current) = (Some(group.into()), purpose == Purpose::Change);
    let request = DescribeQueuesRequest { group_id, must_be_current };
    let mut found = match purpose {
        Purpose::Look => admin.describe_queues(request).await?,
        Purpose::Change => patiently(|| admin.describe_queues(request.clone())).await?,
    };
    found.groups.pop().with_context(|| format!("there is no share group {group:?}"))
}

pub async fn patiently<T, F>(call: impl Fn() -> F) -> Result<T, AdminError>
where
    F: Future<Output = Result<T, AdminError>>,
{
    crate::apply::persist(Instant::now() + PATIENCE, call).await
}

fn label(partition: &PartitionName) -> String {
    format!("{}-{}", partition.topic, partition.partition)
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
