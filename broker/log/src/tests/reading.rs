use super::*;

/// Record n is entry n + 1, has the timestamp 10 n, and takes about 4 KB.
fn long_log(records: u64) -> Log {
    let (_, mut log) = fresh();
    log.set_segment_bytes(1 << 20);
    let entries = (0..records as i64).map(|n| timed(n as u64 + 1, 1, n, &[10 * n], 4_000));
    log.append(&entries.collect::<Vec<_>>()).unwrap();
    log.save_checkpoint(&checkpoint(records - 1, 1)).unwrap();
    log
}

fn bytes_read(act: impl FnOnce()) -> u64 {
    with_disk(|disk| disk.bytes_read = 0);
    act();
    with_disk(|disk| disk.bytes_read)
}

#[test]
fn look_ups_and_a_restart_read_little_of_a_long_log() {
    let log = long_log(2_000);
    let reader = log.reader();
    let offset = |found: Result<Option<TimedOffset>>| found.unwrap().unwrap().offset;
    let reads = [
        bytes_read(|| assert_eq!(indexes(&reader.records(1_234, 2_000, 1).unwrap()), [1_235])),
        bytes_read(|| assert_eq!(indexes(&reader.entries(700..702, 9_000).unwrap()), [700, 701])),
        bytes_read(|| assert_eq!(offset(reader.find_by_timestamp(15_001, 0, 2_000)), 1_501)),
        bytes_read(|| assert_eq!(offset(reader.find_max_timestamp(0, 1_900)), 1_899)),
        bytes_read(|| assert_eq!(indexes(&restart().unwrap().tail), [2_000])),
    ];
    assert!(reads.iter().all(|bytes| *bytes < 80_000), "{reads:?}");
}

#[test]
fn a_batch_that_does_not_fit_is_left_unread() {
    const MAX_BYTES: usize = 1 << 20;
    let cases = [(1_000_000, 1), (2_000_000, 1), (400_000, 2), (100_000, 10), (4_000, 257)];
    for (size, fitting) in cases {
        let (_, mut log) = fresh();
        for n in 0..2 * fitting + 2 {
            let batch = timed(2 * n + 1, 1, n as i64, &[0], size);
            log.append(&[batch, command(2 * n + 2, 1, 10)]).unwrap();
        }
        let mut entries = Vec::new();
        let read = bytes_read(|| entries = log.reader().records(1, u64::MAX, MAX_BYTES).unwrap());
        assert_eq!(entries.len() as u64, fitting, "of {size} bytes");
        let returned: u64 = entries.iter().map(|entry| entry.data.len() as u64).sum();
        assert!(read < returned + (128 << 10), "{read} bytes read for {returned}");
    }
}

#[test]
fn small_reads_in_sequence_read_little_more_than_they_return() {
    for (size, max_bytes) in [(1_000, 8_000), (16_000, 8_000), (16_000, 24_000)] {
        let (_, mut log) = fresh();
        log.set_segment_bytes(1 << 20);
        for n in 0..200 {
            log.append(&[timed(2 * n + 1, 1, n as i64, &[0], size)]).unwrap();
            log.append(&commands(2 * n + 2..=2 * n + 2, 1)).unwrap();
        }
        let (reader, mut found) = (log.reader(), Vec::new());
        let read = bytes_read(|| {
            while found.len() < 200 {
                found.extend(reader.next_records(found.len() as i64, 400, max_bytes).unwrap());
            }
        });
        assert_eq!(indexes(&found), (1..400).step_by(2).collect::<Vec<_>>());
        assert!(read < 2 * 200 * size as u64, "{read} bytes for batches of {size}");
    }
}

#[test]
fn a_read_in_sequence_reports_damage_when_it_gets_there() {
    let log = long_log(10);
    let reader = log.reader();
    assert_eq!(indexes(&reader.next_records(0, 10, 1).unwrap()), [1]);
    with_disk(|disk| disk.tamper(&file("0000000000.segment"), |bytes| bytes[10_000] ^= 1));
    assert_eq!(indexes(&reader.next_records(1, 10, 20_000).unwrap()), [2]);
    assert!(reader.next_records(2, 10, 20_000).unwrap_err().is_damage());
}

#[test]
fn a_long_run_of_settlements_is_stepped_over_unread() {
    let (_, mut log) = fresh();
    log.append(&[timed(1, 1, 0, &[0], 1)]).unwrap();
    log.append(&commands(2..=9_999, 1)).unwrap();
    log.append(&[timed(10_000, 1, 1, &[0], 1)]).unwrap();
    let read = || assert_eq!(indexes(&log.reader().records(0, 10_000, 999).unwrap()), [1, 10_000]);
    assert!(bytes_read(read) < 110_000);
}

#[test]
fn entries_outside_the_log_are_errors_that_say_which_side() {
    let mut log = long_log(600);
    log.trim_through(300).unwrap();
    let (reader, first) = (log.reader(), log.reader().first_index());
    assert_eq!(indexes(&reader.stored(0, 600, 1).unwrap()), [first]);
    assert!(matches!(reader.stored(first - 1, 600, 1), Err(Error::Trimmed { .. })));
    assert!(matches!(reader.entries(first - 1..600, 1), Err(Error::Trimmed { .. })));
    assert!(matches!(reader.entries(601..602, 1), Err(Error::NotWritten { index: 601 })));
    drop(log);
    assert!(matches!(reader.entries(600..601, 1), Err(Error::Closed)));
}

#[test]
fn a_read_by_index_crosses_any_gap_whatever_lies_before_it() {
    const KEPT: [u64; 6] = [1, 4, 5, 9, 12, 13];
    for (size, segment_bytes) in [(100, 1 << 20), (100_000, 1 << 20), (100_000, 150_000)] {
        let (data, mut log) = fresh();
        let mut staging = data.stage(LOG).unwrap();
        staging.set_segment_bytes(segment_bytes);
        KEPT.iter().for_each(|index| staging.append(&[command(*index, 1, size)]).unwrap());
        log.install(staging.finish(checkpoint(15, 1)).unwrap()).unwrap();
        let reader = log.reader();
        assert_eq!(indexes(&stored(&reader)), KEPT);
        for (from, through) in (1..=15).flat_map(|from| (from..=15).map(move |to| (from, to))) {
            let kept = Vec::from_iter(KEPT.into_iter().filter(|it| (from..=through).contains(it)));
            let read = |max_bytes| indexes(&reader.stored(from, through, max_bytes).unwrap());
            assert_eq!(read(usize::MAX), kept, "{from} through {through}");
            assert_eq!(read(1).first(), kept.first(), "{from} through {through}");
        }
    }
}

#[test]
fn a_snapshot_must_ascend_and_end_by_its_checkpoint_and_leave_room() {
    let (data, _log) = fresh();
    let mut staging = data.stage(LOG).unwrap();
    staging.append(&commands(4..=5, 1)).unwrap();
    assert!(matches!(staging.append(&commands(5..=6, 1)), Err(Error::Misuse(_))));
    assert!(matches!(staging.finish(checkpoint(4, 1)), Err(Error::Misuse(_))));
    with_disk(|disk| disk.free_bytes = 1 << 20);
    let refused = data.stage(LOG).unwrap().append(&commands(1..=1, 1));
    assert!(matches!(refused, Err(Error::NoRoom { .. })));
    assert_eq!(disk::list(Path::new("data/scratch")).unwrap(), [""; 0]);
}

#[test]
fn every_kind_of_body_comes_back_as_it_was() {
    let payload = || bytes::Bytes::from_static(b"payload");
    let records =
        Body::Records { appended_ms: -2, flags: 3, batch: payload(), trailer: Default::default() };
    for body in [Body::Empty, Body::Members(payload()), Body::Command(payload()), records] {
        assert_eq!(Body::decode(&body.encode()).unwrap(), body);
    }
    for unreadable in [&[3, 0, 0][..], &[200]] {
        assert!(matches!(Body::decode(&unreadable.into()), Err(Error::UnreadableBody)));
    }
}
