use std::fmt;

/// Which formats and rules a cluster uses. It only rises, and a broker that does not support a
/// cluster's level cannot be part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FeatureLevel(u8);

impl FeatureLevel {
    /// Release 0.1.0.
    pub const V1: Self = Self(1);
    pub const V2: Self = Self(2);
    /// The highest that this release supports.
    pub const LATEST: Self = Self::V2;

    /// Release 0.1.0 says nothing of levels, so zero stands for the first. The result may be above
    /// [`Self::LATEST`].
    pub fn from_wire(number: u32) -> Self {
        Self(number.clamp(1, u8::MAX.into()) as u8)
    }

    pub const fn number(self) -> u32 {
        self.0 as u32
    }

    /// What starts at this level, in sentences for whoever decides to raise it.
    pub fn changes(self) -> &'static [&'static str] {
        match self {
            Self::V2 => &[
                "Release 0.1.0 can no longer run on this cluster's volumes.",
                "Clients no longer create topics by naming them, unless auto.create.topics.enable is set to true.",
                "Kafka clients can no longer delete a declared topic or share group, nor its dead-letter topic.",
                "A dead-letter topic keeps its letters unless it has a retention of its own.",
                "A topic that a resource adopts keeps the settings that protect its records.",
                "The default retention counts from a record's append, however old its timestamp.",
                "A share group counts and retains every topic that its workers begin to read.",
                "Retention frees the settled records behind one that waits, so a rewind no longer finds those.",
                "A share group keeps its settings when its resource is deleted with Retain.",
                "A share group that is declared within an hour of its first join gets the jobs that it skipped.",
                "A rewind to a time gives up no job.",
                "A guichet-deliver-at header in epoch seconds, microseconds or nanoseconds is read as such.",
                "Each replica keeps an index of a deep queue on disk, for quick failovers and small reads.",
                "A record whose dead letter was written twice is redriven once.",
                "In a declared share group, a worker that closes cleanly costs the jobs that it still holds no try, up to 30 times each.",
                "A record that repeats a recent guichet-dedup-id is not delivered to share groups.",
                "The headers guichet-priority, guichet-tenant, guichet-ttl and guichet-expire-at take effect, on jobs that are waiting too.",
                "A share group can be given a rateLimit and a maxInFlight.",
                "A topic may have a compression.type, a min.insync.replicas above 2 and a max.message.bytes above 16 MiB, and a cluster may give times in minutes or hours.",
                "Lag monitors can read __consumer_offsets, and no topic of that name can be created.",
                "Producers can use transactions, and a BrokerUser can have transactionalIds and create.",
                "Brokers with an HTTP port serve the SQS API, and store each user's SQS secret.",
                "A cluster can have tenants, and a tenant or a BrokerUser can have a quota.",
                "A BrokerUser can have observe and operate, and `guichet pause` holds a share group apart from its resource.",
            ],
            _ => &[],
        }
    }
}

impl Default for FeatureLevel {
    fn default() -> Self {
        Self::V1
    }
}

impl fmt::Display for FeatureLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
