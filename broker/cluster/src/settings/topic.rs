use guichet_model::FeatureLevel;

use super::FieldType::{Duration, Size};
use super::Values::{Bool, Double, Int, ListOf, Long, OneOf, Text};
use super::table::settings;
use super::values::{
    FromSetting, LIMIT, NATURAL, NATURAL_INT, NEVER, POSITIVE, POSITIVE_INT, list_items, words,
};

const MIB: i32 = 1 << 20;
/// Of a Java array, and so Kafka's way to say that there is no limit.
const LONGEST_ARRAY: i32 = i32::MAX - 8;
const WEEK_MS: i32 = 7 * 24 * 60 * 60 * 1_000;

settings! {
    pub struct TopicSettings {
        /// Whether old records are deleted, compacted or both.
        cleanup_policy: CleanupPolicy = ("cleanup.policy", "delete", ListOf(&["compact", "delete"]))
            .broker("log.cleanup.policy").dead_letters("delete");
        /// How long records are kept.
        retention_ms: Option<i64> = ("retention.ms", "604800000", LIMIT).broker("log.retention.ms")
            .minutes("log.retention.minutes").hours("log.retention.hours")
            .dead_letters("-1").field("retention.time", Duration);
        /// The size past which a partition loses its oldest records.
        retention_bytes: Option<u64> = ("retention.bytes", "-1", LIMIT).broker("log.retention.bytes")
            .dead_letters("-1").field("retention.sizePerPartition", Size);
        /// The size past which a partition refuses produces.
        max_bytes_per_partition: Option<u64> = ("guichet.max.bytes.per.partition", "-1", LIMIT)
            .field("maxBytesPerPartition", Size);
        /// How long share groups skip repeats of a guichet-dedup-id in a partition. Zero turns that
        /// off. It needs feature level 2.
        deduplication_window_ms: i64 = ("guichet.deduplication.window.ms", "300000", Int(0, WEEK_MS))
            .since(FeatureLevel::V2, "0").field("deduplicationWindow", Duration);
        /// The size at which a segment is closed.
        segment_bytes: u64 = ("segment.bytes", "1073741824", Int(MIB, i32::MAX))
            .broker("log.segment.bytes");
        /// The age at which a segment is closed.
        segment_ms: i64 = ("segment.ms", "604800000", POSITIVE).broker("log.roll.ms")
            .hours("log.roll.hours");
        /// How long compaction keeps a tombstone.
        delete_retention_ms: i64 = ("delete.retention.ms", "86400000", NATURAL)
            .broker("log.cleaner.delete.retention.ms");
        /// How long a record is safe from compaction.
        min_compaction_lag_ms: i64 = ("min.compaction.lag.ms", "0", NATURAL)
            .broker("log.cleaner.min.compaction.lag.ms");
        /// How long a record may wait to be compacted.
        max_compaction_lag_ms: i64 = ("max.compaction.lag.ms", NEVER, POSITIVE)
            .broker("log.cleaner.max.compaction.lag.ms");
        /// The share of new data that triggers compaction.
        min_cleanable_dirty_ratio: f64 = ("min.cleanable.dirty.ratio", "0.5", Double(0.0, 1.0))
            .broker("log.cleaner.min.cleanable.ratio");
        /// The largest batch, as sent and as stored.
        max_message_bytes: usize = ("max.message.bytes", "1048588", Int(0, 64 * MIB))
            .broker("message.max.bytes").narrower_below(FeatureLevel::V2, Int(0, 16 * MIB));
        /// The largest record after decompression.
        max_decompressed_record_bytes: usize =
            ("max.decompressed.message.bytes", "2147483639", Int(1, LONGEST_ARRAY))
            .broker("max.decompressed.message.bytes").since(FeatureLevel::V2, "2147483639");
        /// The codec in which clients' batches are stored.
        compression_type: CompressionType = ("compression.type", "producer", CompressionType::VALUES)
            .broker("compression.type").narrower_below(FeatureLevel::V2, OneOf(&["producer"]));
        /// How many replicas must have a write with acks=all: at least a majority, at most all.
        min_insync_replicas: usize = ("min.insync.replicas", "1", POSITIVE_INT)
            .broker("min.insync.replicas").narrower_below(FeatureLevel::V2, Int(1, 2));
        /// Whether a record's time is the producer's or the broker's.
        timestamp_type: TimestampType = ("message.timestamp.type", "CreateTime", TimestampType::VALUES)
            .broker("log.message.timestamp.type");
        /// How far in the past a producer's timestamp may be.
        timestamp_before_max_ms: i64 = ("message.timestamp.before.max.ms", NEVER, NATURAL)
            .broker("log.message.timestamp.before.max.ms");
        /// How far in the future a producer's timestamp may be.
        timestamp_after_max_ms: i64 = ("message.timestamp.after.max.ms", "3600000", NATURAL)
            .broker("log.message.timestamp.after.max.ms");
        /// Lets undeclared groups send dead letters here.
        takes_dead_letters: bool = ("errors.deadletterqueue.group.enable", "false", Bool);
    }
    facts {
        /// A replica that lacks confirmed writes never leads.
        ("unclean.leader.election.enable", "false", OneOf(&["false"]))
            .broker("unclean.leader.election.enable");
        /// Every write is synced, whatever the value.
        ("flush.messages", "1", POSITIVE).broker("log.flush.interval.messages");
        /// Every write is synced, whatever the value.
        ("flush.ms", "0", NATURAL).broker("log.flush.interval.ms");
        /// All records are on the brokers' own disks.
        ("remote.storage.enable", "false", OneOf(&["false"]));
        /// Every move is throttled, listed or not.
        ("leader.replication.throttled.replicas", "", Text(REPLICA_LIST, is_replica_list));
        /// Every move is throttled, listed or not.
        ("follower.replication.throttled.replicas", "", Text(REPLICA_LIST, is_replica_list));

        /// Each codec runs at its usual level.
        ("compression.gzip.level", "-1", Int(-1, 9))
            .broker("compression.gzip.level").without_effect();
        /// Each codec runs at its usual level.
        ("compression.lz4.level", "9", Int(1, 17))
            .broker("compression.lz4.level").without_effect();
        /// Each codec runs at its usual level.
        ("compression.zstd.level", "3", Int(-131_072, 22))
            .broker("compression.zstd.level").without_effect();
        /// A segment's file is deleted with no fixed delay.
        ("file.delete.delay.ms", "60000", NATURAL)
            .broker("log.segment.delete.delay.ms").without_effect();
        /// Indexes size themselves.
        ("index.interval.bytes", "4096", NATURAL_INT)
            .broker("log.index.interval.bytes").without_effect();
        /// Indexes size themselves.
        ("segment.index.bytes", "10485760", Int(4, i32::MAX))
            .broker("log.index.size.max.bytes").without_effect();
        /// Segments grow as they are written.
        ("preallocate", "false", Bool)
            .broker("log.preallocate").without_effect();
        /// Segments are closed with no added delay.
        ("segment.jitter.ms", "0", NATURAL)
            .broker("log.roll.jitter.ms").hours("log.roll.jitter.hours").without_effect();
        /// There is no tiered storage.
        ("local.retention.bytes", "-2", Long(-2, i64::MAX))
            .broker("log.local.retention.bytes").without_effect();
        /// There is no tiered storage.
        ("local.retention.ms", "-2", Long(-2, i64::MAX))
            .broker("log.local.retention.ms").without_effect();
        /// There is no tiered storage.
        ("remote.copy.lag.bytes", "-1", LIMIT)
            .broker("log.remote.copy.lag.bytes").without_effect();
        /// There is no tiered storage.
        ("remote.copy.lag.ms", "0", LIMIT)
            .broker("log.remote.copy.lag.ms").without_effect();
        /// There is no tiered storage.
        ("remote.log.copy.disable", "false", Bool).without_effect();
        /// There is no tiered storage.
        ("remote.log.delete.on.disable", "false", Bool).without_effect();
    }
}

const REPLICA_LIST: &str = "* or a list of PARTITION:BROKER";

fn is_replica_list(value: &str) -> bool {
    let is_pair = |(partition, broker): (&str, &str)| {
        partition.parse::<u32>().is_ok() && broker.parse::<u32>().is_ok()
    };
    value == "*" || list_items(value).all(|item| item.split_once(':').is_some_and(is_pair))
}

/// With neither, records are kept for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CleanupPolicy {
    pub delete: bool,
    pub compact: bool,
}

impl FromSetting for CleanupPolicy {
    fn parse(value: &str) -> Option<Self> {
        let has = |word| list_items(value).any(|item| item == word);
        Some(Self { delete: has("delete"), compact: has("compact") })
    }
}

words! {
    pub enum TimestampType {
        CreateTime = "CreateTime",
        LogAppendTime = "LogAppendTime",
    }
}

words! {
    pub enum CompressionType {
        Producer = "producer",
        Uncompressed = "uncompressed",
        Gzip = "gzip",
        Snappy = "snappy",
        Lz4 = "lz4",
        Zstd = "zstd",
    }
}
