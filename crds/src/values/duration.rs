use std::{fmt, sync::LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{InvalidValue, schema};

/// Ten digits and five parts cannot overflow an `i64` of milliseconds.
const PATTERN: &str = "([0-9]{1,10}(ms|s|m|h|d)){1,5}";
/// Any more would be written with too many digits to be read again.
const MAX_MILLIS: u64 = 9_999_999_999 * 86_400_000;
const MAX_LENGTH: usize = 60;
const A_DURATION: &str = "a duration such as 500ms, 30s, 5m or 7d";
const A_TIME_LIMIT: &str = "Unlimited or a duration such as 7d";
const A_START: &str = "Earliest, Latest or a duration such as 2h";
const UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];

/// A length of time such as `500ms`, `1h30m` or `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Duration {
    millis: u64,
}

impl Duration {
    pub const fn from_secs(seconds: u64) -> Self {
        Self { millis: seconds * 1000 }
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self { millis }
    }

    pub fn as_millis(self) -> u64 {
        self.millis
    }

    fn parse(text: &str) -> Option<Self> {
        static WHOLE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(&format!("^{PATTERN}$")).expect("a valid pattern"));
        if !WHOLE.is_match(text) {
            return None;
        }
        let numbers = text.split(char::is_alphabetic).filter(|part| !part.is_empty());
        let units = text.split(char::is_numeric).filter(|part| !part.is_empty());
        let parts = numbers.zip(units).map(|(number, unit)| {
            let (_, millis) = UNITS.iter().find(|(name, _)| *name == unit)?;
            Some(number.parse::<u64>().ok()? * millis)
        });
        parts
            .sum::<Option<u64>>()
            .filter(|millis| *millis <= MAX_MILLIS)
            .map(|millis| Self { millis })
    }
}

impl TryFrom<String> for Duration {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        Self::parse(&text).ok_or_else(|| InvalidValue::new(text, A_DURATION))
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.millis == 0 {
            return f.write_str("0s");
        }
        let mut rest = self.millis;
        for (unit, millis) in UNITS {
            if rest >= millis {
                write!(f, "{}{unit}", rest / millis)?;
                rest %= millis;
            }
        }
        Ok(())
    }
}

impl From<Duration> for String {
    fn from(duration: Duration) -> Self {
        duration.to_string()
    }
}

impl From<Duration> for std::time::Duration {
    fn from(duration: Duration) -> Self {
        Self::from_millis(duration.millis)
    }
}

schema!(Duration, {
    "type": "string", "maxLength": MAX_LENGTH, "pattern": format!("^{PATTERN}$"),
    "title": A_DURATION,
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum TimeLimit {
    Unlimited,
    For(Duration),
}

impl TryFrom<String> for TimeLimit {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        match text.as_str() {
            "Unlimited" => Ok(Self::Unlimited),
            _ => Duration::parse(&text)
                .map(Self::For)
                .ok_or_else(|| InvalidValue::new(text, A_TIME_LIMIT)),
        }
    }
}

impl From<TimeLimit> for String {
    fn from(time: TimeLimit) -> Self {
        match time {
            TimeLimit::Unlimited => "Unlimited".into(),
            TimeLimit::For(duration) => duration.into(),
        }
    }
}

schema!(TimeLimit, {
    "type": "string", "maxLength": MAX_LENGTH, "pattern": format!("^(Unlimited|{PATTERN})$"),
    "title": A_TIME_LIMIT,
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum StartFrom {
    Earliest,
    Latest,
    Ago(Duration),
}

impl TryFrom<String> for StartFrom {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        match text.as_str() {
            "Earliest" => Ok(Self::Earliest),
            "Latest" => Ok(Self::Latest),
            _ => Duration::parse(&text)
                .map(Self::Ago)
                .ok_or_else(|| InvalidValue::new(text, A_START)),
        }
    }
}

impl From<StartFrom> for String {
    fn from(start: StartFrom) -> Self {
        match start {
            StartFrom::Earliest => "Earliest".into(),
            StartFrom::Latest => "Latest".into(),
            StartFrom::Ago(duration) => duration.into(),
        }
    }
}

schema!(StartFrom, {
    "type": "string", "maxLength": MAX_LENGTH, "pattern": format!("^(Earliest|Latest|{PATTERN})$"),
    "title": A_START,
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_and_print_the_same() {
        for (text, millis) in
            [("0s", 0), ("500ms", 500), ("5m", 300_000), ("1h30m", 5_400_000), ("7d", 604_800_000)]
        {
            assert_eq!(Duration::parse(text), Some(Duration { millis }));
            assert_eq!(Duration { millis }.to_string(), text);
        }
    }

    #[test]
    fn the_longest_duration_fits_kafkas_settings() {
        let longest = Duration::parse("9999999999d").unwrap();
        assert_eq!(Duration::parse(&"9999999999d".repeat(5)), None);
        assert!(i64::try_from(longest.as_millis()).is_ok());
    }

    #[test]
    fn malformed_durations_are_refused() {
        for text in ["", "5", "s", "-1s", "1.5h", "1 s", "1w", "5M", "١s", "99999999999s"] {
            assert_eq!(Duration::parse(text), None, "{text}");
        }
    }
}
