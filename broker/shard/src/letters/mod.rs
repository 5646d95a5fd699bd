//! Dead letters: where they go, what they look like, and how a batch of them is made.

mod batch;
mod destination;
pub mod format;

pub use batch::{BATCH_RECORDS, Failures, LEVEL_1_LETTER_BYTES, Letters};
pub use destination::{Destination, destination, leads_back};
