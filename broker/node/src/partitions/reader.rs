//! Reads the batches of local replicas, from the cache or the disk.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use guichet_log::LogReader;
use guichet_model::{ErrorCode, LogId, Offset, Refusal};
use guichet_records::Batch;
use guichet_replication::Input;
use guichet_shard::not_leader;
use guichet_shard::partitions::{Loaded, StoredBatch};
use guichet_shard::pieces::Piece;

use crate::{Process, Shards};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How many pieces one read looks at.
const GATHERED_AT_ONCE: usize = 1_024;
/// What a batch counts for at least, which bounds the time that the cache takes to add a read.
const MIN_BATCH_BYTES: usize = 512;

pub(crate) struct Reader {
    pub process: Arc<Process>,
    pub shards: Arc<Shards>,
}

impl Reader {
    pub async fn read_batches(
        &self,
        log: LogId,
        offset: Offset,
        through_index: u64,
        max_bytes: usize,
    ) -> Result<Vec<StoredBatch>, Refusal> {
        let entries =
            self.read_log(log, move |it| it.next_records(offset, through_index, max_bytes));
        Ok(entries.await?.iter().filter_map(StoredBatch::of).collect())
    }

    /// Reads a local log in the background. Damage gets the replica rebuilt.
    pub async fn read_log<T: Send + 'static>(
        &self,
        log: LogId,
        read: impl FnOnce(&LogReader) -> Result<T, guichet_log::Error> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (replica, reader) = self.shards.shell.disks.reader(log).ok_or_else(not_leader)?;
        self.process.blocking(move || read(&reader)).await.map_err(|error| {
            let cause = error.to_string();
            if error.is_unreadable() {
                let input = Input::ReadFailed { log, replica, cause: cause.clone() };
                self.shards.of(log).with(|shard, _| shard.logs.replicas.handle(input));
            } else {
                tracing::warn!(%log, "a read failed: {cause}");
            }
            ErrorCode::KafkaStorageError.because(cause)
        })
    }

    /// Finds the batches of ascending pieces, from the first on, until they come to `max_bytes`.
    /// A piece that is still without one has no records any more.
    pub async fn gather(
        &self,
        log: LogId,
        wanted: Vec<Piece>,
        max_bytes: usize,
    ) -> Result<Vec<Piece>, Refusal> {
        let start =
            self.shards.partition(log).look(|it| it.partition(log).map(|it| it.start_offset))?;
        let (mut found, mut bytes, mut current) = (Vec::new(), 0, None::<Batch>);
        let (mut ahead, mut appended_ms) = (VecDeque::<StoredBatch>::new(), 0);
        for (number, Piece { offsets, batch: carried, .. }) in wanted.iter().enumerate() {
            let mut rest = offsets.clone();
            while !rest.is_empty() && bytes < max_bytes {
                let (end, batch) = if let Some(batch) = carried {
                    bytes += batch.bytes().len();
                    (rest.end, Some(batch))
                } else if rest.start < start {
                    (start, None)
                } else {
                    if current.as_ref().is_none_or(|it| it.header().next_offset() <= rest.start) {
                        let is_passed =
                            |it: &mut StoredBatch| it.batch.header().next_offset() <= rest.start;
                        while ahead.pop_front_if(is_passed).is_some() {}
                        if ahead.is_empty() {
                            let later = wanted[number + 1..].iter().take(GATHERED_AT_ONCE);
                            let later = later.filter(|it| it.batch.is_none()).map(|it| &it.offsets);
                            let ranges = [&rest].into_iter().chain(later).cloned().collect();
                            ahead = self.batches_with(log, ranges, max_bytes - bytes).await?;
                        }
                        appended_ms = ahead.front().map_or(0, |it| it.appended_ms);
                        current = ahead.pop_front().map(|it| it.batch);
                        bytes += current.as_ref().map_or(0, |it| it.bytes().len());
                    }
                    match &current {
                        Some(it) if it.header().base_offset() <= rest.start => {
                            (it.header().next_offset(), Some(it))
                        }
                        later => {
                            (later.as_ref().map_or(rest.end, |it| it.header().base_offset()), None)
                        }
                    }
                };
                let (offsets, batch) = (rest.start..end.min(rest.end), batch.cloned());
                found.push(Piece { offsets, batch, appended_ms });
                rest.start = end;
            }
        }
        Ok(found)
    }

    /// Batches or parts of batches for the first of some ascending offsets, and perhaps for more.
    async fn batches_with(
        &self,
        log: LogId,
        wanted: Vec<Range<Offset>>,
        max_bytes: usize,
    ) -> Result<VecDeque<StoredBatch>, Refusal> {
        let (mut batches, applied) = self.shards.partition(log).look(|shard| {
            let cached = shard.machines.cache.batch_at(log, wanted[0].start).cloned();
            shard.partition(log).map(|partition| (Vec::from_iter(cached), partition.applied))
        })?;
        if batches.is_empty() {
            let read = move |it: &_| read_scattered(it, wanted, Offset::MAX, applied, max_bytes);
            batches.extend(self.read_log(log, read).await?.into_iter().flat_map(|it| it.batches));
        }
        Ok(batches.into())
    }

    /// Committed batches, from the one that holds the offset or else the next. At least one, unless
    /// there is none.
    pub async fn batches_from(
        &self,
        log: LogId,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<Vec<StoredBatch>, Refusal> {
        let (batches, applied) = self.cached_from(log, offset, max_bytes)?;
        if batches.is_empty() {
            return self.read_batches(log, offset, applied, max_bytes).await;
        }
        Ok(batches)
    }

    /// Those of them that the cache has, and the index that a read of the others must not pass.
    pub fn cached_from(
        &self,
        log: LogId,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<(Vec<StoredBatch>, u64), Refusal> {
        let (mut batches, mut bytes) = (Vec::new(), 0);
        let applied = self.shards.partition(log).look(|shard| {
            for stored in shard.machines.cache.batches_from(log, offset) {
                if bytes >= max_bytes {
                    break;
                }
                bytes += stored.batch.bytes().len();
                batches.push(stored.clone());
            }
            shard.partition(log).map(|partition| partition.applied)
        })?;
        Ok((batches, applied))
    }

    pub async fn decompress(&self, log: LogId, batch: Batch) {
        let (copy, batch) = self.process.opening(move || (batch.decompressed(), batch)).await;
        let shard = self.shards.partition(log);
        shard.with(|shard, now| shard.machines.finish_decompression(log, &batch, copy, now));
    }

    /// Reads into the cache.
    pub async fn load(
        &self,
        log: LogId,
        offsets: Range<Offset>,
        through_index: u64,
        max_bytes: usize,
    ) {
        let read = self.read_batches(log, offsets.start, through_index, max_bytes).await;
        self.finish_load(log, read.map(|batches| vec![Loaded { asked: offsets, batches }])).await;
    }

    pub async fn load_scattered(
        &self,
        log: LogId,
        wanted: Vec<Range<Offset>>,
        end: Offset,
        through_index: u64,
        max_bytes: usize,
    ) {
        let read = move |it: &_| read_scattered(it, wanted, end, through_index, max_bytes);
        self.finish_load(log, self.read_log(log, read).await).await;
    }

    async fn finish_load(&self, log: LogId, read: Result<Vec<Loaded>, Refusal>) {
        let has_gaps = |it: &Loaded| it.batches.iter().any(|it| it.batch.header().has_gaps());
        let with_gaps = |Loaded { asked, batches }| Loaded {
            asked,
            batches: batches.into_iter().map(StoredBatch::with_gaps).collect(),
        };
        let loaded = match read {
            Ok(loaded) if loaded.iter().any(has_gaps) => {
                self.process.opening(move || loaded.into_iter().map(with_gaps).collect()).await
            }
            Ok(loaded) => loaded,
            Err(_) => {
                // Whoever waits will ask again at once.
                tokio::time::sleep(RETRY_PAUSE).await;
                Vec::new()
            }
        };
        self.shards.partition(log).with(|shard, now| shard.machines.finish_load(log, loaded, now));
    }
}

/// Reads the wanted offsets in their order, until what it has found comes to `max_bytes`.
fn read_scattered(
    reader: &LogReader,
    wanted: Vec<Range<Offset>>,
    end: Offset,
    through_index: u64,
    max_bytes: usize,
) -> Result<Vec<Loaded>, guichet_log::Error> {
    let (mut loaded, mut bytes) = (Vec::new(), 0);
    // The start of each stretch that has been read, by its end.
    let mut covered = BTreeMap::<Offset, Offset>::new();
    for mut rest in wanted {
        while !rest.is_empty() && (bytes < max_bytes || loaded.is_empty()) {
            let known = covered.range(rest.start + 1..).next();
            if let Some((&end, _)) = known.filter(|(_, start)| **start <= rest.start) {
                rest.start = end;
                continue;
            }
            let batches = match reader.records_near(rest.start, through_index) {
                Ok(picked) => StoredBatch::all_of(&picked),
                // The error comes back once that record is the one that a fetch needs.
                Err(_) if !loaded.is_empty() => return Ok(loaded),
                Err(error) => return Err(error),
            };
            let sizes = batches.iter().map(|it| it.batch.bytes().len().max(MIN_BATCH_BYTES));
            bytes += sizes.sum::<usize>();
            let start = batches.first().map_or(rest.start, |it| it.batch.header().base_offset());
            let reached = batches.last().map_or(Offset::MAX, |it| it.batch.header().next_offset());
            covered.insert(reached, start.min(rest.start));
            loaded.push(Loaded { asked: rest.start..end, batches });
            rest.start = reached;
        }
    }
    Ok(loaded)
}
