use guichet_crds::values::Duration;
use jiff::Timestamp;

pub fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

/// In RFC 3339. A record may carry any number, or -1 for none.
pub fn instant(unix_ms: i64) -> String {
    let time = Timestamp::from_millisecond(unix_ms).ok().filter(|_| unix_ms >= 0);
    time.map_or_else(|| unix_ms.to_string(), |time| format!("{time:.3}"))
}

pub fn with_zone(text: &str) -> Result<Timestamp, &'static str> {
    text.parse().map_err(|_| "it must be a time with its zone, as in 2031-03-01T08:00:00Z")
}

/// In its two largest units, as kubectl shows ages.
pub fn span(ms: i64) -> String {
    let seconds = ms.max(0) / 1000;
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m{}s", seconds % 60),
        3600..86_400 => format!("{hours}h{}m", minutes % 60),
        _ => format!("{days}d{}h", hours % 24),
    }
}

/// A duration as manifests write it, in milliseconds.
pub fn duration_ms(text: &str) -> Result<i64, String> {
    let duration = Duration::try_from(text.to_owned()).map_err(|error| error.to_string())?;
    i64::try_from(duration.as_millis()).map_err(|_| "it is too long".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_shows_two_units() {
        let spans = [-5, 59_999, 61_000, 7_260_000, 90_000_000].map(span);
        assert_eq!(spans, ["0s", "59s", "1m1s", "2h1m", "1d1h"]);
    }

    #[test]
    fn a_time_that_is_none_stays_a_number() {
        assert_eq!(
            [1500, -1, i64::MAX].map(instant),
            ["1970-01-01T00:00:01.500Z", "-1", "9223372036854775807"]
        );
    }
}
