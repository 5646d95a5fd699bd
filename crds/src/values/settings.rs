use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{IntOrString, schema};
use crate::FieldError;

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

    /// Takes settings that have a field of their own, each with that field.
    pub(crate) fn check_lacks(&self, settings: &[(&str, &str)]) -> Result<(), FieldError> {
        match settings.iter().find(|(setting, _)| self.contains(setting)) {
            Some((setting, field)) => {
                Err(FieldError::new("spec.config", use_instead(setting, field)))
            }
            None => Ok(()),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (String, String)> {
        self.0.iter().map(|(name, value)| (name.clone(), value.to_string()))
    }
}

/// `check_lacks`, as a rule on a spec.
pub(crate) fn kept_out_of_config((setting, field): (&str, &str)) -> Value {
    json!({
        "rule": format!("!has(self.config) || !('{setting}' in self.config)"),
        "fieldPath": ".config",
        "message": use_instead(setting, field),
    })
}

fn use_instead(setting: &str, field: &str) -> String {
    format!("set spec.{field} instead of {setting}")
}

schema!(Settings, {
    "type": "object", "additionalProperties": {"x-kubernetes-int-or-string": true},
});
