//! A range of offsets with its outcome, as commands and checkpoints both store it.

use prost::Message;

use super::FormatError;
use crate::{Cause, DurableLock, Failure, KeyHash, Offsets, Outcome, Settlement, width};

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum SpanKind {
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
    Locked = 35,
    Expedited = 36,
}

#[derive(Message)]
pub(super) struct Span {
    #[prost(int64, tag = "1")]
    first: i64,
    #[prost(uint64, tag = "2")]
    width: u64,
    #[prost(enumeration = "SpanKind", tag = "3")]
    pub kind: i32,
    #[prost(uint32, tag = "4")]
    deliveries: u32,
    #[prost(int64, tag = "5")]
    due_ms: i64,
    /// From feature level 2 on.
    #[prost(uint32, tag = "6")]
    pub closes: u32,
    #[prost(int64, tag = "30")]
    pub since_ms: i64,
    #[prost(fixed64, optional, tag = "31")]
    key: Option<u64>,
}

impl Span {
    pub fn new(offsets: &Offsets, outcome: Outcome) -> Self {
        let (kind, deliveries, due_ms) = match outcome {
            Outcome::Accepted => (SpanKind::Accepted, 0, 0),
            Outcome::Retry { deliveries, due_ms, .. } => (SpanKind::Open, deliveries, due_ms),
            Outcome::Unused { deliveries, .. } => (SpanKind::Unused, deliveries, 0),
            Outcome::Expedited { deliveries, .. } => (SpanKind::Expedited, deliveries, 0),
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
            Outcome::Locked(lock) => (SpanKind::Locked, lock.deliveries, lock.until_ms),
        };
        let (closes, since_ms, key) = match outcome {
            Outcome::Retry { closes, .. }
            | Outcome::Unused { closes, .. }
            | Outcome::Expedited { closes, .. } => (closes.into(), 0, None),
            Outcome::Locked(lock) => (lock.closes.into(), lock.since_ms, lock.key.map(|key| key.0)),
            _ => (0, 0, None),
        };
        let (first, width) = (offsets.start, width(offsets));
        Self {
            first,
            width,
            kind: kind.into(),
            deliveries: deliveries.into(),
            due_ms,
            closes,
            since_ms,
            key,
        }
    }

    pub fn read(&self) -> Result<Settlement, FormatError> {
        let end =
            self.first.checked_add_unsigned(self.width).ok_or(FormatError::Invalid("range"))?;
        let deliveries = self.deliveries.try_into().or(Err(FormatError::Invalid("count")))?;
        let closes = self.closes.try_into().or(Err(FormatError::Invalid("count")))?;
        let archiving = |cause| Outcome::Archiving(Failure { deliveries, cause });
        let outcome = match self.kind.try_into().or(Err(FormatError::Invalid("outcome")))? {
            SpanKind::Accepted => Outcome::Accepted,
            SpanKind::Open => Outcome::Retry { deliveries, due_ms: self.due_ms, closes },
            SpanKind::Unused => Outcome::Unused { deliveries, closes },
            SpanKind::Expedited => Outcome::Expedited { deliveries, closes },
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
            SpanKind::Locked => {
                let (since_ms, until_ms, key) = (self.since_ms, self.due_ms, self.key.map(KeyHash));
                Outcome::Locked(DurableLock { deliveries, closes, since_ms, until_ms, key })
            }
        };
        Ok(Settlement { offsets: self.first..end, outcome })
    }
}
