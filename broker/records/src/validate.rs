//! The one check that a produced batch gets. Whatever passes can be read by every client.

use std::ops::RangeInclusive;

use bytes::Bytes;
use guichet_model::{ErrorCode, Refusal};

use crate::header::{at, put};
use crate::{
    Batch, Compression, DEDUP_ID_HEADER, DedupIds, HEADER_BYTES, Header, MAX_STORED_BYTES,
    Malformed, NO_TIMESTAMP, Opened, Record,
};

/// Starts the name of every record header that means something to the broker.
pub const OWN_HEADER_PREFIX: &[u8] = b"guichet-";

/// Compressing takes about this many times as long as inflating.
const RECOMPRESSION_COST: usize = 16;

/// What a topic asks of its batches. The default asks nothing.
#[derive(Clone, Debug)]
pub struct Rules {
    /// For the batch as sent and as stored, so after compression.
    pub max_bytes: usize,
    pub max_decompressed_bytes: usize,
    /// For each record of a compressed batch.
    pub max_decompressed_record_bytes: usize,
    /// A batch with another codec is given this one.
    pub compression: Option<Compression>,
    pub key_required: bool,
    /// In Unix milliseconds. A record without a timestamp always passes.
    pub timestamps: RangeInclusive<i64>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            max_bytes: usize::MAX,
            max_decompressed_bytes: MAX_STORED_BYTES,
            max_decompressed_record_bytes: usize::MAX,
            compression: None,
            key_required: false,
            timestamps: i64::MIN..=i64::MAX,
        }
    }
}

impl Rules {
    fn new_codec(&self, header: Header<'_>) -> Option<Compression> {
        self.compression.filter(|codec| header.compression() != Ok(*codec))
    }
}

#[derive(Clone, Debug)]
pub struct Validated {
    /// As sent, but for the topic's codec and a corrected maximum timestamp.
    pub batch: Batch,
    /// How much larger that codec has made it.
    pub grown_bytes: usize,
    /// Whether some record has a header that starts with [`OWN_HEADER_PREFIX`], other than an id.
    pub has_own_headers: bool,
    pub dedup_ids: DedupIds,
}

/// Checks what a Produce request holds for one partition, which must be exactly one batch.
pub fn validate(field: Bytes, rules: &Rules) -> Result<Validated, Refusal> {
    let batch = check_envelope(field, rules)?;
    check_records(&batch.open_in_turn(rules.max_decompressed_bytes)?, batch, rules)
}

/// As [`validate`], unless that is more work than inflating `allowance`, which it uses up.
pub fn validate_if_cheap(
    field: Bytes,
    rules: &Rules,
    allowance: &mut usize,
) -> Result<Option<Validated>, Refusal> {
    let batch = check_envelope(field, rules)?;
    let cost_per_byte = match rules.new_codec(batch.header()) {
        Some(_) => RECOMPRESSION_COST,
        None if batch.header().is_compressed() => 1,
        None => return check_records(&batch.open()?, batch, rules).map(Some),
    };
    let affordable = *allowance / cost_per_byte;
    match batch.open_within(affordable, None) {
        Ok(opened) if opened.records_bytes() > affordable => Ok(None),
        Ok(opened) => {
            *allowance -= opened.records_bytes() * cost_per_byte;
            check_records(&opened, batch, rules).map(Some)
        }
        Err(fault) => {
            *allowance = 0;
            if let Malformed::Inflated(_) = fault { Ok(None) } else { Err(fault.into()) }
        }
    }
}

fn check_envelope(field: Bytes, rules: &Rules) -> Result<Batch, Refusal> {
    if field.len() < HEADER_BYTES || Header::parse(&field)?.batch_bytes() != field.len() {
        return Err(invalid("a produce request must have exactly one record batch per partition"));
    }
    let batch = Batch::new(field)?;
    check_size(batch.bytes().len(), "", rules)?;
    batch.verify_checksum()?;
    check_header(batch.header())?;
    Ok(batch)
}

fn check_size(size: usize, when: &str, rules: &Rules) -> Result<(), Refusal> {
    if size > rules.max_bytes {
        return Err(ErrorCode::MessageTooLarge.because(format!(
            "the record batch has {size} bytes{when}, and max.message.bytes is {}",
            rules.max_bytes
        )));
    }
    Ok(())
}

fn recompress(opened: &Opened, codec: Compression, rules: &Rules) -> Result<Batch, Refusal> {
    const WHEN: &str = " in the topic's compression.type";
    if codec == Compression::None {
        // Before the copy, which may be far larger than any that is allowed.
        check_size(HEADER_BYTES + opened.records_bytes(), WHEN, rules)?;
    }
    let batch = opened.with_compression(codec);
    check_size(batch.bytes().len(), WHEN, rules)?;
    Ok(batch)
}

fn check_records(opened: &Opened, mut batch: Batch, rules: &Rules) -> Result<Validated, Refusal> {
    let mut has_own_headers = false;
    let mut dedup_ids = DedupIds::default();
    let mut max_timestamp = NO_TIMESTAMP;
    for (record, position) in opened.records().zip(0..) {
        let record = record?;
        check_record(&record, position, rules)?;
        if batch.header().is_compressed() {
            check_decompressed_size(&record, position, rules)?;
        }
        let mut dedup_id = None;
        for header in record.headers().filter(|it| it.key.starts_with(OWN_HEADER_PREFIX)) {
            if header.key == DEDUP_ID_HEADER.as_bytes() {
                dedup_id = Some(header.value.unwrap_or_default());
            } else {
                has_own_headers = true;
            }
        }
        if let Some(id) = dedup_id {
            dedup_ids.push(position as u32, id);
        }
        max_timestamp = max_timestamp.max(record.timestamp);
    }
    let sent_bytes = batch.bytes().len();
    if let Some(codec) = rules.new_codec(batch.header()) {
        batch = recompress(opened, codec, rules)?;
    }
    let grown_bytes = batch.bytes().len().saturating_sub(sent_bytes);
    // Some clients leave it unset, and retention and look-ups by time rely on it.
    if batch.header().max_timestamp() != max_timestamp {
        let mut bytes = batch.bytes().to_vec();
        put(&mut bytes, at::MAX_TIMESTAMP, max_timestamp.to_be_bytes());
        batch = Batch::sealed(bytes);
    }
    Ok(Validated { batch, grown_bytes, has_own_headers, dedup_ids })
}

fn check_decompressed_size(
    record: &Record<'_>,
    position: i64,
    rules: &Rules,
) -> Result<(), Refusal> {
    let length_bytes = 1 + record.encoded.iter().take_while(|byte| **byte >= 0x80).count();
    let (size, most) = (record.encoded.len() - length_bytes, rules.max_decompressed_record_bytes);
    if size > most {
        return Err(invalid(format!(
            "record {position} has {size} bytes, and max.decompressed.message.bytes is {most}"
        )));
    }
    Ok(())
}

/// The first `limit` records that break a rule, by position, for a batch that [`validate`] refused.
/// With these a producer can tell its application which records were at fault.
pub fn culprits(field: Bytes, rules: &Rules, limit: usize) -> Vec<(i32, Refusal)> {
    let Ok(opened) = Batch::new(field).and_then(|batch| batch.open()) else { return Vec::new() };
    (opened.records().map_while(Result::ok).zip(0..))
        .filter_map(|(record, position)| {
            Some((position, check_record(&record, position.into(), rules).err()?))
        })
        .take(limit)
        .collect()
}

fn invalid(message: impl Into<String>) -> Refusal {
    ErrorCode::InvalidRecord.because(message)
}

fn check_header(header: Header<'_>) -> Result<(), Refusal> {
    if header.is_control() || header.has_delete_horizon() {
        return Err(invalid("only a broker may write a control batch or set a delete horizon"));
    }
    if header.is_transactional() && header.producer_id() < 0 {
        return Err(invalid("the record batch is transactional, and has no producer id"));
    }
    if header.has_log_append_time() {
        let code = ErrorCode::InvalidTimestamp;
        return Err(code.because("only a broker may set the timestamp type to LogAppendTime"));
    }
    if header.base_offset() != 0 {
        return Err(invalid(format!("the base offset is {}, not 0", header.base_offset())));
    }
    if header.record_count() <= 0 || header.has_gaps() {
        return Err(invalid(format!(
            "the record batch counts {} records for the offsets 0 to {}",
            header.record_count(),
            header.last_offset_delta()
        )));
    }
    if header.producer_id() >= 0 && header.base_sequence() < 0 {
        return Err(invalid("the record batch has a producer id and a negative sequence"));
    }
    Ok(())
}

fn check_record(record: &Record<'_>, position: i64, rules: &Rules) -> Result<(), Refusal> {
    if record.offset != position {
        return Err(invalid(format!("record {position} has the offset delta {}", record.offset)));
    }
    if rules.key_required && record.key.is_none() {
        return Err(invalid(format!("record {position} has no key, and the topic is compacted")));
    }
    if record.timestamp != NO_TIMESTAMP && !rules.timestamps.contains(&record.timestamp) {
        return Err(ErrorCode::InvalidTimestamp.because(format!(
            "record {position} has the timestamp {}, and the topic accepts {} to {}",
            record.timestamp,
            rules.timestamps.start(),
            rules.timestamps.end()
        )));
    }
    Ok(())
}
