use std::collections::BTreeMap;

use guichet_model::{Marker, ProducerEpoch};
use guichet_records::{Batch, Compression};

use super::*;
use crate::UnplacedRecords;
use crate::compaction::{Compaction, MAX_KEYS, Plan, Standing};

const ALL: Plan = Plan {
    through_index: u64::MAX,
    end_offset: Offset::MAX,
    tombstones_below: 0,
    merge_within_ms: i64::MAX,
    max_keys: MAX_KEYS,
};
const WITH_TOMBSTONES: Plan = Plan { tombstones_below: Offset::MAX, ..ALL };

/// Adds a sealed segment with a batch for each word, and a settlement. A small letter is a record
/// with that key, a capital is its tombstone, and `_` has no key. A word that ends in `!` ends in a
/// duplicate.
fn write(log: &mut Log, words: &str) {
    for word in words.split(' ') {
        let offset = log.reader().segments().iter().map(|it| it.end_offset).max().unwrap();
        let index = log.last_index() + 1;
        let codec = Compression::ALL[index as usize % 5];
        let mut batch = BatchBuilder::new().base_offset(offset).compression(codec);
        let letters = word.trim_end_matches('!');
        for letter in letters.bytes() {
            let key = [letter.to_ascii_lowercase()];
            let value = (!letter.is_ascii_uppercase()).then_some(&b"value"[..]);
            let key = (letter != b'_').then_some(&key[..]);
            batch.push(NewRecord { key, value, ..Default::default() });
        }
        let batch = batch.finish().into_bytes();
        let last = letters.len() as u8 - 1;
        let trailer = if word == letters { vec![] } else { vec![0x1A, 1, last] }.into();
        let data = Body::Records { appended_ms: index as i64, flags: 0, batch, trailer }.encode();
        log.append(&[Entry { index, term: 1, data }]).unwrap();
    }
    log.append(&[command(log.last_index() + 1, 1, 10)]).unwrap();
    log.roll().unwrap();
    log.save_checkpoint(&checkpoint(log.last_index(), 1)).unwrap();
}

/// The letters at their offsets, with a dot for each that is gone, up to the last batch's end.
fn read(log: &Log) -> String {
    let mut letters = Vec::new();
    for entry in log.reader().records(0, u64::MAX, usize::MAX).unwrap() {
        let Ok(Body::Records { batch, trailer, .. }) = Body::decode(&entry.data) else {
            unreachable!()
        };
        let batch = Batch::new(batch).unwrap().open().unwrap();
        letters.resize(batch.header().next_offset() as usize, b'.');
        for record in batch.records().map(Result::unwrap) {
            let key = record.key.map_or(b'_', |key| key[0]);
            letters[record.offset as usize] =
                record.value.map_or(key.to_ascii_uppercase(), |_| key);
        }
        if let [.., position] = trailer[..] {
            letters[batch.header().base_offset() as usize + usize::from(position)] = b'!';
        }
    }
    String::from_utf8(letters).unwrap()
}

#[test]
fn aborted_records_and_markers_go_and_replace_nothing() {
    let (data, mut log) = written(&["ab a B a"]);
    for offset in [5, 6] {
        let producer = ProducerEpoch { id: 7, epoch: 0 };
        let marker = Marker { producer, number: 1, commits: false, coordinator_epoch: 0 };
        let data = UnplacedRecords::new(Batch::of_marker(marker, 0).bytes(), 0).place(offset, 1, 0);
        log.append(&[Entry { index: log.last_index() + 1, term: 1, data }]).unwrap();
    }
    log.roll().unwrap();
    log.save_checkpoint(&checkpoint(log.last_index(), 1)).unwrap();
    let standing = |offset| match offset {
        2..4 => Standing::Aborted,
        4 => Standing::Duplicate,
        _ => Standing::Committed,
    };
    let mut pass = Compaction::begin(data.clone(), log.reader(), ALL, standing, || false).unwrap();
    while let Some(rewrite) = pass.next_rewrite(|| 0).unwrap() {
        assert!(log.rewrite(rewrite).unwrap());
    }
    // The last batch stays, so that readers reach the end.
    assert_eq!(read(&log), "ab..a.\0");
}

fn begin(data: &DataDir, log: &Log, plan: Plan) -> Result<Compaction> {
    Compaction::begin(data.clone(), log.reader(), plan, |_| Standing::Committed, || false)
}

fn compact(data: &DataDir, log: &mut Log, plan: Plan) -> Result<String> {
    let mut pass = begin(data, log, plan)?;
    while let Some(rewrite) = pass.next_rewrite(|| 0)? {
        assert!(log.rewrite(rewrite)?);
    }
    Ok(read(log))
}

fn written(segments: &[&str]) -> (DataDir, Log) {
    let (data, mut log) = fresh();
    segments.iter().for_each(|words| write(&mut log, words));
    (data, log)
}

/// What a reader from the start ends up with: the offset of each key's value.
fn table(letters: &str) -> BTreeMap<char, usize> {
    let latest: BTreeMap<_, _> =
        letters.char_indices().map(|(at, it)| (it.to_ascii_lowercase(), at)).collect();
    latest.into_iter().filter(|(_, at)| letters.as_bytes()[*at].is_ascii_lowercase()).collect()
}

#[test]
fn the_last_record_of_each_key_stays_at_its_offset() {
    let (data, mut log) = written(&["ab_ ca", "b dd", "a _e"]);
    assert_eq!(compact(&data, &mut log, ALL).unwrap(), ".._c.b.da_e");
    assert_eq!((segment_files().len(), log.reader().first_index()), (2, 10));
    assert_eq!(verify().unwrap().entries, 6);
    assert_eq!(read(&restart().unwrap().log), ".._c.b.da_e");
}

#[test]
fn a_tombstone_outlasts_the_pass_that_first_sees_it() {
    let (data, mut log) = written(&["abc", "A c"]);
    assert_eq!(compact(&data, &mut log, WITH_TOMBSTONES).unwrap(), ".b.Ac");
    assert!(log.reader().compaction().may_have_tombstones_below(4));
    assert_eq!(compact(&data, &mut log, ALL).unwrap(), ".b.Ac");
    assert_eq!(compact(&data, &mut log, WITH_TOMBSTONES).unwrap(), ".b..c");
    assert!(!log.reader().compaction().may_have_tombstones_below(Offset::MAX));
}

#[test]
fn the_last_batch_stays_as_an_empty_one_until_another_follows() {
    let (data, mut log) = written(&["a b B"]);
    compact(&data, &mut log, ALL).unwrap();
    assert_eq!(compact(&data, &mut log, WITH_TOMBSTONES).unwrap(), "a..");
    write(&mut log, "c");
    assert_eq!(compact(&data, &mut log, ALL).unwrap(), "a..c");
    assert_eq!(verify().unwrap().entries, 2);
}

#[test]
fn records_past_the_end_of_the_plan_neither_go_nor_replace_others() {
    let (data, mut log) = written(&["aabab", "a"]);
    assert_eq!(compact(&data, &mut log, Plan { end_offset: 3, ..ALL }).unwrap(), ".ababa");
    assert_eq!(compact(&data, &mut log, Plan { through_index: 2, ..ALL }).unwrap(), "...aba");
}

#[test]
fn more_keys_than_fit_take_several_passes() {
    let (data, mut log) = written(&["abab cdcd", "abcd"]);
    let passes = [(); 4].map(|()| compact(&data, &mut log, Plan { max_keys: 2, ..ALL }).unwrap());
    assert_eq!(passes, ["..abcdcdabcd", "..ab..cdabcd", "......cdabcd", "........abcd"]);
}

#[test]
fn a_segment_that_loses_nothing_is_not_rewritten() {
    let (data, mut log) = written(&["a b", "c d"]);
    let before = log.reader().segments();
    compact(&data, &mut log, Plan { merge_within_ms: 2, ..ALL }).unwrap();
    assert_eq!((log.reader().segments(), log.reader().first_index()), (before, 1));
    assert_eq!(log.reader().compaction().clean_below(), 4);
}

#[test]
fn a_pass_that_a_trim_or_a_snapshot_overtook_changes_nothing() {
    let (data, mut log) = written(&["aa", "aa"]);
    let (mut early, mut late) =
        (begin(&data, &log, ALL).unwrap(), begin(&data, &log, ALL).unwrap());
    let rewrite = early.next_rewrite(|| 0).unwrap().unwrap();
    log.trim_through(2).unwrap();
    assert!(!log.rewrite(rewrite).unwrap());
    assert!(matches!(late.next_rewrite(|| 0), Err(Error::Trimmed { .. })));
    assert_eq!(read(&log), "..aa");

    let finish = early.next_rewrite(|| 0).unwrap().unwrap();
    log.install(data.stage(LOG).unwrap().finish(checkpoint(9, 1)).unwrap()).unwrap();
    assert!(!log.rewrite(finish).unwrap());
    assert_eq!(log.reader().compaction().clean_below(), 0);
}

#[test]
fn each_step_of_a_pass_moves_the_intact_part_past_its_holes() {
    let (data, mut log) = written(&["a b", "ca a", "b d"]);
    let mut pass = begin(&data, &log, Plan { merge_within_ms: 2, ..ALL }).unwrap();
    let mut steps = vec![(read(&log), log.reader().intact_from())];
    while let Some(rewrite) = pass.next_rewrite(|| 0).unwrap() {
        assert!(log.rewrite(rewrite).unwrap());
        steps.push((read(&log), log.reader().intact_from()));
    }
    let expected = [("abcaabd", 0), ("..caabd", 2), ("..c.abd", 5), ("..c.abd", 5)];
    assert_eq!(steps, expected.map(|(letters, from)| (letters.to_owned(), from)));
}

#[test]
fn a_cancelled_pass_stops() {
    let (data, log) = written(&["aa"]);
    assert!(matches!(
        Compaction::begin(data, log.reader(), ALL, |_| Standing::Committed, || true),
        Err(Error::Closed)
    ));
}

#[test]
fn an_interrupted_pass_loses_no_value_and_brings_none_back() {
    let segments = ["ab c", "a B", "dd", "C a"];
    let prepare = |_: &DataDir, log: &mut Log| segments.iter().for_each(|it| write(log, it));
    let plan = || Plan { merge_within_ms: 4, ..WITH_TOMBSTONES };
    let twice = |data: &DataDir, log: &mut Log| {
        (0..2).try_for_each(|_| compact(data, log, plan()).map(drop))
    };
    interrupt(prepare, twice, |found, is_done| {
        assert_eq!(table(&read(&found.log)), table("abcaBddCa"));
        assert!(!is_done || read(&found.log) == "......d.a");
        assert!(!read(&found.log)[found.log.reader().intact_from() as usize..].contains('.'));
    });
}

#[test]
fn random_passes_never_change_what_a_reader_ends_up_with() {
    for seed in 0..30 {
        let random = &mut SmallRng::seed_from_u64(seed);
        let ((data, mut log), mut history) = (fresh(), String::new());
        log.set_segment_bytes(random.random_range(100..1_000));
        for _ in 0..8 {
            let letter = |_| char::from(b"abcdefABC"[random.random_range(0..9)]);
            let letters: String = (0..6).map(letter).collect();
            write(&mut log, &format!("{} {}", &letters[..2], &letters[2..]));
            history += &letters;
            let mut offset = || random.random_range(0..history.len() as i64 + 9);
            let (end_offset, tombstones_below) = (offset(), offset());
            let max_keys = random.random_range(1..7);
            let plan = Plan { end_offset, tombstones_below, max_keys, ..ALL };
            let left = compact(&data, &mut log, plan).unwrap();
            assert_eq!((table(&left), left.len()), (table(&history), history.len()), "seed {seed}");
        }
        compact(&data, &mut log, ALL).unwrap();
        let left = compact(&data, &mut log, WITH_TOMBSTONES).unwrap();
        assert_eq!(left.replace('.', "").len(), table(&history).len(), "seed {seed}");
    }
}

#[test]
fn a_duplicate_replaces_no_job_and_stays_a_duplicate() {
    let (data, mut log) = written(&["ab ba!", "b"]);
    assert_eq!(compact(&data, &mut log, ALL).unwrap(), "a..!b");
}
