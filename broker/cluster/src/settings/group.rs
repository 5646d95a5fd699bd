use guichet_model::FeatureLevel;
use jiff::{Span, SpanRelativeTo};

use super::FieldType::{self, Duration, HandWritten, Plain};
use super::Values::{Bool, Count, Double, Int, Long, Text};
use super::table::settings;
use super::values::{FromSetting, NATURAL_INT, POSITIVE_INT, words};
use crate::check_topic_name;

const HOUR_MS: i32 = 3_600_000;
const WEEK_MS: i64 = 7 * 24 * HOUR_MS as i64;

pub const DEAD_LETTER_TOPIC: &str = "errors.deadletterqueue.topic.name";
pub(crate) const START_FROM: &str = "share.auto.offset.reset";
pub(crate) const RATE_LIMIT_RECORDS: &str = "guichet.rate.limit.records";
pub(crate) const RATE_LIMIT_PER: &str = "guichet.rate.limit.per.ms";
pub(crate) const RETAIN_UNSETTLED: &str = "guichet.retain.unsettled";

settings! {
    pub struct GroupSettings {
        /// Where a share group starts on a newly tracked topic.
        start_from: StartFrom = (START_FROM, "latest", StartFrom::VALUES)
            .declared("earliest").field("startFrom", FieldType::StartFrom);
        /// How long a worker may hold a record without renewing its lock.
        lock_duration_ms: u64 = ("share.record.lock.duration.ms", "30000", Int(1000, 12 * HOUR_MS))
            .bounded().declared("30000").field("lockDuration", Duration);
        /// How many times a record is delivered before it is given up.
        delivery_limit: u16 = ("share.delivery.count.limit", "5", Int(1, 10_000))
            .bounded().declared("5").field("deliveryLimit", Plain);
        /// How many records of one partition may be held.
        max_in_flight: usize = ("share.partition.max.record.locks", "2000", Int(1, 10_000_000))
            .bounded().declared("100000").field("maxInFlightPerPartition", Plain);
        /// How many records all workers together may hold.
        group_max_in_flight: Option<u64> = ("guichet.max.in.flight", "-1", Count(1_000_000_000))
            .since(FeatureLevel::V2, "-1").field("maxInFlight", Plain);
        /// The most deliveries in any one period.
        rate_limit_records: Option<u64> = (RATE_LIMIT_RECORDS, "-1", Count(1_000_000_000))
            .since(FeatureLevel::V2, "-1").field("rateLimit.records", Plain);
        /// The period of the rate limit.
        rate_limit_per_ms: u64 = (RATE_LIMIT_PER, "1000", Int(1000, HOUR_MS))
            .since(FeatureLevel::V2, "1000").field("rateLimit.per", Duration);
        /// Whether workers may renew their locks.
        renew_enabled: bool = ("share.renew.acknowledge.enable", "true", Bool);
        /// How long a share group's member may be silent.
        share_session_timeout_ms: u64 = ("share.session.timeout.ms", "45000", POSITIVE_INT).bounded();
        /// How often a share group's members send a heartbeat.
        share_heartbeat_interval_ms: u64 = ("share.heartbeat.interval.ms", "5000", POSITIVE_INT)
            .bounded();
        /// The least time between two assignments of a share group.
        share_assignment_interval_ms: u64 = ("share.assignment.interval.ms", "0", NATURAL_INT)
            .bounded();
        /// How long a consumer group's member may be silent.
        consumer_session_timeout_ms: u64 = ("consumer.session.timeout.ms", "45000", POSITIVE_INT)
            .bounded();
        /// How often a consumer group's members send a heartbeat.
        consumer_heartbeat_interval_ms: u64 = ("consumer.heartbeat.interval.ms", "5000", POSITIVE_INT)
            .bounded();
        /// The least time between two assignments of a consumer group.
        consumer_assignment_interval_ms: u64 = ("consumer.assignment.interval.ms", "0", NATURAL_INT)
            .bounded();
        /// Where rejected and exhausted records are copied. Empty: nowhere.
        dead_letter_topic: Option<String> = (
            DEAD_LETTER_TOPIC, "",
            Text("empty, or a topic name that does not start with __", is_dead_letter_topic)
        ).declared("<group>-dead").field("deadLetter.topic", HandWritten);
        /// Whether a dead letter copies the record or only points to it.
        dead_letter_copies_record: bool = ("errors.deadletterqueue.copy.record.enable", "false", Bool)
            .declared("true");
        /// The wait before the second delivery. Zero turns off all backoff.
        retry_initial_delay_ms: u64 = ("guichet.retry.initial.delay.ms", "0", Long(0, WEEK_MS))
            .declared("1000").field("retry.initialDelay", Duration);
        /// The factor by which each wait grows.
        retry_multiplier: f64 = ("guichet.retry.multiplier", "4", Double(1.0, 1000.0))
            .field("retry.multiplier", Plain);
        /// The longest wait before a delivery.
        retry_max_delay_ms: u64 = ("guichet.retry.max.delay.ms", "900000", Long(0, WEEK_MS))
            .field("retry.maxDelay", Duration);
        /// Key ordering delivers each key's records one at a time, in partition order.
        ordering: Ordering = ("guichet.ordering", "none", Ordering::VALUES)
            .field("ordering", Plain);
        /// Whether retention and compaction spare unsettled records.
        retain_unsettled: bool = (RETAIN_UNSETTLED, "false", Bool)
            .declared("true").field("retainUnsettled", Plain);
        /// Whether a transaction's records are delivered only after it commits.
        isolation_level: IsolationLevel =
            ("share.isolation.level", "read_uncommitted", IsolationLevel::VALUES)
            .declared("read_committed").field("isolationLevel", Plain);
        /// Stops delivery. Acknowledgements still count.
        paused: bool = ("guichet.paused", "false", Bool).field("paused", Plain);
    }
    facts {}
}

impl GroupSettings {
    /// Whether it has a limit that spans brokers.
    pub fn is_limited(&self) -> bool {
        self.group_max_in_flight.is_some() || self.rate_limit_records.is_some()
    }
}

fn is_dead_letter_topic(name: &str) -> bool {
    name.is_empty() || (check_topic_name(name).is_ok() && !name.starts_with("__"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartFrom {
    Earliest,
    Latest,
    /// From the first record that is at most this old. Never zero.
    BackMs(u64),
}

impl StartFrom {
    const VALUES: super::Values =
        Text("earliest, latest or by_duration:PnDTnHnMn.nS", |value| Self::parse(value).is_some());

    pub(crate) fn back(ms: u64) -> Self {
        if ms == 0 { Self::Latest } else { Self::BackMs(ms) }
    }
}

impl FromSetting for StartFrom {
    fn parse(value: &str) -> Option<Self> {
        match value {
            "earliest" => Some(Self::Earliest),
            "latest" => Some(Self::Latest),
            _ => {
                let iso = value.strip_prefix("by_duration:")?;
                let span: Span = jiff::fmt::temporal::SpanParser::new().parse_span(iso).ok()?;
                let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
                u64::try_from(duration.as_millis()).ok().map(Self::back)
            }
        }
    }
}

words! {
    pub enum Ordering {
        None = "none",
        Key = "key",
    }
}

words! {
    pub enum IsolationLevel {
        ReadCommitted = "read_committed",
        ReadUncommitted = "read_uncommitted",
    }
}
