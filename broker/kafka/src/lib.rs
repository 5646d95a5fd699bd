//! Kafka's wire protocol: framing and one handler per API.
