//! Reading a batch's records, and making smaller batches out of them.

use std::ops::RangeInclusive;
use std::sync::OnceLock;

use bytes::Bytes;
use guichet_model::Offset;

use crate::header::{HEADER_BYTES, at, put, set_compression};
use crate::record::Place;
use crate::turn::Turn;
use crate::{Batch, Compression, Header, Malformed, NO_TIMESTAMP, Record, Records};

/// A batch with its records decompressed. Other threads may be waiting for it to be dropped.
#[derive(Debug)]
pub struct Opened {
    batch: Batch,
    records: Bytes,
    _turn: Option<Turn>,
}

/// Places in one batch from which to start reading, found at its first cut. Without them, handing
/// out a large batch in small parts would take time by the square of its size.
#[derive(Debug, Default)]
pub struct RecordIndex(OnceLock<Vec<(Offset, Place)>>);

impl RecordIndex {
    /// A batch of no more records needs none.
    pub const RECORDS_APART: usize = 16;

    fn last_up_to(&self, offset: Offset, opened: &Opened) -> Option<Place> {
        let all = self.0.get_or_init(|| {
            let mut records = opened.records();
            let places = std::iter::from_fn(|| {
                let place = records.place();
                Some((records.pass_if_before(Offset::MAX)?, place))
            });
            places.step_by(Self::RECORDS_APART).collect()
        });
        all[..all.partition_point(|(at, _)| *at <= offset)].last().map(|(_, place)| *place)
    }
}

impl Opened {
    pub(crate) fn new(batch: Batch, records: Bytes, turn: Option<Turn>) -> Self {
        Self { batch, records, _turn: turn }
    }

    pub fn header(&self) -> Header<'_> {
        self.batch.header()
    }

    /// What the records take without compression.
    pub fn records_bytes(&self) -> usize {
        self.records.len()
    }

    pub fn records(&self) -> Records<'_> {
        Records::new(self.header(), &self.records)
    }

    /// The same records under the same header.
    pub(crate) fn with_compression(&self, compression: Compression) -> Batch {
        let (header, records) = (&self.batch.bytes()[..HEADER_BYTES], &self.records);
        Batch::assemble(header, compression, records.len(), |to| to.write_all(records))
    }

    pub(crate) fn without_compression(&self) -> Batch {
        let mut bytes = [&self.batch.bytes()[..HEADER_BYTES], &self.records].concat();
        set_compression(&mut bytes, Compression::None);
        Batch::sealed(bytes)
    }

    /// An uncompressed batch of the records within `ranges`, which must ascend, or `None` if there
    /// are none. Records are copied as they are and keep their offsets; the batch keeps its base
    /// offset and ends at its last record. `record_index` must never have served another batch.
    pub fn cut(
        &self,
        ranges: &[RangeInclusive<Offset>],
        record_index: Option<&RecordIndex>,
    ) -> Result<Option<Batch>, Malformed> {
        let (mut selection, mut records) = (Selection::new(&self.batch), self.records());
        let mut bytes = vec![0; HEADER_BYTES];
        for range in ranges {
            if let Some(place) = record_index.and_then(|it| it.last_up_to(*range.start(), self)) {
                records.skip_to(place);
            }
            while records.pass_if_before(*range.start()).is_some() {}
            let mut ahead = records.clone();
            while let Some(record) = ahead.next().transpose()?
                && record.offset <= *range.end()
            {
                selection.add(&record);
                bytes.extend_from_slice(record.encoded);
                records = ahead.clone();
                // The next is most likely not in the processor's cache.
                if record.offset == *range.end() {
                    break;
                }
            }
        }
        let Some(last_offset) = selection.last_offset else { return Ok(None) };
        let delta = (last_offset - self.header().base_offset()) as i32;
        bytes[..HEADER_BYTES].copy_from_slice(&selection.header());
        put(&mut bytes, at::LAST_OFFSET_DELTA, delta.to_be_bytes());
        set_compression(&mut bytes, Compression::None);
        Ok(Some(Batch::sealed(bytes)))
    }

    /// The batch with only the records that `keep` chooses, which may be none. It covers the same
    /// offsets and sequences as before, so that readers step over what is gone.
    pub fn retain(&self, mut keep: impl FnMut(&Record<'_>) -> bool) -> Result<Batch, Malformed> {
        let (mut selection, mut choices) = (Selection::new(&self.batch), Vec::new());
        for record in self.records() {
            let record = record?;
            let is_kept = keep(&record);
            choices.push(is_kept);
            if is_kept {
                selection.add(&record);
            }
        }
        let compression = match selection.count {
            all if all == self.header().record_count() => return Ok(self.batch.clone()),
            0 => Compression::None,
            _ => self.header().compression()?,
        };
        let mut kept = self.records().flatten().zip(choices).filter(|(_, is_kept)| *is_kept);
        Ok(Batch::assemble(&selection.header(), compression, selection.records_bytes, |to| {
            kept.try_for_each(|(record, _)| to.write_all(record.encoded))
        }))
    }
}

/// The header for some records of a batch. It starts from that batch's, so their deltas still hold.
struct Selection {
    source: [u8; HEADER_BYTES],
    count: i32,
    records_bytes: usize,
    last_offset: Option<Offset>,
    max_timestamp: i64,
}

impl Selection {
    fn new(source: &Batch) -> Self {
        let source = *source.bytes().first_chunk().expect("a batch has a header");
        Self { source, count: 0, records_bytes: 0, last_offset: None, max_timestamp: NO_TIMESTAMP }
    }

    fn add(&mut self, record: &Record<'_>) {
        self.count += 1;
        self.records_bytes += record.encoded.len();
        self.last_offset = Some(record.offset);
        self.max_timestamp = self.max_timestamp.max(record.timestamp);
    }

    fn header(&self) -> [u8; HEADER_BYTES] {
        let mut header = self.source;
        put(&mut header, at::RECORD_COUNT, self.count.to_be_bytes());
        put(&mut header, at::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        header
    }
}
