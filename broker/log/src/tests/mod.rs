//! Tests on the simulated disk. Those that need a real one are in the crate's `tests` directory.

mod compaction;
mod crashes;
mod damage;
mod full_disk;
mod journal;
mod model;
mod reading;
mod simulated_disk;
mod survey_index;
mod tears;
mod thinning;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use guichet_model::{BrokerId, FeatureLevel, LogId, Offset, ReplicaId};
use guichet_records::{BatchBuilder, NewRecord};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use self::simulated_disk::{Disk, with_disk};
use crate::*;

const LOG: LogId = LogId(7);
const REPLICA: ReplicaId = ReplicaId(99);

fn open() -> DataDir {
    DataDir::open("data", BrokerId(0)).unwrap()
}

/// An empty log on an empty disk.
fn fresh() -> (DataDir, Log) {
    fresh_at(FeatureLevel::LATEST)
}

fn fresh_at(level: FeatureLevel) -> (DataDir, Log) {
    with_disk(|disk| *disk = Disk::default());
    let data = open();
    data.mark_level(level).unwrap();
    let log = data.create(LOG, REPLICA, None).unwrap();
    (data, log)
}

fn restart() -> Result<Recovered> {
    with_disk(|disk| disk.changes_left = usize::MAX);
    open().recover(LOG)
}

fn cut_power(seed: u64) {
    with_disk(|disk| disk.cut_power(&mut SmallRng::seed_from_u64(seed)));
}

fn verify() -> Result<Verified> {
    Verifier::open(Path::new("data"))?.verify(LOG)
}

fn scrub(log: &Log) -> Result<()> {
    let mut scrub = Scrub::new(log.reader());
    while scrub.step()?.is_some() {}
    Ok(())
}

fn file(name: &str) -> PathBuf {
    Path::new("data/logs/7").join(name)
}

fn segment_files() -> Vec<String> {
    let names = disk::list(&file("")).unwrap().into_iter();
    names.filter(|name| name.ends_with(".segment")).collect()
}

fn command(index: u64, term: u64, size: usize) -> Entry {
    Entry { index, term, data: Body::Command(vec![(index + term) as u8; size].into()).encode() }
}

/// Each takes 126 bytes of a segment.
fn commands(indexes: RangeInclusive<u64>, term: u64) -> Vec<Entry> {
    indexes.map(|index| command(index, term, 100)).collect()
}

/// A batch with a record for each timestamp.
fn timed(index: u64, term: u64, base_offset: Offset, timestamps: &[i64], size: usize) -> Entry {
    let (mut batch, value) = (BatchBuilder::new(), vec![0; size]);
    for &timestamp in timestamps {
        batch.push(NewRecord { timestamp, value: Some(&value), ..Default::default() });
    }
    let records = UnplacedRecords::new(batch.finish().bytes(), 0);
    Entry { index, term, data: records.place(base_offset, term as i32, index as i64) }
}

fn checkpoint(index: u64, term: u64) -> Checkpoint {
    Checkpoint { index, term, state: format!("state at {index}").into() }
}

/// All that is kept, read in small pages as a snapshot does.
fn stored(reader: &LogReader) -> Vec<Entry> {
    let mut all: Vec<Entry> = Vec::new();
    loop {
        let next = all.last().map_or(0, |last| last.index + 1);
        match reader.stored(next, u64::MAX, 40_000).unwrap() {
            page if page.is_empty() => return all,
            page => all.extend(page),
        }
    }
}

fn indexes(entries: &[Entry]) -> Vec<u64> {
    entries.iter().map(|entry| entry.index).collect()
}

/// Stops `change` at each of its steps in turn, and lets `check` look at what a restart finds: after
/// the death of the process, after a power cut, and after one and then the other. `check` is told
/// whether the change had returned.
fn interrupt(
    prepare: impl Fn(&DataDir, &mut Log),
    change: impl Fn(&DataDir, &mut Log) -> Result<()>,
    check: impl Fn(&Recovered, bool),
) {
    for steps in 0.. {
        let (data, mut log) = fresh();
        prepare(&data, &mut log);
        with_disk(|disk| disk.changes_left = steps);
        let is_done = change(&data, &mut log).is_ok();
        drop(log);
        let left = with_disk(|disk| disk.clone());
        for seed in 0..12 {
            with_disk(|disk| *disk = left.clone());
            let seen = (seed % 3 == 0).then(|| restart().unwrap()).map(|recovered| {
                check(&recovered, is_done);
                (stored(&recovered.log.reader()), recovered.vote, recovered.checkpoint)
            });
            cut_power(seed);
            let recovered = restart().unwrap();
            check(&recovered, is_done);
            let reader = recovered.log.reader();
            assert_eq!(segment_files().len(), reader.segments().len(), "step {steps}");
            verify().unwrap();
            if let Some(seen) = seen {
                let now = (stored(&reader), recovered.vote, recovered.checkpoint);
                assert!(now == seen, "what a restart found must be durable; step {steps}");
            }
        }
        if is_done {
            return;
        }
    }
}
