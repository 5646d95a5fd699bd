//! Which dead letters may use the disk's reserve, because retention then frees more than they take.

use guichet_log::Summary;
use guichet_model::{LogId, Now, Offset};
use guichet_queue::{Ledger, Offsets, width};

use super::Retention;
use super::policy::Extent;

/// About what a letter's headers add to its record, once compressed.
const LETTER_OVERHEAD_BYTES: u64 = 32;

impl Retention<'_> {
    /// The offsets whose letters are all that keeps retention from freeing much more than they take.
    /// If those waited for room, the room would never come.
    pub fn releasing_offsets(&self, log: LogId, group: &str, now: Now) -> Option<Offsets> {
        let (extent, settings) = self.extent(log, now)?;
        let ledger = self.partitions.get(&log)?.ledgers.get(group)?;
        let holds = |group: &str| self.logs.metadata.retains_unsettled(group, log);
        let holders = || {
            let ledgers = self.partitions[&log].ledgers.iter();
            ledgers.filter(|(group, _)| holds(group)).map(|(_, ledger)| ledger)
        };
        let first_open = |it: &Ledger| it.open_within(it.start()..Offset::MAX).next();
        let spared_from = holders().filter_map(first_open).map(|(offsets, _)| offsets.start).min();
        let extent = Extent { spared_from, ..extent };
        let (floor, expired_end) = (self.unsettled_floor(log)?, extent.new_start(settings)?);
        let is_held = |it: &Summary| floor < it.end_offset && it.end_offset <= expired_end;
        let held = extent.segments.into_iter().filter(is_held);
        let budget_bytes = self.logs.space.margin_bytes() / 2;
        let failed = holders().map(|it| it.archiving().map(|(offsets, _)| offsets));
        let end = cheap_release(held, extent.sparse_below, failed, budget_bytes)?;
        Some(ledger.start()..end).filter(|offsets| !offsets.is_empty())
    }
}

/// The end of the fewest first segments whose letters take at most half of what those segments do,
/// and no more than `budget_bytes`. `failed` has the waiting records of each group, ascending.
fn cheap_release(
    segments: impl Iterator<Item = Summary>,
    sparse_below: Offset,
    failed: impl Iterator<Item = impl Iterator<Item = Offsets>>,
    budget_bytes: u64,
) -> Option<Offset> {
    let (mut failed, mut cost, mut freed) = (Vec::from_iter(failed.map(Iterator::peekable)), 0, 0);
    for segment in segments {
        let (start, end) = (segment.base_offset, segment.end_offset);
        let within = |offsets: &Offsets| width(&(offsets.start.max(start)..offsets.end.min(end)));
        let mut letters = 0;
        for of_group in &mut failed {
            while let Some(offsets) = of_group.next_if(|offsets| offsets.end <= end) {
                letters += within(&offsets);
            }
            letters += of_group.peek().map_or(0, within);
        }
        let record_bytes = segment.file_bytes() / width(&(start..end)).max(1);
        // A thinned segment may have nothing but the failed records.
        let is_all_failed = letters > 0 && end <= sparse_below;
        cost += if is_all_failed { segment.file_bytes() } else { letters * record_bytes };
        cost += letters * LETTER_OVERHEAD_BYTES;
        freed += segment.file_bytes();
        if cost > budget_bytes {
            return None;
        } else if cost > 0 && cost <= freed / 2 {
            return Some(end);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn letters_release_segments_only_if_they_are_much_smaller_and_fit() {
        let release = |failed: &[(Offset, Offset)], sparse_below, budget_bytes| {
            let segments = (0..3).map(|n| Summary {
                base_offset: n * 100,
                end_offset: n * 100 + 100,
                entries_bytes: MIB,
                ..Summary::default()
            });
            let failed = failed.iter().map(|&(start, end)| start..end);
            cheap_release(segments, sparse_below, [failed].into_iter(), budget_bytes)
        };
        assert_eq!(release(&[(0, 1), (50, 60), (250, 300)], 0, MIB), Some(100));
        assert_eq!(release(&[(0, 120)], 0, 2 * MIB), Some(300));
        assert_eq!(release(&[(0, 120)], 0, MIB), None);
        assert_eq!(release(&[(0, 160)], 0, 9 * MIB), None);
        assert_eq!(release(&[(0, 1)], 0, 9 * MIB), Some(100));
        assert_eq!(release(&[(0, 1)], 100, 9 * MIB), Some(300));
    }
}
