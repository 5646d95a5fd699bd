//! Stories and seeded simulations, told to a coordinator through its public interface.

mod classic;
mod consumer;
mod jobs;
mod lending;
mod offsets;
mod share;
mod simulation;
mod slices;
mod transactions;
mod world;
