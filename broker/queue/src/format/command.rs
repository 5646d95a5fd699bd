//! A command as it is in a partition's log.

use bytes::Bytes;
use prost::Message;

use super::span::{Span, SpanKind};
use super::{FormatError, Returned, StoredLetter, if_any, seal, unseal};
use crate::{Change, Command, Holes, Letter, Unreadable};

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
