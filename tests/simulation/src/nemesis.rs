//! The faults. They overlap freely, but only one disk ever loses synced data, since a majority must not.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::task::JoinSet;

use crate::clients::Partition;
use crate::disk::{FreeSpace, VOLUMES};
use crate::scenarios::{Scenario, flipped_length, scenario};
use crate::world::{DesiredState, broker_count, now_ms, world};
use crate::{administrator, random};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    PowerCut,
    /// In the middle of a write, a roll or a checkpoint.
    CrashMidway,
    PowerCutEverywhere,
    Terminate,
    Freeze,
    CutOneWay,
    Isolate,
    /// Frozen until it has a successor, and then cut off, so that it goes on believing that it leads.
    Depose,
    FlakyNetwork,
    ClockJump,
    FailedSync,
    HungDisk,
    FullDisk,
    FlippedBit,
    Wipe,
    Move,
}

const FAULTS: [Fault; 17] = {
    use Fault::*;
    [
        Kill,
        PowerCut,
        CrashMidway,
        PowerCutEverywhere,
        Terminate,
        Freeze,
        CutOneWay,
        Isolate,
        Depose,
        FlakyNetwork,
        ClockJump,
        FailedSync,
        HungDisk,
        FullDisk,
        FlippedBit,
        Wipe,
        Move,
    ]
};

impl Fault {
    /// A scenario spends the one loss of data that a run can bear, or counts on the room that is left.
    fn suits(self, scenario: Scenario) -> bool {
        match self {
            Self::FlippedBit | Self::Wipe => {
                !scenario.destroys_data() && !scenario.has_small_disks()
            }
            Self::Move | Self::FullDisk => !scenario.has_small_disks(),
            _ => true,
        }
    }
}

static DATA_WAS_DESTROYED: AtomicBool = AtomicBool::new(false);
static A_BIT_WAS_FLIPPED: AtomicBool = AtomicBool::new(false);

/// If so, one disk may hold damage that nothing has read yet.
pub fn flipped_a_bit() -> bool {
    A_BIT_WAS_FLIPPED.load(Ordering::Relaxed)
}

/// Returns once every fault is over.
pub async fn run(partitions: &'static [Partition], until_ms: i64) {
    // A few kinds in each run reach deeper than all of them in every run.
    let kinds = random::shuffled(FAULTS.len()).into_iter().map(|at| FAULTS[at]);
    let kinds: Vec<_> =
        kinds.filter(|it| it.suits(scenario())).take(2 + random::below(5)).collect();
    let longest_pause_ms = random::within(400..2_500);
    let mut faults = JoinSet::new();
    if scenario() == Scenario::FlippedLength {
        A_BIT_WAS_FLIPPED.store(true, Ordering::Relaxed);
        faults.spawn(async move {
            random::pause(0..(until_ms - now_ms()) as u64).await;
            flipped_length::flip_a_length(random::below(broker_count())).await;
        });
    }
    while now_ms() < until_ms {
        let partition = partitions[random::below(partitions.len())];
        faults.spawn(inject(kinds[random::below(kinds.len())], partition));
        random::pause(0..longest_pause_ms).await;
    }
    faults.join_all().await;
    for id in 0..broker_count() {
        VOLUMES.with(id, |volume| (volume.crashes_after, volume.next_sync_fails) = (None, false));
    }
}

async fn inject(fault: Fault, partition: Partition) {
    let leader =
        tokio::time::timeout(std::time::Duration::from_millis(100), partition.ask_for_leader());
    let id =
        leader.await.ok().filter(|_| random::percent(50)).unwrap_or(random::below(broker_count()));
    let a_while = random::pause(if random::percent(10) { 4_000..12_000 } else { 20..3_500 });
    tracing::info!(broker = id, "fault: {fault:?}");
    match fault {
        Fault::Kill => kill(id, a_while).await,
        Fault::PowerCut => keep(&[id], DesiredState::Down, true, a_while).await,
        Fault::PowerCutEverywhere => {
            keep(
                &Vec::from_iter(0..broker_count()),
                DesiredState::Down,
                true,
                random::pause(20..500),
            )
            .await;
        }
        Fault::Freeze => freeze(id, a_while).await,
        Fault::CrashMidway => {
            world().machines[id].loses_power = random::percent(60);
            VOLUMES.with(id, |volume| volume.crashes_after = Some(random::within(0..40)));
        }
        Fault::Terminate => terminate(id, a_while).await,
        Fault::CutOneWay if random::percent(50) => {
            cut(vec![(id, random::below(broker_count()))], a_while).await;
        }
        Fault::CutOneWay => {
            cut((0..broker_count()).map(|other| (other, id)).collect(), a_while).await
        }
        Fault::Isolate => isolate(id, a_while).await,
        Fault::Depose => {
            let frozen = freeze(id, random::pause(2_000..4_000));
            isolate(id, async { (frozen.await, a_while.await) }).await;
        }
        Fault::FlakyNetwork => {
            world().message_fault_percent = random::within(1..40);
            world().max_delay_ms = random::within(0..200);
            a_while.await;
            world().message_fault_percent = 0;
            world().max_delay_ms = 0;
        }
        // docs/placement.md asks that no clock is behind another's past after a restore, which takes 3 s.
        Fault::ClockJump if scenario().restores_copies() => {
            set_clock(id, random::within(0..2_000) as i64 - 1_000);
        }
        Fault::ClockJump => set_clock(id, random::within(0..10_000) as i64 - 5_000),
        Fault::FailedSync => VOLUMES.with(id, |volume| volume.next_sync_fails = true),
        Fault::HungDisk => {
            world().machines[id].disk_hangs = true;
            a_while.await;
            world().machines[id].disk_hangs = false;
        }
        Fault::FullDisk => {
            let room = if random::percent(60) { FreeSpace::Low } else { FreeSpace::None };
            VOLUMES.with(id, |volume| volume.free_space = room);
            a_while.await;
            VOLUMES.with(id, |volume| volume.free_space = FreeSpace::Plenty);
        }
        Fault::FlippedBit | Fault::Wipe if DATA_WAS_DESTROYED.swap(true, Ordering::Relaxed) => {}
        Fault::FlippedBit => {
            A_BIT_WAS_FLIPPED.store(true, Ordering::Relaxed);
            let path = VOLUMES.with(id, |volume| volume.flip_a_bit());
            tracing::info!(broker = id, "a bit is flipped in {path}");
        }
        Fault::Wipe => wipe(id, a_while).await,
        // docs/placement.md asks that nothing moves between the copies: a log could lose its majority.
        Fault::Move if scenario().restores_copies() && world().restores == 0 => {}
        Fault::Move => {
            let brokers = random::shuffled(broker_count());
            let count = 3 + random::below(brokers.len() - 2);
            administrator::place(partition.topic, partition.index as u32, &brokers[..count]).await;
        }
    }
}

/// In any of the ways that a process ends. `meanwhile` is done while it is down.
pub async fn restart(id: usize, meanwhile: impl FnOnce()) {
    if random::percent(60) {
        crate::network::on_broker(id, async |broker| broker.hand_over().await).await;
    }
    let down = async {
        meanwhile();
        random::pause(20..500).await;
    };
    keep(&[id], DesiredState::Down, random::percent(20), down).await;
}

pub fn set_clock(id: usize, offset_ms: i64) {
    let (now_ms, mut world) = (now_ms(), world());
    world.skew_ms = world.skew_ms.max(offset_ms);
    let machine = &mut world.machines[id];
    let past_ms = std::mem::replace(&mut machine.clock_offset_ms, offset_ms);
    machine.past_offsets.push((now_ms, past_ms));
}

pub async fn kill(id: usize, a_while: impl Future) {
    keep(&[id], DesiredState::Down, false, a_while).await;
}

pub async fn terminate(id: usize, a_while: impl Future) {
    crate::network::on_broker(id, async |broker| broker.hand_over().await).await;
    kill(id, a_while).await;
}

pub async fn wipe(id: usize, a_while: impl Future) {
    world().machines[id].wipe = true;
    kill(id, a_while).await;
}

pub async fn freeze(id: usize, a_while: impl Future) {
    keep(&[id], DesiredState::Frozen, false, a_while).await;
}

/// From the other brokers. Clients still reach it.
pub async fn isolate(id: usize, a_while: impl Future) {
    let links = (0..broker_count()).flat_map(|other| [(id, other), (other, id)]);
    cut(links.collect(), a_while).await;
}

/// Each link is one direction, as (from, to).
pub async fn cut(links: Vec<(usize, usize)>, a_while: impl Future) {
    world().cuts.extend(&links);
    a_while.await;
    world().cuts.retain(|link| !links.contains(link));
}

async fn keep(ids: &[usize], state: DesiredState, loses_power: bool, a_while: impl Future) {
    for id in ids {
        let machine = &mut world().machines[*id];
        machine.desired = state;
        machine.loses_power |= loses_power;
        // At once, so that an overlapping fault cannot call the stop off.
        if state == DesiredState::Down {
            VOLUMES.with(*id, |volume| volume.mounted = false);
        }
    }
    a_while.await;
    ids.iter().for_each(|id| world().machines[*id].desired = DesiredState::Running);
}
