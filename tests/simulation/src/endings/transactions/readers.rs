//! Those who must get only what is committed: a consumer, a worker, and a fetch of offsets.

use std::collections::{BTreeMap, BTreeSet};

use guichet_cluster::settings::IsolationLevel;
use guichet_model::Offset;
use guichet_node::{Bounds, Fetched, Read};
use guichet_records::Batch;

use super::journal::{RecordId, journal};
use super::requests::{Application, ask_for_coordinator};
use crate::clients::{Partition, jobs_in};
use crate::endings::member::Member;
use crate::network::on_broker;
use crate::random;
use crate::workers::{ACCEPT, RELEASE};

/// Follows a partition, and now and then goes back to any offset.
pub async fn follow(partition: Partition) {
    let mut offset = 0;
    loop {
        fetch(partition, &mut offset).await;
        if random::percent(5) {
            offset = random::within(0..offset as u64 + 1) as Offset;
        }
        random::pause(20..300).await;
    }
}

/// Returns its end, once no transaction is open in it.
pub async fn until_stable(partition: Partition) -> Offset {
    loop {
        let bounds = on_broker(partition.ask_for_leader().await, async move |broker| {
            broker.partitions.confirmed_bounds(partition.on(&broker)?).await.ok()
        });
        match bounds.await.flatten() {
            Some(Bounds { stable_offset, end_offset, .. }) if stable_offset == end_offset => {
                return end_offset;
            }
            _ => random::pause(100..500).await,
        }
    }
}

pub async fn read_all(partition: Partition) -> Vec<RecordId> {
    let (end_offset, mut offset, mut read) = (until_stable(partition).await, 0, Vec::new());
    while offset < end_offset {
        read.extend(fetch(partition, &mut offset).await);
    }
    read
}

async fn fetch(partition: Partition, offset: &mut Offset) -> Vec<RecordId> {
    let (max_bytes, isolation) = (1 << random::within(7..14), IsolationLevel::ReadCommitted);
    let read = Read { offset: *offset, max_bytes, isolation };
    let fetched = on_broker(partition.ask_for_leader().await, async move |broker| {
        let id = partition.on(&broker)?;
        let offset = read.offset.max(broker.partitions.bounds(id).ok()?.start_offset);
        let read = Read { offset, ..read };
        broker.partitions.read_unless_over(usize::MAX, id, read, None).await.ok()?
    });
    let Some(fetched) = fetched.await.flatten() else { return Vec::new() };
    let records = as_a_stock_client(fetched, offset);
    records.iter().for_each(|&(at, id)| journal().note_read(id, at));
    records.into_iter().map(|(_, id)| id).collect()
}

/// It knows nothing but this reply: a producer is skipped from where the list says to its marker.
fn as_a_stock_client(fetched: Fetched, position: &mut Offset) -> Vec<(Offset, RecordId)> {
    let (mut listed, mut skipped, mut records) = (fetched.aborted, BTreeSet::new(), Vec::new());
    for bytes in fetched.batches {
        let batch = Batch::new(bytes.clone()).unwrap();
        let header = batch.header();
        let begun = listed.extract_if(.., |it| it.first_offset <= header.last_offset());
        skipped.extend(begun.map(|it| it.producer_id));
        if batch.is_abort().unwrap() {
            skipped.remove(&header.producer_id());
        } else if !header.is_control() && !skipped.contains(&header.producer_id()) {
            let new = jobs_in(bytes).into_iter().filter(|(at, _)| at >= position);
            records.extend(new.map(|(at, name)| (at, name.parse().unwrap())));
        }
        *position = header.next_offset().max(*position);
    }
    records
}

/// The one worker of its group on this partition.
pub async fn work(group: &'static str, partition: &'static Partition, key_order: bool) {
    let mut member = Member::of_named_jobs(group, std::slice::from_ref(partition));
    let (mut verdicts, mut last_of_key) = (Vec::new(), BTreeMap::new());
    loop {
        let answer = member.exchange(&verdicts, random::within(3..12)).await;
        for (&(_, offset), name) in answer.jobs.iter().zip(&answer.names) {
            let key = journal().note_run(name.parse().unwrap(), offset as Offset, group);
            let last = last_of_key.insert(key, offset).filter(|_| key_order);
            assert!(last <= Some(offset), "passed its key: {last:?} went before {offset}");
        }
        let verdict = |job| (job, if random::percent(5) { RELEASE } else { ACCEPT });
        verdicts = answer.jobs.into_iter().map(verdict).collect();
    }
}

/// Waits while a transaction may yet change it, as with `require_stable`.
pub async fn stable_offset_of(Application { group, input, .. }: Application) -> Option<Offset> {
    loop {
        let fetched = on_broker(ask_for_coordinator(group).await, async move |broker| {
            let offsets = broker.groups.fetch_offsets(group, None).await.ok()?;
            let id = input.on(&broker).filter(|it| !offsets.unstable().contains(it))?;
            Some(offsets.select(Some(&[id].into())).pop().map(|(_, it)| it.offset))
        });
        match fetched.await.flatten() {
            Some(offset) => return offset,
            None => random::pause(20..300).await,
        }
    }
}
