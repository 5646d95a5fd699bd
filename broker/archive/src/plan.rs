//! What the next upload of a partition keeps of the last. It does no I/O.
//!
//! A manifest lists every extent, so their number must follow the bytes that a log keeps, and not its
//! age. Small ones are therefore read again from the broker's disk, and uploaded as one.

use crate::{ArchivedLog, Extent};

/// An extent ends at the first entry past this.
pub const EXTENT_BYTES: usize = 3 << 20;
/// So many extents of one tier become one of the next.
const JOINED: usize = 8;
/// An archive may have this much more than twice what its log keeps.
const SLACK_BYTES: u64 = 4 << 20;

/// A leader's replica.
#[derive(Clone, Copy, Debug)]
pub struct Replica {
    /// The entry that the upload is to reach.
    pub index: u64,
    pub start_offset: i64,
    /// From here on, it has every entry as it was written.
    pub first_index: u64,
    /// Its term at the last archived entry, if it still knows that.
    pub term_of_archived: Option<u64>,
    pub size_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Upload {
    pub kept: Vec<Extent>,
    /// 0 for all that the replica has.
    pub from_index: u64,
    pub tier: u32,
}

pub fn next_upload(archived: Option<&ArchivedLog>, replica: Replica) -> Upload {
    // After a recovery, the same index may be another entry. And what was compacted in between
    // may be the tombstone of a record that the archive still has.
    let continues = |it: &&ArchivedLog| {
        replica.term_of_archived == Some(it.term)
            && (replica.first_index - 1..=replica.index).contains(&it.index)
    };
    let Some(archived) = archived.filter(continues) else { return Upload::default() };
    let is_live = |it: &&Extent| it.end_offset > replica.start_offset;
    let kept = Vec::from_iter(archived.extents.iter().filter(is_live).copied());
    // Compaction, or the thinning behind a job that waits, has freed most of it.
    if bytes(&kept) > 2 * replica.size_bytes + SLACK_BYTES {
        return Upload::default();
    }
    let mut upload = Upload { kept, from_index: archived.index + 1, tier: 0 };
    let mut joined_bytes = 0;
    while let Some(start) = upload.kept.len().checked_sub(JOINED - 1) {
        let last = &upload.kept[start..];
        joined_bytes += bytes(last);
        if last.iter().any(|it| it.tier != upload.tier)
            || last[0].first_index < replica.first_index
            || joined_bytes >= EXTENT_BYTES as u64
        {
            break;
        }
        (upload.from_index, upload.tier) = (last[0].first_index, upload.tier + 1);
        upload.kept.truncate(start);
    }
    upload
}

fn bytes(extents: &[Extent]) -> u64 {
    extents.iter().filter_map(|it| it.part).map(|it| it.bytes).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Part;

    const REPLICA: Replica = Replica {
        index: u64::MAX,
        start_offset: 0,
        first_index: 2,
        term_of_archived: Some(1),
        size_bytes: 1 << 40,
    };

    /// Uploads one more entry at a time, each with one record. Also returns the bytes that were sent.
    fn grown(entries: u64, entry_bytes: u64) -> (ArchivedLog, u64) {
        let (mut log, mut sent) = (ArchivedLog { index: 1, term: 1, ..Default::default() }, 0);
        for index in 2..2 + entries {
            let Upload { mut kept, from_index, tier } = next_upload(Some(&log), REPLICA);
            let bytes = (index + 1 - from_index) * entry_bytes;
            let (part, end_offset) = (Some(Part { bytes, ..Part::default() }), index as i64 - 1);
            kept.push(Extent { part, first_index: from_index, end_offset, tier });
            (log.extents, log.index, sent) = (kept, index, sent + bytes);
        }
        (log, sent)
    }

    #[test]
    fn a_month_of_small_uploads_leaves_few_extents_and_each_entry_once() {
        let (log, sent) = grown(43_200, 50);
        assert!(log.extents.len() <= 6 * JOINED, "{}", log.extents.len());
        assert_eq!(bytes(&log.extents), 43_200 * 50);
        assert!(log.extents.windows(2).all(|it| it[1].first_index == it[0].end_offset as u64 + 2));
        assert!(sent <= 6 * 43_200 * 50, "{sent}");
    }

    #[test]
    fn large_uploads_are_never_repeated() {
        assert_eq!(grown(100, 1 << 20).1, 100 << 20);
    }

    #[test]
    fn what_retention_has_passed_is_left_out() {
        let upload = next_upload(Some(&grown(5, 9).0), Replica { start_offset: 3, ..REPLICA });
        let ends = Vec::from_iter(upload.kept.iter().map(|it| it.end_offset));
        assert_eq!((ends, upload.from_index), (vec![4, 5], 7));
    }

    #[test]
    fn a_log_that_differs_has_a_gap_or_has_shrunk_starts_over() {
        let (log, _) = grown(5, 1 << 20);
        for replica in [
            Replica { term_of_archived: Some(2), ..REPLICA },
            Replica { term_of_archived: None, ..REPLICA },
            Replica { index: 5, ..REPLICA },
            Replica { first_index: 8, ..REPLICA },
            Replica { size_bytes: 1_000, ..REPLICA },
        ] {
            assert_eq!(next_upload(Some(&log), replica), Upload::default(), "{replica:?}");
        }
        assert_eq!(next_upload(Some(&log), Replica { first_index: 7, ..REPLICA }).from_index, 7);
    }
}
