//! Membership, committed offsets and the administration of groups.

pub(crate) mod classic;
pub(crate) mod describe;
pub(crate) mod directory;
pub(crate) mod find_coordinator;
pub(crate) mod heartbeats;
pub(crate) mod offset_fetch;
pub(crate) mod offsets;

use std::collections::BTreeSet;

use futures::stream::{self, StreamExt};
use guichet_groups::{ActiveCoordinator, Client};
use guichet_model::{ErrorCode, Refusal, TopicId, TopicPartition};
use kacrab_protocol::KafkaString;

use crate::Context;
use crate::convert::optional;

/// Groups of one request that wait for their coordinators at the same time.
const GROUPS_AT_ONCE: usize = 64;

/// [`Groups::read_group`](guichet_node::Groups::read_group), for a user who may use the group.
async fn read_group<T>(
    context: &Context,
    group_id: &str,
    work: impl FnOnce(&mut ActiveCoordinator) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    context.access.check_group(group_id)?;
    context.broker.groups.read_group(group_id, work).await
}

/// Few consumers show the cause, and a classic one is not told it.
fn log_invalid_id(context: &Context, refusal: &Refusal) {
    if refusal.code == ErrorCode::InvalidGroupId {
        let (host, client_id) = (context.host, &*context.client_id);
        tracing::warn!(%host, client_id, "refused a consumer: {}", refusal.message.escape_debug());
    }
}

fn client(context: &Context) -> Client {
    Client::new(&context.client_id, context.client_host())
}

pub(super) fn owned(text: &Option<KafkaString>) -> Option<String> {
    optional(text).map(str::to_owned)
}

/// Answers for each group once, since repeats would let a small request ask for a huge reply.
pub(super) async fn for_each_group<T, Reply: Future>(
    mut asked: Vec<T>,
    group_id: impl Fn(&T) -> &KafkaString,
    answer: impl FnMut(T) -> Reply,
) -> Vec<Reply::Output> {
    let mut seen = BTreeSet::new();
    asked.retain(|group| seen.insert(group_id(group).as_str().to_owned()));
    stream::iter(asked).map(answer).buffered(GROUPS_AT_ONCE).collect().await
}

fn by_topic(sorted: &[TopicPartition]) -> impl Iterator<Item = (TopicId, Vec<i32>)> {
    let topics = sorted.chunk_by(|a, b| a.topic == b.topic);
    topics.map(|same| (same[0].topic, same.iter().map(|p| p.partition).collect()))
}
