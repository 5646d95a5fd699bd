//! Copies the records that a group has given up on. Each stays unsettled until its copy is durable,
//! so a failover may repeat a letter but never loses one.

use std::time::Duration;

use guichet_cluster::{Metadata, NewTopic};
use guichet_model::{ErrorCode, FeatureLevel, Offset, TopicPartition};
use guichet_queue::{Offsets, Outcome};
use guichet_records::{Rules, validate};
use guichet_replication::shell::PeerChannel;
use guichet_shard::letters::format::Origin;
use guichet_shard::letters::{
    BATCH_RECORDS, Destination, Failures, LEVEL_1_LETTER_BYTES, Letters, destination,
};
use guichet_shard::queues::{QueueId, QueueMut};
use guichet_shard::room::{Writer, check_disks};
use guichet_shard::{Logs, Partitions};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::{Request, Response, Status};

use super::routing::at_leader;
use super::routing::{self, QueueCall, partition_of, shares_client, status};
use super::{Queues, letters};
use crate::proto::{AppendLettersRequest, LettersAppended};
use crate::shards::ShardRef;

const BATCH_READ_BYTES: usize = 4 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A try may take long, so the pause after it is this many times as long, within these bounds.
const RETRY_PAUSE_FACTOR: u32 = 10;
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(10);
/// How often a pause looks whether a full batch waits.
const PAUSE_STEP: Duration = Duration::from_millis(250);
const EVERY_OFFSET: Offsets = 0..Offset::MAX;

/// The one writer of a queue's letters. It is void once the ledger is reset or the leader changes.
struct LetterWriter<'a> {
    queues: &'a Queues,
    id: QueueId,
    epoch: u64,
    term: Option<u64>,
}

#[derive(Default)]
struct Written {
    outcomes: Vec<(Offsets, Outcome)>,
    pause: Duration,
    releasing: bool,
}

impl LetterWriter<'_> {
    fn with<T>(&self, act: impl FnOnce(QueueMut<'_>) -> T) -> Option<T> {
        self.shard().with(|shard, now| {
            let is_current = term(&shard.logs, &self.id) == self.term;
            shard.queues().get_in_epoch(&self.id, self.epoch, now).filter(|_| is_current).map(act)
        })
    }

    fn shard(&self) -> ShardRef<'_, Partitions> {
        self.queues.shards.partition(self.id.log)
    }

    async fn run(&self) -> Option<()> {
        let QueueId { group, log } = &self.id;
        while self.with(|QueueMut { queue, ledger, .. }| {
            queue.writing_letters = ledger.archiving().next().is_some();
            queue.letter_trouble.take_if(|_| !queue.writing_letters);
            queue.writing_letters
        })? {
            let started = Instant::now();
            let written = self.write_batch().await;
            self.with(|QueueMut { queue, .. }| {
                let trouble = written.as_ref().err();
                if let Some(trouble) = trouble.filter(|_| queue.letter_trouble.is_none()) {
                    tracing::warn!(%group, %log, "dead letters are waiting: {trouble}");
                }
                queue.letter_trouble = trouble.cloned();
            })?;
            let Ok(Written { outcomes, pause, releasing }) = written else {
                let pause = started.elapsed() * RETRY_PAUSE_FACTOR;
                sleep(pause.clamp(RETRY_PAUSE, MAX_RETRY_PAUSE)).await;
                continue;
            };
            let committed = self.with(|QueueMut { queue, ledger, .. }| {
                for (offsets, outcome) in outcomes {
                    queue.dispatcher.finish_archiving(ledger, offsets, outcome);
                }
                queue.when_committed()
            })?;
            let _ = committed.await;
            if releasing {
                self.shard().with(|shard, _| shard.machines.sweeps.add(&mut shard.logs, *log));
            } else {
                self.wait_for_more(Instant::now() + pause).await?;
            }
        }
        Some(())
    }

    async fn wait_for_more(&self, deadline: Instant) -> Option<()> {
        let is_full = |it: QueueMut<'_>| {
            it.ledger.archiving().flat_map(|(offsets, _)| offsets).nth(BATCH_RECORDS - 1).is_some()
        };
        while Instant::now() < deadline && !self.with(is_full)? {
            sleep_until(deadline.min(Instant::now() + PAUSE_STEP)).await;
        }
        Some(())
    }

    async fn write_batch(&self) -> Result<Written, String> {
        let (queues, id) = (self.queues, &self.id);
        let mut metadata = queues.cluster.metadata();
        let group = metadata.group(&id.group).cloned().ok_or_else(gone)?;
        let source =
            self.shard().look(|it| it.partition(id.log).map(|it| it.id)).map_err(|_| gone())?;
        let topic = metadata.topic_by_id(source.topic).ok_or_else(gone)?.name.to_string();
        metadata.check_letters(&group, &topic).map_err(|refusal| refusal.message)?;
        if let Destination::ToBeCreated(name) = destination(&metadata, &group)? {
            create_letter_topic(queues, name).await?;
            metadata = queues.cluster.metadata();
        }
        let target = match destination(&metadata, &group)? {
            Destination::Topic(topic) => topic,
            Destination::ToBeCreated(name) => {
                return Err(format!("the topic {name} is being created"));
            }
            Destination::Nowhere => {
                let failures =
                    self.with(|it| Failures::of(it.ledger, EVERY_OFFSET)).ok_or_else(gone)?;
                let outcomes =
                    failures.pieces.into_iter().map(|it| (it.offsets, Outcome::Archived));
                return Ok(Written { outcomes: outcomes.collect(), ..Written::default() });
            }
        };
        let origin = Origin {
            group: id.group.to_string(),
            topic,
            topic_id: Some(source.topic.to_string()),
            partition: source.partition,
        };
        let partition = source.partition % target.partition_count();
        let partition = TopicPartition { topic: target.id, partition };
        let cannot = |why: &str| format!("cannot write to {}: {why}", target.name);

        // A topic that was just made is about to have a leader.
        let led = async {
            while queues.cluster.partition_leader(partition).is_none() {
                sleep(routing::RETRY_PAUSE).await;
            }
        };
        timeout(routing::TIMEOUT, led).await.map_err(|_| cannot("the partition has no leader"))?;

        let making = queues.process.budgets.letter_batch().await;
        let only = self.check_destination(partition).map_err(|why| cannot(&why))?;
        let (releasing, copies) = (only.is_some(), group.settings.dead_letter_copies_record);
        let Letters { batch, plain_bytes, outcomes, pause } = self
            .make_letters(only.unwrap_or(EVERY_OFFSET), origin, copies, metadata.level())
            .await?;
        if plain_bytes > LEVEL_1_LETTER_BYTES && metadata.level() < FeatureLevel::V2 {
            return Err(cannot(
                "a letter of over 17 MiB needs feature level 2; finalize the upgrade",
            ));
        }
        let _sending = queues.process.budgets.letter_bytes(batch.bytes().len()).await;
        drop(making);
        let (partition, batch) = (Some(partition.into()), batch.into_bytes());
        match at_leader(queues, AppendLettersRequest { partition, batch, releasing }).await {
            Ok(_) => Ok(Written { outcomes, pause, releasing }),
            Err(status) => Err(cannot(status.message())),
        }
    }

    /// The destination's leader has the last word, but letters that are bound to wait need not be
    /// made. Returns the only offsets that may have theirs, if not all may.
    fn check_destination(&self, partition: TopicPartition) -> Result<Option<Offsets>, String> {
        let id = &self.id;
        self.shard().with(|shard, now| {
            let logs = &shard.logs;
            let log = logs.partition_log(partition).map_err(|refusal| refusal.message)?;
            let Err(short) = check_disks(logs, log, Writer::DeadLetters) else { return Ok(None) };
            let may_release = logs.metadata.retains_unsettled(&id.group, id.log)
                && check_disks(logs, log, Writer::ReleasingLetters).is_ok();
            let releasing = may_release
                .then(|| shard.retention().releasing_offsets(id.log, &id.group, now))
                .flatten();
            releasing.map(Some).ok_or(short.message)
        })
    }

    async fn make_letters(
        &self,
        bounds: Offsets,
        origin: Origin,
        copies: bool,
        level: FeatureLevel,
    ) -> Result<Letters, String> {
        let mut failures = self.with(|it| Failures::of(it.ledger, bounds)).ok_or_else(gone)?;
        if copies {
            let gathered =
                self.queues.reader.gather(self.id.log, failures.pieces, BATCH_READ_BYTES).await;
            failures.pieces =
                gathered.map_err(|refusal| format!("cannot read the records: {refusal}"))?;
        }
        // Another leader may have settled them meanwhile, and let retention take the records.
        let still_wait =
            |it: QueueMut| failures.failed.iter().all(|at| it.ledger.is_archiving(at.offset));
        if failures.failed.is_empty() || self.with(still_wait) != Some(true) {
            return Err("the queue has changed, so they are looked up again".into());
        }
        let unix_ms = self.queues.process.now().unix_ms;
        Ok(self
            .queues
            .process
            .opening_letters(move || failures.write(&origin, copies, level, unix_ms))
            .await)
    }
}

fn term(logs: &Logs, id: &QueueId) -> Option<u64> {
    logs.replicas.leader(id.log).map(|leader| leader.term)
}

fn gone() -> String {
    "the group no longer reads this topic".into()
}

pub(super) async fn write_letters(queues: &Queues, id: QueueId, epoch: u64) {
    let term = queues.shards.partition(id.log).look(|shard| term(&shard.logs, &id));
    LetterWriter { queues, id, epoch, term }.run().await;
}

async fn create_letter_topic(queues: &Queues, name: &str) -> Result<(), String> {
    let settings = [("errors.deadletterqueue.group.enable".into(), "true".into())].into();
    let topic =
        NewTopic { name: name.into(), partitions: Some(1), settings, ..NewTopic::default() };
    let created = queues.planner.create_topic(topic).await;
    created.map(drop).map_err(|why| format!("cannot create the dead-letter topic {name}: {why}"))
}

impl QueueCall for AppendLettersRequest {
    type Answer = LettersAppended;

    fn partition(&self, _: &Metadata) -> Result<TopicPartition, Status> {
        partition_of(self.partition.as_ref())
    }

    async fn here(
        self,
        queues: &Queues,
        partition: TopicPartition,
    ) -> Result<LettersAppended, Status> {
        // Not the topic's rules: a record that was stored once must not be too large now.
        let validated =
            queues.process.opening_letters(move || validate(self.batch, &Rules::default()));
        let validated = validated.await.map_err(status)?;
        let writer = if self.releasing { Writer::ReleasingLetters } else { Writer::DeadLetters };
        match queues.partitions.produce_as(writer, partition, validated).await {
            Ok(_) => {
                letters::keep_up(queues, partition);
                Ok(LettersAppended {})
            }
            // Room does not come within the moment for which other refusals are tried again.
            Err(refusal) if refusal.code == ErrorCode::KafkaStorageError => {
                Err(Status::failed_precondition(refusal.message))
            }
            Err(refusal) => Err(status(refusal)),
        }
    }

    async fn there(
        peer: PeerChannel,
        request: Request<Self>,
    ) -> Result<Response<LettersAppended>, Status> {
        shares_client(peer).append_letters(request).await
    }
}
