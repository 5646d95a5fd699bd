//! Makes one batch of dead letters, which takes about as much disk as their records did.

use std::ops::ControlFlow;
use std::time::Duration;

use guichet_model::{FeatureLevel, Offset};
use guichet_queue::{Failure, Ledger, Offsets, Outcome};
use guichet_records::{Batch, BatchBuilder, Compression, NewRecord, Opened, Record};

use super::format::{self, Failed, Notes, Origin};
use crate::pieces::{self, Piece};

/// What one batch takes on: records, their part of the stored batches, and their decompressed size.
/// One record may always go.
pub const BATCH_RECORDS: usize = 1_000;
const BATCH_STORED_BYTES: usize = 512 << 10;
const BATCH_PLAIN_BYTES: usize = 3 << 20;
/// Records that lie far apart each need a whole batch decompressed.
const BATCH_OPENED_BYTES: usize = 256 << 20;
/// A few letters compress badly, so the next ones wait for company: a millisecond for each byte by
/// which the batch is more than twice its records, and at most this long.
const MAX_PAUSE: Duration = Duration::from_secs(15);

/// Release 0.1.0 redrives up to 1,000 compressed letters in one uncompressed entry. So at level 1 a
/// larger record has an uncompressed letter, and one that would strain the memory so has to wait.
const LEVEL_1_COMPRESSED_BYTES: usize = 16 << 10;
pub const LEVEL_1_LETTER_BYTES: usize = 17 << 20;

/// The lowest records that wait for their letters.
pub struct Failures {
    pub failed: Vec<Failed>,
    pub pieces: Vec<Piece>,
}

pub struct Letters {
    pub batch: Batch,
    /// No less than the letters take once decompressed.
    pub plain_bytes: usize,
    /// What becomes of the records once the letters are durable.
    pub outcomes: Vec<(Offsets, Outcome)>,
    /// Before the next batch, unless that is full.
    pub pause: Duration,
}

impl Failures {
    pub fn of(ledger: &Ledger, bounds: Offsets) -> Self {
        let each = |(offsets, failure): (Offsets, Failure)| {
            let offsets = offsets.start.max(bounds.start)..offsets.end.min(bounds.end);
            offsets.map(move |offset| Failed { offset, failure, redrives: ledger.redrives(offset) })
        };
        let waiting = ledger.archiving().take_while(|(offsets, _)| offsets.start < bounds.end);
        let failed: Vec<_> = waiting.flat_map(each).take(BATCH_RECORDS).collect();
        let runs = failed.chunk_by(|a, b| a.offset + 1 == b.offset);
        let offsets = runs.map(|run| run[0].offset..run[run.len() - 1].offset + 1);
        let pieces = offsets.flat_map(|offsets| Piece::all_of(ledger, offsets)).collect();
        Self { failed, pieces }
    }

    /// Without `copies`, the pieces need not have been gathered.
    pub fn write(
        self,
        origin: &Origin,
        copies: bool,
        level: FeatureLevel,
        unix_ms: i64,
    ) -> Letters {
        let mut draft = Draft {
            origin,
            level,
            unix_ms,
            waiting: &self.failed,
            // Every client reads gzip, and uncompressed headers would outweigh a small record.
            compression: Compression::Gzip,
            builder: BatchBuilder::new(),
            large: None,
            outcomes: Vec::new(),
            stored_bytes: 0,
            opened_bytes: 0,
            last_opened: None,
        };
        let end = self.pieces.last().map_or(0, |piece| piece.offsets.end);
        if !copies {
            draft.add_without_copies(end, Outcome::DeadLettered);
        } else if pieces::each_record(&self.pieces, |from, it| draft.add(from, it)).is_continue() {
            draft.add_without_copies(end, Outcome::Trimmed);
        }
        let more_wait = !draft.waiting.is_empty() || self.failed.len() == BATCH_RECORDS;
        draft.finish(more_wait)
    }
}

struct Draft<'a> {
    origin: &'a Origin,
    level: FeatureLevel,
    unix_ms: i64,
    waiting: &'a [Failed],
    compression: Compression,
    builder: BatchBuilder,
    /// A batch of one letter that was too large for the builder, and its size when decompressed.
    large: Option<(Batch, usize)>,
    outcomes: Vec<(Offsets, Outcome)>,
    stored_bytes: usize,
    opened_bytes: usize,
    last_opened: Option<Offset>,
}

impl Draft<'_> {
    fn next_below(&mut self, end: Offset, outcome: Outcome) -> Option<Failed> {
        let failed = *self.waiting.first().filter(|it| it.offset < end)?;
        self.waiting = &self.waiting[1..];
        self.outcomes.push((failed.offset..failed.offset + 1, outcome));
        Some(failed)
    }

    fn add_without_copies(&mut self, end: Offset, outcome: Outcome) {
        while let Some(failed) = self.next_below(end, outcome) {
            let notes = Notes::new(self.origin, failed, None);
            let (timestamp, headers) = (self.unix_ms, &notes.headers());
            self.builder.push(NewRecord { timestamp, headers, ..NewRecord::default() });
        }
    }

    fn add(&mut self, from: &Opened, record: &Record<'_>) -> ControlFlow<()> {
        self.add_without_copies(record.offset, Outcome::Trimmed);
        let (source, size) = (from.header(), record.encoded_bytes());
        let fits = self.builder.size_bytes() + size <= BATCH_PLAIN_BYTES;
        if !fits && !self.builder.is_empty() {
            return ControlFlow::Break(());
        }
        let Some(failed) = self.next_below(record.offset + 1, Outcome::DeadLettered) else {
            return ControlFlow::Continue(());
        };
        // Whoever can read the records can read their codec. Snappy may do far worse a second time.
        let is_bulky = (LEVEL_1_COMPRESSED_BYTES..=LEVEL_1_LETTER_BYTES).contains(&size);
        if self.compression == Compression::None || (is_bulky && self.level < FeatureLevel::V2) {
            self.compression = Compression::None;
        } else if let Ok(codec @ (Compression::Lz4 | Compression::Zstd)) = source.compression() {
            self.compression = codec;
        }
        self.stored_bytes += (size * source.batch_bytes()).div_ceil(from.records_bytes());
        if self.last_opened.replace(source.base_offset()) != Some(source.base_offset()) {
            self.opened_bytes += from.records_bytes();
        }
        let notes = Notes::new(self.origin, failed, Some(record));
        let headers = notes.headers();
        let letter = format::of(record, &headers, self.unix_ms);
        if !fits {
            let batch = BatchBuilder::new().compression(self.compression).finish_with(letter);
            self.large = Some((batch, size + notes.max_bytes()));
            return ControlFlow::Break(());
        }
        self.builder.push(letter);
        match self.stored_bytes < BATCH_STORED_BYTES && self.opened_bytes < BATCH_OPENED_BYTES {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    }

    fn finish(self, more_wait: bool) -> Letters {
        let Self { builder, compression, large, outcomes, stored_bytes, .. } = self;
        let size = builder.size_bytes();
        let (batch, plain_bytes) =
            large.unwrap_or_else(|| (builder.compression(compression).finish(), size));
        let excess = if more_wait || compression == Compression::None {
            0
        } else {
            batch.bytes().len().saturating_sub(2 * stored_bytes)
        };
        let pause = Duration::from_millis(excess as u64).min(MAX_PAUSE);
        Letters { batch, plain_bytes, outcomes, pause }
    }
}

#[cfg(test)]
mod tests {
    use guichet_queue::Cause;
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// Records that compress only because they are alike.
    fn source(compression: Compression, count: usize, size: usize) -> Batch {
        let (mut builder, mut value) =
            (BatchBuilder::new().compression(compression), vec![0; size]);
        SmallRng::seed_from_u64(1).fill_bytes(&mut value[..size.min(10_000)]);
        (0..count)
            .for_each(|_| builder.push(NewRecord { value: Some(&value), ..Default::default() }));
        builder.finish()
    }

    fn letters(source: &Batch, offsets: Offsets) -> Letters {
        letters_at(FeatureLevel::LATEST, source, offsets)
    }

    fn letters_at(level: FeatureLevel, source: &Batch, offsets: Offsets) -> Letters {
        let failure = Failure { deliveries: 1, cause: Cause::Rejected };
        let failed = offsets.clone().map(|offset| Failed { offset, failure, redrives: 0 });
        let pieces = vec![Piece { batch: Some(source.clone()), ..Piece::in_log(offsets) }];
        let origin = Origin { group: "g".into(), topic: "t".into(), topic_id: None, partition: 0 };
        Failures { failed: failed.collect(), pieces }.write(&origin, true, level, 1)
    }

    #[test]
    fn letters_have_about_the_size_of_their_records() {
        use Compression::{Gzip, Lz4, Snappy, Zstd};
        for (codec, expected) in [(Gzip, Gzip), (Snappy, Gzip), (Lz4, Lz4), (Zstd, Zstd)] {
            let source = source(codec, 80, 10_000);
            let Letters { batch, outcomes, pause, .. } = letters(&source, 0..80);
            assert_eq!((batch.header().compression(), outcomes.len()), (Ok(expected), 80));
            assert!(batch.bytes().len() < source.bytes().len() * 3 / 2, "{codec:?}");
            assert_eq!(pause, Duration::ZERO);
        }
    }

    #[test]
    fn only_a_letter_that_costs_far_more_than_its_record_holds_up_the_next() {
        let pause = |codec| letters(&source(codec, 100, 10_000), 7..8).pause.as_secs();
        assert_eq!([Compression::Zstd, Compression::None].map(pause), [10, 0]);
    }

    #[test]
    fn level_1_compresses_only_letters_that_release_0_1_0_can_redrive_by_the_thousand() {
        let codec = |size| {
            let source = source(Compression::Zstd, 2, size);
            letters_at(FeatureLevel::V1, &source, 0..2).batch.header().compression()
        };
        let expected = [Compression::Zstd, Compression::None, Compression::None];
        assert_eq!([10_000, 20_000, BATCH_PLAIN_BYTES].map(codec), expected.map(Ok));
    }

    #[test]
    fn a_large_record_goes_alone_and_one_that_is_gone_is_lost() {
        let source = source(Compression::Lz4, 2, BATCH_PLAIN_BYTES);
        assert_eq!(letters(&source, 0..2).outcomes, [(0..1, Outcome::DeadLettered)]);
        assert_eq!(letters(&source, 2..3).outcomes, [(2..3, Outcome::Trimmed)]);
    }
}
