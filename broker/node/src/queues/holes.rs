//! Tells records from offsets where compaction has left fewer of the first than of the second.

use guichet_model::{FeatureLevel, LogId, Offset, Refusal};
use guichet_queue::{Holes, Offsets, width};
use guichet_shard::partitions::StoredBatch;
use guichet_shard::queues::QueueId;

use super::Queues;

const READ_BYTES: usize = 256 << 10;
/// A group's start waits for these.
const READS_AT_START: usize = 64;

/// The holes among offsets that the group is about to be given. Where in doubt, too many.
pub(super) async fn holes(queues: &Queues, id: &QueueId, given: Offsets) -> Result<Holes, Refusal> {
    let metadata = queues.cluster.metadata();
    let (topic, log_end, compacted_below) = queues.shards.partition(id.log).with(|shard, _| {
        let compacted_below = shard.retention().compacted_below(id.log);
        shard.partition(id.log).map(|it| (it.id.topic, it.end_offset, compacted_below))
    })?;
    let Some(topic) = metadata.topic_by_id(topic) else { return Ok(Holes::NONE) };
    let may_have_holes = compacted_below > 0 || topic.settings.cleanup_policy.compact;
    if metadata.level() < FeatureLevel::V2 || !may_have_holes {
        return Ok(Holes::NONE);
    }
    // Compaction takes nothing from such a group, so every hole is older than its start, also
    // those of a pass that is under way and those that only another replica has.
    let is_spared = (metadata.group(&id.group)).is_some_and(|it| {
        metadata.retains_unsettled(&it.id, id.log) && it.answers_for(&topic.name)
    });
    let end = given.end.min(if is_spared { log_end } else { compacted_below });
    let mut count = width(&(given.start..end));
    if !is_spared {
        count -= count_records(queues, id.log, given.start..end, READS_AT_START).await?.0;
    }
    Ok(if count > 0 { Holes { end, count } } else { Holes::NONE })
}

/// How many records these offsets have. What one read does not reach of their compacted or sparse
/// part is taken to be as dense as what it does.
pub(super) async fn estimate_records(
    queues: &Queues,
    log: LogId,
    offsets: Offsets,
) -> Result<u64, Refusal> {
    let holes_below = queues.shards.partition(log).with(|it, _| {
        let sparse_below = it.partition(log).map_or(0, |partition| partition.sparse_below);
        it.retention().compacted_below(log).max(sparse_below)
    });
    let end = holes_below.min(offsets.end).max(offsets.start);
    let (records, reached) = count_records(queues, log, offsets.start..end, 1).await?;
    let unread = u128::from(width(&(reached..end))) * u128::from(records);
    let unread = unread.checked_div(width(&(offsets.start..reached)).into()).unwrap_or(0);
    Ok(records + unread as u64 + width(&(end..offsets.end)))
}

/// Also returns the offset that the count has reached.
async fn count_records(
    queues: &Queues,
    log: LogId,
    mut rest: Offsets,
    reads: usize,
) -> Result<(u64, Offset), Refusal> {
    let mut records = 0;
    for _ in 0..reads {
        if rest.is_empty() {
            break;
        }
        let applied =
            queues.shards.partition(log).look(|it| it.partition(log).map(|it| it.applied))?;
        // Not from the cache, which nothing compacts.
        let batches = queues.reader.read_batches(log, rest.start, applied, READ_BYTES).await?;
        let reached = batches.last().map_or(rest.end, |it| it.batch.header().next_offset());
        let bounds = rest.clone();
        let count = move || batches.iter().map(|it| records_within(it, &bounds)).sum::<u64>();
        records += queues.process.opening(count).await;
        rest.start = reached.min(rest.end);
    }
    Ok((records, rest.start))
}

fn records_within(StoredBatch { batch, .. }: &StoredBatch, bounds: &Offsets) -> u64 {
    let header = batch.header();
    let (first, end) = (header.base_offset(), header.next_offset());
    let shared = width(&(first.max(bounds.start)..end.min(bounds.end)));
    if shared == 0 || !header.has_gaps() {
        shared
    } else if shared == width(&(first..end)) {
        header.record_count() as u64
    } else {
        batch.open().map_or(0, |opened| {
            opened.records().flatten().filter(|it| bounds.contains(&it.offset)).count() as u64
        })
    }
}
