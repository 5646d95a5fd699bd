//! The Guichet operator.

fn main() {}
