use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ClusterRef, Conditions, FieldError,
    values::{Bounded, GroupId, NamePattern, Size, TopicPattern},
};

/// Of each list in a spec.
const MAX_ENTRIES: usize = 100;

/// What the user may do. All that is not granted is denied.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "guichet.dev", version = "v1", kind = "BrokerUser", namespaced)]
#[kube(doc = "A login and its rights. The Secret of this name gets what a client needs.")]
#[kube(status = "BrokerUserStatus", category = "guichet", derive = "PartialEq")]
#[serde(rename_all = "camelCase")]
pub struct BrokerUserSpec {
    pub cluster_ref: ClusterRef,
    /// Topics that it may write to. A trailing * matches a prefix.
    #[serde(default)]
    #[schemars(length(max = MAX_ENTRIES))]
    pub produce: Vec<TopicPattern>,
    /// Groups that it may join, each with the topics that it may read.
    #[serde(default)]
    #[schemars(length(max = MAX_ENTRIES))]
    pub consume: Vec<ConsumeGrant>,
    /// Topics and groups that it may create, use, alter and delete. A trailing * matches a prefix.
    /// It needs feature level 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_ENTRIES))]
    pub create: Option<Vec<NamePattern>>,
    /// Transactional ids that it may use. A trailing * matches a prefix. It needs feature level 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_ENTRIES))]
    pub transactional_ids: Option<Vec<NamePattern>>,
    /// Share groups whose figures it may see. A trailing * matches a prefix. It needs feature level
    /// 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_ENTRIES))]
    pub observe: Option<Vec<NamePattern>>,
    /// Share groups that it may observe and pause, and whose jobs and dead letters it may read and
    /// manage. A trailing * matches a prefix. It needs feature level 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_ENTRIES))]
    pub operate: Option<Vec<NamePattern>>,
    /// Grants everything, including cluster administration.
    #[serde(default)]
    pub admin: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<UserQuota>,
}

/// The user's limits. By default, none. It needs feature level 2.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserQuota {
    /// What it may send to each broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub produce_bytes_per_second: Option<Size>,
    /// What it may fetch from each broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consume_bytes_per_second: Option<Size>,
    /// Its open connections to each broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<Bounded<1, 1_000_000>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConsumeGrant {
    /// A share or consumer group's id. A trailing * matches a prefix.
    pub group: GroupId,
    /// Topic names. A trailing * matches a prefix.
    #[schemars(length(min = 1, max = MAX_ENTRIES))]
    pub topics: Vec<TopicPattern>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerUserStatus {
    #[serde(default)]
    pub conditions: Conditions,
    /// The generation of the spec that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The Secret with `username`, `password`, `ca.crt` and `bootstrap.servers`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<String>,
}

impl BrokerUser {
    /// The name of the resource, and of its Secret.
    pub fn user_name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// The name that clients log in with. That of a tenant's user has its namespace.
    pub fn login(&self) -> String {
        match self.spec.cluster_ref.tenant(&self.metadata) {
            Some(namespace) => guichet_cluster::Tenant::login(namespace, self.user_name()),
            None => self.user_name().into(),
        }
    }

    /// The rules that span more than one value.
    pub(crate) fn validate(&self) -> Result<(), FieldError> {
        let check = |field: &str, least: usize, length: usize| {
            if (least..=MAX_ENTRIES).contains(&length) {
                return Ok(());
            }
            let problem = format!("must have between {least} and {MAX_ENTRIES} entries");
            Err(FieldError::new(format_args!("spec.{field}"), problem))
        };
        check("produce", 0, self.spec.produce.len())?;
        check("consume", 0, self.spec.consume.len())?;
        check("create", 0, self.spec.create.iter().flatten().count())?;
        check("transactionalIds", 0, self.spec.transactional_ids.iter().flatten().count())?;
        check("observe", 0, self.spec.observe.iter().flatten().count())?;
        check("operate", 0, self.spec.operate.iter().flatten().count())?;
        self.spec.consume.iter().enumerate().try_for_each(|(index, grant)| {
            check(&format!("consume[{index}].topics"), 1, grant.topics.len())
        })
    }
}
