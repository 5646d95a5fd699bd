//! Many Raft groups on one driver, and their transport.
