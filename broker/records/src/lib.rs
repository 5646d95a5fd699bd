//! Kafka record batches (format v2): validation, reading, cutting and building.
//!
//! A batch is checked once, by [`validate`], and from then on travels as the bytes that this
//! returns. Most code needs only its [`Header`]. [`Batch::open`] gives the records.

mod batch;
mod build;
mod compression;
mod dedup;
mod header;
mod marker;
mod opened;
mod part;
mod partitioner;
mod record;
mod turn;
mod validate;
mod varint;

pub use batch::{Batch, split};
pub use build::{BatchBuilder, CopiedRecord, NewRecord, Producer};
pub use compression::{Compression, MAX_DECOMPRESSED_BYTES, MAX_STORED_BYTES};
pub use dedup::{DEDUP_ID_HEADER, DedupId, DedupIds, MAX_DEDUP_ID_BYTES};
pub use header::{HEADER_BYTES, Header, NO_TIMESTAMP, place, stamp_log_append_time};
pub use opened::{Opened, RecordIndex};
pub use partitioner::partition_for_key;
pub use record::{Headers, Record, RecordHeader, Records};
pub use validate::{OWN_HEADER_PREFIX, Rules, Validated, culprits, validate, validate_if_cheap};

use guichet_model::{ErrorCode, Refusal};

/// Why some bytes are not a batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the record batch is cut short, or its length is wrong")]
    Length,
    #[error("the record batch has format v{0}, and only v2 is supported")]
    Magic(i8),
    #[error("the record batch does not match its checksum")]
    Checksum,
    #[error("the record batch names the unknown compression codec {0}")]
    Codec(u8),
    #[error("the record batch cannot be decompressed: {0}")]
    Compressed(String),
    #[error("the record batch decompresses to more than {0} bytes")]
    Inflated(usize),
    #[error("the record batch contradicts itself: {0}")]
    Record(&'static str),
}

impl From<Malformed> for Refusal {
    fn from(malformed: Malformed) -> Self {
        let code = match malformed {
            Malformed::Magic(0 | 1) | Malformed::Compressed(_) | Malformed::Record(_) => {
                ErrorCode::InvalidRecord
            }
            Malformed::Length | Malformed::Checksum | Malformed::Magic(_) => {
                ErrorCode::CorruptMessage
            }
            Malformed::Codec(_) => ErrorCode::UnsupportedCompressionType,
            Malformed::Inflated(_) => ErrorCode::MessageTooLarge,
        };
        code.because(malformed.to_string())
    }
}
