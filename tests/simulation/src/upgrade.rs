//! A cluster of the first feature level is upgraded and rolled back, broker by broker, while
//! somebody tries to raise its level.
//!
//! The level must not rise while a broker could run the old release. That release must change
//! nothing on a marked volume, and an unmarked volume must hold nothing that 0.1.0 cannot read.
//! The old release here is today's code limited to level 1. `tests/upgrade` runs the real one.

use std::sync::atomic::{AtomicBool, Ordering};

use guichet_model::{BrokerId, FeatureLevel};
use tokio::task::JoinSet;

use crate::disk::VOLUMES;
use crate::machine::Process;
use crate::world::{broker_count, now_ms, until, world};
use crate::{administrator, nemesis, old_formats, random};

const OLD: FeatureLevel = FeatureLevel::V1;
const NEW: FeatureLevel = FeatureLevel::LATEST;

pub fn founding_level(seed: u64) -> FeatureLevel {
    if seed % 3 == 2 { OLD } else { NEW }
}

/// It ends at the new level, or else on any mix of releases that can go on.
pub async fn roll(until_ms: i64) {
    let mut attempts = JoinSet::new();
    let longest_pause_ms = random::within(200..4_000);
    attempts.spawn(async move {
        loop {
            random::pause(0..longest_pause_ms).await;
            administrator::try_to_raise_level(NEW).await;
        }
    });
    while now_ms() < until_ms {
        let old = random::shuffled(broker_count()).into_iter().find(|id| release(*id) == OLD);
        match old.filter(|_| random::percent(85)) {
            Some(id) => install(id, NEW).await,
            None => install(random::below(broker_count()), OLD).await,
        }
        random::pause(0..1_500).await;
    }
    attempts.shutdown().await;

    if random::percent(60) {
        return finish().await;
    }
    // From the first mark on there is only the way forward, and an attempt may still be under way.
    tokio::spawn(async {
        until(|| (0..broker_count()).any(is_marked)).await;
        finish().await;
    });
}

async fn finish() {
    for id in (0..broker_count()).filter(|id| release(*id) == OLD) {
        install(id, NEW).await;
    }
    while !administrator::try_to_raise_level(NEW).await {
        random::pause(100..500).await;
    }
}

fn release(id: usize) -> FeatureLevel {
    world().machines[id].supported_level
}

fn is_marked(id: usize) -> bool {
    VOLUMES.with(id, |volume| old_formats::mark(volume)) > Some(OLD)
}

async fn install(id: usize, release: FeatureLevel) {
    tracing::info!(broker = id, "gets the release of level {release}");
    nemesis::restart(id, || world().machines[id].supported_level = release).await;
}

/// After each step of a broker.
pub fn check_level(process: &Process) {
    static HAS_RISEN: AtomicBool = AtomicBool::new(false);
    let Some((broker, _)) = process.serving.get() else { return };
    let metadata = broker.metadata();
    if metadata.level() == OLD {
        return;
    }
    assert_eq!(broker.process.config.supported_level, NEW, "an old release runs at the new level");
    if world().founding_level == NEW || HAS_RISEN.swap(true, Ordering::Relaxed) {
        return;
    }
    tracing::info!("the level has risen");
    for id in 0..broker_count() {
        // A disk that was wiped since is no member, and is refused under an old release.
        let disk = metadata.broker(BrokerId(id as u16)).and_then(|it| it.disk_id).unwrap();
        let is_member = VOLUMES.with(id, |volume| {
            let identity = volume.read("/data/identity").unwrap_or_default();
            old_formats::mark(volume).is_some()
                && identity.windows(16).any(|it| it == disk.as_bytes())
        });
        let is_exempt = !is_member || world().restores > 0;
        assert!(is_exempt || is_marked(id), "the level rose, and broker {id} could be rolled back");
    }
}

pub fn check_volume(id: usize) {
    let verdict = VOLUMES.with(id, |volume| match old_formats::mark(volume) {
        Some(OLD) => old_formats::check(volume),
        _ => Ok(()),
    });
    if let Err(cause) = verdict {
        panic!("beyond release 0.1.0: broker {id} is not marked, and {cause}");
    }
}
