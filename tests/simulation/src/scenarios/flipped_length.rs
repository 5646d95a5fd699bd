//! A power cut, and then one flipped bit in the length of an entry that was synced.
//!
//! The replica must be whole or known to be damaged, and never just shorter.

use guichet_log::{Entry, Error};
use guichet_model::LogId;

use crate::disk::{VOLUMES, Volume};
use crate::machine::{open_copy, switch_off, switch_on};
use crate::world::broker_count;
use crate::{administrator, random};

/// The power cut has taken the note that these were synced, if it has taken any.
const LATEST_ENTRIES: usize = 12;
const MAX_HEADER_BYTES: usize = 40;

/// The cluster would mostly make up for a replica that forgets entries, so this also looks at once.
pub async fn flip_a_length(id: usize) {
    let count = 1 + random::below(LATEST_ENTRIES);
    for _ in 0..count {
        administrator::change_metadata().await;
    }
    (0..broker_count()).for_each(check_copies_of_metadata);
    switch_off(id..id + 1).await;
    VOLUMES.with(id, Volume::lose_all_unsynced);
    let logs = open_copy(id, |_| ()).and_then(|data| data.logs()).unwrap();
    let mut logs: Vec<_> = random::shuffled(logs.len()).into_iter().map(|at| logs[at]).collect();
    // It has no second copy in the journal.
    if random::percent(70) {
        logs.insert(0, LogId::METADATA);
    }
    for log in logs {
        let (last_index, tail) = recover_copy(id, log, |_| ()).unwrap();
        let latest = &tail[tail.len().saturating_sub(count)..];
        let mut candidates = random::shuffled(latest.len()).into_iter().map(|at| &latest[at]);
        let flips = |entry: &&Entry| VOLUMES.with(id, |volume| flip(volume, log, entry));
        let Some(entry) = candidates.find(flips) else { continue };
        tracing::info!(broker = id, %log, "the length of entry {} is flipped", entry.index);
        check_not_shorter(log, last_index, recover_copy(id, log, |_| ()));
        break;
    }
    switch_on(id);
}

/// One disk alone may really be damaged, and its flip may hit an entry that the note covers. Copies
/// can bear any number.
fn check_copies_of_metadata(id: usize) {
    let log = LogId::METADATA;
    let Ok((last_index, tail)) = recover_copy(id, log, |_| ()) else { return };
    for entry in tail.iter().rev().take(2) {
        let damaged = recover_copy(id, log, |volume| _ = flip(volume, log, entry));
        check_not_shorter(log, last_index, damaged);
    }
}

fn check_not_shorter(log: LogId, last_index: u64, recovered: Result<(u64, Vec<Entry>), Error>) {
    match recovered {
        Ok((found, _)) => assert!(
            found >= last_index,
            "taken for a torn write: log {log} was synced to {last_index}, and ends at {found}"
        ),
        Err(error) => assert!(error.is_damage(), "{error}"),
    }
}

fn recover_copy(
    id: usize,
    log: LogId,
    damage: impl FnOnce(&mut Volume),
) -> Result<(u64, Vec<Entry>), Error> {
    let recovered = open_copy(id, damage)?.recover(log)?;
    Ok((recovered.log.last_index(), recovered.tail))
}

/// Finds the length by its value, shortly before the entry's data, and so in any version of a frame.
fn flip(volume: &mut Volume, log: LogId, entry: &Entry) -> bool {
    let find_length = |bytes: &[u8]| {
        let data_at = rfind(bytes, &entry.data)?;
        let header_at = data_at.saturating_sub(MAX_HEADER_BYTES);
        let length = (entry.data.len() as u32).to_le_bytes();
        let length_at = bytes[header_at..data_at].windows(4).position(|it| it == length)?;
        Some(header_at + length_at + random::below(length.len()))
    };
    let directory = format!("/data/logs/{log}/");
    let mut files = volume.files();
    files.retain(|(path, _)| path.starts_with(&directory) && path.ends_with(".segment"));
    let found = files.iter().find_map(|(_, file)| Some((*file, find_length(volume.bytes(*file))?)));
    found.map(|(file, at)| volume.flip(file, at)).is_some()
}

fn rfind(bytes: &[u8], part: &[u8]) -> Option<usize> {
    (!part.is_empty()).then(|| bytes.windows(part.len()).rposition(|it| it == part))?
}
