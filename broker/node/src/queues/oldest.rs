//! Since when a queue's oldest record has waited: its append, or the time that its producer asked
//! for once that has come.

use guichet_model::{FeatureLevel, LogId, Offset, Refusal};
use guichet_queue::Offsets;
use guichet_shard::headers;
use guichet_shard::partitions::{HAS_OWN_HEADERS, StoredBatch};

use super::Queues;

/// One batch nearly always settles the matter. Only delayed records that have come due lead on.
/// An older record that lies behind more of them than these reads cover is missed.
const READ_BYTES: [usize; 8] = [1, 1 << 14, 1 << 14, 1 << 15, 1 << 15, 1 << 15, 1 << 16, 1 << 16];

/// A walk over the records that may be the oldest, in the order of the log.
struct Search {
    /// Ascending.
    candidates: Vec<Offsets>,
    from: Offset,
    now_ms: i64,
    level: FeatureLevel,
    oldest_ms: Option<i64>,
}

impl Search {
    fn first_from(&self, from: Offset) -> Option<Offset> {
        let index = self.candidates.partition_point(|it| it.end <= from);
        self.candidates.get(index).map(|it| it.start.max(from))
    }

    fn read(mut self, batches: &[StoredBatch]) -> Self {
        for stored in batches {
            let header = stored.batch.header();
            let first = self.first_from(header.base_offset());
            if header.record_count() > 0 && first.is_some_and(|it| it < header.next_offset()) {
                self.oldest_ms = self.oldest_ms.into_iter().chain(self.oldest_in(stored)).min();
            }
            // No record counts from before its append.
            if self.oldest_ms.is_some_and(|oldest_ms| oldest_ms <= stored.appended_ms) {
                return Self { from: Offset::MAX, ..self };
            }
        }
        let from = batches.last().map_or(Offset::MAX, |it| it.batch.header().next_offset());
        Self { from, ..self }
    }

    fn oldest_in(
        &self,
        &StoredBatch { ref batch, appended_ms, flags, .. }: &StoredBatch,
    ) -> Option<i64> {
        if flags & HAS_OWN_HEADERS == 0 {
            return Some(appended_ms);
        }
        let opened = batch.open().ok()?;
        (opened.records().flatten())
            .filter(|record| self.first_from(record.offset) == Some(record.offset))
            .map(|record| headers::read(&record, appended_ms, self.level).due_ms)
            .filter(|&due_ms| due_ms <= self.now_ms)
            .map(|due_ms| due_ms.max(appended_ms))
            .min()
    }
}

/// Of ascending candidates, as far as a few reads reach.
pub(super) async fn oldest_ms(
    queues: &Queues,
    log: LogId,
    candidates: Vec<Offsets>,
) -> Result<Option<i64>, Refusal> {
    let mut search = Search {
        candidates,
        from: 0,
        now_ms: queues.process.now().unix_ms,
        level: queues.cluster.metadata().level(),
        oldest_ms: None,
    };
    for max_bytes in READ_BYTES {
        let Some(from) = search.first_from(search.from) else { break };
        let batches = queues.reader.batches_from(log, from, max_bytes).await?;
        search = if batches.iter().any(|it| it.flags & HAS_OWN_HEADERS != 0) {
            queues.process.opening(move || search.read(&batches)).await
        } else {
            search.read(&batches)
        };
    }
    Ok(search.oldest_ms)
}
