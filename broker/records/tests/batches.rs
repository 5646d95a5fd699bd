use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use guichet_model::ErrorCode::{self, *};
use guichet_records::*;

const ATTRIBUTES_AT: usize = 22;
const COUNT_AT: usize = 57;

/// Record n has the key n, the timestamp 1000 + n, and a header.
fn sample(builder: BatchBuilder, count: u8) -> Batch {
    let mut builder = builder;
    for n in 0..count {
        let headers = &[RecordHeader { key: b"h", value: None }];
        let timestamp = 1_000 + i64::from(n);
        builder.push(NewRecord { timestamp, key: Some(&[n]), value: Some(b"value"), headers });
    }
    builder.finish()
}

fn single(record: NewRecord<'_>, compression: Compression) -> Bytes {
    let mut builder = BatchBuilder::new().compression(compression);
    builder.push(record);
    builder.finish().into_bytes()
}

/// Changes a batch, and makes its length and checksum fit again.
fn forged(batch: &Batch, change: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = batch.bytes().to_vec();
    change(&mut bytes);
    let length = bytes.len() as u32 - 12;
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    let checksum = crc_fast::crc32_iscsi(&bytes[21..]);
    bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
    bytes.into()
}

fn refusal(field: Bytes, rules: &Rules) -> Option<ErrorCode> {
    validate(field, rules).err().map(|refusal| refusal.code)
}

/// The offset, the timestamp and the key of each record.
fn contents(batch: &Batch) -> Vec<(i64, i64, u8)> {
    batch.verify_checksum().unwrap();
    let opened = batch.open().unwrap();
    let records = opened.records().map(Result::unwrap);
    records.map(|record| (record.offset, record.timestamp, record.key.unwrap()[0])).collect()
}

#[test]
fn every_codec_gives_back_what_was_built() {
    let value = vec![7; 100_000];
    let headers = [(&b"a"[..], Some(&b"1"[..])), (b"", None), (b"a", Some(b"2"))];
    let headers = headers.map(|(key, value)| RecordHeader { key, value });
    for codec in Compression::ALL {
        let sent = NewRecord { timestamp: 5, key: None, value: Some(&value), headers: &headers };
        let Validated { batch, has_own_headers, .. } =
            validate(single(sent, codec), &Rules::default()).unwrap();
        assert_eq!((batch.header().compression(), has_own_headers), (Ok(codec), false));
        let opened = batch.open().unwrap();
        let record = opened.records().next().unwrap().unwrap();
        assert_eq!((record.timestamp, record.key, record.value), (5, None, sent.value));
        assert_eq!(Vec::from_iter(record.headers()), headers);
        assert_eq!(record.header("a"), Some(headers[2]));
    }
}

#[test]
fn snappy_may_come_as_one_bare_block() {
    let plain = sample(BatchBuilder::new(), 3);
    let bare = forged(&plain, |bytes| {
        let block = snap::raw::Encoder::new().compress_vec(&bytes.split_off(HEADER_BYTES));
        bytes.extend(block.unwrap());
        bytes[ATTRIBUTES_AT] = Compression::Snappy as u8;
    });
    assert_eq!(contents(&validate(bare, &Rules::default()).unwrap().batch), contents(&plain));
}

#[test]
fn a_batch_that_contradicts_itself_gets_kafkas_code() {
    let producer = Producer { id: 1, epoch: 0, base_sequence: 0 };
    let batch = sample(BatchBuilder::new().producer(producer), 2);
    type Change = fn(&mut Vec<u8>);
    let cases: [(&str, Change, ErrorCode); 14] = [
        ("an old format", |it| it[16] = 1, InvalidRecord),
        ("a base offset", |it| it[7] = 1, InvalidRecord),
        ("an unknown codec", |it| it[ATTRIBUTES_AT] = 5, UnsupportedCompressionType),
        ("not gzip", |it| it[ATTRIBUTES_AT] = 1, InvalidRecord),
        ("log append time", |it| it[ATTRIBUTES_AT] = 8, InvalidTimestamp),
        ("a transaction of nobody", |it| (it[ATTRIBUTES_AT], it[43]) = (16, 0x80), InvalidRecord),
        ("a control batch", |it| it[ATTRIBUTES_AT] = 32, InvalidRecord),
        ("a negative sequence", |it| it[53] = 0x80, InvalidRecord),
        ("a count unlike the offsets", |it| it[COUNT_AT + 3] = 3, InvalidRecord),
        ("too few records", |it| (it[26], it[COUNT_AT + 3]) = (2, 3), InvalidRecord),
        ("too many records", |it| (it[26], it[COUNT_AT + 3]) = (0, 1), InvalidRecord),
        ("a wrong offset delta", |it| it[HEADER_BYTES + 3] = 2, InvalidRecord),
        ("a byte after the records", |it| it.push(0), InvalidRecord),
        ("a record cut short", |it| _ = it.pop(), InvalidRecord),
    ];
    for (case, change, code) in cases {
        assert_eq!(refusal(forged(&batch, change), &Rules::default()), Some(code), "{case}");
    }
}

#[test]
fn a_produce_has_exactly_one_whole_batch() {
    let batch = sample(BatchBuilder::new(), 2).into_bytes();
    let twice = Bytes::from(batch.repeat(2));
    let mut flipped = batch.to_vec();
    flipped[70] ^= 1;
    let no_records = BatchBuilder::new().finish().into_bytes();
    let fields = [Bytes::new(), twice.clone(), no_records, batch.slice(..70), flipped.into()];
    let codes = fields.map(|field| refusal(field, &Rules::default()).unwrap());
    assert_eq!(codes, [InvalidRecord, InvalidRecord, InvalidRecord, InvalidRecord, CorruptMessage]);

    assert_eq!(split(twice.clone()), Ok(vec![Batch::new(batch).unwrap(); 2]));
    assert_eq!(split(twice.slice(..twice.len() - 1)), Err(Malformed::Length));
}

#[test]
fn a_topics_rules_hold_to_the_byte_and_the_millisecond() {
    let at = |timestamp| single(NewRecord { timestamp, ..Default::default() }, Compression::None);
    let max_bytes = at(0).len();
    assert_eq!(refusal(at(0), &Rules { max_bytes, ..Rules::default() }), None);
    let smaller = Rules { max_bytes: max_bytes - 1, ..Rules::default() };
    assert_eq!(refusal(at(0), &smaller), Some(MessageTooLarge));
    let keyed = Rules { key_required: true, ..Rules::default() };
    assert_eq!(refusal(at(0), &keyed), Some(InvalidRecord));
    let timely = Rules { timestamps: 10..=20, ..Rules::default() };
    let codes = [9, 10, 20, 21, NO_TIMESTAMP].map(|timestamp| refusal(at(timestamp), &timely));
    assert_eq!(codes, [Some(InvalidTimestamp), None, None, Some(InvalidTimestamp), None]);
}

#[test]
fn a_header_for_the_broker_is_noticed_inside_a_compressed_batch() {
    let headers = &[RecordHeader { key: b"guichet-delay", value: Some(b"1s") }];
    let field = single(NewRecord { headers, ..Default::default() }, Compression::Lz4);
    assert!(validate(field, &Rules::default()).unwrap().has_own_headers);
}

#[test]
fn a_wrong_max_timestamp_is_put_right() {
    let batch = sample(BatchBuilder::new(), 3);
    let unset = forged(&batch, |bytes| bytes[35..43].fill(0xff));
    assert_eq!(validate(unset, &Rules::default()).unwrap().batch, batch);
}

#[test]
fn placing_and_stamping_keep_the_checksum_right() {
    let mut bytes = sample(BatchBuilder::new(), 2).bytes().to_vec();
    stamp_log_append_time(&mut bytes, 77);
    place(&mut bytes, 40, 3);
    let batch = Batch::new(bytes.into()).unwrap();
    assert_eq!(contents(&batch), [(40, 77, 0), (41, 77, 1)]);
    assert_eq!((batch.header().next_offset(), batch.header().leader_epoch()), (42, 3));
}

#[test]
fn sequences_wrap_to_zero() {
    let producer = Producer { id: 1, epoch: 0, base_sequence: i32::MAX - 1 };
    assert_eq!(sample(BatchBuilder::new().producer(producer), 4).header().last_sequence(), 1);
}

#[test]
fn a_cut_keeps_offsets_and_timestamps() {
    for codec in Compression::ALL {
        let whole = sample(BatchBuilder::new().base_offset(50).compression(codec), 9);
        let opened = whole.open().unwrap();
        let cut = opened.cut(&[0..=3, 52..=53, 56..=56], None).unwrap().unwrap();
        assert_eq!(contents(&cut), [(52, 1_002, 2), (53, 1_003, 3), (56, 1_006, 6)]);
        assert_eq!((cut.header().last_offset(), cut.header().is_compressed()), (56, false));
        assert_eq!(opened.cut(&[0..=49, 59..=99], None), Ok(None));
    }
}

#[test]
fn an_index_changes_nothing_about_a_cut() {
    let whole = sample(BatchBuilder::new().base_offset(50), 255).open().unwrap();
    let with_gaps = whole.retain(|record| record.offset % 5 != 4).unwrap().open().unwrap();
    for opened in [whole, with_gaps] {
        let record_index = RecordIndex::default();
        for (first, apart) in (40..310).flat_map(|first| [3, 64, 130].map(|apart| (first, apart))) {
            let ranges = [first..=first + 2, first + apart..=first + apart + 9];
            assert_eq!(opened.cut(&ranges, Some(&record_index)), opened.cut(&ranges, None));
        }
    }
}

#[test]
fn a_thinned_batch_keeps_its_codec_and_still_covers_its_offsets() {
    for codec in Compression::ALL {
        let whole = sample(BatchBuilder::new().base_offset(50).compression(codec), 4);
        let opened = whole.open().unwrap();
        let thinned = opened.retain(|record| record.offset == 51).unwrap();
        assert_eq!(contents(&thinned), [(51, 1_001, 1)]);
        let header = thinned.header();
        assert_eq!((header.compression(), header.max_timestamp()), (Ok(codec), 1_001));
        let emptied = opened.retain(|_| false).unwrap();
        assert_eq!((contents(&emptied), emptied.header().next_offset()), (vec![], 54));
        assert_eq!(opened.retain(|_| true), Ok(whole));
    }
}

#[test]
fn a_cheap_check_stops_at_its_allowance_and_a_full_one_goes_on() {
    let batch = |compression, bytes| {
        let mut builder = BatchBuilder::new().compression(compression);
        builder.push(NewRecord {
            timestamp: 0,
            key: None,
            value: Some(&vec![0; bytes]),
            headers: &[],
        });
        builder.finish().into_bytes()
    };
    let (rules, mut allowance) = (Rules::default(), 2_500);
    let mut is_cheap = |field| validate_if_cheap(field, &rules, &mut allowance).unwrap().is_some();
    assert_eq!([(); 3].map(|()| is_cheap(batch(Compression::Zstd, 1_000))), [true, true, false]);
    assert!(is_cheap(batch(Compression::None, 1_000)));
    assert!(validate(batch(Compression::Zstd, 5 << 20), &rules).is_ok());
}

#[test]
fn a_copy_keeps_its_first_headers_whether_it_is_pushed_or_streamed() {
    let header = |key| RecordHeader { key, value: Some(b"1") };
    let (own, added) = ([&b"a"[..], b"b", b"a", b"c"].map(header), [header(b"d")]);
    let source = single(NewRecord { headers: &own, ..Default::default() }, Compression::None);
    let source = Batch::new(source).unwrap().open().unwrap();
    let headers = source.records().next().unwrap().unwrap().headers();
    assert!(headers.split_at_last("z").is_none());
    let (first_headers, last) = headers.split_at_last("a").unwrap();
    assert_eq!(Vec::from_iter(last), own[2..]);

    let value = vec![7; 100_000];
    let rest = NewRecord { timestamp: 5, key: None, value: Some(&value), headers: &added };
    let copy = CopiedRecord { first_headers, rest };
    for codec in Compression::ALL {
        let mut builder = BatchBuilder::new().compression(codec);
        builder.push(copy.clone());
        let field = builder.finish_with(copy.clone()).into_bytes();
        let opened = validate(field, &Rules::default()).unwrap().batch.open().unwrap();
        assert_eq!(opened.records().count(), 2);
        for record in opened.records().map(Result::unwrap) {
            assert_eq!(record.value, rest.value);
            assert_eq!(Vec::from_iter(record.headers()), [own[0], own[1], added[0]]);
        }
    }
}

#[test]
fn large_batches_are_open_one_at_a_time() {
    let value = vec![0; 5 << 20];
    let field = single(NewRecord { value: Some(&value), ..Default::default() }, Compression::Lz4);
    let (batch, open) = (Batch::new(field).unwrap(), AtomicUsize::new(0));
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                let _opened = batch.open().unwrap();
                assert_eq!(open.fetch_add(1, SeqCst), 0);
                std::thread::sleep(Duration::from_millis(50));
                open.fetch_sub(1, SeqCst);
            });
        }
    });
}
