//! Puts the parts of many logs into few objects.

use std::sync::Arc;

use bytes::Bytes;
use object_store::{ObjectStoreExt, PutPayload};
use tokio::task::JoinSet;

use crate::format::HEADER;
use crate::{Archive, Error, Pack, Part};

/// A larger part has a pack of its own.
const PACK_BYTES: usize = 4 << 20;
const PUTS_AT_ONCE: usize = 3;

/// No part is stored before [`finish`](Self::finish) returns.
pub struct Packer {
    archive: Archive,
    pack: Pack,
    parts: Vec<Bytes>,
    bytes: usize,
    puts: JoinSet<Result<(), Error>>,
}

impl Packer {
    /// The packs are numbered on from `first`.
    pub fn new(archive: Archive, first: Pack) -> Self {
        Self { archive, pack: first, parts: Vec::new(), bytes: 0, puts: JoinSet::new() }
    }

    pub async fn add(&mut self, part: Bytes) -> Result<Part, Error> {
        if part.is_empty() {
            return Ok(Part::default());
        }
        if self.bytes + part.len() > PACK_BYTES {
            self.put().await?;
        }
        let (start, bytes) = ((HEADER.len() + self.bytes) as u64, part.len() as u64);
        let crc32c = crc_fast::crc32_iscsi(&part);
        self.bytes += part.len();
        self.parts.push(part);
        Ok(Part { pack: Some(self.pack), start, bytes, crc32c })
    }

    pub async fn finish(mut self) -> Result<(), Error> {
        self.put().await?;
        self.until_at_most(0).await
    }

    async fn put(&mut self) -> Result<(), Error> {
        if self.parts.is_empty() {
            return Ok(());
        }
        self.until_at_most(PUTS_AT_ONCE - 1).await?;
        let header = [Bytes::from_static(&HEADER)].into_iter();
        let payload = PutPayload::from_iter(header.chain(self.parts.drain(..)));
        let (store, name) = (Arc::clone(&self.archive.0), self.pack.name());
        self.puts.spawn(async move {
            store.put(&name.into(), payload).await.map(drop).map_err(Error::Store)
        });
        (self.pack.number, self.bytes) = (self.pack.number + 1, 0);
        Ok(())
    }

    async fn until_at_most(&mut self, puts: usize) -> Result<(), Error> {
        while self.puts.len() > puts
            && let Some(put) = self.puts.join_next().await
        {
            // Only the end of the runtime cancels one.
            put.map_err(|error| Error::Store(error.into()))??;
        }
        Ok(())
    }
}
