//! Numbers and times, for people.

use jiff::Timestamp;

pub fn number(value: u64) -> String {
    let digits = value.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// A trickle is not rounded to nothing.
pub fn decimal(value: f64) -> String {
    match value {
        _ if value <= 0.0 => "0".into(),
        ..0.05 => "<0.1".into(),
        ..9.95 => format!("{value:.1}").trim_end_matches(".0").into(),
        _ => number(value.round() as u64),
    }
}

/// In its two largest units.
pub fn span(ms: i64) -> String {
    const UNITS: [(i64, &str); 4] = [(86_400, "d"), (3_600, "h"), (60, "m"), (1, "s")];
    let seconds = ms.max(0) / 1000;
    let Some(&[(large, name), (small, next)]) = UNITS.windows(2).find(|it| seconds >= it[0].0)
    else {
        return format!("{seconds}s");
    };
    match (seconds / large, seconds % large / small) {
        (whole, 0) => format!("{whole}{name}"),
        (whole, rest) => format!("{whole}{name} {rest}{next}"),
    }
}

/// A record may carry any number, or -1 for none.
pub fn instant(unix_ms: i64) -> String {
    let time = Timestamp::from_millisecond(unix_ms).ok().filter(|_| unix_ms >= 0);
    time.map_or_else(|| unix_ms.to_string(), |it| it.strftime("%Y-%m-%d %H:%M:%S UTC").to_string())
}

pub fn relative(unix_ms: i64, now_ms: i64) -> String {
    match now_ms.saturating_sub(unix_ms) {
        _ if unix_ms < 0 => "no time".into(),
        ahead @ ..=-1000 => format!("in {}", span(ahead.saturating_neg())),
        ago => format!("{} ago", span(ago)),
    }
}

pub fn bytes(count: u64) -> String {
    let power = (count.max(1).ilog2() / 10).min(4);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{} {unit}", decimal(count as f64 / 1024_f64.powi(power as i32)))
}

/// For a sentence that begins with words which were written to follow others.
pub fn capitalized(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_and_only_zero_is_zero() {
        assert_eq!([0, 999, 1_000, 12_345_678].map(number), ["0", "999", "1,000", "12,345,678"]);
        assert_eq!([0.0, 0.01, 2.0, 2.46, 1234.5].map(decimal), ["0", "<0.1", "2", "2.5", "1,235"]);
        assert_eq!([0, 1_536, 5 << 30].map(bytes), ["0 B", "1.5 KiB", "5 GiB"]);
    }

    #[test]
    fn any_timestamp_can_be_shown() {
        assert_eq!([-5, 59_999, 61_000, 7_200_000].map(span), ["0s", "59s", "1m 1s", "2h"]);
        let shown = [-1, 1_000, 65_000, i64::MAX].map(|it| relative(it, 5_000));
        assert_eq!(shown, ["no time", "4s ago", "in 1m", "in 106751991167d 7h"]);
        assert_eq!([0, -1].map(instant), ["1970-01-01 00:00:00 UTC", "-1"]);
    }
}
