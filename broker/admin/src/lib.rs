//! The admin gRPC contract and its client.
