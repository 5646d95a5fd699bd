use guichet_cluster::settings::{Scope, TopicSettings};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    ClusterRef, Conditions, DeletionPolicy, FieldError,
    fields::{SettingFields, Table},
    values::{Bounded, Settings, TopicName},
};

type Fields = SettingFields<TopicSettings>;

impl Table for TopicSettings {
    const SCOPE: Scope = Scope::Topic;
    const OBJECTS: &[(&str, &str)] = &[("retention", "When old records are deleted.")];
}

/// What the topic should be.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "guichet.dev", version = "v1", kind = "Topic", namespaced)]
#[kube(doc = "A Kafka topic. One that exists already is adopted.")]
#[kube(status = "TopicStatus", category = "guichet", derive = "PartialEq")]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = spec_rules()))]
pub struct TopicSpec {
    pub cluster_ref: ClusterRef,
    /// The number of partitions. It can only grow.
    pub partitions: Bounded<1, 10_000>,
    /// The Kafka name, which may have capitals and `_`. By default, the resource's. It cannot be
    /// changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_name: Option<TopicName>,
    /// Copies of each partition. It can rise or fall. By default it follows the number of brokers,
    /// up to 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replication_factor: Option<Bounded<1, 9>>,
    #[serde(flatten)]
    pub(crate) fields: Fields,
    /// Topic settings, under Kafka's names.
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    #[schemars(extend("properties" = Fields::config_properties()))]
    pub config: Settings,
    /// Whether the topic outlives this resource.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

fn spec_rules() -> Vec<Value> {
    let only_grows = json!({
        "rule": "self.partitions >= oldSelf.partitions",
        "fieldPath": ".partitions",
        "message": "a topic cannot lose partitions",
    });
    [only_grows].into_iter().chain(Fields::config_rules()).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopicStatus {
    #[serde(default)]
    pub conditions: Conditions,
    /// The generation of the spec that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Kafka's id of the topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,
    /// The number of partitions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<i64>,
    /// The intended copies of each partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replication_factor: Option<i64>,
    /// Partitions without a leader.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offline_partitions: Option<i64>,
    /// Partitions with a replica that is down or behind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub under_replicated_partitions: Option<i64>,
    /// Partitions that are moving to other brokers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moving_partitions: Option<i64>,
}

impl Topic {
    /// The name that clients use.
    pub fn topic_name(&self) -> &str {
        self.spec.topic_name.as_deref().or(self.metadata.name.as_deref()).unwrap_or_default()
    }

    /// The rules that span more than one value.
    pub(crate) fn validate(&self) -> Result<(), FieldError> {
        TopicName::try_from(self.topic_name().to_owned())
            .map_err(|problem| FieldError::new("metadata.name", problem))?;
        self.spec.fields.check_config(&self.spec.config)
    }
}
