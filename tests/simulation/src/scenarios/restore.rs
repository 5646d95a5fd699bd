//! Every volume is copied, some seconds apart, and later all of them are put back.
//!
//! Every promise must hold for what was confirmed before the first copy or after the restore.

use futures::FutureExt;
use guichet_history::Event;
use guichet_model::LogId;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::clients::Partition;
use crate::disk::VOLUMES;
use crate::machine::{open_copy, read_log, switch_off, switch_on};
use crate::network::on_broker;
use crate::scenarios::{Scenario, scenario};
use crate::world::{STEP, broker_count, now_ms, record, world};
use crate::{administrator, random};

pub async fn copy_and_restore(dead_letters: Partition) {
    // The topic comes with the first letter, and every broker may be down by the end.
    let letters = AbortOnDropHandle::new(tokio::spawn(until_placed(dead_letters)));
    let mut changes = JoinSet::new();
    changes.spawn(async {
        loop {
            administrator::change_metadata().await;
            random::pause(100..600).await;
            if random::percent(10) {
                administrator::declare_topic(&format!("made-at-{}", now_ms()), 1, &[]).await;
            }
        }
    });
    random::pause(500..3_000).await;
    record(Event::CopyingBegan);
    let mut copies = Vec::new();
    let oldest_first = random::shuffled(broker_count());
    let last = (scenario() == Scenario::OlderCopiesFirst).then(|| oldest_first[broker_count() - 1]);
    for &id in &oldest_first {
        if last == Some(id) {
            declare_topic_on(id, "only-in-the-newest-copy").await;
        }
        tracing::info!(broker = id, "its volume is copied");
        copies.push((id, VOLUMES.with(id, |volume| volume.copy())));
        random::pause(0..2_500).await;
    }
    changes.shutdown().await;

    switch_off(0..broker_count()).await;
    // Until every client has recorded what it saw, and has given up what it held.
    random::pause(3_000..3_001).await;
    let letters = letters.now_or_never().map(Result::unwrap);
    for (id, mut copy) in copies {
        // A letter may be lost with the copies, while the note that it was written is not.
        // They are read from a copy, since the volume may have a fault waiting.
        let read = |log| read_log(&open_copy(id, |_| ()).ok()?, log).ok();
        let written = letters.and_then(read).unwrap_or_default();
        written.into_iter().for_each(|(_, job)| record(Event::DeadLettered { job }));
        copy.lose_power();
        VOLUMES.with(id, |volume| *volume = copy);
    }
    tracing::info!("the copies are restored");
    record(Event::Restored);
    world().restores += 1;
    // The older copies may elect a leader that lacks what the newest has applied.
    let is_in_order = last.is_some() || random::percent(50);
    for id in if is_in_order { oldest_first } else { random::shuffled(broker_count()) } {
        if last == Some(id) {
            // Their log then has other entries where the newest has the topic.
            for _ in 0..random::within(1..30) {
                administrator::change_metadata().await;
            }
        }
        switch_on(id);
        random::pause(0..4_000).await;
    }
    // Its logs may get the ids of lost ones, whose files are on the newer copies.
    administrator::declare_topic("made-later", 2, &[]).await;
}

/// Returns once this broker has applied it, and has had time to note that on its disk.
async fn declare_topic_on(id: usize, name: &'static str) {
    administrator::declare_topic(name, 1, &[]).await;
    while on_broker(id, async move |broker| broker.metadata().topic(name).is_some()).await
        != Some(true)
    {
        random::pause(50..200).await;
    }
    random::pause(1_000..1_500).await;
}

async fn until_placed(partition: Partition) -> LogId {
    loop {
        match log_of(partition) {
            Some(log) => return log,
            None => tokio::time::sleep(STEP).await,
        }
    }
}

fn log_of(partition: Partition) -> Option<LogId> {
    let processes: Vec<_> = world().machines.iter().filter_map(|it| it.process.clone()).collect();
    let mut brokers = processes.iter().filter_map(|process| process.serving.get());
    brokers.find_map(|(broker, _)| broker.metadata().partition_log(partition.on(broker)?))
}
