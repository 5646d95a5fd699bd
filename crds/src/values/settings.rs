use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{IntOrString, schema};

/// Settings under Kafka's names. The brokers judge the names and the values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings(BTreeMap<String, IntOrString>);

impl Settings {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (String, String)> {
        self.0.iter().map(|(name, value)| (name.clone(), value.to_string()))
    }
}

schema!(Settings, {
    "type": "object", "additionalProperties": {"x-kubernetes-int-or-string": true},
});
