//! Group membership, assignment and committed offsets.
