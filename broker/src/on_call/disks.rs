//! The brokers' disks, and what holds their space.

use std::io;

use guichet_admin::proto::{Disk, TopicBytes};

use crate::output::{Table, list, or_dash, say};

/// The JSON has more.
const TOPICS_SHOWN: usize = 3;

pub fn print(disks: &[Disk]) -> io::Result<()> {
    let mut table = Table::new(["DISK OF", "SIZE", "FREE", "LOGS", "LARGEST TOPICS", "NOTE"]);
    for disk @ Disk { broker, room, topics, other_bytes, .. } in disks {
        let logs = topics.iter().map(|it| it.bytes).sum::<u64>() + other_bytes;
        let largest =
            topics.iter().take(TOPICS_SHOWN).map(|it| format!("{} {}", it.topic, size(it.bytes)));
        let largest = Vec::from_iter(largest).join(", ");
        table.add([
            broker,
            &or_dash(room.map(|it| size(it.total_bytes))),
            &or_dash(room.map(|it| size(it.free_bytes))),
            &or_dash(room.map(|_| size(logs))),
            &or_dash((!largest.is_empty()).then_some(largest)),
            &note(disk),
        ]);
    }
    if disks.is_empty() { Ok(()) } else { say(format_args!("\n{table}")) }
}

fn note(disk: &Disk) -> String {
    let Some(room) = disk.room else { return disk.trouble().into() };
    let kept = |TopicBytes { topic, held_back_bytes, held_back_by, .. }: &TopicBytes| {
        let (bytes, groups) = (size(*held_back_bytes), list(held_back_by));
        format!("{bytes} of {topic} kept past retention for {groups}")
    };
    let kept = disk.topics.iter().filter(|it| it.held_back_bytes > 0).map(kept);
    let full = room.is_spent().then(|| "nearly full, so produces are refused".into());
    Vec::from_iter(full.into_iter().chain(kept)).join("; ")
}

pub fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    match ["B", "KiB", "MiB", "GiB", "TiB"][power as usize] {
        "B" => format!("{bytes} B"),
        unit => format!("{:.1} {unit}", bytes as f64 / (1u64 << (10 * power)) as f64),
    }
}
