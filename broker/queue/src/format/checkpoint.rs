//! Ledgers and sets of offsets as they are in a checkpoint.

use bytes::Bytes;
use guichet_model::FeatureLevel;
use prost::Message;

use super::{FormatError, Returned, Span, StoredLetter, if_any, seal, small, unseal};
use crate::offset_set::{Bitmap, OffsetSet};
use crate::open::Tries;
use crate::{Holes, Ledger, Ledgers, Marked, Outcome, Settlement, Totals, width};

/// Which offsets of a block are open and untried: a bit for each, lowest first.
#[derive(Message)]
struct StoredBitmap {
    #[prost(int64, tag = "1")]
    first: i64,
    #[prost(bytes = "vec", tag = "2")]
    bits: Vec<u8>,
}

#[derive(Message)]
struct StoredSet {
    #[prost(message, repeated, tag = "1")]
    runs: Vec<Span>,
    #[prost(message, repeated, tag = "2")]
    bitmaps: Vec<StoredBitmap>,
}

#[derive(Message)]
struct Redrives {
    #[prost(int64, tag = "1")]
    first: i64,
    #[prost(uint64, tag = "2")]
    width: u64,
    #[prost(uint32, tag = "3")]
    count: u32,
}

#[derive(Message)]
struct FirstLocked {
    #[prost(int64, tag = "1")]
    first: i64,
    #[prost(uint64, tag = "2")]
    width: u64,
    #[prost(int64, tag = "3")]
    unix_ms: i64,
}

#[derive(Message)]
struct StoredLedgers {
    #[prost(message, repeated, tag = "1")]
    groups: Vec<StoredLedger>,
    #[prost(int64, tag = "2")]
    marked_end: i64,
    /// From feature level 2 on. Without them, all below the end is marked.
    #[prost(message, repeated, tag = "30")]
    marked: Vec<Span>,
}

#[derive(Message)]
struct StoredLedger {
    #[prost(string, tag = "1")]
    group: String,
    #[prost(uint64, tag = "2")]
    generation: u64,
    #[prost(uint64, tag = "3")]
    epoch: u64,
    #[prost(int64, tag = "4")]
    start: i64,
    #[prost(message, repeated, tag = "5")]
    unsettled: Vec<Span>,
    #[prost(message, repeated, tag = "6")]
    redriven: Vec<StoredLetter>,
    #[prost(message, repeated, tag = "7")]
    returned: Vec<Returned>,
    #[prost(int64, tag = "8")]
    unreadable_end: i64,
    #[prost(message, required, tag = "9")]
    totals: Totals,
    /// This and the rest from feature level 2 on.
    #[prost(message, repeated, tag = "10")]
    redrives: Vec<Redrives>,
    #[prost(int64, optional, tag = "11")]
    first_offset: Option<i64>,
    #[prost(message, repeated, tag = "12")]
    abandoned: Vec<Span>,
    #[prost(message, optional, tag = "13")]
    holes: Option<Holes>,
    #[prost(message, repeated, tag = "30")]
    bitmaps: Vec<StoredBitmap>,
    #[prost(message, repeated, tag = "31")]
    locks: Vec<Span>,
    #[prost(message, repeated, tag = "32")]
    first_locked: Vec<FirstLocked>,
}

impl Ledgers {
    pub fn encode(&self, level: FeatureLevel) -> Bytes {
        let is_new = level >= FeatureLevel::V2;
        let groups: Vec<_> =
            self.iter().map(|(group, it)| StoredLedger::new(group, it, is_new)).collect();
        let stretches = self.marked.stretches().filter(|_| is_new);
        let marked: Vec<_> = stretches.map(|it| Span::new(&it, Outcome::Accepted)).collect();
        let needs_level_2 = !marked.is_empty()
            || groups.iter().any(|stored| !stored.bitmaps.is_empty())
            || self.iter().any(|(_, ledger)| {
                ledger.first_offset.is_some()
                    || !ledger.redrives.is_empty()
                    || !ledger.durable_locks.is_empty()
                    || ledger.holes != Holes::NONE
                    || ledger.open.tried.iter().any(|(_, tries)| tries.closes > 0)
                    || ledger.totals.duplicates + ledger.totals.expired + ledger.totals.aborted > 0
            });
        seal(needs_level_2, &StoredLedgers { groups, marked_end: self.marked.end(), marked })
    }

    /// A new partition has no bytes at all.
    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let StoredLedgers { groups, marked_end, marked: stretches } = unseal(bytes)?;
        let read = |stored: StoredLedger| Ok((stored.group.as_str().into(), stored.read()?.into()));
        let groups = groups.into_iter().map(read).collect::<Result<_, FormatError>>()?;
        let mut marked = Marked::default();
        for stretch in &stretches {
            marked.add(stretch.read()?.offsets, || 0);
        }
        marked.add(0..marked_end, || 0);
        Ok(Self { groups, marked })
    }
}

impl OffsetSet {
    /// From feature level 2 on.
    pub fn encode(&self) -> Bytes {
        let (runs, bitmaps) = self.parts();
        let runs = runs.map(|run| Span::new(&run, Outcome::Accepted)).collect();
        seal(true, &StoredSet { runs, bitmaps: bitmaps.map(store_bitmap).collect() })
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        let StoredSet { runs, bitmaps } = unseal(bytes)?;
        let mut set = read_bitmaps(&bitmaps)?;
        for run in &runs {
            set.insert(run.read()?.offsets);
        }
        Ok(set)
    }
}

fn store_bitmap((first, bitmap): (i64, &Bitmap)) -> StoredBitmap {
    StoredBitmap { first, bits: bitmap.to_bytes() }
}

fn read_bitmaps(bitmaps: &[StoredBitmap]) -> Result<OffsetSet, FormatError> {
    let mut set = OffsetSet::default();
    for StoredBitmap { first, bits } in bitmaps {
        let inserted = Bitmap::from_bytes(bits).and_then(|it| set.insert_bitmap(*first, it));
        inserted.ok_or(FormatError::Invalid("bitmap"))?;
    }
    Ok(set)
}

impl StoredLedger {
    fn new(group: &str, ledger: &Ledger, with_bitmaps: bool) -> Self {
        let (runs, bitmaps) = ledger.open.untried.parts();
        let bitmaps = bitmaps.filter(|_| with_bitmaps);
        let open: Box<dyn Iterator<Item = _>> = match with_bitmaps {
            true => {
                Box::new(runs.map(|run| (run, Tries::default())).chain(ledger.open.tried.iter()))
            }
            false => Box::new(ledger.open.iter()),
        };
        let open = open.map(|(offsets, Tries { deliveries, due_ms, closes })| {
            Span::new(&offsets, Outcome::Retry { deliveries, due_ms, closes })
        });
        let archiving = ledger.archiving().map(|(o, why)| Span::new(&o, Outcome::Archiving(why)));
        Self {
            group: group.into(),
            generation: ledger.generation,
            epoch: ledger.epoch,
            start: ledger.start,
            unsettled: open.chain(archiving).collect(),
            redriven: ledger.redriven.iter().map(|(&o, r)| StoredLetter::new(0, o, r)).collect(),
            returned: ledger.returned.iter().map(|(&s, p)| Returned::new(s, p.ranges())).collect(),
            unreadable_end: ledger.unreadable_end,
            totals: ledger.totals,
            locks: (ledger.durable_locks.held.iter())
                .map(|(offsets, lock)| Span::new(&offsets, Outcome::Locked(lock)))
                .collect(),
            first_locked: (ledger.durable_locks.first_ms.iter())
                .map(|(o, unix_ms)| FirstLocked { first: o.start, width: width(&o), unix_ms })
                .collect(),
            redrives: (ledger.redrives.iter())
                .map(|(o, count)| Redrives {
                    first: o.start,
                    width: width(&o),
                    count: count.into(),
                })
                .collect(),
            first_offset: ledger.first_offset,
            holes: if_any(ledger.holes),
            bitmaps: bitmaps.map(store_bitmap).collect(),
            abandoned: ledger.abandoned.ranges().map(|o| Span::new(&o, Outcome::Skipped)).collect(),
        }
    }

    fn read(self) -> Result<Ledger, FormatError> {
        let Self { generation, epoch, start, unreadable_end, totals, .. } = self;
        let mut ledger =
            Ledger { generation, epoch, start, unreadable_end, totals, ..Ledger::default() };
        ledger.first_offset = self.first_offset;
        ledger.holes = self.holes.unwrap_or_default();
        for span in &self.abandoned {
            ledger.abandoned.insert(span.read()?.offsets, ());
        }
        ledger.open.untried = read_bitmaps(&self.bitmaps)?;
        for span in &self.unsettled {
            let Settlement { offsets, outcome } = span.read()?;
            match outcome {
                Outcome::Retry { deliveries, due_ms, closes } => {
                    ledger.open.insert(offsets, Tries { deliveries, due_ms, closes });
                }
                Outcome::Archiving(failure) => ledger.archiving.insert(offsets, failure),
                _ => return Err(FormatError::Invalid("record state")),
            }
        }
        let letters = self.redriven.into_iter().map(StoredLetter::read);
        ledger.redriven = letters.map(|letter| (letter.offset, letter.record)).collect();
        for returned in &self.returned {
            let (source, positions) = returned.read()?;
            ledger.returned.insert(source, positions.into_iter().map(|p| (p, ())).collect());
        }
        for &Redrives { first, width, count } in &self.redrives {
            ledger.redrives.insert(first..first.saturating_add_unsigned(width), small(count));
        }
        for span in &self.locks {
            let Settlement { offsets, outcome: Outcome::Locked(lock) } = span.read()? else {
                return Err(FormatError::Invalid("lock"));
            };
            ledger.durable_locks.held.insert(offsets, lock);
        }
        for &FirstLocked { first, width, unix_ms } in &self.first_locked {
            let offsets = first..first.saturating_add_unsigned(width);
            ledger.durable_locks.first_ms.insert(offsets, unix_ms);
        }
        Ok(ledger)
    }
}
