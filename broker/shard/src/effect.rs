//! What a shard leaves for the shell to do once its lock is free.

use std::ops::Range;
use std::sync::Arc;

use guichet_cluster::{Metadata, Tracking};
use guichet_groups::classic::Answer;
use guichet_groups::consumer::AssignmentJob;
use guichet_groups::transactions::Ending;
use guichet_log::{Log, PageFile};
use guichet_model::{LogId, Offset, Refusal, ReplicaId, TopicPartition};
use guichet_queue::{Name, Paging, Urgency};
use guichet_records::Batch;
use guichet_replication::Output;
use tokio::sync::{Notify, oneshot};

use crate::queues::{LimitNews, QueueId};

/// Those of one shard must be carried out in their order. None blocks.
///
/// Replies are effects too, since waking a task may take a system call.
pub enum Effect {
    Replication(Output),
    /// Give the disk threads the writer of a replica that has started.
    Attach {
        log: LogId,
        replica: ReplicaId,
        writer: Box<Log>,
    },
    Done(oneshot::Sender<()>),
    Applied(oneshot::Sender<Result<(), Refusal>>, Result<(), Refusal>),
    Answer(oneshot::Sender<Answer>, Answer),
    Notify(Arc<Notify>),
    /// Tell the group's fetches whether a queue has records to hand out, and how urgent the next is.
    Readiness {
        queue: QueueId,
        partition: TopicPartition,
        urgency: Option<Urgency>,
    },
    /// Tell the borrower of a group's limits what one of its queues holds.
    Limit(Name, LimitNews),
    /// Tell all fetches that this broker no longer leads a partition.
    Resigned(TopicPartition),
    /// The metadata's own shard has newer metadata than the others.
    MetadataChanged,
    Start(Task),
    /// Something that takes too long to free under the lock.
    Drop(Box<dyn Send>),
    /// Stored data cannot be understood, so going on could only do harm.
    Halt(String),
}

/// Work that waits for a disk or a peer, or takes long.
pub enum Task {
    /// Read the first batches within `offsets` into the cache.
    LoadBatches {
        log: LogId,
        offsets: Range<Offset>,
        through_index: u64,
        max_bytes: usize,
    },
    /// Read these records into the cache, in this order, and little besides. The log ends at `end`.
    LoadScattered {
        log: LogId,
        wanted: Vec<Range<Offset>>,
        end: Offset,
        through_index: u64,
        max_bytes: usize,
    },
    /// Give the cache a copy of this batch that can be cut.
    Decompress {
        log: LogId,
        batch: Batch,
    },
    /// Tell the metadata, until it has heard.
    ReportMoveFinished {
        log: LogId,
        epoch: u64,
    },
    /// Find out whether the metadata has this epoch of a log's members, and overrule them if not.
    CheckMembers {
        log: LogId,
        epoch: u64,
    },
    /// Stop a damaged replica once that does more good than harm.
    GiveUpDamaged {
        log: LogId,
        replica: ReplicaId,
        cause: String,
    },
    /// Put the files of a replica that has stopped out of use, and ask for a new incarnation.
    ReplaceLost {
        log: LogId,
        replica: ReplicaId,
        diverged_at: Option<u64>,
        metadata_index: u64,
    },
    /// Start a replica that has stopped again, from its files.
    Reopen {
        log: LogId,
        replica: ReplicaId,
    },
    /// Some log has disk to give back, or needs it.
    Sweep,
    /// Tell the peers which writers this broker's disk has no room for.
    AnnounceShortage,
    /// Fetch the metadata that a new coordinator is waiting for.
    CatchUpCoordinator {
        log: LogId,
        term: u64,
    },
    /// Compute a consumer group's assignment from this metadata, and give it to its coordinator.
    Assign {
        log: LogId,
        job: Box<AssignmentJob>,
        metadata: Arc<Metadata>,
    },
    /// Once the decision is committed, write its markers and tell its coordinator.
    WriteMarkers {
        log: LogId,
        term: u64,
        ending: Ending,
        committed: oneshot::Receiver<()>,
    },
    /// Keep a group's lender informed, and its lease fresh.
    Borrow(Name),
    Queue(QueueId, QueueTask),
}

pub enum QueueTask {
    /// Find where a group starts, which is no later than `end`, and open its ledger.
    OpenLedger {
        tracking: Tracking,
        end: Offset,
    },
    /// Go on with a ledger of a generation that the metadata does not have.
    AdoptLedger {
        orphan: u64,
    },
    /// Go back for the records that a group skipped before it was declared.
    Backfill,
    /// Read the keys and headers of new records.
    Survey {
        epoch: u64,
    },
    /// Move pages of a deep queue between memory and its file.
    Page {
        paging: Box<Paging>,
        file: Arc<PageFile>,
    },
    WriteLetters {
        epoch: u64,
    },
}
