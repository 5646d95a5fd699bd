//! Identifiers, time, the feature level, error codes and a map that every broker crate shares.

mod cow_map;
mod error_code;
mod ids;
mod level;
mod time;
mod transaction;

pub use cow_map::{CowMap, Weight};
pub use error_code::{ErrorCode, Refusal};
pub use ids::{BrokerId, LogId, Offset, ReplicaId, TopicId, TopicPartition};
pub use level::FeatureLevel;
pub use time::Now;
pub use transaction::{Enrolment, Marker, ProducerEpoch};
