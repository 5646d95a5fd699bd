//! The metadata state machine: brokers, topics, placement and settings.
