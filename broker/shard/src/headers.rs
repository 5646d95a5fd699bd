//! The headers by which a producer says when a record goes out, and before which others.

use guichet_model::FeatureLevel;
use guichet_queue::{Lane, PRIORITIES, SurveyedRecord, TenantHash};
use guichet_records::Record;
use jiff::{Span, SpanRelativeTo, Timestamp};

use crate::letters::format::is_letter;

pub const DELIVER_AT: &str = "guichet-deliver-at";
pub const DELAY: &str = "guichet-delay";
pub const PRIORITY: &str = "guichet-priority";
pub const TENANT: &str = "guichet-tenant";
pub const TTL: &str = "guichet-ttl";
pub const EXPIRE_AT: &str = "guichet-expire-at";

/// All that a record asks for, but for its key. What cannot be read is as if it were missing.
pub fn read(record: &Record<'_>, appended_ms: i64, level: FeatureLevel) -> SurveyedRecord {
    let after = |text: &str| Some(appended_ms.saturating_add(duration_ms(text)?));
    let time = |text: &str| time_ms(text, level);
    let mut values = Values { record, unreadable: false };
    let due = [values.parse(DELIVER_AT, time), values.parse(DELAY, after)];
    let due_ms = due.into_iter().flatten().max().unwrap_or(0);
    let mut asked = SurveyedRecord { offset: record.offset, due_ms, ..SurveyedRecord::default() };
    if level < FeatureLevel::V2 {
        let too_new = [PRIORITY, TENANT, TTL, EXPIRE_AT].map(|name| record.header(name).is_some());
        asked.due_ms = if values.unreadable { 0 } else { due_ms };
        return SurveyedRecord {
            unreadable: values.unreadable || too_new.contains(&true),
            ..asked
        };
    }
    asked.lane = Lane {
        priority: values.parse(PRIORITY, priority).unwrap_or(Lane::PLAIN.priority),
        tenant: tenant(record).map(TenantHash::of),
    };
    let ttl = |text: &str| Some(appended_ms.saturating_add(ttl_ms(text)?));
    let expiry = [values.parse(EXPIRE_AT, expire_at_ms), values.parse(TTL, ttl)];
    // A dead letter carries its job's headers, and must not expire in its turn.
    asked.expires_ms =
        expiry.into_iter().flatten().min().filter(|_| !is_letter(record)).unwrap_or(0);
    SurveyedRecord { unreadable: values.unreadable, ..asked }
}

/// An empty name is none.
pub fn tenant<'a>(record: &Record<'a>) -> Option<&'a [u8]> {
    record.header(TENANT)?.value.filter(|name| !name.is_empty())
}

struct Values<'a, 'r> {
    record: &'a Record<'r>,
    unreadable: bool,
}

impl Values<'_, '_> {
    fn parse<T>(&mut self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let text = self.record.header(name)?.value.and_then(|value| str::from_utf8(value).ok());
        let value = text.and_then(|text| parse(text.trim()));
        self.unreadable |= value.is_none();
        value
    }
}

pub fn priority(text: &str) -> Option<u8> {
    text.parse().ok().filter(|it| usize::from(*it) < PRIORITIES)
}

/// Programs write 0 for "never" as often as for "at once", so it expires nothing.
pub fn ttl_ms(text: &str) -> Option<i64> {
    duration_ms(text).filter(|&ms| ms > 0)
}

/// Likewise.
pub fn expire_at_ms(text: &str) -> Option<i64> {
    time_ms(text, FeatureLevel::V2).filter(|&ms| ms > 0)
}

pub fn time_ms(text: &str, level: FeatureLevel) -> Option<i64> {
    let from_date = || whole_ms(text.parse::<Timestamp>().ok()?.as_nanosecond());
    let number = text.parse().ok().filter(|number| *number >= 0);
    number
        .map(|it| if level < FeatureLevel::V2 { it } else { epoch_ms(it as u64) })
        .or_else(from_date)
}

/// As milliseconds, today in another unit is before 1974 or after the year 33000, which nobody means.
fn epoch_ms(number: u64) -> i64 {
    let ms = match number.checked_ilog10() {
        Some(9..=10) => number * 1_000,
        Some(15..=17) => number.div_ceil(1_000),
        Some(18..) => number.div_ceil(1_000_000),
        _ => number,
    };
    ms as i64
}

fn duration_ms(text: &str) -> Option<i64> {
    let span: Span = text.parse().ok()?;
    whole_ms(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_nanos())
}

/// Rounded up, so that nothing comes early.
fn whole_ms(nanos: i128) -> Option<i64> {
    u128::try_from(nanos).ok()?.div_ceil(1_000_000).try_into().ok()
}

#[cfg(test)]
mod tests {
    use guichet_records::{BatchBuilder, NewRecord, RecordHeader};

    use super::*;

    /// The time is an error if some value could not be read.
    fn due(headers: &[(&str, &str)]) -> Result<i64, i64> {
        due_at(FeatureLevel::LATEST, headers)
    }

    fn due_at(level: FeatureLevel, headers: &[(&str, &str)]) -> Result<i64, i64> {
        let SurveyedRecord { due_ms, unreadable, .. } = read_at(level, headers);
        if unreadable { Err(due_ms) } else { Ok(due_ms) }
    }

    fn asked(headers: &[(&str, &str)]) -> SurveyedRecord {
        read_at(FeatureLevel::LATEST, headers)
    }

    fn read_at(level: FeatureLevel, headers: &[(&str, &str)]) -> SurveyedRecord {
        let headers: Vec<_> = (headers.iter())
            .map(|(key, value)| RecordHeader { key: key.as_bytes(), value: Some(value.as_bytes()) })
            .collect();
        let mut builder = BatchBuilder::new();
        builder.push(NewRecord { headers: &headers, ..NewRecord::default() });
        read(&builder.finish().open().unwrap().records().next().unwrap().unwrap(), 1_000, level)
    }

    #[test]
    fn a_time_is_epoch_milliseconds_or_rfc_3339() {
        assert_eq!(due(&[(DELIVER_AT, " 5000\n")]), Ok(5_000));
        assert_eq!(due(&[(DELIVER_AT, "1970-01-01T01:00:05.0001+01:00")]), Ok(5_001));
    }

    #[test]
    fn a_time_in_another_unit_is_neither_1970_nor_never() {
        for zeros in ["", "000", "000000", "000000000"] {
            assert_eq!(due(&[(DELIVER_AT, &format!("1924992000{zeros}"))]), Ok(1_924_992_000_000));
        }
        assert_eq!(due_at(FeatureLevel::V1, &[(DELIVER_AT, "1924992000")]), Ok(1_924_992_000));
    }

    #[test]
    fn a_readable_header_holds_beside_an_unreadable_one() {
        assert_eq!(due(&[(DELAY, "1s"), (DELIVER_AT, "2031-01-01")]), Err(2_000));
    }

    #[test]
    fn a_delay_counts_from_the_append() {
        let delays = ["500ms", "1m 30s", "7d", "PT2S"].map(|delay| due(&[(DELAY, delay)]));
        assert_eq!(delays, [1_500, 91_000, 604_801_000, 3_000].map(Ok));
        assert_eq!(due(&[(DELAY, "1s"), (DELIVER_AT, "1500")]), Ok(2_000));
        assert_eq!(due(&[("guichet-other", "1s")]), Ok(0));
    }

    #[test]
    fn what_has_no_unit_no_zone_or_a_minus_is_unreadable() {
        for delay in ["", "30", "-5s", "5s ago", "1 month", "soon"] {
            assert_eq!(due(&[(DELAY, delay)]), Err(0), "{delay}");
        }
        for time in ["-1", "2030-01-01T00:00:00", "2030-01-01"] {
            assert_eq!(due(&[(DELIVER_AT, time)]), Err(0), "{time}");
        }
    }

    #[test]
    fn a_priority_is_one_digit_and_a_tenant_is_any_text() {
        let lane = Lane { priority: 9, tenant: Some(TenantHash::of("é b".as_bytes())) };
        assert_eq!(asked(&[(PRIORITY, " 9\n"), (TENANT, "é b")]).lane, lane);
        assert_eq!(asked(&[(TENANT, "")]), SurveyedRecord::default());
        for priority in ["10", "-1", "high", "", "\0\0\0\x07"] {
            let counted = SurveyedRecord { unreadable: true, ..SurveyedRecord::default() };
            assert_eq!(asked(&[(PRIORITY, priority)]), counted, "{priority}");
        }
    }

    #[test]
    fn the_earlier_expiry_holds_and_a_dead_letter_has_none() {
        assert_eq!(asked(&[(TTL, "1m"), (DELAY, "1h")]).expires_ms, 61_000);
        assert_eq!(asked(&[(TTL, "1m"), (EXPIRE_AT, "1970-01-01T00:00:05Z")]).expires_ms, 5_000);
        assert_eq!(asked(&[(TTL, "1m"), ("__dlq.errors.topic", "t")]), SurveyedRecord::default());
    }

    #[test]
    fn an_expiry_of_zero_or_without_a_unit_is_counted_and_expires_nothing() {
        for header in [(TTL, "0s"), (TTL, "60"), (TTL, "-1s"), (EXPIRE_AT, "0"), (EXPIRE_AT, "")] {
            let counted = SurveyedRecord { unreadable: true, ..SurveyedRecord::default() };
            assert_eq!(asked(&[header]), counted, "{header:?}");
        }
    }

    #[test]
    fn the_first_level_counts_the_headers_that_it_does_not_have() {
        for header in [(PRIORITY, "9"), (TENANT, "a"), (TTL, "1s"), (EXPIRE_AT, "5")] {
            let counted = SurveyedRecord { due_ms: 2_000, unreadable: true, ..Default::default() };
            assert_eq!(read_at(FeatureLevel::V1, &[header, (DELAY, "1s")]), counted);
        }
    }
}
