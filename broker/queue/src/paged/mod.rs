//! The orders in which records wait, which keep all but their ends on disk.
//!
//! An entry is never looked up or taken out of the middle. Sets of offsets say what each record's state
//! is, and an entry whose record has left is dropped when it gets to the front.
//!
//! A queue that loses a page, or whose pages are mostly obsolete, surveys its records again.

mod pages;
mod queue;
#[cfg(test)]
mod tests;
mod timers;
mod waiting;

pub use pages::{PAGE_BYTES, PageId, Paged, Pages, Paging};
pub use queue::{First, PagedQueue};
pub use timers::Timers;
pub use waiting::Waiting;
