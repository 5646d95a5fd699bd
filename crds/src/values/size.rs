use std::{fmt, str::FromStr, sync::LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{IntOrString, InvalidValue, schema};

/// Kubernetes quantities without the forms that are slips in a size: `100m` is a tenth of a byte.
const PATTERN: &str = r"^([0-9]{1,18})(\.[0-9]{1,3})?([KMGTP]i|[kMGTP])?$";
const EXPECTED: &str = "a size above zero such as 500Mi or 10Gi";

/// A positive number of bytes, written as a Kubernetes quantity such as `10Gi`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "IntOrString", into = "String")]
pub struct Size {
    text: String,
    bytes: u64,
}

impl Size {
    /// In the largest binary unit that divides it.
    pub(crate) fn from_bytes(bytes: u64) -> Option<Self> {
        let power = (bytes.trailing_zeros() as usize / 10).min(5);
        let unit = ["", "Ki", "Mi", "Gi", "Ti", "Pi"][power];
        format!("{}{unit}", bytes >> (10 * power)).parse().ok()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

fn bytes_of(text: &str) -> Option<u64> {
    static QUANTITY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(PATTERN).expect("a valid pattern"));
    let parts = QUANTITY.captures(text)?;
    let part = |index| parts.get(index).map_or("", |part| part.as_str());
    let fraction = part(2).trim_start_matches('.');
    let thousandths: u128 = format!("{}{fraction:0<3}", part(1)).parse().ok()?;
    let base: u128 = if part(3).ends_with('i') { 1024 } else { 1000 };
    let power = match part(3).chars().next() {
        Some(prefix) => "KMGTP".find(prefix.to_ascii_uppercase())? as u32 + 1,
        None => 0,
    };
    // Kubernetes rounds up, and caps at the same number.
    let bytes = (thousandths * base.pow(power)).div_ceil(1000).min(i64::MAX as u128);
    Some(bytes as u64).filter(|&bytes| bytes > 0)
}

impl FromStr for Size {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match bytes_of(text) {
            Some(bytes) => Ok(Self { text: text.into(), bytes }),
            None => Err(InvalidValue::new(text, EXPECTED)),
        }
    }
}

impl TryFrom<IntOrString> for Size {
    type Error = InvalidValue;

    fn try_from(value: IntOrString) -> Result<Self, InvalidValue> {
        value.to_string().parse()
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        size.text
    }
}

schema!(Size, {
    "x-kubernetes-int-or-string": true,
    "pattern": PATTERN,
    "title": EXPECTED,
    "x-kubernetes-validations": [{
        "rule": "type(self) == int ? self > 0 : self.matches('[1-9]')",
        "message": "must be above zero",
    }],
});

/// The schema of a [`Size`] in a long list, where the API server cannot afford a rule for each.
pub(crate) struct ListedSize;

schema!(ListedSize, {
    "x-kubernetes-int-or-string": true,
    "minimum": 1,
    "pattern": r"^([1-9][0-9]{0,17}(\.[0-9]{1,3})?|0\.([1-9][0-9]{0,2}|0[1-9][0-9]?|00[1-9]))([KMGTP]i|[kMGTP])?$",
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_count_as_in_kubernetes() {
        for (text, bytes) in [
            ("1", 1),
            ("1k", 1000),
            ("1Ki", 1024),
            ("1.5Gi", 3 << 29),
            ("0.001Ki", 2),
            ("2T", 2_000_000_000_000),
            ("999999999999999999Pi", i64::MAX as u64),
        ] {
            assert_eq!(bytes_of(text), Some(bytes), "{text}");
        }
    }

    #[test]
    fn slips_are_refused() {
        for text in ["", "0", "0.0Gi", "-1", "100m", "10GB", "10gi", "1K", "10 Gi"] {
            assert_eq!(bytes_of(text), None, "{text}");
        }
    }
}
