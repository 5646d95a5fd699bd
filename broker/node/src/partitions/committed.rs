//! What a reader of committed records must be told to skip.

use std::collections::BTreeSet;

use bytes::Bytes;
use guichet_model::Offset;
use guichet_queue::OffsetSet;
use guichet_records::{Batch, Header};

/// The client skips this producer's batches from the offset on, up to its next abort marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTransaction {
    pub producer_id: i64,
    /// The first that the reply has.
    pub first_offset: Offset,
}

/// Ends the batches before the first that is not stable, and lists those that are aborted.
///
/// A client forgets the list with each reply. So if compaction or retention has taken an abort
/// marker, the reply also ends before that producer's next batch, which the client would skip.
pub(super) fn keep_committed(
    batches: &mut Vec<Bytes>,
    stable_offset: Offset,
    aborted: &OffsetSet,
) -> Vec<AbortedTransaction> {
    let (mut listed, mut skipping) = (Vec::new(), BTreeSet::new());
    let end = batches.iter().position(|batch| {
        let Ok(header) = Header::parse(batch) else { return true };
        let (producer_id, first_offset) = (header.producer_id(), header.base_offset());
        if header.last_offset() >= stable_offset {
            return true;
        }
        if header.is_transactional() && aborted.contains(header.last_offset()) {
            if skipping.insert(producer_id) {
                listed.push(AbortedTransaction { producer_id, first_offset });
            }
            return false;
        }
        let is_abort = || Batch::new(batch.clone()).and_then(|it| it.is_abort()) == Ok(true);
        skipping.remove(&producer_id) && !is_abort()
    });
    batches.truncate(end.unwrap_or(usize::MAX));
    listed
}

#[cfg(test)]
mod tests {
    use guichet_model::{Marker, ProducerEpoch};
    use guichet_records::{BatchBuilder, NewRecord, Producer, place};

    use super::*;

    /// Each letter is a batch of one record: data of producer `a` or `b`, or the abort of `A`.
    fn read(log: &str, stable_offset: Offset, aborted: &[Offset]) -> (usize, Vec<Offset>) {
        let batch = |(offset, letter): (Offset, u8)| {
            let id = letter.to_ascii_lowercase().into();
            let batch = if letter.is_ascii_uppercase() {
                let producer = ProducerEpoch { id, epoch: 0 };
                let marker = Marker { producer, number: 1, commits: false, coordinator_epoch: 0 };
                Batch::of_marker(marker, 0)
            } else {
                let producer = Producer { id, epoch: 0, base_sequence: 0 };
                let builder = BatchBuilder::new().producer(producer).transactional();
                builder.finish_with(NewRecord::default())
            };
            let mut bytes = batch.bytes().to_vec();
            place(&mut bytes, offset, 0);
            Bytes::from(bytes)
        };
        let mut batches = Vec::from_iter((0..).zip(log.bytes()).map(batch));
        let aborted = aborted.iter().map(|it| *it..it + 1).collect();
        let listed = keep_committed(&mut batches, stable_offset, &aborted);
        (batches.len(), listed.iter().map(|it| it.first_offset).collect())
    }

    #[test]
    fn each_aborted_transaction_is_listed_once_and_nothing_unstable_goes_out() {
        assert_eq!(read("abaAaAab", 7, &[0, 2, 4]), (7, vec![0, 4]));
    }

    #[test]
    fn a_reply_ends_where_a_missing_marker_would_hide_committed_records() {
        assert_eq!(read("aba", 9, &[0]), (2, vec![0]));
    }
}
