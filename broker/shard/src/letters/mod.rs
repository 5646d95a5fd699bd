//! Dead letters: where they go, what they look like, how a batch of them is made, and which are
//! outstanding.

mod batch;
mod destination;
pub mod format;
mod index;
mod origin;

pub use batch::{BATCH_RECORDS, Failures, LEVEL_1_LETTER_BYTES, Letters};
pub use destination::{Destination, destination, leads_back};
pub use index::{Findings, LetterIndex, Resolution};
pub use origin::{Obstacle, way_back};
