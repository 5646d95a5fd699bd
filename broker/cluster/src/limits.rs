//! How much the metadata holds. A request that would pass a limit is refused.

pub const MAX_BROKERS: usize = 256;
pub const MAX_TOPICS: usize = 20_000;
pub const MAX_PARTITIONS: usize = 200_000;
pub const MAX_PARTITIONS_PER_TOPIC: usize = 10_000;
pub const MAX_REPLICATION_FACTOR: usize = 9;
/// Share groups, and any other groups that have settings of their own.
pub const MAX_GROUPS: usize = 10_000;
pub const MAX_TOPICS_PER_GROUP: usize = 1_000;
pub const MAX_USERS: usize = 5_000;
/// The topics, groups and prefixes in one user's rights.
pub const MAX_NAMES_PER_USER: usize = 1_000;
pub const MAX_TENANTS: usize = 500;
pub const MAX_PREFIXES_PER_TENANT: usize = 32;
/// The entries of a tenant's `mayRead`.
pub const MAX_READS_PER_TENANT: usize = 100;
pub const MAX_TOPIC_NAME_BYTES: usize = 249;
/// Of a group id, a user, an owner, a rack or an address.
pub const MAX_NAME_BYTES: usize = 1_024;
pub const MAX_SETTING_BYTES: usize = 64 * 1024;
/// SQS move tasks. Past the first, the oldest that has ended is forgotten.
pub const MAX_MOVE_TASKS: usize = 1_000;
pub const MAX_RUNNING_MOVE_TASKS: usize = 100;
