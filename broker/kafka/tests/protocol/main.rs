//! Kafka's protocol, spoken to a real broker in this process.

/// A message with every other field at its default.
macro_rules! data {
    ($($type:ident)::+ { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        $($type)::+ { $($field $(: $value)?,)* ..Default::default() }
    };
}

mod connections;
mod docs;
mod fetch;
mod fuzz;
mod groups;
mod login;
mod metadata;
mod offsets;
mod produce;
mod requests;
mod rights;
mod scram;
mod support;
mod tenants;
mod versions;
