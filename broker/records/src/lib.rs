//! Kafka record batches: validation, reading, cutting and building.
