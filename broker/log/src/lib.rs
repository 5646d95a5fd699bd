//! The on-disk log: segments, indexes, recovery and compaction.
//!
//! Every call blocks, and the crate starts no thread. A [`DataDir`] holds one directory per log:
//!
//! - `state`: the replica's id and vote, and a mark of how far the log is synced and committed;
//! - `manifest`: the checkpoint, and the list of segments with a summary of each;
//! - `<id>.segment`: checksummed entries, followed by a sparse index once the segment is sealed;
//! - `<id>.survey`: for a deep queue, where that segment's records lie and what they ask for.
//!
//! The manifest says which files make up the log. Every change other than an append prepares its
//! files, replaces the manifest atomically, and only then deletes what is no longer listed.
//!
//! Small appends may share the sync of one [`Journal`] instead of each syncing its segment.

mod ballast;
pub mod compaction;
mod data_dir;
mod descriptors;
mod disk;
mod entry;
mod error;
mod file_system;
mod frame;
mod identity;
mod journal;
mod log;
mod lookup;
mod manifest;
mod page_file;
mod reader;
mod recovery;
mod scratch;
mod scrub;
mod segment;
mod set_aside;
mod staging;
mod state;
mod stored;
mod survey_index;
mod tear;
#[cfg(test)]
mod tests;
mod verify;
mod volume;

pub use ballast::Ballast;
pub use data_dir::{DataDir, default_reserve_bytes};
pub use entry::{Body, Entry, UnplacedRecords};
pub use error::{Error, Result};
pub use file_system::{FileSystem, OpenFile, use_file_system};
pub use identity::Identity;
pub use journal::Journal;
pub use log::Log;
pub use lookup::TimedOffset;
pub use manifest::Checkpoint;
pub use page_file::PageFile;
pub use reader::LogReader;
pub use recovery::Recovered;
pub use scrub::Scrub;
pub use segment::{MAX_SEGMENT_BYTES, Summary};
pub use set_aside::{Damage, SetAside};
pub use staging::{Staged, Staging};
pub use state::Vote;
pub use survey_index::{Picked, STRETCH_BYTES, Stretch};
pub use verify::{Verified, Verifier};
