//! The `guichet` command, run as real processes.

mod demo;
mod dev;
mod on_call;
mod serve;
mod support;
