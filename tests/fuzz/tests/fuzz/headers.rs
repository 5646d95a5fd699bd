//! The headers that the broker reads: those of jobs, and those of dead letters.

use guichet_model::FeatureLevel;
use guichet_queue::PRIORITIES;
use guichet_records::{BatchBuilder, NewRecord, Record, RecordHeader};
use guichet_shard::{headers, letters};

/// Reads records with these headers, of which one has another value each time.
fn fuzz(samples: &[(&str, &str)], is_read: impl Fn(&Record<'_>) -> bool) {
    let corpus = Vec::from_iter(samples.iter().map(|(_, value)| value));
    guichet_fuzz::run(10_000, &corpus, |index, bytes| {
        let mut headers = Vec::from_iter(samples.iter().map(|(key, value)| RecordHeader {
            key: key.as_bytes(),
            value: Some(value.as_bytes()),
        }));
        headers[index].value = Some(bytes);
        let record = NewRecord { headers: &headers, ..NewRecord::default() };
        let batch = BatchBuilder::new().finish_with(record);
        is_read(&batch.open().unwrap().records().next().unwrap().unwrap())
    });
}

#[test]
fn fuzz_job_headers() {
    let samples = [
        (headers::DELIVER_AT, "9223372036854775807"),
        (headers::DELAY, "7d 1h 30.5s"),
        (headers::PRIORITY, "9"),
        (headers::TENANT, "shop"),
        (headers::TTL, "P999999DT2S"),
        (headers::EXPIRE_AT, "9999-12-30T01:00:05.0001+01:00"),
    ];
    fuzz(&samples, |record| {
        let asked = headers::read(record, 1 << 41, FeatureLevel::LATEST);
        assert!(asked.due_ms >= 0 && asked.expires_ms >= 0);
        assert!(usize::from(asked.lane.priority) < PRIORITIES);
        !asked.unreadable
    });
}

#[test]
fn fuzz_dead_letters() {
    let samples = [
        ("__dlq.errors.topic", "orders"),
        ("__dlq.errors.partition", "3"),
        ("__dlq.errors.offset", "9223372036854775806"),
        ("__dlq.errors.group", "billing"),
        ("__dlq.errors.delivery.count", "65535"),
        ("__dlq.errors.message", "Offset rejected by client."),
        ("__dlq.errors.timestamp", "1924992000000"),
        ("__dlq.errors.redrive.count", "2"),
    ];
    fuzz(&samples, |record| {
        let Some(letter) = letters::format::read(record) else { return false };
        assert!(letter.offset.checked_add(1).is_some_and(|end| end > 0));
        if let Some(original) = letter.original {
            BatchBuilder::new().finish_with(original).verify_checksum().unwrap();
        }
        true
    });
}
