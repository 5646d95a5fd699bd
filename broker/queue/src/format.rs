//! The stored form of commands and checkpoints: a version byte, then a protobuf message.

use std::num::NonZeroU64;

use bytes::Bytes;
use guichet_model::{FeatureLevel, TopicId, TopicPartition};
use prost::Message;
use uuid::Uuid;

use crate::offset_set::{Bitmap, OffsetSet};
use crate::open::Tries;
use crate::{
    Cause, Change, Command, Failure, Holes, KeyHash, Lane, Ledger, Ledgers, Letter, Marked,
    Offsets, Outcome, PRIORITIES, Redriven, Settlement, TenantHash, Totals, Unreadable, width,
};

/// What needs nothing of feature level 2 is written in the version that level 1 reads.
const FIRST_VERSION: u8 = 1;
const VERSION: u8 = 2;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("share state has format version {0}, and this release reads up to {VERSION}")]
    Version(u8),
    #[error("share state has an invalid {0}")]
    Invalid(&'static str),
    #[error("share state is unreadable: {0}")]
    Protobuf(#[from] prost::DecodeError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
enum ChangeKind {
    Settle = 0,
    Open = 1,
    Reset = 2,
    Close = 3,
    Redrive = 4,
    Seek = 5,
    Replay = 6,
    Backfill = 7,
    Adopt = 8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
enum SpanKind {
    Accepted = 0,
    Open = 1,
    Rejected = 2,
    Exhausted = 3,
    DeadLettered = 4,
    Archived = 5,
    Gap = 6,
    Trimmed = 7,
    Skipped = 8,
    Unused = 9,
    Duplicate = 30,
    ExpiredWithLetter = 31,
    Expired = 32,
    Aborted = 33,
    Marker = 34,
}

#[derive(Message)]
struct StoredCommand {
    #[prost(string, tag = "1")]
    group: String,
    #[prost(enumeration = "ChangeKind", tag = "2")]
    kind: i32,
    /// The epoch of a settlement, and otherwise the generation.
    #[prost(uint64, tag = "3")]
    fence: u64,
    #[prost(int64, tag = "4")]
    start: i64,
    #[prost(message, repeated, tag = "5")]
    spans: Vec<Span>,
    #[prost(uint64, tag = "6")]
    unreadable_count: u64,
    #[prost(int64, tag = "7")]
    unreadable_end: i64,
    #[prost(message, optional, tag = "8")]
    returned: Option<Returned>,
    #[prost(message, repeated, tag = "9")]
    letters: Vec<StoredLetter>,
    #[prost(bool, tag = "10")]
    unless_moved: bool,
    #[prost(uint64, tag = "11")]
    orphan: u64,
    #[prost(message, optional, tag = "12")]
    holes: Option<Holes>,
}

#[derive(Message)]
struct Span {
    #[prost(int64, tag = "1")]
    first: i64,
    #[prost(uint64, tag = "2")]
    width: u64,
    #[prost(enumeration = "SpanKind", tag = "3")]
    kind: i32,
    #[prost(uint32, tag = "4")]
    deliveries: u32,
    #[prost(int64, tag = "5")]
    due_ms: i64,
    /// From feature level 2 on.
    #[prost(uint32, tag = "6")]
    closes: u32,
}

#[derive(Message)]
struct Returned {
    #[prost(bytes = "vec", tag = "1")]
    topic: Vec<u8>,
    #[prost(int32, tag = "2")]
    partition: i32,
    #[prost(message, repeated, tag = "3")]
    positions: Vec<Span>,
}

#[derive(Message)]
struct StoredLetter {
    #[prost(int64, tag = "1")]
    position: i64,
    #[prost(int64, tag = "2")]
    offset: i64,
    /// Not `Bytes`, which would keep the whole checkpoint in memory for one record.
    #[prost(bytes = "vec", tag = "3")]
    batch: Vec<u8>,
    #[prost(fixed64, optional, tag = "4")]
    key: Option<u64>,
    #[prost(int64, tag = "5")]
    redriven_ms: i64,
    /// From feature level 2 on.
    #[prost(uint32, optional, tag = "6")]
    redrives: Option<u32>,
    #[prost(uint32, optional, tag = "30")]
    priority: Option<u32>,
    #[prost(fixed64, tag = "31")]
    tenant: u64,
}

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
}

fn small(count: u32) -> u16 {
    count.try_into().unwrap_or(u16::MAX)
}

fn if_any(holes: Holes) -> Option<Holes> {
    (holes != Holes::NONE).then_some(holes)
}

fn seal(needs_level_2: bool, message: &impl Message) -> Bytes {
    let mut bytes = Vec::with_capacity(1 + message.encoded_len());
    bytes.push(if needs_level_2 { VERSION } else { FIRST_VERSION });
    message.encode_raw(&mut bytes);
    bytes.into()
}

fn unseal<M: Message + Default>(bytes: &[u8]) -> Result<M, FormatError> {
    match bytes {
        [FIRST_VERSION..=VERSION, message @ ..] => Ok(M::decode(message)?),
        [version, ..] => Err(FormatError::Version(*version)),
        [] => Err(FormatError::Invalid("length")),
    }
}

impl Command {
    pub fn encode(&self) -> Bytes {
        let mut stored = StoredCommand { group: self.group.clone(), ..StoredCommand::default() };
        let (kind, fence, start) = match &self.change {
            Change::Open { generation, start, holes } => {
                stored.holes = if_any(*holes);
                (ChangeKind::Open, *generation, *start)
            }
            Change::Reset { generation, start } => (ChangeKind::Reset, *generation, *start),
            Change::Seek { generation, start, holes } => {
                stored.holes = if_any(*holes);
                (ChangeKind::Seek, *generation, *start)
            }
            Change::Replay { generation, start, holes } => {
                stored.holes = if_any(*holes);
                (ChangeKind::Replay, *generation, *start)
            }
            Change::Backfill { generation, start, unless_moved, holes } => {
                stored.holes = if_any(*holes);
                stored.unless_moved = *unless_moved;
                (ChangeKind::Backfill, *generation, *start)
            }
            Change::Adopt { generation, orphan } => {
                stored.orphan = *orphan;
                (ChangeKind::Adopt, *generation, 0)
            }
            Change::Close { generation } => (ChangeKind::Close, *generation, 0),
            Change::Settle { epoch, settlements, unreadable } => {
                stored.spans =
                    settlements.iter().map(|s| Span::new(&s.offsets, s.outcome)).collect();
                if let Some(Unreadable { count, end }) = *unreadable {
                    (stored.unreadable_count, stored.unreadable_end) = (count, end);
                }
                (ChangeKind::Settle, *epoch, 0)
            }
            Change::Redrive { source, covers, letters } => {
                stored.returned = Some(Returned::new(*source, [covers.clone()].into_iter()));
                let store = |l: &Letter| StoredLetter {
                    redrives: l.redrives.map(Into::into),
                    ..StoredLetter::new(l.position, l.offset, &l.record)
                };
                stored.letters = letters.iter().map(store).collect();
                (ChangeKind::Redrive, 0, 0)
            }
        };
        let needs_level_2 = matches!(
            kind,
            ChangeKind::Seek | ChangeKind::Replay | ChangeKind::Backfill | ChangeKind::Adopt
        ) || stored.holes.is_some()
            || stored.spans.iter().any(|span| span.closes > 0)
            || stored.spans.iter().any(|span| span.kind >= SpanKind::Duplicate as i32)
            || stored.letters.iter().any(|letter| letter.redrives.is_some());
        seal(needs_level_2, &StoredCommand { kind: kind.into(), fence, start, ..stored })
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        let stored: StoredCommand = unseal(bytes)?;
        let StoredCommand { fence, start, unreadable_count: count, unreadable_end: end, .. } =
            stored;
        let holes = stored.holes.unwrap_or_default();
        let change = match stored.kind.try_into().or(Err(FormatError::Invalid("change")))? {
            ChangeKind::Open => Change::Open { generation: fence, start, holes },
            ChangeKind::Reset => Change::Reset { generation: fence, start },
            ChangeKind::Seek => Change::Seek { generation: fence, start, holes },
            ChangeKind::Replay => Change::Replay { generation: fence, start, holes },
            ChangeKind::Backfill => Change::Backfill {
                generation: fence,
                start,
                unless_moved: stored.unless_moved,
                holes,
            },
            ChangeKind::Adopt => Change::Adopt { generation: fence, orphan: stored.orphan },
            ChangeKind::Close => Change::Close { generation: fence },
            ChangeKind::Settle => Change::Settle {
                epoch: fence,
                settlements: stored.spans.iter().map(Span::read).collect::<Result<_, _>>()?,
                unreadable: (count > 0).then_some(Unreadable { count, end }),
            },
            ChangeKind::Redrive => {
                let (source, mut positions) = stored.returned.unwrap_or_default().read()?;
                let covers = positions.pop().ok_or(FormatError::Invalid("redrive"))?;
                let letters = stored.letters.into_iter().map(StoredLetter::read).collect();
                Change::Redrive { source, covers, letters }
            }
        };
        Ok(Self { group: stored.group, change })
    }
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
        Ok(ledger)
    }
}

impl Span {
    fn new(offsets: &Offsets, outcome: Outcome) -> Self {
        let (kind, deliveries, due_ms) = match outcome {
            Outcome::Accepted => (SpanKind::Accepted, 0, 0),
            Outcome::Retry { deliveries, due_ms, .. } => (SpanKind::Open, deliveries, due_ms),
            Outcome::Unused { deliveries, .. } => (SpanKind::Unused, deliveries, 0),
            Outcome::Archiving(Failure { deliveries, cause }) => match cause {
                Cause::Rejected => (SpanKind::Rejected, deliveries, 0),
                Cause::Exhausted => (SpanKind::Exhausted, deliveries, 0),
                Cause::Expired => (SpanKind::ExpiredWithLetter, deliveries, 0),
            },
            Outcome::DeadLettered => (SpanKind::DeadLettered, 0, 0),
            Outcome::Archived => (SpanKind::Archived, 0, 0),
            Outcome::Gap => (SpanKind::Gap, 0, 0),
            Outcome::Trimmed => (SpanKind::Trimmed, 0, 0),
            Outcome::Skipped => (SpanKind::Skipped, 0, 0),
            Outcome::Duplicate => (SpanKind::Duplicate, 0, 0),
            Outcome::Expired => (SpanKind::Expired, 0, 0),
            Outcome::Aborted => (SpanKind::Aborted, 0, 0),
            Outcome::Marker => (SpanKind::Marker, 0, 0),
        };
        let closes = match outcome {
            Outcome::Retry { closes, .. } | Outcome::Unused { closes, .. } => closes.into(),
            _ => 0,
        };
        let (first, width) = (offsets.start, width(offsets));
        Self { first, width, kind: kind.into(), deliveries: deliveries.into(), due_ms, closes }
    }

    fn read(&self) -> Result<Settlement, FormatError> {
        let end =
            self.first.checked_add_unsigned(self.width).ok_or(FormatError::Invalid("range"))?;
        let deliveries = self.deliveries.try_into().or(Err(FormatError::Invalid("count")))?;
        let closes = self.closes.try_into().or(Err(FormatError::Invalid("count")))?;
        let archiving = |cause| Outcome::Archiving(Failure { deliveries, cause });
        let outcome = match self.kind.try_into().or(Err(FormatError::Invalid("outcome")))? {
            SpanKind::Accepted => Outcome::Accepted,
            SpanKind::Open => Outcome::Retry { deliveries, due_ms: self.due_ms, closes },
            SpanKind::Unused => Outcome::Unused { deliveries, closes },
            SpanKind::Rejected => archiving(Cause::Rejected),
            SpanKind::Exhausted => archiving(Cause::Exhausted),
            SpanKind::DeadLettered => Outcome::DeadLettered,
            SpanKind::Archived => Outcome::Archived,
            SpanKind::Gap => Outcome::Gap,
            SpanKind::Trimmed => Outcome::Trimmed,
            SpanKind::Skipped => Outcome::Skipped,
            SpanKind::Duplicate => Outcome::Duplicate,
            SpanKind::ExpiredWithLetter => archiving(Cause::Expired),
            SpanKind::Expired => Outcome::Expired,
            SpanKind::Aborted => Outcome::Aborted,
            SpanKind::Marker => Outcome::Marker,
        };
        Ok(Settlement { offsets: self.first..end, outcome })
    }
}

impl Returned {
    fn new(source: TopicPartition, positions: impl Iterator<Item = Offsets>) -> Self {
        Self {
            topic: source.topic.0.into(),
            partition: source.partition,
            positions: positions.map(|p| Span::new(&p, Outcome::Accepted)).collect(),
        }
    }

    fn read(&self) -> Result<(TopicPartition, Vec<Offsets>), FormatError> {
        let topic = Uuid::from_slice(&self.topic).or(Err(FormatError::Invalid("topic id")))?;
        let positions = self.positions.iter().map(|span| Ok(span.read()?.offsets));
        let source = TopicPartition { topic: TopicId(topic), partition: self.partition };
        Ok((source, positions.collect::<Result<_, FormatError>>()?))
    }
}

impl StoredLetter {
    fn new(position: i64, offset: i64, record: &Redriven) -> Self {
        let Redriven { batch, key, lane, redriven_ms } = record;
        let key = key.map(|key| key.0);
        Self {
            position,
            offset,
            batch: batch.to_vec(),
            key,
            redriven_ms: *redriven_ms,
            redrives: None,
            priority: (lane.priority != Lane::PLAIN.priority).then_some(lane.priority.into()),
            tenant: lane.tenant.map_or(0, |tenant| tenant.0.get()),
        }
    }

    fn read(self) -> Letter {
        let Self { position, offset, batch, key, redriven_ms, redrives, priority, tenant } = self;
        let priority =
            priority.map_or(Lane::PLAIN.priority, |it| it.min(PRIORITIES as u32 - 1) as u8);
        let lane = Lane { priority, tenant: NonZeroU64::new(tenant).map(TenantHash) };
        let record = Redriven { batch: batch.into(), key: key.map(KeyHash), lane, redriven_ms };
        Letter { position, offset, redrives: redrives.map(small), record }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_accept_keeps_its_meaning() {
        let settlements = vec![Settlement { offsets: 20..30, outcome: Outcome::Accepted }];
        let change = Change::Settle { epoch: 7, settlements, unreadable: None };
        let command = Command { group: "g".into(), change };
        let stored = [1, 10, 1, b'g', 24, 7, 42, 4, 8, 20, 16, 10];
        assert_eq!(command.encode(), stored.as_slice());
        assert_eq!(Command::decode(&stored), Ok(command));
    }

    #[test]
    fn only_what_needs_level_2_is_written_in_its_version() {
        let (generation, mut ledgers) = (1, Ledgers::default());
        let mut versions = |change| {
            let command = Command { group: "g".into(), change };
            ledgers.apply(1, &command);
            assert_eq!(Command::decode(&command.encode()).as_ref(), Ok(&command));
            assert_eq!(Ledgers::decode(&ledgers.encode(FeatureLevel::V2)).as_ref(), Ok(&ledgers));
            (command.encode()[0], ledgers.encode(FeatureLevel::V2)[0])
        };
        assert_eq!(versions(Change::Open { generation, start: 9, holes: Holes::NONE }), (1, 1));
        assert_eq!(versions(Change::Reset { generation, start: 7 }), (1, 1));
        assert_eq!(
            versions(Change::Backfill {
                generation,
                start: 0,
                unless_moved: true,
                holes: Holes::NONE
            }),
            (2, 2)
        );
        assert_eq!(versions(Change::Adopt { generation: 4, orphan: generation }), (2, 2));
        let holes = Holes { end: 9, count: 8 };
        assert_eq!(versions(Change::Open { generation: 5, start: 0, holes }), (2, 2));
        let settle = |outcome| {
            let settlements = vec![Settlement { offsets: 0..1, outcome }];
            Change::Settle { epoch: 1, settlements, unreadable: None }
        };
        let retry = |closes| settle(Outcome::Retry { deliveries: 1, due_ms: 7, closes });
        assert_eq!(versions(Change::Open { generation: 6, start: 0, holes: Holes::NONE }), (1, 1));
        assert_eq!(versions(retry(0)), (1, 1));
        assert_eq!(versions(settle(Outcome::Unused { deliveries: 1, closes: 1 })), (2, 2));
        assert_eq!(versions(retry(1)), (2, 2));
    }

    #[test]
    fn scattered_records_take_a_bit_each_from_level_2_on() {
        let mut ledgers = Ledgers::default();
        let accept = |n: i64| Settlement { offsets: 2 * n..2 * n + 1, outcome: Outcome::Accepted };
        let settlements = (0..8_192).map(accept).collect();
        let open = Change::Open { generation: 1, start: 0, holes: Holes::NONE };
        for change in [open, Change::Settle { epoch: 1, settlements, unreadable: None }] {
            ledgers.apply(1, &Command { group: "g".into(), change });
        }
        ledgers.mark(7..9);
        let [old, new] = [FeatureLevel::V1, FeatureLevel::V2].map(|level| ledgers.encode(level));
        assert_eq!((old[0], new[0]), (1, 2));
        assert!(new.len() < 2_200, "{} bytes", new.len());
        assert_eq!(Ledgers::decode(&new).as_ref(), Ok(&ledgers));
        let old = Ledgers::decode(&old).unwrap();
        assert_eq!((old.marked.first_from(0), old.groups), (Some(0), ledgers.groups));
    }

    #[test]
    fn what_a_later_release_wrote_is_refused() {
        assert_eq!(Ledgers::decode(&[3]), Err(FormatError::Version(3)));
        assert_eq!(Command::decode(&[1, 16, 99]), Err(FormatError::Invalid("change")));
    }
}
