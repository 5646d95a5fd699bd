//! How consumers write their subscriptions and assignments into a classic group's opaque bytes.
//! Later versions of both only add fields at the end.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, Bytes};
use guichet_model::TopicPartition;

use crate::Catalog;

pub(crate) const PROTOCOL_TYPE: &str = "consumer";

pub(crate) struct Subscription<'a> {
    pub topic_names: Vec<&'a str>,
    pub owned: BTreeSet<TopicPartition>,
}

/// Reads no further than the names, since some clients end there whatever version they claim.
pub(crate) fn topic_names(mut metadata: &[u8]) -> Option<Vec<&str>> {
    metadata.try_get_i16().ok()?;
    names(&mut metadata)
}

pub(crate) fn subscription<'a>(
    mut metadata: &'a [u8],
    catalog: &dyn Catalog,
) -> Option<Subscription<'a>> {
    let version = metadata.try_get_i16().ok()?;
    let topic_names = names(&mut metadata)?;
    user_data(&mut metadata)?;
    let has_owned = version >= 1 && !metadata.is_empty();
    let owned = if has_owned { partitions(&mut metadata, catalog)? } else { BTreeSet::new() };
    Some(Subscription { topic_names, owned })
}

/// `None` also if the assignment has data that only the members' own assignor understands.
pub(crate) fn assignment(
    mut bytes: &[u8],
    catalog: &dyn Catalog,
) -> Option<BTreeSet<TopicPartition>> {
    if bytes.is_empty() {
        return Some(BTreeSet::new());
    }
    bytes.try_get_i16().ok()?;
    let assigned = partitions(&mut bytes, catalog)?;
    user_data(&mut bytes)?.is_empty().then_some(assigned)
}

pub(crate) fn write_assignment(sorted: &[TopicPartition], catalog: &dyn Catalog) -> Bytes {
    let topics: Vec<_> = (sorted.chunk_by(|a, b| a.topic == b.topic))
        .filter_map(|partitions| Some((catalog.topic_name(partitions[0].topic)?, partitions)))
        .collect();
    let mut bytes = Vec::new();
    bytes.put_i16(0);
    bytes.put_i32(topics.len() as i32);
    for (name, partitions) in topics {
        bytes.put_i16(name.len() as i16);
        bytes.put_slice(name.as_bytes());
        bytes.put_i32(partitions.len() as i32);
        partitions.iter().for_each(|p| bytes.put_i32(p.partition));
    }
    bytes.put_i32(0);
    bytes.into()
}

fn names<'a>(bytes: &mut &'a [u8]) -> Option<Vec<&'a str>> {
    (0..bytes.try_get_i32().ok()?).map(|_| string(bytes)).collect()
}

/// Leaves out the topics that no longer exist.
fn partitions(bytes: &mut &[u8], catalog: &dyn Catalog) -> Option<BTreeSet<TopicPartition>> {
    let mut partitions = BTreeSet::new();
    for _ in 0..bytes.try_get_i32().ok()? {
        let topic = catalog.topic(string(bytes)?);
        for _ in 0..bytes.try_get_i32().ok()? {
            let partition = bytes.try_get_i32().ok()?;
            partitions.extend(topic.map(|topic| TopicPartition { topic: topic.id, partition }));
        }
    }
    Some(partitions)
}

fn user_data<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(bytes.try_get_i32().ok()?).unwrap_or(0);
    bytes.split_off(..length)
}

fn string<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = usize::try_from(bytes.try_get_i16().ok()?).ok()?;
    str::from_utf8(bytes.split_off(..length)?).ok()
}
