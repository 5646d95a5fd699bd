//! Brings the records that a queue is about to hand out into the cache.
//!
//! Records that lie close together are read in sequence. Scattered ones are read one by one, many in a task.

use guichet_model::{LogId, Offset};
use guichet_queue::{Batch, Delivery, Lookup, Offsets};

use super::{QueueId, QueueMut, Queues, look_up};
use crate::Task;
use crate::partitions::BatchCache;
use crate::partitions::cache::{self, Cached};

/// With less of the cache than this for each partition, what is read before it is needed would be
/// evicted before it is used.
const MIN_READ_AHEAD_BYTES: usize = 64 << 10;
const MAX_SEQUENTIAL_BYTES: usize = 256 << 10;
const MAX_SCATTERED_BYTES: usize = 2 << 20;
/// While a fetch waits with nothing, since each piece may be a seek on a cold disk.
const MAX_AWAITED_BYTES: usize = 256 << 10;
/// So many upcoming records show how they lie. They are enough to pay for a batch of 1 MiB.
const SAMPLE_RECORDS: u64 = 128;
/// Records are read in sequence if that takes no more than this for each.
const DENSE_BYTES_PER_RECORD: u64 = 12 << 10;
/// What a small record takes of the cache, with the neighbours that are read along with it.
const SCATTERED_BYTES_PER_RECORD: u64 = 5 << 10;
const MAX_WINDOW_RECORDS: u64 = 1_024;

/// How far a queue reads ahead among scattered records. That follows what its workers take before
/// the cache forgets it, since the rest would be read twice.
#[derive(Debug, Default)]
pub(super) struct ReadAhead {
    /// The records that the last such read was for, or 0 if none are to be read before they are missed.
    window: u64,
    /// Those that have gone out since.
    used: u64,
    /// What the last read of either kind was for.
    missed: Option<Offset>,
}

impl ReadAhead {
    fn is_half_used(&self) -> bool {
        self.window > 0 && 2 * self.used >= self.window
    }

    /// Whether reading in sequence since the last miss would have paid. Under key order that is all
    /// there is to go by, as only each key's next record is known.
    fn has_moved_densely_to(&self, missing: Offset, record_bytes: u64) -> bool {
        let passed = self.missed.filter(|last| *last < missing).map(|last| missing.abs_diff(last));
        passed
            .is_some_and(|it| it.saturating_mul(record_bytes) <= self.used * DENSE_BYTES_PER_RECORD)
    }

    fn next_window(&mut self, needed: u64) -> u64 {
        let window = if self.is_half_used() { self.window * 5 / 4 + 1 } else { self.window / 2 };
        // Among records that are in memory the window closes, and it would be slow to open again.
        let least = needed.max(self.used / 4);
        (self.window, self.used) = (window.max(least).clamp(1, MAX_WINDOW_RECORDS), 0);
        self.window
    }
}

impl Queues<'_> {
    /// Follows a delivery that could have had `wanted` records, and starts a read unless the log is
    /// being read. It reads the records that a fetch needs, and ahead only as far as the cache can
    /// keep that for every partition.
    pub(super) fn load(
        &mut self,
        id: &QueueId,
        delivery: &Delivery,
        wanted: u64,
        ready_partitions: usize,
    ) {
        let Self { table, partitions, cache, logs } = self;
        let Some(QueueMut { queue, ledger, .. }) = look_up(table, partitions, id) else { return };
        let (log, missing, ahead) = (id.log, delivery.missing, &mut queue.read_ahead);
        ahead.used += delivery.records;
        // It is here, and waits for a copy that can be cut.
        if let Some(offset) = missing.filter(|at| cache.get(log, *at).is_some()) {
            if let Some(batch) = cache.begin_decompression(log, offset) {
                logs.start(Task::Decompress { log, batch });
            }
            return;
        }
        let needed = if missing.is_some() && delivery.records == 0 { wanted.max(1) } else { 0 };
        let ahead_bytes = cache::MAX_BYTES / 2 / ready_partitions.max(1);
        if (missing.is_none() && !ahead.is_half_used())
            || (needed == 0 && ahead_bytes < MIN_READ_AHEAD_BYTES)
            || cache.is_loading(log)
        {
            return;
        }
        let (Some(partition), Some(reader)) = (partitions.get(&log), logs.readers.get(&log)) else {
            return;
        };
        let (end, through_index) = (partition.end_offset, partition.applied);
        let sample = queue.dispatcher.upcoming(SAMPLE_RECORDS);
        let record_bytes =
            reader.bytes_per_offset(missing.or(sample.first().map(|it| it.start)).unwrap_or(0));
        let bytes_for = |each: u64, most: usize| {
            (needed.saturating_mul(each) as usize).max(ahead_bytes).min(cache.max_load_bytes(most))
        };
        let lacking = |upcoming: Vec<Offsets>| {
            let lacking = upcoming.into_iter().filter_map(|it| cache.lacking_from(log, it));
            lacking.filter(|it| ledger.redriven().get(&it.start).is_none())
        };
        let is_following = missing.is_some_and(|at| ahead.has_moved_densely_to(at, record_bytes));
        let is_repeated = std::mem::replace(&mut ahead.missed, missing) == missing;

        let is_foreseen = missing.is_none_or(|at| sample.iter().any(|it| it.contains(&at)));
        // The last records of the log may share a large batch with many that are not due.
        let queue_end = (!queue.dispatcher.has_delayed()).then_some(end);
        let task = if is_foreseen && is_dense(&sample, record_bytes, queue_end, is_following) {
            (ahead.window, ahead.used) = (0, 0);
            let Some(missing) = missing else { return };
            let max_bytes = bytes_for(record_bytes, MAX_SEQUENTIAL_BYTES);
            // Their turns need not ascend. But a read that fell short of the missing one is not repeated.
            let reach = if is_repeated { 0 } else { max_bytes as u64 / 2 / record_bytes };
            let starts = lacking(sample).map(|it| it.start);
            let from = starts.filter(|it| it.abs_diff(missing) <= reach).fold(missing, Offset::min);
            Task::LoadBatches { log, offsets: from..end, through_index, max_bytes }
        } else {
            // Also after a fetch that fell short, or wrong guesses would shrink the window to nothing.
            let window = ahead.next_window(missing.map_or(0, |_| wanted));
            let upcoming = lacking(queue.dispatcher.upcoming(window));
            let wanted = Vec::from_iter(missing.map(|it| it..it + 1).into_iter().chain(upcoming));
            if wanted.is_empty() {
                ahead.window /= 2;
                return;
            }
            let each = record_bytes.max(SCATTERED_BYTES_PER_RECORD);
            let most = if needed > 0 { MAX_AWAITED_BYTES } else { MAX_SCATTERED_BYTES };
            let max_bytes = bytes_for(each, most);
            Task::LoadScattered { log, wanted, end, through_index, max_bytes }
        };
        cache.begin_load(log);
        logs.start(task);
    }
}

/// A few records say nothing of what follows them, unless that is the end of the queue or those before
/// them lay close together too.
fn is_dense(
    sample: &[Offsets],
    record_bytes: u64,
    queue_end: Option<Offset>,
    is_following: bool,
) -> bool {
    let records: u64 = sample.iter().map(|it| it.end.abs_diff(it.start)).sum();
    let start = sample.iter().map(|it| it.start).min().unwrap_or(0);
    let end = sample.iter().map(|it| it.end).max().unwrap_or(0);
    let span = end.abs_diff(start);
    (records >= SAMPLE_RECORDS || queue_end.is_some_and(|it| end >= it) || is_following)
        && (span == records
            || span.saturating_mul(record_bytes) <= records * DENSE_BYTES_PER_RECORD)
}

pub(super) fn cached(cache: &BatchCache, log: LogId, offset: Offset) -> Lookup {
    match cache.get(log, offset) {
        None => Lookup::Missing,
        Some(Cached::Gap { next_offset }) => Lookup::Hole { end: *next_offset },
        Some(Cached::Batch(stored)) if stored.batch.header().is_control() => Lookup::Marker,
        Some(Cached::Batch(stored)) => {
            let batch = match stored.batch.header().is_compressed() {
                true => cache.batch_for_workers(log, offset).unwrap_or(&stored.batch),
                false => &stored.batch,
            };
            let header = batch.header();
            if header.record_count() == 0 {
                return Lookup::Hole { end: header.next_offset() };
            }
            Lookup::Found(Batch {
                offsets: header.base_offset()..header.next_offset(),
                bytes: batch.bytes().clone(),
                divisible: !header.is_compressed(),
                gaps: stored.gaps.clone(),
                duplicates: stored.duplicates.clone(),
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn every(step: Offset, count: usize) -> Vec<Offsets> {
        (0..).map(|n| n * step..n * step + 1).take(count).collect()
    }

    #[test]
    fn records_are_read_in_sequence_only_if_many_lie_close_together() {
        let dense = |sample: &[Offsets], bytes| is_dense(sample, bytes, Some(1_000_000), false);
        assert!(dense(&every(1, 128), 500_000) && dense(&every(10, 128), 1_100));
        assert!(!dense(&every(20, 128), 1_100) && !dense(&every(1, 5), 1_100));
        assert_eq!(
            [Some(5), None].map(|end| is_dense(&every(1, 5), 1_100, end, false)),
            [true, false]
        );
    }

    #[test]
    fn a_few_keys_that_move_through_the_log_are_read_in_sequence() {
        let ahead = ReadAhead { window: 0, used: 10, missed: Some(1_000) };
        let moved = [999, 1_010, 2_000].map(|missing| ahead.has_moved_densely_to(missing, 1_100));
        assert_eq!(moved, [false, true, false]);
        assert!(is_dense(&every(1, 10), 1_100, None, true));
    }

    #[test]
    fn the_window_grows_while_it_is_used_and_shrinks_when_it_is_not() {
        let mut ahead = ReadAhead::default();
        assert_eq!(ahead.next_window(8), 8);
        for _ in 0..30 {
            ahead.used = ahead.window;
            ahead.next_window(0);
        }
        assert_eq!(ahead.window, MAX_WINDOW_RECORDS);
        ahead.used = 10;
        assert_eq!([ahead.next_window(1), ahead.next_window(300)], [512, 300]);
        (ahead.window, ahead.used) = (0, 400);
        assert_eq!(ahead.next_window(8), 100);
    }
}
