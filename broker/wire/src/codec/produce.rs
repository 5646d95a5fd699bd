//! Produce, the one request that may be large.

use bytes::{BufMut, Bytes, BytesMut};
use kacrab_protocol::bytes_io::{read_compact_nullable_bytes, read_nullable_bytes};
use kacrab_protocol::generated::produce_request::{PartitionProduceData, TopicProduceData};
use kacrab_protocol::generated::{ProduceRequestData, ProduceResponseData};
use kacrab_protocol::primitives::{
    read_array_length, read_compact_array_length, read_i16, read_i32,
};
use kacrab_protocol::string::{
    read_compact_nullable_string, read_compact_string, read_nullable_string, read_string,
    write_string,
};
use kacrab_protocol::uuid::read_uuid;
use kacrab_protocol::{KafkaString, ProtocolError};

use super::{MAX_PRODUCE_ENTRIES, Malformed, skip_tagged_fields};

/// The codec starts here, with record batches. Earlier versions are advertised all the same, as
/// Kafka does, or older librdkafka would not compress; their message sets get a clear error.
pub const FIRST_WITH_BATCHES: i16 = 3;
const FIRST_FLEXIBLE: i16 = 9;
pub const FIRST_WITH_TOPIC_IDS: i16 = 13;

#[derive(Clone, Debug, Default)]
pub struct ProduceRequest(pub ProduceRequestData);

#[derive(Clone, Debug, Default)]
pub struct ProduceResponse(pub ProduceResponseData);

impl ProduceRequest {
    pub fn read(body: &mut Bytes, version: i16) -> Result<Self, Malformed> {
        let mut reader = Reader { body, version, entries_left: MAX_PRODUCE_ENTRIES };
        reader.request().map(Self)
    }

    /// Reads only as far as it must, so the rest need not have arrived.
    pub fn read_acks(body: &mut Bytes, version: i16) -> Result<i16, Malformed> {
        Reader { body, version, entries_left: 0 }.transactional_id()?;
        Ok(read_i16(body)?)
    }

    pub fn write(&self, out: &mut BytesMut, version: i16) -> Result<(), ProtocolError> {
        if version >= FIRST_WITH_BATCHES {
            return self.0.write(out, version);
        }
        // The same but for the transactional id, here a null of two bytes.
        let mut newer = BytesMut::new();
        self.0.write(&mut newer, FIRST_WITH_BATCHES)?;
        out.put(&newer[2..]);
        Ok(())
    }
}

struct Reader<'a> {
    body: &'a mut Bytes,
    version: i16,
    entries_left: usize,
}

impl Reader<'_> {
    fn transactional_id(&mut self) -> Result<Option<KafkaString>, ProtocolError> {
        let id = match self.version {
            ..FIRST_WITH_BATCHES => Ok(None),
            FIRST_WITH_BATCHES..FIRST_FLEXIBLE => read_nullable_string(self.body),
            _ => read_compact_nullable_string(self.body),
        };
        id.map_err(ProtocolError::from)
    }

    fn request(&mut self) -> Result<ProduceRequestData, Malformed> {
        Ok(ProduceRequestData {
            transactional_id: self.transactional_id()?,
            acks: read_i16(self.body)?,
            timeout_ms: read_i32(self.body)?,
            topic_data: self.list(Self::topic)?,
            ..Default::default()
        })
    }

    fn topic(&mut self) -> Result<TopicProduceData, Malformed> {
        let mut topic = TopicProduceData::default();
        match self.version {
            ..FIRST_FLEXIBLE => topic.name = read_string(self.body).map_err(ProtocolError::from)?,
            FIRST_FLEXIBLE..FIRST_WITH_TOPIC_IDS => {
                topic.name = read_compact_string(self.body).map_err(ProtocolError::from)?;
            }
            _ => topic.topic_id = read_uuid(self.body)?,
        }
        topic.partition_data = self.list(Self::partition)?;
        Ok(topic)
    }

    fn partition(&mut self) -> Result<PartitionProduceData, Malformed> {
        let index = read_i32(self.body)?;
        let records = if self.version >= FIRST_FLEXIBLE {
            read_compact_nullable_bytes(self.body)
        } else {
            read_nullable_bytes(self.body)
        };
        let records = records.map_err(ProtocolError::from)?;
        Ok(PartitionProduceData { index, records, ..Default::default() })
    }

    fn list<T>(
        &mut self,
        read_entry: fn(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, Malformed> {
        let flexible = self.version >= FIRST_FLEXIBLE;
        let len = if flexible {
            read_compact_array_length(self.body)
        } else {
            read_array_length(self.body)
        };
        let len = usize::try_from(len?).unwrap_or(0);
        self.entries_left = self.entries_left.checked_sub(len).ok_or(Malformed::TooManyEntries)?;
        let entry = |_| {
            let entry = read_entry(self)?;
            if flexible {
                skip_tagged_fields(self.body)?;
            }
            Ok(entry)
        };
        (0..len).map(entry).collect()
    }
}

impl ProduceResponse {
    /// An upper bound for the earliest versions.
    pub fn encoded_len(&self, version: i16) -> Result<usize, ProtocolError> {
        self.0.encoded_len(version.max(FIRST_WITH_BATCHES))
    }

    pub fn write(&self, out: &mut BytesMut, version: i16) -> Result<(), ProtocolError> {
        // Version 2 is laid out like 3. Before it there is no append time.
        if version >= 2 {
            return self.0.write(out, version.max(FIRST_WITH_BATCHES));
        }
        out.put_i32(self.0.responses.len() as i32);
        for topic in &self.0.responses {
            write_string(out, &topic.name)?;
            out.put_i32(topic.partition_responses.len() as i32);
            for partition in &topic.partition_responses {
                out.put_i32(partition.index);
                out.put_i16(partition.error_code);
                out.put_i64(partition.base_offset);
            }
        }
        if version == 1 {
            out.put_i32(self.0.throttle_time_ms);
        }
        Ok(())
    }

    /// From version 2 on.
    pub fn read(body: &mut Bytes, version: i16) -> Result<Self, ProtocolError> {
        let version = if version == 2 { FIRST_WITH_BATCHES } else { version };
        ProduceResponseData::read(body, version).map(Self)
    }
}
