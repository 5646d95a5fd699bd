use std::ops::Range;

use guichet_records::{Batch, Compression, Producer};

use super::*;
use crate::compaction::{Duplicates, Measured, Needed, Thinning};

const JOB_BYTES: usize = 1_000;
const JOBS: Offset = 6_000;
const KIND: u32 = 7;
/// Says that the record at position 5 of its batch repeats an id.
const SIXTH_IS_DUPLICATE: [u8; 3] = [0x1A, 1, 5];

fn value(offset: Offset) -> Vec<u8> {
    let mut value = vec![0; JOB_BYTES];
    SmallRng::seed_from_u64(offset as u64).fill(&mut value[..]);
    value
}

/// Four sealed segments or so, with a settlement after each batch.
fn deep_log(per_batch: Offset, compression: Compression) -> (DataDir, Log) {
    let (data, mut log) = fresh();
    log.set_segment_bytes(2 << 20);
    for base in (0..JOBS).step_by(per_batch as usize) {
        let producer = Producer { id: 1, epoch: 0, base_sequence: base as i32 };
        let mut batch =
            BatchBuilder::new().base_offset(base).producer(producer).compression(compression);
        for at in base..JOBS.min(base + per_batch) {
            batch.push(NewRecord { timestamp: at, value: Some(&value(at)), ..Default::default() });
        }
        let (batch, trailer) = (batch.finish().into_bytes(), SIXTH_IS_DUPLICATE.to_vec().into());
        let data = Body::Records { appended_ms: 77, flags: 1, batch, trailer }.encode();
        let index = log.last_index() + 1;
        log.append(&[Entry { index, term: 1, data }, command(index + 1, 1, 10)]).unwrap();
    }
    log.roll().unwrap();
    log.save_checkpoint(&checkpoint(log.last_index(), 1)).unwrap();
    (data, log)
}

fn lacking(reader: &LogReader) -> Vec<Stretch> {
    reader.unindexed(u64::MAX, |kind| kind == KIND, |_| true, usize::MAX).unwrap()
}

fn survey_of(offsets: &Range<Offset>) -> Vec<u8> {
    format!("{offsets:?}").into()
}

/// Returns whether all of it was written.
fn build(reader: &LogReader) -> bool {
    let add = |it: &Stretch| reader.index_stretch(it, KIND, |_| survey_of(&it.offsets)).unwrap();
    lacking(reader).iter().all(add)
}

fn index_files() -> Vec<String> {
    let names = disk::list(&file("")).unwrap().into_iter();
    names.filter(|name| name.ends_with(".survey")).collect()
}

/// The first record from `offset` on, if it comes with the first batch. All must be as it was written.
fn pick(reader: &LogReader, offset: Offset, per_batch: Offset) -> Option<Offset> {
    let picked = reader.records_near(offset, u64::MAX).unwrap();
    let Ok(Body::Records { appended_ms: 77, flags: 1, batch, trailer }) =
        Body::decode(&picked.entries()[0].data)
    else {
        panic!("another entry came back for {offset}")
    };
    let batch = Batch::new(batch).unwrap();
    let (header, opened) = (batch.header(), batch.open().unwrap());
    batch.verify_checksum().unwrap();
    assert!(header.next_offset() > offset);
    assert_eq!(Offset::from(header.base_sequence()), header.base_offset());
    let records = Vec::from_iter(opened.records().map(Result::unwrap));
    let duplicates = Duplicates::of(&trailer).unwrap();
    for record in &records {
        assert_eq!(record.timestamp, record.offset);
        assert!(record.offset != offset || record.value == Some(&value(offset)));
        let is_duplicate = duplicates.contains(record.offset - header.base_offset());
        assert_eq!(is_duplicate, record.offset % per_batch == 5);
    }
    records.iter().map(|it| it.offset).find(|it| *it >= offset)
}

fn bytes_per_job(reader: &LogReader, per_batch: Offset) -> u64 {
    let mut random = SmallRng::seed_from_u64(1);
    let scattered = (0..40).map(|_| random.random_range(0..JOBS)).chain([0, 5, JOBS - 1]);
    let scattered = Vec::from_iter(scattered);
    with_disk(|disk| disk.bytes_read = 0);
    scattered.iter().for_each(|&at| assert_eq!(pick(reader, at, per_batch), Some(at)));
    with_disk(|disk| disk.bytes_read) / scattered.len() as u64
}

#[test]
fn a_scattered_job_costs_a_few_kilobytes_whatever_the_size_of_its_batch() {
    for per_batch in [1, 7, 9, 16, 100, 1_000] {
        let (data, log) = deep_log(per_batch, Compression::None);
        let without = bytes_per_job(&log.reader(), per_batch);
        assert!(build(&log.reader()));
        drop((data, log));
        let log = restart().unwrap().log;
        let with = bytes_per_job(&log.reader(), per_batch);
        println!("{per_batch} jobs in a batch: {without} bytes read for each, and then {with}");
        assert!(with < 12_000 && without > 30_000, "{with} and {without} for {per_batch}");
        assert!(lacking(&log.reader()).is_empty());
    }
}

#[test]
fn a_compressed_batch_is_read_whole_and_alone() {
    let (_data, log) = deep_log(20, Compression::Lz4);
    assert!(build(&log.reader()));
    assert!((20_000..23_000).contains(&bytes_per_job(&log.reader(), 20)));
}

#[test]
fn only_what_is_needed_committed_and_whole_is_indexed_and_a_new_kind_replaces_the_old() {
    let (_data, mut log) = deep_log(100, Compression::None);
    log.append(&[timed(log.last_index() + 1, 1, JOBS, &[0], 100_000)]).unwrap();
    let reader = log.reader();
    let offsets = |through, is_needed: fn(Range<Offset>) -> bool| {
        let stretches = reader.unindexed(through, |kind| kind == KIND, is_needed, 99).unwrap();
        Vec::from_iter(stretches.into_iter().map(|it| (it.offsets.start, it.offsets.end)))
    };
    assert_eq!(offsets(25, |_| true), [(0, 600), (600, 1_100)]);
    assert_eq!(offsets(u64::MAX, |it| it.contains(&700) || it.contains(&JOBS)), [(600, 1_100)]);

    let second = &lacking(&reader)[1];
    assert!(reader.index_stretch(second, KIND - 1, |_| b"old".into()).unwrap());
    assert_eq!(reader.stored_survey(700, |kind| kind == KIND), None);
    assert!(build(&reader));
    drop((_data, log));
    let log = restart().unwrap().log;
    let stored = |offset| log.reader().stored_survey(offset, |kind| kind == KIND);
    assert_eq!(stored(700).unwrap(), survey_of(&(600..1_100)));
    assert_eq!(stored(JOBS), None);
}

#[test]
fn an_index_that_is_damaged_or_torn_misleads_nobody_and_is_built_again() {
    let (data, log) = deep_log(100, Compression::None);
    let stretches = lacking(&log.reader());
    assert!(build(&log.reader()));
    drop((data, log));
    let sound = with_disk(|disk| disk.clone());
    for seed in 0..12 {
        with_disk(|disk| *disk = sound.clone());
        let mut random = SmallRng::seed_from_u64(seed);
        let flip = |bytes: &mut Vec<u8>| {
            let at = random.random_range(0..if seed < 4 { 30 } else { bytes.len() });
            bytes[at] ^= 1;
        };
        match seed % 3 {
            0 => cut_power(seed),
            _ => with_disk(|disk| disk.tamper(&file("0000000000.survey"), flip)),
        }
        let log = restart().unwrap().log;
        let reader = log.reader();
        for Stretch { offsets, .. } in &stretches {
            let stored = reader.stored_survey(offsets.start, |_| true);
            assert!(stored.is_none_or(|it| it == survey_of(offsets)));
            assert_eq!(pick(&reader, offsets.end - 1, 100), Some(offsets.end - 1));
        }
        assert!(!lacking(&reader).is_empty(), "seed {seed}");
        assert!(build(&reader));
        assert!(bytes_per_job(&reader, 100) < 12_000, "seed {seed}");
    }
}

#[test]
fn damage_to_a_part_of_a_batch_is_reported() {
    let (_data, log) = deep_log(1_000, Compression::None);
    assert!(build(&log.reader()));
    with_disk(|disk| disk.tamper(&file("0000000000.segment"), |bytes| bytes[2_500] ^= 1));
    assert_eq!(pick(&log.reader(), 500, 1_000), Some(500));
    assert!(log.reader().records_near(2, u64::MAX).unwrap_err().is_damage());
}

#[test]
fn an_index_goes_with_its_segment_and_a_thinned_one_gets_another() {
    let (data, mut log) = deep_log(1_000, Compression::None);
    let (reader, overtaken) = (log.reader(), lacking(&log.reader()).remove(0));
    assert!(build(&reader));
    let next_from = Box::new(|from: Offset| Some((from + 9) / 10 * 10).map(|at| at..at + 1));
    let through_index = log.last_index();
    let needed = Needed { through_index, sparse_below: JOBS, log_end: JOBS, next_from };
    let mut pass = Thinning::begin(data, log.reader(), needed, &Measured::default(), || false);
    while let Some(rewrite) = pass.next_rewrite().unwrap() {
        assert!(log.rewrite(rewrite).unwrap());
    }
    let late = reader.index_stretch(&overtaken, KIND, |_| Vec::new());
    assert!(matches!(late, Err(Error::Trimmed { .. })) && index_files().is_empty());

    assert!(build(&reader));
    for at in (0..JOBS).step_by(37) {
        let next = Some((at + 9) / 10 * 10).filter(|next| next / 1_000 == at / 1_000);
        assert_eq!(pick(&reader, at, 1_000), next);
        assert!(matches!(reader.records_near(at, u64::MAX), Ok(Picked::Part(_))));
    }
    log.trim_through(through_index).unwrap();
    assert!(index_files().is_empty());
}

#[test]
fn entries_that_were_replaced_or_may_have_been_lost_leave_no_index() {
    for is_restart in [false, true] {
        let (data, mut log) = fresh();
        let entries = (0..4).map(|n| timed(n as u64 + 1, 1, n, &[0], 400_000));
        log.append(&Vec::from_iter(entries)).unwrap();
        log.sync().unwrap();
        assert!(build(&log.reader()) && index_files().len() == 1);
        if is_restart {
            drop((data, log));
            log = restart().unwrap().log;
        } else {
            log.append(&[timed(2, 2, 1, &[0], 10)]).unwrap();
        }
        assert!(index_files().is_empty() && log.reader().stored_survey(0, |_| true).is_none());
    }
}

#[test]
fn a_full_disk_stops_the_index_and_nothing_else() {
    let (data, mut log) = deep_log(100, Compression::None);
    with_disk(|disk| disk.capacity = Some(disk.used_bytes() + 2_000));
    assert!(!build(&log.reader()) && !data.ballast().is_short());
    assert_eq!(pick(&log.reader(), 4_321, 100), Some(4_321));
    log.append(&[command(log.last_index() + 1, 1, 10)]).unwrap();
    with_disk(|disk| disk.capacity = None);
    assert!(build(&log.reader()) && bytes_per_job(&log.reader(), 100) < 12_000);
}
