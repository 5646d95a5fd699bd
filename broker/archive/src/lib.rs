//! A cluster's copy in object storage.
//!
//! A *point* is the whole cluster at one instant. Its [`Manifest`] names, for each log, a checkpoint and
//! the extents that hold its records. Those are parts of *packs*, which points share.
//! - [`Location`] turns a URL and keys into a store, and [`Archive`] reads and writes the objects there.
//! - [`plan`] decides what a log's next upload keeps, and [`Packer`] fills the packs.
//! - `prune` deletes what no kept point needs, and `verify` reads all of one.

mod archive;
mod error;
mod format;
mod keys;
mod location;
mod packer;
pub mod plan;
mod prune;
#[cfg(test)]
mod tests;
mod verify;

pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/guichet.archive.rs"));
}

pub use archive::Archive;
pub use error::Error;
pub use format::EncodedEntries;
pub use location::{Credentials, Location, Store};
pub use object_store;
pub use packer::Packer;
pub use proto::{ArchivedLog, Extent, Manifest, Pack, Part};
pub use prune::Pruned;
