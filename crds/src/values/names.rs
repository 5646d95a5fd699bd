use std::{fmt, ops::Deref, sync::LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{Duration, InvalidValue, schema};

macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $max_length:literal, $pattern:literal, $expected:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $type(String);

        impl $type {
            pub const MAX_LENGTH: usize = $max_length;
            pub const PATTERN: &str = $pattern;
            pub const EXPECTED: &str = $expected;
        }

        impl TryFrom<String> for $type {
            type Error = InvalidValue;

            fn try_from(name: String) -> Result<Self, InvalidValue> {
                static LEGAL: LazyLock<Regex> =
                    LazyLock::new(|| Regex::new($pattern).expect("a valid pattern"));
                if name.chars().count() <= $max_length && LEGAL.is_match(&name) {
                    Ok(Self(name))
                } else {
                    Err(InvalidValue::new(name, $expected))
                }
            }
        }

        impl Deref for $type {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        schema!($type, {"type": "string", "maxLength": $max_length, "pattern": $pattern, "title": $expected});
    };
}

name!(
    /// It names a Service, and a StatefulSet whose name must leave room in a label for a hash.
    ClusterName,
    50,
    "^[a-z]([-a-z0-9]*[a-z0-9])?$",
    "a cluster name: up to 50 lower-case letters, digits and inner hyphens, a letter first"
);

name!(
    /// As in Kafka, where `.` and `..` are no names.
    TopicName,
    249,
    r"^(\.{0,2}[-a-zA-Z0-9_]|\.{3})[-a-zA-Z0-9_.]*$",
    "a topic name: up to 249 letters, digits, dots, hyphens and underscores"
);

name!(
    /// Kafka allows nearly any text.
    GroupId,
    255,
    r"^[^\x00-\x20\x7f]([^\x00-\x1f\x7f]*[^\x00-\x20\x7f])?$",
    "a group id: up to 255 characters, with no control codes and no spaces around them"
);

name!(
    /// For group ids and transactional ids, in which Kafka allows nearly any text.
    NamePattern,
    255,
    r"^([^\x00-\x20\x7f*]([^\x00-\x1f\x7f*]*[^\x00-\x20\x7f*])?\*?|\*)$",
    "a name with no control codes and no spaces around it, or the start of one followed by *"
);

name!(
    ObjectName,
    253,
    r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$",
    "a Kubernetes name: up to 253 lower-case letters, digits, dots and hyphens"
);

name!(
    Namespace,
    63,
    "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$",
    "a namespace: up to 63 lower-case letters, digits and inner hyphens"
);

name!(
    /// It cannot begin as Kafka's internal topics do.
    Prefix,
    200,
    r"^[a-zA-Z0-9][-a-zA-Z0-9_.]*\*?$",
    "the start of a topic name, beginning with a letter or a digit"
);

name!(ApiVersion, 317, "^([a-z0-9][-a-z0-9.]*/)?[a-z0-9]+$", "an API version such as apps/v1");

name!(KindName, 63, "^[A-Z][A-Za-z0-9]*$", "a kind such as Deployment");

name!(
    TopicPattern,
    249,
    r"^([-a-zA-Z0-9_.]+\*?|\*)$",
    "a topic name, or the start of one followed by *"
);

name!(
    Host,
    253,
    r"^(([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\.)*[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?|[0-9a-f]{0,4}(:[0-9a-f]{0,4}){2,7})$",
    "a host name in lower case or an IP address, without a port"
);

name!(
    /// One unit only, so that a pattern can bound it: CEL's durations have no days.
    Lifetime,
    5,
    "^[1-9][0-9]{0,3}[hd]$",
    "a lifetime of 1 to 9999 hours or days, such as 12h or 90d"
);

impl Lifetime {
    pub fn as_secs(&self) -> i64 {
        let duration = Duration::try_from(self.0.clone()).expect("a lifetime is a duration");
        (duration.as_millis() / 1000) as i64
    }
}
