//! The on-disk log: segments, indexes, recovery and retention.
