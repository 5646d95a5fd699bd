//! The Guichet broker and its command line.

fn main() {}
