//! The values that resources are made of.
//!
//! Each type states its rule twice, side by side: as a schema for the API server, and as a parser
//! for everyone else. `tests/refused.yaml` holds both to the same verdicts. A schema with a
//! `pattern` says in its `title` what that expects, which `definition` makes the refusal of.

mod bounded;
mod duration;
mod names;
mod settings;
mod size;

pub use bounded::Bounded;
pub use duration::{Duration, StartFrom, TimeLimit};
pub use names::{
    ApiVersion, ClusterName, GroupId, Host, KindName, Lifetime, NamePattern, Namespace, ObjectName,
    Prefix, TopicName, TopicPattern,
};
pub use settings::Settings;
pub(crate) use size::ListedSize;
pub use size::Size;

/// A value that the schema would refuse. Says what is expected instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{value:?} is not {expected}")]
pub struct InvalidValue {
    value: String,
    expected: String,
}

impl InvalidValue {
    pub(crate) fn new(value: impl ToString, expected: impl ToString) -> Self {
        const SHOWN_CHARS: usize = 64;
        let value = value.to_string().chars().take(SHOWN_CHARS).collect();
        Self { value, expected: expected.to_string() }
    }
}

/// Implements `JsonSchema` as the given JSON.
macro_rules! schema {
    ($type:ty, $json:tt) => {
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($json)
            }
        }
    };
}
pub(crate) use schema;

/// What `x-kubernetes-int-or-string` admits.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(untagged, expecting = "expected a whole number or a string; put the value in quotes")]
enum IntOrString {
    Int(i64),
    String(String),
}

impl std::fmt::Display for IntOrString {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Int(number) => number.fmt(f),
            Self::String(text) => text.fmt(f),
        }
    }
}
