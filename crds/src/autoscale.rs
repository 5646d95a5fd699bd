use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    FieldError, GROUP,
    values::{ApiVersion, Bounded, Duration, KindName, ObjectName},
};

type Replicas = Bounded<0, 100_000>;
type Records = Bounded<1, 1_000_000_000>;

/// Scales the workers to the held and deliverable records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.minReplicas <= self.maxReplicas",
        "fieldPath": ".minReplicas",
        "message": ABOVE_MAX,
    },
    {
        "rule": "!self.targetRef.apiVersion.startsWith('guichet.dev/')",
        "fieldPath": ".targetRef.apiVersion",
        "message": NOT_WORKERS,
    },
]))]
pub struct Autoscale {
    pub target_ref: TargetRef,
    /// The fewest replicas.
    #[serde(default = "Replicas::of::<0>")]
    pub min_replicas: Replicas,
    /// The most replicas.
    pub max_replicas: Bounded<1, 100_000>,
    /// The target records per replica.
    #[serde(default = "Records::of::<100>")]
    pub backlog_per_replica: Records,
    /// How long fewer replicas must suffice before scaling down.
    #[serde(default = "five_minutes")]
    pub scale_down_delay: Duration,
    /// WhenIdle scales down only while no record is held, which suits long jobs.
    #[serde(default)]
    pub scale_down: ScaleDown,
}

const ABOVE_MAX: &str = "must not be above maxReplicas";
const NOT_WORKERS: &str = "must be that of the workers, not of Guichet's own resources";

fn five_minutes() -> Duration {
    Duration::from_secs(300)
}

/// The `apiVersion`, `kind` and `name` of a workload in this namespace with a scale subresource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetRef {
    /// Such as `apps/v1`.
    pub api_version: ApiVersion,
    /// Such as `Deployment`.
    pub kind: KindName,
    /// Its name.
    pub name: ObjectName,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ScaleDown {
    #[default]
    Always,
    WhenIdle,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AutoscaleStatus {
    /// The workload's replica count.
    pub replicas: i32,
    /// The current need, or the highest since `surplusSince`.
    pub needed_replicas: i32,
    /// Since when fewer replicas have sufficed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub surplus_since: Option<Time>,
}

impl Autoscale {
    pub(crate) fn validate(&self) -> Result<(), FieldError> {
        if self.min_replicas.get() > self.max_replicas.get() {
            return Err(FieldError::new("spec.autoscale.minReplicas", ABOVE_MAX));
        }
        if self.target_ref.api_version.split_once('/').is_some_and(|(group, _)| group == GROUP) {
            return Err(FieldError::new("spec.autoscale.targetRef.apiVersion", NOT_WORKERS));
        }
        Ok(())
    }
}
