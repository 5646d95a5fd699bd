//! One instance of a transactional producer.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use guichet_model::ProducerEpoch;
use guichet_records::{BatchBuilder, Compression, DEDUP_ID_HEADER, NewRecord, RecordHeader};
use tokio::task::JoinSet;

use super::journal::{Instance, Job, Outcome, RecordId, TransactionId, journal};
use super::readers::stable_offset_of;
use super::requests::{Application, Call, Protocol, Refused, Reply, Request};
use crate::clients::Partition;
use crate::random;
use crate::world::now_ms;

pub struct Producer {
    pub application: Application,
    instance: Instance,
    epoch: ProducerEpoch,
    sequences: BTreeMap<Partition, i32>,
    transaction: TransactionId,
    /// What an older client has added to that.
    added: BTreeSet<Partition>,
    /// Requests that are held up in the network.
    late: JoinSet<()>,
    /// Follows the number in each value.
    pub padding: usize,
}

impl Producer {
    /// Fences the instance before it.
    pub async fn start(application: Application) -> Self {
        let (producer, call) = (ProducerEpoch { id: -1, epoch: -1 }, Call::Init { is_new: true });
        let started = Request { application, producer, call }.send().await;
        let Reply::Producer(epoch) = started.expect("a new instance is never refused") else {
            unreachable!()
        };
        let instance = journal().add_instance(application.transactional_id);
        let (sequences, transaction, added, late, padding) = Default::default();
        Self { application, instance, epoch, sequences, transaction, added, late, padding }
    }

    /// Aborts what is open, and takes a new epoch. Only an instance that is fenced is refused.
    pub async fn recover(&mut self) -> Result<(), Refused> {
        let was_fenced = journal().is_fenced(self.instance);
        self.send(Call::Init { is_new: false }).await?;
        assert!(!was_fenced, "not fenced: {:?} got a new epoch", self.instance);
        Ok(())
    }

    /// As an application does to learn where it is to go on.
    pub async fn fetch_offset(&self) {
        let before = journal().transaction_count();
        let offset = stable_offset_of(self.application).await;
        journal().note_fetched(self.instance, before, offset);
    }

    pub fn begin(&mut self) -> TransactionId {
        self.transaction = journal().begin(self.instance);
        self.added.clear();
        self.transaction
    }

    pub async fn write(&mut self, partition: Partition, jobs: &[Job]) -> Result<(), Refused> {
        let (call, records) = self.prepare_batch(partition, jobs).await?;
        let Reply::Stored(base_offset) = self.send(call).await? else { unreachable!() };
        (base_offset..).zip(records).for_each(|(at, id)| journal().note_offset_of(id, at));
        Ok(())
    }

    /// The producer gives up on the batch, which is still on its way.
    pub async fn write_late(&mut self, partition: Partition, jobs: &[Job]) -> Result<(), Refused> {
        let (call, _) = self.prepare_batch(partition, jobs).await?;
        self.send_late(call);
        Ok(())
    }

    pub async fn commit_offset(&mut self) -> Result<(), Refused> {
        let call = self.prepare_offset().await?;
        self.send(call).await.map(drop)
    }

    pub async fn commit_offset_late(&mut self) -> Result<(), Refused> {
        let call = self.prepare_offset().await?;
        self.send_late(call);
        Ok(())
    }

    pub async fn commit(&mut self) -> Result<(), Refused> {
        let was_fenced = journal().is_fenced(self.instance);
        journal().note_outcome(self.transaction, Outcome::Unknown);
        let ended = self.send(Call::End { commits: true }).await;
        let outcome = match &ended {
            Ok(_) => Outcome::Committed,
            Err(refused) if refused.was_retried && !was_fenced => Outcome::Unknown,
            Err(_) => Outcome::Refused,
        };
        assert!(!was_fenced || ended.is_err(), "not fenced: {:?} committed", self.instance);
        journal().note_outcome(self.transaction, outcome);
        ended.map(drop)
    }

    /// It never learns what came of that.
    pub fn commit_late(&mut self) {
        journal().note_outcome(self.transaction, Outcome::Unknown);
        self.send_late(Call::End { commits: true });
    }

    pub async fn abort(&mut self) -> Result<(), Refused> {
        self.send(Call::End { commits: false }).await.map(drop)
    }

    pub async fn until_late_requests_have_arrived(&mut self) {
        std::mem::take(&mut self.late).join_all().await;
    }

    async fn prepare_batch(
        &mut self,
        partition: Partition,
        jobs: &[Job],
    ) -> Result<(Call, Vec<RecordId>), Refused> {
        if self.application.protocol == Protocol::Older && self.added.insert(partition) {
            self.send(Call::AddPartition(partition)).await?;
        }
        let (ProducerEpoch { id, epoch }, next) =
            (self.epoch, self.sequences.entry(partition).or_default());
        let base_sequence = std::mem::replace(next, *next + jobs.len() as i32);
        let is_compressed = self.padding == 0 && random::percent(20);
        let mut batch = BatchBuilder::new()
            .producer(guichet_records::Producer { id, epoch, base_sequence })
            .compression(if is_compressed { Compression::Lz4 } else { Compression::None })
            .transactional();
        let mut records = Vec::new();
        for job in jobs {
            let record = journal().add_record(self.transaction, partition, *job);
            let headers = [
                (DEDUP_ID_HEADER, job.dedup_id.map(|it| it.to_string())),
                ("guichet-priority", job.priority.map(|it| it.to_string())),
                ("guichet-delay", job.delay_ms.map(|it| format!("{it}ms"))),
            ];
            let headers = headers.iter().filter(|(_, value)| value.is_some());
            let headers = headers.map(|(name, value)| RecordHeader {
                key: name.as_bytes(),
                value: value.as_deref().map(str::as_bytes),
            });
            batch.push(NewRecord {
                timestamp: now_ms(),
                key: Some(job.key.to_string().as_bytes()),
                value: Some(&[record.to_string().into_bytes(), vec![b' '; self.padding]].concat()),
                headers: &headers.collect::<Vec<_>>(),
            });
            records.push(record);
        }
        Ok((Call::Produce(partition, batch.finish()), records))
    }

    async fn prepare_offset(&mut self) -> Result<Call, Refused> {
        if self.application.protocol == Protocol::Older {
            self.send(Call::AddOffsets).await?;
        }
        journal().add_offset(self.transaction);
        Ok(Call::CommitOffset(self.transaction as i64))
    }

    async fn send(&mut self, call: Call) -> Result<Reply, Refused> {
        let reply = self.request(call.clone()).send().await?;
        // Of an older client's requests, only a batch tells which transaction it was stored in.
        let may_come_again = match call {
            Call::Produce(..) => true,
            _ => self.application.protocol == Protocol::Second,
        };
        if may_come_again && random::percent(20) {
            self.send_late(call);
        }
        if let Reply::Producer(epoch) = reply {
            assert_ne!(epoch, self.epoch, "epoch not raised: for {:?}", self.instance);
            self.epoch = epoch;
            self.sequences.clear();
        }
        Ok(reply)
    }

    /// It arrives as the transaction ends, or in the next, or long after.
    fn send_late(&mut self, call: Call) {
        const DELAYS_MS: [Range<u64>; 4] = [0..1, 0..50, 50..300, 300..1_500];
        let delay_ms = || DELAYS_MS[random::below(DELAYS_MS.len())].clone();
        let request = self.request(call);
        self.late.spawn(async move {
            random::pause(delay_ms()).await;
            request.try_once(random::within(delay_ms())).await;
        });
    }

    fn request(&self, call: Call) -> Request {
        Request { application: self.application, producer: self.epoch, call }
    }
}
