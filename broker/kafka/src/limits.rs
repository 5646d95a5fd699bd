use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The largest request of a client that has yet to log in.
pub const BEFORE_LOGIN: usize = 8 * KIB;
/// The largest request of an API that names one thing, such as a heartbeat.
pub const SMALL: usize = 128 * KIB;
/// The largest request of an API that lists topics, partitions, groups or members. A decoded
/// list takes up to 50 times its size on the wire, which is why this is tight.
pub const LISTS: usize = 2 * MIB;
/// The largest request that carries records: the largest batch, and room for what surrounds it.
pub const RECORDS: usize = 65 * MIB;
/// Larger batches than this are read and sent in turns.
pub(crate) const LARGE_BATCH: usize = 16 * MIB;
/// A request keeps its share of the memory while it waits for records.
pub const MAX_POLL_WAIT: Duration = Duration::from_secs(120);

/// What all Kafka connections of one broker may take together.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// One more is closed at once.
    pub connections: usize,
    /// Bytes of large produces that are being read or not yet answered. Past it, they wait. Smaller
    /// and very large ones have memory of their own, in proportion.
    pub produce_bytes: usize,
    /// The same for all other requests, so that producers cannot starve consumers.
    pub other_request_bytes: usize,
    /// Bytes of replies that clients have not read yet. Past it, fetches get one batch each, and
    /// past twice as much they wait.
    pub reply_bytes: usize,
    /// How long a client may take to finish a request that it began, or to read any of a reply.
    /// A connection with neither is never closed: a worker may be holding a long job on it.
    pub stall: Duration,
    /// How long a client has for the TLS handshake and the login together.
    pub login: Duration,
    /// Connections of one listener that have yet to get that far. One more is closed at once.
    pub pending_logins: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: guichet_node::MAX_CONNECTIONS,
            produce_bytes: 16 * MIB,
            other_request_bytes: 16 * MIB,
            reply_bytes: 32 * MIB,
            stall: Duration::from_secs(30),
            login: Duration::from_secs(10),
            pending_logins: 512,
        }
    }
}
