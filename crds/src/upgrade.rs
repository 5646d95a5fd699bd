use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What happens once every broker runs a new release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Upgrade {
    /// When the feature level rises, which prevents a downgrade: after 24 healthy hours
    /// (Automatic), after the rollout (Now) or never (Manual).
    #[serde(default)]
    pub finalize: Finalize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Finalize {
    #[default]
    Automatic,
    Now,
    Manual,
}

/// The next rise of the feature level, if there is one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeStatus {
    /// The next level.
    pub next_level: i64,
    /// When it comes, or what it waits for.
    pub message: String,
    /// What starts at that level.
    pub changes: Vec<String>,
    /// When the level rises, if the cluster stays healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finalizes_at: Option<Time>,
    /// The healthy time still needed, shown while the cluster is unhealthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_left: Option<i64>,
    /// The image whose healthy hours are counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
}
