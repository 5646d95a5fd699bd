//! The state of one share group on one partition.
