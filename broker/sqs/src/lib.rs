//! The SQS server.
