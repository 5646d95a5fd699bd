//! What every part of the simulation can see: the time, the machines, the faults and the history.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use guichet_history::Event;
use guichet_model::FeatureLevel;
use parking_lot::{Mutex, MutexGuard};

use crate::machine::Process;

/// How far each runtime runs before the next has its turn.
pub const STEP: Duration = Duration::from_millis(5);
const START_MS: i64 = 1_800_000_000_000;

#[derive(Default)]
pub struct World {
    pub elapsed_ms: i64,
    pub founding_level: FeatureLevel,
    pub machines: Vec<Machine>,
    /// Directions in which nothing gets through, as (from, to).
    pub cuts: BTreeSet<(usize, usize)>,
    /// The percentage of Raft's messages that are lost, repeated or held back.
    pub message_fault_percent: u64,
    pub max_delay_ms: u64,
    pub preemption: Preemption,
    /// The furthest that any broker's clock has been ahead.
    pub skew_ms: i64,
    /// How often the volumes have been restored from copies.
    pub restores: u32,
    pub history: Vec<Event>,
}

/// How often a task that goes from one lock to the next lets others run first, and for how long.
#[derive(Clone, Copy, Default)]
pub struct Preemption {
    pub percent: u64,
    pub max_ms: u64,
}

#[derive(Default)]
pub struct Machine {
    pub process: Option<Arc<Process>>,
    /// What the broker should be doing. The stepping loop makes it so.
    pub desired: DesiredState,
    /// Of the release that it starts next.
    pub supported_level: FeatureLevel,
    pub clock_offset_ms: i64,
    /// When each earlier offset ended, and what it was.
    pub past_offsets: Vec<(i64, i64)>,
    pub disk_hangs: bool,
    /// When it was last frozen, or its disk hung.
    pub stalled_ms: i64,
    /// Whether the next stop also loses what was not synced, and leaves its peers unanswered.
    pub loses_power: bool,
    pub wipe: bool,
    /// While somebody is at its volume, it does not start, whatever is wanted.
    pub is_switched_off: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DesiredState {
    #[default]
    Running,
    Frozen,
    Down,
}

/// Never hold it across an `await`, or a call into a broker.
pub fn world() -> MutexGuard<'static, World> {
    static WORLD: LazyLock<Mutex<World>> = LazyLock::new(Mutex::default);
    WORLD.lock()
}

pub fn now_ms() -> i64 {
    START_MS + world().elapsed_ms
}

/// The least and the most that the clocks of these brokers have read since a moment.
pub fn clock_readings(
    brokers: impl IntoIterator<Item = usize>,
    since_ms: i64,
) -> RangeInclusive<i64> {
    let (now_ms, mut least, mut most) = (now_ms(), i64::MAX, i64::MIN);
    for id in brokers {
        let (machine, mut from_ms) = (&world().machines[id], since_ms);
        let offsets =
            machine.past_offsets.iter().copied().chain([(now_ms, machine.clock_offset_ms)]);
        for (until_ms, offset_ms) in offsets.filter(|(until_ms, _)| *until_ms >= since_ms) {
            (least, most) = (least.min(from_ms + offset_ms), most.max(until_ms + offset_ms));
            from_ms = until_ms;
        }
    }
    least..=most
}

/// How far apart any two clocks have been since a moment, or one from itself.
pub fn clock_spread_ms(since_ms: i64) -> i64 {
    let mut offsets = BTreeSet::new();
    for machine in &world().machines {
        let past = machine.past_offsets.iter().filter(|(until_ms, _)| *until_ms >= since_ms);
        offsets.extend(past.map(|it| it.1).chain([machine.clock_offset_ms]));
    }
    offsets.last().unwrap() - offsets.first().unwrap()
}

pub fn record(event: Event) {
    tracing::debug!("{event:?}");
    world().history.push(event);
}

pub fn broker_count() -> usize {
    world().machines.len()
}

pub async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        tokio::time::sleep(STEP * 2).await;
    }
}
