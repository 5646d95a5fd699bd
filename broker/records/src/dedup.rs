//! The header by which a producer names a job, so that a second copy is not delivered.

use sha2::{Digest, Sha256};

pub const DEDUP_ID_HEADER: &str = "guichet-dedup-id";
pub const MAX_DEDUP_ID_BYTES: usize = 1_024;
/// A compressed batch may hold millions, and each is looked up under a lock.
const MAX_IDS_PER_BATCH: usize = 10_000;

/// Half of an id's SHA-256. A collision would drop a job, so no weaker hash will do. It is stored.
pub type DedupId = [u8; 16];

/// The ids of one batch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DedupIds {
    /// With the positions of their records, ascending.
    pub ids: Vec<(u32, DedupId)>,
    /// The records whose id is null, empty, too long or one too many.
    pub unchecked: u32,
}

impl DedupIds {
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty() && self.unchecked == 0
    }

    pub fn push(&mut self, position: u32, value: &[u8]) {
        if (1..=MAX_DEDUP_ID_BYTES).contains(&value.len()) && self.ids.len() < MAX_IDS_PER_BATCH {
            let id = *Sha256::digest(value).first_chunk().expect("a digest has 32 bytes");
            self.ids.push((position, id));
        } else {
            self.unchecked += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BatchBuilder, Compression, NewRecord, Producer, RecordHeader, Rules, validate};

    #[test]
    fn the_last_header_counts_and_an_unusable_one_is_only_counted() {
        let long = [b'x'; MAX_DEDUP_ID_BYTES + 1];
        let records: [&[Option<&[u8]>]; 6] = [
            &[],
            &[Some(b"other"), Some(b"abc")],
            &[None],
            &[Some(b"")],
            &[Some(&long)],
            &[Some(&long[1..])],
        ];
        let mut batch = BatchBuilder::new();
        for values in records {
            let header = |&value| RecordHeader { key: DEDUP_ID_HEADER.as_bytes(), value };
            let headers: Vec<_> = values.iter().map(header).collect();
            batch.push(NewRecord { headers: &headers, ..NewRecord::default() });
        }
        let validated = validate(batch.finish().into_bytes(), &Rules::default()).unwrap();
        let DedupIds { ids, unchecked } = validated.dedup_ids;
        assert_eq!(ids[0], (1, 0xba7816bf_8f01cfea_414140de_5dae2223_u128.to_be_bytes()));
        assert_eq!((ids.len(), ids[1].0, unchecked), (2, 5, 3));
        assert!(!validated.has_own_headers);
    }

    #[test]
    fn a_batch_keeps_its_ids_its_records_and_its_producer_in_another_codec() {
        let producer = Producer { id: 7, epoch: 1, base_sequence: 5 };
        let headers = [RecordHeader { key: DEDUP_ID_HEADER.as_bytes(), value: Some(b"abc") }];
        let sent_in = |codec| {
            let mut batch = BatchBuilder::new().producer(producer).compression(codec);
            batch.push(NewRecord { value: Some(&[0; 500]), ..NewRecord::default() });
            batch.push(NewRecord { headers: &headers, ..NewRecord::default() });
            batch.finish()
        };
        for (sent, stored) in
            Compression::ALL.into_iter().flat_map(|a| Compression::ALL.map(|b| (a, b)))
        {
            let rules = Rules { compression: Some(stored), ..Rules::default() };
            let validated = validate(sent_in(sent).into_bytes(), &rules).unwrap();
            let direct = validate(sent_in(stored).into_bytes(), &rules).unwrap();
            assert_eq!((validated.batch, validated.dedup_ids.ids.len()), (direct.batch, 1));
            assert_eq!(validated.dedup_ids, direct.dedup_ids);
        }
    }

    #[test]
    fn ids_past_the_limit_of_a_batch_are_only_counted() {
        let mut ids = DedupIds::default();
        (0..MAX_IDS_PER_BATCH as u32 + 2).for_each(|position| ids.push(position, b"a"));
        assert_eq!((ids.ids.len(), ids.unchecked), (MAX_IDS_PER_BATCH, 2));
    }
}
