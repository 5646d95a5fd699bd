use std::sync::Mutex;

use bytes::Bytes;

use crate::header::{self, HEADER_BYTES};
use crate::{Compression, Header, MAX_DECOMPRESSED_BYTES, Malformed, Opened};

/// Batches that inflate to more than this take turns, so their memory does not grow with the threads.
const LARGE_BYTES: usize = 4 << 20;
static LARGE_TURN: Mutex<()> = Mutex::new(());

/// The bytes of exactly one batch. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch(Bytes);

impl Batch {
    /// Checks the format and the length. Only [`validate`](crate::validate) looks further.
    pub fn new(bytes: Bytes) -> Result<Self, Malformed> {
        if Header::parse(&bytes)?.batch_bytes() != bytes.len() {
            return Err(Malformed::Length);
        }
        Ok(Self(bytes))
    }

    /// Finishes a header followed by plain records.
    pub(crate) fn assemble(mut bytes: Vec<u8>, compression: Compression) -> Self {
        if compression != Compression::None {
            let records = bytes.split_off(HEADER_BYTES);
            compression.compress(&records, &mut bytes);
        }
        header::set_compression(&mut bytes, compression);
        Self::sealed(bytes)
    }

    pub(crate) fn sealed(mut bytes: Vec<u8>) -> Self {
        header::seal(&mut bytes);
        Self(bytes.into())
    }

    pub fn header(&self) -> Header<'_> {
        Header::of_parsed(&self.0)
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn into_bytes(self) -> Bytes {
        self.0
    }

    pub fn verify_checksum(&self) -> Result<(), Malformed> {
        let matches = header::checksum(&self.0) == self.header().crc();
        if matches { Ok(()) } else { Err(Malformed::Checksum) }
    }

    /// Gives access to the records. It costs nothing unless the batch is compressed.
    pub fn open(&self) -> Result<Opened, Malformed> {
        match self.open_within(LARGE_BYTES) {
            Err(Malformed::Inflated(_)) => {
                let _turn = LARGE_TURN.lock();
                self.open_within(MAX_DECOMPRESSED_BYTES)
            }
            opened => opened,
        }
    }

    /// Refuses compressed records that take more than `max_bytes`.
    pub(crate) fn open_within(&self, max_bytes: usize) -> Result<Opened, Malformed> {
        let records =
            self.header().compression()?.decompress(self.0.slice(HEADER_BYTES..), max_bytes);
        Ok(Opened::new(self.clone(), records?))
    }
}

/// The batches of a `Records` field, without copying. Bytes left over are an error.
pub fn split(mut field: Bytes) -> Result<Vec<Batch>, Malformed> {
    let mut batches = Vec::new();
    while !field.is_empty() {
        let size = Header::parse(&field)?.batch_bytes();
        if size > field.len() {
            return Err(Malformed::Length);
        }
        batches.push(Batch(field.split_to(size)));
    }
    Ok(batches)
}
