use std::io::{self, Write};

use guichet_model::Offset;

use crate::header::{self, HEADER_BYTES, at, put};
use crate::{Batch, Compression, Headers, NO_TIMESTAMP, RecordHeader, varint};

#[derive(Clone, Copy, Debug, Default)]
pub struct NewRecord<'a> {
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [RecordHeader<'a>],
}

/// A record whose first headers come from another. They stay encoded, as there may be millions.
#[derive(Clone, Debug)]
pub struct CopiedRecord<'a> {
    pub first_headers: Headers<'a>,
    pub rest: NewRecord<'a>,
}

impl CopiedRecord<'_> {
    /// Of its key, its value and its first headers.
    pub fn content_bytes(&self) -> usize {
        let parts = [self.rest.key, self.rest.value, Some(self.first_headers.0)];
        parts.into_iter().flatten().map(<[u8]>::len).sum()
    }
}

impl<'a> From<NewRecord<'a>> for CopiedRecord<'a> {
    fn from(rest: NewRecord<'a>) -> Self {
        Self { first_headers: Headers::default(), rest }
    }
}

/// A record in a batch: each part that may be large, behind the few bytes that precede it.
struct Encoded<'a>([(Vec<u8>, &'a [u8]); 5]);

impl Encoded<'_> {
    fn size_bytes(&self) -> usize {
        self.0.iter().map(|(before, part)| before.len() + part.len()).sum()
    }

    fn write(&self, to: &mut dyn Write) -> io::Result<()> {
        self.0.iter().try_for_each(|(before, part)| to.write_all(before).and(to.write_all(part)))
    }
}

/// The identity under which an idempotent producer sends a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
    pub base_sequence: i32,
}

impl Producer {
    const NONE: Self = Self { id: -1, epoch: -1, base_sequence: -1 };
}

/// Builds a batch as a producer would.
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    count: i32,
    next_offset_delta: i32,
    base_offset: Offset,
    base_timestamp: Option<i64>,
    max_timestamp: i64,
    compression: Compression,
    producer: Producer,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl BatchBuilder {
    pub fn new() -> Self {
        Self {
            bytes: vec![0; HEADER_BYTES],
            count: 0,
            next_offset_delta: 0,
            base_offset: 0,
            base_timestamp: None,
            max_timestamp: NO_TIMESTAMP,
            compression: Compression::None,
            producer: Producer::NONE,
        }
    }

    #[must_use]
    pub fn base_offset(self, base_offset: Offset) -> Self {
        Self { base_offset, ..self }
    }

    #[must_use]
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    #[must_use]
    pub fn producer(self, producer: Producer) -> Self {
        Self { producer, ..self }
    }

    #[must_use]
    pub fn transactional(self) -> Self {
        self.with_flag(header::TRANSACTIONAL)
    }

    pub(crate) fn with_flag(mut self, flag: u8) -> Self {
        self.bytes[header::FLAGS] |= flag;
        self
    }

    /// Leaves the offsets before this one without a record, as compaction would. Returns false if
    /// it is too far for one batch.
    #[must_use]
    pub fn skip_to(&mut self, offset: Offset) -> bool {
        let delta = i32::try_from(offset - self.base_offset).ok().filter(|it| *it < i32::MAX);
        delta.map(|delta| self.next_offset_delta = delta).is_some()
    }

    pub fn push<'a>(&mut self, record: impl Into<CopiedRecord<'a>>) {
        self.admit(record.into()).write(&mut self.bytes).expect("writing into memory cannot fail");
    }

    fn admit<'a>(&mut self, CopiedRecord { first_headers, rest }: CopiedRecord<'a>) -> Encoded<'a> {
        let varints = |values: &[i64]| {
            let mut bytes = Vec::new();
            values.iter().for_each(|value| varint::write(&mut bytes, *value));
            bytes
        };
        let length = |field: Option<&[u8]>| field.map_or(-1, |bytes| bytes.len() as i64);
        let delta = rest.timestamp.wrapping_sub(*self.base_timestamp.get_or_insert(rest.timestamp));
        let header_count = first_headers.clone().count() + rest.headers.len();
        let mut last_headers = Vec::new();
        for header in rest.headers {
            varint::write_field(&mut last_headers, Some(header.key));
            varint::write_field(&mut last_headers, header.value);
        }
        let mut encoded = Encoded([
            (Vec::new(), &[]),
            // Records have attributes, and none is defined.
            (
                varints(&[0, delta, self.next_offset_delta.into(), length(rest.key)]),
                rest.key.unwrap_or(&[]),
            ),
            (varints(&[length(rest.value)]), rest.value.unwrap_or(&[])),
            (varints(&[header_count as i64]), first_headers.0),
            (last_headers, &[]),
        ]);
        encoded.0[0].0 = varints(&[encoded.size_bytes() as i64]);
        self.count += 1;
        self.next_offset_delta += 1;
        self.max_timestamp = self.max_timestamp.max(rest.timestamp);
        encoded
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The size of the batch so far, before compression.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn finish(self) -> Batch {
        self.assemble(None)
    }

    /// Ends with a record that goes straight to the codec, so a large one is never copied.
    pub fn finish_with<'a>(mut self, record: impl Into<CopiedRecord<'a>>) -> Batch {
        let last = self.admit(record.into());
        self.assemble(Some(last))
    }

    fn assemble(mut self, last: Option<Encoded<'_>>) -> Batch {
        let bytes = &mut self.bytes;
        header::place(bytes, self.base_offset, -1);
        put(bytes, at::MAGIC, [header::MAGIC]);
        put(bytes, at::LAST_OFFSET_DELTA, (self.next_offset_delta - 1).to_be_bytes());
        put(bytes, at::BASE_TIMESTAMP, self.base_timestamp.unwrap_or(NO_TIMESTAMP).to_be_bytes());
        put(bytes, at::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        put(bytes, at::PRODUCER_ID, self.producer.id.to_be_bytes());
        put(bytes, at::PRODUCER_EPOCH, self.producer.epoch.to_be_bytes());
        put(bytes, at::BASE_SEQUENCE, self.producer.base_sequence.to_be_bytes());
        put(bytes, at::RECORD_COUNT, self.count.to_be_bytes());
        let (header, records) = bytes.split_at(HEADER_BYTES);
        let size = records.len() + last.as_ref().map_or(0, Encoded::size_bytes);
        Batch::assemble(header, self.compression, size, |to| {
            to.write_all(records)?;
            last.map_or(Ok(()), |last| last.write(to))
        })
    }
}
