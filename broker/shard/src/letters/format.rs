//! What a dead letter looks like: the record, with Kafka's headers after its own.

use guichet_model::Offset;
use guichet_queue::{Cause, Failure};
use guichet_records::{CopiedRecord, NewRecord, Record, RecordHeader};

const TOPIC: &str = "__dlq.errors.topic";
const PARTITION: &str = "__dlq.errors.partition";
const OFFSET: &str = "__dlq.errors.offset";
const GROUP: &str = "__dlq.errors.group";
const DELIVERY_COUNT: &str = "__dlq.errors.delivery.count";
const MESSAGE: &str = "__dlq.errors.message";
/// These two are not Kafka's, and only a whole copy has them.
const TOPIC_ID: &str = "__dlq.errors.topic.id";
const TIMESTAMP: &str = "__dlq.errors.timestamp";
/// Nor is this, which only a record that was redriven before has.
const REDRIVE_COUNT: &str = "__dlq.errors.redrive.count";
/// The most that the lengths of a header, or the other fields of a record, take.
const FRAMING_BYTES: usize = 16;

pub const CAUSES: [Cause; 3] = [Cause::Rejected, Cause::Exhausted, Cause::Expired];

/// As people and stored formats name it.
pub fn reason(cause: Cause) -> &'static str {
    match cause {
        Cause::Rejected => "rejected",
        Cause::Exhausted => "exhausted",
        Cause::Expired => "expired",
    }
}

fn message(cause: Cause) -> &'static str {
    match cause {
        Cause::Rejected => "Offset rejected by client.",
        Cause::Exhausted => "Offset delivery count exceeded the threshold.",
        Cause::Expired => "Offset expired before it was processed.",
    }
}

/// The queue that gave up on a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub group: String,
    pub topic: String,
    /// As Kafka's tools print it. Unknown for a letter without a copy.
    pub topic_id: Option<String>,
    pub partition: i32,
}

/// A record that waits for its letter.
#[derive(Clone, Copy, Debug)]
pub struct Failed {
    pub offset: Offset,
    pub failure: Failure,
    pub redrives: u16,
}

/// The headers that a letter adds.
pub struct Notes(Vec<(&'static str, String)>);

impl Notes {
    pub fn new(origin: &Origin, failed: Failed, copied: Option<&Record<'_>>) -> Self {
        let mut notes = vec![
            (TOPIC, origin.topic.clone()),
            (PARTITION, origin.partition.to_string()),
            (OFFSET, failed.offset.to_string()),
            (GROUP, origin.group.clone()),
            (DELIVERY_COUNT, failed.failure.deliveries.to_string()),
            (MESSAGE, message(failed.failure.cause).to_owned()),
        ];
        if let Some(record) = copied {
            notes.extend(origin.topic_id.clone().map(|id| (TOPIC_ID, id)));
            notes.push((TIMESTAMP, record.timestamp.to_string()));
        }
        if failed.redrives > 0 {
            notes.push((REDRIVE_COUNT, failed.redrives.to_string()));
        }
        Self(notes)
    }

    pub fn headers(&self) -> Vec<RecordHeader<'_>> {
        (self.0.iter())
            .map(|(key, value)| RecordHeader { key: key.as_bytes(), value: Some(value.as_bytes()) })
            .collect()
    }

    /// No less than what a letter is larger by than its record.
    pub fn max_bytes(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.len() + FRAMING_BYTES).sum()
    }
}

/// A record with more headers, under another timestamp.
pub fn of<'a>(
    record: &Record<'a>,
    headers: &'a [RecordHeader<'a>],
    timestamp: i64,
) -> CopiedRecord<'a> {
    let rest = NewRecord { timestamp, key: record.key, value: record.value, headers };
    CopiedRecord { first_headers: record.headers(), rest }
}

pub struct DeadLetter<'a> {
    pub origin: Origin,
    pub offset: Offset,
    pub redrives: u16,
    pub deliveries: u16,
    pub cause: Cause,
    /// The record as it was.
    pub original: Option<CopiedRecord<'a>>,
}

pub fn is_letter(record: &Record<'_>) -> bool {
    record.header(TOPIC).is_some()
}

/// `None` if the record is no dead letter.
pub fn read<'a>(letter: &Record<'a>) -> Option<DeadLetter<'a>> {
    // The record may have been a dead letter before, so ours are the last.
    let (own, added) = letter.headers().split_at_last(TOPIC)?;
    let text =
        |key: &str| str::from_utf8(added.clone().find(|it| it.key == key.as_bytes())?.value?).ok();
    let origin = Origin {
        group: text(GROUP)?.into(),
        topic: text(TOPIC)?.into(),
        topic_id: text(TOPIC_ID).map(Into::into),
        partition: text(PARTITION)?.parse().ok()?,
    };
    let offset = text(OFFSET)?.parse().ok().filter(|offset| (0..Offset::MAX).contains(offset))?;
    let redrives = text(REDRIVE_COUNT).and_then(|it| it.parse().ok()).unwrap_or(0);
    let deliveries = text(DELIVERY_COUNT).and_then(|it| it.parse().ok()).unwrap_or(0);
    let original = (text(TIMESTAMP).and_then(|it| it.parse().ok()))
        .map(|timestamp| CopiedRecord { first_headers: own, ..of(letter, &[], timestamp) });
    let cause = CAUSES.into_iter().find(|it| text(MESSAGE) == Some(message(*it)));
    let cause = cause.unwrap_or(Cause::Rejected);
    Some(DeadLetter { origin, offset, redrives, deliveries, cause, original })
}

#[cfg(test)]
mod tests {
    use guichet_records::{Batch, BatchBuilder};

    use super::*;

    fn origin(group: &str) -> Origin {
        Origin { group: group.into(), topic: "t".into(), topic_id: Some("id".into()), partition: 3 }
    }

    fn letter_of(batch: Option<&Batch>, origin: &Origin, redrives: u16) -> Batch {
        let opened = batch.map(|it| it.open().unwrap());
        let record = opened.as_ref().map(|it| it.records().next().unwrap().unwrap());
        let failure = Failure { deliveries: 5, cause: Cause::Exhausted };
        let notes = Notes::new(origin, Failed { offset: 7, failure, redrives }, record.as_ref());
        let headers = &notes.headers();
        let bare = NewRecord { headers, ..NewRecord::default() };
        BatchBuilder::new().finish_with(record.map_or(bare.into(), |it| of(&it, headers, 99)))
    }

    fn read_first(batch: &Batch) -> Option<(Origin, Offset, u16, Option<Batch>)> {
        let opened = batch.open().unwrap();
        let letter = read(&opened.records().next().unwrap().unwrap())?;
        let original = letter.original.map(|it| BatchBuilder::new().finish_with(it));
        Some((letter.origin, letter.offset, letter.redrives, original))
    }

    #[test]
    fn a_letter_gives_back_the_record_even_if_that_was_a_letter() {
        let headers = &[RecordHeader { key: b"trace", value: None }];
        let job = NewRecord { timestamp: 5, key: Some(b"k"), value: None, headers };
        let job = BatchBuilder::new().finish_with(job);
        assert_eq!(read_first(&job), None);
        let first = letter_of(Some(&job), &origin("a"), 2);
        let second = letter_of(Some(&first), &origin("b"), 0);
        assert_eq!(read_first(&first), Some((origin("a"), 7, 2, Some(job))));
        assert_eq!(read_first(&second), Some((origin("b"), 7, 0, Some(first))));
    }

    #[test]
    fn a_letter_without_a_copy_only_says_where_the_record_was() {
        let found = read_first(&letter_of(None, &origin("a"), 0));
        assert_eq!(found, Some((Origin { topic_id: None, ..origin("a") }, 7, 0, None)));
    }
}
