//! Producers and readers. They know no more than real ones, and record all that they see.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use guichet_history::{Event, Job, Place};
use guichet_model::{LogId, Offset, Refusal, TopicPartition};
use guichet_node::{Appended, Broker};
use guichet_records::{Batch, BatchBuilder, Compression, NewRecord, RecordHeader, Rules};

use crate::network::on_broker;
use crate::random;
use crate::scenarios::{Scenario, scenario};
use crate::world::{broker_count, now_ms, record, world};

const CODECS: [Compression; 4] =
    [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
/// More than the journal takes.
pub const LARGE_BYTES: usize = 300 << 10;

/// What follows a job's name.
#[derive(Clone, Copy)]
pub enum Payload {
    /// Mostly a little, in any codec. These jobs have keys, and some have delays.
    Mixed,
    Blank(usize, Compression),
    Random(usize),
    /// Nothing. The job is due in so many milliseconds.
    Delayed(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub topic: &'static str,
    pub index: i32,
}

impl Partition {
    pub fn name(self) -> String {
        format!("{}-{}", self.topic, self.index)
    }

    pub fn on(self, broker: &Broker) -> Option<TopicPartition> {
        Some(TopicPartition {
            topic: broker.metadata().topic(self.topic)?.id,
            partition: self.index,
        })
    }

    pub fn at(self, offset: Offset) -> Place {
        Place { partition: self.name(), offset }
    }

    /// Whom some broker takes for the leader. It may well be wrong.
    pub async fn ask_for_leader(self) -> usize {
        loop {
            match self.leader_according_to(random::below(broker_count())).await {
                Some(leader) => return leader,
                None => random::pause(20..100).await,
            }
        }
    }

    pub async fn leader_according_to(self, broker: usize) -> Option<usize> {
        let leader = on_broker(broker, async move |broker| {
            broker.cluster.partition_leader(self.on(&broker)?)
        });
        Some(leader.await??.broker.0.into())
    }

    pub async fn until_led_by(self, broker: usize) {
        while self.leader_according_to(broker).await != Some(broker) {
            random::pause(50..200).await;
        }
    }

    /// Waits until it is not moving.
    pub async fn locate(self) -> Location {
        loop {
            let location = on_broker(self.ask_for_leader().await, async move |broker| {
                let (id, metadata) =
                    (self.on(&broker)?, broker.cluster.sync_metadata().await.ok()?);
                let placement = metadata.partition(id).filter(|it| !it.moving)?;
                let start_offset = broker.partitions.confirmed_bounds(id).await.ok()?.start_offset;
                let brokers = placement.brokers().map(|id| id.0.into()).collect();
                Some(Location { log: placement.log, brokers, start_offset })
            });
            if let Some(location) = location.await.flatten() {
                return location;
            }
        }
    }
}

pub struct Location {
    pub log: LogId,
    /// The preferred leader first.
    pub brokers: Vec<usize>,
    pub start_offset: Offset,
}

/// A value is its job's name and padding, so that entries span sectors.
pub fn jobs_in(batch: Bytes) -> Vec<(Offset, Job)> {
    let mut jobs = Vec::new();
    for batch in guichet_records::split(batch).unwrap() {
        batch.verify_checksum().unwrap();
        for record in batch.open().unwrap().records().map(Result::unwrap) {
            let name = record.value.unwrap().split(|byte| *byte == b' ').next().unwrap();
            jobs.push((record.offset, str::from_utf8(name).unwrap().into()));
        }
    }
    jobs
}

/// Goes on while `wants_more`, which is told how many jobs have been sent. Pipelines up to three
/// batches, and sends each again until it is confirmed.
pub async fn produce(partition: Partition, payload: Payload, wants_more: impl Fn(i32) -> bool) {
    let (mut restores, mut producer) = (restore_count(), Producer::new(partition).await);
    while wants_more(producer.sequence) || !producer.unconfirmed.is_empty() {
        // Its sequence may now have a gap.
        if restore_count() != restores {
            (restores, producer) = (restore_count(), Producer::new(partition).await);
            continue;
        }
        while wants_more(producer.sequence) && producer.unconfirmed.len() <= random::below(3) {
            producer.add_batch(payload);
        }
        producer.try_to_confirm().await;
        if matches!(payload, Payload::Mixed) {
            // Now and then long enough for the log to go to rest.
            random::pause(if random::percent(1) { 5_000..7_000 } else { 10..400 }).await;
        }
    }
}

fn restore_count() -> u32 {
    world().restores
}

/// An idempotent producer of one partition.
pub struct Producer {
    name: u64,
    id: i64,
    partition: Partition,
    leader: usize,
    sequence: i32,
    unconfirmed: VecDeque<(Batch, Vec<Job>)>,
}

impl Producer {
    pub async fn new(partition: Partition) -> Self {
        static PRODUCERS: AtomicU64 = AtomicU64::new(0);
        let name = PRODUCERS.fetch_add(1, Ordering::Relaxed);
        let id = new_producer_id().await;
        let leader = partition.ask_for_leader().await;
        Self { name, id, partition, leader, sequence: 0, unconfirmed: VecDeque::new() }
    }

    /// Returns its jobs.
    pub fn add_batch(&mut self, payload: Payload) -> Vec<Job> {
        let header =
            guichet_records::Producer { id: self.id, epoch: 0, base_sequence: self.sequence };
        let (batch, jobs) = new_batch(self.name, header, payload);
        self.sequence += batch.header().record_count();
        self.unconfirmed.push_back((batch, jobs.clone()));
        jobs
    }

    /// Returns once every batch is confirmed.
    pub async fn flush(&mut self) {
        while !self.unconfirmed.is_empty() {
            self.try_to_confirm().await;
        }
    }

    /// Sends the unconfirmed batches, and returns the offsets of those that were stored. They stay
    /// unconfirmed, as if the answer were lost.
    pub async fn send(&self) -> Vec<Offset> {
        let answers = self.send_to(self.leader).await.into_iter();
        answers.map_while(Result::ok).map(|appended| appended.base_offset).collect()
    }

    pub async fn send_to(&self, broker: usize) -> Vec<Result<Appended, Refusal>> {
        let batches: Vec<_> = self.unconfirmed.iter().map(|(batch, _)| batch.clone()).collect();
        let partition = self.partition;
        let answers = on_broker(broker, async move |broker| {
            let id = partition.on(&broker)?;
            let appends =
                batches.into_iter().map(|batch| broker.partitions.produce(id, validated(batch)));
            Some(futures::future::join_all(appends).await)
        });
        answers.await.flatten().unwrap_or_default()
    }

    /// As when a broker has named this leader.
    pub fn turn_to(&mut self, leader: usize) {
        self.leader = leader;
    }

    async fn try_to_confirm(&mut self) {
        for base_offset in self.send().await {
            for (offset, job) in (base_offset..).zip(self.unconfirmed.pop_front().unwrap().1) {
                record(Event::Confirmed { job, place: self.partition.at(offset) });
            }
        }
        if !self.unconfirmed.is_empty() {
            self.leader = self.partition.ask_for_leader().await;
        }
    }
}

pub async fn new_producer_id() -> i64 {
    loop {
        let asking = on_broker(random::below(broker_count()), async |broker| {
            broker.partitions.new_producer_id().await
        });
        if let Some(Ok(id)) = asking.await {
            return id;
        }
    }
}

pub fn validated(batch: Batch) -> guichet_records::Validated {
    guichet_records::validate(batch.into_bytes(), &Rules::default()).unwrap()
}

fn new_batch(
    name: u64,
    producer: guichet_records::Producer,
    payload: Payload,
) -> (Batch, Vec<Job>) {
    let is_mixed = matches!(payload, Payload::Mixed);
    let compression = match payload {
        Payload::Mixed if random::percent(30) => CODECS[random::below(CODECS.len())],
        Payload::Blank(_, compression) => compression,
        Payload::Mixed | Payload::Random(_) | Payload::Delayed(_) => Compression::None,
    };
    let mut batch = BatchBuilder::new().producer(producer).compression(compression);
    let mut jobs = Vec::new();
    for sequence in (producer.base_sequence..).take(1 + random::below(3)) {
        let job = format!("{name}/{sequence}");
        let key = is_mixed.then(|| format!("key {}", random::below(12)));
        let not_before_ms = match payload {
            Payload::Mixed if random::percent(10) => Some(now_ms() + random::below(2_000) as i64),
            Payload::Delayed(ms) => Some(now_ms() + ms),
            _ => None,
        };
        let due = not_before_ms.map(|ms| ms.to_string());
        let header = due
            .iter()
            .map(|due| RecordHeader { key: b"guichet-deliver-at", value: Some(due.as_bytes()) });
        batch.push(NewRecord {
            timestamp: now_ms(),
            key: key.as_deref().map(str::as_bytes),
            value: Some(&[job.as_bytes(), b" ", &padding(payload)].concat()),
            headers: &header.collect::<Vec<_>>(),
        });
        jobs.push(job.clone());
        record(Event::Sent { job, producer: name.to_string(), key, not_before_ms });
    }
    (batch.finish(), jobs)
}

fn padding(payload: Payload) -> Vec<u8> {
    match payload {
        Payload::Mixed if scenario() == Scenario::FlippedLength && random::percent(1) => {
            vec![b' '; LARGE_BYTES]
        }
        Payload::Mixed => vec![b' '; random::below(600)],
        Payload::Blank(bytes, _) => vec![b' '; bytes],
        Payload::Delayed(_) => Vec::new(),
        Payload::Random(bytes) => {
            let mut padding = vec![0; bytes];
            random::fill(&mut padding);
            padding
        }
    }
}

/// Follows a partition, and now and then reads it again from its start.
pub async fn read(partition: Partition) {
    let (mut offset, mut leader) = (None, partition.ask_for_leader().await);
    loop {
        let fetched = on_broker(leader, async move |broker| {
            let id = partition.on(&broker)?;
            broker
                .partitions
                .read(
                    id,
                    offset.unwrap_or(broker.partitions.bounds(id).ok()?.start_offset),
                    8 << 10,
                    None,
                )
                .await
                .ok()
        });
        let Some(fetched) = fetched.await.flatten() else {
            (offset, leader) = (None, partition.ask_for_leader().await);
            continue;
        };
        for batch in fetched.batches {
            offset = Some(Batch::new(batch.clone()).unwrap().header().next_offset());
            for (offset, job) in jobs_in(batch) {
                record(Event::Read { job, place: partition.at(offset) });
            }
        }
        offset = offset.filter(|_| random::percent(95));
        random::pause(100..800).await;
    }
}
