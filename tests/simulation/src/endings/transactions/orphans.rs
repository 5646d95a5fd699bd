//! A coordinator goes back to an older copy, and so loses a transaction that others have open.
//!
//! The partition and the group must abort it themselves.

use std::collections::BTreeSet;

use guichet_groups::offsets::Commit;
use guichet_groups::transactions::State;
use guichet_model::{Enrolment, Offset};

use super::journal::{Job, journal};
use super::producer::Producer;
use super::readers::read_all;
use super::requests::{Application, ask_for_coordinator, commit_of};
use super::{NO_TIMEOUT_MS, any_protocol, within};
use crate::clients::Partition;
use crate::disk::VOLUMES;
use crate::endings::set_clocks_right;
use crate::machine::{switch_off, switch_on};
use crate::network::on_broker;
use crate::world::broker_count;
use crate::{administrator, nemesis, random};

/// It has one replica, so that its broker's volume alone decides what it holds.
const PARTITION: Partition = Partition { topic: "orphaned", index: 0 };
/// How often a broker looks for orphans, and how old they must be.
const INTERVAL_MS: i64 = 30_000;

pub async fn run() {
    administrator::declare_unreplicated_topic(PARTITION.topic).await;
    let host = administrator::pin(PARTITION).await.brokers[0];
    let application = Application {
        transactional_id: "forgotten",
        group: "forgotten-offsets",
        input: PARTITION,
        protocol: any_protocol(),
        timeout_ms: NO_TIMEOUT_MS,
    };
    let mut producer = Producer::start(application).await;
    commit_one(&mut producer).await;
    producer.until_late_requests_have_arrived().await;
    read_all(PARTITION).await;

    let others = (0..broker_count()).filter(|id| *id != host);
    let copies = Vec::from_iter(others.map(|id| (id, VOLUMES.with(id, |volume| volume.copy()))));
    let orphan = producer.begin();
    producer.write(PARTITION, &[Job::default()]).await.unwrap();
    producer.until_late_requests_have_arrived().await;
    switch_off(0..broker_count()).await;
    for (id, mut copy) in copies {
        copy.lose_power();
        VOLUMES.with(id, |volume| *volume = copy);
        switch_on(id);
    }
    assert_ne!(state_of(application).await, State::Ongoing, "the copies know the transaction");
    switch_on(host);
    leave_offset_pending(application, open_enrolment(host).await, orphan as Offset).await;
    // So that the first look finds both old enough.
    (0..broker_count()).for_each(|id| nemesis::set_clock(id, INTERVAL_MS));

    let ending = async {
        // The marker of the producer's next transaction must not commit the orphan.
        if random::percent(50) {
            producer = Producer::start(application).await;
            commit_one(&mut producer).await;
        }
        let read = read_all(PARTITION).await;
        producer.fetch_offset().await;
        BTreeSet::from_iter(read)
    };
    let read = within(3 * INTERVAL_MS, "hanging transaction: an orphan is not ended", ending).await;
    journal().check_all_or_nothing(&read, &[PARTITION], None);
    set_clocks_right();
}

async fn commit_one(producer: &mut Producer) {
    producer.begin();
    producer.write(PARTITION, &[Job::default()]).await.unwrap();
    producer.commit().await.unwrap();
}

async fn state_of(Application { transactional_id: id, .. }: Application) -> State {
    loop {
        let described = on_broker(ask_for_coordinator(id).await, async move |broker| {
            broker.transactions.describe(id).await.ok()
        });
        match described.await.flatten() {
            Some(transaction) => return transaction.expect("the copies know its id").state(),
            None => random::pause(50..200).await,
        }
    }
}

async fn open_enrolment(host: usize) -> Enrolment {
    loop {
        let producers = on_broker(host, async |broker| {
            broker.partitions.producers(PARTITION.on(&broker)?).await.ok()
        });
        if let Some(producers) = producers.await.flatten() {
            let open = producers.summaries().find_map(|it| it.open);
            return open.expect("the partition keeps the transaction").enrolment;
        }
        random::pause(50..200).await;
    }
}

/// The group's log went back with the coordinator's, so it is given what a newer copy would have.
async fn leave_offset_pending(application: Application, enrolment: Enrolment, offset: Offset) {
    let Application { group, input, .. } = application;
    loop {
        let transaction = Some(enrolment.clone());
        let stored = on_broker(ask_for_coordinator(group).await, async move |broker| {
            let commit = Commit { transaction, ..commit_of(input, offset, &broker)? };
            broker.groups.read_group(group, |it| it.commit_offsets(group, commit)).await.ok()
        });
        if stored.await.flatten().is_some() {
            return;
        }
        random::pause(50..200).await;
    }
}
