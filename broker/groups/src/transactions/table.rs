//! What is stored of each transactional id. Replicas and the leader's working copy change it alike.

use std::sync::Arc;

use guichet_model::{CowMap, ProducerEpoch};
use prost::{Enumeration, Message};

use super::Participant;
use crate::stored::Partition;

/// About what an id and a participant take in memory, besides their names.
const BYTES_PER_ID: usize = 256;
const BYTES_PER_PARTICIPANT: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum State {
    Empty = 0,
    Ongoing = 1,
    PrepareCommit = 2,
    PrepareAbort = 3,
    CompleteCommit = 4,
    CompleteAbort = 5,
}

impl State {
    /// As Kafka's protocol spells them.
    pub const NAMES: [&str; 6] =
        ["Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Its markers are being written.
    pub fn is_prepared(self) -> bool {
        matches!(self, Self::PrepareCommit | Self::PrepareAbort)
    }

    pub fn is_unfinished(self) -> bool {
        self == Self::Ongoing || self.is_prepared()
    }

    /// Whether it commits, once that is decided.
    pub(super) fn outcome(self) -> Option<bool> {
        match self {
            Self::Empty | Self::Ongoing => None,
            Self::PrepareCommit | Self::CompleteCommit => Some(true),
            Self::PrepareAbort | Self::CompleteAbort => Some(false),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(super) struct Identity {
    #[prost(int64, tag = "1")]
    pub id: i64,
    #[prost(int32, tag = "2")]
    pub epoch: i32,
}

impl From<ProducerEpoch> for Identity {
    fn from(ProducerEpoch { id, epoch }: ProducerEpoch) -> Self {
        Self { id, epoch: epoch.into() }
    }
}

impl From<Identity> for ProducerEpoch {
    fn from(Identity { id, epoch }: Identity) -> Self {
        Self { id, epoch: epoch as i16 }
    }
}

/// A transactional id without its participants.
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Head {
    #[prost(message, required, tag = "1")]
    pub producer: Identity,
    /// What the same client had before, while it may not know of the change.
    #[prost(message, optional, tag = "2")]
    pub previous: Option<Identity>,
    /// What the markers of the latest transaction carry.
    #[prost(message, required, tag = "3")]
    pub marked_as: Identity,
    #[prost(enumeration = "State", tag = "4")]
    pub state: i32,
    #[prost(int32, tag = "5")]
    pub timeout_ms: i32,
    /// Of the latest transaction, as is `started_ms`.
    #[prost(uint64, tag = "6")]
    pub number: u64,
    #[prost(int64, optional, tag = "7")]
    pub started_ms: Option<i64>,
    #[prost(int64, tag = "8")]
    pub updated_ms: i64,
}

/// From feature level 2 on.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct TransactionChange {
    /// Absent if the id is forgotten.
    #[prost(message, optional, tag = "1")]
    head: Option<Head>,
    /// These join the participants that it has.
    #[prost(message, repeated, tag = "2")]
    partitions: Vec<Partition>,
    #[prost(string, repeated, tag = "3")]
    groups: Vec<String>,
}

impl TransactionChange {
    pub(super) fn new<'a>(
        head: Option<Head>,
        joining: impl IntoIterator<Item = &'a Participant>,
    ) -> Self {
        let mut change = Self { head, ..Self::default() };
        for participant in joining {
            match participant {
                Participant::Partition(partition) => change.partitions.push((*partition).into()),
                Participant::Group(group_id) => change.groups.push(group_id.clone()),
            }
        }
        change
    }
}

/// One transactional id.
#[derive(Clone, Debug, Default)]
pub struct Transaction {
    pub(super) head: Head,
    /// Those of a transaction that is unfinished.
    pub(super) participants: CowMap<Participant, ()>,
    pub(super) participant_bytes: usize,
}

impl Transaction {
    pub fn state(&self) -> State {
        self.head.state()
    }

    pub fn producer(&self) -> ProducerEpoch {
        self.head.producer.into()
    }

    pub fn timeout_ms(&self) -> i32 {
        self.head.timeout_ms
    }

    pub fn started_ms(&self) -> Option<i64> {
        self.head.started_ms
    }

    /// Partitions come first, ascending.
    pub fn participants(&self) -> impl Iterator<Item = &Participant> {
        self.participants.keys()
    }
}

impl Participant {
    pub(super) fn bytes(&self) -> usize {
        BYTES_PER_PARTICIPANT + if let Self::Group(group_id) = self { group_id.len() } else { 0 }
    }
}

/// Ids by some time of theirs.
pub(super) type Index = CowMap<(i64, Arc<str>), ()>;

/// The transactional ids of one coordinator. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Table {
    by_id: CowMap<Arc<str>, Arc<Transaction>>,
    /// By their deadlines.
    pub(super) ongoing: Index,
    /// These two by their last change.
    pub(super) prepared: Index,
    pub(super) idle: Index,
    pub(super) bytes: usize,
}

impl Table {
    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.by_id.get(id).map(Arc::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Transaction)> {
        self.by_id.iter().map(|(id, transaction)| (&**id, &**transaction))
    }

    pub(crate) fn apply(&mut self, id: &str, change: TransactionChange) {
        let known = self.by_id.at_or_before(id).filter(|(known, _)| ***known == *id);
        let id = known.map_or_else(|| id.into(), |(known, _)| Arc::clone(known));
        let mut transaction = self.by_id.remove(&id).map_or_else(Transaction::default, |earlier| {
            let (index, time) = self.place(&earlier.head);
            index.remove(&(time, Arc::clone(&id)));
            self.bytes -= BYTES_PER_ID + id.len() + earlier.participant_bytes;
            Arc::unwrap_or_clone(earlier)
        });
        let Some(head) = change.head else { return };
        if head.state().is_unfinished() {
            transaction.head = head;
        } else {
            transaction = Transaction { head, ..Transaction::default() };
        }
        let partitions = change.partitions.into_iter().map(|it| Participant::Partition(it.into()));
        for participant in partitions.chain(change.groups.into_iter().map(Participant::Group)) {
            let bytes = participant.bytes();
            if transaction.participants.insert(participant, ()).is_none() {
                transaction.participant_bytes += bytes;
            }
        }
        let (index, time) = self.place(&head);
        index.insert((time, Arc::clone(&id)), ());
        self.bytes += BYTES_PER_ID + id.len() + transaction.participant_bytes;
        self.by_id.insert(id, Arc::new(transaction));
    }

    fn place(&mut self, head: &Head) -> (&mut Index, i64) {
        match head.state() {
            State::Ongoing => {
                (&mut self.ongoing, head.started_ms().saturating_add(head.timeout_ms.into()))
            }
            State::PrepareCommit | State::PrepareAbort => (&mut self.prepared, head.updated_ms),
            _ => (&mut self.idle, head.updated_ms),
        }
    }

    /// The changes that make it from nothing.
    pub(crate) fn changes(&self) -> impl Iterator<Item = (&str, TransactionChange)> {
        self.iter().map(|(id, it)| (id, TransactionChange::new(Some(it.head), it.participants())))
    }
}
