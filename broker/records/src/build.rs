use guichet_model::Offset;

use crate::header::{self, HEADER_BYTES, at, put};
use crate::{Batch, Compression, NO_TIMESTAMP, RecordHeader, varint};

#[derive(Clone, Copy, Debug, Default)]
pub struct NewRecord<'a> {
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [RecordHeader<'a>],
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
    scratch: Vec<u8>,
    count: i32,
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
            scratch: Vec::new(),
            count: 0,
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

    pub fn push(&mut self, record: NewRecord<'_>) {
        let base_timestamp = *self.base_timestamp.get_or_insert(record.timestamp);
        let body = &mut self.scratch;
        body.clear();
        body.push(0); // Records have attributes, and none is defined.
        varint::write(body, record.timestamp.wrapping_sub(base_timestamp));
        varint::write(body, self.count.into());
        varint::write_field(body, record.key);
        varint::write_field(body, record.value);
        varint::write(body, record.headers.len() as i64);
        for header in record.headers {
            varint::write_field(body, Some(header.key));
            varint::write_field(body, header.value);
        }
        varint::write_field(&mut self.bytes, Some(body));
        self.count += 1;
        self.max_timestamp = self.max_timestamp.max(record.timestamp);
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The size of the batch so far, before compression.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn finish(mut self) -> Batch {
        let bytes = &mut self.bytes;
        header::place(bytes, self.base_offset, -1);
        put(bytes, at::MAGIC, [header::MAGIC]);
        put(bytes, at::LAST_OFFSET_DELTA, (self.count - 1).to_be_bytes());
        put(bytes, at::BASE_TIMESTAMP, self.base_timestamp.unwrap_or(NO_TIMESTAMP).to_be_bytes());
        put(bytes, at::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        put(bytes, at::PRODUCER_ID, self.producer.id.to_be_bytes());
        put(bytes, at::PRODUCER_EPOCH, self.producer.epoch.to_be_bytes());
        put(bytes, at::BASE_SEQUENCE, self.producer.base_sequence.to_be_bytes());
        put(bytes, at::RECORD_COUNT, self.count.to_be_bytes());
        Batch::assemble(self.bytes, self.compression)
    }
}
