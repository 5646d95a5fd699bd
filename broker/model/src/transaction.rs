//! How the coordinator of a transaction and its participants speak of it.

/// A producer id in one of its epochs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerEpoch {
    pub id: i64,
    pub epoch: i16,
}

/// A coordinator's word that a participant is part of a transaction, and so will be told how it ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Enrolment {
    pub transactional_id: String,
    pub producer: ProducerEpoch,
    /// It rises with each transaction of the id, which the epoch of an older client does not. So a
    /// participant can tell a late write, or a repeated marker, from those of the next transaction.
    pub number: u64,
}

/// How a transaction has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    /// Its epoch is higher than that of the transaction if the end has raised it.
    pub producer: ProducerEpoch,
    pub number: u64,
    pub commits: bool,
    pub coordinator_epoch: i32,
}
