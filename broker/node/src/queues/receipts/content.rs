//! The records that a take sends: without compression, and within a size that compression cannot hide.

use bytes::Bytes;
use guichet_model::Offset;
use guichet_queue::Delivery;
use guichet_records::Batch;
use guichet_shard::queues::Grant;

use super::super::Queues;

/// The first record of a take may be larger.
pub(super) const MAX_TAKE_BYTES: usize = 1 << 20;
/// A larger record gets its receipt, but is not sent. As text it would take many times its size.
const MAX_RECEIVED_BYTES: usize = 4 << 20;

/// Of one grant.
pub(super) struct Content {
    pub batches: Bytes,
    /// The records from here on did not fit.
    pub end: Offset,
}

pub(super) async fn contents(queues: &Queues, grants: &[Grant]) -> Vec<Content> {
    let mut batches = grants.iter().flat_map(|grant| &grant.delivery.batches);
    if batches.all(|batch| batch.divisible && batch.bytes.len() <= MAX_RECEIVED_BYTES) {
        let whole: Vec<_> =
            grants.iter().map(|it| Content { batches: it.records(), end: Offset::MAX }).collect();
        // The grants' own sizes go by the average record of a batch.
        if whole.iter().map(|it| it.batches.len()).sum::<usize>() <= 2 * MAX_TAKE_BYTES {
            return whole;
        }
    }
    let deliveries: Vec<_> = grants.iter().map(|grant| grant.delivery.clone()).collect();
    let mut bytes = 0;
    queues.process.opening(move || deliveries.iter().map(|it| cut(it, &mut bytes)).collect()).await
}

/// `bytes` counts what the take has so far.
fn cut(delivery: &Delivery, bytes: &mut usize) -> Content {
    let (mut parts, mut end) = (Vec::new(), Offset::MAX);
    let is_acquired = |offset| delivery.acquired.iter().any(|it| it.offsets.contains(&offset));
    for batch in &delivery.batches {
        let Ok(opened) = Batch::new(batch.bytes.clone()).and_then(|it| it.open()) else { continue };
        let mut ranges = Vec::new();
        for record in opened.records().flatten().filter(|it| is_acquired(it.offset)) {
            let size = record.encoded_bytes();
            if *bytes > 0 && *bytes + size > MAX_TAKE_BYTES {
                end = record.offset;
                break;
            }
            *bytes += size;
            ranges.extend((size <= MAX_RECEIVED_BYTES).then_some(record.offset..=record.offset));
        }
        parts.extend(opened.cut(&ranges, None).ok().flatten().map(Batch::into_bytes));
        if end < Offset::MAX {
            break;
        }
    }
    Content { batches: parts.concat().into(), end }
}

#[cfg(test)]
mod tests {
    use guichet_queue::Acquired;
    use guichet_records::{BatchBuilder, Compression, NewRecord};

    use super::*;

    /// The offsets that are sent, and the end.
    fn taken(sizes: &[usize]) -> (Vec<Offset>, Offset) {
        let mut builder = BatchBuilder::new().compression(Compression::Zstd);
        sizes.iter().for_each(|&size| {
            builder.push(NewRecord { value: Some(&vec![0; size]), ..NewRecord::default() })
        });
        let (offsets, bytes) = (0..sizes.len() as Offset, builder.finish().into_bytes());
        let batch = guichet_queue::Batch {
            offsets: offsets.clone(),
            bytes,
            divisible: false,
            gaps: None,
            duplicates: None,
        };
        let acquired = vec![Acquired { offsets, deliveries: 1, closes: 0 }];
        let Content { batches, end } =
            cut(&Delivery { acquired, batches: vec![batch], ..Delivery::default() }, &mut 0);
        let opened = Batch::new(batches).ok().map(|it| it.open().unwrap());
        (opened.iter().flat_map(|it| it.records()).map(|it| it.unwrap().offset).collect(), end)
    }

    #[test]
    fn a_take_is_bounded_by_the_plain_size_of_its_records() {
        assert_eq!(taken(&[1, 2]), (vec![0, 1], Offset::MAX));
        assert_eq!(taken(&[400 << 10; 5]), (vec![0, 1], 2));
        assert_eq!(taken(&[2 << 20, 1]), (vec![0], 1));
        assert_eq!(taken(&[MAX_RECEIVED_BYTES, 1]), (vec![], 1));
    }
}
