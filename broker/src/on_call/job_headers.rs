//! The flags of `send` that stand for headers. A value that a broker would ignore is refused.

use guichet_model::FeatureLevel;
use guichet_records::{DEDUP_ID_HEADER, MAX_DEDUP_ID_BYTES};
use guichet_shard::headers;

use super::time;

const TIME: &str = "it must be a time with its zone, as in 2031-03-01T08:00:00Z, or a Unix time";
/// In 2001. A smaller number, such as 20310301, is not meant as a Unix time.
const EARLIEST_MS: i64 = 1_000_000_000_000;

#[derive(clap::Args)]
pub struct JobHeaders {
    /// Keep the records from share groups for this long, as in 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = time::duration_ms)]
    delay: Option<i64>,
    /// Keep them until this time, as in 2031-03-01T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = deliver_at)]
    deliver_at: Option<String>,
    /// From 0 to 9; higher goes first [default: 4]
    #[arg(long, value_name = "N", value_parser = priority, allow_negative_numbers = true)]
    priority: Option<String>,
    /// Whose jobs they are; tenants take turns
    #[arg(long, value_name = "NAME", value_parser = tenant)]
    tenant: Option<String>,
    /// Give up a record that still waits this long after it was written, as in 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = ttl)]
    ttl: Option<String>,
    /// Give up a record that still waits at this time
    #[arg(long, value_name = "TIME", value_parser = expire_at)]
    expire_at: Option<String>,
    /// Share groups do not get the record if its partition had this id within the topic's window.
    /// For a single record only
    #[arg(long, value_name = "ID", value_parser = dedup_id)]
    pub dedup_id: Option<String>,
}

impl JobHeaders {
    pub fn headers(&self) -> impl Iterator<Item = (String, String)> {
        let delays = [
            (headers::DELAY, self.delay.map(|ms| format!("{ms}ms"))),
            (headers::DELIVER_AT, self.deliver_at.clone()),
        ];
        let others = self.of_level_2().map(|(_, name, value)| (name, value.clone()));
        delays.into_iter().chain(others).filter_map(|(name, value)| Some((name.into(), value?)))
    }

    /// For a job that could only become a dead letter.
    pub fn expires_before_due(&self, now_ms: i64) -> bool {
        let at =
            |text: &Option<String>| headers::time_ms(text.as_ref()?.trim(), FeatureLevel::LATEST);
        let after = |ms: Option<i64>| ms.map(|ms| now_ms.saturating_add(ms));
        let due_ms =
            [after(self.delay), at(&self.deliver_at)].into_iter().flatten().fold(now_ms, i64::max);
        let ttl_ms = self.ttl.as_ref().and_then(|text| headers::ttl_ms(text.trim()));
        [after(ttl_ms), at(&self.expire_at)]
            .into_iter()
            .flatten()
            .any(|expires_ms| expires_ms <= due_ms)
    }

    pub fn flag_that_needs_level_2(&self) -> Option<&'static str> {
        self.of_level_2().into_iter().find(|(.., value)| value.is_some()).map(|(flag, ..)| flag)
    }

    fn of_level_2(&self) -> [(&'static str, &'static str, &Option<String>); 5] {
        [
            ("--priority", headers::PRIORITY, &self.priority),
            ("--tenant", headers::TENANT, &self.tenant),
            ("--ttl", headers::TTL, &self.ttl),
            ("--expire-at", headers::EXPIRE_AT, &self.expire_at),
            ("--dedup-id", DEDUP_ID_HEADER, &self.dedup_id),
        ]
    }
}

/// In RFC 3339, as feature level 1 would take Unix seconds for milliseconds.
fn deliver_at(text: &str) -> Result<String, &'static str> {
    let ms = headers::time_ms(text.trim(), FeatureLevel::LATEST);
    ms.filter(|ms| *ms >= EARLIEST_MS).map(time::instant).ok_or(TIME)
}

fn priority(text: &str) -> Result<String, &'static str> {
    headers::priority(text.trim()).map(|it| it.to_string()).ok_or("it must be from 0 to 9")
}

fn tenant(text: &str) -> Result<String, &'static str> {
    (!text.is_empty()).then(|| text.into()).ok_or("it must not be empty")
}

fn ttl(text: &str) -> Result<String, &'static str> {
    let expected = "it must be a duration above zero with a unit, as in 500ms, 90s, 2h or 7d";
    headers::ttl_ms(text.trim()).map(|_| text.into()).ok_or(expected)
}

fn expire_at(text: &str) -> Result<String, String> {
    headers::expire_at_ms(text.trim()).map(|_| text.into()).ok_or(format!("{TIME} above zero"))
}

fn dedup_id(text: &str) -> Result<String, String> {
    let fits = (1..=MAX_DEDUP_ID_BYTES).contains(&text.len());
    fits.then(|| text.into()).ok_or(format!("it must have 1 to {MAX_DEDUP_ID_BYTES} bytes"))
}
