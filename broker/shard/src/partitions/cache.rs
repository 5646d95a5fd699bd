//! Committed batches in memory: those just appended, and those read ahead for a backlog.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use guichet_log::{Body, Entry, Picked};
use guichet_model::{LogId, Now, Offset};
use guichet_queue::Offsets;
use guichet_records::{Batch, RecordIndex};
use prost::Message as _;

use crate::proto::DedupVerdict;

/// For all shards together.
pub(crate) const MAX_BYTES: usize = 16 << 20;
const MAX_AGE_MS: u64 = 10_000;
/// How long the batch that a read was for waits for its fetch, even in a full cache.
const AWAITED_MS: u64 = 2_000;
/// What holding a batch costs beyond its own bytes.
const BYTES_PER_SLOT: usize = 200;
/// A smaller compressed batch costs less to send whole than to cut.
const MIN_DECOMPRESSED_BATCH_BYTES: usize = 4 << 10;
/// A compressed batch gets a copy that can be cut once it has gone out whole so often, each time
/// for a small part of its records. One such delivery may be its only one.
const WASTEFUL_DELIVERIES: u8 = 2;

#[derive(Clone)]
pub struct StoredBatch {
    pub batch: Batch,
    pub appended_ms: i64,
    pub flags: u8,
    /// The offsets that compaction has emptied, once [`Self::with_gaps`] has found some.
    pub gaps: Option<Arc<[Offsets]>>,
    /// The records that no share group gets, since they repeat an id.
    pub duplicates: Option<Arc<[Offsets]>>,
    /// It was made of some records of a stored batch.
    pub is_part: bool,
    /// The batch shares its memory with the rest of its entry.
    trailer_bytes: usize,
}

impl StoredBatch {
    pub(super) fn new(
        batch: Batch,
        appended_ms: i64,
        flags: u8,
        verdict: Option<DedupVerdict>,
    ) -> Self {
        let trailer_bytes = verdict.as_ref().map_or(0, DedupVerdict::encoded_len);
        let duplicates = verdict.and_then(|it| it.duplicate_offsets(batch.header().base_offset()));
        Self { batch, appended_ms, flags, gaps: None, duplicates, is_part: false, trailer_bytes }
    }

    pub fn of(entry: &Entry) -> Option<Self> {
        match Body::decode(&entry.data) {
            Ok(Body::Records { appended_ms, flags, batch, trailer }) => {
                let verdict = DedupVerdict::decode(trailer).ok();
                Some(Self::new(Batch::new(batch).ok()?, appended_ms, flags, verdict))
            }
            _ => None,
        }
    }

    pub fn all_of(picked: &Picked) -> Vec<Self> {
        let is_part = matches!(picked, Picked::Part(_));
        picked.entries().iter().filter_map(Self::of).map(|it| Self { is_part, ..it }).collect()
    }

    pub fn is_duplicate(&self, offset: Offset) -> bool {
        let runs = self.duplicates.as_deref().unwrap_or_default();
        runs.get(runs.partition_point(|run| run.end <= offset))
            .is_some_and(|run| run.start <= offset)
    }

    /// Opens the batch, if it has any.
    pub fn with_gaps(mut self) -> Self {
        let header = self.batch.header();
        if header.has_gaps()
            && let Ok(opened) = self.batch.open()
        {
            let mut from = header.base_offset();
            let ends = opened.records().flatten().map(|it| it.offset).chain([header.next_offset()]);
            let gaps = ends.map(|end| std::mem::replace(&mut from, end + 1)..end);
            self.gaps = Some(gaps.filter(|gap| !gap.is_empty()).collect());
        }
        self
    }
}

/// The first batches within some offsets, with none left out between them.
pub struct Loaded {
    pub asked: Offsets,
    pub batches: Vec<StoredBatch>,
}

/// What there is at one offset.
pub(crate) enum Cached {
    Batch(StoredBatch),
    /// Compaction left nothing from here to just before this offset.
    Gap {
        next_offset: Offset,
    },
}

struct Slot {
    first_offset: Offset,
    cached: Cached,
    record_index: Option<Arc<RecordIndex>>,
    copy: Decompressed,
}

enum Decompressed {
    Unneeded {
        wasteful_deliveries: u8,
    },
    /// It is being made, or would be too large.
    Requested,
    Ready(Batch),
}

impl Slot {
    /// Whether it would go whole for a small part of its records, and is worth a copy.
    fn is_wasteful_for(&self, records: u64) -> bool {
        let Cached::Batch(StoredBatch { batch, .. }) = &self.cached else { return false };
        batch.header().is_compressed()
            && batch.bytes().len() >= MIN_DECOMPRESSED_BATCH_BYTES
            && records.saturating_mul(4) <= batch.header().record_count() as u64
    }

    fn batch_for_workers(&self) -> Option<&Batch> {
        match (&self.copy, &self.cached) {
            (Decompressed::Ready(batch), _) | (_, Cached::Batch(StoredBatch { batch, .. })) => {
                Some(batch)
            }
            _ => None,
        }
    }
}

struct Arrival {
    key: (LogId, Offset),
    bytes: usize,
    at_ms: u64,
}

/// A shard may use all the memory that the others leave, and is sure of an equal part.
#[derive(Clone, Default)]
pub struct CacheBudget {
    used_by_all: Arc<AtomicUsize>,
    assured_bytes: usize,
}

impl CacheBudget {
    pub fn for_shards(count: usize) -> Self {
        Self { used_by_all: Arc::default(), assured_bytes: MAX_BYTES / count }
    }

    fn is_exceeded_by(&self, bytes: usize) -> bool {
        bytes > self.assured_bytes && self.used_by_all.load(Relaxed) > MAX_BYTES
    }
}

/// Shared by a shard's partitions. What is at an offset never changes, so nothing is ever invalidated.
#[derive(Default)]
pub struct BatchCache {
    /// By last offset.
    slots: BTreeMap<(LogId, Offset), Slot>,
    arrivals: VecDeque<Arrival>,
    bytes: usize,
    budget: CacheBudget,
    /// One read at a time for each log.
    loading: BTreeSet<LogId>,
    /// The last offset of the batch that each log's latest read was for, until a fetch has come.
    awaited: BTreeMap<LogId, Offset>,
    /// One batch at a time, which bounds the copies that are not counted yet.
    decompressing: Option<(LogId, Offset)>,
}

impl BatchCache {
    pub(super) fn new(budget: CacheBudget) -> Self {
        Self { budget, ..Self::default() }
    }

    /// Whole batches from the one that holds `offset` on, as far as they are here without a gap.
    pub fn batches_from(&self, log: LogId, offset: Offset) -> impl Iterator<Item = &StoredBatch> {
        let at = move |offset| self.batch_at(log, offset).filter(|it| !it.is_part);
        std::iter::successors(at(offset), move |it| at(it.batch.header().next_offset()))
    }

    /// The batch that holds `offset`, or the part of it that does.
    pub fn batch_at(&self, log: LogId, offset: Offset) -> Option<&StoredBatch> {
        match self.get(log, offset)? {
            Cached::Batch(stored) => Some(stored),
            Cached::Gap { .. } => None,
        }
    }

    pub(crate) fn get(&self, log: LogId, offset: Offset) -> Option<&Cached> {
        self.slot(log, offset).map(|slot| &slot.cached)
    }

    /// `offsets` from the first that is not here.
    pub(crate) fn lacking_from(&self, log: LogId, mut offsets: Offsets) -> Option<Offsets> {
        for (&(_, last), slot) in self.slots.range((log, offsets.start)..=(log, Offset::MAX)) {
            if offsets.is_empty() || slot.first_offset > offsets.start {
                break;
            }
            offsets.start = last + 1;
        }
        Some(offsets).filter(|it| !it.is_empty())
    }

    /// The batch at `offset`, without compression if the cache has such a copy.
    pub(crate) fn batch_for_workers(&self, log: LogId, offset: Offset) -> Option<&Batch> {
        self.slot(log, offset)?.batch_for_workers()
    }

    /// The batch at `offset` went to a worker whole, for the sake of so many records. Returns it if
    /// it is now to be decompressed.
    pub(crate) fn note_sent_whole(
        &mut self,
        log: LogId,
        offset: Offset,
        records: u64,
    ) -> Option<Batch> {
        let (_, slot) = self.slots.range_mut((log, offset)..=(log, Offset::MAX)).next()?;
        let is_wasteful = slot.first_offset <= offset && slot.is_wasteful_for(records);
        let Decompressed::Unneeded { wasteful_deliveries } = &mut slot.copy else { return None };
        *wasteful_deliveries = wasteful_deliveries.saturating_add(is_wasteful.into());
        (*wasteful_deliveries >= WASTEFUL_DELIVERIES)
            .then(|| self.begin_decompression(log, offset))?
    }

    /// Whether a fetch of so many records should wait for a copy of the batch at `offset`. It does
    /// not wait behind another log's, whose end would not wake it.
    pub(crate) fn awaits_copy(&self, log: LogId, offset: Offset, records: u64) -> bool {
        self.decompressing.is_none_or(|(other, _)| other == log)
            && self.slot(log, offset).is_some_and(|slot| match slot.copy {
                Decompressed::Unneeded { .. } => slot.is_wasteful_for(records),
                Decompressed::Requested => self.decompressing == Some((log, slot.first_offset)),
                Decompressed::Ready(_) => false,
            })
    }

    /// Returns the batch at `offset`, unless one is being decompressed.
    pub(crate) fn begin_decompression(&mut self, log: LogId, offset: Offset) -> Option<Batch> {
        let batch = self.batch_at(log, offset).filter(|_| self.decompressing.is_none())?;
        let batch = batch.batch.clone();
        let slot = self.slots.get_mut(&(log, batch.header().next_offset() - 1))?;
        (slot.copy, self.decompressing) = (Decompressed::Requested, Some((log, slot.first_offset)));
        Some(batch)
    }

    /// The copy is dropped if `source` has left the cache meanwhile.
    pub(super) fn finish_decompression(
        &mut self,
        log: LogId,
        source: &Batch,
        copy: Option<Batch>,
        now: Now,
    ) {
        self.decompressing = None;
        let key = (log, source.header().next_offset() - 1);
        let is_source = |batch: &Batch| batch.bytes().as_ptr() == source.bytes().as_ptr();
        if let (Some(copy), Some(slot)) = (copy, self.slots.get_mut(&key))
            && slot.batch_for_workers().is_some_and(is_source)
        {
            let bytes = copy.bytes().len();
            slot.copy = Decompressed::Ready(copy);
            self.charge(bytes, now);
        }
    }

    /// If these very bytes are the batch at `offset`, and it is large enough to have any.
    pub(crate) fn record_index(
        &self,
        log: LogId,
        offset: Offset,
        bytes: &Bytes,
    ) -> Option<Arc<RecordIndex>> {
        let slot = self.slot(log, offset)?;
        let is_same = slot.batch_for_workers()?.bytes().as_ptr() == bytes.as_ptr();
        slot.record_index.clone().filter(|_| is_same)
    }

    fn slot(&self, log: LogId, offset: Offset) -> Option<&Slot> {
        let (_, slot) = self.slots.range((log, offset)..=(log, Offset::MAX)).next()?;
        (slot.first_offset <= offset).then_some(slot)
    }

    pub(crate) fn add(&mut self, log: LogId, stored: StoredBatch, now: Now) {
        let header = stored.batch.header();
        let offsets = header.base_offset()..header.next_offset();
        let bytes = stored.batch.bytes().len()
            + stored.gaps.as_deref().map_or(0, size_of_val)
            + stored.duplicates.as_deref().map_or(0, size_of_val)
            + stored.trailer_bytes;
        self.insert(log, offsets, bytes, Cached::Batch(stored), now);
    }

    pub(crate) fn is_loading(&self, log: LogId) -> bool {
        self.loading.contains(&log)
    }

    pub(crate) fn begin_load(&mut self, log: LogId) {
        self.loading.insert(log);
    }

    /// Takes what a read found, which is nothing if it failed.
    pub(crate) fn finish_load(&mut self, log: LogId, loaded: Vec<Loaded>, now: Now) {
        self.loading.remove(&log);
        let first = loaded.first().and_then(|it| it.batches.first());
        self.awaited.extend(first.map(|it| (log, it.batch.header().next_offset() - 1)));
        for Loaded { asked, batches } in loaded {
            if batches.is_empty() {
                self.add_gap(log, asked.clone(), now);
            }
            let mut offset = asked.start;
            for stored in batches {
                let base_offset = stored.batch.header().base_offset();
                self.add_gap(log, offset..base_offset, now);
                offset = stored.batch.header().next_offset();
                // It would push out the whole batch, which has come meanwhile.
                if !stored.is_part || self.lacking_from(log, base_offset..offset).is_some() {
                    self.add(log, stored, now);
                }
            }
        }
    }

    /// A fetch has had records of this log.
    pub(crate) fn note_used(&mut self, log: LogId) {
        self.awaited.remove(&log);
    }

    /// One read must fit in the shard's own part, though small batches cost several times their size.
    pub(crate) fn max_load_bytes(&self, most: usize) -> usize {
        most.min(self.budget.assured_bytes / 4)
    }

    pub(crate) fn evict(&mut self, now: Now) {
        let mut spared = Vec::new();
        while let Some(oldest) = self.arrivals.pop_front_if(|it| {
            now.uptime_ms - it.at_ms > MAX_AGE_MS || self.budget.is_exceeded_by(self.bytes)
        }) {
            let (log, last_offset) = oldest.key;
            if self.awaited.get(&log) == Some(&last_offset) {
                let may_stay =
                    spared.is_empty() || self.budget.used_by_all.load(Relaxed) < 2 * MAX_BYTES;
                if may_stay && now.uptime_ms - oldest.at_ms < AWAITED_MS {
                    spared.push(oldest);
                    continue;
                }
                self.awaited.remove(&log);
            }
            self.release(oldest.bytes);
            self.remove(oldest.key);
        }
        spared.into_iter().rev().for_each(|it| self.arrivals.push_front(it));
    }

    fn add_gap(&mut self, log: LogId, offsets: std::ops::Range<Offset>, now: Now) {
        if !offsets.is_empty() {
            let gap = Cached::Gap { next_offset: offsets.end };
            self.insert(log, offsets, 0, gap, now);
        }
    }

    fn insert(
        &mut self,
        log: LogId,
        offsets: std::ops::Range<Offset>,
        bytes: usize,
        cached: Cached,
        now: Now,
    ) {
        // A gap may span batches that were cached before compaction. They would hide its start.
        // And a delivery must not get two batches that overlap, as parts from before a rewrite may.
        while let Some((&stale, slot)) =
            self.slots.range((log, offsets.start)..=(log, Offset::MAX)).next()
            && slot.first_offset < offsets.end
        {
            self.remove(stale);
        }
        let (key, bytes) = ((log, offsets.end - 1), bytes + BYTES_PER_SLOT);
        let is_long = offsets.end - offsets.start > RecordIndex::RECORDS_APART as i64;
        let record_index = is_long.then(Arc::default);
        let copy = Decompressed::Unneeded { wasteful_deliveries: 0 };
        self.slots.insert(key, Slot { first_offset: offsets.start, cached, record_index, copy });
        self.arrivals.push_back(Arrival { key, bytes, at_ms: now.uptime_ms });
        self.charge(bytes, now);
    }

    /// A batch's own bytes stay counted until its arrival is evicted.
    fn remove(&mut self, key: (LogId, Offset)) {
        if let Some(Slot { copy: Decompressed::Ready(copy), .. }) = self.slots.remove(&key) {
            self.release(copy.bytes().len());
        }
    }

    fn charge(&mut self, bytes: usize, now: Now) {
        self.bytes += bytes;
        self.budget.used_by_all.fetch_add(bytes, Relaxed);
        self.evict(now);
    }

    fn release(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.budget.used_by_all.fetch_sub(bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use guichet_records::{BatchBuilder, Compression, NewRecord};

    use super::*;

    const LOG: LogId = LogId(7);

    fn add(cache: &mut BatchCache, offset: Offset, mib: usize) {
        cache.add(LOG, batch(offset, mib), Now::default());
    }

    fn batch(offset: Offset, mib: usize) -> StoredBatch {
        let mut builder = BatchBuilder::new().base_offset(offset);
        builder
            .push(NewRecord { value: Some(&vec![0; (mib << 20) - 1_000]), ..Default::default() });
        StoredBatch::new(builder.finish(), 0, 0, None)
    }

    fn compressed() -> StoredBatch {
        let mut builder = BatchBuilder::new().compression(Compression::Lz4);
        for number in 0..4_000 {
            let value = format!("job {number}");
            builder.push(NewRecord { value: Some(value.as_bytes()), ..Default::default() });
        }
        StoredBatch::new(builder.finish(), 0, 0, None)
    }

    #[test]
    fn a_compressed_batch_that_goes_out_in_small_parts_gets_a_copy_that_is_counted() {
        let (mut cache, now) = (BatchCache::default(), Now::default());
        cache.add(LOG, compressed(), now);
        let before = cache.bytes;
        let asked = [3_000, 1_001, 1, 1, 1].map(|records| cache.note_sent_whole(LOG, 0, records));
        let [None, None, None, Some(source), None] = asked else { panic!("{asked:?}") };

        cache.finish_decompression(LOG, &source, source.decompressed(), now.plus_ms(5_000));
        let copy = cache.batch_for_workers(LOG, 17).unwrap();
        assert!(!copy.header().is_compressed() && copy.verify_checksum().is_ok());
        assert_eq!(copy.open().unwrap().records().flatten().count(), 4_000);
        assert_eq!(cache.bytes, before + copy.bytes().len());
        assert_eq!(cache.batches_from(LOG, 17).next().unwrap().batch, source);
        cache.evict(now.plus_ms(MAX_AGE_MS + 1));
        assert_eq!((cache.slots.len(), cache.bytes), (0, 0));
    }

    #[test]
    fn a_small_fetch_waits_for_a_copy_only_while_its_own_log_is_making_one() {
        let (mut cache, now, other) = (BatchCache::default(), Now::default(), LogId(8));
        [LOG, other].into_iter().for_each(|log| cache.add(log, compressed(), now));
        let waits = |cache: &BatchCache| [LOG, other].map(|log| cache.awaits_copy(log, 17, 1_000));
        assert!(!cache.awaits_copy(LOG, 17, 1_001));
        assert_eq!(waits(&cache), [true, true]);

        let source = cache.begin_decompression(LOG, 17).unwrap();
        assert_eq!((waits(&cache), cache.begin_decompression(other, 0)), ([true, false], None));
        // It was too large, and so goes whole.
        cache.finish_decompression(LOG, &source, None, now);
        assert_eq!(waits(&cache), [false, true]);
    }

    #[test]
    fn a_copy_of_a_batch_that_was_read_again_meanwhile_is_dropped() {
        let (mut cache, now) = (BatchCache::default(), Now::default());
        cache.add(LOG, compressed(), now);
        cache.note_sent_whole(LOG, 0, 1);
        let source = cache.note_sent_whole(LOG, 0, 1).unwrap();
        cache.add(LOG, compressed(), now);
        cache.finish_decompression(LOG, &source, source.decompressed(), now);
        assert!(cache.batch_for_workers(LOG, 0).unwrap().header().is_compressed());
    }

    #[test]
    fn parts_never_overlap_and_give_way_to_their_whole_batch() {
        let mut cache = BatchCache::default();
        let mut load = |asked: Offsets, is_part| {
            let mut builder = BatchBuilder::new().base_offset(asked.start);
            asked.clone().for_each(|_| builder.push(NewRecord::default()));
            let stored = StoredBatch { is_part, ..StoredBatch::new(builder.finish(), 0, 0, None) };
            cache.finish_load(LOG, vec![Loaded { asked, batches: vec![stored] }], Now::default());
            let slots = cache.slots.iter().map(|((_, last), it)| (it.first_offset, *last));
            (Vec::from_iter(slots), cache.batches_from(LOG, 15).count())
        };
        load(30..40, true);
        load(15..25, true);
        assert_eq!(load(10..20, true), (vec![(10, 19), (30, 39)], 0));
        assert_eq!(load(0..50, false), (vec![(0, 49)], 1));
        assert_eq!(load(10..20, true), (vec![(0, 49)], 1));
    }

    #[test]
    fn a_shard_has_the_whole_cache_until_another_needs_its_part() {
        let budget = CacheBudget::for_shards(2);
        let [mut first, mut second] = [(); 2].map(|()| BatchCache::new(budget.clone()));
        (0..20).for_each(|offset| add(&mut first, offset, 1));
        assert_eq!(first.slots.len(), 16);
        (0..20).for_each(|offset| add(&mut second, offset, 1));
        first.evict(Now::default());
        assert_eq!((first.slots.len(), second.slots.len()), (8, 8));
    }

    #[test]
    fn a_batch_that_was_read_for_a_fetch_stays_until_that_has_come_whatever_its_size() {
        let mut cache = BatchCache::new(CacheBudget::for_shards(64));
        let loaded = Loaded { asked: 0..1, batches: vec![batch(0, 17)] };
        cache.finish_load(LOG, vec![loaded], Now::default());
        add(&mut cache, 9, 1);
        assert!(cache.get(LOG, 0).is_some());
        cache.note_used(LOG);
        cache.evict(Now::default());
        assert_eq!((cache.slots.len(), cache.bytes), (0, 0));
    }
}
