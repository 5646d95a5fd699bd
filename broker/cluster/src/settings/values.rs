//! The values that a setting admits, and the types that they become.

use std::fmt;

#[derive(Clone, Copy, Debug)]
pub enum Values {
    Bool,
    /// From the first to the second, both included.
    Int(i32, i32),
    Long(i64, i64),
    /// From 1 to this, or -1 for no limit. Not 0, which could be taken for either extreme.
    Count(i32),
    Double(f64, f64),
    OneOf(&'static [&'static str]),
    /// Separated by commas.
    ListOf(&'static [&'static str]),
    /// A description, and the test.
    Text(&'static str, fn(&str) -> bool),
}

pub(super) const POSITIVE_INT: Values = Values::Int(1, i32::MAX);
pub(super) const NATURAL_INT: Values = Values::Int(0, i32::MAX);
pub(super) const POSITIVE: Values = Values::Long(1, i64::MAX);
pub(super) const NATURAL: Values = Values::Long(0, i64::MAX);
/// -1 stands for no limit.
pub(super) const LIMIT: Values = Values::Long(-1, i64::MAX);
pub(super) const NEVER: &str = "9223372036854775807";

pub(crate) fn list_items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Values {
    /// The value as it is stored and shown, if it is admitted.
    pub fn normalise(self, value: &str) -> Option<String> {
        fn within<T: std::str::FromStr + PartialOrd + ToString>(
            value: &str,
            min: T,
            max: T,
        ) -> Option<String> {
            value.parse().ok().filter(|n| (min..=max).contains(n)).map(|n: T| n.to_string())
        }
        let value = value.trim();
        let one_of = |words: &[&'static str], value: &str| {
            words.iter().copied().find(|word| word.eq_ignore_ascii_case(value))
        };
        match self {
            Self::Bool => one_of(&["true", "false"], value).map(Into::into),
            Self::Int(min, max) => within(value, min, max),
            Self::Long(min, max) => within(value, min, max),
            Self::Count(max) => within(value, 1, max).or_else(|| within(value, -1, -1)),
            Self::Double(min, max) => within(value, min, max),
            Self::OneOf(words) => one_of(words, value).map(Into::into),
            Self::ListOf(words) => {
                let mut items = Vec::new();
                for item in list_items(value) {
                    items.extend(Some(one_of(words, item)?).filter(|item| !items.contains(item)));
                }
                Some(items.join(","))
            }
            Self::Text(_, admits) => admits(value).then(|| value.into()),
        }
    }
}

impl fmt::Display for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool => f.write_str("true or false"),
            Self::Int(min, i32::MAX) => write!(f, "a whole number from {min}"),
            Self::Long(min, i64::MAX) => write!(f, "a whole number from {min}"),
            Self::Int(min, max) => write!(f, "a whole number from {min} to {max}"),
            Self::Long(min, max) => write!(f, "a whole number from {min} to {max}"),
            Self::Count(max) => write!(f, "a whole number from 1 to {max}, or -1 for no limit"),
            Self::Double(min, max) => write!(f, "a number from {min} to {max}"),
            Self::OneOf(words) => f.write_str(&words.join(" or ")),
            Self::ListOf(words) => write!(f, "a list of {}", words.join(" and ")),
            Self::Text(description, _) => f.write_str(description),
        }
    }
}

pub(super) trait FromSetting: Sized {
    fn parse(value: &str) -> Option<Self>;
}

macro_rules! from_str {
    ($($type:ty),*) => {$(
        impl FromSetting for $type {
            fn parse(value: &str) -> Option<Self> {
                value.parse().ok()
            }
        }
    )*};
}
from_str!(bool, u16, u32, u64, usize, i32, i64, f64, String);

/// Absent when it is -1, or empty.
impl<T: FromSetting> FromSetting for Option<T> {
    fn parse(value: &str) -> Option<Self> {
        if matches!(value, "-1" | "") { Some(None) } else { T::parse(value).map(Some) }
    }
}

/// An enum whose variants are the words that a setting admits.
macro_rules! words {
    (pub enum $enum:ident { $($(#[$meta:meta])* $variant:ident = $word:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $enum {
            $($(#[$meta])* $variant,)*
        }

        impl $enum {
            const VALUES: super::Values = super::Values::OneOf(&[$($word),*]);
        }

        impl super::values::FromSetting for $enum {
            fn parse(value: &str) -> Option<Self> {
                match value {
                    $($word => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}
pub(super) use words;
