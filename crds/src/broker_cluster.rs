use guichet_cluster::limits::MAX_TENANTS;
use guichet_cluster::settings::{BrokerSettings, Layers, Scope};
use k8s_openapi::api::core::v1::ResourceRequirements;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    Archive, ArchiveStatus, Conditions, DeletionPolicy, External, FieldError, Http, Logins,
    Mechanism, NetworkPolicy, RestoreFrom, Security, Tenant, Tls, Upgrade, UpgradeStatus,
    external::{NEEDS_TLS, UNAUTHENTICATED},
    fields::{SettingFields, Table},
    security::HAS_LOGINS_RULE,
    values::{Bounded, ClusterName, Settings, Size, schema},
};

/// Added to a cluster's name, it names the StatefulSet's headless Service.
pub const PEERS_SUFFIX: &str = "-peers";
/// Added to a pod's name, it names the Service through which clients and peers reach that broker.
pub const BROKER_SUFFIX: &str = "-broker";
/// Added to a pod's name, it names the Service through which clients outside reach that broker.
pub const EXTERNAL_SUFFIX: &str = "-external";

type Fields = SettingFields<BrokerSettings>;

impl Table for BrokerSettings {
    const SCOPE: Scope = Scope::Broker;
    const OBJECTS: &[(&str, &str)] = &[("rebalance", "How replicas move between brokers.")];
}

/// What the cluster should be.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "guichet.dev", version = "v1", kind = "BrokerCluster", namespaced)]
#[kube(
    doc = "Brokers that Kafka clients reach at the Service of this name: port 9093, or 9092 without TLS."
)]
#[kube(status = "BrokerClusterStatus", category = "guichet", derive = "PartialEq")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = spec_rules()))]
pub struct BrokerClusterSpec {
    /// The number of brokers. It takes three to survive the loss of one.
    pub replicas: Bounded<1, 256>,
    pub storage: Storage,
    /// The brokers' image. By default, the chart's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Each broker's CPU and memory. By default, requests of 50m and 128Mi, and no limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceRequirements>,
    /// The node label over whose values pods and replicas are spread.
    #[serde(default = "default_rack_label")]
    pub rack_label: String,
    /// A partial pod template, merged over the operator's. The container is named `broker`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_template: Option<PodTemplate>,
    /// Broker settings, under Kafka's names.
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    #[schemars(extend("properties" = Fields::config_properties()))]
    pub config: Settings,
    #[serde(flatten)]
    pub(crate) fields: Fields,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security: Option<Security>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external: Option<External>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<Http>,
    #[serde(default)]
    pub network_policy: NetworkPolicy,
    /// Other namespaces that may use this cluster. It needs feature level 2.
    #[serde(default)]
    #[schemars(length(max = MAX_TENANTS))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["namespace"]))]
    pub tenants: Vec<Tenant>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<Archive>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore_from: Option<RestoreFrom>,
    #[serde(default)]
    pub upgrade: Upgrade,
    /// Leaves pods, volumes and settings alone. The status, certificates and `tenants` are still
    /// updated.
    #[serde(default)]
    pub reconcile_paused: bool,
}

fn spec_rules() -> Vec<Value> {
    let guarded = json!({
        "rule": format!("!has(self.external) || self.external.allowUnauthenticated || {HAS_LOGINS_RULE}"),
        "fieldPath": ".external",
        "message": UNAUTHENTICATED,
    });
    let encrypted = json!({
        "rule": format!("!self.?external.tls.hasValue() || self.?security.tls.hasValue() \
                         || !self.?security.allowPlaintext.orValue(false) || {HAS_LOGINS_RULE}"),
        "fieldPath": ".external.tls",
        "message": NEEDS_TLS,
    });
    Fields::config_rules().chain([guarded, encrypted]).collect()
}

impl BrokerClusterSpec {
    /// What the fields ask of the brokers. `config` is left out: only the brokers judge that.
    pub fn settings(&self) -> BrokerSettings {
        BrokerSettings::resolve(&Layers::only(Scope::Broker, &self.fields.overrides()))
    }

    pub fn security(&self) -> &Security {
        static UNSAID: Security =
            Security { tls: None, authentication: None, allow_plaintext: false };
        self.security.as_ref().unwrap_or(&UNSAID)
    }

    pub fn tls(&self) -> Option<&Tls> {
        self.security().tls()
    }

    /// `None` if nobody logs in.
    pub fn mechanism(&self) -> Option<Mechanism> {
        self.security().mechanism()
    }

    /// Whether port 9092 is to be open.
    pub fn has_plaintext(&self) -> bool {
        self.security().allow_plaintext
    }

    /// The Secret with a certificate for clients outside alone.
    pub fn external_secret(&self) -> Option<&str> {
        Some(&self.external.as_ref()?.tls.as_ref()?.secret_name)
    }

    /// Whether port 9095 is to be open, if the spec says.
    pub fn asks_for_http(&self) -> Option<bool> {
        self.http.as_ref()?.enabled
    }
}

pub const DEFAULT_RACK_LABEL: &str = "topology.kubernetes.io/zone";

fn default_rack_label() -> String {
    DEFAULT_RACK_LABEL.into()
}

/// Each broker's volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!quantity(string(self.size)).isLessThan(quantity(string(oldSelf.size)))",
        "fieldPath": ".size",
        "message": "volumes cannot shrink",
    },
    {
        "rule": "has(self.storageClassName) == has(oldSelf.storageClassName) \
                 && (!has(self.storageClassName) \
                 || self.storageClassName == oldSelf.storageClassName)",
        "fieldPath": ".storageClassName",
        "message": "cannot be changed",
    },
]))]
pub struct Storage {
    /// The size of each volume. It can only grow.
    pub size: Size,
    /// The volumes' storage class. It cannot be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
    /// Whether the volumes and certificate authority outlive the cluster or its namespace. A
    /// recreated cluster reuses them.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

/// Kept as written: Kubernetes' own schema for a pod would demand what the operator supplies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodTemplate(pub Map<String, Value>);

schema!(PodTemplate, {"type": "object", "x-kubernetes-preserve-unknown-fields": true});

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerClusterStatus {
    #[serde(default)]
    pub conditions: Conditions,
    /// The generation of the spec that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The cluster's permanent id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// The feature level in force. An image that lacks it is not rolled out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feature_level: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<ArchiveStatus>,
    /// The clients' `bootstrap.servers`, set once the cluster is first Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bootstrap_servers: Option<String>,
    /// The `bootstrap.servers` for clients outside Kubernetes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_bootstrap_servers: Option<String>,
    /// The URL of the SQS API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_endpoint: Option<String>,
    /// The SQS API's URL outside Kubernetes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_http_endpoint: Option<String>,
    /// Whether clients must log in. A cluster from release 0.1.0 without logins stays open and
    /// Undecided until `security` decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logins: Option<Logins>,
    /// The NetworkPolicy admits anybody, as in release 0.1.0, until `clientsFrom` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admits_anybody: Option<bool>,
    /// The certificate authorities that clients trust, as PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_certificate: Option<String>,
    /// The number of broker pods.
    #[serde(default)]
    pub replicas: i32,
    /// How many brokers serve clients.
    #[serde(default)]
    pub ready_replicas: i32,
    /// Selects the broker pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// One entry per broker.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub brokers: Vec<BrokerStatus>,
    /// Partitions with a replica that is down or behind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub under_replicated_partitions: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reassignments: Option<Reassignments>,
}

/// Partitions that are moving to other brokers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reassignments {
    /// Moves in progress.
    pub moving: i64,
    /// Moves waiting their turn.
    pub waiting: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerStatus {
    /// The number in its pod's name.
    pub id: i32,
    /// Its pod's name.
    pub pod: String,
    /// Its node's value of `rackLabel`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rack: Option<String>,
    /// Its advertised address outside Kubernetes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_address: Option<String>,
    /// Its state.
    pub state: BrokerState,
    /// How many replicas it holds.
    pub replicas: i64,
    /// How many partitions it leads.
    pub leaders: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BrokerState {
    Joining,
    Serving,
    Draining,
    Down,
}

impl BrokerCluster {
    /// The rules that span more than one value.
    pub(crate) fn validate(&self) -> Result<(), FieldError> {
        let name = ClusterName::try_from(self.name_any())
            .map_err(|problem| FieldError::new("metadata.name", problem))?;
        let pod = name.strip_suffix(BROKER_SUFFIX).or(name.strip_suffix(EXTERNAL_SUFFIX));
        let ordinal = pod.and_then(|pod| Some(pod.rsplit_once('-')?.1));
        let is_number = |it: &str| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_digit());
        if name.ends_with(PEERS_SUFFIX) || ordinal.is_some_and(is_number) {
            return Err(FieldError::new("metadata.name", Self::RESERVED_SUFFIX));
        }
        let spec = &self.spec;
        spec.external.as_ref().map_or(Ok(()), |it| it.validate(spec.security()))?;
        self.check_tenants()?;
        spec.archive.as_ref().map_or(Ok(()), Archive::validate)?;
        spec.restore_from.as_ref().map_or(Ok(()), |it| it.store.validate("spec.restoreFrom"))?;
        spec.fields.check_config(&spec.config)
    }

    pub(crate) const RESERVED_SUFFIX: &str = "must not end in -peers, -NUMBER-broker or \
        -NUMBER-external, which name another cluster's Services";
}
