//! Between a value as Kubernetes writes it (`30s`, `1Gi`, `Key`) and as Kafka does.

use std::{fmt::Display, ops::RangeInclusive};

use guichet_cluster::settings::{FieldType, Values};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, de::Error as _};
use serde_json::{Error, Value, json};

use crate::values::{Duration, InvalidValue, Size, StartFrom, TimeLimit};

/// CEL's durations have no days, so a rule can hold a field only to bounds below this. Longer ones
/// are checked only when the resource is read.
const DAY: Duration = Duration::from_secs(24 * 3600);

pub(super) enum Notation {
    Boolean,
    Integer(RangeInclusive<i64>),
    Number(RangeInclusive<f64>),
    /// Kafka's words, capitalised.
    Choice(&'static [&'static str]),
    Duration(RangeInclusive<Duration>),
    TimeLimit,
    Size,
    StartFrom,
}

impl Notation {
    /// There is none for a type that cannot keep to these values.
    pub fn of(type_: FieldType, values: Values) -> Option<Self> {
        let whole = match values {
            Values::Int(min, max) => Some((min.into(), max.into())),
            Values::Long(min, max) => Some((min, max)),
            // A resource has no limit by leaving the field out.
            Values::Count(max) => Some((1, max.into())),
            _ => None,
        };
        let duration = |millis: i64| Some(Duration::from_millis(millis.try_into().ok()?));
        Some(match (type_, values, whole) {
            (FieldType::Plain, Values::Bool, _) => Self::Boolean,
            (FieldType::Plain, Values::Double(min, max), _) => Self::Number(min..=max),
            (FieldType::Plain, Values::OneOf(words), _) => Self::Choice(words),
            (FieldType::Plain, _, Some((min, max))) => Self::Integer(min..=max),
            (FieldType::Duration, _, Some((-1, i64::MAX))) => Self::TimeLimit,
            (FieldType::Duration, _, Some((min, max))) => {
                Self::Duration(duration(min)?..=duration(max)?)
            }
            (FieldType::Size, _, Some((..=1, i64::MAX))) => Self::Size,
            (FieldType::StartFrom, Values::Text(..), _) => Self::StartFrom,
            _ => return None,
        })
    }

    /// Gives the value for the brokers. It refuses all that [`Self::schema`] does.
    pub fn read(&self, value: &Value) -> Result<String, Error> {
        Ok(match self {
            Self::Boolean => bool::deserialize(value)?.to_string(),
            Self::Integer(range) => within(range, i64::deserialize(value)?)?.to_string(),
            Self::Number(range) => within(range, f64::deserialize(value)?)?.to_string(),
            Self::Choice(words) => {
                let given = String::deserialize(value)?;
                let choices: Vec<_> = words.iter().map(|word| capitalised(word)).collect();
                let index = choices.iter().position(|choice| *choice == given);
                words[index.ok_or_else(|| invalid(given, choices.join(" or ")))?].into()
            }
            Self::Duration(range) => {
                within(range, Duration::deserialize(value)?)?.as_millis().to_string()
            }
            Self::TimeLimit => match TimeLimit::deserialize(value)? {
                TimeLimit::Unlimited => "-1".into(),
                TimeLimit::For(duration) => duration.as_millis().to_string(),
            },
            Self::Size => Size::deserialize(value)?.bytes().to_string(),
            Self::StartFrom => match StartFrom::deserialize(value)? {
                StartFrom::Earliest => "earliest".into(),
                StartFrom::Latest => "latest".into(),
                StartFrom::Ago(duration) => {
                    let millis = duration.as_millis();
                    format!("by_duration:PT{}.{:03}S", millis / 1000, millis % 1000)
                }
            },
        })
    }

    /// A default of the table, as a resource would write it. No size or count stands for -1.
    pub fn write(&self, default: &str) -> Option<Value> {
        Some(match self {
            Self::Boolean => json!(default.parse::<bool>().ok()?),
            Self::Integer(range) => json!(default.parse().ok().filter(|it| range.contains(it))?),
            Self::Number(_) => json!(default.parse::<f64>().ok()?),
            Self::Choice(_) | Self::StartFrom => json!(capitalised(default)),
            Self::TimeLimit if default == "-1" => json!(TimeLimit::Unlimited),
            Self::Duration(_) | Self::TimeLimit => {
                json!(Duration::from_millis(default.parse().ok()?))
            }
            Self::Size => json!(Size::from_bytes(default.parse().ok()?)?),
        })
    }

    pub fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        match self {
            Self::Boolean => json_schema!({"type": "boolean"}),
            Self::Integer(range) => json_schema!({
                "type": "integer",
                "format": if i32::try_from(*range.end()).is_ok() { "int32" } else { "int64" },
                "minimum": range.start(),
                "maximum": range.end(),
            }),
            Self::Number(range) => {
                json_schema!({"type": "number", "minimum": range.start(), "maximum": range.end()})
            }
            Self::Choice(words) => {
                let choices: Vec<_> = words.iter().map(|word| capitalised(word)).collect();
                json_schema!({"type": "string", "enum": choices})
            }
            Self::Duration(range) => {
                let mut schema = Duration::json_schema(generator);
                let (min, max) = (range.start(), range.end());
                if *max < DAY {
                    let rule = format!(
                        "!self.contains('d') && duration(self) >= duration('{min}') \
                         && duration(self) <= duration('{max}')"
                    );
                    let message = format!("must be between {min} and {max}");
                    let rules = json!([{"rule": rule, "message": message}]);
                    schema.insert("x-kubernetes-validations".into(), rules);
                }
                schema
            }
            Self::TimeLimit => TimeLimit::json_schema(generator),
            Self::Size => Size::json_schema(generator),
            Self::StartFrom => StartFrom::json_schema(generator),
        }
    }

    /// What a reader cannot tell from the schema.
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::Duration(range) => Some(format!("From {} to {}.", range.start(), range.end())),
            Self::TimeLimit => Some("A duration, or Unlimited.".into()),
            Self::StartFrom => Some("Earliest, Latest, or a duration back such as 2h.".into()),
            _ => None,
        }
    }
}

fn within<T: PartialOrd + Display>(range: &RangeInclusive<T>, value: T) -> Result<T, Error> {
    if range.contains(&value) {
        Ok(value)
    } else {
        Err(invalid(value, format_args!("between {} and {}", range.start(), range.end())))
    }
}

fn invalid(value: impl ToString, expected: impl ToString) -> Error {
    Error::custom(InvalidValue::new(value, expected))
}

/// `read_committed` becomes `ReadCommitted`.
fn capitalised(words: &str) -> String {
    let capitalise = |word: &'_ str| {
        let mut letters = word.chars();
        let first = letters.next().map(|first| first.to_ascii_uppercase());
        first.into_iter().chain(letters).collect::<String>()
    };
    words.split('_').map(capitalise).collect()
}
