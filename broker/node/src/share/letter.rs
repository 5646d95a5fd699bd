//! What a dead letter looks like: the record, with Kafka's headers after its own.

use guichet_model::Offset;
use guichet_queue::{Cause, Failure};
use guichet_records::{Batch, BatchBuilder, NewRecord, Record, RecordHeader};

const TOPIC: &str = "__dlq.errors.topic";
const PARTITION: &str = "__dlq.errors.partition";
const OFFSET: &str = "__dlq.errors.offset";
const GROUP: &str = "__dlq.errors.group";
const DELIVERY_COUNT: &str = "__dlq.errors.delivery.count";
const MESSAGE: &str = "__dlq.errors.message";
/// These two are not Kafka's, and only a whole copy has them.
const TOPIC_ID: &str = "__dlq.errors.topic.id";
const TIMESTAMP: &str = "__dlq.errors.timestamp";

/// The queue that gave up on a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Origin {
    pub group: String,
    pub topic: String,
    /// As Kafka's tools print it. Unknown for a letter without a copy.
    pub topic_id: Option<String>,
    pub partition: i32,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct DeadLetter {
    pub origin: Origin,
    pub offset: Offset,
    /// A batch of the record as it was, under its first offset.
    pub original: Option<Batch>,
}

pub(super) fn write(
    letters: &mut BatchBuilder,
    origin: &Origin,
    (offset, failure): (Offset, Failure),
    record: Option<&Record<'_>>,
    unix_ms: i64,
) {
    let message = match failure.cause {
        Cause::Rejected => "Offset rejected by client.",
        Cause::Exhausted => "Offset delivery count exceeded the threshold.",
    };
    let mut added = vec![
        (TOPIC, origin.topic.clone()),
        (PARTITION, origin.partition.to_string()),
        (OFFSET, offset.to_string()),
        (GROUP, origin.group.clone()),
        (DELIVERY_COUNT, failure.deliveries.to_string()),
        (MESSAGE, message.to_owned()),
    ];
    if let Some(record) = record {
        added.extend(origin.topic_id.clone().map(|id| (TOPIC_ID, id)));
        added.push((TIMESTAMP, record.timestamp.to_string()));
    }
    let added = added
        .iter()
        .map(|(key, value)| RecordHeader { key: key.as_bytes(), value: Some(value.as_bytes()) });
    let headers: Vec<_> = record.into_iter().flat_map(Record::headers).chain(added).collect();
    let (key, value) = record.map_or((None, None), |record| (record.key, record.value));
    letters.push(NewRecord { timestamp: unix_ms, key, value, headers: &headers });
}

/// `None` if the record is no dead letter.
pub(super) fn read(letter: &Record<'_>) -> Option<DeadLetter> {
    let headers: Vec<_> = letter.headers().collect();
    // The record may have been a dead letter before, so ours are the last.
    let (own, added) = headers.split_at(headers.iter().rposition(|it| it.key == TOPIC.as_bytes())?);
    let text =
        |key: &str| str::from_utf8(added.iter().find(|it| it.key == key.as_bytes())?.value?).ok();
    let origin = Origin {
        group: text(GROUP)?.into(),
        topic: text(TOPIC)?.into(),
        topic_id: text(TOPIC_ID).map(Into::into),
        partition: text(PARTITION)?.parse().ok()?,
    };
    let offset = text(OFFSET)?.parse().ok().filter(|offset| (0..Offset::MAX).contains(offset))?;
    let original = text(TIMESTAMP).and_then(|it| it.parse().ok()).map(|timestamp| {
        alone(offset, NewRecord { timestamp, key: letter.key, value: letter.value, headers: own })
    });
    Some(DeadLetter { origin, offset, original })
}

fn alone(offset: Offset, record: NewRecord<'_>) -> Batch {
    let mut batch = BatchBuilder::new().base_offset(offset);
    batch.push(record);
    batch.finish()
}

/// A batch of just this record.
pub(super) fn copy(record: &Record<'_>) -> Batch {
    let Record { offset, timestamp, key, value, .. } = *record;
    alone(
        offset,
        NewRecord { timestamp, key, value, headers: &record.headers().collect::<Vec<_>>() },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(group: &str) -> Origin {
        Origin { group: group.into(), topic: "t".into(), topic_id: Some("id".into()), partition: 3 }
    }

    fn letter_of(batch: Option<&Batch>, origin: &Origin, offset: Offset) -> Batch {
        let (mut letters, opened) = (BatchBuilder::new(), batch.map(|it| it.open().unwrap()));
        let record = opened.as_ref().map(|it| it.records().next().unwrap().unwrap());
        let failure = Failure { deliveries: 5, cause: Cause::Exhausted };
        write(&mut letters, origin, (offset, failure), record.as_ref(), 99);
        letters.finish()
    }

    fn read_first(batch: &Batch) -> Option<DeadLetter> {
        read(&batch.open().unwrap().records().next().unwrap().unwrap())
    }

    #[test]
    fn a_letter_gives_back_the_record_even_if_that_was_a_letter() {
        let headers = [RecordHeader { key: b"trace", value: None }];
        let job =
            alone(7, NewRecord { timestamp: 5, key: Some(b"k"), value: None, headers: &headers });
        assert_eq!(read_first(&job), None);
        let first = letter_of(Some(&job), &origin("a"), 7);
        let second = letter_of(Some(&first), &origin("b"), 0);
        let expected = DeadLetter { origin: origin("a"), offset: 7, original: Some(job) };
        assert_eq!(read_first(&first), Some(expected));
        let expected = DeadLetter { origin: origin("b"), offset: 0, original: Some(first) };
        assert_eq!(read_first(&second), Some(expected));
    }

    #[test]
    fn a_letter_without_a_copy_only_says_where_the_record_was() {
        let found = read_first(&letter_of(None, &origin("a"), 7));
        let origin = Origin { topic_id: None, ..origin("a") };
        assert_eq!(found, Some(DeadLetter { origin, offset: 7, original: None }));
    }
}
