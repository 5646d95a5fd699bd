//! The records of `__consumer_offsets`, in Kafka's format.

use bytes::{BufMut, Bytes};
use guichet_groups::FeedRecord;
use guichet_model::Offset;
use guichet_node::OffsetsFeed;
use guichet_records::{BatchBuilder, NO_TIMESTAMP, NewRecord};

const KEY_VERSION: i16 = 1;
/// The newest without tagged fields, which every lag monitor reads.
const VALUE_VERSION: i16 = 3;
const MAX_BATCH_BYTES: usize = 1 << 20;

/// One batch from `first` on, which must be below the feed's end. It passes `max_bytes` only with
/// its first record.
pub(super) fn batch(feed: &OffsetsFeed, first: Offset, max_bytes: usize) -> Bytes {
    /// A record's length, attributes, timestamp, offset and the lengths of its parts.
    const FRAMING_BYTES: usize = 32;
    let mut batch: Option<BatchBuilder> = None;
    for record in feed.applied.feed_from(first) {
        // The name of a deleted topic is not kept.
        let Some(topic) = feed.metadata.topic_by_id(record.partition.topic) else { continue };
        let (key, value) = (key(&record, &topic.name), value(&record));
        let batch = batch.get_or_insert_with(|| BatchBuilder::new().base_offset(record.number));
        let bytes =
            batch.size_bytes() + FRAMING_BYTES + key.len() + value.as_ref().map_or(0, Vec::len);
        let is_full = !batch.is_empty() && bytes > max_bytes.min(MAX_BATCH_BYTES);
        if is_full || !batch.skip_to(record.number) {
            break;
        }
        let (timestamp, key, value) = (timestamp(&record), Some(&key[..]), value.as_deref());
        batch.push(NewRecord { timestamp, key, value, headers: &[] });
    }
    batch.unwrap_or_else(|| empty_up_to(feed.bounds.end_offset)).finish().into_bytes()
}

/// Takes a reader past records that are gone.
fn empty_up_to(end: Offset) -> BatchBuilder {
    let mut batch = BatchBuilder::new().base_offset(end - 1);
    assert!(batch.skip_to(end), "one offset fits a batch");
    batch
}

pub(super) fn timestamp(record: &FeedRecord<'_>) -> i64 {
    record.committed.map_or(NO_TIMESTAMP, |committed| committed.committed_ms)
}

fn key(record: &FeedRecord<'_>, topic: &str) -> Vec<u8> {
    let mut key = KEY_VERSION.to_be_bytes().to_vec();
    put_string(&mut key, record.group_id);
    put_string(&mut key, topic);
    key.put_i32(record.partition.partition);
    key
}

fn value(record: &FeedRecord<'_>) -> Option<Vec<u8>> {
    let committed = record.committed?;
    let mut value = VALUE_VERSION.to_be_bytes().to_vec();
    value.put_i64(committed.offset);
    value.put_i32(committed.leader_epoch);
    put_string(&mut value, &committed.metadata);
    value.put_i64(committed.committed_ms);
    Some(value)
}

/// Ids, names and the metadata of a commit are all held to less than 32 KiB.
fn put_string(to: &mut Vec<u8>, text: &str) {
    to.put_i16(text.len() as i16);
    to.put_slice(text.as_bytes());
}
