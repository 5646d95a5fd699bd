use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    FieldError,
    values::{Duration, ObjectName},
};

const MAX_URL_BYTES: usize = 1024;
const LEAST_INTERVAL: Duration = Duration::from_secs(1);
const NOT_A_BUCKET: &str = "must be s3://, gs:// or az://, a bucket, and perhaps a path";
const NEEDS_ONE_LOGIN: &str = "give either secretName or podIdentity";

/// Continuous backup to object storage. It needs feature level 2. A change restarts the pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = store_rules()))]
pub struct Archive {
    #[serde(flatten)]
    pub store: ArchiveStore,
    /// The time between restore points. At least 1s.
    #[serde(default = "default_interval")]
    pub interval: Duration,
    /// How far back a restore can go.
    #[serde(default = "default_retention")]
    pub retention: Duration,
}

/// The archive to restore. It is ignored if the volumes already hold a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = store_rules()))]
pub struct RestoreFrom {
    #[serde(flatten)]
    pub store: ArchiveStore,
    /// Selects the last restore point up to this time. By default, the newest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ArchiveStore {
    /// An `s3://`, `gs://` or `az://` URL. `guichet dev` also takes `file://`.
    #[schemars(length(max = MAX_URL_BYTES))]
    pub url: String,
    /// A Secret with only the store's keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<ObjectName>,
    /// Uses the pod's cloud identity instead of a Secret.
    #[serde(default)]
    pub pod_identity: bool,
}

/// The state of the backup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ArchiveStatus {
    /// The time that the newest restore point reflects.
    pub good_as_of: Time,
}

fn default_interval() -> Duration {
    Archive::INTERVAL
}

fn default_retention() -> Duration {
    Archive::RETENTION
}

/// A pod's files go with it, so the API server refuses `file://`.
fn store_rules() -> [Value; 2] {
    let url = "self.url.matches('^(s3|gs|az)://[A-Za-z0-9._-]+(/[^/?#]+)*/?$')";
    [
        json!({"rule": url, "fieldPath": ".url", "message": NOT_A_BUCKET}),
        json!({"rule": "has(self.secretName) != self.podIdentity", "message": NEEDS_ONE_LOGIN}),
    ]
}

impl Archive {
    pub const INTERVAL: Duration = Duration::from_secs(60);
    pub const RETENTION: Duration = Duration::from_secs(30 * 86_400);

    /// A refusal names the field.
    pub fn check_times(
        interval: Duration,
        retention: Duration,
    ) -> Result<(), (&'static str, &'static str)> {
        if interval < LEAST_INTERVAL {
            return Err(("interval", "must be at least 1s"));
        } else if retention < interval {
            return Err(("retention", "must be at least the interval"));
        }
        Ok(())
    }

    pub(crate) fn validate(&self) -> Result<(), FieldError> {
        self.store.validate("spec.archive")?;
        Self::check_times(self.interval, self.retention)
            .map_err(|(field, why)| FieldError::new(format!("spec.archive.{field}"), why))
    }
}

impl RestoreFrom {
    pub fn unix_ms(&self) -> Option<i64> {
        self.time.as_ref().map(|it| it.0.as_millisecond())
    }
}

impl ArchiveStore {
    pub(crate) fn validate(&self, path: &str) -> Result<(), FieldError> {
        let logins = u8::from(self.secret_name.is_some()) + u8::from(self.pod_identity);
        let refuse = |field: &str, why| Err(FieldError::new(format!("{path}{field}"), why));
        match self.url.split_once("://") {
            Some(("file", _)) if logins > 0 => {
                refuse("", "files take no secretName or podIdentity")
            }
            Some(("file", _)) => Ok(()),
            Some(("s3" | "gs" | "az", _)) if logins != 1 => refuse("", NEEDS_ONE_LOGIN),
            // The brokers would not start.
            Some(("s3" | "gs" | "az", rest))
                if !rest.split('/').any(|it| it == "." || it == "..")
                    && !rest.contains(char::is_control) =>
            {
                Ok(())
            }
            _ => refuse(".url", NOT_A_BUCKET),
        }
    }
}
