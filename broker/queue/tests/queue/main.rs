//! The queue as its caller drives it, over a log in memory.

mod depth;
mod expiry;
mod interventions;
mod lanes;
mod model;
mod positions;
mod properties;
mod receipts;
mod rig;
mod slices;
mod stories;
mod transactions;
