//! Where replicas and leaders go.
