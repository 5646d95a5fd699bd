use guichet_model::FeatureLevel;

use super::FieldType::{Duration, Plain, Size};
use super::Values::{Bool, Int, ListOf, Long, Text};
use super::table::settings;
use super::values::{LIMIT, NATURAL, NATURAL_INT, POSITIVE, POSITIVE_INT, list_items, words};
use crate::limits::{MAX_PARTITIONS_PER_TOPIC, MAX_REPLICATION_FACTOR};

settings! {
    /// The defaults of topic and group settings are broker settings too, but are not repeated here.
    pub struct BrokerSettings {
        /// Whether asking for a missing topic creates it.
        auto_create_topics: bool = ("auto.create.topics.enable", "false", Bool)
            .below(FeatureLevel::V2, "true");
        /// Whether clients may delete undeclared topics.
        delete_topics: bool = ("delete.topic.enable", "true", Bool);
        /// The default partition count of a new topic.
        num_partitions: usize = ("num.partitions", "1", Int(1, MAX_PARTITIONS_PER_TOPIC as i32));
        /// The default for topics that clients create; -1 follows the number of brokers, up to
        /// three.
        default_replication_factor: Option<usize> =
            ("default.replication.factor", "-1", Int(-1, MAX_REPLICATION_FACTOR as i32));
        /// The size limit of a fetch reply, capped at 8 MiB. One batch always fits.
        fetch_max_bytes: usize = ("fetch.max.bytes", "57671680", Int(1024, i32::MAX));
        /// How often retention and compaction look for work.
        retention_check_interval_ms: u64 = ("log.retention.check.interval.ms", "300000", POSITIVE);
        /// The free disk space below which produces are refused; -1 derives it from the volume's
        /// size.
        disk_reserve_bytes: Option<u64> = ("guichet.disk.reserve.bytes", "-1", LIMIT);
        /// How often a broker starts checking its logs for damage.
        scrub_interval_ms: u64 = ("guichet.scrub.interval.ms", "604800000", POSITIVE);
        /// How fast a broker checks its logs for damage; 0 turns that off.
        scrub_bytes_per_second: u64 = ("guichet.scrub.bytes.per.second", "4194304", NATURAL);
        /// How long a partition remembers an idle producer.
        producer_id_expiration_ms: i64 = ("producer.id.expiration.ms", "86400000", Int(1, 86_400_000));
        /// The longest transaction timeout allowed.
        transaction_max_timeout_ms: i32 = ("transaction.max.timeout.ms", "3600000", POSITIVE_INT);
        /// How long an idle transactional id is remembered.
        transactional_id_expiration_ms: i64 =
            ("transactional.id.expiration.ms", "604800000", POSITIVE_INT);
        /// Extra names for the console, such as an ingress's.
        console_hosts: String =
            ("guichet.console.hosts", "", Text("host names without ports, separated by commas", are_hosts))
            .since(FeatureLevel::V2, "");

        /// How long committed offsets outlive their group's last member.
        offsets_retention_minutes: i64 = ("offsets.retention.minutes", "10080", POSITIVE_INT);
        /// How often expired offsets are removed.
        offsets_retention_check_interval_ms: u64 =
            ("offsets.retention.check.interval.ms", "600000", POSITIVE);
        /// The longest metadata of a committed offset.
        offset_metadata_max_bytes: usize = ("offset.metadata.max.bytes", "4096", Int(0, 32_767));
        /// The shortest session timeout in a classic group.
        classic_min_session_timeout_ms: u64 = ("group.min.session.timeout.ms", "6000", POSITIVE_INT);
        /// The longest session timeout in a classic group.
        classic_max_session_timeout_ms: u64 = ("group.max.session.timeout.ms", "1800000", POSITIVE_INT);
        /// How long an empty classic group waits for more members.
        initial_rebalance_delay_ms: u64 = ("group.initial.rebalance.delay.ms", "3000", NATURAL_INT);
        /// The most members of a classic group.
        classic_max_size: usize = ("group.max.size", "10000", POSITIVE_INT);
        /// The most members of a consumer group.
        consumer_max_size: usize = ("group.consumer.max.size", "10000", POSITIVE_INT);
        /// The most members of a share group.
        share_max_size: usize = ("group.share.max.size", "10000", POSITIVE_INT);
        /// The most share sessions on one broker.
        max_share_sessions: usize = ("group.share.max.share.sessions", "20000", POSITIVE_INT);
        /// Whether a share group without a ShareGroup gets records.
        undeclared_groups: UndeclaredGroups =
            ("guichet.undeclared.groups", "allow", UndeclaredGroups::VALUES)
            .field("undeclaredGroups", Plain);
        /// Whether an undeclared group's missing dead-letter topic is created.
        auto_create_dead_letter_topics: bool =
            ("errors.deadletterqueue.auto.create.topics.enable", "false", Bool);

        /// Whether leadership returns to each partition's first replica.
        auto_leader_rebalance: bool = ("auto.leader.rebalance.enable", "true", Bool);
        /// How long a planned change of leader waits for the records that workers hold.
        handover_timeout_ms: u64 = ("guichet.handover.timeout.ms", "30000", Long(0, 43_200_000))
            .field("handoverTimeout", Duration);
        /// Whether replicas move to balance the brokers. Drains and replication factor changes
        /// happen regardless.
        rebalance_automatic: bool = ("guichet.rebalance.automatic", "true", Bool)
            .field("rebalance.automatic", Plain);
        /// How many logs rebalancing moves at once.
        max_concurrent_moves: usize = ("guichet.rebalance.max.moves", "16", Int(1, 1000));
        /// How fast each broker sends data to new replicas.
        rebalance_bytes_per_second: u64 =
            ("guichet.rebalance.max.bytes.per.second", "67108864", POSITIVE)
            .field("rebalance.maxBytesPerSecond", Size);
        /// Unless -1, it overrides the rebalancing rate.
        leader_throttled_rate: Option<u64> = ("leader.replication.throttled.rate", "-1", LIMIT);
        /// Unless -1, it overrides the rebalancing rate.
        follower_throttled_rate: Option<u64> = ("follower.replication.throttled.rate", "-1", LIMIT);
    }
    facts {
        /// There is one assignor for share groups.
        ("group.share.assignors", "simple", ListOf(&["simple"]));
    }
}

impl BrokerSettings {
    /// The throttle in force on a broker's transfers to new replicas. Never zero.
    pub fn move_bytes_per_second(&self) -> u64 {
        let set_by_tool =
            self.leader_throttled_rate.into_iter().chain(self.follower_throttled_rate);
        set_by_tool.min().unwrap_or(self.rebalance_bytes_per_second).max(1)
    }

    pub fn console_hosts(&self) -> impl Iterator<Item = &str> {
        list_items(&self.console_hosts)
    }
}

fn are_hosts(list: &str) -> bool {
    list_items(list).flat_map(str::chars).all(|it| it.is_ascii_alphanumeric() || "-._".contains(it))
}

words! {
    pub enum UndeclaredGroups {
        Allow = "allow",
        Wait = "wait",
    }
}
