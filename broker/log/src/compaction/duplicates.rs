//! The one field of a batch's trailer that still counts below the checkpoint.

use std::ops::Range;

use bytes::Bytes;
use prost::Message;

use crate::{Error, Result};

/// The records that no share group gets, since they repeat an id.
#[derive(Message)]
pub(crate) struct Duplicates {
    /// In the batch, ascending.
    #[prost(uint32, repeated, tag = "3")]
    positions: Vec<u32>,
}

impl Duplicates {
    pub fn of(trailer: &[u8]) -> Result<Self> {
        Self::decode(trailer).map_err(|_| Error::UnreadableBody)
    }

    pub fn contains(&self, position: i64) -> bool {
        u32::try_from(position).is_ok_and(|it| self.positions.binary_search(&it).is_ok())
    }

    /// Those of a batch that is made of just these positions.
    pub fn of_part(self, part: Range<i64>) -> Self {
        let within = self.positions.into_iter().map(i64::from).filter(|it| part.contains(it));
        Self { positions: within.map(|it| (it - part.start) as u32).collect() }
    }

    /// Without the batch's new ids, which can be far larger than the records that are kept.
    pub fn into_trailer(self) -> Bytes {
        self.encode_to_vec().into()
    }
}
