use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::core::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::values::{ClusterName, Namespace, schema};

/// The BrokerCluster. It cannot be changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "cannot be changed; make a new resource instead"},
]))]
pub struct ClusterRef {
    /// Its name.
    pub name: ClusterName,
    /// By default, this resource's own. A cluster in another must list this one in its `tenants`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Namespace>,
}

impl ClusterRef {
    /// The namespace of the resource that has this reference, unless the cluster's is the same.
    pub fn tenant<'a>(&self, of: &'a ObjectMeta) -> Option<&'a str> {
        let own = of.namespace.as_deref().unwrap_or("default");
        self.namespace.as_deref().is_some_and(|it| it != own).then_some(own)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == type_)
    }

    pub fn is_true(&self, type_: &str) -> bool {
        self.get(type_).is_some_and(|condition| condition.status == "True")
    }
}

schema!(Conditions, {
    "description": "Ready says whether a client can use this now. The others say what is amiss.",
    "type": "array",
    "x-kubernetes-list-type": "map",
    "x-kubernetes-list-map-keys": ["type"],
    "items": {
        "type": "object",
        "required": ["type", "status", "reason", "message", "lastTransitionTime"],
        "properties": {
            "type": {"type": "string"},
            "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
            "reason": {"type": "string"},
            "message": {"type": "string"},
            "observedGeneration": {"type": "integer", "format": "int64"},
            "lastTransitionTime": {"type": "string", "format": "date-time"},
        },
    },
});

/// What is wrong with one field of a resource.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct FieldError {
    /// A path such as `spec.topics[2]`.
    pub field: String,
    pub problem: String,
}

impl FieldError {
    pub fn new(field: impl ToString, problem: impl ToString) -> Self {
        Self { field: field.to_string(), problem: problem.to_string() }
    }
}

/// Reads a resource, naming the field that is wrong.
pub fn deserialize<K: DeserializeOwned>(resource: &Value) -> Result<K, FieldError> {
    serde_path_to_error::deserialize(resource).map_err(|error| {
        let (path, problem) = (error.path().to_string(), error.inner().to_string());
        // Serde keeps no path into what is flattened, so `SettingFields` puts it in the message.
        match problem.split_once(": ") {
            Some((field, problem)) if path == "spec" && field.starts_with("spec.") => {
                FieldError::new(field, problem)
            }
            _ => FieldError::new(path, problem),
        }
    })
}
