//! Builds the survey indexes of this broker's deep queues, one stretch at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use guichet_model::{LogId, Offset};
use guichet_shard::partitions::StoredBatch;
use guichet_shard::survey_index::{Kind, Plan, encode};

use super::Storage;
use super::compactor::work_on;

const PAUSE: Duration = Duration::from_secs(2);
/// Records that are settled sooner than this are not worth indexing.
const MIN_WAIT_MS: u64 = 1_000;
/// How often a log that has not changed is looked at, for an index that was lost or a stretch that failed.
const RECHECK_MS: u64 = 10_000;
/// Then the other logs have their turn.
const STRETCHES_PER_TURN: usize = 128;

/// What is known of a log that has a deep backlog.
struct Watch {
    /// The records below this offset have had time to be settled.
    waited_below: Offset,
    /// The end of the log, and when it was there.
    seen: (Offset, u64),
    /// While this stays as it is, nothing is left to do.
    done: Option<(Kind, u64, u64, Offset, u64)>,
}

pub(super) async fn keep_indexing(storage: Arc<Storage>) {
    let mut watches = BTreeMap::<LogId, Watch>::new();
    loop {
        let (mut earlier, mut has_more) = (std::mem::take(&mut watches), false);
        for log in deep_logs(&storage).await {
            let Some(plan) = storage.shards.partition(log).look(|it| Plan::of(it, log)) else {
                continue;
            };
            let seen = (plan.end_offset, storage.process.now().uptime_ms);
            let mut watch =
                earlier.remove(&log).unwrap_or(Watch { waited_below: 0, seen, done: None });
            if seen.1 - watch.seen.1 >= MIN_WAIT_MS {
                watch.waited_below = std::mem::replace(&mut watch.seen, seen).0;
            }
            let state = Some((
                plan.kind,
                plan.through_index,
                plan.reader.size_bytes(),
                watch.waited_below,
                seen.1 / RECHECK_MS,
            ));
            if watch.waited_below > 0 && watch.done != state {
                match index(&storage, log, plan, watch.waited_below).await {
                    Some(true) => has_more = true,
                    Some(false) | None => watch.done = state,
                }
            }
            watches.insert(log, watch);
        }
        if !has_more {
            let wait = Duration::from_millis(MIN_WAIT_MS);
            tokio::time::sleep(if watches.is_empty() { PAUSE } else { wait }).await;
        }
    }
}

async fn deep_logs(Storage { shards, .. }: &Storage) -> Vec<LogId> {
    let mut deep = Vec::new();
    for (shard, logs) in shards.slices(shards.partition_logs(), |log| *log) {
        shard.look(|it| deep.extend(logs.into_iter().filter(|log| Plan::of(it, *log).is_some())));
        tokio::task::consume_budget().await;
    }
    deep
}

/// Returns whether more can be done at once, or `None` if it was overtaken or could not write.
async fn index(storage: &Storage, log: LogId, plan: Plan, below: Offset) -> Option<bool> {
    let (reader, kind) = (plan.reader.clone(), plan.kind);
    let stretches = work_on(storage, log, move |_| {
        let needs = |it: std::ops::Range<Offset>| plan.needs(it.start..it.end.min(below));
        let suits = |stored| kind.is_met_by(stored);
        plan.reader.unindexed(plan.through_index, suits, needs, STRETCHES_PER_TURN)
    });
    let (stretches, mut has_added) = (stretches.await?, false);
    for stretch in stretches.iter().cloned() {
        let (reader, permit) = (reader.clone(), storage.process.budgets.opener().await);
        let written = work_on(storage, log, move |_| {
            let _permit = permit;
            reader.index_stretch(&stretch, kind.number(), |entries| {
                let batches = Vec::from_iter(entries.iter().filter_map(StoredBatch::of));
                encode(stretch.offsets.clone(), kind, &batches)
            })
        });
        // One that cannot be read does not keep the later ones from being indexed.
        if let Some(is_written) = written.await {
            has_added = is_written.then_some(true)?;
        }
    }
    Some(has_added && stretches.len() == STRETCHES_PER_TURN)
}
